//! Tests a condition that can fail only on the rows that the others let through.
//!
//! SQL promises no order among conditions, but users rely on `b <> 0 AND a / b > 1`. DataFusion computes both sides of
//! an AND or an OR for whole batches.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{split_binary_owned, split_conjunction_owned};
use datafusion::logical_expr::{Case, Expr, Filter, LogicalPlan, Operator, lit};
use datafusion::optimizer::OptimizerConfig;

use super::rule_types::BottomUp;
use crate::binder::{Kernel, balanced};

/// Each filter is a level of recursion when the plan runs.
const MAX_STACKED_FILTERS: usize = 8;

pub const ORDER_CONDITIONS: BottomUp = BottomUp("order_conditions", order_conditions);

fn order_conditions(plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
    let filter = match plan {
        LogicalPlan::Filter(filter)
            if matches!(filter.predicate, Expr::BinaryExpr(_)) && can_fail(&filter.predicate) =>
        {
            filter
        }
        other => return Ok(Transformed::no(other)),
    };
    let (mut risky, safe): (Vec<_>, Vec<_>) = split_conjunction_owned(filter.predicate).into_iter().partition(can_fail);
    let last = risky.split_off(risky.len().min(MAX_STACKED_FILTERS));
    let stages = [safe].into_iter().chain(risky.into_iter().map(|term| vec![in_order(term)])).chain([last]);
    let mut plan = filter.input;
    for terms in stages.filter(|terms| !terms.is_empty()) {
        plan = LogicalPlan::Filter(Filter::try_new(balanced(terms, Operator::And), plan)?).into();
    }
    Ok(Transformed::yes(std::sync::Arc::unwrap_or_clone(plan)))
}

fn can_fail(expr: &Expr) -> bool {
    let is_risky = |part: &Expr| match part {
        Expr::ScalarFunction(call) => call.name() == "parse_json" || Kernel::of(part).is_some_and(Kernel::needs_guard),
        _ => false,
    };
    expr.exists(|part| Ok(is_risky(part))).unwrap_or(true)
}

/// A condition that is true just where `term` is. It may be false where `term` is NULL, which a filter cannot tell.
fn in_order(term: Expr) -> Expr {
    let op = match &term {
        Expr::BinaryExpr(both) if matches!(both.op, Operator::And | Operator::Or) && can_fail(&term) => both.op,
        _ => return term,
    };
    let (risky, safe): (Vec<_>, Vec<_>) = split_binary_owned(term, op).into_iter().partition(can_fail);
    let decides = |part: Expr| if op == Operator::Or { part } else { part.is_not_true() };
    let parts = safe.into_iter().chain(risky.into_iter().map(in_order));
    let branches = parts.map(|part| (decides(part).into(), lit(op == Operator::Or).into()));
    Expr::Case(Case::new(None, branches.collect(), Some(lit(op == Operator::And).into())))
}
