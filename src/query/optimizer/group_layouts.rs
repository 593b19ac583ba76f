//! Gives the text and VARIANTs that a grouping holds inside other values a layout whose size DataFusion can tell.
//!
//! Of a view array inside a list or a struct it counts only the views, and a few of those keep a whole batch alive.

use std::sync::Arc;

use boathouse_base::memory::{has_views, without_views};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan};
use datafusion::optimizer::OptimizerConfig;

use super::rule_types::BottomUp;
use crate::binder::Kernel;
use crate::wide::{self, ColumnIndex};

pub const GROUP_WITHOUT_VIEWS: BottomUp = BottomUp("group_without_views", group_without_views);

fn group_without_views(plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Aggregate(grouping) = &plan else { return Ok(Transformed::no(plan)) };
    let columns = ColumnIndex::new(grouping.input.schema());
    let keys = grouping.group_expr.iter().map(|key| key_without_views(key.clone(), &columns));
    let calls = grouping.aggr_expr.iter().map(|call| call_without_views(call.clone(), &columns));
    let (keys, calls) = (keys.collect::<Result<Vec<_>>>()?, calls.collect::<Result<Vec<_>>>()?);
    if keys == grouping.group_expr && calls == grouping.aggr_expr {
        return Ok(Transformed::no(plan));
    }
    let grouped = Aggregate::try_new(grouping.input.clone(), keys, calls)?;
    let outputs = as_before(&grouped.schema, &grouping.schema);
    wide::projection(outputs, Arc::new(LogicalPlan::Aggregate(grouped))).map(Transformed::yes)
}

fn key_without_views(key: Expr, columns: &ColumnIndex<'_>) -> Result<Expr> {
    if let Expr::GroupingSet(_) = key {
        return key.map_children(|member| key_without_views(member, columns).map(Transformed::yes)).data();
    }
    let data_type = key.get_type(columns)?;
    let needs_layout = data_type.is_nested() && has_views(&data_type);
    Ok(if needs_layout { Kernel::in_layout(key.unalias(), without_views(&data_type)) } else { key })
}

fn call_without_views(call: Expr, columns: &ColumnIndex<'_>) -> Result<Expr> {
    let Expr::AggregateFunction(mut call) = call else {
        return call.map_children(|named| call_without_views(named, columns).map(Transformed::yes)).data();
    };
    let Some(value) = call.params.args.first().cloned() else { return Ok(Expr::AggregateFunction(call)) };
    let data_type = value.get_type(columns)?;
    let holds_arrays = match call.func.name() {
        "array_agg" => true,
        "first_value" | "last_value" | "nth_value" => data_type.is_nested(),
        _ => false,
    };
    if holds_arrays && has_views(&data_type) {
        let held = Kernel::in_layout(value.clone(), without_views(&data_type));
        // With DISTINCT, the sort key must be the argument.
        for key in call.params.order_by.iter_mut().filter(|key| key.expr == value) {
            key.expr = held.clone();
        }
        call.params.args[0] = held;
    }
    Ok(Expr::AggregateFunction(call))
}

/// The columns of `schema`, with the names and types of `before`.
fn as_before(schema: &DFSchema, before: &DFSchema) -> Vec<Expr> {
    let outputs = schema.iter().zip(before.iter()).map(|(column, (table, old))| match column.1.data_type() {
        same if same == old.data_type() => Expr::from(column),
        _ => Kernel::in_layout(column.into(), old.data_type().clone()).alias_qualified(table.cloned(), old.name()),
    });
    outputs.collect()
}
