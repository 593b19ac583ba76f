//! A catalog in SQLite or PostgreSQL, laid out as Java's JdbcCatalog and PyIceberg's SqlCatalog.
//!
//! A row points to each table's current metadata file. A commit writes the next file and swaps the pointer.

mod address;
mod damage;
mod database;
mod homes;
mod rows;
mod views;

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use boathouse_base::cpu;
use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_storage::{Reserve, Storage, is_within};
use boathouse_table::{Properties, TableName};
use tokio::sync::OnceCell;
use uuid::Uuid;

use self::address::Address;
pub(super) use self::rows::EXISTS_PROPERTY;
use self::rows::{Rows, Swap};
use super::backend::{
    Backend, Outcome, Proposal, database_exists, database_not_empty, no_database, no_table, read_version, table_exists,
};
use super::peers::{Peers, registrations};
use crate::path_segment;
use crate::spec::metadata::{Metadata, MetadataLogEntry};
use crate::spec::update::Update;
use crate::state::Version;

/// About what a snapshot adds to a metadata file, in work to encode it. Its JSON is only copied.
const WORK_BYTES_PER_SNAPSHOT: usize = 32;

pub struct SqlBackend {
    address: Address,
    catalog_name: String,
    /// The catalog's name was not given, and its database is the warehouse's own.
    adopts_name: bool,
    warehouse: String,
    storage: Storage,
    reserve: Reserve,
    rows: OnceCell<Rows>,
    peers: Weak<dyn Peers>,
}

impl SqlBackend {
    pub fn new(
        name: &str,
        keys: &Properties,
        warehouse: &str,
        storage: Storage,
        peers: Weak<dyn Peers>,
    ) -> Result<Self> {
        Ok(Self {
            address: Address::new(keys, warehouse)?,
            catalog_name: keys.get("catalog-name").map_or(name, String::as_str).into(),
            adopts_name: !keys.contains_key("uri") && !keys.contains_key("catalog-name"),
            warehouse: warehouse.into(),
            storage,
            reserve: Reserve::new(warehouse),
            rows: OnceCell::new(),
            peers,
        })
    }

    pub(super) fn warehouse(&self) -> &str {
        &self.warehouse
    }

    pub(super) async fn rows(&self) -> Result<&Rows> {
        let open = || Rows::open(&self.address, &self.catalog_name, self.adopts_name, &self.warehouse, &self.storage);
        self.rows.get_or_try_init(open).await
    }

    async fn insert(&self, name: &TableName, file: &str, is_copy: bool) -> Result<()> {
        let rows = self.rows().await?;
        if rows.insert_table(name, file, is_copy).await? {
            Ok(())
        } else if rows.has_database(&name.database).await? {
            Err(table_exists(name))
        } else {
            Err(no_database(&name.database))
        }
    }

    /// Lets DuckDB open the table by its folder.
    async fn write_hint(&self, name: &TableName, version: &Version) -> Result<()> {
        const MAX_ROUNDS: usize = 4;
        let mut file = version.file.to_string();
        // A writer that committed after us may have written its hint before us.
        for _ in 0..MAX_ROUNDS {
            let stem = file_name(&file).trim_end_matches(".metadata.json");
            version.storage.write_hint(&version.hint_file(), stem.to_string().into()).await?;
            match self.rows().await?.pointer(name).await? {
                Some(latest) if latest.file != file && is_within(&latest.file, &version.folder) => file = latest.file,
                _ => break,
            }
        }
        Ok(())
    }

    /// Deletes old metadata files, unless another name for the table may still point to one.
    async fn trim(&self, version: &Version, superseded: &[MetadataLogEntry]) -> Result<()> {
        let options = version.options();
        let is_wanted = !superseded.is_empty() && options.deletes_old_metadata()? && options.may_delete_files()?;
        if !is_wanted || !registrations(&self.peers, version).await?.is_empty() {
            return Ok(());
        }
        for MetadataLogEntry { metadata_file: file, .. } in superseded {
            if is_within(file, &version.metadata_folder()) && !self.rows().await?.points_to(file_name(file)).await? {
                version.storage.delete(file).await?;
            }
        }
        Ok(())
    }

    /// The commit stands whatever happens here.
    async fn tidy_up(&self, name: &TableName, version: &Version, superseded: &[MetadataLogEntry]) {
        let hint = async {
            if is_within(&version.folder, &self.warehouse) { self.write_hint(name, version).await } else { Ok(()) }
        };
        let (hinted, trimmed) = tokio::join!(hint, self.trim(version, superseded));
        if let Err(error) = hinted.and(trimmed) {
            tracing::warn!(table = %name, error = boathouse_base::status::loggable(&error), "committed, but could not tidy the metadata folder");
        }
    }
}

fn file_name(location: &str) -> &str {
    location.rsplit('/').next().unwrap_or(location)
}

/// Adds the next metadata file to the proposal's. Returns its version, and the metadata files that drop out of its log.
async fn next_version(proposal: &mut Proposal) -> Result<(Version, Vec<MetadataLogEntry>)> {
    let base = &proposal.base;
    let mut next = Version::new("", base.metadata.updated(&proposal.updates), &base.storage);
    let (kept, gzip) = (next.options().kept_metadata_files()?, next.options().gzips_metadata()?);
    let log = &mut Arc::make_mut(&mut next.metadata).metadata_log;
    if !proposal.creates {
        log.push(MetadataLogEntry { timestamp_ms: base.metadata.last_updated_ms, metadata_file: base.file.clone() });
    }
    let superseded = log.drain(..log.len().saturating_sub(kept)).collect();

    let digits = file_name(&base.file).trim_start_matches('v').split(['-', '.']).next();
    let number = digits.and_then(|digits| digits.parse::<u32>().ok()).map_or(0, |number| number.saturating_add(1));
    let ending = if gzip { ".gz.metadata.json" } else { ".metadata.json" };
    next.file = format!("{}/{number:05}-{}{ending}", next.metadata_folder(), Uuid::new_v4()).into();
    let metadata = next.metadata.clone();
    let work_bytes = metadata.snapshots.len() * if gzip { 1024 } else { WORK_BYTES_PER_SNAPSHOT };
    let bytes = cpu::run_if_large(work_bytes, move || metadata.encode(gzip)).await?;
    proposal.files.push((next.file.to_string(), bytes.into()));
    Ok((next, superseded))
}

/// `versions` are those that the pointers were to be moved to.
async fn not_swapped(outcome: Result<bool>, versions: impl IntoIterator<Item = &Version>) -> Result<Outcome> {
    match outcome {
        Err(cause) if cause.kind() == ErrorKind::CommitUnknown => Ok(Outcome::Unknown(cause)),
        failed => {
            for version in versions {
                // If this fails too, the file is an orphan that nothing points to.
                version.storage.delete(&version.file).await.ok();
            }
            failed.map(|_| Outcome::Lost)
        }
    }
}

#[async_trait]
impl Backend for SqlBackend {
    fn as_sql(&self) -> Option<&SqlBackend> {
        Some(self)
    }

    async fn databases(&self) -> Result<Vec<String>> {
        self.rows().await?.databases().await
    }

    async fn create_database(&self, name: &str) -> Result<()> {
        let rows = self.rows().await?;
        let created = !rows.has_database(name).await? && rows.insert_database(name, &Properties::new()).await?;
        self.refill_reserve().await;
        created.then_some(()).ok_or_else(|| database_exists(name))
    }

    async fn drop_database(&self, name: &str) -> Result<()> {
        let rows = self.rows().await?;
        let deleted = self.reserve.lend(|| rows.delete_empty_database(name)).await;
        self.refill_reserve().await;
        if deleted? {
            return Ok(());
        }
        Err(if rows.has_database(name).await? { database_not_empty(name) } else { no_database(name) })
    }

    async fn tables(&self, database: &str) -> Result<Vec<String>> {
        let rows = self.rows().await?;
        let tables = rows.tables(database).await?;
        if tables.is_empty() && !rows.has_database(database).await? {
            return Err(no_database(database));
        }
        Ok(tables)
    }

    async fn load(&self, name: &TableName, known: Option<&Version>) -> Result<Option<Version>> {
        let mut missing = None;
        // Later commits may trim the file away between our two reads. Only one that stays current is really lost.
        while let Some(pointer) = self.rows().await?.pointer(name).await? {
            if let Some(known) = known.filter(|known| *known.file == pointer.file && known.is_copy >= pointer.is_copy) {
                return Ok(Some(known.clone()));
            }
            if missing.as_ref() == Some(&pointer.file) {
                return Err(Error::corrupt(format!("file {} is missing", pointer.file)));
            }
            match read_version(&self.storage, &pointer.file, pointer.is_copy).await? {
                None => missing = Some(pointer.file),
                found => return Ok(found),
            }
        }
        Ok(None)
    }

    async fn draft(&self, name: &TableName, mut metadata: Metadata) -> Result<Version> {
        if !self.rows().await?.has_database(&name.database).await? {
            return Err(no_database(&name.database));
        }
        if metadata.location.is_empty() {
            metadata.location =
                format!("{}/{}/{}", self.warehouse, path_segment(&name.database), path_segment(&name.table));
        }
        Ok(Version::new("", metadata, &self.storage))
    }

    async fn commit(&self, name: &TableName, mut proposal: Proposal) -> Result<Outcome> {
        let (next, superseded) = next_version(&mut proposal).await?;
        let size_bytes = proposal.files.last().map_or(0, |(_, bytes)| bytes.len() as u64);
        let swap = || async {
            proposal.write_files().await?;
            if proposal.creates {
                self.insert(name, &next.file, false).await.map(|()| true)
            } else if proposal.base.is_copy {
                let rows = self.rows().await?;
                match rows.pointer(name).await?.filter(|pointer| *pointer.file == *proposal.base.file) {
                    Some(pointer) => rows.swap(&[Swap { name, old: &pointer.stored, new: &next.file }]).await,
                    None => Ok(false),
                }
            } else {
                self.rows().await?.swap(&[Swap { name, old: &proposal.base.file, new: &next.file }]).await
            }
        };
        let frees_space =
            |update: &Update| matches!(update, Update::RemoveSnapshots { .. } | Update::RemoveSnapshotRef { .. });
        let may_use_reserve = !proposal.creates && !proposal.base.is_copy && proposal.updates.iter().all(frees_space);
        let swapped = if may_use_reserve { self.reserve.lend(swap).await } else { swap().await };
        match swapped {
            Ok(true) => {
                self.tidy_up(name, &next, &superseded).await;
                self.reserve.fill(size_bytes).await;
                Ok(Outcome::Committed(Some(next)))
            }
            failed => not_swapped(failed, [&next]).await,
        }
    }

    async fn commit_all(&self, mut proposals: Vec<(TableName, Proposal)>) -> Result<Outcome> {
        // Every server locks the rows in one order.
        proposals.sort_by_key(|(name, _)| name.to_string());
        let mut versions = Vec::new();
        for (_, proposal) in &mut proposals {
            versions.push(next_version(proposal).await?);
        }
        let swap = async {
            let mut swaps = Vec::new();
            for ((name, proposal), (next, _)) in proposals.iter().zip(&versions) {
                proposal.write_files().await?;
                swaps.push(Swap { name, old: &proposal.base.file, new: &next.file });
            }
            self.rows().await?.swap(&swaps).await
        };
        let swapped = swap.await;
        if !matches!(swapped, Ok(true)) {
            return not_swapped(swapped, Vec::from_iter(versions.iter().map(|(next, _)| next))).await;
        }
        for ((name, _), (next, superseded)) in proposals.iter().zip(&versions) {
            self.tidy_up(name, next, superseded).await;
        }
        Ok(Outcome::Committed(None))
    }

    async fn register(&self, name: &TableName, version: &Version) -> Result<()> {
        self.insert(name, &version.file, version.is_copy).await
    }

    async fn unregister(&self, name: &TableName, _purge: bool) -> Result<()> {
        let rows = self.rows().await?;
        self.reserve.lend(|| rows.delete_table(name)).await?.then_some(()).ok_or_else(|| no_table(name))
    }

    async fn refill_reserve(&self) {
        self.reserve.fill(0).await;
    }

    async fn rename(&self, from: &TableName, to: &TableName) -> Result<()> {
        let rows = self.rows().await?;
        if !rows.has_database(&to.database).await? {
            return Err(no_database(&to.database));
        }
        match rows.rename_table(from, to).await {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(table_exists(to)),
            renamed => renamed?.then_some(()).ok_or_else(|| no_table(from)),
        }
    }

    async fn database_id(&self) -> Option<String> {
        Some(self.address.id().await)
    }

    async fn metadata_files(&self) -> Result<Vec<(TableName, String)>> {
        self.rows().await?.metadata_files().await
    }
}
