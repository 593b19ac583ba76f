//! The date and time functions that DataFusion lacks, or computes in nanoseconds or with patterns of its own.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, IntervalUnit, TimeUnit, TimestampMicrosecondType};
use boathouse_base::error::{Error, Result};
use boathouse_variant::CastMode;
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, Weekday};
use datafusion::logical_expr::Operator;

use super::time::TIMESTAMP;
use super::{Routine, date_patterns};
use crate::binder::context::{Binder, Typed};
use crate::binder::kernel::Call;
use crate::binder::types::refuse_variant;

impl Binder<'_> {
    /// `None` if `name` with such arguments is left to DataFusion.
    pub(super) fn time_function(&self, name: &str, args: &[Typed]) -> Result<Option<Typed>> {
        use DataType::{Date32, Int32, Int64};
        let to = |value: &Typed, data_type: &DataType| {
            refuse_variant(value, &format!("passed to {name}"))?;
            self.cast(value.clone(), data_type, CastMode::Strict)
        };
        let part =
            |part: &str, value: &Typed| self.call("date_part", vec![Typed::literal(part), self.timestamp(value)?]);
        let parse = |text: &Typed, pattern: &Typed| match text.data_type {
            DataType::Timestamp(..) | Date32 => to(text, &TIMESTAMP),
            _ => self.by_pattern(Routine::PARSE_TIME, TIMESTAMP, to(text, &DataType::Utf8)?, pattern),
        };
        let format = |value: &Typed, pattern: &Typed| {
            self.by_pattern(Routine::FORMAT_TIME, DataType::Utf8View, self.timestamp(value)?, pattern)
        };
        let is_time_of_day = |value: &Typed| matches!(value.data_type, DataType::Time64(_) | DataType::Time32(_));
        Ok(Some(match (name, args) {
            ("year" | "quarter" | "month" | "day" | "hour" | "minute" | "second", [value]) => part(name, value)?,
            ("dayofmonth", [value]) => part("day", value)?,
            ("dayofyear", [value]) => part("doy", value)?,
            ("weekofyear", [value]) => part("week", value)?,
            ("dayofweek", [value]) => self.arithmetic(part("dow", value)?, Operator::Plus, Typed::literal(1_i32))?,
            ("date" | "to_date", [value]) => to(value, &Date32)?,
            ("to_date", [text, pattern]) => to(&parse(text, pattern)?, &Date32)?,
            ("to_timestamp", [value]) => to(value, &TIMESTAMP)?,
            ("to_timestamp", [text, pattern]) => parse(text, pattern)?,
            ("date_format" | "to_char", [value, pattern]) if is_time_of_day(value) => {
                let micros = to(&to(value, &DataType::Time64(TimeUnit::Microsecond))?, &Int64)?;
                format(&Typed::new(datafusion::logical_expr::cast(micros.expr, TIMESTAMP), TIMESTAMP), pattern)?
            }
            ("date_format" | "to_char", [value, pattern]) => format(value, pattern)?,
            ("from_unixtime", [seconds]) => to(seconds, &TIMESTAMP)?,
            ("from_unixtime", [seconds, pattern]) => format(&to(seconds, &self.zoned_timestamp())?, pattern)?,
            ("unix_timestamp", []) => to(&self.call("now", Vec::new())?, &Int64)?,
            ("unix_timestamp" | "to_unixtime", [value]) => to(&to(value, &self.zoned_timestamp())?, &Int64)?,
            ("unix_timestamp" | "to_unixtime", [text, pattern]) => to(&parse(text, pattern)?, &Int64)?,
            ("date_add" | "date_sub", [date, days]) => {
                let op = if name == "date_add" { Operator::Plus } else { Operator::Minus };
                to(&self.arithmetic(to(&to(date, &Date32)?, &Int32)?, op, to(days, &Int32)?)?, &Date32)?
            }
            ("datediff", [end, start]) => self.arithmetic(to(end, &Date32)?, Operator::Minus, to(start, &Date32)?)?,
            ("date_trunc" | "datetrunc", [unit, value]) if !is_time_of_day(value) => self.truncate(unit, value)?,
            ("date_bin", [stride, value, origin @ ..]) if origin.len() < 2 && !is_time_of_day(value) => {
                let value = self.timestamp(value)?;
                let returns = value.data_type.clone();
                let origin = to(origin.first().unwrap_or(&Typed::literal("1970-01-01T00:00:00Z")), &returns)?;
                let stride = to(stride, &DataType::Interval(IntervalUnit::MonthDayNano))?;
                self.kernel(Routine::BIN_TIME, returns).call([stride, value, origin])
            }
            ("to_timestamp_seconds" | "to_timestamp_millis" | "to_timestamp_micros", [text])
                if text.data_type.is_string() =>
            {
                let unit = match name {
                    "to_timestamp_seconds" => "second",
                    "to_timestamp_millis" => "millisecond",
                    _ => "microsecond",
                };
                self.truncate(&Typed::literal(unit), &to(text, &self.zoned_timestamp())?)?
            }
            ("localtimestamp", []) => to(&self.call("now", Vec::new())?, &TIMESTAMP)?,
            (
                "to_timestamp_seconds" | "to_timestamp_millis" | "to_timestamp_micros" | "to_timestamp_nanos",
                [_, _, ..],
            )
            | ("to_date" | "to_timestamp" | "to_unixtime", [_, _, _, ..]) => {
                return Err(Error::unsupported(format!(
                    "{name} cannot take these patterns. Use to_timestamp(text, pattern)."
                )));
            }
            _ => return Ok(None),
        }))
    }

    /// `value` as a timestamp in microseconds, with a zone if it has one.
    fn timestamp(&self, value: &Typed) -> Result<Typed> {
        match value.data_type {
            DataType::Timestamp(_, Some(_)) => self.coerce(value.clone(), &self.zoned_timestamp()),
            DataType::Time64(_) => Ok(value.clone()),
            _ => refuse_variant(value, "read as a date").and_then(|()| self.coerce(value.clone(), &TIMESTAMP)),
        }
    }

    fn by_pattern(&self, routine: Routine, returns: DataType, value: Typed, pattern: &Typed) -> Result<Typed> {
        refuse_variant(pattern, "a date pattern")?;
        pattern.as_text().map(date_patterns::compile).transpose()?;
        Ok(self.kernel(routine, returns).call([value, self.coerce(pattern.clone(), &DataType::Utf8)?]))
    }

    fn truncate(&self, unit: &Typed, value: &Typed) -> Result<Typed> {
        let unit = unit.as_text().ok_or_else(|| Error::invalid("date_trunc needs a constant unit, such as 'month'"))?;
        let unit = unit.to_ascii_lowercase();
        truncation(&unit)?;
        let value = self.timestamp(value)?;
        let returns = value.data_type.clone();
        let args = [self.coerce(value, &TIMESTAMP)?, Typed::literal(unit)];
        self.coerce(self.kernel(Routine::TRUNCATE_TIME, TIMESTAMP).call(args), &returns)
    }
}

enum Truncation {
    Micros(i64),
    Date(fn(NaiveDate) -> Option<NaiveDate>),
}

fn truncation(unit: &str) -> Result<Truncation> {
    Ok(match unit {
        "year" | "yyyy" | "yy" => Truncation::Date(|date| date.with_ordinal(1)),
        "quarter" => Truncation::Date(|date| date.with_day(1)?.with_month0(date.month0() / 3 * 3)),
        "month" | "mon" | "mm" => Truncation::Date(|date| date.with_day(1)),
        "week" => Truncation::Date(|date| date.week(Weekday::Mon).checked_first_day()),
        "day" | "dd" => Truncation::Micros(86_400_000_000),
        "hour" => Truncation::Micros(3_600_000_000),
        "minute" => Truncation::Micros(60_000_000),
        "second" => Truncation::Micros(1_000_000),
        "millisecond" => Truncation::Micros(1_000),
        "microsecond" => Truncation::Micros(1),
        _ => {
            return Err(Error::invalid(format!(
                "'{unit}' is no unit for date_trunc. Use one from 'year' to 'microsecond'."
            )));
        }
    })
}

pub(super) fn truncate(call: &Call<'_>) -> Result<ArrayRef> {
    let timestamps = call.array(0)?;
    let timestamps = timestamps.as_primitive::<TimestampMicrosecondType>();
    let truncated = match truncation(call.datum(1)?.get().0.as_string::<i32>().value(0))? {
        Truncation::Micros(step) => timestamps.unary(|micros| micros.saturating_sub(micros.rem_euclid(step))),
        Truncation::Date(first_day) => timestamps.unary_opt::<_, TimestampMicrosecondType>(|micros| {
            let date = first_day(DateTime::from_timestamp_micros(micros)?.date_naive())?;
            Some(NaiveDateTime::new(date, NaiveTime::MIN).and_utc().timestamp_micros())
        }),
    };
    Ok(Arc::new(truncated))
}
