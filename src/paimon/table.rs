//! One state of a Paimon table, as the engine sees it.

use std::any::Any;
use std::fmt::{Debug, Formatter};
use std::sync::Arc;

use async_trait::async_trait;
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::BatchSize;
use boathouse_datafile::read::{BatchStream, ColumnPath};
use boathouse_storage::{Storage, Uncommitted};
use boathouse_table::{
    Attempt, Change, DataFile, Deletes, Difference, ExtraColumns, MergeTree, MergedSplit, Native, Operation,
    RowChanges, ScanFilter, ScanPlan, ScanRequest, Split, SplitList, Table, TableDefinition, TableName, TableRef,
    TableWriter, WriterSequences, Writers,
};
use datafusion_execution::memory_pool::MemoryPool;
use futures::TryStreamExt;
use uuid::Uuid;

use crate::catalog::folder::Folder;
use crate::catalog::state::TableState;
use crate::commit;
use crate::commit::bucket_summary::NextSequences;
use crate::commit::hash_index::BucketAssigner;
use crate::commit::publish::{create_once, publish_written, write_manifests};
use crate::define::alter;
use crate::scan::describe::Describer;
use crate::scan::files::Stored;
use crate::scan::merge::FileReader;
use crate::scan::{diff, merge, packed, plan};
use crate::spec::features;
use crate::spec::guards::{self, Action};
use crate::spec::manifest::WRITTEN;
use crate::spec::merging::ChangelogProducer;
use crate::spec::schema::{Bucketing, Schema};
use crate::spec::snapshot::{Snapshot, to_json};
use crate::write::{Purpose, Writer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateKind {
    /// The latest state when it was loaded.
    Current,
    /// Reached by time travel.
    Past,
    /// Not in the catalog until its first commit.
    Staged { replaces: bool },
}

#[derive(Clone)]
pub struct PaimonTable {
    pub name: TableName,
    pub folder: Folder,
    pub state: Arc<TableState>,
    pub kind: StateKind,
}

impl Debug for PaimonTable {
    fn fmt(&self, f: &mut Formatter<'_>) -> std::fmt::Result {
        write!(f, "Paimon table {}", self.name)
    }
}

pub fn already_exists(name: &TableName) -> Error {
    Error::already_exists(format!("table {name} already exists"))
}

impl PaimonTable {
    pub async fn load(name: &TableName, folder: Folder) -> Result<Option<TableRef>> {
        let Some(state) = folder.latest().await? else { return Ok(None) };
        Ok(Some(Arc::new(Self { name: name.clone(), folder, state, kind: StateKind::Current })))
    }

    pub fn at(&self, schema: Arc<Schema>, snapshot: Option<Snapshot>, kind: StateKind) -> Self {
        Self { state: TableState::new(self.state.identity.clone(), schema, snapshot), kind, ..self.clone() }
    }

    /// Writes the manifests of the snapshot that `change` leads to, but not the snapshot's own file.
    async fn next_snapshot(&self, base: &TableRef, change: &Change, files: &Uncommitted) -> Result<Snapshot> {
        write_manifests(&self.folder, &self.state, commit::draft(&self.folder, &self.state, base, change, files).await?)
            .await
    }

    pub fn in_table(&self, error: Error) -> Error {
        error.context(format!("table {}", self.name))
    }

    pub fn check_allows(&self, action: Action) -> Result<()> {
        guards::check(&self.state.schema.options, action).map_err(|error| self.in_table(error))
    }

    /// The latest state, which must be of this same table.
    pub async fn latest(&self) -> Result<Arc<TableState>> {
        let latest = self.folder.latest().await?.filter(|latest| latest.identity == self.state.identity);
        latest.ok_or_else(|| {
            Error::conflict(format!("table {} was dropped or replaced meanwhile. Nothing was written.", self.name))
        })
    }
}

#[async_trait]
impl Table for PaimonTable {
    fn name(&self) -> &TableName {
        &self.name
    }

    fn identity(&self) -> &str {
        &self.state.identity
    }

    fn definition(&self) -> &TableDefinition {
        &self.state.schema.definition
    }

    fn location(&self) -> &str {
        &self.folder.location
    }

    fn storage(&self) -> &Storage {
        &self.folder.storage
    }

    fn snapshot_id(&self) -> Option<i64> {
        self.state.snapshot_id()
    }

    async fn reload(&self) -> Result<TableRef> {
        let table = Self::load(&self.name, self.folder.clone()).await?;
        table.ok_or_else(|| Error::not_found(format!("table {} does not exist", self.name)))
    }

    fn last_seen(&self) -> Option<TableRef> {
        let seen = self.folder.caches.last_seen.get(&self.folder.location);
        Some(Arc::new(Self { state: seen.filter(|seen| seen.identity == self.state.identity)?, ..self.clone() }))
    }

    async fn writer_sequences(&self) -> Result<Arc<WriterSequences>> {
        self.folder.writer_sequences(&self.state).await
    }

    async fn plan(&self, request: &ScanRequest) -> Result<ScanPlan> {
        features::check_readable(&self.state.schema).map_err(|error| self.in_table(error))?;
        plan::plan(&self.folder, &self.state, request).await
    }

    fn encode_splits(&self, splits: &[Split]) -> Result<Vec<u8>> {
        packed::encode_splits(splits)
    }

    async fn decode_splits(&self, encoded: Vec<u8>) -> Result<Vec<Split>> {
        packed::decode_splits(Describer::new(&self.folder, &self.state), encoded).await
    }

    async fn diff(&self, earlier: &TableRef, filters: &[ScanFilter]) -> Result<Box<dyn Difference>> {
        let earlier = (earlier.as_ref() as &dyn Any).downcast_ref::<Self>();
        let earlier = earlier.ok_or_else(|| Error::internal("a table changed its format"))?;
        diff::diff(&self.folder, &self.state, &earlier.state, filters).await
    }

    /// A deletion vector serves one file.
    async fn retired_delete_count(&self, removed: &SplitList) -> Result<u64> {
        let this: TableRef = Arc::new(self.clone());
        let add = |count: u64, splits: Vec<Split>| async move {
            Ok(count + splits.iter().flat_map(Split::files).map(|file| file.delete_keys.len() as u64).sum::<u64>())
        };
        removed.read_all(&this).try_fold(0, add).await
    }

    async fn deletes(&self, file: &DataFile) -> Result<Deletes> {
        let Some(vector) = &Stored::of(file)?.vector else { return Ok(Deletes::default()) };
        Ok(Deletes { positions: vector.read(self.storage()).await?, equalities: Vec::new() })
    }

    async fn read_merged(
        &self,
        split: &MergedSplit,
        columns: &[ColumnPath],
        batch_size: BatchSize,
        pool: &Arc<dyn MemoryPool>,
    ) -> Result<BatchStream> {
        let reader = FileReader::new(&self.folder, batch_size, pool);
        merge::read(reader, &self.state.schema, split, columns.to_vec()).await.map_err(|error| self.in_table(error))
    }

    fn merge_tree(&self) -> Option<&dyn MergeTree> {
        self.state.schema.has_key().then_some(self)
    }

    fn has_row_lineage(&self) -> bool {
        false
    }

    fn check_writable(&self) -> Result<()> {
        match self.kind {
            StateKind::Past => Err(Error::invalid("an earlier state cannot be changed")),
            _ => features::check_writable(&self.state.schema),
        }
        .map_err(|error| self.in_table(error))
    }

    fn check_guards(&self, operation: Operation) -> Result<()> {
        self.check_allows(Action::Write(operation))
    }

    fn row_changes(&self, _: Operation) -> RowChanges {
        match &self.state.schema {
            schema if schema.has_key() => RowChanges::Changelog,
            schema if schema.has_vectors() => RowChanges::Positions,
            _ => RowChanges::Rewrite,
        }
    }

    async fn writer(&self, operation: Operation, extra: ExtraColumns) -> Result<Arc<dyn TableWriter>> {
        self.check_writable()?;
        // A guard that refuses a compaction refuses every write.
        self.check_guards(Operation::Compact)?;
        let may_replace = self.kind == StateKind::Staged { replaces: true } && self.state.schema.needs_lookup();
        let purpose = match extra {
            ExtraColumns::Tombstones => Purpose::Change,
            _ if operation == Operation::Overwrite => Purpose::Overwrite,
            _ if may_replace && !self.folder.list_ids("schema").await?.is_empty() => Purpose::Overwrite,
            _ => Purpose::Insert,
        };
        Ok(Arc::new(Writer::new(&self.folder, &self.state, purpose).await.map_err(|error| self.in_table(error))?))
    }

    fn is_pending_insert(&self, split_id: i64) -> bool {
        self.state.pending_inserts.contains(&split_id)
    }

    fn overwrites_dynamically(&self) -> bool {
        let schema = &self.state.schema;
        schema.options.is_on("dynamic-partition-overwrite") && !schema.partition.fields.is_empty()
    }

    fn writers(&self) -> Writers {
        let schema = &self.state.schema;
        let is_logged = schema.changelog_producer() == ChangelogProducer::Input;
        match schema.bucketing {
            _ if is_logged || !schema.last_write_wins() || schema.needs_lookup() || schema.crosses_partitions() => {
                Writers::One
            }
            Bucketing::Unaware => Writers::Any,
            Bucketing::Fixed(_) => Writers::OnePerBucket,
            _ => Writers::One,
        }
    }

    fn export(&self) -> Result<Vec<u8>> {
        self.state.export()
    }

    async fn export_write_state(&self) -> Result<Vec<u8>> {
        if !self.state.schema.has_key() {
            return Ok(Vec::new());
        }
        NextSequences::of(&self.folder, &self.state).await?.encode(&self.state.schema)
    }

    fn import_write_state(&self, exported: &[u8]) -> Result<()> {
        if self.state.schema.has_key() && !self.state.next_sequences.initialized() {
            // Another task may be first, with the same numbers.
            self.state.next_sequences.set(Arc::new(NextSequences::decode(&self.state.schema, exported)?)).ok();
        }
        Ok(())
    }

    fn is_staged(&self) -> bool {
        matches!(self.kind, StateKind::Staged { .. })
    }

    async fn try_commit(&self, base: &TableRef, change: &Change) -> Result<Attempt> {
        self.check_writable()?;
        if let StateKind::Staged { replaces } = self.kind {
            return self.commit_staged(base, change, replaces).await;
        }
        if change.is_empty() {
            return Ok(Attempt::Committed);
        }
        self.check_guards(change.effect())?;
        let files = Uncommitted::new(self.folder.storage.clone());
        let is_latest =
            async { Ok(self.folder.seems_latest(&self.state).await? || self.latest().await?.is_same_as(&self.state)) };
        match tokio::join!(is_latest, self.next_snapshot(base, change, &files)) {
            (Ok(true), written) => publish_written(&self.folder, &self.state, change.id, written, &files).await,
            (stale, _) => {
                files.discard().await;
                stale.map(|_| Attempt::Lost)
            }
        }
    }

    async fn preview(&self, change: &Change, files: &Uncommitted) -> Result<TableRef> {
        let snapshot = self.next_snapshot(&(Arc::new(self.clone()) as TableRef), change, files).await?;
        let is_insert = |file: &&Arc<DataFile>| Stored::of(file).is_ok_and(|it| it.entry.file.source == Some(WRITTEN));
        let inserts = change.added.iter().filter(is_insert).map(|file| Split::File(file.clone()).id()).collect();
        let state =
            TableState::preview(self.state.identity.clone(), self.state.schema.clone(), Some(snapshot), inserts);
        Ok(Arc::new(Self { state, kind: StateKind::Current, ..self.clone() }))
    }

    async fn squash_native(&self, earlier: Option<Native>, later: Option<Native>) -> Result<Option<Native>> {
        let Some(later) = later.as_ref().and_then(|native| native.downcast_ref()) else { return Ok(earlier) };
        let earlier = earlier.as_ref().and_then(|native| native.downcast_ref());
        Ok(Some(BucketAssigner::squash(&self.state, earlier, later).await?))
    }

    /// Only an attempt that ended as `Unknown` can have landed unnoticed, so only its snapshot is read.
    async fn has_commit(&self, id: Uuid, _since: Option<i64>) -> Result<bool> {
        let doubted = self.folder.caches.doubt(id).filter(|doubted| Some(*doubted) <= self.snapshot_id());
        let Some(doubted) = doubted else { return Ok(false) };
        match self.folder.snapshot(doubted).await? {
            Some(snapshot) => Ok(snapshot.commit_user == id.to_string()),
            None => Err(Error::unavailable(format!("snapshot {doubted} has expired since"))),
        }
    }

    async fn try_alter(&self, definition: &TableDefinition) -> Result<Attempt> {
        self.check_writable()?;
        let next = alter::next_schema(&self.state.schema, definition)?;
        let latest = self.latest().await?;
        if latest.schema.file != self.state.schema.file {
            return Ok(Attempt::Lost);
        }
        crate::define::stored_rows::check(&self.folder, &latest, &*Schema::new(next.clone())?).await?;
        create_once(&self.folder, &self.folder.schema_path(next.id), to_json(&next)?).await
    }

    fn target_file_size_bytes(&self) -> u64 {
        let schema = &self.state.schema;
        // The writer reports a value that does not parse.
        schema.options.target_file_size_bytes(schema.has_key()).unwrap_or(u64::MAX)
    }
}
