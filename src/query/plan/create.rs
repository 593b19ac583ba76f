//! The columns that CREATE TABLE … AS takes from its query.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use boathouse_base::error::Result;
use boathouse_base::schema::{Field, Type, fold};
use boathouse_sql::to_type;
use datafusion::catalog::TableProvider;
use datafusion::common::Column;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};
use sqlparser::ast::{self, SelectItem, SetExpr};

use super::Target;
use crate::binder::PlannedQuery;

/// The fields of a table that the query reads.
pub type FieldsOf<'a> = &'a dyn Fn(&Arc<dyn TableProvider>) -> Option<&'a [Field]>;

/// Arrow has no CHAR(n), VARCHAR(n) or TIMESTAMP(3), so those come from a column's CAST or from its source table.
pub fn fields_of(query: &ast::Query, planned: &PlannedQuery, tables: FieldsOf<'_>) -> Result<Vec<Field>> {
    let mut fields = Vec::new();
    for (result, column) in planned.schema.fields().iter().zip(planned.plan.schema().columns()) {
        let plain = Type::from_arrow_type(result.data_type());
        let plain = plain.map_err(|error| error.context(format!("column '{}'", result.name())))?;
        let declared = cast_type(query, result.name()).or_else(|| source_type(&planned.plan, &column, tables));
        let data_type = declared.map_or_else(|| with_nanoseconds(plain, result.data_type()), as_new);
        fields.push(Field::new(result.name(), data_type));
    }
    Ok(fields)
}

/// Casts an analyzed plan's columns to those of the table that was made for it.
pub fn assign_all(plan: LogicalPlan, mut target: Target<'_>) -> Result<LogicalPlan> {
    let outputs = plan.schema().columns().into_iter().enumerate().map(|(index, column)| {
        // The format, not the user, may have given a TIME fewer digits. So losing any is an error, as in an ingest.
        let has_time = target.fields()[index].data_type.any(&|inner| matches!(inner, Type::Time(_)));
        let cast = target.inserted(index).for_client_data(has_time);
        target.assignment(cast).call(vec![column.into()]).alias(format!("$c{index}"))
    });
    Ok(crate::wide::projection(outputs.collect(), plan.into())?)
}

/// In a query only a value of over 6 digits has nanoseconds. A client's Arrow data often has them for no reason.
fn with_nanoseconds(mut plain: Type, computed: &DataType) -> Type {
    let children: Vec<_> = match computed {
        DataType::Timestamp(TimeUnit::Nanosecond, None) => return Type::Timestamp(9),
        DataType::Timestamp(TimeUnit::Nanosecond, Some(_)) => return Type::TimestampTz(9),
        DataType::Map(entry, _) if let DataType::Struct(pair) = entry.data_type() => pair.iter().collect(),
        DataType::Struct(fields) => fields.iter().collect(),
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => vec![item],
        _ => return plain,
    };
    for (child, computed) in plain.children_mut().into_iter().zip(children) {
        child.data_type = with_nanoseconds(child.data_type.clone(), computed.data_type());
    }
    plain
}

fn cast_type(query: &ast::Query, name: &str) -> Option<Type> {
    let SetExpr::Select(select) = query.body.as_ref() else { return None };
    select.projection.iter().find_map(|item| match item {
        SelectItem::ExprWithAlias { expr: ast::Expr::Cast { data_type, .. }, alias } if alias.value == name => {
            to_type(data_type).ok()
        }
        _ => None,
    })
}

/// Follows a column that is passed on unchanged down to its table.
fn source_type(plan: &LogicalPlan, column: &Column, tables: FieldsOf<'_>) -> Option<Type> {
    let index = plan.schema().maybe_index_of_column(column)?;
    match plan {
        LogicalPlan::TableScan(scan) => {
            let fields = tables(&source_as_provider(&scan.source).ok()?)?;
            fields.iter().find(|field| fold(&field.name) == column.name).map(|field| field.data_type.clone())
        }
        LogicalPlan::Projection(projection) => match projection.expr[index].clone().unalias_nested().data {
            Expr::Column(column) => source_type(&projection.input, &column, tables),
            _ => None,
        },
        LogicalPlan::SubqueryAlias(alias) => {
            source_type(&alias.input, &alias.input.schema().qualified_field(index).into(), tables)
        }
        LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Join(_)
        | LogicalPlan::Window(_)
        | LogicalPlan::Aggregate(_)
        | LogicalPlan::Distinct(Distinct::All(_)) => {
            plan.inputs().into_iter().find_map(|input| source_type(input, column, tables))
        }
        _ => None,
    }
}

/// Without the ids, constraints and foreign types of the table that it came from.
fn as_new(data_type: Type) -> Type {
    match data_type {
        Type::Uuid => Type::String,
        Type::Fixed(_) => Type::Binary,
        Type::Array(element) => Type::array(as_new(element.data_type)),
        Type::Map { key, value } => Type::map(as_new(key.data_type), as_new(value.data_type)),
        Type::Struct(fields) => {
            Type::Struct(fields.into_iter().map(|field| Field::new(field.name, as_new(field.data_type))).collect())
        }
        other => other,
    }
}
