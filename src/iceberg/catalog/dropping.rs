//! Drops a table, and decides which of its files go with it. Another name, in any catalog, may still need them.

use std::collections::HashSet;
use std::sync::Arc;

use boathouse_base::error::{ErrorKind, Result};
use boathouse_storage::{is_within, normalize};
use boathouse_table::{History, TableName};
use futures::{StreamExt, TryStreamExt, stream};

use super::Shared;
use super::backend::{no_table, read_version};
use super::folders::{holds_other_table, is_other_tables_metadata};
use super::peers::registrations;
use crate::IO_CONCURRENCY;
use crate::state::{StateKind, TableState, Version};
use crate::table::IcebergTable;

/// What a table has in common with the others.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sharing {
    Nothing,
    Folder,
    /// It has a second name, or we cannot rule that out.
    Files,
}

impl Shared {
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
            // Its first name may be on a server that we do not know.
            Some(table) if !purge && registrations(&self.peers, &table.state.version).await?.contains(&self.name) => {
                Ok(Sharing::Files)
            }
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
    async fn neighbours(
        &self,
        name: &TableName,
        version: &Version,
        skips_forbidden: bool,
    ) -> Result<Vec<(TableName, String)>> {
        let mut neighbours = self.backend.all_metadata_files(skips_forbidden).await?;
        let folders = [version.folder.to_string(), version.metadata_folder()];
        let is_near = |(_, file): &(TableName, String)| folders.iter().any(|folder| is_within(file, folder));
        neighbours.retain(is_near);
        // Only one is the table itself. Another catalog in the same database may have the same name for it.
        if let Some(own) = neighbours.iter().position(|(other, _)| other == name) {
            neighbours.swap_remove(own);
        }
        neighbours.extend(self.metadata_files_of_peers(version).await?.into_iter().filter(is_near));
        Ok(neighbours)
    }

    /// The same table under its other names, as far as the catalog lets us see them.
    pub async fn other_names(self: &Arc<Self>, name: &TableName, version: &Version) -> Result<Vec<IcebergTable>> {
        // One table that we may not load must not stop the maintenance of all the others.
        let neighbours = self.neighbours(name, version, true).await;
        let neighbours = neighbours.map_err(|error| error.context("could not look for other names of the table"))?;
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
        let neighbours = self.neighbours(name, version, false).await?;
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
