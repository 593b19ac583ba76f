//! The dictionary of field names that comes with each value.

use boathouse_base::error::Result;

use crate::wire::{self, Packed, malformed};

const VERSION_BITS: u8 = 0x0F;
const VERSION: u8 = 1;
const SORTED: u8 = 0x10;

#[derive(Clone, Copy)]
pub struct Metadata<'a> {
    pub len: usize,
    /// The length of the encoded metadata. Other bytes may follow it.
    pub size_bytes: usize,
    /// The header's `sorted_strings` flag. Lookups do not rely on it, as writers disagree on the order.
    pub claims_sorted: bool,
    offsets: Packed<'a>,
    names: &'a [u8],
}

impl<'a> Metadata<'a> {
    /// Reads the header only, in constant time.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let cut_short = || malformed("the metadata is cut short");
        let (&header, body) = bytes.split_first().ok_or_else(cut_short)?;
        if header & VERSION_BITS != VERSION {
            return Err(malformed(format_args!("unknown metadata version {}", header & VERSION_BITS)));
        }
        let width = (header >> 6) + 1;
        let (len, rest) = Packed::split_one(body, width).ok_or_else(cut_short)?;
        let (offsets, rest) = Packed::split(rest, len + 1, width).ok_or_else(cut_short)?;
        let names = offsets.get(len).and_then(|size| rest.get(..size)).ok_or_else(cut_short)?;
        let size_bytes = bytes.len() - rest.len() + names.len();
        Ok(Self { len, size_bytes, claims_sorted: header & SORTED != 0, offsets, names })
    }

    #[inline]
    pub fn name(&self, id: usize) -> Result<&'a [u8]> {
        let name = || self.names.get(self.offsets.get(id)?..self.offsets.get(id + 1)?);
        name().ok_or_else(|| malformed(format_args!("the metadata has no name for field id {id}")))
    }
}

/// Appends the dictionary of `names`, which are distinct.
pub fn write<'a>(names: impl ExactSizeIterator<Item = &'a [u8]> + Clone, out: &mut Vec<u8>) {
    let width = wire::width_of(names.clone().map(<[u8]>::len).sum::<usize>().max(names.len()));
    let sorted = if names.len() > 0 && names.clone().is_sorted() { SORTED } else { 0 };
    out.push(VERSION | sorted | (width as u8 - 1) << 6);
    let start = out.len();
    out.resize(start + (names.len() + 2) * width, 0);
    let ends = names.clone().scan(0, |end, name| {
        *end += name.len();
        Some(*end)
    });
    wire::pack(&mut out[start..], width, [names.len(), 0].into_iter().chain(ends));
    names.for_each(|name| out.extend_from_slice(name));
}
