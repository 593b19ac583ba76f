//! Keeps a condition that names no column above an aggregate that yields a row even for no input.
//!
//! DataFusion would push it below, where it would empty the input of `count(*)` and leave its row in the result.

use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

/// Takes the place of the rule that it wraps.
#[derive(Debug, Default)]
pub struct GuardedPushDown(PushDownFilter);

impl OptimizerRule for GuardedPushDown {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if must_stay(&plan) { Ok(Transformed::no(plan)) } else { self.0.rewrite(plan, config) }
    }
}

fn must_stay(mut plan: &LogicalPlan) -> bool {
    let mut has_constant = false;
    while let LogicalPlan::Filter(filter) = plan {
        has_constant |= split_conjunction(&filter.predicate).iter().any(|term| !term.any_column_refs());
        plan = &filter.input;
    }
    let LogicalPlan::Aggregate(aggregate) = plan else { return false };
    has_constant && matches!(aggregate.group_expr[..], [] | [Expr::GroupingSet(_)])
}
