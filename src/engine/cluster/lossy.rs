//! Finds what `datafusion-proto` would drop from a plan without a word, so that a worker would compute something else.

use std::sync::Arc;

use boathouse_base::error::Result;
use boathouse_query::exec::{ManyWindowsExec, has_filter, window_functions};
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::limit::GlobalLimitExec;

/// The optimizer reverses a function whose rows come sorted the other way.
pub(super) fn would_change(plan: &Arc<dyn ExecutionPlan>) -> Result<bool> {
    let is_lossy = |node: &Arc<dyn ExecutionPlan>| {
        let aggregates = node.downcast_ref::<AggregateExec>().map(AggregateExec::aggr_expr);
        Ok(loses_a_limit(node.as_ref())
            || node.is::<ManyWindowsExec>()
            || window_functions(node.as_ref()).iter().any(|function| loses_a_clause(function.as_ref()))
            || aggregates.unwrap_or_default().iter().any(|function| function.is_reversed()))
    };
    Ok(plan.exists(is_lossy)?)
}

/// Counts of rows travel in 32 bits. A hash join's is left out, and is the only one if the join has one partition.
fn loses_a_limit(node: &dyn ExecutionPlan) -> bool {
    let skipped = node.downcast_ref::<GlobalLimitExec>().map(GlobalLimitExec::skip);
    let is_lone_join = node.is::<HashJoinExec>() && node.properties().partitioning.partition_count() == 1;
    node.fetch().into_iter().chain(skipped).any(|count| is_lone_join || u32::try_from(count).is_err())
}

/// DataFusion shows these flags in no other way.
fn loses_a_clause(function: &dyn WindowExpr) -> bool {
    let shown = format!("{function:?}");
    has_filter(function) || ["is_reversed: true", "ignore_nulls: true"].iter().any(|flag| shown.contains(flag))
}
