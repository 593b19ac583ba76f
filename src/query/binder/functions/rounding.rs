//! `round`, `trunc`, `ceil` and `floor`, which keep every digit of a decimal or an integer that they do not drop.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array, Float64Array};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type};
use boathouse_base::error::Result;
use boathouse_scalar::Number;
use boathouse_scalar::arithmetic::{Shape, shape_of, too_large};
use datafusion::common::ScalarValue;

use super::cannot_call;
use crate::binder::call::Call;
use crate::binder::context::{Binder, Typed};
use crate::binder::routines::Routine;

/// No number has a digit this far from its point.
const MAX_DIGITS: i64 = 400;

pub fn bind(binder: &Binder<'_>, name: &str, args: Vec<Typed>) -> Result<Typed> {
    if args.get(1).is_some_and(|unit| unit.data_type.is_string()) {
        return binder.expand("CAST(date_trunc(b, CAST(a AS DATE)) AS DATE)", args);
    }
    let mut args = args.into_iter();
    let value = args.next().unwrap_or_else(Typed::null);
    let digits = args.next().map_or_else(|| Typed::literal(0_i64), Typed::folded);
    // As an integer the result could overflow, and `round(7) / 2` would be 3.
    let value = match value.data_type {
        DataType::Int8 | DataType::Int16 | DataType::Int32 => binder.coerce(value, &DataType::Float64)?,
        DataType::Int64 => binder.coerce(value, &DataType::Decimal128(20, 0))?,
        _ => value,
    };
    let returns = match (&value.data_type, shape_of(&value.data_type)) {
        (DataType::Decimal128(..), Some(shape)) => {
            let scale = match digits.expr.as_literal() {
                Some(ScalarValue::Int64(Some(digits))) => (*digits).clamp(0, shape.scale.max(0).into()) as i32,
                _ => shape.scale,
            };
            Shape { whole_digits: shape.whole_digits + 1, scale }.data_type()
        }
        (float, _) => Some(float.clone()).filter(DataType::is_floating),
    };
    let returns = returns.ok_or_else(|| cannot_call(name, std::slice::from_ref(&value)))?;
    Ok(binder.kernel(Routine::ROUND_DIGITS, returns).call([value, digits, Typed::literal(name)]))
}

#[derive(Clone, Copy)]
enum Direction {
    Nearest,
    /// The nearest, and the even one of two that are as near.
    Even,
    ToZero,
    Up,
    Down,
}

/// Takes a number, how many digits to keep after its point, and the function's name.
pub fn round(call: &Call<'_>) -> Result<ArrayRef> {
    let (values, digits) = (call.array(0)?, call.integers(1)?);
    let digits = |row| digits.get(row).map(|digits: i64| digits.clamp(-MAX_DIGITS, MAX_DIGITS) as i32);
    let direction = match call.constant_text(2)?.as_str() {
        "round" => Direction::Nearest,
        "bround" => Direction::Even,
        "trunc" => Direction::ToZero,
        "ceil" => Direction::Up,
        _ => Direction::Down,
    };
    if let (Some(decimals), &DataType::Decimal128(precision, scale)) =
        (values.as_primitive_opt::<Decimal128Type>(), call.returns)
    {
        let rounded = |(row, unscaled): (usize, Option<i128>)| {
            let Some((unscaled, digits)) = unscaled.zip(digits(row)) else { return Ok(None) };
            let number = round_number(Number::Finite { unscaled, scale: decimals.scale().into() }, digits, direction);
            number.to_decimal(precision, scale).map(Some).ok_or_else(|| too_large(call.returns))
        };
        let rounded: Decimal128Array = decimals.iter().enumerate().map(rounded).collect::<Result<_>>()?;
        return Ok(Arc::new(rounded.with_data_type(call.returns.clone())));
    }
    let doubles = arrow::compute::cast(&values, &DataType::Float64)?;
    let rounded = |(row, value): (usize, Option<f64>)| Some(round_double(value?, digits(row)?, direction));
    let rounded: ArrayRef =
        Arc::new(doubles.as_primitive::<Float64Type>().iter().enumerate().map(rounded).collect::<Float64Array>());
    boathouse_scalar::cast(&rounded, call.returns, call.time_zone).map_err(|_| too_large(call.returns))
}

fn round_number(number: Number, digits: i32, direction: Direction) -> Number {
    if !matches!(number, Number::Finite { scale, .. } if scale > digits) {
        return number;
    }
    let at_digits = |unscaled: i128| Number::Finite { unscaled, scale: digits };
    let cut = number.truncated(digits).unwrap_or(0);
    at_digits(match direction {
        Direction::Nearest => number.rounded(digits).unwrap_or(0),
        Direction::Even => {
            let tenths = number
                .truncated(digits + 1)
                .filter(|tenths| number.compare(Number::Finite { unscaled: *tenths, scale: digits + 1 }).is_eq());
            if tenths.is_some_and(|tenths| tenths.abs() % 10 == 5) && cut % 2 == 0 {
                cut
            } else {
                number.rounded(digits).unwrap_or(0)
            }
        }
        Direction::ToZero => cut,
        Direction::Up => cut + i128::from(number.compare(at_digits(cut)).is_gt()),
        Direction::Down => cut - i128::from(number.compare(at_digits(cut)).is_lt()),
    })
}

fn round_double(value: f64, digits: i32, direction: Direction) -> f64 {
    match direction {
        Direction::Up => value.ceil(),
        Direction::Down => value.floor(),
        Direction::ToZero if digits == 0 => value.trunc(),
        Direction::Nearest if digits == 0 => value.round(),
        // By the digits that it prints with, as in Spark. Multiplying by a power of ten would change them.
        _ => round_number(Number::of_float(value), digits, direction).to_double().copysign(value),
    }
}
