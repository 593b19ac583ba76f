//! A catalog: databases of tables in one format.

use std::fmt::{Display, Formatter};

use async_trait::async_trait;
use boathouse_base::error::{Error, Result};

use crate::view::View;
use crate::{TableDefinition, TableRef};

/// A table's name within its catalog.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TableName {
    pub database: String,
    pub table: String,
}

impl Display for TableName {
    fn fmt(&self, f: &mut Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}

/// Names are case-sensitive here. The engine finds their spelling in [`Self::databases`] and [`Self::tables`].
#[async_trait]
pub trait Catalog: std::any::Any + Send + Sync {
    /// `iceberg` or `paimon`.
    fn format(&self) -> &'static str;

    async fn databases(&self) -> Result<Vec<String>>;

    async fn create_database(&self, name: &str) -> Result<()>;

    /// Fails unless the database is empty.
    async fn drop_database(&self, name: &str) -> Result<()>;

    async fn tables(&self, database: &str) -> Result<Vec<String>>;

    /// The latest state, with every commit acknowledged so far. `None` if the table or its database is missing.
    async fn load(&self, name: &TableName) -> Result<Option<TableRef>>;

    /// A new, empty table that nobody else sees until its first commit, which creates it or, with `replace`, swaps it
    /// for the one of that name. Its definition has the types that the format stores. Dropped, it leaves nothing.
    async fn stage(&self, name: &TableName, definition: TableDefinition, replace: bool) -> Result<TableRef>;

    /// Waits for the cleanup of staged tables that were dropped, in a catalog that does it in the background.
    async fn wait_for_cleanup(&self) {}

    /// The state that [`crate::Table::export`] described, to read rows and write data files with. It need not be in the
    /// catalog yet, or any more.
    fn import(&self, name: &TableName, state: &[u8]) -> Result<TableRef>;

    async fn drop_table(&self, name: &TableName, purge: bool) -> Result<()>;

    async fn rename_table(&self, from: &TableName, to: &TableName) -> Result<()>;

    /// A missing database has none.
    async fn views(&self, database: &str) -> Result<Vec<String>>;

    async fn load_view(&self, name: &TableName) -> Result<Option<View>>;

    /// The engine has made sure that no table has the name.
    async fn create_view(&self, name: &TableName, view: View, replace: bool) -> Result<()>;

    async fn drop_view(&self, name: &TableName) -> Result<()>;

    async fn rename_view(&self, from: &TableName, to: &TableName) -> Result<()>;

    async fn register_table(&self, _name: &TableName, _metadata_file: &str, _moved: bool) -> Result<()> {
        Err(Error::unsupported(format!("a {} catalog cannot register tables", self.format())))
    }
}
