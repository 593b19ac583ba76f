//! Compares a VARIANT with a scalar. It is read as CAST would read it, and numbers are compared exactly.
//!
//! A value that does not convert is unequal, and has no order. A JSON null is NULL.

use std::sync::Arc;

use arrow::array::{ArrayRef, make_array};
use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use boathouse_scalar::numbers_of;
use boathouse_variant::{self as variant, UNORDERED};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit, when};

use super::balanced;
use crate::binder::call::Call;
use crate::binder::context::{Binder, Typed};
use crate::binder::routines::Routine;
use crate::binder::types::{EXACT_NUMBER, implicit_type, refuse_variant, type_name};

impl Binder<'_> {
    pub(super) fn compare_variant(&self, variant: Typed, op: Operator, other: Typed) -> Result<Expr> {
        refuse_variant(&other, "compared")?;
        if other.data_type.is_null() {
            let unknown = lit(ScalarValue::Boolean(None));
            return Ok(if op == Operator::IsNotDistinctFrom { variant.expr.is_null() } else { unknown });
        }
        let kind = implicit_type(&other.data_type).ok_or_else(|| {
            let other = type_name(&other.data_type);
            Error::invalid(format!(
                "a comparison cannot mix VARIANT and {other}. CAST one of them to the other's type."
            ))
        })?;
        if kind.is_string() {
            return self.compare(self.variant_as_text(variant), op, other);
        }
        let (variant, other) = (self.copyable(variant)?, self.copyable(other)?);
        match op {
            Operator::NotEq => Ok(!self.compare_variant(variant, Operator::Eq, other)?),
            Operator::IsNotDistinctFrom => {
                let are_null = self.reads_as_null(&variant)?.and(other.expr.clone().is_null());
                Ok(self.compare_variant(variant, Operator::Eq, other)?.is_true().or(are_null))
            }
            _ if kind.is_numeric() => self.compare_with_number(variant, op, other, kind),
            Operator::Eq => {
                let read = self.read_as(variant.clone(), kind);
                let may_be_equal =
                    read.expr.clone().is_not_null().or(self.reads_as_null(&variant)?).or(other.expr.clone().is_null());
                Ok(self.compare(read, op, other)?.and(may_be_equal))
            }
            _ => self.compare(self.read_as(variant, kind), op, other),
        }
    }

    /// `variant IN (constants)`, with one lookup for each kind of constant in place of a comparison for each.
    pub(super) fn variant_in_list(&self, variant: Typed, constants: Vec<Typed>) -> Result<Expr> {
        let mut kinds: Vec<(Option<DataType>, Vec<Typed>)> = Vec::new();
        for constant in constants {
            let is_known = constant.expr.as_literal().is_some_and(|value| !value.is_null());
            let kind = implicit_type(&constant.data_type).filter(|_| is_known);
            match kinds.iter_mut().find(|(known, _)| *known == kind) {
                Some((_, alike)) => alike.push(constant),
                None => kinds.push((kind, vec![constant])),
            }
        }
        let mut tests = Vec::new();
        for (kind, constants) in kinds {
            let variant = variant.clone();
            match kind {
                Some(kind) if kind.is_numeric() => {
                    let kernel = self.kernel(Routine::IMPLICIT_LOOKUP, DataType::Boolean).marked_implicit(kind);
                    tests.push(kernel.call([variant].into_iter().chain(constants)).expr);
                }
                Some(kind) => tests.push(self.look_up_as(variant, kind, |read| self.in_constants(read, constants))?),
                None => {
                    // All NULLs compare alike. The others are placeholders, or have a type that is refused.
                    let is_null = |constant: &Typed| {
                        constant.expr.as_literal().is_some_and(ScalarValue::is_null)
                            && (constant.data_type.is_null() || implicit_type(&constant.data_type).is_some())
                    };
                    let (nulls, others): (Vec<_>, _) = constants.into_iter().partition(is_null);
                    for constant in nulls.into_iter().take(1).chain(others) {
                        tests.push(self.compare_variant(variant.clone(), Operator::Eq, constant)?);
                    }
                }
            }
        }
        Ok(balanced(tests, Operator::Or))
    }

    /// Reads a VARIANT as a `kind` other than a number, for `look_up` to find it among constants.
    pub(super) fn look_up_as(
        &self,
        variant: Typed,
        kind: DataType,
        look_up: impl FnOnce(Typed) -> Result<Expr>,
    ) -> Result<Expr> {
        if kind.is_string() {
            return look_up(self.variant_as_text(variant));
        }
        let read = self.read_as(variant.clone(), kind);
        let may_be_equal = read.expr.clone().is_not_null().or(self.reads_as_null(&variant)?);
        Ok(look_up(read)?.and(may_be_equal))
    }

    fn compare_with_number(&self, variant: Typed, op: Operator, number: Typed, kind: DataType) -> Result<Expr> {
        let kernel = self.kernel(Routine::IMPLICIT_COMPARE, DataType::Int8).marked_implicit(kind);
        if op != Operator::Eq {
            // With a third argument, a value that has no order gives NULL.
            return Ok(binary_expr(kernel.call([variant, number, Typed::literal(true)]).expr, op, lit(0_i8)));
        }
        let exact = kernel.call([variant.clone(), number.clone()]).expr.eq(lit(0_i8));
        if !boathouse_scalar::is_widening(&number.data_type, &EXACT_NUMBER) || number.expr.as_literal().is_some() {
            return Ok(exact);
        }
        // The exact test implies this one, which a join can hash.
        Ok(self.read_as(variant, EXACT_NUMBER).expr.eq(self.coerce(number, &EXACT_NUMBER)?.expr).and(exact))
    }

    /// A VARIANT as a string. Unlike the other implicit casts, this one takes every value.
    pub fn variant_as_text(&self, variant: Typed) -> Typed {
        self.read_as(variant, DataType::Utf8View)
    }

    fn read_as(&self, variant: Typed, kind: DataType) -> Typed {
        self.kernel(Routine::TRY_CAST, kind.clone()).named_with_type().marked_implicit(kind).call([variant])
    }

    /// Whether a VARIANT is NULL beside a scalar.
    pub fn reads_as_null(&self, variant: &Typed) -> Result<Expr> {
        let is_json_null = self.call("is_variant_null", vec![variant.clone()])?.expr;
        Ok(when(variant.expr.clone().is_null(), lit(true)).otherwise(is_json_null)?)
    }
}

pub fn compare_with_numbers(call: &Call<'_>) -> Result<ArrayRef> {
    let numbers = make_array(call.datum(1)?.get().0.to_data());
    let orders = variant::compare_with_numbers(&call.array(0)?, &numbers)?;
    let asks_order = call.argument_count() > 2;
    Ok(Arc::new(if asks_order { orders.unary_opt(|order| (order != UNORDERED).then_some(order)) } else { orders }))
}

pub fn look_up_numbers(call: &Call<'_>) -> Result<ArrayRef> {
    let mut numbers = Vec::new();
    for index in 1..call.argument_count() {
        numbers.extend(numbers_of(&call.datum(index)?.get().0.slice(0, 1))?.into_iter().flatten());
    }
    numbers.sort_unstable_by(|left, right| left.compare(*right));
    Ok(Arc::new(variant::is_among_numbers(&call.array(0)?, &numbers)?))
}
