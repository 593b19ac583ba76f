//! Converts scalar values to a column's type, and refuses those that a CAST would change without a word.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{cast, filter};
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Type;
use boathouse_scalar::time::{NANOS_PER_DAY, Zone, from_ticks, has_digits_past, nanos_per_tick, ticks_of};
use boathouse_scalar::{can_cast, text, try_cast};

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
    (is_same_family || source.is_string()) && can_cast(source, &target.to_arrow())
}

/// `to` is the Arrow type of `target`. Digits beyond a declared scale or precision are rounded or cut, as in any SQL.
pub(super) fn convert(values: &ArrayRef, target: &Type, to: &DataType, time_zone: &str) -> Result<ArrayRef> {
    let source = values.data_type();
    let converted = try_cast(values, to, time_zone)?;
    if converted.null_count() > values.null_count() {
        return Err(Error::invalid(match source {
            _ if source.is_string() => "the text is no such value",
            _ if source.is_binary() && to.is_string() => "it is not UTF-8",
            _ => "it is out of range",
        }));
    }
    match target {
        Type::Time(digits) | Type::Timestamp(digits) | Type::TimestampTz(digits) => {
            return cut_to_digits(converted, *digits);
        }
        _ if source == to => {}
        Type::Float | Type::Double if source.is_string() || *source == DataType::Float64 => {
            check_underflow(values, &converted)?;
        }
        Type::Boolean if source.is_numeric() => check_unchanged(values, &converted, "only 0 and 1 do")?,
        _ if to.is_integer() && source.is_numeric() && !source.is_integer() => {
            check_unchanged(values, &converted, "its fraction would be lost. Write round() or a CAST")?;
        }
        _ => {}
    }
    Ok(converted)
}

/// Refuses the digits of a client's times that the column would drop. A TIME may have fewer than it was created with,
/// since not every format stores microseconds.
pub(super) fn check_digits(values: &ArrayRef, target: &Type, time_zone: &str) -> Result<()> {
    let digits = match *target {
        Type::Date => return check_midnights(values, time_zone),
        Type::Time(digits) | Type::Timestamp(digits) | Type::TimestampTz(digits) => digits,
        _ => return Ok(()),
    };
    let has_more = if values.data_type().is_string() {
        let texts = cast(values, &DataType::Utf8View)?;
        texts.as_string_view().iter().flatten().any(|text| has_digits_past(text, digits.into()))
    } else {
        let step = ticks_per_digit(values.data_type(), digits);
        step > 1 && ticks_of(values)?.iter().flatten().any(|tick| tick % step != 0)
    };
    if has_more {
        let lost = if digits == 6 { "its nanoseconds" } else { "the others" };
        let other_type = if matches!(target, Type::Time(_)) { "text" } else { "a TIMESTAMP with up to 9 digits" };
        return Err(Error::invalid(format!(
            "the column keeps {digits} digits of a second, and {lost} would be lost. Round it first, or create the \
             column as {other_type}"
        )));
    }
    Ok(())
}

fn check_midnights(values: &ArrayRef, time_zone: &str) -> Result<()> {
    let has_time_of_day = match values.data_type() {
        DataType::Timestamp(unit, _) => {
            let wall_clock = try_cast(values, &DataType::Timestamp(*unit, None), time_zone)?;
            let ticks_per_day = (NANOS_PER_DAY / nanos_per_tick(values.data_type())) as i64;
            ticks_of(&wall_clock)?.iter().flatten().any(|tick| tick % ticks_per_day != 0)
        }
        // The date is stored as it is written, so the instant must be the start of that very day.
        string if string.is_string() => {
            let (texts, zone): (_, Zone) = (cast(values, &DataType::Utf8View)?, time_zone.parse()?);
            let is_later = |it| {
                Some(text::timestamp(it, true, zone)? != zone.instant(i128::from(text::date(it)?) * NANOS_PER_DAY)?)
            };
            texts
                .as_string_view()
                .iter()
                .flatten()
                .any(|it| it.len() > "2025-03-01".len() && is_later(it) == Some(true))
        }
        _ => false,
    };
    if has_time_of_day {
        return Err(Error::invalid(
            "its time of day would be lost. Convert it to a date, or SET time_zone if it is midnight in another zone",
        ));
    }
    Ok(())
}

/// How many ticks the last of `digits` digits after the point stands for.
fn ticks_per_digit(data_type: &DataType, digits: u8) -> i64 {
    (10_i128.pow(9_u32.saturating_sub(digits.into())) / nanos_per_tick(data_type)) as i64
}

fn check_underflow(values: &ArrayRef, converted: &ArrayRef) -> Result<()> {
    let converted = cast(converted, &DataType::Float64)?;
    let is_zero = BooleanArray::from_unary(converted.as_primitive::<Float64Type>(), |number| number == 0.0);
    let texts = cast(&filter(values, &is_zero)?, &DataType::Utf8View)?;
    if !texts.as_string_view().iter().flatten().all(text::is_zero) {
        return Err(Error::invalid("it is too small, and would become 0"));
    }
    Ok(())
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

fn cut_to_digits(values: ArrayRef, digits: u8) -> Result<ArrayRef> {
    let step = ticks_per_digit(values.data_type(), digits);
    if step <= 1 {
        return Ok(values);
    }
    let cut = ticks_of(&values)?.unary::<_, Int64Type>(|tick| tick.saturating_sub(tick.rem_euclid(step)));
    from_ticks(cut, values.data_type())
}
