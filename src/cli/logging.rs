//! Sends logs to standard error.

use std::io::IsTerminal;

use clap::{Args, ValueEnum};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Args)]
#[command(next_help_heading = "Logging")]
pub struct LogArguments {
    /// How to write log lines
    #[arg(long, global = true, env = "BOATHOUSE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// off, error, warn, info or debug [default: info for `serve` and `worker`, else off]
    #[arg(long, global = true, env = "BOATHOUSE_LOG_LEVEL", value_name = "LEVEL")]
    log_level: Option<LevelFilter>,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl LogArguments {
    pub fn start(self, default_level: LevelFilter) {
        let level = self.log_level.unwrap_or(default_level);
        // Below warnings, libraries log requests, which may hold secrets.
        let filter = Targets::new().with_default(level.min(LevelFilter::WARN)).with_target("boathouse", level);
        let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
        let lines = match self.log_format {
            LogFormat::Text => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(lines).with(filter).init();
        if (LevelFilter::ERROR..LevelFilter::DEBUG).contains(&level) {
            // A panic's message may quote a value.
            std::panic::set_hook(Box::new(|panic| {
                let place = panic.location().map(tracing::field::display);
                tracing::error!(place, "a fault in Boathouse. --log-level debug shows its message.");
            }));
        }
    }
}
