//! Decides which files can be read as they are, and which must be merged.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeSet;
use std::sync::Arc;

use boathouse_base::error::Result;
use boathouse_datafile::{FileStats, merge_stats};
use boathouse_table::{DataFile, MergedSplit, Split};
use datafusion_common::ScalarValue;
use foldhash::{HashMap, HashMapExt};

use super::files::Stored;
use super::merge::keys::{MAX_LOOKED_UP_KEYS, first_key_field};
use crate::spec::features;
use crate::spec::schema::{Bucketing, Schema};

/// A file with our own record of it at hand.
pub type Member<'a> = (&'a Arc<DataFile>, &'a Stored);

pub fn members(files: &[Arc<DataFile>]) -> Result<Vec<Member<'_>>> {
    files.iter().map(|file| Ok((file, Stored::of(file)?))).collect()
}

/// A file with fewer rows is merged faster than it is scanned apart.
const MIN_BASE_ROWS: u64 = 4096;
/// A base has this many times the rows of the other files, whose keys are held in memory.
const BASE_FACTOR: u64 = 4;

pub fn plan(schema: &Schema, files: &[Arc<DataFile>], hides_level_0: bool) -> Result<Vec<Split>> {
    let mut files = members(files)?;
    files.retain(|(_, file)| file.entry.bucket >= 0 && !(hides_level_0 && file.level() == 0));

    let (has_data_evolution, merges_on_write) = (schema.has_data_evolution(), schema.merges_on_write());
    let sets: Vec<Vec<Member<'_>>> = if schema.has_key() {
        let sets =
            |bucket: Vec<_>| match merges_on_write && bucket.iter().all(|(_, file): &Member<'_>| file.level() > 0) {
                true => bucket.into_iter().map(|file| vec![file]).collect(),
                false => sections(bucket),
            };
        by_group(files).into_iter().flat_map(sets).collect()
    } else if has_data_evolution {
        by_group(files).into_iter().flat_map(same_rows).collect()
    } else if matches!(schema.bucketing, Bucketing::Fixed(_)) {
        by_group(files).into_iter().flat_map(in_row_order).map(|file| vec![file]).collect()
    } else {
        files.into_iter().map(|file| vec![file]).collect()
    };
    let is_plain = features::map_layout(schema).is_none() && !has_data_evolution;
    let split = |set: Vec<Member<'_>>| match set[..] {
        [(file, stored)] if is_plain && stored.is_parquet() && !stored.may_hold_tombstones() => {
            Split::File(file.clone())
        }
        _ => {
            let (base, others) =
                if is_plain && first_key_field(schema).is_some() { base_of(set) } else { (Vec::new(), set) };
            let files: Vec<_> = base.iter().chain(&others).map(|(file, _)| Arc::clone(file)).collect();
            let stats = merged_stats(schema, &files);
            Split::Merged(Arc::new(MergedSplit { files, stats, keys: Vec::new(), base_count: base.len() }))
        }
    };
    Ok(sets.into_iter().map(split).collect())
}

/// Divides a section into its [base](MergedSplit::base), in key order, and the other files.
fn base_of(section: Vec<Member<'_>>) -> (Vec<Member<'_>>, Vec<Member<'_>>) {
    let mut large = Vec::from_iter((0..section.len()).filter(|&index| section[index].0.row_count >= MIN_BASE_ROWS));
    large.sort_by_key(|&index| Reverse(section[index].0.row_count));
    // The section is ordered by first keys, so only a file's neighbours in the base can overlap it.
    let mut chosen = BTreeSet::<usize>::new();
    for index in large.into_iter().filter(|&index| section[index].1.is_plain()) {
        let neighbours = [chosen.range(..index).next_back(), chosen.range(index..).next()];
        if !neighbours.into_iter().flatten().any(|&other| section[other].1.overlaps(section[index].1)) {
            chosen.insert(index);
        }
    }
    let base_rows: u64 = chosen.iter().map(|&index| section[index].0.row_count).sum();
    let other_rows = section.iter().map(|(file, _)| file.row_count).sum::<u64>() - base_rows;
    if other_rows > MAX_LOOKED_UP_KEYS.min(base_rows / BASE_FACTOR) {
        chosen.clear();
    }
    let mut indexes = 0..;
    section.into_iter().partition(|_| indexes.next().is_some_and(|index| chosen.contains(&index)))
}

/// The files' bounds hold for all columns only if each merged row is one of the stored rows.
fn merged_stats(schema: &Schema, files: &[Arc<DataFile>]) -> FileStats {
    let mut stats = merge_stats(files.iter().map(|file| (&file.stats, file.row_count)));
    if schema.has_data_evolution() || schema.options.merge_engine() != "deduplicate" {
        stats.retain(|id, _| schema.key.contains(*id) || schema.partition.contains(*id));
    }
    stats
}

fn by_group(files: Vec<Member<'_>>) -> Vec<Vec<Member<'_>>> {
    let mut positions = HashMap::new();
    let mut groups: Vec<Vec<Member<'_>>> = Vec::new();
    for member in files {
        let position = *positions.entry(&member.0.group).or_insert_with(|| {
            groups.push(Vec::new());
            groups.len() - 1
        });
        groups[position].push(member);
    }
    groups
}

fn in_row_order(mut files: Vec<Member<'_>>) -> Vec<Member<'_>> {
    files.sort_by_key(|(file, _)| file.sequence_number);
    files
}

/// The keys of one table all have the same types, so they always compare.
pub fn compare_keys(left: &[ScalarValue], right: &[ScalarValue]) -> Ordering {
    left.partial_cmp(right).unwrap_or(Ordering::Equal)
}

/// Cuts a bucket's files into sets that share no key, in key order. A set's files are ordered by their first key.
pub fn sections(files: Vec<Member<'_>>) -> Vec<Vec<Member<'_>>> {
    overlapping(
        files,
        |file| (file.min_key.as_slice(), file.max_key.as_slice()),
        |left, right| compare_keys(left, right),
    )
}

/// The sets of files that hold different columns of the same rows.
fn same_rows(files: Vec<Member<'_>>) -> Vec<Vec<Member<'_>>> {
    let row_ids = |file: &Stored| {
        let first = file.entry.file.first_row_id.unwrap_or(0);
        (first, first.saturating_add(file.entry.file.row_count - 1))
    };
    overlapping(files, row_ids, i64::cmp)
}

fn overlapping<'a, T: Copy>(
    mut files: Vec<Member<'a>>,
    range: impl Fn(&'a Stored) -> (T, T),
    compare: impl Fn(&T, &T) -> Ordering,
) -> Vec<Vec<Member<'a>>> {
    files.sort_by(|left, right| compare(&range(left.1).0, &range(right.1).0));
    let mut sets: Vec<(Vec<Member<'a>>, T)> = Vec::new();
    for member in files {
        let (first, last) = range(member.1);
        match sets.last_mut() {
            Some((set, end)) if compare(&first, end).is_le() => {
                set.push(member);
                *end = std::cmp::max_by(*end, last, &compare);
            }
            _ => sets.push((vec![member], last)),
        }
    }
    sets.into_iter().map(|(set, _)| set).collect()
}
