//! Writes rows as CSV, JSON Lines or Parquet. They have the plain types that a client is sent.

mod values;

use std::collections::HashSet;
use std::io::Write;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use boathouse_base::definition::Properties;
use boathouse_base::error::{Error, Result};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

pub use self::values::for_each_row;
use crate::records::DELIMITERS;

/// A row group is held in memory until it is written.
const MAX_ROW_GROUP_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Csv,
    Json,
    Parquet,
}

impl std::str::FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_lowercase().as_str() {
            "csv" | "tsv" => Ok(Self::Csv),
            "json" | "jsonl" | "ndjson" => Ok(Self::Json),
            "parquet" => Ok(Self::Parquet),
            _ => Err(Error::unsupported(format!("the format '{name}' is not supported. Use parquet, csv or json."))),
        }
    }
}

impl std::fmt::Display for Format {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Csv => "CSV",
            Self::Json => "JSON",
            Self::Parquet => "Parquet",
        })
    }
}

#[derive(Clone, Copy)]
pub struct Layout {
    format: Format,
    delimiter: char,
    has_header: bool,
    /// COPY writes it, to be read back.
    is_file: bool,
}

impl From<Format> for Layout {
    fn from(format: Format) -> Self {
        Self { format, delimiter: ',', has_header: true, is_file: false }
    }
}

impl Layout {
    /// From the options of COPY. Without FORMAT, the ending of `path` tells.
    pub fn from_options(path: &str, mut options: Properties) -> Result<Self> {
        let ending = path.rsplit_once('.').map_or("", |(_, ending)| ending).to_lowercase();
        if matches!(ending.as_str(), "gz" | "zst") {
            return Err(Error::unsupported(format!("COPY does not write .{ending} files. Parquet is compressed.")));
        }
        let name = options.remove("format").map(|name| name.to_lowercase());
        let mut layout = Self::from(match &name {
            Some(name) => name.parse::<Format>()?,
            None => ending.parse().map_err(|_| {
                Error::invalid(format!("'{path}' does not end in .parquet, .csv or .jsonl. Add (FORMAT …)."))
            })?,
        });
        layout.is_file = true;
        if ending == "tsv" || name.as_deref() == Some("tsv") {
            layout.delimiter = '\t';
        }
        for (name, value) in options {
            match (layout.format, name.as_str()) {
                (Format::Csv, "header") => {
                    layout.has_header =
                        value.to_lowercase().parse().map_err(|_| Error::invalid("HEADER is true or false"))?
                }
                (Format::Csv, "delimiter") => {
                    layout.delimiter = crate::hints::parse_delimiter(&value)
                        .map_err(|cause| Error::invalid(format!("DELIMITER: {cause}")))?
                        .into()
                }
                (format, _) => {
                    return Err(Error::unsupported(format!("the option {name} is not supported for writing {format}")));
                }
            }
        }
        Ok(layout)
    }

    /// Whether a VARIANT should come as its bytes, and not as JSON text.
    pub fn holds_variants(self) -> bool {
        self.format == Format::Parquet
    }
}

pub struct Exporter<W: Write + Send>(Sink<W>);

enum Sink<W: Write + Send> {
    Text(Layout, W),
    Parquet(Box<ArrowWriter<W>>),
}

impl<W: Write + Send> Exporter<W> {
    pub fn new(layout: Layout, schema: SchemaRef, mut out: W) -> Result<Self> {
        if layout.format == Format::Json {
            refuse_repeated_names(&schema, str::to_owned)?;
        }
        if layout.format != Format::Parquet {
            if layout.format == Format::Csv && layout.has_header {
                // A reader tells the delimiter from the header, so a name must not seem to hold another.
                let names = schema.fields().iter().map(|field| Some(field.name().as_str()));
                out.write_all(csv_line(names, layout.delimiter, true).as_bytes())?;
            }
            return Ok(Self(Sink::Text(layout, out)));
        }
        refuse_repeated_names(&schema, str::to_lowercase)?;
        if let Some(field) =
            schema.flattened_fields().into_iter().find(|field| matches!(field.data_type(), DataType::Interval(_)))
        {
            return Err(Error::unsupported(format!(
                "Parquet cannot hold the INTERVAL '{}'. CAST it to STRING.",
                field.name()
            )));
        }
        let properties = WriterProperties::builder().set_compression(Compression::ZSTD(Default::default())).build();
        Ok(Self(Sink::Parquet(ArrowWriter::try_new(out, schema, Some(properties))?.into())))
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        match &mut self.0 {
            Sink::Parquet(writer) => {
                writer.write(batch)?;
                if writer.memory_size() > MAX_ROW_GROUP_BYTES {
                    writer.flush()?;
                }
            }
            Sink::Text(Layout { format: Format::Json, .. }, out) => {
                out.write_all(values::json_lines(batch)?.as_bytes())?
            }
            Sink::Text(layout, out) => {
                // The header of one column shows no delimiter, so a reader looks for one in the values.
                let hides_delimiters = layout.is_file && batch.num_columns() == 1;
                let mut text = String::new();
                for_each_row(batch, |cells| {
                    text += &csv_line(cells.iter().map(Option::as_deref), layout.delimiter, hides_delimiters)
                })?;
                out.write_all(text.as_bytes())?;
            }
        }
        Ok(())
    }

    /// Where the bytes so far have gone.
    pub fn out(&mut self) -> &mut W {
        match &mut self.0 {
            Sink::Text(_, out) => out,
            Sink::Parquet(writer) => writer.inner_mut(),
        }
    }

    pub fn finish(self) -> Result<W> {
        let mut out = match self.0 {
            Sink::Text(_, out) => out,
            Sink::Parquet(writer) => writer.into_inner()?,
        };
        Ok(out.flush().map(|()| out)?)
    }
}

/// A reader would keep only one of two columns that have the same `key`.
fn refuse_repeated_names(schema: &SchemaRef, key: fn(&str) -> String) -> Result<()> {
    let mut keys = HashSet::new();
    match schema.fields().iter().map(|field| field.name()).find(|name| !keys.insert(key(name))) {
        Some(name) => Err(Error::invalid(format!("two columns are called '{name}'. Give one another name, with AS."))),
        None => Ok(()),
    }
}

fn needs_quotes(text: &str, delimiter: char) -> bool {
    text.is_empty() || text.contains([delimiter, '"', '\n', '\r']) || text.trim() != text
}

/// Between any of the usual delimiters.
pub(crate) fn needs_quotes_anywhere(text: &str) -> bool {
    DELIMITERS.into_iter().any(|delimiter| needs_quotes(text, delimiter.into()))
}

/// NULL is an empty field, and the empty string a quoted one.
fn csv_line<'a>(cells: impl Iterator<Item = Option<&'a str>>, delimiter: char, hides_delimiters: bool) -> String {
    let mut line = String::new();
    for (position, cell) in cells.enumerate() {
        line.extend((position > 0).then_some(delimiter));
        match cell {
            Some(cell) if needs_quotes(cell, delimiter) || (hides_delimiters && needs_quotes_anywhere(cell)) => {
                line.extend(["\"", &cell.replace('"', "\"\""), "\""])
            }
            cell => line.push_str(cell.unwrap_or_default()),
        }
    }
    line + "\n"
}
