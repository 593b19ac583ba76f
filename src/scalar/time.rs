//! Instants and wall-clock times, as nanoseconds since 1970, and the time zone that converts between them.

use std::str::FromStr;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, Int64Array, make_array};
use arrow::datatypes::{DataType, Int64Type, IntervalMonthDayNano, TimeUnit};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::UTC;
use chrono::{
    DateTime, Datelike, FixedOffset, Months, NaiveDate, NaiveDateTime, Offset, SecondsFormat, TimeDelta, TimeZone, Utc,
};

use crate::Number;

pub const NANOS_PER_SECOND: i128 = 1_000_000_000;
pub const NANOS_PER_DAY: i128 = 86_400 * NANOS_PER_SECOND;
/// The calendar ends about 262,000 years from now, and dates stay a little short of that.
const MAX_DAYS: i128 = 95_000_000;
/// The zones' tables end with this year, though their last rules go on.
pub(crate) const LAST_LISTED_YEAR: i32 = 2099;

#[derive(Clone, Copy)]
pub struct Zone(Option<Tz>);

impl FromStr for Zone {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(Self(if name == UTC { None } else { Some(name.parse()?) }))
    }
}

impl Zone {
    pub const UTC: Self = Self(None);

    pub fn is_utc(self) -> bool {
        self.0.is_none()
    }

    pub fn offset_at(self, utc: NaiveDateTime) -> FixedOffset {
        self.0.map_or(Utc.fix(), |zone| zone.offset_from_utc_datetime(&in_listed_year(utc)).fix())
    }

    /// As in RFC 3339, but an offset keeps its seconds. Without them, Oslo's +00:53:28 of 1880 would name another instant.
    pub fn text(self, instant: i128) -> Option<String> {
        let utc = calendar(instant)?;
        let offset = self.offset_at(utc);
        // No parser reads the year 0 or 10000, which the first and last instants have in some zones.
        let offset = if (1..=9999).contains(&utc.checked_add_offset(offset)?.year()) { offset } else { Utc.fix() };
        let local = DateTime::<FixedOffset>::from_naive_utc_and_offset(utc, offset);
        Some(match offset.local_minus_utc() % 60 {
            0 => local.to_rfc3339_opts(SecondsFormat::AutoSi, true),
            _ => local.format("%Y-%m-%dT%H:%M:%S%.f%::z").to_string(),
        })
    }

    /// What clocks here show at `instant`.
    pub fn wall_clock(self, instant: i128) -> Option<i128> {
        if self.is_utc() {
            return Some(instant);
        }
        Some(instant + nanos_of_offset(self.offset_at(calendar(instant)?)))
    }

    /// When clocks here show `wall_clock`. Where they change, the offset from before the change counts, as in Java.
    pub fn instant(self, wall_clock: i128) -> Option<i128> {
        let Some(zone) = self.0 else { return Some(wall_clock) };
        let local = in_listed_year(calendar(wall_clock)?);
        let before = || Some(zone.offset_from_utc_datetime(&local.checked_sub_signed(TimeDelta::days(1))?));
        Some(wall_clock - nanos_of_offset(zone.offset_from_local_datetime(&local).earliest().or_else(before)?))
    }

    /// Months and days move the wall clock, and the rest is time that passes.
    pub fn add(self, instant: i128, interval: IntervalMonthDayNano) -> Option<i128> {
        let mut moved = instant;
        if interval.months != 0 {
            let (start, months) = (calendar(self.wall_clock(moved)?)?, Months::new(interval.months.unsigned_abs()));
            let end =
                if interval.months > 0 { start.checked_add_months(months) } else { start.checked_sub_months(months) };
            moved = nanos_of(end?);
        } else if interval.days != 0 {
            moved = self.wall_clock(moved)?;
        }
        if interval.months != 0 || interval.days != 0 {
            moved = self.instant(moved + i128::from(interval.days) * NANOS_PER_DAY)?;
        }
        Some(moved + i128::from(interval.nanoseconds))
    }

    /// Reads `nanos` as an instant or a wall-clock time, and gives the one or the other.
    pub fn convert(self, nanos: i128, is_instant: bool, wants_instant: bool) -> Option<i128> {
        match (is_instant, wants_instant) {
            (true, false) => self.wall_clock(nanos),
            (false, true) => self.instant(nanos),
            _ => Some(nanos),
        }
    }
}

/// The clocks change on a weekday of a month from March on, so a year that has 1 March on the same weekday stands in for
/// one past the tables. Any eleven years of a century have one.
fn in_listed_year(time: NaiveDateTime) -> NaiveDateTime {
    let first_of_march = |year| NaiveDate::from_ymd_opt(year, 3, 1);
    let moved = || {
        let own = first_of_march(time.year())?;
        let mut listed = (LAST_LISTED_YEAR - 10..=LAST_LISTED_YEAR).filter_map(first_of_march);
        time.checked_sub_signed(own - listed.find(|day| day.weekday() == own.weekday())?)
    };
    if time.year() > LAST_LISTED_YEAR { moved().unwrap_or(time) } else { time }
}

fn nanos_of_offset(offset: impl Offset) -> i128 {
    i128::from(offset.fix().local_minus_utc()) * NANOS_PER_SECOND
}

pub fn calendar(nanos: i128) -> Option<NaiveDateTime> {
    let (seconds, rest) = (nanos.div_euclid(NANOS_PER_SECOND), nanos.rem_euclid(NANOS_PER_SECOND));
    Some(DateTime::from_timestamp(seconds.try_into().ok()?, rest as u32)?.naive_utc())
}

pub fn nanos_of(time: NaiveDateTime) -> i128 {
    i128::from(time.and_utc().timestamp()) * NANOS_PER_SECOND + i128::from(time.and_utc().timestamp_subsec_nanos())
}

/// The years 1 to 9999. A number beyond them must be in some other unit.
pub const EPOCH_SECONDS: std::ops::Range<i64> = -62_135_596_800..253_402_300_800;

/// The instant so many seconds after 1970.
pub fn from_epoch_seconds(seconds: Number) -> Option<i128> {
    let valid = i128::from(EPOCH_SECONDS.start) * NANOS_PER_SECOND..i128::from(EPOCH_SECONDS.end) * NANOS_PER_SECOND;
    seconds.rounded(9).filter(|nanos| valid.contains(nanos))
}

pub fn is_instant(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(_, Some(_)))
}

/// What one step of a date, a time, a timestamp or a duration is worth.
pub fn nanos_per_tick(data_type: &DataType) -> i128 {
    match data_type {
        DataType::Date32 => NANOS_PER_DAY,
        DataType::Timestamp(unit, _) | DataType::Time32(unit) | DataType::Time64(unit) | DataType::Duration(unit) => {
            match unit {
                TimeUnit::Second => NANOS_PER_SECOND,
                TimeUnit::Millisecond => 1_000_000,
                TimeUnit::Microsecond => 1_000,
                TimeUnit::Nanosecond => 1,
            }
        }
        _ => 1_000_000,
    }
}

/// Whether a time's text has a digit other than 0 after the first `kept_count` of its fraction.
pub fn has_digits_past(text: &str, kept_count: usize) -> bool {
    let fraction = text.rsplit_once('.').map_or("", |(_, fraction)| fraction);
    fraction.bytes().take_while(u8::is_ascii_digit).skip(kept_count).any(|digit| digit != b'0')
}

/// The values of such an array, as counts of its steps.
pub fn ticks_of(array: &dyn Array) -> Result<Int64Array> {
    let integers = if array.data_type().primitive_width() == Some(4) { DataType::Int32 } else { DataType::Int64 };
    let relabeled = make_array(array.to_data().into_builder().data_type(integers).build()?);
    Ok(arrow::compute::cast(&relabeled, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}

/// The way back from [`ticks_of`].
pub fn from_ticks(ticks: Int64Array, data_type: &DataType) -> Result<ArrayRef> {
    let integers: ArrayRef = match data_type.primitive_width() {
        Some(4) => arrow::compute::cast(&ticks, &DataType::Int32)?,
        _ => Arc::new(ticks),
    };
    Ok(make_array(integers.to_data().into_builder().data_type(data_type.clone()).build()?))
}

/// The last tick at or before `nanos`, if the calendar reaches that far.
#[inline]
pub fn to_tick(nanos: i128, nanos_per_tick: i128) -> Option<i64> {
    (nanos.abs() < MAX_DAYS * NANOS_PER_DAY).then(|| nanos.div_euclid(nanos_per_tick).try_into().ok())?
}

pub fn out_of_range() -> Error {
    Error::invalid("a date or a timestamp is out of range")
}
