//! Makes one change of the changes of a transaction, so that they become one snapshot.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use boathouse_base::error::Result;
use futures::TryStreamExt;

use crate::{Change, DataFile, Operation, Split, TableRef};

/// Adds `later`, which was made against the [preview](crate::Table::preview) of `change` on `base`, to `change`.
/// Returns the locations of the files that `change` added and `later` removes, which nothing needs any more.
pub async fn squash(base: &TableRef, change: &mut Change, later: Change) -> Result<HashSet<String>> {
    let own: HashMap<String, usize> = change.added.iter().map(|file| file.location.clone()).zip(0..).collect();
    let mut earlier_deletes: HashMap<_, _> =
        std::mem::take(&mut change.deleted).into_iter().map(|deleted| (deleted.0.location.clone(), deleted)).collect();
    let (mut superseded, mut places) = (HashSet::new(), HashMap::new());
    let mut batches = later.removed.read_all(base);
    while let Some(splits) = batches.try_next().await? {
        let mut stored = Vec::new();
        for split in splits {
            let mut files = Vec::new();
            for file in split.files() {
                // The preview describes a file with the transaction's own deletes, which the table never has.
                let first_seen = earlier_deletes.remove(&file.location).map(|(first_seen, _)| first_seen);
                match own.get(&file.location) {
                    Some(&index) => {
                        superseded.insert(file.location.clone());
                        places.insert((file.group.clone(), file.sequence_number), index);
                    }
                    None => files.push(first_seen.unwrap_or_else(|| file.clone())),
                }
            }
            match split {
                Split::Merged(merged) if !files.is_empty() => stored.push(Split::merged(files, merged.stats.clone())),
                _ => stored.extend(files.into_iter().map(Split::File)),
            }
        }
        change.removed.extend(base, stored).await?;
    }
    for (file, positions) in later.deleted {
        earlier_deletes.entry(file.location.clone()).or_insert_with(|| (file, Default::default())).1 |= positions;
    }
    change.deleted = earlier_deletes.into_values().collect();

    // In a bucket whose rows keep their order, the rewrite of an added file takes that file's place.
    let placed = |mut file: Arc<DataFile>| match places.get(&(file.group.clone(), file.sequence_number)) {
        Some(&index) => {
            Arc::make_mut(&mut file).sequence_number = change.added[index].sequence_number;
            (index, file)
        }
        None => (usize::MAX, file),
    };
    let mut added: Vec<_> = later.added.into_iter().map(placed).collect();
    added.extend((0..).zip(change.added.drain(..)).filter(|(_, file)| !superseded.contains(&file.location)));
    added.sort_by_key(|(index, _)| *index);
    change.added = added.into_iter().map(|(_, file)| file).collect();

    change.operation = match (change.operation, later.operation) {
        (first, second) if first == second => first,
        (Operation::Overwrite, _) | (_, Operation::Overwrite) => Operation::Overwrite,
        _ => Operation::Merge,
    };
    change.changelog.extend(later.changelog);
    change.reads.extend(later.reads);
    change.tokens.extend(later.tokens);
    change.tokens.dedup();
    change.native = base.squash_native(change.native.take(), later.native).await?;
    Ok(superseded)
}
