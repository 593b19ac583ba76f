//! Listening sockets, with the HTTP/2 and TLS settings that a server and a worker share.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use boathouse_base::error::{Error, Result, root_cause};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, ServerTlsConfig};

/// Lets a client send a few batches ahead. HTTP/2's default of 64 KiB would stall it in every one.
const STREAM_WINDOW_BYTES: u32 = 16 << 20;
/// Above a stream's window, so that one ingest that waits for its table does not block the connection's other calls.
const CONNECTION_WINDOW_BYTES: u32 = 64 << 20;
pub const FRAME_BYTES: u32 = 1 << 20;
const MAX_CALLS_PER_CONNECTION: u32 = 1_000;
const KEEPALIVE: Duration = Duration::from_mins(1);

pub struct Listener {
    pub builder: tonic::transport::Server,
    pub incoming: TcpIncoming,
    /// Such as `grpc://127.0.0.1:50051`.
    pub url: String,
}

impl Listener {
    /// `tls` is the certificate chain and its key, in PEM files.
    pub fn open(address: SocketAddr, tls: Option<&(PathBuf, PathBuf)>) -> Result<Self> {
        let (builder, scheme) = match tls {
            Some((certificate, key)) => (with_tls(builder(), certificate, key)?, "grpc+tls"),
            None => (builder(), "grpc"),
        };
        let (incoming, address) = bind(address)?;
        Ok(Self { builder, incoming, url: format!("{scheme}://{address}") })
    }
}

pub fn builder() -> tonic::transport::Server {
    tonic::transport::Server::builder()
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
        .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
        .http2_keepalive_interval(Some(KEEPALIVE))
        .http2_keepalive_timeout(Some(KEEPALIVE))
}

fn with_tls(builder: tonic::transport::Server, certificate: &Path, key: &Path) -> Result<tonic::transport::Server> {
    let read = |path: &Path| {
        std::fs::read(path).map_err(|error| Error::invalid(format!("cannot read {}: {error}", path.display())))
    };
    let identity = Identity::from_pem(read(certificate)?, read(key)?);
    builder.tls_config(ServerTlsConfig::new().identity(identity).timeout(KEEPALIVE)).map_err(|error| {
        let (certificate, key) = (certificate.display(), key.display());
        Error::invalid(format!("{certificate} and {key} are not a PEM certificate and its key: {}", root_cause(&error)))
    })
}

pub fn bind(address: SocketAddr) -> Result<(TcpIncoming, SocketAddr)> {
    let bound = TcpIncoming::bind(address).and_then(|incoming| {
        let address = incoming.local_addr()?;
        // HTTP/2's pings start after the greeting, so only TCP notices a peer that vanished before it.
        Ok((incoming.with_nodelay(Some(true)).with_keepalive(Some(KEEPALIVE)), address))
    });
    bound.map_err(|error| {
        let cause = match error.kind() {
            ErrorKind::AddrInUse => "the port is taken. Stop what uses it, or give another port.".into(),
            ErrorKind::AddrNotAvailable => "this machine has no such address. Give one of its own.".into(),
            _ => error.to_string(),
        };
        Error::unavailable(format!("cannot listen on {address}: {cause}"))
    })
}
