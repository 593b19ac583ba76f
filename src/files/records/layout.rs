//! Finds a CSV file's delimiter and header from its first rows.

use std::collections::BTreeMap;

use arrow::datatypes::Schema;
use boathouse_base::error::{Error, Result};

use super::Record;
use super::csv::{Dialect, Split, read_record, split_record};
use super::window::{Window, count_line_ends};
use crate::columns::{find_column, is_same_name};
use crate::hints::{Hints, Quotes};
use crate::values::{is_comma_decimal, is_missing_word, is_nan_or_infinity, is_typed_value};

/// In rising preference. A comma is the likeliest of them to be part of the values.
pub const DELIMITERS: [u8; 4] = *b",|;\t";
const SAMPLE_ROWS: usize = 200;

pub struct Layout {
    pub dialect: Dialect,
    pub names: Vec<String>,
    pub has_bare_name: bool,
    pub note: Option<String>,
}

/// Leaves `window` at the first row of data.
pub fn detect(window: &mut Window, is_tsv: bool, table: Option<&Schema>, hints: &Hints) -> Result<Layout> {
    let dialect = Dialect { delimiter: find_delimiter(window, is_tsv, hints)?, quotes: hints.quotes, trims: false };
    let mut layout = Layout { dialect, names: hints.columns.clone(), has_bare_name: false, note: None };
    let rows = sample(window, dialect);
    if !hints.columns.is_empty() || rows.is_empty() {
        return Ok(layout);
    }
    let header_index = if hints.header_line.is_some() { 0 } else { find_header(&rows, table, hints)? };
    let header_line = rows[header_index].line;
    let has_only_text = || rows.iter().all(|row| row.filled().all(|(_, text)| !is_typed_value(text)));
    if header_index == 0 && table.is_none() && hints.header_line.is_none() && (is_comment(&rows[0]) || has_only_text())
    {
        layout.note = Some(format!(
            "line {header_line} was taken as the header. If it is none, give --header-line or --columns."
        ));
    } else if header_index > 0 {
        layout.note = Some(format!("line {header_line} was taken as the header, and the lines above it were skipped."));
    }
    skip_to_line(window, header_line)?;
    let mut header = Record::default();
    read_record(window, layout.dialect, &mut header)?;
    layout.names = column_names(&header)?;
    layout.has_bare_name = header.filled().any(|(column, _)| header.quoted().get(column) == Some(&false));
    layout.dialect.trims =
        header.width() > 1 && header.cells().all(|(column, cell)| column == 0 || cell.text.starts_with(' '));
    Ok(layout)
}

/// Leaves `window` at the first line that may be the header.
pub fn find_delimiter(window: &mut Window, is_tsv: bool, hints: &Hints) -> Result<u8> {
    // Excel reads a first line of `sep=;` as the delimiter.
    let excels_delimiter = match *window.rest().as_bytes() {
        [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] => Some(delimiter),
        _ => None,
    };
    let first_line = if excels_delimiter.is_some() { 2 } else { 1 };
    skip_to_line(window, hints.header_line.map_or(first_line, |line| line.get().max(first_line)))?;
    hints.delimiter.or(excels_delimiter).map_or_else(|| choose_delimiter(window, is_tsv, hints.quotes), Ok)
}

fn skip_to_line(window: &mut Window, line: u64) -> Result<()> {
    while window.line() < line {
        match window.rest().find(['\r', '\n']) {
            Some(at) => window.consume(at + 1),
            None if window.has_ended() => {
                return Err(Error::invalid(format!("it has no line {line} to take as the header.")));
            }
            None => window.extend()?,
        }
    }
    Ok(())
}

/// The first rows that are not blank. A line that does not parse, as a title need not, counts as one field.
fn sample(window: &Window, dialect: Dialect) -> Vec<Record> {
    let (mut rest, mut line, mut rows) = (window.rest(), window.line(), Vec::new());
    while !rest.is_empty() && rows.len() < SAMPLE_ROWS {
        let mut record = Record { line, ..Record::default() };
        let bytes = match split_record(rest, window.has_ended(), dialect, &mut record) {
            Split::Record(bytes) => bytes,
            Split::Incomplete if !rows.is_empty() => break,
            Split::Incomplete | Split::Malformed(_) => {
                let bytes = rest.find(['\r', '\n']).map_or(rest.len(), |at| at + 1);
                record.clear(line);
                record.set(0, Some(super::Cell { kind: super::CellKind::Field, text: &rest[..bytes] }));
                bytes
            }
        };
        line += count_line_ends(rest, bytes);
        rest = &rest[bytes..];
        rows.extend((!record.is_blank()).then_some(record));
    }
    rows
}

/// The one that gives most rows the same number of fields.
fn choose_delimiter(window: &Window, is_tsv: bool, quotes: Option<Quotes>) -> Result<u8> {
    let rows_by = |delimiter| sample(window, Dialect { delimiter, quotes, trims: false });
    let plain = rows_by(b';');
    let is_one_column = plain.len() > 1 && plain.iter().all(|row| row.width() == 1);
    let holds = |row: &Record, test: fn(&str) -> bool| row.filled().all(|(_, text)| test(text));
    // One column of numbers from a spreadsheet that would have put semicolons between two.
    if is_one_column
        && holds(&plain[0], |name| !name.contains(','))
        && plain[1..].iter().all(|row| holds(row, is_comma_decimal))
    {
        return Ok(b';');
    }
    let score = |delimiter| {
        let rows = rows_by(delimiter);
        let (width, count) = commonest(rows.iter().map(Record::width));
        (width > 1).then_some((is_tsv && delimiter == b'\t', count, delimiter == b'\t', width))
    };
    let best = DELIMITERS
        .into_iter()
        .filter_map(|delimiter| Some((score(delimiter)?, delimiter)))
        .max_by_key(|(score, _)| *score);
    Ok(match best {
        Some((_, delimiter)) if is_tsv && delimiter != b'\t' => {
            return Err(Error::invalid(format!(
                "it has no tabs, so it may be one column, or have '{0}' between its fields. Add --delimiter tab or \
                 --delimiter '{0}'.",
                char::from(delimiter)
            )));
        }
        Some((_, delimiter)) => delimiter,
        None if is_tsv => b'\t',
        // Rows of unequal width must be reported, not read as one column.
        None => DELIMITERS
            .into_iter()
            .find(|&delimiter| rows_by(delimiter).first().is_some_and(|row| row.width() > 1))
            .unwrap_or(b','),
    })
}

/// The commonest width, the larger of two that tie, and how often it occurs.
fn commonest(widths: impl Iterator<Item = usize>) -> (usize, usize) {
    let mut counts = BTreeMap::new();
    widths.for_each(|width| *counts.entry(width).or_default() += 1);
    counts.into_iter().max_by_key(|(_, count)| *count).unwrap_or_default()
}

/// The first row that spans the table. Rows above it are skipped only on evidence that it is the header.
fn find_header(rows: &[Record], table: Option<&Schema>, hints: &Hints) -> Result<usize> {
    let (usual_width, _) = commonest(rows.iter().map(Record::width));
    let usual_rows = rows.iter().filter(|row| row.width() == usual_width);
    let most_filled = usual_rows.map(|row| row.filled().count()).max().unwrap_or_default();
    let spans_table = |row: &Record| {
        // pandas leaves the name of its index empty.
        let names = row.filled().count() + usize::from(row.width() > 1 && row.cell(0).is_none());
        2 * names > most_filled && row.width() >= most_filled && (row.width() == usual_width || !is_comment(row))
    };
    let first = rows.iter().position(spans_table).unwrap_or_default();
    let names_table =
        |row: &Record| table.is_some_and(|it| row.filled().all(|(_, name)| find_column(it, name).is_some()));
    let is_plainly_header = |index: &usize| {
        let (row, data) = (&rows[*index], &rows[index + 1..]);
        spans_table(row) && (names_table(row) || names_typed_column(row, data) || has_years_for_names(row, data))
    };
    // A comment or a title can have as many fields as the table. It is the header unless the next row is plainly one.
    let stands_apart =
        matches!(&rows[first..], [title, next, after, ..] if next.line > title.line + 1 && after.line == next.line + 1);
    let after_remarks = (first + usize::from(stands_apart)..rows.len()).find(|index| !is_comment(&rows[*index]));
    let index = after_remarks.filter(is_plainly_header).unwrap_or(first);
    let (above, header, data) = (&rows[..index], &rows[index], &rows[index + 1..]);
    if may_be_table(above, header, hints) {
        return Err(Error::invalid(format!(
            "line {}: these may be rows of data, or notes above the header on line {1}. Split the file, or skip them with \
             --header-line {1}.",
            above.iter().find(|row| !is_comment(row)).unwrap_or(header).line,
            header.line
        )));
    }
    if names_table(header) {
        return Ok(index);
    }

    let names_typed_column = names_typed_column(header, data);
    let is_value = |(column, name)| is_typed_value(name) || (is_gap(name) && is_typed_column(data, column));
    let has_value_for_name = header.filled().any(is_value) && !has_years_for_names(header, data);
    if has_value_for_name && !names_typed_column {
        return Err(Error::invalid(format!(
            "line {}: this looks like data, not like the columns' names. Give the names with --columns, or the line that \
             holds them with --header-line.",
            header.line
        )));
    }
    if most_filled == 1 && !names_typed_column {
        return Err(Error::invalid(format!(
            "line {0}: this may be the column's name, or its first value. Say which line has the name, as in \
             --header-line {0}, or give one with --columns.",
            header.line
        )));
    }
    if is_comment(header) && !names_typed_column && !data.is_empty() {
        return Err(Error::invalid(format!(
            "line {0}: this may be the header, or a comment above it. Say which line has the names, as in --header-line {0}.",
            header.line
        )));
    }
    let Some(last_above) = above.last() else { return Ok(index) };
    // Below a line of one field, that may be the column's name and this a value that holds a delimiter.
    let follows_blank_row = header.line > last_above.line + 1 && data.iter().all(|row| row.width() > 1);
    let are_titles = above.iter().all(|row| is_comment(row) || (most_filled > 2 && row.filled().count() == 1));
    // A row of values above the header is not skipped in silence, and a header with no row below it proves nothing.
    let has_values = |row: &Record| !is_comment(row) && row.filled().all(|(_, text)| is_typed_value(text));
    let may_lose_rows = (hints.hides_notes && above.iter().any(has_values)) || (data.is_empty() && !are_titles);
    if (names_typed_column || follows_blank_row || are_titles) && !may_lose_rows {
        return Ok(index);
    }
    Err(Error::invalid(format!(
        "line {}: this may be the header, or a title above the one on line {}. Say which line with --header-line, and \
         give the --delimiter if values hold commas or semicolons.",
        rows[0].line, header.line
    )))
}

/// Whether the rows above the header look like an export of fewer columns, to which a later one was appended.
fn may_be_table(above: &[Record], header: &Record, hints: &Hints) -> bool {
    let is_label = |row: &Record| row.filled().next().is_some_and(|(_, text)| text.ends_with(':'));
    let rows: Vec<_> = above.iter().filter(|row| !is_comment(row) && !is_label(row)).collect();
    let Some((last, earlier)) = rows.split_last() else { return false };
    let is_name = |(_, text): (usize, &str)| header.filled().any(|(_, name)| is_same_name(name, text));
    // A blank line sets notes apart, but only a note on the load tells the user that they were skipped.
    let is_set_apart = header.line > last.line + 1 && !hints.hides_notes;
    earlier.iter().any(|row| row.filled().all(is_name))
        || (!is_set_apart && rows.iter().filter(|row| row.filled().count() > 1).count() > 1)
}

/// A `#` alone names a column of row numbers.
fn is_comment(row: &Record) -> bool {
    let is_remark = |text: &str| (text.starts_with('#') || text.starts_with("//")) && (text != "#" || row.width() == 1);
    row.quoted().first() != Some(&true)
        && row.filled().next().is_some_and(|(column, text)| column == 0 && is_remark(text))
}

fn is_gap(text: &str) -> bool {
    text.is_empty() || is_missing_word(text) || is_nan_or_infinity(text)
}

fn is_typed_column(data: &[Record], column: usize) -> bool {
    let texts = data.iter().filter_map(|row| Some(row.cell(column)?.text.trim()));
    let mut values = texts.filter(|text| !is_gap(text)).peekable();
    values.peek().is_some() && values.all(is_typed_value)
}

/// Whether `header` has a word above numbers, dates or booleans.
fn names_typed_column(header: &Record, data: &[Record]) -> bool {
    header.filled().any(|(column, name)| !is_typed_value(name) && !is_gap(name) && is_typed_column(data, column))
}

/// Years name the columns of a pivot table. One year alone, or years above years, are more likely a row of data.
fn has_years_for_names(header: &Record, data: &[Record]) -> bool {
    let is_year = |text: &str| text.trim().parse().is_ok_and(|year: u16| (1800..2200).contains(&year));
    let holds_years = |column| {
        let values = || data.iter().filter_map(move |row| row.cell(column));
        2 * values().filter(|cell| is_year(cell.text)).count() > values().count()
    };
    let typed = || header.filled().filter(|(_, name)| is_typed_value(name));
    typed().count() > 1 && typed().all(|(column, name)| is_year(name) && !holds_years(column))
}

fn column_names(header: &Record) -> Result<Vec<String>> {
    let mut names = vec![String::new(); header.width()];
    for (column, name) in header.filled() {
        let name = name.split_whitespace().collect::<Vec<_>>().join(" ");
        if name.contains(char::is_control) {
            return Err(Error::invalid("this is not text, Parquet or Arrow IPC, so it cannot be loaded."));
        }
        if names.iter().any(|earlier| is_same_name(earlier, &name)) {
            return Err(Error::invalid(format!("line {}: two columns are named '{name}'. Rename one.", header.line)));
        }
        names[column] = name;
    }
    Ok(names)
}
