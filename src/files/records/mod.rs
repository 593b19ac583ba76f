//! Text files as records of cells, whether they are CSV or JSON.

mod csv;
mod json;
mod layout;
mod quoting;
mod window;

use std::ops::Range;

use arrow::datatypes::Schema;
use boathouse_base::error::{Error, Result};
use boathouse_variant as variant;
use indicatif::ProgressBar;

pub use self::layout::DELIMITERS;
use self::window::Window;
use crate::Hints;
use crate::export::Format;
use crate::input::Input;
use crate::text::TextReader;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CellKind {
    /// A CSV field, whose type nothing tells.
    Field,
    /// A JSON string, without its quotes and escapes.
    JsonString,
    /// A JSON number, boolean, array or object, as it is written.
    JsonText,
}

#[derive(Clone, Copy)]
pub struct Cell<'a> {
    pub kind: CellKind,
    pub text: &'a str,
}

/// One row. Readers fill the same one again and again, to spare allocations.
#[derive(Clone, Default)]
pub struct Record {
    /// Where it starts.
    pub line: u64,
    text: String,
    /// For each CSV field, whether it was in quotes.
    quoted: Vec<bool>,
    /// By column. An empty field, a JSON null and a missing key are `None`.
    cells: Vec<Option<(CellKind, Range<usize>)>>,
    /// The row as the file has it. A reader fills it only if the caller has made it `Some`.
    pub source: Option<String>,
    /// Set with an error that concerns this row alone, after which reading can go on.
    pub is_bad: bool,
}

impl Record {
    pub fn cell(&self, column: usize) -> Option<Cell<'_>> {
        let (kind, range) = self.cells.get(column)?.clone()?;
        Some(Cell { kind, text: &self.text[range] })
    }

    /// The cells that have a value, with their columns.
    pub fn cells(&self) -> impl Iterator<Item = (usize, Cell<'_>)> {
        (0..self.width()).filter_map(|column| Some((column, self.cell(column)?)))
    }

    /// The cells that hold more than spaces, without the spaces around them.
    pub fn filled(&self) -> impl Iterator<Item = (usize, &str)> {
        self.cells().map(|(column, cell)| (column, cell.text.trim())).filter(|(_, text)| !text.is_empty())
    }

    pub fn size_bytes(&self) -> usize {
        self.text.len()
    }

    pub fn quoted(&self) -> &[bool] {
        &self.quoted
    }

    fn has_quotes(&self) -> bool {
        self.quoted.contains(&true)
    }

    pub fn width(&self) -> usize {
        self.cells.len()
    }

    fn is_blank(&self) -> bool {
        self.filled().next().is_none()
    }

    fn clear(&mut self, line: u64) {
        self.line = line;
        self.is_bad = false;
        self.quoted.clear();
        self.text.clear();
        self.cells.clear();
    }

    fn keep_source(&mut self, text: &str) {
        if let Some(source) = &mut self.source {
            text.trim_end_matches(['\r', '\n']).clone_into(source);
        }
    }

    pub fn set(&mut self, column: usize, cell: Option<Cell<'_>>) {
        if column >= self.cells.len() {
            self.cells.resize(column + 1, None);
        }
        self.cells[column] = cell.map(|Cell { kind, text }| {
            self.text.push_str(text);
            (kind, self.text.len() - text.len()..self.text.len())
        });
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    Csv {
        delimiter: u8,
    },
    /// An object for each row.
    JsonObjects,
    /// Each document whole, as the only column.
    JsonDocuments,
}

/// What becomes of a line that looks like one JSON object, where documents are loaded whole.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JsonLines {
    Parsed,
    /// It is passed on unread, for the server to parse. If it was anything else, the server refuses it.
    Trusted,
}

pub trait Records {
    /// Returns false at the end. An error starts with its line.
    fn read(&mut self, record: &mut Record) -> Result<bool>;

    /// The names of the columns met so far. A CSV column may have an empty one.
    fn names(&self) -> &[String];

    fn syntax(&self) -> Syntax;

    /// Whether a CSV's header has a name without quotes, so its writer does not quote all text.
    fn has_bare_name(&self) -> bool {
        false
    }

    /// What was skipped so far.
    fn notes(&self) -> Vec<String> {
        Vec::new()
    }
}

/// `hints`, and for a TSV also whether `"` quotes its fields, which takes the whole file to tell.
pub fn complete_hints(input: &Input, hints: &Hints) -> Result<Hints> {
    if hints.quotes.is_some() {
        return Ok(hints.clone());
    }
    let open = || -> Result<_> {
        let mut window = open_window(input, hints, &ProgressBar::hidden())?;
        let is_tsv = !is_json(input, &window, hints)
            && layout::find_delimiter(&mut window, is_named_tsv(input), hints)? == b'\t';
        Ok(is_tsv.then_some(window))
    };
    let Some(window) = open()? else { return Ok(hints.clone()) };
    Ok(Hints { delimiter: Some(b'\t'), quotes: Some(quoting::detect(window, open)?), ..hints.clone() })
}

fn open_window(input: &Input, hints: &Hints, progress: &ProgressBar) -> Result<Window> {
    Window::new(TextReader::new(input.text_bytes(progress)?, hints.encoding))
}

fn is_named_tsv(input: &Input) -> bool {
    input.extension() == "tsv"
}

fn is_json(input: &Input, window: &Window, hints: &Hints) -> bool {
    let start = window.rest().trim_start();
    let opens_object = start.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with(['"', '}']));
    match input.extension().as_str() {
        _ if hints.format == Some(Format::Json) => true,
        _ if hints.format == Some(Format::Csv) => opens_object,
        "json" | "jsonl" | "ndjson" | "geojson" => true,
        "csv" | "tsv" => opens_object,
        _ => opens_object || start.starts_with('['),
    }
}

/// The column that takes each JSON document whole.
pub fn whole_column(table: Option<&Schema>) -> Option<String> {
    match &table?.fields()[..] {
        [only] if variant::has_extension(only) => Some(only.name().clone()),
        _ => None,
    }
}

pub fn open(
    input: &Input,
    table: Option<&Schema>,
    hints: &Hints,
    lines: JsonLines,
    progress: &ProgressBar,
) -> Result<Box<dyn Records>> {
    let window = open_window(input, hints, progress)?;
    if !is_json(input, &window, hints) {
        return Ok(Box::new(csv::Csv::open(window, is_named_tsv(input), table, hints)?));
    }
    if hints.format == Some(Format::Csv) {
        return Err(Error::invalid("this is JSON, not CSV"));
    }
    Ok(Box::new(json::Json::open(window, whole_column(table), lines, hints.skips_bad_rows)?))
}
