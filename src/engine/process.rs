//! The statements under way: who runs each, how far it has come, and how it is stopped.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use boathouse_base::commit_token::CommitToken;
use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_base::interrupt::Interrupt;
use boathouse_base::memory::{Metered, limit_bytes};
use datafusion::execution::memory_pool::MemoryPool;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::transaction::InUse;
use crate::{Role, Session, Transaction};

/// One statement, from its arrival until its last row is sent and its last task has stopped.
pub struct Process {
    pub(crate) id: i64,
    pub(crate) session: Arc<Session>,
    pub(crate) started_at: Instant,
    pub(crate) memory: Arc<Metered>,
    interrupt: Interrupt,
    progress: Mutex<Progress>,
    list: Arc<ProcessList>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ProcessState {
    #[default]
    Planning,
    /// Planned, and not yet fetched.
    Ready,
    /// For memory, or for its table.
    Waiting,
    Running,
    Committing,
}

#[derive(Default)]
struct Progress {
    state: ProcessState,
    sql: Option<String>,
    timer: Option<AbortOnDropHandle<()>>,
    commit_token: Option<CommitToken>,
    transaction: Option<InUse>,
}

impl Process {
    /// Raising it stops the statement, unless its commit has begun.
    pub fn interrupt(&self) -> &Interrupt {
        &self.interrupt
    }

    /// Runs the statement in `transaction`, and not in its session's.
    pub fn join(&self, transaction: &Arc<Transaction>) {
        self.progress.lock().transaction = Some(InUse::new(transaction));
    }

    pub(crate) fn transaction(&self) -> Option<Arc<Transaction>> {
        self.progress.lock().transaction.as_ref().map(InUse::transaction)
    }

    /// A token belongs to one call, whatever the session's other calls set meanwhile.
    pub fn set_commit_token(&self, commit_token: Option<CommitToken>) {
        self.progress.lock().commit_token = commit_token;
    }

    pub(crate) fn commit_token(&self) -> Option<CommitToken> {
        self.progress.lock().commit_token.clone()
    }

    /// Shows it in SHOW PROCESSLIST from now on.
    pub(crate) fn list(self: &Arc<Self>) {
        self.list.entries.lock().by_id.insert(self.id, Arc::downgrade(self));
    }

    pub(crate) fn state(&self) -> ProcessState {
        self.progress.lock().state
    }

    pub(crate) fn enter(&self, state: ProcessState) {
        self.interrupt.resume();
        self.progress.lock().state = state;
    }

    pub(crate) fn begin_commit(&self) -> Result<()> {
        self.interrupt.defer()?;
        self.progress.lock().state = ProcessState::Committing;
        Ok(())
    }

    pub(crate) fn sql(&self) -> Option<String> {
        self.progress.lock().sql.clone()
    }

    pub(crate) fn show_as(&self, sql: String) {
        self.progress.lock().sql = Some(sql);
    }

    /// Shows the wait in SHOW PROCESSLIST. An interrupt ends it, also inside a change that otherwise runs to its end.
    pub(crate) async fn wait_for<T>(&self, wait: impl Future<Output = T>) -> Result<T> {
        let before = std::mem::replace(&mut self.progress.lock().state, ProcessState::Waiting);
        let outcome = tokio::select! {
            biased;
            value = wait => Ok(value),
            cause = self.interrupt.raised() => Err(cause),
        };
        self.progress.lock().state = before;
        outcome
    }

    /// Applies the session's `statement_timeout`, which counts from the statement's arrival.
    pub(crate) fn start_timer(&self) {
        let timeout = self.session.settings().statement_timeout;
        if timeout.is_zero() {
            return;
        }
        let (interrupt, left) = (self.interrupt.clone(), timeout.saturating_sub(self.started_at.elapsed()));
        self.progress.lock().timer = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(left).await;
            interrupt.raise(timed_out(timeout));
        })));
    }

    fn is_visible_to(&self, session: &Session) -> bool {
        session.user() == self.session.user() || session.grants.is_admin()
    }
}

fn timed_out(timeout: Duration) -> Error {
    let timeout = humantime::format_duration(timeout);
    Error::new(ErrorKind::TimedOut, format!("the statement was stopped by its statement_timeout of {timeout}"))
}

impl Drop for Process {
    fn drop(&mut self) {
        self.list.entries.lock().by_id.remove(&self.id);
    }
}

#[derive(Default)]
pub(crate) struct ProcessList {
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    last_id: i64,
    by_id: BTreeMap<i64, Weak<Process>>,
}

impl ProcessList {
    /// It is not listed yet.
    pub fn start(self: &Arc<Self>, session: &Arc<Session>, pool: &Arc<dyn MemoryPool>) -> Arc<Process> {
        let transaction = session.transaction().as_ref().map(InUse::new);
        let mut entries = self.entries.lock();
        entries.last_id += 1;
        Arc::new(Process {
            id: entries.last_id,
            session: session.clone(),
            started_at: Instant::now(),
            memory: Metered::new(pool.clone()),
            interrupt: Interrupt::new(limit_bytes(pool.as_ref())),
            progress: Mutex::new(Progress { transaction, ..Progress::default() }),
            list: self.clone(),
        })
    }

    /// Oldest first.
    pub fn visible_to(&self, session: &Session) -> Vec<Arc<Process>> {
        let mut all: Vec<_> = self.entries.lock().by_id.values().filter_map(Weak::upgrade).collect();
        // Only its ticket is left of a query that was stopped before it was fetched.
        let is_over = |process: &Process| process.state() == ProcessState::Ready && process.interrupt.cause().is_some();
        all.retain(|process| process.is_visible_to(session) && !is_over(process));
        all
    }

    pub fn kill(&self, id: i64, killer: &Session) -> Result<()> {
        let found = self.entries.lock().by_id.get(&id).and_then(Weak::upgrade);
        let process = found.ok_or_else(|| Error::not_found(format!("no statement with the id {id} is running")))?;
        if !process.is_visible_to(killer) {
            killer.grants.require(Role::Admin, "KILL QUERY of another user's statement")?;
        }
        process.interrupt.raise(Error::cancelled("the statement was cancelled by KILL QUERY"));
        Ok(())
    }
}
