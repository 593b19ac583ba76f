//! Binds a statement's parameters, and runs it once for each row of them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use boathouse_query::plan::insert::has_only_bare_parameters;
use boathouse_query::plan::stored_parameters;
use boathouse_scalar::maps::check_maps_in;
use boathouse_sql::{ChangeForm, Statement};
use boathouse_variant as variant;
use futures::future::OptionFuture;
use futures::{StreamExt, TryStreamExt, stream};

use crate::dispatch::{describe, run};
use crate::planning::Planner;
use crate::process::ProcessState;
use crate::query::conform;
use crate::system::explain::plan_only;
use crate::{Engine, Outcome, Prepared, Process, StatementKind, Transaction};

pub(super) async fn execute(
    engine: Arc<Engine>,
    process: Arc<Process>,
    statement: Arc<Prepared>,
    parameters: Option<RecordBatch>,
) -> Result<Outcome> {
    process.session.frame_replace.note_statement(&statement.statement);
    let parameters = bound(&statement, parameters)?;
    if let Some(parameters) = &parameters {
        check_stored_times(&engine, &process, &statement, parameters).await?;
    }
    let run_once = {
        let (engine, process, statement) = (engine.clone(), process.clone(), statement.clone());
        move |parameters: Option<RecordBatch>| {
            let (planner, statement) = (Planner::for_statement(&engine, &process, &statement), statement.clone());
            Box::pin(async move {
                let mut planner = planner?;
                planner.parameters = parameters;
                // The commit of an earlier row of parameters has deferred the interrupt.
                planner.process.enter(ProcessState::Planning);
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

async fn check_stored_times(
    engine: &Arc<Engine>,
    process: &Arc<Process>,
    statement: &Prepared,
    parameters: &RecordBatch,
) -> Result<()> {
    let may_cut = stored_parameters::has_times(parameters)
        && match statement.explained() {
            Statement::Insert(insert) => !has_only_bare_parameters(&insert.source)?,
            Statement::ChangeRows(change) => !matches!(change.form, ChangeForm::Delete { .. }),
            other => matches!(other, Statement::CreateTable(_)),
        };
    if !may_cut {
        return Ok(());
    }
    let mut planner = Planner::for_statement(engine, process, statement)?;
    let Some(planned) = plan_only(&mut planner, statement.explained()).await? else { return Ok(()) };
    let (parameters, time_zone) = (parameters.clone(), planner.settings.time_zone.clone());
    planner.run_blocking(move || stored_parameters::check(&planned.plan, &parameters, &time_zone)).await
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
        check_maps_in(&column).map_err(|error| error.context(format!("parameter {number}")))?;
        columns.push((format!("${number}"), column, true));
    }
    Ok(Some(RecordBatch::try_from_iter_with_nullable(columns)?))
}
