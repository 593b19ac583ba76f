//! `date_bin` in microseconds. DataFusion's goes through nanoseconds, which end in 2262.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, IntervalMonthDayNano, IntervalMonthDayNanoType};
use boathouse_base::error::{Error, Result};
use boathouse_scalar::time::{from_ticks, ticks_of};
use chrono::{DateTime, Datelike, Months};

use crate::binder::call::Call;

/// Takes a stride, a timestamp and an origin, and gives the start of the stride that holds the timestamp.
pub fn bin(call: &Call<'_>) -> Result<ArrayRef> {
    let (strides, times, origins) = (call.array(0)?, ticks_of(&call.array(1)?)?, ticks_of(&call.array(2)?)?);
    let is_time = matches!(call.returns, DataType::Time64(_));
    let rows = strides.as_primitive::<IntervalMonthDayNanoType>().iter().zip(&times).zip(&origins);
    let starts = rows.map(|row| match row {
        ((Some(stride), Some(time)), Some(origin)) => start(stride, time, origin)
            .map(|start| Some(if is_time { start.rem_euclid(86_400_000_000) } else { start })),
        _ => Ok(None),
    });
    from_ticks(starts.collect::<Result<_>>()?, call.returns)
}

fn start(stride: IntervalMonthDayNano, time: i64, origin: i64) -> Result<i64> {
    let micros = i128::from(stride.days) * 86_400_000_000 + i128::from(stride.nanoseconds / 1000);
    let start = match (stride.months, micros) {
        (0, 1..) => i64::try_from(i128::from(time) - (i128::from(time) - i128::from(origin)).rem_euclid(micros)).ok(),
        (months @ 1.., 0) => month_start(months, time, origin),
        _ => return Err(Error::invalid("date_bin needs a positive stride, either in months or in days and less")),
    };
    start.ok_or_else(|| Error::invalid("a timestamp is out of range"))
}

fn month_start(stride: i32, time: i64, origin: i64) -> Option<i64> {
    let (time, origin) = (DateTime::from_timestamp_micros(time)?, DateTime::from_timestamp_micros(origin)?);
    let moved = |months: i32| match months {
        0.. => origin.checked_add_months(Months::new(months.unsigned_abs())),
        _ => origin.checked_sub_months(Months::new(months.unsigned_abs())),
    };
    let apart = (time.year() - origin.year()) * 12 + time.month() as i32 - origin.month() as i32;
    let whole = apart - apart.rem_euclid(stride);
    let start = moved(whole).filter(|start| *start <= time).or_else(|| moved(whole.checked_sub(stride)?))?;
    Some(start.timestamp_micros())
}
