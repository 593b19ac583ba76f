//! Runs `tests/sql/*.slt` through Flight, each file on a fresh warehouse for each format. `SLT=part,part` picks files.
//!
//! - A file named `iceberg_*` or `paimon_*` runs on that catalog alone. `onlyif` and `skipif` take the same names.
//! - Every file runs again with two workers, under the label `workers`, and with the optimizer off, under `plain`.
//! - With their tables in an [object store](store), they have the label `bucket`.
//! - Cells are joined by one space and compared exactly, but for the end of a line. Type letters are not checked.
//! - An error is matched as `CODE: message`.
//! - A query that starts with the line `-- names` gives its column names, and with `-- types` a name and type a row.

mod scripts;
mod store;
pub mod workers;

use std::path::{Path, PathBuf};

use arrow::datatypes::FieldRef;
use futures::{StreamExt, stream};
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Normalizer, Record, Runner};

use crate::harness::{self, Client, FORMATS, Reply, TestServer};

/// After this many, the rest of a file's failures are likely to follow from the first.
const MAX_FAILURES_PER_FILE: usize = 6;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Alone,
    Workers,
    Plain,
}

#[test]
fn files() {
    run_files(Mode::Alone);
}

#[test]
fn on_workers() {
    run_files(Mode::Workers);
}

#[test]
fn without_the_optimizer() {
    run_files(Mode::Plain);
}

fn run_files(mode: Mode) {
    let filter = std::env::var("SLT").unwrap_or_default();
    let mut runs = Vec::new();
    for path in files_in("tests/sql", "slt") {
        let name = path.file_name().unwrap().to_string_lossy().into_owned();
        let only = FORMATS.into_iter().find(|format| name.starts_with(&format!("{format}_")));
        let is_picked = filter.split(',').any(|part| name.contains(part));
        let formats = FORMATS.into_iter().filter(|format| is_picked && only.is_none_or(|it| it == *format));
        runs.extend(formats.map(|format| (path.clone(), format)));
    }
    assert!(!runs.is_empty(), "no .slt file has '{filter}' in its name");

    let runs = stream::iter(runs).map(async |(path, format)| {
        let failures = run_file(&path, format, mode).await;
        (format!("{} on {format}", path.display()), failures)
    });
    report(harness::run(runs.buffered(4).collect()));
}

async fn run_file(path: &Path, format: &'static str, mode: Mode) -> Vec<String> {
    let records = match sqllogictest::parse_file(path) {
        Ok(records) => records,
        Err(error) => return vec![error.to_string()],
    };
    let (server, _workers) = if mode == Mode::Workers {
        let (server, workers) = workers::start_cluster().await;
        (server, Some(workers))
    } else {
        (TestServer::start().await, None)
    };
    let mut runner = Runner::new(|| async { Ok(Connection { client: server.client(format).await, mode }) });
    runner.add_label(format);
    runner.add_label(if store::move_catalogs(&server).await { "bucket" } else { "disk" });
    runner.add_label(if mode == Mode::Workers { "workers" } else { "alone" });
    runner.add_label(if mode == Mode::Plain { "plain" } else { "optimized" });
    runner.with_validator(same_lines);
    let mut failures = Vec::new();
    for record in records {
        if matches!(record, Record::Halt { .. }) || failures.len() == MAX_FAILURES_PER_FILE {
            break;
        }
        failures.extend(runner.run_async(record).await.err().map(|error| error.display(false).to_string()));
    }
    drop(runner);
    server.stop().await;
    failures
}

/// The default collapses runs of spaces, which would hide CHAR padding.
fn same_lines(normalizer: Normalizer, actual: &[Vec<String>], expected: &[String]) -> bool {
    if expected.iter().any(|line| line.contains("<slt:ignore>")) {
        return sqllogictest::default_validator(normalizer, actual, expected);
    }
    let text = actual.iter().map(|row| row.join(" ")).collect::<Vec<_>>().join("\n");
    text.lines().map(str::trim_end).filter(|line| !line.is_empty()).eq(expected.iter().map(|line| line.trim_end()))
}

/// Tests run in the project's root folder.
fn files_in(folder: &str, extension: &str) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|path| path.extension().is_some_and(|it| it == extension)).collect();
    paths.sort();
    paths
}

/// Fails with every failure of every run.
fn report(runs: Vec<(String, Vec<String>)>) {
    let total = runs.len();
    let failed: Vec<_> = runs.into_iter().filter(|(_, failures)| !failures.is_empty()).collect();
    for (name, failures) in &failed {
        eprintln!("======== {name}\n{}", failures.join("\n"));
    }
    let names: Vec<_> = failed.iter().map(|(name, _)| name.as_str()).collect();
    assert!(names.is_empty(), "{} of {total} failed:\n{}", names.len(), names.join("\n"));
}

struct Connection {
    client: Client,
    mode: Mode,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refusal(String);

#[async_trait::async_trait]
impl AsyncDB for Connection {
    type Error = Refusal;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Refusal> {
        let refusal = |status| Refusal(harness::describe(&status));
        if self.mode == Mode::Plain {
            // These two are about the optimized plan and the default settings.
            let optimizes = sql.starts_with("EXPLAIN") || sql.starts_with("SHOW");
            self.client.send(&format!("SET enable_optimizer = {optimizes}")).await.map_err(refusal)?;
        }
        let (schema, batches) = match self.client.send(sql).await.map_err(refusal)? {
            Reply::Count(count) => return Ok(DBOutput::StatementComplete(count)),
            Reply::Rows(schema, batches) => (schema, batches),
        };
        let fields = schema.fields().iter();
        let rows = match sql.lines().next() {
            Some("-- names") => vec![fields.map(|field| field.name().clone()).collect()],
            Some("-- types") => fields.map(|field| vec![field.name().clone(), type_name(field)]).collect(),
            _ => harness::cells(&batches),
        };
        Ok(DBOutput::Rows { types: vec![DefaultColumnType::Any; schema.fields().len()], rows })
    }

    async fn shutdown(&mut self) {}

    async fn sleep(duration: std::time::Duration) {
        tokio::time::sleep(duration).await;
    }
}

/// The SQL type, or the Arrow type of a column that has none.
fn type_name(field: &FieldRef) -> String {
    let attribute = |name| field.metadata().get(&format!("ARROW:FLIGHT:SQL:{name}"));
    match (attribute("TYPE_NAME"), attribute("PRECISION"), attribute("SCALE")) {
        (Some(name), Some(precision), Some(scale)) => format!("{name}({precision}, {scale})"),
        (Some(name), ..) => name.clone(),
        (None, ..) => field.data_type().to_string(),
    }
}
