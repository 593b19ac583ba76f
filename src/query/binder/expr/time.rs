//! Casts and arithmetic of timestamps, in microseconds and in the session's time zone.
//!
//! A TIMESTAMPTZ is an instant whatever zone its Arrow type names. That label says only how it is read as a date, a
//! time or text, so it is changed to the session's just before such a reading, and filters on the column stay prunable.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::UTC;
use boathouse_variant::CastMode;
use chrono::{DateTime, NaiveDateTime, Offset, TimeDelta, TimeZone};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, cast};

use super::Routine;
use crate::binder::context::{Binder, Typed, project};
use crate::binder::kernel::Call;
use crate::binder::scope::Relation;
use crate::binder::types::{CoercionContext, common_type, plain_cast, refuse_variant};

pub const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

impl Binder<'_> {
    pub fn zoned_timestamp(&self) -> DataType {
        DataType::Timestamp(TimeUnit::Microsecond, Some(self.time_zone().into()))
    }

    /// Labels a TIMESTAMPTZ with the session's zone. Other values stay as they are.
    pub fn in_session_zone(&self, value: Typed) -> Typed {
        match &value.data_type {
            DataType::Timestamp(unit, Some(zone)) if **zone != *self.time_zone() => {
                let local = DataType::Timestamp(*unit, Some(self.time_zone().into()));
                Typed::new(cast(value.expr, local.clone()), local)
            }
            _ => value,
        }
    }

    /// Labels a result's TIMESTAMPTZ columns with the session's zone, in which clients then show them.
    pub fn show_in_session_zone(&mut self, result: Relation) -> Result<Relation> {
        let shown: Vec<_> = result.values().into_iter().map(|value| self.in_session_zone(value).expr).collect();
        if shown.iter().all(|expr| matches!(expr, Expr::Column(_))) {
            return Ok(result);
        }
        let spellings = result.spellings();
        let exprs = shown.into_iter().zip(&spellings).map(|(expr, name)| self.name_expr(expr, name).0).collect();
        Ok(Relation::new(project(result.plan, exprs)?, spellings))
    }

    /// A cast from or to a timestamp.
    pub fn timestamp_cast(&self, value: Typed, to: &DataType, mode: CastMode) -> Result<Typed> {
        use DataType::{Date32, Date64, Int64, Null, Timestamp};
        let value = match (&value.data_type, to) {
            (Null, _) | (Timestamp(_, Some(_)), Timestamp(_, Some(_))) => value,
            (Timestamp(_, Some(_)), Timestamp(_, None)) => self.wall_clock(value, self.time_zone())?,
            (Timestamp(_, None) | Date32 | Date64, Timestamp(unit, Some(_))) => {
                self.instant(plain_cast(value, &Timestamp(*unit, None), mode)?, self.time_zone())?
            }
            // Numbers are seconds since 1970, as in Spark.
            (number, Timestamp(_, zone)) if number.is_numeric() => {
                let seconds = plain_cast(value, &DataType::Decimal128(18, 6), mode)?;
                let micros = self.arithmetic(seconds, Operator::Multiply, Typed::literal(1_000_000_i64))?;
                let zoned = Timestamp(TimeUnit::Microsecond, Some(UTC.into()));
                let instant = plain_cast(plain_cast(micros, &Int64, mode)?, &zoned, mode)?;
                if zone.is_some() { instant } else { self.wall_clock(instant, self.time_zone())? }
            }
            (Timestamp(..), number) if number.is_numeric() => {
                let micros = plain_cast(self.cast(value, &self.zoned_timestamp(), mode)?, &Int64, mode)?;
                let millionth = Typed::literal(ScalarValue::Decimal128(Some(1), 6, 6));
                self.arithmetic(micros, Operator::Multiply, millionth)?
            }
            (text, Timestamp(unit, Some(_))) if text.is_string() && self.time_zone() != UTC => {
                self.parse_instant(value, *unit, mode)?
            }
            _ => self.in_session_zone(value),
        };
        plain_cast(value, to, mode)
    }

    /// Arrow can read text in a zone, but fails on the times at which its clocks change.
    fn parse_instant(&self, text: Typed, unit: TimeUnit, mode: CastMode) -> Result<Typed> {
        let read =
            |zone: Option<&str>| plain_cast(text.clone(), &DataType::Timestamp(unit, zone.map(Into::into)), mode);
        let (in_utc, elsewhere) = (read(Some(UTC))?, read(Some("+01:00"))?);
        let has_offset = self.compare(in_utc.clone(), Operator::Eq, elsewhere)?;
        self.choose(vec![(has_offset, in_utc)], Some(self.instant(read(None)?, self.time_zone())?), "CAST")
    }

    /// A TIMESTAMP is read as a time in the zone. A TIMESTAMPTZ becomes what clocks there show.
    pub(super) fn at_time_zone(&self, value: Typed, zone: &Typed) -> Result<Typed> {
        refuse_variant(&value, "moved to a time zone")?;
        let zone = zone.as_text().filter(|zone| zone.parse::<Tz>().is_ok()).ok_or_else(|| {
            Error::invalid("AT TIME ZONE needs a constant time zone, such as 'Europe/Oslo' or '+01:00'")
        })?;
        match value.data_type {
            DataType::Timestamp(_, Some(_)) => self.wall_clock(value, zone),
            _ => self.instant(self.coerce(value, &TIMESTAMP)?, zone),
        }
    }

    // DataFusion's optimizer unwraps casts between zoned and plain timestamps as if the zone were UTC, so these two are
    // functions in any other zone.

    fn wall_clock(&self, instant: Typed, zone: &str) -> Result<Typed> {
        let returns = DataType::Timestamp(unit_of(&instant.data_type), None);
        if zone == UTC {
            return plain_cast(instant, &returns, CastMode::Strict);
        }
        Ok(self.kernel(Routine::WALL_CLOCK, returns).call([instant, Typed::literal(zone)]))
    }

    fn instant(&self, wall_clock: Typed, zone: &str) -> Result<Typed> {
        let returns = DataType::Timestamp(unit_of(&wall_clock.data_type), Some(UTC.into()));
        if zone == UTC {
            return plain_cast(wall_clock, &returns, CastMode::Strict);
        }
        Ok(self.kernel(Routine::INSTANT, returns).call([wall_clock, Typed::literal(zone)]))
    }

    /// Casts the operands of date arithmetic where DataFusion would drop hours, or go through nanoseconds or UTC.
    pub(super) fn temporal_operands(&self, left: Typed, right: Typed) -> Result<(Typed, Typed)> {
        let has_time = |value: &Typed| match value.expr.as_literal() {
            Some(ScalarValue::IntervalMonthDayNano(Some(interval))) => interval.nanoseconds != 0,
            _ => matches!(value.data_type, DataType::Duration(_) | DataType::Time64(_)),
        };
        let is_instant = |value: &Typed| matches!(value.data_type, DataType::Timestamp(..) | DataType::Date32);
        if is_instant(&left) && is_instant(&right) {
            let common =
                common_type([&left.data_type, &right.data_type], CoercionContext::Comparison, "date arithmetic")?;
            return Ok((self.coerce(left, &common)?, self.coerce(right, &common)?));
        }
        let has_instant = is_instant(&left) || is_instant(&right);
        let adjust = |value: Typed, other_has_time: bool| match value.data_type {
            DataType::Time64(unit) if has_instant => {
                self.coerce(self.coerce(value, &DataType::Int64)?, &DataType::Duration(unit))
            }
            DataType::Date32 if other_has_time => self.coerce(value, &TIMESTAMP),
            _ => Ok(self.in_session_zone(value)),
        };
        let (left_has_time, right_has_time) = (has_time(&left), has_time(&right));
        Ok((adjust(left, right_has_time)?, adjust(right, left_has_time)?))
    }
}

fn unit_of(timestamp: &DataType) -> TimeUnit {
    match timestamp {
        DataType::Timestamp(unit, _) => *unit,
        _ => TimeUnit::Microsecond,
    }
}

pub(super) fn to_wall_clock(call: &Call<'_>) -> Result<ArrayRef> {
    shift(call, |zone, utc| zone.offset_from_utc_datetime(&utc).fix().local_minus_utc())
}

pub(super) fn to_instant(call: &Call<'_>) -> Result<ArrayRef> {
    shift(call, |zone, local| -offset_seconds(zone, local))
}

/// The zone's offset at a wall-clock time. Where clocks change it is the one from before the change, as in Java.
fn offset_seconds(zone: Tz, local: NaiveDateTime) -> i32 {
    let day_before = || zone.offset_from_utc_datetime(&local.checked_sub_signed(TimeDelta::days(1)).unwrap_or(local));
    zone.offset_from_local_datetime(&local).earliest().unwrap_or_else(day_before).fix().local_minus_utc()
}

/// Moves timestamps by some seconds that depend on the zone in the second argument.
fn shift(call: &Call<'_>, seconds_at: fn(Tz, NaiveDateTime) -> i32) -> Result<ArrayRef> {
    let zone: Tz = call.datum(1)?.get().0.as_string::<i32>().value(0).parse()?;
    let ticks_per_second = match unit_of(call.returns) {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    };
    let moved = |ticks: i64| {
        let time = DateTime::from_timestamp(ticks.div_euclid(ticks_per_second), 0)?.naive_utc();
        ticks.checked_add(i64::from(seconds_at(zone, time)) * ticks_per_second)
    };
    let ticks = arrow::compute::cast(&call.array(0)?, &DataType::Int64)?;
    let out_of_range = || Error::invalid("a timestamp is out of range");
    let moved =
        ticks.as_primitive::<Int64Type>().try_unary::<_, Int64Type, _>(|t| moved(t).ok_or_else(out_of_range))?;
    Ok(arrow::compute::cast(&(Arc::new(moved) as ArrayRef), call.returns)?)
}
