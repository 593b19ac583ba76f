//! `hll_sketch`: the union of two Apache DataSketches HyperLogLog sketches, as a compact sketch of 4-bit registers.
//!
//! A small sketch lists coupons, each a 26-bit slot and a 6-bit value. A large one has the greatest value of each slot.

use std::collections::BTreeSet;

use crate::spec::binary::take;

const VERSION: u8 = 1;
const FAMILY: u8 = 7;

const EMPTY: u8 = 4;
const COMPACT: u8 = 8;
/// Tells a reader to estimate from the registers, since a union has no running estimate.
const OUT_OF_ORDER: u8 = 16;

const LIST: u8 = 0;
const SET: u8 = 1;
const REGISTERS: u8 = 2;
const LOG_LIST_SLOTS: u8 = 3;
const MIN_LOG_SET_SLOTS: u8 = 5;

const SLOT_BITS: u32 = 26;
/// A 4-bit register holds its distance from the least one. With this value, it is listed as a coupon instead.
const EXCEPTION: u8 = 15;

struct Sketch {
    log_slots: u8,
    /// Whether it had registers, whose coupons have lost the high bits of their slots.
    is_dense: bool,
    coupons: Vec<u32>,
}

fn read(mut bytes: &[u8]) -> Option<Sketch> {
    let bytes = &mut bytes;
    let [_, version, family, log_slots, log_table, flags, count_or_least, mode] = take(bytes)?;
    if (version, family) != (VERSION, FAMILY) || !(4..=21).contains(&log_slots) {
        return None;
    }
    let mut coupons = Vec::new();
    let listed = match mode & 3 {
        _ if flags & EMPTY != 0 => 0,
        LIST => count_or_least.into(),
        SET => u32::from_le_bytes(take(bytes)?),
        REGISTERS => {
            let [.., a, b, c, d] = take::<32>(bytes)?;
            let bits = *[4, 6, 8].get(usize::from(mode >> 2))?;
            let registers = bytes.split_off(..(bits << log_slots) / 8)?;
            for slot in 0..1_usize << log_slots {
                let (at, shift) = (slot * bits / 8, slot * bits % 8);
                let window = u32::from(registers[at]) | u32::from(registers.get(at + 1).copied().unwrap_or(0)) << 8;
                let value = match (bits, window >> shift & ((1 << bits) - 1)) {
                    (4, distance) if distance == u32::from(EXCEPTION) => 0,
                    (4, distance) => distance + u32::from(count_or_least),
                    (_, value) => value,
                };
                coupons.extend((value > 0).then_some(value << SLOT_BITS | slot as u32));
            }
            u32::from_le_bytes([a, b, c, d])
        }
        _ => return None,
    };
    // An updatable sketch stores its whole hash table, with zeros for the free slots.
    let stored = if flags & COMPACT != 0 || listed == 0 { listed } else { 1_u32.checked_shl(log_table.into())? };
    for _ in 0..stored {
        coupons.extend(Some(u32::from_le_bytes(take(bytes)?)).filter(|coupon| *coupon != 0));
    }
    Some(Sketch { log_slots, is_dense: mode & 3 == REGISTERS && !coupons.is_empty(), coupons })
}

pub fn union(older: &[u8], newer: &[u8]) -> Option<Vec<u8>> {
    let (older, newer) = (read(older)?, read(newer)?);
    // Java starts from the newer sketch, and loses precision only to registers that have less.
    let log_slots = if older.is_dense { older.log_slots.min(newer.log_slots) } else { newer.log_slots };
    let coupons = newer.coupons.iter().chain(&older.coupons).copied();
    if older.is_dense || newer.is_dense {
        return Some(write_registers(log_slots, coupons));
    }
    let distinct: BTreeSet<u32> = coupons.collect();
    let count = distinct.len();
    let mut out = if count < 1 << LOG_LIST_SLOTS {
        let flags = if count == 0 { COMPACT | EMPTY } else { COMPACT };
        vec![2, VERSION, FAMILY, log_slots, LOG_LIST_SLOTS, flags, count as u8, LIST]
    } else if log_table(count, MIN_LOG_SET_SLOTS) + 3 <= log_slots {
        let header = [3, VERSION, FAMILY, log_slots, log_table(count, MIN_LOG_SET_SLOTS), COMPACT, 0, SET];
        [&header[..], &(count as u32).to_le_bytes()].concat()
    } else {
        return Some(write_registers(log_slots, distinct.into_iter()));
    };
    out.extend(distinct.into_iter().flat_map(u32::to_le_bytes));
    Some(out)
}

/// The size of a hash table that `count` coupons fill to three quarters at most.
fn log_table(count: usize, least: u8) -> u8 {
    ((4 * count).div_ceil(3).next_power_of_two().ilog2() as u8).max(least)
}

fn write_registers(log_slots: u8, coupons: impl Iterator<Item = u32>) -> Vec<u8> {
    let mut registers = vec![0_u8; 1 << log_slots];
    for coupon in coupons {
        let register = &mut registers[coupon as usize & ((1 << log_slots) - 1)];
        *register = (*register).max((coupon >> SLOT_BITS) as u8);
    }
    let least = registers.iter().copied().min().unwrap_or(0);
    let exceptions = (0_u32..).zip(&registers).filter(|(_, value)| **value - least >= EXCEPTION);
    let exceptions: Vec<_> = exceptions.map(|(slot, value)| u32::from(*value) << SLOT_BITS | slot).collect();
    // The estimator's sum of 2^-value is kept in two parts, so that its small terms are not lost.
    let mut sums = [0.0_f64; 2];
    registers.iter().for_each(|value| sums[usize::from(*value >= 32)] += 0.5_f64.powi((*value).into()));

    let log_table = if exceptions.is_empty() { 0 } else { log_table(exceptions.len(), 2) };
    let mut out = vec![10, VERSION, FAMILY, log_slots, log_table, COMPACT | OUT_OF_ORDER, least, REGISTERS];
    out.extend([0.0, sums[0], sums[1]].into_iter().flat_map(f64::to_le_bytes));
    let least_count = registers.iter().filter(|value| **value == least).count();
    out.extend([least_count as u32, exceptions.len() as u32].into_iter().flat_map(u32::to_le_bytes));
    let distance = |value: u8| (value - least).min(EXCEPTION);
    out.extend(registers.as_chunks().0.iter().map(|&[even, odd]| distance(even) | distance(odd) << 4));
    out.extend(exceptions.into_iter().flat_map(u32::to_le_bytes));
    out
}
