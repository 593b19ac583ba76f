//! Converts one primitive to a SQL type. `None` means that it cannot be done.

use arrow::array::timezone::Tz;
use arrow::compute::kernels::cast_utils::{Parser, string_to_datetime};
use arrow::datatypes::{Date32Type, Time64MicrosecondType};
use chrono::{DateTime, NaiveDateTime, Offset, TimeDelta, TimeZone, Utc};

use crate::number::Number;
use crate::value::Value;

const NANOS_PER_SECOND: i128 = 1_000_000_000;
const NANOS_PER_DAY: i128 = 86_400 * NANOS_PER_SECOND;

/// An implicit cast converts only within one of these.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Null,
    Boolean,
    Number,
    /// Dates and timestamps.
    Moment,
    Time,
    String,
    Binary,
    Object,
    Array,
}

impl Kind {
    pub fn of(value: Value<'_>) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Boolean(_) => Self::Boolean,
            Value::Integer(_) | Value::Decimal { .. } | Value::Float(_) | Value::Double(_) => Self::Number,
            Value::Date { .. } | Value::Timestamp { .. } => Self::Moment,
            Value::Time { .. } => Self::Time,
            // SQL sees a UUID column as a string too.
            Value::String(_) | Value::Uuid(_) => Self::String,
            Value::Binary(_) => Self::Binary,
            Value::Object(_) => Self::Object,
            Value::Array(_) => Self::Array,
        }
    }
}

pub fn boolean(value: Value<'_>) -> Option<bool> {
    match value {
        Value::Boolean(value) => Some(value),
        Value::String(text) => match text.trim().to_ascii_lowercase().as_str() {
            "true" | "t" | "yes" | "y" | "1" => Some(true),
            "false" | "f" | "no" | "n" | "0" => Some(false),
            _ => None,
        },
        other => Number::of(other).map(|number| number.compare(Number::whole(0)).is_ne()),
    }
}

#[inline]
fn number(value: Value<'_>) -> Option<Number> {
    match value {
        Value::Boolean(value) => Some(Number::whole(value)),
        Value::String(text) => Number::parse(text.trim()),
        other => Number::of(other),
    }
}

/// A fraction is cut off, but a string must be a whole number.
#[inline]
pub fn integer(value: Value<'_>) -> Option<i128> {
    match value {
        Value::Integer(value) => Some(value.into()),
        Value::String(text) => text.trim().parse().ok(),
        Value::Float(value) => value.is_finite().then_some(value as i128),
        Value::Double(value) => value.is_finite().then_some(value as i128),
        other => number(other)?.truncated(),
    }
}

#[inline]
pub fn decimal(value: Value<'_>, precision: u8, scale: i8) -> Option<i128> {
    let unscaled = number(value)?.rounded(scale.into())?;
    (unscaled.unsigned_abs() < 10_u128.pow(precision.into())).then_some(unscaled)
}

#[inline]
pub fn double(value: Value<'_>) -> Option<f64> {
    match value {
        Value::Double(value) => Some(value),
        Value::Float(value) => Some(value.into()),
        Value::Integer(value) => Some(value as f64),
        Value::String(text) => text.trim().parse().ok(),
        other => number(other).map(Number::to_double),
    }
}

pub fn float(value: Value<'_>) -> Option<f32> {
    let wide = double(value)?;
    Some(wide as f32).filter(|narrow| narrow.is_finite() || !wide.is_finite())
}

pub fn binary(value: Value<'_>) -> Option<&[u8]> {
    match value {
        Value::Binary(bytes) => Some(bytes),
        Value::String(text) => Some(text.as_bytes()),
        _ => None,
    }
}

pub fn time(value: Value<'_>) -> Option<i64> {
    match value {
        Value::Time { micros } => Some(micros),
        Value::String(text) if text.contains(':') => Time64MicrosecondType::parse(text.trim()),
        _ => None,
    }
}

pub fn date(value: Value<'_>, zone: Tz) -> Option<i32> {
    match value {
        Value::Date { days } => Some(days),
        Value::String(text) => Date32Type::parse(text.trim()),
        Value::Timestamp { .. } => timestamp_nanos(value, false, zone)?.div_euclid(NANOS_PER_DAY).try_into().ok(),
        _ => None,
    }
}

/// An instant if `is_zoned`, else a wall-clock time. `zone` converts between the two. A number counts seconds.
pub fn timestamp_nanos(value: Value<'_>, is_zoned: bool, zone: Tz) -> Option<i128> {
    let (nanos, is_utc) = match value {
        Value::Timestamp { nanos, is_utc } => (nanos, is_utc),
        Value::Date { days } => (i128::from(days) * NANOS_PER_DAY, false),
        Value::String(text) if is_zoned => (nanos_of(&string_to_datetime(&zone, text.trim()).ok()?), true),
        Value::String(text) => (nanos_of(&string_to_datetime(&Utc, text.trim()).ok()?), false),
        other => (Number::of(other)?.rounded(9)?, true),
    };
    let offset = match (is_utc, is_zoned) {
        (true, false) => zone.offset_from_utc_datetime(&clock(nanos)?).fix().local_minus_utc(),
        (false, true) => {
            let local = clock(nanos)?;
            // A time that the clocks skipped takes the offset from before they did.
            let before = || Some(zone.offset_from_utc_datetime(&local.checked_sub_signed(TimeDelta::days(1))?));
            -zone.offset_from_local_datetime(&local).earliest().or_else(before)?.fix().local_minus_utc()
        }
        _ => 0,
    };
    Some(nanos + i128::from(offset) * NANOS_PER_SECOND)
}

fn nanos_of(moment: &DateTime<impl TimeZone>) -> i128 {
    i128::from(moment.timestamp()) * NANOS_PER_SECOND + i128::from(moment.timestamp_subsec_nanos())
}

fn clock(nanos: i128) -> Option<NaiveDateTime> {
    Some(DateTime::from_timestamp(nanos.div_euclid(NANOS_PER_SECOND).try_into().ok()?, 0)?.naive_utc())
}
