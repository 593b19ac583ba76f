//! Runs statements and ingests on the engine, and keeps prepared statements.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use arrow_flight::sql::ActionCreatePreparedStatementResult;
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::Grant;
use boathouse_engine::{Description, IngestRequest, Outcome, Prepared, Spooled, StatementKind, Transaction};
use futures::TryStreamExt;
use futures::future::OptionFuture;

use super::command::Source;
use super::registry::random_key;
use super::results::{Answer, Executed, Query};
use super::transactions::Begun;
use crate::access::sessions::{Caller, Driver};
use crate::server::log::LogEntry;
use crate::server::state::ServerState;
use crate::wire;
use crate::wire::decode::Upload;
use crate::wire::encode::schema_bytes;
use crate::wire::parameters::{Announced, IntegersAsDoubles, announce};

/// About how much memory the plan of a query that waits to be fetched takes for each byte of SQL.
const BYTES_PER_SQL_BYTE: usize = 16;

/// A statement with the parameters last bound to it. A syntax tree is many times its text, so only the text is kept.
#[derive(Clone)]
pub struct Handle {
    sql: Arc<str>,
    parameters: Option<Spooled>,
    integers: IntegersAsDoubles,
    /// The transaction that it names, or was prepared in.
    transaction: Option<Begun>,
    user: String,
    /// The token of the session that prepared it.
    pub session: String,
}

impl Handle {
    fn parameter_bytes(&self) -> usize {
        self.parameters.as_ref().map_or(0, Spooled::size_bytes)
    }
}

impl ServerState {
    /// Plans a query, which then runs as its rows are read. Anything else has run to its end when this returns.
    pub async fn run(&self, caller: &Caller, source: Source) -> Result<Executed> {
        let (entry, handle) = self.start(caller, source)?;
        self.execute(caller, handle, entry).await
    }

    pub async fn update(&self, caller: &Caller, source: Source, upload: Upload) -> Result<u64> {
        // After plain text, Java's client waits for the reply without ending its stream.
        let has_parameters = matches!(source, Source::Prepared(_));
        let (mut entry, mut handle) = self.start(caller, source)?;
        if has_parameters {
            let parameters = entry.interrupt().guard(upload.into_parameters(&self.engine)).await;
            (entry, handle.parameters) = entry.unless_failed(parameters)?;
        }
        match self.execute(caller, handle, entry).await?.answer {
            Answer::Count(count) => Ok(count),
            Answer::Finished(..) => Ok(0),
            Answer::Query(query) => {
                let Query { rows, entry, .. } = *query;
                let (entry, ()) = entry.unless_failed(rows.try_for_each(async |_| Ok(())).await)?;
                entry.succeed(0, 0);
                Ok(0)
            }
        }
    }

    pub async fn ingest(
        &self,
        caller: &Caller,
        request: IngestRequest,
        transaction_id: Option<String>,
        upload: Upload,
    ) -> Result<u64> {
        let entry = LogEntry::start(self, caller);
        entry.subject.set_ingest(&request);
        let ingest = async {
            let transaction = self.transactions.of_ingest(caller, transaction_id.as_deref())?;
            transaction.iter().for_each(|transaction| entry.process.join(transaction));
            if request.temporary {
                caller.require_session("a temporary table")?;
            }
            let rows = entry.interrupt().guard(upload.into_rows()).await?;
            let (schema, rows) = rows.ok_or_else(|| Error::invalid("the ingest sent no schema"))?;
            self.engine.ingest(&entry.process, request, schema, rows).await
        };
        let outcome = ingest.await;
        let (entry, count) = entry.unless_failed(outcome)?;
        entry.succeed(count, 0);
        Ok(count)
    }

    /// `None` for a statement that returns a count.
    pub async fn result_schema(&self, caller: &Caller, source: Source) -> Result<Option<SchemaRef>> {
        let (_, description) = self.describe(caller, source).await?;
        Ok(description.result.map(|schema| wire::result_schema(&schema, caller.result_form())))
    }

    pub async fn prepare(&self, caller: &Caller, source: Source) -> Result<ActionCreatePreparedStatementResult> {
        let (handle, description) = self.describe(caller, source).await?;
        // JDBC takes a statement with no result columns for an update.
        let result = description.result.unwrap_or_else(|| Arc::new(Schema::empty()));
        let key = random_key();
        let Announced { schema: parameters, integers } =
            announce(&description.parameters, caller.driver == Driver::Java);
        self.keep(key.clone(), Handle { integers, ..handle });
        Ok(ActionCreatePreparedStatementResult {
            prepared_statement_handle: key.into(),
            dataset_schema: schema_bytes(&wire::result_schema(&result, caller.result_form()))?,
            parameter_schema: schema_bytes(&parameters)?,
        })
    }

    pub async fn bind(&self, caller: &Caller, key: &str, upload: Upload) -> Result<()> {
        let handle = self.find(caller, key)?;
        self.keep(key.into(), Handle { parameters: upload.into_parameters(&self.engine).await?, ..handle });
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

    async fn execute(&self, caller: &Caller, handle: Handle, entry: LogEntry) -> Result<Executed> {
        let (subject, sender, has_transaction) = (entry.subject.clone(), caller.clone(), handle.transaction.is_some());
        let on_parsed = move |statement: &Prepared| {
            subject.set_statement(statement);
            match statement.kind() {
                StatementKind::Session => sender.require_session("SET, USE or SWITCH")?,
                StatementKind::Transaction if !has_transaction => {
                    sender.require_session("BEGIN, COMMIT or ROLLBACK")?
                }
                _ => {}
            }
            Ok((statement.label(), statement.kind()))
        };
        let (entry, _room) = self.admit(&handle, entry).await?;
        let outcome = async {
            let parameters = OptionFuture::from(handle.parameters.as_ref().map(Spooled::to_batch)).await.transpose()?;
            let parameters = parameters.map(|batch| handle.integers.restore(batch)).transpose()?;
            self.engine.execute(&entry.process, handle.sql.clone(), parameters, on_parsed).await
        };
        let (form, outcome) = (caller.result_form(), outcome.await);
        let (entry, ((label, kind), outcome)) = entry.unless_failed(outcome)?;
        let size_bytes = handle.sql.len() * BYTES_PER_SQL_BYTE + handle.parameter_bytes();
        let answer = match outcome {
            Outcome::Count(count) => {
                entry.succeed(count, 0);
                Answer::Count(count)
            }
            Outcome::Rows(schema, rows) if kind == StatementKind::Query => {
                Answer::Query(Box::new(Query { schema: wire::result_schema(&schema, form), rows, entry, size_bytes }))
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
        let (entry, handle) = self.start(caller, source)?;
        let (entry, _room) = self.admit(&handle, entry).await?;
        let subject = entry.subject.clone();
        let on_parsed = move |statement: &Prepared| subject.set_statement(statement);
        let described = self.engine.describe(&entry.process, handle.sql.clone(), on_parsed).await;
        let (entry, description) = entry.unless_failed(described)?;
        entry.discard();
        Ok((handle, description))
    }

    async fn admit(&self, handle: &Handle, entry: LogEntry) -> Result<(LogEntry, Grant)> {
        let room = self.engine.admit_input(&entry.process, handle.sql.len(), handle.parameter_bytes()).await;
        entry.unless_failed(room)
    }

    /// Lists the statement, and puts it into its transaction.
    fn start(&self, caller: &Caller, source: Source) -> Result<(LogEntry, Handle)> {
        let (entry, (handle, transaction)) =
            LogEntry::start(self, caller).unless_failed(self.resolve(caller, source))?;
        transaction.iter().for_each(|transaction| entry.process.join(transaction));
        Ok((entry, handle))
    }

    fn resolve(&self, caller: &Caller, source: Source) -> Result<(Handle, Option<Arc<Transaction>>)> {
        match source {
            Source::Prepared(key) => {
                let mut handle = self.find(caller, &key)?;
                let current = handle.transaction.as_ref().map(Begun::current).transpose()?.flatten();
                handle.transaction.take_if(|_| current.is_none());
                Ok((handle, current))
            }
            Source::Text { sql, transaction_id } => {
                let transaction = transaction_id.map(|id| self.transactions.find(caller, &id)).transpose()?;
                let named = transaction.as_ref().map(|begun| begun.transaction().clone());
                let (user, session) = (caller.user().into(), caller.session.token.clone());
                let (parameters, integers) = Default::default();
                Ok((Handle { sql: sql.into(), parameters, integers, transaction, user, session }, named))
            }
        }
    }

    fn find(&self, caller: &Caller, key: &str) -> Result<Handle> {
        let unknown = || Error::not_found("the prepared statement is closed or has expired. Prepare it again.");
        let handle = self.handles.get(key).ok_or_else(unknown)?;
        caller.require_owner(&handle.user, "prepared statement")?;
        Ok(handle)
    }

    fn keep(&self, key: String, handle: Handle) {
        let size_bytes = handle.sql.len() + handle.parameters.as_ref().map_or(0, Spooled::held_bytes);
        self.handles.insert(key, handle, size_bytes);
    }
}
