//! A snapshot's manifests, and the entries that they leave live.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use boathouse_table::avro::ends_in_short_block;
use boathouse_table::{Fingerprint, batched};
use futures::future::try_join_all;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::prefilter::Prefilter;
use crate::catalog::folder::{Folder, READ_CONCURRENCY, Records};
use crate::spec::manifest::{ADD, Entry, IndexEntry, ManifestMeta};
use crate::spec::snapshot::Snapshot;

/// Manifests are read side by side until they have this many entries, so memory does not grow with the table.
const ENTRIES_PER_BATCH: u64 = 4096;
/// A guess, only used to judge how much work some entries are.
pub const ENTRY_WORK_BYTES: usize = 128;

/// In batches, and in the order of their manifests.
pub type Entries = BoxStream<'static, Result<Vec<Arc<Entry>>>>;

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
            self.check_lists(snapshot, &manifests).await?;
        }
        Ok(manifests)
    }

    /// Older writers record no size for a list, and one that was cut between two blocks is still valid Avro.
    async fn check_lists(&self, snapshot: &Snapshot, manifests: &[Arc<ManifestMeta>]) -> Result<()> {
        let Some(counted) = snapshot.total_record_count else { return Ok(()) };
        let [base, delta] =
            [&snapshot.base_manifest_list, &snapshot.delta_manifest_list].map(|name| self.manifest_path(name));
        let key = format!("{base} and {delta} are whole");
        if self.caches.parsed::<()>(&key).is_some() {
            return Ok(());
        }
        // The first snapshot's base list is empty.
        let are_whole = (snapshot.id == 1 || self.is_whole(&base).await?) && self.is_whole(&delta).await?;
        // Counting the rows reads every manifest, so it is the last resort.
        let found = if are_whole { counted } else { self.live_row_count(manifests).await? };
        if found < counted {
            return Err(Error::corrupt(format!(
                "file {base} or {delta} is cut short: snapshot {} counts {counted} rows, and they list {found}",
                snapshot.id
            )));
        }
        self.caches.keep_parsed(key, Arc::new(()), 0);
        Ok(())
    }

    async fn is_whole(&self, list: &str) -> Result<bool> {
        let bytes = self.storage.read(list).await?;
        cpu::run_if_large(bytes.len(), move || ends_in_short_block(&bytes)).await
    }

    pub async fn live_row_count(&self, manifests: &[Arc<ManifestMeta>]) -> Result<i64> {
        let add = |count, entries: Vec<Arc<Entry>>| async move {
            Ok(entries.iter().map(|entry| entry.file.row_count).fold(count, i64::saturating_add))
        };
        self.live_entries(manifests).await?.try_fold(0, add).await
    }

    /// Every entry of `manifests`. The next batch is read while the caller works on this one.
    pub fn entries(&self, manifests: &[Arc<ManifestMeta>]) -> Entries {
        self.entries_passing(manifests, None)
    }

    fn entries_passing(&self, manifests: &[Arc<ManifestMeta>], prefilter: Option<Prefilter>) -> Entries {
        let folder = self.clone();
        let read = move |batch: Vec<Arc<ManifestMeta>>| {
            let (folder, prefilter) = (folder.clone(), prefilter.clone());
            async move {
                let contents = try_join_all(batch.iter().map(|meta| folder.manifest(meta, prefilter.as_ref()))).await?;
                Ok(contents.iter().flat_map(|entries| entries.iter()).cloned().collect())
            }
        };
        let entry_count = |meta: &Arc<ManifestMeta>| meta.entry_count().unsigned_abs();
        let batches = batched(manifests.iter().cloned(), entry_count, ENTRIES_PER_BATCH, 2 * READ_CONCURRENCY);
        stream::iter(batches).map(read).buffered(2).boxed()
    }

    async fn manifest(&self, meta: &ManifestMeta, prefilter: Option<&Prefilter>) -> Result<Records<Entry>> {
        let entries = self.records::<Entry>(&meta.name, Some(meta.size_bytes)).await?;
        // Removals are looked for only where the list counts some.
        if meta.deleted_count == 0 && entries.iter().any(|entry| entry.kind != ADD) {
            let location = self.manifest_path(&meta.name);
            return Err(Error::corrupt(format!(
                "file {location} removes files, and its manifest list says it does not"
            )));
        }
        match prefilter {
            Some(prefilter) => prefilter.clone().apply(self, meta, entries).await,
            None => Ok(entries),
        }
    }

    /// The entries of `manifests`, less those that cancel each other. A removal whose addition is not among them stays.
    pub async fn net_entries(&self, manifests: &[Arc<ManifestMeta>]) -> Result<Entries> {
        self.cancel_removals(manifests, self.entries(manifests)).await
    }

    async fn cancel_removals(&self, manifests: &[Arc<ManifestMeta>], entries: Entries) -> Result<Entries> {
        let with_removals: Vec<_> = manifests.iter().filter(|meta| meta.deleted_count != 0).cloned().collect();
        if with_removals.is_empty() {
            return Ok(entries);
        }
        let count = |mut removals: Removals, entries: Vec<Arc<Entry>>| {
            cpu::run_if_large(entries.len() * ENTRY_WORK_BYTES, move || {
                removals.count(&entries);
                Ok(removals)
            })
        };
        let removals = self.entries(&with_removals).try_fold(Removals::default(), count).await?;
        let net = stream::try_unfold((removals, entries), |(mut removals, mut batches)| async move {
            let Some(mut entries) = batches.try_next().await? else { return Ok(None) };
            let cancel = cpu::run_if_large(entries.len() * ENTRY_WORK_BYTES, move || {
                entries.retain(|entry| removals.keeps(entry));
                Ok((entries, removals))
            });
            let (entries, removals) = cancel.await?;
            Ok(Some((entries, (removals, batches))))
        });
        Ok(net.boxed())
    }

    pub async fn live_entries(&self, manifests: &[Arc<ManifestMeta>]) -> Result<Entries> {
        self.live_entries_passing(manifests, None).await
    }

    pub(super) async fn live_entries_passing(
        &self,
        manifests: &[Arc<ManifestMeta>],
        prefilter: Option<Prefilter>,
    ) -> Result<Entries> {
        let additions = |entries: Vec<Arc<Entry>>| entries.into_iter().filter(|entry| entry.kind == ADD).collect();
        Ok(self.cancel_removals(manifests, self.entries_passing(manifests, prefilter)).await?.map_ok(additions).boxed())
    }

    /// The keys of the live entries.
    pub async fn live_keys(&self, manifests: &[Arc<ManifestMeta>]) -> Result<HashSet<Fingerprint>> {
        let (mut batches, mut keys) = (self.live_entries(manifests).await?, HashSet::new());
        while let Some(entries) = batches.try_next().await? {
            keys.extend(entries.iter().map(|entry| entry.key()));
        }
        Ok(keys)
    }

    pub async fn index_entries(&self, snapshot: Option<&Snapshot>) -> Result<Vec<Arc<IndexEntry>>> {
        let Some(name) = snapshot.and_then(|snapshot| snapshot.index_manifest.as_ref()) else { return Ok(Vec::new()) };
        Ok(self.records::<IndexEntry>(name, None).await?.iter().filter(|entry| entry.kind == ADD).cloned().collect())
    }
}

/// Cancels additions in one pass over the entries, once their removals have been counted.
#[derive(Default)]
struct Removals(HashMap<Fingerprint, Pending>);

#[derive(Default)]
struct Pending {
    /// The removals of a key that the pass has not reached yet.
    count: u32,
    /// Whether the next of them has had an addition to cancel.
    has_cancelled: bool,
}

impl Removals {
    fn count(&mut self, entries: &[Arc<Entry>]) {
        for entry in entries.iter().filter(|entry| entry.kind != ADD) {
            self.0.entry(entry.key()).or_default().count += 1;
        }
    }

    fn keeps(&mut self, entry: &Entry) -> bool {
        let Some(pending) = self.0.get_mut(&entry.key()).filter(|pending| pending.count > 0) else { return true };
        if entry.kind == ADD {
            pending.has_cancelled = true;
            return false;
        }
        pending.count -= 1;
        !std::mem::take(&mut pending.has_cancelled)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::spec::manifest::DELETE;

    fn replay(entries: &[Arc<Entry>], mut live: HashSet<i32>) -> HashSet<i32> {
        for entry in entries {
            let changes = if entry.kind == ADD { live.insert(entry.bucket) } else { live.remove(&entry.bucket) };
            assert!(changes, "an entry has no effect");
        }
        live
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        /// Each step adds a file that is absent, or removes one that is there.
        #[test]
        fn net_entries_do_what_all_the_entries_do(before in vec(0..4, 0..4), steps in vec(0..4, 0..12)) {
            let before: HashSet<i32> = before.into_iter().collect();
            let mut live = before.clone();
            let toggle = |bucket| {
                let kind = if live.remove(&bucket) { DELETE } else { ADD };
                live.extend((kind == ADD).then_some(bucket));
                Arc::new(Entry { kind, bucket, ..Entry::default() })
            };
            let mut entries: Vec<_> = steps.into_iter().map(toggle).collect();
            let mut removals = Removals::default();
            removals.count(&entries);
            entries.retain(|entry| removals.keeps(entry));
            prop_assert!(entries.iter().all(|entry| entry.kind != ADD || live.contains(&entry.bucket)));
            prop_assert_eq!(replay(&entries, before), live);
        }
    }
}
