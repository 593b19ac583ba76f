//! From a name, in any case and with parts left out, to a catalog's table.

use std::sync::Arc;

use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_base::schema::position_of;
use boathouse_sql::Name;
use boathouse_table::{self as table, TableDefinition, TableName, TableRef, View};

use crate::catalogs::{DEFAULT_DATABASE, OpenCatalog};
use crate::locks::TableLocks;
use crate::refs::{RefName, refuse_ref};
use crate::system::catalog_tables::is_listing;
use crate::{Engine, Role, Session};

/// Where a table is, or would be.
#[derive(Clone)]
pub(super) struct Address {
    pub catalog: Arc<OpenCatalog>,
    pub name: TableName,
    /// `None` for the main branch. All of a table's branches share its locks.
    pub reference: Option<RefName>,
    pub locks: Arc<TableLocks>,
}

/// A state of a table, safe from this server's expiry for as long as it is held.
#[derive(Clone)]
pub(super) struct OpenTable {
    pub address: Address,
    pub table: TableRef,
    /// Keeps the state's files: its pin, and for a preview those of its transaction.
    _keeper: Option<Arc<dyn Send + Sync>>,
}

pub(super) enum Lookup {
    Found(OpenTable),
    /// With the database spelled as the catalog spells it.
    NoTable(Address),
    View(Address),
    NoDatabase(Error),
}

/// The name of a table that a Flight call gives in parts.
pub(super) fn full_name(session: &Session, catalog: Option<&str>, database: Option<&str>, table: &str) -> Name {
    let [catalog, database] = [catalog, database].map(|part| part.filter(|part| !part.is_empty()).map(str::to_owned));
    let database = database.or_else(|| catalog.as_ref().map(|catalog| session.database_in(catalog)));
    Name(catalog.into_iter().chain(database).chain([table.into()]).collect())
}

/// A bare name means a temporary table, if there is one of that name.
pub(super) async fn address(engine: &Engine, session: &Session, name: &Name) -> Result<Address> {
    if let ([table], Some(catalog)) = (name.0.as_slice(), session.temporary_catalog())
        && session.has_temporary_table(table).await?
    {
        return Ok(Address::new(engine, catalog.clone(), DEFAULT_DATABASE, table));
    }
    permanent_address(engine, session, name).await
}

pub(super) async fn permanent_address(engine: &Engine, session: &Session, name: &Name) -> Result<Address> {
    refuse_ref(engine, session, name).await?;
    let (catalog, database) = match name.0.as_slice() {
        [_] => session.place(None),
        [database, _] => (session.catalog(), database.clone()),
        [catalog, database, _] => (catalog.clone(), database.clone()),
        _ => return Err(Error::invalid(format!("{name} has too many parts for catalog.database.table"))),
    };
    let address = Address::new(engine, session.open_catalog(&engine.catalogs, &catalog).await?, &database, name.last());
    match session.grants.require_in(Role::Reader, &address.catalog.name, &database) {
        // A listing shows each user only what that user may read. A real table of its name does not.
        Err(_)
            if is_listing(&address)
                && matches!(address.look_up().await, Ok(Lookup::NoTable(_) | Lookup::NoDatabase(_))) =>
        {
            Ok(address)
        }
        allowed => allowed.map(|()| address),
    }
}

/// Where CREATE puts a table or a view.
pub(super) async fn address_to_create(
    engine: &Engine,
    session: &Session,
    name: &Name,
    is_temporary: bool,
) -> Result<Address> {
    if is_temporary {
        temporary_address(engine, session, name).await
    } else {
        permanent_address(engine, session, name).await?.writable(session)
    }
}

pub(super) async fn temporary_address(engine: &Engine, session: &Session, name: &Name) -> Result<Address> {
    let [table] = name.0.as_slice() else {
        return Err(Error::invalid(format!("a temporary table is in no database, so it cannot be called {name}")));
    };
    let catalog = session.ensure_temporary_catalog(&engine.resources.spill_folder.path()?).await?;
    Ok(Address::new(engine, catalog.clone(), DEFAULT_DATABASE, table))
}

/// The catalog and the database that `[catalog.]database` names. The database need not exist.
pub(super) async fn database_address(
    engine: &Engine,
    session: &Session,
    name: &Name,
    needed: Role,
) -> Result<(Arc<OpenCatalog>, String)> {
    let catalog = match name.0.as_slice() {
        [_] => session.catalog(),
        [catalog, _] => catalog.clone(),
        _ => return Err(Error::invalid(format!("{name} has too many parts for catalog.database"))),
    };
    let catalog = session.open_catalog(&engine.catalogs, &catalog).await?;
    session.grants.require_in(needed, &catalog.name, name.last())?;
    Ok((catalog, name.last().into()))
}

/// The catalog's spelling of a database.
pub(super) async fn database_in(catalog: &OpenCatalog, database: &str) -> Result<String> {
    spelled(catalog.tables.databases().await?, database).ok_or_else(|| no_database(catalog, database))
}

fn no_database(catalog: &OpenCatalog, database: &str) -> Error {
    Error::not_found(format!(
        "database {database} does not exist in catalog {}. A full name is catalog.database.table.",
        catalog.name
    ))
}

pub(super) fn spelled(mut names: Vec<String>, name: &str) -> Option<String> {
    position_of(names.iter().map(String::as_str), name).map(|position| names.swap_remove(position))
}

impl Address {
    pub fn new(engine: &Engine, catalog: Arc<OpenCatalog>, database: &str, table: &str) -> Self {
        let name = TableName { database: database.into(), table: table.into() };
        Self { locks: engine.locks.get(&catalog.name, &name), catalog, name, reference: None }
    }

    /// This address, if `session` may write, alter or drop what is there.
    pub fn writable(self, session: &Session) -> Result<Self> {
        if !self.catalog.is_temporary {
            session.grants.require_in(Role::Writer, &self.catalog.name, &self.name.database)?;
        }
        Ok(self)
    }

    pub async fn look_up(&self) -> Result<Lookup> {
        if let Some(table) = self.load().await? {
            return Ok(Lookup::Found(table));
        }
        let (address, exists) = match self.respelled().await? {
            Ok(found) => found,
            Err(no_database) => return Ok(Lookup::NoDatabase(no_database)),
        };
        let table = if exists { address.load().await? } else { None };
        Ok(match table {
            Some(table) => Lookup::Found(table),
            None => address.as_view().await?.map_or(Lookup::NoTable(address), Lookup::View),
        })
    }

    /// The view of this name, as the catalog spells it. The database must be spelled so already.
    pub async fn as_view(&self) -> Result<Option<Self>> {
        let view = spelled(self.catalog.tables.views(&self.name.database).await?, &self.name.table);
        Ok(view.map(|table| Self { name: TableName { table, ..self.name.clone() }, ..self.clone() }))
    }

    pub async fn view(&self) -> Result<View> {
        self.catalog.tables.load_view(&self.name).await?.ok_or_else(|| self.missing())
    }

    /// Tables and views share their names.
    pub async fn refuse_view(&self) -> Result<()> {
        self.as_view().await?.map_or(Ok(()), |view| Err(view.is_a_view()))
    }

    fn is_a_view(&self) -> Error {
        Error::invalid(format!("{self} is a view, not a table"))
    }

    /// Of a table or a view.
    pub async fn definition(&self) -> Result<TableDefinition> {
        match self.look_up().await? {
            Lookup::View(address) => {
                let View { fields, comment, mut properties, .. } = address.view().await?;
                properties.remove(crate::ddl::views::QUERY_COLUMNS);
                properties.remove(crate::ddl::views::SOURCE_COLUMNS);
                Ok(TableDefinition { fields, comment, properties, ..Default::default() })
            }
            other => Ok(other.existing()?.table.definition().clone()),
        }
    }

    /// This address as the catalog spells it, and whether a table is there. It opens no table, so it finds a broken one
    /// too. The inner error is for a missing database.
    pub async fn respelled(&self) -> Result<Result<(Self, bool)>> {
        let Some(database) = spelled(self.catalog.tables.databases().await?, &self.name.database) else {
            return Ok(Err(no_database(&self.catalog, &self.name.database)));
        };
        let table = spelled(self.catalog.tables.tables(&database).await?, &self.name.table);
        let exists = table.is_some();
        let name = TableName { database, table: table.unwrap_or_else(|| self.name.table.clone()) };
        Ok(Ok((Self { name, ..self.clone() }, exists)))
    }

    async fn load(&self) -> Result<Option<OpenTable>> {
        let load = async {
            match (self.catalog.tables.load(&self.name).await?, &self.reference) {
                (Some(table), Some(reference)) => reference.open(&table).await.map(Some),
                (table, _) => Ok(table),
            }
        };
        let (table, pin) = self.locks.pinned(load, Option::as_ref).await?;
        Ok(table.map(|table| OpenTable { address: self.clone(), table, _keeper: Some(Arc::new(pin)) }))
    }

    /// Each branch and tag counts as a table of its own.
    pub fn is_same_table(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.locks, &other.locks) && self.reference == other.reference
    }

    pub fn missing(&self) -> Error {
        Error::not_found(format!("table {self} does not exist. SHOW TABLES lists them."))
    }

    pub fn taken(&self) -> Error {
        Error::already_exists(format!("table {self} already exists"))
    }

    /// `$` sets off a metadata table's name.
    pub fn check_new_name(&self) -> Result<()> {
        match self.name.table.as_str() {
            _ if self.reference.is_some() => {
                Err(Error::invalid(format!("a table cannot be created or replaced as {self}")))
            }
            "" => Err(Error::invalid("a table needs a name")),
            name if name.contains('$') => {
                Err(Error::invalid(format!("a table's name cannot contain $, as '{name}' does")))
            }
            _ => Ok(()),
        }
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.catalog.is_temporary {
            f.write_str(&self.name.table)
        } else {
            write!(f, "{}.{}", self.catalog.name, self.name)?;
            self.reference.iter().try_for_each(|reference| write!(f, ".{reference}"))
        }
    }
}

impl Lookup {
    pub fn existing(self) -> Result<OpenTable> {
        match self {
            Self::Found(table) => Ok(table),
            Self::NoTable(address) => Err(address.missing()),
            Self::View(address) => Err(address.is_a_view()),
            Self::NoDatabase(error) => Err(error),
        }
    }
}

impl OpenTable {
    /// For a state whose files nobody will read.
    pub fn unpinned(address: Address, table: TableRef) -> Self {
        Self { address, table, _keeper: None }
    }

    /// For a [preview](table::Table::preview) on this state, which needs `files`.
    pub fn previewed(&self, table: TableRef, files: impl Send + Sync + 'static) -> Self {
        Self { address: self.address.clone(), table, _keeper: Some(Arc::new((self._keeper.clone(), files))) }
    }

    /// The latest state that this server has seen, which another process may have left behind.
    pub async fn last_seen(&self) -> Result<Self> {
        self.with_state(async { Ok(self.table.last_seen().unwrap_or_else(|| self.table.clone())) }).await
    }

    /// The latest state. It is a conflict if the table or the branch was dropped, or the table replaced.
    pub async fn refreshed(&self) -> Result<Self> {
        let latest = self.with_state(table::refresh(&self.table)).await;
        if let Err(error) = &latest {
            self.check_ref_not_dropped(error).await?;
        }
        latest
    }

    /// A commit reports a dropped branch as a dropped table. If that is the cause of `error`, this names the branch.
    pub async fn check_ref_not_dropped(&self, error: &Error) -> Result<()> {
        let Address { catalog, name, reference, .. } = &self.address;
        if let (Some(reference), ErrorKind::Conflict) = (reference, error.kind())
            && let Ok(Some(latest)) = catalog.tables.load(name).await
            && latest.identity() == self.table.identity()
            && reference.open(&latest).await.is_err_and(|error| error.kind() == ErrorKind::NotFound)
        {
            let RefName { kind, name: dropped } = reference;
            return Err(Error::conflict(format!(
                "the {kind} '{dropped}' of table {name} was dropped meanwhile. Nothing was written."
            )));
        }
        Ok(())
    }

    pub async fn as_of(&self, point: &table::AsOf) -> Result<Self> {
        self.with_state(self.table.as_of(point)).await
    }

    async fn with_state(&self, load: impl Future<Output = Result<TableRef>>) -> Result<Self> {
        let (table, pin) = self.address.locks.pinned(load, |table| Some(table)).await?;
        Ok(Self { address: self.address.clone(), table, _keeper: Some(Arc::new(pin)) })
    }
}
