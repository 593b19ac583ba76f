//! The server's other catalogs, any of which may hold a second name for one of this catalog's tables.

use std::any::Any;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use boathouse_base::error::{Error, Result};
use boathouse_base::status::loggable;
use boathouse_table::{Catalog, TableName};
use futures::future::try_join_all;

use super::{IcebergCatalog, Shared};
use crate::state::Version;

/// A catalog that is down must not hold up the others for long.
const PEER_TIMEOUT: Duration = Duration::from_secs(5);

#[async_trait]
pub trait Peers: Send + Sync {
    /// The server's Iceberg catalogs by name. The one that asks may be among them.
    async fn iceberg_catalogs(&self) -> Result<Vec<(String, Result<Arc<dyn Catalog>>)>>;

    /// Records for good that the table with this UUID was registered in `catalog`. Its first name may be anywhere.
    async fn note_registration(&self, table_uuid: &str, catalog: &str) -> Result<()>;

    /// The catalogs that were so recorded.
    async fn registrations(&self, table_uuid: &str) -> Result<Vec<String>>;
}

pub(super) async fn registrations(peers: &Weak<dyn Peers>, version: &Version) -> Result<Vec<String>> {
    match peers.upgrade() {
        Some(peers) => peers.registrations(&version.metadata.table_uuid).await,
        None => Ok(Vec::new()),
    }
}

impl Shared {
    /// The current metadata files of the tables in other catalogs. For a table that we have registered every catalog must
    /// answer. For any other, only a SQL catalog is asked, since a REST catalog needs a request for each table.
    pub(super) async fn metadata_files_of_peers(&self, version: &Version) -> Result<Vec<(TableName, String)>> {
        let Some(peers) = self.peers.upgrade() else { return Ok(Vec::new()) };
        let was_registered = !registrations(&self.peers, version).await?.is_empty();
        let own_database = &self.backend.database_id().await;
        let list = async |catalog: Result<Arc<dyn Catalog>>| {
            let catalog = catalog?;
            let Some(IcebergCatalog(peer)) = (catalog.as_ref() as &dyn Any).downcast_ref() else {
                return Ok(Vec::new());
            };
            // Catalogs that share a database list each other's tables already.
            let shares_database = own_database.is_some() && *own_database == peer.backend.database_id().await;
            if shares_database || std::ptr::eq(&**peer, self) {
                Ok(Vec::new())
            } else if was_registered {
                peer.backend.all_metadata_files(true).await
            } else {
                tokio::time::timeout(PEER_TIMEOUT, peer.backend.metadata_files()).await.map_err(Error::internal)?
            }
        };
        let list = &list;
        let lists = peers.iceberg_catalogs().await?.into_iter().map(|(name, catalog)| async move {
            match list(catalog).await {
                Err(error) if was_registered => Err(error.context(format_args!(
                    "the table has been registered, and catalog {name}, which may hold its other name, does not answer"
                ))),
                Err(error) => {
                    tracing::warn!(
                        catalog = name,
                        error = loggable(&error),
                        "could not look for a table's other names"
                    );
                    Ok(Vec::new())
                }
                listed => listed,
            }
        });
        Ok(try_join_all(lists).await?.concat())
    }
}
