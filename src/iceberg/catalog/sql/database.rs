//! Connections to a catalog's SQL database, and what their failures mean for a commit.

use std::time::Duration;

use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_table::{Backoff, Properties};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sqlx::any::{AnyArguments, AnyPoolOptions, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, AnyPool, Executor, Row};
use tokio::time::timeout;

use crate::catalog::folders::parent;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_CONNECTIONS: u32 = 8;

/// With a write-ahead log, readers never wait and a commit costs one sync. FULL makes it that sync.
const SQLITE_SETUP: &str = "PRAGMA busy_timeout = 30000; PRAGMA synchronous = FULL";
const SQLITE_BUSY: u32 = 5;
const SQLITE_IOERR: u32 = 10;
const SQLITE_FULL: u32 = 13;

/// Not `Debug`, since it may hold a password.
pub enum Address {
    Sqlite { path: String },
    Postgres { url: String },
}

impl Address {
    /// Also takes the spellings of JDBC and SQLAlchemy.
    pub fn new(keys: &Properties, warehouse: &str) -> Result<Self> {
        let Some(uri) = keys.get("uri") else {
            if !warehouse.starts_with('/') {
                return Err(Error::invalid(
                    "an Iceberg catalog with its warehouse on S3 needs a 'uri': sqlite:PATH, postgres://... or https://...",
                ));
            }
            return Ok(Self::Sqlite { path: format!("{warehouse}/catalog.db") });
        };
        let (scheme, rest) = uri.strip_prefix("jdbc:").unwrap_or(uri).split_once(':').unwrap_or_default();
        match scheme.split('+').next() {
            Some("sqlite") => {
                let path = std::path::absolute(rest.strip_prefix("//").unwrap_or(rest)).map_err(Error::invalid)?;
                let path = format!("/{}", path.to_string_lossy().trim_start_matches('/'));
                // What follows a `?` tunes another program's driver, unless a file has that whole name.
                let file = path.split_once('?').filter(|_| !std::path::Path::new(&path).exists());
                Ok(Self::Sqlite { path: file.map_or(path.as_str(), |(file, _)| file).into() })
            }
            Some("postgres" | "postgresql") if let Ok(mut url) = url::Url::parse(&format!("postgres:{rest}")) => {
                for (key, value) in keys.iter().filter(|(key, _)| matches!(key.as_str(), "user" | "password")) {
                    url.query_pairs_mut().append_pair(key, value);
                }
                Ok(Self::Postgres { url: url.into() })
            }
            _ => Err(Error::invalid("the catalog's 'uri' must be sqlite:PATH, or a postgres:, http: or https: URL")),
        }
    }
}

pub struct Database {
    pool: AnyPool,
    is_sqlite: bool,
}

impl Database {
    pub async fn connect(address: &Address) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let options = AnyPoolOptions::new().max_connections(MAX_CONNECTIONS);
        let (options, url, is_sqlite) = match address {
            Address::Postgres { url } => (options.acquire_timeout(CONNECT_TIMEOUT), url.clone(), false),
            Address::Sqlite { path } => {
                create_folder(parent(path)).await?;
                let options = options.acquire_timeout(STATEMENT_TIMEOUT).test_before_acquire(false).after_connect(
                    |connection, _| Box::pin(async { connection.execute(SQLITE_SETUP).await.map(drop) }),
                );
                (options, format!("sqlite:{}?mode=rwc", utf8_percent_encode(path, NON_ALPHANUMERIC)), true)
            }
        };
        let database = Self { pool: options.connect_lazy(&url).map_err(unreachable)?, is_sqlite };
        let mut backoff = Backoff::default();
        // SQLite does not wait for this lock by itself.
        while is_sqlite && let Err(error) = database.pool.execute("PRAGMA journal_mode = WAL").await {
            if sqlite_code(&error) != Some(SQLITE_BUSY) || !backoff.wait().await {
                return Err(unreachable(error));
            }
        }
        Ok(database)
    }

    /// Rows of `N` text columns, none of them NULL.
    pub async fn select<const N: usize>(&self, sql: &str, arguments: &[&str]) -> Result<Vec<[String; N]>> {
        let rows = timeout(STATEMENT_TIMEOUT, bind(sql, arguments).fetch_all(&self.pool)).await;
        let texts = |row: AnyRow| {
            let mut texts = [const { String::new() }; N];
            for (index, text) in texts.iter_mut().enumerate() {
                *text = row.try_get(index).map_err(unreachable)?;
            }
            Ok(texts)
        };
        rows.map_err(|_| unreachable(sqlx::Error::PoolTimedOut))?.map_err(unreachable)?.into_iter().map(texts).collect()
    }

    /// Says whether a row was changed. The error is `CommitUnknown` if one may have been.
    pub async fn change(&self, sql: &str, arguments: &[&str]) -> Result<bool> {
        let unknown = |cause: String| {
            Error::new(ErrorKind::CommitUnknown, format!("the catalog's database {cause}, and may have committed"))
        };
        let mut connection = self.pool.acquire().await.map_err(unreachable)?;
        match timeout(STATEMENT_TIMEOUT, bind(sql, arguments).execute(&mut *connection)).await {
            Ok(Ok(done)) => Ok(done.rows_affected() > 0),
            Ok(Err(error)) => Err(match self.refusal_kind(&error) {
                Some(kind) => unreachable(error).with_kind(kind),
                None => unknown(format!("failed ({error})")),
            }),
            Err(_) => {
                connection.close_on_drop();
                Err(unknown("did not answer in time".into()))
            }
        }
    }

    /// `None` unless the database said that it did not carry out the statement.
    fn refusal_kind(&self, error: &sqlx::Error) -> Option<ErrorKind> {
        let refusal = error.as_database_error()?;
        if refusal.is_unique_violation() {
            return Some(ErrorKind::AlreadyExists);
        }
        if self.is_sqlite {
            return match sqlite_code(error)? {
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
}

/// SQLite syncs the folder that it lies in, but not the way there.
async fn create_folder(folder: &str) -> Result<()> {
    boathouse_storage::Storage::new(Default::default(), None)
        .create_folder(if folder.is_empty() { "/" } else { folder })
        .await
}

fn bind<'a>(sql: &'a str, arguments: &[&'a str]) -> Query<'a, Any, AnyArguments<'a>> {
    arguments.iter().fold(sqlx::query(sql), |query, argument| query.bind(*argument))
}

fn sqlite_code(error: &sqlx::Error) -> Option<u32> {
    error.as_database_error()?.code()?.parse::<u32>().ok().map(|extended| extended & 0xFF)
}

fn unreachable(error: sqlx::Error) -> Error {
    Error::unavailable(match error {
        sqlx::Error::PoolTimedOut => "the catalog's database cannot be reached, or does not answer".into(),
        // The cause may quote the URL, and with it a password.
        sqlx::Error::Configuration(_) => "the catalog's 'uri' is malformed".into(),
        sqlx::Error::Database(refusal) => format!("the catalog's database says: {}", refusal.message()),
        other => format!("the catalog's database failed: {other}"),
    })
}
