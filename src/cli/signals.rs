//! Ctrl-C and SIGTERM.

use boathouse_base::error::{Error, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Notices the signals that arrive after it was made.
pub struct StopSignals(Vec<Signal>);

impl StopSignals {
    pub fn listen() -> Result<Self> {
        Ok(Self(vec![signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    /// A handler stays for the life of the process, so a shell that handled SIGTERM would ignore it at its prompt.
    pub fn listen_for_ctrl_c() -> Result<Self> {
        Ok(Self(vec![signal(SignalKind::interrupt())?]))
    }

    pub async fn next(&mut self) {
        futures::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }

    /// Runs `work`, unless a signal comes first. Then it is dropped, and the error is `message`.
    pub async fn cancelling<T>(&mut self, message: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.next() => Err(Error::cancelled(message)),
            outcome = work => outcome,
        }
    }
}
