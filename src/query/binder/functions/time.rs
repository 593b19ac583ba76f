//! The date and time functions, which work in microseconds and in the session's time zone.

use arrow::array::ArrayRef;
use arrow::compute::{max, min};
use arrow::datatypes::{DataType, TimeUnit};
use boathouse_base::error::{Error, Result};
use boathouse_scalar::arithmetic::Operator;
use boathouse_scalar::interval::INTERVAL;
use boathouse_scalar::time::{
    self, NANOS_PER_DAY, NANOS_PER_SECOND, Zone, from_ticks, is_instant, nanos_per_tick, ticks_of,
};
use boathouse_variant::CastMode;
use chrono::{Datelike, NaiveDate, NaiveTime, Weekday};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;

use super::{cannot_call, date_patterns};
use crate::binder::call::Call;
use crate::binder::context::{Binder, Typed};
use crate::binder::expr::TIMESTAMP;
use crate::binder::routines::Routine;

const TIME: DataType = DataType::Time64(TimeUnit::Microsecond);

/// One instant for the whole statement.
pub fn now(binder: &Binder<'_>, name: &str, _: Vec<Typed>) -> Result<Typed> {
    let now = Typed::literal(ScalarValue::TimestampMicrosecond(
        Some(binder.planner.now.timestamp_micros()),
        Some(binder.time_zone().into()),
    ));
    let shown = match name {
        "localtimestamp" => TIMESTAMP,
        "current_date" => DataType::Date32,
        "current_time" => TIME,
        _ => return Ok(now),
    };
    Ok(binder.coerce(now, &shown)?.folded())
}

pub fn part(binder: &Binder<'_>, name: &str, mut args: Vec<Typed>) -> Result<Typed> {
    let mut value = args.pop().unwrap_or_else(Typed::null);
    if value.data_type.is_string() || value.data_type.is_null() {
        value = binder.coerce(value, &TIMESTAMP)?;
    }
    match name {
        "date_part" => binder.extract(args.first().and_then(|it| it.as_text_or("hour")).unwrap_or("NULL"), value),
        "second" => binder.extract("whole_seconds", value),
        "weekofyear" => binder.extract("week", value),
        "dayofweek" => binder.arithmetic(binder.extract("dow", value)?, Operator::Add, Typed::literal(1_i32)),
        _ => binder.extract(name, value),
    }
}

pub fn bind(binder: &Binder<'_>, name: &str, args: Vec<Typed>) -> Result<Typed> {
    let date = |value: &Typed| binder.coerce(value.clone(), &DataType::Date32);
    match (name, &args[..]) {
        ("date_add", [start, days]) => binder.arithmetic(date(start)?, Operator::Add, days.clone()),
        ("date_sub", [start, days]) => binder.arithmetic(date(start)?, Operator::Subtract, days.clone()),
        ("datediff", [end, start]) => binder.arithmetic(date(end)?, Operator::Subtract, date(start)?),
        ("date_add" | "datediff", [unit, ..]) => {
            binder.in_units(name, unit.as_text_or("hour").unwrap_or("NULL"), args[1..].to_vec())
        }
        ("date_trunc", [unit, value]) => binder.truncate(unit.as_text_or("hour").unwrap_or("NULL"), value),
        ("date_bin", [stride, value, origin @ ..]) => {
            let value = binder.timestamp(value)?;
            let returns = value.data_type.clone();
            let start = Typed::literal(if returns == TIME { "00:00:00" } else { "1970-01-01T00:00:00Z" });
            let origin = binder.coerce(origin.first().cloned().unwrap_or(start), &returns)?;
            Ok(binder.kernel(Routine::BIN_TIME, returns).call([
                binder.coerce(stride.clone(), &INTERVAL)?,
                value,
                origin,
            ]))
        }
        _ => Err(cannot_call(name, &args)),
    }
}

/// The functions that turn text or numbers into times, and back.
pub fn convert(binder: &Binder<'_>, name: &str, mut args: Vec<Typed>) -> Result<Typed> {
    use DataType::{Date32, Int64};
    // For a parameter that is announced as a TIMESTAMP, JDBC would send a number as milliseconds.
    if let [value @ Typed { expr: Expr::Placeholder(_), .. }] = &mut args[..]
        && name.starts_with("to_timestamp")
    {
        *value = binder.coerce(value.clone(), if name == "to_timestamp" { &DataType::Utf8 } else { &Int64 })?;
    }
    let to = |value: &Typed, data_type: &DataType| binder.cast(value.clone(), data_type, CastMode::Strict);
    let parse = |text: &Typed, pattern: &Typed| match text.data_type {
        DataType::Timestamp(..) | Date32 => to(text, &TIMESTAMP),
        _ => binder.by_pattern(Routine::PARSE_TIME, TIMESTAMP, to(text, &DataType::Utf8)?, pattern),
    };
    let format = |value: Typed, pattern| binder.by_pattern(Routine::FORMAT_TIME, DataType::Utf8View, value, pattern);
    let zoned = binder.zoned_timestamp();
    let seconds = |value: &Typed| to(&binder.truncate("second", &to(value, &zoned)?)?, &Int64);
    match (name, &args[..]) {
        ("to_date", [value]) => to(value, &Date32),
        ("to_date", [text, pattern]) => to(&parse(text, pattern)?, &Date32),
        ("to_time", [value]) => to(value, &TIME),
        ("to_time", [text, pattern]) => to(&parse(text, pattern)?, &TIME),
        ("to_timestamp" | "to_local_time" | "from_unixtime", [value]) => to(value, &TIMESTAMP),
        ("to_timestamp", [text, pattern]) => parse(text, pattern),
        ("date_format", [value, pattern]) => format(binder.timestamp(value)?, pattern),
        ("from_unixtime", [seconds, pattern]) => format(to(seconds, &zoned)?, pattern),
        ("unix_timestamp", []) => seconds(&now(binder, "now", Vec::new())?),
        ("unix_timestamp", [value]) => seconds(value),
        ("unix_timestamp", [text, pattern]) => seconds(&parse(text, pattern)?),
        (_, [value]) => {
            let (unit, digits) = match name {
                "to_timestamp_seconds" => ("second", 0_i8),
                "to_timestamp_millis" => ("millisecond", 3),
                "to_timestamp_micros" => ("microsecond", 6),
                _ => ("microsecond", 9),
            };
            if value.data_type.is_signed_integer() && digits <= 6 {
                let args =
                    [binder.coerce(value.clone(), &Int64)?, Typed::literal(10_i64.pow(digits.unsigned_abs().into()))];
                return Ok(binder.kernel(Routine::FROM_EPOCH, zoned).call(args));
            }
            let in_seconds = Typed::literal(ScalarValue::Decimal128(Some(1), 10, digits));
            let value = match value.data_type.is_numeric() {
                true => binder.arithmetic(value.clone(), Operator::Multiply, in_seconds)?,
                false => value.clone(),
            };
            binder.truncate(unit, &to(&value, &zoned)?)
        }
        _ => Err(cannot_call(name, &args)),
    }
}

impl Binder<'_> {
    /// `value` as a timestamp in microseconds, with a zone if it has one. A time stays one.
    pub(super) fn timestamp(&self, value: &Typed) -> Result<Typed> {
        let data_type = match value.data_type {
            DataType::Timestamp(_, Some(_)) => self.zoned_timestamp(),
            DataType::Time32(_) | DataType::Time64(_) => TIME,
            _ => TIMESTAMP,
        };
        self.coerce(value.clone(), &data_type)
    }

    fn by_pattern(&self, routine: Routine, returns: DataType, value: Typed, pattern: &Typed) -> Result<Typed> {
        pattern.as_text().map(date_patterns::compile).transpose()?;
        Ok(self.kernel(routine, returns).call([value, self.coerce(pattern.clone(), &DataType::Utf8)?]))
    }

    fn truncate(&self, unit: &str, value: &Typed) -> Result<Typed> {
        let (unit, value) = (unit.to_ascii_lowercase(), self.timestamp(value)?);
        if matches!(truncation(&unit)?, Truncation::Date(_)) && value.data_type == TIME {
            return Err(Error::invalid(format!("TIME has no {unit}")));
        }
        Ok(self.kernel(Routine::TRUNCATE_TIME, value.data_type.clone()).call([value, Typed::literal(unit)]))
    }
}

enum Truncation {
    Nanos(i128),
    Date(fn(NaiveDate) -> Option<NaiveDate>),
}

/// A unit from `0` to `9` keeps that many digits of a second, for a cast to TIMESTAMP(3) or the like.
fn truncation(unit: &str) -> Result<Truncation> {
    Ok(match unit {
        "year" | "yyyy" | "yy" => Truncation::Date(|date| date.with_ordinal(1)),
        "quarter" => Truncation::Date(|date| date.with_day(1)?.with_month0(date.month0() / 3 * 3)),
        "month" | "mon" | "mm" => Truncation::Date(|date| date.with_day(1)),
        "week" => Truncation::Date(|date| date.week(Weekday::Mon).checked_first_day()),
        "day" | "dd" => Truncation::Date(Some),
        "hour" => Truncation::Nanos(3600 * NANOS_PER_SECOND),
        "minute" => Truncation::Nanos(60 * NANOS_PER_SECOND),
        "second" => Truncation::Nanos(NANOS_PER_SECOND),
        "millisecond" => Truncation::Nanos(1_000_000),
        "microsecond" => Truncation::Nanos(1_000),
        _ if let Ok(digits @ 0..=9) = unit.parse::<u32>() => Truncation::Nanos(10_i128.pow(9 - digits)),
        _ => {
            return Err(Error::invalid(format!(
                "'{unit}' is no unit for date_trunc. Use one from 'year' to 'microsecond'."
            )));
        }
    })
}

/// Instants from counts since 1970, given how many make a second.
pub fn from_epoch(call: &Call<'_>) -> Result<ArrayRef> {
    let (counts, per_second) = (ticks_of(&call.array(0)?)?, call.integers(1)?.get(0).unwrap_or(1));
    let (valid, step) =
        (time::EPOCH_SECONDS.start * per_second..time::EPOCH_SECONDS.end * per_second, 1_000_000 / per_second);
    if let Some(count) = [min(&counts), max(&counts)].into_iter().flatten().find(|count| !valid.contains(count)) {
        return Err(Error::invalid(format!(
            "cannot cast {count} to TIMESTAMPTZ: it is not within the years 1 to 9999"
        )));
    }
    from_ticks(counts.unary(|count| count.wrapping_mul(step)), call.returns)
}

pub fn truncate(call: &Call<'_>) -> Result<ArrayRef> {
    let (unit, step) = (call.constant_text(1)?, nanos_per_tick(call.returns));
    let zone = if is_instant(call.returns) { call.time_zone.parse()? } else { Zone::UTC };
    let (ticks, truncation) = (ticks_of(&call.array(0)?)?, truncation(&unit)?);
    let even_nanos = match truncation {
        Truncation::Nanos(nanos) => Some(nanos),
        Truncation::Date(_) => matches!(unit.as_str(), "day" | "dd").then_some(NANOS_PER_DAY),
    };
    if let Some(length) = even_nanos.filter(|_| zone.is_utc()).map(|nanos| (nanos / step).max(1) as i64) {
        return from_ticks(ticks.unary(|tick| tick.saturating_sub(tick.rem_euclid(length))), call.returns);
    }
    let start = |instant: i128| {
        let wall_clock = zone.wall_clock(instant)?;
        match truncation {
            // Going by the wall clock would confuse the two hours that show the same when the clocks go back.
            Truncation::Nanos(length) => Some(instant - wall_clock.rem_euclid(length)),
            Truncation::Date(first_day) => {
                zone.instant(time::nanos_of(first_day(time::calendar(wall_clock)?.date())?.and_time(NaiveTime::MIN)))
            }
        }
    };
    let start_tick = |tick: i64| start(i128::from(tick) * step).and_then(|nanos| time::to_tick(nanos, step));
    from_ticks(ticks.try_unary(|tick| start_tick(tick).ok_or_else(time::out_of_range))?, call.returns)
}
