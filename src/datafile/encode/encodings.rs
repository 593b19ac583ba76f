//! Parquet's encodings of levels, dictionary indexes and integers, for the pages that we build by hand.

/// The blocks of DELTA_BINARY_PACKED.
const MINIBLOCKS: usize = 4;
const MINIBLOCK_VALUES: usize = 32;
const BLOCK_VALUES: usize = MINIBLOCKS * MINIBLOCK_VALUES;

/// Levels of up to `max_level`, with their length in front. A column whose largest level is zero stores none.
pub fn put_levels(body: &mut Vec<u8>, levels: &[u8], max_level: i16) {
    /// A shorter run among other levels takes more room, and more time to read, than its bits would.
    const MIN_RUN_GROUPS: usize = 4;
    const ONES: u64 = u64::MAX / 0xFF;
    if max_level == 0 {
        return;
    }
    let (start, width) = (body.len(), (i16::BITS - max_level.leading_zeros()) as usize);
    body.extend_from_slice(&[0; 4]);
    let (groups, last) = levels.as_chunks::<8>();
    let (mut packed_from, mut at) = (0, 0);
    while let Some(group) = groups.get(at) {
        let same = (u64::from(group[0]) * ONES).to_le_bytes();
        let run = groups[at..].iter().take_while(|group| **group == same).count();
        if run >= MIN_RUN_GROUPS {
            put_packed_levels(body, &levels[8 * packed_from..8 * at], width);
            let takes_last = at + run == groups.len() && last.iter().all(|&level| level == group[0]);
            put_varint(body, ((8 * run + if takes_last { last.len() } else { 0 }) as u64) << 1);
            body.push(group[0]);
            packed_from = at + run + usize::from(takes_last);
        }
        at += run.max(1);
    }
    put_packed_levels(body, levels.get(8 * packed_from..).unwrap_or_default(), width);
    let length = (body.len() - start - 4) as u32;
    body[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

fn put_packed_levels(body: &mut Vec<u8>, levels: &[u8], width: usize) {
    if levels.is_empty() {
        return;
    }
    put_varint(body, (levels.len().div_ceil(8) as u64) << 1 | 1);
    let (groups, last) = levels.as_chunks::<8>();
    let mut padded = [0; 8];
    padded[..last.len()].copy_from_slice(last);
    for &group in groups.iter().chain((!last.is_empty()).then_some(&padded)) {
        // Joins neighbours: eight levels become four pairs, two fours, and one eight.
        let mut bits = u64::from_le_bytes(group);
        bits = bits & 0x00FF_00FF_00FF_00FF | (bits & 0xFF00_FF00_FF00_FF00) >> (8 - width);
        bits = bits & 0x0000_FFFF_0000_FFFF | (bits & 0xFFFF_0000_FFFF_0000) >> (16 - 2 * width);
        bits = bits & 0xFFFF_FFFF | (bits >> 32) << (4 * width);
        body.extend_from_slice(&bits.to_le_bytes());
        body.truncate(body.len() - 8 + width);
    }
}

/// Dictionary indexes, as one run. They take whole bytes, which needs no packing and compresses better.
pub fn put_indexes(body: &mut Vec<u8>, indexes: &[u32]) {
    let largest = indexes.iter().copied().max().unwrap_or(0);
    let width_bytes = (u32::BITS - largest.leading_zeros()).div_ceil(8).max(1) as usize;
    body.push(8 * width_bytes as u8);
    if indexes.is_empty() {
        return;
    }
    if indexes.iter().all(|&index| index == largest) {
        put_varint(body, (indexes.len() as u64) << 1);
        return body.extend_from_slice(&largest.to_le_bytes()[..width_bytes]);
    }
    let group_count = indexes.len().div_ceil(8);
    put_varint(body, (group_count as u64) << 1 | 1);
    let end = body.len() + 8 * group_count * width_bytes;
    match width_bytes {
        1 => body.extend(indexes.iter().map(|&index| index as u8)),
        _ => indexes.iter().for_each(|index| body.extend_from_slice(&index.to_le_bytes()[..width_bytes])),
    }
    body.resize(end, 0);
}

/// DELTA_BINARY_PACKED, for at least one value. No two of them may be over 2^62 apart.
pub fn put_deltas(body: &mut Vec<u8>, values: &[i64]) {
    put_delta_header(body, values.len(), values[0]);
    for (block, earlier) in values[1..].chunks(BLOCK_VALUES).zip(values.chunks(BLOCK_VALUES)) {
        let deltas = || block.iter().zip(earlier).map(|(value, earlier)| value - earlier);
        let least = deltas().min().unwrap_or(0);
        let mut excess = [0; BLOCK_VALUES];
        excess.iter_mut().zip(deltas()).for_each(|(excess, delta)| *excess = delta.abs_diff(least));
        let miniblocks = excess.as_chunks::<MINIBLOCK_VALUES>().0;
        let width_of = |miniblock: &[u64; MINIBLOCK_VALUES]| {
            u64::BITS - miniblock.iter().fold(0, |all, x| all | x).leading_zeros()
        };
        put_zigzag(body, least);
        body.extend(miniblocks.iter().map(|miniblock| width_of(miniblock) as u8));
        for miniblock in miniblocks {
            let (width, mut pending, mut pending_bits) = (width_of(miniblock), 0_u128, 0);
            for &excess in miniblock {
                pending |= u128::from(excess) << pending_bits;
                pending_bits += width;
                if pending_bits >= 64 {
                    body.extend_from_slice(&(pending as u64).to_le_bytes());
                    (pending, pending_bits) = (pending >> 64, pending_bits - 64);
                }
            }
            body.extend_from_slice(&pending.to_le_bytes()[..pending_bits as usize / 8]);
        }
    }
}

/// DELTA_BINARY_PACKED, for values a constant step apart: every block is that step, and miniblocks of no bits.
pub fn put_progression(body: &mut Vec<u8>, first: i64, step: i64, count: usize) {
    put_delta_header(body, count, first);
    for _ in 0..(count - 1).div_ceil(BLOCK_VALUES) {
        put_zigzag(body, step);
        body.extend_from_slice(&[0; MINIBLOCKS]);
    }
}

fn put_delta_header(body: &mut Vec<u8>, count: usize, first: i64) {
    for size in [BLOCK_VALUES, MINIBLOCKS, count] {
        put_varint(body, size as u64);
    }
    put_zigzag(body, first);
}

pub fn put_zigzag(body: &mut Vec<u8>, value: i64) {
    put_varint(body, ((value << 1) ^ (value >> 63)).cast_unsigned());
}

fn put_varint(body: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        body.push(value as u8 | 0x80);
        value >>= 7;
    }
    body.push(value as u8);
}

/// The definition levels of a top-level optional column whose rows are all present, or all NULL.
pub fn put_uniform_levels(body: &mut Vec<u8>, row_count: usize, is_present: bool) {
    let mut run = Vec::new();
    put_varint(&mut run, (row_count as u64) << 1);
    run.push(is_present.into());
    put_with_length(body, &run);
}

#[inline]
pub fn put_with_length(body: &mut Vec<u8>, bytes: &[u8]) {
    body.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
    body.extend_from_slice(bytes);
}
