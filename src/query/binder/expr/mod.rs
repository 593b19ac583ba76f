//! Plans expressions, each with its final type.

mod access;
mod aggregates;
mod arithmetic;
mod comparison;
mod conditional;
mod date_patterns;
mod delegate;
mod functions;
mod lists;
mod literals;
mod maps;
mod math;
mod routines;
mod structs;
mod sums;
mod time;
mod time_bins;
mod time_functions;
mod zeros;

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, Operator, binary_expr};
use sqlparser::ast::{self, BinaryOperator, CastKind, UnaryOperator};

pub use self::aggregates::window_spec;
pub use self::comparison::comparison_operator;
pub use self::functions::{arguments, function_name};
pub use self::routines::Routine;
use boathouse_base::error::{Error, Result};
use boathouse_variant::CastMode;

use super::context::{Binder, Typed};
use super::growth::check_expression;
use super::scope::Scope;
use super::types::{refuse_variant, type_name};

impl Binder<'_> {
    pub fn expr(&mut self, expr: ast::Expr, scope: &Scope<'_>) -> Result<Typed> {
        use ast::Expr as E;
        let may_repeat = matches!(expr, E::Function(_) | E::Case { .. } | E::Between { .. } | E::InList { .. });
        let planned = self.unchecked_expr(expr, scope)?;
        if may_repeat {
            check_expression(&planned.expr)?;
        }
        Ok(planned)
    }

    fn unchecked_expr(&mut self, expr: ast::Expr, scope: &Scope<'_>) -> Result<Typed> {
        use ast::Expr as E;
        match expr {
            E::Nested(inner) => self.expr(*inner, scope),
            E::Value(value) => self.value(value.value),
            E::TypedString(literal) => {
                let text = self.value(literal.value.value)?;
                self.cast_as_written(text, &literal.data_type, CastMode::Strict)
            }
            E::Identifier(name) => self.column(&[name], scope),
            E::CompoundIdentifier(name) => self.column(&name, scope),
            E::CompoundFieldAccess { root, access_chain } => self.access_chain(*root, access_chain, scope),
            E::JsonAccess { value, path } => self.json_path(*value, path, scope),
            E::Cast { kind, expr, data_type, array: false, format: None } => {
                let value = self.expr(*expr, scope)?;
                let is_try = matches!(kind, CastKind::TryCast | CastKind::SafeCast);
                self.cast_as_written(value, &data_type, if is_try { CastMode::Try } else { CastMode::Strict })
            }
            E::AtTimeZone { timestamp, time_zone } => {
                let [value, zone] = [self.expr(*timestamp, scope)?, self.expr(*time_zone, scope)?];
                self.at_time_zone(value, &zone)
            }
            E::BinaryOp { left, op, right } => self.binary(*left, op, *right, scope),
            E::UnaryOp { op: UnaryOperator::Not, expr } => Ok(Typed::boolean(!self.condition(*expr, scope, "NOT")?)),
            E::UnaryOp { op: UnaryOperator::Minus, expr } => self.negative(*expr, scope),
            E::IsNull(inner) => Ok(Typed::boolean(self.expr(*inner, scope)?.expr.is_null())),
            E::IsNotNull(inner) => Ok(Typed::boolean(self.expr(*inner, scope)?.expr.is_not_null())),
            E::IsNotDistinctFrom(left, right) => self.binary(*left, BinaryOperator::Spaceship, *right, scope),
            E::IsDistinctFrom(left, right) => {
                Ok(negated_if(true, self.binary(*left, BinaryOperator::Spaceship, *right, scope)?.expr))
            }
            E::Between { expr, negated, low, high } => {
                let [value, low, high] = [self.expr(*expr, scope)?, self.expr(*low, scope)?, self.expr(*high, scope)?];
                Ok(negated_if(negated, self.between(value, low, high)?))
            }
            E::InList { expr, list, negated } => {
                let (value, list) = (self.expr(*expr, scope)?, self.exprs(list, scope)?);
                Ok(negated_if(negated, self.in_list(value, list)?))
            }
            E::RLike { negated, expr, pattern, .. } => {
                let args = vec![self.expr(*expr, scope)?, self.expr(*pattern, scope)?];
                Ok(negated_if(negated, self.call("regexp_like", args)?.expr))
            }
            E::Case { operand, conditions, else_result, .. } => self.case(operand, conditions, else_result, scope),
            E::Function(function) => self.function(function, scope),
            E::Array(array) => {
                let elements = self.exprs(array.elem, scope)?;
                self.call("array", elements)
            }
            E::Tuple(values) => self.struct_literal(values, scope),
            E::Struct { values, fields } if fields.is_empty() => self.struct_literal(values, scope),
            E::Dictionary(fields) => {
                let named = |field: ast::DictionaryField| E::Named { expr: field.value, name: field.key };
                self.struct_literal(fields.into_iter().map(named).collect(), scope)
            }
            E::Map(map) => {
                let args = self.exprs(map.entries.into_iter().flat_map(|entry| [*entry.key, *entry.value]), scope)?;
                self.call("make_map", args)
            }
            E::Subquery(query) => self.scalar_subquery(*query, scope),
            E::Exists { subquery, negated } => Ok(negated_if(negated, self.exists(*subquery, scope)?)),
            E::InSubquery { expr, subquery, negated } => {
                Ok(negated_if(negated, self.any(*expr, Operator::Eq, *subquery, scope)?))
            }
            E::AnyOp { left, compare_op, right, .. } if matches!(*right, E::Subquery(_)) => {
                self.quantified(*left, &compare_op, *right, false, scope)
            }
            E::AllOp { left, compare_op, right } if matches!(*right, E::Subquery(_)) => {
                self.quantified(*left, &compare_op, *right, true, scope)
            }
            other => self.delegate(other, scope),
        }
    }

    pub fn exprs(&mut self, exprs: impl IntoIterator<Item = ast::Expr>, scope: &Scope<'_>) -> Result<Vec<Typed>> {
        exprs.into_iter().map(|expr| self.expr(expr, scope)).collect()
    }

    /// An expression that must be a BOOLEAN, in the clause or operator `place`.
    pub fn condition(&mut self, expr: ast::Expr, scope: &Scope<'_>, place: &str) -> Result<Expr> {
        let value = self.expr(expr, scope)?;
        self.as_condition(value, place)
    }

    fn as_condition(&self, value: Typed, place: &str) -> Result<Expr> {
        refuse_variant(&value, "a condition")?;
        if !matches!(value.data_type, DataType::Boolean | DataType::Null) {
            return Err(Error::invalid(format!("{place} needs a BOOLEAN, not {}", type_name(&value.data_type))));
        }
        Ok(self.coerce(value, &DataType::Boolean)?.expr)
    }

    fn cast_as_written(&self, value: Typed, to: &ast::DataType, mode: CastMode) -> Result<Typed> {
        let to = match to {
            ast::DataType::Interval { .. } => DataType::Interval(arrow::datatypes::IntervalUnit::MonthDayNano),
            stored => boathouse_sql::to_type(stored)?.to_arrow(),
        };
        self.cast(value, &to, mode)
    }

    fn binary(&mut self, left: ast::Expr, op: BinaryOperator, right: ast::Expr, scope: &Scope<'_>) -> Result<Typed> {
        if matches!(op, BinaryOperator::And | BinaryOperator::Or) {
            let (joined, place) = if op == BinaryOperator::And { (Operator::And, "AND") } else { (Operator::Or, "OR") };
            let terms = chain_terms(left, &op, right).into_iter().map(|term| self.condition(term, scope, place));
            return Ok(Typed::boolean(balanced(terms.collect::<Result<_>>()?, joined)));
        }
        let (comparison, arithmetic) = (comparison_operator(&op), arithmetic::operator(&op));
        let Some(ours) = comparison.or(arithmetic) else {
            return self.delegate(ast::Expr::BinaryOp { left: left.into(), op, right: right.into() }, scope);
        };
        let (left, right) = (self.expr(left, scope)?, self.expr(right, scope)?);
        match comparison {
            Some(_) => Ok(Typed::boolean(self.compare(left, ours, right)?)),
            None => self.arithmetic(left, ours, right),
        }
    }
}

fn negated_if(negated: bool, condition: Expr) -> Typed {
    Typed::boolean(if negated { !condition } else { condition })
}

/// The operands of a run of one operator, in order.
fn chain_terms(left: ast::Expr, chained: &BinaryOperator, right: ast::Expr) -> Vec<ast::Expr> {
    let (mut pending, mut terms) = (vec![right, left], Vec::new());
    while let Some(next) = pending.pop() {
        match next {
            ast::Expr::BinaryOp { left, op, right } if op == *chained => pending.extend([*right, *left]),
            term => terms.push(term),
        }
    }
    terms
}

/// Joins conditions by AND or OR in a tree of the least depth, so that a thousand of them need no deep recursion.
pub fn balanced(mut terms: Vec<Expr>, op: Operator) -> Expr {
    if terms.len() < 2 {
        return terms.pop().unwrap_or_else(|| Typed::literal(op == Operator::And).expr);
    }
    let right = terms.split_off(terms.len().div_ceil(2));
    binary_expr(balanced(terms, op), op, balanced(right, op))
}
