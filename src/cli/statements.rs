//! Runs the statements of a script or of the shell, and prints their results and errors.

use std::path::Path;
use std::time::Instant;

use boathouse_base::error::Result;
use boathouse_sql::script;
use futures::TryStreamExt;

use super::client::{Client, Outcome, Rows, Written};
use super::locate::locate;
use super::output::{Format, Printer};
use super::signals::StopSignals;
use super::terminal;

/// The shell stops a query after this many rows of a table, as nobody scrolls through more.
const SHELL_MAX_ROWS: u64 = 1000;
#[derive(Clone, Copy)]
pub struct Runner {
    pub format: Format,
    pub is_interactive: bool,
}

impl Runner {
    /// Stops at the first error.
    pub async fn run_script(self, client: &Client, script: &str, file: Option<&Path>) -> Result<()> {
        let mut signals = if self.is_interactive { StopSignals::listen_for_ctrl_c() } else { StopSignals::listen() }?;
        for piece in script::split(script) {
            let cancelled = match piece.text.get(..6) {
                Some(word) if word.eq_ignore_ascii_case("select") => "cancelled",
                _ => "cancelled. A write changed nothing, unless its commit had begun.",
            };
            let outcome = signals.cancelling(cancelled, self.run_statement(client, piece.text)).await;
            let names_line = file.is_some() || !self.is_interactive;
            outcome.map_err(|error| locate(error, script, piece, file, names_line))?;
        }
        Ok(())
    }

    async fn run_statement(self, client: &Client, sql: &str) -> Result<()> {
        let start = Instant::now();
        let (summary, is_write) = match client.execute(sql).await? {
            Outcome::Written(written) => (summarize_write(&written), true),
            Outcome::Rows(rows) => (self.print_rows(rows).await?, false),
        };
        if self.is_interactive {
            terminal::print_line(&format!("{summary} ({:.3} s)", start.elapsed().as_secs_f64()))
        } else if is_write && self.format == Format::Table {
            terminal::print_line(&summary)
        } else {
            Ok(())
        }
    }

    async fn print_rows(self, mut rows: Rows) -> Result<String> {
        let max_rows = if self.is_interactive && self.format == Format::Table { SHELL_MAX_ROWS } else { u64::MAX };
        let mut printer = Printer::new(self.format, rows.schema)?;
        let mut count = 0;
        while let Some(batch) = rows.batches.try_next().await? {
            let shown = (batch.num_rows() as u64).min(max_rows - count);
            printer.print(&batch.slice(0, shown as usize))?;
            count += shown;
            if shown < batch.num_rows() as u64 {
                printer.finish()?;
                return Ok(format!("Stopped after {}. `\\format csv` prints them all", terminal::rows(count)));
            }
        }
        printer.finish()?;
        Ok(terminal::rows(count))
    }
}

fn summarize_write(Written { statement, count }: &Written) -> String {
    let done = match statement.as_str() {
        "insert" => "inserted",
        "update" => "updated",
        "delete" => "deleted",
        "merge" => "merged",
        _ if *count == 0 => return "OK".into(),
        "truncate" => "deleted",
        _ => "written",
    };
    format!("{} {done}", terminal::rows(*count))
}
