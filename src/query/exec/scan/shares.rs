//! Divides a scan's rows evenly among its partitions.

use std::ops::Range;

use boathouse_table::Split;

use super::statistics::stored_row_count;

/// Work is counted in bytes of file. Opening a file and producing a row cost about this much.
const FILE_COST: u64 = 16 << 10;
const ROW_COST: u64 = 4;
/// Less work than this is not worth a partition, or a cut through a file.
const MIN_SHARE: u64 = 512 << 10;

/// Rows of one split, which need not be at hand: a worker lists the table's splits itself.
#[derive(Clone, Debug)]
pub struct Share {
    /// An index into `Table::splits`.
    pub split: usize,
    pub positions: Range<u64>,
}

fn cost(split: &Split) -> u64 {
    split.files().iter().map(|file| FILE_COST + file.size_bytes + file.row_count * ROW_COST).sum()
}

fn total_cost(all: &[Split], chosen: &[usize]) -> u64 {
    chosen.iter().map(|&index| cost(&all[index])).sum()
}

/// Like [`divide`], into as many partitions as are worth their while.
pub(super) fn divide_up_to(all: &[Split], chosen: &[usize], max_count: usize) -> Vec<Vec<Share>> {
    let mut partitions = divide(all, chosen, max_count.min((total_cost(all, chosen) / MIN_SHARE) as usize));
    partitions.retain(|shares| !shares.is_empty());
    partitions.resize(partitions.len().max(1), Vec::new());
    partitions
}

/// The partitions follow each other in the table's order. Files are cut by row position, so no position shifts.
pub(super) fn divide(all: &[Split], chosen: &[usize], count: usize) -> Vec<Vec<Share>> {
    let (total, count) = (total_cost(all, chosen), count.max(1) as u64);
    let share = total.div_ceil(count).max(1);
    let mut partitions = vec![Vec::new(); count as usize];
    let mut start = 0;
    for &index in chosen {
        let split = &all[index];
        let (cost, row_count) = (cost(split), stored_row_count(split));
        if matches!(split, Split::Merged(_)) || cost < MIN_SHARE.max(share / 16) || row_count == 0 {
            partitions[((start + cost / 2) / share).min(count - 1) as usize]
                .push(Share { split: index, positions: 0..u64::MAX });
        } else {
            let row_at = |work: u64| {
                (u128::from(work.clamp(start, start + cost) - start) * u128::from(row_count) / u128::from(cost)) as u64
            };
            for partition in start / share..=(start + cost - 1) / share {
                let positions = row_at(partition * share)..row_at((partition + 1) * share);
                partitions[partition as usize]
                    .extend((!positions.is_empty()).then_some(Share { split: index, positions }));
            }
        }
        start += cost;
    }
    partitions
}
