//! TLS for HTTP/1.1, which tonic's own does not offer.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use boathouse_base::error::{Error, Result};
use futures::{Stream, StreamExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::server::TlsStream;
use tonic::transport::server::TcpIncoming;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_mins(1);

/// The Flight port has read the same files before, and has said what is wrong with them.
pub fn acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect).map_err(Error::invalid)?;
    let key = PrivateKeyDer::from_pem_file(key).map_err(Error::invalid)?;
    #[expect(deprecated, reason = "it picks ring, which the Flight port uses too")]
    let builder = ServerConfig::builder();
    let mut config = builder.with_no_client_auth().with_single_cert(chain, key).map_err(Error::invalid)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

/// Handshakes run side by side, so that a silent client holds up no other.
pub fn accept(
    acceptor: TlsAcceptor,
    incoming: TcpIncoming,
) -> impl Stream<Item = std::io::Result<TlsStream<TcpStream>>> {
    let shake_hands = move |connection: std::io::Result<TcpStream>| {
        let acceptor = acceptor.clone();
        async move { timeout(HANDSHAKE_TIMEOUT, acceptor.accept(connection?)).await? }
    };
    incoming.map(shake_hands).buffer_unordered(usize::MAX)
}
