//! Reads JSON Lines, documents that follow one another, and an array of documents.

use std::borrow::Cow;
use std::fmt;

use boathouse_base::error::{Error, Result};
use foldhash::HashMap;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::window::{Window, count_line_ends};
use super::{Cell, CellKind, JsonLines, Record, Records, Syntax};

/// More keys than this are data rather than columns.
const MAX_COLUMNS: usize = 2000;
const WHOLE_ADVICE: &str = "To load each document whole, first CREATE TABLE with one VARIANT column.";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    TopLevel,
    BeforeFirstElement,
    AfterElement,
    AfterArray,
}

pub struct Json {
    window: Window,
    place: Place,
    is_whole: bool,
    lines: JsonLines,
    skips_bad_lines: bool,
    columns: Columns,
}

impl Json {
    /// With `whole_into`, each document is one value of that column.
    pub fn open(window: Window, whole_into: Option<String>, lines: JsonLines, skips_bad_lines: bool) -> Result<Self> {
        let is_whole = whole_into.is_some();
        let columns = Columns { names: whole_into.into_iter().collect(), ..Columns::default() };
        let mut json = Self { window, place: Place::TopLevel, is_whole, lines, skips_bad_lines, columns };
        if json.peek()? == Some(b'[') && !starts_with_two_values(json.window.rest()) {
            json.window.consume(1);
            json.place = Place::BeforeFirstElement;
        }
        Ok(json)
    }

    /// Skips white space, and returns the byte after it.
    fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            let rest = self.window.rest();
            // Files that were joined keep their byte-order marks.
            let after = rest.trim_start_matches([' ', '\t', '\r', '\n', '\u{feff}']);
            let (skipped, next) = (rest.len() - after.len(), after.bytes().next());
            self.window.consume(skipped);
            if next.is_some() || self.window.has_ended() {
                return Ok(next);
            }
            self.window.extend()?;
        }
    }

    /// Moves to the start of the next document, or returns false at the end.
    fn seek_document(&mut self) -> Result<bool> {
        let next = self.peek()?;
        let cause = match (self.place, next) {
            (Place::TopLevel, _) | (Place::AfterArray, None) => return Ok(next.is_some()),
            (Place::AfterArray, _) => "there is more after the array's closing bracket.",
            (_, None) => "the file ends before its array does. Is it cut short?",
            (_, Some(b']')) => {
                self.window.consume(1);
                self.place = Place::AfterArray;
                return self.seek_document();
            }
            (Place::BeforeFirstElement, _) => {
                self.place = Place::AfterElement;
                return Ok(true);
            }
            (_, Some(b',')) => {
                self.window.consume(1);
                return self.peek().map(|_| true);
            }
            _ => "invalid JSON: expected `,` or `]`.",
        };
        Err(Error::invalid(format!("line {}: {cause}", self.window.line())))
    }

    /// Parses the document at the window's start, and returns its length.
    fn parse_document(&mut self, record: &mut Record) -> serde_json::Result<usize> {
        let text = self.window.rest();
        record.clear(self.window.line());
        let document = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(text))?.get();
        if self.is_whole {
            record.set(0, Some(Cell { kind: CellKind::JsonText, text: document }));
        } else if document.starts_with('{') {
            serde_json::Deserializer::from_str(document).deserialize_map(Row { columns: &mut self.columns, record })?;
        } else {
            return Err(serde::de::Error::custom(format!("this is no object, so it has no columns. {WHOLE_ADVICE}")));
        }
        Ok(document.len())
    }

    /// Moves past a bad line of JSON Lines. In a document of several lines the next one is indented, and that is left alone.
    fn skip_line(&mut self, record: &mut Record) -> Result<bool> {
        loop {
            let rest = self.window.rest();
            let (line, after) = rest.split_at(rest.find(['\n', '\r']).unwrap_or(rest.len()));
            let next = after.trim_start_matches(['\n', '\r']).chars().next();
            if next.is_none() && !self.window.has_ended() {
                self.window.extend()?;
                continue;
            }
            let is_alone = self.place == Place::TopLevel
                && line.trim() != "{"
                && !next.is_some_and(|next| next.is_whitespace() || "\"}]".contains(next));
            if is_alone {
                record.keep_source(line);
                self.window.consume(line.len());
            }
            return Ok(is_alone);
        }
    }

    fn explain(&self, error: &serde_json::Error) -> Error {
        let (text, first_line) = (self.window.rest(), self.window.line());
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
        if error.is_data() {
            return Error::invalid(format!("line {first_line}: {cause}"));
        }
        let line_start: usize = text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
        let offset = (line_start + error.column().saturating_sub(1)).min(text.len());
        let line = first_line + count_line_ends(text, offset);
        let found = if error.is_eof() {
            ""
        } else {
            text[text.floor_char_boundary(offset)..].lines().next().unwrap_or_default()
        };
        let near = if found.is_empty() { String::new() } else { format!(" near `{found:.20}`") };
        let start =
            if line == first_line { String::new() } else { format!(", in the document from line {first_line}") };
        let cause = cause.replace("EOF", "the file ends");
        let advice = advice(&text[..text.floor_char_boundary(offset)], found);
        Error::invalid(format!("line {line}: invalid JSON{near}: {cause}{start}.{advice}"))
    }
}

impl Records for Json {
    fn read(&mut self, record: &mut Record) -> Result<bool> {
        if !self.seek_document()? {
            return Ok(false);
        }
        let is_trusted = self.is_whole && self.lines == JsonLines::Trusted && self.place == Place::TopLevel;
        if is_trusted && let Some(line) = braced_line(self.window.rest()) {
            record.clear(self.window.line());
            record.set(0, Some(Cell { kind: CellKind::JsonText, text: line }));
            record.keep_source(line);
            self.window.consume_in_line(line.len());
            return Ok(true);
        }
        // The window may end inside the document. An error is real if it stays in its place when there is more text.
        let mut last_fault = None;
        loop {
            match self.parse_document(record) {
                Ok(bytes) if bytes < self.window.rest().len() || self.window.has_ended() => {
                    record.keep_source(&self.window.rest()[..bytes]);
                    self.window.consume(bytes);
                    return Ok(true);
                }
                Ok(_) => {}
                Err(error) => {
                    let fault = Some((error.line(), error.column()));
                    if self.window.has_ended() || std::mem::replace(&mut last_fault, fault) == fault {
                        let cause = self.explain(&error);
                        record.is_bad = self.skips_bad_lines && self.skip_line(record)?;
                        return Err(cause);
                    }
                }
            }
            self.window.extend()?;
        }
    }

    fn names(&self) -> &[String] {
        &self.columns.names
    }

    fn syntax(&self) -> Syntax {
        if self.is_whole { Syntax::JsonDocuments } else { Syntax::JsonObjects }
    }
}

/// The first line, if it has a brace at each end.
fn braced_line(text: &str) -> Option<&str> {
    let end = text.starts_with('{').then(|| memchr::memchr2(b'\n', b'\r', text.as_bytes()))??;
    Some(&text[..end]).filter(|line| line.ends_with('}'))
}

/// For what Python and JavaScript write that is not JSON. The fault lies between `before` and `found`.
fn advice(before: &str, found: &str) -> &'static str {
    match found.as_bytes() {
        _ if found.starts_with("NaN") || found.starts_with("Infinity") => " JSON has no NaN or Infinity: write null.",
        [b'}' | b']', ..] if before.trim_end().ends_with(',') => " Remove the comma before the bracket.",
        [b'/' | b'#', ..] => " JSON has no comments.",
        [b'\'', ..] => " JSON takes double quotes.",
        _ => "",
    }
}

/// Tells lines that are arrays from one array of documents.
fn starts_with_two_values(text: &str) -> bool {
    serde_json::Deserializer::from_str(text).into_iter::<&RawValue>().take(2).map_while(|value| value.ok()).count() == 2
}

#[derive(Default)]
struct Columns {
    names: Vec<String>,
    /// By each spelling met, and by the name in lower case.
    positions: HashMap<String, usize>,
    /// Which columns the current object has had a key for.
    is_seen: Vec<bool>,
}

impl Columns {
    fn position(&mut self, key: &str) -> Result<usize, String> {
        if let Some(position) = self.positions.get(key) {
            return Ok(*position);
        }
        if self.positions.len() >= 2 * MAX_COLUMNS || self.names.len() >= MAX_COLUMNS {
            return Err(format!("the documents have over {MAX_COLUMNS} different keys. {WHOLE_ADVICE}"));
        }
        let position = *self.positions.entry(key.to_lowercase()).or_insert(self.names.len());
        if position == self.names.len() {
            self.names.push(key.into());
            self.is_seen.push(false);
        }
        self.positions.insert(key.into(), position);
        Ok(position)
    }
}

/// Reads an object into a record.
struct Row<'a> {
    columns: &'a mut Columns,
    record: &'a mut Record,
}

/// Borrowed unless it has escapes.
#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Visitor<'de> for Row<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        use serde::de::Error as _;
        self.columns.is_seen.fill(false);
        while let Some((Text(key), value)) = entries.next_entry::<Text<'de>, &RawValue>()? {
            let column = self.columns.position(&key).map_err(A::Error::custom)?;
            if std::mem::replace(&mut self.columns.is_seen[column], true) {
                return Err(A::Error::custom(format!("the key '{key}' comes twice, in the same or another case.")));
            }
            match value.get() {
                "null" => {}
                text if text.starts_with('"') => {
                    let lone_surrogate = |_| A::Error::custom(format!("key '{key}' has half of a surrogate pair."));
                    let Text(text) = serde_json::from_str(text).map_err(lone_surrogate)?;
                    self.record.set(column, Some(Cell { kind: CellKind::JsonString, text: &text }));
                }
                text => self.record.set(column, Some(Cell { kind: CellKind::JsonText, text })),
            }
        }
        Ok(())
    }
}
