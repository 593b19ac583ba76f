//! The part of a text file that is in memory, and the line it starts on.

use boathouse_base::error::{Error, Result};

use crate::text::{DOS_END_OF_FILE, TextReader};

/// A VARIANT may take 128 MiB, and a gRPC message twice that.
const MAX_RECORD_BYTES: usize = 192 << 20;

pub struct Window {
    reader: TextReader,
    text: String,
    /// Where the text that has not been consumed starts, and its line.
    start: usize,
    line: u64,
    has_ended: bool,
}

impl Window {
    /// Starts with enough of the file to tell its layout by.
    pub fn new(reader: TextReader) -> Result<Self> {
        let mut window = Self { reader, text: String::new(), start: 0, line: 1, has_ended: false };
        window.extend()?;
        window.extend()?;
        Ok(window)
    }

    pub fn rest(&self) -> &str {
        &self.text[self.start..]
    }

    pub fn line(&self) -> u64 {
        self.line
    }

    /// Whether `rest` reaches the end of the file.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub fn consume(&mut self, bytes: usize) {
        self.line += count_line_ends(self.rest(), bytes);
        self.start += bytes;
    }

    /// For `bytes` that hold no line end.
    pub fn consume_in_line(&mut self, bytes: usize) {
        self.start += bytes;
    }

    /// At least doubles `rest`, so that parsing a long record again after each call takes linear time.
    pub fn extend(&mut self) -> Result<()> {
        self.text.drain(..std::mem::take(&mut self.start));
        if self.text.len() > MAX_RECORD_BYTES {
            let (line, limit) = (self.line, MAX_RECORD_BYTES >> 20);
            return Err(Error::exhausted(format!("line {line}: this row is over {limit} MiB. Is a quote left open?")));
        }
        let wanted = 2 * self.text.len();
        // A CR is never left last, since only the next character tells whether it ends a line on its own.
        while !self.has_ended && (self.text.len() <= wanted || self.text.ends_with('\r')) {
            self.has_ended = !self.reader.read_into(&mut self.text)?;
        }
        if self.has_ended && self.text.ends_with(DOS_END_OF_FILE) {
            self.text.pop();
        }
        Ok(())
    }
}

/// LF, CRLF and CR each end a line. Counts those in the first `bytes` of `text`.
pub fn count_line_ends(text: &str, bytes: usize) -> u64 {
    let text = text.as_bytes();
    let ends = memchr::memchr2_iter(b'\n', b'\r', &text[..bytes]);
    ends.filter(|&at| text[at] == b'\n' || text.get(at + 1) != Some(&b'\n')).count() as u64
}
