//! Makes a range join of each nested loop that has `<`, `<=`, `>` or `>=` between its sides.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;

use super::rule_types::Physical;
use crate::exec::{Plan, RangeJoinExec};

pub const FIND_RANGE_JOINS: Physical = Physical("find_range_joins", find_range_joins);

fn find_range_joins(plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    // The statement has run out of memory, and only the nested loop can spill.
    if !config.optimizer.prefer_hash_join {
        return Ok(plan);
    }
    plan.transform_up(|node| Ok(RangeJoinExec::in_place_of(&node)?.map_or(Transformed::no(node), Transformed::yes)))
        .data()
}
