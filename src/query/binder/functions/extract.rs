//! The parts of dates, times and intervals.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array};
use arrow::compute::{DatePart, cast, date_part};
use arrow::datatypes::{
    DataType, Decimal128Type, Float64Type, Int32Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{UTC, type_name};
use boathouse_scalar::Number;
use boathouse_scalar::interval::{INTERVAL, is_interval};
use boathouse_scalar::time::{self, NANOS_PER_DAY, NANOS_PER_SECOND, Zone, is_instant, nanos_per_tick, ticks_of};

use crate::binder::call::Call;
use crate::binder::context::{Binder, Typed};
use crate::binder::routines::Routine;

const NANOS_PER_MINUTE: i128 = 60 * NANOS_PER_SECOND;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Calendar(DatePart),
    Hour,
    Minute,
    /// The seconds of the minute with their fraction, in units of so many nanoseconds.
    Seconds(u32),
    /// Without their fraction.
    WholeSeconds,
    Epoch,
}

fn part_named(name: &str) -> Result<Part> {
    Ok(match name {
        "epoch" => Part::Epoch,
        "whole_seconds" => Part::WholeSeconds,
        "dayofweek" => Part::Calendar(DatePart::DayOfWeekSunday0),
        "dayofyear" => Part::Calendar(DatePart::DayOfYear),
        "yearofweek" => Part::Calendar(DatePart::YearISO),
        "isodow" | "dow_iso" | "dayofweek_iso" => Part::Calendar(DatePart::DayOfWeekMonday1),
        _ => match name.parse() {
            Ok(DatePart::Hour) => Part::Hour,
            Ok(DatePart::Minute) => Part::Minute,
            Ok(DatePart::Second) => Part::Seconds(1_000_000_000),
            Ok(DatePart::Millisecond) => Part::Seconds(1_000_000),
            Ok(DatePart::Microsecond) => Part::Seconds(1_000),
            Ok(DatePart::Nanosecond) => Part::Seconds(1),
            Ok(of_date) => Part::Calendar(of_date),
            Err(_) => {
                return Err(Error::unsupported(format!(
                    "the date part '{name}' is not supported. Use one from year to nanosecond, or week, dow, isodow, \
                     doy, isoyear or epoch."
                )));
            }
        },
    })
}

impl Binder<'_> {
    /// `value` is a date, a time, a timestamp or an interval.
    pub(super) fn extract(&self, name: &str, value: Typed) -> Result<Typed> {
        let name = name.to_ascii_lowercase();
        let value = if is_interval(&value.data_type) { self.coerce(value, &INTERVAL)? } else { value };
        let (part, from) = (part_named(&name)?, &value.data_type);
        let has_part = match part {
            Part::Calendar(DatePart::Year | DatePart::Month | DatePart::Day) if *from == INTERVAL => true,
            Part::Calendar(_) => matches!(from, DataType::Date32 | DataType::Timestamp(..)),
            _ => true,
        };
        if !has_part {
            return Err(Error::invalid(format!("{} has no {name}", type_name(from))));
        }
        let finest: u32 = if nanos_per_tick(from) == 1 { 1 } else { 1_000 };
        let returns = match part {
            Part::Epoch => DataType::Float64,
            Part::Seconds(unit) if unit > finest => {
                DataType::Decimal128(11 - finest.ilog10() as u8, (unit / finest).ilog10() as i8)
            }
            Part::Seconds(1) => DataType::Int64,
            _ => DataType::Int32,
        };
        let is_year = part == Part::Calendar(DatePart::Year);
        Ok(self
            .kernel(if is_year { Routine::YEAR } else { Routine::EXTRACT }, returns)
            .call([value, Typed::literal(name)]))
    }
}

pub fn extract(call: &Call<'_>) -> Result<ArrayRef> {
    let (values, part) = (call.array(0)?, part_named(&call.constant_text(1)?)?);
    // A count, or nanoseconds for seconds and the epoch.
    let numbers: Decimal128Array = match (values.as_primitive_opt::<IntervalMonthDayNanoType>(), part) {
        (Some(intervals), _) => intervals.unary(|interval| of_interval(interval, part)),
        (None, Part::Calendar(part)) => return of_date(&values, part, call.time_zone),
        (None, _) => {
            let zone =
                if is_instant(values.data_type()) && part != Part::Epoch { call.time_zone.parse()? } else { Zone::UTC };
            let step = nanos_per_tick(values.data_type());
            // Dividing by a constant in 64 bits is several times as fast.
            if zone.is_utc() && step == 1_000 && matches!(part, Part::Hour | Part::Minute) {
                let minute_of_day = |micros: i64| (micros.rem_euclid(86_400_000_000) / 60_000_000) as i32;
                let of_micros =
                    |micros| if part == Part::Hour { minute_of_day(micros) / 60 } else { minute_of_day(micros) % 60 };
                return Ok(Arc::new(ticks_of(&values)?.unary::<_, Int32Type>(of_micros)));
            }
            ticks_of(&values)?.try_unary(|tick| {
                let nanos = zone.wall_clock(i128::from(tick) * step).ok_or_else(time::out_of_range)?;
                Ok::<_, Error>(if part == Part::Epoch { nanos } else { of_time(nanos.rem_euclid(NANOS_PER_DAY), part) })
            })?
        }
    };
    let scale = match part {
        Part::Seconds(unit) => unit.ilog10() as i8,
        Part::Epoch => {
            let seconds = |unscaled: i128| match unscaled % 1000 {
                0 => Number::Finite { unscaled: unscaled / 1000, scale: 6 }.to_double(),
                _ => Number::Finite { unscaled, scale: 9 }.to_double(),
            };
            return Ok(Arc::new(numbers.unary::<_, Float64Type>(seconds)));
        }
        _ => return Ok(cast(&numbers.unary::<_, Int32Type>(|count| count as i32), call.returns)?),
    };
    let numbers = numbers.reinterpret_cast::<Decimal128Type>().with_precision_and_scale(38, scale)?;
    boathouse_scalar::cast(&(Arc::new(numbers) as ArrayRef), call.returns, UTC)
}

fn of_date(values: &ArrayRef, part: DatePart, zone: &str) -> Result<ArrayRef> {
    let parts = date_part(&boathouse_scalar::cast(values, &DataType::Date32, zone)?, part)?;
    if parts.null_count() > values.null_count() { Err(time::out_of_range()) } else { Ok(parts) }
}

fn of_time(nanos: i128, part: Part) -> i128 {
    match part {
        Part::Hour => nanos / (60 * NANOS_PER_MINUTE),
        Part::Minute => nanos / NANOS_PER_MINUTE % 60,
        Part::WholeSeconds => nanos / NANOS_PER_SECOND % 60,
        _ => nanos % NANOS_PER_MINUTE,
    }
}

fn of_interval(interval: IntervalMonthDayNano, part: Part) -> i128 {
    let (months, days) = (i128::from(interval.months), i128::from(interval.days));
    match part {
        Part::Calendar(DatePart::Year) => months / 12,
        Part::Calendar(DatePart::Month) => months % 12,
        Part::Calendar(_) => days,
        // A year has 365¼ days here, as in PostgreSQL and DuckDB.
        Part::Epoch => {
            let quarter_days = months / 12 * 1461 + (months % 12 * 30 + days) * 4;
            quarter_days * (NANOS_PER_DAY / 4) + i128::from(interval.nanoseconds)
        }
        _ => of_time(interval.nanoseconds.into(), part),
    }
}
