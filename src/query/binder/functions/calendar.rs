//! Spark's functions that count in months and weekdays, or make times and intervals from their parts.

use arrow::array::{
    Array, ArrayRef, AsArray, Date32Array, Float64Array, Int64Array, IntervalMonthDayNanoArray,
    TimestampMicrosecondArray,
};
use arrow::datatypes::{DataType, Date32Type, IntervalMonthDayNano};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::fold;
use boathouse_scalar::interval::INTERVAL;
use boathouse_scalar::time::{calendar, out_of_range, ticks_of};
use chrono::{Datelike, NaiveDate, NaiveDateTime, Timelike, Weekday};

use super::{exactly, or_null};
use crate::binder::call::Call;
use crate::binder::context::{Binder, Typed};
use crate::binder::expr::TIMESTAMP;
use crate::binder::routines::Routine;

const MICROS_PER_MINUTE: i64 = 60_000_000;

pub fn takes_unit(name: &str) -> bool {
    super::Function::named(name).is_some_and(|function| matches!(function.name(), "date_add" | "datediff"))
}

pub fn bind(binder: &Binder<'_>, name: &str, mut args: Vec<Typed>) -> Result<Typed> {
    let (is_try, name) = name.strip_prefix("try_").map_or((false, name), |name| (true, name));
    let call = |routine, returns, mut args: Vec<Typed>| {
        let seconds = args.pop().unwrap_or_else(Typed::null);
        args.push(binder.expand("CAST(CAST(a AS DECIMAL(24, 6)) * 1000000 AS BIGINT)", vec![seconds])?);
        let made = binder.kernel(routine, returns).call(args);
        Ok::<_, Error>(if is_try { or_null(made) } else { made })
    };
    match name {
        "unix_micros" => Ok(binder
            .kernel(Routine::EPOCH_MICROS, DataType::Int64)
            .call([binder.expand("CAST(a AS TIMESTAMPTZ)", args)?])),
        "months_between" => {
            let rounds = args.drain(2..).next().unwrap_or_else(|| Typed::literal(true));
            let times = args.into_iter().map(|time| binder.coerce(time, &TIMESTAMP)).collect::<Result<Vec<_>>>()?;
            let months = binder.kernel(Routine::MONTHS_BETWEEN, DataType::Float64).call(times);
            binder.expand("CASE WHEN b THEN round(a, 8) WHEN NOT b THEN a END", vec![months, rounds])
        }
        _ if name.ends_with("interval") => {
            let zeros = || std::iter::repeat_with(|| Typed::literal(0_i64));
            let skipped = if name == "make_dt_interval" { 3 } else { 0 };
            call(Routine::MAKE_INTERVAL, INTERVAL, zeros().take(skipped).chain(args).chain(zeros()).take(7).collect())
        }
        _ => {
            let zone = args.drain(6..).next();
            let time = call(Routine::MAKE_TIMESTAMP, TIMESTAMP, args)?;
            match zone {
                Some(zone) => binder.expand("a AT TIME ZONE b", vec![time, zone]),
                None if name.ends_with("ltz") => binder.coerce(time, &binder.zoned_timestamp()),
                None => Ok(time),
            }
        }
    }
}

impl Binder<'_> {
    /// `date_add(unit, count, time)`, or `datediff(unit, start, end)`, which counts whole units by the clock.
    pub(super) fn in_units(&self, name: &str, unit: &str, args: Vec<Typed>) -> Result<Typed> {
        let (in_months, count): (bool, i64) = match fold(unit).as_str() {
            "year" => (true, 12),
            "quarter" => (true, 3),
            "month" => (true, 1),
            "week" => (false, 7 * 1440 * MICROS_PER_MINUTE),
            "day" => (false, 1440 * MICROS_PER_MINUTE),
            "hour" => (false, 60 * MICROS_PER_MINUTE),
            "minute" => (false, MICROS_PER_MINUTE),
            "second" => (false, 1_000_000),
            "millisecond" => (false, 1000),
            "microsecond" => (false, 1),
            _ => {
                return Err(Error::invalid(format!(
                    "'{unit}' is no unit for {name}. Use one from year to microsecond."
                )));
            }
        };
        let [first, second] = exactly(name, args)?;
        if name == "date_add" {
            let step = if in_months { format!("{count} months") } else { format!("1 {unit}") };
            return self
                .expand("CAST(a AS INTERVAL) * b + c", vec![Typed::literal(step), first, self.timestamp(&second)?]);
        }
        let times = [self.coerce(first, &TIMESTAMP)?, self.coerce(second, &TIMESTAMP)?];
        let length = match in_months {
            true => self.kernel(Routine::WHOLE_MONTHS, DataType::Int64).call(times),
            false => self.expand(
                "b - a",
                times.map(|time| self.kernel(Routine::EPOCH_MICROS, DataType::Int64).call([time])).into(),
            )?,
        };
        self.expand("a / b", vec![length, Typed::literal(count)])
    }
}

/// Calls `each` with the two timestamps of a row.
fn between<T, C: Array + FromIterator<Option<T>> + 'static>(
    call: &Call<'_>,
    each: fn(NaiveDateTime, NaiveDateTime) -> T,
) -> Result<ArrayRef> {
    let ticks = [ticks_of(&call.array(0)?)?, ticks_of(&call.array(1)?)?];
    let time = |micros: i64| calendar(i128::from(micros) * 1000).ok_or_else(out_of_range);
    let get = |row| ticks.iter().all(|ticks| ticks.is_valid(row)).then(|| (ticks[0].value(row), ticks[1].value(row)));
    call.map_rows::<_, _, C>(get, |(first, second)| Ok(Some(each(time(first)?, time(second)?))))
}

fn month_number(time: NaiveDateTime) -> i64 {
    i64::from(time.year()) * 12 + i64::from(time.month0())
}

/// Whole between the same days of two months, or their last days. Otherwise a month has 31 days.
pub fn months_between(call: &Call<'_>) -> Result<ArrayRef> {
    between::<_, Float64Array>(call, |end, start| {
        let months = (month_number(end) - month_number(start)) as f64;
        let is_last = |time: NaiveDateTime| time.day() == u32::from(time.num_days_in_month());
        let seconds = |time: NaiveDateTime| f64::from(time.day() * 86_400 + time.num_seconds_from_midnight());
        if end.day() == start.day() || (is_last(end) && is_last(start)) {
            months
        } else {
            months + (seconds(end) - seconds(start)) / (31.0 * 86_400.0)
        }
    })
}

pub fn whole_months(call: &Call<'_>) -> Result<ArrayRef> {
    between::<_, Int64Array>(call, |start, end| {
        let months = month_number(end) - month_number(start);
        let rest = (end.day(), end.time()).cmp(&(start.day(), start.time())) as i64;
        if rest == -months.signum() { months + rest } else { months }
    })
}

pub fn next_day(call: &Call<'_>) -> Result<ArrayRef> {
    let (dates, names) = (boathouse_scalar::cast(&call.array(0)?, &DataType::Date32, call.time_zone)?, call.texts(1)?);
    let get = |row| dates.is_valid(row).then(|| dates.as_primitive::<Date32Type>().value(row)).zip(names.get(row));
    call.map_rows::<_, _, Date32Array>(get, |(days, name)| {
        let short = (0..7)
            .filter_map(|day| Weekday::try_from(day).ok())
            .find(|day| day.to_string()[..2].eq_ignore_ascii_case(name));
        let wanted =
            short.or(name.parse().ok()).ok_or_else(|| Error::invalid(format!("'{name}' is no day of the week")))?;
        // Day 0 was a Thursday.
        let ahead = (i64::from(wanted.days_since(Weekday::Fri)) - i64::from(days)).rem_euclid(7) + 1;
        days.checked_add(ahead as i32).map(Some).ok_or_else(out_of_range)
    })
}

fn from_parts<const N: usize, T, C: Array + FromIterator<Option<T>> + 'static>(
    call: &Call<'_>,
    what: &str,
    make: fn([i64; N]) -> Option<T>,
) -> Result<ArrayRef> {
    let parts = (0..N).map(|index| call.integers(index)).collect::<Result<Vec<_>>>()?;
    let get = |row| <[i64; N]>::try_from(parts.iter().map(|part| part.get(row)).collect::<Option<Vec<_>>>()?).ok();
    call.map_rows::<_, _, C>(get, |parts| {
        let shown = || parts[..N - 1].iter().map(|part| format!("{part}, ")).collect::<String>();
        make(parts).map(Some).ok_or_else(|| {
            Error::invalid(format!("({}{}) is out of range for {what}", shown(), parts[N - 1] as f64 / 1e6))
        })
    })
}

/// The seconds come as microseconds. Exactly 60 of them are the start of the next minute.
pub fn make_timestamp(call: &Call<'_>) -> Result<ArrayRef> {
    from_parts::<6, _, TimestampMicrosecondArray>(call, "a TIMESTAMP", |[year, month, day, hour, minute, micros]| {
        let date = NaiveDate::from_ymd_opt(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?)?;
        let start = date.and_hms_opt(hour.try_into().ok()?, minute.try_into().ok()?, 0)?;
        (0..=MICROS_PER_MINUTE).contains(&micros).then(|| start.and_utc().timestamp_micros() + micros)
    })
}

pub fn make_interval(call: &Call<'_>) -> Result<ArrayRef> {
    from_parts::<7, _, IntervalMonthDayNanoArray>(call, "an INTERVAL", |parts| {
        let [years, months, weeks, days, hours, minutes, micros] = parts.map(i128::from);
        let nanos = ((hours * 60 + minutes) * i128::from(MICROS_PER_MINUTE) + micros) * 1000;
        Some(IntervalMonthDayNano::new(
            (years * 12 + months).try_into().ok()?,
            (weeks * 7 + days).try_into().ok()?,
            nanos.try_into().ok()?,
        ))
    })
}
