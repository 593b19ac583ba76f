//! Hands a statement to the code that describes or runs it.

use std::sync::Arc;

use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_sql::Statement;

use crate::ddl::create::create_table;
use crate::ddl::views::create_view;
use crate::ddl::{run_ddl, use_name};
use crate::dml::small::insert_into_busy_table;
use crate::dml::{Write, write_table};
use crate::files::read::copy_into;
use crate::files::write::copy_to;
use crate::planning::Planner;
use crate::procedures::{self, run_call};
use crate::query::{result_schema, run_query};
use crate::system::explain::{self, explain, plan_only};
use crate::system::processes::kill_query;
use crate::system::show::{self, show};
use crate::transaction::before_ddl;
use crate::{Description, Outcome, Prepared, Role, StatementKind, names};

pub(crate) async fn run(mut planner: Planner, prepared: Arc<Prepared>) -> Result<Outcome> {
    let (catalogs, session) = (&planner.engine.catalogs, &planner.session);
    let transaction = planner.process.transaction();
    if let Some(transaction) = &transaction {
        match *prepared.statement {
            Statement::Commit | Statement::Rollback => session.leave(transaction),
            _ if prepared.kind() == StatementKind::Session => {}
            _ => transaction.check_not_aborted()?,
        }
    }
    match &*prepared.statement {
        // A driver's transaction is always open.
        Statement::Begin if transaction.is_some() && session.transaction().is_none() => {}
        Statement::Begin => session.begin()?,
        Statement::Commit if let Some(transaction) = &transaction => transaction.commit(&planner).await?,
        Statement::Rollback if let Some(transaction) = &transaction => transaction.roll_back(&planner.process).await?,
        Statement::Commit | Statement::Rollback => {}
        Statement::Query(query) => return run_query(planner, query).await,
        Statement::Explain { analyze, statement } => {
            return explain(&mut planner, statement, *analyze).await.map(Into::into);
        }
        Statement::Show { what, like } => return show(&mut planner, what, like.as_deref()).await.map(Into::into),
        Statement::Call(call) => {
            before_ddl(&planner, None).await?;
            return run_call(&mut planner, call).await.map(Into::into);
        }
        statement @ (Statement::Insert(_) | Statement::ChangeRows(_) | Statement::CreateTable(_)) => {
            return run_write(&mut planner, statement).await.map(Outcome::Count);
        }
        Statement::CreateView(create) => create_view(&mut planner, create).await?,
        Statement::CopyInto(copy) => {
            return copy_into(&mut planner, copy).await.map(Outcome::Count);
        }
        Statement::CopyTo(copy) => {
            session.grants.require(Role::Writer, "COPY TO")?;
            return copy_to(planner, copy).await.map(Outcome::Count);
        }
        Statement::Truncate(table) => {
            let table = planner.open_committed(&planner.address_to_write(table).await?).await?;
            write_table(&mut planner, table, &Write::Truncate).await?;
        }
        Statement::RefreshTable(table) => drop(planner.open(table).await?),
        Statement::Switch(catalog) => session.switch(catalogs, catalog).await?,
        Statement::Use(name) => use_name(&planner.engine, &planner.session, name).await?,
        Statement::Set { name, value } => {
            let set = session.set_option(catalogs, name, value.as_deref()).await;
            set.map_err(|error| match error.kind() {
                ErrorKind::PermissionDenied => error,
                _ => error.with_kind(ErrorKind::Invalid),
            })?;
        }
        Statement::KillQuery(id) => kill_query(&mut planner, id).await?,
        ddl => {
            let (engine, process) = (planner.engine.clone(), planner.process.clone());
            let table = match ddl {
                Statement::AlterTable { table, .. }
                | Statement::DropTable { table, .. }
                | Statement::DropView { view: table, .. }
                | Statement::RenameView { from: table, .. }
                | Statement::RenameTable { from: table, .. } => names::address(&engine, session, table).await.ok(),
                _ => None,
            };
            before_ddl(&planner, table.as_ref()).await?;
            engine.run_to_completion(&process, run_ddl(&mut planner, &prepared.statement)).await?;
        }
    }
    Ok(Outcome::Count(0))
}

/// Runs INSERT, UPDATE, DELETE, MERGE or CREATE TABLE.
pub(crate) async fn run_write(planner: &mut Planner, statement: &Statement) -> Result<u64> {
    let (table, write) = match statement {
        Statement::Insert(insert) => (&insert.table, Write::Insert(insert)),
        Statement::ChangeRows(change) => (&change.table, Write::ChangeRows(change)),
        Statement::CreateTable(create) => return create_table(planner, create).await,
        _ => return Err(Error::internal("not a write")),
    };
    let address = planner.address_to_write(table).await?;
    if let Write::Insert(insert) = write
        && let Some(row_count) = insert_into_busy_table(planner, &address, insert).await?
    {
        return Ok(row_count);
    }
    let table = planner.open_committed(&address).await?;
    write_table(planner, table, &write).await
}

pub(crate) async fn describe(mut planner: Planner, prepared: &Prepared) -> Result<Description> {
    let needs_plan = prepared.parameter_count > 0 || matches!(*prepared.statement, Statement::Query(_));
    let planned = if needs_plan { plan_only(&mut planner, prepared.explained()).await? } else { None };
    let result = match &*prepared.statement {
        Statement::Query(_) => planned.as_ref().map(|planned| result_schema(&planned.schema)),
        Statement::Explain { .. } => Some(explain::schema()),
        Statement::Show { what, .. } => Some(show::schema(what)),
        Statement::Call(call) => Some(procedures::schema(call)?),
        _ => None,
    };
    let mut parameters = planned.map(|planned| planned.parameter_types).unwrap_or_default();
    parameters.resize_with(prepared.parameter_count, Default::default);
    Ok(Description { result, parameters })
}
