//! A REST catalog. The service writes the metadata file, after checking that our updates still hold.

mod auth;
mod client;
mod commits;
mod config;
mod creation;
mod listing;
mod reply;
mod requests;
mod vending;
mod views;

use std::sync::Arc;

use async_trait::async_trait;
use boathouse_base::cpu;
use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_storage::Storage;
use boathouse_table::{Properties, TableName};
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::{Method, StatusCode, Url};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::sync::watch;

use self::client::Client;
pub use self::config::is_rest_key;
pub use self::creation::Placeholder;
use self::reply::Reply;
use self::requests::identifier;
use self::vending::{TableStores, VendedKeys};
use super::backend::{
    Backend, Outcome, Proposal, database_exists, database_not_empty, levels, no_database, no_table, table_exists,
};
use crate::IO_CONCURRENCY;
use crate::spec::metadata::Metadata;
use crate::state::Version;

pub struct RestBackend {
    client: Arc<Client>,
    /// With the catalog's own keys.
    storage: Storage,
    stores: TableStores,
    /// It outlives each statement.
    runtime: Handle,
    /// How many placeholders are being dropped.
    cleanups: watch::Sender<usize>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct LoadedTable {
    metadata_location: Option<String>,
    metadata: Box<RawValue>,
    #[serde(default)]
    config: Value,
    #[serde(default)]
    storage_credentials: Value,
}

impl RestBackend {
    pub fn new(uri: &str, keys: &Properties, storage: Storage) -> Result<Self> {
        let client = Arc::new(Client::new(uri, keys)?);
        let stores = TableStores::new(client.clone(), storage.clone());
        Ok(Self { client, storage, stores, runtime: Handle::current(), cleanups: watch::Sender::new(0) })
    }

    /// For a change other than a commit, which nobody will look into if its outcome is unknown.
    async fn change(&self, method: Method, url: Url, body: Option<Value>) -> Result<Reply> {
        self.client.change(method, url, body.as_ref()).await.map_err(|error| match error.kind() {
            ErrorKind::CommitUnknown => error.context("the change may have committed"),
            _ => error,
        })
    }

    /// With the keys to storage that come with it. `staged` is the request that staged the table.
    async fn version_in(
        &self,
        name: &TableName,
        reply: Reply,
        known: Option<&Version>,
        mut staged: Option<Value>,
    ) -> Result<Version> {
        let (version, vended) = parse_version(reply, known, &self.storage).await?;
        // Staged again for new keys, the table must get the same place.
        staged.iter_mut().for_each(|request| request["location"] = (*version.folder).into());
        Ok(Version { storage: self.stores.of(name, &version.folder, vended, staged).await?, ..version })
    }
}

/// It does not parse the metadata, so it also serves a table that we cannot read.
async fn metadata_file(client: &Client, name: &TableName) -> Result<Option<String>> {
    let reply = client.get_without_history(name).await?;
    if reply.status == StatusCode::NOT_FOUND {
        return Ok(None);
    }
    cpu::run_if_large(reply.body.len(), move || Ok(reply.json::<LoadedTable>()?.metadata_location)).await
}

async fn parse_version(reply: Reply, known: Option<&Version>, storage: &Storage) -> Result<(Version, VendedKeys)> {
    let (known, storage) = (known.cloned(), storage.clone());
    cpu::run_if_large(reply.body.len(), move || {
        let LoadedTable { metadata_location, metadata, config, storage_credentials } = reply.json()?;
        let version = match known.filter(|known| metadata_location.as_deref() == Some(&known.file)) {
            Some(unchanged) => unchanged,
            None => {
                let metadata = Metadata::parse(metadata.get().as_bytes())?;
                Version::new(&metadata_location.unwrap_or_default(), metadata, &storage)
            }
        };
        Ok((version, VendedKeys { config, storage_credentials }))
    })
    .await
}

/// Puts the failures that a request for a new table can have into the words that SQL catalogs use.
fn check_created(reply: &Reply, name: &TableName) -> Result<()> {
    match reply.status {
        StatusCode::NOT_FOUND => Err(no_database(&name.database)),
        StatusCode::CONFLICT => Err(table_exists(name)),
        _ => reply.check(),
    }
}

#[async_trait]
impl Backend for RestBackend {
    async fn databases(&self) -> Result<Vec<String>> {
        self.all_namespaces().await
    }

    async fn create_database(&self, name: &str) -> Result<()> {
        self.client.in_database(name, &[]).await?;
        let body = json!({"namespace": levels(name), "properties": {}});
        let reply = self.change(Method::POST, self.client.url(&["namespaces"]).await?, Some(body)).await?;
        if reply.status == StatusCode::CONFLICT { Err(database_exists(name)) } else { reply.check() }
    }

    async fn drop_database(&self, name: &str) -> Result<()> {
        let reply = self.change(Method::DELETE, self.client.in_database(name, &[]).await?, None).await?;
        match reply.status {
            StatusCode::NOT_FOUND => Err(no_database(name)),
            StatusCode::CONFLICT => Err(database_not_empty(name)),
            _ => reply.check(),
        }
    }

    async fn tables(&self, database: &str) -> Result<Vec<String>> {
        let tables = self.list(self.client.in_database(database, &["tables"]).await?, "identifiers").await?;
        let tables = tables.ok_or_else(|| no_database(database))?;
        Ok(tables.iter().filter_map(|table| table["name"].as_str().map(Into::into)).collect())
    }

    async fn load(&self, name: &TableName, known: Option<&Version>) -> Result<Option<Version>> {
        // Rows that were written to a placeholder now would go with it.
        self.wait_for_cleanup().await;
        let reply = self.client.get(self.client.table_url(name).await?).await?;
        if reply.status == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        self.version_in(name, reply, known, None).await.map(Some)
    }

    fn vended_storage(&self, name: &TableName, location: &str) -> Option<Storage> {
        Some(self.stores.vended(name, location))
    }

    async fn draft(&self, name: &TableName, metadata: Metadata) -> Result<Version> {
        self.start_table(name, &metadata).await
    }

    async fn commit(&self, name: &TableName, proposal: Proposal) -> Result<Outcome> {
        proposal.write_files().await?;
        let Some(placeholder) = &proposal.base.placeholder else { return self.send_commit(name, &proposal).await };
        let was_wanted = placeholder.set_wanted(true);
        if proposal.updates.is_empty() {
            return Ok(Outcome::Committed(None));
        }
        self.send_commit(name, &proposal).await.inspect_err(|_| _ = placeholder.set_wanted(was_wanted))
    }

    async fn wait_for_cleanup(&self) {
        self.cleanups.subscribe().wait_for(|count| *count == 0).await.ok();
    }

    async fn commits_several(&self) -> Result<bool> {
        Ok(self.client.config().await?.has_transactions())
    }

    async fn commit_all(&self, proposals: Vec<(TableName, Proposal)>) -> Result<Outcome> {
        self.send_transaction(&proposals).await
    }

    async fn register(&self, name: &TableName, version: &Version) -> Result<()> {
        if version.is_copy {
            return Err(Error::unsupported("a REST catalog cannot register a moved table. Use a SQL catalog."));
        }
        let body = json!({"name": name.table, "metadata-location": version.file});
        let url = self.client.in_database(&name.database, &["register"]).await?;
        let reply = self.change(Method::POST, url, Some(body)).await?;
        // A conflict may be about the files and not the name, which only the catalog's own message tells.
        if reply.status == StatusCode::NOT_FOUND { Err(no_database(&name.database)) } else { reply.check() }
    }

    async fn unregister(&self, name: &TableName, purge: bool) -> Result<()> {
        let mut url = self.client.table_url(name).await?;
        url.query_pairs_mut().append_pair("purgeRequested", if purge { "true" } else { "false" });
        let reply = self.change(Method::DELETE, url, None).await?;
        if reply.status == StatusCode::NOT_FOUND { Err(no_table(name)) } else { reply.check() }
    }

    async fn rename(&self, from: &TableName, to: &TableName) -> Result<()> {
        self.client.table_url(to).await?;
        let body = json!({"source": identifier(from), "destination": identifier(to)});
        let reply = self.change(Method::POST, self.client.url(&["tables", "rename"]).await?, Some(body)).await?;
        if reply.status == StatusCode::CONFLICT { Err(table_exists(to)) } else { reply.check() }
    }

    async fn metadata_files(&self) -> Result<Vec<(TableName, String)>> {
        Ok(Vec::new())
    }

    async fn all_metadata_files(&self, skips_forbidden: bool) -> Result<Vec<(TableName, String)>> {
        let is_skipped = |error: &Error| {
            error.kind() == ErrorKind::NotFound || (skips_forbidden && error.kind() == ErrorKind::PermissionDenied)
        };
        let databases = match self.databases().await {
            Err(error) if is_skipped(&error) => Vec::new(),
            databases => databases?,
        };
        let mut names = Vec::new();
        for database in databases {
            match self.tables(&database).await {
                Err(error) if is_skipped(&error) => {}
                tables => {
                    names.extend(tables?.into_iter().map(|table| TableName { database: database.clone(), table }))
                }
            }
        }
        let loads = stream::iter(names).map(|name| async move {
            match metadata_file(&self.client, &name).await {
                Ok(file) => Ok(file.map(|file| (name, file))),
                Err(error) if is_skipped(&error) => Ok(None),
                Err(error) => Err(error.context(format_args!("table {name}"))),
            }
        });
        let files: Vec<_> = loads.buffer_unordered(IO_CONCURRENCY).try_collect().await?;
        Ok(files.into_iter().flatten().collect())
    }
}
