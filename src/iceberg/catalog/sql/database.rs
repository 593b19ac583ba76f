//! Connections to a catalog's SQL database, and what their failures mean for a commit.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use boathouse_base::error::{Error, ErrorKind, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sqlx::any::{AnyArguments, AnyPoolOptions, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, AnyConnection, AnyPool, Connection, Executor, Row};
use tokio::time::{sleep, timeout};

use super::address::Address;
use crate::parent;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_CONNECTIONS: u32 = 8;

/// A writer that waits for SQLite's lock keeps new readers out, so it waits in short spells, with pauses between them.
const SQLITE_SETUP: &str = "PRAGMA busy_timeout = 200";
const LOCK_PAUSE: Duration = Duration::from_millis(120);
const LOCK_TIMEOUT: Duration = Duration::from_secs(15);

/// With a write-ahead log, a program that leaves a read open sees the old catalog for ever, and nobody is told. Java's
/// JdbcCatalog did so until apache/iceberg#15463. A rollback journal makes the writer wait, and keeps all in one file.
const USE_JOURNAL: &str = "PRAGMA journal_mode = DELETE";

/// Deleting the journal is the commit, and only EXTRA syncs that.
const SYNC_COMMITS: &str = "PRAGMA synchronous = EXTRA";

const SQLITE_BUSY: u32 = 5;
const SQLITE_IOERR: u32 = 10;
const SQLITE_CORRUPT: u32 = 11;
const SQLITE_FULL: u32 = 13;
const SQLITE_NOTADB: u32 = 26;

pub struct Database {
    pool: AnyPool,
    /// `None` for PostgreSQL.
    file: Option<String>,
    /// The file may still have a write-ahead log. Leaving that takes the only connection, so none is kept meanwhile.
    may_have_log: Arc<AtomicBool>,
}

impl Database {
    pub async fn connect(address: &Address) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let options = AnyPoolOptions::new().max_connections(MAX_CONNECTIONS);
        let may_have_log = Arc::new(AtomicBool::new(matches!(address, Address::Sqlite { .. })));
        let (options, url, file) = match address {
            Address::Postgres { url } => (options.acquire_timeout(CONNECT_TIMEOUT), url.clone(), None),
            Address::Sqlite { path, .. } => {
                create_folder(parent(path)).await?;
                let may_have_log = may_have_log.clone();
                let options = options
                    .acquire_timeout(STATEMENT_TIMEOUT)
                    .test_before_acquire(false)
                    .after_connect(|connection, _| Box::pin(async { connection.execute(SQLITE_SETUP).await.map(drop) }))
                    .after_release(move |_, _| Box::pin(std::future::ready(Ok(!may_have_log.load(Ordering::SeqCst)))));
                let url = format!("sqlite:{}?mode=rwc", utf8_percent_encode(path, NON_ALPHANUMERIC));
                (options, url, Some(path.clone()))
            }
        };
        // The cause may quote the URL, and with it a password.
        let pool = options.connect_lazy(&url).map_err(|_| Error::unavailable("the catalog's 'uri' is malformed"))?;
        let database = Self { pool, file, may_have_log };
        // Reading does without this, and each change tries again.
        database.leave_log().await.ok();
        Ok(database)
    }

    async fn leave_log(&self) -> sqlx::Result<()> {
        if self.may_have_log.load(Ordering::SeqCst) {
            let mut connection = self.pool.acquire().await?;
            connection.execute(USE_JOURNAL).await?;
            self.may_have_log.store(false, Ordering::SeqCst);
        }
        Ok(())
    }

    /// Retrying is safe, since SQLite runs no part of a statement that it could not get the lock for.
    async fn when_unlocked<T, F: Future<Output = sqlx::Result<T>>>(&self, run: impl Fn() -> F) -> sqlx::Result<T> {
        let started = Instant::now();
        loop {
            match run().await {
                Err(error) if self.sqlite_code(&error) == Some(SQLITE_BUSY) && started.elapsed() < LOCK_TIMEOUT => {
                    sleep(LOCK_PAUSE).await;
                }
                outcome => return outcome,
            }
        }
    }

    /// Rows of `N` text columns, none of them NULL.
    pub async fn select<const N: usize>(&self, sql: &str, arguments: &[&str]) -> Result<Vec<[String; N]>> {
        let rows = timeout(STATEMENT_TIMEOUT, self.when_unlocked(|| bind(sql, arguments).fetch_all(&self.pool))).await;
        let texts = |row: AnyRow| {
            let mut texts = [const { String::new() }; N];
            for (index, text) in texts.iter_mut().enumerate() {
                *text = row.try_get(index)?;
            }
            Ok(texts)
        };
        let rows = rows.unwrap_or(Err(sqlx::Error::PoolTimedOut));
        rows.and_then(|rows| rows.into_iter().map(texts).collect()).map_err(|error| self.failure(error))
    }

    /// Says whether a row was changed. The error is `CommitUnknown` if one may have been.
    pub async fn change(&self, sql: &str, arguments: &[&str]) -> Result<bool> {
        self.change_all(sql, &[arguments.to_vec()]).await
    }

    /// Like [`Self::change`], with each list of arguments. Unless every run changes a row, none does.
    pub async fn change_all(&self, sql: &str, runs: &[Vec<&str>]) -> Result<bool> {
        let outcome = self.when_unlocked(|| self.try_change(sql, runs)).await;
        outcome.map_err(|error| self.failure(error))?
    }

    /// The outer error is from before the statement, or says that the database was locked.
    async fn try_change(&self, sql: &str, runs: &[Vec<&str>]) -> sqlx::Result<Result<bool>> {
        let unknown = |cause: String| {
            Error::new(ErrorKind::CommitUnknown, format!("{} {cause}, and may have committed", self.name()))
        };
        self.leave_log().await?;
        let mut connection = self.pool.acquire().await?;
        if self.file.is_some() {
            // This reads the file, so it cannot be part of connecting, whose failures the pool does not report.
            connection.execute(SYNC_COMMITS).await?;
        }
        Ok(match timeout(STATEMENT_TIMEOUT, run_all(&mut connection, sql, runs)).await {
            Ok(Ok(has_changed)) => Ok(has_changed),
            Ok(Err(error)) if self.sqlite_code(&error) == Some(SQLITE_BUSY) => return Err(error),
            Ok(Err(error)) => Err(match self.refusal_kind(&error) {
                Some(kind) => self.failure(error).with_kind(kind),
                None => unknown(format!("failed ({error})")),
            }),
            Err(_) => {
                connection.close_on_drop();
                Err(unknown("did not answer in time".into()))
            }
        })
    }

    /// `None` unless the database said that it did not carry out the statement.
    fn refusal_kind(&self, error: &sqlx::Error) -> Option<ErrorKind> {
        let refusal = error.as_database_error()?;
        if refusal.is_unique_violation() {
            return Some(ErrorKind::AlreadyExists);
        }
        if self.file.is_some() {
            return match self.sqlite_code(error)? {
                SQLITE_IOERR => None,
                SQLITE_FULL => Some(ErrorKind::Exhausted),
                _ => Some(ErrorKind::Unavailable),
            };
        }
        // By SQLSTATE class. A broken connection, a shutdown or an I/O failure can also come after the commit.
        match refusal.code()?.get(..2)? {
            "08" | "57" | "58" | "XX" => None,
            "22" => Some(ErrorKind::Invalid),
            "53" => Some(ErrorKind::Exhausted),
            _ => Some(ErrorKind::Unavailable),
        }
    }

    fn sqlite_code(&self, error: &sqlx::Error) -> Option<u32> {
        self.file.as_ref()?;
        error.as_database_error()?.code()?.parse::<u32>().ok().map(|extended| extended & 0xFF)
    }

    fn name(&self) -> String {
        self.file.as_ref().map_or("the catalog's database".into(), |file| format!("the catalog's database {file}"))
    }

    fn failure(&self, error: sqlx::Error) -> Error {
        let name = self.name();
        Error::unavailable(match (self.sqlite_code(&error), error) {
            (Some(SQLITE_BUSY), _) => format!(
                "{name} is locked by another program, which would not see a change. Stop that program. If it is Spark \
                 or Java Iceberg, start it with the catalog property jdbc.init-catalog-tables=false."
            ),
            (Some(SQLITE_CORRUPT | SQLITE_NOTADB), _) => format!("{name} is cut short or damaged. Restore a backup."),
            (_, sqlx::Error::PoolTimedOut) => format!("{name} cannot be reached, or does not answer"),
            // The cause may quote the URL, and with it a password.
            (_, sqlx::Error::Configuration(_)) => "the catalog's 'uri' is malformed".into(),
            (_, sqlx::Error::Database(refusal)) => format!("{name} says: {}", refusal.message()),
            (_, other) => format!("{name} failed: {other}"),
        })
    }
}

async fn run_all(connection: &mut AnyConnection, sql: &str, runs: &[Vec<&str>]) -> sqlx::Result<bool> {
    if let [arguments] = runs {
        return Ok(bind(sql, arguments).execute(connection).await?.rows_affected() > 0);
    }
    // Dropping it rolls back.
    let mut transaction = connection.begin().await?;
    for arguments in runs {
        if bind(sql, arguments).execute(&mut *transaction).await?.rows_affected() == 0 {
            return transaction.rollback().await.map(|()| false);
        }
    }
    transaction.commit().await.map(|()| true)
}

/// SQLite syncs the folder of its file, but not that folder's parents.
async fn create_folder(folder: &str) -> Result<()> {
    boathouse_storage::Storage::new(Default::default(), None)
        .create_folder(if folder.is_empty() { "/" } else { folder })
        .await
}

fn bind<'a>(sql: &'a str, arguments: &[&'a str]) -> Query<'a, Any, AnyArguments<'a>> {
    arguments.iter().fold(sqlx::query(sql), |query, argument| query.bind(*argument))
}
