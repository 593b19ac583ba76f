//! Addresses as flags give them, to listen on and to connect to.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::Path;
use std::time::Duration;

use boathouse_base::error::{Error, Result};
use tonic::transport::{Certificate, ClientTlsConfig};
use url::Url;

const DEFAULT_PORT: u16 = 50051;
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let addresses: Vec<_> = text.to_socket_addrs().into_iter().flatten().collect();
    // `localhost` may name ::1 too, but clients mostly try 127.0.0.1.
    addresses.into_iter().min_by_key(SocketAddr::is_ipv6).ok_or("write a host and a port, such as 127.0.0.1:50051")
}

/// The address as HTTP/2 spells it: with `https` if it uses TLS, and otherwise `http`.
pub fn parse_url(text: &str, flag: &str) -> Result<Url> {
    let bad =
        || Error::invalid(format!("{flag} takes an address such as grpc://127.0.0.1:50051, or grpc+tls://HOST:PORT."));
    let url = if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("grpc://{text}")) };
    let url = url.map_err(|_| bad())?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(Error::invalid("the address holds a user's name. Give it as --user instead."));
    }
    let scheme = match url.scheme() {
        "grpc" | "grpc+tcp" => "http",
        "grpc+tls" => "https",
        _ => return Err(bad()),
    };
    let (host, port) = (url.host_str().ok_or_else(bad)?, url.port().unwrap_or(DEFAULT_PORT));
    Url::parse(&format!("{scheme}://{host}:{port}")).map_err(|_| bad())
}

/// Trusts the certificate in the PEM file `authority`, or else the system's authorities.
pub fn client_tls(authority: Option<&Path>) -> Result<ClientTlsConfig> {
    let config = ClientTlsConfig::new().timeout(CONNECT_TIMEOUT);
    let Some(path) = authority else { return Ok(config.with_native_roots()) };
    let pem = std::fs::read(path).map_err(|error| Error::from(error).context(path.display()))?;
    Ok(config.ca_certificate(Certificate::from_pem(pem)))
}
