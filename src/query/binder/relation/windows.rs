//! The plan nodes that compute window functions.

use boathouse_base::error::Result;
use boathouse_base::interrupt::checkpoint;
use datafusion::common::Column;
use datafusion::functions::core::expr_fn::r#struct;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::utils::group_window_expr_by_sort_keys;
use datafusion::logical_expr::{Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, SortExpr, Window, WindowFrame};

use super::computed::{Computed, find_parts, replace_parts};
use crate::binder::context::Binder;
use crate::binder::growth::{check_clause, check_sort_keys, check_window_orders};

/// Planning a window takes time in the cube of the number of its partition keys. So many keys become one struct.
fn few_keys(keys: Vec<Expr>, input: &LogicalPlan) -> Result<Vec<Expr>> {
    const MAX_PLAIN_KEYS: usize = 32;
    check_clause("a PARTITION BY", keys.len(), input)?;
    Ok(if keys.len() > MAX_PLAIN_KEYS { vec![r#struct(keys)] } else { keys })
}

impl Binder<'_> {
    /// Computes the window functions in `exprs`, and puts their columns in their places.
    pub(super) fn windows(&mut self, mut plan: LogicalPlan, exprs: &mut [&mut Expr]) -> Result<LogicalPlan> {
        let calls = find_parts(exprs, |part| matches!(part, Expr::WindowFunction(_)))?;
        if calls.is_empty() {
            return Ok(plan);
        }
        check_clause("a list of window functions", calls.len(), &plan)?;
        let mut groups = group_window_expr_by_sort_keys(calls)?;
        check_window_orders(groups.len(), &plan)?;
        // A longer sort key often serves the shorter ones after it.
        groups.sort_by_key(|(sort_key, _)| std::cmp::Reverse(sort_key.len()));
        let mut results = Computed::default();
        for (_, calls) in groups {
            checkpoint()?;
            let mut computed = calls.clone();
            plan = self.join_subqueries(plan, &mut computed)?;
            for call in &mut computed {
                let Expr::WindowFunction(call) = call else { continue };
                check_sort_keys(call.params.order_by.len())?;
                call.params.partition_by = few_keys(std::mem::take(&mut call.params.partition_by), &plan)?;
            }
            let (named, columns): (Vec<_>, Vec<_>) =
                computed.into_iter().map(|call| self.name_expr(call, "window")).unzip();
            plan = LogicalPlan::Window(Window::try_new(named, plan.into())?);
            results.extend(calls.into_iter().zip(columns));
        }
        exprs.iter_mut().try_for_each(|expr| replace_parts(expr, &results))?;
        Ok(plan)
    }

    /// Adds a column that numbers the rows of each partition from 1.
    pub(super) fn number_rows(
        &mut self,
        plan: LogicalPlan,
        partition_by: Vec<Expr>,
        order: Vec<SortExpr>,
    ) -> Result<(LogicalPlan, Column)> {
        let partition_by = few_keys(partition_by, &plan)?;
        // The default frame is a range, which needs a sort key.
        let rows_so_far = WindowFrame::new(Some(true));
        let call = row_number().partition_by(partition_by).order_by(order).window_frame(rows_so_far).build()?;
        let (call, number) = self.name_expr(call, "row_number");
        Ok((LogicalPlanBuilder::from(plan).window([call])?.build()?, number))
    }
}
