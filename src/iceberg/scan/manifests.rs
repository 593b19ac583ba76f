//! Reads a table's manifests, through the catalog's cache.

use std::collections::HashMap;
use std::sync::Arc;

use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use boathouse_table::{BoundsCache, batched};
use futures::future::try_join_all;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::list::read_list;
use crate::IO_CONCURRENCY;
use crate::cache::FileKey;
use crate::spec::manifest::{self, Entry};
use crate::spec::manifest_list::ManifestFile;
use crate::table::IcebergTable;

/// What an entry takes in memory, besides its path and its metrics.
const ENTRY_BYTES: u64 = 512 + BoundsCache::BYTES_PER_FILE as u64;
/// Guesses, only used to judge how much work a manifest is.
pub(super) const COMPRESSION_RATIO: usize = 4;
pub(super) const ENTRY_WORK_BYTES: usize = 128;
/// Manifests are read side by side until they have this many files, so memory does not grow with the table.
const FILES_PER_BATCH: u64 = 4096;

/// The live entries of one manifest.
pub struct Manifest {
    pub entries: Vec<Entry>,
    pub bounds: BoundsCache,
}

pub(super) type Batch = Vec<(ManifestFile, Arc<Manifest>)>;

impl IcebergTable {
    pub fn file_key(&self, path: &Arc<str>) -> FileKey {
        (self.state.version.folder.clone(), path.clone())
    }

    pub async fn manifest_list(&self) -> Result<Arc<[ManifestFile]>> {
        let read = || async {
            match &self.state.snapshot {
                Some(snapshot) => read_list(self.state.storage(), self.state.metadata(), snapshot).await.map(Arc::from),
                None => Ok(Arc::default()),
            }
        };
        self.state.manifests.get_or_try_init(read).await.cloned()
    }

    /// The manifests of every snapshot. Each comes once, though many snapshots may list it.
    pub async fn all_manifests(&self) -> Result<Vec<ManifestFile>> {
        let (storage, metadata) = (self.state.storage(), self.state.metadata());
        let reads: Vec<_> = metadata.snapshots.iter().map(|snapshot| read_list(storage, metadata, snapshot)).collect();
        let (mut lists, mut manifests) = (stream::iter(reads).buffer_unordered(IO_CONCURRENCY), HashMap::new());
        while let Some(listed) = lists.try_next().await? {
            manifests.extend(listed.into_iter().map(|manifest| (manifest.path.clone(), manifest)));
        }
        Ok(manifests.into_values().collect())
    }

    /// The live entries of `listed`, in their order and in batches.
    pub fn entries(&self, listed: Vec<ManifestFile>) -> BoxStream<'static, Result<Vec<Entry>>> {
        let entries = |batch: Batch| batch.iter().flat_map(|(_, manifest)| &manifest.entries).cloned().collect();
        self.batches(listed).map_ok(entries).boxed()
    }

    pub fn manifests(&self, listed: Vec<ManifestFile>) -> BoxStream<'static, Result<(ManifestFile, Arc<Manifest>)>> {
        self.batches(listed).map_ok(|batch| stream::iter(batch).map(Ok)).try_flatten().boxed()
    }

    /// The next batch is read while the caller works on this one.
    pub(super) fn batches(&self, listed: Vec<ManifestFile>) -> BoxStream<'static, Result<Batch>> {
        let file_count =
            |manifest: &ManifestFile| manifest.counts.map_or(FILES_PER_BATCH, |counts| counts.live_files());
        let table = self.clone();
        let read = move |batch: Vec<ManifestFile>| {
            let table = table.clone();
            async move {
                let contents = try_join_all(batch.iter().map(|listed| table.read_manifest(listed))).await?;
                Ok(batch.into_iter().zip(contents).collect())
            }
        };
        stream::iter(batched(listed, file_count, FILES_PER_BATCH, 2 * IO_CONCURRENCY)).map(read).buffered(2).boxed()
    }

    async fn read_manifest(&self, listed: &ManifestFile) -> Result<Arc<Manifest>> {
        if let Some(known) = self.catalog.caches.manifests.get(&(self.file_key(&listed.path), listed.first_row_id)) {
            return Ok(known);
        }
        if listed.key_metadata.is_some() {
            return Err(Error::unsupported(format!("table {} uses encryption, which is not supported", self.name)));
        }
        let file = self.state.storage().read(&listed.path).await?;
        let (description, spec) = (listed.clone(), self.state.spec(listed.spec_id)?.clone());
        let entries =
            cpu::run_if_large(file.len() * COMPRESSION_RATIO, move || manifest::decode(&file, &description, &spec))
                .await;
        let entries = entries.map_err(|error| error.context(format_args!("manifest {}", listed.path)))?;
        Ok(self.remember_manifest(listed, entries))
    }

    pub fn remember_manifest(&self, listed: &ManifestFile, entries: Vec<Entry>) -> Arc<Manifest> {
        let weight = entries.iter().map(|entry| ENTRY_BYTES + entry.file.encoded_bytes()).sum::<u64>() + ENTRY_BYTES;
        let manifest = Arc::new(Manifest { entries, bounds: BoundsCache::default() });
        let key = (self.file_key(&listed.path), listed.first_row_id);
        self.catalog.caches.manifests.insert(key, manifest.clone(), weight);
        manifest
    }

    /// For a manifest that the current snapshot no longer has.
    pub fn forget_manifest(&self, listed: &ManifestFile) {
        self.catalog.caches.manifests.remove(&(self.file_key(&listed.path), listed.first_row_id));
    }
}
