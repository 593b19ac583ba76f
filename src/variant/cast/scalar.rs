//! Converts one primitive to a SQL type. `None` means that it cannot be done.

use std::cmp::Ordering;

use boathouse_scalar::time::{self, NANOS_PER_DAY, Zone};
use boathouse_scalar::{Number, text};

use crate::value::Value;

pub fn boolean(value: Value<'_>) -> Option<bool> {
    match value {
        Value::Boolean(value) => Some(value),
        Value::String(text) => text::boolean(text),
        other => other.number().map(|number| number.compare(Number::whole(0)).is_ne()),
    }
}

/// The value as a number, and how it compares with that number: `Equal` unless it is text of over 38 digits.
#[inline]
fn number(value: Value<'_>) -> Option<(Number, Ordering)> {
    match value {
        Value::Boolean(value) => Some((Number::whole(value), Ordering::Equal)),
        Value::String(text) => Number::parse_with_rest(text::trimmed(text)),
        other => Some((other.number()?, Ordering::Equal)),
    }
}

/// Orders the value, read as a number, against `other`.
#[inline]
pub fn compare(value: Value<'_>, other: Number) -> Option<Ordering> {
    number(value).map(|(own, rest)| own.compare(other).then(rest))
}

/// A fraction is cut off, but a string must be a whole number.
#[inline]
pub fn integer(value: Value<'_>) -> Option<i128> {
    match value {
        Value::Integer(value) => Some(value.into()),
        Value::String(text) => text::integer(text),
        Value::Float(value) => value.is_finite().then_some(value as i128),
        Value::Double(value) => value.is_finite().then_some(value as i128),
        other => number(other)?.0.truncated(0),
    }
}

#[inline]
pub fn decimal(value: Value<'_>, precision: u8, scale: i8) -> Option<i128> {
    number(value)?.0.to_decimal(precision, scale)
}

#[inline]
pub fn double(value: Value<'_>) -> Option<f64> {
    match value {
        Value::Double(value) => Some(value),
        Value::Float(value) => Some(value.into()),
        Value::Integer(value) => Some(value as f64),
        Value::String(text) => text::float(text),
        other => Some(number(other)?.0.to_double()),
    }
}

pub fn float(value: Value<'_>) -> Option<f32> {
    let wide = double(value)?;
    Some(wide as f32).filter(|narrow| narrow.is_finite() || !wide.is_finite())
}

pub fn is_zero(value: Value<'_>) -> bool {
    match value {
        Value::String(text) => text::is_zero(text),
        other => double(other) == Some(0.0),
    }
}

pub fn binary(value: Value<'_>) -> Option<&[u8]> {
    match value {
        Value::Binary(bytes) => Some(bytes),
        Value::String(text) => Some(text.as_bytes()),
        _ => None,
    }
}

pub fn time_nanos(value: Value<'_>) -> Option<i128> {
    match value {
        Value::Time { micros } => Some(i128::from(micros) * 1000),
        Value::String(text) => text::time(text),
        _ => None,
    }
}

pub fn date(value: Value<'_>, zone: Zone) -> Option<i32> {
    match value {
        Value::Date { days } => Some(days),
        Value::String(text) => text::date(text),
        Value::Timestamp { .. } => timestamp_nanos(value, false, zone)?.div_euclid(NANOS_PER_DAY).try_into().ok(),
        _ => None,
    }
}

/// An instant if `is_zoned`, else a wall-clock time. `zone` converts between the two. A number counts seconds.
pub fn timestamp_nanos(value: Value<'_>, is_zoned: bool, zone: Zone) -> Option<i128> {
    match value {
        Value::Timestamp { nanos, is_utc } => zone.convert(nanos, is_utc, is_zoned),
        Value::Date { days } => zone.convert(i128::from(days) * NANOS_PER_DAY, false, is_zoned),
        Value::String(text) => text::timestamp(text, is_zoned, zone),
        other => zone.convert(time::from_epoch_seconds(other.number()?)?, true, is_zoned),
    }
}
