//! Keeps each table in a folder of its own, and decides which files go when a table is dropped.

use std::collections::HashSet;
use std::sync::Arc;

use boathouse_base::cpu;
use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_storage::{Entry, Storage, collapse, is_within, normalize};
use boathouse_table::{Change, History, TableName};
use futures::{StreamExt, TryStreamExt, stream};
use uuid::Uuid;

use super::Shared;
use super::backend::{no_table, read_version, table_exists};
use crate::spec::metadata::Metadata;
use crate::state::{StateKind, TableState, Version};
use crate::table::IcebergTable;
use crate::{IO_CONCURRENCY, parent};

/// Whether a file of this name marks a table: Iceberg's metadata, or the first schema of a table in another format.
pub fn is_metadata_file(location: &str) -> bool {
    [".metadata.json", ".metadata.json.gz", "/schema/schema-0"].iter().any(|ending| location.ends_with(ending))
}

/// For the normalized location of a metadata file. One that cannot be understood counts as another table's.
pub async fn is_other_tables_metadata(ours: &Version, location: &str) -> Result<bool> {
    let its_folder = collapse(parent(location))?;
    let is_in = |folder: String| {
        ours.storage.actual_location(&folder).and_then(|folder| collapse(&folder)).is_ok_and(|it| it == its_folder)
    };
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

/// Whether there is a metadata file other than `own_file`.
async fn holds_table(storage: &Storage, folder: &str, own_file: &str) -> Result<bool> {
    let is_other = |file: &Entry| is_metadata_file(&file.location) && !is_within(&file.location, own_file);
    // The first look spares listing the data of a large table.
    for folder in [&format!("{folder}/metadata"), folder] {
        if storage.list(folder).await?.iter().any(is_other) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// What a table has in common with the catalog's others.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sharing {
    Nothing,
    Folder,
    /// It has a second name, or nothing tells.
    Files,
}

impl Shared {
    /// A renamed table keeps its folder, so a new table of the old name gets a suffix.
    pub(super) async fn draft_in_free_folder(&self, name: &TableName, mut metadata: Metadata) -> Result<Version> {
        let is_chosen = !metadata.location.is_empty();
        let refuse =
            |folder: &str, cause: &str| Error::invalid(format!("a table cannot be created in {folder}: {cause}"));
        let taken = |folder: &str| refuse(folder, "another table lies there. To use that one, call register_table.");
        let mut is_checked = false;
        if is_chosen {
            let folder = &normalize(&metadata.location)?;
            if self.warehouse.as_ref().is_some_and(|warehouse| is_within(warehouse, folder)) {
                return Err(refuse(folder, "it holds the catalog's warehouse"));
            } else if let Some(other) = self.table_in(folder).await? {
                return Err(refuse(folder, &format!("it would share its folder with table {other}")));
            }
            // If this fails, the keys to the folder may yet come with the draft.
            match holds_table(&self.storage, folder, "").await {
                Ok(true) => return Err(taken(folder)),
                looked => is_checked = looked.is_ok(),
            }
        }
        let draft = self.backend.draft(name, metadata.clone()).await?;
        // A service that has created the table has settled its place, and may allow no listing there.
        let is_settled = is_checked || (!is_chosen && draft.placeholder.is_some());
        if is_settled || !holds_table(&draft.storage, &draft.folder, &draft.file).await? {
            return Ok(draft);
        } else if is_chosen {
            return Err(taken(&draft.folder));
        }
        metadata.location = format!("{}-{:08x}", draft.folder, Uuid::new_v4().as_fields().0);
        self.backend.draft(name, metadata).await
    }

    /// A table of this catalog whose folder is `folder` or holds it.
    pub(super) async fn table_in(&self, folder: &str) -> Result<Option<TableName>> {
        let holds = |file: &str| parent(file).strip_suffix("/metadata").is_some_and(|table| is_within(folder, table));
        Ok(self.backend.metadata_files().await?.into_iter().find(|(_, file)| holds(file)).map(|(name, _)| name))
    }

    /// While a new table's rows were written, another may have taken its folder, and even been dropped with it.
    pub async fn check_folder_still_free(&self, name: &TableName, draft: &Version, change: &Change) -> Result<()> {
        if draft.placeholder.is_some() {
            return Ok(());
        }
        let files = draft.storage.list(&draft.folder).await?;
        if holds_other_table(draft, &files).await? {
            return Err(table_exists(name));
        }
        let present: HashSet<_> = files.iter().map(|file| &file.location).collect();
        for file in change.added.iter().filter(|file| is_within(&file.location, &draft.folder)) {
            // A store that merges repeated slashes lists such a file under another name, or not at all.
            if !present.contains(&normalize(&file.location)?) && draft.storage.stat(&file.location).await?.is_none() {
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
        let table = table.filter(|table| {
            let version = &table.state.version;
            version.options().may_delete_files().unwrap_or(false)
                && (self.is_in_warehouse(version) || (purge && !version.is_copy))
        });
        let sharing = match &table {
            Some(table) => self.sharing(name, &table.state.version).await,
            None => Ok(Sharing::Files),
        };
        let sharing = match sharing {
            Ok(sharing) => sharing,
            Err(error) if purge => {
                return Err(error.context(format_args!(
                    "{name} was not dropped, since another table may need its files. Drop it without PURGE to keep them"
                )));
            }
            Err(error) => {
                tracing::warn!(table = %name, error = boathouse_base::status::loggable(&error), "a dropped table's files stay, since another may need them");
                Sharing::Files
            }
        };
        // A service that purges may take the whole folder.
        self.backend.unregister(name, purge && sharing == Sharing::Nothing).await?;
        self.caches.states.remove(name);
        if let Some(table) = table.filter(|_| sharing != Sharing::Files)
            && let Err(error) = self.delete_files(&table, purge, sharing).await
        {
            tracing::warn!(table = %name, error = boathouse_base::status::loggable(&error), "the table was dropped, but not all of its files were deleted");
        }
        self.backend.refill_reserve().await;
        Ok(())
    }

    fn is_in_warehouse(&self, version: &Version) -> bool {
        let holds =
            |warehouse: &String| is_within(&version.folder, warehouse) && !is_within(warehouse, &version.folder);
        self.warehouse.as_ref().is_some_and(holds)
    }

    /// The other tables whose current metadata file lies among this one's files.
    async fn neighbours(&self, name: &TableName, version: &Version) -> Result<Vec<(TableName, String)>> {
        let mut neighbours = self.backend.all_metadata_files().await?;
        let folders = [version.folder.to_string(), version.metadata_folder()];
        neighbours.retain(|(_, file)| folders.iter().any(|folder| is_within(file, folder)));
        // Only one is the table itself. Another catalog in the same database may have the same name for it.
        if let Some(own) = neighbours.iter().position(|(other, _)| other == name) {
            neighbours.swap_remove(own);
        }
        Ok(neighbours)
    }

    /// The same table under its other names, as far as the catalog lets us see them.
    pub async fn other_names(self: &Arc<Self>, name: &TableName, version: &Version) -> Result<Vec<IcebergTable>> {
        let neighbours = self.neighbours(name, version).await.unwrap_or_else(|error| {
            // One table that we may not load must not stop the maintenance of all the others.
            tracing::warn!(table = %name, error = boathouse_base::status::loggable(&error), "could not look for other names of the table");
            Vec::new()
        });
        let mut tables = Vec::new();
        for (other, file) in neighbours {
            if !is_other_tables_metadata(version, &normalize(&file)?).await?
                && let Some(theirs) = read_version(&version.storage, &file, false).await?
            {
                tables.push(self.table(&other, Arc::new(TableState::new(theirs, StateKind::Current)?)));
            }
        }
        Ok(tables)
    }

    async fn sharing(&self, name: &TableName, version: &Version) -> Result<Sharing> {
        let neighbours = self.neighbours(name, version).await?;
        for (_, file) in &neighbours {
            if !is_other_tables_metadata(version, &normalize(file)?).await? {
                return Ok(Sharing::Files);
            }
        }
        let is_in_folder = neighbours.iter().any(|(_, file)| is_within(file, &version.folder));
        Ok(if is_in_folder { Sharing::Folder } else { Sharing::Nothing })
    }

    async fn delete_files(&self, table: &IcebergTable, purge: bool, sharing: Sharing) -> Result<()> {
        let version = &table.state.version;
        let folder = &*version.folder;
        // A copy's own storage is read-only.
        let storage = if version.is_copy { &self.storage } else { &version.storage };
        let listed = storage.list(folder).await?;
        let takes_folder = self.is_in_warehouse(version)
            && sharing == Sharing::Nothing
            && !holds_other_table(version, &listed).await?;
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
            let deletions: Vec<_> = files.iter().map(|file| storage.delete(file)).collect();
            stream::iter(deletions).buffer_unordered(IO_CONCURRENCY).try_collect::<()>().await?;
        }
        if takes_folder || storage.list(folder).await?.is_empty() {
            storage.delete_folder(folder).await?;
        }
        Ok(())
    }
}
