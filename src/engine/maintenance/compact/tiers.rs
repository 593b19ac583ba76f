//! Chooses files for a background compaction, so that no row is rewritten more than a few times.
//!
//! A file's tier is the logarithm of its number of rows, since a tiny file's size is mostly its footer's. Files are merged
//! only when [`FAN_IN`] of one tier have gathered, which lifts each of their rows to a higher one.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use boathouse_base::error::Result;
use boathouse_table::{
    DataFile, FileGroup, Fingerprint, PartitionSet, Properties, RewriteRule, ScanFilter, ScanRequest, Split, Strategy,
    TableRef,
};
use futures::TryStreamExt;

use super::CompactRequest;
use super::keyed::due_buckets;
use super::options::{ALL_FILES, Options};

const FAN_IN: u64 = 16;
const MAX_FILES: usize = 4096;
/// Further partitions wait for the next compaction, so that one which a writer undoes has not cost much.
const MAX_BYTES: u64 = 256 << 20;
/// Fewer deleted rows than this slow no scan down.
const MIN_DELETED_ROWS: u64 = 1 << 16;
/// A file is rewritten for its delete files once it has one for each this many bytes.
const BYTES_PER_DELETE_FILE: u64 = 1 << 20;

struct Candidate {
    location: Fingerprint,
    row_count: u64,
    size_bytes: u64,
    is_rewritable: bool,
    has_many_deletes: bool,
}

impl Candidate {
    fn new(file: &DataFile) -> Self {
        let deleted = file.deleted_row_count.unwrap_or(0);
        Self {
            location: Fingerprint::of(&file.location),
            row_count: file.row_count,
            size_bytes: file.size_bytes,
            is_rewritable: !matches!(file.rewrite, RewriteRule::Refused(_)),
            has_many_deletes: deleted >= MIN_DELETED_ROWS.max(file.row_count / 3)
                || file.delete_keys.len() as u64 >= FAN_IN.max(file.size_bytes / BYTES_PER_DELETE_FILE),
        }
    }

    /// `None` for one that is left alone.
    fn tier(&self, max_bytes: u64) -> Option<u32> {
        (self.is_rewritable && self.size_bytes < max_bytes).then(|| self.row_count.max(1).ilog(FAN_IN))
    }
}

/// What is due among `partitions`, and the size of its files.
pub async fn choose_tiers(table: &TableRef, partitions: &PartitionSet) -> Result<Option<(CompactRequest, u64)>> {
    if let Some(tree) = table.merge_tree() {
        return Ok(in_merge_tree(due_buckets(table, tree, partitions).await?));
    }
    let target_bytes = Options::new(&Properties::new(), table)?.target_file_size_bytes;
    let mut groups = HashMap::<FileGroup, Vec<Candidate>>::new();
    let mut batches = table.plan(&ScanRequest::of_partitions(partitions.clone())).await?.splits;
    while let Some(splits) = batches.try_next().await? {
        for file in splits.iter().flat_map(Split::files).filter(|file| partitions.contains(&file.group) == Some(true)) {
            groups.entry(file.group.clone()).or_default().push(Candidate::new(file));
        }
    }
    let (mut wanted, mut due, mut size_bytes) = (HashSet::new(), PartitionSet::default(), 0);
    for (group, mut files) in groups {
        let chosen = in_append_table(&mut files, group.bucket.is_some(), target_bytes);
        if !chosen.is_empty() && size_bytes < MAX_BYTES {
            due.insert(&group);
            size_bytes += chosen.iter().map(|file| file.size_bytes).sum::<u64>();
            wanted.extend(chosen.iter().map(|file| file.location));
        }
    }
    if wanted.is_empty() {
        return Ok(None);
    }
    let request = CompactRequest {
        filters: vec![ScanFilter::of_partitions(due)],
        is_wanted: Arc::new(move |file| wanted.contains(&Fingerprint::of(&file.location))),
        options: [(ALL_FILES.into(), "true".into())].into(),
        order_by: Vec::new(),
        strategy: Strategy::Background,
    };
    Ok(Some((request, size_bytes)))
}

fn in_merge_tree(due: Vec<(FileGroup, u64)>) -> Option<(CompactRequest, u64)> {
    let (mut wanted, mut size_bytes) = (HashSet::new(), 0);
    for (group, bucket_bytes) in due {
        if size_bytes < MAX_BYTES {
            size_bytes += bucket_bytes;
            wanted.insert(group);
        }
    }
    let filters = vec![ScanFilter::of_partitions(Some(&wanted).filter(|all| !all.is_empty())?.iter().collect())];
    let is_wanted = Arc::new(move |file: &DataFile| wanted.contains(&file.group));
    Some((CompactRequest { filters, is_wanted, ..CompactRequest::of_table(Strategy::Background) }, size_bytes))
}

/// `files` come in the order of their rows, which a bucket keeps.
fn in_append_table(files: &mut [Candidate], keeps_order: bool, target_bytes: u64) -> Vec<&Candidate> {
    let tier = |file: &Candidate| file.tier(target_bytes / FAN_IN);
    if !keeps_order {
        files.sort_by_key(tier);
    }
    match due_stretch(&Vec::from_iter(files.iter().map(tier))) {
        Some(stretch) => files[stretch].iter().take(MAX_FILES).collect(),
        None => files.iter().filter(|file| file.is_rewritable && file.has_many_deletes).take(FAN_IN as usize).collect(),
    }
}

/// Neighbours among which are enough files of one tier, the highest for which that holds, and none of a higher one.
fn due_stretch(tiers: &[Option<u32>]) -> Option<Range<usize>> {
    (0..=tiers.iter().flatten().copied().max()?).rev().find_map(|wanted| {
        let mut start = 0;
        tiers.split(|tier| tier.is_none_or(|tier| tier > wanted)).find_map(|stretch| {
            let range = start..start + stretch.len();
            start = range.end + 1;
            (stretch.iter().filter(|tier| **tier == Some(wanted)).count() as u64 >= FAN_IN).then_some(range)
        })
    })
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn few_files_stay_and_rows_are_written_few_times() {
        for (seed, max_rows) in [(1, 1), (2, 40), (3, 1000)] {
            let mut dice = StdRng::seed_from_u64(seed);
            // Each file's rows, and how often the most rewritten of them has been written.
            let mut files = Vec::<(u64, u32)>::new();
            for _ in 0..20_000 {
                files.push((dice.random_range(1..=max_rows), 1));
                while let Some(due) = due_stretch(&Vec::from_iter(files.iter().map(|file| Some(file.0.ilog(FAN_IN))))) {
                    let merged =
                        files[due.clone()].iter().fold((0, 0), |sum, file| (sum.0 + file.0, sum.1.max(file.1 + 1)));
                    files.splice(due, [merged]);
                }
                assert!(files.len() < 100, "{} files with seed {seed}", files.len());
            }
            assert!(files.iter().all(|(_, writes)| *writes <= 5), "{files:?}");
        }
    }
}
