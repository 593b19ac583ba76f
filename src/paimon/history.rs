//! Snapshots, time travel, tags and expiry.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use boathouse_base::error::{Error, Result};
use boathouse_table::{
    self as table, AsOf, Attempt, ChangedSplits, FileVisitor, History, Retention, SnapshotRef, Table, TableRef,
    broken_history,
};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;

use crate::catalog::folder::{EARLIEST_HINT, READ_CONCURRENCY, number_of};
use crate::catalog::{check_name, is_valid_name};
use crate::commit::publish::create_once;
use crate::commit::rollback;
use crate::reachable;
use crate::scan::changed::changed_splits;
use crate::spec::guards::Action;
use crate::spec::snapshot::Snapshot;
use crate::table::{PaimonTable, StateKind};

/// How far a streaming reader has got.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Consumer {
    next_snapshot: i64,
}

impl PaimonTable {
    fn tag_path(&self, tag: &str) -> String {
        self.folder.path(&format!("tag/tag-{tag}"))
    }

    fn no_such(&self, what: String) -> Error {
        Error::not_found(format!("table {} has no {what}", self.name))
    }

    /// The locations of the files named `KIND/KIND-*`.
    async fn list(&self, kind: &str) -> Result<Vec<String>> {
        let prefix = self.folder.path(&format!("{kind}/{kind}-"));
        let files = self.folder.storage.list(&self.folder.path(kind)).await?;
        Ok(files.into_iter().map(|file| file.location).filter(|location| location.starts_with(&prefix)).collect())
    }

    async fn read_all(&self, locations: Vec<String>) -> Result<Vec<Snapshot>> {
        let reads =
            stream::iter(locations).map(|location| async move { self.folder.read_json::<Snapshot>(&location).await });
        let found: Vec<_> = reads.buffered(READ_CONCURRENCY).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    /// Up to this state's, oldest first.
    async fn history(&self) -> Result<Vec<Snapshot>> {
        let ids = self.folder.list_ids("snapshot").await?.into_iter().filter(|id| Some(*id) <= self.snapshot_id());
        self.read_all(ids.map(|id| self.folder.snapshot_path(id)).collect()).await
    }

    /// A tag is a copy of its snapshot, and outlives it.
    async fn snapshot_or_tagged(&self, id: i64) -> Result<Snapshot> {
        let found = match self.folder.snapshot(id).await? {
            Some(snapshot) => Some(snapshot),
            None => self.read_all(self.list("tag").await?).await?.into_iter().find(|tagged| tagged.id == id),
        };
        found.ok_or_else(|| self.no_such(format!("snapshot {id}")))
    }

    async fn tagged(&self, tag: &str) -> Result<Snapshot> {
        let found =
            if is_valid_name(tag) { self.folder.read_json::<Snapshot>(&self.tag_path(tag)).await? } else { None };
        found.ok_or_else(|| self.no_such(format!("tag '{tag}'")))
    }

    async fn was_replaced_since(&self, snapshot: &Snapshot) -> Result<bool> {
        let schema = self.folder.schema(&self.state, snapshot.schema_id).await?;
        Ok(schema.file.table_id() != self.state.schema.file.table_id())
    }

    async fn first_unconsumed_id(&self) -> Result<i64> {
        let mut first = i64::MAX;
        for location in self.list("consumer").await? {
            if let Some(Consumer { next_snapshot }) = self.folder.read_json(&location).await? {
                first = first.min(next_snapshot);
            }
        }
        Ok(first)
    }
}

#[async_trait]
impl History for PaimonTable {
    async fn snapshots(&self) -> Result<Vec<table::Snapshot>> {
        let summary = |snapshot: Snapshot| table::Snapshot {
            id: snapshot.id,
            parent_id: (snapshot.id > 1).then(|| snapshot.id - 1),
            committed_at_ms: snapshot.time_millis,
            operation: snapshot.commit_kind,
            total_record_count: snapshot.total_record_count,
        };
        Ok(self.history().await?.into_iter().map(summary).collect())
    }

    async fn refs(&self) -> Result<Vec<SnapshotRef>> {
        let branch = |name: &str, snapshot_id| SnapshotRef { name: name.into(), is_branch: true, snapshot_id };
        let mut refs = Vec::from_iter(self.snapshot_id().map(|id| branch(table::MAIN_BRANCH, Some(id))));
        for folder in self.folder.storage.list_folders(&self.folder.path("branch")).await? {
            let Some(name) = folder.strip_prefix("branch-") else { continue };
            let files = self.folder.storage.list(&self.folder.path(&format!("branch/{folder}/snapshot"))).await?;
            refs.push(branch(name, files.iter().filter_map(|file| number_of(&file.location, "snapshot")).max()));
        }
        for location in self.list("tag").await? {
            let (name, tagged) =
                (location[self.tag_path("").len()..].into(), self.folder.read_json::<Snapshot>(&location).await?);
            refs.extend(tagged.map(|tagged| SnapshotRef { name, is_branch: false, snapshot_id: Some(tagged.id) }));
        }
        Ok(refs)
    }

    fn operation_column(&self) -> &'static str {
        "commit_kind"
    }

    async fn as_of(&self, point: &AsOf) -> Result<TableRef> {
        let snapshot = match point {
            AsOf::Snapshot(id) => self.snapshot_or_tagged(*id).await?,
            AsOf::Tag(tag) => self.tagged(tag).await?,
            AsOf::Watermark(least) => {
                let found = self.history().await?.into_iter().find(|snapshot| snapshot.watermark >= Some(*least));
                found.ok_or_else(|| self.no_such(format!("snapshot with a watermark of {least} or more")))?
            }
            AsOf::TimeMs(time_ms) => {
                let found = self.history().await?.into_iter().rfind(|snapshot| snapshot.time_millis <= *time_ms);
                let time = chrono::DateTime::from_timestamp_millis(*time_ms).unwrap_or_default();
                found.ok_or_else(|| self.no_such(format!("snapshot at or before {time}")))?
            }
        };
        let schema = self.folder.schema(&self.state, snapshot.schema_id).await?;
        Ok(Arc::new(self.at(schema, Some(snapshot), StateKind::Past)))
    }

    async fn snapshots_between(&self, from: Option<i64>, to: i64) -> Result<Vec<i64>> {
        if to < 1 || Some(to) > self.snapshot_id() {
            return Err(self.no_such(format!("snapshot {to}")));
        }
        let ids = (from.unwrap_or(1).max(1)..=to).rev();
        let mut snapshots = stream::iter(ids).map(|id| self.folder.snapshot(id)).buffered(READ_CONCURRENCY).boxed();
        while let Some(Some(snapshot)) = snapshots.try_next().await? {
            match from {
                Some(from) if from == snapshot.id => return Ok((from + 1..=to).collect()),
                None if snapshot.starts_table() => return Ok((snapshot.id..=to).collect()),
                _ if snapshot.starts_table() => break,
                _ => {}
            }
        }
        Err(broken_history(&self.name, from))
    }

    async fn changed_splits(&self, snapshot_id: i64) -> Result<ChangedSplits> {
        let read = async |id| self.folder.snapshot(id).await?.ok_or_else(|| broken_history(&self.name, Some(id)));
        let snapshot = read(snapshot_id).await?;
        if self.was_replaced_since(&snapshot).await? {
            return Err(broken_history(&self.name, Some(snapshot_id)));
        }
        let parent = if snapshot.starts_table() { None } else { Some(read(snapshot_id - 1).await?) };
        let at = |snapshot| self.at(self.state.schema.clone(), snapshot, StateKind::Past);
        changed_splits(&at(parent), &at(Some(snapshot))).await
    }

    fn retention(&self) -> Result<Retention> {
        self.state.schema.options.retention()
    }

    /// Every engine takes the ids from the earliest to the latest to exist, so only the oldest can go, in order. Tags
    /// and branches hold copies of their snapshots.
    async fn try_expire(&self, ids: &HashSet<i64>, _min_count: usize) -> Result<Attempt> {
        self.check_writable()?;
        self.check_allows(Action::Expire)?;
        let latest = self.latest().await?;
        let end = latest.snapshot_id().unwrap_or(0).min(self.first_unconsumed_id().await?);
        // The latest snapshot stays, so the writers that it carries need no other place.
        if !ids.is_empty() && latest.snapshot.as_ref().is_some_and(|snapshot| snapshot.carried_writers().is_none()) {
            self.folder.save_writers(&latest).await?;
        }
        let mut earliest = None;
        for id in self.folder.list_ids("snapshot").await?.into_iter().take_while(|id| *id < end && ids.contains(id)) {
            self.folder.storage.delete(&self.folder.snapshot_path(id)).await?;
            earliest = Some(id + 1);
        }
        if let Some(id) = earliest {
            self.folder.write_hint(EARLIEST_HINT, id).await;
        }
        Ok(Attempt::Committed)
    }

    async fn visit_files(&self, visit: &mut FileVisitor<'_>) -> Result<()> {
        reachable::visit_files(&self.folder, visit).await
    }

    async fn is_foreign_metadata(&self, location: &str) -> Result<bool> {
        Ok(reachable::is_foreign_metadata(&self.folder, location))
    }

    async fn try_rollback(&self, snapshot_id: i64) -> Result<Attempt> {
        self.check_writable()?;
        self.check_allows(Action::Rollback)?;
        let target = self.snapshot_or_tagged(snapshot_id).await?;
        if self.was_replaced_since(&target).await? {
            return Err(Error::invalid(format!("snapshot {snapshot_id} is from before {} was replaced", self.name)));
        }
        if !self.latest().await?.is_same_as(&self.state) {
            return Ok(Attempt::Lost);
        }
        if self.snapshot_id() == Some(snapshot_id) {
            return Ok(Attempt::Committed);
        }
        rollback::restore(&self.folder, &self.state, &target).await
    }

    async fn try_create_tag(&self, tag: &str, snapshot_id: i64) -> Result<Attempt> {
        check_name("tag", tag)?;
        self.check_allows(Action::Tag)?;
        let (location, source) = (self.tag_path(tag), self.folder.snapshot_path(snapshot_id));
        let taken = || Error::already_exists(format!("table {} already has a tag '{tag}'", self.name));
        let missing = || self.no_such(format!("snapshot {snapshot_id}"));
        if self.folder.exists(&location).await? {
            return Err(taken());
        }
        let bytes = self.folder.storage.read_if_exists(&source).await?.ok_or_else(missing)?;
        match create_once(&self.folder, &location, bytes).await? {
            Attempt::Lost => Err(taken()),
            // An expiry that began before the tag existed may be deleting the snapshot's files.
            Attempt::Committed if !self.folder.exists(&source).await? => {
                self.folder.storage.delete(&location).await?;
                Err(missing())
            }
            other => Ok(other),
        }
    }

    async fn try_delete_tag(&self, tag: &str) -> Result<Attempt> {
        self.tagged(tag).await?;
        self.check_allows(Action::Tag)?;
        self.folder.storage.delete(&self.tag_path(tag)).await?;
        Ok(Attempt::Committed)
    }
}
