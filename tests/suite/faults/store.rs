//! Fails, or stalls, the calls to storage that it is told to.

use std::io::ErrorKind;

use object_store::path::Path;
use object_store::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::hooks::{Call, Hook};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The call fails without acting.
    Before,
    /// The call acts, and then reports a failure.
    After,
    /// Like `After`, and every later call fails too.
    Outage,
    /// This write and every later one finds the disk full.
    DiskFull,
    /// The write waits for [`Faults::resume`].
    Stall,
}

#[derive(Debug, Default)]
struct State {
    /// With the number of calls to let pass first.
    armed: Option<(Fault, usize)>,
    struck: Option<String>,
}

#[derive(Debug, Default)]
pub struct Faults {
    state: Mutex<State>,
    pub stalled: Notify,
    pub resume: Notify,
}

impl Faults {
    /// Only `Before` counts reads, since a read does nothing that could happen first.
    pub fn arm(&self, fault: Fault, calls_to_pass: usize) {
        *self.state.lock() = State { armed: Some((fault, calls_to_pass)), struck: None };
    }

    /// The call that the fault struck, if it came to that.
    pub fn disarm(&self) -> Option<String> {
        std::mem::take(&mut *self.state.lock()).struck
    }

    fn next(&self, call: Call, path: &Path) -> Option<Fault> {
        let State { armed, struck } = &mut *self.state.lock();
        let (fault, calls_to_pass) = armed.as_mut()?;
        match (*fault, call) {
            (Fault::Outage, _) if struck.is_some() => Some(Fault::Before),
            (Fault::DiskFull, Call::Write | Call::WriteMore) if struck.is_some() => Some(Fault::DiskFull),
            (Fault::Before, _) | (Fault::After, Call::Delete) | (_, Call::Write | Call::WriteMore)
                if struck.is_none() =>
            {
                *struck = (*calls_to_pass == 0).then(|| format!("{call:?} {path}"));
                *calls_to_pass = calls_to_pass.saturating_sub(1);
                struck.is_some().then_some(*fault)
            }
            _ => None,
        }
    }
}

impl Hook for Faults {
    async fn around<T: Send>(&self, call: Call, path: &Path, act: impl Future<Output = Result<T>> + Send) -> Result<T> {
        let failure = |kind| Err(Error::Generic { store: "faulty", source: std::io::Error::from(kind).into() });
        match self.next(call, path) {
            None => act.await,
            Some(Fault::Before) => failure(ErrorKind::ConnectionRefused),
            Some(Fault::DiskFull) => failure(ErrorKind::StorageFull),
            Some(Fault::After | Fault::Outage) => act.await.and(failure(ErrorKind::TimedOut)),
            Some(Fault::Stall) => {
                self.stalled.notify_one();
                self.resume.notified().await;
                act.await
            }
        }
    }
}
