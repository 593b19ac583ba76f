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

use super as wire;

/// Half of what gRPC clients accept by default.
const MESSAGE_BYTES: usize = 2 << 20;
/// How much of a batch takes its wire types in one job.
const JOB_BYTES: usize = 8 << 20;
/// Below this, the trip to another thread costs more than the work.
pub const INLINE_BYTES: usize = 32 << 10;

pub fn schema_bytes(schema: &Schema) -> Result<Bytes> {
    Ok(IpcMessage::try_from(SchemaAsIpc::new(schema, &IpcWriteOptions::default()))?.0)
}

/// `schema`, and then `rows` converted to it.
pub fn messages(
    schema: SchemaRef,
    rows: impl Stream<Item = Result<RecordBatch>> + Send,
) -> impl Stream<Item = Result<FlightData>> + Send {
    let first = FlightData::from(SchemaAsIpc::new(&schema, &IpcWriteOptions::default()));
    let jobs = rows.map_ok(|batch| each(split(batch, JOB_BYTES))).try_flatten().map_ok(move |batch| {
        let schema = Arc::clone(&schema);
        async move {
            if expanded_bytes(&batch) <= INLINE_BYTES {
                return encode(&batch, schema);
            }
            cpu::run(move || encode(&batch, schema)).await
        }
    });
    each(vec![first]).chain(jobs.try_buffered(cpu::cores().min(4)).map_ok(each).try_flatten())
}

fn each<T>(items: Vec<T>) -> impl Stream<Item = Result<T, Error>> {
    stream::iter(items).map(Ok)
}

fn encode(batch: &RecordBatch, schema: SchemaRef) -> Result<Vec<FlightData>> {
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
    split(wire::convert(batch, schema)?, MESSAGE_BYTES).into_iter().map(message).collect()
}
