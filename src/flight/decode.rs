//! From the messages of a DoPut to record batches that are known to be valid Arrow.
//!
//! arrow-flight's own decoder copies each message's body, and trusts the sizes that the client declares.

use std::collections::HashMap;
use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, Decimal128Array, RecordBatch};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, SchemaRef};
use arrow::ipc::{self, MessageHeader};
use arrow_flight::{FlightData, FlightDescriptor};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt, future};
use lz4_flex::frame::FrameDecoder;

use super::encode::INLINE_BYTES;
use super::limits::{MAX_PARAMETER_BYTES, MAX_UNPACKED_BYTES};
use crate::datafile::read::BatchStream;
use crate::error::{Error, Result};
use crate::memory::expanded_bytes;

/// NULL and run-end columns can declare any length in a few bytes, and would then be expanded in memory.
const MAX_UNBACKED_VALUES: usize = 1 << 24;

/// The Arrow messages of a DoPut.
pub struct Upload(BoxStream<'static, Result<FlightData>>);

impl Upload {
    pub async fn open(mut messages: BoxStream<'static, Result<FlightData>>) -> Result<(FlightDescriptor, Self)> {
        // Such a stream does not even tell a harmless append from a `replace`, so it cannot be acknowledged.
        let mut first = messages.try_next().await?.ok_or_else(|| {
            Error::invalid(
                "the stream is empty, so it names no table. ADBC sends nothing for a table or reader with no rows: \
                 skip the call, or pass one empty record batch.",
            )
        })?;
        let descriptor =
            first.flight_descriptor.take().ok_or_else(|| Error::invalid("a DoPut must start with a descriptor"))?;
        let all = stream::iter([Ok(first)]).chain(messages);
        let has_arrow = |message: &FlightData| !(message.data_header.is_empty() && message.data_body.is_empty());
        Ok((descriptor, Self(all.try_filter(move |message| future::ready(has_arrow(message))).boxed())))
    }

    /// `None` if the client ended its stream without a schema.
    pub async fn into_rows(mut self) -> Result<Option<(SchemaRef, BatchStream)>> {
        let Some(first) = self.0.try_next().await? else { return Ok(None) };
        let schema = guarded(|| read_schema(&first))?;
        let decoder = Decoder { schema: Arc::clone(&schema), dictionaries: HashMap::new() };
        let batches = stream::try_unfold((self.0, decoder), async |(mut messages, mut decoder)| {
            while let Some(message) = messages.try_next().await? {
                let is_small = message.data_body.len() <= INLINE_BYTES;
                let job = move || guarded(|| decoder.decode(message)).map(|batch| (decoder, batch));
                let batch;
                (decoder, batch) = if is_small { job()? } else { crate::cpu::run(job).await? };
                if let Some(batch) = batch {
                    return Ok(Some((batch, (messages, decoder))));
                }
            }
            Ok(None)
        });
        Ok(Some((schema, batches.boxed())))
    }

    /// All the rows as one batch. `None` if there is no column, which is how JDBC says "run once".
    pub async fn into_parameters(self) -> Result<Option<RecordBatch>> {
        let Some((schema, mut rows)) = self.into_rows().await? else { return Ok(None) };
        let (mut batches, mut size_bytes) = (Vec::new(), 0);
        while let Some(batch) = rows.try_next().await? {
            size_bytes += expanded_bytes(&batch) + size_of::<ArrayData>() * (batch.num_columns() + 1);
            if size_bytes > MAX_PARAMETER_BYTES {
                let limit = MAX_PARAMETER_BYTES >> 20;
                return Err(Error::exhausted(format!(
                    "the parameters are larger than {limit} MiB. Use a bulk ingest."
                )));
            }
            batches.push(batch);
        }
        if schema.fields().is_empty() {
            return Ok(None);
        }
        Ok(Some(arrow::compute::concat_batches(&schema, &batches)?))
    }
}

struct Decoder {
    schema: SchemaRef,
    dictionaries: HashMap<i64, ArrayRef>,
}

impl Decoder {
    /// Arrow's reader checks offsets, UTF-8, dictionary keys and null counts.
    fn decode(&mut self, data: FlightData) -> Result<Option<RecordBatch>> {
        let message = ipc::root_as_message(&data.data_header).map_err(|_| malformed("a message has a bad header"))?;
        let (body, version) = (Buffer::from(data.data_body), message.version());
        if let Some(header) = message.header_as_record_batch() {
            check_sizes(header, &body)?;
            let schema = Arc::clone(&self.schema);
            let batch = ipc::reader::read_record_batch(&body, header, schema, &self.dictionaries, None, &version)
                .map_err(malformed)?;
            for (field, column) in self.schema.fields().iter().zip(batch.columns()) {
                check_decimals(&column.to_data())
                    .map_err(|error| error.context(format!("column '{}'", field.name())))?;
            }
            return Ok(Some(batch));
        }
        if let Some(header) = message.header_as_dictionary_batch() {
            check_sizes(header.data().ok_or_else(|| malformed("a dictionary has no values"))?, &body)?;
            ipc::reader::read_dictionary(&body, header, &self.schema, &mut self.dictionaries, &version)
                .map_err(malformed)?;
        } else if message.header_type() != MessageHeader::NONE {
            return Err(malformed("only record batches and dictionaries may follow the schema"));
        }
        Ok(None)
    }
}

fn read_schema(data: &FlightData) -> Result<SchemaRef> {
    let message = ipc::root_as_message(&data.data_header).ok();
    let schema = message.and_then(|message| message.header_as_schema());
    let schema = schema.ok_or_else(|| malformed("the stream does not start with a schema"))?;
    if !schema.endianness().equals_to_target_endianness() {
        return Err(Error::unsupported("Arrow data in another byte order than the server's is not supported"));
    }
    Ok(Arc::new(ipc::convert::fb_to_schema(schema)))
}

/// A failed allocation ends the process, so every size that a message declares is checked before it is believed.
fn check_sizes(header: ipc::RecordBatch<'_>, body: &[u8]) -> Result<()> {
    let is_lz4 = header.compression().is_some_and(|compression| compression.codec() == ipc::CompressionType::LZ4_FRAME);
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
    if unpacked_bytes > MAX_UNPACKED_BYTES {
        let limit = MAX_UNPACKED_BYTES >> 20;
        return Err(Error::exhausted(format!("a batch unpacks to more than {limit} MiB. Send smaller batches.")));
    }
    // Arrow unpacks all of an LZ4 frame before it compares the length.
    for (frame, length) in frames {
        if std::io::copy(&mut FrameDecoder::new(frame).take(length + 1), &mut std::io::sink()).map_err(malformed)?
            > length
        {
            return Err(malformed("a buffer unpacks to more than it declares"));
        }
    }
    let max_values = MAX_UNBACKED_VALUES.max(unpacked_bytes * 8);
    let mut lengths = header.nodes().into_iter().flatten().map(|node| node.length()).chain([header.length()]);
    if lengths.any(|length| !usize::try_from(length).is_ok_and(|length| length <= max_values)) {
        return Err(malformed("a batch declares more values than it holds"));
    }
    Ok(())
}

/// Parquet stores a decimal in as few bytes as its precision needs, so a longer one would be cut.
fn check_decimals(data: &ArrayData) -> Result<()> {
    if let DataType::Decimal128(precision, _) = data.data_type() {
        Decimal128Array::from(data.clone()).validate_decimal_precision(*precision).map_err(malformed)?;
    }
    data.child_data().iter().try_for_each(check_decimals)
}

/// Arrow's reader panics on some malformed messages.
fn guarded<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(malformed("a message does not fit its schema")))
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("invalid Arrow data: {cause}"))
}
