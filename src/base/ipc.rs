//! From Arrow IPC messages that nobody vouches for to record batches that are known to be valid.
//!
//! Arrow's own readers trust the sizes that a message declares, and a failed allocation ends the process.

use std::collections::HashMap;
use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use arrow::ipc::{self, MessageHeader};
use lz4_flex::frame::FrameDecoder;

use crate::error::{Error, Result};

/// NULL and run-end columns can declare any length in a few bytes. Each such value is taken to expand to this.
const UNBACKED_VALUE_BYTES: usize = 64;

pub struct Decoder {
    schema: SchemaRef,
    dictionaries: HashMap<i64, ArrayRef>,
    max_batch_bytes: usize,
}

impl Decoder {
    /// From the header of a stream's first message.
    pub fn for_stream(header: &[u8], max_batch_bytes: usize) -> Result<Self> {
        let schema = ipc::root_as_message(header).ok().and_then(|message| message.header_as_schema());
        Self::new(schema.ok_or_else(|| malformed("the stream does not start with a schema"))?, max_batch_bytes)
    }

    pub fn new(schema: ipc::Schema<'_>, max_batch_bytes: usize) -> Result<Self> {
        if !schema.endianness().equals_to_target_endianness() {
            return Err(Error::unsupported("Arrow data in another byte order than this machine's is not supported"));
        }
        let schema = guarded(|| Ok(Arc::new(ipc::convert::fb_to_schema(schema))))?;
        Ok(Self { schema, dictionaries: HashMap::new(), max_batch_bytes })
    }

    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    /// `None` for a message without rows. Arrow's reader checks offsets, UTF-8, dictionary keys and null counts.
    pub fn decode(&mut self, header: &[u8], body: &Buffer) -> Result<Option<RecordBatch>> {
        let message = read_header(header)?;
        let version = message.version();
        guarded(|| {
            if let Some(header) = message.header_as_record_batch() {
                self.check_sizes(header, body)?;
                let batch =
                    ipc::reader::read_record_batch(body, header, self.schema(), &self.dictionaries, None, &version);
                return batch.map(Some).map_err(malformed);
            }
            if let Some(header) = message.header_as_dictionary_batch() {
                self.check_sizes(header.data().ok_or_else(|| malformed("a dictionary has no values"))?, body)?;
                ipc::reader::read_dictionary(body, header, &self.schema, &mut self.dictionaries, &version)
                    .map_err(malformed)?;
            } else if message.header_type() != MessageHeader::NONE {
                return Err(malformed("only record batches and dictionaries may follow the schema"));
            }
            Ok(None)
        })
    }

    fn check_sizes(&self, header: ipc::RecordBatch<'_>, body: &[u8]) -> Result<()> {
        let is_lz4 = header.compression().is_some_and(|method| method.codec() == ipc::CompressionType::LZ4_FRAME);
        let (mut unpacked_bytes, mut frames) = (0_usize, Vec::new());
        for buffer in header.buffers().into_iter().flatten() {
            let range = usize::try_from(buffer.offset()).ok().zip(usize::try_from(buffer.length()).ok());
            let bytes = range.and_then(|(offset, length)| body.get(offset..)?.get(..length));
            let bytes = bytes.ok_or_else(|| malformed("a buffer lies outside its message"))?;
            // A compressed buffer starts with its unpacked length, or with -1 if it was left as it is.
            let declared = header.compression().and(bytes.first_chunk()).map(|prefix| i64::from_le_bytes(*prefix));
            let length = declared.and_then(|length| usize::try_from(length).ok()).unwrap_or(bytes.len());
            unpacked_bytes = unpacked_bytes.saturating_add(length);
            if is_lz4 && declared > Some(0) {
                frames.push((&bytes[size_of::<i64>()..], length as u64));
            }
        }
        if unpacked_bytes > self.max_batch_bytes {
            let limit = self.max_batch_bytes >> 20;
            return Err(Error::exhausted(format!("a batch unpacks to more than {limit} MiB. Use smaller batches.")));
        }
        // Arrow unpacks all of an LZ4 frame before it compares the length.
        for (frame, length) in frames {
            let unpacked = std::io::copy(&mut FrameDecoder::new(frame).take(length + 1), &mut std::io::sink());
            if unpacked.map_err(malformed)? > length {
                return Err(malformed("a buffer unpacks to more than it declares"));
            }
        }
        let max_values = (self.max_batch_bytes / UNBACKED_VALUE_BYTES).max(unpacked_bytes.saturating_mul(8));
        let mut lengths = header.nodes().into_iter().flatten().map(|node| node.length()).chain([header.length()]);
        if lengths.any(|length| !usize::try_from(length).is_ok_and(|length| length <= max_values)) {
            return Err(malformed("a batch declares more values than it holds"));
        }
        Ok(())
    }
}

pub fn read_header(header: &[u8]) -> Result<ipc::Message<'_>> {
    ipc::root_as_message(header).map_err(|_| malformed("a message has a bad header"))
}

/// Arrow's reader panics on some malformed messages.
fn guarded<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(malformed("a message does not fit its schema")))
}

pub fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("invalid Arrow data: {cause}"))
}
