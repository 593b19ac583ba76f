//! Converts scalar values to a column's type, and refuses those that Arrow's cast would change without a word.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{CastOptions, can_cast_types, cast, cast_with_options};
use arrow::datatypes::{DataType, Float64Type, Int64Type, TimeUnit};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Type, UTC};
use chrono::{DateTime, Offset, TimeZone};

/// Whether a column of type `target` takes scalars of type `source` at all.
pub(super) fn accepts(source: &DataType, target: &Type) -> bool {
    use DataType as D;
    let is_number = source.is_numeric() || *source == D::Boolean;
    let is_date = matches!(source, D::Date32 | D::Date64 | D::Timestamp(..));
    let is_bytes = matches!(source, D::Binary | D::LargeBinary | D::BinaryView | D::FixedSizeBinary(_));
    let is_same_family = match target {
        Type::Date | Type::Timestamp(_) | Type::TimestampTz(_) => is_date,
        Type::Time(_) => matches!(source, D::Time32(_) | D::Time64(_)),
        Type::Binary | Type::Fixed(_) => is_bytes,
        Type::String | Type::Varchar(_) | Type::Char(_) | Type::Uuid => !source.is_nested(),
        Type::Variant | Type::Array(_) | Type::Map { .. } | Type::Struct(_) => return false,
        _ => is_number,
    };
    (is_same_family || is_text(source)) && can_cast_types(source, &target.to_arrow())
}

fn is_text(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View)
}

/// `to` is the Arrow type of `target`. Digits beyond a declared scale or precision are rounded or cut, as in any SQL.
pub(super) fn convert(values: &ArrayRef, target: &Type, to: &DataType, time_zone: &str) -> Result<ArrayRef> {
    let source = values.data_type();
    let converted = match (target, to) {
        _ if source == to => values.clone(),
        (Type::TimestampTz(_), DataType::Timestamp(unit, _)) => {
            let local = if source_zone(values).is_some() { values.clone() } else { wall_clock(values, *unit)? };
            let zoned = strict(&floor_to_unit(&local, *unit)?, &DataType::Timestamp(*unit, Some(time_zone.into())))?;
            strict(&zoned, &DataType::Timestamp(*unit, Some(UTC.into())))?
        }
        (Type::Timestamp(_), DataType::Timestamp(unit, _)) => {
            strict(&floor_to_unit(&in_local_time(values, time_zone)?, *unit)?, to)?
        }
        (Type::Date, _) => strict(&in_local_time(values, time_zone)?, to)?,
        // Arrow divides by a power of ten, which can miss the nearest float.
        (Type::Float | Type::Double, _) if source.is_decimal() => strict(&cast(values, &DataType::Utf8)?, to)?,
        _ => strict(values, to)?,
    };
    match target {
        Type::Time(digits) | Type::Timestamp(digits) | Type::TimestampTz(digits) => {
            return cut_to_digits(converted, *digits);
        }
        _ if source == to => {}
        Type::Boolean if source.is_numeric() => check_unchanged(values, &converted, "only 0 and 1 do")?,
        _ if to.is_integer() && source.is_numeric() && !source.is_integer() => {
            check_unchanged(values, &converted, "its fraction would be lost. Write round() or a CAST")?;
        }
        Type::Float | Type::Double => check_still_finite(values, &converted)?,
        _ => {}
    }
    Ok(converted)
}

/// Refuses nanoseconds that a microsecond column would drop.
pub(super) fn check_microseconds(values: &ArrayRef, to: &DataType) -> Result<()> {
    if unit_of(values.data_type()) != Some(TimeUnit::Nanosecond) || unit_of(to) != Some(TimeUnit::Microsecond) {
        return Ok(());
    }
    if ticks(values)?.iter().flatten().any(|nanoseconds| nanoseconds % 1000 != 0) {
        return Err(Error::invalid("its nanoseconds would be lost. Round it to microseconds first"));
    }
    Ok(())
}

fn strict(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    cast_with_options(values, to, &CastOptions { safe: false, ..CastOptions::default() }).map_err(|_| {
        Error::invalid(if is_text(values.data_type()) { "the text is no such value" } else { "it is out of range" })
    })
}

fn check_unchanged(values: &ArrayRef, converted: &ArrayRef, cause: &str) -> Result<()> {
    let back = cast(converted, values.data_type())?;
    let changed = if values.data_type().is_floating() {
        // Arrow's comparison would tell -0.0 from 0.0.
        let (before, after) = (cast(values, &DataType::Float64)?, cast(&back, &DataType::Float64)?);
        before.as_primitive::<Float64Type>().iter().ne(after.as_primitive::<Float64Type>())
    } else {
        distinct(values, &back)?.true_count() > 0
    };
    if changed { Err(Error::invalid(cause)) } else { Ok(()) }
}

fn check_still_finite(values: &ArrayRef, converted: &ArrayRef) -> Result<()> {
    let doubles = cast(converted, &DataType::Float64)?;
    for (row, double) in doubles.as_primitive::<Float64Type>().iter().enumerate() {
        if double.is_some_and(f64::is_infinite)
            && !arrow::util::display::array_value_to_string(values, row)?.to_ascii_lowercase().contains("inf")
        {
            return Err(Error::invalid("it is out of range"));
        }
    }
    Ok(())
}

fn unit_of(data_type: &DataType) -> Option<TimeUnit> {
    match data_type {
        DataType::Timestamp(unit, _) | DataType::Time64(unit) => Some(*unit),
        _ => None,
    }
}

fn digits_of(unit: TimeUnit) -> u8 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}

fn ticks(values: &ArrayRef) -> Result<Int64Array> {
    Ok(cast(values, &DataType::Int64)?.as_primitive().clone())
}

fn source_zone(values: &ArrayRef) -> Option<&str> {
    match values.data_type() {
        DataType::Timestamp(_, zone) => zone.as_deref(),
        _ => None,
    }
}

/// Dates become timestamps without a zone. Text stays, since it may carry an offset of its own.
fn wall_clock(values: &ArrayRef, unit: TimeUnit) -> Result<ArrayRef> {
    match values.data_type() {
        DataType::Date32 | DataType::Date64 => strict(values, &DataType::Timestamp(unit, None)),
        _ => Ok(values.clone()),
    }
}

/// Arrow's cast divides toward zero, which would move times before 1970 forward.
fn floor_to_unit(values: &ArrayRef, unit: TimeUnit) -> Result<ArrayRef> {
    cut_to_digits(values.clone(), digits_of(unit))
}

fn cut_to_digits(values: ArrayRef, digits: u8) -> Result<ArrayRef> {
    let extra_digits = unit_of(values.data_type()).map_or(0, |unit| digits_of(unit).saturating_sub(digits));
    if extra_digits == 0 {
        return Ok(values);
    }
    let step = 10_i64.pow(extra_digits.into());
    let cut = ticks(&values)?.unary::<_, Int64Type>(|tick| tick.saturating_sub(tick.rem_euclid(step)));
    Ok(cast(&cut, values.data_type())?)
}

/// What a clock in `time_zone` shows at each instant. Values without a zone are left as they are.
fn in_local_time(values: &ArrayRef, time_zone: &str) -> Result<ArrayRef> {
    let DataType::Timestamp(unit, Some(_)) = values.data_type() else { return Ok(values.clone()) };
    let zone: Tz = time_zone.parse()?;
    let per_second = 10_i64.pow(digits_of(*unit).into());
    let local = ticks(values)?.try_unary::<_, Int64Type, _>(|tick| {
        DateTime::from_timestamp(tick.div_euclid(per_second), 0)
            .map(|instant| zone.offset_from_utc_datetime(&instant.naive_utc()).fix().local_minus_utc())
            .and_then(|offset| tick.checked_add(i64::from(offset) * per_second))
            .ok_or_else(|| Error::invalid("it is out of range"))
    })?;
    Ok(cast(&(Arc::new(local) as ArrayRef), &DataType::Timestamp(*unit, None))?)
}
