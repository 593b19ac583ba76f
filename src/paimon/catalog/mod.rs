//! The file-system catalog: a database is the folder `NAME.db`, and a table a folder in it.

pub mod caches;
pub mod folder;
pub mod latest;
pub mod state;
mod views;

use std::sync::Arc;

use async_trait::async_trait;
use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_storage::Storage;
use boathouse_table::{Catalog, TableDefinition, TableName, TableRef, View};
use futures::{StreamExt, TryStreamExt, stream};

use self::caches::Caches;
use self::folder::{Folder, READ_CONCURRENCY};
use self::state::TableState;
use crate::define::create::{first_schema, inherit_protection};
use crate::table::{PaimonTable, StateKind, already_exists};

const DATABASE_SUFFIX: &str = ".db";

/// What file systems allow, less room for a prefix or a suffix.
const MAX_NAME_BYTES: usize = 250;

/// Whether a name makes exactly one step in a path. Those that start with a dot are kept for tables being dropped.
pub fn is_valid_name(name: &str) -> bool {
    let is_unfit = |c: char| c == '/' || c == '\\' || c.is_control();
    !name.trim().is_empty() && name.len() <= MAX_NAME_BYTES && !name.starts_with('.') && !name.contains(is_unfit)
}

pub fn check_name(kind: &str, name: &str) -> Result<()> {
    if is_valid_name(name) && !(kind == "table" && name.contains('$')) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "'{}' cannot name a Paimon {kind}. A name has 1 to {MAX_NAME_BYTES} bytes, does not start with a dot, and \
         holds no slash, backslash or control character, and for a table no '$'.",
        name.escape_debug()
    )))
}

pub struct FileSystemCatalog {
    warehouse: String,
    storage: Storage,
    caches: Arc<Caches>,
}

impl FileSystemCatalog {
    pub fn new(warehouse: String, storage: Storage) -> Self {
        Self { warehouse, storage, caches: Arc::new(Caches::new()) }
    }

    fn database_location(&self, name: &str) -> Result<String> {
        check_name("database", name)?;
        Ok(format!("{}/{name}{DATABASE_SUFFIX}", self.warehouse))
    }

    fn folder(&self, name: &TableName) -> Result<Folder> {
        check_name("table", &name.table)?;
        let location = format!("{}/{}", self.database_location(&name.database)?, name.table);
        Ok(Folder { location, storage: self.storage.clone(), caches: self.caches.clone() })
    }

    async fn has_database(&self, name: &str) -> Result<bool> {
        Ok(self.databases().await?.iter().any(|database| database == name))
    }

    async fn check_database(&self, name: &str) -> Result<()> {
        let missing = || Error::not_found(format!("database {name} does not exist"));
        self.has_database(name).await?.then_some(()).ok_or_else(missing)
    }

    /// A folder with only data files belongs to a table that is staged, or never came to be.
    async fn has_table(&self, name: &TableName) -> Result<bool> {
        let Ok(folder) = self.folder(name) else { return Ok(false) };
        Ok(folder.exists(&folder.schema_path(0)).await?
            || folder.exists(&folder.snapshot_path(1)).await?
            || !folder.list_ids("schema").await?.is_empty())
    }

    async fn existing_folder(&self, name: &TableName) -> Result<Folder> {
        if !self.has_table(name).await? {
            return Err(Error::not_found(format!("table {name} does not exist")));
        }
        self.folder(name)
    }
}

#[async_trait]
impl Catalog for FileSystemCatalog {
    fn format(&self) -> &'static str {
        "paimon"
    }

    async fn databases(&self) -> Result<Vec<String>> {
        let folders = self.storage.list_folders(&self.warehouse).await?;
        let names = folders.iter().filter_map(|folder| folder.strip_suffix(DATABASE_SUFFIX));
        Ok(names.filter(|name| is_valid_name(name)).map(String::from).collect())
    }

    async fn create_database(&self, name: &str) -> Result<()> {
        let location = self.database_location(name)?;
        if self.has_database(name).await? {
            return Err(Error::already_exists(format!("database {name} already exists")));
        }
        self.storage.create_folder(&location).await
    }

    async fn drop_database(&self, name: &str) -> Result<()> {
        if !self.tables(name).await?.is_empty() || !self.views(name).await?.is_empty() {
            return Err(Error::invalid(format!("database {name} is not empty. Drop its tables, or add CASCADE.")));
        }
        self.storage.delete_folder(&self.database_location(name)?).await
    }

    async fn tables(&self, database: &str) -> Result<Vec<String>> {
        self.check_database(database).await?;
        let folders = self.storage.list_folders(&self.database_location(database)?).await?;
        let checks = stream::iter(folders).map(|table| async move {
            let name = TableName { database: database.to_owned(), table };
            Ok::<_, Error>(self.has_table(&name).await?.then_some(name.table))
        });
        let tables: Vec<_> = checks.buffered(READ_CONCURRENCY).try_collect().await?;
        Ok(tables.into_iter().flatten().collect())
    }

    async fn load(&self, name: &TableName) -> Result<Option<TableRef>> {
        let Ok(folder) = self.folder(name) else { return Ok(None) };
        PaimonTable::load(name, folder).await.map_err(|error| error.context(format!("table {name}")))
    }

    async fn stage(&self, name: &TableName, mut definition: TableDefinition, replace: bool) -> Result<TableRef> {
        let folder = self.folder(name)?;
        if replace && let Some(old) = folder.latest().await? {
            inherit_protection(&mut definition, &old.schema.options)?;
        }
        let schema = first_schema(definition)?;
        self.check_database(&name.database).await?;
        if !replace && self.has_table(name).await? {
            return Err(already_exists(name));
        }
        self.storage.check_creates_exclusively(&folder.location).await?;
        let state = TableState::new(schema.file.table_id().unwrap_or_default().into(), schema, None);
        Ok(Arc::new(PaimonTable { name: name.clone(), folder, state, kind: StateKind::Staged { replaces: replace } }))
    }

    fn import(&self, name: &TableName, state: &[u8]) -> Result<TableRef> {
        let (folder, state) = (self.folder(name)?, TableState::import(state)?);
        Ok(Arc::new(PaimonTable { name: name.clone(), folder, state, kind: StateKind::Current }))
    }

    async fn views(&self, database: &str) -> Result<Vec<String>> {
        self.list_views(database).await
    }

    async fn load_view(&self, name: &TableName) -> Result<Option<View>> {
        self.read_view(name).await
    }

    async fn create_view(&self, name: &TableName, view: View, replace: bool) -> Result<()> {
        self.write_view(name, &view, replace).await
    }

    async fn drop_view(&self, name: &TableName) -> Result<()> {
        self.storage.delete(&self.view_location(name)?).await
    }

    /// If it is cut short, the view has both names.
    async fn rename_view(&self, from: &TableName, to: &TableName) -> Result<()> {
        let view = self.read_view(from).await?.ok_or_else(|| boathouse_table::no_view(from))?;
        self.write_view(to, &view, false).await?;
        self.drop_view(from).await
    }

    /// A table is its folder, so its files always go with it.
    async fn drop_table(&self, name: &TableName, _purge: bool) -> Result<()> {
        let folder = self.existing_folder(name).await?;
        let is_protected = |state: Arc<TableState>| state.schema.options.word("gc.enabled", "true") == "false";
        if folder.latest().await.ok().flatten().is_some_and(is_protected) {
            return Err(Error::invalid(format!(
                "table {name} has 'gc.enabled' = 'false', and a Paimon table cannot be dropped without its files. \
                 Unset that property first."
            )));
        }
        self.caches.last_seen.remove(&folder.location);
        let hidden = format!("{}/.dropped-{}", self.database_location(&name.database)?, uuid::Uuid::new_v4());
        match self.storage.rename_folder(&folder.location, &hidden).await {
            Ok(()) => return self.storage.delete_folder(&hidden).await,
            // S3 cannot rename, and a full disk may have no room for the new name.
            Err(error) if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Exhausted) => {}
            Err(error) => return Err(error),
        }
        // In this order, a drop that is cut short leaves a whole table, an empty one, or none.
        self.storage.delete(&folder.path(folder::LATEST_HINT)).await?;
        for id in folder.list_ids("snapshot").await? {
            self.storage.delete(&folder.snapshot_path(id)).await?;
        }
        for part in ["tag", "branch", "consumer", "schema"] {
            self.storage.delete_folder(&folder.path(part)).await?;
        }
        self.storage.delete_folder(&folder.location).await
    }

    async fn rename_table(&self, from: &TableName, to: &TableName) -> Result<()> {
        let (source, target) = (self.existing_folder(from).await?, self.folder(to)?);
        self.check_database(&to.database).await?;
        if self.has_table(to).await? {
            return Err(already_exists(to));
        }
        // A table that failed to be created can leave empty folders.
        if self.storage.list(&target.location).await?.is_empty() {
            self.storage.delete_folder(&target.location).await?;
        }
        self.caches.last_seen.remove(&source.location);
        let renamed = self.storage.rename_folder(&source.location, &target.location).await;
        renamed.map_err(|error| error.context(format!("renaming the Paimon table {from} means moving its folder")))
    }
}
