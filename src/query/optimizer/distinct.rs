//! Turns `count(DISTINCT x)` into two groupings, which are faster than a set for each group, and can spill.

use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, Projection};
use datafusion::optimizer::single_distinct_to_groupby::SingleDistinctToGroupBy;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

/// DataFusion's rule for this passes over calls that have an alias, as all ours do.
#[derive(Debug)]
pub struct DistinctAsGrouping;

impl OptimizerRule for DistinctAsGrouping {
    fn name(&self) -> &str {
        "distinct_as_grouping"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let Some(bare) = without_aliases(&plan) else { return Ok(Transformed::no(plan)) };
        let grouped = SingleDistinctToGroupBy::new().rewrite(bare, config)?;
        if !grouped.transformed {
            return Ok(Transformed::no(plan));
        }
        let columns = grouped.data.schema().columns().into_iter().zip(plan.schema().columns());
        let renamed = columns.map(|(new, old)| match new == old {
            true => Expr::Column(new),
            false => Expr::Column(new).alias_qualified(old.relation, old.name),
        });
        Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(renamed.collect(), grouped.data.into())?)))
    }
}

/// `None` unless `plan` has a DISTINCT aggregate, and its calls' texts tell them apart.
fn without_aliases(plan: &LogicalPlan) -> Option<LogicalPlan> {
    let LogicalPlan::Aggregate(aggregate) = plan else { return None };
    let calls: Vec<Expr> = aggregate.aggr_expr.iter().cloned().map(Expr::unalias).collect();
    calls.iter().find(|call| matches!(call, Expr::AggregateFunction(call) if call.params.distinct))?;
    Aggregate::try_new(aggregate.input.clone(), aggregate.group_expr.clone(), calls).ok().map(LogicalPlan::Aggregate)
}
