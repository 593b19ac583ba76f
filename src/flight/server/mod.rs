//! Starts the listeners, and shuts them down in order.

pub mod limits;
pub mod listen;
pub mod log;
pub mod metrics;
pub mod state;
pub mod worker;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use boathouse_base::error::{Error, Result, root_cause};
use boathouse_engine::{Engine, Role, Session};
use futures::{Stream, StreamExt, stream};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::DropGuard;
use tonic::transport::server::Connected;
use tonic::transport::{Channel, Endpoint};
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use self::limits::Limits;
use self::listen::{FRAME_BYTES, Listener, bind, builder, is_loopback, require_tls};
use self::state::ServerState;
use crate::access::sessions::{Access, ClientSession};
use crate::access::transport::Gate;
use crate::access::users::Users;

const SWEEP_EVERY: Duration = Duration::from_secs(30);
/// Time for a reply to reach its client during a shutdown.
const LINGER: Duration = Duration::from_millis(250);

#[derive(Clone, Debug)]
pub struct ServerConfig {
    pub listen: SocketAddr,
    pub users_file: Option<PathBuf>,
    pub no_auth: bool,
    /// The certificate chain and its key, in PEM files.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// Lets passwords cross the network unencrypted.
    pub no_tls: bool,
    pub metrics_listen: Option<SocketAddr>,
    pub iceberg_rest_listen: Option<SocketAddr>,
}

/// A running server. Dropping it stops the calls under way without waiting.
pub struct Server {
    url: String,
    /// Such as `http://127.0.0.1:8181`.
    pub iceberg_rest_url: Option<String>,
    state: Arc<ServerState>,
    health: HealthReporter,
    listener: JoinHandle<Result<(), tonic::transport::Error>>,
    _stop_on_drop: DropGuard,
}

impl Server {
    pub async fn start(engine: Arc<Engine>, config: ServerConfig) -> Result<Self> {
        Self::start_with(engine, config, Limits::default()).await
    }

    pub async fn start_with(engine: Arc<Engine>, config: ServerConfig, limits: Limits) -> Result<Self> {
        let access = access(&config)?;
        if let Access::Users(users) = &access
            && let Ok(names) = engine.catalog_names(&Session::new("", Role::Admin, engine.default_settings())).await
        {
            users.warn_of_missing_catalogs(&names);
        }
        let state = ServerState::new(engine, access, limits);
        let Listener { builder, incoming, url } = Listener::open(config.listen, config.tls.as_ref(), &state.engine)?;
        if let Some((incoming, address)) = config.metrics_listen.map(bind).transpose()? {
            tracing::info!(url = format!("http://{address}/metrics"), "serving metrics");
            tokio::spawn(self::metrics::serve(Arc::clone(&state), incoming));
        }
        let iceberg_rest_url =
            config.iceberg_rest_listen.map(|address| crate::rest::start(&state, address, &config)).transpose()?;
        Ok(Self { iceberg_rest_url, ..Self::serve(state, builder, incoming, url) })
    }

    /// Serves `engine` to this process alone, with no listening socket.
    pub async fn embed(engine: Arc<Engine>) -> Result<(Self, Channel)> {
        let access = Access::Embedded(ClientSession::new("local", Role::Admin, engine.default_settings()));
        // The client may be a shell that waits for its user, or a load that waits on a pipe.
        let limits = Limits { stream_idle: Duration::from_hours(24), ..Limits::default() };
        let (near, far) = tokio::io::duplex(FRAME_BYTES as usize);
        let incoming = stream::iter([Ok(far)]).chain(stream::pending());
        let builder = builder(&engine).http2_keepalive_interval(None);
        let server = Self::serve(ServerState::new(engine, access, limits), builder, incoming, "embedded".into());

        let mut near = Some(TokioIo::new(near));
        let connector = tower::service_fn(move |_| {
            std::future::ready(near.take().ok_or_else(|| std::io::Error::other("the embedded server has stopped")))
        });
        let endpoint = Endpoint::from_static("http://embedded");
        Ok((server, endpoint.connect_with_connector(connector).await.map_err(Error::internal)?))
    }

    fn serve<Connection>(
        state: Arc<ServerState>,
        mut builder: tonic::transport::Server,
        incoming: impl Stream<Item = std::io::Result<Connection>> + Send + 'static,
        url: String,
    ) -> Self
    where
        Connection: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static,
    {
        let (health, health_service) = tonic_health::server::health_reporter();
        let router = builder.add_service(Gate::new(Arc::clone(&state))).add_service(health_service);
        let listener =
            tokio::spawn(router.serve_with_incoming_shutdown(incoming, state.stopped.clone().cancelled_owned()));
        let swept = Arc::clone(&state);
        tokio::spawn(async move {
            while swept.stopped.run_until_cancelled(sleep(SWEEP_EVERY)).await.is_some() {
                swept.sweep();
            }
        });
        Self { url, iceberg_rest_url: None, health, listener, _stop_on_drop: state.stopped.clone().drop_guard(), state }
    }

    /// Such as `grpc://127.0.0.1:50051`.
    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// Stops taking calls, gives the running ones a while to end, and waits for the commits under way.
    pub async fn shutdown(self) -> Result<()> {
        let state = &self.state;
        self.health.set_service_status("", ServingStatus::NotServing).await;
        state.calls.close();
        if !state.calls.is_empty() {
            if timeout(state.limits.shutdown_grace, state.calls.wait()).await.is_err() {
                tracing::warn!(calls = state.calls.len(), "stopping the calls that are still running");
                state.engine.shutdown().await;
            }
            sleep(LINGER).await;
        }
        state.stopped.cancel();
        state.calls.wait().await;
        state.results.sweep(|_| true);
        state.engine.shutdown().await;
        state.engine.remove_spills().await?;
        // An idle client can take seconds to notice that it should hang up.
        match timeout(LINGER, self.listener).await {
            Ok(ended) => ended?.map_err(|error| Error::unavailable(root_cause(&error))),
            Err(_) => Ok(()),
        }
    }
}

fn access(config: &ServerConfig) -> Result<Access> {
    // Both ports have the same users, so the one that more machines can reach decides.
    let address = config.iceberg_rest_listen.filter(|_| is_loopback(config.listen)).unwrap_or(config.listen);
    let is_local = is_loopback(address);
    match &config.users_file {
        Some(_) if config.no_auth => {
            Err(Error::invalid("--users and --no-auth contradict each other. Give one of them."))
        }
        Some(path) => {
            require_tls(address, config.tls.is_some(), config.no_tls, "passwords and tokens")?;
            Users::load(path).map(Access::Users)
        }
        None if is_local || config.no_auth => Ok(Access::Open),
        None => Err(Error::invalid(format!(
            "{address} can be reached from other machines. Give --users FILE, or --no-auth to let anyone do anything."
        ))),
    }
}
