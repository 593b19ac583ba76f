//! Writes a run's outputs from copied row groups, with the rows of the files that cannot be copied encoded between them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use boathouse_base::error::{Error, Result};
use boathouse_datafile::copy::{CopyStep, CopyWriter, Shape, Source};
use boathouse_datafile::{FileLayout, Sample};
use boathouse_query::exec;
use boathouse_table::{FileGroup, NewFile, Split};
use futures::future::{BoxFuture, ready};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use tokio_util::task::AbortOnDropHandle;

use super::route::Route;
use super::{Job, Outputs};

/// Inputs that are opened, and steps that are fetched, ahead of the one being written.
const INPUTS_AHEAD: usize = 8;
const MAX_STEPS_AHEAD: usize = 12;
/// Of the memory limit. A step reads a quarter of this.
const BYTES_PER_STEP: usize = 16 << 20;

const TINY_FILE_BYTES: u64 = 1 << 20;

enum Step {
    Copy(Arc<Shape>, CopyStep),
    Encode(RecordBatch),
}

type Fetch = BoxFuture<'static, Result<Step>>;

pub async fn splice(job: &Arc<Job>, group: &FileGroup, inputs: &[(Split, Route)]) -> Result<Outputs> {
    let opens: Vec<_> = inputs.iter().cloned().map(|(split, route)| open(job.clone(), split, route).boxed()).collect();
    let fetches = stream::iter(opens).map(in_background).buffered(INPUTS_AHEAD).try_flatten();
    let steps_ahead = (job.limit_bytes() / BYTES_PER_STEP).clamp(2, MAX_STEPS_AHEAD);
    let mut steps = fetches.map_ok(in_background).try_buffered(steps_ahead).boxed();

    let mut splicer = Splicer { job, group, open: None, sample: None, encoding: None, outputs: Outputs::default() };
    while let Some(step) = steps.try_next().await? {
        match step {
            Step::Copy(shape, step) => splicer.copy(&shape, step).await?,
            Step::Encode(rows) => splicer.encode(rows).await?,
        }
    }
    splicer.end_sample().await?;
    splicer.close().await?;
    Ok(splicer.outputs)
}

/// Starts `work` now, so that it goes on while the caller waits for a write.
fn in_background<T: Send + 'static>(work: BoxFuture<'static, Result<T>>) -> BoxFuture<'static, Result<T>> {
    AbortOnDropHandle::new(tokio::spawn(work)).map(|outcome| outcome?).boxed()
}

async fn open(job: Arc<Job>, split: Split, route: Route) -> Result<BoxStream<'static, Result<Fetch>>> {
    let _permit = job.footer_permits.acquire().await.map_err(Error::internal)?;
    if let (Route::Copy(shape), Split::File(file)) = (route, &split) {
        let source = Source::open(job.source_file(file), job.layout.clone(), job.options.preserve_page_index).await?;
        let tagged = move |step: BoxFuture<'static, Result<CopyStep>>| {
            let shape = shape.clone();
            Ok(async move { Ok(Step::Copy(shape, step.await?)) }.boxed())
        };
        return Ok(stream::iter(source.steps().into_iter().map(tagged).collect::<Vec<_>>()).boxed());
    }
    let mut batches = exec::live_rows(&job.table, &split, &job.context).await?.fuse();
    // Tiny files are read side by side. Large ones wait, since each would hold a row group.
    let is_tiny = split.files().iter().all(|file| file.size_bytes < TINY_FILE_BYTES);
    let first = if is_tiny { batches.next().await } else { None };
    Ok(stream::iter(first).chain(batches).map_ok(|rows| ready(Ok(Step::Encode(rows))).boxed()).boxed())
}

struct Output {
    shape: Arc<Shape>,
    file: Box<dyn NewFile>,
    writer: CopyWriter,
}

struct Splicer<'a> {
    job: &'a Job,
    group: &'a FileGroup,
    open: Option<Output>,
    /// The first rows to encode since the last copy, until they have told how to shred those that follow.
    sample: Option<Sample>,
    encoding: Option<(Arc<FileLayout>, Arc<Shape>)>,
    outputs: Outputs,
}

impl Splicer<'_> {
    async fn copy(&mut self, shape: &Arc<Shape>, step: CopyStep) -> Result<()> {
        let options = self.job.options;
        self.end_sample().await?;
        self.encoding = None;
        if let (CopyStep::Start { size_bytes }, Some(Output { writer, .. })) = (&step, &mut self.open) {
            writer.flush().await?;
            let would_overflow = writer.size_bytes() + size_bytes > options.target_file_size_bytes;
            if writer.is_full() || (would_overflow && !options.is_small(writer.size_bytes())) {
                self.close().await?;
            }
        }
        self.writer(&self.job.layout.clone(), shape).await?.copy(step).await
    }

    async fn encode(&mut self, rows: RecordBatch) -> Result<()> {
        self.outputs.decoded_row_count += rows.num_rows() as u64;
        if self.encoding.is_none() && self.sample.is_none() {
            self.sample = Sample::new(&self.job.layout);
        }
        let Some(sample) = &mut self.sample else { return self.write(rows).await };
        sample.push(rows)?;
        if sample.is_complete() { self.end_sample().await } else { Ok(()) }
    }

    async fn end_sample(&mut self) -> Result<()> {
        let Some(sample) = self.sample.take() else { return Ok(()) };
        let (layout, batches) = sample.finish(false).await?;
        self.encoding = Some((layout.clone(), Arc::new(Shape::of_layout(&layout)?)));
        for rows in batches {
            self.write(rows).await?;
        }
        Ok(())
    }

    async fn write(&mut self, mut rows: RecordBatch) -> Result<()> {
        let own = || (self.job.layout.clone(), self.job.own_shape.clone());
        let (layout, shape) = self.encoding.clone().unwrap_or_else(own);
        while rows.num_rows() > 0 {
            if self.open.as_ref().is_some_and(|output| output.writer.is_full()) {
                self.close().await?;
            }
            rows = self.writer(&layout, &shape).await?.write_until_full(&layout, rows).await?;
        }
        Ok(())
    }

    /// The open output if it has this shape, or else a new one.
    async fn writer(&mut self, layout: &Arc<FileLayout>, shape: &Arc<Shape>) -> Result<&mut CopyWriter> {
        if self.open.as_ref().is_some_and(|output| !Arc::ptr_eq(&output.shape, shape) && output.shape != *shape) {
            self.close().await?;
        }
        let output = match self.open.take() {
            Some(output) => output,
            None => {
                let job = self.job;
                let file = job.writer.new_file(self.group, boathouse_table::Provenance::Stored)?;
                job.files.track(file.location());
                let mut writer = CopyWriter::new(job.table.storage(), file.location(), layout.clone(), shape)?;
                if !job.options.preserve_page_index {
                    writer.drop_page_index().await?;
                }
                Output { shape: shape.clone(), file, writer }
            }
        };
        Ok(&mut self.open.insert(output).writer)
    }

    async fn close(&mut self) -> Result<()> {
        let Some(Output { file, writer, .. }) = self.open.take() else { return Ok(()) };
        let copied = writer.copied_row_groups();
        let written = writer.finish().await?;
        self.outputs.copied_row_groups += copied;
        self.outputs.reencoded_row_groups += written.row_group_offsets.len() as u64 - copied;
        self.outputs.files.push(Arc::new(file.finish(written)?));
        Ok(())
    }
}
