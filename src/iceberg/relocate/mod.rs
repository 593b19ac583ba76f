//! Makes a moved table writable, by writing again each file that names another by its path.
//!
//! Everything is read through the copy's storage, which reaches nothing outside its folder, and written there under new
//! names. So the table is as it was until the catalog points to the new metadata.

mod deletes;

use std::sync::Arc;

use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use boathouse_storage::{Storage, Uncommitted, is_within, normalize};
use boathouse_table::Attempt;
use serde_json::Value;
use uuid::Uuid;

use crate::catalog::{Outcome, Proposal};
use crate::properties::FOLDER_PROPERTIES;
use crate::spec::manifest;
use crate::spec::manifest_list::ManifestFile;
use crate::spec::metadata::{Metadata, MetadataLogEntry, Snapshot};
use crate::spec::paths::{self, NewDeleteFiles, NewManifests};
use crate::state::Version;
use crate::table::IcebergTable;
use crate::{IO_CONCURRENCY, guards, parent};

pub async fn try_relocate(table: &IcebergTable) -> Result<Attempt> {
    let version = &table.state.version;
    if !version.is_copy {
        return Ok(Attempt::Committed);
    }
    let storage = &table.catalog.storage;
    let relocation = Relocation { table, storage, files: Uncommitted::new(storage.clone()) };
    let offer = async {
        check_relocatable(table).await?;
        let metadata = Arc::new(relocation.metadata().await?);
        let base = Version { metadata, storage: storage.clone(), ..version.clone() };
        relocation.files.put_in_doubt();
        table.catalog.backend.commit(&table.name, Proposal::new(&base, Vec::new())).await
    };
    let outcome = offer.await;
    match outcome {
        Ok(Outcome::Committed(_) | Outcome::Unknown(_)) => relocation.files.keep(),
        Ok(Outcome::Lost) | Err(_) => relocation.files.discard().await,
    }
    outcome.map(Attempt::from).map_err(|error| error.context(format_args!("table {} was not relocated", table.name)))
}

async fn check_relocatable(table: &IcebergTable) -> Result<()> {
    let (folder, metadata) = (&*table.state.version.folder, table.state.metadata());
    guards::check_unencrypted(&table.name, &metadata.properties)?;
    if metadata.format_version == 1 {
        return Err(Error::unsupported(
            "format-version 1 cannot be written. Copy its rows into a new table with CREATE TABLE ... AS SELECT.",
        ));
    }
    if is_within(folder, &metadata.location) || is_same_local_folder(folder, &metadata.location).await {
        return Err(Error::invalid(format!(
            "it lies in its original folder {}, where the original may be in use. Copy it elsewhere, or register it \
             without moved => true.",
            metadata.location
        )));
    }
    let tables = table.catalog.backend.metadata_files().await?;
    match tables.iter().find(|(name, file)| *name != table.name && is_within(file, folder)) {
        Some((other, _)) => Err(Error::invalid(format!("table {other} lies in its folder {folder} too"))),
        None => Ok(()),
    }
}

/// A symbolic link gives a folder a second path.
async fn is_same_local_folder(left: &str, right: &str) -> bool {
    let real =
        async |folder| tokio::fs::canonicalize(normalize(folder).ok().filter(|it| it.starts_with('/'))?).await.ok();
    real(left).await.zip(real(right).await).is_some_and(|(left, right)| left == right)
}

struct Relocation<'a> {
    /// The read-only copy.
    table: &'a IcebergTable,
    /// The copy's own storage refuses writes.
    storage: &'a Storage,
    files: Uncommitted,
}

impl Relocation<'_> {
    /// Writes all that the new metadata names.
    async fn metadata(&self) -> Result<Metadata> {
        let mut metadata = self.with_moved_paths()?;
        let manifests = self.table.all_manifests().await?;
        let deletes = Arc::new(deletes::rewrite_all(self, &manifests).await?);
        let writes = manifests.iter().map(|manifest| self.rewrite_manifest(manifest, &deletes)).collect();
        let manifests = Arc::new(run_all(writes).await?.into_iter().collect());
        let writes = metadata.snapshots.iter().map(|snapshot| self.rewrite_list(snapshot, &manifests)).collect();
        metadata.snapshots = run_all(writes).await?;
        Ok(metadata)
    }

    /// The metadata with the new paths of all but its snapshots.
    fn with_moved_paths(&self) -> Result<Metadata> {
        let mut metadata = self.table.state.metadata().clone();
        metadata.location = self.table.state.version.folder.to_string();
        for key in FOLDER_PROPERTIES {
            if let Some(path) = metadata.properties.get_mut(key) {
                *path = self.moved(path).map_err(|error| error.context(format_args!("property '{key}'")))?;
            }
        }
        for file in metadata.statistics.iter_mut().chain(&mut metadata.partition_statistics) {
            if let Some(Value::String(path)) = file.get_mut("statistics-path") {
                *path = self.moved(path)?;
            }
        }
        // Commits delete what leaves the log, so it must not name a file that stayed behind.
        let moved = |entry: &MetadataLogEntry| {
            Some(MetadataLogEntry { metadata_file: self.moved(&entry.metadata_file).ok()?.into(), ..*entry })
        };
        metadata.metadata_log = metadata.metadata_log.iter().filter_map(moved).collect();
        Ok(metadata)
    }

    fn moved(&self, path: &str) -> Result<String> {
        self.table.state.storage().actual_location(path)
    }

    async fn rewrite_manifest(
        &self,
        listed: &ManifestFile,
        deletes: &Arc<NewDeleteFiles>,
    ) -> Result<(Arc<str>, (String, u64))> {
        let (state, deletes, description) = (self.table.state.clone(), deletes.clone(), listed.clone());
        let file = state.storage().read(&listed.path).await?;
        let rewrite = cpu::run(move || {
            let new = paths::replace_in_manifest(&file, &deletes, |path| state.storage().actual_location(path))?;
            // This also notices a file that was cut between two blocks.
            manifest::decode(&new, &description, state.spec(description.spec_id)?).map(|_| new)
        });
        let new = rewrite.await.map_err(|error| error.context(format_args!("manifest {}", listed.path)))?;
        let (path, size_bytes) = (self.new_file_beside(&listed.path, "", "-m0.avro")?, new.len() as u64);
        self.storage.write(&path, new).await?;
        Ok((listed.path.clone(), (path, size_bytes)))
    }

    async fn rewrite_list(&self, snapshot: &Snapshot, manifests: &Arc<NewManifests>) -> Result<Snapshot> {
        let (old_path, manifests) = (snapshot.manifest_list.as_deref().unwrap_or_default(), manifests.clone());
        let file = self.table.state.storage().read(old_path).await?;
        let new = cpu::run(move || paths::replace_in_list(&file, &manifests)).await;
        let new = new.map_err(|error| error.context(format_args!("manifest list {old_path}")))?;
        let path = self.new_file_beside(old_path, &format!("snap-{}-1-", snapshot.snapshot_id), ".avro")?;
        self.storage.write(&path, new).await?;
        snapshot.with_manifest_list(&path)
    }

    /// The path of a file that is about to be written, in the folder where `old_path` lies now.
    fn new_file_beside(&self, old_path: &str, prefix: &str, ending: &str) -> Result<String> {
        let path = format!("{}/{prefix}{}{ending}", parent(&self.moved(old_path)?), Uuid::new_v4());
        self.files.track(&path);
        Ok(path)
    }
}

/// After a failure no write starts, but those under way end, so that none outlives the clean-up.
async fn run_all<T>(writes: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    let (mut writes, mut done) = (writes.into_iter().peekable(), Vec::new());
    while writes.peek().is_some() {
        for outcome in futures::future::join_all(writes.by_ref().take(IO_CONCURRENCY)).await {
            done.push(outcome?);
        }
    }
    Ok(done)
}
