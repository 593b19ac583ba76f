//! Adds the other zero to an IN list of floats that has one.
//!
//! DataFusion's `=` takes 0 and -0 for equal, but a list looks values up by their bits. It makes lists out of ORs too.

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

#[derive(Debug)]
pub struct ZerosInLists;

impl OptimizerRule for ZerosInLists {
    fn name(&self) -> &str {
        "zeros_in_lists"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        // Saving an expression's name costs more than this look, and few statements have such a list.
        let mut is_needed = false;
        plan.apply_expressions(|expr| {
            is_needed |= expr.exists(|part| Ok(missing_zero(part).is_some()))?;
            Ok(TreeNodeRecursion::Continue)
        })?;
        if !is_needed {
            return Ok(Transformed::no(plan));
        }
        let names = NamePreserver::new(&plan);
        plan.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(expr.transform_up(|part| Ok(completed(part)))?.update_data(|expr| name.restore(expr)))
        })
    }
}

fn completed(mut expr: Expr) -> Transformed<Expr> {
    let (Some(zero), Expr::InList(lookup)) = (missing_zero(&expr), &mut expr) else { return Transformed::no(expr) };
    lookup.list.push(zero);
    Transformed::yes(expr)
}

fn missing_zero(expr: &Expr) -> Option<Expr> {
    let Expr::InList(lookup) = expr else { return None };
    let other = lookup.list.iter().find_map(|item| match item.as_literal()? {
        ScalarValue::Float32(Some(value)) if *value == 0.0 => Some(lit(-value)),
        ScalarValue::Float64(Some(value)) if *value == 0.0 => Some(lit(-value)),
        _ => None,
    })?;
    (!lookup.list.iter().any(|item| item.as_literal() == other.as_literal())).then_some(other)
}
