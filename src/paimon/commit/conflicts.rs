//! The conflicts that only Paimon has: over the number of buckets, the order of a key's rows, and levels.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_table::{Change, DataFile, FileGroup, Fingerprint, Operation, StatsRequest, TableRef, expired_meanwhile};
use futures::TryStreamExt;

use super::Touched;
use super::bucket_summary::{BucketSummary, entries_of};
use crate::catalog::folder::Folder;
use crate::catalog::state::TableState;
use crate::scan::describe::Describer;
use crate::scan::files::{Stored, group_of};
use crate::spec::manifest::Entry;
use crate::spec::snapshot::COMPACT;
use crate::table::PaimonTable;

fn conflict(cause: &str, file: &DataFile) -> Error {
    let folder = file.location.rsplit_once('/').map_or("", |(folder, _)| folder);
    Error::conflict(format!("{cause} {folder}. Nothing was written."))
}

/// Within a partition, all files must have been hashed into the same number of buckets.
pub fn check_bucket_counts<'a>(
    change: &Change,
    added: &[Entry],
    mut others: impl Iterator<Item = (&'a FileGroup, &'a BucketSummary)>,
) -> Result<()> {
    let Some(ours) = added.first().map(|entry| entry.total_buckets).filter(|count| *count > 0) else { return Ok(()) };
    let labels: HashMap<_, _> =
        change.added.iter().map(|file| (&file.group.partition, &file.partition_label)).collect();
    let differing = others.find_map(|(group, summary)| {
        Some((labels.get(&group.partition)?, summary.bucket_counts.iter().find(|count| **count != ours)?))
    });
    let Some((label, theirs)) = differing else { return Ok(()) };
    let (place, clause) = match label.is_empty() {
        true => ("the table".into(), ""),
        false => {
            (format!("partition {label}"), " … PARTITION (…). Without that clause, give the rows of all partitions")
        }
    };
    Err(Error::invalid(format!(
        "{place} has {theirs} buckets, and this write has {ours}. After a change of the property 'bucket', rewrite it \
         with INSERT OVERWRITE{clause}. Nothing was written."
    )))
}

/// Our rows got sequence numbers above all that their buckets held when the write began. A write since then used the
/// same numbers, which is a conflict if it may have one of our keys. A compaction makes no new numbers.
pub async fn check_later_wins(
    folder: &Folder,
    state: &Arc<TableState>,
    change: &Change,
    touched: &Touched,
) -> Result<()> {
    let mut overtaken = Vec::new();
    for file in &change.added {
        let ours = Stored::of(file)?;
        if touched.staying.get(&file.group).is_some_and(|bucket| bucket.next_sequence > ours.entry.file.min_sequence) {
            overtaken.push((file, ours));
        }
    }
    let Some(lowest) = overtaken.iter().map(|(_, ours)| ours.entry.file.min_sequence).min() else { return Ok(()) };
    let mut describer = Describer::new(folder, state);
    let mut batches = entries_of(folder, state, overtaken.iter().map(|(file, _)| &file.group).collect()).await?;
    while let Some(mut entries) = batches.try_next().await? {
        entries.retain(|entry| entry.file.max_sequence >= lowest);
        describer.load_schemas(&entries).await?;
        for entry in entries {
            let other = describer.describe(&entry, &StatsRequest::default())?;
            let Stored { min_key, max_key, .. } = Stored::of(&other)?;
            let clash = overtaken.iter().find(|(file, ours)| {
                file.group == other.group
                    && entry.file.max_sequence >= ours.entry.file.min_sequence
                    && ours.may_share_keys(min_key, max_key)
            });
            if let Some((file, _)) = clash {
                return Err(conflict("another write was first to reach", file));
            }
        }
    }
    Ok(())
}

/// A compaction has chosen its level by the runs that each bucket had. New rows on level 0 change nothing about that.
pub async fn check_levels_unchanged(
    folder: &Folder,
    state: &TableState,
    base: &TableRef,
    touched: &Touched,
) -> Result<()> {
    let base = (base.as_ref() as &dyn Any).downcast_ref::<PaimonTable>();
    let Some(base) = base.filter(|base| base.state.snapshot_id() != state.snapshot_id()) else { return Ok(()) };
    let then = above_level_0(folder, &base.state, touched).await.map_err(expired_meanwhile)?;
    if then == above_level_0(folder, state, touched).await? {
        return Ok(());
    }
    Err(Error::conflict("another compaction reached the same bucket. Nothing was written."))
}

async fn above_level_0(folder: &Folder, state: &TableState, touched: &Touched) -> Result<HashSet<Fingerprint>> {
    let (mut batches, mut found) = (entries_of(folder, state, touched.partitions.clone()).await?, HashSet::new());
    while let Some(entries) = batches.try_next().await? {
        for entry in entries.iter().filter(|entry| entry.file.level > 0) {
            if touched.removed.contains_key(&group_of(&state.schema, &entry.partition, entry.bucket)?) {
                found.insert(entry.key());
            }
        }
    }
    Ok(found)
}

/// For a primary key that lacks a partition column. A write has searched all partitions for its keys, so any other
/// write since is a conflict. An overwrite has searched none, so it must replace the whole table.
pub async fn check_keys_stay_unique(
    folder: &Folder,
    state: &TableState,
    base: &TableRef,
    change: &Change,
) -> Result<()> {
    if change.operation == Operation::Overwrite && !base.is_staged() {
        let manifests = folder.manifests(state.snapshot.as_ref()).await?;
        let file_count: i64 = manifests.iter().map(|meta| meta.added_count - meta.deleted_count).sum();
        if file_count > change.removed.file_count() as i64 {
            return Err(Error::unsupported(
                "the table's primary key lacks a partition column, so an overwrite of some partitions could store a key \
                 twice. Overwrite the whole table, or DELETE and INSERT. Nothing was written.",
            ));
        }
    }
    for id in base.snapshot_id().unwrap_or(0) + 1..=state.snapshot_id().unwrap_or(0) {
        if folder.snapshot(id).await?.is_none_or(|snapshot| snapshot.commit_kind != COMPACT) {
            return Err(Error::conflict("another write may have put a key in another partition. Nothing was written."));
        }
    }
    Ok(())
}
