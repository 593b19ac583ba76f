//! JSON for an ARRAY, a MAP or a STRUCT. Its members must fit their types as well as a column's values must.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Type;
use boathouse_scalar::text::is_zero;
use boathouse_scalar::time::has_digits_past;
use boathouse_variant::{self as variant, CastMode};
use chrono::NaiveTime;
use serde_json::value::RawValue;

use super::builder::to_bytes;
use super::moment::Moment;
use super::number::{DecimalMark, Number};
use super::quote_value;
use super::survey::TextColumn;
use crate::hints::BinaryForm;

pub fn to_nested(texts: &StringArray, data_type: &Type, column: &TextColumn) -> Result<ArrayRef> {
    let variants = variant::from_client(&(Arc::new(texts.clone()) as ArrayRef), 1)?;
    for text in texts.iter().flatten() {
        refuse_losses(parse(text)?, data_type, column.binary)?;
    }
    variant::cast(&variants, &data_type.to_arrow(), CastMode::Assignment, &column.time_zone)
}

fn parse<'a, T: serde::Deserialize<'a>>(json: &'a str) -> Result<T> {
    serde_json::from_str(json).map_err(Error::invalid)
}

/// Finds what the cast would drop or change without a word. The cast itself refuses the other misfits.
fn refuse_losses(value: &RawValue, data_type: &Type, binary: Option<BinaryForm>) -> Result<()> {
    let (json, refuse_losses) = (value.get(), |value, data_type| refuse_losses(value, data_type, binary));
    let entries = || parse::<BTreeMap<String, &RawValue>>(json);
    match (json.as_bytes().first(), data_type) {
        (_, Type::Variant) => Ok(()),
        (Some(b'['), Type::Array(element)) => {
            parse::<Vec<&RawValue>>(json)?.into_iter().try_for_each(|item| refuse_losses(item, &element.data_type))
        }
        (Some(b'{'), Type::Map { key, value }) => entries()?.into_iter().try_for_each(|(name, item)| {
            check_text(&name, &key.data_type, binary)?;
            refuse_losses(item, &value.data_type)
        }),
        (Some(b'{'), Type::Struct(fields)) => entries()?.into_iter().try_for_each(|(key, item)| {
            let field = fields.iter().find(|field| field.name == key);
            refuse_losses(item, &field.ok_or_else(|| Error::invalid(format!("it has no field '{key}'")))?.data_type)
        }),
        (Some(b'"'), _) => check_text(&parse::<String>(json)?, data_type, binary),
        (Some(b'-' | b'0'..=b'9'), _) => check_number(json, data_type),
        _ => Ok(()),
    }
}

fn check_text(text: &str, data_type: &Type, binary: Option<BinaryForm>) -> Result<()> {
    match data_type {
        Type::Binary if to_bytes(text, binary)? != text.as_bytes() => {
            Err(Error::invalid("hexadecimal is not decoded inside an ARRAY, MAP or STRUCT. Use Parquet"))
        }
        Type::Time(digits) | Type::Timestamp(digits) | Type::TimestampTz(digits)
            if has_digits_past(text, (*digits).into()) =>
        {
            Err(Error::invalid(format!("{} has more digits than {data_type} keeps", quote_value(text))))
        }
        Type::Date if Moment::parse_iso(text.trim()).is_some_and(|moment| moment.time.time() != NaiveTime::MIN) => {
            Err(Error::invalid(format!("{} would lose its time of day", quote_value(text))))
        }
        Type::Float | Type::Double => check_number(text.trim(), data_type),
        _ => Ok(()),
    }
}

fn check_number(text: &str, data_type: &Type) -> Result<()> {
    // The VARIANT on the way holds such a number as a double.
    let is_rounded = || {
        let Some(number) = Number::parse(text, DecimalMark::Point) else { return true };
        (text.contains(['e', 'E']) || number.digits().0 + number.digits().1 > 38) && !number.fits_double()
    };
    let cause = match data_type {
        Type::Float if text.parse() == Ok(0_f32) && !is_zero(text) => "would become 0",
        Type::Double if text.parse() == Ok(0_f64) && !is_zero(text) => "would become 0",
        Type::Float | Type::Double => return Ok(()),
        Type::Timestamp(_) | Type::TimestampTz(_) => "is a number, which may count days, seconds or less",
        _ if is_rounded() => "would lose digits. Put it in quotes",
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("{} {cause}", quote_value(text))))
}
