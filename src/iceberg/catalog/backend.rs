//! What a SQL or REST catalog does for us.

use async_trait::async_trait;
use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use boathouse_storage::{Storage, is_within, normalize};
use boathouse_table::{Attempt, TableName, View};
use bytes::Bytes;
use futures::future::join_all;

use super::sql::SqlBackend;
use crate::parent;
use crate::spec::metadata::Metadata;
use crate::spec::update::Update;
use crate::spec::view::ViewMetadata;
use crate::state::Version;

#[async_trait]
pub trait Backend: ViewBackend + Send + Sync {
    fn as_sql(&self) -> Option<&SqlBackend> {
        None
    }

    async fn databases(&self) -> Result<Vec<String>>;

    async fn create_database(&self, name: &str) -> Result<()>;

    async fn drop_database(&self, name: &str) -> Result<()>;

    async fn tables(&self, database: &str) -> Result<Vec<String>>;

    /// Gives `known` back if it is still the table's current version.
    async fn load(&self, name: &TableName, known: Option<&Version>) -> Result<Option<Version>>;

    /// A storage that gets a table's keys from the catalog, if the catalog is one that can hand them out.
    fn vended_storage(&self, _name: &TableName, _location: &str) -> Option<Storage> {
        None
    }

    /// What a new table would be, with a location if it had none. Nothing is created, unless it has a placeholder.
    async fn draft(&self, name: &TableName, metadata: Metadata) -> Result<Version>;

    /// Waits for the placeholders that are being dropped.
    async fn wait_for_cleanup(&self) {}

    /// An error means that nothing was committed. Of the proposal's files, the caller removes those that are not needed.
    async fn commit(&self, name: &TableName, proposal: Proposal) -> Result<Outcome>;

    async fn commits_several(&self) -> Result<bool> {
        Ok(true)
    }

    /// Like [`Self::commit`], for all of several tables that exist, or for none. It gives no new version.
    async fn commit_all(&self, proposals: Vec<(TableName, Proposal)>) -> Result<Outcome>;

    async fn register(&self, name: &TableName, version: &Version) -> Result<()>;

    /// `purge` is passed on to a service that manages files itself.
    async fn unregister(&self, name: &TableName, purge: bool) -> Result<()>;

    /// Call this once a dropped table's files are deleted, which may have taken the reserve to do.
    async fn refill_reserve(&self) {}

    async fn rename(&self, from: &TableName, to: &TableName) -> Result<()>;

    /// The same for all catalogs in one SQL database.
    async fn database_id(&self) -> Option<String> {
        None
    }

    /// Every table's current metadata file, if that can be had cheaply.
    async fn metadata_files(&self) -> Result<Vec<(TableName, String)>>;

    /// Every table's current metadata file, whatever that takes. What we may not see is an error, or else left out.
    async fn all_metadata_files(&self, _skips_forbidden: bool) -> Result<Vec<(TableName, String)>> {
        self.metadata_files().await
    }
}

/// As in [`boathouse_table::Catalog`].
#[async_trait]
pub trait ViewBackend {
    async fn views(&self, database: &str) -> Result<Vec<String>>;
    async fn load_view(&self, name: &TableName) -> Result<Option<ViewMetadata>>;
    async fn create_view(&self, name: &TableName, view: View, replace: bool) -> Result<()>;
    async fn drop_view(&self, name: &TableName) -> Result<()>;
    async fn rename_view(&self, from: &TableName, to: &TableName) -> Result<()>;
}

/// Updates that hold only if the table is still as in `base`.
pub struct Proposal {
    pub base: Version,
    /// The table must not exist, and `base` is its draft.
    pub creates: bool,
    pub updates: Vec<Update>,
    /// To be written first. They are left to the backend, which can sync them together with a file of its own.
    pub files: Vec<(String, Bytes)>,
}

impl Proposal {
    pub fn new(base: &Version, updates: Vec<Update>) -> Self {
        Self { base: base.clone(), creates: false, updates, files: Vec::new() }
    }

    /// Every write has ended when this returns, also after a failure.
    pub async fn write_files(&self) -> Result<()> {
        for files in self.files.chunks(crate::IO_CONCURRENCY) {
            let writes = files.iter().map(|(location, bytes)| self.base.storage.write(location, bytes.clone()));
            join_all(writes).await.into_iter().collect::<Result<()>>()?;
        }
        Ok(())
    }
}

pub enum Outcome {
    /// With the new version, unless the reply that told it was unreadable.
    Committed(Option<Version>),
    Lost,
    Unknown(Error),
}

impl From<Outcome> for Attempt {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Committed(_) => Self::Committed,
            Outcome::Lost => Self::Lost,
            Outcome::Unknown(cause) => Self::Unknown(cause),
        }
    }
}

/// `None` if the file is missing. A table whose metadata does not lie where it says so is a copy, as is any with `moved`.
pub async fn read_version(storage: &Storage, file: &str, moved: bool) -> Result<Option<Version>> {
    let Some(bytes) = storage.read_if_exists(file).await? else { return Ok(None) };
    let metadata = cpu::run_if_large(bytes.len(), move || Metadata::parse(&bytes)).await;
    let version = Version::new(file, metadata.map_err(|error| error.context(format_args!("file {file}")))?, storage);
    if !moved && (is_within(file, &version.folder) || is_within(file, &version.metadata_folder())) {
        return Ok(Some(version));
    }
    version.copied_to(parent(parent(&normalize(file)?))).map(Some)
}

/// A dot separates the levels of a nested namespace.
pub fn levels(database: &str) -> Vec<&str> {
    database.split('.').collect()
}

pub fn no_table(name: &TableName) -> Error {
    Error::not_found(format!("table {name} does not exist"))
}

pub fn table_exists(name: &TableName) -> Error {
    Error::already_exists(format!("table {name} already exists"))
}

pub fn no_database(name: &str) -> Error {
    Error::not_found(format!("database {name} does not exist"))
}

pub fn database_exists(name: &str) -> Error {
    Error::already_exists(format!("database {name} already exists"))
}

pub fn database_not_empty(name: &str) -> Error {
    Error::invalid(format!("database {name} is not empty. Drop what it holds first, or use CASCADE."))
}
