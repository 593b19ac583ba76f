//! Keeps DataFusion from pushing a projection through a sort-merge join, whose condition would keep the old column
//! numbers.

use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_plan::joins::SortMergeJoinExec;

use super::{PhysicalRule, Plan};

pub fn guard(rule: &PhysicalRule, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    if plan.exists(|node| Ok(node.is::<SortMergeJoinExec>()))? { Ok(plan) } else { rule.optimize(plan, config) }
}
