//! A file to load: what it holds, told by its content, and its bytes without their compression.

use std::fs::File;
use std::path::{Path, PathBuf};

use boathouse_base::error::{Error, Result};
use indicatif::ProgressBar;
use tempfile::{NamedTempFile, TempPath};

use crate::text::{self, Bytes};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Parquet,
    ArrowFile,
    ArrowStream,
    Text,
}

pub struct Input {
    /// As the user wrote it.
    pub name: String,
    pub size_bytes: u64,
    pub content: Content,
    path: PathBuf,
    /// A pipe cannot be read twice, so it is copied here first.
    copy: Option<TempPath>,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        let name = if path == Path::new("-") { "standard input".into() } else { path.display().to_string() };
        Self::inspect(path, name.clone()).map_err(|error| error.context(name))
    }

    fn inspect(path: &Path, name: String) -> Result<Self> {
        let copy = if path == Path::new("-") {
            Some(copy_to_file(std::io::stdin())?)
        } else {
            let file = text::open_file(path)?;
            if file.metadata()?.is_file() { None } else { Some(copy_to_file(file)?) }
        };
        let path = copy.as_deref().unwrap_or(path).to_owned();
        let (head, _) = text::peek(Box::new(File::open(&path)?), 8)?;
        let content = match head[..] {
            [b'P', b'A', b'R', b'1', ..] if is_binary(&head) || name.ends_with(".parquet") => Content::Parquet,
            [b'A', b'R', b'R', b'O', b'W', b'1', 0, 0] => Content::ArrowFile,
            [0xff, 0xff, 0xff, 0xff, ..] => Content::ArrowStream,
            _ => Content::Text,
        };
        Ok(Self { name, size_bytes: path.metadata()?.len(), content, path, copy })
    }

    /// `None` for a pipe.
    pub fn path(&self) -> Option<&Path> {
        self.copy.is_none().then_some(&self.path)
    }

    pub fn file(&self) -> Result<File> {
        text::open_file(&self.path)
    }

    /// The text's bytes from their start. `progress` counts the bytes on disk.
    pub fn text_bytes(&self, progress: &ProgressBar) -> Result<Bytes> {
        let (head, bytes) = text::peek(Box::new(progress.wrap_read(self.file()?)), 4)?;
        let bytes: Bytes = match head[..] {
            [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(bytes)),
            [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => Box::new(zstd::Decoder::new(bytes)?),
            _ => bytes,
        };
        let (head, bytes) = text::peek(bytes, 8)?;
        let refusal = match head[..] {
            [b'P', b'K', 3, 4, ..] => {
                "this is a workbook or a ZIP archive. Save the sheet as CSV, or unpack the archive."
            }
            [0xd0, 0xcf, 0x11, 0xe0, ..] => "this is an Excel workbook. Save the sheet as CSV.",
            [b'B', b'Z', b'h', _, b'1', b'A', ..] | [0xfd, b'7', b'z', ..] => {
                "only gzip and zstd are read. Unpack this file, or pipe it in as `-`."
            }
            [b'O', b'b', b'j', 1, ..] => "Avro is not read. Convert the file to Parquet.",
            [b'P', b'A', b'R', b'1', 0..=0x1f, ..] => "Parquet is not read inside gzip or zstd. Unpack the file.",
            _ => return Ok(bytes),
        };
        Err(Error::unsupported(refusal))
    }

    pub fn extension(&self) -> String {
        ending(&self.name)
    }

    /// Puts the file's name before an error or a note, which may itself start with a line.
    pub fn label(&self, message: impl std::fmt::Display) -> String {
        let message = message.to_string();
        format!("{}{} {message}", self.name, if message.starts_with("line ") { "," } else { ":" })
    }

    pub fn blame(&self, error: Error) -> Error {
        Error::new(error.kind(), self.label(&error))
    }
}

/// In lower case, and from before any `.gz` or `.zst`.
pub(crate) fn ending(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    let name = name.trim_end_matches(".gz").trim_end_matches(".zst");
    name.rsplit_once('.').map(|(_, extension)| extension.to_owned()).unwrap_or_default()
}

fn is_binary(head: &[u8]) -> bool {
    head.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace())
}

fn copy_to_file(mut source: impl std::io::Read) -> Result<TempPath> {
    let mut copy = NamedTempFile::new()?;
    std::io::copy(&mut source, &mut copy)?;
    Ok(copy.into_temp_path())
}
