//! One log line for each statement, however it ends. Values, and the errors that may quote them, need the level debug.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use boathouse_base::error::{ErrorKind, Result};
use boathouse_base::interrupt::{Interrupt, RaiseOnDrop};
use boathouse_base::status::{code_name, shorten};
use boathouse_engine::{IngestRequest, Prepared, Process, RestCall};

use super::metrics::Metrics;
use super::state::ServerState;
use crate::access::sessions::Caller;

const MAX_FIELD_BYTES: usize = 1_000;

/// Dropping it stops the statement and writes its line, so one that is abandoned gets a line too.
pub struct LogEntry {
    pub process: Arc<Process>,
    _stop: RaiseOnDrop,
    metrics: Arc<Metrics>,
    started_at: Instant,
    user: String,
    peer: Option<SocketAddr>,
    pub subject: Arc<Subject>,
    /// `None` if there is nothing to log.
    status: Option<&'static str>,
    error: Option<String>,
    rows: u64,
}

/// What a line is about, which the statement's own thread fills in once it has parsed it.
#[derive(Default)]
pub struct Subject(OnceLock<Description>);

struct Description {
    kind: &'static str,
    sql: Option<String>,
    table: Option<String>,
    may_hold_secret: bool,
}

impl Subject {
    pub fn set_statement(&self, statement: &Prepared) {
        let text = statement.text_without_secrets().filter(|_| logs_values());
        let sql = Some(text.map_or_else(|| printable(&statement.masked_text(MAX_FIELD_BYTES)), printable));
        self.0.get_or_init(|| Description {
            kind: statement.label(),
            sql,
            table: None,
            may_hold_secret: text.is_none(),
        });
    }

    pub fn set_ingest(&self, request: &IngestRequest) {
        let names = [request.catalog.as_deref(), request.database.as_deref(), Some(&request.table)];
        let table = Some(printable(&names.into_iter().flatten().collect::<Vec<_>>().join(".")));
        self.0.get_or_init(|| Description { kind: "ingest", sql: None, table, may_hold_secret: false });
    }

    pub fn set_rest_call(&self, call: &RestCall) {
        let sql = Some(printable(&call.to_string()));
        self.0.get_or_init(|| Description { kind: "rest", sql, table: None, may_hold_secret: false });
    }

    fn get(&self) -> &Description {
        self.0.get().unwrap_or(&Description { kind: "unknown", sql: None, table: None, may_hold_secret: true })
    }
}

impl LogEntry {
    pub fn start(server: &ServerState, caller: &Caller) -> Self {
        server.metrics.running_statements.inc();
        let process = server.engine.start(&caller.session.state);
        process.set_commit_token(caller.commit_token.clone());
        Self {
            _stop: process.interrupt().raise_on_drop(),
            process,
            metrics: Arc::clone(&server.metrics),
            started_at: Instant::now(),
            user: printable(caller.user()),
            peer: caller.peer,
            subject: Arc::default(),
            status: Some(code_name(ErrorKind::Cancelled)),
            error: None,
            rows: 0,
        }
    }

    pub fn interrupt(&self) -> &Interrupt {
        self.process.interrupt()
    }

    /// Ends the entry if a step of its statement failed, and hands it back otherwise.
    pub fn unless_failed<T>(mut self, step: Result<T>) -> Result<(Self, T)> {
        if let Err(error) = &step {
            self.status = Some(code_name(error.kind()));
            self.error = (logs_values() && !self.subject.get().may_hold_secret).then(|| printable(&error.to_string()));
        }
        step.map(|value| (self, value))
    }

    pub fn succeed(mut self, rows_changed: u64, rows_returned: u64) {
        self.metrics.rows_changed.inc_by(rows_changed);
        self.metrics.rows_returned.inc_by(rows_returned);
        self.rows = rows_changed + rows_returned;
        self.status = Some("ok");
    }

    /// For a statement that was only described.
    pub fn discard(mut self) {
        self.status = None;
    }
}

impl Drop for LogEntry {
    fn drop(&mut self) {
        self.metrics.running_statements.dec();
        let Some(status) = self.status else { return };
        let status = if std::thread::panicking() { code_name(ErrorKind::Internal) } else { status };
        let (elapsed, Description { kind, sql, table, .. }) = (self.started_at.elapsed(), self.subject.get());
        self.metrics.record_statement(kind, status, elapsed);
        tracing::info!(
            target: "boathouse::statement",
            user = self.user,
            peer = self.peer.map(tracing::field::display),
            kind,
            status,
            rows = self.rows,
            duration_ms = elapsed.as_micros() as f64 / 1e3,
            table,
            sql,
            error = self.error,
            "statement",
        );
    }
}

fn logs_values() -> bool {
    tracing::enabled!(target: "boathouse::statement", tracing::Level::DEBUG)
}

/// Both log formats escape the ASCII control characters in a string. JSON leaves the others, which terminals also obey.
fn printable(text: &str) -> String {
    let mut escaped = String::new();
    for character in shorten(text, MAX_FIELD_BYTES).chars() {
        match character {
            '\u{7f}'..='\u{9f}' => escaped.extend(character.escape_unicode()),
            _ => escaped.push(character),
        }
    }
    escaped
}
