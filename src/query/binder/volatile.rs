//! Computes a volatile call, such as `random()`, once, however often the binder copies the expression or the plan that holds it.

use boathouse_base::error::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::context::{Binder, Typed, project, substitute};
use super::kernel::Kernel;
use super::routines::Routine;

/// The call that `expr` marks, and the column that will hold its value.
pub fn as_marked_call(expr: &Expr) -> Option<(&Expr, Column)> {
    let Expr::ScalarFunction(marker) = expr else { return None };
    let [call, name] = &marker.args[..] else { return None };
    let name = Kernel::of(expr).filter(|kernel| kernel.is_any(&[Routine::DRAWN])).and(name.as_literal())?;
    Some((call, Column::new_unqualified(name.try_as_str()??)))
}

/// The column that holds `call`, which is added to `plan` unless it is there.
pub fn materialize(plan: &mut LogicalPlan, call: &Expr, column: Column) -> Result<Expr> {
    if !plan.schema().has_column(&column) {
        let exprs = plan.schema().columns().into_iter().map(Expr::Column).chain([call.clone().alias(&column.name)]);
        *plan = project(std::mem::take(plan), exprs.collect())?;
    }
    Ok(Expr::Column(column))
}

/// Whether `plan` or a subquery of it calls a volatile function.
pub fn is_volatile(plan: &LogicalPlan) -> bool {
    let stop_at_call =
        |expr: &Expr| Ok(if expr.is_volatile() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    matches!(plan.apply_with_subqueries(|node| node.apply_expressions(stop_at_call)), Ok(TreeNodeRecursion::Stop))
}

impl Binder<'_> {
    /// `value` in a form that may be copied: each volatile call is marked, and later becomes a column below its use.
    pub fn copyable(&self, mut value: Typed) -> Result<Typed> {
        self.mark_volatile_calls(&mut value.expr)?;
        Ok(value)
    }

    pub fn mark_volatile_calls(&self, expr: &mut Expr) -> Result<()> {
        if !expr.is_volatile() {
            return Ok(());
        }
        substitute(expr, |part| {
            if as_marked_call(part).is_some() || !part.is_volatile_node() {
                return Ok(as_marked_call(part).map(|_| part.clone()));
            }
            let call = Typed::of(part.clone(), &DFSchema::empty())?;
            let name = Typed::literal(self.fresh_name("drawn"));
            Ok(Some(self.kernel(Routine::DRAWN, call.data_type.clone()).call([call, name]).expr))
        })
    }
}
