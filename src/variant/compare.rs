//! Compares VARIANTs by what they mean, since one document has many encodings.

use arrow::array::{Array, ArrayRef, AsArray, Int8Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, Int64Type};
use boathouse_base::error::{Error, Result};

use crate::builder::{Builder, rebuild};
use crate::column::Variants;
use crate::number::Number;
use crate::types::sql_name;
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
            let Some(number) = Number::of(other) else { return false };
            match number.shortest_decimal() {
                Some((unscaled, 0)) if i64::try_from(unscaled).is_ok() => builder.integer(unscaled as i64),
                Some((unscaled, scale)) => builder.decimal(unscaled, scale),
                None => builder.primitive(type_id::DOUBLE, number.to_double().to_le_bytes()),
            }
        }
    }
    true
}

/// Orders each VARIANT against a number of any Arrow type, by exact numeric value: -1, 0 or 1. NULL for a VARIANT that
/// is no number. `numbers` has the same length, or 1.
pub fn compare_with_numbers(array: &ArrayRef, numbers: &ArrayRef) -> Result<Int8Array> {
    let numbers = read_numbers(numbers)?;
    Variants::new(array)?.map(|row, value| {
        let other = numbers.get(if numbers.len() == 1 { 0 } else { row }).copied().flatten();
        Ok(Number::of(Value::decode(value)?).zip(other).map(|(own, other)| own.compare(other) as i8))
    })
}

fn read_numbers(array: &ArrayRef) -> Result<Vec<Option<Number>>> {
    Ok(match array.data_type() {
        DataType::Null => vec![None; array.len()],
        DataType::Dictionary(_, values) => read_numbers(&cast(array, values)?)?,
        signed if signed.is_signed_integer() => {
            let integers = cast(array, &DataType::Int64)?;
            integers.as_primitive::<Int64Type>().iter().map(|value| value.map(Number::whole)).collect()
        }
        &DataType::Decimal128(_, scale) => {
            let number = |unscaled| Number::Finite { unscaled, scale: scale.into() };
            array.as_primitive::<Decimal128Type>().iter().map(|value| value.map(number)).collect()
        }
        DataType::Float32 => {
            array.as_primitive::<Float32Type>().iter().map(|value| Number::of(Value::Float(value?))).collect()
        }
        DataType::Float64 => {
            array.as_primitive::<Float64Type>().iter().map(|value| Number::of(Value::Double(value?))).collect()
        }
        rare if rare.is_numeric() => {
            cast(array, &DataType::Utf8)?.as_string::<i32>().iter().map(|text| Number::parse(text?)).collect()
        }
        other => return Err(Error::internal(format!("{} is not a number", sql_name(other)))),
    })
}
