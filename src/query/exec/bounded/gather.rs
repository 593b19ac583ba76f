//! Joins small batches, up to a number of rows or of bytes.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use boathouse_base::error::Result;
use boathouse_base::memory::{BatchSize, CACHED_BATCH_BYTES, Footprint, compacted, used_bytes};
use boathouse_datafile::read::BatchStream;
use futures::{StreamExt, TryStreamExt, stream};

pub fn run(input: BatchStream, batch_size: BatchSize) -> BatchStream {
    run_up_to(input, batch_size.batch_rows, batch_size.batch_bytes.min(CACHED_BATCH_BYTES))
}

pub(super) fn run_up_to(input: BatchStream, batch_rows: usize, batch_bytes: usize) -> BatchStream {
    let step =
        move |mut input| async move { Ok(next(&mut input, batch_rows, batch_bytes).await?.map(|rows| (rows, input))) };
    stream::try_unfold(input.fuse(), step).boxed()
}

/// Half a batch is enough, so one that is already large passes without a copy.
async fn next(
    input: &mut stream::Fuse<BatchStream>,
    batch_rows: usize,
    batch_bytes: usize,
) -> Result<Option<RecordBatch>> {
    let (mut batches, mut row_count, mut footprint) = (Vec::new(), 0, Footprint::default());
    // Batches that share a buffer keep little alive, but joining them copies it for each.
    let mut joined_bytes = 0;
    while 2 * row_count < batch_rows
        && 2 * footprint.size_bytes.max(joined_bytes) < batch_bytes
        && let Some(rows) = input.try_next().await?
    {
        let rows = compacted(rows)?;
        row_count += rows.num_rows();
        footprint.add(&rows);
        joined_bytes += used_bytes(&rows);
        batches.push(rows);
    }
    Ok(match &batches[..] {
        [first, _, ..] => Some(concat_batches(first.schema_ref(), &batches)?),
        _ => batches.pop(),
    })
}
