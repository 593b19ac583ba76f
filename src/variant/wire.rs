//! The constants and packed integers of the Parquet Variant encoding, and our limits on it.

use std::fmt::Display;

use boathouse_base::error::{Error, Result};

pub const MAX_DEPTH: usize = 128;
/// The limit for one value with its metadata.
pub const MAX_SIZE_BYTES: usize = 128 << 20;

/// The low bits of a value's first byte, which hold one of the four below.
pub const BASIC_TYPE: u8 = 3;
pub const PRIMITIVE: u8 = 0;
pub const SHORT_STRING: u8 = 1;
pub const OBJECT: u8 = 2;
pub const ARRAY: u8 = 3;

/// Set in a container's first byte when its length takes four bytes.
pub const LARGE_OBJECT: u8 = 0x40;
pub const LARGE_ARRAY: u8 = 0x10;

pub const MAX_SHORT_STRING_BYTES: usize = 63;
/// The first byte of a longer string, which its length follows.
pub const LONG_STRING: u8 = type_id::STRING << 2;
pub const MAX_DIGITS: u8 = 38;
pub const DECIMAL_BOUND: u128 = 10_u128.pow(MAX_DIGITS as u32);
pub const MICROS_PER_DAY: i64 = 86_400_000_000;

pub const EMPTY_METADATA: &[u8] = &[1, 0, 0];
pub const NULL_VALUE: &[u8] = &[0];

/// The upper six bits of a primitive's first byte.
pub mod type_id {
    pub const NULL: u8 = 0;
    pub const TRUE: u8 = 1;
    pub const FALSE: u8 = 2;
    pub const INT8: u8 = 3;
    pub const INT16: u8 = 4;
    pub const INT32: u8 = 5;
    pub const INT64: u8 = 6;
    pub const DOUBLE: u8 = 7;
    pub const DECIMAL4: u8 = 8;
    pub const DECIMAL8: u8 = 9;
    pub const DECIMAL16: u8 = 10;
    pub const DATE: u8 = 11;
    pub const TIMESTAMP_UTC: u8 = 12;
    pub const TIMESTAMP_LOCAL: u8 = 13;
    pub const FLOAT: u8 = 14;
    pub const BINARY: u8 = 15;
    pub const STRING: u8 = 16;
    pub const TIME: u8 = 17;
    pub const TIMESTAMP_UTC_NANOS: u8 = 18;
    pub const TIMESTAMP_LOCAL_NANOS: u8 = 19;
    pub const UUID: u8 = 20;
}

/// The bytes that follow a primitive's first, by type id. Binary and string carry their own length.
pub const FIXED_SIZES: [u8; 21] = [0, 0, 0, 1, 2, 4, 8, 8, 5, 9, 17, 4, 8, 8, 4, 0, 0, 8, 8, 8, 16];

#[cold]
pub fn malformed(cause: impl Display) -> Error {
    Error::invalid(format!("invalid VARIANT: {cause}"))
}

/// The depth inside a container that lies at `depth`.
#[inline]
pub fn deeper(depth: usize) -> Result<usize> {
    if depth < MAX_DEPTH { Ok(depth + 1) } else { Err(too_deep()) }
}

#[cold]
fn too_deep() -> Error {
    Error::invalid(format!("a VARIANT may be nested at most {MAX_DEPTH} deep"))
}

#[inline]
pub fn check_size(size_bytes: usize) -> Result<()> {
    if size_bytes <= MAX_SIZE_BYTES { Ok(()) } else { Err(too_large()) }
}

#[cold]
fn too_large() -> Error {
    Error::invalid(format!("a VARIANT may be at most {} MiB", MAX_SIZE_BYTES >> 20))
}

/// Little-endian unsigned integers of one to four bytes each.
#[derive(Clone, Copy)]
pub struct Packed<'a> {
    bytes: &'a [u8],
    /// Not a `u8`: copying a struct with one byte and padding stalls the processor's store forwarding.
    width: usize,
}

impl<'a> Packed<'a> {
    /// The first `count` integers of `bytes`, and what follows them.
    #[inline]
    pub fn split(bytes: &'a [u8], count: usize, width: u8) -> Option<(Self, &'a [u8])> {
        let (bytes, rest) = bytes.split_at_checked(count.checked_mul(width.into())?)?;
        Some((Self { bytes, width: width.into() }, rest))
    }

    #[inline]
    pub fn split_one(bytes: &'a [u8], width: u8) -> Option<(usize, &'a [u8])> {
        let (one, rest) = Self::split(bytes, 1, width)?;
        Some((one.get(0)?, rest))
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<usize> {
        Some(match self.width {
            1 => usize::from(*self.bytes.get(index)?),
            2 => usize::from(u16::from_le_bytes(*self.bytes.as_chunks().0.get(index)?)),
            3 => {
                let [low, middle, high] = *self.bytes.as_chunks().0.get(index)?;
                u32::from_le_bytes([low, middle, high, 0]) as usize
            }
            _ => u32::from_le_bytes(*self.bytes.as_chunks().0.get(index)?) as usize,
        })
    }
}

/// The fewest bytes that hold `largest`.
#[inline]
pub fn width_of(largest: usize) -> usize {
    1 + usize::from(largest > 0xFF) + usize::from(largest > 0xFFFF) + usize::from(largest > 0xFF_FFFF)
}

/// Fills `target` with `values`, each `width` bytes wide.
#[inline(always)]
pub fn pack(target: &mut [u8], width: usize, values: impl Iterator<Item = usize>) {
    #[inline]
    fn fill<const WIDTH: usize>(target: &mut [u8], values: impl Iterator<Item = usize>) {
        for (slot, value) in target.as_chunks_mut::<WIDTH>().0.iter_mut().zip(values) {
            slot.copy_from_slice(&value.to_le_bytes()[..WIDTH]);
        }
    }
    match width {
        1 => fill::<1>(target, values),
        2 => fill::<2>(target, values),
        3 => fill::<3>(target, values),
        _ => fill::<4>(target, values),
    }
}

/// All that comes before the values of a container whose size is known.
#[derive(Clone, Copy)]
pub struct Header {
    len: usize,
    data_bytes: usize,
    /// An array has no ids.
    id_width: usize,
    offset_width: usize,
}

impl Header {
    #[inline]
    pub fn of_object(len: usize, id_width: usize, offset_width: usize, data_bytes: usize) -> Self {
        Self { len, data_bytes, id_width, offset_width }
    }

    #[inline]
    pub fn of_array(len: usize, data_bytes: usize) -> Self {
        Self { len, data_bytes, id_width: 0, offset_width: width_of(data_bytes) }
    }

    #[inline]
    pub fn id_width(self) -> usize {
        self.id_width
    }

    #[inline]
    pub fn offset_width(self) -> usize {
        self.offset_width
    }

    /// Where the ids start, and where the offsets do.
    #[inline]
    pub fn table_starts(self) -> (usize, usize) {
        let ids = if self.len > 0xFF { 5 } else { 2 };
        (ids, ids + self.len * self.id_width)
    }

    #[inline]
    pub fn size_bytes(self) -> usize {
        self.table_starts().1 + (self.len + 1) * self.offset_width()
    }

    /// Writes it at the start of `out`, but for each member's id and offset, and returns the room for those.
    #[inline(always)]
    pub fn put(self, out: &mut [u8]) -> (&mut [u8], &mut [u8]) {
        let (width, (ids_start, offsets_start)) = (self.offset_width(), self.table_starts());
        let (kind, large) = match self.id_width {
            0 => (ARRAY, LARGE_ARRAY),
            id_width => (OBJECT | (id_width as u8 - 1) << 4, LARGE_OBJECT),
        };
        out[0] = kind | (width as u8 - 1) << 2 | if self.len > 0xFF { large } else { 0 };
        put_integer(&mut out[1..], ids_start - 1, self.len);
        let (ids, offsets) = out[ids_start..].split_at_mut(offsets_start - ids_start);
        let (offsets, end) = offsets.split_at_mut(self.len * width);
        put_integer(end, width, self.data_bytes);
        (ids, offsets)
    }
}

/// Writes one integer at the start of `target`.
#[inline(always)]
pub fn put_integer(target: &mut [u8], width: usize, value: usize) {
    let bytes = value.to_le_bytes();
    match width {
        1 => target[0] = bytes[0],
        2 => target[..2].copy_from_slice(&bytes[..2]),
        3 => target[..3].copy_from_slice(&bytes[..3]),
        _ => target[..4].copy_from_slice(&bytes[..4]),
    }
}
