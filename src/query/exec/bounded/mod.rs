//! Runs those of DataFusion's operators in another way that would not keep to the memory limit, or not stop.
//!
//! Each is wrapped after the plan is optimized. A wrapper passes for its operator, so EXPLAIN shows DataFusion's own plan.
//! It cannot travel, so a worker wraps the fragments that it is sent.

mod backlog;
mod collected;
mod demand;
mod explode;
mod fragment;
pub(super) mod gather;
mod growing;
mod hash_join;
mod join_filter;
mod large_values;
mod node;
mod repeats;
mod restart;
mod sort;
mod stash;
mod string_pairs;
mod width;
mod window;

use std::cell::RefCell;
use std::sync::Arc;

use datafusion::common::JoinType as J;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::replace_children_if_necessary;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::unnest::UnnestExec;

pub use self::collected::SET_FUNCTIONS;
pub use self::demand::Demand;
pub use self::fragment::for_sending;
pub(super) use self::growing::in_halves;
use self::hash_join::WideRows;
pub use self::join_filter::evaluate_in_pieces;
use self::large_values::Sizes;
use self::node::{Bounded, Strategy};
use self::repeats::{any_column, is_unbounded};
pub use self::restart::Restart;
pub use self::width::RowWidths;
use self::window::Windows;
pub use self::window::has_filter;

use boathouse_base::error::Result;
use boathouse_base::memory::{self, BatchSize};

use super::sort::Keys;
use super::{Plan, RangeJoinExec, Scan};

const NETWORK_SHUFFLE: &str = "NetworkShuffleExec";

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

    /// Leaves alone all that is below a node that `is_elsewhere`.
    pub fn apply(self, plan: Plan, is_elsewhere: impl Fn(&Plan) -> bool) -> Result<Plan> {
        // For each node on the way down, the sizes of the inputs that have been wrapped.
        let path = RefCell::new(Vec::new());
        let descend = |node: Plan| {
            let next = if is_elsewhere(&node) { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue };
            let is_sent = is_elsewhere(&node) || (node.children().is_empty() && Scan::of(&node).is_none());
            path.borrow_mut().push(if self.is_staged && is_sent { Sizes::SENT } else { Sizes::default() });
            Ok(Transformed::new(node, false, next))
        };
        let wrapped = plan.transform_down_up(descend, |node| {
            let mut path = path.borrow_mut();
            let sizes = path.pop().unwrap_or_default().after(&node);
            path.last_mut().into_iter().for_each(|parent| *parent = parent.or(sizes));
            let new = self.wrap(node.clone(), sizes)?;
            Ok(if Arc::ptr_eq(&new, &node) { Transformed::no(node) } else { Transformed::yes(new) })
        });
        Ok(wrapped?.data)
    }

    fn wrap(self, mut node: Plan, sizes: Sizes) -> Result<Plan> {
        if self.is_staged && !self.is_low_memory {
            node = RangeJoinExec::in_place_of(&node)?.unwrap_or(node);
        }
        node = sizes.guard_inputs(node, self.batch_size)?;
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
        if node.is::<ProjectionExec>() && !growing::growing_in(&node).is_empty() {
            return Ok(Bounded::over(node, Strategy::Growing));
        }
        let can_be_wide = any_column(&node.schema(), is_unbounded);
        if let Some(merge) = node.downcast_ref::<SortPreservingMergeExec>()
            && can_be_wide
            && merge.input().properties().partitioning.partition_count() > 1
            && Keys::new(merge.expr().clone(), &node.schema()).is_ok()
        {
            return Ok(Bounded::over(node, Strategy::Merge));
        }
        // A worker's share of its own shuffle does not travel, and still has the buffers of all the shares.
        if node.name() == NETWORK_SHUFFLE && any_column(&node.schema(), memory::has_views) {
            return Ok(Bounded::over(node, Strategy::Gather));
        }
        if can_be_wide && Scan::of(&node).is_some() {
            return Ok(Bounded::over(node, Strategy::Scan));
        }
        let wide_rows = node
            .downcast_ref()
            .and_then(|join| WideRows::of(join, |column| sizes.can_be_large(column), self.is_staged));
        let join_rows = sizes.join_rows(&node, self.batch_size);
        node = join_filter::checked(node, wide_rows.as_ref().is_some_and(WideRows::needs_matches))?;
        node = collected::in_grouping(node, self)?;
        if let Some(wide_rows) = wide_rows {
            node = wide_rows.wrap(node)?;
        }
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
        Ok(match sizes.without_buffering(node.clone(), join_rows, self.batch_size)? {
            Some(unbuffered) => unbuffered,
            None if multiplies_rows(&node) => Bounded::over(node, Strategy::Plain),
            None => node,
        })
    }
}

/// Whether it can yield many batches without reading one.
fn multiplies_rows(node: &Plan) -> bool {
    is_join(node) || node.is::<UnnestExec>() || node.is::<RecursiveQueryExec>()
}

fn is_join(node: &Plan) -> bool {
    node.is::<HashJoinExec>()
        || node.is::<SortMergeJoinExec>()
        || node.is::<NestedLoopJoinExec>()
        || node.is::<RangeJoinExec>()
        || node.is::<CrossJoinExec>()
}
