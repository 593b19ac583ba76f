//! From record batches to Flight messages of a size that every client takes.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::writer::{DictionaryTracker, IpcDataGenerator, IpcWriteContext, IpcWriteOptions};
use arrow_flight::{FlightData, IpcMessage, SchemaAsIpc};
use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::{expanded_bytes, split};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};

/// Half of what gRPC clients accept by default.
const MAX_MESSAGE_BYTES: usize = 2 << 20;
const MIN_MESSAGE_BYTES: usize = 64 << 10;
/// A client that stops reading keeps a few messages in memory, and hundreds may.
const MESSAGES_PER_LIMIT: usize = 2048;
/// How much of a batch takes its wire types in one job.
const MESSAGES_PER_JOB: usize = 4;
/// Below this, the trip to another thread costs more than the work.
pub const INLINE_BYTES: usize = 32 << 10;

pub fn schema_bytes(schema: &Schema) -> Result<Bytes> {
    Ok(IpcMessage::try_from(SchemaAsIpc::new(schema, &IpcWriteOptions::default()))?.0)
}

/// `schema`, and then `rows` converted to it.
pub fn messages(
    schema: SchemaRef,
    rows: impl Stream<Item = Result<RecordBatch>> + Send,
    limit_bytes: usize,
) -> impl Stream<Item = Result<FlightData>> + Send {
    let first = FlightData::from(SchemaAsIpc::new(&schema, &IpcWriteOptions::default()));
    let message_bytes = (limit_bytes / MESSAGES_PER_LIMIT).clamp(MIN_MESSAGE_BYTES, MAX_MESSAGE_BYTES);
    let jobs = rows.map_ok(move |batch| each(split(batch, MESSAGES_PER_JOB * message_bytes))).try_flatten().map_ok(
        move |batch| {
            let schema = Arc::clone(&schema);
            async move {
                if expanded_bytes(&batch) <= INLINE_BYTES {
                    return encode(&batch, schema, message_bytes);
                }
                cpu::run(move || encode(&batch, schema, message_bytes)).await
            }
        },
    );
    each(vec![first]).chain(jobs.try_buffered(cpu::cores().min(4)).map_ok(each).try_flatten())
}

fn each<T>(items: Vec<T>) -> impl Stream<Item = Result<T, Error>> {
    stream::iter(items).map(Ok)
}

fn encode(batch: &RecordBatch, schema: SchemaRef, message_bytes: usize) -> Result<Vec<FlightData>> {
    if batch.num_rows() == 0 {
        return Ok(Vec::new());
    }
    let options = IpcWriteOptions::default();
    let message = |slice: RecordBatch| {
        // Wire types have no dictionaries.
        let mut dictionaries = DictionaryTracker::new(false);
        let (_, encoded) =
            IpcDataGenerator::default().encode(&slice, &mut dictionaries, &options, &mut IpcWriteContext::default())?;
        Ok(FlightData::from(encoded))
    };
    split(super::convert(batch, schema)?, message_bytes).into_iter().map(message).collect()
}
