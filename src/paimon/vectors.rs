//! Deletion vectors, which we read and never write.

use std::collections::HashMap;
use std::sync::Arc;

use roaring::{RoaringBitmap, RoaringTreemap};

use super::files::group_of;
use super::folder::Folder;
use super::manifest::{IndexEntry, VectorRange};
use super::schema::Schema;
use crate::error::{Error, Result};
use crate::storage::Storage;
use crate::table::FileGroup;

const MAGIC_32: [u8; 4] = 1_581_511_376_u32.to_be_bytes();
const MAGIC_64: [u8; 4] = 1_681_511_377_u32.to_le_bytes();

/// The length before a vector and the checksum after it.
const FRAME_BYTES: u64 = 8;

#[derive(Clone, Debug)]
pub struct Vector {
    pub location: String,
    pub file_size_bytes: u64,
    pub range: VectorRange,
}

impl Vector {
    pub fn by_data_file(
        folder: &Folder,
        schema: &Schema,
        index: &[Arc<IndexEntry>],
    ) -> Result<HashMap<FileGroup, HashMap<String, Self>>> {
        let mut vectors: HashMap<_, HashMap<_, _>> = HashMap::new();
        for (entry, ranges) in index.iter().filter_map(|entry| Some((entry, entry.vectors.as_ref()?))) {
            let (location, file_size_bytes) = (folder.index_path(schema, entry)?, entry.size_bytes as u64);
            let vector =
                |range: &VectorRange| Self { location: location.clone(), file_size_bytes, range: range.clone() };
            let group = vectors.entry(group_of(schema, &entry.partition, entry.bucket)?).or_default();
            group.extend(ranges.iter().map(|range| (range.data_file.clone(), vector(range))));
        }
        Ok(vectors)
    }

    pub async fn read(&self, storage: &Storage) -> Result<RoaringTreemap> {
        let corrupt = || Error::corrupt(format!("file {}: a deletion vector is unreadable", self.location));
        let (Ok(start), Ok(size_bytes)) = (u64::try_from(self.range.offset), u64::try_from(self.range.size_bytes))
        else {
            return Err(corrupt());
        };
        // The recorded size of a 64-bit vector includes its frame, and that of a 32-bit one does not.
        let end = self.file_size_bytes.clamp(start, start + size_bytes + FRAME_BYTES);
        decode(&storage.read_range(&self.location, start..end).await?).ok_or_else(corrupt)
    }
}

fn decode(framed: &[u8]) -> Option<RoaringTreemap> {
    let (length, rest) = framed.split_first_chunk()?;
    let (body, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    if crc32fast::hash(body) != u32::from_be_bytes(*rest.first_chunk()?) {
        return None;
    }
    match body.split_first_chunk()? {
        (&MAGIC_32, bitmap) => Some(RoaringTreemap::from_bitmaps([(0, RoaringBitmap::deserialize_from(bitmap).ok()?)])),
        (&MAGIC_64, bitmaps) => RoaringTreemap::deserialize_from(bitmaps).ok(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn framed(body: &[u8]) -> Vec<u8> {
        [&(body.len() as u32).to_be_bytes(), body, &crc32fast::hash(body).to_be_bytes()].concat()
    }

    /// Positions, and their bytes in the 32-bit or the 64-bit form.
    fn vectors() -> impl Strategy<Value = (RoaringTreemap, Vec<u8>)> {
        let length = prop_oneof![8 => 1_u32..40, 1 => 4000_u32..5000];
        (vec((0_u32..200_000, length), 0..5), prop::option::of(0_u32..3)).prop_map(|(stretches, high)| {
            let low: RoaringBitmap = stretches.into_iter().flat_map(|(start, length)| start..start + length).collect();
            let positions: RoaringTreemap =
                low.iter().map(|low| u64::from(high.unwrap_or(0)) << 32 | u64::from(low)).collect();
            let mut body = if high.is_some() { MAGIC_64 } else { MAGIC_32 }.to_vec();
            if high.is_some() { positions.serialize_into(&mut body) } else { low.serialize_into(&mut body) }.unwrap();
            (positions, body)
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_vector_is_read_unless_it_is_damaged((positions, body) in vectors(), at: Index, flip in 1_u8..) {
            let mut bytes = framed(&body);
            prop_assert!(decode(&bytes).unwrap().iter().eq(positions.iter()));
            let at = at.index(bytes.len());
            prop_assert!(decode(&bytes[..at]).is_none());
            bytes[at] ^= flip;
            prop_assert!(decode(&bytes).is_none());
        }

        #[test]
        fn damage_under_a_good_checksum_gives_an_error_or_a_sound_bitmap(
            (_, mut body) in vectors(),
            edits in vec((prop_oneof![4_usize..44, any::<usize>()], any::<u8>()), 1..4),
        ) {
            let length = body.len();
            edits.into_iter().for_each(|(at, byte)| body[at % length] = byte);
            if let Some(decoded) = decode(&framed(&body)) {
                prop_assert_eq!(decoded.iter().count() as u64, decoded.len());
                prop_assert!(decoded.iter().is_sorted_by(|a, b| a < b));
            }
        }
    }
}
