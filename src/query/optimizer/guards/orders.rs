//! Hides from each operator that depends on an order what DataFusion believes of its input.
//!
//! It infers orders and constants through casts, functions, outer joins, ROLLUP and windows that do not keep them, and
//! then drops or moves sorts. Our scans have no order to exploit, so little is lost by believing none of it.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::joins::SortMergeJoinExec;
use datafusion::physical_plan::replace_children_if_necessary;
use datafusion::physical_plan::sorts::sort::SortExec;

use super::Plan;
use crate::exec::{ManyWindowsExec, UnorderedExec, window_functions};
use crate::optimizer::rule_types::Physical;

pub const FORGET_ORDERS: Physical = Physical("forget_orders", forget_orders);

fn forget_orders(plan: Plan, _: &ConfigOptions) -> Result<Plan> {
    let hidden = plan.transform_up(|node| {
        if !depends_on_order(&node) {
            return Ok(Transformed::no(node));
        }
        let inputs = node.children().into_iter().cloned().map(UnorderedExec::over).collect();
        replace_children_if_necessary(node, inputs).map(ManyWindowsExec::in_place_of).map(Transformed::yes)
    });
    hidden.data()
}

fn depends_on_order(node: &Plan) -> bool {
    let groups_rows = |grouping: &AggregateExec| {
        let has_order = grouping.aggr_expr().iter().any(|call| !call.order_bys().is_empty());
        *grouping.mode() == AggregateMode::Partial && (has_order || !grouping.group_expr().is_true_no_grouping())
    };
    node.is::<SortExec>()
        || !window_functions(node.as_ref()).is_empty()
        || node.is::<SortMergeJoinExec>()
        || node.downcast_ref().is_some_and(groups_rows)
}
