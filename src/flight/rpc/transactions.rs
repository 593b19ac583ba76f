//! Flight SQL's own transactions, which a call names by their id, and which need no session.
//!
//! A prepared statement names its transaction only when it is prepared, and ADBC goes on using it after `commit()`. So it
//! follows its client into the next transaction, which is the one that is begun on the same connection or session.

use std::sync::Arc;
use std::time::{Duration, Instant};

use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_engine::Transaction;
use parking_lot::Mutex;

use super::command::Source;
use super::registry::{Registry, random_key};
use crate::access::sessions::{Caller, Driver};
use crate::server::limits::Capacity;
use crate::server::state::ServerState;

/// Two transactions that begin so soon after each other, with no end between them, may be two clients' behind one proxy.
const MIX_UP_WINDOW: Duration = Duration::from_secs(10);

pub struct Transactions {
    by_id: Registry<Begun>,
    /// By [`Caller::client_key`].
    last_steps: Registry<LastStep>,
    stepping: Mutex<()>,
}

#[derive(Clone)]
pub struct Begun {
    user: String,
    transaction: Arc<Transaction>,
    client: Arc<Mutex<Current>>,
}

/// Where one client's prepared statements run.
enum Current {
    In(Arc<Transaction>),
    Autocommit,
    /// The client's commit failed, or it may have been taken for another.
    Unknown,
}

impl Current {
    fn transaction(&self) -> Result<Option<Arc<Transaction>>> {
        match self {
            Self::In(transaction) => Ok(Some(transaction.clone())),
            Self::Autocommit => Ok(None),
            Self::Unknown => Err(Error::not_found("the statement's transaction has ended. Connect again.")),
        }
    }
}

#[derive(Clone)]
struct LastStep {
    client: Arc<Mutex<Current>>,
    /// `None` if the step ended a transaction.
    began_at: Option<Instant>,
}

impl Begun {
    /// `None` for autocommit.
    pub fn current(&self) -> Result<Option<Arc<Transaction>>> {
        if self.transaction.is_open() { Ok(Some(self.transaction.clone())) } else { self.client.lock().transaction() }
    }

    pub fn transaction(&self) -> &Arc<Transaction> {
        &self.transaction
    }
}

impl Transactions {
    pub fn new(capacity: Capacity) -> Self {
        Self { by_id: Registry::new(capacity), last_steps: Registry::new(capacity), stepping: Mutex::default() }
    }

    /// Returns its id.
    pub fn begin(&self, caller: &Caller) -> String {
        let (_stepping, id, transaction) = (self.stepping.lock(), random_key(), Transaction::begin());
        let client = match self.last_steps.get(&caller.client_key()) {
            Some(LastStep { client, began_at: None }) if matches!(*client.lock(), Current::Autocommit) => client,
            last => {
                let is_mixed_up = |last: &LastStep| last.began_at.is_some_and(|at| at.elapsed() < MIX_UP_WINDOW);
                last.filter(is_mixed_up).into_iter().for_each(|last| *last.client.lock() = Current::Unknown);
                Arc::new(Mutex::new(Current::Autocommit))
            }
        };
        *client.lock() = Current::In(transaction.clone());
        self.last_steps.insert(
            caller.client_key(),
            LastStep { client: client.clone(), began_at: Some(Instant::now()) },
            0,
        );
        self.by_id.insert(id.clone(), Begun { user: caller.user().into(), transaction, client }, 0);
        id
    }

    pub fn find(&self, caller: &Caller, id: &str) -> Result<Begun> {
        let unknown =
            || Error::not_found("the transaction has ended or expired, or dates from before a restart. Connect again.");
        let begun = self.by_id.get(id).ok_or_else(unknown)?;
        caller.require_owner(&begun.user, "transaction").map(|()| begun)
    }

    /// ADBC 1.13 does not name its transaction in an ingest, which its `rollback()` must undo all the same.
    pub fn of_ingest(&self, caller: &Caller, id: Option<&str>) -> Result<Option<Arc<Transaction>>> {
        match (id, self.last_steps.get(&caller.client_key())) {
            (Some(id), _) => Ok(Some(self.find(caller, id)?.transaction)),
            (None, Some(last)) if caller.driver == Driver::Adbc => last.client.lock().transaction(),
            (None, _) => Ok(None),
        }
    }

    fn note_end(&self, caller: &Caller, Begun { client, .. }: Begun, is_clean: bool) {
        let _stepping = self.stepping.lock();
        if let Some(LastStep { client: other, began_at: None }) = self.last_steps.get(&caller.client_key()) {
            *other.lock() = Current::Unknown;
        }
        let is_known = is_clean && matches!(*client.lock(), Current::In(_));
        *client.lock() = if is_known { Current::Autocommit } else { Current::Unknown };
        self.last_steps.insert(caller.client_key(), LastStep { client, began_at: None }, 0);
    }

    /// Rolls back what a client that is leaving has open.
    pub async fn close(&self, caller: &Caller) {
        let current = self.last_steps.remove(&caller.client_key());
        let current = current.map(|last| std::mem::replace(&mut *last.client.lock(), Current::Unknown));
        let begun = if let Some(Current::In(transaction)) = current { Some(transaction) } else { None };
        for transaction in begun.into_iter().chain(caller.session.state.transaction()) {
            transaction.abort("its session was closed").await;
        }
    }

    pub fn sweep(&self) {
        self.by_id.sweep(|_| false);
        self.last_steps.sweep(|_| false);
    }
}

impl ServerState {
    pub async fn end_transaction(&self, caller: &Caller, id: &str, commits: bool) -> Result<()> {
        let begun = match self.transactions.find(caller, id) {
            // A client rolls back after a commit that failed.
            Err(error) if !commits && error.kind() == ErrorKind::NotFound => return Ok(()),
            found => found?,
        };
        begun.transaction.close();
        let source =
            Source::Text { sql: if commits { "COMMIT" } else { "ROLLBACK" }.into(), transaction_id: Some(id.into()) };
        let outcome = self.run(caller, source).await;
        self.transactions.by_id.remove(id);
        self.transactions.note_end(caller, begun, outcome.is_ok());
        outcome.map(drop)
    }
}
