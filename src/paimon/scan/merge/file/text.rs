//! Data files with a row on each line: `csv`, `json` and `text`. Values are taken as text, and then cast by column.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, RecordBatch};
use base64::prelude::{BASE64_STANDARD, Engine};
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::BatchSize;
use boathouse_base::schema::Type;
use bytes::{Buf, BytesMut};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::super::value::{Value, cast, to_array};
use super::conform::Conformer;
use super::decompress::Decompressor;
use super::sequential::{Decoder, is_full};
use crate::spec::options::Options;

/// `codec` is the extension that follows that of the `format`, if any.
pub fn decoder(
    conformer: Conformer,
    options: &Options,
    format: &str,
    codec: Option<&str>,
) -> Result<impl Decoder + use<>> {
    let option = |name: &str, aliases: &[&str], default: &'static str| {
        let value =
            options.get(&format!("{format}.{name}")).or_else(|| aliases.iter().find_map(|key| options.get(key)));
        value.unwrap_or(default)
    };
    let first_char = |name: &str, aliases: &[&str], default| {
        let empty = || Error::invalid(format!("the property '{format}.{name}' must not be empty"));
        option(name, aliases, default).chars().next().ok_or_else(empty)
    };
    first_char("line-delimiter", &["lineSep"], "\n")?;
    let syntax = match format {
        "csv" => Syntax::Csv(Csv {
            delimiter: first_char("field-delimiter", &["field-delimiter", "seq", "delimiter"], ",")?,
            quote: first_char("quote-character", &["quote"], "\"")?,
            escape: first_char("escape-character", &["escape"], "\\")?,
            null: option("null-literal", &["nullvalue"], "").into(),
        }),
        "json" => Syntax::Json,
        _ => Syntax::Text,
    };
    let mut row_type = Type::Struct(conformer.stored.clone());
    leaves_as_text(&mut row_type);
    Ok(TextFile {
        line_delimiter: option("line-delimiter", &["lineSep"], "\n").into(),
        is_at_header: format == "csv" && option("include-header", &["header"], "").eq_ignore_ascii_case("true"),
        decompressor: Decompressor::new(codec)?,
        text: BytesMut::new(),
        searched_bytes: 0,
        conformer,
        syntax,
        row_type,
    })
}

fn leaves_as_text(data_type: &mut Type) {
    match data_type.children().is_empty() {
        true => *data_type = Type::String,
        false => data_type.children_mut().into_iter().for_each(|child| leaves_as_text(&mut child.data_type)),
    }
}

enum Syntax {
    Csv(Csv),
    Json,
    Text,
}

struct TextFile {
    conformer: Conformer,
    syntax: Syntax,
    row_type: Type,
    line_delimiter: String,
    is_at_header: bool,
    decompressor: Decompressor,
    text: BytesMut,
    /// How much of `text` is known to start no delimiter.
    searched_bytes: usize,
}

impl TextFile {
    fn next_line(&mut self, bytes: &mut BytesMut, has_ended: bool) -> Result<Option<BytesMut>> {
        let delimiter = self.line_delimiter.as_bytes();
        loop {
            if let Some(end) = memchr::memmem::find(&self.text[self.searched_bytes..], delimiter) {
                let line = self.text.split_to(std::mem::take(&mut self.searched_bytes) + end);
                self.text.advance(delimiter.len());
                return Ok(Some(line));
            }
            self.searched_bytes = self.text.len().saturating_sub(delimiter.len());
            if !self.decompressor.step(bytes, &mut self.text)? {
                self.searched_bytes = 0;
                return Ok((has_ended && !self.text.is_empty()).then(|| self.text.split()));
            }
        }
    }
}

impl Decoder for TextFile {
    fn decode(&mut self, bytes: &mut BytesMut, has_ended: bool, batch_size: BatchSize) -> Result<Option<RecordBatch>> {
        let (mut rows, mut size_bytes) = (Vec::new(), 0);
        while !is_full(rows.len(), size_bytes, batch_size) {
            let Some(line) = self.next_line(bytes, has_ended)? else { break };
            let line = str::from_utf8(&line).map_err(Error::corrupt)?;
            let line = line.strip_suffix('\r').filter(|_| self.line_delimiter == "\n").unwrap_or(line);
            if std::mem::take(&mut self.is_at_header) {
                continue;
            }
            size_bytes += line.len();
            rows.push(match &self.syntax {
                Syntax::Csv(csv) => csv.row(line)?,
                Syntax::Json => json_value(line, &self.row_type).map_err(Error::corrupt)?,
                Syntax::Text => Value::List(vec![Value::Bytes(line.into())]),
            });
        }
        if rows.is_empty() {
            return Ok(None);
        }
        let rows = to_array(&rows.iter().collect::<Vec<_>>(), &self.row_type.to_arrow())?;
        self.conformer.batch(rows.as_struct(), &parse).map(Some)
    }
}

fn parse(texts: &ArrayRef, written: &Type) -> Result<ArrayRef> {
    if *written != Type::Binary {
        return cast(texts, &written.to_nested_arrow());
    }
    let values = texts.as_string::<i32>().iter().map(|text| text.map(|text| BASE64_STANDARD.decode(text)).transpose());
    Ok(Arc::new(values.collect::<Result<BinaryArray, _>>().map_err(Error::corrupt)?))
}

struct Csv {
    delimiter: char,
    quote: char,
    escape: char,
    null: String,
}

impl Csv {
    fn row(&self, line: &str) -> Result<Value> {
        let (mut chars, mut values) = (line.chars().peekable(), Vec::new());
        loop {
            let (is_quoted, mut text) = (chars.next_if_eq(&self.quote).is_some(), String::new());
            let mut is_open = is_quoted;
            while let Some(next) = chars.next_if(|next| is_open || *next != self.delimiter) {
                if is_open && next == self.quote {
                    let doubled = chars.next_if_eq(&self.quote);
                    is_open = doubled.is_some();
                    text.extend(doubled);
                } else if is_open && next == self.escape {
                    text.push(chars.next_if(|next| [self.quote, self.escape].contains(next)).unwrap_or(next));
                } else {
                    text.push(next);
                }
            }
            if is_open {
                return Err(Error::corrupt("a quoted CSV value does not end on its line"));
            }
            values.push(if !is_quoted && text == self.null { Value::Null } else { Value::Bytes(text.into()) });
            if chars.next().is_none() {
                return Ok(Value::List(values));
            }
        }
    }
}

/// Java writes numbers as strings, and other writers do not. Either way they keep their digits.
fn json_value(json: &str, data_type: &Type) -> serde_json::Result<Value> {
    let child = |json: &RawValue, data_type| json_value(json.get(), data_type);
    Ok(Value::List(match data_type {
        _ if json == "null" => return Ok(Value::Null),
        Type::Struct(fields) => {
            let members: HashMap<String, &RawValue> = serde_json::from_str(json)?;
            let members = fields.iter().map(|field| (members.get(&field.name).unwrap_or(&RawValue::NULL), field));
            members.map(|(json, field)| child(json, &field.data_type)).collect::<Result<_, _>>()?
        }
        Type::Array(element) => {
            let elements: Vec<&RawValue> = serde_json::from_str(json)?;
            elements.into_iter().map(|json| child(json, &element.data_type)).collect::<Result<_, _>>()?
        }
        Type::Map { value, .. } => {
            let members = serde_json::Deserializer::from_str(json).deserialize_map(MembersInOrder)?.into_iter();
            let entry = |key: String, value| Value::List(vec![Value::Bytes(key.into()), value]);
            members
                .map(|(key, json)| child(json, &value.data_type).map(|value| entry(key, value)))
                .collect::<Result<_, _>>()?
        }
        _ if json.starts_with('"') => return Ok(Value::Bytes(serde_json::from_str::<String>(json)?.into())),
        _ => return Ok(Value::Bytes(json.into())),
    }))
}

struct MembersInOrder;

impl<'a> Visitor<'a> for MembersInOrder {
    type Value = Vec<(String, &'a RawValue)>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| members.next_entry().transpose()).collect()
    }
}
