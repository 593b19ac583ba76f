//! A format's part in writing data files: where rows go, and how a file is described.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int32Array, RecordBatch};
use arrow::compute::SortOptions;
use async_trait::async_trait;
use boathouse_base::error::Result;
use boathouse_datafile::{FileLayout, WrittenFile};
use boathouse_storage::Uncommitted;
use bytes::Bytes;
use datafusion_execution::TaskContext;

use crate::{DataFile, FileGroup, Native};

/// The columns that follow the table's own in the rows that a writer is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExtraColumns {
    None,
    /// `_row_id` and `_last_updated_sequence_number`. NULL means inherited.
    RowLineage,
    /// A BOOLEAN that is true for a tombstone. Primary-key tables only.
    Tombstones,
}

/// How many processes can write the files of one statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writers {
    Any,
    OnePerBucket,
    /// Buckets are assigned as the rows come, or the write looks stored keys up.
    One,
}

/// Whether a file's rows are new to the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Provenance {
    Inserted,
    /// Updated, or moved from another file.
    Stored,
}

/// The group of each row of a batch.
pub struct Routes {
    pub spec_id: i32,
    /// An array for each partition field.
    pub partition: Vec<ArrayRef>,
    pub buckets: Option<Int32Array>,
}

/// Shared by all the tasks of one write.
#[async_trait]
pub trait TableWriter: Send + Sync {
    fn layout(&self) -> &Arc<FileLayout>;

    async fn route(&self, rows: &RecordBatch) -> Result<Routes>;

    /// Whether the table has a sort order for its files, other than a primary key's.
    fn has_sort_order(&self) -> bool {
        false
    }

    /// The values by which that order sorts these rows.
    fn sort_values(&self, _rows: &RecordBatch) -> Result<Vec<(ArrayRef, SortOptions)>> {
        Ok(Vec::new())
    }

    /// Which of the rows that a statement inserts the table takes. `None` for all.
    fn accepted(&self, _rows: &RecordBatch) -> Result<Option<BooleanArray>> {
        Ok(None)
    }

    /// Whether rows of different [`Provenance`] must not share a file, so that streaming readers can be given the new ones.
    fn separates_inserts(&self) -> bool {
        false
    }

    /// Not for a primary-key table.
    fn new_file(&self, group: &FileGroup, provenance: Provenance) -> Result<Box<dyn NewFile>>;

    /// What writes the files of a primary-key table.
    fn keyed(&self, _context: &TaskContext, _files: &Arc<Uncommitted>) -> Result<Option<Box<dyn KeyedWriter>>> {
        Ok(None)
    }

    /// New files as a manifest, for `decode_files` in the process that commits them.
    fn encode_files(&self, files: &[Arc<DataFile>]) -> Result<Bytes>;

    fn decode_files(&self, manifest: Bytes) -> Result<Vec<Arc<DataFile>>>;

    /// Anything else that the commit needs.
    fn finish(&self) -> Option<Native> {
        None
    }
}

pub trait NewFile: Send {
    fn location(&self) -> &str;

    /// Records that its rows come in the table's [sort order](TableWriter::has_sort_order).
    fn mark_sorted(&mut self) {}

    fn finish(self: Box<Self>, written: WrittenFile) -> Result<DataFile>;
}

/// Takes rows that are sorted by group, by key, and then in the order of their arrival.
#[async_trait]
pub trait KeyedWriter: Send {
    async fn write(&mut self, group: &FileGroup, rows: RecordBatch) -> Result<()>;

    fn buffered_bytes(&self) -> usize;

    /// Lets go of some of [`Self::buffered_bytes`], if there are any.
    async fn flush(&mut self) -> Result<()>;

    async fn finish(self: Box<Self>) -> Result<KeyedFiles>;
}

/// The files that a writer has finished. The sink uses it for tables without a key too.
#[derive(Default)]
pub struct KeyedFiles {
    /// In row order within each group.
    pub data: Vec<Arc<DataFile>>,
    pub changelog: Vec<Arc<DataFile>>,
    pub row_group_count: u64,
}

impl KeyedFiles {
    pub fn append(&mut self, other: Self) {
        self.data.extend(other.data);
        self.changelog.extend(other.changelog);
        self.row_group_count += other.row_group_count;
    }
}
