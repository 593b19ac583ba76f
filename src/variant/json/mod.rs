//! JSON text to Variant bytes and back.

mod parse;
mod print;

use wide::u8x16;

pub use self::parse::{LongNumbers, from_json};
pub use self::print::{print, print_unquoted, to_json};

/// How many leading bytes of `text` stand for themselves in a JSON string: all but quotes, backslashes and controls.
#[inline]
fn plain_run(text: &[u8]) -> usize {
    let (blocks, tail) = text.as_chunks::<16>();
    for (index, block) in blocks.iter().enumerate() {
        let bytes = u8x16::new(*block);
        let is_control = bytes.min(u8x16::splat(0x1F)).cmp_eq(bytes);
        let special = (bytes.cmp_eq(u8x16::splat(b'"')) | bytes.cmp_eq(u8x16::splat(b'\\')) | is_control).move_mask();
        if special != 0 {
            return index * 16 + special.trailing_zeros() as usize;
        }
    }
    blocks.len() * 16 + tail.iter().take_while(|&&byte| byte >= 0x20 && byte != b'"' && byte != b'\\').count()
}

/// A short name as JSON usually spells it, with its quotes and the colon, so that one comparison finds it.
pub struct JsonKey {
    bytes: u8x16,
    /// 0 for a name that is too long, needs an escape, or is no text.
    length: usize,
}

impl JsonKey {
    pub fn of(name: &[u8]) -> Self {
        let mut bytes = [0; 16];
        let is_plain = plain_run(name) == name.len() && str::from_utf8(name).is_ok();
        let length = match bytes.get_mut(..name.len() + 3) {
            Some([open, inner @ .., close, colon]) if is_plain => {
                (*open, *close, *colon) = (b'"', b'"', b':');
                inner.copy_from_slice(name);
                name.len() + 3
            }
            _ => 0,
        };
        Self { bytes: u8x16::new(bytes), length }
    }

    /// Its length, if `json` starts with it.
    #[inline(always)]
    pub fn length_in(&self, json: &[u8]) -> Option<usize> {
        let equal_bytes = u8x16::new(*json.first_chunk()?).cmp_eq(self.bytes).move_mask().trailing_ones() as usize;
        (self.length > 0 && equal_bytes >= self.length).then_some(self.length)
    }
}
