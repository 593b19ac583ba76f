//! Formatting and parsing by pattern: Java's `yyyy-MM-dd`, or `%Y-%m-%d` if the pattern has a percent sign.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringViewBuilder, TimestampMicrosecondBuilder};
use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use boathouse_scalar::time::{Zone, ticks_of};
use chrono::format::{Item, Parsed, StrftimeItems};
use chrono::{DateTime, NaiveDateTime};

use crate::binder::call::Call;

/// Writes timestamps or times in microseconds by the Utf8 pattern in the second argument.
pub fn format(call: &Call<'_>) -> Result<ArrayRef> {
    let (timestamps, patterns) = (call.array(0)?, call.array(1)?);
    let zone = match timestamps.data_type() {
        DataType::Timestamp(_, Some(_)) => Some(call.time_zone.parse::<Zone>()?),
        _ => None,
    };
    let (mut texts, mut text, mut compiled) = (StringViewBuilder::new(), String::new(), Compiled::default());
    for row in ticks_of(&timestamps)?.iter().zip(patterns.as_string::<i32>()) {
        let (Some(micros), Some(pattern)) = row else {
            texts.append_null();
            continue;
        };
        let time =
            DateTime::from_timestamp_micros(micros).ok_or_else(|| Error::invalid("a timestamp is out of range"))?;
        let items = compiled.of(pattern)?.iter();
        text.clear();
        let written = match zone {
            Some(zone) => {
                write!(text, "{}", time.with_timezone(&zone.offset_at(time.naive_utc())).format_with_items(items))
            }
            None => write!(text, "{}", time.naive_utc().format_with_items(items)),
        };
        written
            .map_err(|_| Error::invalid(format!("the pattern '{pattern}' needs a TIMESTAMPTZ, which has a zone")))?;
        texts.append_value(&text);
    }
    Ok(Arc::new(texts.finish()))
}

/// Reads Utf8 text as timestamps, by the Utf8 pattern in the second argument. Text with an offset gives the session's time.
pub fn parse(call: &Call<'_>) -> Result<ArrayRef> {
    let (texts, patterns) = (call.array(0)?, call.array(1)?);
    let zone: Zone = call.time_zone.parse()?;
    let (mut timestamps, mut compiled) = (TimestampMicrosecondBuilder::new(), Compiled::default());
    for row in texts.as_string::<i32>().iter().zip(patterns.as_string::<i32>()) {
        let (Some(text), Some(pattern)) = row else {
            timestamps.append_null();
            continue;
        };
        let time = read(text, compiled.of(pattern)?, zone)
            .map_err(|cause| Error::invalid(format!("'{text}' does not match the pattern '{pattern}': {cause}")))?;
        timestamps.append_value(time.and_utc().timestamp_micros());
    }
    Ok(Arc::new(timestamps.finish()))
}

/// What the text leaves out is taken from 1970-01-01 00:00:00.
fn read(text: &str, items: &[Item<'_>], zone: Zone) -> chrono::ParseResult<NaiveDateTime> {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, items.iter())?;
    if parsed.timestamp().is_none() {
        fill_gaps(&mut parsed)?;
    }
    let offset = parsed.offset().or(parsed.timestamp().map(|_| 0));
    let time = parsed.to_naive_datetime_with_offset(offset.unwrap_or(0))?;
    Ok(offset.map_or(time, |offset| {
        let utc = time - chrono::TimeDelta::seconds(offset.into());
        utc + zone.offset_at(utc)
    }))
}

fn fill_gaps(parsed: &mut Parsed) -> chrono::ParseResult<()> {
    match (parsed.year().or(parsed.isoyear()), parsed.year_mod_100()) {
        (None, None) => parsed.set_year(1970)?,
        (None, Some(_)) if parsed.year_div_100().is_none() => parsed.set_year_div_100(20)?,
        _ => {}
    }
    if parsed.to_naive_date().is_err() {
        parsed.set_month(parsed.month().unwrap_or(1).into())?;
        parsed.set_day(parsed.day().unwrap_or(1).into())?;
    }
    if parsed.hour_mod_12().is_none() {
        parsed.set_hour12(12)?;
    }
    parsed.set_ampm(parsed.hour_div_12() == Some(1))?;
    parsed.set_minute(parsed.minute().unwrap_or(0).into())?;
    parsed.set_second(parsed.second().unwrap_or(0).into())
}

/// The last pattern seen, which is nearly always the next one too.
#[derive(Default)]
struct Compiled<'a> {
    pattern: &'a str,
    items: Vec<Item<'static>>,
}

impl<'a> Compiled<'a> {
    fn of(&mut self, pattern: &'a str) -> Result<&[Item<'static>]> {
        if pattern != self.pattern {
            (self.pattern, self.items) = (pattern, compile(pattern)?);
        }
        Ok(&self.items)
    }
}

pub fn compile(pattern: &str) -> Result<Vec<Item<'static>>> {
    let strftime = if pattern.contains('%') { pattern.into() } else { from_java(pattern)? };
    let items = StrftimeItems::new(&strftime).parse_to_owned();
    items.map_err(|_| Error::invalid(format!("the date pattern '{pattern}' has an unknown % field")))
}

fn from_java(pattern: &str) -> Result<String> {
    let mut strftime = String::new();
    let mut chars = pattern.chars().peekable();
    let mut is_quoted = false;
    while let Some(c) = chars.next() {
        match c {
            '\'' if chars.next_if_eq(&'\'').is_some() => strftime.push('\''),
            '\'' => is_quoted = !is_quoted,
            _ if is_quoted || !(c.is_ascii_alphabetic() || "[]{}#".contains(c)) => strftime.push(c),
            _ => {
                let count = 1 + std::iter::from_fn(|| chars.next_if_eq(&c)).count();
                strftime += java_field(c, count).ok_or_else(|| {
                    let field = c.to_string().repeat(count);
                    Error::unsupported(format!(
                        "'{field}' in the date pattern '{pattern}' is not supported. Use yyyy, MM, dd, HH, mm, ss, SSS \
                         and the like, or a pattern such as '%Y-%m-%d'."
                    ))
                })?;
            }
        }
    }
    if is_quoted {
        return Err(Error::invalid(format!("the date pattern '{pattern}' has an unclosed quote")));
    }
    Ok(strftime)
}

fn java_field(letter: char, count: usize) -> Option<&'static str> {
    Some(match (letter, count) {
        ('y', 1) => "%-Y",
        ('y', 2) => "%y",
        ('y', 4) => "%Y",
        ('M' | 'L', 1) => "%-m",
        ('M' | 'L', 2) => "%m",
        ('M' | 'L', 3) => "%b",
        ('M' | 'L', 4) => "%B",
        ('d', 1) => "%-d",
        ('d', 2) => "%d",
        ('D', 1) => "%-j",
        ('D', 3) => "%j",
        ('E', 1..=3) => "%a",
        ('E', 4) => "%A",
        ('H', 1) => "%-H",
        ('H', 2) => "%H",
        ('h', 1) => "%-I",
        ('h', 2) => "%I",
        ('a', 1) => "%p",
        ('m', 1) => "%-M",
        ('m', 2) => "%M",
        ('s', 1) => "%-S",
        ('s', 2) => "%S",
        ('S', 3) => "%3f",
        ('S', 6) => "%6f",
        ('S', 9) => "%9f",
        ('Z', 1..=3) | ('x', 2) => "%z",
        ('x', 3) => "%:z",
        _ => return None,
    })
}
