//! The command line.

mod addresses;
mod client;
mod cluster;
mod connect;
mod flags;
mod load;
mod locate;
mod logging;
mod output;
mod password;
mod serve;
mod shell;
mod signals;
mod sql;
mod statements;
mod terminal;

use std::process::ExitCode;

use boathouse_base::error::{ErrorKind, Result};
use boathouse_base::threads::STACK_BYTES;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing::level_filters::LevelFilter;

/// What shells report for a command that Ctrl-C ended.
const EXIT_INTERRUPTED: u8 = 130;

/// A small lakehouse engine behind Arrow Flight SQL that writes Iceberg and Paimon tables.
#[derive(Parser)]
#[command(name = "boathouse", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: logging::LogArguments,
}

#[derive(Subcommand)]
enum Command {
    /// Serve Flight SQL
    Serve(serve::ServeArguments),
    /// Run SQL: a shell, a statement or a script
    Sql(sql::SqlArguments),
    /// Load files into a table, as one commit
    Load(load::LoadArguments),
    /// Run scans, joins and writes for the servers that name it in --workers
    Worker(cluster::WorkerArguments),
    /// Hash a password for the users file, read from the terminal or standard input
    HashPassword,
}

pub fn main() -> ExitCode {
    let matches = Arguments::command().get_matches();
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let command_matches = matches.subcommand().map_or(&matches, |(_, matches)| matches);
    match run(arguments, command_matches) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::report(&error);
            if error.kind() == ErrorKind::Cancelled { EXIT_INTERRUPTED.into() } else { ExitCode::FAILURE }
        }
    }
}

fn run(Arguments { command, logging }: Arguments, matches: &ArgMatches) -> Result<()> {
    // A client prints its own errors, and the log of a server embedded in it would repeat them.
    logging.start(if matches!(command, Command::Serve(_) | Command::Worker(_)) {
        LevelFilter::INFO
    } else {
        LevelFilter::OFF
    });
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Serve(arguments) => serve::run(arguments).await,
            Command::Sql(arguments) => sql::run(arguments, matches).await,
            Command::Load(arguments) => load::run(arguments, matches).await,
            Command::Worker(arguments) => cluster::run_worker(arguments).await,
            Command::HashPassword => password::print_hash(),
        }
    });
    // Commits have ended by now. What is left, such as a cancelled query's computation, is not worth waiting for.
    runtime.shutdown_background();
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        Arguments::command().debug_assert();
    }
}
