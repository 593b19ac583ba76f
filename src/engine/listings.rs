//! Lists of catalogs, databases, tables and views. Each has only what the session may read.

use boathouse_base::error::Result;
use boathouse_table::TableDefinition;

use crate::names::{self, full_name};
use crate::{Engine, Role, Session};

impl Engine {
    pub async fn catalog_names(&self, session: &Session) -> Result<Vec<String>> {
        Ok(self.catalogs.names().await?.into_iter().filter(|name| session.grants.sees_catalog(name)).collect())
    }

    pub async fn database_names(&self, session: &Session, catalog: &str) -> Result<Vec<String>> {
        let catalog = session.open_catalog(&self.catalogs, catalog).await?;
        let mut names = sorted(catalog.tables.databases().await?);
        names.retain(|name| session.grants.role_in(&catalog.name, name) >= Role::Reader);
        Ok(names)
    }

    pub async fn table_names(&self, session: &Session, catalog: &str, database: &str) -> Result<Vec<String>> {
        let catalog = session.open_catalog(&self.catalogs, catalog).await?;
        session.grants.require_in(Role::Reader, &catalog.name, database)?;
        catalog.tables.tables(&names::database_in(&catalog, database).await?).await.map(sorted)
    }

    pub async fn view_names(&self, session: &Session, catalog: &str, database: &str) -> Result<Vec<String>> {
        let catalog = session.open_catalog(&self.catalogs, catalog).await?;
        session.grants.require_in(Role::Reader, &catalog.name, database)?;
        catalog.tables.views(&names::database_in(&catalog, database).await?).await.map(sorted)
    }

    /// Of a table or a view. Names match in any case, and missing ones are the session's.
    pub async fn table_definition(
        &self,
        session: &Session,
        catalog: Option<&str>,
        database: Option<&str>,
        table: &str,
    ) -> Result<TableDefinition> {
        let address = names::address(self, session, &full_name(session, catalog, database, table)).await?;
        address.definition().await
    }
}

pub(crate) fn sorted(mut names: Vec<String>) -> Vec<String> {
    names.sort();
    names
}
