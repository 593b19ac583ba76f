//! How a table wants its Parquet files written.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use boathouse_base::schema::Field;
use parquet::basic::Compression;

use crate::{Shredded, ShreddingMode};

/// The physical choices in which the formats differ. Each format names its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Physical {
    /// The group is `metadata`, `value`, annotated VARIANT(1). Otherwise it has no annotation, is `value`, `metadata`
    /// unless it is shredded, and has ids on its shredded fields.
    pub annotate_variant: bool,
    /// Times and timestamps of up to three digits are stored in milliseconds. Otherwise microseconds.
    pub short_times_in_millis: bool,
    /// TIME is stored in milliseconds whatever its precision, and a finer value is an error.
    pub time_only_in_millis: bool,
    /// Timestamps of more than six digits are stored as INT96. Otherwise as INT64 nanoseconds.
    pub nanos_as_int96: bool,
}

/// Which statistics a table keeps for a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatsMode {
    None,
    Counts,
    /// Bounds of strings and binaries are cut to this many code points or bytes.
    Truncate(usize),
    Full,
}

#[derive(Clone, Debug)]
pub struct FileLayout {
    /// The file's columns in order, the format's own ones included. A negative id is not written.
    pub fields: Vec<Field>,
    pub physical: Physical,
    pub compression: Compression,
    pub row_group_size_bytes: u64,
    pub page_size_bytes: Option<usize>,
    pub target_file_size_bytes: u64,
    /// The ids of the fields that get a Bloom filter.
    pub bloom_filters: Vec<i32>,
    pub default_stats_mode: StatsMode,
    /// By field id.
    pub stats_modes: HashMap<i32, StatsMode>,
    pub shredding_mode: ShreddingMode,
    /// Under [`ShreddingMode::Inferred`], a file's writer fills this in from its first rows.
    pub shredded: Shredded,
}

impl FileLayout {
    /// Cuts `rows` so that a file's size can be looked at a few times on the way to the target.
    pub fn steps(&self, rows: RecordBatch) -> impl Iterator<Item = RecordBatch> + use<> {
        const STEPS_PER_FILE: u64 = 4;
        const MIN_STEP_ROWS: usize = 128;
        let size_bytes = rows.get_array_memory_size() as u64;
        let count = (size_bytes * STEPS_PER_FILE).div_ceil(self.target_file_size_bytes.max(1)).max(1);
        let (row_count, step) = (rows.num_rows(), rows.num_rows().div_ceil(count as usize).max(MIN_STEP_ROWS));
        (0..row_count).step_by(step).map(move |start| rows.slice(start, step.min(row_count - start)))
    }

    pub(super) fn stats_mode(&self, field_id: i32) -> StatsMode {
        self.stats_modes.get(&field_id).copied().unwrap_or(self.default_stats_mode)
    }
}

impl StatsMode {
    /// Both formats spell the modes so.
    pub const SPELLINGS: &str = "none, counts, truncate(N) or full";

    pub fn parse(text: &str) -> Option<Self> {
        match text {
            "none" => Some(Self::None),
            "counts" => Some(Self::Counts),
            "full" => Some(Self::Full),
            _ => {
                let length = text.strip_prefix("truncate(")?.strip_suffix(')')?.parse().ok()?;
                (length > 0).then_some(Self::Truncate(length))
            }
        }
    }
}
