//! Keeps the LIMIT of an ORDER BY from cutting the sorted input of a grouping, a window or a join below it.

use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::SortMergeJoinExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};

use super::gate::with_gates;
use super::{PhysicalRule, Plan};

pub fn guard(rule: &PhysicalRule, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    let has_limit = plan.exists(|node| Ok(node.fetch().is_some()))?;
    let needs_all_rows = |node: &Plan| {
        node.is::<AggregateExec>()
            || node.is::<WindowAggExec>()
            || node.is::<BoundedWindowAggExec>()
            || node.is::<SortMergeJoinExec>()
    };
    with_gates(plan, |node| (has_limit && needs_all_rows(node)).then(Vec::new), |plan| rule.optimize(plan, config))
}
