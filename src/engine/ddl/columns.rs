//! From a column's definition in CREATE or ALTER to a field, and the rules for the names of columns.

use std::collections::HashSet;
use std::ops::ControlFlow;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, Type, find_field, fold};
use boathouse_query::plan::assignment_cast::AssignmentCast;
use boathouse_sql::Column;
use datafusion::common::ScalarValue;
use sqlparser::ast;

use crate::planning::Planner;

pub(super) async fn new_field(planner: &mut Planner, column: &Column) -> Result<Field> {
    let data_type = column.data_type.clone().ok_or_else(|| Error::invalid(format!("{} needs a type", column.name)))?;
    let mut field = Field::new(column.name.last(), data_type).with_nullable(column.nullable != Some(false));
    field.comment.clone_from(&column.comment);
    if let Some(expr) = &column.default {
        field.write_default = default_of(planner, &field, expr).await?;
        if field.write_default.is_none() && !field.nullable {
            return Err(Error::invalid(format!("column '{}' is NOT NULL, so its default cannot be NULL", field.name)));
        }
    }
    Ok(field)
}

/// `None` for NULL.
pub(super) async fn default_of(planner: &mut Planner, field: &Field, expr: &ast::Expr) -> Result<Option<ScalarValue>> {
    let refused = |cause: &str| Err(Error::invalid(format!("column '{}': {cause}", field.name)));
    let is_null = matches!(expr, ast::Expr::Value(literal) if literal.value == ast::Value::Null);
    if field.data_type.contains_variant() && !is_null {
        return refused("the default of a VARIANT must be NULL");
    }
    // Both formats store a value, so now() would freeze at this moment.
    let is_call = |expr: &ast::Expr| match expr {
        ast::Expr::Function(_) | ast::Expr::Subquery(_) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    };
    if ast::visit_expressions(expr, is_call).is_break() {
        return refused("a default must be a literal");
    }
    let value = planner.constant(expr).await?;
    if value.is_null() { Ok(None) } else { AssignmentCast::updated(field, &planner.settings).scalar(&value).map(Some) }
}

/// Names match in any case, so two that differ only in case are one.
pub(super) fn check_names(fields: &[Field]) -> Result<()> {
    let mut seen = HashSet::new();
    let row_lineage = [Field::row_id(), Field::last_updated_sequence()];
    for field in fields {
        let name = &field.name;
        if name.is_empty() || name.starts_with('$') || find_field(&row_lineage, name).is_some() {
            return Err(Error::invalid(format!("a column cannot be called '{name}'. Give it another name, with AS.")));
        }
        if !seen.insert(fold(name)) {
            return Err(Error::invalid(format!("two columns are called '{name}'")));
        }
        check_nested_names(&field.data_type).map_err(|error| error.context(format!("column '{name}'")))?;
    }
    Ok(())
}

fn check_nested_names(data_type: &Type) -> Result<()> {
    let mut seen = HashSet::new();
    data_type.children().into_iter().try_for_each(|child| match seen.insert(fold(&child.name)) {
        true => check_nested_names(&child.data_type),
        false => Err(Error::invalid(format!("two fields are called '{}'", child.name))),
    })
}
