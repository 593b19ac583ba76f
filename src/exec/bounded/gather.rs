//! Joins small batches, up to a number of rows or of bytes.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use futures::{StreamExt, TryStreamExt, stream};

use crate::datafile::read::BatchStream;
use crate::error::Result;
use crate::memory::{CACHED_BATCH_BYTES, Footprint, Pace, compacted};

pub(super) fn run(input: BatchStream, pace: Pace) -> BatchStream {
    let step = move |mut input| async move { Ok(next(&mut input, pace).await?.map(|rows| (rows, input))) };
    stream::try_unfold(input.fuse(), step).boxed()
}

/// Half a batch is enough, so one that is already large passes without a copy.
async fn next(input: &mut stream::Fuse<BatchStream>, pace: Pace) -> Result<Option<RecordBatch>> {
    let (mut batches, mut row_count, mut footprint) = (Vec::new(), 0, Footprint::default());
    while 2 * row_count < pace.batch_rows
        && 2 * footprint.size_bytes < pace.batch_bytes.min(CACHED_BATCH_BYTES)
        && let Some(rows) = input.try_next().await?
    {
        let rows = compacted(rows)?;
        row_count += rows.num_rows();
        footprint.add(&rows);
        batches.push(rows);
    }
    Ok(match &batches[..] {
        [first, _, ..] => Some(concat_batches(first.schema_ref(), &batches)?),
        _ => batches.pop(),
    })
}
