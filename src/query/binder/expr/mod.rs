//! Plans expressions, each with its final type.

mod access;
pub mod arithmetic;
mod comparison;
mod conditional;
pub mod keys;
mod literals;
mod long_list;
pub mod patterns;
pub mod structs;
mod syntax;
mod time;
pub mod variant_comparison;

use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use boathouse_base::interrupt::checkpoint;
use boathouse_variant::CastMode;
use datafusion::logical_expr::{Expr, Operator, binary_expr};
use sqlparser::ast::{self, BinaryOperator, CastKind, UnaryOperator};

pub use self::comparison::{comparison_operator, quantified_test};
pub use self::literals::number_literal;
pub use self::time::TIMESTAMP;
use super::context::{Binder, Typed};
use super::growth::check_expression;
use super::scope::Scope;
use super::types::{refuse_variant, type_name};

impl Binder<'_> {
    pub fn expr(&mut self, expr: ast::Expr, scope: &Scope<'_>) -> Result<Typed> {
        use ast::Expr as E;
        checkpoint()?;
        let may_repeat = matches!(
            expr,
            E::Function(_)
                | E::Case { .. }
                | E::Between { .. }
                | E::InList { .. }
                | E::AnyOp { .. }
                | E::AllOp { .. }
                | E::Tuple(_)
        );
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
            E::TypedString(literal) => self.typed_string(literal),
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
                self.at_time_zone(value, zone)
            }
            E::Interval(interval) => self.interval(interval, scope),
            E::BinaryOp { left, op, right } => self.binary(*left, op, *right, scope),
            E::UnaryOp { op: UnaryOperator::Not, expr } => Ok(Typed::boolean(!self.condition(*expr, scope, "NOT")?)),
            E::UnaryOp { op: UnaryOperator::Minus, expr } => self.negative(*expr, scope),
            E::UnaryOp { op: UnaryOperator::Plus, expr } => {
                self.expr(*expr, scope).and_then(|it| self.signed(it, false))
            }
            E::UnaryOp { op: UnaryOperator::BitwiseNot, expr } => {
                let value = self.expr(*expr, scope)?;
                self.call("bitwise_not", vec![value])
            }
            E::IsTrue(inner) => Ok(Typed::boolean(self.condition(*inner, scope, "IS TRUE")?.is_true())),
            E::IsNotTrue(inner) => Ok(Typed::boolean(self.condition(*inner, scope, "IS NOT TRUE")?.is_not_true())),
            E::IsFalse(inner) => Ok(Typed::boolean(self.condition(*inner, scope, "IS FALSE")?.is_false())),
            E::IsNotFalse(inner) => Ok(Typed::boolean(self.condition(*inner, scope, "IS NOT FALSE")?.is_not_false())),
            E::IsUnknown(inner) => Ok(Typed::boolean(self.condition(*inner, scope, "IS UNKNOWN")?.is_null())),
            E::IsNotUnknown(inner) => Ok(Typed::boolean(self.condition(*inner, scope, "IS UNKNOWN")?.is_not_null())),
            E::IsNull(inner) => self.operand_of(*inner, scope).map(|it| Typed::boolean(it.each_value(&Expr::is_null))),
            E::IsNotNull(inner) => {
                self.operand_of(*inner, scope).map(|it| Typed::boolean(it.each_value(&Expr::is_not_null)))
            }
            E::IsNotDistinctFrom(left, right) => self.binary(*left, BinaryOperator::Spaceship, *right, scope),
            E::IsDistinctFrom(left, right) => {
                Ok(negated_if(true, self.binary(*left, BinaryOperator::Spaceship, *right, scope)?.expr))
            }
            E::Between { expr, negated, low, high } => {
                let value = self.operand_of(*expr, scope)?;
                let (low, high) = (self.operand_of(*low, scope)?, self.operand_of(*high, scope)?);
                Ok(negated_if(negated, self.between(value, low, high)?))
            }
            E::InList { expr, list, negated } => {
                let value = self.operand_of(*expr, scope)?;
                Ok(negated_if(negated, self.in_items(value, list, scope)?))
            }
            E::Like { negated, any: true, expr, pattern, escape_char: None } => {
                self.like_any([*expr, *pattern], negated, false, scope)
            }
            E::ILike { negated, any: true, expr, pattern, escape_char: None } => {
                self.like_any([*expr, *pattern], negated, true, scope)
            }
            E::Like { negated, any: false, expr, pattern, escape_char } => {
                let operands = [self.expr(*expr, scope)?, self.expr(*pattern, scope)?];
                Ok(negated_if(negated, self.like(operands, escape_char, false)?))
            }
            E::ILike { negated, any: false, expr, pattern, escape_char } => {
                let operands = [self.expr(*expr, scope)?, self.expr(*pattern, scope)?];
                Ok(negated_if(negated, self.like(operands, escape_char, true)?))
            }
            E::SimilarTo { negated, expr, pattern, escape_char } => {
                let operands = [self.expr(*expr, scope)?, self.expr(*pattern, scope)?];
                Ok(negated_if(negated, self.similar_to(operands, escape_char)?))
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
            E::AnyOp { left, compare_op, right, .. } => self.quantified(*left, &compare_op, *right, false, scope),
            E::AllOp { left, compare_op, right } => self.quantified(*left, &compare_op, *right, true, scope),
            other => self.special_form(other, scope),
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

    pub fn as_condition(&self, value: Typed, place: &str) -> Result<Expr> {
        refuse_variant(&value, "a condition")?;
        if !matches!(value.data_type, DataType::Boolean | DataType::Null) {
            return Err(Error::invalid(format!("{place} needs a BOOLEAN, not {}", type_name(&value.data_type))));
        }
        Ok(self.coerce(value, &DataType::Boolean)?.expr)
    }

    fn binary(&mut self, left: ast::Expr, op: BinaryOperator, right: ast::Expr, scope: &Scope<'_>) -> Result<Typed> {
        if matches!(op, BinaryOperator::And | BinaryOperator::Or) {
            let (joined, place) = if op == BinaryOperator::And { (Operator::And, "AND") } else { (Operator::Or, "OR") };
            let terms = chain_terms(vec![left, right], &op).into_iter().map(|term| self.condition(term, scope, place));
            return Ok(Typed::boolean(balanced(terms.collect::<Result<_>>()?, joined)));
        }
        if let Some(op) = comparison_operator(&op) {
            let (left, right) = (self.operand_of(left, scope)?, self.operand_of(right, scope)?);
            return Ok(Typed::boolean(self.compare_operands(left, op, right)?));
        }
        let (left, right) = (self.expr(left, scope)?, self.expr(right, scope)?);
        match arithmetic::operator(&op) {
            Some(op) => self.arithmetic(left, op, right),
            None => self.other_operator(left, &op, right),
        }
    }
}

fn negated_if(negated: bool, condition: Expr) -> Typed {
    Typed::boolean(if negated { !condition } else { condition })
}

/// The operands of a run of one operator, in order.
pub fn chain_terms(mut pending: Vec<ast::Expr>, chained: &BinaryOperator) -> Vec<ast::Expr> {
    let mut terms = Vec::new();
    pending.reverse();
    while let Some(next) = pending.pop() {
        match next {
            ast::Expr::BinaryOp { left, op, right } if op == *chained => pending.extend([*right, *left]),
            ast::Expr::Nested(inner) if *chained == BinaryOperator::And => pending.push(*inner),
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
