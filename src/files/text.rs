//! Reads text in the encodings that people save it in.

use std::fs::File;
use std::io::{Cursor, Read};
use std::path::Path;

use boathouse_base::error::{Error, Result};
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

const CHUNK_BYTES: u64 = 256 << 10;
/// Ctrl-Z, which some old Windows tools leave at the end of a file.
pub const DOS_END_OF_FILE: char = '\x1a';

pub type Bytes = Box<dyn Read + Send>;

pub fn open_file(path: &Path) -> Result<File> {
    if path.is_dir() {
        return Err(Error::invalid("this is a folder. Name the files in it."));
    }
    File::open(path).map_err(|error| match error.kind() {
        std::io::ErrorKind::NotFound => Error::not_found("no such file"),
        _ => error.into(),
    })
}

/// The first bytes of a stream, and the stream with them put back.
pub fn peek(mut bytes: Bytes, count: u64) -> Result<(Vec<u8>, Bytes)> {
    let mut head = Vec::new();
    bytes.by_ref().take(count).read_to_end(&mut head).map_err(unreadable)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(bytes))))
}

fn unreadable(error: std::io::Error) -> Error {
    Error::invalid(format!("cannot read it to its end ({error}). Is it cut short or damaged?"))
}

/// Decodes a stream a chunk at a time. Bytes that are not text in its encoding are an error, never replaced.
pub struct TextReader {
    bytes: Bytes,
    chunk: Vec<u8>,
    /// `None` while all has been ASCII, which does not tell UTF-8 from Windows-1252.
    decoder: Option<Decoder>,
    /// Whether Windows-1252 was taken for want of a better answer.
    is_guess: bool,
    lines_read: usize,
    has_ended: bool,
}

impl TextReader {
    /// A byte-order mark wins over `encoding`.
    pub fn new(bytes: Bytes, encoding: Option<&'static Encoding>) -> Result<Self> {
        let (head, bytes) = peek(bytes, 4)?;
        let encoding = match head[..] {
            [0xff, 0xfe, 0, 0] | [0, 0, 0xfe, 0xff] => {
                return Err(Error::unsupported("this is UTF-32. Save it as UTF-8."));
            }
            _ if Encoding::for_bom(&head).is_some() => Some(UTF_8),
            [1..=255, 0, _, 0] => encoding.or(Some(UTF_16LE)),
            [0, 1..=255, 0, _] => encoding.or(Some(UTF_16BE)),
            _ => encoding,
        };
        let decoder = encoding.map(Encoding::new_decoder);
        Ok(Self { bytes, chunk: Vec::new(), decoder, is_guess: false, lines_read: 0, has_ended: false })
    }

    pub fn guessed_windows_1252(&self) -> bool {
        self.is_guess
    }

    /// Appends more text, or returns false at the end.
    pub fn read_into(&mut self, text: &mut String) -> Result<bool> {
        if self.has_ended {
            return Ok(false);
        }
        self.chunk.clear();
        self.has_ended = self.read_bytes(CHUNK_BYTES)? == 0;
        if self.decoder.is_none() && !self.chunk.is_ascii() {
            self.choose_encoding()?;
        }
        if self.is_guess {
            self.check_guess()?;
        }
        let start = text.len();
        let mut is_text = true;
        match &mut self.decoder {
            None => text.push_str(&UTF_8.decode_without_bom_handling(&self.chunk).0),
            Some(decoder) => {
                text.reserve(decoder.max_utf8_buffer_length_without_replacement(self.chunk.len()).unwrap_or_default());
                let (result, _) = decoder.decode_to_string_without_replacement(&self.chunk, text, self.has_ended);
                is_text = result == DecoderResult::InputEmpty;
            }
        }
        self.lines_read += memchr::memchr_iter(b'\n', &text.as_bytes()[start..]).count();
        if !is_text {
            let encoding = self.decoder.as_ref().map_or(UTF_8, Decoder::encoding).name();
            return Err(self.refusal(0, &format!("the file is {encoding}, but these bytes are not")));
        }
        Ok(!self.has_ended)
    }

    fn read_bytes(&mut self, count: u64) -> Result<usize> {
        self.bytes.by_ref().take(count).read_to_end(&mut self.chunk).map_err(unreadable)
    }

    /// The first line that is not ASCII decides.
    fn choose_encoding(&mut self) -> Result<()> {
        // A character that starts in this chunk must be seen whole.
        let is_cut = self.read_bytes(4)? == 4;
        let line = self.chunk.split(|&byte| byte == b'\n').find(|line| !line.is_ascii()).unwrap_or_default();
        let reaches_cut = is_cut && line.as_ptr_range().end == self.chunk.as_ptr_range().end;
        self.is_guess = std::str::from_utf8(line).is_err_and(|error| error.error_len().is_some() || !reaches_cut);
        self.decoder = Some(if self.is_guess { WINDOWS_1252 } else { UTF_8 }.new_decoder_without_bom_handling());
        Ok(())
    }

    /// Any bytes decode as Windows-1252, so look for signs that they are something else.
    fn check_guess(&self) -> Result<()> {
        for (index, line) in self.chunk.split(|&byte| byte == b'\n').enumerate().filter(|(_, line)| !line.is_ascii()) {
            if std::str::from_utf8(line).is_ok() {
                return Err(self.refusal(index, "this is UTF-8, but earlier lines are not"));
            }
            let has_unused_byte = line.iter().any(|byte| matches!(byte, 0x81 | 0x8d | 0x8f | 0x90 | 0x9d));
            // Western words mix accented letters with plain ones. Other scripts have none of the latter.
            let is_other_script = line.windows(5).any(|run| run.iter().all(|byte| !byte.is_ascii()));
            if has_unused_byte || is_other_script {
                return Err(self.refusal(index, "this is neither UTF-8 nor Windows-1252"));
            }
        }
        Ok(())
    }

    fn refusal(&self, lines_ahead: usize, cause: &str) -> Error {
        Error::invalid(format!("line {}: {cause}. Save the file as UTF-8.", self.lines_read + lines_ahead + 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(bytes: impl Into<Vec<u8>>) -> Result<String> {
        let mut reader = TextReader::new(Box::new(Cursor::new(bytes.into())), None)?;
        let mut text = String::new();
        while reader.read_into(&mut text)? {}
        Ok(text)
    }

    #[test]
    fn common_encodings_read_alike() {
        let text = "name\nZoë €\n";
        let utf16 = |text: &str, order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect::<Vec<_>>();
        for text_and_mark in [text.to_owned(), format!("\u{feff}{text}")] {
            assert_eq!(decode(text_and_mark.as_str()).unwrap(), text);
            assert_eq!(decode(utf16(&text_and_mark, u16::to_le_bytes)).unwrap(), text);
            assert_eq!(decode(utf16(&text_and_mark, u16::to_be_bytes)).unwrap(), text);
        }
        assert_eq!(decode(*b"name\nZo\xeb \x80\n").unwrap(), text);
        assert_eq!(decode(*b"Zo\xeb").unwrap(), "Zoë");
    }

    #[test]
    fn a_character_may_straddle_two_chunks() {
        for lead in CHUNK_BYTES as usize - 4..CHUNK_BYTES as usize + 2 {
            let text = format!("{}ë and ëëë, then more", "a".repeat(lead));
            assert!(decode(text.as_str()).unwrap() == text);
            assert!(decode(WINDOWS_1252.encode(&text).0).unwrap() == text);
        }
    }

    #[test]
    fn mixed_and_foreign_encodings_are_refused_by_line() {
        for bytes in [&b"a\n\xc3\xab\n\xeb\n"[..], b"a\n\xeb \n\xc3\xab\n", b"a\nb\n\xcc\xee\xf1\xea\xe2\xe0\n"] {
            assert!(decode(bytes).unwrap_err().to_string().starts_with("line 3: "));
        }
    }
}
