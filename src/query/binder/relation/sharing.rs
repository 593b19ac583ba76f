//! Runs a plan once that the statement uses several times, if its rows could differ from run to run.

use std::collections::HashMap;

use boathouse_base::error::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;

use super::correlation::outer_references;
use super::recursion::work_table_scans;
use crate::binder::context::Binder;
use crate::binder::volatile::is_volatile;
use crate::exec::Shared;

/// Whether two runs of `plan` may give other rows: it is volatile, cuts among ties, or adds floats in any order.
pub fn may_vary(plan: &LogicalPlan) -> bool {
    let mut varies = false;
    let _ = plan.apply(|node| {
        if Shared::of(node).is_some() {
            return Ok(TreeNodeRecursion::Jump);
        }
        varies |= match node {
            LogicalPlan::Aggregate(aggregate) => !aggregate.aggr_expr.is_empty(),
            LogicalPlan::Limit(_) | LogicalPlan::Window(_) => true,
            _ => node.expressions().iter().any(|expr| expr.is_volatile()),
        };
        Ok(TreeNodeRecursion::Continue)
    });
    varies
}

impl Binder<'_> {
    /// All copies of the result give the same rows. A plan that depends on an outer row or on a round stays as it is.
    pub(super) fn shared(&self, plan: LogicalPlan) -> LogicalPlan {
        let is_independent = outer_references(&plan).is_empty() && work_table_scans(&plan, None) == 0;
        if is_independent && Shared::of(&plan).is_none() { Shared::over(plan, self.fresh_number()) } else { plan }
    }

    /// For a subquery that users expect to have one result. Sharing any more would cost memory, and block pruning.
    pub(super) fn shared_if_volatile(&self, plan: LogicalPlan) -> LogicalPlan {
        let is_unstable = |node: &LogicalPlan| match node {
            LogicalPlan::Aggregate(aggregate) => aggregate
                .schema
                .fields()
                .iter()
                .rev()
                .take(aggregate.aggr_expr.len())
                .any(|it| it.data_type().is_floating()),
            other => matches!(other, LogicalPlan::Limit(_)),
        };
        if is_volatile(&plan) || plan.exists(|node| Ok(is_unstable(node))).unwrap_or(true) {
            self.shared(plan)
        } else {
            plan
        }
    }
}

/// Unwraps each shared plan that is run only once after all, so that its rows stream and filters reach it.
pub fn finish_sharing(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut uses: HashMap<usize, usize> = HashMap::new();
    let mut count = |plan: &LogicalPlan| {
        plan.apply_with_subqueries(|node| {
            Shared::of(node).into_iter().for_each(|shared| *uses.entry(shared.id).or_default() += 1);
            Ok(TreeNodeRecursion::Continue)
        })
    };
    count(&plan)?;
    // A recursive step runs again and again.
    plan.apply_with_subqueries(|node| match node {
        LogicalPlan::RecursiveQuery(query) => count(&query.recursive_term),
        _ => Ok(TreeNodeRecursion::Continue),
    })?;
    if !uses.values().any(|count| *count == 1) {
        return Ok(plan);
    }
    let unwrapped = plan.transform_up_with_subqueries(|node| match Shared::of(&node) {
        Some(shared) if uses.get(&shared.id) == Some(&1) => Ok(Transformed::yes(shared.input.clone())),
        _ => Ok(Transformed::no(node)),
    });
    Ok(unwrapped?.data)
}
