//! The functions that match regular expressions. Positions count characters from 1, and any NULL argument gives NULL.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, ListBuilder, StringBuilder, StringViewArray};
use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use boathouse_base::interrupt::checkpoint;

use super::matcher::{Groups, Matcher, Touching};
use crate::binder::call::Call;
use crate::binder::context::{Binder, Typed};
use crate::binder::growth::check_size;
use crate::binder::routines::Routine;

/// How many compiled patterns are kept, where the pattern differs from row to row.
const MAX_COMPILED: usize = 64;

/// Each routine takes the text, the pattern and the flags first.
pub fn bind(binder: &Binder<'_>, name: &str, mut args: Vec<Typed>) -> Result<Typed> {
    let (none, one) = (|| Typed::literal(""), || Typed::literal(1_i64));
    let (routine, returns, defaults, flags_index) = match name {
        "regexp_like" => (Routine::REGEX_LIKE, DataType::Boolean, vec![none()], 2),
        "regexp_match" => (Routine::REGEX_MATCH, DataType::new_list(DataType::Utf8, true), vec![none()], 2),
        "regexp_replace" => (Routine::REGEX_REPLACE, DataType::Utf8View, vec![none(), none()], 3),
        "regexp_extract" => (Routine::REGEX_EXTRACT, DataType::Utf8View, vec![one(), none()], 3),
        "regexp_extract_all" => {
            (Routine::REGEX_EXTRACT_ALL, DataType::new_list(DataType::Utf8, true), vec![one(), none()], 3)
        }
        "split" => {
            (Routine::REGEX_SPLIT, DataType::new_list(DataType::Utf8, true), vec![Typed::literal(0_i64), none()], 3)
        }
        "regexp_count" => (Routine::REGEX_COUNT, DataType::Int64, vec![one(), none()], 3),
        _ => (Routine::REGEX_POSITION, DataType::Int64, vec![one(), one(), none(), Typed::literal(0_i64)], 4),
    };
    args.extend(defaults.into_iter().skip(args.len().saturating_sub(2)));
    args[2..=flags_index].rotate_right(1);
    if let Some((pattern, flags)) = args[1].as_text().zip(args[2].as_text()) {
        compile(pattern, flags, routine == Routine::REGEX_REPLACE)?;
    }
    Ok(binder.kernel(routine, returns).call(args))
}

fn compile(pattern: &str, flags: &str, may_be_global: bool) -> Result<Matcher> {
    let inline = |flag| match flag {
        'i' | 'm' | 's' | 'x' | 'R' | 'U' => Ok(format!("(?{flag})")),
        'c' => Ok("(?-i)".into()),
        'g' if may_be_global => Ok(String::new()),
        _ => Err(Error::invalid(format!(
            "'{flag}' is no flag of a regular expression here. Use i, c, m, s, x, R or U, or g to replace all."
        ))),
    };
    Matcher::new(&flags.chars().map(inline).collect::<Result<String>>()?, pattern)
}

/// Calls `each` for the rows that have a text, a pattern and flags.
fn for_rows<T>(
    call: &Call<'_>,
    may_be_global: bool,
    mut each: impl FnMut(usize, &str, &Matcher, &str) -> Result<Option<T>>,
) -> Result<Vec<Option<T>>> {
    let (texts, patterns, all_flags) = (call.texts(0)?, call.texts(1)?, call.texts(2)?);
    let mut compiled: HashMap<(&str, &str), Rc<Matcher>> = HashMap::new();
    let mut last: Option<((&str, &str), Rc<Matcher>)> = None;
    let mut results = Vec::with_capacity(call.row_count);
    for row in 0..call.row_count {
        // One row can take long, to compile its pattern or to find its many matches.
        checkpoint()?;
        let (Some(text), Some(key)) = (texts.get(row), patterns.get(row).zip(all_flags.get(row))) else {
            results.push(None);
            continue;
        };
        let regex = match &mut last {
            Some((known, regex)) if *known == key => regex,
            _ => {
                if compiled.len() == MAX_COMPILED {
                    compiled.clear();
                }
                let known = compiled.get(&key).cloned();
                let regex = known.map_or_else(|| compile(key.0, key.1, may_be_global).map(Rc::new), Ok)?;
                compiled.insert(key, regex.clone());
                &last.insert((key, regex)).1
            }
        };
        results.push(each(row, text, regex, key.1)?);
    }
    Ok(results)
}

pub fn like(call: &Call<'_>) -> Result<ArrayRef> {
    Ok(Arc::new(BooleanArray::from(for_rows(call, false, |_, text, regex, _| regex.is_match(text).map(Some))?)))
}

/// The groups of the first match, NULL for one that took no part. Without groups, the whole match.
pub fn groups(call: &Call<'_>) -> Result<ArrayRef> {
    let matches = for_rows(call, false, |_, text, regex, _| {
        let groups = |found: Groups<'_>| -> Vec<_> {
            (usize::from(found.count() > 1)..found.count()).map(|index| Some(found.get(index)?.to_owned())).collect()
        };
        Ok(regex.captures(text, Touching::Counts).next().transpose()?.map(groups))
    })?;
    Ok(text_lists(matches))
}

fn text_lists(rows: Vec<Option<Vec<Option<String>>>>) -> ArrayRef {
    let mut lists = ListBuilder::new(StringBuilder::new());
    lists.extend(rows);
    Arc::new(lists.finish())
}

/// A group of each of the first `limit` matches. One that took no part is empty.
fn extracted(text: &str, regex: &Matcher, group: i64, limit: usize) -> Result<Vec<Option<String>>> {
    let index = usize::try_from(group).ok().filter(|index| *index < regex.group_count());
    let index = index.ok_or_else(|| {
        Error::invalid(format!("the pattern '{}' has no group {group}. 0 is the whole match.", regex.pattern()))
    })?;
    let group = |found: Groups<'_>| Some(found.get(index).unwrap_or_default().to_owned());
    regex.captures(text, Touching::Counts).take(limit).map(|found| found.map(group)).collect()
}

pub fn extract(call: &Call<'_>) -> Result<ArrayRef> {
    let groups = call.integers(3)?;
    let first = |row, text: &str, regex: &Matcher, _: &str| {
        groups
            .get(row)
            .map(|group| Ok(extracted(text, regex, group, 1)?.pop().flatten().unwrap_or_default()))
            .transpose()
    };
    Ok(Arc::new(StringViewArray::from(for_rows(call, false, first)?)))
}

pub fn extract_all(call: &Call<'_>) -> Result<ArrayRef> {
    let groups = call.integers(3)?;
    let all = |row, text: &str, regex: &Matcher, _: &str| {
        groups.get(row).map(|group| extracted(text, regex, group, usize::MAX)).transpose()
    };
    for_rows(call, false, all).map(text_lists)
}

/// Into at most so many parts, if that is above 0. An empty match at either end splits nothing off.
pub fn split(call: &Call<'_>) -> Result<ArrayRef> {
    let limits = call.integers(3)?;
    let parts = |row, text: &str, regex: &Matcher, _: &str| {
        let Some(limit) = limits.get(row) else { return Ok(None) };
        let splits = |cut: &Range<usize>| !cut.is_empty() || (1..text.len()).contains(&cut.start);
        let cuts = regex.matches(text, Touching::IsSkipped).filter(|cut| cut.as_ref().map_or(true, splits));
        let (mut parts, mut start) = (Vec::new(), 0);
        for cut in cuts.take(usize::try_from(limit.saturating_sub(1)).unwrap_or(usize::MAX)) {
            let cut = cut?;
            parts.push(Some(text[std::mem::replace(&mut start, cut.end)..cut.start].to_owned()));
        }
        parts.push(Some(text[start..].to_owned()));
        Ok(Some(parts))
    };
    for_rows(call, false, parts).map(text_lists)
}

/// The text from the character at `start`. `None` if it ends before that.
fn from_position(text: &str, start: i64) -> Result<Option<&str>> {
    let skipped = usize::try_from(start.saturating_sub(1));
    let skipped =
        skipped.map_err(|_| Error::invalid(format!("a search starts at position 1 or later, not {start}")))?;
    Ok(text.char_indices().map(|(offset, _)| offset).chain([text.len()]).nth(skipped).map(|offset| &text[offset..]))
}

pub fn count(call: &Call<'_>) -> Result<ArrayRef> {
    let starts = call.integers(3)?;
    let counts = for_rows(call, false, |row, text, regex, _| {
        let count = |start| {
            let mut matches =
                from_position(text, start)?.into_iter().flat_map(|rest| regex.matches(rest, Touching::Counts));
            matches.try_fold(0, |count, found| found.map(|_| count + 1))
        };
        starts.get(row).map(count).transpose()
    })?;
    Ok(Arc::new(Int64Array::from(counts)))
}

/// Where a group of the nth match starts, or 0.
pub fn position(call: &Call<'_>) -> Result<ArrayRef> {
    let (starts, numbers, groups) = (call.integers(3)?, call.integers(4)?, call.integers(5)?);
    let positions = for_rows(call, false, |row, text, regex, _| {
        let (Some(start), Some(number), Some(group)) = (starts.get(row), numbers.get(row), groups.get(row)) else {
            return Ok(None);
        };
        let (Ok(skipped), Ok(group)) = (usize::try_from(number.saturating_sub(1)), usize::try_from(group)) else {
            return Err(Error::invalid("regexp_instr counts matches from 1, and groups from 0"));
        };
        let Some(rest) = from_position(text, start)? else { return Ok(Some(0)) };
        let nth = regex
            .captures(rest, Touching::Counts)
            .enumerate()
            .find(|(index, found)| *index == skipped || found.is_err());
        let found = nth.map(|(_, found)| found).transpose()?.and_then(|found| found.range(group));
        Ok(Some(found.map_or(0, |found| start + rest[..found.start].chars().count() as i64)))
    })?;
    Ok(Arc::new(Int64Array::from(positions)))
}

pub fn replace(call: &Call<'_>) -> Result<ArrayRef> {
    let replacements = call.texts(3)?;
    let mut size_bytes = 0;
    let replaced = for_rows(call, true, |row, text, regex, flags| {
        let Some(replacement): Option<&str> = replacements.get(row) else { return Ok(None) };
        let limit = if flags.contains('g') { usize::MAX } else { 1 };
        let (mut result, mut copied) = (String::new(), 0);
        let mut put = |found: Range<usize>, new: &str| {
            size_bytes += new.len() as i128;
            if new.len() > found.len() {
                check_size("regexp_replace", size_bytes)?;
            }
            result.extend([&text[std::mem::replace(&mut copied, found.end)..found.start], new]);
            Ok::<_, Error>(())
        };
        if replacement.contains(['\\', '$']) {
            for found in regex.captures(text, Touching::IsSkipped).take(limit) {
                found.and_then(|found| put(found.whole(), &expand(replacement, &found)))?;
            }
        } else {
            regex.matches(text, Touching::IsSkipped).take(limit).try_for_each(|found| put(found?, replacement))?;
        }
        Ok(Some(result + &text[copied..]))
    })?;
    Ok(Arc::new(StringViewArray::from(replaced)))
}

/// `\1`, `$1` and `${name}` stand for groups. A `$` that names no group is just that.
fn expand(replacement: &str, found: &Groups<'_>) -> String {
    let numbered = |digit: u8| found.get(usize::from(digit - b'0')).unwrap_or_default();
    let (mut text, mut rest) = (String::new(), replacement);
    while let Some(first) = rest.chars().next() {
        let (part, length) = match *rest.as_bytes() {
            [b'\\', b'\\', ..] => ("\\", 2),
            [b'\\', b'&', ..] => (numbered(b'0'), 2),
            [b'\\', digit @ b'0'..=b'9', ..] => (numbered(digit), 2),
            [b'$', ..] if let Some(group) = dollar_group(rest, found) => group,
            _ => (&rest[..first.len_utf8()], first.len_utf8()),
        };
        text.push_str(part);
        rest = &rest[length..];
    }
    text
}

/// The text of the group that `$1`, `$name` or `${name}` at the start of `rest` names, and the length of that reference.
fn dollar_group<'t>(rest: &str, found: &Groups<'t>) -> Option<(&'t str, usize)> {
    let after = &rest[1..];
    let (name, length) = match after.strip_prefix('{') {
        Some(braced) => braced.split_once('}').map(|(name, _)| (name, name.len() + 3))?,
        None => {
            let is_number = after.starts_with(|c: char| c.is_ascii_digit());
            let ends_name = |c: char| !(c.is_ascii_digit() || (!is_number && (c.is_alphabetic() || c == '_')));
            after.split(ends_name).next().map(|name| (name, name.len() + 1))?
        }
    };
    let text = match name.parse::<usize>() {
        Ok(index) => (index < found.count()).then(|| found.get(index).unwrap_or_default())?,
        Err(_) => found.named(name)?,
    };
    Some((text, length))
}
