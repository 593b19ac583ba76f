//! Rows that wait in a temporary file.

use std::fs::File;
use std::io::BufReader;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::used_bytes;
use boathouse_datafile::read::BatchStream;
use datafusion::execution::{DiskManager, SpillFile, TaskContext};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::task::spawn_blocking;

pub struct SpillFolder {
    disk: Arc<DiskManager>,
    metrics: SpillMetrics,
}

impl SpillFolder {
    pub fn new(context: &TaskContext) -> Self {
        Self::counted(context, &ExecutionPlanMetricsSet::new(), 0)
    }

    pub fn counted(context: &TaskContext, metrics: &ExecutionPlanMetricsSet, partition: usize) -> Self {
        Self { disk: context.runtime_env().disk_manager.clone(), metrics: SpillMetrics::new(metrics, partition) }
    }

    /// A batch is written with all the buffers of its views, so the caller has made it compact.
    pub async fn write(&self, batches: BatchStream, schema: &SchemaRef) -> Result<Run> {
        let write = async {
            let file = self.disk.create_tmp_file("spilling rows")?;
            let writer = StreamWriter::try_new_buffered(file.open_writer()?, schema)?;
            let append = |(mut writer, batch_bytes): (StreamWriter<_>, usize), batch: RecordBatch| async move {
                self.metrics.spilled_rows.add(batch.num_rows());
                let batch_bytes = batch_bytes.max(used_bytes(&batch));
                Ok((spawn_blocking(move || writer.write(&batch).map(|()| writer)).await??, batch_bytes))
            };
            let (writer, batch_bytes) = batches.try_fold((writer, 0), append).await?;
            writer.into_inner()?.get_mut().finish()?;
            self.metrics.spill_file_count.add(1);
            self.metrics.spilled_bytes.add(file.size().unwrap_or(0) as usize);
            Ok(Run { file, batch_bytes })
        };
        write.await.map_err(|error: Error| error.context("cannot spill rows to the spill folder"))
    }
}

/// The file is deleted when this is dropped.
pub struct Run {
    file: Arc<dyn SpillFile>,
    /// Of its largest batch.
    pub batch_bytes: usize,
}

impl Run {
    pub fn read(self) -> BatchStream {
        let step = |(run, reader): (Self, Option<StreamReader<BufReader<File>>>)| async move {
            let reading = spawn_blocking(move || {
                let mut reader = match reader {
                    Some(reader) => reader,
                    None => {
                        let path = run.file.path().ok_or_else(|| Error::internal("a spill file is not on disk"))?;
                        StreamReader::try_new_buffered(File::open(path)?, None)?
                    }
                };
                Ok(reader.next().transpose()?.map(|batch| (batch, (run, Some(reader)))))
            });
            reading.await?
        };
        stream::try_unfold((self, None), step).boxed()
    }
}
