//! The operators on numbers, dates, times and intervals, and on the bits of integers.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use boathouse_scalar::arithmetic::{self, Operator, result_type, shape_of, too_large};
use boathouse_scalar::interval::{INTERVAL, is_interval};
use boathouse_variant::is_variant;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{self, Expr, binary_expr};
use sqlparser::ast::BinaryOperator;

use super::time::TIMESTAMP;
use crate::binder::call::Call;
use crate::binder::context::{Binder, Typed};
use crate::binder::kernel::Kernel;
use crate::binder::routines::Routine;
use crate::binder::types::{CoercionContext, EXACT_NUMBER, as_float_if_exact, implicit_type};
use crate::binder::types::{needs_cast, refuse_variant, type_name};

/// In the order of [`Operator`].
const ROUTINES: [Routine; 5] = [Routine::ADD, Routine::SUBTRACT, Routine::MULTIPLY, Routine::DIVIDE, Routine::MODULO];

pub fn operator(op: &BinaryOperator) -> Option<Operator> {
    Some(match op {
        BinaryOperator::Plus => Operator::Add,
        BinaryOperator::Minus => Operator::Subtract,
        BinaryOperator::Multiply => Operator::Multiply,
        BinaryOperator::Divide => Operator::Divide,
        BinaryOperator::Modulo => Operator::Modulo,
        _ => return None,
    })
}

impl Binder<'_> {
    pub fn arithmetic(&self, left: Typed, op: Operator, right: Typed) -> Result<Typed> {
        let names = [&left, &right].map(|operand| type_name(&operand.data_type));
        let left = self.operand(left, op, &right.data_type)?;
        let right = self.operand(right, op, &left.data_type)?;
        let (left, right) = match left.data_type.is_numeric() && right.data_type.is_numeric() {
            true => self.numeric_operands(left, right)?,
            false => self.temporal_operands(left, op, right)?,
        };
        let data_type = result_type(&left.data_type, op, &right.data_type).ok_or_else(|| {
            let [left, right] = names;
            Error::invalid(format!("cannot compute {left} {op} {right}. CAST the operands to types that allow it."))
        })?;
        if !is_long_chain(&left.expr) {
            return Ok(self.kernel(ROUTINES[op as usize], data_type).call([left, right]));
        }
        // One flat call, since DataFusion's planning time is cubic in the depth of nested ones.
        let is_flat = Kernel::calls(&left.expr, &[Routine::ARITHMETIC]);
        let so_far = match left.expr {
            Expr::ScalarFunction(call) if is_flat => call.args,
            first => vec![first],
        };
        let so_far = so_far.into_iter().map(|expr| Typed::new(expr, DataType::Null));
        Ok(self.kernel(Routine::ARITHMETIC, data_type).call(so_far.chain([Typed::literal(op.symbol()), right])))
    }

    /// Gives an operand the type that it should have beside `other`.
    fn operand(&self, value: Typed, op: Operator, other: &DataType) -> Result<Typed> {
        if is_variant(&value.data_type) {
            let kind = if other.is_null() { Some(EXACT_NUMBER) } else { implicit_type(other) };
            let kind = kind.filter(DataType::is_numeric);
            let kind =
                kind.ok_or_else(|| needs_cast(&value.data_type, &format!("computed with {}", type_name(other))))?;
            return self.coerce(value, &kind);
        }
        refuse_variant(&value, "used in arithmetic")?;
        if value.data_type.is_null() && !is_variant(other) {
            let data_type = match other {
                _ if other.is_numeric() => other,
                _ if other.is_temporal() && op != Operator::Multiply => &INTERVAL,
                _ => &DataType::Int64,
            };
            return self.coerce(value, data_type);
        }
        Ok(match value.expr.as_literal() {
            // With the 20 digits of a BIGINT, `1 - discount` would leave a product little room.
            Some(ScalarValue::Int64(Some(integer))) if other.is_decimal() => {
                let digits = integer.unsigned_abs().checked_ilog10().unwrap_or(0) + 1;
                Typed::literal(ScalarValue::Decimal128(Some((*integer).into()), digits as u8, 0))
            }
            _ if *other == DataType::Float32 => as_float_if_exact(value),
            _ => value,
        })
    }

    /// Decimals keep their own scales.
    fn numeric_operands(&self, left: Typed, right: Typed) -> Result<(Typed, Typed)> {
        let has_decimal = left.data_type.is_decimal() || right.data_type.is_decimal();
        let as_decimal = |value: &Typed| shape_of(&value.data_type)?.data_type().filter(|_| has_decimal);
        match as_decimal(&left).zip(as_decimal(&right)) {
            Some((left_type, right_type)) => Ok((self.coerce(left, &left_type)?, self.coerce(right, &right_type)?)),
            None => self.in_common_type(left, right),
        }
    }

    fn in_common_type(&self, left: Typed, right: Typed) -> Result<(Typed, Typed)> {
        let mut unified = self.unify(vec![left, right], CoercionContext::Column, "arithmetic")?.0.into_iter();
        unified.next().zip(unified.next()).ok_or_else(|| Error::internal("an operator lost an operand"))
    }

    /// Puts the date, time or interval that is moved on the left.
    fn temporal_operands(&self, left: Typed, op: Operator, right: Typed) -> Result<(Typed, Typed)> {
        let rank = |value: &Typed| match value.data_type {
            DataType::Date32 | DataType::Timestamp(..) => 3,
            DataType::Time64(_) => 2,
            ref other => u8::from(is_interval(other)),
        };
        if rank(&left) < rank(&right) && matches!(op, Operator::Add | Operator::Multiply) {
            return self.temporal_operands(right, op, left);
        }
        if rank(&left) == rank(&right) && rank(&left) > 0 {
            return self.in_common_type(left, right);
        }
        if right.data_type.is_integer() {
            return Ok((left, self.coerce(right, &DataType::Int64)?));
        }
        if left.data_type != DataType::Date32 || rank(&right) == 0 {
            return Ok((left, right));
        }
        // A date stays one only where that surely drops no hours.
        let right = right.folded();
        match right.expr.as_literal() {
            Some(ScalarValue::IntervalMonthDayNano(by)) if by.is_none_or(|by| by.nanoseconds == 0) => Ok((left, right)),
            _ => Ok((self.coerce(left, &TIMESTAMP)?, right)),
        }
    }

    /// `-x`, or `+x` unless `negates`.
    pub fn signed(&self, value: Typed, negates: bool) -> Result<Typed> {
        refuse_variant(&value, "negated")?;
        let data_type = &value.data_type;
        if !(data_type.is_numeric() || is_interval(data_type) || data_type.is_null()) {
            return Err(Error::invalid(format!("a sign needs a number or an INTERVAL, not {}", type_name(data_type))));
        }
        if !negates || data_type.is_null() {
            return Ok(value);
        }
        Ok(self.kernel(Routine::NEGATE, value.data_type.clone()).call([value]))
    }

    pub(super) fn on_bits(&self, left: Typed, op: &BinaryOperator, right: Typed) -> Result<Typed> {
        if let Some(other) = [&left, &right].iter().find(|it| !(it.data_type.is_integer() || it.data_type.is_null())) {
            return Err(Error::invalid(format!("{op} needs integers, not {}", type_name(&other.data_type))));
        }
        let left = if left.data_type.is_null() { self.coerce(left, &DataType::Int64)? } else { left };
        let (left, right) = self.in_common_type(left, right)?;
        let data_type = left.data_type.clone();
        let op = match op {
            BinaryOperator::BitwiseAnd => logical_expr::Operator::BitwiseAnd,
            BinaryOperator::BitwiseOr => logical_expr::Operator::BitwiseOr,
            BinaryOperator::BitwiseXor => logical_expr::Operator::BitwiseXor,
            BinaryOperator::PGBitwiseShiftLeft => {
                return Ok(self.kernel(Routine::SHIFT_LEFT, data_type).call([left, right]));
            }
            _ => return Ok(self.kernel(Routine::SHIFT_RIGHT, data_type).call([left, right])),
        };
        Ok(Typed::new(binary_expr(left.expr, op, right.expr), data_type))
    }
}

/// A short chain stays a tree, so that GROUP BY and the optimizer can find its parts.
fn is_long_chain(expr: &Expr) -> bool {
    const MAX_NESTED_CALLS: usize = 16;
    let mut inner = expr;
    for _ in 0..MAX_NESTED_CALLS {
        let Expr::ScalarFunction(call) = inner else { return false };
        match call.args.first() {
            _ if Kernel::calls(inner, &[Routine::ARITHMETIC]) => return true,
            Some(first) => inner = first,
            None => return false,
        }
    }
    true
}

pub fn compute(call: &Call<'_>, op: Operator) -> Result<ArrayRef> {
    arithmetic::compute(&*call.datum(0)?, op, &*call.datum(1)?, call.time_zone)
}

/// Takes a value, and then an operator and an operand for each step from left to right.
pub fn chain(call: &Call<'_>) -> Result<ArrayRef> {
    (1..call.argument_count()).step_by(2).try_fold(call.array(0)?, |so_far, step| {
        let symbol = call.constant_text(step)?;
        let op = Operator::ALL.into_iter().find(|op| op.symbol() == symbol);
        let op = op.ok_or_else(|| Error::internal(format!("{symbol} is no operator")))?;
        arithmetic::compute(&so_far, op, &*call.datum(step + 1)?, call.time_zone)
    })
}

/// Bits that leave the type are dropped, and the count wraps around at its width, as in PostgreSQL and Spark.
pub fn shift(call: &Call<'_>, to_left: bool) -> Result<ArrayRef> {
    let (values, counts) = (call.integers(0)?, call.integers(1)?);
    let is_wide = *call.returns == DataType::Int64;
    let shifted = |row| {
        let (value, count) = (values.get(row)?, counts.get(row)? as u32);
        Some(match (is_wide, to_left) {
            (true, true) => value.wrapping_shl(count),
            (true, false) => value.wrapping_shr(count),
            (false, true) => (value as i32).wrapping_shl(count).into(),
            (false, false) => (value as i32).wrapping_shr(count).into(),
        })
    };
    let shifted: ArrayRef = Arc::new((0..call.row_count).map(shifted).collect::<Int64Array>());
    boathouse_scalar::cast(&shifted, call.returns, call.time_zone).map_err(|_| too_large(call.returns))
}
