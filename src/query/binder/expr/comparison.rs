//! Comparisons, BETWEEN and IN, and the keys by which VARIANT values are equal.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewBuilder};
use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use boathouse_variant::{self as variant, contains_variant, is_variant};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit, when};
use sqlparser::ast::BinaryOperator;

use super::{Routine, balanced};
use crate::binder::context::{Binder, Typed, contains};
use crate::binder::kernel::Call;
use crate::binder::types::{CoercionContext, EXACT_NUMBER, implicit_type, needs_cast, refuse_variant};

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

impl Binder<'_> {
    pub fn compare(&self, left: Typed, op: Operator, right: Typed) -> Result<Expr> {
        match (is_variant(&left.data_type), is_variant(&right.data_type)) {
            (true, true) if matches!(op, Operator::Eq | Operator::NotEq | Operator::IsNotDistinctFrom) => Ok(
                binary_expr(self.equality_key(left, "compared")?.expr, op, self.equality_key(right, "compared")?.expr),
            ),
            (true, true) => Err(needs_cast(&left.data_type, "ordered")),
            (true, false) => self.compare_variant(left, op, right),
            (false, true) => self.compare_variant(right, op.swap().unwrap_or(op), left),
            (false, false) => {
                refuse_variant(&left, "compared")?;
                refuse_variant(&right, "compared")?;
                let [left, right] = self.comparable([left, right], "a comparison")?;
                Ok(binary_expr(left, op, right))
            }
        }
    }

    fn comparable<const N: usize>(&self, values: [Typed; N], place: &str) -> Result<[Expr; N]> {
        let mut unified = self.unify(values.into(), CoercionContext::Comparison, place)?.0.into_iter();
        Ok(std::array::from_fn(|_| {
            unified.next().map(|value| self.nested_positive_zeros(value).expr).unwrap_or_default()
        }))
    }

    fn compare_variant(&self, variant: Typed, op: Operator, other: Typed) -> Result<Expr> {
        refuse_variant(&other, "compared")?;
        if other.data_type.is_null() {
            let unknown = lit(ScalarValue::Boolean(None));
            return Ok(if op == Operator::IsNotDistinctFrom { variant.expr.is_null() } else { unknown });
        }
        let Some(kind) = implicit_type(&other.data_type).filter(DataType::is_numeric) else {
            let [left, right] = self.comparable([variant, other], "a comparison")?;
            return Ok(binary_expr(left, op, right));
        };
        let order = |number: Typed| {
            let kernel = self.kernel(Routine::IMPLICIT_COMPARE, DataType::Int8).marked_implicit(kind.clone());
            kernel.call([variant.clone(), number]).expr
        };
        if op == Operator::IsNotDistinctFrom {
            let is_no_number = order(Typed::literal(0_i64)).is_null();
            return Ok(
                when(other.expr.clone().is_null(), is_no_number).otherwise(order(other).eq(lit(0_i8)).is_true())?
            );
        }
        let exact = binary_expr(order(other.clone()), op, lit(0_i8));
        let fits = match other.data_type {
            DataType::Decimal128(precision, scale) => scale <= 9 && i16::from(precision) - i16::from(scale) <= 29,
            ref data_type => data_type.is_integer(),
        };
        if op != Operator::Eq || !fits || other.expr.as_literal().is_some() {
            return Ok(exact);
        }
        // The exact test implies this one, which a join can hash.
        let rounded = self.coerce(variant, &EXACT_NUMBER)?.expr.eq(self.coerce(other, &EXACT_NUMBER)?.expr);
        Ok(rounded.and(exact))
    }

    pub(super) fn between(&self, value: Typed, low: Typed, high: Typed) -> Result<Expr> {
        if [&value, &low, &high].iter().any(|operand| contains_variant(&operand.data_type)) {
            return Ok(self.compare(value.clone(), Operator::GtEq, low)?.and(self.compare(
                value,
                Operator::LtEq,
                high,
            )?));
        }
        let [value, low, high] = self.comparable([value, low, high], "BETWEEN")?;
        Ok(value.between(low, high))
    }

    pub(super) fn in_list(&self, value: Typed, mut list: Vec<Typed>) -> Result<Expr> {
        let has_variant = list.iter().chain([&value]).any(|operand| contains_variant(&operand.data_type));
        let is_text_lookup = is_variant(&value.data_type) && list.iter().all(|item| item.data_type.is_string());
        if has_variant && !is_text_lookup {
            let tests = list.into_iter().map(|item| self.compare(value.clone(), Operator::Eq, item));
            return Ok(balanced(tests.collect::<Result<_>>()?, Operator::Or));
        }
        list.insert(0, value);
        let operands = self.unify(list, CoercionContext::Comparison, "IN")?.0;
        // The optimizer completes a list of constants with the other zero, which keeps it fit for pruning.
        let varies = |part: &Expr| !matches!(part, Expr::Literal(..) | Expr::Cast(_) | Expr::Negative(_));
        let is_constant = !operands.iter().skip(1).any(|item| contains(&item.expr, varies));
        let comparable = if is_constant { Self::nested_positive_zeros } else { Self::positive_zeros };
        let mut operands = operands.into_iter().map(|operand| comparable(self, operand).expr);
        Ok(operands.next().unwrap_or_default().in_list(operands.collect(), false))
    }

    /// `value` in a form that may be grouped by its bytes. `usage` completes "it cannot be", for a nested VARIANT.
    pub fn canonical(&self, value: Typed, usage: &str) -> Result<Typed> {
        if !is_variant(&value.data_type) {
            return refuse_variant(&value, usage).map(|()| self.nested_positive_zeros(value));
        }
        Ok(self.kernel(Routine::CANONICAL, variant::data_type()).call([value]))
    }

    /// Like [`Self::canonical`] where the value itself is not needed again: plain bytes, which every operator takes.
    pub fn equality_key(&self, value: Typed, usage: &str) -> Result<Typed> {
        if !is_variant(&value.data_type) {
            return refuse_variant(&value, usage).map(|()| self.positive_zeros(value));
        }
        Ok(self.kernel(Routine::EQUALITY_KEY, DataType::BinaryView).call([value]))
    }
}

pub(super) fn compare_with_numbers(call: &Call<'_>) -> Result<ArrayRef> {
    let numbers = arrow::array::make_array(call.datum(1)?.get().0.to_data());
    Ok(Arc::new(variant::compare_with_numbers(&call.array(0)?, &numbers)?))
}

/// Metadata tells its own length, so metadata and value side by side are equal only if both are.
pub(super) fn equality_keys(call: &Call<'_>) -> Result<ArrayRef> {
    let canonical = variant::canonical(&call.array(0)?)?;
    let part = |name| canonical.as_struct_opt()?.column_by_name(name)?.as_binary_view_opt();
    let (metadata, values) =
        part("metadata").zip(part("value")).ok_or_else(|| Error::internal("a VARIANT has an unexpected layout"))?;
    let (mut keys, mut key) = (BinaryViewBuilder::with_capacity(canonical.len()), Vec::new());
    for row in 0..canonical.len() {
        key.clear();
        key.extend_from_slice(metadata.value(row));
        key.extend_from_slice(values.value(row));
        keys.append_option(canonical.is_valid(row).then_some(&key));
    }
    Ok(Arc::new(keys.finish()))
}
