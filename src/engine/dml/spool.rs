//! Rows set aside to be read again: a little in memory, and the rest in the spill folder.

use std::fs::File;
use std::io::{BufReader, BufWriter};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::Footprint;
use boathouse_datafile::read::BatchStream;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tempfile::NamedTempFile;
use tokio::task::spawn_blocking;

use crate::Engine;
use crate::spill_folder::SpillFolder;

const MAX_HEAD_BYTES: usize = 4 << 20;
/// A spool keeps only this part of the memory limit, since hundreds may wait at once.
const HEAD_DIVISOR: usize = 1024;

/// How much of a spool stays in memory.
pub(super) fn max_head_bytes(engine: &Engine) -> usize {
    (engine.scheduler().limit_bytes() / HEAD_DIVISOR).min(MAX_HEAD_BYTES)
}

pub struct Spool {
    schema: SchemaRef,
    folder: Arc<SpillFolder>,
    max_head_bytes: usize,
    head: Vec<RecordBatch>,
    size_bytes: usize,
    tail: Option<(NamedTempFile, StreamWriter<BufWriter<File>>)>,
}

#[derive(Clone)]
pub struct Spooled {
    schema: SchemaRef,
    size_bytes: usize,
    head: Vec<RecordBatch>,
    tail: Option<Arc<NamedTempFile>>,
}

impl Spool {
    pub fn new(engine: &Engine, schema: SchemaRef) -> Self {
        Self {
            schema,
            folder: engine.resources.spill_folder.clone(),
            max_head_bytes: max_head_bytes(engine),
            head: Vec::new(),
            size_bytes: 0,
            tail: None,
        }
    }

    pub async fn push(&mut self, batch: RecordBatch) -> Result<()> {
        self.size_bytes = self.size_bytes.saturating_add(Footprint::of(&batch));
        if self.size_bytes <= self.max_head_bytes {
            self.head.push(batch);
            return Ok(());
        }
        let (tail, folder, schema) = (self.tail.take(), self.folder.clone(), self.schema.clone());
        let write = move || {
            let (file, mut writer) = match tail {
                Some(tail) => tail,
                None => {
                    let file = tempfile::Builder::new().prefix("spool-").tempfile_in(folder.path()?)?;
                    let writer = StreamWriter::try_new_buffered(file.reopen()?, &schema)?;
                    (file, writer)
                }
            };
            writer.write(&batch)?;
            Ok::<_, Error>((file, writer))
        };
        self.tail = Some(spawn_blocking(write).await??);
        Ok(())
    }

    pub async fn finish(self) -> Result<Spooled> {
        let Self { schema, head, size_bytes, tail, .. } = self;
        let Some((file, mut writer)) = tail else { return Ok(Spooled { schema, size_bytes, head, tail: None }) };
        spawn_blocking(move || writer.finish().and_then(|()| writer.flush())).await??;
        Ok(Spooled { schema, size_bytes, head, tail: Some(Arc::new(file)) })
    }
}

impl Spooled {
    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// Of the part that is in memory.
    pub fn held_bytes(&self) -> usize {
        self.head.iter().map(Footprint::of).sum()
    }

    pub async fn to_batch(&self) -> Result<RecordBatch> {
        let (schema, batches) = (self.schema.clone(), self.replay().try_collect::<Vec<_>>().await?);
        cpu::run_if_large(self.size_bytes, move || Ok(arrow::compute::concat_batches(&schema, &batches)?)).await
    }

    pub fn replay(&self) -> BatchStream {
        let head = stream::iter(self.head.clone()).map(Ok);
        let Some(file) = self.tail.clone() else { return head.boxed() };
        let tail = stream::try_unfold(None, move |reader: Option<StreamReader<BufReader<File>>>| {
            let file = file.clone();
            let read = move || {
                let mut reader = match reader {
                    Some(reader) => reader,
                    None => StreamReader::try_new_buffered(file.reopen()?, None)?,
                };
                Ok::<_, Error>(reader.next().transpose()?.map(|batch| (batch, Some(reader))))
            };
            async { spawn_blocking(read).await? }
        });
        head.chain(tail).boxed()
    }
}

/// A plan that yields `rows`, once.
pub(crate) fn plan_of(schema: SchemaRef, rows: BatchStream) -> Result<Arc<dyn ExecutionPlan>> {
    let partition = Arc::new(Once { schema: schema.clone(), rows: Mutex::new(Some(rows)) });
    Ok(Arc::new(StreamingTableExec::try_new(schema, vec![partition], None, [], false, None)?))
}

struct Once {
    schema: SchemaRef,
    rows: Mutex<Option<BatchStream>>,
}

impl std::fmt::Debug for Once {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("client rows")
    }
}

impl PartitionStream for Once {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let again = || stream::iter([Err(Error::internal("a stream of rows was read twice"))]).boxed();
        let rows = self.rows.lock().take().unwrap_or_else(again);
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), rows.err_into()))
    }
}
