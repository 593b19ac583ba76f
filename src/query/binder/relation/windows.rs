//! The plan nodes that compute window functions.

use boathouse_base::error::Result;
use boathouse_base::interrupt::checkpoint;
use datafusion::common::Column;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::utils::{find_window_exprs, group_window_expr_by_sort_keys};
use datafusion::logical_expr::{Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, SortExpr, WindowFrame};

use super::grouping::replace_all;
use crate::binder::context::Binder;
use crate::binder::growth::check_window_orders;

impl Binder<'_> {
    /// Computes the window functions in `exprs`, and puts their columns in their places.
    pub(super) fn windows(&mut self, mut plan: LogicalPlan, exprs: &mut [&mut Expr]) -> Result<LogicalPlan> {
        let calls = find_window_exprs(exprs.iter().map(|expr| &**expr));
        if calls.is_empty() {
            return Ok(plan);
        }
        let mut groups = group_window_expr_by_sort_keys(calls)?;
        check_window_orders(groups.len())?;
        // A longer sort key often serves the shorter ones after it.
        groups.sort_by_key(|(sort_key, _)| std::cmp::Reverse(sort_key.len()));
        let mut results = Vec::new();
        for (_, calls) in groups {
            checkpoint()?;
            let mut computed = calls.clone();
            plan = self.join_subqueries(plan, &mut computed)?;
            let (named, columns): (Vec<_>, Vec<_>) =
                computed.into_iter().map(|call| self.name_expr(call, "window")).unzip();
            plan = LogicalPlanBuilder::from(plan).window(named)?.build()?;
            results.extend(calls.into_iter().zip(columns));
        }
        exprs.iter_mut().try_for_each(|expr| replace_all(expr, &results))?;
        Ok(plan)
    }

    /// Adds a column that numbers the rows of each partition from 1.
    pub(super) fn number_rows(
        &mut self,
        plan: LogicalPlan,
        partition_by: Vec<Expr>,
        order: Vec<SortExpr>,
    ) -> Result<(LogicalPlan, Column)> {
        // The default frame is a range, which needs a sort key.
        let rows_so_far = WindowFrame::new(Some(true));
        let call = row_number().partition_by(partition_by).order_by(order).window_frame(rows_so_far).build()?;
        let (call, number) = self.name_expr(call, "row_number");
        Ok((LogicalPlanBuilder::from(plan).window([call])?.build()?, number))
    }
}
