//! Turns the Arrow layouts that clients send into checked VARIANT arrays.

use std::collections::hash_map::Entry;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, BinaryViewBuilder, StructArray, new_null_array};
use arrow::datatypes::{DataType, Fields};
use boathouse_base::error::{Error, Result};
use foldhash::HashMap;

use crate::builder::{Builder, rebuild};
use crate::cast::to_variant;
use crate::column::{Views, binary_views, is_binary};
use crate::json::{LongNumbers, from_json};
use crate::shredding::from_shredded_client;
use crate::types::{self, is_text};
use crate::validate::Validator;
use crate::wire::malformed;

/// Parses JSON text, validates Variant bytes, and casts anything else as SQL would. An error starts `row N: `, where
/// the array's first row is `first_row_number`.
pub fn from_client(array: &ArrayRef, first_row_number: u64) -> Result<ArrayRef> {
    let locate = |row: usize, error: Error| error.context(format_args!("row {}", first_row_number + row as u64));
    match array.data_type() {
        DataType::Null => Ok(new_null_array(&types::data_type(), array.len())),
        text if is_text(text) || is_binary(text) => {
            from_json(array, LongNumbers::Refused, |row, error| Err(locate(row, error)))
        }
        DataType::Struct(fields) if fields.find("typed_value").is_some() => {
            from_shredded_client(array.as_struct(), locate)
        }
        DataType::Struct(fields) if means_variant_bytes(fields) => from_bytes(array.as_struct(), locate),
        _ => to_variant(array, |row, error| Err(locate(row, error))),
    }
}

/// Half of the layout is enough, so that a mistake in it is refused and not stored as an object of two blobs.
fn means_variant_bytes(fields: &Fields) -> bool {
    fields.iter().any(|field| matches!(field.name().as_str(), "metadata" | "value") && is_binary(field.data_type()))
}

fn from_bytes(array: &StructArray, locate: impl Fn(usize, Error) -> Error) -> Result<ArrayRef> {
    let child = |name| array.column_by_name(name).filter(|child| is_binary(child.data_type()));
    let (Some(metadata), Some(values), 2) = (child("metadata"), child("value"), array.num_columns()) else {
        return Err(Error::invalid(format!(
            "Variant bytes must be a struct of two binary fields, 'metadata' and 'value', not {}",
            array.data_type()
        )));
    };
    let values = binary_views(values)?;
    let (dictionaries, choices) = distinct_dictionaries(metadata)?;
    let mut validators: HashMap<usize, Validator<'_>> = HashMap::default();
    let mut views = Views::with_capacity(array.len());
    for (row, choice) in choices.into_iter().enumerate() {
        if array.is_null(row) {
            views.push_null();
            continue;
        }
        let mut check = || {
            let choice = choice.filter(|&choice| choice < dictionaries.len() && dictionaries.is_valid(choice));
            let Some(choice) = choice.filter(|_| values.is_valid(row)) else {
                return Err(malformed("the row is not NULL, but its metadata or value is"));
            };
            let validator = match validators.entry(choice) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(Validator::new(dictionaries.value(choice))?),
            };
            validator.check(values.value(row))?;
            views.push(dictionaries.views()[choice], values.views()[row]);
            Ok(())
        };
        check().map_err(|error| locate(row, error))?;
    }
    let variants = views.finish(dictionaries.data_buffers(), values.data_buffers())?;
    if validators.values().any(|validator| validator.saw_utf16_order) {
        return rebuild(&variants, Builder::copy);
    }
    variants.into_array()
}

/// The different metadata values of a column, and which of them each row has.
fn distinct_dictionaries(metadata: &ArrayRef) -> Result<(BinaryViewArray, Vec<Option<usize>>)> {
    if let Some(encoded) = metadata.as_any_dictionary_opt() {
        let keys = if encoded.values().is_empty() { vec![0; metadata.len()] } else { encoded.normalized_keys() };
        let choices = keys.into_iter().enumerate().map(|(row, key)| encoded.keys().is_valid(row).then_some(key));
        return Ok((binary_views(encoded.values())?, choices.collect()));
    }
    let plain = binary_views(metadata)?;
    let mut distinct = BinaryViewBuilder::new();
    let mut known: HashMap<&[u8], usize> = HashMap::default();
    let mut previous: Option<(&[u8], usize)> = None;
    let is_same = |left: &[u8], right: &[u8]| std::ptr::eq(left, right) || left == right;
    let mut choose = |bytes| match previous {
        Some((same, choice)) if is_same(same, bytes) => choice,
        _ => {
            let next = known.len();
            let choice = *known.entry(bytes).or_insert_with(|| {
                distinct.append_value(bytes);
                next
            });
            previous = Some((bytes, choice));
            choice
        }
    };
    let choices = plain.iter().map(|bytes| bytes.map(&mut choose)).collect();
    Ok((distinct.finish(), choices))
}
