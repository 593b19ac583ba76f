//! The columns of one Mosaic bucket.
//!
//! An array or a map is stored as its lengths. The bucket's own columns come first, and then, depth first, a further
//! column for the elements, keys and values of each.

use boathouse_base::error::Result;
use boathouse_base::schema::{Field, Type};
use bytes::Bytes;

use super::super::super::value::{Float, Value};
use super::super::damaged;
use crate::spec::binary::{big_endian, take, take_bytes, take_count};

const PLAIN: u8 = 0;
const CONSTANT: u8 = 1;
const DICTIONARY: u8 = 2;
const ALL_NULL: u8 = 3;

pub struct Column {
    values: Values,
    children: Vec<Column>,
}

impl Column {
    /// Adds about the value's size to `size_bytes`.
    pub fn next(&mut self, size_bytes: &mut usize) -> Option<Value> {
        let value = self.values.next()?;
        *size_bytes += size_of::<Value>() + value.bytes().map_or(0, <[u8]>::len);
        let (&Value::Integer(length), [_, ..]) = (&value, &self.children[..]) else { return Some(value) };
        let item = |_| match &mut self.children[..] {
            [element] => element.next(size_bytes),
            pair => pair.iter_mut().map(|half| half.next(size_bytes)).collect::<Option<_>>().map(Value::List),
        };
        (0..length).map(item).collect::<Option<_>>().map(Value::List)
    }
}

/// One stored column, from its next value on.
struct Values {
    data_type: Type,
    count: usize,
    encoding: u8,
    /// Or the constant.
    dictionary: Vec<Value>,
    /// A set bit is a NULL.
    nulls: Option<Bytes>,
    /// Plain values, or bit-packed indexes into the dictionary.
    data: Bytes,
    position: usize,
    bits_read: usize,
}

impl Values {
    fn all_null(data_type: &Type, count: usize) -> Self {
        let data_type = if data_type.children().is_empty() { data_type.clone() } else { Type::Int };
        let (dictionary, nulls, data) = Default::default();
        Self { data_type, count, encoding: ALL_NULL, dictionary, nulls, data, position: 0, bits_read: 0 }
    }

    fn take_dictionary(&mut self, bytes: &mut &[u8]) -> Option<()> {
        let count = if self.encoding == CONSTANT { 1 } else { take_count(bytes)? };
        self.dictionary = (0..count).map(|_| take_value(bytes, &self.data_type)).collect::<Option<_>>()?;
        Some(())
    }

    fn take_nulls(&mut self, bytes: &mut &[u8], owner: &Bytes) -> Option<()> {
        self.nulls = Some(owner.slice_ref(bytes.split_off(..self.count.div_ceil(8))?));
        Some(())
    }

    fn take_data(&mut self, bytes: &mut &[u8], owner: &Bytes) -> Option<()> {
        let (start, mut present) = (*bytes, (0..self.count).filter(|position| !self.is_null(*position)));
        match self.encoding {
            PLAIN => present.try_for_each(|_| take_encoded(bytes, &self.data_type).map(drop))?,
            DICTIONARY => drop(bytes.split_off(..(present.count() * self.index_bits()).div_ceil(8))?),
            _ => {}
        }
        self.data = owner.slice_ref(&start[..start.len() - bytes.len()]);
        Some(())
    }

    fn is_null(&self, position: usize) -> bool {
        self.encoding == ALL_NULL || self.nulls.as_ref().and_then(|nulls| bit(nulls, position)) == Some(1)
    }

    fn index_bits(&self) -> usize {
        self.dictionary.len().next_power_of_two().trailing_zeros() as usize
    }

    fn next(&mut self) -> Option<Value> {
        let position = Some(self.position).filter(|position| *position < self.count)?;
        self.position += 1;
        if self.is_null(position) {
            return Some(Value::Null);
        }
        if self.encoding == PLAIN {
            let mut rest = self.data.get(self.bits_read / 8..)?;
            let value = take_value(&mut rest, &self.data_type);
            self.bits_read = (self.data.len() - rest.len()) * 8;
            return value;
        }
        let bits = (0..self.index_bits()).map(|place| Some(bit(&self.data, self.bits_read + place)? << place));
        let index = bits.sum::<Option<usize>>()?;
        self.bits_read += self.index_bits();
        self.dictionary.get(index).cloned()
    }
}

fn bit(bytes: &[u8], position: usize) -> Option<usize> {
    Some(usize::from(bytes.get(position / 8)? >> (position % 8) & 1))
}

/// A bucket that was compressed whole. Each part of it has that part of all its columns.
pub fn from_block(fields: &[Field], block: Bytes, row_count: usize) -> Option<Vec<Column>> {
    let (bytes, descendants) = (&mut &block[..], descendants(fields));
    let mut child_counts = Vec::new();
    if !descendants.is_empty() {
        take_count(bytes)?;
        child_counts = (0..take_count(bytes)?).map(|_| take_count(bytes)).collect::<Option<_>>()?;
    }
    let mut all = stored_columns(fields, row_count, &descendants, &child_counts)?;
    let (encodings, have_nulls) =
        (bytes.split_off(..all.len().div_ceil(4))?, bytes.split_off(..all.len().div_ceil(8))?);
    for (index, values) in all.iter_mut().enumerate() {
        values.encoding = encodings[index / 4] >> (index % 4 * 2) & 3;
    }
    for encoding in [CONSTANT, DICTIONARY] {
        all.iter_mut()
            .filter(|values| values.encoding == encoding)
            .try_for_each(|values| values.take_dictionary(bytes))?;
    }
    for (index, values) in all.iter_mut().enumerate() {
        if bit(have_nulls, index)? == 1 && values.encoding != ALL_NULL {
            values.take_nulls(bytes, &block)?;
        }
    }
    all.iter_mut().try_for_each(|values| values.take_data(bytes, &block))?;
    assemble(fields, all)
}

/// A bucket with a compressed page for each stored column. Those of a field that is not needed stay packed.
pub fn from_pages(
    fields: &[Field],
    are_needed: &[bool],
    mut bytes: &[u8],
    row_count: usize,
    unpack: impl Fn(&[u8], usize) -> Result<Bytes>,
) -> Result<Vec<Column>> {
    let (bytes, descendants) = (&mut bytes, descendants(fields));
    let sizes = |bytes: &mut &[u8], count: usize| {
        (0..count).map(|_| Some(u32::from_le_bytes(take(bytes)?) as usize)).collect::<Option<Vec<_>>>()
    };
    let mut directory = || {
        let child_count = if descendants.is_empty() { 0 } else { u16::from_le_bytes(take(bytes)?) };
        let all = stored_columns(fields, row_count, &descendants, &sizes(bytes, child_count.into())?)?;
        Some((sizes(bytes, all.len())?, all))
    };
    let (page_sizes, mut all) = directory().ok_or_else(damaged)?;
    let owners = (0..fields.len()).chain(descendants.iter().map(|(owner, _)| *owner));
    for ((values, size_bytes), owner) in all.iter_mut().zip(page_sizes).zip(owners) {
        let mut packed = bytes.split_off(..size_bytes).ok_or_else(damaged)?;
        if size_bytes > 0 && are_needed[owner] {
            let plain_bytes = take_count(&mut packed).ok_or_else(damaged)?;
            read_page(values, &unpack(packed, plain_bytes)?).ok_or_else(damaged)?;
        }
    }
    assemble(fields, all).ok_or_else(damaged)
}

fn read_page(values: &mut Values, page: &Bytes) -> Option<()> {
    let bytes = &mut &page[..];
    let [encoding @ PLAIN..=ALL_NULL, flags] = take(bytes)? else { return None };
    values.encoding = encoding;
    if matches!(encoding, CONSTANT | DICTIONARY) {
        values.take_dictionary(bytes)?;
    }
    if flags & 1 == 1 && encoding != ALL_NULL {
        values.take_nulls(bytes, page)?;
    }
    values.take_data(bytes, page)
}

/// The types inside `fields`, depth first, each with the index of its field.
fn descendants(fields: &[Field]) -> Vec<(usize, &Type)> {
    fn add<'a>(owner: usize, data_type: &'a Type, all: &mut Vec<(usize, &'a Type)>) {
        for child in data_type.children() {
            all.push((owner, &child.data_type));
            add(owner, &child.data_type, all);
        }
    }
    let mut all = Vec::new();
    fields.iter().enumerate().for_each(|(owner, field)| add(owner, &field.data_type, &mut all));
    all
}

fn stored_columns(
    fields: &[Field],
    row_count: usize,
    descendants: &[(usize, &Type)],
    child_counts: &[usize],
) -> Option<Vec<Values>> {
    let own = fields.iter().map(|field| Values::all_null(&field.data_type, row_count));
    let inner = descendants.iter().zip(child_counts).map(|((_, data_type), count)| Values::all_null(data_type, *count));
    (child_counts.len() == descendants.len()).then(|| own.chain(inner).collect())
}

fn assemble(fields: &[Field], mut all: Vec<Values>) -> Option<Vec<Column>> {
    fn column(data_type: &Type, values: Values, rest: &mut impl Iterator<Item = Values>) -> Option<Column> {
        let children = data_type.children().into_iter().map(|child| column(&child.data_type, rest.next()?, rest));
        Some(Column { values, children: children.collect::<Option<_>>()? })
    }
    let mut rest = all.split_off(fields.len()).into_iter();
    fields.iter().zip(all).map(|(field, values)| column(&field.data_type, values, &mut rest)).collect()
}

/// The bytes of one value. Numbers are big-endian.
pub fn take_encoded<'a>(bytes: &mut &'a [u8], data_type: &Type) -> Option<&'a [u8]> {
    let width = match data_type {
        Type::Boolean | Type::TinyInt => 1,
        Type::SmallInt => 2,
        Type::Int | Type::Date | Type::Time(_) | Type::Float => 4,
        Type::Timestamp(7..) | Type::TimestampTz(7..) => 12,
        Type::BigInt | Type::Double | Type::Decimal { precision: ..=18, .. } => 8,
        Type::Timestamp(_) | Type::TimestampTz(_) => 8,
        _ => return take_bytes(bytes),
    };
    bytes.split_off(..width)
}

fn take_value(bytes: &mut &[u8], data_type: &Type) -> Option<Value> {
    let encoded = take_encoded(bytes, data_type)?;
    let integer = |number: i128| number.try_into().ok().map(Value::Integer);
    match data_type {
        Type::Boolean => Some(Value::Boolean(encoded != [0])),
        Type::Float => Some(Value::Float(Float(f32::from_be_bytes(encoded.try_into().ok()?).into()))),
        Type::Double => Some(Value::Float(Float(f64::from_be_bytes(encoded.try_into().ok()?)))),
        Type::Decimal { .. } => big_endian(encoded).map(Value::Decimal),
        Type::String | Type::Binary => Some(Value::Bytes(encoded.into())),
        // Milliseconds, where the engine has microseconds.
        Type::Time(_) | Type::Timestamp(..=3) | Type::TimestampTz(..=3) => integer(big_endian(encoded)? * 1000),
        Type::Timestamp(7..) | Type::TimestampTz(7..) => {
            integer(big_endian(&encoded[..8])? * 1_000_000 + big_endian(&encoded[8..])?)
        }
        _ => integer(big_endian(encoded)?),
    }
}
