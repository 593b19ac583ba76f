//! Keeps the middle of a long IN list or VALUES as text, to be parsed a piece at a time.
//!
//! A syntax tree takes hundreds of times the memory of its text. So a run of items travels in the tree as one
//! placeholder, whose name holds their text. A list's first and last items are never packed.

use std::ops::Range;

use boathouse_base::error::Result;
use sqlparser::ast::{Expr, Value, ValueWithSpan};
use sqlparser::tokenizer::Location;

use crate::cursor::Cursor;
use crate::script::{Token, next_token};

/// The text that is parsed at a time.
const RUN_BYTES: usize = 16 << 10;
/// A space is a token only until the text has been read, so five count as one.
const TOKEN_WEIGHT: usize = 5;
/// A larger row counts toward the limit on a statement's tokens.
const MAX_ITEM_WEIGHT: usize = TOKEN_WEIGHT << 15;
/// A statement nested this deep is refused, and must not fill the memory before that.
const MAX_LEVELS: usize = 10_000;

pub(super) struct Run {
    /// From the comma before its first item, up to the comma after its last.
    pub range: Range<usize>,
    pub has_rows: bool,
}

pub(super) struct Packing {
    pub runs: Vec<Run>,
    /// Outside the runs.
    pub token_count: usize,
    /// Of any list but those of IN and VALUES.
    pub most_items: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum List {
    #[default]
    Other,
    In,
    Values,
}

#[derive(Clone, Copy)]
struct Place {
    offset: usize,
    /// Of all the tokens before it.
    weight: usize,
}

/// What is known inside one pair of brackets.
#[derive(Default)]
struct Level {
    list: List,
    is_pivot: bool,
    comma_count: usize,
    /// The comma before the current item, if that may yet be packed.
    item: Option<Place>,
    /// The comma before the items that may be packed with it.
    run: Option<Place>,
}

/// Finds the runs of constants in IN lists, and of rows that hold no subquery.
pub(super) fn pack(text: &str) -> Packing {
    let (mut outer, mut level) = (Vec::new(), Level::default());
    let (mut runs, mut most_items) = (Vec::<(Run, usize)>::new(), 0);
    let (mut here, mut last, mut last_query) = (Place { offset: 0, weight: 0 }, "", 0);
    while let Some((kind, length)) = next_token(&text[here.offset..]) {
        let (piece, after) = text[here.offset..].split_at(length);
        let is_blank = matches!(kind, Token::Blank);
        match piece {
            _ if is_blank => {}
            "(" | "[" | "{" => {
                match level.list {
                    List::Values if piece == "(" && is_any(last, &[",", "values", "row"]) => {}
                    List::In => level.item = None,
                    _ => level.list = List::Other,
                }
                let list =
                    if piece == "(" && is_any(last, &["in"]) && !level.is_pivot { List::In } else { List::Other };
                let inner = Level { list, is_pivot: is_any(last, &["pivot"]), ..Level::default() };
                if outer.len() < MAX_LEVELS {
                    outer.push(std::mem::replace(&mut level, inner));
                }
            }
            ")" | "]" | "}" => level = outer.pop().unwrap_or_default(),
            "," => {
                let fits = |start: &Place| {
                    level.list != List::Other
                        && last != ","
                        && last_query < start.offset
                        && here.weight - start.weight <= MAX_ITEM_WEIGHT
                };
                level.run = level.item.filter(fits).map(|item| level.run.unwrap_or(item));
                if let Some(start) = level.run.take_if(|start| here.offset - start.offset >= RUN_BYTES) {
                    // A row takes in the lists inside it.
                    runs.truncate(runs.partition_point(|(run, _)| run.range.start < start.offset));
                    let run = Run { range: start.offset..here.offset, has_rows: level.list == List::Values };
                    runs.push((run, here.weight - start.weight));
                }
                level.item = Some(here);
                level.comma_count += usize::from(level.list == List::Other);
                most_items = most_items.max(level.comma_count + 1);
            }
            _ => {
                if is_any(piece, &["select", "values"]) || (last == "(" && is_any(piece, &["from", "table"])) {
                    last_query = here.offset;
                }
                if is_any(piece, &["select"]) {
                    level.comma_count = 0;
                }
                match level.list {
                    _ if is_any(piece, &["values"]) => level = Level { list: List::Values, ..Level::default() },
                    List::Values if is_any(piece, &["row"]) => {}
                    List::In if is_part_of_constant(last, piece, after) => {}
                    List::In if !is_any(piece, &["select", "by", "limit"]) => level.item = None,
                    _ => level.list = List::Other,
                }
            }
        }
        last = if is_blank { last } else { piece };
        here = Place { offset: here.offset + length, weight: here.weight + if is_blank { 1 } else { TOKEN_WEIGHT } };
    }
    let (runs, weights): (Vec<_>, Vec<_>) = runs.into_iter().unzip();
    Packing { runs, token_count: (here.weight - weights.iter().sum::<usize>()) / TOKEN_WEIGHT, most_items }
}

fn is_any(piece: &str, words: &[&str]) -> bool {
    words.iter().any(|word| piece.eq_ignore_ascii_case(word))
}

/// As in `-1.5`, `DATE '2024-01-31'` and `'a'::uuid`.
fn is_part_of_constant(before: &str, piece: &str, after: &str) -> bool {
    piece.starts_with(|first: char| first.is_ascii_digit() || matches!(first, '.' | '-' | '+' | ':'))
        || piece.ends_with('\'')
        || is_any(piece, &["null", "true", "false"])
        || before == ":"
        || (after.trim_start().starts_with('\'') && !is_any(piece, &["select", "by"]))
}

/// A run's text, and the number of `?` before it.
pub(super) struct Packed<'a> {
    pub text: &'a str,
    pub parameters_before: usize,
}

impl<'a> Packed<'a> {
    /// No placeholder that a user writes has a space.
    pub fn name(&self) -> String {
        format!("{} {}", self.parameters_before, self.text)
    }

    fn of(expr: &'a Expr) -> Option<(Self, Location)> {
        let Expr::Value(ValueWithSpan { value: Value::Placeholder(name), span }) = expr else { return None };
        let (number, text) = name.split_once(' ')?;
        Some((Self { text, parameters_before: number.parse().ok()? }, span.start))
    }
}

fn parse_run<T>(first: Option<&Expr>, item: impl FnMut(&mut Cursor) -> Result<T>) -> Result<Option<Vec<T>>> {
    let Some((run, start)) = first.and_then(Packed::of) else { return Ok(None) };
    let mut cursor = Cursor::of_run(&run, start)?;
    let items = cursor.separated(item)?;
    if cursor.is_at_end() { Ok(Some(items)) } else { cursor.expected("',' or ')'") }
}

/// The items that this one of an IN list stands for.
pub fn unpack_item(item: Expr) -> Result<Vec<Expr>> {
    Ok(parse_run(Some(&item), Cursor::expr)?.unwrap_or_else(|| vec![item]))
}

/// The rows that this one of a VALUES stands for, if it is packed.
pub fn unpack_row(row: &[Expr]) -> Result<Option<Vec<Vec<Expr>>>> {
    parse_run(row.first(), |cursor| {
        cursor.take("ROW");
        cursor.list(Cursor::expr)
    })
}

/// The length of a packed row's text. It is 0 for any other.
pub fn packed_bytes(row: &[Expr]) -> usize {
    row.first().and_then(Packed::of).map_or(0, |(run, _)| run.text.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn many(item: &str) -> String {
        vec![item; 20_000].join(",")
    }

    #[test]
    fn only_constants_and_rows_that_stand_alone_are_packed() {
        for (before, item, is_packed) in [
            ("a IN (", "-1.5e3", true),
            ("a IN (", "DATE '2024-01-31' /* , */", true),
            ("a IN (", "'it''s, (' ::uuid", true),
            ("a IN (", "b", false),
            ("a IN (", "?", false),
            ("a IN (SELECT ", "1", false),
            ("a IN (SELECT ", "'a'", false),
            ("PIVOT (sum(a) FOR b IN (", "1", false),
            ("greatest(", "1", false),
            ("VALUES ", "(1, parse_json('{}'), [2, 3])", true),
            ("a IN (VALUES ", "(1)", true),
            ("VALUES ", "(1, (SELECT 2))", false),
            ("VALUES ", "(1, (FROM t))", false),
            ("VALUES ", "ROW(extract(day FROM now()), DEFAULT, ?)", true),
            ("VALUES (1) ORDER BY ", "(1)", false),
        ] {
            let packing = pack(&format!("{before}{}", many(item)));
            assert_eq!(!packing.runs.is_empty(), is_packed, "{before}{item}");
            assert_eq!(packing.token_count < 20_000, is_packed, "{before}{item}");
        }
    }

    #[test]
    fn a_row_with_a_long_list_is_packed_once() {
        let text = format!("VALUES (1), (a IN ({})), (2)", vec!["1000"; 10_000].join(","));
        let runs = Vec::from_iter(pack(&text).runs.into_iter().map(|run| (run.range, run.has_rows)));
        assert_eq!(runs, [(10..text.len() - 5, true)]);
    }
}
