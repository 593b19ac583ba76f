//! Roots, powers and logarithms. They take and give a DOUBLE, whatever the type of the number.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::compute::{binary, try_binary};
use arrow::datatypes::{DataType, Float64Type};
use boathouse_base::error::{Error, Result};

use super::exactly;
use crate::binder::call::Call;
use crate::binder::context::{Binder, Typed};
use crate::binder::routines::Routine;

pub fn bind(binder: &Binder<'_>, name: &str, mut args: Vec<Typed>) -> Result<Typed> {
    let routine = match name {
        "pi" => return Ok(Typed::literal(std::f64::consts::PI)),
        "nanvl" => {
            let [value, otherwise] = exactly(name, args)?;
            let value = binder.copyable(value)?;
            return binder.if_else([binder.call("isnan", vec![value.clone()])?, otherwise, value]);
        }
        "acosh" => Routine::INVERSE_COSH,
        "asinh" => Routine::INVERSE_SINH,
        "sqrt" => Routine::SQUARE_ROOT,
        "power" => Routine::RAISE,
        _ => Routine::LOGARITHM,
    };
    if routine == Routine::LOGARITHM && args.len() == 1 {
        let base = match name {
            "ln" => std::f64::consts::E,
            "log2" => 2.0,
            _ => 10.0,
        };
        args.insert(0, Typed::literal(base));
    }
    Ok(binder.kernel(routine, DataType::Float64).call(args))
}

fn doubles(call: &Call<'_>, index: usize) -> Result<Float64Array> {
    Ok(call.array(index)?.as_primitive().clone())
}

/// NaN for a negative number, as in Spark.
pub fn square_roots(call: &Call<'_>) -> Result<ArrayRef> {
    Ok(Arc::new(doubles(call, 0)?.unary::<_, Float64Type>(f64::sqrt)))
}

pub fn inverse_cosh(call: &Call<'_>) -> Result<ArrayRef> {
    Ok(Arc::new(doubles(call, 0)?.unary::<_, Float64Type>(|value| without_overflow(value, f64::acosh))))
}

pub fn inverse_sinh(call: &Call<'_>) -> Result<ArrayRef> {
    let inverse = |value: f64| without_overflow(value.abs(), f64::asinh).copysign(value);
    Ok(Arc::new(doubles(call, 0)?.unary::<_, Float64Type>(inverse)))
}

/// Rust's `acosh` and `asinh` overflow on the way for large values, where both are `ln(2x)`.
fn without_overflow(value: f64, inverse: fn(f64) -> f64) -> f64 {
    if value > 1e150 { value.ln() + std::f64::consts::LN_2 } else { inverse(value) }
}

pub fn powers(call: &Call<'_>) -> Result<ArrayRef> {
    Ok(Arc::new(binary::<_, _, _, Float64Type>(&doubles(call, 0)?, &doubles(call, 1)?, f64::powf)?))
}

/// Takes the base first.
pub fn logarithms(call: &Call<'_>) -> Result<ArrayRef> {
    let logarithm = |base: f64, value: f64| match base {
        _ if value <= 0.0 => {
            Err(Error::invalid(format!("{value} has no logarithm. Write ln(nullif(x, 0)) for NULL at 0.")))
        }
        _ if base <= 0.0 || base == 1.0 => Err(Error::invalid(format!("{base} cannot be the base of a logarithm"))),
        std::f64::consts::E => Ok(value.ln()),
        2.0 => Ok(value.log2()),
        _ => Ok(value.log10() / base.log10()),
    };
    let (bases, values) = (doubles(call, 0)?, doubles(call, 1)?);
    Ok(Arc::new(try_binary::<_, _, _, Float64Type>(&bases, &values, |base, value| Ok(logarithm(base, value)?))?))
}
