//! An Iceberg table behind the engine's `Table` trait.

use std::any::Any;
use std::fmt::{Debug, Formatter};
use std::sync::Arc;

use async_trait::async_trait;
use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use boathouse_storage::{Storage, Uncommitted};
use boathouse_table::{
    Attempt, Change, DataFile, Deletes, Difference, ExtraColumns, LayoutChange, Operation, Properties, Rebased,
    RowChanges, ScanFilter, ScanPlan, ScanRequest, Split, SplitList, Table, TableDefinition, TableName, TableRef,
    TableWriter, WriterSequences,
};
use uuid::Uuid;

use crate::catalog::{Proposal, Shared};
use crate::properties::DEFAULT_TARGET_FILE_SIZE_BYTES;
use crate::spec::update::Update;
use crate::state::{StateKind, TableState};
use crate::writer::Writer;
use crate::{commit, define, export, guards, relocate, scan};

#[derive(Clone)]
pub struct IcebergTable {
    pub catalog: Arc<Shared>,
    pub name: TableName,
    pub state: Arc<TableState>,
}

impl Debug for IcebergTable {
    fn fmt(&self, f: &mut Formatter<'_>) -> std::fmt::Result {
        write!(f, "IcebergTable({})", self.name)
    }
}

impl IcebergTable {
    pub fn of(table: &TableRef) -> Result<&Self> {
        (table.as_ref() as &dyn Any).downcast_ref().ok_or_else(|| Error::internal("a table changed its format"))
    }

    pub fn with_state(&self, state: TableState) -> Self {
        Self { state: Arc::new(state), ..self.clone() }
    }

    /// One attempt at a change that adds no snapshot.
    pub async fn try_update(&self, updates: Vec<Update>) -> Result<Attempt> {
        self.check_writable()?;
        self.commit_updates(updates).await
    }

    async fn commit_updates(&self, updates: Vec<Update>) -> Result<Attempt> {
        if updates.is_empty() {
            return Ok(Attempt::Committed);
        }
        if !updates.iter().any(|update| matches!(update, Update::UpgradeFormatVersion { .. })) {
            self.check_format_version()?;
        }
        self.catalog.backend.commit(&self.name, Proposal::new(&self.state.version, updates)).await.map(Attempt::from)
    }

    pub fn check_takes(&self, change: &Change) -> Result<()> {
        self.check_writable()?;
        self.check_format_version()?;
        if !change.is_empty() || matches!(self.state.kind, StateKind::Replacement { .. }) {
            self.check_guards(change.effect())?;
        }
        Ok(())
    }

    /// An ALTER is judged by the `properties` that it leaves.
    fn check_writable_with(&self, properties: &Properties) -> Result<()> {
        let (name, metadata) = (&self.name, self.state.metadata());
        if self.state.version.is_copy {
            return Err(Error::unsupported(format!(
                "table {name} is read-only, because it was moved or copied from {}. To make it writable where it \
                 lies now, use CALL sys.relocate.",
                metadata.location
            )));
        }
        if matches!(self.state.kind, StateKind::Past) {
            return Err(Error::invalid(format!("an earlier state of table {name} cannot be changed")));
        }
        guards::check_unencrypted(name, properties)?;
        self.state.spec(metadata.default_spec_id)?.rules().map(drop)
    }

    /// Not part of `check_writable`, which would also stop the ALTER that upgrades the table.
    fn check_format_version(&self) -> Result<()> {
        if self.state.metadata().format_version > 1 {
            return Ok(());
        }
        Err(Error::unsupported(format!(
            "table {0} has format-version 1, which can be read but not written. Upgrade it with \
             ALTER TABLE {0} SET TBLPROPERTIES ('format-version' = '2').",
            self.name
        )))
    }
}

#[async_trait]
impl Table for IcebergTable {
    fn name(&self) -> &TableName {
        &self.name
    }

    fn identity(&self) -> &str {
        &self.state.identity
    }

    fn definition(&self) -> &TableDefinition {
        &self.state.definition
    }

    fn location(&self) -> &str {
        &self.state.version.folder
    }

    fn storage(&self) -> &Storage {
        self.state.storage()
    }

    fn snapshot_id(&self) -> Option<i64> {
        self.state.snapshot.as_ref().map(|snapshot| snapshot.snapshot_id)
    }

    async fn reload(&self) -> Result<TableRef> {
        let latest = self.catalog.load(&self.name).await?;
        Ok(Arc::new(latest.ok_or_else(|| crate::catalog::no_table(&self.name))?.at_head(self.state.branch())?))
    }

    fn last_seen(&self) -> Option<TableRef> {
        let state = self.catalog.caches.states.get(&self.name).filter(|state| state.identity == self.state.identity)?;
        Some(Arc::new(Self { state, ..self.clone() }.at_head(self.state.branch()).ok()?))
    }

    async fn writer_sequences(&self) -> Result<Arc<WriterSequences>> {
        Ok(self.state.writer_sequences.clone())
    }

    async fn plan(&self, request: &ScanRequest) -> Result<ScanPlan> {
        scan::plan(self, request).await
    }

    fn encode_splits(&self, splits: &[Split]) -> Result<Vec<u8>> {
        scan::encode_splits(splits)
    }

    async fn decode_splits(&self, encoded: Vec<u8>) -> Result<Vec<Split>> {
        let state = self.state.clone();
        cpu::run_if_large(encoded.len(), move || scan::decode_splits(&state, &encoded)).await
    }

    async fn diff(&self, earlier: &TableRef, filters: &[ScanFilter]) -> Result<Box<dyn Difference>> {
        scan::diff(self, Self::of(earlier)?, filters).await
    }

    async fn retired_delete_count(&self, removed: &SplitList) -> Result<u64> {
        let this: TableRef = Arc::new(self.clone());
        Ok(commit::Removals::new(self, &this, removed, &[], None).await?.delete_count())
    }

    async fn deletes(&self, file: &DataFile) -> Result<Deletes> {
        scan::read_deletes(self, file).await
    }

    fn has_row_lineage(&self) -> bool {
        self.state.has_row_lineage()
    }

    fn check_writable(&self) -> Result<()> {
        self.check_writable_with(&self.state.metadata().properties)
    }

    fn check_guards(&self, operation: Operation) -> Result<()> {
        guards::check(&self.name, &self.state, operation)
    }

    fn row_changes(&self, operation: Operation) -> RowChanges {
        // Every reader understands rewritten files, so that is the safe reading of a mode that we do not know.
        self.state.options().row_changes(operation).unwrap_or(RowChanges::Rewrite)
    }

    async fn writer(&self, _: Operation, extra: ExtraColumns) -> Result<Arc<dyn TableWriter>> {
        self.check_writable()?;
        self.check_format_version()?;
        // The guards that refuse a compaction refuse every other write too.
        self.check_guards(Operation::Compact)?;
        Ok(Arc::new(Writer::new(self, extra)?))
    }

    fn export(&self) -> Result<Vec<u8>> {
        export::export(&self.state)
    }

    fn is_staged(&self) -> bool {
        matches!(self.state.kind, StateKind::New { .. } | StateKind::Replacement { .. })
    }

    async fn try_commit(&self, base: &TableRef, change: &Change) -> Result<Attempt> {
        self.check_takes(change)?;
        commit::try_commit(self, base, change).await
    }

    async fn commits_with(&self, other: &TableRef) -> Result<bool> {
        let is_neighbour = Self::of(other).is_ok_and(|other| Arc::ptr_eq(&other.catalog, &self.catalog));
        Ok(is_neighbour && self.catalog.backend.commits_several().await?)
    }

    async fn try_commit_all(&self, changes: &[Rebased<'_>]) -> Result<Attempt> {
        commit::try_commit_all(self, changes).await
    }

    async fn preview(&self, change: &Change, files: &Uncommitted) -> Result<TableRef> {
        Ok(Arc::new(commit::preview(self, change, files).await?))
    }

    async fn has_commit(&self, id: Uuid, _since: Option<i64>) -> Result<bool> {
        commit::has_landed(self, id)
    }

    async fn try_alter(&self, definition: &TableDefinition) -> Result<Attempt> {
        // Without its key's id, no engine could read the files that are encrypted already.
        let has_encrypted_files =
            self.state.metadata().other.get("encryption-keys").is_some_and(|keys| !keys[0].is_null());
        self.check_writable_with(if has_encrypted_files {
            &self.definition().properties
        } else {
            &definition.properties
        })?;
        self.commit_updates(self.moving_taken_names(define::alter(&self.state, definition)?).await?).await
    }

    async fn try_change_layout(&self, change: &LayoutChange) -> Result<Attempt> {
        self.try_update(define::change_layout(&self.state, change)?).await
    }

    async fn try_relocate(&self) -> Result<Attempt> {
        relocate::try_relocate(self).await
    }

    fn target_file_size_bytes(&self) -> u64 {
        self.state.options().target_file_size_bytes().unwrap_or(DEFAULT_TARGET_FILE_SIZE_BYTES)
    }
}
