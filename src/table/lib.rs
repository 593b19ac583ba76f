//! What the engine knows of a table format: the [`Catalog`] and [`Table`] traits, and the values that cross them.
//!
//! It also has what both formats share: the commit loop, the conflict check, and the codecs for Avro and deletion
//! vectors. It may use `datafile` and the crates below that.

pub mod avro;
mod bounds_cache;
mod catalog;
mod change;
mod changed;
mod commit;
mod conflict;
pub mod deletion_vector;
mod files;
mod fingerprint;
mod history;
mod merge_tree;
mod partitions;
mod scan;
mod split_list;
mod squash;
mod view;
mod writer;

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;

pub use self::bounds_cache::BoundsCache;
pub use self::catalog::*;
pub use self::change::*;
pub use self::changed::{ChangedSplits, broken_history};
pub use self::commit::*;
pub use self::conflict::{Difference, check_still_applies, expired_meanwhile};
pub use self::files::*;
pub use self::fingerprint::*;
pub use self::history::*;
pub use self::merge_tree::*;
pub use self::partitions::*;
pub use self::scan::*;
pub use self::split_list::*;
pub use self::squash::squash;
pub use self::view::*;
pub use self::writer::*;
pub use boathouse_base::commit_token::{CommitToken, WriterSequences};
pub use boathouse_base::definition::*;

use boathouse_base::error::{Error, Result};
use boathouse_base::memory::BatchSize;
use boathouse_datafile::read::{BatchStream, ColumnPath};
use boathouse_storage::{Storage, Uncommitted};
use datafusion_execution::memory_pool::MemoryPool;

pub type TableRef = Arc<dyn Table>;

/// One state of a table: a schema and a snapshot. It never changes; a commit makes a new state.
#[async_trait]
pub trait Table: History + Any + std::fmt::Debug + Send + Sync {
    fn name(&self) -> &TableName;

    /// Differs for a table that was dropped and created again, or replaced.
    fn identity(&self) -> &str;

    fn definition(&self) -> &TableDefinition;

    /// The table's folder.
    fn location(&self) -> &str;

    fn storage(&self) -> &Storage;

    /// `None` before the first commit.
    fn snapshot_id(&self) -> Option<i64>;

    /// The latest state of the table of this name, whatever its identity. `NotFound` if there is none.
    async fn reload(&self) -> Result<TableRef>;

    /// The latest state of this same table that this process has seen. It asks neither storage nor the catalog.
    fn last_seen(&self) -> Option<TableRef>;

    async fn writer_sequences(&self) -> Result<Arc<WriterSequences>>;

    /// Finds the files that may hold wanted rows, reading only the manifests that may list one.
    async fn plan(&self, request: &ScanRequest) -> Result<ScanPlan>;

    /// Planned splits with all that reading them needs, for [`Self::decode_splits`] here or on a worker. It blocks.
    fn encode_splits(&self, splits: &[Split]) -> Result<Vec<u8>>;

    async fn decode_splits(&self, encoded: Vec<u8>) -> Result<Vec<Split>>;

    /// What the commits since the state `earlier` did, from the manifests that the two do not share. `filters` are for
    /// [`Difference::adds_match`].
    async fn diff(&self, earlier: &TableRef, filters: &[ScanFilter]) -> Result<Box<dyn Difference>>;

    /// How many delete files and vectors a commit that removes these files would retire.
    async fn retired_delete_count(&self, removed: &SplitList) -> Result<u64>;

    /// The rows of `file` that were deleted after it was written.
    async fn deletes(&self, file: &DataFile) -> Result<Deletes>;

    /// The live rows of a merged split, always in the same order. Those of its base are left to the plain scan.
    async fn read_merged(
        &self,
        _split: &MergedSplit,
        _columns: &[ColumnPath],
        _batch_size: BatchSize,
        _pool: &Arc<dyn MemoryPool>,
    ) -> Result<BatchStream> {
        Err(Error::internal("this format has no merged splits"))
    }

    /// Present with a primary key.
    fn merge_tree(&self) -> Option<&dyn MergeTree> {
        None
    }

    /// Whether rows have a `_row_id` and a `_last_updated_sequence_number`.
    fn has_row_lineage(&self) -> bool;

    /// Refuses, by the feature's name, a table that we must not change at all.
    fn check_writable(&self) -> Result<()>;

    /// Refuses, by the property's name, a kind of change that the table guards in a way that we do not honour.
    fn check_guards(&self, operation: Operation) -> Result<()>;

    /// How this kind of statement stores its changes to existing rows.
    fn row_changes(&self, operation: Operation) -> RowChanges;

    /// Whether the table itself asks that an overwrite replace only the partitions that it writes.
    fn overwrites_dynamically(&self) -> bool {
        false
    }

    /// Starts writing data files. Refuses, by the property's name, a table whose data files we cannot write.
    async fn writer(&self, operation: Operation, extra: ExtraColumns) -> Result<Arc<dyn TableWriter>>;

    /// Whether this is a preview, and the split with this [`Split::id`] has rows that its transaction has inserted. Only
    /// a format whose writers [separate inserts](TableWriter::separates_inserts) tells.
    fn is_pending_insert(&self, _split_id: i64) -> bool {
        false
    }

    fn writers(&self) -> Writers {
        Writers::Any
    }

    /// This state's schema and snapshot, with no credential, for [`Catalog::import`] in another process.
    fn export(&self) -> Result<Vec<u8>>;

    /// What [`Self::writer`] would read from the manifests, so that a worker need not.
    async fn export_write_state(&self) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn import_write_state(&self, _exported: &[u8]) -> Result<()> {
        Ok(())
    }

    /// Whether this state is not in the catalog until its first commit.
    fn is_staged(&self) -> bool;

    /// One attempt to put `change` on top of this state, as one snapshot. For a staged table it creates the table, and
    /// an empty change then adds no snapshot.
    ///
    /// `change` was made against `base`: this state, or an earlier one that [`commit`] has checked it against. An
    /// error means that nothing was committed. The format removes the files of an attempt that is known to have failed.
    async fn try_commit(&self, base: &TableRef, change: &Change) -> Result<Attempt>;

    /// Whether changes to this table and to `other` can commit together.
    async fn commits_with(&self, _other: &TableRef) -> Result<bool> {
        Ok(false)
    }

    /// Like [`Self::try_commit`], for all of `changes` or none. Their tables [commit with](Self::commits_with) this one.
    async fn try_commit_all(&self, _changes: &[Rebased<'_>]) -> Result<Attempt> {
        Err(Error::internal("this format commits one table at a time"))
    }

    /// The state that committing `change` on top of this one would give. It can be read, and files can be written for
    /// it. Its own files are tracked by `files`, and the rows that `change` adds have no row ids yet.
    async fn preview(&self, change: &Change, files: &Uncommitted) -> Result<TableRef>;

    /// For [`squash`]: one [`Change::native`] that does to this state what the two do in turn.
    async fn squash_native(&self, earlier: Option<Native>, later: Option<Native>) -> Result<Option<Native>> {
        Ok(later.or(earlier))
    }

    /// Whether the change with this id is in the history. `since` is the snapshot that it was made against.
    async fn has_commit(&self, id: uuid::Uuid, since: Option<i64>) -> Result<bool>;

    /// One attempt to replace the fields, properties and comment. Fields keep their ids, and new ones have
    /// `Field::NEW`. The format refuses the changes that it does not allow.
    async fn try_alter(&self, definition: &TableDefinition) -> Result<Attempt>;

    /// One attempt to change the partitioning or the sort order of new files. Those that exist stay as they are.
    async fn try_change_layout(&self, change: &LayoutChange) -> Result<Attempt> {
        let clause = match change {
            LayoutChange::Partitioning { .. } => "changing a PARTITION FIELD",
            LayoutChange::SortOrder { .. } => "WRITE ORDERED BY or UNORDERED",
        };
        Err(Error::unsupported(format!("{clause} is supported only on Iceberg tables")))
    }

    /// One attempt to make a table that was moved or copied writable in its [folder](Self::location).
    async fn try_relocate(&self) -> Result<Attempt> {
        Err(Error::unsupported(format!(
            "relocate is for Iceberg tables. Table {} can be written wherever it lies.",
            self.name()
        )))
    }

    /// The table's own default for a compaction's target file size.
    fn target_file_size_bytes(&self) -> u64;
}
