//! A set of pairs of a group's number and a string, for `count(DISTINCT)` of text.
//!
//! Its time goes to waiting for memory. So a pair lies in one place, and a batch asks for many places before it uses any.

use std::hash::BuildHasher;
use std::hint::black_box;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray, UInt32Array, make_view};
use arrow::buffer::Buffer;
use boathouse_base::error::{Error, Result};
use foldhash::quality::RandomState;

/// A slot has the first bits of a pair's hash, its block's number from 1, and its offset there. An empty one is 0.
const OFFSET_BITS: u32 = 20;
const BLOCK_BITS: u32 = 16;
const PLACE_BITS: u32 = OFFSET_BITS + BLOCK_BITS;
/// A pair's group and its string's length come before the string.
const HEADER_BYTES: usize = 8;
const FIRST_BLOCK_BYTES: usize = 4 << 10;
const ROWS_AHEAD: usize = 64;

#[derive(Default)]
pub(super) struct StringPairs {
    slots: Vec<u64>,
    blocks: Vec<Vec<u8>>,
    pair_count: usize,
    hasher: RandomState,
}

impl StringPairs {
    /// No string is NULL.
    pub fn add(&mut self, groups: &[u32], strings: &StringViewArray) -> Result<()> {
        let mut pairs = groups.iter().copied().zip(strings.bytes_iter());
        let mut ahead = Vec::with_capacity(ROWS_AHEAD);
        loop {
            let tagged = |pair: (u32, _)| (self.hasher.hash_one(pair) >> PLACE_BITS << PLACE_BITS, pair);
            ahead.extend(pairs.by_ref().take(ROWS_AHEAD).map(tagged));
            if ahead.is_empty() {
                return Ok(());
            }
            if 3 * (self.pair_count + ROWS_AHEAD) > 2 * self.slots.len() {
                self.grow();
            }
            let mut firsts = [0; ROWS_AHEAD];
            firsts.iter_mut().zip(&ahead).for_each(|(first, (tag, _))| *first = self.slots[self.home(*tag)]);
            let is_likely = |(first, (tag, _)): &(&u64, &(u64, _))| (**first ^ tag) >> PLACE_BITS == 0 && **first != 0;
            black_box(firsts.iter().zip(&ahead).filter(is_likely).fold(0, |any, (first, _)| any | self.at(*first)[0]));
            for (tag, (group, text)) in ahead.drain(..) {
                self.insert(tag, group, text)?;
            }
        }
    }

    #[inline]
    fn home(&self, slot: u64) -> usize {
        ((slot >> PLACE_BITS << PLACE_BITS) >> (u64::BITS - self.slots.len().trailing_zeros())) as usize
    }

    #[inline]
    fn at(&self, slot: u64) -> &[u8] {
        let block = (slot >> OFFSET_BITS) as usize % (1 << BLOCK_BITS);
        &self.blocks[block - 1][slot as usize % (1 << OFFSET_BITS)..]
    }

    #[inline]
    fn insert(&mut self, tag: u64, group: u32, text: &[u8]) -> Result<()> {
        let (header, mut index) = ((u64::from(group) | (text.len() as u64) << 32).to_le_bytes(), self.home(tag));
        while let slot @ 1.. = self.slots[index] {
            if (slot ^ tag) >> PLACE_BITS == 0
                && let Some((own, rest)) = self.at(slot).split_first_chunk()
                && *own == header
                && rest.starts_with(text)
            {
                return Ok(());
            }
            index = (index + 1) & (self.slots.len() - 1);
        }
        let size_bytes = HEADER_BYTES + text.len();
        if self.blocks.last().is_none_or(|last| last.len() + size_bytes > last.capacity().min(1 << OFFSET_BITS)) {
            if self.blocks.len() + 1 == 1 << BLOCK_BITS {
                return Err(Error::exhausted("the DISTINCT values of a grouping take more than 32 GiB"));
            }
            let block_bytes = self.blocks.last().map_or(FIRST_BLOCK_BYTES, |last| 2 * last.capacity());
            self.blocks.push(Vec::with_capacity(block_bytes.min(1 << OFFSET_BITS).max(size_bytes)));
        }
        let number = self.blocks.len();
        let block = &mut self.blocks[number - 1];
        self.slots[index] = tag | (number as u64) << OFFSET_BITS | block.len() as u64;
        block.extend_from_slice(&header);
        block.extend_from_slice(text);
        self.pair_count += 1;
        Ok(())
    }

    fn grow(&mut self) {
        let larger = vec![0; (2 * self.slots.len()).max(4 * ROWS_AHEAD)];
        for slot in std::mem::replace(&mut self.slots, larger).into_iter().filter(|slot| *slot != 0) {
            let mut index = self.home(slot);
            while self.slots[index] != 0 {
                index = (index + 1) & (self.slots.len() - 1);
            }
            self.slots[index] = slot;
        }
    }

    /// The groups, and the strings.
    pub fn into_columns(self) -> Result<[ArrayRef; 2]> {
        drop(self.slots);
        let (mut groups, mut views) = (Vec::with_capacity(self.pair_count), Vec::with_capacity(self.pair_count));
        for (block, number) in self.blocks.iter().zip(0..) {
            let mut left = &block[..];
            while let Some((header, rest)) = left.split_first_chunk() {
                let header = u64::from_le_bytes(*header);
                let text;
                (text, left) = rest.split_at((header >> 32) as usize);
                groups.push(header as u32);
                views.push(make_view(text, number, (block.len() - rest.len()) as u32));
            }
        }
        let blocks: Vec<_> = self.blocks.into_iter().map(Buffer::from_vec).collect();
        Ok([Arc::new(UInt32Array::from(groups)), Arc::new(StringViewArray::try_new(views.into(), blocks, None)?)])
    }

    pub fn size_bytes(&self) -> usize {
        size_of_val(&self.slots[..]) + self.blocks.iter().map(Vec::capacity).sum::<usize>()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use arrow::array::AsArray;
    use arrow::datatypes::UInt32Type;
    use rand::prelude::*;

    use super::*;

    #[test]
    fn each_pair_is_kept_once() {
        let (rng, mut set, mut expected) = (&mut StdRng::seed_from_u64(1), StringPairs::default(), BTreeSet::new());
        for batch in 0..40 {
            let pair =
                |_| (rng.random_range(0..3), rng.random_range(0..4000).to_string().repeat(rng.random_range(0..9)));
            let mut pairs: Vec<(u32, String)> = (0..batch * 100).map(pair).collect();
            pairs.extend((batch % 13 == 0).then(|| (0, "é".repeat(1 << 20))));
            let groups: Vec<_> = pairs.iter().map(|(group, _)| *group).collect();
            set.add(&groups, &StringViewArray::from_iter_values(pairs.iter().map(|(_, text)| text))).unwrap();
            expected.extend(pairs);
        }
        let [groups, strings] = set.into_columns().unwrap();
        let strings = strings.as_string_view().iter().flatten().map(String::from);
        let mut actual: Vec<_> = groups.as_primitive::<UInt32Type>().values().iter().copied().zip(strings).collect();
        actual.sort();
        assert!(actual.into_iter().eq(expected));
    }
}
