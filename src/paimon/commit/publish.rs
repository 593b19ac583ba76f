//! Writes a snapshot's manifests, and publishes it by creating its file if that is absent.

use std::collections::HashSet;
use std::sync::Arc;

use boathouse_base::cpu;
use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_storage::Uncommitted;
use boathouse_table::Attempt;
use bytes::Bytes;
use futures::future::join_all;
use uuid::Uuid;

use crate::catalog::folder::{EARLIEST_HINT, Folder, LATEST_HINT, new_name};
use crate::catalog::latest::{Installed, TableState};
use crate::scan::manifests::{MAX_MANIFEST_ENTRIES, merge_start};
use crate::spec::avro::{self, Record};
use crate::spec::manifest::{ADD, Entry, IndexEntry, ManifestMeta};
use crate::spec::schema::Schema;
use crate::spec::snapshot::{SCHEMA_PROPERTY, Snapshot, now_ms, to_json};
use crate::spec::stats;

const SNAPSHOT_VERSION: i32 = 3;

/// Creating the same bytes again is safe, and settles most doubts.
const MAX_CREATE_TRIES: usize = 3;

/// What a snapshot changes.
pub struct Draft {
    pub id: Uuid,
    pub commit_kind: &'static str,
    pub entries: Vec<Arc<Entry>>,
    /// The whole new index. `None` keeps the parent's.
    pub index: Option<Vec<Arc<IndexEntry>>>,
    /// The snapshot creates or replaces the table: it inherits no file, and carries its schema.
    pub starts_table: bool,
}

/// Makes one attempt to follow the snapshot of `state`. `files` are kept unless it is known to have failed.
pub async fn publish(folder: &Folder, state: &TableState, draft: Draft, files: &Uncommitted) -> Result<Attempt> {
    let id = draft.id;
    let outcome = async {
        let snapshot = write_manifests(folder, state, draft, files).await?;
        match create_once(folder, &folder.snapshot_path(snapshot.id), to_json(&snapshot)?).await? {
            Attempt::Committed => settle(folder, state, snapshot).await,
            other => Ok(other),
        }
    };
    let outcome = outcome.await;
    match outcome {
        Ok(Attempt::Committed) => files.keep(),
        Ok(Attempt::Unknown(_)) => {
            files.keep();
            folder.caches.record_doubt(id, state.snapshot_id().unwrap_or(0) + 1);
        }
        Ok(Attempt::Lost) | Err(_) => files.discard().await,
    }
    outcome
}

/// Creates a file that only one writer may create, and finds out who did.
pub async fn create_once(folder: &Folder, location: &str, bytes: Bytes) -> Result<Attempt> {
    let mut cause = Error::unavailable(format!("file {location} came and went"));
    for _ in 0..MAX_CREATE_TRIES {
        let failure = match folder.storage.create(location, bytes.clone()).await {
            Ok(true) => return Ok(Attempt::Committed),
            // A client that retries can also lose against its own first try.
            Ok(false) => None,
            Err(error) => Some(error),
        };
        match (folder.storage.read_if_exists(location).await, failure) {
            (Ok(Some(found)), _) => return Ok(if found == bytes { Attempt::Committed } else { Attempt::Lost }),
            (Ok(None), Some(error)) if error.kind() == ErrorKind::Exhausted => return Err(error),
            (Ok(None), None) => break,
            (_, Some(error)) | (Err(error), None) => cause = error,
        }
    }
    Ok(Attempt::Unknown(cause))
}

/// The files of the `manifest` folder that one snapshot adds.
struct NewFiles {
    folder: Folder,
    schema: Arc<Schema>,
    contents: Vec<(String, Bytes)>,
}

impl NewFiles {
    /// Returns the file's name and size.
    fn add<T: Record>(&mut self, prefix: &str, records: Vec<Arc<T>>) -> Result<(String, i64)> {
        let (name, bytes) = (new_name(prefix), avro::write(records.iter().map(Arc::as_ref))?);
        let size_bytes = bytes.len() as i64;
        self.folder.remember(&name, &Arc::new(records));
        self.contents.push((self.folder.manifest_path(&name), bytes));
        Ok((name, size_bytes))
    }

    fn add_manifests(&mut self, entries: &[Arc<Entry>]) -> Result<Vec<Arc<ManifestMeta>>> {
        let manifest = |entries: &[Arc<Entry>]| {
            let (name, size_bytes) = self.add("manifest", entries.to_vec())?;
            let added_count = entries.iter().filter(|entry| entry.kind == ADD).count();
            let partitions = entries.iter().map(|entry| entry.partition.as_slice());
            Ok(Arc::new(ManifestMeta {
                name,
                size_bytes,
                added_count: added_count as i64,
                deleted_count: (entries.len() - added_count) as i64,
                partition_stats: stats::of_partitions(&self.schema.partition.fields, partitions)?,
                schema_id: self.schema.id(),
                extra_files: None,
            }))
        };
        entries.chunks(MAX_MANIFEST_ENTRIES).map(manifest).collect()
    }
}

fn row_balance(entries: &[Arc<Entry>]) -> i64 {
    entries.iter().map(|entry| if entry.kind == ADD { entry.file.row_count } else { -entry.file.row_count }).sum()
}

async fn write_manifests(folder: &Folder, state: &TableState, draft: Draft, files: &Uncommitted) -> Result<Snapshot> {
    let schema = state.schema.clone();
    let parent = state.snapshot.clone().filter(|_| !draft.starts_table);
    let mut base = folder.manifests(parent.as_ref()).await?;
    let rows_before = match parent.as_ref().and_then(|parent| parent.total_record_count) {
        Some(count) => count,
        None if base.is_empty() => 0,
        None => row_balance(&folder.net_entries(&base).await?),
    };
    let to_merge = base.split_off(merge_start(&base, schema.options.manifest_merge_count()?));
    let merged = if to_merge.is_empty() { Vec::new() } else { folder.net_entries(&to_merge).await? };

    let id = state.snapshot_id().unwrap_or(0) + 1;
    // Time travel searches by time, so it must not run backwards when clocks differ.
    let time_millis = now_ms().max(state.snapshot.as_ref().map_or(0, |parent| parent.time_millis));
    let mut new = NewFiles { folder: folder.clone(), schema: schema.clone(), contents: Vec::new() };
    let (snapshot, contents) = cpu::run(move || {
        base.extend(new.add_manifests(&merged)?);
        let delta = new.add_manifests(&draft.entries)?;
        let (base, delta) = (new.add("manifest-list", base)?, new.add("manifest-list", delta)?);
        let index_manifest = match draft.index {
            None => parent.as_ref().and_then(|parent| parent.index_manifest.clone()),
            Some(index) if index.is_empty() => None,
            Some(index) => Some(new.add("index-manifest", index)?.0),
        };
        let carried =
            draft.starts_table.then(|| serde_json::to_string(&schema.file)).transpose().map_err(Error::internal)?;
        let (parent, row_delta) = (parent.as_ref(), row_balance(&draft.entries));
        let snapshot = Snapshot {
            version: Some(SNAPSHOT_VERSION),
            id,
            schema_id: schema.id(),
            base_manifest_list: base.0,
            base_manifest_list_size: Some(base.1),
            delta_manifest_list: delta.0,
            delta_manifest_list_size: Some(delta.1),
            changelog_manifest_list: None,
            index_manifest,
            commit_user: draft.id.to_string(),
            commit_identifier: i64::MAX,
            commit_kind: draft.commit_kind.into(),
            time_millis,
            log_offsets: parent.and_then(|parent| parent.log_offsets.clone()).or(Some(serde_json::json!({}))),
            total_record_count: Some(rows_before + row_delta),
            delta_record_count: Some(row_delta),
            changelog_record_count: Some(0),
            watermark: parent.and_then(|parent| parent.watermark),
            statistics: parent
                .filter(|parent| parent.schema_id == schema.id())
                .and_then(|parent| parent.statistics.clone()),
            properties: carried.map(|schema| [(SCHEMA_PROPERTY.to_owned(), schema)].into()),
            next_row_id: parent.and_then(|parent| parent.next_row_id),
        };
        Ok((snapshot, new.contents))
    })
    .await?;

    contents.iter().for_each(|(location, _)| files.track(location));
    // All must end before any is cleaned up.
    let writes = join_all(contents.iter().map(|(location, bytes)| folder.storage.write(location, bytes.clone()))).await;
    writes.into_iter().collect::<Result<()>>()?;
    Ok(snapshot)
}

/// Finishes a commit whose snapshot file exists now, or takes it back if it is no part of the table's history.
async fn settle(folder: &Folder, state: &TableState, snapshot: Snapshot) -> Result<Attempt> {
    let stands = async {
        Ok::<_, Error>(
            is_in_history(folder, state, &snapshot).await?
                && (snapshot.carried_schema().is_none()
                    || folder.install_schema(&state.schema.file).await? != Installed::NameTaken),
        )
    };
    match stands.await {
        Err(cause) => Ok(Attempt::Unknown(cause)),
        Ok(false) => folder.storage.delete(&folder.snapshot_path(snapshot.id)).await.map(|()| Attempt::Lost),
        Ok(true) => {
            if snapshot.id == 1 {
                folder.write_hint(EARLIEST_HINT, snapshot.id).await;
            }
            folder.write_hint(LATEST_HINT, snapshot.id).await;
            if let Some(parent) = &state.snapshot {
                for list in [&parent.base_manifest_list, &parent.delta_manifest_list] {
                    folder.caches.forget_parsed(&folder.manifest_path(list));
                }
            }
            let latest = TableState::new(state.identity.clone(), state.schema.clone(), Some(snapshot));
            folder.caches.last_seen.insert(folder.location.clone(), latest);
            Ok(Attempt::Committed)
        }
    }
}

/// A snapshot's id is also free after expiry, after another engine's rollback, and after the table was dropped. Each of
/// those removes the parent first.
async fn is_in_history(folder: &Folder, state: &TableState, ours: &Snapshot) -> Result<bool> {
    match &state.snapshot {
        Some(parent) => {
            if let Some(found) = folder.snapshot(parent.id).await? {
                return Ok(found == *parent);
            }
        }
        None if ours.carried_schema().is_some() && folder.list_ids("snapshot").await? == [ours.id] => return Ok(true),
        None => {}
    }
    let (ids, successor) = (folder.list_ids("snapshot").await?, folder.snapshot(ours.id + 1).await?);
    let schema = folder.storage.read_if_exists(&folder.schema_path(ours.schema_id)).await?;
    if folder.snapshot(ours.id).await?.as_ref() != Some(ours) {
        return Err(Error::unavailable(format!("snapshot {} was removed as soon as it was written", ours.id)));
    }
    let is_our_table = ours.carried_schema().is_some()
        || schema.is_some_and(|bytes| serde_json::from_slice(&bytes).ok().as_ref() == Some(&state.schema.file));
    if !is_our_table || ids.first().is_some_and(|first| *first < ours.id) {
        return Ok(false);
    }
    match successor {
        None => Ok(ids.last() == Some(&ours.id)),
        // A replacement builds on nothing, and leaves nothing of a commit either way.
        Some(successor) if successor.carried_schema().is_some() => Ok(true),
        Some(successor) => {
            let inherited = folder.net_entries(&folder.base_manifests(&successor).await?).await?;
            let live = folder.live_entries(Some(ours)).await?;
            let keys: HashSet<_> =
                inherited.iter().filter(|entry| entry.kind == ADD).map(|entry| entry.key()).collect();
            Ok(keys == live.iter().map(|entry| entry.key()).collect())
        }
    }
}
