//! `rbm32` and `rbm64`: unions of Roaring bitmaps.
//!
//! The 64-bit form is that of Java's `Roaring64Bitmap`, which no Rust library has: an adaptive radix tree over the high
//! 48 bits, whose leaves point into a table of containers for the low 16.

use std::collections::BTreeMap;

use roaring::RoaringBitmap;

use crate::spec::binary::take;

const NODE_256: u8 = 3;
const LEAF: u8 = 4;
/// How many bytes the inner nodes of each kind take to list their children.
const NODE_BODY_BYTES: [usize; 4] = [4, 16, 256, 32];

const RUNS: u8 = 0;
const BITS: u8 = 1;
const ARRAY: u8 = 2;
const MAX_ARRAY_LENGTH: u64 = 4096;
const BITS_BYTES: usize = 8192;
const NOT_TRIMMED: u8 = 0xfe;

type HighBits = [u8; 6];
type Bitmap64 = BTreeMap<HighBits, RoaringBitmap>;

pub fn union_32(left: &[u8], right: &[u8]) -> Option<Vec<u8>> {
    let mut union = RoaringBitmap::deserialize_from(left).ok()? | RoaringBitmap::deserialize_from(right).ok()?;
    union.optimize();
    let mut bytes = Vec::with_capacity(union.serialized_size());
    union.serialize_into(&mut bytes).ok()?;
    Some(bytes)
}

pub fn union_64(left: &[u8], right: &[u8]) -> Option<Vec<u8>> {
    let mut union = Bitmap64::new();
    read_into(&mut union, left)?;
    read_into(&mut union, right)?;
    union.retain(|_, low| !low.is_empty());
    Some(write(&union))
}

fn read_into(union: &mut Bitmap64, mut bytes: &[u8]) -> Option<()> {
    let bytes = &mut bytes;
    match take(bytes)? {
        [0] => return Some(()),
        [1] => {}
        _ => return None,
    }
    let (leaf_count, mut leaves, mut nodes_left) = (u64::from_le_bytes(take(bytes)?), Vec::new(), 1_usize);
    while nodes_left > 0 {
        let [kind, count @ .., prefix_bytes] = take::<4>(bytes)?;
        nodes_left -= 1;
        bytes.split_off(..usize::from(prefix_bytes))?;
        if kind == LEAF {
            leaves.push((take::<6>(bytes)?, u64::from_le_bytes(take(bytes)?)));
        } else {
            bytes.split_off(..*NODE_BODY_BYTES.get(usize::from(kind))?)?;
            nodes_left += usize::from(u16::from_le_bytes(count));
        }
    }
    let mut containers = BTreeMap::new();
    for outer in 0..u32::from_le_bytes(take(bytes)?) {
        take::<1>(bytes)?;
        for inner in 0..u32::from_le_bytes(take(bytes)?) {
            if take(bytes)? != [0] {
                containers.insert(u64::from(outer) << 32 | u64::from(inner), read_container(bytes)?);
            }
        }
    }
    for (high, index) in &leaves {
        *union.entry(*high).or_default() |= containers.remove(index)?;
    }
    (leaves.len() as u64 == leaf_count).then_some(())
}

fn read_container(bytes: &mut &[u8]) -> Option<RoaringBitmap> {
    let ([kind], count) = (take(bytes)?, u32::from_le_bytes(take(bytes)?));
    let mut short = || take(bytes).map(|short| u32::from(u16::from_le_bytes(short)));
    let mut low = RoaringBitmap::new();
    match kind {
        RUNS => {
            for _ in 0..short()? {
                let start = short()?;
                low.insert_range(start..=start + short()?);
            }
        }
        ARRAY => low = (0..count).map(|_| short()).collect::<Option<_>>()?,
        BITS => low = RoaringBitmap::from_lsb0_bytes(0, bytes.split_off(..BITS_BYTES)?),
        _ => return None,
    }
    (low.len() == u64::from(count) && low.max() <= Some(u16::MAX.into())).then_some(low)
}

fn write(bitmap: &Bitmap64) -> Vec<u8> {
    if bitmap.is_empty() {
        return vec![0];
    }
    let (mut out, count) = (vec![1], bitmap.len() as u32);
    out.extend(u64::from(count).to_le_bytes());
    write_node(&bitmap.keys().copied().zip(0..).collect::<Vec<_>>(), 0, &mut out);
    out.extend(1_u32.to_le_bytes());
    out.push(NOT_TRIMMED);
    out.extend(count.to_le_bytes());
    bitmap.values().for_each(|low| write_container(low, &mut out));
    // The number of containers, and the place of the last in the table's two levels.
    out.extend(u64::from(count).to_le_bytes());
    out.extend([0, count - 1].into_iter().flat_map(u32::to_le_bytes));
    out
}

/// `leaves` are in order, and agree in their first `depth` bytes. The widest kind of node serves for any fan-out.
fn write_node(leaves: &[(HighBits, u64)], depth: usize, out: &mut Vec<u8>) {
    let (Some((first, index)), Some((last, _))) = (leaves.first(), leaves.last()) else { return };
    let Some(fork) = (depth..first.len()).find(|&at| first[at] != last[at]) else {
        out.extend([LEAF, 0, 0, 0].iter().chain(first).chain(&index.to_le_bytes()));
        return;
    };
    let children: Vec<_> = leaves.chunk_by(|left, right| left.0[fork] == right.0[fork]).collect();
    out.push(NODE_256);
    out.extend((children.len() as u16).to_le_bytes());
    out.push((fork - depth) as u8);
    out.extend(&first[depth..fork]);
    write_bits(leaves.iter().map(|(high, _)| high[fork].into()), NODE_BODY_BYTES[usize::from(NODE_256)], out);
    children.into_iter().for_each(|child| write_node(child, fork + 1, out));
}

fn write_container(low: &RoaringBitmap, out: &mut Vec<u8>) {
    let mut runs: Vec<[u16; 2]> = Vec::new();
    for value in low.iter().map(|value| value as u16) {
        match runs.last_mut() {
            Some([start, more]) if *start + *more + 1 == value => *more += 1,
            _ => runs.push([value, 0]),
        }
    }
    let plain_kind = if low.len() <= MAX_ARRAY_LENGTH { ARRAY } else { BITS };
    let kind = if 2 * (runs.len() as u64) + 1 < low.len().min(MAX_ARRAY_LENGTH) { RUNS } else { plain_kind };
    out.extend([1, kind]);
    out.extend((low.len() as u32).to_le_bytes());
    match kind {
        RUNS => out.extend([runs.len() as u16].iter().chain(runs.as_flattened()).flat_map(|short| short.to_le_bytes())),
        ARRAY => out.extend(low.iter().flat_map(|value| (value as u16).to_le_bytes())),
        _ => write_bits(low.iter(), BITS_BYTES, out),
    }
}

fn write_bits(bits: impl Iterator<Item = u32>, size_bytes: usize, out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + size_bytes, 0);
    bits.for_each(|bit| out[start + bit as usize / 8] |= 1 << (bit % 8));
}
