//! Answers the Iceberg REST protocol from a SQL catalog. HTTP and signing in are the server's.

mod body;
mod boundary;
mod call;
mod creation;
mod namespaces;
mod requirements;
mod tables;
mod updates;
mod views;

use std::any::Any;
use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_table::{Catalog, Properties, TableName};
use serde::Serialize;
use serde_json::{Value, json};

pub use self::call::{RestCall, RestRefusal};
use self::call::{Subject, Verb};
use super::backend::{ViewBackend, levels, no_database};
use super::sql::SqlBackend;
use super::{IcebergCatalog, Shared};

/// How often a commit is tried when it loses a race but its requirements still hold.
const MAX_ATTEMPTS: usize = 16;

/// What the engine knows of a call's user and catalog.
pub trait RestHost: Sync {
    fn catalog_name(&self) -> &str;
    fn require_reader(&self, database: &str) -> Result<()>;
    fn require_writer(&self, database: &str) -> Result<()>;
    fn require_admin(&self, action: &str) -> Result<()>;
    /// With the catalog's defaults and overrides.
    fn new_table_properties(&self, stated: &Properties) -> Properties;
}

/// JSON, or nothing for a status of 204.
type Reply = Option<Vec<u8>>;

pub struct RestService<'a> {
    shared: &'a Arc<Shared>,
    sql: &'a SqlBackend,
    host: &'a dyn RestHost,
}

impl<'a> RestService<'a> {
    /// `None` unless it is an Iceberg SQL catalog.
    pub fn of(catalog: &'a dyn Catalog, host: &'a dyn RestHost) -> Option<Self> {
        let IcebergCatalog(shared) = (catalog as &dyn Any).downcast_ref()?;
        Some(Self { shared, sql: shared.backend.as_sql()?, host })
    }

    pub async fn answer(&self, call: &RestCall, body: &[u8]) -> Result<Reply> {
        let name = &call.name;
        // A route without a database in its path checks those that its body names.
        match name.database.as_str() {
            "" => {}
            database if call.is_change() => self.host.require_writer(database)?,
            database => self.host.require_reader(database)?,
        }
        let json = || body::parse(body);
        match (call.subject, call.verb) {
            (Subject::Catalog, _) => self.config(),
            (Subject::Namespace, Verb::List) => self.list_namespaces(call.parameter("parent")).await,
            (Subject::Namespace, Verb::Create) => self.create_namespace(&json()?).await,
            (Subject::Namespace, Verb::Update) => self.update_namespace(&name.database, &json()?).await,
            (Subject::Namespace, Verb::Drop) => self.drop_namespace(&name.database).await,
            (Subject::Namespace, Verb::Exists) => self.load_namespace(&name.database).await.and(Ok(None)),
            (Subject::Namespace, _) => self.load_namespace(&name.database).await,
            (subject, Verb::List) => self.list(subject, &name.database).await,
            (subject, Verb::Rename) => self.rename(subject, &json()?).await,
            (Subject::Table, Verb::Create) => self.create_table(&name.database, &json()?).await,
            (Subject::Table, Verb::Register) => self.register_table(&name.database, &json()?).await,
            (Subject::Table, Verb::Load) => self.load_table(name).await,
            (Subject::Table, Verb::Exists | Verb::ReportMetrics) => self.current_file(name).await.and(Ok(None)),
            (Subject::Table, Verb::Update) => self.update_table(name, &json()?).await,
            (Subject::Table, Verb::UpdateSeveral) => self.update_tables(&json()?).await,
            (Subject::Table, Verb::Drop) => self.drop_table(name, call.parameter("purgeRequested")).await,
            (Subject::View, Verb::Create) => self.create_view(&name.database, &json()?).await,
            (Subject::View, Verb::Update) => self.update_view(name, &json()?).await,
            (Subject::View, Verb::Drop) => self.drop_view(name).await,
            (Subject::View, Verb::Exists) => self.view_file(name).await.and(Ok(None)),
            (Subject::View, _) => self.load_view(name).await,
        }
    }

    fn config(&self) -> Result<Reply> {
        let prefix: String = url::form_urlencoded::byte_serialize(self.host.catalog_name().as_bytes()).collect();
        reply(&json!({"defaults": {}, "overrides": {"prefix": prefix}, "endpoints": call::endpoints()}))
    }

    async fn list(&self, subject: Subject, database: &str) -> Result<Reply> {
        self.require_namespace(database).await?;
        let rows = self.sql.rows().await?;
        let names =
            if subject == Subject::View { self.sql.views(database).await? } else { rows.tables(database).await? };
        let identifiers = names.iter().map(|name| json!({"namespace": levels(database), "name": name}));
        reply(&json!({"identifiers": Vec::from_iter(identifiers)}))
    }

    async fn rename(&self, subject: Subject, request: &Value) -> Result<Reply> {
        let (from, to) = (body::identifier(request, "source")?, body::identifier(request, "destination")?);
        self.host.require_writer(&from.database)?;
        self.host.require_writer(&to.database)?;
        body::check_new_name(&to.table)?;
        if !self.sql.rows().await?.has_database(&to.database).await? {
            return Err(no_database(&to.database));
        }
        if subject == Subject::View {
            self.sql.rename_view(&from, &to).await?;
        } else {
            IcebergCatalog(self.shared.clone()).rename_table(&from, &to).await?;
        }
        Ok(None)
    }
}

fn new_name(database: &str, request: &Value) -> Result<TableName> {
    let table: String = body::field(request, "name")?;
    body::check_new_name(&table)?;
    Ok(TableName { database: database.into(), table })
}

fn reply(content: &impl Serialize) -> Result<Reply> {
    serde_json::to_vec(content).map(Some).map_err(Error::internal)
}

/// The reply that holds a table's or a view's metadata. A staged table has no file yet.
fn loaded(file: &str, metadata: &impl Serialize) -> Result<Reply> {
    #[derive(Serialize)]
    #[serde(rename_all = "kebab-case")]
    struct Loaded<'a, M> {
        #[serde(skip_serializing_if = "str::is_empty")]
        metadata_location: &'a str,
        metadata: &'a M,
        config: Properties,
    }
    reply(&Loaded { metadata_location: file, metadata, config: Properties::new() })
}

/// The client loads the table again and retries.
fn stale(cause: impl std::fmt::Display) -> Error {
    Error::new(boathouse_base::error::ErrorKind::Conflict, cause)
}
