//! The few rewrites of expressions that pruning and joins need. Each keeps the value of an expression, NULL included.

mod casts;
mod logic;

use arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::OptimizerConfig;

use super::rule_types::BottomUp;
use crate::binder::value_of;

pub const SIMPLIFY: BottomUp = BottomUp("simplify", simplify_node);

fn simplify_node(plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
    let schemas: Vec<_> = plan.inputs().into_iter().map(|input| input.schema().clone()).collect();
    let type_of = |column: &Column| {
        schemas.iter().find_map(|schema| Some(schema.field(schema.maybe_index_of_column(column)?).data_type().clone()))
    };
    let names = NamePreserver::new(&plan);
    plan.map_expressions(|expr| match expr {
        Expr::Column(_) | Expr::GroupingSet(_) => Ok(Transformed::no(expr)),
        _ => {
            let name = names.save(&expr);
            Ok(simplify(expr, &type_of)?.update_data(|expr| name.restore(expr)))
        }
    })
}

fn simplify(expr: Expr, type_of: &dyn Fn(&Column) -> Option<DataType>) -> Result<Transformed<Expr>> {
    expr.transform_up(|node| {
        // A constant that fails is left to fail when it runs, which it may never do.
        if let Some(Ok(value)) = value_of(&node) {
            return Ok(Transformed::yes(Expr::Literal(value, None)));
        }
        join_paths(node)?
            .transform_data(|node| Ok(logic::simplify(node)))?
            .transform_data(|node| Ok(casts::narrow_constants(node, type_of)))
    })
}

/// `v['a']['b']` becomes one lookup. This is the only function whose own hook is called.
fn join_paths(node: Expr) -> Result<Transformed<Expr>> {
    let is_path = |expr: &Expr| matches!(expr, Expr::ScalarFunction(call) if matches!(call.name(), "variant_subscript" | "variant_get" | "try_variant_get"));
    match node {
        Expr::ScalarFunction(mut call) if is_path(&node) && call.args.first().is_some_and(is_path) => {
            Ok(match call.func.simplify(std::mem::take(&mut call.args), &SimplifyContext::default())? {
                ExprSimplifyResult::Simplified(joined) => Transformed::yes(joined),
                ExprSimplifyResult::Original(args) => Transformed::no(call.func.call(args)),
            })
        }
        other => Ok(Transformed::no(other)),
    }
}
