//! The dictionary of a column chunk of byte arrays.

use boathouse_base::error::Result;
use bytes::Bytes;
use foldhash::HashMap;

use super::encodings::put_with_length;
use super::pages::{FinishedPage, PageMaker};

#[derive(Default)]
pub struct Dictionary {
    indexes: HashMap<Bytes, u32>,
    size_bytes: usize,
}

impl Dictionary {
    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn intern(&mut self, value: &[u8]) -> u32 {
        if let Some(&index) = self.indexes.get(value) {
            return index;
        }
        let index = self.indexes.len() as u32;
        self.indexes.insert(Bytes::copy_from_slice(value), index);
        self.size_bytes += 4 + value.len();
        index
    }

    pub fn page(&self, maker: &mut PageMaker) -> Result<FinishedPage> {
        let mut entries: Vec<_> = self.indexes.iter().collect();
        entries.sort_unstable_by_key(|(_, index)| **index);
        let mut body = Vec::with_capacity(self.size_bytes);
        entries.iter().for_each(|(value, _)| put_with_length(&mut body, value));
        maker.dictionary_page(&body, entries.len())
    }
}
