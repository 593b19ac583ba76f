//! `theta_sketch`: the union of two Apache DataSketches Theta sketches, in version 3 of their binary format.
//!
//! A sketch is all the hashes below a threshold, theta, which falls to keep their number bounded.

use crate::spec::binary::take;

const VERSION: u8 = 3;
const UPDATABLE_FAMILY: u8 = 2;
const COMPACT_FAMILY: u8 = 3;

const EMPTY: u8 = 0x04;
const READ_ONLY_COMPACT_ORDERED: u8 = 0x1a;
const SINGLE_ITEM: u8 = 0x20;

/// Paimon's union has the library's default seed and size.
const SEED_HASH: [u8; 2] = [0xcc, 0x93];
const MAX_HASHES: usize = 4096;
const MAX_THETA: u64 = i64::MAX as u64;

/// Theta and the hashes.
fn read(mut bytes: &[u8]) -> Option<(u64, Vec<u64>)> {
    let bytes = &mut bytes;
    let [header_words, version, family, _, log_slots, flags, seed_hash @ ..] = take::<8>(bytes)?;
    if version != VERSION || !matches!(family, UPDATABLE_FAMILY | COMPACT_FAMILY) {
        return None;
    }
    if flags & EMPTY != 0 {
        return Some((MAX_THETA, Vec::new()));
    }
    let mut word = || take(bytes).map(u64::from_le_bytes);
    let (count, theta) = match header_words & 0x3f {
        1 => (1, MAX_THETA),
        2 => (word()? as u32, MAX_THETA),
        3 => (word()? as u32, word()?),
        _ => return None,
    };
    let slots = if family == COMPACT_FAMILY { count } else { 1_u32.checked_shl(log_slots.into())? };
    let mut hashes = (0..slots).map(|_| word()).collect::<Option<Vec<_>>>()?;
    hashes.retain(|hash| *hash != 0);
    (seed_hash == SEED_HASH).then_some((theta, hashes))
}

pub fn union(left: &[u8], right: &[u8]) -> Option<Vec<u8>> {
    let ((left_theta, mut hashes), (right_theta, others)) = (read(left)?, read(right)?);
    hashes.extend(others);
    hashes.sort_unstable();
    hashes.dedup();
    let theta = left_theta.min(right_theta).min(hashes.get(MAX_HASHES).copied().unwrap_or(MAX_THETA));
    hashes.retain(|hash| *hash < theta);

    let (header_words, flags, seed_hash) = match (theta, hashes.len()) {
        (MAX_THETA, 0) => (1, EMPTY, [0, 0]),
        (MAX_THETA, 1) => (1, SINGLE_ITEM, SEED_HASH),
        (MAX_THETA, _) => (2, 0, SEED_HASH),
        _ => (3, 0, SEED_HASH),
    };
    let mut out = vec![header_words, VERSION, COMPACT_FAMILY, 0, 0, READ_ONLY_COMPACT_ORDERED | flags];
    out.extend(seed_hash);
    // The count shares a word with the sampling probability.
    let header = [hashes.len() as u64 | u64::from(1_f32.to_bits()) << 32, theta];
    out.extend(header.iter().take(usize::from(header_words) - 1).chain(&hashes).flat_map(|word| word.to_le_bytes()));
    Some(out)
}
