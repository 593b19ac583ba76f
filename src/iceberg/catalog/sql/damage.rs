//! Finds the damage to a catalog's files that SQLite passes over: it takes an empty file for a new database, the end
//! of a cut write-ahead log for the last commit, and the rest of a cut page for zeros.
//!
//! The database's own file is never opened here, since closing it would drop the locks of this process's connections.

use std::time::Duration;

use boathouse_base::error::{Error, Result};
use boathouse_storage::{Entry, Reserve, Storage};
use tokio::fs;

use super::database::Database;
use crate::catalog::is_metadata_file;

/// Time for another process to finish creating the database, or closing its log.
const SECOND_LOOK_AFTER: Duration = Duration::from_millis(200);

const LOG_HEADER_BYTES: u64 = 32;
const FRAME_HEADER_BYTES: u64 = 24;

const WAY_OUT: &str = "Restore it from a backup, or create a catalog with another 'uri' and add the tables to that \
                       with register_table.";

pub struct SqliteFile<'a> {
    pub path: &'a str,
    /// A file that a `uri` names may be a new catalog for an old warehouse.
    pub is_default: bool,
    pub warehouse: &'a str,
    pub storage: &'a Storage,
}

impl SqliteFile<'_> {
    /// Connecting would destroy the evidence, and what is left of the log.
    pub async fn check_before_connecting(&self) -> Result<()> {
        if self.check_sizes().await.is_ok() {
            return Ok(());
        }
        tokio::time::sleep(SECOND_LOOK_AFTER).await;
        self.check_sizes().await
    }

    async fn check_sizes(&self) -> Result<()> {
        let log = format!("{}-wal", self.path);
        let (size_bytes, log_bytes) = (size_of(self.path).await, size_of(&log).await.unwrap_or(0));
        if size_bytes.unwrap_or(0) > 0 {
            return match is_log_cut(self.path, &log, log_bytes).await {
                true => Err(Error::corrupt(format!(
                    "file {log} is cut short or missing, and the catalog's latest commits with it. {WAY_OUT}"
                ))),
                false => Ok(()),
            };
        }
        let state = if size_bytes.is_some() { "is empty" } else { "is missing" };
        if log_bytes > 0 {
            return Err(Error::corrupt(format!("file {} {state}, though it has the log {log}. {WAY_OUT}", self.path)));
        }
        match size_bytes {
            // A catalog of views, or of tables that lie elsewhere, leaves no other trace.
            Some(_) if self.is_default && Reserve::new(self.warehouse).exists().await => Err(Error::corrupt(format!(
                "file {} {state}, though its warehouse has been written to. {WAY_OUT}",
                self.path
            ))),
            Some(_) => self.check_no_tables(state, has_table).await,
            // Other engines' tables may lie in a new warehouse, to be registered.
            None if self.is_default => self.check_no_tables(state, has_our_table).await,
            None => Ok(()),
        }
    }

    /// Call this before the catalog's tables are created in the database.
    pub async fn check_is_new(&self) -> Result<()> {
        if self.is_default { self.check_no_tables("holds no catalog", has_our_table).await } else { Ok(()) }
    }

    async fn check_no_tables(&self, state: &str, is_table: fn(&[Entry]) -> bool) -> Result<()> {
        for database in self.storage.list_folders(self.warehouse).await? {
            let database = format!("{}/{database}", self.warehouse);
            // A folder that we may not read, such as `lost+found`, holds no table of ours.
            for table in self.storage.list_folders(&database).await.unwrap_or_default() {
                let files = self.storage.list(&format!("{database}/{table}/metadata")).await.unwrap_or_default();
                if is_table(&files) {
                    let path = self.path;
                    return Err(Error::corrupt(format!(
                        "file {path} {state}, though its warehouse has tables such as {database}/{table}. {WAY_OUT}"
                    )));
                }
            }
        }
        Ok(())
    }

    pub async fn check_last_page(&self, database: &Database) -> Result<()> {
        let sql = "SELECT CAST(page_size AS TEXT) FROM pragma_page_size";
        let page_bytes = database.select::<1>(sql, &[]).await?.pop().and_then(|[size]| size.parse::<u64>().ok());
        match (size_of(self.path).await, page_bytes) {
            (Some(size), Some(page)) if !size.is_multiple_of(page) => {
                Err(Error::corrupt(format!("file {} is cut short. {WAY_OUT}", self.path)))
            }
            _ => Ok(()),
        }
    }
}

fn has_table(files: &[Entry]) -> bool {
    files.iter().any(|file| is_metadata_file(&file.location))
}

/// Other catalogs write no hint, and Hadoop's tables, which do, call their first metadata file `v1`.
fn has_our_table(files: &[Entry]) -> bool {
    let names = || files.iter().filter_map(|file| file.location.rsplit('/').next());
    names().any(|name| name == "version-hint.text") && names().any(|name| is_metadata_file(name) && name.contains('-'))
}

async fn size_of(path: &str) -> Option<u64> {
    fs::metadata(path).await.ok().map(|file| file.len())
}

/// The layouts are those of <https://sqlite.org/walformat.html>.
async fn is_log_cut(path: &str, log: &str, log_bytes: u64) -> bool {
    let word = |bytes: &[u8], at: usize| bytes.get(at..)?.first_chunk::<4>().copied();
    // The index says how many frames were committed, and how many of those the database has already.
    let index = fs::read(format!("{path}-shm")).await.unwrap_or_default();
    let [flags, committed, copied] = [12, 16, 96].map(|at| word(&index, at));
    if let (Some([1, _, page @ ..]), Some(committed), Some(copied)) = (flags, committed, copied) {
        let [committed, copied] = [committed, copied].map(|count| u64::from(u32::from_ne_bytes(count)));
        let frame_bytes = FRAME_HEADER_BYTES + u64::from(u16::from_ne_bytes(page));
        return copied < committed && log_bytes < LOG_HEADER_BYTES + committed * frame_bytes;
    }
    // With no index only a torn frame shows. A writer that was killed may have left a frame's header.
    let Some(page) = word(&fs::read(log).await.unwrap_or_default(), 8) else { return log_bytes > 0 };
    let frame_bytes = FRAME_HEADER_BYTES + u64::from(u32::from_be_bytes(page));
    !matches!(log_bytes.checked_sub(LOG_HEADER_BYTES).map(|bytes| bytes % frame_bytes), Some(0 | FRAME_HEADER_BYTES))
}
