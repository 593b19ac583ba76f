//! Sorts rows in the memory that it is given, for queries and for the sink. Equal rows keep their order.
//!
//! DataFusion's sort counts the buffers of views again for each batch that refers to them, and fails when the pool is too
//! full for its merge. This one spills when told to, and then needs only a small batch of each run.

mod block;
mod keys;
mod merge;
mod spill;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::{StreamExt, stream};

use self::block::Block;
pub(super) use self::keys::Keys;
pub(super) use self::merge::merge;
pub(super) use self::spill::{Run, SpillFolder};

use boathouse_base::cpu;
use boathouse_base::error::Result;
use boathouse_base::memory::{BatchSize, CACHED_BATCH_BYTES, Footprint, compacted, detached};
use boathouse_datafile::read::BatchStream;

/// Rows are sorted this much at a time, as they come. A sorted block no longer needs its keys.
const BLOCK_BYTES: usize = 32 << 20;
const MAX_MERGED_RUNS: usize = 64;
/// A merge holds a run's batch, its keys, and the batch before it.
const MERGE_BATCHES_PER_RUN: usize = 3;
const MIN_RUN_BATCH_BYTES: usize = 32 << 10;

pub(super) struct Sorter {
    schema: SchemaRef,
    keys: Arc<Keys>,
    folder: SpillFolder,
    batch_size: BatchSize,
    /// From the oldest rows to the newest.
    runs: Vec<Run>,
    sorted: Vec<Vec<RecordBatch>>,
    open: Block,
    sorted_bytes: usize,
    /// The most that one spill has freed, which the merge of the runs takes half of.
    room_bytes: usize,
}

impl Sorter {
    pub fn new(schema: SchemaRef, keys: Keys, folder: SpillFolder, batch_size: BatchSize) -> Self {
        Self {
            schema,
            keys: Arc::new(keys),
            folder,
            batch_size: BatchSize { batch_bytes: batch_size.batch_bytes.min(CACHED_BATCH_BYTES), ..batch_size },
            runs: Vec::new(),
            sorted: Vec::new(),
            open: Block::default(),
            sorted_bytes: 0,
            room_bytes: 0,
        }
    }

    pub async fn push(&mut self, rows: RecordBatch) -> Result<()> {
        if rows.num_rows() > 0 {
            self.open.push(compacted(rows)?, &self.keys)?;
        }
        if self.open.size_bytes() >= BLOCK_BYTES {
            let (block, batch_size) = (std::mem::take(&mut self.open), self.batch_size);
            let batches: Vec<_> = cpu::run(move || block.sort(batch_size).collect()).await?;
            self.sorted_bytes += batches.iter().map(Footprint::of).sum::<usize>();
            self.sorted.push(batches);
        }
        Ok(())
    }

    /// What a spill would free.
    pub fn size_bytes(&self) -> usize {
        self.sorted_bytes + self.open.size_bytes()
    }

    /// What the stream from [`Self::finish`] holds.
    pub fn draining_bytes(&self) -> usize {
        if self.runs.is_empty() { self.size_bytes() } else { self.room_bytes / 2 }
    }

    pub async fn spill(&mut self) -> Result<()> {
        if self.size_bytes() > 0 {
            self.room_bytes = self.room_bytes.max(self.size_bytes());
            let sorted = self.take_held(self.run_batch_size()).await?;
            self.runs.push(self.folder.write(sorted, &self.schema).await?);
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<BatchStream> {
        if self.runs.is_empty() {
            return self.take_held(self.batch_size).await;
        }
        self.spill().await?;
        let batch_bytes = self.runs.iter().map(|run| run.batch_bytes).max().unwrap_or(0).max(1);
        let width = (self.draining_bytes() / (MERGE_BATCHES_PER_RUN * batch_bytes)).clamp(2, MAX_MERGED_RUNS);
        let mut next = 0;
        while self.runs.len() > width {
            // Only neighbours are merged, so that equal rows stay in order.
            next = if next + 1 < self.runs.len() { next } else { 0 };
            let count = (self.runs.len() - width + 1).min(width).min(self.runs.len() - next);
            let runs = self.runs.drain(next..next + count).map(Run::read).collect();
            let merged = self.folder.write(self.merge(runs, self.run_batch_size()), &self.schema).await?;
            self.runs.insert(next, merged);
            next += 1;
        }
        let runs = self.runs.drain(..).map(Run::read).collect();
        let batch_bytes = self.batch_size.batch_bytes.min(batch_bytes * width);
        Ok(self.merge(runs, BatchSize { batch_bytes, ..self.batch_size }))
    }

    fn run_batch_size(&self) -> BatchSize {
        let batch_bytes = (self.room_bytes / (2 * MERGE_BATCHES_PER_RUN * MAX_MERGED_RUNS)).max(MIN_RUN_BATCH_BYTES);
        BatchSize { batch_bytes: batch_bytes.min(self.batch_size.batch_bytes), ..self.batch_size }
    }

    async fn take_held(&mut self, batch_size: BatchSize) -> Result<BatchStream> {
        self.sorted_bytes = 0;
        let mut streams: Vec<_> = self.sorted.drain(..).map(|batches| stream::iter(batches).map(Ok).boxed()).collect();
        let block = std::mem::take(&mut self.open);
        if block.size_bytes() > 0 {
            streams.push(stream::iter(cpu::run(move || Ok(block.sort(batch_size))).await?).boxed());
        }
        Ok(self.merge(streams, batch_size))
    }

    fn merge(&self, mut sorted: Vec<BatchStream>, batch_size: BatchSize) -> BatchStream {
        if sorted.len() <= 1 {
            return sorted.pop().unwrap_or_else(|| stream::empty().boxed());
        }
        merge(sorted, self.keys.clone(), batch_size).map(|rows| detached(&rows?)).boxed()
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, AsArray, StringViewArray, UInt32Array};
    use arrow::compute::SortOptions;
    use arrow::datatypes::UInt32Type;
    use datafusion::execution::TaskContext;
    use datafusion::physical_expr::PhysicalSortExpr;
    use datafusion::physical_expr::expressions::Column;
    use futures::TryStreamExt;
    use rand::prelude::*;

    use super::*;

    type Row = (Option<String>, u32);

    fn batch(rows: &[Row], payload_bytes: usize) -> RecordBatch {
        let texts: ArrayRef = Arc::new(rows.iter().map(|row| row.0.as_deref()).collect::<StringViewArray>());
        let numbers = Arc::new(UInt32Array::from_iter_values(rows.iter().map(|row| row.1)));
        let payload = Arc::new(StringViewArray::from_iter_values(rows.iter().map(|_| "c".repeat(payload_bytes))));
        let columns = [("text", texts, true), ("number", numbers, true), ("payload", payload, true)];
        RecordBatch::try_from_iter_with_nullable(columns).unwrap()
    }

    #[tokio::test]
    async fn the_order_is_that_of_a_stable_sort_however_often_it_spills() {
        // Keys shorter and longer than a slot's prefix; several passes of merging; and several blocks to a run.
        for (key_bytes, payload_bytes, spill_every) in [(2, 0, 1), (25, 0, 40), (25, 0, 1000), (2, 60_000, 400)] {
            let mut random = StdRng::seed_from_u64(7);
            let mut key = || {
                let text = format!("{}{}", "k".repeat(key_bytes), random.random_range(0..100));
                random.random_bool(0.9).then_some(text)
            };
            let mut rows: Vec<Row> = (0..1800).map(|number| (key(), number)).collect();
            let schema = batch(&[], 0).schema();
            let descending = SortOptions { descending: true, nulls_first: false };
            let order = [PhysicalSortExpr::new(Arc::new(Column::new("text", 0)), descending)].into();
            let (keys, context) = (Keys::new(order, &schema).unwrap(), TaskContext::default());
            let mut sorter = Sorter::new(schema, keys, SpillFolder::new(&context), BatchSize::DEFAULT);
            for (count, rows) in (1..).zip(rows.chunks(3)) {
                sorter.push(batch(rows, payload_bytes)).await.unwrap();
                if count % spill_every == 0 {
                    sorter.spill().await.unwrap();
                }
            }
            let sorted: Vec<_> = sorter.finish().await.unwrap().try_collect().await.unwrap();
            assert!(sorted.iter().all(|rows| Footprint::of(rows) < 2 << 20));
            let numbers = sorted.iter().flat_map(|rows| rows.column(1).as_primitive::<UInt32Type>().values());
            rows.sort_by(|a, b| b.0.cmp(&a.0));
            assert!(numbers.eq(rows.iter().map(|row| &row.1)), "keys of {key_bytes}, a spill every {spill_every}");
        }
    }

    #[tokio::test]
    async fn wide_rows_that_sort_together_come_in_small_batches() {
        for spills in [false, true] {
            let schema = batch(&[], 0).schema();
            let order = [PhysicalSortExpr::new_default(Arc::new(Column::new("number", 1)))].into();
            let (keys, context) = (Keys::new(order, &schema).unwrap(), TaskContext::default());
            let mut sorter = Sorter::new(schema, keys, SpillFolder::new(&context), BatchSize::DEFAULT);
            for round in 0..200 {
                sorter.push(batch(&vec![(None, round); 300], 0)).await.unwrap();
                sorter.push(batch(&[(None, 1000 + round)], 200_000)).await.unwrap();
                if spills && round % 70 == 0 {
                    sorter.spill().await.unwrap();
                }
            }
            let sorted: Vec<_> = sorter.finish().await.unwrap().try_collect().await.unwrap();
            assert_eq!(sorted.iter().map(RecordBatch::num_rows).sum::<usize>(), 200 * 301);
            assert_eq!(sorted.iter().map(Footprint::of).find(|size_bytes| *size_bytes > 4 << 20), None);
        }
    }
}
