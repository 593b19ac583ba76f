//! A snapshot's manifests: the files that they leave live, and which of them a commit merges.

use std::sync::Arc;

use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use foldhash::{HashMap, HashMapExt};
use futures::{StreamExt, TryStreamExt, stream};

use crate::catalog::folder::{Folder, READ_CONCURRENCY, Records};
use crate::spec::manifest::{ADD, Entry, IndexEntry, ManifestMeta};
use crate::spec::snapshot::Snapshot;

/// About Java's 8 MiB. A manifest this long is only rewritten to drop removed files.
pub const MAX_MANIFEST_ENTRIES: usize = 50_000;

/// Fewer removals than this cost a reader too little to be worth a full merge.
const MIN_REMOVALS_TO_PURGE: i64 = 64;

impl Folder {
    pub async fn base_manifests(&self, snapshot: &Snapshot) -> Result<Records<ManifestMeta>> {
        self.records(&snapshot.base_manifest_list, snapshot.base_manifest_list_size).await
    }

    pub async fn delta_manifests(&self, snapshot: &Snapshot) -> Result<Records<ManifestMeta>> {
        self.records(&snapshot.delta_manifest_list, snapshot.delta_manifest_list_size).await
    }

    /// Oldest first.
    pub async fn manifests(&self, snapshot: Option<&Snapshot>) -> Result<Vec<Arc<ManifestMeta>>> {
        let Some(snapshot) = snapshot else { return Ok(Vec::new()) };
        let (base, delta) = tokio::try_join!(self.base_manifests(snapshot), self.delta_manifests(snapshot))?;
        let manifests = [base.as_slice(), &delta].concat();
        if snapshot.base_manifest_list_size.and(snapshot.delta_manifest_list_size).is_none() {
            self.check_row_count(snapshot, &manifests).await?;
        }
        Ok(manifests)
    }

    /// Older writers record no size for a list, and one that was cut between two blocks is still valid Avro.
    async fn check_row_count(&self, snapshot: &Snapshot, manifests: &[Arc<ManifestMeta>]) -> Result<()> {
        let entries = self.net_entries(manifests).await?;
        let live = entries.iter().filter(|entry| entry.kind == ADD);
        let found = live.map(|entry| entry.file.row_count).fold(0, i64::saturating_add);
        match snapshot.total_record_count {
            Some(counted) if found < counted => Err(Error::corrupt(format!(
                "file {} or {} is cut short: snapshot {} counts {counted} rows, and they list {found}",
                self.manifest_path(&snapshot.base_manifest_list),
                self.manifest_path(&snapshot.delta_manifest_list),
                snapshot.id
            ))),
            _ => Ok(()),
        }
    }

    /// The entries of `manifests`, less those that cancel each other.
    pub async fn net_entries(&self, manifests: &[Arc<ManifestMeta>]) -> Result<Vec<Arc<Entry>>> {
        let reads: Vec<_> =
            manifests.iter().map(|meta| self.records::<Entry>(&meta.name, Some(meta.size_bytes))).collect();
        let contents: Vec<_> = stream::iter(reads).buffered(READ_CONCURRENCY).try_collect().await?;
        cpu::run(move || Ok(cancel_out(contents.iter().flat_map(|entries| entries.iter())))).await
    }

    pub async fn live_entries(&self, snapshot: Option<&Snapshot>) -> Result<Vec<Arc<Entry>>> {
        let mut entries = self.net_entries(&self.manifests(snapshot).await?).await?;
        entries.retain(|entry| entry.kind == ADD);
        Ok(entries)
    }

    pub async fn index_entries(&self, snapshot: Option<&Snapshot>) -> Result<Vec<Arc<IndexEntry>>> {
        let Some(name) = snapshot.and_then(|snapshot| snapshot.index_manifest.as_ref()) else { return Ok(Vec::new()) };
        Ok(self.records::<IndexEntry>(name, None).await?.iter().filter(|entry| entry.kind == ADD).cloned().collect())
    }
}

/// Keeps the order, and a removal whose addition is not among `entries`.
fn cancel_out<'a>(entries: impl Iterator<Item = &'a Arc<Entry>>) -> Vec<Arc<Entry>> {
    let mut kept: Vec<Option<&Arc<Entry>>> = Vec::new();
    let mut additions = HashMap::new();
    for entry in entries {
        let earlier =
            if entry.kind == ADD { additions.insert(entry.key(), kept.len()) } else { additions.remove(&entry.key()) };
        if let Some(position) = earlier {
            kept[position] = None;
        }
        if entry.kind == ADD || earlier.is_none() {
            kept.push(Some(entry));
        }
    }
    kept.into_iter().flatten().cloned().collect()
}

/// The position from which a commit merges `manifests` into one. Their number if it merges none.
///
/// A manifest joins a merge only once the newer ones are about as long, so an entry is rewritten a logarithmic number
/// of times, and a commit's cost does not grow with the table.
pub fn merge_start(manifests: &[Arc<ManifestMeta>], min_count: usize) -> usize {
    let removals: i64 = manifests.iter().map(|manifest| manifest.deleted_count).sum();
    let entries: i64 = manifests.iter().map(|manifest| manifest.entry_count()).sum();
    if removals >= MIN_REMOVALS_TO_PURGE && removals * 4 >= entries {
        return 0;
    }
    let is_small = |manifest: &&Arc<ManifestMeta>| manifest.entry_count() < MAX_MANIFEST_ENTRIES as i64;
    let small_count = manifests.iter().rev().take_while(is_small).count();
    if small_count < min_count.max(2) {
        return manifests.len();
    }
    let (mut start, mut merged_entries) = (manifests.len(), 0);
    for (taken, manifest) in manifests.iter().rev().take(small_count).enumerate() {
        if taken >= small_count.div_ceil(2).max(2) && manifest.entry_count() > 2 * merged_entries {
            break;
        }
        merged_entries += manifest.entry_count();
        start -= 1;
    }
    start
}
