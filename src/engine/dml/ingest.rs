//! Bulk ingest: a client's Arrow stream into a table, as one commit.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use boathouse_base::cpu;
use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_base::memory::{BatchSize, Footprint, split_keeping_metadata};
use boathouse_base::schema::{Field, Type};
use boathouse_datafile::read::BatchStream;
use boathouse_query::exec::{SinkInput, Writing, Written};
use boathouse_query::plan::Target;
use boathouse_storage::Uncommitted;
use boathouse_table::{Operation, TableDefinition, TableRef};
use datafusion::common::runtime::SpawnedTask;
use futures::{StreamExt, TryStreamExt, future, stream};
use parking_lot::Mutex;

use super::Write;
use super::conversion::Conversion;
use super::small::SmallRows;
use super::spool::{Spool, Spooled, plan_of};
use crate::Engine;
use crate::ddl::create::{InitialRows, create_and_fill};
use crate::dml::{check_may_write, write_rows, write_table};
use crate::names::{self, Address, Lookup};
use crate::planning::Planner;
use crate::process::ProcessState;
use crate::refs::{RefName, take_ref};

/// A larger batch is converted in pieces, so that all cores share it.
const PIECE_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfExists {
    Fail,
    Append,
    Replace,
}

#[derive(Clone, Debug)]
pub struct IngestRequest {
    pub catalog: Option<String>,
    pub database: Option<String>,
    pub table: String,
    pub create_if_missing: bool,
    pub if_exists: IfExists,
    pub temporary: bool,
}

pub(crate) struct ClientRows {
    pub schema: SchemaRef,
    source: Source,
}

enum Source {
    Live(Mutex<Option<BatchStream>>),
    Spooled(Spooled),
}

impl ClientRows {
    /// `None` while they are still arriving.
    pub fn size_bytes(&self) -> Option<usize> {
        match &self.source {
            Source::Live(_) => None,
            Source::Spooled(rows) => Some(rows.size_bytes()),
        }
    }

    pub(super) fn stream(&self) -> Result<BatchStream> {
        match &self.source {
            Source::Live(rows) => rows.lock().take().ok_or_else(|| Error::internal("an ingest was read twice")),
            Source::Spooled(rows) => Ok(rows.replay()),
        }
    }
}

pub(crate) async fn ingest(
    planner: &mut Planner,
    request: IngestRequest,
    branch: Option<RefName>,
    schema: SchemaRef,
    rows: BatchStream,
) -> Result<u64> {
    if schema.fields().is_empty() {
        return Err(Error::invalid("the ingest has no columns"));
    }
    let mut rows = ClientRows { schema, source: Source::Live(Mutex::new(Some(rows))) };
    planner.process.enter(ProcessState::Running);
    // With too many ingests under way, this one goes to disk first, so that it holds no memory while its client sends.
    let admitted = planner.engine.scheduler().try_admit_ingest();
    if admitted.is_none() {
        rows = spooled(&planner.engine, rows).await?;
    }
    ingest_rows(planner, request, branch, rows).await.map_err(|error| match error.kind() {
        ErrorKind::Invalid => Error::invalid(format!(
            "{}. Nothing was written.",
            error.to_string().trim_end_matches(" Nothing was loaded.").trim_end_matches('.')
        )),
        _ => error,
    })
}

async fn ingest_rows(
    planner: &mut Planner,
    request: IngestRequest,
    branch: Option<RefName>,
    mut rows: ClientRows,
) -> Result<u64> {
    let (engine, session) = (&planner.engine, &planner.session);
    let mut name = names::full_name(session, request.catalog.as_deref(), request.database.as_deref(), &request.table);
    let address = if request.temporary {
        names::temporary_address(engine, session, &boathouse_sql::Name(vec![request.table.clone()])).await?
    } else {
        let branch = take_ref(engine, session, &mut name).await?.or(branch);
        names::permanent_address(engine, session, &name).await?.at(branch).writable(session)?
    };
    let transaction = planner.process.transaction();
    transaction.iter().try_for_each(|transaction| transaction.check_not_aborted())?;
    let mut table = match (address.look_up().await?, request.if_exists) {
        (Lookup::Found(table), IfExists::Append) => table,
        (Lookup::Found(table), IfExists::Fail) => return Err(table.address.taken()),
        (Lookup::Found(table), IfExists::Replace) => return ingest_new(planner, table.address, true, &rows).await,
        // Whether or not the table was there, a rollback takes the rows back.
        (Lookup::NoTable(address), IfExists::Append) if request.create_if_missing && transaction.is_some() => {
            let definition = definition_for(&rows.schema)?;
            match create_and_fill(planner, address.clone(), definition, false, InitialRows::Empty).await {
                Err(error) if !matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::Conflict) => {
                    return Err(error);
                }
                _ => planner.process.enter(ProcessState::Running),
            }
            address.look_up().await?.existing()?
        }
        (Lookup::NoTable(address), IfExists::Append) if request.create_if_missing => {
            // Another client may create the table first, and then these rows are appended to it.
            rows = spooled(&planner.engine, rows).await?;
            match ingest_new(planner, address.clone(), false, &rows).await {
                Err(error) if matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::Conflict) => {
                    address.look_up().await?.existing()?
                }
                outcome => return outcome,
            }
        }
        (Lookup::NoTable(address), if_exists) if request.create_if_missing => {
            return ingest_new(planner, address, if_exists == IfExists::Replace, &rows).await;
        }
        (missing, _) => missing.existing()?,
    };
    check_may_write(planner, &table, Operation::Append).await?;
    if planner.settings.evolves_schema {
        (table, rows) = super::evolution::add_columns(planner, table, rows).await?;
    }
    Conversion::new(Target::new(table.table.definition(), &planner.settings), &rows.schema)?;
    // A write to a keyed table holds its write lock, which must not wait for a client.
    rows = match table.table.definition().primary_key.is_empty() {
        true => spooled_if_small(&planner.engine, rows).await?,
        false => spooled(&planner.engine, rows).await?,
    };
    write_table(planner, table, &Write::Ingest(&rows)).await
}

async fn ingest_new(planner: &mut Planner, address: Address, replace: bool, rows: &ClientRows) -> Result<u64> {
    create_and_fill(planner, address, definition_for(&rows.schema)?, replace, InitialRows::Client(rows)).await
}

pub(crate) fn definition_for(schema: &Schema) -> Result<TableDefinition> {
    let field = |field: &Arc<arrow::datatypes::Field>| {
        let data_type = Type::from_arrow(field).map_err(|error| error.context(format!("column '{}'", field.name())))?;
        Ok(Field::new(field.name(), data_type))
    };
    Ok(TableDefinition { fields: schema.fields().iter().map(field).collect::<Result<_>>()?, ..Default::default() })
}

/// Waits for the stream's end, or for more rows than a group takes.
async fn spooled_if_small(engine: &Engine, rows: ClientRows) -> Result<ClientRows> {
    if rows.size_bytes().is_some() {
        return Ok(rows);
    }
    let (mut rest, mut head, mut size_bytes) = (rows.stream()?.fuse(), Vec::new(), 0);
    while size_bytes <= SmallRows::max_bytes(engine)
        && let Some(batch) = rest.try_next().await?
    {
        size_bytes += Footprint::of(&batch).max(1);
        head.push(Ok(batch));
    }
    let has_ended = rest.is_done();
    let rows = ClientRows { source: Source::Live(Mutex::new(Some(stream::iter(head).chain(rest).boxed()))), ..rows };
    if has_ended { spooled(engine, rows).await } else { Ok(rows) }
}

pub(super) async fn spooled(engine: &Engine, rows: ClientRows) -> Result<ClientRows> {
    if rows.size_bytes().is_some() {
        return Ok(rows);
    }
    let (mut spool, mut batches) = (Spool::new(engine, rows.schema.clone()), rows.stream()?);
    while let Some(batch) = batches.try_next().await? {
        spool.push(batch).await?;
    }
    Ok(ClientRows { schema: rows.schema, source: Source::Spooled(spool.finish().await?) })
}

pub(crate) async fn write_client_rows(
    planner: &Planner,
    table: &TableRef,
    rows: &ClientRows,
    files: &Arc<Uncommitted>,
) -> Result<Written> {
    let ((schema, batches), writing) =
        (converted(planner, table, rows)?, Writing::new(table, Operation::Append, SinkInput::Rows));
    write_rows(planner, &writing, plan_of(schema, batches)?, rows.size_bytes(), files).await
}

/// The rows with the table's columns.
pub(super) fn converted(planner: &Planner, table: &TableRef, rows: &ClientRows) -> Result<(SchemaRef, BatchStream)> {
    let conversion = Arc::new(Conversion::new(Target::new(table.definition(), &planner.settings), &rows.schema)?);
    let (schema, context) = (conversion.schema.clone(), planner.task_context());
    let mut rows_before = 0;
    let convert = move |piece: RecordBatch| {
        let (conversion, first_row_number) = (conversion.clone(), rows_before + 1);
        rows_before += piece.num_rows() as u64;
        let task = SpawnedTask::spawn(cpu::run(move || conversion.apply(&piece, first_row_number)));
        async { task.await? }
    };
    let piece_bytes = BatchSize::of(&context).batch_bytes.min(PIECE_BYTES);
    let cut = move |batch: RecordBatch| stream::iter(split_keeping_metadata(batch, piece_bytes)).map(Ok);
    let pieces = rows.stream()?.try_filter(|batch| future::ready(batch.num_rows() > 0)).map_ok(cut).try_flatten();
    Ok((schema, pieces.map_ok(convert).try_buffered(cpu::cores() + 1).boxed()))
}
