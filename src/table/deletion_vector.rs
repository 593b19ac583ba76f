//! The deletion-vector codec, which both formats share.
//!
//! A vector is a big-endian length, a magic number, a Roaring bitmap, and a checksum of those last two. Iceberg's bitmap
//! has 64 bits, and Paimon's has 32 or 64.

use boathouse_base::error::{Error, Result};
use roaring::{RoaringBitmap, RoaringTreemap};

const MAGIC_32: [u8; 4] = [0x5E, 0x43, 0xF2, 0xD0];
const MAGIC_64: [u8; 4] = [0xD1, 0xD3, 0x39, 0x64];
/// The length before a vector and the checksum after it.
pub const FRAME_BYTES: u64 = 8;

/// Appends the 64-bit form.
pub fn encode(positions: &RoaringTreemap, out: &mut Vec<u8>) -> Result<()> {
    let mut body = MAGIC_64.to_vec();
    let with_runs = positions.bitmaps().map(|(key, bitmap)| {
        let mut bitmap = bitmap.clone();
        bitmap.optimize();
        (key, bitmap)
    });
    RoaringTreemap::from_bitmaps(with_runs).serialize_into(&mut body)?;
    frame(&body, out)
}

/// Appends the 32-bit form.
pub fn encode_32(positions: &RoaringTreemap, out: &mut Vec<u8>) -> Result<()> {
    if positions.max().is_some_and(|last| last > i32::MAX as u64) {
        return Err(Error::exhausted("a file has too many rows for a 32-bit deletion vector"));
    }
    let mut bitmap = positions.bitmaps().next().map_or_else(RoaringBitmap::new, |(_, bitmap)| bitmap.clone());
    bitmap.optimize();
    let mut body = MAGIC_32.to_vec();
    bitmap.serialize_into(&mut body)?;
    frame(&body, out)
}

fn frame(body: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let length = i32::try_from(body.len()).map_err(|_| Error::exhausted("a deletion vector is larger than 2 GiB"))?;
    out.extend(length.to_be_bytes());
    out.extend(body);
    out.extend(crc32fast::hash(body).to_be_bytes());
    Ok(())
}

/// The vector at the start of `bytes`. `cardinality` is what the table's metadata says of it.
pub fn decode(bytes: &[u8], cardinality: Option<u64>) -> Result<RoaringTreemap> {
    let decode = || {
        let (length, rest) = bytes.split_first_chunk()?;
        let (body, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        if crc32fast::hash(body) != u32::from_be_bytes(*rest.first_chunk()?) {
            return None;
        }
        let (magic, mut bitmap) = body.split_first_chunk()?;
        let positions = match *magic {
            MAGIC_32 => RoaringTreemap::from_bitmaps([(0, RoaringBitmap::deserialize_from(&mut bitmap).ok()?)]),
            MAGIC_64 => RoaringTreemap::deserialize_from(&mut bitmap).ok()?,
            _ => return None,
        };
        (bitmap.is_empty() && cardinality.is_none_or(|count| count == positions.len())).then_some(positions)
    };
    decode().ok_or_else(|| Error::corrupt("a deletion vector in it is cut or damaged"))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Lone positions, runs and dense stretches, on both sides of 2^32, with their bytes in either form.
    fn vectors() -> impl Strategy<Value = (RoaringTreemap, Vec<u8>)> {
        let start = prop_oneof![0_u64..200_000, (1_u64 << 32) - 100..(1 << 32) + 100, 0_u64..1 << 40];
        let length = prop_oneof![8 => 1_u64..40, 1 => 4000_u64..5000];
        (vec((start, length, 1_u64..4), 0..5), any::<bool>()).prop_map(|(stretches, is_wide)| {
            let all =
                stretches.into_iter().flat_map(|(start, length, step)| (0..length).map(move |n| start + n * step));
            let mut bytes = Vec::new();
            if is_wide {
                let positions = all.collect();
                encode(&positions, &mut bytes).unwrap();
                return (positions, bytes);
            }
            let low = all.map(|position| position % (1 << 31)).collect();
            encode_32(&low, &mut bytes).unwrap();
            assert_eq!(bytes[4..8], 1_581_511_376_u32.to_be_bytes());
            (low, bytes)
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_vector_is_read_unless_it_is_damaged((positions, mut bytes) in vectors(), at: Index, flip in 1_u8..) {
            prop_assert!(decode(&bytes, Some(positions.len())).unwrap().iter().eq(positions.iter()));
            prop_assert!(decode(&bytes, Some(positions.len() + 1)).is_err());
            let at = at.index(bytes.len());
            prop_assert!(decode(&bytes[..at], None).is_err());
            bytes[at] ^= flip;
            prop_assert!(decode(&bytes, None).is_err());
        }

        #[test]
        fn damage_under_a_good_checksum_gives_an_error_or_a_sound_bitmap(
            (_, mut bytes) in vectors(),
            edits in vec((prop_oneof![8_usize..48, any::<usize>()], any::<u8>()), 1..4),
        ) {
            let end = bytes.len() - 4;
            edits.into_iter().for_each(|(at, byte)| bytes[at % end] = byte);
            let checksum = crc32fast::hash(&bytes[4..end]);
            bytes[end..].copy_from_slice(&checksum.to_be_bytes());
            if let Ok(decoded) = decode(&bytes, None) {
                prop_assert_eq!(decoded.iter().count() as u64, decoded.len());
                prop_assert!(decoded.iter().is_sorted_by(|a, b| a < b));
            }
        }
    }
}
