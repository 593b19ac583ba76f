//! A bucket as sorted runs, and Java's universal compaction, which picks among them by size.

use std::cmp::Reverse;

use boathouse_base::error::Result;
use boathouse_table::Strategy;

use crate::scan::merge::MergeFunction;
use crate::scan::splits::Member;
use crate::spec::merging::ChangelogProducer;
use crate::spec::schema::Schema;

/// More runs than this slow reads too much to wait for a cheaper moment.
const MAX_RUNS: usize = 32;
/// [`Strategy::Auto`] leaves an oldest run of this size alone, if it is [`LARGE_FACTOR`] times the others.
const LARGE_RUN_BYTES: u64 = 16 << 20;
const LARGE_FACTOR: u64 = 10;
/// A bucket with no run of this size is small. Its files' sizes are mostly their footers', and say little of their rows.
const SMALL_RUN_BYTES: u64 = 4 << 20;
/// The runs of a small bucket are merged once that multiplies the rows of the largest by this.
const GROWTH: u64 = 8;
const TRIGGER: &str = "num-sorted-run.compaction-trigger";

/// Files that share no key: those of a level, or on level 0 those of one write.
pub struct Run<'a> {
    pub files: Vec<Member<'a>>,
    pub level: i32,
    size_bytes: u64,
    min_sequence: i64,
    max_sequence: i64,
}

/// From the newest to the oldest.
pub fn runs_of(mut files: Vec<Member<'_>>) -> Vec<Run<'_>> {
    files.sort_by_key(|(_, file)| (file.level(), Reverse(file.entry.file.max_sequence)));
    let mut runs: Vec<Run<'_>> = Vec::new();
    for member @ (file, stored) in files {
        let (level, meta) = (stored.level(), &stored.entry.file);
        let is_one_write = |run: &Run<'_>| {
            meta.max_sequence >= run.min_sequence && !run.files.iter().any(|(_, other)| other.overlaps(stored))
        };
        match runs.last_mut().filter(|run| run.level == level && (level > 0 || is_one_write(run))) {
            Some(run) => {
                run.files.push(member);
                run.size_bytes += file.size_bytes;
                run.min_sequence = run.min_sequence.min(meta.min_sequence);
            }
            None => {
                let (min_sequence, max_sequence) = (meta.min_sequence, meta.max_sequence);
                runs.push(Run { files: vec![member], level, size_bytes: file.size_bytes, min_sequence, max_sequence });
            }
        }
    }
    runs
}

/// How many of the newest runs are merged.
pub fn pick(schema: &Schema, runs: &[Run<'_>], strategy: Strategy) -> Result<usize> {
    let sizes = Vec::from_iter(runs.iter().map(|run| run.size_bytes));
    let (universal, needs_lookup) = (Universal::new(schema)?, schema.needs_lookup());
    let pending = if needs_lookup { runs.partition_point(|run| run.level == 0) } else { 0 };
    let is_logged_in_full = schema.changelog_producer() == ChangelogProducer::FullCompaction;
    let full_every = schema.options.positive("full-compaction.delta-commits")?.or(is_logged_in_full.then_some(1));
    let is_small = sizes.iter().all(|size_bytes| *size_bytes < SMALL_RUN_BYTES);
    let mut count = match (strategy, full_every) {
        (Strategy::Pending, _) => universal.with_similar(&sizes, pending),
        (Strategy::Minor | Strategy::Background, Some(commits)) => {
            let top_level = schema.options.top_level()?;
            if runs.partition_point(|run| run.level < top_level) >= MAX_RUNS.min(commits) {
                runs.len()
            } else {
                pending
            }
        }
        (Strategy::Background, None) if is_small && schema.options.get(TRIGGER).is_none() => {
            let rows_of = |run: &Run<'_>| run.files.iter().map(|(file, _)| file.row_count).sum();
            by_growth(runs.iter().map(rows_of)).max(pending)
        }
        (Strategy::Minor | Strategy::Background, None) => {
            universal.pick(&sizes).unwrap_or_else(|| universal.with_similar(&sizes, pending))
        }
        (Strategy::Auto, _) if !is_logged_in_full && has_few_changes(runs) => runs.len() - 1,
        (Strategy::Auto | Strategy::Full, _) => runs.len(),
    };
    if count == 0 {
        return Ok(0);
    }
    // Level 0 has no order but that of its sequence numbers, and a lookup leaves nothing there.
    let must_join = |count: usize| {
        let is_interleaved = || runs[..count].iter().any(|run| run.min_sequence <= runs[count].max_sequence);
        (needs_lookup && runs[count].level <= 1) || (runs[count].level == 0 && is_interleaved())
    };
    while count < runs.len() && must_join(count) {
        count += 1;
    }
    if count == runs.len() || can_merge_apart(schema, &runs[..count])? {
        return Ok(count);
    }
    Ok(if strategy == Strategy::Auto || runs.len() >= MAX_RUNS { runs.len() } else { 0 })
}

/// The most runs, from the newest on, that together have [`GROWTH`] times the rows of their largest.
fn by_growth(row_counts: impl Iterator<Item = u64>) -> usize {
    let (mut total, mut largest, mut count) = (0, 1, 0);
    for (index, row_count) in row_counts.enumerate() {
        (total, largest) = (row_count.saturating_add(total), row_count.max(largest));
        if total / GROWTH >= largest {
            count = index + 1;
        }
    }
    count
}

/// Whether rewriting the oldest run would gain little, and leave no deleted row behind.
fn has_few_changes(runs: &[Run<'_>]) -> bool {
    let Some((oldest, newer)) = runs.split_last().filter(|(_, newer)| !newer.is_empty()) else { return false };
    let newer_bytes: u64 = newer.iter().map(|run| run.size_bytes).sum();
    let mut files = runs.iter().flat_map(|run| &run.files);
    oldest.size_bytes >= LARGE_RUN_BYTES.max(LARGE_FACTOR * newer_bytes)
        && !files.any(|(_, file)| file.may_hold_tombstones() || file.vector.is_some())
}

/// Whether merging `runs` without the older ones leaves the table's rows as they are. Where columns are combined, a
/// retraction would miss the older values, an older row may belong between two, and a partial sum may overflow.
fn can_merge_apart(schema: &Schema, runs: &[Run<'_>]) -> Result<bool> {
    let has_retractions = || runs.iter().flat_map(|run| &run.files).any(|(_, file)| file.may_hold_tombstones());
    if !schema.combines_versions() || schema.needs_lookup() {
        return Ok(true);
    }
    let function = MergeFunction::for_storage(schema)?;
    Ok(!(has_retractions() || function.may_interleave() || function.may_overflow_apart()))
}

struct Universal {
    trigger: usize,
    max_amplification_percent: u64,
    size_ratio_percent: u64,
}

impl Universal {
    fn new(schema: &Schema) -> Result<Self> {
        let percent = |key| schema.options.parsed(key, "a whole number from 0 up", |text| text.parse::<u32>().ok());
        Ok(Self {
            trigger: schema.options.positive(TRIGGER)?.unwrap_or(5),
            max_amplification_percent: percent("compaction.max-size-amplification-percent")?.unwrap_or(200).into(),
            size_ratio_percent: percent("compaction.size-ratio")?.unwrap_or(1).into(),
        })
    }

    fn pick(&self, sizes: &[u64]) -> Option<usize> {
        let (oldest, newer) = sizes.split_last().filter(|_| sizes.len() >= self.trigger)?;
        if newer.iter().sum::<u64>().saturating_mul(100) > oldest.saturating_mul(self.max_amplification_percent) {
            return Some(sizes.len());
        }
        let too_many = sizes.len() - self.trigger;
        Some(self.with_similar(sizes, 1))
            .filter(|count| *count > 1)
            .or((too_many > 0).then(|| self.with_similar(sizes, too_many + 1)))
    }

    /// Adds to the first `count` runs each next one that is no larger than they are together.
    fn with_similar(&self, sizes: &[u64], mut count: usize) -> usize {
        let mut size_bytes: u64 = sizes[..count].iter().sum();
        while count > 0
            && let Some(next) = sizes.get(count)
            && next.saturating_mul(100) <= size_bytes.saturating_mul(100 + self.size_ratio_percent)
        {
            (size_bytes, count) = (size_bytes + next, count + 1);
        }
        count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEFAULTS: Universal = Universal { trigger: 5, max_amplification_percent: 200, size_ratio_percent: 1 };

    #[test]
    fn runs_are_picked_by_amplification_then_by_ratio_then_by_number() {
        for (sizes, count) in [
            (&[1, 1, 1, 1][..], None),
            (&[1, 30, 90, 300, 210], Some(5)),
            (&[1, 30, 90, 300, 211], None),
            (&[100, 101, 203, 500, 9000], Some(3)),
            (&[100, 102, 300, 900, 9000], None),
            (&[1, 5, 20, 80, 300, 9000], Some(2)),
            (&[1, 5, 6, 80, 300, 9000], Some(3)),
        ] {
            assert_eq!(DEFAULTS.pick(sizes), count, "{sizes:?}");
        }
    }

    #[test]
    fn a_small_bucket_keeps_few_runs_and_its_rows_are_written_few_times() {
        for commits_per_compaction in [1, 7, 60, 220] {
            // From the newest: each run's rows, and how often the most rewritten of them has been written.
            let mut runs = Vec::<(u64, u32)>::new();
            for _ in 0..20_000 / commits_per_compaction {
                runs.splice(..0, vec![(1, 1); commits_per_compaction]);
                let count = by_growth(runs.iter().map(|run| run.0));
                let merged = runs.drain(..count).reduce(|sum, run| (sum.0 + run.0, sum.1.max(run.1)));
                runs.splice(..0, merged.map(|(rows, writes)| (rows, writes + 1)));
                assert!(runs.len() <= MAX_RUNS, "{runs:?}");
            }
            assert!(runs.iter().all(|(_, writes)| *writes <= 5), "{runs:?}");
        }
    }
}
