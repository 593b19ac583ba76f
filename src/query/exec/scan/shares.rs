//! Divides a scan's rows evenly among its partitions.

use std::ops::Range;

use boathouse_table::Split;

use super::statistics::stored_row_count;

/// Work is counted in bytes of file. Opening a file and producing a row cost about this much.
const FILE_COST: u64 = 16 << 10;
const ROW_COST: u64 = 4;
/// Less work than this is not worth a partition, or a cut through a file.
const MIN_SHARE: u64 = 512 << 10;

/// The rows that one partition reads: consecutive splits, of which the first and the last may be cut.
#[derive(Clone, Debug, Default)]
pub struct Share {
    /// Indexes into the scan's list of splits.
    pub splits: Range<usize>,
    /// The position in the first split at which reading starts, and that in the last at which it ends.
    pub start_row: u64,
    pub end_row: u64,
}

impl Share {
    pub(super) fn positions(&self, split: usize) -> Range<u64> {
        let start = if split == self.splits.start { self.start_row } else { 0 };
        start..if split + 1 == self.splits.end { self.end_row } else { u64::MAX }
    }

    fn add(&mut self, split: usize, positions: Range<u64>) {
        if self.splits.is_empty() {
            (self.splits.start, self.start_row) = (split, positions.start);
        }
        (self.splits.end, self.end_row) = (split + 1, positions.end);
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct SplitSize {
    cost: u64,
    /// 0 if the split cannot be cut.
    row_count: u64,
}

impl SplitSize {
    pub fn of(split: &Split) -> Self {
        let bytes: u64 = split.files().iter().map(|file| FILE_COST + file.size_bytes).sum();
        let can_be_cut = !matches!(split, Split::Merged(merged) if merged.base().is_empty());
        let row_count = stored_row_count(split);
        Self { cost: bytes + row_count * ROW_COST, row_count: if can_be_cut { row_count } else { 0 } }
    }
}

fn total_cost(sizes: &[SplitSize]) -> u64 {
    sizes.iter().map(|size| size.cost).sum()
}

/// Like [`divide`], into as many partitions as are worth their while.
pub(super) fn divide_up_to(sizes: &[SplitSize], max_count: usize) -> Vec<Share> {
    let mut partitions = divide(sizes, max_count.min((total_cost(sizes) / MIN_SHARE) as usize));
    partitions.retain(|share| !share.splits.is_empty());
    partitions.resize(partitions.len().max(1), Share::default());
    partitions
}

/// The partitions follow each other in the table's order. Files are cut by row position, so no position shifts.
pub(super) fn divide(sizes: &[SplitSize], count: usize) -> Vec<Share> {
    let (total, count) = (total_cost(sizes), count.max(1) as u64);
    let share = total.div_ceil(count).max(1);
    let mut partitions = vec![Share::default(); count as usize];
    let mut start = 0;
    for (index, &SplitSize { cost, row_count }) in sizes.iter().enumerate() {
        if cost < MIN_SHARE.max(share / 16) || row_count == 0 {
            partitions[((start + cost / 2) / share).min(count - 1) as usize].add(index, 0..u64::MAX);
        } else {
            let row_at = |work: u64| {
                (u128::from(work.clamp(start, start + cost) - start) * u128::from(row_count) / u128::from(cost)) as u64
            };
            for partition in start / share..=(start + cost - 1) / share {
                let positions = row_at(partition * share)..row_at((partition + 1) * share);
                if !positions.is_empty() {
                    partitions[partition as usize].add(index, positions);
                }
            }
        }
        start += cost;
    }
    partitions
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_row_is_read_once_and_in_order(
            splits in vec((prop_oneof![FILE_COST..MIN_SHARE, MIN_SHARE..100 << 20], 0_u64..6), 0..8),
            count in 1_usize..9,
        ) {
            let sizes: Vec<_> = splits.into_iter().map(|(cost, row_count)| SplitSize { cost, row_count }).collect();
            // A split that cannot be cut stands as one row.
            let rows = |split: usize, positions: Range<u64>| {
                (positions.start..positions.end.min(sizes[split].row_count.max(1))).map(move |row| (split, row))
            };
            let shares = divide(&sizes, count);
            let read = shares.iter().flat_map(|share| share.splits.clone().map(|split| (split, share.positions(split))));
            let read: Vec<_> = read.flat_map(|(split, positions)| rows(split, positions)).collect();
            prop_assert_eq!(read, Vec::from_iter((0..sizes.len()).flat_map(|split| rows(split, 0..u64::MAX))));
        }
    }
}
