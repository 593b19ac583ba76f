//! `boathouse load`: reads files on the client, and sends them as one ingest.
//!
//! Text is read twice. The first pass looks at every value, to settle each column's type and spelling before anything
//! is sent. The second converts the values. Neither holds more than a batch in memory.

mod arrow_file;
mod columnar;
mod input;
mod plan;
mod records;
mod table;
#[cfg(test)]
mod tests;
mod values;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use arrow::datatypes::Schema;
use clap::{ArgMatches, Args};
use encoding_rs::Encoding;
use futures::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use self::plan::Plan;
use self::table::TableName;
use self::values::{DateOrder, DecimalMark};
use super::client::{Client, Rows};
use super::connect::ConnectArguments;
use super::signals::StopSignals;
use super::terminal;
use crate::error::{Error, Result};
use crate::schema::Type;

#[derive(Args)]
pub struct LoadArguments {
    /// [[CATALOG.]DATABASE.]TABLE, created if it is missing
    table: String,
    /// Parquet, Arrow IPC, CSV, TSV, JSON Lines or JSON arrays; text also as .gz or .zst. `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    hints: Hints,
    #[command(flatten)]
    server: ConnectArguments,
}

/// What the user knows about text files that they cannot show themselves.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "For text that is ambiguous")]
struct Hints {
    /// Such as windows-1251 or shift_jis [default: UTF-8, UTF-16 or Windows-1252]
    #[arg(long, env = "BOATHOUSE_ENCODING", value_name = "NAME", value_parser = parse_encoding)]
    encoding: Option<&'static Encoding>,
    /// What separates fields: one character, or `tab`
    #[arg(long, env = "BOATHOUSE_DELIMITER", value_name = "CHAR", value_parser = parse_delimiter)]
    delimiter: Option<u8>,
    /// The line that names the columns. Lines above it are skipped
    #[arg(long, env = "BOATHOUSE_HEADER_LINE", value_name = "N")]
    header_line: Option<std::num::NonZeroU64>,
    /// The columns' names, for files that have no header
    #[arg(
        long,
        env = "BOATHOUSE_COLUMNS",
        value_name = "A,B,...",
        value_delimiter = ',',
        conflicts_with = "header_line"
    )]
    columns: Vec<String>,
    /// The decimal mark in numbers such as 1,234
    #[arg(long, env = "BOATHOUSE_DECIMAL", value_name = "MARK")]
    decimal: Option<DecimalMark>,
    /// The order in dates such as 01/02/2024
    #[arg(long, env = "BOATHOUSE_DATE_ORDER", value_name = "ORDER")]
    date_order: Option<DateOrder>,
    /// Load rows that look like units, totals or a repeated header
    #[arg(long, env = "BOATHOUSE_KEEP_ALL_ROWS", value_parser = clap::builder::BoolishValueParser::new())]
    keep_all_rows: bool,
}

pub async fn run(LoadArguments { table, files, hints, server }: LoadArguments, matches: &ArgMatches) -> Result<()> {
    let table = TableName::parse(&table)?;
    let inputs = files.iter().map(|path| input::Input::open(path)).collect::<Result<Vec<_>>>()?;
    let work = async |client: &mut Client| {
        let cancelled = "cancelled. Nothing was loaded, unless the commit had begun.";
        StopSignals::listen()?.cancelling(cancelled, load(client, &table, inputs, hints)).await
    };
    server.with_client(matches, work).await
}

async fn load(client: &Client, table: &TableName, inputs: Vec<input::Input>, hints: Hints) -> Result<()> {
    let start = Instant::now();
    let existing = table.schema(client).await?;
    let is_new = existing.is_none();
    let total_bytes = inputs.iter().map(|input| input.size_bytes).sum();

    let bar = ProgressLine::new("Reading", total_bytes);
    let progress = bar.0.clone();
    let plan = Arc::new(tokio::task::spawn_blocking(move || Plan::new(inputs, existing, hints, &progress)).await??);
    drop(bar);
    plan.notes.iter().for_each(|note| terminal::note(&format!("note: {note}")));

    let count = if plan.schema.fields().is_empty() {
        if is_new {
            return Err(Error::invalid(format!(
                "the files name no column, so there is nothing to create {table} from."
            )));
        }
        0
    } else {
        let bar = ProgressLine::new("Loading", total_bytes);
        match client.ingest(&table.ingest_command(is_new), read_rows(plan.clone(), bar.0.clone())).await {
            Ok(count) => count,
            Err(error) => return Err(tokio::task::spawn_blocking(move || plan.place_in_files(error)).await?),
        }
    };
    if is_new {
        terminal::print_line(&format!("Created {table} ({})", describe_columns(&plan.schema)))?;
    }
    let seconds = start.elapsed().as_secs_f64();
    terminal::print_line(&format!("Loaded {} into {table} in {seconds:.2} s", terminal::rows(count)))
}

/// Reads on a thread of its own, a little ahead of the upload.
fn read_rows(plan: Arc<Plan>, progress: ProgressBar) -> Rows {
    let schema = plan.schema.clone();
    let (sender, receiver) = mpsc::channel(2);
    let reader = tokio::task::spawn_blocking(move || {
        plan.read(&progress, &mut |batch| sender.blocking_send(batch).map_err(|_| Error::cancelled("cancelled")))
    });
    // The channel also closes when the reader fails or panics, so only its result tells that the rows are complete.
    let failure =
        stream::once(reader).filter_map(async |outcome| outcome.map_err(Error::from).flatten().err().map(Err));
    Rows { schema, batches: ReceiverStream::new(receiver).map(Ok).chain(failure).boxed() }
}

fn describe_columns(schema: &Schema) -> String {
    let columns =
        schema.fields().iter().filter_map(|field| Some(format!("{} {}", field.name(), Type::from_arrow(field).ok()?)));
    columns.collect::<Vec<_>>().join(", ")
}

/// A bar on standard error, if that is a terminal. It goes when this does, though a reader may still hold a copy.
struct ProgressLine(ProgressBar);

impl ProgressLine {
    fn new(verb: &'static str, total_bytes: u64) -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
        Self(ProgressBar::new(total_bytes).with_style(style).with_message(verb))
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

fn parse_encoding(name: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(name.as_bytes()).ok_or("write a name such as utf-8, windows-1251 or shift_jis")
}

fn parse_delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !matches!(byte, b'"' | b'\r' | b'\n') => Ok(byte),
        _ => Err("write one ASCII character other than a quote, or `tab`"),
    }
}
