//! Checks Variant bytes from a client in full, so that every engine can read what we store.

use std::cmp::Ordering;

use boathouse_base::error::Result;
use wide::u8x16;

use crate::metadata::Metadata;
use crate::names::duplicate_key;
use crate::value::{Array, Object, Value, leading_value, text};
use crate::wire::{self, malformed, type_id};

const NO_FIELD: u32 = u32::MAX;

/// A checked dictionary, which checks the values that use it.
pub struct Validator<'a> {
    metadata: Metadata<'a>,
    metadata_size_bytes: usize,
    /// For each field id, one whose name is known to sort before it. Rows of one shape then compare no names.
    predecessors: Vec<u32>,
    /// Something was sorted by UTF-16 unit, as older Java writers do, and has to be encoded again.
    pub saw_utf16_order: bool,
}

impl<'a> Validator<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        wire::check_size(bytes.len())?;
        let metadata = Metadata::parse(bytes)?;
        let mut is_sorted = true;
        let mut previous = None;
        for id in 0..metadata.len {
            let name = metadata.name(id)?;
            check_text(name)?;
            is_sorted = is_sorted && previous < Some(name);
            previous = Some(name);
        }
        let saw_utf16_order = metadata.claims_sorted && !is_sorted;
        if saw_utf16_order && !is_in_utf16_order(&metadata, 0..metadata.len)? {
            return Err(malformed("the metadata is marked as sorted, but is not"));
        }
        let predecessors = vec![NO_FIELD; metadata.len];
        Ok(Self { metadata, metadata_size_bytes: bytes.len(), predecessors, saw_utf16_order })
    }

    pub fn check(&mut self, value: &[u8]) -> Result<()> {
        wire::check_size(self.metadata_size_bytes + value.len())?;
        if leading_value(value)?.len() < value.len() {
            return Err(malformed("more bytes follow the value"));
        }
        self.value(value, 0)
    }

    /// `value` is exactly one value long.
    #[inline(always)]
    fn value(&mut self, value: &[u8], depth: usize) -> Result<()> {
        match value {
            [header, text @ ..] if header & wire::BASIC_TYPE == wire::SHORT_STRING => check_text(text),
            [wire::LONG_STRING, _, _, _, _, text @ ..] => check_text(text),
            // Any bytes of the right length are a valid null, boolean, integer or double.
            [header, ..] if header & wire::BASIC_TYPE == wire::PRIMITIVE && header >> 2 <= type_id::DOUBLE => Ok(()),
            _ => match Value::decode(value)? {
                Value::Object(object) => self.object(object, wire::deeper(depth)?),
                Value::Array(array) => self.array(array, wire::deeper(depth)?),
                _ => Ok(()),
            },
        }
    }

    fn array(&mut self, array: Array<'_>, depth: usize) -> Result<()> {
        array.elements().try_for_each(|element| self.value(element?, depth))
    }

    fn object(&mut self, object: Object<'_>, depth: usize) -> Result<()> {
        let mut previous = None;
        let mut is_sorted = true;
        for entry in object.entries() {
            let (id, value) = entry?;
            match previous {
                Some(previous) if self.predecessors.get(id) == Some(&(previous as u32)) => {}
                Some(previous) => is_sorted &= self.sorts_before(previous, id)?,
                None => _ = self.metadata.name(id)?,
            }
            previous = Some(id);
            self.value(value, depth)?;
        }
        if !is_sorted {
            if !is_in_utf16_order(&self.metadata, (0..).map_while(|index| object.id(index)))? {
                return Err(malformed("an object's fields are not sorted by name"));
            }
            self.saw_utf16_order = true;
        }
        Ok(())
    }

    fn sorts_before(&mut self, previous: usize, id: usize) -> Result<bool> {
        let name = self.metadata.name(id)?;
        match self.metadata.name(previous)?.cmp(name) {
            Ordering::Less => self.predecessors[id] = previous as u32,
            Ordering::Equal => return Err(duplicate_key(name)),
            Ordering::Greater => return Ok(false),
        }
        Ok(true)
    }
}

#[inline]
pub fn check_text(bytes: &[u8]) -> Result<()> {
    if is_ascii(bytes) { Ok(()) } else { text(bytes).map(drop) }
}

/// The last block overlaps the one before. The standard version ends in a loop over single bytes, whose length the
/// processor cannot predict.
#[inline]
fn is_ascii(bytes: &[u8]) -> bool {
    let Some(&last) = bytes.last_chunk::<16>() else { return bytes.is_ascii() };
    bytes.as_chunks::<16>().0.iter().fold(u8x16::new(last), |all, &block| all | u8x16::new(block)).move_mask() == 0
}

#[cold]
fn is_in_utf16_order(metadata: &Metadata<'_>, ids: impl Iterator<Item = usize>) -> Result<bool> {
    let names = ids.map(|id| text(metadata.name(id)?)).collect::<Result<Vec<_>>>()?;
    Ok(names.is_sorted_by(|left, right| left.encode_utf16().lt(right.encode_utf16())))
}
