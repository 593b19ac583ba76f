//! Values as text and as JSON.

use std::sync::Arc;

use arrow::array::{Array, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, FieldRef};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use boathouse_base::error::{Error, Result};
use boathouse_scalar::time::{Zone, nanos_per_tick, out_of_range, ticks_of};

type CellWriter<'a> = Box<dyn FnMut(usize) -> Result<String> + 'a>;

/// Hands `visit` each row's values as text, with `None` for NULL. Arrays, maps and structs are JSON.
pub fn for_each_row(batch: &RecordBatch, mut visit: impl FnMut(&[Option<String>])) -> Result<()> {
    let options = json_options();
    let mut columns = Vec::new();
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let write: CellWriter<'_> = if array.data_type().is_nested() {
            let mut encoder = make_encoder(field, array, &options)?;
            Box::new(move |row| {
                let mut json = Vec::new();
                encoder.encode(row, &mut json);
                String::from_utf8(json).map_err(Error::internal)
            })
        } else if let DataType::Timestamp(_, Some(label)) = array.data_type() {
            let instants = Instants::new(array, label)?;
            Box::new(move |row| instants.text(row))
        } else {
            let formatter = ArrayFormatter::try_new(array, &FormatOptions::new())?;
            Box::new(move |row| Ok(formatter.value(row).try_to_string()?))
        };
        columns.push((array.logical_nulls(), write));
    }
    for row in 0..batch.num_rows() {
        let cells = columns.iter_mut().map(|(nulls, write)| {
            nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| write(row)).transpose()
        });
        visit(&cells.collect::<Result<Vec<_>>>()?);
    }
    Ok(())
}

/// An object for each row, with a VARIANT as the document it holds.
pub fn json_lines(batch: &RecordBatch) -> Result<String> {
    let mut writer = arrow::json::WriterBuilder::new()
        .with_explicit_nulls(true)
        .with_encoder_factory(Arc::new(JsonEncoders))
        .build::<_, arrow::json::writer::LineDelimited>(Vec::new());
    writer.write(batch)?;
    String::from_utf8(writer.into_inner()).map_err(Error::internal)
}

fn json_options() -> EncoderOptions {
    EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(JsonEncoders))
}

/// Takes over where Arrow's JSON would quote a document, turn NaN into null, or refuse a map's keys.
#[derive(Debug)]
struct JsonEncoders;

impl EncoderFactory for JsonEncoders {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder> = match array.data_type() {
            DataType::Utf8 if field.extension_type_name() == Some("arrow.json") => {
                Box::new(Document(array.as_string()))
            }
            DataType::Float32 | DataType::Float64 => {
                Box::new(Float(ArrayFormatter::try_new(array, &FormatOptions::new())?))
            }
            DataType::Timestamp(_, Some(label)) => {
                Box::new(Instants::new(array, label).map_err(|error| ArrowError::ExternalError(error.into()))?)
            }
            DataType::Map(..) => {
                let map = array.as_map();
                let Some(value_field) = map.entries().fields().last() else { return Ok(None) };
                Box::new(Map {
                    offsets: map.value_offsets(),
                    keys: ArrayFormatter::try_new(map.keys(), &FormatOptions::new())?,
                    values: make_encoder(value_field, map.values(), options)?,
                })
            }
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

struct Document<'a>(&'a StringArray);

impl Encoder for Document<'_> {
    fn encode(&mut self, row: usize, json: &mut Vec<u8>) {
        json.extend_from_slice(self.0.value(row).as_bytes());
    }
}

struct Float<'a>(ArrayFormatter<'a>);

impl Encoder for Float<'_> {
    fn encode(&mut self, row: usize, json: &mut Vec<u8>) {
        let number = self.0.value(row).to_string();
        json.extend_from_slice(match number.as_str() {
            "NaN" => b"\"NaN\"",
            "inf" => b"\"Infinity\"",
            "-inf" => b"\"-Infinity\"",
            finite => finite.as_bytes(),
        });
    }
}

/// Written in the zone of their label, as a CAST to STRING writes them.
struct Instants {
    ticks: Int64Array,
    nanos_per_tick: i128,
    zone: Zone,
}

impl Instants {
    fn new(array: &dyn Array, label: &str) -> Result<Self> {
        Ok(Self { ticks: ticks_of(array)?, nanos_per_tick: nanos_per_tick(array.data_type()), zone: label.parse()? })
    }

    fn text(&self, row: usize) -> Result<String> {
        self.zone.text(i128::from(self.ticks.value(row)) * self.nanos_per_tick).ok_or_else(out_of_range)
    }
}

impl Encoder for Instants {
    fn encode(&mut self, row: usize, json: &mut Vec<u8>) {
        let text = self.text(row).unwrap_or_else(|error| error.to_string());
        json.extend_from_slice(serde_json::Value::from(text).to_string().as_bytes());
    }
}

struct Map<'a> {
    offsets: &'a [i32],
    keys: ArrayFormatter<'a>,
    values: NullableEncoder<'a>,
}

impl Encoder for Map<'_> {
    fn encode(&mut self, row: usize, json: &mut Vec<u8>) {
        json.push(b'{');
        let entries = self.offsets[row] as usize..self.offsets[row + 1] as usize;
        for entry in entries.clone() {
            let key = serde_json::Value::from(self.keys.value(entry).to_string());
            json.extend_from_slice(format!("{}{key}:", if entry == entries.start { "" } else { "," }).as_bytes());
            if self.values.is_null(entry) { json.extend_from_slice(b"null") } else { self.values.encode(entry, json) }
        }
        json.push(b'}');
    }
}
