//! From a catalog's keys to a [`Catalog`]: the only place that tells the formats apart.

use std::sync::{Arc, Weak};

use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_storage::{Storage, StoreOptions, StoreWrapper};
use boathouse_table::{Catalog, Properties};
use tokio::sync::RwLock;

use super::Catalogs;
use super::definition::{TABLE_DEFAULT, TABLE_OVERRIDE};

pub const DEFAULT_DATABASE: &str = "default";

/// The table properties with which either format puts files somewhere else than in its warehouse.
const LOCATION_PROPERTIES: &[&str] = &[
    "location",
    "path",
    "write.data.path",
    "write.metadata.path",
    "write.object-storage.path",
    "write.folder-storage.path",
    "data-file.external-paths",
    "data-file.path-directory",
];

pub fn sets_location(property: &str) -> bool {
    LOCATION_PROPERTIES.iter().any(|known| property.eq_ignore_ascii_case(known))
}

#[derive(Clone, Copy)]
pub(super) enum Format {
    Iceberg,
    Paimon,
}

impl Format {
    pub fn of(keys: &Properties) -> Result<Self> {
        match keys.get("type").map(|name| name.to_ascii_lowercase()).as_deref() {
            Some("iceberg") => Ok(Self::Iceberg),
            Some("paimon") if keys.contains_key("uri") => {
                Err(Error::unsupported("a Paimon catalog takes no 'uri': only the file-system catalog is supported"))
            }
            Some("paimon") => Ok(Self::Paimon),
            _ => Err(Error::invalid("a catalog's 'type' must be 'iceberg' or 'paimon'")),
        }
    }

    /// Whether a table can get a second name, in another catalog.
    pub fn registers_tables(self) -> bool {
        matches!(self, Self::Iceberg)
    }
}

pub struct OpenCatalog {
    pub name: String,
    pub tables: Arc<dyn Catalog>,
    /// With its keys to the object store, by which SQL reads and writes files too.
    pub storage: Storage,
    /// Holds one session's temporary tables.
    pub is_temporary: bool,
    /// Written by a commit of several tables, and read by a query that opens several, so that it sees all of it or none.
    pub joint_commits: RwLock<()>,
    keys: Properties,
}

impl OpenCatalog {
    pub(super) async fn open(
        name: &str,
        keys: Properties,
        wrapper: Option<StoreWrapper>,
        peers: Weak<Catalogs>,
    ) -> Result<Self> {
        let storage = Storage::new(StoreOptions::parse(&keys)?, wrapper);
        let tables = match Format::of(&keys)? {
            Format::Iceberg => boathouse_iceberg::open(name, &keys, storage.clone(), peers).await?,
            Format::Paimon => {
                boathouse_paimon::open(keys.get("warehouse").map_or("", String::as_str), storage.clone()).await?
            }
        };
        Ok(Self { name: name.into(), tables, storage, is_temporary: false, joint_commits: RwLock::default(), keys })
    }

    /// Temporary tables are Paimon's, which needs no database beside its files and allows VARIANT at any depth.
    pub async fn temporary(folder: &str) -> Result<Self> {
        let keys = Properties::from([("type".into(), "paimon".into()), ("warehouse".into(), folder.into())]);
        let catalog = Self { is_temporary: true, ..Self::open(folder, keys, None, Weak::new()).await? };
        catalog.ensure_default_database().await?;
        Ok(catalog)
    }

    pub(super) async fn ensure_default_database(&self) -> Result<()> {
        if self.tables.databases().await?.iter().any(|name| name == DEFAULT_DATABASE) {
            return Ok(());
        }
        match self.tables.create_database(DEFAULT_DATABASE).await {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            _ => Ok(()),
        }
    }

    /// A new table's properties: the catalog's overrides, then the statement's, then the catalog's defaults. A default
    /// does not undo what was set on the table that is `replaced`.
    pub fn new_table_properties(&self, stated: &Properties, replaced: Option<&Properties>) -> Properties {
        let under = |prefix: &'static str| {
            self.keys.iter().filter_map(move |(key, value)| Some((key.strip_prefix(prefix)?.to_owned(), value.clone())))
        };
        let defaults = under(TABLE_DEFAULT).map(|(key, default)| {
            let value = replaced.and_then(|old| old.get(&key)).cloned().unwrap_or(default);
            (key, value)
        });
        defaults.chain(stated.clone()).chain(under(TABLE_OVERRIDE)).collect()
    }
}
