//! Prints a result as a table, as CSV or as JSON Lines.

mod table;
mod values;

use std::io::IsTerminal;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use boathouse_base::error::Result;
use clap::ValueEnum;

use super::terminal;

/// A table's widths depend on all its rows, so a long result is printed as several tables of this many.
const ROWS_PER_TABLE: usize = 10_000;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Jsonl,
}

pub struct Printer {
    format: Format,
    schema: SchemaRef,
    is_terminal: bool,
    has_printed: bool,
    table_rows: Vec<Vec<String>>,
}

impl Printer {
    pub fn new(format: Format, schema: SchemaRef) -> Self {
        Self {
            format,
            schema,
            is_terminal: std::io::stdout().is_terminal(),
            has_printed: false,
            table_rows: Vec::new(),
        }
    }

    pub fn print(&mut self, batch: &RecordBatch) -> Result<()> {
        match self.format {
            Format::Table => {
                values::for_each_row(batch, |cells| {
                    let text = |cell: &Option<String>| terminal::escape(cell.as_deref().unwrap_or("NULL")).into_owned();
                    self.table_rows.push(cells.iter().map(text).collect());
                })?;
                if self.table_rows.len() >= ROWS_PER_TABLE { self.print_table() } else { Ok(()) }
            }
            Format::Csv => {
                let mut text = String::new();
                if !self.has_printed {
                    push_csv_line(&mut text, self.schema.fields().iter().map(|field| Some(field.name().as_str())));
                }
                values::for_each_row(batch, |cells| push_csv_line(&mut text, cells.iter().map(Option::as_deref)))?;
                self.write(&text)
            }
            Format::Jsonl => self.write(&values::json_lines(batch)?),
        }
    }

    /// Prints what is held back, and the header of a result that had no rows.
    pub fn finish(mut self) -> Result<()> {
        match self.format {
            Format::Table if !self.has_printed || !self.table_rows.is_empty() => self.print_table(),
            Format::Csv if !self.has_printed => self.print(&RecordBatch::new_empty(self.schema.clone())),
            _ => Ok(()),
        }
    }

    fn print_table(&mut self) -> Result<()> {
        let width = terminal_size::terminal_size_of(std::io::stdout()).map(|(width, _)| width.0);
        let text = table::render(&self.schema, std::mem::take(&mut self.table_rows), width);
        self.write(&text)
    }

    /// A file or a pipe gets the exact text.
    fn write(&mut self, text: &str) -> Result<()> {
        self.has_printed = true;
        terminal::print(if self.is_terminal { terminal::escape(text) } else { text.into() }.as_bytes())
    }
}

/// NULL is an empty field, and the empty string a quoted one.
fn push_csv_line<'a>(text: &mut String, cells: impl Iterator<Item = Option<&'a str>>) {
    for (position, cell) in cells.enumerate() {
        if position > 0 {
            text.push(',');
        }
        match cell {
            Some(cell) if cell.is_empty() || cell.contains([',', '"', '\n', '\r']) || cell.trim() != cell => {
                text.extend(["\"", &cell.replace('"', "\"\""), "\""]);
            }
            cell => text.push_str(cell.unwrap_or_default()),
        }
    }
    text.push('\n');
}
