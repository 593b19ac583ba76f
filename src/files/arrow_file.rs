//! Finds the messages of an Arrow IPC file or stream. No length is believed before it is held against the file's size.

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use boathouse_base::error::{Error, Result};
use boathouse_base::ipc::{Decoder, malformed, read_header};
use boathouse_base::memory::machine_bytes;
use indicatif::ProgressBar;

use crate::input::{Content, Input};

const CONTINUATION: i32 = -1;
const MAGIC: &[u8] = b"ARROW1";

pub struct ArrowFile {
    source: Source,
    decoder: Decoder,
    /// Where the footer says that the messages start. A stream has none, and is read in order.
    offsets: Option<std::vec::IntoIter<i64>>,
}

impl ArrowFile {
    pub fn open(input: &Input, progress: &ProgressBar) -> Result<Self> {
        let file = BufReader::new(input.file()?);
        let mut source = Source { file, size_bytes: input.size_bytes, position: 0, progress: progress.clone() };
        let max_batch_bytes = usize::try_from(machine_bytes()).unwrap_or(usize::MAX);
        if input.content == Content::ArrowStream {
            let (header, _) = source.message()?.ok_or_else(damaged)?;
            return Ok(Self { decoder: Decoder::for_stream(&header, max_batch_bytes)?, source, offsets: None });
        }
        let footer = source.footer()?;
        let footer = arrow::ipc::root_as_footer(&footer).map_err(|_| damaged())?;
        let decoder = Decoder::new(footer.schema().ok_or_else(damaged)?, max_batch_bytes)?;
        let blocks = footer.dictionaries().into_iter().flatten().chain(footer.recordBatches().ok_or_else(damaged)?);
        let offsets: Vec<_> = blocks.map(arrow::ipc::Block::offset).collect();
        Ok(Self { source, decoder, offsets: Some(offsets.into_iter()) })
    }

    pub fn schema(&self) -> SchemaRef {
        self.decoder.schema()
    }

    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while let Some((header, body)) = self.next_message()? {
            if read_header(&header)?.header_type() == arrow::ipc::MessageHeader::NONE {
                return Err(damaged());
            }
            if let Some(batch) = self.decoder.decode(&header, &body)? {
                return Ok(Some(batch));
            }
        }
        Ok(None)
    }

    fn next_message(&mut self) -> Result<Option<(Buffer, Buffer)>> {
        let Some(offsets) = &mut self.offsets else {
            let message = self.source.message()?;
            while message.is_none() && self.source.position < self.source.size_bytes {
                if self.source.message()?.is_some() {
                    return Err(malformed("a second stream follows the first. Give each its own file."));
                }
            }
            return Ok(message);
        };
        let Some(offset) = offsets.next() else { return Ok(None) };
        self.source.seek(offset)?;
        self.source.message()?.ok_or_else(damaged).map(Some)
    }
}

struct Source {
    file: BufReader<File>,
    size_bytes: u64,
    position: u64,
    progress: ProgressBar,
}

impl Source {
    /// A header and its body, or `None` at the end. The format lets a stream end without its marker.
    fn message(&mut self) -> Result<Option<(Buffer, Buffer)>> {
        if self.position == self.size_bytes {
            return Ok(None);
        }
        let length = match self.read_length()? {
            CONTINUATION => self.read_length()?,
            length => length,
        };
        if length == 0 {
            return Ok(None);
        }
        let header = self.read(length.into())?;
        let body = self.read(read_header(&header)?.bodyLength())?;
        Ok(Some((header, body)))
    }

    /// A file ends with its footer, the footer's length, and the magic bytes.
    fn footer(&mut self) -> Result<Buffer> {
        let end = self.size_bytes.cast_signed() - (size_of::<i32>() + MAGIC.len()) as i64;
        self.seek(end)?;
        let length = i64::from(self.read_length()?);
        if self.read(MAGIC.len() as i64)?.as_slice() != MAGIC {
            return Err(damaged());
        }
        self.seek(end - length)?;
        self.read(length)
    }

    fn seek(&mut self, offset: i64) -> Result<()> {
        let offset = u64::try_from(offset).ok().filter(|&offset| offset <= self.size_bytes).ok_or_else(damaged)?;
        if offset != self.position {
            self.position = self.file.seek(SeekFrom::Start(offset))?;
        }
        Ok(())
    }

    fn read_length(&mut self) -> Result<i32> {
        let bytes = self.read(size_of::<i32>() as i64)?;
        bytes.first_chunk().map(|bytes| i32::from_le_bytes(*bytes)).ok_or_else(damaged)
    }

    fn read(&mut self, length: i64) -> Result<Buffer> {
        let length = u64::try_from(length).ok().filter(|&length| length <= self.size_bytes - self.position);
        let length = length.ok_or_else(damaged)?;
        let mut bytes = vec![0_u8; usize::try_from(length).map_err(|_| damaged())?];
        self.file.read_exact(&mut bytes)?;
        self.position += length;
        self.progress.inc(length);
        Ok(Buffer::from_vec(bytes))
    }
}

fn damaged() -> Error {
    malformed("the file is cut or damaged")
}
