//! Listening sockets, with the HTTP/2 and TLS settings that a server and a worker share.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use boathouse_base::error::{Error, Result, root_cause};
use boathouse_engine::Engine;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, ServerTlsConfig};

/// Lets a client send a few batches ahead. HTTP/2's default of 64 KiB would stall it in every one.
const STREAM_WINDOW_BYTES: RangeInclusive<usize> = (1 << 20)..=(16 << 20);
/// An upload that waits for memory keeps its window full, and dozens may wait at once.
const WINDOWS_PER_LIMIT: usize = 512;
/// Only streams hold a client back. One that waits must not use up the window of the one that it waits for.
const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;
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
    pub fn open(address: SocketAddr, tls: Option<&(PathBuf, PathBuf)>, engine: &Engine) -> Result<Self> {
        let (builder, scheme) = match tls {
            Some((certificate, key)) => (with_tls(builder(engine), certificate, key)?, "grpc+tls"),
            None => (builder(engine), "grpc"),
        };
        let (incoming, address) = bind(address)?;
        Ok(Self { builder, incoming, url: format!("{scheme}://{address}") })
    }
}

pub fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

/// `exposed` is what others on the network could read.
pub fn require_tls(address: SocketAddr, has_tls: bool, is_waived: bool, exposed: &str) -> Result<()> {
    if has_tls || is_waived || is_loopback(address) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{address} can be reached from other machines, and {exposed} would cross the network unencrypted. \
         Give --tls-cert and --tls-key, or --no-tls if the network or a proxy protects them."
    )))
}

pub fn builder(engine: &Engine) -> tonic::transport::Server {
    let window_bytes = engine.scheduler().limit_bytes() / WINDOWS_PER_LIMIT;
    tonic::transport::Server::builder()
        .initial_stream_window_size(window_bytes.clamp(*STREAM_WINDOW_BYTES.start(), *STREAM_WINDOW_BYTES.end()) as u32)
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
