//! `boathouse serve`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use boathouse_base::error::Result;
use boathouse_base::settings::Settings;
use boathouse_engine::{Engine, EngineConfig};
use boathouse_flight::{Server, ServerConfig};
use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args};

use super::addresses::parse_address;
use super::cluster::CoordinatorArguments;
use super::flags::{EngineArguments, TlsArguments};
use super::signals::StopSignals;
use super::terminal;

#[derive(Args)]
pub struct ServeArguments {
    /// The address to serve on. Port 0 picks a free one
    #[arg(long, env = "BOATHOUSE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:50051", value_parser = parse_address)]
    listen: SocketAddr,
    #[command(flatten)]
    engine: EngineArguments,
    /// The users file: a password hash, a role and grants for each user
    #[arg(long, env = "BOATHOUSE_USERS", value_name = "FILE")]
    users: Option<PathBuf>,
    /// Let anyone do anything, also on an address other than loopback
    #[arg(long, env = "BOATHOUSE_NO_AUTH", value_parser = BoolishValueParser::new(), conflicts_with = "users")]
    no_auth: bool,
    #[command(flatten)]
    tls: TlsArguments,
    /// The address to serve Prometheus metrics on
    #[arg(long, env = "BOATHOUSE_METRICS_LISTEN", value_name = "ADDR", value_parser = parse_address)]
    metrics_listen: Option<SocketAddr>,
    /// The address to serve the Iceberg catalogs on by the REST protocol, for Spark, PyIceberg or DuckDB
    #[arg(long, env = "BOATHOUSE_ICEBERG_REST_LISTEN", value_name = "ADDR", value_parser = parse_address)]
    iceberg_rest_listen: Option<SocketAddr>,
    /// Merge the small files of the tables written to, in the background
    #[arg(long, env = "BOATHOUSE_AUTO_COMPACT", value_name = "on|off", default_value = "on", action = ArgAction::Set, value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    auto_compact: bool,
    /// Compact the tables written to and expire their snapshots this often, such as 10m
    #[arg(long, env = "BOATHOUSE_MAINTAIN_EVERY", value_name = "TIME", value_parser = parse_interval)]
    maintain_every: Option<Duration>,
    /// Stop a statement that takes longer than this, such as 30s, unless its session sets statement_timeout
    #[arg(long, env = "BOATHOUSE_STATEMENT_TIMEOUT", value_name = "TIME", default_value = "0", value_parser = humantime::parse_duration)]
    statement_timeout: Duration,
    /// Roll back a transaction that has written and then runs no statement for this long
    #[arg(long, env = "BOATHOUSE_IDLE_TRANSACTION_TIMEOUT", value_name = "TIME", default_value = "10m", value_parser = humantime::parse_duration)]
    idle_transaction_timeout: Duration,
    /// A folder or an object store's URL whose files SQL may read and write. Repeat it for more [default: none]
    #[arg(long, env = "BOATHOUSE_ALLOW_FILES", value_name = "PREFIX", value_delimiter = ',')]
    allow_files: Vec<String>,
    #[command(flatten, next_help_heading = "With workers")]
    cluster: CoordinatorArguments,
}

pub async fn run(arguments: ServeArguments) -> Result<()> {
    let ServeArguments {
        listen,
        engine,
        users,
        no_auth,
        tls,
        metrics_listen,
        iceberg_rest_listen,
        auto_compact,
        maintain_every,
        statement_timeout,
        idle_transaction_timeout,
        allow_files,
        cluster,
    } = arguments;
    let settings = Settings { statement_timeout, idle_transaction_timeout, ..Settings::default() };
    let auto_compact_after = auto_compact.then_some(Duration::from_secs(1));
    let mut signals = StopSignals::listen()?;
    let engine = Engine::open(EngineConfig {
        auto_compact_after,
        maintain_every,
        settings,
        file_access: boathouse_engine::FileAccess::Under(allow_files),
        cluster: cluster.config()?,
        ..engine.into()
    })
    .await?;
    let config = ServerConfig {
        listen,
        users_file: users,
        no_auth,
        no_tls: tls.no_tls,
        tls: tls.files(),
        metrics_listen,
        iceberg_rest_listen,
    };
    let server = Server::start(engine, config).await?;
    terminal::print_line(&format!("listening on {}", server.url()))?;
    if let Some(url) = &server.iceberg_rest_url {
        terminal::print_line(&format!("Iceberg REST catalog on {url}"))?;
    }

    signals.next().await;
    tracing::info!("stopping once the commits under way have finished");
    stop(server, signals).await
}

/// Waits for the commits under way, unless one more signal comes.
pub async fn stop(server: Server, mut signals: StopSignals) -> Result<()> {
    signals.cancelling("stopped at once by a second signal", server.shutdown()).await
}

fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    let interval = humantime::parse_duration(text).ok().filter(|interval| !interval.is_zero());
    interval.ok_or("write a time above zero with its unit, such as 30s, 10m or 1h")
}
