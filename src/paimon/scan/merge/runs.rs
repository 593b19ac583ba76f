//! The k-way merge of sorted runs.
//!
//! It streams, holding a batch or two of each run. A step merges the keys below the least of the runs' last keys, since
//! no later batch can hold one of those. That key itself waits, since a run may repeat it in its next batch.

use std::sync::Arc;

use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::{BatchSize, limit_bytes};
use boathouse_datafile::read::BatchStream;
use bytesize::ByteSize;
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::function::MergeFunction;
use super::order::{Part, SortedBatch};
use crate::catalog::folder::READ_CONCURRENCY;

/// Batches in key order, none of them empty.
pub type SortedRun = BoxStream<'static, Result<SortedBatch>>;

/// A run reads ahead this far, so that a small one reaches its end at once and causes no extra step.
const MIN_REFILL_BYTES: usize = if cfg!(test) { 1 } else { 96 << 10 };

/// One row for each key of `runs`, in key order.
pub fn merge(
    function: Arc<MergeFunction>,
    runs: Vec<SortedRun>,
    batch_size: BatchSize,
    pool: &Arc<dyn MemoryPool>,
) -> BatchStream {
    let merged = steps(runs, pool, move |parts| function.merge(parts, batch_size.batch_rows));
    merged.map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten().boxed()
}

/// Calls `step` with some rows of each run, among which are all the versions of their keys, in key order.
pub fn steps<T: Send + 'static>(
    runs: Vec<SortedRun>,
    pool: &Arc<dyn MemoryPool>,
    step: impl Fn(&[Part<'_>]) -> Result<T> + Send + Sync + 'static,
) -> BoxStream<'static, Result<T>> {
    let merge = Merge {
        step: Box::new(step),
        runs: runs.into_iter().map(|rest| Run { rest: Some(rest), held: Vec::new(), is_due: true }).collect(),
        reservation: MemoryConsumer::new("Merging Paimon files").register(pool),
        limit_bytes: limit_bytes(pool.as_ref()),
    };
    stream::try_unfold(merge, Merge::next).boxed()
}

type StepFunction<T> = dyn Fn(&[Part<'_>]) -> Result<T> + Send + Sync;

struct Merge<T> {
    step: Box<StepFunction<T>>,
    runs: Vec<Run>,
    reservation: MemoryReservation,
    limit_bytes: usize,
}

struct Run {
    /// `None` after its last batch.
    rest: Option<SortedRun>,
    /// Batches, each with the first of its rows that is not merged yet.
    held: Vec<(SortedBatch, usize)>,
    /// Whether the merge needs its next batch to go on.
    is_due: bool,
}

impl Run {
    /// Returns how many bytes it took.
    async fn refill(&mut self) -> Result<usize> {
        let mut size_bytes = 0;
        while let Some(rest) = self.rest.as_mut().filter(|_| size_bytes < MIN_REFILL_BYTES) {
            let Some(batch) = rest.try_next().await? else {
                self.rest = None;
                break;
            };
            if let Some((previous, _)) = self.held.last() {
                batch.check_follows(previous)?;
            }
            size_bytes += batch.size_bytes;
            self.held.push((batch, 0));
        }
        Ok(size_bytes)
    }
}

impl<T: Send + 'static> Merge<T> {
    async fn next(mut self) -> Result<Option<(T, Self)>> {
        let run_count = self.runs.len();
        let due: Vec<_> = self.runs.iter_mut().filter(|run| run.is_due).map(Run::refill).collect();
        let mut refills = stream::iter(due).buffer_unordered(READ_CONCURRENCY);
        while let Some(size_bytes) = refills.try_next().await? {
            // A merge cannot spill, so it takes the memory, and the operators that can spill make room.
            self.reservation.grow(size_bytes);
            if self.reservation.size() > self.limit_bytes {
                return Err(Error::exhausted(format!(
                    "merging {run_count} overlapping Paimon files needs more than --memory-limit {}. \
                     Select fewer columns, or raise the limit and compact the table.",
                    ByteSize(self.limit_bytes as u64)
                )));
            }
        }
        drop(refills);
        self.runs.retain(|run| !run.held.is_empty());
        if self.runs.is_empty() {
            return Ok(None);
        }
        cpu::run_if_large(self.reservation.size(), move || Ok(Some((self.step()?, self)))).await
    }

    fn step(&mut self) -> Result<T> {
        fn open_end(run: &Run) -> Option<arrow::row::Row<'_>> {
            run.rest.as_ref().and(run.held.last()).and_then(|(batch, _)| batch.last_key())
        }
        let limit = self.runs.iter().filter_map(open_end).min();
        let are_due: Vec<_> = self.runs.iter().map(|run| limit.is_some() && open_end(run) == limit).collect();
        let held = self.runs.iter().flat_map(|run| &run.held);
        let parts: Vec<_> = held.map(|(batch, start)| (batch, *start..batch.rows_below(limit))).collect();
        let merged = (self.step)(&Vec::from_iter(parts.iter().filter(|(_, rows)| !rows.is_empty()).cloned()))?;

        let mut ends = parts.iter().map(|(_, rows)| rows.end).collect::<Vec<_>>().into_iter();
        for (run, is_due) in self.runs.iter_mut().zip(are_due) {
            run.is_due = is_due;
            run.held.iter_mut().zip(&mut ends).for_each(|((_, start), end)| *start = end);
            run.held.retain(|(batch, start)| *start < batch.rows.num_rows());
        }
        self.reservation.resize(self.runs.iter().flat_map(|run| &run.held).map(|(batch, _)| batch.size_bytes).sum());
        Ok(merged)
    }
}
