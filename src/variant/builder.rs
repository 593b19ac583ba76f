//! Writes VARIANT arrays in one pass, with no tree in between.
//!
//! Values go straight into the array's buffer. A container's header depends on what it holds, so it is slipped in
//! before its contents when it closes.

use arrow::array::{ArrayRef, MAX_INLINE_VIEW_LEN, make_view};
use arrow::buffer::Buffer;
use boathouse_base::error::Result;

use crate::column::{Variants, Views};
use crate::metadata::Metadata;
use crate::names::{NameId, Names};
use crate::value::Value;
use crate::wire::{self, check_size, pack, type_id, width_of};

/// Leaves room for one more value below the 2 GiB that a view can address.
pub const MAX_BLOCK_BYTES: usize = 1 << 30;

const SMALL_HEADER_BYTES: usize = 32;

/// The data buffers of a view array.
#[derive(Default)]
struct Blocks {
    full: Vec<Buffer>,
    open: Vec<u8>,
}

impl Blocks {
    /// The view of what was written from `start` on.
    fn seal(&mut self, start: usize) -> u128 {
        let view = make_view(&self.open[start..], self.full.len() as u32, start as u32);
        if self.open.len() - start <= MAX_INLINE_VIEW_LEN as usize {
            self.open.truncate(start);
        } else if self.open.len() >= MAX_BLOCK_BYTES {
            self.full.push(std::mem::take(&mut self.open).into());
        }
        view
    }

    fn store(&mut self, bytes: &[u8]) -> u128 {
        self.open.extend_from_slice(bytes);
        self.seal(self.open.len() - bytes.len())
    }

    fn finish(mut self) -> Vec<Buffer> {
        // Operators are charged for a buffer's capacity.
        if self.open.len() < self.open.capacity() / 2 {
            self.open.shrink_to_fit();
        }
        self.full.push(self.open.into());
        self.full
    }
}

/// An object or array that is being written.
pub struct Open {
    start: usize,
    first_member: usize,
    first_field: usize,
}

pub struct Builder {
    views: Views,
    values: Blocks,
    dictionaries: Blocks,
    names: Names,
    /// Where each member of the open containers starts, and the names of those that are fields.
    member_starts: Vec<usize>,
    field_names: Vec<NameId>,
    depth: usize,
}

impl Builder {
    pub fn new(rows: usize, expected_bytes: usize) -> Self {
        Self {
            views: Views::with_capacity(rows),
            values: Blocks { full: Vec::new(), open: Vec::with_capacity(expected_bytes.min(MAX_BLOCK_BYTES)) },
            dictionaries: Blocks::default(),
            names: Names::new(),
            member_starts: Vec::new(),
            field_names: Vec::new(),
            depth: 0,
        }
    }

    /// Adds the one value that `write` writes as a row. After an error there is no trace of it.
    pub fn row(&mut self, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let start = self.values.open.len();
        self.names.start_row();
        let outcome = write(self).and_then(|()| {
            let metadata = self.names.dictionary(|bytes| self.dictionaries.store(bytes))?;
            check_size(self.values.open.len() - start + metadata as u32 as usize)?;
            self.views.push(metadata, self.values.seal(start));
            Ok(())
        });
        if outcome.is_err() {
            self.values.open.truncate(start);
            self.member_starts.clear();
            self.field_names.clear();
            self.depth = 0;
        }
        outcome
    }

    pub fn null_row(&mut self) {
        self.views.push_null();
    }

    pub fn finish(self) -> Result<ArrayRef> {
        self.views.finish(&self.dictionaries.finish(), &self.values.finish())?.into_array()
    }

    /// For writing a primitive's bytes by hand.
    #[inline]
    pub fn bytes(&mut self) -> &mut Vec<u8> {
        &mut self.values.open
    }

    #[inline]
    pub fn primitive<const N: usize>(&mut self, id: u8, payload: [u8; N]) {
        self.bytes().push(id << 2);
        self.bytes().extend_from_slice(&payload);
    }

    #[inline]
    pub fn null(&mut self) {
        self.primitive(type_id::NULL, []);
    }

    #[inline]
    pub fn boolean(&mut self, value: bool) {
        self.primitive(if value { type_id::TRUE } else { type_id::FALSE }, []);
    }

    /// In the narrowest type that holds it.
    #[inline]
    pub fn integer(&mut self, value: i64) {
        if let Ok(value) = i8::try_from(value) {
            self.primitive(type_id::INT8, value.to_le_bytes());
        } else if let Ok(value) = i16::try_from(value) {
            self.primitive(type_id::INT16, value.to_le_bytes());
        } else if let Ok(value) = i32::try_from(value) {
            self.primitive(type_id::INT32, value.to_le_bytes());
        } else {
            self.primitive(type_id::INT64, value.to_le_bytes());
        }
    }

    /// In the narrowest type whose precision covers both the digits and the scale, which are at most 38.
    pub fn decimal(&mut self, unscaled: i128, scale: u8) {
        let fits = |digits: u8| scale <= digits && unscaled.unsigned_abs() < 10_u128.pow(digits.into());
        let (id, size) = match () {
            () if fits(9) => (type_id::DECIMAL4, 4),
            () if fits(18) => (type_id::DECIMAL8, 8),
            () => (type_id::DECIMAL16, 16),
        };
        self.primitive(id, [scale]);
        self.bytes().extend_from_slice(&unscaled.to_le_bytes()[..size]);
    }

    /// `text` is UTF-8.
    #[inline(always)]
    pub fn string(&mut self, text: &[u8]) {
        if text.len() <= wire::MAX_SHORT_STRING_BYTES {
            self.bytes().push((text.len() as u8) << 2 | wire::SHORT_STRING);
        } else {
            self.primitive(type_id::STRING, (text.len() as u32).to_le_bytes());
        }
        self.bytes().extend_from_slice(text);
    }

    /// The first `length` bytes of `block`, which are UTF-8 and not all of it. Copying the whole block takes no call.
    #[inline(always)]
    pub fn short_string(&mut self, block: &[u8; wire::MAX_SHORT_STRING_BYTES + 1], length: usize) {
        let bytes = self.bytes();
        bytes.push((length as u8) << 2 | wire::SHORT_STRING);
        let end = bytes.len() + length;
        bytes.extend_from_slice(block);
        bytes.truncate(end);
    }

    pub fn binary(&mut self, bytes: &[u8]) {
        self.primitive(type_id::BINARY, (bytes.len() as u32).to_le_bytes());
        self.bytes().extend_from_slice(bytes);
    }

    #[inline]
    pub fn open(&mut self) -> Result<Open> {
        self.depth = wire::deeper(self.depth)?;
        let start = self.values.open.len();
        Ok(Open { start, first_member: self.member_starts.len(), first_field: self.field_names.len() })
    }

    /// Comes before each element of an array.
    #[inline]
    pub fn element(&mut self) {
        self.member_starts.push(self.values.open.len());
    }

    /// Comes before each value of an object. `name` is UTF-8.
    #[inline]
    pub fn field(&mut self, name: &[u8]) {
        self.field_names.push(self.names.intern(name));
        self.element();
    }

    /// Like `field`, if `json` starts with the key that is likely to come next. Returns that key's length.
    #[inline(always)]
    pub fn expected_field(&mut self, json: &[u8]) -> Option<usize> {
        let (name, length) = self.names.intern_expected(json)?;
        self.field_names.push(name);
        self.element();
        Some(length)
    }

    pub fn close_array(&mut self, open: Open) -> Result<()> {
        let starts = &self.member_starts[open.first_member..];
        let size = self.values.open.len() - open.start;
        check_size(size)?;
        let width = width_of(size);
        let first_byte = wire::ARRAY | (width as u8 - 1) << 2;
        let tables_size = (starts.len() + 1) * width;
        let offsets =
            insert_header(&mut self.values.open, open.start, first_byte, wire::LARGE_ARRAY, starts.len(), tables_size);
        pack(offsets, width, starts.iter().map(|start| start - open.start).chain([size]));
        self.pop(open);
        Ok(())
    }

    /// The values stay in the order in which they were written. Only the tables that point at them are sorted.
    pub fn close_object(&mut self, open: Open) -> Result<()> {
        let (starts, fields) = (&self.member_starts[open.first_member..], &self.field_names[open.first_field..]);
        let size = self.values.open.len() - open.start;
        check_size(size)?;
        let (id_width, width) = (width_of(self.names.largest_field_id()), width_of(size));
        let sorted = self.names.sorted(fields)?;
        let first_byte = wire::OBJECT | (width as u8 - 1) << 2 | (id_width as u8 - 1) << 4;
        let tables_size = fields.len() * (id_width + width) + width;
        let tables =
            insert_header(&mut self.values.open, open.start, first_byte, wire::LARGE_OBJECT, fields.len(), tables_size);
        let (ids, offsets) = tables.split_at_mut(fields.len() * id_width);
        let (offsets, end) = offsets.split_at_mut(fields.len() * width);
        pack(ids, id_width, sorted.clone().map(|(id, _)| id));
        pack(offsets, width, sorted.map(|(_, at)| starts[at] - open.start));
        pack(end, width, [size].into_iter());
        self.pop(open);
        Ok(())
    }

    fn pop(&mut self, open: Open) {
        self.member_starts.truncate(open.first_member);
        self.field_names.truncate(open.first_field);
        self.depth -= 1;
    }

    /// Writes a value that another dictionary describes, keeping its primitives as they are.
    pub fn copy(&mut self, metadata: &Metadata<'_>, value: &[u8]) -> Result<()> {
        self.copy_with(metadata, value, |_, _| false)
    }

    /// Like `copy`, but for the primitives that `replace` writes itself, which it tells by returning true.
    pub fn copy_with(
        &mut self,
        metadata: &Metadata<'_>,
        value: &[u8],
        replace: impl Fn(&mut Self, Value<'_>) -> bool + Copy,
    ) -> Result<()> {
        match Value::decode(value)? {
            Value::Object(object) => {
                let open = self.open()?;
                for (name, value) in object.fields(metadata)? {
                    self.field(name.as_bytes());
                    self.copy_with(metadata, value, replace)?;
                }
                self.close_object(open)
            }
            Value::Array(array) => {
                let open = self.open()?;
                for element in array.elements() {
                    self.element();
                    self.copy_with(metadata, element?, replace)?;
                }
                self.close_array(open)
            }
            primitive => {
                if !replace(self, primitive) {
                    self.bytes().extend_from_slice(crate::value::leading_value(value)?);
                }
                Ok(())
            }
        }
    }
}

/// Encodes each row again through `write`.
pub fn rebuild(
    variants: &Variants,
    write: impl Fn(&mut Builder, &Metadata<'_>, &[u8]) -> Result<()>,
) -> Result<ArrayRef> {
    let mut builder = Builder::new(variants.len(), variants.values.total_buffer_bytes_used());
    for row in 0..variants.len() {
        match variants.value(row) {
            Some(value) => builder.row(|builder| write(builder, &variants.metadata(row)?, value))?,
            None => builder.null_row(),
        }
    }
    builder.finish()
}

/// Moves the contents at `start` up, writes a container's first byte and length there, and returns the room for its
/// tables.
#[inline(always)]
fn insert_header(
    bytes: &mut Vec<u8>,
    start: usize,
    first_byte: u8,
    large_flag: u8,
    len: usize,
    tables_size: usize,
) -> &mut [u8] {
    let (first_byte, len_width) = if len > 0xFF { (first_byte | large_flag, 4) } else { (first_byte, 1) };
    let (end, header_size) = (bytes.len(), 1 + len_width + tables_size);
    // A constant size takes no call.
    if header_size <= SMALL_HEADER_BYTES {
        bytes.extend_from_slice(&[0; SMALL_HEADER_BYTES]);
        bytes.truncate(end + header_size);
    } else {
        bytes.resize(end + header_size, 0);
    }
    bytes.copy_within(start..end, start + header_size);
    let (front, tables) = bytes[start..start + header_size].split_at_mut(1 + len_width);
    front[0] = first_byte;
    pack(&mut front[1..], len_width, [len].into_iter());
    tables
}
