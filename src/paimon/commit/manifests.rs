//! Writes the files that a snapshot adds to the `manifest` folder, and chooses the manifests that it merges.

use std::sync::Arc;

use boathouse_base::cpu;
use boathouse_base::error::Result;
use boathouse_storage::Uncommitted;
use bytes::Bytes;
use futures::future::join_all;

use crate::catalog::folder::{Folder, new_name};
use crate::spec::avro::{self, Record};
use crate::spec::manifest::{ADD, Entry, ManifestMeta};
use crate::spec::schema::Schema;
use crate::spec::stats;

/// A scan reads a manifest whole, so none gets more entries than this.
const MAX_ENTRIES: usize = 8192;
/// A manifest this long is only rewritten to drop removed files. Merging it would widen its partition statistics, and
/// scans would read more.
const LARGE_ENTRY_COUNT: i64 = 1000;
/// Fewer removals than this cost a reader too little to be worth a full merge.
const MIN_REMOVALS_TO_PURGE: i64 = 64;
/// Files wait in memory up to this size, to be written side by side.
const MAX_WAITING_BYTES: usize = 4 << 20;

pub struct ManifestWriter<'a> {
    folder: &'a Folder,
    schema: Arc<Schema>,
    files: &'a Uncommitted,
    open: Vec<Arc<Entry>>,
    closed: Vec<Arc<ManifestMeta>>,
    waiting: Vec<(String, Bytes)>,
    /// The rows of the entries that add files, less the rows of those that remove them.
    pub row_balance: i64,
}

impl<'a> ManifestWriter<'a> {
    /// All that it writes is tracked by `files`.
    pub fn new(folder: &'a Folder, schema: &Arc<Schema>, files: &'a Uncommitted) -> Self {
        let (open, closed, waiting) = Default::default();
        Self { folder, schema: schema.clone(), files, open, closed, waiting, row_balance: 0 }
    }

    pub async fn push(&mut self, entry: Arc<Entry>) -> Result<()> {
        let rows = entry.file.row_count;
        self.row_balance =
            self.row_balance.saturating_add(if entry.kind == ADD { rows } else { rows.saturating_neg() });
        self.open.push(entry);
        if self.open.len() == MAX_ENTRIES { self.close().await } else { Ok(()) }
    }

    /// The manifests of the entries that were pushed since the last call.
    pub async fn take_manifests(&mut self) -> Result<Vec<Arc<ManifestMeta>>> {
        if !self.open.is_empty() {
            self.close().await?;
        }
        Ok(std::mem::take(&mut self.closed))
    }

    /// Call this when no entry waits for its manifest.
    pub async fn manifests_of(&mut self, entries: Vec<Arc<Entry>>) -> Result<Vec<Arc<ManifestMeta>>> {
        for entry in entries {
            self.push(entry).await?;
        }
        self.take_manifests().await
    }

    async fn close(&mut self) -> Result<()> {
        let entries = std::mem::take(&mut self.open);
        let added_count = entries.iter().filter(|entry| entry.kind == ADD).count() as i64;
        let deleted_count = entries.len() as i64 - added_count;
        let partitions = entries.iter().map(|entry| entry.partition.as_slice());
        let partition_stats = stats::of_partitions(&self.schema.partition.fields, partitions)?;
        let (name, size_bytes) = self.add("manifest", entries).await?;
        let schema_id = self.schema.id();
        let meta = ManifestMeta {
            name,
            size_bytes,
            added_count,
            deleted_count,
            partition_stats,
            schema_id,
            extra_files: None,
        };
        self.closed.push(Arc::new(meta));
        Ok(())
    }

    /// Returns the file's name and size.
    pub async fn add<T: Record>(&mut self, prefix: &str, records: Vec<Arc<T>>) -> Result<(String, i64)> {
        let (name, records) = (new_name(prefix), Arc::new(records));
        self.folder.remember(&name, &records);
        let work_bytes = records.iter().map(|record| record.size_bytes()).sum();
        let bytes = cpu::run_if_large(work_bytes, move || avro::write(records.iter().map(Arc::as_ref))).await?;
        let size_bytes = bytes.len() as i64;
        self.add_file(self.folder.manifest_path(&name), bytes).await.map(|()| (name, size_bytes))
    }

    pub async fn add_file(&mut self, location: String, bytes: Bytes) -> Result<()> {
        self.waiting.push((location, bytes));
        let waiting_bytes: usize = self.waiting.iter().map(|(_, bytes)| bytes.len()).sum();
        if waiting_bytes > MAX_WAITING_BYTES { self.flush().await } else { Ok(()) }
    }

    pub async fn flush(&mut self) -> Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        waiting.iter().for_each(|(location, _)| self.files.track(location));
        // All must end before any is cleaned up.
        let writes = waiting.iter().map(|(location, bytes)| self.folder.storage.write(location, bytes.clone()));
        join_all(writes).await.into_iter().collect()
    }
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
    let is_small = |manifest: &&Arc<ManifestMeta>| manifest.entry_count() < LARGE_ENTRY_COUNT;
    let small_count = manifests.iter().rev().take_while(is_small).count();
    if small_count < min_count.max(2) {
        return manifests.len();
    }
    let (mut start, mut merged_entries) = (manifests.len(), 0);
    for (taken, manifest) in manifests.iter().rev().take(small_count).enumerate() {
        let outweighs = taken >= small_count.div_ceil(2).max(2) && manifest.entry_count() > 2 * merged_entries;
        if outweighs || merged_entries >= MAX_ENTRIES as i64 {
            break;
        }
        merged_entries += manifest.entry_count();
        start -= 1;
    }
    start
}
