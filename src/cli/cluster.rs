//! `boathouse worker`, and the flags by which a server uses workers.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use boathouse_base::error::Result;
use boathouse_engine::{ClusterConfig, ClusterCredentials, Engine, Secret};
use boathouse_flight::Worker;
use bytesize::ByteSize;
use clap::Args;

use super::addresses::{client_tls, parse_address, parse_url};
use super::flags::{EngineArguments, TlsArguments};
use super::signals::StopSignals;
use super::terminal;

#[derive(Args)]
pub struct CoordinatorArguments {
    /// Their addresses. They and this server need the same BOATHOUSE_CLUSTER_SECRET
    #[arg(long, env = "BOATHOUSE_WORKERS", value_name = "URL,...", value_delimiter = ',')]
    workers: Vec<String>,
    /// A statement whose files are smaller than this, all together, stays on this server
    #[arg(long, env = "BOATHOUSE_DISTRIBUTE_FROM", value_name = "SIZE", default_value = "128MiB")]
    distribute_from: ByteSize,
    /// Trust this PEM certificate for workers, in place of the system's authorities
    #[arg(long, env = "BOATHOUSE_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
}

impl CoordinatorArguments {
    pub fn config(&self) -> Result<Option<ClusterConfig>> {
        if self.workers.is_empty() {
            return Ok(None);
        }
        Ok(Some(ClusterConfig {
            workers: self.workers.iter().map(|url| parse_url(url.trim(), "--workers")).collect::<Result<_>>()?,
            credentials: credentials(self.tls_ca.as_deref())?,
            distribute_from_bytes: self.distribute_from.as_u64(),
        }))
    }
}

#[derive(Args)]
#[command(after_help = "BOATHOUSE_CLUSTER_SECRET must hold the same secret as the server's.")]
pub struct WorkerArguments {
    /// The address to serve on. Port 0 picks a free one
    #[arg(long, env = "BOATHOUSE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:50052", value_parser = parse_address)]
    listen: SocketAddr,
    #[command(flatten)]
    engine: EngineArguments,
    #[command(flatten)]
    tls: TlsArguments,
    /// Trust this PEM certificate for the other workers, in place of the system's authorities
    #[arg(long, env = "BOATHOUSE_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
}

pub async fn run_worker(WorkerArguments { listen, engine, tls, tls_ca }: WorkerArguments) -> Result<()> {
    let (credentials, mut signals) = (credentials(tls_ca.as_deref())?, StopSignals::listen()?);
    let (engine, no_tls) = (Engine::open(engine.into()).await?, tls.no_tls);
    let worker = Worker::start(&engine, credentials, listen, tls.files().as_ref(), no_tls)?;
    terminal::print_line(&format!("listening on {}", worker.url))?;
    signals.next().await;
    drop(worker);
    engine.remove_spills().await
}

/// The secret has no flag, since a process's arguments are public.
fn credentials(authority: Option<&Path>) -> Result<ClusterCredentials> {
    let secret = Secret::new(&std::env::var("BOATHOUSE_CLUSTER_SECRET").unwrap_or_default())?;
    Ok(ClusterCredentials { secret, tls: client_tls(authority)? })
}
