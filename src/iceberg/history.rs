//! Snapshots and tags: time travel, rollback, expiry, and the files that a table reaches.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_storage::normalize;
use boathouse_table::{
    self as table, AsOf, Attempt, ChangedSplits, FileVisitor, History, RefKind, RefRetention, Retention, SnapshotRef,
    TableRef, broken_history,
};
use futures::TryStreamExt;

use crate::catalog::{is_metadata_file, is_other_tables_metadata};
use crate::spec::metadata::{MAIN_BRANCH, Reference, ReferenceKind, Snapshot};
use crate::spec::update::Update;
use crate::state::{StateKind, TableState};
use crate::table::IcebergTable;
use crate::{define, refs, scan};

impl IcebergTable {
    pub fn find_snapshot(&self, id: i64) -> Result<&Snapshot> {
        let missing = || Error::not_found(format!("table {} has no snapshot {id}", self.name));
        self.state.metadata().snapshot(id).ok_or_else(missing)
    }

    fn is_ancestor(&self, id: i64) -> bool {
        let metadata = self.state.metadata();
        metadata.is_ancestor(id, metadata.current_snapshot_id)
    }

    /// Refuses a snapshot whose rows the table's present columns would misread.
    pub fn check_reads_snapshot(&self, id: i64, has_only_evolved: bool) -> Result<()> {
        let Some(schema_id) = self.find_snapshot(id)?.schema_id else { return Ok(()) };
        let then = self.state.metadata().schema(schema_id)?.fields()?;
        define::check_reads_snapshot(&then, &self.state.definition.fields, has_only_evolved)
            .map_err(|error| error.context(format_args!("cannot make snapshot {id} the current one")))
    }

    fn no_tag(&self, tag: &str) -> Error {
        Error::not_found(format!("table {} has no tag '{tag}'", self.name))
    }
}

#[async_trait]
impl History for IcebergTable {
    async fn snapshots(&self) -> Result<Vec<table::Snapshot>> {
        let describe = |snapshot: &Snapshot| table::Snapshot {
            id: snapshot.snapshot_id,
            parent_id: snapshot.parent_snapshot_id,
            committed_at_ms: snapshot.timestamp_ms,
            operation: snapshot.summary.get("operation").cloned().unwrap_or_default(),
            total_record_count: snapshot.total("total-records"),
        };
        Ok(self.state.metadata().snapshots.iter().map(describe).collect())
    }

    async fn refs(&self) -> Result<Vec<SnapshotRef>> {
        let refs = self.state.version.metadata.refs.iter();
        Ok(refs
            .map(|(name, it)| SnapshotRef {
                name: name.clone(),
                is_branch: it.kind == ReferenceKind::Branch,
                snapshot_id: Some(it.snapshot_id),
            })
            .collect())
    }

    fn operation_column(&self) -> &'static str {
        "operation"
    }

    async fn as_of(&self, point: &AsOf) -> Result<TableRef> {
        let metadata = self.state.metadata();
        let (id, is_branch) = match point {
            AsOf::Snapshot(id) => (*id, false),
            AsOf::Tag(name) => {
                let reference = metadata.refs.get(name).ok_or_else(|| self.no_tag(name))?;
                (reference.snapshot_id, reference.kind == ReferenceKind::Branch)
            }
            AsOf::Watermark(_) => {
                return Err(Error::unsupported("an Iceberg table has no watermarks for 'scan.watermark'"));
            }
            // The log says what was current, which after a rollback is not the newest snapshot.
            AsOf::TimeMs(time_ms) => {
                let entry = metadata.snapshot_log.iter().rev().find(|entry| entry.timestamp_ms <= *time_ms);
                let too_early = || Error::not_found(format!("table {} has no snapshot as old as that time", self.name));
                (entry.ok_or_else(too_early)?.snapshot_id, false)
            }
        };
        // A branch lives on, under the table's schema.
        let schema_id = self.find_snapshot(id)?.schema_id.filter(|_| !is_branch).unwrap_or(metadata.current_schema_id);
        Ok(Arc::new(self.with_state(TableState::at(self.state.version.clone(), StateKind::Past, schema_id, Some(id))?)))
    }

    async fn snapshots_between(&self, from: Option<i64>, to: i64) -> Result<Vec<i64>> {
        self.find_snapshot(to)?;
        let (mut ids, mut next) = (Vec::new(), Some(to));
        for snapshot in self.state.metadata().ancestors(Some(to)).take_while(|it| Some(it.snapshot_id) != from) {
            ids.push(snapshot.snapshot_id);
            next = snapshot.parent_snapshot_id;
        }
        if next != from || from.is_some_and(|from| self.find_snapshot(from).is_err()) {
            return Err(broken_history(&self.name, from));
        }
        ids.reverse();
        Ok(ids)
    }

    async fn changed_splits(&self, snapshot_id: i64) -> Result<ChangedSplits> {
        let snapshot = self.find_snapshot(snapshot_id)?;
        if snapshot.summary.get("operation").is_some_and(|operation| operation == "replace") {
            return Ok(ChangedSplits::default());
        }
        let at = |id| {
            let state = TableState::at(self.state.version.clone(), StateKind::Past, self.state.schema.schema_id, id);
            state.map(|state| self.with_state(state))
        };
        scan::changed_splits(&at(snapshot.parent_snapshot_id)?, &at(Some(snapshot_id))?).await
    }

    fn retention(&self) -> Result<Retention> {
        self.state.options().retention()
    }

    async fn try_expire(&self, ids: &HashSet<i64>, min_count: usize) -> Result<Attempt> {
        self.try_update(self.expiry_updates(ids, min_count)?).await
    }

    async fn visit_files(&self, visit: &mut FileVisitor<'_>) -> Result<()> {
        let (version, metadata) = (&self.state.version, self.state.metadata());
        let mut add = |location: &str| version.storage.actual_location(location).map(&mut *visit);
        add(&version.file)?;
        add(&version.hint_file())?;
        metadata.metadata_log.iter().try_for_each(|entry| add(&entry.metadata_file))?;
        let statistics = metadata.statistics.iter().chain(&metadata.partition_statistics);
        statistics.filter_map(|file| file["statistics-path"].as_str()).try_for_each(&mut add)?;
        metadata.snapshots.iter().filter_map(|snapshot| snapshot.manifest_list.as_deref()).try_for_each(&mut add)?;

        let manifests = self.all_manifests().await?;
        manifests.iter().try_for_each(|manifest| add(&manifest.path))?;
        let mut contents = self.manifests(manifests);
        while let Some((_, manifest)) = contents.try_next().await? {
            manifest.entries.iter().try_for_each(|entry| add(&entry.file.path))?;
        }
        Ok(())
    }

    async fn visit_files_of_other_names(&self, visit: &mut FileVisitor<'_>) -> Result<()> {
        for other in self.catalog.other_names(&self.name, &self.state.version).await? {
            match other.visit_files(visit).await {
                // A name that was left behind may have lost files long ago.
                Err(error) if error.kind() == ErrorKind::Corrupt => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }

    async fn is_foreign_metadata(&self, location: &str) -> Result<bool> {
        Ok(is_metadata_file(location) && is_other_tables_metadata(&self.state.version, &normalize(location)?).await?)
    }

    async fn try_rollback(&self, snapshot_id: i64) -> Result<Attempt> {
        self.find_snapshot(snapshot_id)?;
        if !self.is_ancestor(snapshot_id) {
            return Err(Error::invalid(format!(
                "cannot roll back to snapshot {snapshot_id}: it is not an ancestor of the current state of table {}. \
                 Use set_current_snapshot to make it current anyway.",
                self.name
            )));
        }
        self.try_set_current(snapshot_id).await
    }

    async fn try_set_current(&self, snapshot_id: i64) -> Result<Attempt> {
        let metadata = self.state.metadata();
        self.check_reads_snapshot(snapshot_id, self.is_ancestor(snapshot_id))?;
        let update =
            (metadata.current_snapshot_id != Some(snapshot_id)).then(|| metadata.move_branch(MAIN_BRANCH, snapshot_id));
        self.try_update(update.into_iter().collect()).await
    }

    async fn try_create_tag(&self, tag: &str, snapshot_id: i64) -> Result<Attempt> {
        self.find_snapshot(snapshot_id)?;
        if tag == MAIN_BRANCH || self.state.metadata().refs.contains_key(tag) {
            return Err(Error::already_exists(format!(
                "a tag or branch '{tag}' already exists in table {}",
                self.name
            )));
        }
        let reference = Reference::new(ReferenceKind::Tag, snapshot_id);
        self.try_update(vec![Update::SetSnapshotRef { ref_name: tag.into(), reference }]).await
    }

    async fn try_delete_tag(&self, tag: &str) -> Result<Attempt> {
        let reference = self.state.metadata().refs.get(tag);
        reference.filter(|reference| reference.kind == ReferenceKind::Tag).ok_or_else(|| self.no_tag(tag))?;
        self.try_update(vec![Update::RemoveSnapshotRef { ref_name: tag.into() }]).await
    }

    fn check_has_branches(&self) -> Result<()> {
        Ok(())
    }

    fn on_branch(&self, branch: &str) -> Result<TableRef> {
        Ok(Arc::new(self.clone().at_head(branch)?))
    }

    fn can_fast_forward(&self) -> bool {
        refs::can_fast_forward(&self.state)
    }

    async fn try_set_ref(
        &self,
        kind: RefKind,
        name: &str,
        snapshot_id: Option<i64>,
        retention: RefRetention,
    ) -> Result<Attempt> {
        refs::try_set(self, kind, name, snapshot_id, retention).await
    }

    async fn try_drop_branch(&self, branch: &str) -> Result<Attempt> {
        refs::try_drop_branch(self, branch).await
    }

    async fn try_fast_forward(&self, branch: &str, to: &str) -> Result<Attempt> {
        refs::try_fast_forward(self, branch, to).await
    }
}
