//! Apache Paimon, on its file-system catalog.
//!
//! A table is a folder. Its state is the highest `schema/schema-N` with the highest `snapshot/snapshot-N`, and both
//! are published by creating that file if it is absent.
//!
//! It may use `table` and the crates below that.

mod catalog;
mod commit;
mod compact;
mod define;
mod history;
mod reachable;
mod scan;
mod spec;
mod table;
mod write;

use std::sync::Arc;

use boathouse_base::error::Result;
use boathouse_storage::{self as storage, Storage};
use boathouse_table::Catalog;

/// Opens the file-system catalog in `warehouse`.
pub async fn open(warehouse: &str, storage: Storage) -> Result<Arc<dyn Catalog>> {
    Ok(Arc::new(catalog::FileSystemCatalog::new(storage::collapse(warehouse)?, storage)))
}
