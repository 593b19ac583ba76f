//! Arithmetic, in which integer overflow is an error.

use arrow::array::{ArrayRef, AsArray, Datum};
use arrow::compute::kernels::numeric;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use boathouse_base::error::{Error, Result};
use boathouse_variant::is_variant;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::binary::BinaryTypeCoercer;
use datafusion::logical_expr::{Expr, Operator, binary_expr};
use sqlparser::ast::BinaryOperator;

use super::Routine;
use crate::binder::context::{Binder, Typed};
use crate::binder::kernel::Call;
use crate::binder::types::{EXACT_NUMBER, implicit_type, needs_cast, refuse_variant, type_name};

pub fn operator(op: &BinaryOperator) -> Option<Operator> {
    Some(match op {
        BinaryOperator::Plus => Operator::Plus,
        BinaryOperator::Minus => Operator::Minus,
        BinaryOperator::Multiply => Operator::Multiply,
        BinaryOperator::Divide => Operator::Divide,
        BinaryOperator::Modulo => Operator::Modulo,
        _ => return None,
    })
}

impl Binder<'_> {
    pub fn arithmetic(&self, left: Typed, op: Operator, right: Typed) -> Result<Typed> {
        let left = self.operand(left, &right.data_type)?;
        let right = self.operand(right, &left.data_type)?;
        let (left, right) = self.temporal_operands(left, right)?;
        let coercer = BinaryTypeCoercer::new(&left.data_type, &op, &right.data_type);
        let ((left_type, right_type), data_type) =
            coercer.get_input_types().and_then(|inputs| Ok((inputs, coercer.get_result_type()?))).map_err(|_| {
                let (left, right) = (type_name(&left.data_type), type_name(&right.data_type));
                Error::invalid(format!("cannot compute {left} {op} {right}. CAST the operands to types that allow it."))
            })?;
        if !left_type.is_numeric() || !right_type.is_numeric() {
            return Ok(Typed::new(binary_expr(left.expr, op, right.expr), data_type));
        }
        let (left, right) = (self.coerce(left, &left_type)?, self.coerce(right, &right_type)?);
        // Arrow checks decimals and division by itself. Only these three wrap around.
        let routine = match op {
            Operator::Plus if data_type.is_integer() => Routine::CHECKED_ADD,
            Operator::Minus if data_type.is_integer() => Routine::CHECKED_SUBTRACT,
            Operator::Multiply if data_type.is_integer() => Routine::CHECKED_MULTIPLY,
            _ => return Ok(Typed::new(binary_expr(left.expr, op, right.expr), data_type)),
        };
        Ok(if is_long_chain(&left.expr) {
            self.extend_chain(left, op, right)
        } else {
            self.kernel(routine, data_type).call([left, right])
        })
    }

    /// Adds a step to one flat call, since DataFusion's planning time is cubic in the depth of nested calls.
    fn extend_chain(&self, left: Typed, op: Operator, right: Typed) -> Typed {
        let step = [Typed::literal(op.to_string()), right];
        match left.expr {
            Expr::ScalarFunction(mut call) if call.name() == Routine::CHECKED_CHAIN.name() => {
                call.args.extend(step.map(|arg| arg.expr));
                Typed::new(Expr::ScalarFunction(call), left.data_type)
            }
            _ => self.kernel(Routine::CHECKED_CHAIN, left.data_type.clone()).call([left].into_iter().chain(step)),
        }
    }

    /// Gives an operand the type that it should have beside `other`.
    fn operand(&self, value: Typed, other: &DataType) -> Result<Typed> {
        if is_variant(&value.data_type) {
            let kind = if other.is_null() { Some(EXACT_NUMBER) } else { implicit_type(other) };
            let kind = kind.filter(DataType::is_numeric);
            let kind =
                kind.ok_or_else(|| needs_cast(&value.data_type, &format!("computed with {}", type_name(other))))?;
            return self.coerce(value, &kind);
        }
        refuse_variant(&value, "used in arithmetic")?;
        Ok(match value.expr.as_literal() {
            // With the 20 digits of a BIGINT, `1 - discount` would leave a product little room.
            Some(ScalarValue::Int64(Some(integer))) if other.is_decimal() => {
                let digits = integer.unsigned_abs().checked_ilog10().unwrap_or(0) + 1;
                Typed::literal(ScalarValue::Decimal128(Some((*integer).into()), digits as u8, 0))
            }
            _ => value,
        })
    }

    pub(super) fn negate(&self, value: Typed) -> Result<Typed> {
        refuse_variant(&value, "negated")?;
        if !value.data_type.is_integer() {
            return Ok(Typed::new(Expr::Negative(value.expr.into()), value.data_type));
        }
        Ok(self.kernel(Routine::CHECKED_NEGATE, value.data_type.clone()).call([value]))
    }
}

/// A short chain stays a tree, so that GROUP BY and the optimizer can find its parts.
fn is_long_chain(expr: &Expr) -> bool {
    const MAX_NESTED_CALLS: usize = 16;
    let mut inner = expr;
    for _ in 0..MAX_NESTED_CALLS {
        let Expr::ScalarFunction(call) = inner else { return false };
        match call.args.first() {
            _ if call.name() == Routine::CHECKED_CHAIN.name() => return true,
            Some(first) => inner = first,
            None => return false,
        }
    }
    true
}

/// Takes a value, and then an operator and an operand for each step from left to right.
pub(super) fn chain(call: &Call<'_>) -> Result<ArrayRef> {
    (1..call.argument_count()).step_by(2).try_fold(call.array(0)?, |so_far, step| {
        let kernel = match call.datum(step)?.get().0.as_string::<i32>().value(0) {
            "+" => numeric::add,
            "-" => numeric::sub,
            _ => numeric::mul,
        };
        kernel(&so_far, &*call.datum(step + 1)?).map_err(|error| explained(call.returns, error))
    })
}

pub(super) fn negate(call: &Call<'_>) -> Result<ArrayRef> {
    numeric::neg(&call.array(0)?).map_err(|error| overflow(call.returns, &error))
}

pub(super) fn checked(
    call: &Call<'_>,
    kernel: fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError>,
) -> Result<ArrayRef> {
    kernel(&*call.datum(0)?, &*call.datum(1)?).map_err(|error| explained(call.returns, error))
}

fn explained(data_type: &DataType, error: ArrowError) -> Error {
    match error {
        ArrowError::ArithmeticOverflow(detail) => overflow(data_type, &detail.replace("Overflow happened on: ", "")),
        other => other.into(),
    }
}

pub fn overflow(data_type: &DataType, detail: &dyn std::fmt::Display) -> Error {
    Error::invalid(format!(
        "{} overflow: {detail}. CAST to a wider type, such as DECIMAL(38, 0).",
        type_name(data_type)
    ))
}
