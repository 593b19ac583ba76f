//! For a statement that has run out of memory: turns several DISTINCT calls into two groupings, which can spill.
//!
//! Each row is repeated once for each call, with only that call's value, and once more for all the other aggregates.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, ScalarValue};
use datafusion::error::Result;
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, Projection, lit, when,
};
use datafusion::optimizer::OptimizerConfig;

use super::rule_types::BottomUp;
use crate::exec::SET_FUNCTIONS;
use crate::exec::functions::COUNTS;

pub const DISTINCT_SETS_AS_GROUPING: BottomUp = BottomUp("distinct_sets_as_grouping", distinct_sets_as_grouping);

fn distinct_sets_as_grouping(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
    if let LogicalPlan::Aggregate(aggregate) = &plan
        && !config.options().optimizer.prefer_hash_join
        && let Some(calls) = calls_of(aggregate)
    {
        return as_groupings(aggregate, calls).map(Transformed::yes);
    }
    Ok(Transformed::no(plan))
}

fn keeps_set(call: &AggregateFunction) -> bool {
    call.params.distinct && SET_FUNCTIONS.contains(&call.func.name())
}

/// `None` unless it can be rewritten, and gains by it.
fn calls_of(aggregate: &Aggregate) -> Option<Vec<AggregateFunction>> {
    let call = |expr: &Expr| match expr.clone().unalias() {
        Expr::AggregateFunction(call) => Some(call),
        _ => None,
    };
    let calls: Vec<_> = aggregate.aggr_expr.iter().map(call).collect::<Option<_>>()?;
    let are_keys_plain =
        aggregate.group_expr.iter().all(|key| !matches!(key, Expr::GroupingSet(_)) && !key.is_volatile());
    (are_keys_plain && calls.iter().any(keeps_set)).then_some(calls)
}

fn as_groupings(aggregate: &Aggregate, calls: Vec<AggregateFunction>) -> Result<LogicalPlan> {
    let column = |name: &str| Expr::Column(Column::from_name(name));
    let (mut copies, copy) = (vec![vec![lit(0_i32)]], column("$copy"));
    let (mut keys, mut outer_keys, mut results) = (vec![copy.clone()], Vec::new(), Vec::new());
    for (index, key) in aggregate.group_expr.iter().enumerate() {
        let name = format!("$key{index}");
        keys.push(key.clone().unalias().alias(&name));
        outer_keys.push(column(&name));
        results.push(column(&name));
    }
    let (mut inner_calls, mut outer_calls) = (Vec::new(), Vec::new());
    for (index, mut call) in calls.into_iter().enumerate() {
        let (inner, outer) = (format!("$inner{index}"), format!("$outer{index}"));
        let number = lit(if keeps_set(&call) { copies.len() as i32 } else { 0 });
        let is_own_copy = copy.clone().eq(number.clone());
        let counts = call.params.filter.take().map_or(is_own_copy.clone(), |filter| is_own_copy.clone().and(*filter));
        results.push(match COUNTS.contains(&call.func.name()) {
            true => {
                let zero = ScalarValue::new_zero(aggregate.schema.field(results.len()).data_type())?;
                when(column(&outer).is_null(), lit(zero)).otherwise(column(&outer))?
            }
            false => column(&outer),
        });
        if keeps_set(&call) {
            copies.push(vec![number]);
            keys.push(when(counts, std::mem::replace(&mut call.params.args[0], column(&inner))).end()?.alias(inner));
            call.params.distinct = false;
            outer_calls.push(Expr::AggregateFunction(call).alias(outer));
        } else {
            call.params.filter = Some(Box::new(counts));
            inner_calls.push(Expr::AggregateFunction(call).alias(&inner));
            outer_calls.push(first_value_udaf().call(vec![column(&inner)]).filter(is_own_copy).build()?.alias(outer));
        }
    }
    let copies = LogicalPlanBuilder::values(copies)?.project([column("column1").alias("$copy")])?;
    let repeated = copies.cross_join(aggregate.input.as_ref().clone())?.build()?;
    let inner = LogicalPlan::Aggregate(Aggregate::try_new(repeated.into(), keys, inner_calls)?);
    let outer = LogicalPlan::Aggregate(Aggregate::try_new(inner.into(), outer_keys, outer_calls)?);
    let named = results.into_iter().zip(aggregate.schema.iter());
    let named = named.map(|(value, (relation, field))| value.alias_qualified(relation.cloned(), field.name()));
    Ok(LogicalPlan::Projection(Projection::try_new(named.collect(), outer.into())?))
}
