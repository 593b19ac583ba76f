//! The Variant bytes of a `typed_value` column that is no group or list.

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray, FixedSizeBinaryArray};
use arrow::buffer::ScalarBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use boathouse_base::error::{Error, Result};

use crate::cast::to_variant;
use crate::column::Variants;
use crate::types::is_text;
use crate::wire::{self, malformed, type_id};

/// The types that JSON has are written straight from their columns.
pub enum Scalars {
    Booleans(BooleanArray),
    Integers(ScalarBuffer<i64>),
    Doubles(ScalarBuffer<f64>),
    /// Of 10 to 18 digits, with their scale.
    Decimals(ScalarBuffer<i128>, u8),
    Strings(BinaryViewArray),
    Uuids(FixedSizeBinaryArray),
    Encoded(BinaryViewArray),
}

/// Takes a value in two parts.
pub trait Sink {
    fn put<const N: usize>(&mut self, slot: usize, head: [u8; N], body: &[u8]);
}

impl Scalars {
    pub fn new(array: &ArrayRef, locate: impl Fn(usize, Error) -> Error) -> Result<Self> {
        Ok(match array.data_type() {
            DataType::Boolean => Self::Booleans(array.as_boolean().clone()),
            DataType::Int64 => Self::Integers(array.as_primitive::<Int64Type>().values().clone()),
            DataType::Float64 => Self::Doubles(array.as_primitive::<Float64Type>().values().clone()),
            &DataType::Decimal128(10..=18, scale @ 0..=18)
                if array.as_primitive::<Decimal128Type>().validate_decimal_precision(18).is_ok() =>
            {
                Self::Decimals(array.as_primitive::<Decimal128Type>().values().clone(), scale.cast_unsigned())
            }
            DataType::FixedSizeBinary(16) => Self::Uuids(array.as_fixed_size_binary().clone()),
            text if is_text(text) => {
                Self::Strings(cast(array, &DataType::Utf8View)?.as_string_view().clone().to_binary_view())
            }
            other
                if other.is_unsigned_integer()
                    || other.is_nested()
                    || matches!(other, DataType::FixedSizeBinary(_)) =>
            {
                return Err(malformed(format_args!("a value cannot be shredded as {other}")));
            }
            _ => Self::Encoded(Variants::new(&to_variant(array, |slot, error| Err(locate(slot, error)))?)?.values),
        })
    }

    #[inline]
    pub fn put_each(&self, slots: impl Iterator<Item = usize>, sink: &mut impl Sink) {
        match self {
            Self::Booleans(values) => {
                let id = |slot| if values.value(slot) { type_id::TRUE } else { type_id::FALSE };
                slots.for_each(|slot| sink.put(slot, [id(slot) << 2], &[]));
            }
            Self::Integers(values) => {
                slots.for_each(|slot| sink.put(slot, [type_id::INT64 << 2], &values[slot].to_le_bytes()))
            }
            Self::Doubles(values) => {
                slots.for_each(|slot| sink.put(slot, [type_id::DOUBLE << 2], &values[slot].to_le_bytes()))
            }
            Self::Decimals(values, scale) => {
                for slot in slots {
                    // The narrowest type, as a cast gives.
                    match values[slot] as i64 {
                        digits if *scale <= 9 && digits.unsigned_abs() < 1_000_000_000 => {
                            sink.put(slot, [type_id::DECIMAL4 << 2, *scale], &(digits as i32).to_le_bytes());
                        }
                        digits => sink.put(slot, [type_id::DECIMAL8 << 2, *scale], &digits.to_le_bytes()),
                    }
                }
            }
            Self::Strings(values) => {
                for slot in slots {
                    let text = values.value(slot);
                    if text.len() <= wire::MAX_SHORT_STRING_BYTES {
                        sink.put(slot, [(text.len() as u8) << 2 | wire::SHORT_STRING], text);
                    } else {
                        let [a, b, c, d] = (text.len() as u32).to_le_bytes();
                        sink.put(slot, [wire::LONG_STRING, a, b, c, d], text);
                    }
                }
            }
            Self::Uuids(values) => slots.for_each(|slot| sink.put(slot, [type_id::UUID << 2], values.value(slot))),
            Self::Encoded(values) => slots.for_each(|slot| sink.put(slot, [], values.value(slot))),
        }
    }
}
