//! Keeps each table in a folder of its own.

use std::collections::HashSet;

use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use boathouse_storage::{Entry, Storage, collapse, is_within, normalize};
use boathouse_table::{Change, TableName};
use uuid::Uuid;

use super::Shared;
use super::backend::table_exists;
use crate::parent;
use crate::spec::metadata::Metadata;
use crate::state::Version;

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

pub(super) async fn holds_other_table(ours: &Version, files: &[Entry]) -> Result<bool> {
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
}
