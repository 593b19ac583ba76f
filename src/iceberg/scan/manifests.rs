//! Reads a table's manifests, through the catalog's cache.

use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_table::DataFile;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::describe::{Describer, Viewpoint};
use super::list::read_list;
use crate::cache::FileKey;
use crate::spec::manifest::{self, Entry};
use crate::spec::manifest_list::ManifestFile;
use crate::table::IcebergTable;
use crate::{IO_CONCURRENCY, offload};

/// How much larger an entry is in memory, with its description for the engine, than in a manifest.
const MEMORY_PER_ENCODED_BYTE: u64 = 10;
/// A guess, only used to judge how much work a manifest is.
pub(super) const COMPRESSION_RATIO: usize = 4;

/// The live entries of one manifest.
pub struct Manifest {
    pub entries: Vec<Entry>,
    described: Mutex<Option<(Viewpoint, DataFiles)>>,
}

type DataFiles = Arc<[Arc<DataFile>]>;

impl Manifest {
    /// Its entries as the engine sees them, without their deletes. Later states of the table reuse the answer, so
    /// planning after a commit converts only what that commit added.
    pub(super) fn data_files(&self, describer: &Describer) -> Result<DataFiles> {
        if let Some((viewpoint, files)) = &*self.described.lock()
            && *viewpoint == describer.viewpoint
        {
            return Ok(files.clone());
        }
        let files: DataFiles =
            self.entries.iter().map(|entry| describer.describe(entry).map(Arc::new)).collect::<Result<_>>()?;
        *self.described.lock() = Some((describer.viewpoint.clone(), files.clone()));
        Ok(files)
    }
}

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

    pub async fn read_manifests(&self, listed: &[ManifestFile]) -> Result<Vec<Arc<Manifest>>> {
        let reads: Vec<_> = listed.iter().map(|file| self.read_manifest(file)).collect();
        stream::iter(reads).buffered(IO_CONCURRENCY).try_collect().await
    }

    pub async fn read_manifest(&self, listed: &ManifestFile) -> Result<Arc<Manifest>> {
        if let Some(known) = self.catalog.caches.manifests.get(&(self.file_key(&listed.path), listed.first_row_id)) {
            return Ok(known);
        }
        if listed.key_metadata.is_some() {
            return Err(Error::unsupported(format!("table {} uses encryption, which is not supported", self.name)));
        }
        let file = self.state.storage().read(&listed.path).await?;
        let (description, spec) = (listed.clone(), self.state.spec(listed.spec_id)?.clone());
        let entries =
            offload(file.len() * COMPRESSION_RATIO, move || manifest::decode(&file, &description, &spec)).await;
        let entries = entries.map_err(|error| error.context(format_args!("manifest {}", listed.path)))?;
        Ok(self.remember_manifest(listed, entries))
    }

    pub fn remember_manifest(&self, listed: &ManifestFile, entries: Vec<Entry>) -> Arc<Manifest> {
        let encoded_bytes: u64 = entries.iter().map(|entry| entry.file.encoded_bytes()).sum();
        let weight = listed.size_bytes + encoded_bytes * MEMORY_PER_ENCODED_BYTE;
        let manifest = Arc::new(Manifest { entries, described: Mutex::new(None) });
        let key = (self.file_key(&listed.path), listed.first_row_id);
        self.catalog.caches.manifests.insert(key, manifest.clone(), weight);
        manifest
    }

    /// For a manifest that the current snapshot no longer has.
    pub fn forget_manifest(&self, listed: &ManifestFile) {
        self.catalog.caches.manifests.remove(&(self.file_key(&listed.path), listed.first_row_id));
    }
}
