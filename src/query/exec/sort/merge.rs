//! Merges sorted streams. DataFusion's merge counts only rows, and a sort can bring all the wide ones together.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::Arc;

use arrow::array::{LargeBinaryArray, RecordBatch};
use arrow::compute::interleave_record_batch;
use boathouse_base::error::Result;
use boathouse_base::memory::{BatchSize, used_bytes};
use boathouse_datafile::read::BatchStream;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use super::keys::{Keys, Prefix, prefix};

/// Of equal rows, those of an earlier input come first.
pub fn merge(sorted: Vec<BatchStream>, keys: Arc<Keys>, batch_size: BatchSize) -> BatchStream {
    let drained = sorted.into_iter().enumerate().map(|(rank, batches)| Input { rank, batches }).collect();
    let merge = Merge { keys, batch_size, drained, cursors: BinaryHeap::new(), batch_count: 0 };
    stream::try_unfold(merge, async |mut merge| Ok(merge.next().await?.map(|rows| (rows, merge)))).boxed()
}

struct Merge {
    keys: Arc<Keys>,
    batch_size: BatchSize,
    /// No row can be picked until each of these has its next batch.
    drained: Vec<Input>,
    cursors: BinaryHeap<Box<Cursor>>,
    batch_count: u64,
}

struct Input {
    rank: usize,
    batches: BatchStream,
}

/// The next row of an input. The greatest is the one that comes first.
struct Cursor {
    input: Input,
    rows: RecordBatch,
    keys: LargeBinaryArray,
    row: usize,
    prefix: Prefix,
    /// The average of `rows`.
    row_bytes: usize,
    /// The number of the last batch that took one of `rows`, and their place among its sources.
    source: (u64, usize),
}

impl Merge {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        self.batch_count += 1;
        let (mut sources, mut picks, mut size_bytes) = (Vec::new(), Vec::new(), 0);
        while picks.len() < self.batch_size.batch_rows && size_bytes < self.batch_size.batch_bytes {
            if !self.drained.is_empty() {
                let refills = self.drained.drain(..).map(|input| input.into_cursor(&self.keys));
                self.cursors.extend(try_join_all(refills).await?.into_iter().flatten());
            }
            let Some(mut cursor) = self.cursors.peek_mut() else { break };
            if cursor.source.0 != self.batch_count {
                cursor.source = (self.batch_count, sources.len());
                sources.push(cursor.rows.clone());
            }
            picks.push((cursor.source.1, cursor.row));
            size_bytes += cursor.row_bytes;
            if cursor.row + 1 == cursor.rows.num_rows() {
                self.drained.push(PeekMut::pop(cursor).input);
            } else {
                cursor.row += 1;
                cursor.prefix = prefix(cursor.key());
            }
        }
        Ok(match sources.is_empty() {
            true => None,
            false => Some(interleave_record_batch(&Vec::from_iter(&sources), &picks)?),
        })
    }
}

impl Input {
    async fn into_cursor(mut self, keys: &Keys) -> Result<Option<Box<Cursor>>> {
        while let Some(rows) = self.batches.try_next().await? {
            if let Some(row_bytes) = used_bytes(&rows).checked_div(rows.num_rows()) {
                let keys = keys.of(&rows)?;
                let prefix = prefix(keys.value(0));
                return Ok(Some(Box::new(Cursor {
                    input: self,
                    rows,
                    keys,
                    row: 0,
                    prefix,
                    row_bytes,
                    source: (0, 0),
                })));
            }
        }
        Ok(None)
    }
}

impl Cursor {
    fn key(&self) -> &[u8] {
        self.keys.value(self.row)
    }
}

impl Ord for Cursor {
    fn cmp(&self, other: &Self) -> Ordering {
        other.prefix.cmp(&self.prefix).then_with(|| (other.key(), other.input.rank).cmp(&(self.key(), self.input.rank)))
    }
}

impl PartialOrd for Cursor {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Cursor {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Cursor {}
