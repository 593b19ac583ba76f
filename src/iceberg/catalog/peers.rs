//! The server's other catalogs, any of which may hold a second name for one of this catalog's tables.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use boathouse_base::error::Error;
use boathouse_base::status::loggable;
use boathouse_table::{Catalog, TableName};
use futures::future::join_all;

use super::{IcebergCatalog, Shared};

/// A catalog that is down must not hold up the others for long.
const PEER_TIMEOUT: Duration = Duration::from_secs(5);

#[async_trait]
pub trait Peers: Send + Sync {
    /// The server's Iceberg catalogs, as far as they can be opened. The one that asks may be among them.
    async fn iceberg_catalogs(&self) -> Vec<Arc<dyn Catalog>>;
}

impl Shared {
    /// The current metadata file of each table in another SQL catalog. A REST catalog would need a request for each table.
    pub(super) async fn metadata_files_of_peers(&self) -> Vec<(TableName, String)> {
        let Some(peers) = self.peers.upgrade() else { return Vec::new() };
        let catalogs = peers.iceberg_catalogs().await;
        let backends = catalogs.iter().filter_map(|catalog| {
            let IcebergCatalog(shared) = (catalog.as_ref() as &dyn Any).downcast_ref()?;
            Some(&shared.backend)
        });
        // Catalogs that share a database list each other's tables already.
        let others = backends.filter(|backend| backend.database_id() != self.backend.database_id());
        let lists = others.map(|backend| async {
            let listed = tokio::time::timeout(PEER_TIMEOUT, backend.metadata_files()).await;
            listed.map_err(Error::internal).flatten().unwrap_or_else(|error| {
                tracing::warn!(error = loggable(&error), "could not look for a table's other names in another catalog");
                Vec::new()
            })
        });
        join_all(lists).await.concat()
    }
}
