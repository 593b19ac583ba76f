//! Computes the keys of a wide join in projections of ours, where DataFusion's planner would add its own.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{Expr, Join, LogicalPlan};

use super::{is_wide, projection};

pub(super) fn as_columns(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let join = match node {
        LogicalPlan::Join(join) if is_wide_with_computed_key(&join) => join,
        other => return Ok(Transformed::no(other)),
    };
    let (left_keys, right_keys) = join.on.into_iter().unzip();
    let (left, left_keys) = with_keys(join.left, left_keys, "$left")?;
    let (right, right_keys) = with_keys(join.right, right_keys, "$right")?;
    let outputs = join.schema.columns().into_iter().map(Expr::Column).collect();
    let on = left_keys.into_iter().zip(right_keys).collect();
    let joined = LogicalPlan::Join(Join { left, right, on, ..join }).recompute_schema()?;
    projection(outputs, Arc::new(joined)).map(Transformed::yes)
}

fn is_wide_with_computed_key(join: &Join) -> bool {
    is_wide(join.left.schema().fields().len() + join.right.schema().fields().len())
        && join.on.iter().any(|(left, right)| left.try_as_col().and(right.try_as_col()).is_none())
}

fn with_keys(input: Arc<LogicalPlan>, mut keys: Vec<Expr>, side: &str) -> Result<(Arc<LogicalPlan>, Vec<Expr>)> {
    let mut computed = Vec::new();
    for key in keys.iter_mut().filter(|key| key.try_as_col().is_none()) {
        let name = format!("{side}_key{}", computed.len());
        computed.push(std::mem::replace(key, Column::new_unqualified(&name).into()).alias(name));
    }
    if computed.is_empty() {
        return Ok((input, keys));
    }
    let exprs = input.schema().columns().into_iter().map(Expr::Column).chain(computed).collect();
    Ok((Arc::new(projection(exprs, input)?), keys))
}
