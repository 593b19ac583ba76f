//! The distinct metadata values of some rows. Most rows share a few, so names are looked up once for each.

use arrow::array::MAX_INLINE_VIEW_LEN;
use boathouse_base::error::Result;
use foldhash::HashMap;

use crate::metadata::Metadata;

#[derive(Default)]
pub struct Dictionaries<'a> {
    pub parsed: Vec<Metadata<'a>>,
    by_address: HashMap<(*const u8, usize), u32>,
    by_content: HashMap<&'a [u8], u32>,
}

impl<'a> Dictionaries<'a> {
    /// The index of `bytes` in `parsed`. Rows that share one copy of it do not read it again.
    #[inline]
    pub fn intern(&mut self, bytes: &'a [u8]) -> Result<u32> {
        let address = (bytes.as_ptr(), bytes.len());
        if let Some(&index) = self.by_address.get(&address) {
            return Ok(index);
        }
        let index = *self.by_content.entry(bytes).or_insert(self.parsed.len() as u32);
        if index as usize == self.parsed.len() {
            self.parsed.push(Metadata::parse(bytes)?);
        }
        // A shorter value lies inline in its view, so no other row has its address.
        if bytes.len() > MAX_INLINE_VIEW_LEN as usize {
            self.by_address.insert(address, index);
        }
        Ok(index)
    }
}
