//! A table's folder: where its metadata files lie, and how they are read.

use std::sync::Arc;

use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use boathouse_storage::Storage;
use bytes::Bytes;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::caches::Caches;
use super::state::TableState;
use crate::spec::avro::{self, Record};
use crate::spec::schema::Schema;
use crate::spec::snapshot::{Snapshot, from_json};

/// How many metadata files are read at a time.
pub const READ_CONCURRENCY: usize = 16;

/// A guess, only used to judge how much work a manifest is.
const COMPRESSION_RATIO: usize = 4;

pub const EARLIEST_HINT: &str = "snapshot/EARLIEST";
pub const LATEST_HINT: &str = "snapshot/LATEST";

pub type Records<T> = Arc<Vec<Arc<T>>>;

#[derive(Clone)]
pub struct Folder {
    /// Normalized.
    pub location: String,
    pub storage: Storage,
    pub caches: Arc<Caches>,
}

/// A name that no other file has, such as `manifest-list-UUID-0`.
pub fn new_name(prefix: &str) -> String {
    format!("{prefix}-{}-0", Uuid::new_v4())
}

/// The `N` of a location that ends in `KIND/KIND-N`.
pub fn number_of(location: &str, kind: &str) -> Option<i64> {
    let (folder, name) = location.rsplit_once('/')?;
    let number = name.strip_prefix(kind)?.strip_prefix('-')?.parse::<u64>().ok()?;
    (folder.rsplit('/').next() == Some(kind)).then(|| number.try_into().ok())?
}

impl Folder {
    pub fn path(&self, relative: &str) -> String {
        format!("{}/{relative}", self.location)
    }

    pub fn snapshot_path(&self, id: i64) -> String {
        self.path(&format!("snapshot/snapshot-{id}"))
    }

    pub fn schema_path(&self, id: i64) -> String {
        self.path(&format!("schema/schema-{id}"))
    }

    pub fn manifest_path(&self, name: &str) -> String {
        self.path(&format!("manifest/{name}"))
    }

    pub async fn exists(&self, location: &str) -> Result<bool> {
        Ok(self.storage.stat(location).await?.is_some())
    }

    /// The ids of the files of a kind, `snapshot` or `schema`, in ascending order.
    pub async fn list_ids(&self, kind: &str) -> Result<Vec<i64>> {
        let files = self.storage.list(&self.path(kind)).await?;
        let mut ids: Vec<i64> = files.iter().filter_map(|file| number_of(&file.location, kind)).collect();
        ids.sort_unstable();
        Ok(ids)
    }

    /// `None` if the file does not exist.
    pub async fn read_json<T: DeserializeOwned>(&self, location: &str) -> Result<Option<T>> {
        self.storage.read_if_exists(location).await?.map(|bytes| from_json(location, &bytes)).transpose()
    }

    pub async fn snapshot(&self, id: i64) -> Result<Option<Snapshot>> {
        let location = self.snapshot_path(id);
        match self.read_json::<Snapshot>(&location).await? {
            Some(other) if other.id != id => {
                Err(Error::corrupt(format!("file {location} holds snapshot {}", other.id)))
            }
            found => Ok(found),
        }
    }

    /// Any schema of the table that `state` belongs to.
    pub async fn schema(&self, state: &TableState, id: i64) -> Result<Arc<Schema>> {
        if id == state.schema.id() {
            return Ok(state.schema.clone());
        }
        let key = (self.location.clone(), state.identity.clone(), id);
        self.caches.schemas.get_or_insert_async(&key, self.read_schema(id)).await
    }

    pub async fn read_schema(&self, id: i64) -> Result<Arc<Schema>> {
        let location = self.schema_path(id);
        Schema::new(from_json(&location, &self.storage.read(&location).await?)?)
    }

    /// A file of the `manifest` folder. Avro cannot tell a file that was cut between blocks, so its size is checked.
    pub async fn records<T: Record>(&self, name: &str, size_bytes: Option<i64>) -> Result<Records<T>> {
        let location = self.manifest_path(name);
        if let Some(records) = self.caches.parsed(&location) {
            return Ok(records);
        }
        let bytes = self.read_sized(&location, size_bytes).await?;
        let records = cpu::run_if_large(bytes.len() * COMPRESSION_RATIO, move || avro::read(&location, &bytes)).await?;
        let records = Arc::new(records.into_iter().map(Arc::new).collect());
        self.remember(name, &records);
        Ok(records)
    }

    pub fn remember<T: Record>(&self, name: &str, records: &Records<T>) {
        let size_bytes = records.iter().map(|record| record.size_bytes()).sum();
        self.caches.keep_parsed(self.manifest_path(name), records.clone(), size_bytes);
    }

    pub async fn read_sized(&self, location: &str, size_bytes: Option<i64>) -> Result<Bytes> {
        let bytes = self.storage.read(location).await?;
        match size_bytes {
            Some(expected) if expected != bytes.len() as i64 => {
                Err(Error::corrupt(format!("file {location} has {} bytes, and should have {expected}", bytes.len())))
            }
            _ => Ok(bytes),
        }
    }

    /// Copies a file piece by piece, to any storage that the catalog reaches.
    pub async fn copy(&self, from: &str, to: &str, size_bytes: u64) -> Result<()> {
        const PIECE_BYTES: u64 = 8 << 20;
        let mut upload = self.storage.upload(to).await?;
        for start in (0..size_bytes).step_by(PIECE_BYTES as usize) {
            upload.write(self.storage.read_range(from, start..size_bytes.min(start + PIECE_BYTES)).await?).await?;
        }
        upload.finish().await
    }

    /// Readers check hints and do without them, so a failure is no error.
    pub async fn write_hint(&self, hint: &str, snapshot_id: i64) {
        if let Err(error) = self.storage.write_hint(&self.path(hint), snapshot_id.to_string().into()).await {
            tracing::warn!(
                error = boathouse_base::status::loggable(&error),
                hint,
                "could not write a Paimon snapshot hint"
            );
        }
    }
}
