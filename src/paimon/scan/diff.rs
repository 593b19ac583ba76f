//! Compares two states of a table, by the manifests that only one of them has.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use boathouse_base::error::Result;
use boathouse_table::{DataFile, Difference, FileGroup, Fingerprint, ScanFilter, StatsRequest, expired_meanwhile};
use datafusion_common::ScalarValue;
use futures::TryStreamExt;

use super::describe::Describer;
use super::files::Stored;
use super::plan::Planner;
use super::pruning::Pruner;
use crate::catalog::folder::Folder;
use crate::catalog::state::TableState;
use crate::spec::manifest::{ADD, Entry, ManifestMeta};

struct FileChanges {
    removed: HashSet<Fingerprint>,
    adds_match: bool,
    /// The least and the greatest key of each added file.
    added_keys: HashMap<FileGroup, Vec<[Vec<ScalarValue>; 2]>>,
    /// Present if the index has changed. It knows the latest deletion vectors.
    latest: Option<Describer>,
}

pub async fn diff(
    folder: &Folder,
    latest: &Arc<TableState>,
    earlier: &TableState,
    filters: &[ScanFilter],
) -> Result<Box<dyn Difference>> {
    let (then, now) = (earlier.snapshot.as_ref(), latest.snapshot.as_ref());
    let (before, after) = (folder.manifests(then).await.map_err(expired_meanwhile)?, folder.manifests(now).await?);
    let (only_before, only_after) = (without(&before, &after), without(&after, &before));

    // Above 0 for a file that was added, and below for one that was removed. One that only moved comes to 0.
    let mut balances: HashMap<Fingerprint, i32> = HashMap::new();
    add_up(folder, &only_before, -1, &mut balances).await.map_err(expired_meanwhile)?;
    add_up(folder, &only_after, 1, &mut balances).await?;

    let mut describer = Describer::new(folder, latest);
    let (mut adds_match, mut added_keys) = (false, HashMap::<_, Vec<_>>::new());
    let mut batches = folder.entries(if filters.is_empty() { &[] } else { &only_after });
    while !adds_match && let Some(mut entries) = batches.try_next().await? {
        entries.retain(|entry| entry.kind == ADD && balances.get(&identity(entry)) > Some(&0));
        describer.load_schemas(&entries).await?;
        for filter in filters {
            let (pruner, stats) =
                (Pruner::new(&latest.schema, filter), StatsRequest::default().and(filter.field_ids()));
            let planner = Planner { pruner, describer: describer.clone(), stats, hides_level_0: false };
            let (_, splits) = planner.splits(entries.clone()).await?;
            adds_match |= !splits.is_empty();
        }
        for entry in entries.iter().filter(|_| latest.schema.has_key()) {
            let file = describer.describe(entry, &StatsRequest::default())?;
            let Stored { min_key, max_key, .. } = Stored::of(&file)?;
            added_keys.entry(file.group.clone()).or_default().push([min_key.clone(), max_key.clone()]);
        }
    }
    let [index_then, index_now] = [then, now].map(|snapshot| snapshot?.index_manifest.as_ref());
    let latest =
        if index_then == index_now { None } else { Some(describer.with_vectors(&folder.index_entries(now).await?)?) };
    let removed = balances.into_iter().filter(|(_, balance)| *balance < 0).map(|(file, _)| file).collect();
    Ok(Box::new(FileChanges { removed, adds_match, added_keys, latest }))
}

fn without(manifests: &[Arc<ManifestMeta>], others: &[Arc<ManifestMeta>]) -> Vec<Arc<ManifestMeta>> {
    let others: HashSet<_> = others.iter().map(|meta| &meta.name).collect();
    manifests.iter().filter(|meta| !others.contains(&meta.name)).cloned().collect()
}

async fn add_up(
    folder: &Folder,
    manifests: &[Arc<ManifestMeta>],
    sign: i32,
    balances: &mut HashMap<Fingerprint, i32>,
) -> Result<()> {
    let mut batches = folder.entries(manifests);
    while let Some(entries) = batches.try_next().await? {
        for entry in entries {
            *balances.entry(identity(&entry)).or_default() += if entry.kind == ADD { sign } else { -sign };
        }
    }
    Ok(())
}

/// Unlike its entry's key, this stays the same when a compaction moves a file to another level.
pub fn identity(entry: &Entry) -> Fingerprint {
    Fingerprint::of(&(&entry.partition, entry.bucket, &entry.file.name))
}

impl Difference for FileChanges {
    fn adds_match(&self) -> bool {
        self.adds_match
    }

    fn changes(&self, file: &DataFile) -> bool {
        let Ok(Stored { entry, vector, .. }) = Stored::of(file) else { return true };
        let has_other_vector = |latest: &Describer| latest.vector(&file.group, entry) != vector.as_ref();
        self.removed.contains(&identity(entry)) || self.latest.as_ref().is_some_and(has_other_vector)
    }

    fn supersedes(&self, file: &DataFile) -> bool {
        let Ok(stored) = Stored::of(file) else { return true };
        let overlaps = |[least, greatest]: &[Vec<_>; 2]| stored.may_share_keys(least, greatest);
        self.added_keys.get(&file.group).into_iter().flatten().any(overlaps)
    }
}
