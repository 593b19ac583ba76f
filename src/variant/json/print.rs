//! Prints Variant bytes as compact JSON.

use arrow::array::{ArrayRef, StringArray};
use arrow::buffer::OffsetBuffer;
use base64::Engine;
use boathouse_base::error::{Error, Result};
use boathouse_scalar::time::NANOS_PER_DAY;
use chrono::{Datelike, NaiveDate};

use super::plain_run;
use crate::column::Variants;
use crate::metadata::Metadata;
use crate::value::Value;
use crate::wire;

pub fn to_json(array: &ArrayRef) -> Result<StringArray> {
    let variants = Variants::new(array)?;
    let mut text = Vec::with_capacity(variants.values.total_bytes_len().min(wire::MAX_SIZE_BYTES) * 5 / 4);
    let mut offsets = Vec::with_capacity(variants.len() + 1);
    offsets.push(0);
    for row in 0..variants.len() {
        if let Some(value) = variants.value(row) {
            print(&variants.metadata(row)?, value, 0, &mut text)?;
        }
        offsets.push(end_offset(&text)?);
    }
    Ok(StringArray::try_new(OffsetBuffer::new(offsets.into()), text.into(), variants.nulls)?)
}

fn end_offset(text: &[u8]) -> Result<i32> {
    i32::try_from(text.len()).map_err(|_| Error::exhausted("a batch of VARIANT values is more than 2 GiB of JSON"))
}

pub fn print(metadata: &Metadata<'_>, value: &[u8], depth: usize, out: &mut Vec<u8>) -> Result<()> {
    match Value::decode(value)? {
        Value::Object(object) => {
            let depth = wire::deeper(depth)?;
            out.push(b'{');
            for (index, (name, value)) in object.fields(metadata)?.into_iter().enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                print_string(name, out);
                // One long name can be used many times over, so the text may dwarf the value.
                end_offset(out)?;
                out.push(b':');
                print(metadata, value, depth, out)?;
            }
            out.push(b'}');
        }
        Value::Array(array) => {
            let depth = wire::deeper(depth)?;
            out.push(b'[');
            for (index, element) in array.elements().enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                print(metadata, element?, depth, out)?;
            }
            out.push(b']');
        }
        Value::String(text) => print_string(text, out),
        bare @ (Value::Null | Value::Boolean(_) | Value::Integer(_) | Value::Decimal { .. }) => {
            print_unquoted(bare, out);
        }
        Value::Float(number) if number.is_finite() => print_unquoted(Value::Float(number), out),
        Value::Double(number) if number.is_finite() => print_unquoted(Value::Double(number), out),
        quoted => {
            out.push(b'"');
            print_unquoted(quoted, out);
            out.push(b'"');
        }
    }
    Ok(())
}

/// The text of a primitive. Containers, which need their metadata, print nothing here.
pub fn print_unquoted(value: Value<'_>, out: &mut Vec<u8>) {
    let mut put = |text: &str| out.extend_from_slice(text.as_bytes());
    match value {
        Value::Null => put("null"),
        Value::Boolean(value) => put(if value { "true" } else { "false" }),
        Value::Integer(value) => put(itoa::Buffer::new().format(value)),
        Value::Decimal { unscaled, scale } => print_decimal(unscaled, scale.into(), out),
        Value::Float(value) if value.is_finite() => put(ryu::Buffer::new().format_finite(value)),
        Value::Double(value) if value.is_finite() => put(ryu::Buffer::new().format_finite(value)),
        Value::Float(value) => put(name_of_non_finite(value.into())),
        Value::Double(value) => put(name_of_non_finite(value)),
        Value::Date { days } => put(&date(days.into())),
        Value::Time { micros } => put(&time(micros * 1000)),
        Value::Timestamp { nanos, is_utc } => {
            let (days, nanos) = (nanos.div_euclid(NANOS_PER_DAY) as i64, nanos.rem_euclid(NANOS_PER_DAY) as i64);
            put(&format!("{}T{}{}", date(days), time(nanos), if is_utc { "+00:00" } else { "" }));
        }
        Value::String(text) => put(text),
        Value::Binary(bytes) => put(&base64::engine::general_purpose::STANDARD.encode(bytes)),
        Value::Uuid(bytes) => put(&uuid::Uuid::from_bytes(bytes).to_string()),
        Value::Object(_) | Value::Array(_) => {}
    }
}

fn name_of_non_finite(value: f64) -> &'static str {
    match value {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ => "NaN",
    }
}

fn print_decimal(unscaled: i128, scale: usize, out: &mut Vec<u8>) {
    if unscaled < 0 {
        out.push(b'-');
    }
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(unscaled.unsigned_abs()).as_bytes();
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.resize(out.len() + scale - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    }
}

/// The calendar repeats every 400 years, which carries chrono to the dates beyond its range.
fn date(days: i64) -> String {
    const DAYS_PER_CYCLE: i64 = 146_097;
    let date = NaiveDate::from_epoch_days(days.rem_euclid(DAYS_PER_CYCLE) as i32).unwrap_or_default();
    match (i64::from(date.year()) + 400 * days.div_euclid(DAYS_PER_CYCLE), date.month(), date.day()) {
        (year @ 0..=9999, month, day) => format!("{year:04}-{month:02}-{day:02}"),
        (year, month, day) => format!("{year:+05}-{month:02}-{day:02}"),
    }
}

fn time(nanos: i64) -> String {
    let seconds = nanos / 1_000_000_000;
    let clock = format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    match nanos % 1_000_000_000 {
        0 => clock,
        fraction if fraction % 1_000_000 == 0 => format!("{clock}.{:03}", fraction / 1_000_000),
        fraction if fraction % 1000 == 0 => format!("{clock}.{:06}", fraction / 1000),
        fraction => format!("{clock}.{fraction:09}"),
    }
}

fn print_string(text: &str, out: &mut Vec<u8>) {
    out.push(b'"');
    let mut rest = text.as_bytes();
    loop {
        let (plain, after) = rest.split_at(plain_run(rest));
        out.extend_from_slice(plain);
        let Some((&special, after)) = after.split_first() else { break };
        match special {
            b'"' | b'\\' => out.extend_from_slice(&[b'\\', special]),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            0x08 => out.extend_from_slice(b"\\b"),
            0x0C => out.extend_from_slice(b"\\f"),
            _ => out.extend_from_slice(format!("\\u{special:04x}").as_bytes()),
        }
        rest = after;
    }
    out.push(b'"');
}
