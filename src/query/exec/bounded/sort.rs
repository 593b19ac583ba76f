//! ORDER BY, and the sorts below joins and windows.

use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_base::memory::BatchSize;
use boathouse_datafile::read::BatchStream;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::common::spawn_buffered;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use crate::exec::sort::{Keys, Sorter, SpillFolder, merge};

pub(super) fn run(
    sort: &SortExec,
    partition: usize,
    folder: SpillFolder,
    context: &Arc<TaskContext>,
) -> Result<BatchStream> {
    let mut input = sort.input().execute(partition, context.clone())?;
    let keys = Keys::new(sort.expr().clone(), &sort.schema())?;
    let mut sorter = Sorter::new(sort.schema(), keys, folder, BatchSize::of(context));
    let reservation = MemoryConsumer::new("a sort").with_can_spill(true).register(context.memory_pool());
    let sorting = async move {
        while let Some(rows) = input.try_next().await? {
            sorter.push(rows).await?;
            if reservation.try_resize(sorter.size_bytes()).is_err() {
                sorter.spill().await?;
                reservation.free();
            }
        }
        drop(input);
        let draining_bytes = sorter.draining_bytes();
        reservation.resize(draining_bytes.max(sorter.size_bytes()));
        let sorted = sorter.finish().await?;
        reservation.resize(draining_bytes);
        Ok::<_, Error>(sorted.inspect(move |_| _ = &reservation))
    };
    Ok(first_rows(sorting.try_flatten_stream().boxed(), sort.fetch()))
}

pub(super) fn run_merge(node: &SortPreservingMergeExec, context: &Arc<TaskContext>) -> Result<BatchStream> {
    let start = |partition| Ok(spawn_buffered(node.input().execute(partition, context.clone())?, 1).err_into().boxed());
    let inputs = (0..node.input().properties().partitioning.partition_count()).map(start).collect::<Result<_>>()?;
    let (keys, mut batch_size) = (Keys::new(node.expr().clone(), &node.schema())?, BatchSize::of(context));
    batch_size.batch_rows = batch_size.batch_rows.min(node.fetch().unwrap_or(usize::MAX));
    Ok(first_rows(merge(inputs, Arc::new(keys), batch_size), node.fetch()))
}

/// Asks for no batch after the last that it needs.
fn first_rows(sorted: BatchStream, count: Option<usize>) -> BatchStream {
    let step = async |(mut sorted, left): (BatchStream, usize)| {
        let rows = if left > 0 { sorted.try_next().await? } else { None };
        let rows = rows.map(|rows| rows.slice(0, rows.num_rows().min(left)));
        Ok(rows.map(|rows| (left - rows.num_rows(), rows)).map(|(left, rows)| (rows, (sorted, left))))
    };
    stream::try_unfold((sorted, count.unwrap_or(usize::MAX)), step).boxed()
}
