//! One state of a Paimon table, as the engine sees it.

use std::collections::HashMap;
use std::fmt::{Debug, Formatter};
use std::sync::Arc;

use async_trait::async_trait;
use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::BatchSize;
use boathouse_base::schema::Field;
use boathouse_datafile::read::BatchStream;
use boathouse_storage::{Storage, Uncommitted};
use boathouse_table::{
    Attempt, Backoff, Change, DataFile, Deletes, ExtraColumns, MergedSplit, Operation, RowChanges, Split, SplitFilter,
    Table, TableDefinition, TableName, TableRef, TableWriter, Writers,
};
use datafusion_common::ScalarValue;
use datafusion_execution::memory_pool::MemoryPool;
use futures::future::try_join_all;
use uuid::Uuid;

use crate::catalog::folder::{Folder, READ_CONCURRENCY};
use crate::catalog::latest::{Installed, TableState};
use crate::commit;
use crate::commit::publish::{Draft, create_once, publish};
use crate::define::alter;
use crate::scan::files::Stored;
use crate::scan::{merge, splits};
use crate::spec::manifest::Entry;
use crate::spec::schema::{Bucketing, Schema, SchemaFile, sequence_field};
use crate::spec::snapshot::{OVERWRITE, to_json};
use crate::spec::{buckets, features};
use crate::writer::Writer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The latest state when it was loaded.
    Current,
    /// Reached by time travel.
    Past,
    /// Not in the catalog until its first commit.
    Staged { replaces: bool },
}

pub struct PaimonTable {
    pub name: TableName,
    pub folder: Folder,
    pub state: Arc<TableState>,
    pub role: Role,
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
        Ok(Some(Arc::new(Self { name: name.clone(), folder, state, role: Role::Current })))
    }

    fn in_table(&self, error: Error) -> Error {
        error.context(format!("table {}", self.name))
    }

    /// The latest state, which must be of this same table.
    pub async fn latest(&self) -> Result<Arc<TableState>> {
        let latest = self.folder.latest().await?.filter(|latest| latest.identity == self.state.identity);
        latest.ok_or_else(|| {
            Error::conflict(format!("table {} was dropped or replaced meanwhile. Nothing was written.", self.name))
        })
    }

    /// Creates or replaces the table. A commit to the old table cannot stand in its way, so it tries until it wins.
    async fn commit_staged(&self, change: &Change, replaces: bool) -> Result<Attempt> {
        let mut backoff = Backoff::new();
        loop {
            let attempt = match self.folder.latest().await? {
                Some(found) if found.identity == self.state.identity => Attempt::Committed,
                Some(_) if !replaces => return Err(already_exists(&self.name)),
                None if change.is_empty() => match self.folder.install_schema(&self.state.schema.file).await {
                    Ok(Installed::Now | Installed::Before) => Attempt::Committed,
                    Ok(Installed::NameTaken) => Attempt::Lost,
                    Err(cause) => Attempt::Unknown(cause),
                },
                old => self.start_table(change, old.as_deref()).await?,
            };
            if !matches!(attempt, Attempt::Lost) || !backoff.wait().await {
                return Ok(attempt);
            }
        }
    }

    /// Dropping a table takes its whole folder, with the files that its successor has written so far.
    async fn check_files_remain(&self, change: &Change) -> Result<()> {
        for files in change.added.chunks(READ_CONCURRENCY) {
            if try_join_all(files.iter().map(|file| self.folder.exists(&file.location))).await?.contains(&false) {
                return Err(Error::conflict(format!(
                    "table {} was dropped meanwhile. Nothing was written.",
                    self.name
                )));
            }
        }
        Ok(())
    }

    /// Continues the ids of the `old` table's schemas and snapshots, so that one new snapshot swaps the two.
    async fn start_table(&self, change: &Change, old: Option<&TableState>) -> Result<Attempt> {
        self.check_files_remain(change).await?;
        let files = Uncommitted::new(self.folder.storage.clone());
        let draft = commit::draft(&self.folder, &self.state, change, &files).await?;
        let schema_id = old.map_or(0, |old| old.schema.id() + 1);
        let renumbered = |entry: Arc<Entry>| {
            let mut entry = Arc::unwrap_or_clone(entry);
            entry.file.schema_id = schema_id;
            Arc::new(entry)
        };
        let draft = Draft {
            commit_kind: if old.is_some() { OVERWRITE } else { draft.commit_kind },
            entries: draft.entries.into_iter().map(renumbered).collect(),
            starts_table: true,
            ..draft
        };
        let schema = Schema::new(SchemaFile { id: schema_id, ..self.state.schema.file.clone() })?;
        let state = TableState::new(self.state.identity.clone(), schema, old.and_then(|old| old.snapshot.clone()));
        publish(&self.folder, &state, draft, &files).await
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

    async fn splits(&self) -> Result<Arc<[Split]>> {
        let plan = || async {
            features::check_readable(&self.state.schema).map_err(|error| self.in_table(error))?;
            let (schema, files) = (self.state.schema.clone(), self.folder.files(&self.state).await?);
            cpu::run(move || splits::plan(&schema, &files)).await
        };
        self.state.splits.get_or_try_init(plan).await.cloned()
    }

    fn point_filter(&self, points: &HashMap<i32, Vec<ScalarValue>>) -> Option<SplitFilter> {
        buckets::point_filter(&self.state.schema, points)
    }

    async fn deletes(&self, file: &DataFile) -> Result<Deletes> {
        let Some(vector) = &Stored::of(file)?.vector else { return Ok(Deletes::default()) };
        Ok(Deletes { positions: vector.read(self.storage()).await?, equalities: Vec::new() })
    }

    async fn read_merged(
        &self,
        split: &MergedSplit,
        fields: &[Field],
        sequences: bool,
        batch_size: BatchSize,
        pool: &Arc<dyn MemoryPool>,
    ) -> Result<BatchStream> {
        let fields: Vec<_> = fields.iter().cloned().chain(sequences.then(sequence_field)).collect();
        let rows = merge::read(self.storage(), &self.state.schema, &split.files, &fields, batch_size, pool);
        rows.map_err(|error| self.in_table(error))
    }

    fn has_row_lineage(&self) -> bool {
        false
    }

    fn check_writable(&self) -> Result<()> {
        match self.role {
            Role::Past => Err(Error::invalid("an earlier state cannot be changed")),
            _ => features::check_writable(&self.state.schema),
        }
        .map_err(|error| self.in_table(error))
    }

    fn row_changes(&self, _: Operation) -> RowChanges {
        if self.state.schema.has_key() { RowChanges::Changelog } else { RowChanges::Rewrite }
    }

    async fn writer(&self, extra: ExtraColumns) -> Result<Arc<dyn TableWriter>> {
        self.check_writable()?;
        Ok(Arc::new(Writer::new(&self.folder, &self.state, extra).await?))
    }

    fn writers(&self) -> Writers {
        match self.state.schema.bucketing {
            Bucketing::Unaware => Writers::Any,
            Bucketing::Fixed(_) => Writers::OnePerBucket,
            _ => Writers::One,
        }
    }

    fn export(&self) -> Result<Vec<u8>> {
        self.state.export()
    }

    async fn try_commit(&self, _base: &TableRef, change: &Change) -> Result<Attempt> {
        self.check_writable()?;
        if let Role::Staged { replaces } = self.role {
            return self.commit_staged(change, replaces).await;
        }
        if change.is_empty() {
            return Ok(Attempt::Committed);
        }
        if !self.latest().await?.is_same_as(&self.state) {
            return Ok(Attempt::Lost);
        }
        let files = Uncommitted::new(self.folder.storage.clone());
        match commit::draft(&self.folder, &self.state, change, &files).await {
            Ok(draft) => publish(&self.folder, &self.state, draft, &files).await,
            Err(error) => {
                files.discard().await;
                Err(error)
            }
        }
    }

    /// An attempt knows its own outcome unless it says otherwise, so only a doubted snapshot needs a look.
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
        if self.latest().await?.schema.file != self.state.schema.file {
            return Ok(Attempt::Lost);
        }
        create_once(&self.folder, &self.folder.schema_path(next.id), to_json(&next)?).await
    }

    fn target_file_size_bytes(&self) -> u64 {
        let schema = &self.state.schema;
        // The writer reports a value that does not parse.
        schema.options.target_file_size_bytes(schema.has_key()).unwrap_or(u64::MAX)
    }
}
