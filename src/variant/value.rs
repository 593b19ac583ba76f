//! Reads Variant bytes. Nothing here trusts them: bad bytes give an error, never a panic.

use std::cmp::Ordering;

use boathouse_base::error::Result;
use boathouse_scalar::Number;

use crate::metadata::Metadata;
use crate::wire::{self, Packed, malformed, type_id};

/// One level of a value. Containers are read on demand.
#[derive(Clone, Copy)]
pub enum Value<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Decimal { unscaled: i128, scale: u8 },
    Float(f32),
    Double(f64),
    Date { days: i32 },
    Time { micros: i64 },
    Timestamp { nanos: i128, is_utc: bool },
    String(&'a str),
    Binary(&'a [u8]),
    Uuid([u8; 16]),
    Object(Object<'a>),
    Array(Array<'a>),
}

impl<'a> Value<'a> {
    /// `None` for a value that is no number.
    #[inline]
    pub fn number(self) -> Option<Number> {
        match self {
            Self::Integer(value) => Some(Number::whole(value)),
            Self::Decimal { unscaled, scale } => Some(Number::Finite { unscaled, scale: scale.into() }),
            Self::Float(value) => Some(Number::of_float(value)),
            Self::Double(value) => Some(Number::of_float(value)),
            _ => None,
        }
    }

    pub fn decode(bytes: &'a [u8]) -> Result<Self> {
        let (&header, body) = bytes.split_first().ok_or_else(cut_short)?;
        match header & wire::BASIC_TYPE {
            wire::PRIMITIVE => Self::primitive(header >> 2, body),
            wire::SHORT_STRING => text(body.get(..usize::from(header >> 2)).ok_or_else(cut_short)?).map(Self::String),
            wire::OBJECT => Object::parse(header, body).map(Self::Object).ok_or_else(cut_short),
            _ => Array::parse(header, body).map(Self::Array).ok_or_else(cut_short),
        }
    }

    fn primitive(id: u8, body: &'a [u8]) -> Result<Self> {
        let timestamp = |nanos_per_tick: i128, is_utc| -> Result<Self> {
            Ok(Self::Timestamp { nanos: i128::from(i64::from_le_bytes(first(body)?)) * nanos_per_tick, is_utc })
        };
        let decimal = |unscaled: i128| match body.first() {
            Some(&scale) if scale <= wire::MAX_DIGITS && unscaled.unsigned_abs() < wire::DECIMAL_BOUND => {
                Ok(Self::Decimal { unscaled, scale })
            }
            _ => Err(malformed("a decimal has more than 38 digits")),
        };
        let after_scale = body.get(1..).unwrap_or_default();
        Ok(match id {
            type_id::NULL => Self::Null,
            type_id::TRUE => Self::Boolean(true),
            type_id::FALSE => Self::Boolean(false),
            type_id::INT8 => Self::Integer(i8::from_le_bytes(first(body)?).into()),
            type_id::INT16 => Self::Integer(i16::from_le_bytes(first(body)?).into()),
            type_id::INT32 => Self::Integer(i32::from_le_bytes(first(body)?).into()),
            type_id::INT64 => Self::Integer(i64::from_le_bytes(first(body)?)),
            type_id::FLOAT => Self::Float(f32::from_le_bytes(first(body)?)),
            type_id::DOUBLE => Self::Double(f64::from_le_bytes(first(body)?)),
            type_id::DECIMAL4 => decimal(i32::from_le_bytes(first(after_scale)?).into())?,
            type_id::DECIMAL8 => decimal(i64::from_le_bytes(first(after_scale)?).into())?,
            type_id::DECIMAL16 => decimal(i128::from_le_bytes(first(after_scale)?))?,
            type_id::DATE => Self::Date { days: i32::from_le_bytes(first(body)?) },
            type_id::TIME => match i64::from_le_bytes(first(body)?) {
                micros @ 0..wire::MICROS_PER_DAY => Self::Time { micros },
                _ => return Err(malformed("a time lies outside the day")),
            },
            type_id::TIMESTAMP_UTC => timestamp(1000, true)?,
            type_id::TIMESTAMP_LOCAL => timestamp(1000, false)?,
            type_id::TIMESTAMP_UTC_NANOS => timestamp(1, true)?,
            type_id::TIMESTAMP_LOCAL_NANOS => timestamp(1, false)?,
            type_id::BINARY => Self::Binary(length_prefixed(body).ok_or_else(cut_short)?),
            type_id::STRING => Self::String(text(length_prefixed(body).ok_or_else(cut_short)?)?),
            type_id::UUID => Self::Uuid(first(body)?),
            _ => return Err(malformed(format_args!("unknown primitive type {id}"))),
        })
    }
}

/// The bytes of the value that `bytes` starts with.
#[inline(always)]
pub fn leading_value(bytes: &[u8]) -> Result<&[u8]> {
    let (&header, body) = bytes.split_first().ok_or_else(cut_short)?;
    let body_size = match (header & wire::BASIC_TYPE, header >> 2) {
        (wire::SHORT_STRING, length) => Some(usize::from(length)),
        (wire::PRIMITIVE, type_id::BINARY | type_id::STRING) => length_prefixed(body).map(|bytes| 4 + bytes.len()),
        // An unknown type is named by whoever decodes it.
        (wire::PRIMITIVE, id) => Some(wire::FIXED_SIZES.get(usize::from(id)).map_or(0, |&size| size.into())),
        _ => container_body_size(header, body),
    };
    body_size.and_then(|size| bytes.get(..=size)).ok_or_else(cut_short)
}

#[inline(never)]
fn container_body_size(header: u8, body: &[u8]) -> Option<usize> {
    match header & wire::BASIC_TYPE {
        wire::OBJECT => Object::parse(header, body).map(|object| object.body_size),
        _ => Array::parse(header, body).map(|array| array.body_size),
    }
}

#[derive(Clone, Copy)]
pub struct Object<'a> {
    len: usize,
    ids: Packed<'a>,
    offsets: Packed<'a>,
    data: &'a [u8],
    body_size: usize,
}

impl<'a> Object<'a> {
    /// `None` for any other kind of value.
    #[inline(always)]
    pub fn of(bytes: &'a [u8]) -> Result<Option<Self>> {
        let (&header, body) = bytes.split_first().ok_or_else(cut_short)?;
        let is_object = header & wire::BASIC_TYPE == wire::OBJECT;
        is_object.then(|| Self::parse(header, body).ok_or_else(cut_short)).transpose()
    }

    #[inline]
    fn parse(header: u8, body: &'a [u8]) -> Option<Self> {
        let (len, rest) = Packed::split_one(body, if header & wire::LARGE_OBJECT == 0 { 1 } else { 4 })?;
        let (ids, rest) = Packed::split(rest, len, (header >> 4 & 3) + 1)?;
        let (offsets, rest) = Packed::split(rest, len + 1, (header >> 2 & 3) + 1)?;
        let data = rest.get(..offsets.get(len)?)?;
        Some(Self { len, ids, offsets, data, body_size: body.len() - rest.len() + data.len() })
    }

    /// The dictionary id of the name of the field at `index`.
    #[inline]
    pub fn id(&self, index: usize) -> Option<usize> {
        self.ids.get(index)
    }

    #[inline(always)]
    pub fn value(&self, index: usize) -> Result<&'a [u8]> {
        leading_value(self.offsets.get(index).and_then(|offset| self.data.get(offset..)).unwrap_or_default())
    }

    /// Each field's dictionary id and value, as stored.
    ///
    /// Fields that shared their bytes would let a few hundred bytes unfold into 2^128 values. So together they may not
    /// be larger than the object, which keeps every walk linear.
    #[inline]
    pub fn entries(self) -> impl Iterator<Item = Result<(usize, &'a [u8])>> {
        let mut unclaimed = self.data.len();
        (0..self.len).map(
            #[inline(always)]
            move |index| {
                let value = self.value(index)?;
                unclaimed =
                    unclaimed.checked_sub(value.len()).ok_or_else(|| malformed("an object's fields overlap"))?;
                Ok((self.id(index).ok_or_else(cut_short)?, value))
            },
        )
    }

    /// Each field's name and value, in UTF-8 order whatever the writer's was.
    pub fn fields(self, metadata: &Metadata<'a>) -> Result<Vec<(&'a str, &'a [u8])>> {
        let mut fields = Vec::with_capacity(self.len);
        for entry in self.entries() {
            let (id, value) = entry?;
            fields.push((text(metadata.name(id)?)?, value));
        }
        fields.sort_by_key(|&(name, _)| name);
        Ok(fields)
    }

    /// The index of the field called `key`.
    ///
    /// Older Java writers sorted names by UTF-16 unit. That order differs from ours only between characters that start
    /// with a byte of 0xEE or above, so only a key with such a byte can be missed by bisection.
    pub fn find(&self, metadata: &Metadata<'_>, key: &[u8]) -> Result<Option<usize>> {
        let name = |index| metadata.name(self.id(index).ok_or_else(cut_short)?);
        let (mut low, mut high) = (0, self.len);
        while low < high {
            let middle = low + (high - low) / 2;
            match name(middle)?.cmp(key) {
                Ordering::Less => low = middle + 1,
                Ordering::Greater => high = middle,
                Ordering::Equal => return Ok(Some(middle)),
            }
        }
        if key.iter().any(|&byte| byte >= 0xEE) {
            for index in 0..self.len {
                if name(index)? == key {
                    return Ok(Some(index));
                }
            }
        }
        Ok(None)
    }
}

#[derive(Clone, Copy)]
pub struct Array<'a> {
    len: usize,
    offsets: Packed<'a>,
    data: &'a [u8],
    body_size: usize,
}

impl<'a> Array<'a> {
    /// `None` for any other kind of value.
    #[inline]
    pub fn of(bytes: &'a [u8]) -> Result<Option<Self>> {
        let (&header, body) = bytes.split_first().ok_or_else(cut_short)?;
        let is_array = header & wire::BASIC_TYPE == wire::ARRAY;
        is_array.then(|| Self::parse(header, body).ok_or_else(cut_short)).transpose()
    }

    #[inline]
    fn parse(header: u8, body: &'a [u8]) -> Option<Self> {
        let (len, rest) = Packed::split_one(body, if header & wire::LARGE_ARRAY == 0 { 1 } else { 4 })?;
        let (offsets, rest) = Packed::split(rest, len + 1, (header >> 2 & 3) + 1)?;
        let data = rest.get(..offsets.get(len)?)?;
        Some(Self { len, offsets, data, body_size: body.len() - rest.len() + data.len() })
    }

    /// The element at `index`, counted from 0, or from the end if negative.
    pub fn get(&self, index: i64) -> Result<Option<&'a [u8]>> {
        let index = usize::try_from(if index < 0 { index + self.len as i64 } else { index });
        index.ok().filter(|&index| index < self.len).map(|index| self.element(index)).transpose()
    }

    /// Each element is confined to the bytes before the next, so they cannot overlap.
    #[inline]
    pub fn elements(self) -> impl Iterator<Item = Result<&'a [u8]>> {
        (0..self.len).map(move |index| self.element(index))
    }

    #[inline]
    fn element(&self, index: usize) -> Result<&'a [u8]> {
        let slot = || self.data.get(self.offsets.get(index)?..self.offsets.get(index + 1)?);
        leading_value(slot().ok_or_else(|| malformed("an array's offsets are out of order"))?)
    }
}

#[inline]
pub fn text(bytes: &[u8]) -> Result<&str> {
    simdutf8::basic::from_utf8(bytes).map_err(|_| malformed("a string is not UTF-8"))
}

#[inline]
fn first<const N: usize>(bytes: &[u8]) -> Result<[u8; N]> {
    bytes.first_chunk().copied().ok_or_else(cut_short)
}

#[inline]
fn length_prefixed(body: &[u8]) -> Option<&[u8]> {
    let (length, rest) = Packed::split_one(body, 4)?;
    rest.get(..length)
}

#[cold]
fn cut_short() -> boathouse_base::error::Error {
    malformed("a value is cut short")
}
