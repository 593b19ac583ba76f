//! Spark's functions on numbers, their bits and their digits.

use arrow::array::{ArrayRef, Float64Array, Int8Array, Int64Array, StringViewArray};
use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use boathouse_scalar::{Number, numbers_of};

use crate::binder::call::Call;
use crate::binder::context::{Binder, Typed};
use crate::binder::routines::Routine;

/// No number has more digits after its point that are not zeros.
const MAX_FRACTION_DIGITS: i64 = 400;

pub fn bind(binder: &Binder<'_>, name: &str, args: Vec<Typed>) -> Result<Typed> {
    let are_all = |test: fn(&DataType) -> bool| args.iter().all(|arg| test(&arg.data_type));
    match name {
        "div" if are_all(DataType::is_integer) => binder.expand("CAST(a AS BIGINT) / b", args),
        // A quotient is rounded, so the remainder comes off first.
        "div" if are_all(|it| !it.is_floating()) => binder.expand("CAST((a - a % b) / b AS BIGINT)", args),
        "div" => Err(Error::invalid("DIV takes integers and decimals. For floats, write trunc(a / b).")),
        "try_divide" if are_all(DataType::is_integer) => binder.attempt("CAST(a AS DOUBLE) / nullif(b, 0)", args),
        "try_divide" => binder.attempt("a / nullif(b, 0)", args),
        "uniform" if are_all(DataType::is_integer) => {
            binder.expand("a + CAST(floor((b - a) * random()) AS BIGINT)", args)
        }
        "uniform" => binder.expand("a + (b - a) * random()", args),
        _ => {
            let digits = binder.copyable(args[1].clone())?;
            let rounded = binder.call("bround", vec![args[0].clone(), digits.clone()])?;
            Ok(binder.kernel(Routine::GROUP_DIGITS, DataType::Utf8View).call([rounded, digits]))
        }
    }
}

pub fn log_one_plus(call: &Call<'_>) -> Result<ArrayRef> {
    let values = call.doubles(0)?;
    call.map_rows::<_, _, Float64Array>(
        |row| values.get(row),
        |value| match value {
            ..=-1.0 => Err(Error::invalid(format!("1 + {value} has no logarithm"))),
            _ => Ok(Some(value.ln_1p())),
        },
    )
}

/// NULL for bounds or a count that make no buckets.
pub fn width_bucket(call: &Call<'_>) -> Result<ArrayRef> {
    let (values, starts, ends, counts) = (call.doubles(0)?, call.doubles(1)?, call.doubles(2)?, call.integers(3)?);
    let get = |row| Some((values.get(row)?, starts.get(row)?, ends.get(row)?, counts.get(row)?));
    call.map_rows::<_, _, Int64Array>(get, |(value, start, end, count)| {
        if !(1..i64::MAX).contains(&count) || value.is_nan() || start == end || !start.is_finite() || !end.is_finite() {
            return Ok(None);
        }
        let (value, start, end) = if start < end { (value, start, end) } else { (-value, -start, -end) };
        let place = match count as f64 * (value - start) / (end - start) {
            place if place.is_finite() && (end - start).is_finite() => place,
            _ => (value / 2.0 - start / 2.0) / (end / 2.0 - start / 2.0) * count as f64,
        };
        Ok(Some(if value < start {
            0
        } else if value >= end {
            count + 1
        } else {
            (place as i64).min(count - 1) + 1
        }))
    })
}

fn bit_width(call: &Call<'_>) -> Result<i64> {
    Ok(8 * call.datum(0)?.get().0.data_type().primitive_width().unwrap_or(8) as i64)
}

pub fn get_bit(call: &Call<'_>) -> Result<ArrayRef> {
    let (values, places, width) = (call.integers(0)?, call.integers(1)?, bit_width(call)?);
    call.map_rows::<_, _, Int8Array>(
        |row| values.get(row).zip(places.get(row)),
        |(value, place)| match (0..width).contains(&place) {
            true => Ok(Some((value >> place & 1) as i8)),
            false => Err(Error::invalid(format!("an integer of {width} bits has no bit {place}"))),
        },
    )
}

/// Anything narrower than a BIGINT is shifted as an INT.
pub fn shift_unsigned(call: &Call<'_>) -> Result<ArrayRef> {
    let (values, counts, is_wide) = (call.integers(0)?, call.integers(1)?, bit_width(call)? == 64);
    call.map_rows::<_, _, Int64Array>(
        |row| values.get(row).zip(counts.get(row)),
        |(value, count)| {
            Ok(Some(if is_wide {
                (value as u64).wrapping_shr(count as u32) as i64
            } else {
                ((value as u32).wrapping_shr(count as u32) as i32).into()
            }))
        },
    )
}

/// Numbers have 64 bits, and the result has a sign only if its base is negative.
pub fn convert_base(call: &Call<'_>) -> Result<ArrayRef> {
    let (texts, sources, targets) = (call.texts(0)?, call.integers(1)?, call.integers(2)?);
    let get = |row| Some((texts.get(row)?.trim(), sources.get(row)?, targets.get(row)?));
    call.map_rows::<_, _, StringViewArray>(get, |(text, from, to)| {
        if !(2..=36).contains(&from) || !(2..=36).contains(&to.unsigned_abs()) || text.is_empty() {
            return Ok(None);
        }
        let digits = text.strip_prefix('-').unwrap_or(text);
        let size = u64::from_str_radix(digits, from as u32)
            .map_err(|_| Error::invalid(format!("'{text}' is no number of 64 bits in base {from}")))?;
        let bits = if digits.len() < text.len() { size.wrapping_neg() } else { size };
        let (sign, size) = if to < 0 && (bits as i64) < 0 { ("-", bits.wrapping_neg()) } else { ("", bits) };
        let base = to.unsigned_abs();
        let rests = std::iter::successors(Some(size), |rest| Some(rest / base).filter(|rest| *rest > 0));
        let reversed: Vec<_> = rests.filter_map(|rest| char::from_digit((rest % base) as u32, base as u32)).collect();
        Ok(Some(sign.chars().chain(reversed.into_iter().rev()).collect::<String>().to_uppercase()))
    })
}

/// Takes a rounded number, and how many digits to show after its point.
pub fn group_digits(call: &Call<'_>) -> Result<ArrayRef> {
    let (numbers, counts) = (numbers_of(&call.array(0)?)?, call.integers(1)?);
    call.map_rows::<_, _, StringViewArray>(
        |row| numbers[row].zip(counts.get(row).filter(|count| *count >= 0)),
        |(number, count)| {
            let Number::Finite { unscaled, scale } = number else {
                return Ok(Some(number.to_double().to_string().replace("inf", "Infinity")));
            };
            let (count, fraction_length) = (count.min(MAX_FRACTION_DIGITS) as usize, scale.max(0) as usize);
            let trailing_zeros = if unscaled == 0 { 0 } else { (-scale).max(0) as usize };
            let digits =
                format!("{:0>1$}{2}", unscaled.unsigned_abs(), fraction_length + 1, "0".repeat(trailing_zeros));
            let (whole, fraction) = digits.split_at(digits.len() - fraction_length);
            let groups: Vec<_> = whole.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
            let (sign, point) = (if unscaled < 0 { "-" } else { "" }, if count > 0 { "." } else { "" });
            Ok(Some(format!("{sign}{}{point}{fraction:0<count$.count$}", groups.join(","))))
        },
    )
}
