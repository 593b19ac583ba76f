//! Keeps each table in a folder of its own, and decides which files go when a table is dropped.

use std::collections::HashSet;
use std::sync::Arc;

use boathouse_base::cpu;
use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_storage::{Entry, is_within, normalize};
use boathouse_table::{Change, History, TableName};
use futures::{StreamExt, TryStreamExt, stream};
use uuid::Uuid;

use super::Shared;
use super::backend::{no_table, table_exists};
use crate::IO_CONCURRENCY;
use crate::spec::metadata::Metadata;
use crate::state::Version;
use crate::table::IcebergTable;

pub(super) fn parent(location: &str) -> &str {
    location.rsplit_once('/').map_or("", |(parent, _)| parent)
}

/// Whether a file of this name marks a table: Iceberg's metadata, or the first schema of a table in another format.
pub fn is_metadata_file(location: &str) -> bool {
    [".metadata.json", ".metadata.json.gz", "/schema/schema-0"].iter().any(|ending| location.ends_with(ending))
}

/// For the normalized location of a metadata file. One that cannot be understood counts as another table's.
pub async fn is_other_tables_metadata(ours: &Version, location: &str) -> Result<bool> {
    let is_in = |folder: String| ours.storage.actual_location(&folder).is_ok_and(|folder| folder == parent(location));
    if !is_in(ours.metadata_folder()) && !is_in(format!("{}/metadata", ours.folder)) {
        return Ok(true);
    }
    let name = &location[parent(location).len()..];
    let logged = ours.metadata.metadata_log.iter().map(|entry| &entry.metadata_file);
    if logged.chain([&ours.file]).any(|file| file.ends_with(name)) {
        return Ok(false);
    }
    let Some(bytes) = ours.storage.read_if_exists(location).await? else { return Ok(false) };
    let theirs = cpu::run_if_large(bytes.len(), move || Ok(Metadata::parse(&bytes).ok())).await?;
    Ok(theirs.is_none_or(|theirs| theirs.table_uuid != ours.metadata.table_uuid))
}

async fn holds_other_table(ours: &Version, files: &[Entry]) -> Result<bool> {
    for file in files.iter().filter(|file| is_metadata_file(&file.location)) {
        if is_other_tables_metadata(ours, &file.location).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Shared {
    /// A renamed table keeps its folder, so a new table of the old name gets a suffix.
    pub(super) async fn draft_in_free_folder(&self, name: &TableName, mut metadata: Metadata) -> Result<Metadata> {
        let is_chosen = !metadata.location.is_empty();
        if is_chosen {
            let folder = &normalize(&metadata.location)?;
            let refuse = |cause: String| Err(Error::invalid(format!("a table cannot be created in {folder}: {cause}")));
            if self.warehouse.as_ref().is_some_and(|warehouse| is_within(warehouse, folder)) {
                return refuse("it holds the catalog's warehouse".into());
            } else if let Some(other) = self.table_in(folder).await? {
                return refuse(format!("it would share its folder with table {other}"));
            } else if self.holds_table(folder).await? {
                return refuse("another table lies there. To use that one, call register_table.".into());
            }
        }
        let draft = self.backend.draft(name, metadata.clone()).await?;
        if is_chosen || !self.holds_table(&draft.location).await? {
            return Ok(draft);
        }
        metadata.location = format!("{}-{:08x}", draft.location, Uuid::new_v4().as_fields().0);
        self.backend.draft(name, metadata).await
    }

    async fn holds_table(&self, folder: &str) -> Result<bool> {
        // The first look spares listing the data of a large table.
        for folder in [&format!("{folder}/metadata"), folder] {
            if self.storage.list(folder).await?.iter().any(|file| is_metadata_file(&file.location)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A table of this catalog whose folder is `folder` or holds it.
    pub(super) async fn table_in(&self, folder: &str) -> Result<Option<TableName>> {
        let holds = |file: &str| parent(file).strip_suffix("/metadata").is_some_and(|table| is_within(folder, table));
        Ok(self.backend.metadata_files().await?.into_iter().find(|(_, file)| holds(file)).map(|(name, _)| name))
    }

    /// While a new table's rows were written, another may have taken its folder, and even been dropped with it.
    pub async fn check_folder_still_free(&self, name: &TableName, draft: &Version, change: &Change) -> Result<()> {
        let files = self.storage.list(&draft.folder).await?;
        if holds_other_table(draft, &files).await? {
            return Err(table_exists(name));
        }
        let present: HashSet<_> = files.iter().map(|file| &file.location).collect();
        for file in change.added.iter().filter(|file| is_within(&file.location, &draft.folder)) {
            if !present.contains(&normalize(&file.location)?) {
                return Err(Error::conflict(format!(
                    "the folder of {name} was emptied meanwhile. Nothing was written."
                )));
            }
        }
        Ok(())
    }

    pub(super) async fn drop_table(self: &Arc<Self>, name: &TableName, purge: bool) -> Result<()> {
        // A table that we cannot read can still be dropped, but we cannot tell which files are its own.
        let table = match self.load(name).await {
            Ok(table) => Some(table.ok_or_else(|| no_table(name))?),
            Err(error) if matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::Unsupported) => None,
            Err(error) => return Err(error),
        };
        let table = table.filter(|table| table.state.options().may_delete_files().unwrap_or(false));
        self.backend.unregister(name, purge && table.is_some()).await?;
        self.caches.states.remove(name);
        if let Some(table) = table
            && let Err(error) = self.delete_files(&table, purge).await
        {
            tracing::warn!(table = %name, %error, "the table was dropped, but not all of its files were deleted");
        }
        Ok(())
    }

    async fn delete_files(&self, table: &IcebergTable, purge: bool) -> Result<()> {
        let version = &table.state.version;
        let folder = &*version.folder;
        let is_inside = |warehouse: &String| is_within(folder, warehouse) && !is_within(warehouse, folder);
        let in_warehouse = self.warehouse.as_ref().is_some_and(is_inside);
        if !in_warehouse && (!purge || version.is_copy) {
            return Ok(());
        }
        let mut neighbours = self.backend.metadata_files().await?;
        neighbours.retain(|(_, file)| is_within(file, folder));
        for (_, file) in &neighbours {
            // The same table under another name needs the same files.
            if !is_other_tables_metadata(version, &normalize(file)?).await? {
                return Ok(());
            }
        }

        let listed = self.storage.list(folder).await?;
        let takes_folder = in_warehouse && neighbours.is_empty() && !holds_other_table(version, &listed).await?;
        if purge || !takes_folder {
            let mut files = HashSet::new();
            let mut choose = |file: String| {
                let is_deleted = if is_within(&file, folder) { !takes_folder } else { purge };
                files.extend(is_deleted.then_some(file));
            };
            match table.visit_files(&mut choose).await {
                Err(_) if takes_folder => files.clear(),
                outcome => outcome?,
            }
            let deletions: Vec<_> = files.iter().map(|file| self.storage.delete(file)).collect();
            stream::iter(deletions).buffer_unordered(IO_CONCURRENCY).try_collect::<()>().await?;
        }
        if takes_folder || self.storage.list(folder).await?.is_empty() {
            self.storage.delete_folder(folder).await?;
        }
        Ok(())
    }
}
