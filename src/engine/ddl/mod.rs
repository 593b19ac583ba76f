//! The statements that change a catalog's contents, other than CREATE TABLE.

pub mod alter;
mod columns;
pub mod create;
pub mod frame_replace;
pub mod refs;
pub mod views;

use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_sql::{Name, Statement};

use crate::ddl::alter::alter_table;
use crate::names::{self, Address, database_address, spelled};
use crate::planning::Planner;
use crate::{Engine, Process, Role, Session};

pub(crate) async fn run_ddl(planner: &mut Planner, statement: &Statement) -> Result<()> {
    let catalogs = &planner.engine.catalogs;
    let (outcome, is_excused, excuse) = match statement {
        Statement::AlterTable { table, changes } => return alter_table(planner, table, changes).await,
        Statement::RenameTable { from, to } => return rename_table(planner, from, to).await,
        Statement::DropTable { table, if_exists, purge } => {
            let address = names::address(&planner.engine, &planner.session, table).await?.writable(&planner.session)?;
            let drop = drop_table(&planner.process, &address, *purge);
            (planner.session.frame_replace.around_drop(&address, drop).await, if_exists, ErrorKind::NotFound)
        }
        Statement::RenameView { from, to } => return views::rename_view(planner, from, to).await,
        Statement::DropView { view, if_exists } => {
            (views::drop_view(planner, view).await, if_exists, ErrorKind::NotFound)
        }
        Statement::CreateDatabase { name, if_not_exists } => {
            (create_database(&planner.engine, &planner.session, name).await, if_not_exists, ErrorKind::AlreadyExists)
        }
        Statement::DropDatabase { name, if_exists, cascade } => {
            (drop_database(planner, name, *cascade).await, if_exists, ErrorKind::NotFound)
        }
        Statement::CreateCatalog { name, if_not_exists, keys } => {
            (catalogs.create(name, keys.clone()).await, if_not_exists, ErrorKind::AlreadyExists)
        }
        Statement::DropCatalog { name, if_exists } => (catalogs.remove(name).await, if_exists, ErrorKind::NotFound),
        _ => return Err(Error::internal("not a change to a catalog")),
    };
    outcome.or_else(|error| if *is_excused && error.kind() == excuse { Ok(()) } else { Err(error) })
}

/// `USE name` takes a database of the current catalog, or else a catalog.
pub(crate) async fn use_name(engine: &Engine, session: &Session, name: &Name) -> Result<()> {
    let catalogs = &engine.catalogs;
    let chosen = match name.0.as_slice() {
        [database] => session.use_database(catalogs, &session.catalog(), database).await,
        [catalog, database] => return session.use_database(catalogs, catalog, database).await,
        _ => return Err(Error::invalid(format!("{name} has too many parts for catalog.database"))),
    };
    if chosen.is_err() && spelled(engine.catalog_names(session).await?, name.last()).is_some() {
        return session.switch(catalogs, name.last()).await;
    }
    chosen
}

async fn create_database(engine: &Engine, session: &Session, name: &Name) -> Result<()> {
    let (catalog, database) = database_address(engine, session, name, Role::Writer).await?;
    match spelled(catalog.tables.databases().await?, &database) {
        Some(found) => Err(Error::already_exists(format!("database {}.{found} already exists", catalog.name))),
        None => catalog.tables.create_database(&database).await,
    }
}

async fn drop_database(planner: &Planner, name: &Name, cascade: bool) -> Result<()> {
    let Planner { engine, session, process, .. } = planner;
    let (catalog, database) = database_address(engine, session, name, Role::Writer).await?;
    let database = names::database_in(&catalog, &database).await?;
    let tables = catalog.tables.tables(&database).await?;
    let views = catalog.tables.views(&database).await?;
    if !cascade && tables.len() + views.len() > 0 {
        return Err(Error::invalid(format!("database {database} is not empty. Add CASCADE to drop its tables too.")));
    }
    for table in views {
        catalog.tables.drop_view(&boathouse_table::TableName { database: database.clone(), table }).await?;
    }
    for table in tables {
        drop_table(process, &Address::new(engine, catalog.clone(), &database, &table), false).await?;
    }
    catalog.tables.drop_database(&database).await
}

async fn rename_table(planner: &Planner, from: &Name, to: &Name) -> Result<()> {
    let Planner { engine, session, process, .. } = planner;
    let from = existing(&names::address(engine, session, from).await?.writable(session)?).await?;
    let _lock = from.locks.write_lock(process).await?;
    from.catalog.tables.rename_table(&from.name, &new_address(engine, session, &from, to).await?.name).await
}

/// Where a table or a view goes that is renamed.
async fn new_address(engine: &Engine, session: &Session, from: &Address, to: &Name) -> Result<Address> {
    let database = match to.0.as_slice() {
        [_] => &from.name.database,
        [database, _] if !from.catalog.is_temporary => database,
        [catalog, database, _] if catalog.eq_ignore_ascii_case(&from.catalog.name) => database,
        _ => return Err(Error::invalid(format!("cannot rename {from} to {to}: it stays in its catalog"))),
    };
    let new = Address::new(engine, from.catalog.clone(), database, to.last()).writable(session)?;
    let (mut new, is_table) = new.respelled().await??;
    let holder = if is_table { Some(new.clone()) } else { new.as_view().await? };
    // Only it itself may have the name already, in another case.
    if let Some(holder) = holder.filter(|holder| holder.name != from.name || to.last() == from.name.table) {
        return Err(if is_table { holder.taken() } else { boathouse_table::view_exists(&holder.name) });
    }
    new.name.table = to.last().into();
    new.check_new_name().map(|()| new)
}

async fn existing(address: &Address) -> Result<Address> {
    let (address, exists) = address.respelled().await??;
    if exists { Ok(address) } else { address.refuse_view().await.and(Err(address.missing())) }
}

async fn drop_table(process: &Process, address: &Address, purge: bool) -> Result<()> {
    let _lock = address.locks.write_lock(process).await?;
    let address = existing(address).await?;
    address.catalog.tables.drop_table(&address.name, purge).await
}
