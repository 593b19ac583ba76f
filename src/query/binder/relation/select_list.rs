//! The SELECT list: wildcards, and the names of the result's columns.

use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{fold, position_of};
use boathouse_variant::is_variant;
use sqlparser::ast::{self, ExcludeSelectItem, SelectItem, SelectItemQualifiedWildcardKind};

use super::refuse_clauses;
use crate::binder::context::{Binder, Typed};
use crate::binder::scope::{Named, Output, Scope, Visibility};

impl Binder<'_> {
    pub(super) fn select_list(&mut self, items: Vec<SelectItem>, scope: &Scope<'_>) -> Result<Vec<Output>> {
        let mut outputs = Vec::new();
        let mut items = items.into_iter();
        while let Some(item) = items.next() {
            match item {
                SelectItem::UnnamedExpr(expr) => {
                    let spelling = default_name(&expr, scope);
                    let value = self.expr(expr, &Scope { earlier_outputs: &outputs, ..*scope })?;
                    outputs.push(Output { value, spelling });
                }
                SelectItem::ExprWithAlias { expr, alias } => {
                    let mut value = self.expr(expr, &Scope { earlier_outputs: &outputs, ..*scope })?;
                    if value.expr.is_volatile() && items.as_slice().iter().any(|later| mentions(later, &alias.value)) {
                        value = self.copyable(value)?;
                    }
                    outputs.push(Output { value, spelling: alias.value });
                }
                SelectItem::Wildcard(options) => {
                    let visible = scope.columns.iter().filter(|column| column.visibility == Visibility::Visible);
                    outputs.extend(self.adjust_wildcard(visible.map(output).collect(), options, scope)?);
                }
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                    let all = self.all_of(&name, scope)?;
                    outputs.extend(self.adjust_wildcard(all, options, scope)?);
                }
                other => return Err(Error::unsupported(format!("{other} is not supported in a SELECT list"))),
            }
        }
        if outputs.is_empty() {
            return Err(Error::invalid("the SELECT list has no columns. * needs a FROM clause with columns to show."));
        }
        Ok(outputs)
    }

    /// `t.*` for a table, or for a struct column.
    fn all_of(&mut self, name: &ast::ObjectName, scope: &Scope<'_>) -> Result<Vec<Output>> {
        let parts: Vec<_> = name.0.iter().filter_map(ast::ObjectNamePart::as_ident).cloned().collect();
        let qualifier: Vec<_> = parts.iter().map(|part| fold(&part.value)).collect();
        let is_wanted =
            |column: &&Named| column.visibility != Visibility::Hidden && column.qualifier.ends_with(&qualifier);
        let columns: Vec<_> = scope.columns.iter().filter(is_wanted).map(output).collect();
        if !columns.is_empty() {
            return Ok(columns);
        }
        let value = self.expr(ast::Expr::CompoundIdentifier(parts), scope).ok();
        let Some((value, DataType::Struct(fields))) =
            value.as_ref().filter(|value| !is_variant(&value.data_type)).map(|value| (value, &value.data_type))
        else {
            return Err(Error::invalid(format!("{name}.* names neither a table in FROM nor a STRUCT column")));
        };
        let field = |name: &String| {
            Ok(Output { value: self.subscript(value.clone(), Typed::literal(name.as_str()))?, spelling: name.clone() })
        };
        fields.iter().map(|each| field(each.name())).collect()
    }

    /// Applies EXCEPT, EXCLUDE and REPLACE.
    fn adjust_wildcard(
        &mut self,
        mut outputs: Vec<Output>,
        options: ast::WildcardAdditionalOptions,
        scope: &Scope<'_>,
    ) -> Result<Vec<Output>> {
        refuse_clauses(&[
            (options.opt_ilike.is_some(), "* ILIKE"),
            (options.opt_rename.is_some(), "* RENAME"),
            (options.opt_alias.is_some(), "an alias for *"),
        ])?;
        let place = |outputs: &[Output], name: &str| {
            position_of(outputs.iter().map(|output| output.spelling.as_str()), name)
                .ok_or_else(|| Error::invalid(format!("* has no column '{name}' to leave out or replace")))
        };
        let excluded = match options.opt_exclude {
            Some(ExcludeSelectItem::Single(name)) => vec![name],
            Some(ExcludeSelectItem::Multiple(names)) => names,
            None => Vec::new(),
        };
        let (excluded, qualified): (Vec<_>, Vec<_>) = excluded.into_iter().partition(|name| name.0.len() == 1);
        for name in qualified {
            let parts = Vec::from_iter(name.0.iter().filter_map(ast::ObjectNamePart::as_ident).cloned());
            let column = scope.resolve(&parts)?;
            let is_it = |output: &Output| column.parts_used == parts.len() && output.value.expr == column.value.expr;
            let missing = || Error::invalid(format!("* has no column '{name}' to leave out"));
            outputs.remove(outputs.iter().position(is_it).ok_or_else(missing)?);
        }
        let excluded = excluded.iter().filter_map(|name| name.0.last()?.as_ident());
        let excepted = options
            .opt_except
            .iter()
            .flat_map(|list| [&list.first_element].into_iter().chain(&list.additional_elements));
        for name in excluded.chain(excepted) {
            place(&outputs, &name.value)?;
            outputs.retain(|output| fold(&output.spelling) != fold(&name.value));
        }
        for item in options.opt_replace.into_iter().flat_map(|replace| replace.items) {
            let index = place(&outputs, &item.column_name.value)?;
            outputs[index].value = self.expr(item.expr, scope)?;
        }
        Ok(outputs)
    }
}

pub fn output(column: &Named) -> Output {
    Output { value: column.value(), spelling: column.spelling.clone() }
}

/// A column or struct field keeps its own spelling. Anything else is called by its text.
fn default_name(expr: &ast::Expr, scope: &Scope<'_>) -> String {
    let name = match expr {
        ast::Expr::Nested(inner) => return default_name(inner, scope),
        ast::Expr::Identifier(name) => std::slice::from_ref(name),
        ast::Expr::CompoundIdentifier(name) => name,
        other => return other.to_string(),
    };
    let Ok(found) = scope.resolve(name) else { return expr.to_string() };
    let (mut spelling, mut data_type) = (found.spelling, &found.value.data_type);
    for part in name.iter().skip(found.parts_used) {
        spelling = &part.value;
        if let DataType::Struct(fields) = data_type
            && !is_variant(data_type)
            && let Some(index) = position_of(fields.iter().map(|field| field.name().as_str()), &part.value)
        {
            (spelling, data_type) = (fields[index].name(), fields[index].data_type());
        }
    }
    spelling.into()
}

fn mentions(item: &SelectItem, name: &str) -> bool {
    let stop_at_name = |expr: &ast::Expr| match expr {
        ast::Expr::Identifier(found) if fold(&found.value) == fold(name) => ControlFlow::Break(()),
        ast::Expr::CompoundIdentifier(parts) if parts.iter().any(|part| fold(&part.value) == fold(name)) => {
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    };
    ast::visit_expressions(item, stop_at_name).is_break()
}
