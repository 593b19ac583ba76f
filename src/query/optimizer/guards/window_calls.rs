//! Rewrites the aggregates that windows call.

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, WindowFunctionDefinition, when};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::window_orders::unordered;

#[derive(Debug)]
pub struct WindowCalls;

impl OptimizerRule for WindowCalls {
    fn name(&self) -> &str {
        "window_calls"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Window(window) = &plan else { return Ok(Transformed::no(plan)) };
        let (schema, names) = (window.input.schema().clone(), NamePreserver::new(&plan));
        plan.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(expr
                .transform_down(|part| without_filter(part, &schema)?.transform_data(without_order))?
                .update_data(|expr| name.restore(expr)))
        })
    }
}

/// A FILTER becomes NULLs in the argument. A physical plan hides it, so we could neither apply it nor tell its columns.
fn without_filter(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    if let Expr::WindowFunction(call) = &mut expr
        && let WindowFunctionDefinition::AggregateUDF(function) = &call.fun
        // `array_agg` would collect those NULLs, which every other aggregate skips.
        && function.name() != "array_agg"
        && let Some(value) = call.params.args.first_mut()
        && let Some(filter) = call.params.filter.take()
    {
        *value = when(filter.cast_to(&DataType::Boolean, schema)?, std::mem::take(value)).end()?;
        return Ok(Transformed::yes(expr));
    }
    Ok(Transformed::no(expr))
}

fn without_order(mut expr: Expr) -> Result<Transformed<Expr>> {
    if let Expr::WindowFunction(call) = &mut expr
        && let WindowFunctionDefinition::AggregateUDF(function) = &mut call.fun
        && let Some(other) = unordered(function)
    {
        *function = other;
        return Ok(Transformed::yes(expr));
    }
    Ok(Transformed::no(expr))
}
