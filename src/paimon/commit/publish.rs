//! Writes a snapshot's manifests, and publishes it by creating its file if that is absent.

use std::collections::BTreeMap;
use std::sync::Arc;

use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_storage::Uncommitted;
use boathouse_table::{Attempt, WriterSequences};
use bytes::Bytes;
use futures::TryStreamExt;
use futures::future::OptionFuture;
use uuid::Uuid;

use super::manifests::{ManifestWriter, merge_start};
use crate::catalog::folder::{EARLIEST_HINT, Folder, LATEST_HINT};
use crate::catalog::latest::Installed;
use crate::catalog::state::TableState;
use crate::spec::manifest::{Entry, IndexEntry};
use crate::spec::snapshot::{
    LEVEL_0_PROPERTY, REWRITES_PROPERTY, SCHEMA_PROPERTY, Snapshot, WRITERS_PROPERTY, now_ms, to_json,
};

const SNAPSHOT_VERSION: i32 = 3;

/// Creating the same bytes again is safe, and usually shows whether the first try landed.
const MAX_CREATE_TRIES: usize = 3;

/// What a snapshot changes.
pub struct Draft<'a> {
    pub id: Uuid,
    pub commit_kind: &'static str,
    /// Holds the entries of the snapshot's delta.
    pub entries: ManifestWriter<'a>,
    /// Files that it adds in its base list, where streaming readers do not look.
    pub rewritten: Vec<Arc<Entry>>,
    pub changelog: Vec<Arc<Entry>>,
    /// The whole new index. `None` keeps the parent's.
    pub index: Option<Vec<Arc<IndexEntry>>>,
    /// The sequence numbers of all commit tokens' writers. `None` keeps the parent's.
    pub writers: Option<WriterSequences>,
    /// The snapshot creates or replaces the table: it inherits no file, and carries its schema.
    pub starts_table: bool,
}

impl<'a> Draft<'a> {
    pub fn new(id: Uuid, commit_kind: &'static str, entries: ManifestWriter<'a>) -> Self {
        let (rewritten, changelog, index, writers) = Default::default();
        Self { id, commit_kind, entries, rewritten, changelog, index, writers, starts_table: false }
    }
}

/// Makes one attempt to follow the snapshot of `state`. `files` are kept unless it is known to have failed.
pub async fn publish(folder: &Folder, state: &TableState, draft: Draft<'_>, files: &Uncommitted) -> Result<Attempt> {
    publish_written(folder, state, draft.id, write_manifests(folder, state, draft).await, files).await
}

/// Like [`publish`], for a caller that has run [`write_manifests`] itself.
pub async fn publish_written(
    folder: &Folder,
    state: &TableState,
    id: Uuid,
    written: Result<Snapshot>,
    files: &Uncommitted,
) -> Result<Attempt> {
    let outcome = async {
        let snapshot = written?;
        match create_once(folder, &folder.snapshot_path(snapshot.id), to_json(&snapshot)?).await? {
            Attempt::Committed => confirm(folder, state, snapshot).await,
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
    folder.storage.check_creates_exclusively(&folder.location).await?;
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

pub async fn write_manifests(folder: &Folder, state: &TableState, draft: Draft<'_>) -> Result<Snapshot> {
    let (schema, mut writer) = (&state.schema, draft.entries);
    let (delta, has_rewritten) = (writer.take_manifests().await?, !draft.rewritten.is_empty());
    let rewritten = writer.manifests_of(draft.rewritten).await?;
    let row_delta = writer.row_balance;
    let changelog_rows = draft.changelog.iter().map(|entry| entry.file.row_count).sum();
    let changelog = match writer.manifests_of(draft.changelog).await? {
        manifests if manifests.is_empty() => None,
        manifests => Some(writer.add("manifest-list", manifests).await?.0),
    };
    let parent = state.snapshot.as_ref().filter(|_| !draft.starts_table);
    let mut base = folder.manifests(parent).await?;
    let rows_before = match parent.and_then(|parent| parent.total_record_count) {
        Some(count) => count,
        None => folder.live_row_count(&base).await?,
    };
    let to_merge = base.split_off(merge_start(&base, schema.options.manifest_merge_count()?));
    let mut merged = folder.net_entries(&to_merge).await?;
    while let Some(entries) = merged.try_next().await? {
        for entry in entries {
            writer.push(entry).await?;
        }
    }
    base.extend(writer.take_manifests().await?.into_iter().chain(rewritten));
    let (base, delta) = (writer.add("manifest-list", base).await?, writer.add("manifest-list", delta).await?);
    let index_manifest = match draft.index {
        None => parent.and_then(|parent| parent.index_manifest.clone()),
        Some(index) if index.is_empty() => None,
        Some(index) => Some(writer.add("index-manifest", index).await?.0),
    };
    writer.flush().await?;

    let id = state.snapshot_id().unwrap_or(0) + 1;
    // Time travel searches by time, so it must not run backwards when clocks differ.
    let time_millis = now_ms().max(state.snapshot.as_ref().map_or(0, |parent| parent.time_millis));
    let mut properties = BTreeMap::new();
    if draft.starts_table {
        properties.insert(SCHEMA_PROPERTY.into(), serde_json::to_string(&schema.file).map_err(Error::internal)?);
    }
    let flags = [(LEVEL_0_PROPERTY, schema.hides_level_0()), (REWRITES_PROPERTY, has_rewritten)];
    properties.extend(flags.into_iter().filter(|(_, is_set)| *is_set).map(|(name, _)| (name.into(), "true".into())));
    let writers = match &draft.writers {
        Some(writers) => Some(serde_json::to_string(writers).map_err(Error::internal)?),
        None => parent.and_then(Snapshot::carried_writers).map(str::to_owned),
    };
    properties.extend(writers.map(|json| (WRITERS_PROPERTY.into(), json)));
    Ok(Snapshot {
        version: Some(SNAPSHOT_VERSION),
        id,
        schema_id: schema.id(),
        base_manifest_list: base.0,
        base_manifest_list_size: Some(base.1),
        delta_manifest_list: delta.0,
        delta_manifest_list_size: Some(delta.1),
        changelog_manifest_list: changelog,
        index_manifest,
        commit_user: draft.id.to_string(),
        commit_identifier: i64::MAX,
        commit_kind: draft.commit_kind.into(),
        time_millis,
        log_offsets: parent.and_then(|parent| parent.log_offsets.clone()).or(Some(serde_json::json!({}))),
        total_record_count: Some(rows_before + row_delta),
        delta_record_count: Some(row_delta),
        changelog_record_count: Some(changelog_rows),
        watermark: parent.and_then(|parent| parent.watermark),
        statistics: parent
            .filter(|parent| parent.schema_id == schema.id())
            .and_then(|parent| parent.statistics.clone()),
        properties: Some(properties).filter(|properties| !properties.is_empty()),
        next_row_id: parent.and_then(|parent| parent.next_row_id),
    })
}

/// Finishes a commit whose snapshot file exists now, or takes it back if it is no part of the table's history.
async fn confirm(folder: &Folder, state: &TableState, snapshot: Snapshot) -> Result<Attempt> {
    let stands = async {
        Ok::<_, Error>(
            is_in_history(folder, state, &snapshot).await?
                && (snapshot.carried_schema().is_none()
                    || folder.install_schema(&state.schema.file).await? != Installed::NameTaken),
        )
    };
    // A snapshot that only follows another is seldom taken back, so its hint does not wait for the check.
    let hints_early = state.snapshot.is_some() && snapshot.carried_schema().is_none();
    let early_hint = OptionFuture::from(hints_early.then(|| folder.write_hint(LATEST_HINT, snapshot.id)));
    match tokio::join!(stands, early_hint).0 {
        Err(cause) => Ok(Attempt::Unknown(cause)),
        Ok(false) => {
            if hints_early {
                // Readers list the folder when there is no hint.
                folder.storage.delete(&folder.path(LATEST_HINT)).await.ok();
            }
            folder.storage.delete(&folder.snapshot_path(snapshot.id)).await.map(|()| Attempt::Lost)
        }
        Ok(true) => {
            if snapshot.id == 1 {
                folder.write_hint(EARLIEST_HINT, snapshot.id).await;
            }
            if !hints_early {
                folder.write_hint(LATEST_HINT, snapshot.id).await;
            }
            if let Some(parent) = &state.snapshot {
                for list in [&parent.base_manifest_list, &parent.delta_manifest_list] {
                    folder.caches.forget_parsed(&folder.manifest_path(list));
                }
            }
            let inherited = state.snapshot.as_ref().filter(|_| hints_early).and_then(Snapshot::carried_writers);
            let has_new_writers = snapshot.carried_writers() != inherited;
            let latest = TableState::new(state.identity.clone(), state.schema.clone(), Some(snapshot));
            if has_new_writers {
                folder.try_save_writers(&latest).await;
            }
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
            let inherited = folder.live_keys(&folder.base_manifests(&successor).await?).await?;
            let own = folder.live_keys(&folder.manifests(Some(ours)).await?).await?;
            Ok(own == inherited || (successor.has_property(REWRITES_PROPERTY) && own.is_subset(&inherited)))
        }
    }
}
