//! Prepares the rows of a worker's fragment for the network.
//!
//! `datafusion-distributed` puts a new shuffle or broadcast in place of the one at a fragment's head, and so drops any
//! wrapper around that. Ours go around the head's input.

use std::sync::Arc;

use boathouse_base::error::Result;
use boathouse_base::memory::BatchSize;
use boathouse_base::threads::Lease;
use boathouse_datafile::read::BatchStream;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_plan::execution_plan::Boundedness;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{PlanProperties, replace_children_if_necessary};
use futures::{StreamExt, TryStreamExt, future};

use super::node::{Bounded, Strategy};
use super::repeats::{any_column, is_unbounded};
use super::{Plan, gather};

/// Every partition runs on a leased runtime, whoever polls it. Its batches are cut, since sending a row gives it its own
/// copy of what it shares.
pub fn for_sending(fragment: Plan, is_broadcast: bool, lease: Arc<Lease>) -> Result<Plan> {
    let is_shuffle = fragment.is::<RepartitionExec>();
    let input = fragment.children().pop().filter(|_| is_shuffle || is_broadcast).cloned();
    let apart = |plan| Bounded::over(Bounded::over(plan, Strategy::Cut), Strategy::Apart(lease));
    let Some(mut input) = input else { return Ok(apart(fragment)) };
    if is_shuffle && any_column(&input.schema(), is_unbounded) {
        let partition_count = fragment.properties().partitioning.partition_count();
        // Only of an endless input does a shuffle not collect a whole batch of rows for each partition.
        let endless = Boundedness::Unbounded { requires_infinite_memory: false };
        let properties = Arc::new(PlanProperties::clone(input.properties()).with_boundedness(endless));
        input = Bounded::over(input, Strategy::Shuffle { partition_count, properties });
    } else if is_broadcast {
        input = Bounded::over(input, Strategy::Broadcast);
    }
    Ok(replace_children_if_necessary(fragment, vec![apart(input)])?)
}

/// Gathers enough rows for the messages to all partitions.
pub(super) fn run_shuffle(input: BatchStream, partition_count: usize, batch_size: BatchSize) -> BatchStream {
    gather::run_up_to(input, batch_size.batch_rows * partition_count, batch_size.batch_bytes)
}

/// A broadcast keeps all its rows, and reserves them without asking whether they fit.
pub(super) fn run_broadcast(input: BatchStream, context: &TaskContext) -> BatchStream {
    let probe = MemoryConsumer::new("a broadcast").register(context.memory_pool());
    input.and_then(move |rows| future::ready(probe.try_grow(0).map(|()| rows).map_err(Into::into))).boxed()
}
