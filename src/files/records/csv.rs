//! Reads CSV and TSV.
//!
//! The usual CSV libraries accept any input, so one stray quote silently joins rows. This reader refuses it.

use arrow::datatypes::Schema;
use boathouse_base::error::{Error, Result};

use super::layout::{self, Layout};
use super::window::Window;
use super::{Cell, CellKind, Record, Records, Syntax};
use crate::hints::{EmptyRows, Hints, Quotes};

pub struct Csv {
    window: Window,
    layout: Layout,
    /// The number of fields in the first row. It may differ from the header's by a delimiter at the end of each line.
    row_width: Option<usize>,
    empty_rows: Option<EmptyRows>,
    hides_notes: bool,
    /// The line of the first empty row that may be no data, and how many there are. No row may follow them.
    gap: Option<(u64, usize)>,
}

impl Csv {
    pub fn open(mut window: Window, is_tsv: bool, table: Option<&Schema>, hints: &Hints) -> Result<Self> {
        let layout = layout::detect(&mut window, is_tsv, table, hints)?;
        Ok(Self {
            window,
            layout,
            row_width: None,
            empty_rows: hints.empty_rows,
            hides_notes: hints.hides_notes,
            gap: None,
        })
    }

    /// Spreadsheets save a blank row as its delimiters, and that is also how databases write a row of NULLs.
    fn is_empty_row_data(&mut self, record: &Record) -> Result<bool> {
        let names = &self.layout.names;
        let is_line_blank = record.width() == 1 && !record.has_quotes();
        let fits = record.width() == names.len() || self.row_width == Some(record.width());
        if !fits || (is_line_blank && names.len() > 1) {
            return Ok(false);
        }
        match self.empty_rows {
            Some(action) => Ok(action == EmptyRows::Keep),
            None if names.len() == 1 && !is_line_blank => Ok(true),
            None if record.has_quotes() => Err(ambiguous_empty_row(self.gap.map_or(record.line, |(line, _)| line))),
            None => {
                self.gap.get_or_insert((record.line, 0)).1 += 1;
                Ok(false)
            }
        }
    }

    fn check_width(&mut self, record: &Record) -> Result<()> {
        let names = &self.layout.names;
        let width = record.width();
        if width == names.len() {
            self.row_width.get_or_insert(width);
            return Ok(());
        }
        let has_named_columns = names.iter().skip(width).all(String::is_empty);
        let ends_blank = record.filled().all(|(column, _)| column < names.len());
        if has_named_columns && ends_blank && *self.row_width.get_or_insert(width) == width {
            return Ok(());
        }
        let advice = match width > names.len() {
            true => "Put quotes around a value that holds the delimiter",
            false => "Complete the row, or remove it if it is no data",
        };
        let (line, expected, plural) = (record.line, names.len(), if width == 1 { "" } else { "s" });
        Err(Error::invalid(format!(
            "line {line}: {width} field{plural}, but the file has {expected} columns. {advice}."
        )))
    }
}

impl Records for Csv {
    fn read(&mut self, record: &mut Record) -> Result<bool> {
        while read_record(&mut self.window, self.layout.dialect, record)? {
            if !record.is_blank() || self.is_empty_row_data(record)? {
                if let Some((line, _)) = self.gap {
                    return Err(ambiguous_empty_row(line));
                }
                return self.check_width(record).map(|()| true).inspect_err(|_| record.is_bad = true);
            }
        }
        match self.gap {
            // A spreadsheet leaves a run of them below its data. A single one is as likely a row of NULLs, sorted last.
            Some((line, count)) if self.hides_notes || (self.layout.names.len() > 1 && count == 1) => {
                Err(ambiguous_empty_row(line))
            }
            _ => Ok(false),
        }
    }

    fn names(&self) -> &[String] {
        &self.layout.names
    }

    fn syntax(&self) -> Syntax {
        Syntax::Csv { delimiter: self.layout.dialect.delimiter }
    }

    fn has_bare_name(&self) -> bool {
        self.layout.has_bare_name
    }

    fn notes(&self) -> Vec<String> {
        let skipped =
            |(line, _)| format!("line {line}: empty rows at the end were skipped. --empty-rows keep makes them NULLs.");
        self.layout.note.clone().into_iter().chain(self.gap.map(skipped)).collect()
    }
}

fn ambiguous_empty_row(line: u64) -> Error {
    Error::invalid(format!(
        "line {line}: this row is empty, and may be a row of NULLs or only a gap. Add --empty-rows keep or --empty-rows \
         skip."
    ))
}

#[derive(Clone, Copy)]
pub struct Dialect {
    pub delimiter: u8,
    /// `None` is `On`, except that between tabs a broken quote is a plain character. That suits a first look at a file.
    pub quotes: Option<Quotes>,
    /// Whether spaces around unquoted fields are only there for the eye.
    pub trims: bool,
}

pub enum Split {
    /// A record of this many bytes, with its line end.
    Record(usize),
    Incomplete,
    Malformed(&'static str),
}

pub fn read_record(window: &mut Window, dialect: Dialect, record: &mut Record) -> Result<bool> {
    while !(window.has_ended() && window.rest().is_empty()) {
        record.clear(window.line());
        match split_record(window.rest(), window.has_ended(), dialect, record) {
            Split::Record(bytes) => {
                record.keep_source(&window.rest()[..bytes]);
                window.consume(bytes);
                return Ok(true);
            }
            Split::Incomplete => window.extend()?,
            Split::Malformed(cause) => {
                let (line, field) = (record.line, record.width() + 1);
                let advice = "If the file does not quote its values, add --quotes off.";
                return Err(Error::invalid(format!("line {line}: field {field} {cause} {advice}")));
            }
        }
    }
    Ok(false)
}

/// Adds the fields of the record that `text` starts with to `record`.
pub fn split_record(text: &str, has_ended: bool, dialect: Dialect, record: &mut Record) -> Split {
    let Dialect { delimiter, quotes, trims } = dialect;
    let forgives = quotes.is_none() && delimiter == b'\t';
    let mut push = |text: &str, is_quoted: bool| {
        record.quoted.push(is_quoted);
        record.set(record.width(), (!text.is_empty()).then_some(Cell { kind: CellKind::Field, text }));
    };
    let mut rest = text;
    loop {
        let quoted = if quotes == Some(Quotes::Off) { None } else { split_quoted(rest, has_ended, delimiter) };
        match quoted {
            Some(Ok((inner, after))) => {
                if inner.contains('"') {
                    push(&inner.replace("\"\"", "\""), true)
                } else {
                    push(inner, true)
                }
                rest = after;
            }
            Some(Err(fault)) if !forgives || matches!(fault, Split::Incomplete) => return fault,
            _ => {
                let end = memchr::memchr3(delimiter, b'\n', b'\r', rest.as_bytes()).unwrap_or(rest.len());
                push(if trims { rest[..end].trim_matches(' ') } else { &rest[..end] }, false);
                rest = &rest[end..];
            }
        }
        let line_end_bytes = match rest.as_bytes() {
            [] if has_ended => 0,
            [] => return Split::Incomplete,
            [b'\r', b'\n', ..] => 2,
            [b'\r' | b'\n', ..] => 1,
            _ => {
                rest = &rest[1..];
                continue;
            }
        };
        return Split::Record(text.len() - rest.len() + line_end_bytes);
    }
}

/// If the field that `text` starts with is quoted: what is between its quotes, and the text after the field.
fn split_quoted(text: &str, has_ended: bool, delimiter: u8) -> Option<Result<(&str, &str), Split>> {
    let is_padding = |character| character == ' ' && delimiter != b' ';
    let inner = text.trim_start_matches(is_padding).strip_prefix('"')?;
    let mut quotes = memchr::memchr_iter(b'"', inner.as_bytes());
    while let Some(at) = quotes.next() {
        if inner[at + 1..].starts_with('"') {
            quotes.next();
            continue;
        }
        let after = inner[at + 1..].trim_start_matches(is_padding);
        let ends_field = after.bytes().next().is_none_or(|byte| matches!(byte, b'\r' | b'\n') || byte == delimiter);
        let fault = "has text after its closing quote. Close every quote, and write one inside a value as \"\".";
        return Some(if ends_field { Ok((&inner[..at], after)) } else { Err(Split::Malformed(fault)) });
    }
    Some(Err(if has_ended { Split::Malformed("opens a quote that is never closed.") } else { Split::Incomplete }))
}
