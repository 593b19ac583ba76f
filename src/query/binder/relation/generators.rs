//! The generators that make rows of their arguments, and those in a SELECT list that make several columns.

use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use boathouse_sql::synthesize;
use datafusion::common::ScalarValue;
use sqlparser::ast::{self, SelectItem};

use super::explode::Generator;
use crate::binder::context::{Binder, Typed};
use crate::binder::scope::{Outer, Relation, Scope, Visibility};

impl Binder<'_> {
    /// The rows of `stack` or `json_tuple`, as an array of structs.
    pub(super) fn rows_of_arguments(&self, function: &str, args: Vec<Typed>) -> Result<Typed> {
        let Some((first, values @ [_, ..])) = args.split_first() else {
            return Err(Error::invalid(format!("{function} takes at least two arguments")));
        };
        if function == "json_tuple" {
            let document = self.copyable(first.clone())?;
            let members = values.iter().map(|key| self.json_member(document.clone(), key.clone()));
            return self.call("array", vec![self.numbered_struct("c", members.collect::<Result<_>>()?)?]);
        }
        let row_count = match first.clone().folded().expr.as_literal() {
            Some(&ScalarValue::Int64(Some(count @ 1..=10_000))) => count as usize,
            _ => return Err(Error::invalid("stack takes its number of rows first, as a constant from 1 to 10000")),
        };
        let width = values.len().div_ceil(row_count);
        let cell = |index: usize| values.get(index).cloned().unwrap_or_else(Typed::null);
        let rows = (0..row_count)
            .map(|number| self.numbered_struct("col", (number * width..).take(width).map(cell).collect()));
        self.call("array", rows.collect::<Result<_>>()?)
    }

    /// Joins each such generator of `items` to `source`, and puts its columns in its place.
    pub(super) fn lift_generators(
        &mut self,
        mut source: Relation,
        items: Vec<SelectItem>,
        outer: Outer<'_>,
    ) -> Result<(Relation, Vec<SelectItem>)> {
        let (mut lifted, width) = (Vec::new(), source.columns.len());
        for item in items {
            let (expr, aliases) = match &item {
                SelectItem::UnnamedExpr(expr) => (expr, &[][..]),
                SelectItem::ExprWithAlias { expr, alias } => (expr, std::slice::from_ref(alias)),
                SelectItem::ExprWithAliases { expr, aliases } => (expr, &aliases[..]),
                _ => {
                    lifted.push(item);
                    continue;
                }
            };
            let Some(generator) = self.generator_in(expr, &Scope::new(&source.columns, outer))? else {
                lifted.push(item);
                continue;
            };
            if source.columns.len() > width {
                return Err(Error::unsupported(format!(
                    "{expr} is a second generator in one SELECT list. Use LATERAL VIEW."
                )));
            }
            source = self.explode(source, generator, outer)?;
            let added = &mut source.columns[width..];
            if !aliases.is_empty() && aliases.len() != added.len() {
                return Err(Error::invalid(format!(
                    "{expr} has {} columns. Name them all, as in AS (a, b).",
                    added.len()
                )));
            }
            for (index, column) in added.iter_mut().enumerate() {
                let alias = aliases.get(index).cloned().unwrap_or_else(|| synthesize::name(&column.spelling));
                (column.name, column.visibility) = (self.fresh_name("generated"), Visibility::Hidden);
                lifted.push(SelectItem::ExprWithAlias {
                    expr: ast::Expr::Identifier(synthesize::name(&column.name)),
                    alias,
                });
            }
        }
        Ok((source, lifted))
    }

    /// `explode` of an array is not one of them: it has one column, and may stand anywhere in an expression.
    fn generator_in(&mut self, expr: &ast::Expr, scope: &Scope<'_>) -> Result<Option<Generator>> {
        let ast::Expr::Function(ast::Function {
            name,
            args: ast::FunctionArguments::List(list),
            filter: None,
            over: None,
            ..
        }) = expr
        else {
            return Ok(None);
        };
        let is_plain = list.duplicate_treatment.is_none() && list.clauses.is_empty();
        let Some(generator) = Generator::new(name, &list.args, None)?.filter(|_| is_plain) else { return Ok(None) };
        let is_lifted = match (generator.function.as_str(), &generator.args[..]) {
            _ if generator.keeps_empty => true,
            ("explode", [arg]) => {
                self.expr(arg.clone(), scope).is_ok_and(|arg| matches!(arg.data_type, DataType::Map(..)))
            }
            (function, _) => !matches!(function, "explode" | "unnest" | "variant_explode"),
        };
        Ok(is_lifted.then_some(generator))
    }
}
