//! Runs those of DataFusion's operators in another way that would not keep to the memory limit, or not stop.
//!
//! Each is wrapped after the plan is optimized. A wrapper passes for its operator, so EXPLAIN shows DataFusion's own plan.
//! It cannot travel, so a worker wraps the fragments that it is sent.

mod backlog;
mod checkpoints;
mod collected;
mod demand;
pub(super) mod gather;
mod node;
mod repeats;
mod sort;
mod string_pairs;
mod width;
mod window;

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::JoinType as J;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::replace_children_if_necessary;
use datafusion::physical_plan::sorts::sort::SortExec;

pub use self::collected::SET_FUNCTIONS;
pub use self::demand::Demand;
use self::node::{Bounded, Strategy};
pub use self::repeats::Restart;
pub use self::width::RowWidths;
use self::window::Windows;
pub use self::window::has_filter;

use boathouse_base::error::Result;
use boathouse_base::memory::{self, BatchSize, CACHED_BATCH_BYTES};
use boathouse_base::threads::Lease;

use super::sort::Keys;
use super::{Plan, RangeJoinExec};

/// With fewer rows to a step, a join is slow.
const MIN_JOIN_ROWS: usize = 16;
/// A grouping spills and merges this many lists at a time. A whole batch of them could be all of its input.
const GROUPS_OF_LISTS: usize = 64;

/// What wrapping needs to know of the session that will run the plan.
#[derive(Clone, Copy)]
pub struct Bounds {
    batch_size: BatchSize,
    /// The statement has run out of memory before, and has no cheaper plan left.
    is_low_memory: bool,
    is_staged: bool,
}

impl Bounds {
    pub fn of(state: &SessionState) -> Self {
        let limit_bytes = memory::limit_bytes(state.runtime_env().memory_pool.as_ref());
        let is_low_memory = !state.config_options().optimizer.prefer_hash_join;
        Self::new(limit_bytes, state.config().batch_size(), is_low_memory)
    }

    pub fn new(limit_bytes: usize, batch_rows: usize, is_low_memory: bool) -> Self {
        Self { batch_size: BatchSize::within(limit_bytes, batch_rows), is_low_memory, is_staged: false }
    }

    /// For a plan in stages, whose range joins have travelled as the nested loops that they stand for.
    pub fn staged(self) -> Self {
        Self { is_staged: true, ..self }
    }

    /// Leaves alone a node that `is_elsewhere`, and all below it.
    pub fn apply(self, plan: Plan, is_elsewhere: impl Fn(&Plan) -> bool) -> Result<Plan> {
        let descend = |node: Plan| {
            let next = if is_elsewhere(&node) { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue };
            Ok(Transformed::new(node, false, next))
        };
        let any_has_long_values = plan.exists(makes_long_values)?;
        let wrapped = plan.transform_down_up(descend, |node| {
            let has_long_values = any_has_long_values && node.exists(makes_long_values)?;
            let new = self.wrap(node.clone(), has_long_values)?;
            Ok(if Arc::ptr_eq(&new, &node) { Transformed::no(node) } else { Transformed::yes(new) })
        });
        Ok(wrapped?.data)
    }

    /// Makes every partition of `plan` run on a leased runtime, whoever polls it.
    pub fn apart(plan: Plan, lease: Arc<Lease>) -> Plan {
        Bounded::over(plan, Strategy::Apart(lease))
    }

    fn wrap(self, mut node: Plan, has_long_values: bool) -> Result<Plan> {
        if let Some(sort) = node.downcast_ref::<SortExec>() {
            // Keeping only the first rows is faster, but cannot spill.
            // It also loses rows whose keys are arrays or structs with a NULL inside (apache/datafusion#25999).
            let schema = node.schema();
            let has_nested_key =
                sort.expr().iter().any(|key| key.expr.data_type(&schema).is_ok_and(|it| it.is_nested()));
            let is_whole = sort.fetch().is_none() || self.is_low_memory || has_nested_key;
            let has_keys = !schema.fields().is_empty() && Keys::new(sort.expr().clone(), &schema).is_ok();
            return Ok(if is_whole && has_keys { Bounded::over(node, Strategy::Sort) } else { node });
        }
        if Windows::of(node.as_ref()).is_some() {
            return Ok(Bounded::over(node, Strategy::Window));
        }
        if self.is_staged && !self.is_low_memory {
            node = RangeJoinExec::in_place_of(&node)?.unwrap_or(node);
        }
        node = collected::in_grouping(checkpoints::in_join_filter(repeats::watch_inputs(node)?)?, self)?;
        if let Some(join) = node.downcast_ref::<HashJoinExec>().filter(|_| !self.is_low_memory) {
            let inputs = vec![Bounded::over(join.left().clone(), Strategy::ReserveCopy), join.right().clone()];
            node = replace_children_if_necessary(node, inputs)?;
        }
        if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
            // Once it spills, each partition judges for itself which left rows have no match.
            let is_right = matches!(join.join_type(), J::Inner | J::Right | J::RightSemi | J::RightAnti | J::RightMark)
                || join.right().properties().partitioning.partition_count() == 1;
            let strategy = Strategy::Reread { is_allowed: is_right && !self.is_staged, has_run: Arc::default() };
            let inputs = vec![Bounded::over(join.left().clone(), strategy), join.right().clone()];
            node = replace_children_if_necessary(node, inputs)?;
        }
        let schema = node.schema();
        let is_costly_to_buffer = |column: &DataType| {
            (column.is_nested() && memory::has_views(column))
                || (has_long_values && (column.is_list() || column.is_string()))
        };
        if schema.fields().iter().any(|field| is_costly_to_buffer(field.data_type()))
            && let Some(node) = self.without_buffering(&node)?
        {
            return Ok(Bounded::over(node, Strategy::Gather));
        }
        Ok(if checkpoints::multiplies_rows(&node) { Bounded::over(node, Strategy::Plain) } else { node })
    }

    /// These operators collect their output until it makes a batch. A view inside another type, as in a VARIANT, is not
    /// copied then, so each row that waits keeps alive all of the batch that it came from. And a batch of
    /// values that hold a whole group or frame can be any size.
    fn without_buffering(self, node: &Plan) -> Result<Option<Plan>> {
        if let Some(filter) = node.downcast_ref::<FilterExec>() {
            return Ok(Some(Arc::new(filter.with_batch_size(1)?)));
        }
        let rows = if node.is::<HashJoinExec>() || node.is::<SortMergeJoinExec>() || node.is::<NestedLoopJoinExec>() {
            (self.batch_size.fetch_bytes / CACHED_BATCH_BYTES).max(MIN_JOIN_ROWS).min(self.batch_size.batch_rows)
        } else if node.downcast_ref::<RepartitionExec>().is_some_and(|shuffle| !shuffle.preserve_order()) {
            1
        } else if collected::finishes_lists(node) {
            GROUPS_OF_LISTS.min(self.batch_size.batch_rows)
        } else {
            return Ok(None);
        };
        let restored = |input: &Plan| Bounded::over(input.clone(), Strategy::BatchRows(self.batch_size.batch_rows));
        let inputs = node.children().into_iter().map(restored).collect();
        Ok(Some(Bounded::over(replace_children_if_necessary(node.clone(), inputs)?, Strategy::BatchRows(rows))))
    }
}

fn makes_long_values(node: &Plan) -> datafusion::common::Result<bool> {
    Ok(collected::holds_values(node) || Windows::of(node.as_ref()).is_some_and(|it| it.has_growing_values()))
}
