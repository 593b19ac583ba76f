//! From a change to manifest entries: their places in a bucket's order, and the conflicts that only Paimon has.

pub mod hash_index;
pub mod publish;
pub mod rollback;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_storage::Uncommitted;
use boathouse_table::{Change, DataFile, FileGroup, Operation};

use self::hash_index::Assigner;
use self::publish::Draft;
use crate::catalog::folder::Folder;
use crate::catalog::latest::TableState;
use crate::scan::files::{Stored, group_of};
use crate::scan::splits::{Member, members};
use crate::spec::manifest::{Entry, IndexEntry};
use crate::spec::schema::{Bucketing, Schema};
use crate::spec::snapshot::{APPEND, COMPACT, OVERWRITE};
use crate::writer::{AT_THE_END, next_sequences};

/// What `change` adds to `state`. The index files that it writes are tracked by `files`.
pub async fn draft(folder: &Folder, state: &TableState, change: &Change, files: &Uncommitted) -> Result<Draft> {
    if !change.deleted.is_empty() {
        return Err(Error::internal("a Paimon table records no deleted positions"));
    }
    let schema = &state.schema;
    // The most common commit needs nothing of the table's files, however many there are.
    let is_plain_append = schema.bucketing == Bucketing::Unaware && change.removed.is_empty();
    let live = if is_plain_append { Arc::default() } else { folder.files(state).await? };
    let (removed, staying) = separate(&live, change)?;
    let mut added: Vec<Entry> = members(&change.added)?.iter().map(|(_, file)| file.entry.as_ref().clone()).collect();

    if change.operation == Operation::Compact {
        place_compacted(schema, change, &mut added, &removed, &staying)?;
    } else {
        // Only an overwrite sends all its rows through today's buckets.
        let kept_rows = removed.iter().filter(|_| change.operation != Operation::Overwrite);
        check_bucket_counts(change, &added, staying.iter().chain(kept_rows))?;
        if schema.has_key() {
            check_later_wins(change, &added, &staying)?;
        }
    }
    if !schema.has_key() {
        number_rows(change, &mut added, next_sequences(live.iter())?);
    }

    let commit_kind = match change.operation {
        Operation::Compact => COMPACT,
        Operation::Overwrite => OVERWRITE,
        _ if removed.is_empty() => APPEND,
        _ => OVERWRITE,
    };
    let removals = removed.iter().map(|(_, file)| file.entry.removal());
    Ok(Draft {
        id: change.id,
        commit_kind,
        index: next_index(folder, state, change, &staying, files).await?,
        entries: removals.chain(added).map(Arc::new).collect(),
        starts_table: false,
    })
}

fn conflict(cause: &str, file: &DataFile) -> Error {
    let folder = file.location.rsplit_once('/').map_or("", |(folder, _)| folder);
    Error::conflict(format!("{cause} {folder}. Nothing was written."))
}

/// The live files that the change removes, and the others.
fn separate<'a>(live: &'a [Arc<DataFile>], change: &Change) -> Result<(Vec<Member<'a>>, Vec<Member<'a>>)> {
    let mut wanted: HashMap<&str, _> = change.removed.iter().map(|file| (file.location.as_str(), file)).collect();
    let parts = members(live)?.into_iter().partition(|(file, _)| wanted.remove(file.location.as_str()).is_some());
    match wanted.values().next() {
        Some(file) => Err(conflict("another commit removed a file from", file)),
        None => Ok(parts),
    }
}

/// A bucket's rows stay under the number of buckets that they were hashed for. With a key, they go to the top level.
fn place_compacted(
    schema: &Schema,
    change: &Change,
    added: &mut [Entry],
    removed: &[Member<'_>],
    staying: &[Member<'_>],
) -> Result<()> {
    let mut places: HashMap<&FileGroup, (i32, i32)> = HashMap::new();
    let top_level = if schema.has_key() { schema.options.top_level()? } else { 0 };
    for (file, Stored { entry, .. }) in removed {
        let (_, level) = places.entry(&file.group).or_insert((entry.total_buckets, top_level));
        *level = entry.file.level.max(*level);
    }
    // Files of one level must not overlap. Another engine can move a file up without rewriting it.
    let is_in_the_way = |(file, stored): &&Member<'_>| {
        schema.has_key() && places.get(&file.group).is_some_and(|(_, level)| stored.entry.file.level >= *level)
    };
    if let Some((file, _)) = staying.iter().find(is_in_the_way) {
        return Err(conflict("another compaction reached", file));
    }
    for (entry, file) in added.iter_mut().zip(&change.added) {
        let (total_buckets, level) = *places.get(&file.group).ok_or_else(|| Error::internal("rows changed buckets"))?;
        entry.total_buckets = total_buckets;
        entry.file.level = if schema.has_key() { level } else { 0 };
        entry.file.source = Some(1);
    }
    Ok(())
}

/// Within a partition, all files must have been hashed into the same number of buckets.
fn check_bucket_counts<'a>(
    change: &Change,
    added: &[Entry],
    others: impl Iterator<Item = &'a Member<'a>>,
) -> Result<()> {
    let Some(ours) = added.first().map(|entry| entry.total_buckets).filter(|count| *count > 0) else { return Ok(()) };
    let partitions: HashSet<_> = change.added.iter().map(|file| &file.group.partition).collect();
    let mut differing = others.filter(|(_, stored)| stored.entry.total_buckets != ours);
    let Some((file, stored)) = differing.find(|(file, _)| partitions.contains(&file.group.partition)) else {
        return Ok(());
    };
    let place = if file.partition_label.is_empty() {
        "the table".into()
    } else {
        format!("partition {}", file.partition_label)
    };
    Err(Error::invalid(format!(
        "{place} has {} buckets, and this write has {ours}. After a change of the property 'bucket', rewrite it with \
         INSERT OVERWRITE. Nothing was written.",
        stored.entry.total_buckets
    )))
}

/// Our rows were numbered above all that their buckets held when the write began. Any write since then has drawn level
/// with them, whereas a compaction keeps the numbers that it finds.
fn check_later_wins(change: &Change, added: &[Entry], staying: &[Member<'_>]) -> Result<()> {
    let next = next_sequences(staying.iter().map(|(file, _)| *file))?;
    let is_overtaken =
        |(entry, file): &(&Entry, &Arc<DataFile>)| next.get(&file.group) > Some(&entry.file.min_sequence);
    match added.iter().zip(&change.added).find(is_overtaken) {
        Some((_, file)) => Err(conflict("another write was first to reach", file)),
        None => Ok(()),
    }
}

/// An append table's files hold no sequence numbers, and its readers order them by those in the manifest. A file that
/// replaces others starts where they did, and has no more rows than they had.
fn number_rows(change: &Change, added: &mut [Entry], ends: HashMap<FileGroup, i64>) {
    let mut next: HashMap<(&FileGroup, i64), i64> = HashMap::new();
    for (Entry { file: meta, .. }, file) in added.iter_mut().zip(&change.added) {
        let next = next.entry((&file.group, file.sequence_number)).or_insert_with(|| match file.sequence_number {
            AT_THE_END => ends.get(&file.group).copied().unwrap_or(0),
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
    staying: &[Member<'_>],
    files: &Uncommitted,
) -> Result<Option<Vec<Arc<IndexEntry>>>> {
    let assigner = change.native.as_ref().and_then(|native| native.downcast_ref::<Assigner>());
    if assigner.is_none() && change.removed.is_empty() {
        return Ok(None);
    }
    let mut index = folder.index_entries(state.snapshot.as_ref()).await?;
    let mut has_changed = match assigner {
        Some(assigner) => assigner.update(&mut index, files).await?,
        None => false,
    };
    if !change.removed.is_empty() {
        let names: HashSet<&str> = staying.iter().map(|(_, file)| file.entry.file.name.as_str()).collect();
        let groups: HashSet<_> =
            staying.iter().map(|(file, _)| *file).chain(&change.added).map(|file| &file.group).collect();
        let count = index.len();
        index.retain(|entry| match &entry.vectors {
            // Java reads an index file's vectors in sequence, so it stays whole for as long as one of them applies.
            Some(vectors) => vectors.iter().any(|vector| names.contains(vector.data_file.as_str())),
            // A write under way beside a compaction relies on the hashes of a bucket that turns out to be empty.
            None if change.operation == Operation::Compact => true,
            None => {
                group_of(&state.schema, &entry.partition, entry.bucket).ok().is_none_or(|group| groups.contains(&group))
            }
        });
        has_changed |= index.len() < count;
    }
    Ok(has_changed.then_some(index))
}
