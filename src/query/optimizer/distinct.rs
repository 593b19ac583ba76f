//! Turns DISTINCT into groupings.

use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::{Aggregate, Distinct, Expr, ExprSchemable, LogicalPlan, Projection};
use datafusion::optimizer::single_distinct_to_groupby::SingleDistinctToGroupBy;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use super::rule_types::BottomUp;

/// SELECT DISTINCT and UNION have no operator of their own.
pub const DISTINCT_AS_GROUPING: BottomUp = BottomUp("distinct_as_grouping", distinct_as_grouping);

fn distinct_as_grouping(plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Distinct(Distinct::All(input)) = plan else { return Ok(Transformed::no(plan)) };
    let keys = input.schema().columns().into_iter().map(Expr::Column).collect();
    Ok(Transformed::yes(LogicalPlan::Aggregate(Aggregate::try_new(input, keys, Vec::new())?)))
}

/// `count(DISTINCT x)` becomes two groupings, which are faster than a set for each group, and can spill.
///
/// DataFusion's rule for this passes over calls that have an alias, as all ours do.
pub const DISTINCT_CALLS_AS_GROUPING: BottomUp = BottomUp("distinct_calls_as_grouping", distinct_calls_as_grouping);

fn distinct_calls_as_grouping(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
    let Some(bare) = without_aliases(&plan) else { return Ok(Transformed::no(plan)) };
    let grouped = SingleDistinctToGroupBy::new().rewrite(bare, config)?;
    if !grouped.transformed {
        return Ok(Transformed::no(plan));
    }
    let schema = grouped.data.schema();
    let as_before = schema.columns().into_iter().zip(plan.schema().iter()).map(|(column, (relation, field))| {
        // A sum of decimal sums would have ten more digits.
        let value = Expr::Column(column).cast_to(field.data_type(), schema)?;
        let is_same = value == Expr::from((relation, field));
        Ok(if is_same { value } else { value.alias_qualified(relation.cloned(), field.name()) })
    });
    let columns = as_before.collect::<Result<_>>()?;
    Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(columns, grouped.data.into())?)))
}

/// `None` unless `plan` has a DISTINCT aggregate, and its calls' texts tell them apart.
fn without_aliases(plan: &LogicalPlan) -> Option<LogicalPlan> {
    let LogicalPlan::Aggregate(aggregate) = plan else { return None };
    let calls: Vec<Expr> = aggregate.aggr_expr.iter().cloned().map(Expr::unalias).collect();
    calls.iter().find(|call| matches!(call, Expr::AggregateFunction(call) if call.params.distinct))?;
    Aggregate::try_new(aggregate.input.clone(), aggregate.group_expr.clone(), calls).ok().map(LogicalPlan::Aggregate)
}
