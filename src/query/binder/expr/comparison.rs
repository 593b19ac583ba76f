//! Comparisons of values and of rows, BETWEEN and IN.

use boathouse_base::error::{Error, Result};
use boathouse_base::interrupt::checkpoint;
use boathouse_variant::{contains_variant, is_variant};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit};
use sqlparser::ast::{self, BinaryOperator};

use super::balanced;
use crate::binder::context::{Binder, Typed};
use crate::binder::scope::Scope;
use crate::binder::types::{CoercionContext, needs_cast, refuse_variant};

pub fn comparison_operator(op: &BinaryOperator) -> Option<Operator> {
    Some(match op {
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        BinaryOperator::Spaceship => Operator::IsNotDistinctFrom,
        _ => return None,
    })
}

/// The test that some value must pass. One holds for ALL values if its opposite holds for none.
pub fn quantified_test(op: &BinaryOperator, is_all: bool) -> Result<Operator> {
    let test = comparison_operator(op).filter(|op| *op != Operator::IsNotDistinctFrom);
    let test = if is_all { test.and_then(|op| op.negate()) } else { test };
    test.ok_or_else(|| Error::invalid(format!("ANY and ALL take =, <>, <, <=, > or >=, not {op}")))
}

/// One side of a comparison.
#[derive(Clone)]
pub enum Operand {
    Value(Typed),
    /// Written as `(a, b)`. Unlike a STRUCT's, a NULL among its fields makes the outcome unknown.
    Row(Vec<Operand>),
}

impl Operand {
    /// Whether `test` holds for the value, or for every field of the row.
    pub(super) fn each_value(self, test: &dyn Fn(Expr) -> Expr) -> Expr {
        match self {
            Self::Value(value) => test(value.expr),
            Self::Row(fields) => balanced(fields.into_iter().map(|it| it.each_value(test)).collect(), Operator::And),
        }
    }
}

impl Binder<'_> {
    /// Its volatile calls are marked, so the result may be used more than once.
    pub(super) fn operand_of(&mut self, expr: ast::Expr, scope: &Scope<'_>) -> Result<Operand> {
        match expr {
            ast::Expr::Tuple(fields) => {
                fields.into_iter().map(|field| self.operand_of(field, scope)).collect::<Result<_>>().map(Operand::Row)
            }
            ast::Expr::Nested(inner) => self.operand_of(*inner, scope),
            other => self.expr(other, scope).and_then(|value| self.copyable(value)).map(Operand::Value),
        }
    }

    pub(super) fn compare_operands(&self, left: Operand, op: Operator, right: Operand) -> Result<Expr> {
        let (left, right) = match (left, right) {
            (Operand::Row(left), Operand::Row(right)) => (left, right),
            (left, right) => return self.compare(self.as_value(left)?, op, self.as_value(right)?),
        };
        if left.len() != right.len() {
            return Err(Error::invalid(format!("cannot compare rows of {} and {} values", left.len(), right.len())));
        }
        let pairs = left.into_iter().zip(right);
        let strict = match op {
            Operator::Lt | Operator::LtEq => Operator::Lt,
            Operator::Gt | Operator::GtEq => Operator::Gt,
            _ => {
                let tests = pairs.map(|(left, right)| self.compare_operands(left, op, right)).collect::<Result<_>>()?;
                return Ok(balanced(tests, if op == Operator::NotEq { Operator::Or } else { Operator::And }));
            }
        };
        // The first fields that differ decide.
        let mut rest = None;
        for (left, right) in pairs.rev() {
            rest = Some(match rest {
                None => self.compare_operands(left, op, right)?,
                Some(rest) => {
                    let ties = self.compare_operands(left.clone(), Operator::Eq, right.clone())?;
                    self.compare_operands(left, strict, right)?.or(ties.and(rest))
                }
            });
        }
        Ok(rest.unwrap_or_else(|| lit(op != strict)))
    }

    fn as_value(&self, operand: Operand) -> Result<Typed> {
        match operand {
            Operand::Value(value) => Ok(value),
            Operand::Row(fields) => {
                self.numbered_struct("c", fields.into_iter().map(|it| self.as_value(it)).collect::<Result<_>>()?)
            }
        }
    }

    pub fn compare(&self, left: Typed, op: Operator, right: Typed) -> Result<Expr> {
        match (is_variant(&left.data_type), is_variant(&right.data_type)) {
            (true, true) if matches!(op, Operator::Eq | Operator::NotEq | Operator::IsNotDistinctFrom) => Ok(
                binary_expr(self.equality_key(left, "compared")?.expr, op, self.equality_key(right, "compared")?.expr),
            ),
            (true, true) => Err(needs_cast(&left.data_type, "ordered")),
            (true, false) => self.compare_variant(left, op, right),
            (false, true) => self.compare_variant(right, op.swap().unwrap_or(op), left),
            (false, false) => {
                let mut operands = self.comparable(vec![left, right], "a comparison")?.into_iter().map(|it| it.expr);
                Ok(binary_expr(operands.next().unwrap_or_default(), op, operands.next().unwrap_or_default()))
            }
        }
    }

    /// `values` in one type that DataFusion compares as SQL does.
    pub(super) fn comparable(&self, values: Vec<Typed>, place: &str) -> Result<Vec<Typed>> {
        values.iter().try_for_each(|value| refuse_variant(value, "compared"))?;
        let (mut values, common) = self.unify(values, CoercionContext::Comparison, place)?;
        if common.is_null() {
            let boolean = |value| self.coerce(value, &arrow::datatypes::DataType::Boolean);
            values = values.into_iter().map(boolean).collect::<Result<_>>()?;
        }
        // A plain float stays as it is, so that a filter on it can still prune.
        Ok(values.into_iter().map(|value| if common.is_floating() { value } else { self.sort_key(value) }).collect())
    }

    pub(super) fn between(&self, value: Operand, low: Operand, high: Operand) -> Result<Expr> {
        let is_above = self.compare_operands(value.clone(), Operator::GtEq, low)?;
        Ok(is_above.and(self.compare_operands(value, Operator::LtEq, high)?))
    }

    pub(super) fn in_list(&self, value: Operand, list: Vec<Operand>) -> Result<Expr> {
        if let Some(lookup) = self.lookup(&value, &list)? {
            return Ok(lookup);
        }
        let tests = list
            .into_iter()
            .map(|item| checkpoint().and_then(|()| self.compare_operands(value.clone(), Operator::Eq, item)));
        Ok(balanced(tests.collect::<Result<_>>()?, Operator::Or))
    }

    /// DataFusion's IN, for a list of scalar constants. It would mistake some other items for constants.
    fn lookup(&self, value: &Operand, list: &[Operand]) -> Result<Option<Expr>> {
        let constant = |item: &Operand| match item {
            Operand::Value(item) if !item.data_type.is_nested() => {
                Some(item.clone().folded()).filter(|item| matches!(item.expr, Expr::Literal(..) | Expr::Placeholder(_)))
            }
            _ => None,
        };
        let (Operand::Value(value), Some(items)) = (value, list.iter().map(constant).collect::<Option<Vec<_>>>())
        else {
            return Ok(None);
        };
        match &value.data_type {
            variant if is_variant(variant) => self.variant_in_list(value.clone(), items).map(Some),
            other if other.is_nested() || contains_variant(other) => Ok(None),
            _ => self.in_constants(value.clone(), items).map(Some),
        }
    }

    pub(super) fn in_constants(&self, value: Typed, items: Vec<Typed>) -> Result<Expr> {
        let mut operands = self.comparable([value].into_iter().chain(items).collect(), "IN")?.into_iter();
        let value = operands.next().map(|value| value.expr).unwrap_or_default();
        let mut items: Vec<_> = operands.map(|item| item.folded().expr).collect();
        // A list looks floats up by their bits.
        items.extend(items.iter().find_map(|item| match item.as_literal()? {
            ScalarValue::Float32(Some(zero)) if *zero == 0.0 => Some(lit(-zero)),
            ScalarValue::Float64(Some(zero)) if *zero == 0.0 => Some(lit(-zero)),
            _ => None,
        }));
        Ok(value.in_list(items, false))
    }
}
