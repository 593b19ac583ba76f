//! Data files, as the scan, the sink and the compactor see them.

use std::any::Any;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use arrow::array::RecordBatch;
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Field;
use boathouse_datafile::FileStats;
use boathouse_datafile::read::{ColumnMatch, Lookup};
use datafusion_common::ScalarValue;
use roaring::RoaringTreemap;

use crate::{Fingerprint, TableDefinition, TableName};

/// A format's own record, which the engine only hands back to it.
pub type Native = Arc<dyn Any + Send + Sync>;

/// The rows that may share a file: one partition, and one bucket in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct FileGroup {
    pub spec_id: i32,
    /// One value for each partition field of that spec, as [`crate::TableWriter::route`] gives them. For an identity
    /// field that is the column's `Type::to_arrow` type.
    pub partition: Vec<ScalarValue>,
    pub bucket: Option<i32>,
}

#[derive(Clone, Debug)]
pub struct DataFile {
    pub location: String,
    pub size_bytes: u64,
    /// Deleted rows included.
    pub row_count: u64,
    pub group: FileGroup,
    /// For people: `day=2024-01-31/kind=a`, or empty.
    pub partition_label: Arc<str>,
    /// Those that the scan asked for, with what the partition implies about its source columns.
    pub stats: FileStats,
    pub columns: ColumnMatch,
    /// The identity partition values by field id. They also stand in for columns that the file lacks.
    pub constants: Vec<(i32, ScalarValue)>,
    /// What `_row_id` counts from where the file stores none.
    pub first_row_id: Option<i64>,
    /// What `_last_updated_sequence_number` is where the file stores none, if there is a `first_row_id`.
    pub sequence_number: i64,
    /// A key for each delete file or vector that applies, sorted. Equal lists mean equal deletes.
    pub delete_keys: Vec<Arc<str>>,
    /// How many rows are deleted, where metadata tells.
    pub deleted_row_count: Option<u64>,
    pub rewrite: RewriteRule,
    pub native: Native,
}

impl DataFile {
    /// About how much memory one column's decoded statistics take.
    pub const COLUMN_STATS_BYTES: usize = 256;

    pub fn check_rewritable(&self, table: &TableName) -> Result<()> {
        let RewriteRule::Refused(feature) = self.rewrite else { return Ok(()) };
        Err(Error::unsupported(format!(
            "cannot compact {table}: rewriting {} would lose its {feature}. Nothing was written.",
            self.location
        )))
    }

    /// About how much memory it holds. The format's own record has statistics for every column, encoded.
    pub fn memory_bytes(&self, table: &TableDefinition) -> usize {
        1024 + 48 * table.fields.len() + Self::COLUMN_STATS_BYTES * self.stats.len()
    }
}

/// What metadata alone says about compacting a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RewriteRule {
    Copyable,
    /// It must be re-encoded, for this reason: an older schema, say.
    Reencode(&'static str),
    /// Rewriting it would lose this feature.
    Refused(&'static str),
}

/// The unit of reading.
#[derive(Clone, Debug)]
pub enum Split {
    /// A Parquet file whose rows, less its deletes, are rows of the table.
    File(Arc<DataFile>),
    Merged(Arc<MergedSplit>),
}

/// Files of one group that only the format can turn into rows, such as those whose keys overlap.
#[derive(Clone, Debug)]
pub struct MergedSplit {
    pub files: Vec<Arc<DataFile>>,
    /// Bounds that hold for the merged rows. Counts are upper limits.
    pub stats: FileStats,
    /// If only some primary keys are wanted: their values in some of the key's columns.
    pub keys: Vec<Lookup>,
    /// How many of `files`, from the first on, are [the base](Self::base).
    pub base_count: usize,
}

impl MergedSplit {
    /// Parquet files with most of the rows, and each key once. They are scanned like any other, less the
    /// [rows that the others change](crate::MergeTree::changed_positions), and the merge gives only the others' keys.
    pub fn base(&self) -> &[Arc<DataFile>] {
        &self.files[..self.base_count]
    }

    pub fn others(&self) -> &[Arc<DataFile>] {
        &self.files[self.base_count..]
    }
}

impl Split {
    pub fn merged(files: Vec<Arc<DataFile>>, stats: FileStats) -> Self {
        Self::Merged(Arc::new(MergedSplit { files, stats, keys: Vec::new(), base_count: 0 }))
    }

    pub fn files(&self) -> &[Arc<DataFile>] {
        match self {
            Self::File(file) => std::slice::from_ref(file),
            Self::Merged(merged) => &merged.files,
        }
    }

    /// Tells a split from the others of its table, in every process. With a position, it identifies a row.
    pub fn id(&self) -> i64 {
        let mut hasher = DefaultHasher::new();
        self.files().first().map(|file| &file.location).hash(&mut hasher);
        hasher.finish() as i64
    }

    /// As [`Self::id`], but with enough bits to be unique, and only in this process.
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(&self.files().first().map(|file| &file.location))
    }

    /// Deleted rows included. `None` for a merged split, since merging may leave fewer rows.
    pub fn row_count(&self) -> Option<u64> {
        match self {
            Self::File(file) => Some(file.row_count),
            Self::Merged(_) => None,
        }
    }

    pub fn stats(&self) -> &FileStats {
        match self {
            Self::File(file) => &file.stats,
            Self::Merged(merged) => &merged.stats,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Deletes {
    pub positions: RoaringTreemap,
    pub equalities: Vec<Arc<EqualityDeletes>>,
}

/// A row is deleted if its `fields` equal one of these rows. NULL equals NULL.
#[derive(Debug)]
pub struct EqualityDeletes {
    /// Top-level fields, possibly dropped since.
    pub fields: Vec<Field>,
    pub rows: Vec<RecordBatch>,
}
