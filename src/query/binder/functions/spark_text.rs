//! Spark's functions that make text.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringViewArray};
use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::fold;
use datafusion::common::ScalarValue;

use crate::binder::call::Call;
use crate::binder::context::{Binder, Typed};
use crate::binder::routines::Routine;

pub fn bind(binder: &Binder<'_>, name: &str, mut args: Vec<Typed>) -> Result<Typed> {
    match name {
        "hex" if args[0].data_type.is_integer() => binder.expand("upper(to_hex(a))", args),
        "hex" => binder.expand("upper(encode(a, 'hex'))", args),
        "elt" => {
            let choices = binder.array(args.split_off(1))?;
            binder.expand("CASE WHEN a > 0 THEN b[a] END", vec![args.remove(0), choices])
        }
        "mask" => {
            let defaults = [
                Typed::literal("X"),
                Typed::literal("x"),
                Typed::literal("n"),
                Typed::literal(ScalarValue::Utf8(None)),
            ];
            args.extend(defaults.into_iter().skip(args.len() - 1));
            Ok(binder.kernel(Routine::MASK, DataType::Utf8View).call(args))
        }
        _ => match args.get(1).map_or(Some("hex"), Typed::as_text).map(fold).as_deref() {
            Some("hex") => binder.expand("decode(IF(length(a) % 2 = 1, '0' || a, a), 'hex')", args),
            Some("base64") => binder.expand("decode(a, 'base64')", args),
            Some("utf-8" | "utf8") => binder.expand("CAST(a AS BINARY)", args),
            _ => Err(Error::invalid("to_binary takes the encoding 'hex', 'base64' or 'utf-8'")),
        },
    }
}

pub fn session_name(binder: &Binder<'_>, name: &str, _: Vec<Typed>) -> Result<Typed> {
    let session = binder.planner.session;
    Ok(Typed::literal(match name {
        "current_catalog" => &session.catalog,
        "current_database" => &session.database,
        "current_user" => &session.user,
        _ => binder.time_zone(),
    }))
}

/// Takes a text, and what stands for its capitals, small letters, digits and other characters. NULL keeps them.
pub fn mask(call: &Call<'_>) -> Result<ArrayRef> {
    let (texts, masks) = (call.texts(0)?, [call.texts(1)?, call.texts(2)?, call.texts(3)?, call.texts(4)?]);
    call.map_rows::<_, _, StringViewArray>(
        |row| Some((texts.get(row)?, masks.each_ref().map(|mask| mask.get(row)))),
        |(text, masks)| {
            if masks.iter().flatten().any(|mask| mask.chars().count() != 1) {
                return Err(Error::invalid("mask takes one character, or NULL, for each kind"));
            }
            let masked = |c: char| {
                let kind = [c.is_uppercase(), c.is_lowercase(), c.is_numeric()].iter().position(|is| *is).unwrap_or(3);
                masks[kind].and_then(|mask| mask.chars().next()).unwrap_or(c)
            };
            Ok(Some(text.chars().map(masked).collect::<String>()))
        },
    )
}

pub fn valid_text(call: &Call<'_>) -> Result<ArrayRef> {
    let bytes = arrow::compute::cast(&call.array(0)?, &DataType::BinaryView)?;
    Ok(Arc::new(
        bytes.as_binary_view().iter().map(|bytes| bytes.map(String::from_utf8_lossy)).collect::<StringViewArray>(),
    ))
}

pub fn raise_error(call: &Call<'_>) -> Result<ArrayRef> {
    Err(Error::invalid(format!("raise_error: {}", call.texts(0)?.get(0).unwrap_or("NULL"))))
}
