//! Reaches a server for `sql` and `load`: a running one, or one embedded in this process.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use boathouse_base::error::{Error, Result, root_cause};
use boathouse_engine::Engine;
use boathouse_flight::Server;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args};
use tonic::transport::{Channel, Endpoint};

use super::addresses::{CONNECT_TIMEOUT, client_tls, parse_url};
use super::client::{Client, Credentials};
use super::flags::EngineArguments;
use super::signals::StopSignals;
use super::{password, serve, terminal};

/// HTTP/2's default window would stall a large result after every 64 KiB.
const WINDOW_BYTES: u32 = 16 << 20;

#[derive(Args)]
#[command(next_help_heading = "With a running server")]
pub struct ConnectArguments {
    /// Its address: grpc://HOST:PORT, or grpc+tls://HOST:PORT
    #[arg(long, env = "BOATHOUSE_CONNECT", value_name = "URL")]
    connect: Option<String>,
    /// The user to log in as
    #[arg(long, env = "BOATHOUSE_USER", value_name = "NAME")]
    user: Option<String>,
    /// The user's password, asked for if it is not given
    #[arg(long, env = "BOATHOUSE_PASSWORD", hide_env_values = true)]
    password: Option<String>,
    /// Trust this PEM certificate, in place of the system's authorities
    #[arg(long, env = "BOATHOUSE_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Without one")]
    engine: EngineArguments,
}

impl ConnectArguments {
    /// Runs `work` with a client. An embedded server then finishes its commits, whatever the outcome.
    pub async fn with_client(
        self,
        matches: &ArgMatches,
        work: impl AsyncFnOnce(&mut Client) -> Result<()>,
    ) -> Result<()> {
        let is_typed = |flag| matches.value_source(flag) == Some(ValueSource::CommandLine);
        if is_typed("connect") && is_typed("warehouse") {
            return Err(Error::invalid(
                "give either --connect or --warehouse: a running server has its own warehouse.",
            ));
        }
        // A flag wins over the other one's variable.
        if let Some(url) = self.connect.as_deref().filter(|_| !is_typed("warehouse")) {
            let channel = self.open_channel(url).await?;
            let client = Client::log_in(channel, self.credentials()?).await.map_err(|error| error.context(url))?;
            return client.run(work).await;
        }
        if is_typed("user") {
            return Err(Error::invalid("--user is for a running server. Add --connect grpc://HOST:PORT."));
        }
        // Started in the wrong folder, a user would see only that their tables are gone.
        if !self.engine.warehouse.exists() && std::io::stderr().is_terminal() {
            let folder = self.engine.warehouse.display();
            terminal::note(&format!("note: {folder} is a new warehouse. For another, give --warehouse or --connect."));
        }
        let engine = Engine::open(boathouse_engine::EngineConfig {
            file_access: boathouse_engine::FileAccess::Any,
            ..self.engine.into()
        })
        .await?;
        let (server, channel) = Server::embed(engine).await?;
        let outcome = Client::log_in(channel, None).await?.run(work).await;
        outcome.and(serve::stop(server, StopSignals::listen()?).await)
    }

    fn credentials(&self) -> Result<Option<Credentials>> {
        let Some(user) = self.user.clone() else { return Ok(None) };
        let password = match &self.password {
            Some(password) => password.clone(),
            None if std::io::stderr().is_terminal() => password::ask(&format!("Password for {user}: "))?,
            None => return Err(Error::invalid("--user needs a password. Set BOATHOUSE_PASSWORD.")),
        };
        Ok(Some(Credentials { user, password }))
    }

    async fn open_channel(&self, url: &str) -> Result<Channel> {
        let address = parse_url(url, "--connect")?;
        let uses_tls = address.scheme() == "https";
        let unreachable = |error: tonic::transport::Error| {
            let advice = "Check that `boathouse serve` runs there";
            let tls_advice = if uses_tls { " with TLS, and give --tls-ca if its certificate is your own" } else { "" };
            Error::unavailable(format!("cannot connect to {url}: {}. {advice}{tls_advice}.", root_cause(&error)))
        };
        let mut endpoint = Endpoint::from_shared(address.to_string())
            .map_err(unreachable)?
            .connect_timeout(CONNECT_TIMEOUT)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .tcp_keepalive(Some(Duration::from_secs(60)));
        if uses_tls {
            endpoint = endpoint.tls_config(client_tls(self.tls_ca.as_deref())?).map_err(unreachable)?;
        } else if self.tls_ca.is_some() {
            return Err(Error::invalid(format!("--tls-ca is given, but {url} is not encrypted. Write grpc+tls://.")));
        }
        endpoint.connect().await.map_err(unreachable)
    }
}
