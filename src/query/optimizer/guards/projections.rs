//! Keeps DataFusion from computing an expression for rows that it was never meant to see, and so perhaps fails on. It would
//! move a SELECT list below a filter or a limit, and take the parts of a join's condition out of their CASE.

use datafusion::common::tree_node::{TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::CaseExpr;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::projection::remove_unnecessary_projections;

use super::gate::with_gates;
use super::{PhysicalRule, Plan};
use crate::wide::is_wide;

pub fn guard(rule: &PhysicalRule, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    // Such a join's condition would be left with the old column numbers.
    if plan.exists(|node| Ok(node.is::<SortMergeJoinExec>()))? {
        return Ok(plan);
    }
    let leaves_joins_alone = plan.exists(joins_on_case)?;
    with_gates(
        plan,
        // To move a projection, the rule searches all of its columns for each of them.
        |node| (drops_rows(node) || is_wide(node.schema().fields().len())).then(Vec::new),
        |plan| match leaves_joins_alone {
            true => plan.transform_down(remove_unnecessary_projections).data(),
            false => rule.optimize(plan, config),
        },
    )
}

/// A scan takes in only a choice of columns.
fn drops_rows(node: &Plan) -> bool {
    node.is::<FilterExec>() || (node.fetch().is_some() && !node.children().is_empty())
}

fn joins_on_case(node: &Plan) -> Result<bool> {
    let condition = node.downcast_ref::<NestedLoopJoinExec>().and_then(NestedLoopJoinExec::filter);
    condition.map_or(Ok(false), |it| it.expression().exists(|part| Ok(part.is::<CaseExpr>())))
}
