//! Binds a statement's parameters, and hands it to the code that describes or runs it.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Fields, Schema};
use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_sql::Statement;
use boathouse_variant as variant;
use futures::future::OptionFuture;
use futures::{StreamExt, TryStreamExt, stream};

use crate::ddl::create::create_table;
use crate::ddl::{run_ddl, use_name};
use crate::dml::small::insert_into_busy_table;
use crate::dml::{Write, write_table};
use crate::planning::Planner;
use crate::procedures::{self, run_call};
use crate::process::State;
use crate::query::{conform, result_schema, run_query};
use crate::system::explain::{self, explain, plan_only};
use crate::system::processes::kill_query;
use crate::system::show::{self, show};
use crate::transaction::before_ddl;
use crate::{Description, Engine, Outcome, Prepared, Process, StatementKind, Transaction, names};

pub(super) async fn execute(
    engine: Arc<Engine>,
    process: Arc<Process>,
    statement: Arc<Prepared>,
    parameters: Option<RecordBatch>,
) -> Result<Outcome> {
    process.session.frame_replace.note_statement(&statement.statement);
    let parameters = bound(&statement, parameters)?;
    let run_once = {
        let (engine, process, statement) = (engine.clone(), process.clone(), statement.clone());
        move |parameters: Option<RecordBatch>| {
            let (planner, statement) = (Planner::for_statement(&engine, &process, &statement), statement.clone());
            Box::pin(async move {
                let mut planner = planner?;
                planner.parameters = parameters;
                // The commit of an earlier row of parameters has deferred the interrupt.
                planner.process.enter(State::Planning);
                planner.process.interrupt().check()?;
                run(planner, statement).await
            })
        }
    };
    let is_insert = matches!(&*statement.statement, Statement::Insert(_));
    let batch = match parameters {
        Some(batch) if batch.num_rows() == 0 => {
            return Ok(
                match describe(Planner::for_statement(&engine, &process, &statement)?, &statement).await?.result {
                    Some(schema) => RecordBatch::new_empty(schema).into(),
                    None => Outcome::Count(0),
                },
            );
        }
        Some(batch) if batch.num_rows() > 1 && !is_insert => batch,
        parameters => return run_once(parameters).await,
    };

    let row_count = batch.num_rows();
    let mut runs = (0..row_count).map(move |row| run_once(Some(batch.slice(row, 1))));
    match statement.kind() {
        StatementKind::Query => {
            let Some(Outcome::Rows(schema, first)) = OptionFuture::from(runs.next()).await.transpose()? else {
                return Err(Error::internal("a query returned a count"));
            };
            let rest = stream::iter(runs).then(|run| async { run.await.map(rows_of) }).try_flatten();
            let wanted = schema.clone();
            Ok(Outcome::Rows(schema, first.chain(rest.map(move |batch| conform(&batch?, &wanted))).boxed()))
        }
        StatementKind::Update => {
            // A token can commit only once, so its rows commit together.
            let implicit =
                process.commit_token().filter(|_| process.transaction().is_none()).map(|_| Transaction::begin());
            implicit.iter().for_each(|transaction| process.join(transaction));
            let mut total = 0;
            for (row, run) in runs.enumerate() {
                let place = format!("parameter row {} of {row_count}", row + 1);
                match (run.await, process.transaction()) {
                    (Ok(Outcome::Count(count)), _) => total += count,
                    (Ok(Outcome::Rows(..)), _) => return Err(Error::internal("an update returned rows")),
                    (Err(error), _) if row == 0 => return Err(error),
                    (Err(error), None) => {
                        return Err(error.context(format!("{place} (the rows before it are committed)")));
                    }
                    // The earlier rows cannot be told from the transaction's other writes, and must not commit alone.
                    (Err(error), Some(transaction)) => {
                        transaction.abort(&format!("{place} failed")).await;
                        return Err(error.context(format!("{place} (its transaction is rolled back)")));
                    }
                }
            }
            if let Some(transaction) = implicit {
                transaction.commit(&Planner::new(&engine, &process)?).await?;
            }
            Ok(Outcome::Count(total))
        }
        _ => Err(Error::invalid("this statement takes one row of parameters")),
    }
}

fn rows_of(outcome: Outcome) -> boathouse_datafile::read::BatchStream {
    match outcome {
        Outcome::Rows(_, rows) => rows,
        Outcome::Count(_) => stream::empty().boxed(),
    }
}

/// Checks the parameters' number, names them `$1`, `$2` and so on, and reads those that say they are VARIANT.
fn bound(statement: &Prepared, parameters: Option<RecordBatch>) -> Result<Option<RecordBatch>> {
    let given = parameters.as_ref().map_or(0, RecordBatch::num_columns);
    if given != statement.parameter_count {
        let wanted = statement.parameter_count;
        return Err(Error::invalid(format!("the statement has {wanted} parameters, and {given} were bound")));
    }
    let Some(batch) = parameters.filter(|_| given > 0) else { return Ok(None) };
    let mut columns = Vec::new();
    for (number, (field, column)) in (1..).zip(batch.schema().fields().iter().zip(batch.columns())) {
        let column = match column.data_type() {
            _ if variant::has_extension(field) || variant::is_variant(column.data_type()) => {
                variant::from_client(column, 1).map_err(|error| error.context(format!("parameter {number}")))?
            }
            DataType::Dictionary(_, plain) => arrow::compute::cast(column, plain)?,
            _ => column.clone(),
        };
        columns.push((format!("${number}"), column, true));
    }
    Ok(Some(RecordBatch::try_from_iter_with_nullable(columns)?))
}

async fn run(mut planner: Planner, prepared: Arc<Prepared>) -> Result<Outcome> {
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
        Statement::CreateView(create) => crate::ddl::views::create_view(&mut planner, create).await?,
        Statement::CopyInto(copy) => {
            return crate::files::read::copy_into(&mut planner, copy).await.map(Outcome::Count);
        }
        Statement::CopyTo(copy) => {
            session.grants.require(crate::Role::Writer, "COPY TO")?;
            return crate::files::write::copy_to(planner, copy).await.map(Outcome::Count);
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
            set.map_err(|error| error.with_kind(ErrorKind::Invalid))?;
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
            engine.to_the_end(&process, run_ddl(&mut planner, &prepared.statement)).await?;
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
    let types = planned.map(|planned| planned.parameter_types).unwrap_or_default();
    let field =
        |index: usize| Field::new(format!("${}", index + 1), types.get(index).cloned().unwrap_or(DataType::Null), true);
    let parameters = Arc::new(Schema::new((0..prepared.parameter_count).map(field).collect::<Fields>()));
    Ok(Description { result, parameters })
}
