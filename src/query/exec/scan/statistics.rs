//! What the planner is told about a scan's rows. Only what is exact may answer a query.

use std::sync::Arc;

use boathouse_base::schema::{Field, Type};
use boathouse_datafile::read::{FileRef, ParquetFile};
use boathouse_table::{DataFile, Split, TableRef};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, ScalarValue, Statistics};

use super::Column;
use super::pruning::is_nan_free;

/// What a string's view takes, and a guess at its text where the format keeps no column sizes.
const VIEW_BYTES: u64 = 16;
const GUESSED_VALUE_BYTES: u64 = 16;
const GUESSED_COMPRESSION: u64 = 3;
/// Added to a file's rows, so that its footer does not make a tiny file seem the widest.
const FOOTER_ROWS: u64 = 64;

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

pub(super) fn estimate(splits: &[&Split], columns: &[Column]) -> Statistics {
    let row_count: u64 = splits.iter().map(|split| live_row_count(split).unwrap_or(stored_row_count(split))).sum();
    let is_exact = splits.iter().all(|split| live_row_count(split).is_some());
    let column_statistics: Vec<_> = (columns.iter())
        .map(|column| match column {
            Column::Field(field) => of_field(splits, field, row_count),
            _ => ColumnStatistics::new_unknown().with_byte_size(Precision::Inexact(row_count as usize * 8)),
        })
        .collect();
    let size_bytes = column_statistics.iter().filter_map(|column| column.byte_size.get_value()).sum();
    Statistics {
        num_rows: known(row_count, is_exact),
        total_byte_size: Precision::Inexact(size_bytes),
        column_statistics,
    }
}

/// From the footer of the file with the most bytes to a row, since manifests tell only compressed sizes.
pub(super) async fn row_bytes(table: &TableRef, files: Vec<&Arc<DataFile>>, columns: &[Column]) -> usize {
    let fields = columns.iter().filter_map(|column| match column {
        Column::Field(field) => Some(Field::clone(field)),
        _ => None,
    });
    let fields: Vec<_> = fields.collect();
    let stored_bytes = |file: &&Arc<DataFile>| file.size_bytes / (file.row_count + FOOTER_ROWS);
    let varies =
        fields.iter().any(|field| !field.data_type.to_arrow().is_primitive() && field.data_type != Type::Boolean);
    let Some(widest) = files.into_iter().max_by_key(stored_bytes).filter(|_| varies) else { return 0 };
    let footer = async {
        let file = FileRef::new(table.storage(), &widest.location, widest.size_bytes)?;
        ParquetFile::open(file, &widest.columns, &fields, &widest.constants).await
    };
    // It may be in another format. If it is damaged, the scan says so.
    footer.await.map_or(stored_bytes(&widest) * GUESSED_COMPRESSION, |file| file.row_bytes()) as usize
}

fn known(count: u64, is_exact: bool) -> Precision<usize> {
    if is_exact { Precision::Exact(count as usize) } else { Precision::Inexact(count as usize) }
}

fn of_field(splits: &[&Split], field: &Field, row_count: u64) -> ColumnStatistics {
    let each = || splits.iter().map(|split| split.stats().get(&field.id));
    let is_whole = |split: &&Split| matches!(split, Split::File(file) if file.delete_keys.is_empty());
    let null_count = each().map(|stats| stats?.null_count).sum::<Option<u64>>();
    let size_bytes = match field.data_type.to_arrow().primitive_width() {
        Some(width) => row_count * width as u64,
        None => {
            let stored = each().map(|stats| stats?.size_bytes).sum::<Option<u64>>();
            row_count * VIEW_BYTES + stored.map_or(row_count * GUESSED_VALUE_BYTES, |size| size * GUESSED_COMPRESSION)
        }
    };
    // Bounds need not be values that occur, so they are never exact.
    let is_bounded = each().all(|stats| is_nan_free(field, stats));
    let lower = extreme(each().map(|stats| stats?.lower.as_ref()), |a, b| a < b);
    let upper = extreme(each().map(|stats| stats?.upper.as_ref()), |a, b| a > b);
    // DataFusion's count of the values between them would overflow.
    let is_too_wide = lower.zip(upper).is_some_and(|(lower, upper)| upper.distance(lower) == Some(usize::MAX));
    let bound = |bound: Option<&ScalarValue>| {
        bound.filter(|_| is_bounded && !is_too_wide).cloned().map_or(Precision::Absent, Precision::Inexact)
    };
    ColumnStatistics {
        null_count: null_count
            .map_or(Precision::Absent, |count| known(count.min(row_count), splits.iter().all(is_whole))),
        min_value: bound(lower),
        max_value: bound(upper),
        byte_size: Precision::Inexact(size_bytes as usize),
        ..ColumnStatistics::new_unknown()
    }
}

fn extreme<'a>(
    mut bounds: impl Iterator<Item = Option<&'a ScalarValue>>,
    beats: impl Fn(&ScalarValue, &ScalarValue) -> bool,
) -> Option<&'a ScalarValue> {
    let first = bounds.next()??;
    bounds.try_fold(first, |best, bound| bound.map(|bound| if beats(bound, best) { bound } else { best }))
}
