//! Reads text as a value of another type. Spaces around it do not count, and `None` means that it is no such value.

use std::borrow::Cow;
use std::str::FromStr;

use arrow::compute::kernels::cast_utils::{
    IntervalParseConfig, IntervalUnit, Parser, parse_interval_month_day_nano_config, string_to_datetime,
    string_to_time_nanoseconds,
};
use arrow::datatypes::{Date32Type, IntervalMonthDayNano};
use chrono::{Datelike, FixedOffset, Utc};

use crate::time::{LAST_LISTED_YEAR, NANOS_PER_DAY, NANOS_PER_SECOND, Zone, nanos_of};

pub fn trimmed(text: &str) -> &str {
    text.trim_ascii()
}

pub fn boolean(text: &str) -> Option<bool> {
    match trimmed(text).to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Some(true),
        "false" | "f" | "no" | "n" | "off" | "0" => Some(false),
        _ => None,
    }
}

#[inline]
pub fn integer(text: &str) -> Option<i128> {
    trimmed(text).parse().ok()
}

/// A number that is too large for the type is refused. It is not infinite.
#[inline]
pub fn float<T: FromStr + Copy + Into<f64>>(text: &str) -> Option<T> {
    let value: T = trimmed(text).parse().ok()?;
    (value.into().is_finite() || !text.bytes().any(|byte| byte.is_ascii_digit())).then_some(value)
}

/// A number's digits as a double, unless that would be infinite, or 0 though they are not.
#[inline]
pub fn double_in_range(digits: &str) -> Option<f64> {
    digits.parse().ok().filter(|double: &f64| double.is_finite() && (*double != 0.0 || is_zero(digits)))
}

/// Whether `double` has these significant digits, in its shortest form or when it is written with as many.
pub fn has_digits(double: f64, digits: &str) -> bool {
    let is_same = |text: String| text.split('e').next().is_some_and(|text| text.replace('.', "") == digits);
    let size = double.abs();
    digits.is_empty() || is_same(format!("{size:e}")) || is_same(format!("{size:.*e}", digits.len() - 1))
}

/// Whether a number's text is exactly 0, and not just too small for a float.
pub fn is_zero(text: &str) -> bool {
    !text.chars().take_while(|it| !matches!(it, 'e' | 'E')).any(|it| matches!(it, '1'..='9'))
}

/// Of a timestamp, the date as it is written.
pub fn date(text: &str) -> Option<i32> {
    let text = trimmed(text);
    match text.get(..10) {
        Some(date) if text.len() > 10 && !text.starts_with(['+', '-']) => {
            timestamp(text, false, Zone::UTC).and(Date32Type::parse(date))
        }
        _ => Date32Type::parse(text),
    }
}

/// In nanoseconds since midnight.
pub fn time(text: &str) -> Option<i128> {
    string_to_time_nanoseconds(trimmed(text)).ok().map(i128::from).filter(|nanos| *nanos < NANOS_PER_DAY)
}

/// In nanoseconds. An instant without an offset is read in `zone`, and a wall-clock time with one is UTC's.
pub fn timestamp(text: &str, is_instant: bool, zone: Zone) -> Option<i128> {
    let text = with_seconds(trimmed(text));
    if let Some((to_the_minute, seconds)) = split_seconds_of_offset(&text) {
        return Some(timestamp(to_the_minute, false, Zone::UTC)? - seconds * NANOS_PER_SECOND);
    }
    let in_utc = string_to_datetime(&Utc, &text).ok()?.naive_utc();
    // Arrow knows a named zone only as far as its table goes.
    if in_utc.year() > LAST_LISTED_YEAR
        && let Some((wall_clock, named)) = split_zone_name(&text)
    {
        return named.instant(timestamp(wall_clock, false, Zone::UTC)?);
    }
    let has_offset = || Some(string_to_datetime(&FixedOffset::east_opt(3600)?, &text).ok()?.naive_utc() == in_utc);
    if !is_instant || zone.is_utc() || has_offset()? { Some(nanos_of(in_utc)) } else { zone.instant(nanos_of(in_utc)) }
}

/// Arrow's parser knows no offset such as +00:53:28.
fn split_seconds_of_offset(text: &str) -> Option<(&str, i128)> {
    let [.., sign @ (b'+' | b'-'), _, _, b':', _, _, b':', tens @ b'0'..=b'5', ones @ b'0'..=b'9'] = *text.as_bytes()
    else {
        return None;
    };
    let seconds = i128::from((tens - b'0') * 10 + ones - b'0');
    Some((text.get(..text.len() - ":28".len())?, if sign == b'-' { -seconds } else { seconds }))
}

fn split_zone_name(text: &str) -> Option<(&str, Zone)> {
    let time_start = "2025-03-01T".len();
    let (wall_clock, name) = text.split_at(time_start + text.get(time_start..)?.find(char::is_alphabetic)?);
    Some((wall_clock, name.parse().ok()?))
}

/// Arrow's parser insists on seconds.
fn with_seconds(text: &str) -> Cow<'_, str> {
    match text.split_at_checked("2025-03-01 12:00".len()) {
        Some((minutes, rest)) if minutes.as_bytes()[13] == b':' && !rest.starts_with(':') => {
            format!("{minutes}:00{rest}").into()
        }
        _ => text.into(),
    }
}

/// A bare number counts seconds.
pub fn interval(text: &str) -> Option<IntervalMonthDayNano> {
    let text = trimmed(text).to_ascii_lowercase();
    let amounts = trimmed(text.strip_prefix("interval ").unwrap_or(&text));
    let config = IntervalParseConfig::new(IntervalUnit::Second);
    parse_interval_month_day_nano_config(amounts, config)
        .ok()
        .filter(|_| amounts.contains(|c: char| c.is_ascii_digit()))
}
