//! Feeds routed rows to their groups' files, within a memory budget.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::{BatchSize, Budget};
use boathouse_base::schema::{Field, Type, arrow_schema};
use boathouse_datafile::{FileLayout, ParquetWriter};
use boathouse_storage::Uncommitted;
use boathouse_table::{ExtraColumns, KeyedFiles, KeyedWriter, NewFile, TableRef, TableWriter};
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::TaskContext;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::SortKey;
use super::deduplicate::last_of_each_key;
use super::router::{Cursor, Group, GroupId, Input, Routed, Router, group_of, keys};
use crate::exec::sort::{Keys, Sorter, SpillFolder};

/// The first groups get a file at once, as many as have this much room each. The rest wait in the sorter.
const BYTES_PER_OPEN_FILE: usize = 8 << 20;
/// Small files spend their time waiting for storage, so several are finished at once.
const PARALLEL_FINISHES: usize = 8;

/// What the sinks of one statement write to.
pub(super) struct Destination {
    table: TableRef,
    pub writer: Arc<dyn TableWriter>,
    layout: Arc<FileLayout>,
    /// Every column is nullable here, so that it is the Parquet writer that names a NULL in a required one.
    pub schema: SchemaRef,
    extra: ExtraColumns,
    files: Arc<Uncommitted>,
}

impl Destination {
    pub fn new(table: &TableRef, writer: Arc<dyn TableWriter>, extra: ExtraColumns, files: &Arc<Uncommitted>) -> Self {
        let extra_fields = match extra {
            ExtraColumns::None => vec![],
            ExtraColumns::RowLineage => vec![Field::row_id(), Field::last_updated_sequence()],
            ExtraColumns::Tombstones => vec![Field::new("$tombstone", Type::Boolean)],
        };
        let fields =
            table.definition().fields.iter().cloned().chain(extra_fields).map(|field| field.with_nullable(true));
        let schema = arrow_schema(&fields.collect::<Vec<_>>());
        Self { table: table.clone(), layout: writer.layout().clone(), writer, schema, extra, files: files.clone() }
    }

    pub fn with_layout(self, layout: Arc<FileLayout>) -> Self {
        Self { layout, ..self }
    }

    async fn start_file(&self, (group, provenance): &Group, is_sorted: bool) -> Result<OpenFile> {
        let mut described = self.writer.new_file(group, *provenance)?;
        if is_sorted {
            described.mark_sorted();
        }
        self.files.track(described.location());
        let parquet = ParquetWriter::create(self.table.storage(), described.location(), self.layout.clone()).await?;
        Ok(OpenFile { described, parquet })
    }
}

struct OpenFile {
    described: Box<dyn NewFile>,
    parquet: ParquetWriter,
}

impl OpenFile {
    async fn finish(self) -> Result<KeyedFiles> {
        let written = self.parquet.finish().await?;
        let row_group_count = written.row_group_offsets.len() as u64;
        Ok(KeyedFiles { data: vec![Arc::new(self.described.finish(written)?)], changelog: Vec::new(), row_group_count })
    }
}

pub(super) struct Sink<'a> {
    destination: &'a Destination,
    router: Arc<Router>,
    budget: Budget,
    sorter: Option<Sorter>,
    /// What the sorter holds while its rows are written.
    draining_bytes: usize,
    open: BTreeMap<GroupId, OpenFile>,
    /// Has the files of a primary-key table.
    keyed: Option<Box<dyn KeyedWriter>>,
    /// The files that reached the target size.
    full: KeyedFiles,
}

impl<'a> Sink<'a> {
    /// One of `sink_count` that share the statement's memory. With a `fixed` group, every row goes there.
    pub fn new(
        destination: &'a Destination,
        order: Vec<SortKey>,
        fixed: Option<Group>,
        context: &TaskContext,
        sink_count: usize,
    ) -> Result<Self> {
        let budget = Budget::new("table writer", context, sink_count);
        let max_open_files = (budget.limit_bytes / BYTES_PER_OPEN_FILE).max(1);
        let router = Router::new(destination.writer.clone(), destination.schema.clone(), order, fixed, max_open_files);
        let (schema, keys) = (router.keyed_schema.clone(), Keys::last_column(&router.keyed_schema));
        let sorter = Some(Sorter::new(schema, keys, SpillFolder::new(context), BatchSize::of(context)));
        Ok(Self {
            keyed: destination.writer.keyed(context, &destination.files)?,
            destination,
            router: Arc::new(router),
            budget,
            sorter,
            draining_bytes: 0,
            open: BTreeMap::new(),
            full: KeyedFiles::default(),
        })
    }

    pub async fn run(mut self, inputs: Vec<BoxStream<'static, Result<Input>>>) -> Result<KeyedFiles> {
        let (ended, to_finish) = mpsc::channel(1);
        let finishing = ReceiverStream::new(to_finish).map(OpenFile::finish).buffered(PARALLEL_FINISHES);
        // Both run to their end even after an error, so that no upload is under way when the files are cleaned up.
        let (consumed, finished) = tokio::join!(self.consume(inputs, ended), finishing.collect::<Vec<_>>());
        consumed?;
        for file in finished {
            self.full.append(file?);
        }
        Ok(self.full)
    }

    async fn consume(
        &mut self,
        inputs: Vec<BoxStream<'static, Result<Input>>>,
        ended: mpsc::Sender<OpenFile>,
    ) -> Result<()> {
        let routed =
            inputs.into_iter().enumerate().map(|(partition, input)| routed(self.router.clone(), partition, input));
        let mut routed = in_tasks(routed.collect());
        while let Some(Routed { direct, to_sort }) = routed.try_next().await? {
            for (group, rows) in direct {
                self.write(group, rows).await?;
            }
            if let Some((rows, sorter)) = to_sort.zip(self.sorter.as_mut()) {
                sorter.push(rows).await?;
            }
            self.keep_to_budget().await?;
        }
        self.end_files(&ended).await?;

        let Some(mut sorter) = self.sorter.take() else { return Ok(()) };
        if sorter.size_bytes() > self.budget.limit_bytes / 2 {
            sorter.spill().await?;
        }
        self.draining_bytes = sorter.draining_bytes();
        let mut sorted = sorter.finish().await?;
        if self.destination.extra == ExtraColumns::Tombstones {
            sorted = last_of_each_key(sorted, self.destination.table.definition().fields.len());
        }
        while let Some(rows) = sorted.try_next().await? {
            for (group, rows) in by_group(&rows, &self.router.schema)? {
                if !self.open.contains_key(&group) {
                    self.end_files(&ended).await?;
                }
                self.write(group, rows).await?;
            }
            self.keep_to_budget().await?;
        }
        if let Some(keyed) = self.keyed.take() {
            let written = keyed.finish().await?;
            (self.full.data, self.full.changelog) = (written.data, written.changelog);
        }
        self.end_files(&ended).await
    }

    async fn end_files(&mut self, ended: &mpsc::Sender<OpenFile>) -> Result<()> {
        while let Some((_, file)) = self.open.pop_first() {
            ended.send(file).await.map_err(Error::internal)?;
        }
        Ok(())
    }

    async fn write(&mut self, group: GroupId, rows: RecordBatch) -> Result<()> {
        if let Some(keyed) = &mut self.keyed {
            return keyed.write(&self.router.group(group)?.0, rows).await;
        }
        for step in self.destination.layout.steps(rows) {
            let mut file = match self.open.remove(&group) {
                Some(file) => file,
                None => self.destination.start_file(&self.router.group(group)?, self.router.follows_sort_order).await?,
            };
            file.parquet.write(step).await?;
            if file.parquet.has_filled().await? {
                self.full.append(file.finish().await?);
            } else {
                self.open.insert(group, file);
            }
        }
        Ok(())
    }

    /// Lets go of the largest things first.
    async fn keep_to_budget(&mut self) -> Result<()> {
        loop {
            let sorter_bytes = self.sorter.as_ref().map_or(0, Sorter::size_bytes);
            let keyed_bytes = self.keyed.as_ref().map_or(0, |keyed| keyed.buffered_bytes());
            let files_bytes = keyed_bytes + self.open.values().map(|file| file.parquet.buffered_bytes()).sum::<usize>();
            // The sorter cannot give back what it is draining, so that must not make the row groups tiny.
            let is_stuck = sorter_bytes + files_bytes <= self.draining_bytes.min(BYTES_PER_OPEN_FILE);
            if self.budget.hold(self.draining_bytes + sorter_bytes + files_bytes) || is_stuck {
                return Ok(());
            }
            if let Some(keyed) = self.keyed.as_mut().filter(|_| keyed_bytes > 0) {
                return keyed.flush().await;
            }
            let largest = self.open.values_mut().max_by_key(|file| file.parquet.buffered_bytes());
            match (largest.filter(|_| files_bytes > sorter_bytes), &mut self.sorter) {
                (Some(file), _) => file.parquet.flush().await?,
                (None, Some(sorter)) => sorter.spill().await?,
                (None, None) => return Ok(()),
            }
        }
    }
}

fn routed(
    router: Arc<Router>,
    partition: usize,
    input: BoxStream<'static, Result<Input>>,
) -> BoxStream<'static, Result<Routed>> {
    let step = |(router, mut input, mut cursor): (Arc<Router>, BoxStream<'static, Result<Input>>, Cursor)| async move {
        let Some(rows) = input.try_next().await? else { return Ok(None) };
        Ok(Some((router.route(rows, &mut cursor).await?, (router, input, cursor))))
    };
    stream::try_unfold((router, input, Cursor::new(partition)), step).boxed()
}

/// Drives each stream in a task, a step ahead of the reader. The tasks end when the result is dropped.
pub(super) fn in_tasks<T: Send + 'static>(
    streams: Vec<BoxStream<'static, Result<T>>>,
) -> BoxStream<'static, Result<T>> {
    let (sender, receiver) = mpsc::channel(streams.len().max(1));
    let spawn = |mut items: BoxStream<'static, Result<T>>| {
        let sender = sender.clone();
        SpawnedTask::spawn(async move {
            while let Some(item) = items.next().await {
                let has_failed = item.is_err();
                if sender.send(item).await.is_err() || has_failed {
                    break;
                }
            }
        })
    };
    let tasks: stream::FuturesUnordered<_> = streams.into_iter().map(spawn).collect();
    // A task that panics closes its channel just as one that is done does.
    let panics = tasks.filter_map(|outcome| std::future::ready(outcome.err().map(|error| Err(error.into()))));
    stream::select(ReceiverStream::new(receiver), panics).boxed()
}

/// Cuts sorted rows where their group changes, and drops their sort key.
fn by_group(sorted: &RecordBatch, schema: &SchemaRef) -> Result<Vec<(GroupId, RecordBatch)>> {
    let rows = RecordBatch::try_new(schema.clone(), sorted.columns()[..schema.fields().len()].to_vec())?;
    let ids: Vec<_> = keys(sorted).iter().flatten().map(group_of).collect();
    let mut end = 0;
    let runs = ids.chunk_by(|a, b| a == b).map(|run| {
        end += run.len();
        (run[0], rows.slice(end - run.len(), run.len()))
    });
    Ok(runs.collect())
}
