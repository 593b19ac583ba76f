//! Runs statements and ingests on the engine, and keeps prepared statements.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow_flight::sql::ActionCreatePreparedStatementResult;
use boathouse_base::error::{Error, Result};
use boathouse_engine::{Description, IngestRequest, Outcome, Prepared, StatementKind};
use futures::TryStreamExt;

use super::command::Source;
use super::registry::random_key;
use super::results::{Answer, Executed, Query};
use crate::access::sessions::Caller;
use crate::server::log::LogEntry;
use crate::server::state::ServerState;
use crate::wire::decode::Upload;
use crate::wire::encode::schema_bytes;
use crate::wire::{self, VariantForm};

/// About how much memory a syntax tree and its plan take for each byte of SQL.
const BYTES_PER_SQL_BYTE: usize = 16;

/// A parsed statement, with the parameters last bound to it.
#[derive(Clone)]
pub struct Handle {
    statement: Arc<Prepared>,
    parameters: Option<RecordBatch>,
    sql_bytes: usize,
    user: String,
    /// The token of the session that prepared it.
    pub session: String,
}

impl Handle {
    fn size_bytes(&self) -> usize {
        self.sql_bytes * BYTES_PER_SQL_BYTE + self.parameters.as_ref().map_or(0, boathouse_base::memory::expanded_bytes)
    }
}

impl ServerState {
    /// Plans a query, which then runs as its rows are read. Anything else has run to its end when this returns.
    pub async fn run(&self, caller: &Caller, source: Source) -> Result<Executed> {
        let entry = LogEntry::start(&self.metrics, caller);
        let (entry, handle) = entry.unless_failed(self.resolve(caller, source).await)?;
        self.execute(caller, handle, entry).await
    }

    pub async fn update(&self, caller: &Caller, source: Source, upload: Upload) -> Result<u64> {
        let entry = LogEntry::start(&self.metrics, caller);
        // After plain text, Java's client waits for the reply without ending its stream.
        let has_parameters = matches!(source, Source::Prepared(_));
        let (mut entry, mut handle) = entry.unless_failed(self.resolve(caller, source).await)?;
        if has_parameters {
            entry.describe_statement(&handle.statement);
            (entry, handle.parameters) = entry.unless_failed(upload.into_parameters().await)?;
        }
        match self.execute(caller, handle, entry).await?.answer {
            Answer::Count(count) => Ok(count),
            Answer::Finished(..) => Ok(0),
            Answer::Query(Query { rows, entry, .. }) => {
                let (entry, ()) = entry.unless_failed(rows.try_for_each(async |_| Ok(())).await)?;
                entry.succeed(0, 0);
                Ok(0)
            }
        }
    }

    pub async fn ingest(&self, caller: &Caller, request: IngestRequest, upload: Upload) -> Result<u64> {
        let mut entry = LogEntry::start(&self.metrics, caller);
        entry.describe_ingest(&request);
        let ingest = async {
            if request.temporary {
                caller.require_session("a temporary table")?;
            }
            let (schema, rows) =
                upload.into_rows().await?.ok_or_else(|| Error::invalid("the ingest sent no schema"))?;
            self.engine.ingest(&caller.session.state, request, schema, rows).await
        };
        let (entry, count) = entry.unless_failed(ingest.await)?;
        entry.succeed(count, 0);
        Ok(count)
    }

    /// `None` for a statement that returns a count.
    pub async fn result_schema(&self, caller: &Caller, source: Source) -> Result<Option<SchemaRef>> {
        let (_, description) = self.describe(caller, source).await?;
        Ok(description.result.map(|schema| wire::result_schema(&schema, variant_form(caller))))
    }

    pub async fn prepare(&self, caller: &Caller, sql: String) -> Result<ActionCreatePreparedStatementResult> {
        let (handle, description) = self.describe(caller, Source::Text(sql)).await?;
        // JDBC takes a statement with no result columns for an update.
        let result = description.result.unwrap_or_else(|| Arc::new(Schema::empty()));
        let key = random_key();
        self.keep(key.clone(), handle);
        Ok(ActionCreatePreparedStatementResult {
            prepared_statement_handle: key.into(),
            dataset_schema: schema_bytes(&wire::result_schema(&result, variant_form(caller)))?,
            parameter_schema: schema_bytes(&wire::parameter_schema(&description.parameters))?,
        })
    }

    pub async fn bind(&self, caller: &Caller, key: &str, upload: Upload) -> Result<()> {
        let handle = self.find(caller, key)?;
        self.keep(key.into(), Handle { parameters: upload.into_parameters().await?, ..handle });
        Ok(())
    }

    /// Closing a handle that has expired is no error.
    pub fn close_prepared(&self, caller: &Caller, key: &str) -> Result<()> {
        if let Some(handle) = self.handles.get(key) {
            caller.require_owner(&handle.user, "prepared statement")?;
            self.handles.remove(key);
        }
        Ok(())
    }

    async fn execute(&self, caller: &Caller, handle: Handle, mut entry: LogEntry) -> Result<Executed> {
        let (label, kind, size_bytes) = (handle.statement.label(), handle.statement.kind(), handle.size_bytes());
        let form = variant_form(caller);
        entry.describe_statement(&handle.statement);
        let outcome = async {
            if kind == StatementKind::Session {
                caller.require_session("SET, USE or SWITCH")?;
            }
            self.engine.execute(&caller.session.state, &handle.statement, handle.parameters).await
        };
        let (entry, outcome) = entry.unless_failed(outcome.await)?;
        let answer = match outcome {
            Outcome::Count(count) => {
                entry.succeed(count, 0);
                Answer::Count(count)
            }
            Outcome::Rows(schema, rows) if kind == StatementKind::Query => {
                Answer::Query(Query { schema: wire::result_schema(&schema, form), rows, entry, size_bytes })
            }
            Outcome::Rows(schema, rows) => {
                let (entry, batches) = entry.unless_failed(rows.try_collect::<Vec<_>>().await)?;
                entry.succeed(0, batches.iter().map(|batch| batch.num_rows() as u64).sum());
                Answer::Finished(wire::result_schema(&schema, form), batches)
            }
        };
        Ok(Executed { label, answer })
    }

    /// ADBC and JDBC prepare every statement, so most faulty ones get no further than this, and are logged here.
    async fn describe(&self, caller: &Caller, source: Source) -> Result<(Handle, Description)> {
        let entry = LogEntry::start(&self.metrics, caller);
        let (mut entry, handle) = entry.unless_failed(self.resolve(caller, source).await)?;
        entry.describe_statement(&handle.statement);
        let (entry, description) =
            entry.unless_failed(self.engine.describe(&caller.session.state, &handle.statement).await)?;
        entry.discard();
        Ok((handle, description))
    }

    async fn resolve(&self, caller: &Caller, source: Source) -> Result<Handle> {
        match source {
            Source::Prepared(key) => self.find(caller, &key),
            Source::Text(sql) => Ok(Handle {
                sql_bytes: sql.len(),
                statement: self.engine.prepare(sql).await?,
                parameters: None,
                user: caller.user().into(),
                session: caller.session.token.clone(),
            }),
        }
    }

    fn find(&self, caller: &Caller, key: &str) -> Result<Handle> {
        let unknown = || Error::not_found("the prepared statement is closed or has expired. Prepare it again.");
        let handle = self.handles.get(key).ok_or_else(unknown)?;
        caller.require_owner(&handle.user, "prepared statement")?;
        Ok(handle)
    }

    fn keep(&self, key: String, handle: Handle) {
        let size_bytes = handle.size_bytes();
        self.handles.insert(key, handle, size_bytes);
    }
}

fn variant_form(caller: &Caller) -> VariantForm {
    VariantForm::of(&caller.session.state.settings())
}
