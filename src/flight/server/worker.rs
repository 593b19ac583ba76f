//! A worker's listener.

use std::net::SocketAddr;
use std::path::PathBuf;

use boathouse_base::error::Result;
use boathouse_engine::{ClusterCredentials, Engine};
use tokio_util::task::AbortOnDropHandle;

use super::listen::Listener;

/// A statement's table schemas travel in a header.
const MAX_HEADER_BYTES: u32 = 16 << 20;
/// A stage that waits must not use up the connection's window, or its calls, for one that it waits for.
const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;

/// A running worker. It commits nothing, so it can be dropped at any moment.
pub struct Worker {
    pub url: String,
    _listener: AbortOnDropHandle<Result<(), tonic::transport::Error>>,
}

impl Worker {
    pub fn start(
        engine: &Engine,
        credentials: ClusterCredentials,
        address: SocketAddr,
        tls: Option<&(PathBuf, PathBuf)>,
    ) -> Result<Self> {
        let Listener { builder, incoming, url } = Listener::open(address, tls)?;
        let builder = builder
            .http2_max_header_list_size(MAX_HEADER_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_concurrent_streams(None);
        let serving = builder.serve_with_incoming(engine.worker_service(credentials), incoming);
        Ok(Self { url, _listener: AbortOnDropHandle::new(tokio::spawn(serving)) })
    }
}
