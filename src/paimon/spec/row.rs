//! Paimon's binary row, in which it stores partitions, keys and bounds, and whose hash picks a bucket.
//!
//! A row is a header byte and a null bit per field, padded to a word, then a word per field, then what does not fit
//! a word. Hashes cover the padding too, so every byte must be as Java writes it.

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray};
use arrow::datatypes::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
    Time64MicrosecondType, TimestampMicrosecondType, TimestampNanosecondType,
};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, Type, UTC};
use datafusion_common::ScalarValue;

use super::binary::big_endian;

const WORD: usize = 8;
const HEADER_BITS: usize = 8;
const MAX_COMPACT_DECIMAL_DIGITS: u8 = 18;
const MAX_COMPACT_TIMESTAMP_DIGITS: u8 = 3;
const INLINE_MARK: u8 = 0x80;

fn slot_offset(arity: usize, position: usize) -> usize {
    (arity + HEADER_BITS).div_ceil(64) * WORD + position * WORD
}

/// Encodes rows one after the other into one buffer.
pub struct RowWriter<'a> {
    fields: &'a [Field],
    bytes: Vec<u8>,
}

impl<'a> RowWriter<'a> {
    pub fn new(fields: &'a [Field]) -> Self {
        Self { fields, bytes: Vec::new() }
    }

    /// Replaces the buffer's row by one from `columns`, which go with the fields by position.
    pub fn write(&mut self, columns: &[ArrayRef], row: usize) -> Result<&Self> {
        self.bytes.clear();
        self.bytes.resize(slot_offset(self.fields.len(), self.fields.len()), 0);
        for (position, (field, column)) in self.fields.iter().zip(columns).enumerate() {
            let slot = if column.is_null(row) {
                self.null(position, &field.data_type)
            } else {
                self.value(&field.data_type, column, row).ok_or_else(|| {
                    let Field { name, data_type, .. } = field;
                    Error::unsupported(format!("column '{name}': a {data_type} cannot be a key or a partition"))
                })?
            };
            let offset = slot_offset(self.fields.len(), position);
            self.bytes[offset..offset + WORD].copy_from_slice(&slot.to_le_bytes());
        }
        Ok(self)
    }

    /// The form that manifests store: the number of fields, then the row.
    pub fn serialized(&self) -> Vec<u8> {
        [&(self.fields.len() as u32).to_be_bytes()[..], &self.bytes].concat()
    }

    /// MurmurHash3 with Paimon's seed.
    pub fn hash(&self) -> i32 {
        let mut hash = 42_u32;
        for word in self.bytes.as_chunks::<4>().0 {
            hash ^= u32::from_le_bytes(*word).wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
            hash = hash.rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64);
        }
        hash ^= self.bytes.len() as u32;
        hash = (hash ^ (hash >> 16)).wrapping_mul(0x85eb_ca6b);
        hash = (hash ^ (hash >> 13)).wrapping_mul(0xc2b2_ae35);
        (hash ^ (hash >> 16)) as i32
    }

    fn null(&mut self, position: usize, data_type: &Type) -> u64 {
        let bit = position + HEADER_BITS;
        self.bytes[bit / 8] |= 1 << (bit % 8);
        // Java keeps room for these, so that it can set them in place later.
        match *data_type {
            Type::Decimal { precision, .. } if precision > MAX_COMPACT_DECIMAL_DIGITS => self.append(&[], 2 * WORD),
            Type::Timestamp(digits) | Type::TimestampTz(digits) if digits > MAX_COMPACT_TIMESTAMP_DIGITS => {
                self.append(&[], WORD)
            }
            _ => 0,
        }
    }

    fn value(&mut self, data_type: &Type, column: &dyn Array, row: usize) -> Option<u64> {
        fn get<T: ArrowPrimitiveType>(column: &dyn Array, row: usize) -> Option<T::Native> {
            column.as_primitive_opt::<T>().map(|values| values.value(row))
        }
        Some(match *data_type {
            Type::Boolean => column.as_boolean_opt()?.value(row).into(),
            Type::TinyInt => (get::<Int8Type>(column, row)? as u8).into(),
            Type::SmallInt => (get::<Int16Type>(column, row)? as u16).into(),
            Type::Int => (get::<Int32Type>(column, row)? as u32).into(),
            Type::Date => (get::<Date32Type>(column, row)? as u32).into(),
            Type::Time(_) => ((get::<Time64MicrosecondType>(column, row)? / 1000) as u32).into(),
            Type::BigInt => get::<Int64Type>(column, row)? as u64,
            Type::Float => get::<Float32Type>(column, row)?.to_bits().into(),
            Type::Double => get::<Float64Type>(column, row)?.to_bits(),
            Type::Decimal { precision, .. } => self.decimal(get::<Decimal128Type>(column, row)?, precision),
            Type::Timestamp(digits) | Type::TimestampTz(digits) => {
                let (ticks, ticks_per_ms) = match get::<TimestampMicrosecondType>(column, row) {
                    Some(micros) => (micros, 1000),
                    None => (get::<TimestampNanosecondType>(column, row)?, 1_000_000),
                };
                let millis = ticks.div_euclid(ticks_per_ms);
                if digits <= MAX_COMPACT_TIMESTAMP_DIGITS {
                    return Some(millis as u64);
                }
                let nanos = ticks.rem_euclid(ticks_per_ms) * (1_000_000 / ticks_per_ms);
                self.append(&millis.to_le_bytes(), WORD) | nanos as u64
            }
            Type::String | Type::Varchar(_) | Type::Char(_) => {
                self.variable(column.as_string_view_opt()?.value(row).as_bytes())
            }
            Type::Binary => self.variable(column.as_binary_opt::<i32>()?.value(row)),
            _ => return None,
        })
    }

    fn decimal(&mut self, unscaled: i128, precision: u8) -> u64 {
        if precision <= MAX_COMPACT_DECIMAL_DIGITS {
            return unscaled as u64;
        }
        let sign_bits = if unscaled < 0 { unscaled.leading_ones() } else { unscaled.leading_zeros() };
        let shortest = &unscaled.to_be_bytes()[(sign_bits as usize - 1) / 8..];
        self.append(shortest, 2 * WORD) | shortest.len() as u64
    }

    fn variable(&mut self, value: &[u8]) -> u64 {
        if value.len() >= WORD {
            return self.append(value, value.len().next_multiple_of(WORD)) | value.len() as u64;
        }
        let mut slot = [0; WORD];
        slot[..value.len()].copy_from_slice(value);
        slot[WORD - 1] = INLINE_MARK | value.len() as u8;
        u64::from_le_bytes(slot)
    }

    /// Returns a slot whose upper half points at the value.
    fn append(&mut self, value: &[u8], room_bytes: usize) -> u64 {
        let offset = self.bytes.len();
        self.bytes.extend_from_slice(value);
        self.bytes.resize(offset + room_bytes, 0);
        (offset as u64) << 32
    }
}

/// Serializes a row of values, of which `None` is a NULL.
pub fn encode<'a>(fields: &[Field], values: impl IntoIterator<Item = Option<&'a ScalarValue>>) -> Result<Vec<u8>> {
    let column = |value: Option<&ScalarValue>| match value {
        Some(value) if !value.is_null() => value.to_array(),
        _ => ScalarValue::Boolean(None).to_array(),
    };
    let columns = values.into_iter().map(column).collect::<Result<Vec<_>, _>>()?;
    Ok(RowWriter::new(fields).write(&columns, 0)?.serialized())
}

/// Reads a serialized row of exactly these fields.
pub fn decode(fields: &[Field], serialized: &[u8]) -> Result<Vec<ScalarValue>> {
    let row = Row::new(serialized).filter(|row| row.arity == fields.len());
    let value = |(position, field): (usize, &Field)| {
        let value = row.and_then(|row| row.get(position, &field.data_type));
        value.ok_or_else(|| Error::corrupt(format!("the stored value of column '{}' is unreadable", field.name)))
    };
    fields.iter().enumerate().map(value).collect()
}

/// A serialized row, not trusted.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub arity: usize,
    bytes: &'a [u8],
}

impl<'a> Row<'a> {
    pub fn new(serialized: &'a [u8]) -> Option<Self> {
        let (arity, bytes) = serialized.split_first_chunk()?;
        let arity = u32::from_be_bytes(*arity) as usize;
        (bytes.len() >= slot_offset(arity, arity)).then_some(Self { arity, bytes })
    }

    /// `None` if the bytes are no such value.
    pub fn get(&self, position: usize, data_type: &Type) -> Option<ScalarValue> {
        let bit = position + HEADER_BITS;
        if self.bytes.get(bit / 8)? & (1 << (bit % 8)) != 0 {
            return ScalarValue::try_new_null(&data_type.to_arrow()).ok();
        }
        let slot_bytes = self.bytes.get(slot_offset(self.arity, position)..)?.first_chunk::<WORD>()?;
        let slot = u64::from_le_bytes(*slot_bytes);
        let tail = || self.bytes.get((slot >> 32) as usize..);
        let variable = || match slot_bytes[WORD - 1] {
            last if last & INLINE_MARK != 0 => slot_bytes[..WORD - 1].get(..usize::from(last & !INLINE_MARK)),
            _ => tail()?.get(..slot as u32 as usize),
        };
        Some(match *data_type {
            Type::Boolean => (slot as u8 != 0).into(),
            Type::TinyInt => (slot as i8).into(),
            Type::SmallInt => (slot as i16).into(),
            Type::Int => (slot as i32).into(),
            Type::BigInt => (slot as i64).into(),
            Type::Float => f32::from_bits(slot as u32).into(),
            Type::Double => f64::from_bits(slot).into(),
            Type::Date => ScalarValue::Date32(Some(slot as i32)),
            Type::Time(_) => ScalarValue::Time64Microsecond(Some(i64::from(slot as i32) * 1000)),
            Type::Decimal { precision, scale } if precision <= MAX_COMPACT_DECIMAL_DIGITS => {
                ScalarValue::Decimal128(Some((slot as i64).into()), precision, scale)
            }
            Type::Decimal { precision, scale } => {
                ScalarValue::Decimal128(Some(big_endian(variable()?)?), precision, scale)
            }
            Type::Timestamp(digits) | Type::TimestampTz(digits) => {
                let (millis, nanos) = match digits {
                    ..=MAX_COMPACT_TIMESTAMP_DIGITS => (slot as i64, 0),
                    _ => (i64::from_le_bytes(*tail()?.first_chunk()?), slot as u32),
                };
                let nanos = i128::from(millis) * 1_000_000 + i128::from(nanos);
                let zone = matches!(data_type, Type::TimestampTz(_)).then(|| UTC.into());
                match digits {
                    ..=6 => ScalarValue::TimestampMicrosecond(Some(nanos.div_euclid(1000).try_into().ok()?), zone),
                    _ => ScalarValue::TimestampNanosecond(Some(nanos.try_into().ok()?), zone),
                }
            }
            Type::String | Type::Varchar(_) | Type::Char(_) => {
                ScalarValue::Utf8View(Some(str::from_utf8(variable()?).ok()?.to_owned()))
            }
            Type::Binary => ScalarValue::Binary(Some(variable()?.to_vec())),
            _ => return None,
        })
    }
}
