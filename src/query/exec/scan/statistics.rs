//! What the planner is told about a scan's rows. Only what is exact may answer a query.

use std::sync::Arc;

use arrow::datatypes::DataType;
use boathouse_base::memory::BatchSize;
use boathouse_base::schema::Field;
use boathouse_datafile::ColumnStats;
use boathouse_datafile::read::{ColumnPath, FileRef, ParquetFile};
use boathouse_table::{DataFile, Split, TableRef};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, ScalarValue, Statistics};
use futures::future::join_all;

use super::Column;
use super::pruning::is_nan_free;

/// What a string's view takes, and a guess at its text where the format keeps no column sizes.
const VIEW_BYTES: u64 = 16;
const GUESSED_VALUE_BYTES: u64 = 16;
const GUESSED_COMPRESSION: u64 = 3;
/// Added to a file's rows, so that its footer does not make a tiny file seem the widest.
const FOOTER_ROWS: u64 = 64;
/// Wide rows may compress well, so a few more files are looked at than the widest, unless they are small.
const SAMPLED_FILES: usize = 4;
const MIN_SAMPLED_BYTES: u64 = 64 << 10;

/// `None` unless metadata tells the exact number.
pub fn live_row_count(split: &Split) -> Option<u64> {
    match split {
        Split::File(file) if file.delete_keys.is_empty() => Some(file.row_count),
        Split::File(file) => file.row_count.checked_sub(file.deleted_row_count?),
        Split::Merged(_) => None,
    }
}

pub(super) fn stored_row_count(split: &Split) -> u64 {
    split.files().iter().map(|file| file.row_count).sum()
}

/// Sums up splits as they are planned.
pub(super) struct Estimate {
    /// `None` for a system column or a path.
    columns: Vec<Option<ColumnEstimate>>,
    paths: Vec<ColumnPath>,
    row_count: u64,
    is_count_exact: bool,
    /// No row is deleted or merged, so the files' counts of NULLs are exact.
    are_files_whole: bool,
    /// The files with the most bytes to a row, the widest first.
    widest: Vec<Arc<DataFile>>,
    pub size_bytes: u64,
}

struct ColumnEstimate {
    field: Arc<Field>,
    /// For all the splits so far. `None` before the first.
    stats: Option<ColumnStats>,
}

impl Estimate {
    pub fn new(columns: &[Column]) -> Self {
        let column = |column: &Column| Some(ColumnEstimate { field: column.table_field()?.clone(), stats: None });
        Self {
            columns: columns.iter().map(column).collect(),
            paths: columns.iter().filter(|column| column.is_data()).filter_map(Column::stored).collect(),
            row_count: 0,
            is_count_exact: true,
            are_files_whole: true,
            widest: Vec::new(),
            size_bytes: 0,
        }
    }

    pub fn unknown(columns: &[Column]) -> Self {
        Self { is_count_exact: false, are_files_whole: false, ..Self::new(columns) }
    }

    pub fn add(&mut self, split: &Split) {
        let live_rows = live_row_count(split);
        self.row_count += live_rows.unwrap_or_else(|| stored_row_count(split));
        self.is_count_exact &= live_rows.is_some();
        self.are_files_whole &= matches!(split, Split::File(file) if file.delete_keys.is_empty());
        for file in split.files() {
            self.size_bytes += file.size_bytes;
            let rank = self.widest.partition_point(|wider| stored_row_bytes(wider) > stored_row_bytes(file));
            if rank == 0 || (rank < SAMPLED_FILES && file.size_bytes >= MIN_SAMPLED_BYTES) {
                self.widest.insert(rank, file.clone());
                self.widest.truncate(SAMPLED_FILES);
            }
        }
        self.columns.iter_mut().flatten().for_each(|column| column.add(split.stats().get(&column.field.id)));
    }

    pub fn statistics(&self) -> Statistics {
        let column = |column: &Option<ColumnEstimate>| match column {
            Some(column) => column.statistics(self.row_count, self.are_files_whole),
            None => ColumnStatistics::new_unknown().with_byte_size(Precision::Inexact(self.row_count as usize * 8)),
        };
        let column_statistics: Vec<_> = self.columns.iter().map(column).collect();
        let size_bytes = column_statistics.iter().filter_map(|column| column.byte_size.get_value()).sum();
        Statistics {
            num_rows: known(self.row_count, self.is_count_exact),
            total_byte_size: Precision::Inexact(size_bytes),
            column_statistics,
        }
    }

    /// From the footers of the widest files, since manifests tell only compressed sizes.
    pub async fn row_bytes(&self, table: &TableRef, batch_size: BatchSize) -> usize {
        let is_fixed = |data_type: DataType| data_type.is_primitive() || data_type == DataType::Boolean;
        if self.paths.iter().all(|path| path.variant.is_none() && is_fixed(path.data_type())) {
            return 0;
        }
        let sampled =
            self.widest.iter().enumerate().filter(|(rank, it)| *rank == 0 || it.size_bytes >= MIN_SAMPLED_BYTES);
        let reads = sampled.map(|(_, widest)| async move {
            let footer = async {
                let file = FileRef::new(table.storage(), &widest.location, widest.size_bytes)?;
                ParquetFile::open(file, &widest.columns, &self.paths, &widest.constants)
                    .await?
                    .row_bytes(batch_size)
                    .await
            };
            // The file need not be Parquet. If it is damaged, the scan reports that.
            footer.await.unwrap_or((stored_row_bytes(widest) * GUESSED_COMPRESSION) as usize)
        });
        join_all(reads).await.into_iter().max().unwrap_or(0)
    }
}

fn stored_row_bytes(file: &DataFile) -> u64 {
    file.size_bytes / (file.row_count + FOOTER_ROWS)
}

fn known(count: u64, is_exact: bool) -> Precision<usize> {
    if is_exact { Precision::Exact(count as usize) } else { Precision::Inexact(count as usize) }
}

impl ColumnEstimate {
    fn add(&mut self, split: Option<&ColumnStats>) {
        let unknown = ColumnStats::default();
        let (is_bounded, split) = (is_nan_free(&self.field, split), split.unwrap_or(&unknown));
        let total =
            self.stats.get_or_insert_with(|| ColumnStats { null_count: Some(0), size_bytes: Some(0), ..split.clone() });
        total.null_count = total.null_count.zip(split.null_count).map(|(total, more)| total + more);
        total.size_bytes = total.size_bytes.zip(split.size_bytes).map(|(total, more)| total + more);
        widen(&mut total.lower, split.lower.as_ref().filter(|_| is_bounded), |new, old| new < old);
        widen(&mut total.upper, split.upper.as_ref().filter(|_| is_bounded), |new, old| new > old);
    }

    fn statistics(&self, row_count: u64, is_exact: bool) -> ColumnStatistics {
        let no_rows = ColumnStats { null_count: Some(0), ..ColumnStats::default() };
        let ColumnStats { null_count, size_bytes, lower, upper, .. } = self.stats.as_ref().unwrap_or(&no_rows);
        let size_bytes = match self.field.data_type.to_arrow().primitive_width() {
            Some(width) => row_count * width as u64,
            None => {
                let values = size_bytes.map_or(row_count * GUESSED_VALUE_BYTES, |size| size * GUESSED_COMPRESSION);
                row_count * VIEW_BYTES + values
            }
        };
        // DataFusion's count of the values between them would overflow.
        let is_too_wide = lower.as_ref().zip(upper.as_ref()).is_some_and(|(a, b)| b.distance(a) == Some(usize::MAX));
        // Bounds need not be values that occur, so they are never exact.
        let bound =
            |bound: &Option<_>| bound.clone().filter(|_| !is_too_wide).map_or(Precision::Absent, Precision::Inexact);
        ColumnStatistics {
            null_count: null_count.map_or(Precision::Absent, |count| known(count.min(row_count), is_exact)),
            min_value: bound(lower),
            max_value: bound(upper),
            byte_size: Precision::Inexact(size_bytes as usize),
            ..ColumnStatistics::new_unknown()
        }
    }
}

/// A bound that is unknown for one split is unknown for all.
fn widen(bound: &mut Option<ScalarValue>, new: Option<&ScalarValue>, beats: fn(&ScalarValue, &ScalarValue) -> bool) {
    if bound.as_ref().is_some_and(|old| new.is_none_or(|new| beats(new, old))) {
        *bound = new.cloned();
    }
}
