//! From a change to a snapshot's manifest entries and its index.

pub mod bucket_summary;
mod conflicts;
pub mod hash_index;
mod manifests;
pub mod publish;
pub mod rollback;
mod staged;
mod vectors;
mod writers;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_storage::Uncommitted;
use boathouse_table::{Change, DataFile, FileGroup, Operation, PartitionSet, Split, TableRef};
use futures::TryStreamExt;

use self::bucket_summary::{BucketSummaries, BucketSummary, entries_of};
use self::hash_index::BucketAssigner;
use self::manifests::ManifestWriter;
use self::publish::Draft;
use crate::catalog::folder::Folder;
use crate::catalog::state::TableState;
use crate::scan::diff::identity;
use crate::scan::files::{Stored, group_of};
use crate::spec::manifest::{Entry, IndexEntry, REWRITTEN};
use crate::spec::schema::{Bucketing, Schema};
use crate::spec::snapshot::{APPEND, COMPACT, OVERWRITE};
use crate::write::files::AT_THE_END;

type Buckets = HashMap<FileGroup, BucketSummary>;

/// The live files of the partitions that a change touches.
#[derive(Default)]
struct Touched {
    partitions: PartitionSet,
    removed: Buckets,
    staying: Buckets,
    /// The names of the files that stay and have a deletion vector.
    with_vectors: HashSet<String>,
}

/// What `change`, made against `base`, adds to `state`. The files that it writes are tracked by `files`.
pub async fn draft<'a>(
    folder: &'a Folder,
    state: &Arc<TableState>,
    base: &TableRef,
    change: &Change,
    files: &'a Uncommitted,
) -> Result<Draft<'a>> {
    let schema = &state.schema;
    let writers =
        if change.tokens.is_empty() { None } else { Some(folder.advance_writers(state, &change.tokens).await?) };
    let mut entries = ManifestWriter::new(folder, schema, files);
    // The most common commit needs nothing of the table's files, however many there are.
    let is_plain_append = schema.bucketing == Bucketing::Unaware && !change.removes_rows();
    let touched =
        if is_plain_append { Touched::default() } else { remove(folder, state, base, change, &mut entries).await? };

    let entry_of = |file: &Arc<DataFile>| {
        let mut entry = Entry::clone(&Stored::of(file)?.entry);
        // A table that replaces another learns its schema's id only now.
        if base.is_staged() {
            entry.file.schema_id = schema.id();
        }
        Ok(entry)
    };
    let mut added = change.added.iter().map(entry_of).collect::<Result<Vec<_>>>()?;
    match (change.operation, schema.has_key()) {
        (Operation::Compact, true) => conflicts::check_levels_unchanged(folder, state, base, &touched).await?,
        (Operation::Compact, false) => keep_bucket_counts(change, &mut added, &touched)?,
        (operation, has_key) => {
            // Only an overwrite sends all its rows through today's buckets.
            let kept_rows = touched.removed.iter().filter(|_| operation != Operation::Overwrite);
            conflicts::check_bucket_counts(change, &added, touched.staying.iter().chain(kept_rows))?;
            if has_key {
                conflicts::check_later_wins(folder, state, change, &touched).await?;
            }
            if schema.crosses_partitions() && !added.is_empty() {
                conflicts::check_keys_stay_unique(folder, state, base, change).await?;
            }
        }
    }
    if !schema.has_key() {
        number_rows(change, &mut added, &touched);
    }
    let (commit_kind, mut rewritten) = (commit_kind(schema, change, &added), Vec::new());
    for entry in added.into_iter().map(Arc::new) {
        match commit_kind == APPEND && entry.file.source == Some(REWRITTEN) {
            true => rewritten.push(entry),
            false => entries.push(entry).await?,
        }
    }
    let changelog = change.changelog.iter().map(|file| entry_of(file).map(Arc::new)).collect::<Result<_>>()?;
    let index = next_index(folder, state, change, &touched, &mut entries).await?;
    Ok(Draft { rewritten, changelog, index, writers, ..Draft::new(change.id, commit_kind, entries) })
}

/// Finds the live entries of the change's removed files, and gives `entries` a removal for each.
async fn remove(
    folder: &Folder,
    state: &TableState,
    base: &TableRef,
    change: &Change,
    entries: &mut ManifestWriter<'_>,
) -> Result<Touched> {
    let changed = change.added.iter().chain(change.deleted.iter().map(|(file, _)| file));
    let mut partitions: PartitionSet = changed.map(|file| &file.group).collect();
    let mut wanted = HashSet::new();
    let mut batches = change.removed.read_all(base);
    while let Some(splits) = batches.try_next().await? {
        for file in splits.iter().flat_map(Split::files) {
            partitions.insert(&file.group);
            wanted.insert(identity(&Stored::of(file)?.entry));
        }
    }
    let (mut removed, mut staying) = (BucketSummaries::default(), BucketSummaries::default());
    let index = if change.removes_rows() { folder.index_entries(state.snapshot.as_ref()).await? } else { Vec::new() };
    let vectors = index.iter().flat_map(|entry| entry.vectors.iter().flatten());
    let (named, mut with_vectors): (HashSet<_>, _) =
        (vectors.map(|vector| &vector.data_file).collect(), HashSet::new());
    // A file that only moves to another level keeps its vector.
    for file in change.added.iter().filter(|file| !file.delete_keys.is_empty()) {
        with_vectors.insert(Stored::of(file)?.entry.file.name.clone());
    }
    let mut batches = entries_of(folder, state, partitions.clone()).await?;
    while let Some(batch) = batches.try_next().await? {
        for entry in batch {
            if !wanted.is_empty() && wanted.remove(&identity(&entry)) {
                removed.add(&entry);
                entries.push(Arc::new(entry.removal())).await?;
            } else {
                staying.add(&entry);
                with_vectors.extend(named.get(&entry.file.name).map(|name| name.to_string()));
            }
        }
    }
    if !wanted.is_empty() {
        let location = &folder.location;
        return Err(Error::conflict(format!("another commit removed a file from {location}. Nothing was written.")));
    }
    let (removed, staying) = (removed.finish(&state.schema)?, staying.finish(&state.schema)?);
    Ok(Touched { partitions, removed, staying, with_vectors })
}

/// A bucket's rows stay under the number of buckets that they were hashed for.
fn keep_bucket_counts(change: &Change, added: &mut [Entry], touched: &Touched) -> Result<()> {
    for (entry, file) in added.iter_mut().zip(&change.added) {
        let removed = touched.removed.get(&file.group).ok_or_else(|| Error::internal("rows changed buckets"))?;
        entry.total_buckets = removed.bucket_counts.first().copied().unwrap_or(entry.total_buckets);
    }
    Ok(())
}

/// Streaming readers take the files that an APPEND snapshot's delta adds, and by default skip an OVERWRITE one.
fn commit_kind(schema: &Schema, change: &Change, added: &[Entry]) -> &'static str {
    let has_inserts = added.iter().any(|entry| entry.file.source != Some(REWRITTEN));
    match change.operation {
        Operation::Compact => COMPACT,
        Operation::Overwrite => OVERWRITE,
        _ if !change.removes_rows() => APPEND,
        _ if has_inserts && !schema.options.is_on("streaming-read-append-overwrite") => APPEND,
        _ => OVERWRITE,
    }
}

/// An append table's files hold no sequence numbers, and its readers order them by those in the manifest. A file that
/// replaces others starts where they did, and has no more rows than they had.
fn number_rows(change: &Change, added: &mut [Entry], touched: &Touched) {
    let end = |group| {
        let summaries = [&touched.removed, &touched.staying].into_iter().filter_map(|buckets| buckets.get(group));
        summaries.map(|summary| summary.next_sequence).max().unwrap_or(0)
    };
    let mut next: HashMap<(&FileGroup, i64), i64> = HashMap::new();
    for (Entry { file: meta, .. }, file) in added.iter_mut().zip(&change.added) {
        let next = next.entry((&file.group, file.sequence_number)).or_insert_with(|| match file.sequence_number {
            AT_THE_END => end(&file.group),
            start => start,
        });
        meta.min_sequence = *next;
        *next = next.saturating_add(meta.row_count.max(1));
        meta.max_sequence = *next - 1;
    }
}

/// The whole new index, or `None` if it stays as it is.
async fn next_index(
    folder: &Folder,
    state: &TableState,
    change: &Change,
    touched: &Touched,
    files: &mut ManifestWriter<'_>,
) -> Result<Option<Vec<Arc<IndexEntry>>>> {
    let assigner = change.native.as_ref().and_then(|native| native.downcast_ref::<BucketAssigner>());
    if assigner.is_none() && !change.removes_rows() {
        return Ok(None);
    }
    let mut index = folder.index_entries(state.snapshot.as_ref()).await?;
    let mut has_changed = match assigner {
        Some(assigner) => assigner.update(&mut index, files).await?,
        None => false,
    };
    if !change.removed.is_empty() {
        let refilled: HashSet<_> = change.added.iter().map(|file| &file.group).collect();
        let count = index.len();
        index.retain(|entry| {
            let group = group_of(&state.schema, &entry.partition, entry.bucket).ok();
            let Some(group) = group.filter(|group| touched.partitions.contains(group) == Some(true)) else {
                return true;
            };
            match &entry.vectors {
                // Java reads an index file's vectors in sequence, so it stays whole for as long as one of them applies.
                Some(vectors) => vectors.iter().any(|vector| touched.with_vectors.contains(&vector.data_file)),
                // A write under way beside a compaction relies on the hashes of a bucket that turns out to be empty.
                None if change.operation == Operation::Compact => true,
                None => touched.staying.contains_key(&group) || refilled.contains(&group),
            }
        });
        has_changed |= index.len() < count;
    }
    if !change.deleted.is_empty() {
        let is_live = |name: &str| touched.with_vectors.contains(name);
        vectors::add(folder, &state.schema, &mut index, &change.deleted, is_live, files).await?;
    }
    Ok((has_changed || !change.deleted.is_empty()).then_some(index))
}
