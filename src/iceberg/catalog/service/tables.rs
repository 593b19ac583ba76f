//! Loads, commits to, registers and drops the tables that exist.

use std::collections::HashSet;
use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_storage::normalize;
use boathouse_table::{Catalog, TableName};
use serde_json::Value;

use super::body::{self, field, optional};
use super::updates::translate;
use super::{MAX_ATTEMPTS, Reply, RestService, loaded, new_name, requirements, stale};
use crate::catalog::IcebergCatalog;
use crate::catalog::backend::{Backend, Outcome, Proposal, no_table, read_version};
use crate::scan::read_list;
use crate::spec::update::Update;
use crate::state::{StateKind, TableState, Version};
use crate::table::IcebergTable;

struct Commit {
    name: TableName,
    required: Vec<Value>,
    requested: Vec<Value>,
}

impl Commit {
    fn parse(name: TableName, request: &Value) -> Result<Self> {
        Ok(Self { name, required: field(request, "requirements")?, requested: field(request, "updates")? })
    }

    fn creates(&self) -> bool {
        self.required.iter().any(|requirement| requirement["type"] == requirements::CREATE)
    }
}

impl RestService<'_> {
    pub(super) async fn current_file(&self, name: &TableName) -> Result<String> {
        Ok(self.sql.rows().await?.pointer(name).await?.ok_or_else(|| no_table(name))?.file)
    }

    pub(super) fn open(&self, name: &TableName, version: Version) -> Result<IcebergTable> {
        Ok(self.shared.table(name, Arc::new(TableState::new(version, StateKind::Current)?)))
    }

    async fn current(&self, name: &TableName) -> Result<Version> {
        let of_table = |error: Error| error.context(format_args!("table {name}"));
        self.check_in_warehouse(&[&self.current_file(name).await?]).await.map_err(of_table)?;
        let version = self.shared.load(name).await?.ok_or_else(|| no_table(name))?.state.version.clone();
        if version.is_copy {
            return Err(of_table(Error::unsupported(
                "its files name each other by their old paths. Call sys.relocate first.",
            )));
        }
        self.check_in_warehouse(&[&version.folder, &version.metadata_folder()]).await.map_err(of_table)?;
        Ok(version)
    }

    /// DuckDB makes no folders on a local disk. If this fails, so does its write, with the cause.
    pub(super) async fn prepare_folders(&self, table: &Version) {
        for folder in [table.data_folder(), table.metadata_folder()] {
            if normalize(&folder).is_ok_and(|it| it.starts_with('/'))
                && self.check_in_warehouse(&[&folder]).await.is_ok()
            {
                table.storage.create_folder(&folder).await.ok();
            }
        }
    }

    pub(super) async fn load_table(&self, name: &TableName) -> Result<Reply> {
        let version = self.current(name).await?;
        if self.host.require_writer(&name.database).is_ok() {
            self.prepare_folders(&version).await;
        }
        loaded(&version.file, &*version.metadata)
    }

    async fn propose(&self, commit: &Commit) -> Result<Proposal> {
        let base = self.current(&commit.name).await?;
        commit.required.iter().try_for_each(|requirement| requirements::check(requirement, &base.metadata))?;
        let next = translate(&base.metadata, &commit.requested)?;
        let boundary = self.boundary(&base, false);
        boundary.check_properties(&next.updates).await?;
        let table = self.open(&commit.name, Version::new("", next.table, &base.storage))?;
        boundary.check_files(&table, &next.updates).await?;
        if next.updates.iter().any(|update| matches!(update, Update::RemovePartitionSpecs { .. })) {
            check_has_its_specs(&table).await?;
        }
        Ok(Proposal::new(&base, next.updates))
    }

    pub(super) async fn update_table(&self, name: &TableName, request: &Value) -> Result<Reply> {
        let commit = Commit::parse(name.clone(), request)?;
        if commit.creates() {
            return self.commit_staged_table(name, &commit.required, &commit.requested).await;
        }
        for _ in 0..MAX_ATTEMPTS {
            let proposal = self.propose(&commit).await?;
            if proposal.updates.is_empty() {
                return loaded(&proposal.base.file, &*proposal.base.metadata);
            }
            match self.sql.commit(name, proposal).await? {
                Outcome::Committed(Some(version)) => return loaded(&version.file, &*version.metadata),
                Outcome::Committed(None) => return Err(Error::internal("a SQL catalog gave no version")),
                Outcome::Lost => {}
                Outcome::Unknown(cause) => return Err(cause),
            }
        }
        Err(stale(format!("table {name} keeps being changed by someone else")))
    }

    pub(super) async fn update_tables(&self, request: &Value) -> Result<Reply> {
        let (mut commits, mut names) = (Vec::new(), HashSet::new());
        for change in field::<Vec<Value>>(request, "table-changes")? {
            let name = body::identifier(&change, "identifier")?;
            self.host.require_writer(&name.database)?;
            let commit = Commit::parse(name.clone(), &change)?;
            if !names.insert(name) {
                return Err(Error::invalid(format!("table {} is in the commit twice", commit.name)));
            }
            commits.push(commit);
        }
        match commits.as_slice() {
            [] => return Ok(None),
            [only] if only.creates() => {
                return self.commit_staged_table(&only.name, &only.required, &only.requested).await.and(Ok(None));
            }
            all if all.iter().any(Commit::creates) => {
                return Err(Error::unsupported("a commit of several tables cannot create one"));
            }
            _ => {}
        }
        for _ in 0..MAX_ATTEMPTS {
            let mut proposals = Vec::new();
            for commit in &commits {
                proposals.push((commit.name.clone(), self.propose(commit).await?));
            }
            match self.sql.commit_all(proposals).await? {
                Outcome::Committed(_) => return Ok(None),
                Outcome::Lost => {}
                Outcome::Unknown(cause) => return Err(cause),
            }
        }
        Err(stale("the tables keep being changed by someone else"))
    }

    pub(super) async fn register_table(&self, database: &str, request: &Value) -> Result<Reply> {
        // The file may be that of a table in a database which the user may not read.
        self.host.require_admin("registering a table")?;
        let (name, file) = (new_name(database, request)?, field::<String>(request, "metadata-location")?);
        if optional(request, "overwrite")? {
            return Err(Error::unsupported("'overwrite' is not supported. Drop the table first."));
        }
        self.check_in_warehouse(&[&file]).await?;
        let version = read_version(&self.shared.storage, &file, false).await.map_err(super::boundary::clients_fault)?;
        let version = version.ok_or_else(|| Error::invalid(format!("there is no file {file}")))?;
        self.check_in_warehouse(&[&version.metadata.location, &version.metadata_folder(), &version.data_folder()])
            .await?;
        self.boundary(&version, true).check_all_files(&self.open(&name, version.clone())?).await?;
        IcebergCatalog(self.shared.clone()).register_table(&name, &file, false).await?;
        self.load_table(&name).await
    }

    pub(super) async fn drop_table(&self, name: &TableName, purge: Option<&str>) -> Result<Reply> {
        let purge = purge.map_or(Ok(false), |text| text.to_lowercase().parse());
        if purge.map_err(|_| Error::invalid("'purgeRequested' must be true or false"))? {
            self.current(name).await?;
            // A plain drop deletes the table's folder. Our PURGE would also delete listed files outside it.
            self.shared.drop_table(name, false).await?;
        } else {
            self.sql.unregister(name, false).await?;
            self.shared.caches.states.remove(name);
        }
        Ok(None)
    }
}

async fn check_has_its_specs(table: &IcebergTable) -> Result<()> {
    let metadata = table.state.metadata();
    for snapshot in &metadata.snapshots {
        let listed = read_list(table.state.storage(), metadata, snapshot).await?;
        if let Some(manifest) = listed.iter().find(|manifest| table.state.spec(manifest.spec_id).is_err()) {
            return Err(stale(format!("a snapshot still has files of partition spec {}", manifest.spec_id)));
        }
    }
    Ok(())
}
