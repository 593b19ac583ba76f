//! The keys to storage that a service hands out with each table.

use std::sync::Arc;

use async_trait::async_trait;
use boathouse_base::error::{Error, Result};
use boathouse_storage::{ScopedOptions, Storage, StoreOptions, Vendor};
use boathouse_table::TableName;
use quick_cache::sync::Cache;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Mutex;

use super::client::Client;
use super::config::{Config, properties};
use super::reply::not_a_commit;

/// Each table's storage has its own connections. A table that was evicted opens new ones.
const MAX_TABLES: usize = 256;
const CREDENTIALS_ENDPOINT: &str = "namespaces/{namespace}/tables/{table}/credentials";

/// What comes with a table's metadata. Not `Debug`, since it holds secrets.
#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub struct VendedKeys {
    pub config: Value,
    pub storage_credentials: Value,
}

impl VendedKeys {
    fn scoped(&self) -> &[Value] {
        self.storage_credentials.as_array().map_or(&[], Vec::as_slice)
    }

    /// The options for all of the table's locations.
    fn common(&self, config: &Config) -> Result<StoreOptions> {
        let keys = properties(&self.config);
        let planning = keys.get("scan-planning-mode").or(config.keys.get("scan-planning-mode"));
        if planning.is_some_and(|mode| mode.eq_ignore_ascii_case("server")) {
            return Err(Error::unsupported("the REST catalog asks for the 'scan-planning-mode' server"));
        }
        let handed = StoreOptions::from_service(&keys)?;
        Ok(match config.asks_for_credentials() {
            true => handed.over(&config.stores),
            // The catalog's keys are for its own endpoint, which may not be the one by which the service knows it.
            false => config.stores.clone().over(&handed.without_credentials()),
        })
    }

    fn options(&self, config: &Config, common: StoreOptions) -> Result<ScopedOptions> {
        let parse = |credential: &Value| {
            let prefix = credential["prefix"].as_str().unwrap_or_default();
            Ok((prefix.into(), StoreOptions::from_service(&properties(&credential["config"]))?))
        };
        let wanted = self.scoped().iter().filter(|_| config.asks_for_credentials());
        Ok(ScopedOptions::new(common, wanted.map(parse).collect::<Result<_>>()?))
    }
}

pub struct TableStores {
    client: Arc<Client>,
    own: Storage,
    /// By name and location, since a staged table has the name of one that another statement may create.
    open: Cache<(TableName, String), (Storage, Arc<TableVendor>)>,
}

impl TableStores {
    pub fn new(client: Arc<Client>, own: Storage) -> Self {
        Self { client, own, open: Cache::new(MAX_TABLES) }
    }

    /// The storage of a table that has just been loaded, or `staged` by that request.
    pub async fn of(
        &self,
        name: &TableName,
        location: &str,
        vended: VendedKeys,
        staged: Option<Value>,
    ) -> Result<Storage> {
        let config = self.client.config().await?;
        let common = vended.common(config)?;
        let has_credentials = config.asks_for_credentials() && !vended.scoped().is_empty();
        if !has_credentials && !config.changes_stores && common == config.stores {
            return Ok(self.own.clone());
        }
        let (storage, vendor) = self.entry(name, location);
        storage.renew(vended.options(config, common.clone())?);
        *vendor.known.lock().await = Known { common: has_credentials.then_some(common), staged };
        Ok(storage)
    }

    /// It asks the service for keys at its first use, if it has none.
    pub fn vended(&self, name: &TableName, location: &str) -> Storage {
        self.entry(name, location).0
    }

    fn entry(&self, name: &TableName, location: &str) -> (Storage, Arc<TableVendor>) {
        let Ok(entry) = self.open.get_or_insert_with(&(name.clone(), location.to_owned()), || {
            let vendor =
                Arc::new(TableVendor { client: self.client.clone(), name: name.clone(), known: Mutex::default() });
            Ok::<_, std::convert::Infallible>((self.own.vended_by(vendor.clone()), vendor))
        });
        entry
    }
}

struct TableVendor {
    client: Arc<Client>,
    name: TableName,
    known: Mutex<Known>,
}

#[derive(Clone, Default)]
struct Known {
    /// Set if the table's credentials come by prefix. The endpoint that renews those repeats no other keys.
    common: Option<StoreOptions>,
    /// The request that staged the table, until it is seen to exist.
    staged: Option<Value>,
}

#[async_trait]
impl Vendor for TableVendor {
    async fn vend(&self) -> Result<ScopedOptions> {
        let (client, name) = (&self.client, &self.name);
        let (config, Known { common, staged }) = (client.config().await?, self.known.lock().await.clone());
        if let Some(common) = common.filter(|_| config.lists(&Method::GET, CREDENTIALS_ENDPOINT) == Some(true)) {
            let url = client.in_database(&name.database, &["tables", &name.table, "credentials"]).await?;
            // A service may refuse this for a table that it would load or stage.
            let vended: VendedKeys = client.get(url).await?.json().unwrap_or_default();
            if !vended.scoped().is_empty() {
                return vended.options(config, common.without_credentials());
            }
        }
        let mut reply = client.get_without_history(name).await?;
        if let Some(request) = staged.filter(|_| reply.status == StatusCode::NOT_FOUND) {
            let url = client.in_database(&name.database, &["tables"]).await?;
            reply = client.change(Method::POST, url, Some(&request)).await.map_err(not_a_commit)?;
        }
        let vended: VendedKeys = reply.json()?;
        vended.options(config, vended.common(config)?)
    }
}
