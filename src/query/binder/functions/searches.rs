//! Searches for one value's parts in another. DataFusion's compare every pair, and cannot be stopped meanwhile.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int32Array, StringViewArray, new_null_array};
use arrow::row::{Row, RowConverter, Rows, SortField};
use boathouse_base::error::Result;
use boathouse_base::interrupt::checkpoint;
use foldhash::HashSet;
use memchr::memmem::Finder;

use crate::binder::call::Call;

/// A long constant makes every row slow, however small the batch.
const ROWS_PER_CHECKPOINT: usize = 16;

fn each_row<T, A: FromIterator<Option<T>>>(call: &Call<'_>, mut value: impl FnMut(usize) -> Option<T>) -> Result<A> {
    let checked = |row: usize| {
        if row.is_multiple_of(ROWS_PER_CHECKPOINT) {
            checkpoint()?;
        }
        Ok(value(row))
    };
    (0..call.row_count).map(checked).collect()
}

/// The character at which the second text first stands in the first, from 1, or else 0.
pub fn text_positions(call: &Call<'_>) -> Result<ArrayRef> {
    let (texts, wanted, mut finder) = (call.texts(0)?, call.texts(1)?, Finder::new(""));
    let position = |row| {
        let (text, wanted) = texts.get(row).zip(wanted.get(row))?;
        if finder.needle() != wanted.as_bytes() {
            finder = Finder::new(wanted);
        }
        Some(finder.find(text.as_bytes()).map_or(0, |start| text[..start].chars().count() as i32 + 1))
    };
    Ok(Arc::new(each_row::<_, Int32Array>(call, position)?))
}

/// Takes the characters of the second text off the ends of the first.
pub fn trim(call: &Call<'_>, at_start: bool, at_end: bool) -> Result<ArrayRef> {
    let (texts, unwanted) = (call.texts(0)?, call.texts(1)?);
    let (mut listed, mut sorted) = ("", Vec::new());
    let trimmed = |row| {
        let (text, unwanted) = texts.get(row).zip(unwanted.get(row))?;
        if std::mem::replace(&mut listed, unwanted) != unwanted {
            sorted = unwanted.chars().collect();
            sorted.sort_unstable();
        }
        let is_unwanted = |character| sorted.binary_search(&character).is_ok();
        let text = if at_start { text.trim_start_matches(is_unwanted) } else { text };
        Some(if at_end { text.trim_end_matches(is_unwanted) } else { text })
    };
    Ok(Arc::new(each_row::<_, StringViewArray>(call, trimmed)?))
}

/// Whether the first list has all the elements of the second, NULL too, or else any of them but NULL.
pub fn has_elements(call: &Call<'_>, needs_all: bool) -> Result<ArrayRef> {
    let (own, wanted) = (call.datum(0)?, call.datum(1)?);
    let ((own, is_own_constant), (wanted, is_wanted_constant)) = (own.get(), wanted.get());
    let Some((own, wanted)) = own.as_list_opt::<i32>().zip(wanted.as_list_opt::<i32>()) else {
        return Ok(new_null_array(call.returns, call.row_count));
    };
    let converter = RowConverter::new(vec![SortField::new(own.value_type())])?;
    let encode = |values: &ArrayRef| converter.convert_columns(std::slice::from_ref(values));
    let (own_elements, wanted_elements) = (encode(own.values())?, encode(wanted.values())?);
    let null = encode(&new_null_array(&own.value_type(), 1))?;
    let (mut set, mut set_row) = (HashSet::default(), None);
    let has = |row| {
        let (own_row, wanted_row) = (if is_own_constant { 0 } else { row }, if is_wanted_constant { 0 } else { row });
        if own.is_null(own_row) || wanted.is_null(wanted_row) {
            return None;
        }
        if set_row.replace(own_row) != Some(own_row) {
            set.clear();
            set.extend(elements(&own_elements, &own.offsets()[own_row..]));
        }
        let mut wanted = elements(&wanted_elements, &wanted.offsets()[wanted_row..]);
        Some(match needs_all {
            true => wanted.all(|element| set.contains(&element)),
            false => wanted.any(|element| element != null.row(0) && set.contains(&element)),
        })
    };
    Ok(Arc::new(each_row::<_, BooleanArray>(call, has)?))
}

/// Those of the list that `offsets` start with.
fn elements<'a>(all: &'a Rows, offsets: &[i32]) -> impl Iterator<Item = Row<'a>> + use<'a> {
    (offsets[0] as usize..offsets[1] as usize).map(|index| all.row(index))
}
