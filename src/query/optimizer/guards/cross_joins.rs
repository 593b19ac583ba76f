//! Keeps DataFusion from reordering a long chain of joins. Its time grows with the fourth power of their number, and it
//! cannot be stopped meanwhile. Such a chain is only put in an order in which filters can become its keys.

use std::sync::Arc;

use boathouse_base::interrupt::checkpoint;
use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, Filter, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, Projection};
use datafusion::optimizer::eliminate_cross_join::EliminateCrossJoin;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use foldhash::HashMap;

use crate::wide;

/// About how many names DataFusion may have to compare for one chain.
const MAX_COMPARISONS: usize = 30_000_000;

/// Takes the place of the rule that it wraps.
#[derive(Debug, Default)]
pub struct FindJoinKeys(EliminateCrossJoin);

impl OptimizerRule for FindJoinKeys {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let walk = plan.apply_with_subqueries(|node| {
            let comparisons = input_count(node).saturating_pow(3).saturating_mul(node.schema().fields().len());
            Ok(if comparisons > MAX_COMPARISONS { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        })?;
        if walk != TreeNodeRecursion::Stop {
            return wide::hidden_from(plan, |plan| self.0.rewrite(plan, config));
        }
        plan.transform_down_with_subqueries(|node| match node {
            LogicalPlan::Filter(filter) => in_linked_order(filter),
            other => Ok(Transformed::no(other)),
        })
    }
}

fn input_count(plan: &LogicalPlan) -> usize {
    match plan {
        LogicalPlan::Join(join) if join.join_type == JoinType::Inner => {
            input_count(&join.left) + input_count(&join.right)
        }
        _ => 1,
    }
}

fn add_factors<'a>(plan: &'a Arc<LogicalPlan>, factors: &mut Vec<&'a Arc<LogicalPlan>>) {
    match plan.as_ref() {
        LogicalPlan::Join(join) if join.join_type == JoinType::Inner && join.on.is_empty() && join.filter.is_none() => {
            add_factors(&join.left, factors);
            add_factors(&join.right, factors);
        }
        _ => factors.push(plan),
    }
}

/// Orders the cross joins below `filter` so that each input shares an equality with an earlier one, if any does.
fn in_linked_order(filter: Filter) -> Result<Transformed<LogicalPlan>> {
    let mut factors = Vec::new();
    add_factors(&filter.input, &mut factors);
    let columns =
        factors.iter().zip(0..).flat_map(|(plan, at)| plan.schema().columns().into_iter().zip(std::iter::repeat(at)));
    let owners: HashMap<Column, usize> = columns.collect();
    let mut links = vec![Vec::new(); factors.len()];
    for term in split_conjunction(&filter.predicate) {
        let mut named: Vec<_> = term.column_refs().into_iter().filter_map(|column| owners.get(column)).collect();
        named.sort();
        named.dedup();
        if let (Expr::BinaryExpr(test), &[&first, &second]) = (term, &named[..])
            && test.op == Operator::Eq
        {
            links[first].push(second);
            links[second].push(first);
        }
    }
    let (mut order, mut left, mut is_linked) =
        (Vec::new(), Vec::from_iter(0..factors.len()), vec![false; factors.len()]);
    while !left.is_empty() {
        let next = left.remove(left.iter().position(|&factor| is_linked[factor]).unwrap_or(0));
        links[next].iter().for_each(|&other| is_linked[other] = true);
        order.push(next);
    }
    if order.is_sorted() {
        return Ok(Transformed::no(LogicalPlan::Filter(filter)));
    }
    let mut joined = LogicalPlanBuilder::from(factors[order[0]].clone());
    for &next in &order[1..] {
        checkpoint()?;
        joined = joined.cross_join(factors[next].as_ref().clone())?;
    }
    let schema = filter.input.schema().clone();
    let filtered = LogicalPlan::Filter(Filter::try_new(filter.predicate, joined.build()?.into())?);
    let columns = schema.columns().into_iter().map(Expr::Column).collect();
    Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new_with_schema(columns, filtered.into(), schema)?)))
}
