//! Transactions: writes whose files are on storage and in no snapshot, until they commit together.

mod commit;
mod pending;
mod write;

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use boathouse_base::error::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

pub(crate) use self::commit::before_ddl;
use self::pending::Pending;
use crate::Process;
use crate::names::Address;
use crate::planning::Planner;

/// Orphan removal may take files that are a day old.
const MAX_AGE: Duration = Duration::from_hours(12);
/// How soon a new `idle_transaction_timeout` counts for a transaction that has written already.
const SETTING_POLL: Duration = Duration::from_millis(500);

pub struct Transaction {
    /// Held by a write, a commit or a rollback.
    changing: tokio::sync::Mutex<()>,
    state: Mutex<TransactionState>,
}

struct TransactionState {
    tables: Vec<Arc<Pending>>,
    is_open: bool,
    /// Why its writes are gone. Every statement fails so, until its client ends it.
    aborted: Option<Error>,
    statement_count: usize,
    last_used: Instant,
    /// Present while it has pending writes. It stops the task that times it out.
    timer: Option<DropGuard>,
}

impl Transaction {
    pub fn begin() -> Arc<Self> {
        let (tables, aborted, timer, last_used) = (Vec::new(), None, None, Instant::now());
        let state = TransactionState { tables, is_open: true, aborted, statement_count: 0, last_used, timer };
        Arc::new(Self { changing: Default::default(), state: Mutex::new(state) })
    }

    pub fn is_open(&self) -> bool {
        self.state.lock().is_open
    }

    /// Lets no further write begin. One under way still joins the commit.
    pub fn close(&self) {
        self.state.lock().is_open = false;
    }

    /// Rolls back for a `cause` other than its client's ROLLBACK.
    pub async fn abort(&self, cause: &str) {
        let message = format!("the transaction was rolled back, because {cause}. Nothing was written.");
        self.state.lock().aborted.get_or_insert(Error::new(ErrorKind::Conflict, message));
        Pending::release_all(self.take_tables()).await;
    }

    pub(crate) fn check_not_aborted(&self) -> Result<()> {
        match &self.state.lock().aborted {
            Some(cause) => Err(Error::new(cause.kind(), format!("{cause} Roll back, and run it again."))),
            None => Ok(()),
        }
    }

    pub(crate) fn pending(&self, address: &Address) -> Option<Arc<Pending>> {
        self.state.lock().tables.iter().find(|pending| pending.base.address.is_same_table(address)).cloned()
    }

    pub(crate) async fn roll_back(&self, process: &Process) -> Result<()> {
        let _changing = process.wait_for(self.changing.lock()).await?;
        self.state.lock().aborted = None;
        Pending::release_all(self.take_tables()).await;
        Ok(())
    }

    fn take_tables(&self) -> Vec<Arc<Pending>> {
        let mut state = self.state.lock();
        state.timer = None;
        std::mem::take(&mut state.tables)
    }

    /// Takes the place of what was pending for that table.
    fn put(self: &Arc<Self>, planner: &Planner, pending: Pending) -> Result<()> {
        let mut state = self.state.lock();
        if let Some(cause) = &state.aborted {
            return Err(cause.clone());
        }
        state.tables.retain(|old| !old.base.address.is_same_table(&pending.base.address));
        state.tables.push(Arc::new(pending));
        state.timer.get_or_insert_with(|| {
            let (ended, engine) = (CancellationToken::new(), &planner.engine);
            let (session, mut timeout) = (Arc::downgrade(&planner.session), planner.settings.idle_transaction_timeout);
            let timeout = move || {
                timeout = session.upgrade().map_or(timeout, |session| session.settings().idle_transaction_timeout);
                if timeout.is_zero() { MAX_AGE } else { timeout }
            };
            // A shutdown waits for it, and so for the removal of the files.
            engine.commits.spawn(time_out(Arc::downgrade(self), timeout, ended.clone(), engine.stopping.clone()));
            ended.drop_guard()
        });
        Ok(())
    }

    fn idle_time(&self) -> Duration {
        let state = self.state.lock();
        if state.statement_count > 0 { Duration::ZERO } else { state.last_used.elapsed() }
    }
}

async fn time_out(
    transaction: Weak<Transaction>,
    mut timeout: impl FnMut() -> Duration,
    ended: CancellationToken,
    stopping: CancellationToken,
) {
    let idle = async {
        let (mut limit, mut idle_time) = (timeout(), Duration::ZERO);
        while idle_time < limit {
            tokio::time::sleep(SETTING_POLL.min(limit - idle_time)).await;
            limit = timeout();
            idle_time = transaction.upgrade().map_or(limit, |transaction| transaction.idle_time());
        }
        format!("it ran no statement for its idle_transaction_timeout of {}", humantime::format_duration(limit))
    };
    let cause = tokio::select! {
        biased;
        () = ended.cancelled() => return,
        () = stopping.cancelled() => "the server is shutting down".into(),
        () = tokio::time::sleep(MAX_AGE) => "its first write is 12 hours old".into(),
        cause = idle => cause,
    };
    if let Some(transaction) = transaction.upgrade() {
        transaction.abort(&cause).await;
    }
}

/// Keeps a transaction from being idle.
pub(crate) struct InUse(Arc<Transaction>);

impl InUse {
    pub fn new(transaction: &Arc<Transaction>) -> Self {
        transaction.state.lock().statement_count += 1;
        Self(transaction.clone())
    }

    pub fn transaction(&self) -> Arc<Transaction> {
        self.0.clone()
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        (state.statement_count, state.last_used) = (state.statement_count - 1, Instant::now());
    }
}
