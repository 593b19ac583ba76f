//! One write to a primary-key table: hands its sorted rows to their buckets, and finishes their files.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use async_trait::async_trait;
use boathouse_base::error::Result;
use boathouse_base::memory::BatchSize;
use boathouse_storage::Uncommitted;
use boathouse_table::{FileGroup, KeyedFiles, KeyedWriter};
use datafusion_execution::TaskContext;
use futures::future::join_all;

use super::bucket::BucketWriter;
use super::cross_partition::CrossPartitionRouter;
use super::files::FileFactory;
use super::row_kinds;
use super::run::RunWriter;
use crate::catalog::state::TableState;
use crate::commit::bucket_summary::NextSequences;
use crate::scan::merge::{FileReader, MergeFunction};

/// Small files spend their time waiting for storage, so several are finished at once.
const PARALLEL_FINISHES: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The rows go to the merge engine.
    Insert,
    /// The rows replace all those of their partitions.
    Overwrite,
    /// Each row is what its key must become: that of an UPDATE, a DELETE or a MERGE.
    Change,
}

/// What a write knows before its first row.
pub struct KeyedTable {
    pub factory: FileFactory,
    pub state: Arc<TableState>,
    pub purpose: Purpose,
    pub function: Arc<MergeFunction>,
    pub next_sequences: Arc<NextSequences>,
}

impl KeyedTable {
    pub async fn new(factory: &FileFactory, state: &Arc<TableState>, purpose: Purpose) -> Result<Arc<Self>> {
        let function = Arc::new(MergeFunction::for_writes(&state.schema)?);
        let next_sequences = NextSequences::of(&factory.folder, state).await?;
        Ok(Arc::new(Self { factory: factory.clone(), state: state.clone(), purpose, function, next_sequences }))
    }
}

pub struct KeyedWrite {
    table: Arc<KeyedTable>,
    reader: FileReader,
    files: Arc<Uncommitted>,
    /// Present if keys can move between partitions. Without it, one bucket is open at a time.
    router: Option<CrossPartitionRouter>,
    open: HashMap<FileGroup, BucketWriter>,
    ended: Vec<RunWriter>,
    done: KeyedFiles,
}

impl KeyedWrite {
    pub fn new(table: &Arc<KeyedTable>, context: &TaskContext, files: &Arc<Uncommitted>) -> Result<Self> {
        let reader = FileReader::new(&table.factory.folder, BatchSize::of(context), context.memory_pool());
        let router =
            table.state.schema.crosses_partitions().then(|| CrossPartitionRouter::new(table, &reader)).transpose()?;
        let (open, ended, done) = Default::default();
        Ok(Self { table: table.clone(), reader, files: files.clone(), router, open, ended, done })
    }

    async fn write_bucket(&mut self, group: FileGroup, rows: RecordBatch) -> Result<()> {
        let bucket = match self.open.entry(group) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let bucket = BucketWriter::new(&self.table, new.key(), &self.reader, &self.files)?;
                new.insert(bucket)
            }
        };
        bucket.write(rows).await
    }

    async fn route_buffered(&mut self) -> Result<()> {
        let Some(router) = &mut self.router else { return Ok(()) };
        for (group, rows) in router.place().await? {
            self.write_bucket(group, rows).await?;
        }
        Ok(())
    }

    async fn end_buckets(&mut self) -> Result<()> {
        for bucket in std::mem::take(&mut self.open).into_values() {
            self.ended.extend(bucket.end().await?);
            if self.ended.len() >= PARALLEL_FINISHES {
                self.finish_ended().await?;
            }
        }
        Ok(())
    }

    async fn finish_ended(&mut self) -> Result<()> {
        // All must end before any is cleaned up.
        for files in join_all(self.ended.drain(..).map(RunWriter::finish)).await {
            self.done.append(files?);
        }
        Ok(())
    }
}

#[async_trait]
impl KeyedWriter for KeyedWrite {
    async fn write(&mut self, group: &FileGroup, rows: RecordBatch) -> Result<()> {
        let schema = &self.table.state.schema;
        let kinds = match self.table.purpose {
            Purpose::Change => row_kinds::of_statement(schema, &rows)?,
            Purpose::Insert | Purpose::Overwrite => row_kinds::of_inserted(schema, &rows)?,
        };
        // Rows get their sequence numbers from their bucket.
        let system: [ArrayRef; 2] = [Arc::new(Int64Array::new_null(rows.num_rows())), Arc::new(kinds)];
        let rows = RecordBatch::try_new(
            self.table.function.output(),
            [&rows.columns()[..schema.fields().len()], &system].concat(),
        )?;
        if let Some(router) = &mut self.router {
            return if router.push(rows) { self.route_buffered().await } else { Ok(()) };
        }
        if !self.open.contains_key(group) {
            self.end_buckets().await?;
        }
        self.write_bucket(group.clone(), rows).await
    }

    fn buffered_bytes(&self) -> usize {
        let ended = self.ended.iter().map(RunWriter::buffered_bytes);
        let waiting = self.router.iter().map(CrossPartitionRouter::buffered_bytes);
        self.open.values().map(BucketWriter::buffered_bytes).chain(ended).chain(waiting).sum()
    }

    async fn flush(&mut self) -> Result<()> {
        let goal_bytes = self.buffered_bytes() / 2;
        self.finish_ended().await?;
        self.route_buffered().await?;
        let (mut held_bytes, mut buckets) = (self.buffered_bytes(), Vec::from_iter(self.open.values_mut()));
        buckets.sort_by_cached_key(|bucket| bucket.buffered_bytes());
        while held_bytes > goal_bytes
            && let Some(largest) = buckets.pop()
        {
            held_bytes -= largest.buffered_bytes();
            largest.flush().await?;
        }
        Ok(())
    }

    async fn finish(mut self: Box<Self>) -> Result<KeyedFiles> {
        self.route_buffered().await?;
        self.end_buckets().await?;
        self.finish_ended().await.map(|()| self.done)
    }
}

/// Gathers rows until there are enough to be worth a lookup among the stored ones.
#[derive(Default)]
pub struct RowBuffer {
    batches: Vec<RecordBatch>,
    pub size_bytes: usize,
}

impl RowBuffer {
    /// Says whether there are enough.
    pub fn push(&mut self, rows: RecordBatch) -> bool {
        const MAX_BYTES: usize = 16 << 20;
        self.size_bytes += boathouse_base::memory::used_bytes(&rows);
        self.batches.push(rows);
        self.size_bytes >= MAX_BYTES
    }

    pub fn take(&mut self) -> Vec<RecordBatch> {
        std::mem::take(self).batches
    }
}
