//! ORDER BY, and the sorts below joins and windows.

use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_base::memory::BatchSize;
use boathouse_datafile::read::BatchStream;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use futures::{StreamExt, TryFutureExt, TryStreamExt, future};

use crate::exec::sort::{Keys, Sorter, SpillFolder};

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
    let first_rows = sorting.try_flatten_stream().scan(sort.fetch().unwrap_or(usize::MAX), |left, rows| {
        let is_wanted = *left > 0;
        let rows = rows.map(|rows| rows.slice(0, rows.num_rows().min(*left)));
        *left -= rows.as_ref().map_or(0, |rows| rows.num_rows());
        future::ready(is_wanted.then_some(rows))
    });
    Ok(first_rows.boxed())
}
