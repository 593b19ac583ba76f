//! Plans queries: WITH, the body, ORDER BY and LIMIT.

mod asof;
mod computed;
mod correlation;
mod ctes;
mod domain;
mod explode;
mod from;
mod generators;
mod grouping;
mod joins;
mod pivot;
mod recursion;
mod select;
mod select_list;
mod set_operations;
mod sharing;
mod subquery;
mod subquery_joins;
mod values;
mod views;
mod windows;

use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use boathouse_sql::synthesize;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use sqlparser::ast::{self, LimitClause, SetExpr};

pub use self::recursion::refuse_endless_recursion;
pub use self::sharing::finish_sharing;
use super::context::{Binder, Typed};
use super::scope::{Outer, Relation, Scope};
use super::types::type_name;

/// Refuses the first of `clauses` that is present.
fn refuse_clauses(clauses: &[(bool, &str)]) -> Result<()> {
    let present = clauses.iter().find(|(is_present, _)| *is_present);
    present.map_or(Ok(()), |(_, clause)| Err(Error::unsupported(format!("{clause} is not supported"))))
}

/// Refuses the clauses that no query can have.
fn refuse_query_clauses(query: &ast::Query) -> Result<()> {
    refuse_clauses(&[
        (!query.locks.is_empty(), "FOR UPDATE or FOR SHARE"),
        (query.for_clause.is_some(), "FOR XML or FOR JSON"),
        (query.settings.is_some(), "SETTINGS"),
        (query.format_clause.is_some(), "FORMAT"),
        (!query.pipe_operators.is_empty(), "the pipe operator |>"),
    ])
}

/// The only part of a name in `clause`.
fn unqualified<'a>(name: &'a ast::ObjectName, clause: &str) -> Result<&'a ast::Ident> {
    match name.0.as_slice() {
        [ast::ObjectNamePart::Identifier(only)] => Ok(only),
        _ => Err(Error::invalid(format!("{clause} takes a name with no qualifier, unlike {name}"))),
    }
}

impl Binder<'_> {
    /// The result's plan has exactly the result's columns.
    pub fn query(&mut self, query: ast::Query, outer: Outer<'_>) -> Result<Relation> {
        refuse_query_clauses(&query)?;
        refuse_clauses(&[(!self.lambdas.is_empty(), "a subquery in a lambda")])?;
        let ctes_before = self.ctes.len();
        if let Some(with) = query.with {
            self.with(with, outer)?;
        }
        let mut result = match *query.body {
            SetExpr::Select(select) => self.select(*select, query.order_by, outer)?,
            body => {
                let body = self.set_expr(body, outer)?;
                self.sort_result(body, query.order_by, outer)?
            }
        };
        self.ctes.truncate(ctes_before);
        result.plan = self.limit(result.plan, query.limit_clause, query.fetch)?;
        Ok(result)
    }

    fn set_expr(&mut self, body: SetExpr, outer: Outer<'_>) -> Result<Relation> {
        match body {
            SetExpr::Select(select) => self.select(*select, None, outer),
            SetExpr::Query(query) => self.query(*query, outer),
            SetExpr::Values(values) => self.values(values, outer),
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                self.set_operation(*left, op, set_quantifier, *right, outer)
            }
            other => Err(Error::unsupported(format!("{other} cannot be used as a query"))),
        }
    }

    fn limit(
        &mut self,
        plan: LogicalPlan,
        clause: Option<LimitClause>,
        fetch: Option<ast::Fetch>,
    ) -> Result<LogicalPlan> {
        let (skip, mut count) = match clause {
            None => (None, None),
            Some(LimitClause::OffsetCommaLimit { offset, limit }) => (Some(offset), Some(limit)),
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) => {
                refuse_clauses(&[(!limit_by.is_empty(), "LIMIT BY")])?;
                (offset.map(|offset| offset.value), limit)
            }
        };
        if let Some(fetch) = fetch {
            refuse_clauses(&[
                (fetch.with_ties, "FETCH WITH TIES"),
                (fetch.percent, "FETCH PERCENT"),
                (count.is_some(), "FETCH beside LIMIT"),
            ])?;
            count = fetch.quantity.or_else(|| Some(synthesize::number(1)));
        }
        if skip.is_none() && count.is_none() {
            return Ok(plan);
        }
        let (skip, count) = (self.row_count(skip)?, self.row_count(count)?);
        Ok(LogicalPlanBuilder::from(plan).limit_by_expr(skip, count)?.build()?)
    }

    fn row_count(&mut self, count: Option<ast::Expr>) -> Result<Option<Expr>> {
        let Some(count) = count else { return Ok(None) };
        let count: Typed = self.expr(count, &Scope::new(&[], None))?;
        if !count.data_type.is_integer() && !count.data_type.is_null() {
            return Err(Error::invalid(format!(
                "LIMIT and OFFSET take an integer, not {}",
                type_name(&count.data_type)
            )));
        }
        if subquery_joins::has_subquery(&count.expr) {
            return Err(Error::unsupported("LIMIT and OFFSET take a constant, not a subquery"));
        }
        let count = self.coerce(count, &DataType::Int64)?.constant("LIMIT or OFFSET")?.expr;
        match count.as_literal() {
            Some(ScalarValue::Int64(None)) => Ok(None),
            Some(ScalarValue::Int64(Some(..0))) => Err(Error::invalid("LIMIT and OFFSET cannot be negative")),
            _ => Ok(Some(count)),
        }
    }
}
