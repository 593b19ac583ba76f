//! Keeps the paths that a client names inside the warehouse.
//!
//! Our readers open what a table's metadata names, and maintenance deletes it. So a path in a commit is as good as a
//! request to read or delete that file. Only an admin may name one outside the table's own folders.

use std::collections::HashSet;
use std::sync::Arc;

use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_storage::{is_within, really_outside};
use boathouse_table::TableName;
use futures::TryStreamExt;

use super::RestService;
use super::body::field;
use crate::path_segment;
use crate::properties::FOLDER_PROPERTIES;
use crate::scan::read_list;
use crate::spec::manifest_list::ManifestFile;
use crate::spec::metadata::Snapshot;
use crate::spec::update::Update;
use crate::state::Version;
use crate::table::IcebergTable;

pub struct Boundary {
    folders: Vec<String>,
    /// As an error calls it.
    name: &'static str,
}

impl RestService<'_> {
    fn warehouse(&self) -> Boundary {
        Boundary { folders: vec![self.sql.warehouse().into()], name: "the catalog's warehouse" }
    }

    fn is_admin(&self) -> bool {
        self.host.require_admin("").is_ok()
    }

    pub(super) async fn check_in_warehouse(&self, paths: &[&str]) -> Result<()> {
        self.warehouse().check(paths.iter().copied().map(String::from).collect()).await
    }

    /// The folders that a new table's properties name are the client's choice, and so do not count.
    pub(super) fn boundary(&self, table: &Version, is_new: bool) -> Boundary {
        if self.is_admin() {
            return self.warehouse();
        }
        let mut folders = vec![table.folder.to_string()];
        if !is_new {
            let others = [table.data_folder(), table.metadata_folder()].into_iter();
            folders.extend(others.filter(|it| !is_within(it, &table.folder) && is_within(it, self.sql.warehouse())));
        }
        Boundary { folders, name: "the table's folder" }
    }

    pub(super) async fn check_new_location(&self, name: &TableName, location: &str) -> Result<()> {
        let database = format!("{}/{}", self.sql.warehouse(), path_segment(&name.database));
        if is_within(&database, location) || is_within(location, &format!("{database}/.views")) {
            return Err(Error::invalid(format!("a table needs a folder of its own, which {location} is not")));
        }
        self.check_in_warehouse(&[location]).await?;
        if self.is_admin() {
            return Ok(());
        }
        // The usual refusal names the table, which may be in a database that the user cannot read.
        if self.shared.table_in(location).await?.is_some() {
            return Err(Error::invalid(format!("{location} is in another table's folder")));
        }
        Boundary { folders: vec![database], name: "the folder of the table's database" }
            .check(vec![location.into()])
            .await
    }
}

impl Boundary {
    async fn check(&self, paths: Vec<String>) -> Result<()> {
        really_outside(paths, self.folders.clone()).await?.first().map_or(Ok(()), |path| Err(self.refusal(path)))
    }

    fn refusal(&self, path: &str) -> Error {
        Error::permission_denied(format!("'{}' lies outside {}", path.escape_debug(), self.name))
    }

    pub async fn check_properties(&self, updates: &[Update]) -> Result<()> {
        for update in updates {
            if let Update::SetProperties { updates } = update {
                self.check(FOLDER_PROPERTIES.iter().filter_map(|key| updates.get(*key).cloned()).collect()).await?;
            }
        }
        Ok(())
    }

    /// `table` has had the updates applied.
    pub async fn check_files(&self, table: &IcebergTable, updates: &[Update]) -> Result<()> {
        let added = updates.iter().filter_map(|update| match update {
            Update::AddSnapshot { snapshot } => Some(snapshot.snapshot_id),
            _ => None,
        });
        let mut unchecked: HashSet<i64> = added.collect();
        for update in updates {
            match update {
                Update::AddSnapshot { snapshot } => {
                    self.check_snapshot(table, snapshot, &unchecked).await?;
                    unchecked.remove(&snapshot.snapshot_id);
                }
                Update::SetStatistics { statistics: file }
                | Update::SetPartitionStatistics { partition_statistics: file } => {
                    self.check(vec![field(file, "statistics-path")?]).await?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub async fn check_all_files(&self, table: &IcebergTable) -> Result<()> {
        let metadata = table.state.metadata();
        let snapshots = metadata.snapshots.iter().map(|snapshot| Update::AddSnapshot { snapshot: snapshot.clone() });
        let statistics = metadata.statistics.iter().chain(&metadata.partition_statistics);
        let statistics = statistics.map(|file| Update::SetStatistics { statistics: file.clone() });
        let updates: Vec<_> = snapshots.chain(statistics).collect();
        self.check_files(table, &updates).await
    }

    /// What its parent has is the table's already, wherever it lies, unless that is among the `unchecked` snapshots.
    async fn check_snapshot(&self, table: &IcebergTable, snapshot: &Snapshot, unchecked: &HashSet<i64>) -> Result<()> {
        let (storage, metadata) = (table.state.storage(), table.state.metadata());
        self.check(Vec::from_iter(snapshot.manifest_list.clone())).await?;
        let parent = snapshot.parent_snapshot_id;
        if parent.is_some_and(|id| unchecked.contains(&id)) {
            return Err(Error::invalid(format!("snapshot {} comes before its parent", snapshot.snapshot_id)));
        }
        let inherited = match parent.and_then(|id| metadata.snapshot(id)) {
            Some(parent) => read_list(storage, metadata, parent).await?,
            None => Vec::new(),
        };
        let known: HashSet<Arc<str>> = inherited.iter().map(|manifest| manifest.path.clone()).collect();
        let mut new: Vec<ManifestFile> = read_list(storage, metadata, snapshot).await.map_err(clients_fault)?;
        new.retain(|manifest| !known.contains(&manifest.path));
        self.check(new.iter().map(|manifest| manifest.path.to_string()).collect()).await?;

        let (mut batches, mut outside) = (table.entries(new), HashSet::new());
        while let Some(entries) = batches.try_next().await.map_err(clients_fault)? {
            let paths = entries.iter().map(|entry| entry.file.path.clone()).collect();
            outside.extend(really_outside(paths, self.folders.clone()).await?);
        }
        let mut batches = table.entries(inherited);
        while !outside.is_empty()
            && let Some(entries) = batches.try_next().await?
        {
            entries.iter().for_each(|entry| _ = outside.remove(&entry.file.path));
        }
        outside.iter().min().map_or(Ok(()), |path| Err(self.refusal(path)))
    }
}

/// A file that the client names and we cannot read is a bad request, not damage to a table.
pub fn clients_fault(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Corrupt | ErrorKind::NotFound => error.with_kind(ErrorKind::Invalid),
        _ => error,
    }
}
