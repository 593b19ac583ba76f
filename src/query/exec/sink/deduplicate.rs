//! Leaves one row of each key in what an UPDATE, DELETE or MERGE writes to a primary-key table.

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::{filter_record_batch, or};
use boathouse_base::error::{Error, Result};
use boathouse_datafile::read::BatchStream;
use futures::{StreamExt, TryStreamExt, stream};

use super::changes::{Action, rank};
use super::router::{keys, rank_of, without_tie_break};

/// Whether a batch's last row is its key's last depends on the next batch, so one batch is held back.
///
/// The rows come in no order. So only a tombstone may give way to another.
pub(super) fn last_of_each_key(sorted: BatchStream, tombstone_column: usize) -> BatchStream {
    let mut held: Option<RecordBatch> = None;
    let sorted = sorted.try_filter(|rows| std::future::ready(rows.num_rows() > 0));
    let kept = sorted.map_ok(Some).chain(stream::iter([Ok(None)])).try_filter_map(move |next| {
        let earlier = std::mem::replace(&mut held, next);
        let checked = held.as_ref().map_or(Ok(()), |rows| check_reinserts(earlier.as_ref(), rows));
        let kept = || earlier.map(|rows| last_rows(&rows, held.as_ref(), tombstone_column)).transpose();
        std::future::ready(checked.and_then(|()| kept()))
    });
    kept.boxed()
}

/// A row that takes a stored key must follow that key's tombstone. [`last_rows`] refuses any other row in that place.
fn check_reinserts(earlier: Option<&RecordBatch>, rows: &RecordBatch) -> Result<()> {
    let mut previous = earlier.and_then(|earlier| keys(earlier).iter().next_back().flatten());
    for key in keys(rows).iter().flatten() {
        let is_first = previous.map(without_tie_break) != Some(without_tie_break(key));
        if is_first && rank_of(key) == rank(Action::Reinsert as i8) {
            return Err(Error::invalid(
                "this MERGE inserts a primary key that the table already has, in a row that ON did not match, so that \
                 row would be lost. Match on the primary key alone, or use INSERT to overwrite. Nothing was written.",
            ));
        }
        previous = Some(key);
    }
    Ok(())
}

fn last_rows(rows: &RecordBatch, next: Option<&RecordBatch>, tombstone_column: usize) -> Result<RecordBatch> {
    let own = || keys(rows).iter().flatten().map(without_tie_break);
    let first_of_next = next.map(|next| without_tie_break(keys(next).value(0)));
    let following = own().skip(1).map(Some).chain([first_of_next]);
    let is_last: Vec<_> = own().zip(following).map(|(key, following)| Some(key) != following).collect();
    let is_last = BooleanArray::from(is_last);
    if or(&is_last, rows.column(tombstone_column).as_boolean())?.false_count() > 0 {
        return Err(Error::invalid(
            "this MERGE writes two rows with one primary key, so one would be lost. Remove the duplicates from the \
             source. Nothing was written.",
        ));
    }
    Ok(filter_record_batch(rows, &is_last)?)
}
