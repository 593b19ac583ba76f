//! `boathouse load`: reads files on the client, and sends them as one ingest.

mod table;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use boathouse_base::commit_token::CommitToken;
use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_base::schema::quote_text;
use boathouse_files::{Hints, Input, JsonLines, Plan, Rejects, describe_columns, list_files};
use clap::{ArgMatches, Args};
use futures::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use tokio::sync::{Mutex, mpsc};
use tokio_stream::wrappers::ReceiverStream;

use self::table::TableName;
use super::client::{Client, Rows};
use super::connect::ConnectArguments;
use super::signals::StopSignals;
use super::terminal;

#[derive(Args)]
pub struct LoadArguments {
    /// [[CATALOG.]DATABASE.]TABLE, created if it is missing
    table: String,
    /// Parquet, Arrow IPC, CSV, TSV, JSON Lines or JSON arrays; text also as .gz or .zst. A folder or a pattern stands
    /// for its files, and `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A writer's name and a rising number, such as loader-a:17. If the table has that number already, load nothing and fail
    #[arg(long, value_name = "WRITER:NUMBER")]
    commit_token: Option<CommitToken>,
    /// Add the files' columns that the table lacks
    #[arg(long)]
    add_columns: bool,
    /// Load the good rows, and write each bad one to this new file, with its line and cause
    #[arg(long, value_name = "FILE")]
    rejects: Option<PathBuf>,
    #[command(flatten)]
    hints: Hints,
    #[command(flatten)]
    server: ConnectArguments,
}

pub async fn run(
    LoadArguments { table, files, commit_token, add_columns, rejects, mut hints, server }: LoadArguments,
    matches: &ArgMatches,
) -> Result<()> {
    let table = TableName::parse(&table)?;
    let inputs = list_files(&files)?;
    (hints.adds_columns, hints.skips_bad_rows) = (add_columns, rejects.is_some());
    let work = async |client: &mut Client| {
        if add_columns {
            client.execute("SET enable_schema_evolution = true").await?;
        }
        if let Some(token) = commit_token {
            client.execute(&format!("SET commit_token = {}", quote_text(&token.to_string()))).await?;
        }
        let cancelled = "cancelled. Nothing was loaded, unless the commit had begun.";
        StopSignals::listen()?.cancelling(cancelled, load(client, &table, inputs, hints, rejects)).await
    };
    server.with_client(matches, work).await
}

async fn load(
    client: &Client,
    table: &TableName,
    inputs: Vec<Input>,
    hints: Hints,
    rejects_path: Option<PathBuf>,
) -> Result<()> {
    let start = Instant::now();
    let existing = table.schema(client).await?;
    let is_new = existing.is_none();
    let old_columns = existing.clone();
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
        let create = |path: &PathBuf| {
            std::fs::File::create_new(path)
                .map_err(|error| Error::invalid(error).context(format!("--rejects {}", path.display())))
        };
        let rejects = Arc::new(Mutex::new(rejects_path.as_ref().map(create).transpose()?.map(Rejects::new)));
        let send = async |lines| {
            let bar = ProgressLine::new("Loading", total_bytes);
            client
                .ingest(&table.ingest_command(is_new), read_rows(plan.clone(), lines, rejects.clone(), bar.0.clone()))
                .await
        };
        if let Some(path) = &rejects_path {
            let mut outcome = send(JsonLines::Parsed).await;
            while let Err(error) = outcome {
                if let Some(Err(error)) = rejects.lock().await.as_mut().map(|rejects| rejects.leave_out(error)) {
                    // After any other failure the rows may have been committed.
                    if matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Exhausted | ErrorKind::AlreadyExists) {
                        std::fs::remove_file(path)?;
                    }
                    return Err(error);
                }
                outcome = send(JsonLines::Parsed).await;
            }
            let rejected_count = rejects.lock().await.as_ref().map_or(0, |rejects| rejects.count);
            terminal::print_line(&format!("Set {} aside in {}", terminal::rows(rejected_count), path.display()))?;
            outcome?
        } else {
            let outcome = match send(JsonLines::Trusted).await {
                // A line may have held two documents or part of one, and a parser also says best what is wrong with it.
                Err(error) if error.kind() == ErrorKind::Invalid && plan.takes_whole_documents() => {
                    send(JsonLines::Parsed).await
                }
                outcome => outcome,
            };
            match outcome {
                Ok(count) => count,
                Err(error) => return Err(tokio::task::spawn_blocking(move || plan.place_in_files(error)).await?),
            }
        }
    };
    if is_new {
        terminal::print_line(&format!("Created {table} ({})", describe_columns(&plan.schema)))?;
    }
    let new_columns = old_columns
        .iter()
        .flat_map(|old| plan.schema.fields().iter().filter(|field| old.fields().find(field.name()).is_none()));
    let new_columns = arrow::datatypes::Schema::new(new_columns.cloned().collect::<Vec<_>>());
    if !new_columns.fields().is_empty() {
        terminal::print_line(&format!("Added {}", describe_columns(&new_columns)))?;
    }
    let seconds = start.elapsed().as_secs_f64();
    terminal::print_line(&format!("Loaded {} into {table} in {seconds:.2} s", terminal::rows(count)))
}

/// Reads on a thread of its own, a little ahead of the upload.
fn read_rows(plan: Arc<Plan>, lines: JsonLines, rejects: Arc<Mutex<Option<Rejects>>>, progress: ProgressBar) -> Rows {
    let schema = plan.schema.clone();
    let (sender, receiver) = mpsc::channel(2);
    let reader = tokio::task::spawn_blocking(move || {
        plan.read(lines, &progress, rejects.blocking_lock().as_mut(), &mut |batch| {
            sender.blocking_send(batch).map_err(|_| Error::cancelled("cancelled"))
        })
    });
    // The channel also closes when the reader fails or panics, so only its result tells that the rows are complete.
    let failure =
        stream::once(reader).filter_map(async |outcome| outcome.map_err(Error::from).flatten().err().map(Err));
    Rows { schema, batches: ReceiverStream::new(receiver).map(Ok).chain(failure).boxed() }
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
