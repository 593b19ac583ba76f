//! `->`, `->>`, and the functions on JSON text. Those keep the order of its keys and the spelling of its numbers.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, ListBuilder, StringBuilder, StringViewArray};
use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Type;
use boathouse_variant::{self as variant, CastMode, LongNumbers, Step, is_variant};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{cannot_call, exactly};
use crate::binder::call::Call;
use crate::binder::context::{Binder, Typed};
use crate::binder::routines::Routine;
use crate::binder::types::type_name;

pub fn bind(binder: &Binder<'_>, name: &str, mut args: Vec<Typed>) -> Result<Typed> {
    if name == "from_json" {
        let [document, schema] = exactly(name, args)?;
        let schema = schema.as_text().unwrap_or("NULL");
        let wanted = boathouse_sql::parse_type(schema)
            .or_else(|error| boathouse_sql::parse_type(&format!("STRUCT<{schema}>")).map_err(|_| error))?;
        let kernel = binder.kernel(Routine::FROM_JSON, wanted.to_arrow()).named_with_type();
        return Ok(kernel.call([binder.as_document(document, name, wanted.any(&|it| *it == Type::Variant))?]));
    }
    args[0] = binder.as_json_text(args[0].clone(), name)?;
    args.get(1).and_then(Typed::as_text).map(variant::parse_wildcard_path).transpose()?;
    let (routine, returns) = match name {
        "get_json_object" => (Routine::JSON_PATH, DataType::Utf8View),
        "json_keys" => (Routine::JSON_KEYS, DataType::new_list(DataType::Utf8, true)),
        _ => (Routine::JSON_LENGTH, DataType::Int32),
    };
    Ok(binder.kernel(routine, returns).call(args))
}

/// A number that no VARIANT holds does not keep the rest of its document from being read.
pub fn read_document(call: &Call<'_>) -> Result<ArrayRef> {
    variant::from_json(&call.array(0)?, LongNumbers::AsStrings, |_, error| Err(error))
}

/// Unlike a CAST, it makes no integer of a fraction.
pub fn from_json(call: &Call<'_>) -> Result<ArrayRef> {
    variant::cast(&call.array(0)?, call.returns, CastMode::Assignment, call.time_zone)
}

impl Binder<'_> {
    /// `document -> key`, or `->>` with `as_text`. An index counts from 0, and a constant that starts with `$` is a path.
    pub fn arrow(&self, document: Typed, key: Typed, as_text: bool) -> Result<Typed> {
        let (document, key) = (self.as_document(document, "->", !as_text)?, key.folded());
        let found = match key.as_text() {
            Some(path) if path == "$" || path.starts_with("$.") || path.starts_with("$[") => {
                self.call("variant_get", vec![document, key])?
            }
            _ if key.data_type.is_integer() => {
                self.subscript(document, self.expand("IF(a < 0, a, a + 1)", vec![key])?)?
            }
            _ => self.subscript(document, key)?,
        };
        if as_text { self.expand("CAST(a AS STRING)", vec![found]) } else { Ok(found) }
    }

    /// A column of `json_tuple`.
    pub fn json_member(&self, document: Typed, key: Typed) -> Result<Typed> {
        if !key.data_type.is_string() && !key.data_type.is_null() {
            return Err(cannot_call("json_tuple", &[document, key]));
        }
        Ok(self
            .kernel(Routine::JSON_MEMBER, DataType::Utf8View)
            .call([self.as_json_text(document, "json_tuple")?, key]))
    }

    fn as_document(&self, value: Typed, function: &str, gives_variant: bool) -> Result<Typed> {
        if is_variant(&value.data_type) {
            return Ok(value);
        }
        let text = self.as_json_text(value, function)?;
        match gives_variant {
            true => self.call("parse_json", vec![text]),
            false => Ok(self.kernel(Routine::JSON_DOCUMENT, variant::data_type()).call([text])),
        }
    }

    fn as_json_text(&self, value: Typed, function: &str) -> Result<Typed> {
        match &value.data_type {
            variant if is_variant(variant) => self.call("to_json", vec![value]),
            text if text.is_string() || text.is_null() => self.coerce(value, &DataType::Utf8View),
            other => Err(Error::invalid(format!("{function} needs a VARIANT or JSON text, not {}", type_name(other)))),
        }
    }
}

/// An object's members, in their order.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some(member) = members.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

fn document(text: &str) -> Option<&RawValue> {
    serde_json::from_str(text).ok()
}

fn members(value: &RawValue) -> Option<Vec<(String, &RawValue)>> {
    value.deserialize_map(Members(Vec::new())).ok().map(|members| members.0)
}

fn elements(value: &RawValue) -> Option<Vec<&RawValue>> {
    Vec::deserialize(value).ok()
}

fn follow<'a>(value: &'a RawValue, steps: &[Step]) -> Option<&'a RawValue> {
    steps.iter().try_fold(value, |value, step| match step {
        Step::Key(key) => members(value)?.into_iter().find(|(name, _)| name == key).map(|(_, value)| value),
        Step::Index(index) => {
            let elements = elements(value)?;
            elements
                .get(usize::try_from(if *index < 0 { index + elements.len() as i64 } else { *index }).ok()?)
                .copied()
        }
    })
}

/// Without the white space between its tokens.
fn compact(value: &RawValue) -> String {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let stays = |c: &char| {
        is_quoted ^= *c == '"' && !is_escaped;
        is_escaped = *c == '\\' && !is_escaped;
        is_quoted || !c.is_ascii_whitespace()
    };
    value.get().chars().filter(stays).collect()
}

/// A string without its quotes, and anything else but null as JSON.
fn as_text(value: &RawValue) -> Option<String> {
    (value.get() != "null").then(|| String::deserialize(value).unwrap_or_else(|_| compact(value)))
}

/// Text that is no JSON has nothing at any path. Only several matches of a wildcard make an array, as in Spark.
pub fn follow_path(call: &Call<'_>) -> Result<ArrayRef> {
    let (texts, paths) = (call.texts(0)?, call.texts(1)?);
    let mut parsed = (None, Vec::new());
    call.map_rows::<_, _, StringViewArray>(
        |row| texts.get(row).zip(paths.get(row)),
        |(text, path)| {
            if parsed.0 != Some(path) {
                parsed = (Some(path), variant::parse_wildcard_path(path)?);
            }
            let Some((first, rest)) = parsed.1.split_first() else { return Ok(None) };
            let mut found = Vec::from_iter(document(text).and_then(|value| follow(value, first)));
            for steps in rest {
                found = found
                    .into_iter()
                    .filter_map(elements)
                    .flatten()
                    .filter_map(|element| follow(element, steps))
                    .collect();
            }
            Ok(match found[..] {
                [] => None,
                [only] if rest.is_empty() => as_text(only),
                [only] => Some(compact(only)),
                _ => Some(format!("[{}]", found.into_iter().map(compact).collect::<Vec<_>>().join(","))),
            })
        },
    )
}

pub fn member(call: &Call<'_>) -> Result<ArrayRef> {
    let (texts, keys) = (call.texts(0)?, call.texts(1)?);
    let get = |row| follow(document(texts.get(row)?)?, &[Step::Key(keys.get(row)?.into())]);
    call.map_rows::<_, _, StringViewArray>(get, |value| Ok(as_text(value)))
}

pub fn keys(call: &Call<'_>) -> Result<ArrayRef> {
    let (texts, mut lists) = (call.texts(0)?, ListBuilder::new(StringBuilder::new()));
    lists.extend(
        (0..call.row_count)
            .map(|row| Some(members(document(texts.get(row)?)?)?.into_iter().map(|(name, _)| Some(name)))),
    );
    Ok(Arc::new(lists.finish()))
}

pub fn length(call: &Call<'_>) -> Result<ArrayRef> {
    let texts = call.texts(0)?;
    call.map_rows::<_, _, Int32Array>(
        |row| elements(document(texts.get(row)?)?),
        |elements| Ok(elements.len().try_into().ok()),
    )
}
