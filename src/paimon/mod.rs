//! Apache Paimon, on its file-system catalog.
//!
//! A table is a folder. Its state is the highest `schema/schema-N` with the highest `snapshot/snapshot-N`, and both
//! are published by creating that file if it is absent.

mod alter;
mod avro;
mod buckets;
mod caches;
mod catalog;
mod commit;
mod create;
mod evolve;
mod features;
mod files;
mod folder;
mod hash_index;
mod history;
mod latest;
mod manifest;
mod manifest_set;
mod merge;
mod options;
mod partition;
mod publish;
mod reachable;
mod rollback;
mod row;
mod schema;
mod snapshot;
mod splits;
mod stats;
mod table;
mod types;
mod vectors;
mod writer;

use std::sync::Arc;

use crate::error::Result;
use crate::storage::{self, Storage};
use crate::table::Catalog;

/// Opens the file-system catalog in `warehouse`.
pub async fn open(warehouse: &str, storage: Storage) -> Result<Arc<dyn Catalog>> {
    Ok(Arc::new(catalog::FileSystemCatalog::new(storage::normalize(warehouse)?, storage)))
}
