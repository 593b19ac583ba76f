//! An Iceberg catalog: what SQL and REST catalogs share, over a backend that keeps each table's current metadata.

mod backend;
mod dropping;
mod folders;
mod peers;
mod rest;
mod service;
mod sql;

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use boathouse_base::error::{Error, Result};
use boathouse_storage::{Storage, collapse, normalize};
use boathouse_table::{Catalog, Properties, Table, TableDefinition, TableName, TableRef, View};

use self::backend::{Backend, read_version, table_exists};
pub use self::backend::{Outcome, Proposal, no_table};
pub use self::folders::{is_metadata_file, is_other_tables_metadata};
pub use self::peers::Peers;
pub use self::rest::{Placeholder, is_rest_key};
pub use self::service::{RestCall, RestHost, RestRefusal, RestService};
use crate::cache::Caches;
use crate::spec::metadata::MAIN_BRANCH;
use crate::state::{StateKind, TableState, Version};
use crate::table::IcebergTable;
use crate::{define, export};

/// Opens a catalog from its keys, with variables already expanded. Nothing is contacted before its first use.
/// With no `uri` it is the SQLite file `catalog.db` in the warehouse.
pub async fn open(name: &str, keys: &Properties, storage: Storage, peers: Weak<dyn Peers>) -> Result<Arc<dyn Catalog>> {
    let warehouse = keys.get("warehouse").map(|location| collapse(location));
    let (backend, warehouse): (Box<dyn Backend>, _) = match keys.get("uri") {
        // To a REST catalog, the warehouse may be only a name.
        Some(uri) if uri.starts_with("http:") || uri.starts_with("https:") => {
            (Box::new(rest::RestBackend::new(uri, keys, storage.clone())?), warehouse.and_then(Result::ok))
        }
        _ => {
            let warehouse = warehouse.ok_or_else(|| Error::invalid("an Iceberg catalog needs a 'warehouse'"))??;
            (Box::new(sql::SqlBackend::new(name, keys, &warehouse, storage.clone(), peers.clone())?), Some(warehouse))
        }
    };
    Ok(Arc::new(IcebergCatalog(Arc::new(Shared {
        name: name.into(),
        backend,
        warehouse,
        storage,
        peers,
        caches: Caches::new(),
    }))))
}

/// What a catalog's tables hold on to.
pub struct Shared {
    name: String,
    pub backend: Box<dyn Backend>,
    pub caches: Caches,
    warehouse: Option<String>,
    pub storage: Storage,
    peers: Weak<dyn Peers>,
}

impl Shared {
    pub async fn load(self: &Arc<Self>, name: &TableName) -> Result<Option<IcebergTable>> {
        let known = self.caches.states.get(name);
        let in_table = |error: Error| error.context(format_args!("table {name}"));
        let latest = self.backend.load(name, known.as_ref().map(|state| &state.version)).await.map_err(in_table)?;
        let Some(version) = latest else { return Ok(None) };
        let state = match known.filter(|known| Arc::ptr_eq(&known.version.metadata, &version.metadata)) {
            Some(unchanged) => unchanged,
            None => {
                let state = Arc::new(TableState::new(version, StateKind::Current).map_err(in_table)?);
                self.caches.states.insert(name.clone(), state.clone(), 1);
                state
            }
        };
        Ok(Some(self.table(name, state)))
    }

    fn table(self: &Arc<Self>, name: &TableName, state: Arc<TableState>) -> IcebergTable {
        IcebergTable { catalog: self.clone(), name: name.clone(), state }
    }

    async fn stage_replacement(old: &IcebergTable, definition: &TableDefinition) -> Result<TableState> {
        if old.state.version.is_copy {
            old.check_writable()?;
        }
        let version = &old.state.version;
        if definition.location.as_ref().is_some_and(|new| normalize(new).ok() != normalize(&version.folder).ok()) {
            return Err(Error::unsupported(format!("replacing table {} cannot change its location", old.name)));
        }
        let updates = old.moving_taken_names(define::replace(definition, &version.metadata)?).await?;
        let mut metadata = version.metadata.updated(&updates);
        // The other branches keep their rows, and read them with the table's new columns.
        if let Some(branch) = metadata.refs.keys().find(|name| *name != MAIN_BRANCH && metadata.head(name).is_some()) {
            let new = metadata.schema(metadata.current_schema_id)?.fields()?;
            define::check_reads_snapshot(&old.state.definition.fields, &new, false).map_err(|error| {
                error.context(format_args!("drop the branch '{branch}' before replacing {}", old.name))
            })?;
        }
        metadata.current_snapshot_id = None;
        let kind = StateKind::Replacement { old: version.metadata.clone(), updates };
        TableState::new(Version { metadata: Arc::new(metadata), ..version.clone() }, kind)
    }
}

struct IcebergCatalog(Arc<Shared>);

#[async_trait]
impl Catalog for IcebergCatalog {
    fn format(&self) -> &'static str {
        "iceberg"
    }

    async fn databases(&self) -> Result<Vec<String>> {
        self.0.backend.databases().await
    }

    async fn create_database(&self, name: &str) -> Result<()> {
        self.0.backend.create_database(name).await
    }

    async fn drop_database(&self, name: &str) -> Result<()> {
        self.0.backend.drop_database(name).await
    }

    async fn tables(&self, database: &str) -> Result<Vec<String>> {
        self.0.backend.tables(database).await
    }

    async fn load(&self, name: &TableName) -> Result<Option<TableRef>> {
        Ok(self.0.load(name).await?.map(|table| Arc::new(table) as TableRef))
    }

    async fn stage(&self, name: &TableName, definition: TableDefinition, replace: bool) -> Result<TableRef> {
        let state = match self.0.load(name).await? {
            Some(old) if replace => Shared::stage_replacement(&old, &definition).await?,
            Some(_) => return Err(table_exists(name)),
            None => {
                let draft = self.0.draft_in_free_folder(name, define::create(&definition)?).await?;
                TableState::new(draft, StateKind::New { replaces: replace })?
            }
        };
        Ok(Arc::new(self.0.table(name, Arc::new(state))))
    }

    async fn wait_for_cleanup(&self) {
        self.0.backend.wait_for_cleanup().await;
    }

    fn import(&self, name: &TableName, state: &[u8]) -> Result<TableRef> {
        let state = export::import(state, &self.0.storage, |location| self.0.backend.vended_storage(name, location))?;
        Ok(Arc::new(self.0.table(name, Arc::new(state))))
    }

    async fn drop_table(&self, name: &TableName, purge: bool) -> Result<()> {
        self.0.drop_table(name, purge).await
    }

    async fn rename_table(&self, from: &TableName, to: &TableName) -> Result<()> {
        self.0.backend.rename(from, to).await?;
        self.0.caches.states.remove(from);
        Ok(())
    }

    async fn views(&self, database: &str) -> Result<Vec<String>> {
        self.0.backend.views(database).await
    }

    async fn load_view(&self, name: &TableName) -> Result<Option<View>> {
        let view = self.0.backend.load_view(name).await?.map(|metadata| metadata.into_view(&name.database));
        view.transpose().map_err(|error| error.context(format_args!("view {name}")))
    }

    async fn create_view(&self, name: &TableName, view: View, replace: bool) -> Result<()> {
        self.0.backend.create_view(name, view, replace).await
    }

    async fn drop_view(&self, name: &TableName) -> Result<()> {
        self.0.backend.drop_view(name).await
    }

    async fn rename_view(&self, from: &TableName, to: &TableName) -> Result<()> {
        self.0.backend.rename_view(from, to).await
    }

    async fn register_table(&self, name: &TableName, metadata_file: &str, moved: bool) -> Result<()> {
        let version = read_version(&self.0.storage, metadata_file, moved).await?;
        let version = version.ok_or_else(|| Error::not_found(format!("there is no file {metadata_file}")))?;
        if version.is_copy && !moved {
            return Err(Error::invalid(format!(
                "{metadata_file} says that its table lies at {}. To register it read-only where it lies now, \
                 pass moved => true.",
                version.metadata.location
            )));
        }
        if !moved && let Some(other) = self.0.table_in(&version.folder).await? {
            return Err(Error::already_exists(format!(
                "table {other} already has the folder {}, and two tables cannot share one. For a read-only second \
                 name, pass moved => true.",
                version.folder
            )));
        }
        TableState::new(version.clone(), StateKind::Current)?;
        let is_original = normalize(&version.folder).ok() == normalize(&version.metadata.location).ok();
        if let Some(peers) = self.0.peers.upgrade().filter(|_| is_original || !version.is_copy) {
            peers.note_registration(&version.metadata.table_uuid, &self.0.name).await?;
        }
        self.0.backend.register(name, &version).await
    }
}
