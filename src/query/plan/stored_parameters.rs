//! Refuses a parameter that would lose a time's digits on a longer way into its column, as in a MERGE from VALUES.
//!
//! Once it is bound, a parameter is a constant like any other, and SQL cuts those. So its way is read off the plan that
//! still has placeholders.

use std::collections::{HashMap, HashSet};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use boathouse_base::error::Result;
use boathouse_base::interrupt::checkpoint;
use boathouse_base::schema::{Field, Type};
use boathouse_variant::{element_of, live_elements};
use datafusion::common::Column;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::assign::as_assignment;
use super::assignment_cast::fields_filled;
use super::convert;
use crate::binder::{Kernel, Routine, is_cast_as_written, placeholder_indexes};

/// The aggregates and window functions that give one of their first argument's values.
const PICKS: [&str; 8] = ["min", "max", "any_value", "first_value", "last_value", "nth_value", "lag", "lead"];

/// Whether any of the parameters could be a time.
pub fn has_times(parameters: &RecordBatch) -> bool {
    let has_colon = |texts: ArrayRef| texts.as_string_view().iter().flatten().any(|text| text.contains(':'));
    parameters.columns().iter().any(|values| match values.data_type() {
        text if text.is_string() => cast(values, &DataType::Utf8View).is_ok_and(has_colon),
        other => other.is_temporal() || other.is_nested(),
    })
}

/// `plan` is that of a write, with no parameter bound.
pub fn check(plan: &LogicalPlan, parameters: &RecordBatch, time_zone: &str) -> Result<()> {
    let mut definitions = HashMap::<Column, Vec<Expr>>::new();
    // An exploded column has the name of the array that it is defined as.
    let mut exploded = HashSet::new();
    let mut left = Vec::new();
    plan.apply_with_subqueries(|node| {
        for (column, value) in definitions_in(node) {
            if value.try_as_col() != Some(&column) {
                definitions.entry(column).or_default().push(value);
            }
        }
        if let LogicalPlan::Unnest(unnest) = node {
            exploded.extend(unnest.exec_columns.iter().cloned());
        }
        node.apply_expressions(|root| {
            root.apply(|expr| {
                // A bare parameter is checked as it is stored.
                if let Some(assignment) = as_assignment(expr).filter(|it| !it.is_from_client && is_time(it.data_type)) {
                    left.push((assignment.column.to_owned(), assignment.value.clone(), assignment.data_type.clone()));
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    let mut seen = HashSet::new();
    while let Some((name, value, target)) = left.pop() {
        checkpoint()?;
        let sources = match &value {
            _ if is_cast_as_written(&value) => Vec::new(),
            Expr::Placeholder(placeholder) => {
                for index in placeholder_indexes(&placeholder.id).filter(|index| *index < parameters.num_columns()) {
                    check_digits(parameters.column(index), &target, time_zone)
                        .map_err(|error| error.context(format!("parameter {}, for column '{name}'", index + 1)))?;
                }
                Vec::new()
            }
            Expr::Column(column) | Expr::OuterReferenceColumn(_, column) => {
                let is_new = seen.insert((column.clone(), target.clone()));
                let target = if exploded.contains(column) { Type::array(target) } else { target };
                let source = |value: &Expr| (value.clone(), target.clone());
                definitions.get(column).filter(|_| is_new).into_iter().flatten().map(source).collect()
            }
            _ => parts_kept(&value, &target),
        };
        left.extend(sources.into_iter().filter(|(_, it)| is_time(it)).map(|(value, it)| (name.clone(), value, it)));
    }
    Ok(())
}

fn is_time(data_type: &Type) -> bool {
    data_type.any(&|inner| matches!(inner, Type::Date | Type::Time(_) | Type::Timestamp(_) | Type::TimestampTz(_)))
}

/// The planner gives no two columns of a statement one name, so one map of these serves all nodes.
fn definitions_in(node: &LogicalPlan) -> Vec<(Column, Expr)> {
    let columns = node.schema().columns();
    let last_are =
        |values: &[Expr]| columns.iter().cloned().rev().zip(values.iter().cloned().map(Expr::unalias).rev()).collect();
    match node {
        LogicalPlan::Projection(projection) => last_are(&projection.expr),
        LogicalPlan::Aggregate(aggregate) => last_are(&[&aggregate.group_expr[..], &aggregate.aggr_expr].concat()),
        LogicalPlan::Window(window) => last_are(&window.window_expr),
        LogicalPlan::Union(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::RecursiveQuery(_) => {
            let by_position = |input: &LogicalPlan| columns.clone().into_iter().zip(input.schema().columns());
            node.inputs().into_iter().flat_map(by_position).map(|(column, input)| (column, input.into())).collect()
        }
        // Filters, joins, sorts and the like hand their inputs' columns on under the same names.
        _ => Vec::new(),
    }
}

/// The parts of `value` that arrive unchanged, each with the type that it is stored as.
fn parts_kept(value: &Expr, target: &Type) -> Vec<(Expr, Type)> {
    let all_as = |parts: &[Expr], to: &Type| parts.iter().map(|part| (part.clone(), to.clone())).collect();
    let whole = |part: &Expr| (part.clone(), target.clone());
    let picked = |name: &str, args: &[Expr]| args.first().filter(|_| PICKS.contains(&name)).map(whole);
    let name_of = |literal: &Expr| literal.as_literal()?.try_as_str()?.map(str::to_owned);
    match value {
        Expr::Alias(alias) => vec![whole(&alias.expr)],
        Expr::Cast(cast) => vec![whole(&cast.expr)],
        Expr::Case(case) => {
            case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr).map(|it| whole(it)).collect()
        }
        Expr::ScalarSubquery(query) => {
            query.subquery.schema().columns().into_iter().map(|it| whole(&it.into())).collect()
        }
        Expr::AggregateFunction(call) => match (call.func.name(), target) {
            ("array_agg", Type::Array(element)) => all_as(&call.params.args, &element.data_type),
            (name, _) => Vec::from_iter(picked(name, &call.params.args)),
        },
        Expr::WindowFunction(call) => Vec::from_iter(picked(call.fun.name(), &call.params.args)),
        Expr::ScalarFunction(call) => match (call.name(), target, &call.args[..]) {
            ("coalesce" | "greatest" | "least" | "array_concat", _, args) => all_as(args, target),
            (_, _, args) if Kernel::calls(value, &[Routine::VALUE]) => all_as(args, target),
            (name, _, [list, ..]) if name == "array_element" || Kernel::calls(value, &[Routine::ONLY_VALUE]) => {
                vec![(list.clone(), Type::array(target.clone()))]
            }
            ("array_append", Type::Array(element), [list, last]) => {
                vec![whole(list), (last.clone(), element.data_type.clone())]
            }
            ("make_array", Type::Array(element), args) => all_as(args, &element.data_type),
            ("map_of_lists", Type::Map { key, value }, args) => {
                args.iter().cloned().zip([key, value].map(|half| Type::array(half.data_type.clone()))).collect()
            }
            ("named_struct", Type::Struct(fields), args) => {
                let pairs = args.as_chunks::<2>().0;
                let names = Vec::from_iter(pairs.iter().map(|[name, _]| name_of(name).unwrap_or_default()));
                let filled = fields_filled(&names, fields, true).into_iter().zip(pairs);
                filled
                    .filter_map(|(field, [_, value])| Some((value.clone(), fields[field?].data_type.clone())))
                    .collect()
            }
            ("get_field", _, [parent, name]) => {
                let field = Field::new(name_of(name).unwrap_or_default(), target.clone());
                vec![(parent.clone(), Type::Struct(vec![field]))]
            }
            (_, Type::Array(_) | Type::Map { .. } | Type::Struct(_), args)
                if Kernel::calls(value, &[Routine::CAST]) =>
            {
                all_as(args, target)
            }
            _ => Vec::new(),
        },
        _ => Vec::new(),
    }
}

/// Whatever else is wrong with the values is left to the write, which may never meet them.
fn check_digits(values: &ArrayRef, target: &Type, time_zone: &str) -> Result<()> {
    match (values.data_type(), target) {
        (list, Type::Array(element)) if let Some(item) = element_of(list) => {
            let values = cast(values, &DataType::new_list(item.data_type().clone(), true))?;
            let lists = values.as_list::<i32>();
            check_digits(&live_elements(lists, lists.offsets(), lists.values())?.1, &element.data_type, time_zone)
        }
        (DataType::Map(..), Type::Map { key, value }) => {
            let maps = values.as_map();
            let entries = live_elements(maps, maps.offsets(), maps.entries())?.1;
            let mut halves = entries.as_struct().columns().iter().zip([key, value]);
            halves.try_for_each(|(half, field)| check_digits(half, &field.data_type, time_zone))
        }
        (DataType::Struct(_), Type::Struct(fields)) => {
            let structs = values.as_struct();
            let filled = fields_filled(&structs.column_names(), fields, true).into_iter().zip(structs.columns());
            filled
                .filter_map(|(field, child)| Some((&fields[field?], child)))
                .try_for_each(|(field, child)| check_digits(child, &field.data_type, time_zone))
        }
        (scalar, _) if convert::accepts(scalar, target) => convert::check_digits(values, target, time_zone),
        _ => Ok(()),
    }
}
