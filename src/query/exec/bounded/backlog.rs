//! A queue of batches that goes to disk when its share of the pool is full.

use std::collections::VecDeque;

use arrow::array::RecordBatch;
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::{Footprint, compacted};
use boathouse_datafile::read::BatchStream;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::{StreamExt, TryStreamExt, stream};

use crate::exec::sort::SpillFolder;

pub(super) struct Backlog {
    folder: SpillFolder,
    reservation: MemoryReservation,
    /// Of every batch in the queue.
    row_counts: VecDeque<usize>,
    /// These are older than all that are held.
    spilled: VecDeque<BatchStream>,
    held: VecDeque<RecordBatch>,
}

impl Backlog {
    pub fn new(folder: SpillFolder, context: &TaskContext) -> Self {
        let reservation = MemoryConsumer::new("waiting rows").with_can_spill(true).register(context.memory_pool());
        Self { folder, reservation, row_counts: VecDeque::new(), spilled: VecDeque::new(), held: VecDeque::new() }
    }

    pub async fn push(&mut self, rows: RecordBatch) -> Result<()> {
        let rows = compacted(rows)?;
        let (schema, size_bytes) = (rows.schema(), Footprint::of(&rows));
        self.row_counts.push_back(rows.num_rows());
        self.held.push_back(rows);
        if self.reservation.try_grow(size_bytes).is_err() {
            let held = stream::iter(std::mem::take(&mut self.held)).map(Ok).boxed();
            self.spilled.push_back(self.folder.write(held, &schema).await?.read());
            self.reservation.free();
        }
        Ok(())
    }

    /// The oldest batch, if it has at most this many rows.
    pub async fn pop_within(&mut self, row_count: usize) -> Result<Option<RecordBatch>> {
        if self.row_counts.pop_front_if(|oldest| *oldest <= row_count).is_none() {
            return Ok(None);
        }
        while let Some(run) = self.spilled.front_mut() {
            match run.try_next().await? {
                Some(rows) => return Ok(Some(rows)),
                None => drop(self.spilled.pop_front()),
            }
        }
        let rows = self.held.pop_front().ok_or_else(|| Error::internal("a spill file lost rows"))?;
        self.reservation.shrink(Footprint::of(&rows));
        Ok(Some(rows))
    }

    pub fn is_empty(&self) -> bool {
        self.row_counts.is_empty()
    }
}
