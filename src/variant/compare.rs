//! Compares VARIANTs by what they mean, since one document has many encodings.

use std::cmp::Ordering;

use arrow::array::{ArrayRef, BooleanArray, Int8Array};
use boathouse_base::error::Result;
use boathouse_scalar::{Number, numbers_of};

use crate::builder::{Builder, rebuild};
use crate::cast::scalar;
use crate::column::Variants;
use crate::value::Value;
use crate::wire::type_id;

/// Encodes each value again, so that values are equal exactly when their bytes are. Still VARIANT, and loses nothing.
pub fn canonical(array: &ArrayRef) -> Result<ArrayRef> {
    // Fields are copied in sorted order, so equal documents also get the same dictionary.
    rebuild(&Variants::new(array)?, |builder, metadata, value| builder.copy_with(metadata, value, write_canonical))
}

/// Writes the primitives that have more than one encoding.
fn write_canonical(builder: &mut Builder, value: Value<'_>) -> bool {
    match value {
        Value::String(text) => builder.string(text.as_bytes()),
        Value::Integer(integer) => builder.integer(integer),
        Value::Timestamp { nanos, is_utc } if nanos % 1000 == 0 => {
            let id = if is_utc { type_id::TIMESTAMP_UTC } else { type_id::TIMESTAMP_LOCAL };
            builder.primitive(id, ((nanos / 1000) as i64).to_le_bytes());
        }
        other => {
            let Some(number) = other.number() else { return false };
            match number.shortest_decimal() {
                Some((unscaled, 0)) if i64::try_from(unscaled).is_ok() => builder.integer(unscaled as i64),
                Some((unscaled, scale)) => builder.decimal(unscaled, scale),
                None => builder.primitive(type_id::DOUBLE, number.to_double().to_le_bytes()),
            }
        }
    }
    true
}

/// What [`compare_with_numbers`] gives for a value that is no number, and cannot be read as one.
pub const UNORDERED: i8 = 2;

/// Orders each VARIANT against a number of any Arrow type, by exact numeric value: -1, 0, 1 or [`UNORDERED`]. NULL if
/// either is NULL, which a JSON null is too. `numbers` has the same length, or 1.
pub fn compare_with_numbers(array: &ArrayRef, numbers: &ArrayRef) -> Result<Int8Array> {
    let numbers = numbers_of(numbers)?;
    Variants::new(array)?.map(|row, value| {
        let (value, other) = (Value::decode(value)?, numbers.get(if numbers.len() == 1 { 0 } else { row }));
        let other = other.copied().flatten().filter(|_| !matches!(value, Value::Null));
        Ok(other.map(|other| scalar::compare(value, other).map_or(UNORDERED, |order| order as i8)))
    })
}

/// Whether each VARIANT equals one of the sorted `numbers`, as [`compare_with_numbers`] judges it.
pub fn is_among_numbers(array: &ArrayRef, numbers: &[Number]) -> Result<BooleanArray> {
    Variants::new(array)?.map(|_, value| {
        let value = Value::decode(value)?;
        let place = |number: &Number| scalar::compare(value, *number).map_or(Ordering::Less, Ordering::reverse);
        Ok((!matches!(value, Value::Null)).then(|| numbers.binary_search_by(place).is_ok()))
    })
}
