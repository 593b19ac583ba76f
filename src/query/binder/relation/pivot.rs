//! PIVOT, as one filtered aggregate for each value, and UNPIVOT, as an array of structs that is exploded.

use std::collections::HashSet;
use std::ops::ControlFlow;

use boathouse_base::error::{Error, Result};
use boathouse_sql::synthesize;
use datafusion::logical_expr::Expr;
use sqlparser::ast;

use super::explode::Generator;
use super::select_list::output;
use super::subquery_joins::columns_read;
use crate::binder::context::{Binder, project};
use crate::binder::functions::{function_name, is_aggregate};
use crate::binder::scope::{Outer, Output, Relation, Scope, Visibility};

impl Binder<'_> {
    pub(super) fn pivot(
        &mut self,
        source: Relation,
        aggregates: Vec<ast::ExprWithAlias>,
        key: Vec<ast::Expr>,
        values: ast::PivotValueSource,
        outer: Outer<'_>,
    ) -> Result<Relation> {
        let ast::PivotValueSource::List(values) = values else {
            return Err(Error::unsupported("PIVOT needs its values listed, as in FOR year IN (2024, 2025)"));
        };
        let key = <[_; 1]>::try_from(key).map_or_else(ast::Expr::Tuple, |[only]| only);
        let scope = Scope::new(&source.columns, outer);
        let mut cells = Vec::new();
        for value in &values {
            self.expr(value.expr.clone(), &scope)?.constant("a value of PIVOT")?;
            let test = ast::Expr::IsNotDistinctFrom(key.clone().into(), value.expr.clone().into());
            for aggregate in &aggregates {
                let spelling =
                    if aggregates.len() == 1 { label(value) } else { format!("{}_{}", label(value), label(aggregate)) };
                cells.push(Output { value: self.expr(filtered(aggregate.expr.clone(), &test)?, &scope)?, spelling });
            }
        }

        let read: HashSet<_> = cells.iter().flat_map(|cell| columns_read(&cell.value.expr)).collect();
        let keys = source
            .columns
            .iter()
            .filter(|column| column.visibility == Visibility::Visible && !read.contains(&column.column));
        let mut outputs: Vec<_> = keys.map(output).collect();
        let positions = (1..=outputs.len()).map(synthesize::number);
        let grouping = self.grouping(
            ast::GroupByExpr::Expressions(positions.collect(), Vec::new()),
            &Scope { outputs: &outputs, ..scope },
        )?;
        outputs.extend(cells);
        let mut exprs: Vec<_> = outputs.iter_mut().map(|output| &mut output.value.expr).collect();
        let plan = self.aggregate(source.plan, grouping, true, &mut exprs, &source.columns)?;
        let plan = self.join_subqueries(plan, exprs)?;
        let (exprs, spellings): (_, Vec<_>) =
            outputs.into_iter().map(|it| (self.name_expr(it.value.expr, &it.spelling).0, it.spelling)).unzip();
        Ok(Relation::new(project(plan, exprs)?, spellings))
    }

    pub(super) fn unpivot(
        &mut self,
        source: Relation,
        value: ast::Expr,
        name: ast::Ident,
        columns: Vec<ast::ExprWithAlias>,
        keeps_nulls: bool,
        outer: Outer<'_>,
    ) -> Result<Relation> {
        let (value_names, mut rows, mut read) = (members(&value), Vec::new(), HashSet::new());
        for item in &columns {
            let values = members(&item.expr);
            if values.len() != value_names.len() {
                return Err(Error::invalid(format!(
                    "UNPIVOT has {} value columns, which {} does not fill",
                    value_names.len(),
                    item.expr
                )));
            }
            let mut fields = vec![synthesize::text(&name.value), synthesize::text(&label(item))];
            for (value_name, value) in value_names.iter().zip(values) {
                read.extend(columns_read(&self.expr(value.clone(), &Scope::new(&source.columns, outer))?.expr));
                fields.extend([synthesize::text(&plain_text(value_name)), value.clone()]);
            }
            rows.push(synthesize::call("named_struct", fields));
        }
        let generator = Generator {
            function: "inline".into(),
            args: vec![synthesize::call("array", rows)],
            alias: None,
            keeps_empty: false,
        };
        let mut result = self.explode(source, generator, outer).map_err(|error| error.context("UNPIVOT"))?;
        let has_value =
            result.columns.iter().rev().take(value_names.len()).map(|column| column.value().expr.is_not_null());
        if let Some(has_value) = has_value.reduce(Expr::or).filter(|_| !keeps_nulls) {
            result.plan = self.filter(result.plan, has_value)?;
        }
        result.columns.retain(|column| !read.contains(&column.column));
        Ok(result)
    }
}

/// `expr` with each aggregate in it kept to the rows that pass `test`.
fn filtered(mut expr: ast::Expr, test: &ast::Expr) -> Result<ast::Expr> {
    let mut has_aggregate = false;
    _ = ast::visit_expressions_mut(&mut expr, |part| {
        if let ast::Expr::Function(call) = part
            && is_aggregate(&function_name(&call.name))
        {
            let both =
                |own| ast::Expr::BinaryOp { left: test.clone().into(), op: ast::BinaryOperator::And, right: own };
            call.filter = Some(call.filter.take().map_or_else(|| test.clone(), both).into());
            has_aggregate = true;
        }
        ControlFlow::<()>::Continue(())
    });
    if has_aggregate { Ok(expr) } else { Err(Error::invalid(format!("PIVOT needs an aggregate function, not {expr}"))) }
}

fn members(expr: &ast::Expr) -> &[ast::Expr] {
    match expr {
        ast::Expr::Tuple(members) => members,
        ast::Expr::Nested(inner) => members(inner),
        only => std::slice::from_ref(only),
    }
}

fn label(item: &ast::ExprWithAlias) -> String {
    let joined = || members(&item.expr).iter().map(plain_text).collect::<Vec<_>>().join("_");
    item.alias.as_ref().map_or_else(joined, |alias| alias.value.clone())
}

fn plain_text(expr: &ast::Expr) -> String {
    match expr {
        ast::Expr::Identifier(name) => name.value.clone(),
        ast::Expr::CompoundIdentifier(parts) if let Some(last) = parts.last() => last.value.clone(),
        ast::Expr::Value(literal) | ast::Expr::TypedString(ast::TypedString { value: literal, .. })
            if let Some(text) = literal.value.clone().into_string() =>
        {
            text
        }
        other => other.to_string(),
    }
}
