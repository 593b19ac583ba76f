//! What all the calls to one server share.

use std::net::SocketAddr;
use std::sync::Arc;

use boathouse_engine::Engine;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::limits::Limits;
use super::metrics::Metrics;
use crate::access::sessions::{Access, Sessions};
use crate::rpc::registry::Registry;
use crate::rpc::results::HeldResult;
use crate::rpc::statements::Handle;
use crate::rpc::transactions::Transactions;

pub struct ServerState {
    pub engine: Arc<Engine>,
    pub limits: Limits,
    pub sessions: Sessions,
    pub transactions: Transactions,
    pub handles: Registry<Handle>,
    pub results: Registry<Arc<HeldResult>>,
    pub metrics: Arc<Metrics>,
    /// The calls and result streams under way. Closed when a shutdown begins.
    pub calls: TaskTracker,
    /// Cancelled when a shutdown stops waiting for them.
    pub stopped: CancellationToken,
}

impl ServerState {
    pub fn new(engine: Arc<Engine>, access: Access, limits: Limits) -> Arc<Self> {
        Arc::new(Self {
            sessions: Sessions::new(access, engine.default_settings().clone(), limits.sessions),
            engine,
            limits,
            transactions: Transactions::new(limits.sessions),
            handles: Registry::new(limits.prepared_statements),
            results: Registry::new(limits.results),
            metrics: Arc::default(),
            calls: TaskTracker::new(),
            stopped: CancellationToken::new(),
        })
    }

    pub fn note_refusal(&self, peer: Option<SocketAddr>, refusal: &tonic::Status) {
        self.metrics.refused_calls.inc();
        tracing::warn!(peer = peer.map(tracing::field::display), cause = refusal.message(), "call refused");
    }

    /// Frees what clients have left idle for too long.
    pub fn sweep(&self) {
        self.sessions.sweep();
        self.transactions.sweep();
        self.handles.sweep(|_| false);
        self.results.sweep(|_| false);
    }
}
