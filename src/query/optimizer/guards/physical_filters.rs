//! Keeps DataFusion from handing a scan a filter that would skip rows which are needed.
//!
//! Joins and sorts pass what they have learnt down to the scans, which then skip files. On the way down, DataFusion finds
//! a column by its name alone, and passes limits.

use arrow::datatypes::Schema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinType, NullEquality};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use foldhash::HashMap;

use super::gate::with_gates;
use super::{PhysicalRule, Plan};
use crate::wide::is_wide;

/// At this width the rule takes a quarter of a second, in which it cannot be stopped.
const MAX_COLUMNS: usize = 9_000;

pub fn guard(rule: &PhysicalRule, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    // The rule searches a projection's columns once for each of them, so it starts where a filter can.
    let starts_filter = plan.is::<HashJoinExec>() || plan.is::<SortExec>();
    if !starts_filter && is_wide(plan.schema().fields().len()) {
        return plan.map_children(|input| guard(rule, input, config).map(Transformed::yes)).data();
    }
    if plan.exists(|node| Ok(node.schema().fields().len() > MAX_COLUMNS))? {
        return Ok(plan);
    }
    // The filter that a join hands down lets no NULL through, even if the join matches NULLs.
    let matches_nulls = |join: &HashJoinExec| join.null_equality == NullEquality::NullEqualsNull;
    let without_join_filters = plan.exists(|node| Ok(node.downcast_ref().is_some_and(matches_nulls)))?.then(|| {
        let mut config = config.clone();
        config.optimizer.enable_join_dynamic_filter_pushdown = false;
        config
    });
    let gate = |node: &Plan| {
        if node.fetch().is_some() || node.is::<GlobalLimitExec>() {
            return Some(Vec::new());
        }
        Some(open_columns(node)).filter(|open| open.len() < node.schema().fields().len())
    };
    with_gates(plan, gate, |plan| rule.optimize(plan, without_join_filters.as_ref().unwrap_or(config)))
}

/// The columns of `node` whose names lead to them alone, in it and in its inputs.
fn open_columns(node: &Plan) -> Vec<usize> {
    let schema = node.schema();
    let inputs: Vec<_> = node.children().iter().map(|input| input.schema()).collect();
    let mut counts: HashMap<&str, usize> = HashMap::default();
    let mut count =
        |schema| Schema::fields(schema).iter().for_each(|field| *counts.entry(field.name()).or_default() += 1);
    let join = node.downcast_ref::<HashJoinExec>().map(HashJoinExec::join_type);
    match join {
        // Semi and anti joins also hand a filter to the input that they do not output.
        Some(JoinType::LeftSemi | JoinType::LeftAnti | JoinType::RightSemi | JoinType::RightAnti) => {
            inputs.iter().for_each(|input| count(input));
        }
        _ => count(&schema),
    }
    let is_union =
        join.is_none() && inputs.len() > 1 && inputs.iter().all(|input| input.fields().len() == schema.fields().len());
    let is_open = |&index: &usize| {
        let name = schema.field(index).name();
        counts.get(name.as_str()) == Some(&1)
            && !(is_union && inputs.iter().any(|input| input.field(index).name() != name))
    };
    (0..schema.fields().len()).filter(is_open).collect()
}
