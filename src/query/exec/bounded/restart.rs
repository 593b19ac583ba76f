//! Asks for a statement to run again with smaller batches, once it has met rows that no estimate foresaw.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::{self, BatchSize, widest_row_bytes};
use boathouse_datafile::read::BatchStream;
use bytesize::ByteSize;
use datafusion::execution::TaskContext;
use futures::{StreamExt, TryStreamExt, future};

/// A batch may be this many times as large as planned, since a plan with small batches is slow.
const TOLERANCE: usize = 32;
/// A plan stops early in a stretch of wide rows, so its next batches are this many times smaller than what it has seen.
const SHRINKING: usize = 4;

/// What a running plan and its statement tell each other. It is an extension of the session's config.
#[derive(Debug, Default)]
pub struct Restart {
    /// The batch size to run again with, or 0.
    batch_rows: AtomicUsize,
    is_forbidden: AtomicBool,
}

impl Restart {
    /// A plan in stages has none. It runs again as after any other lack of memory, and in the end without workers.
    pub fn of(context: &TaskContext) -> Arc<Self> {
        let forbidden = || Arc::new(Self { is_forbidden: true.into(), ..Self::default() });
        context.session_config().get_extension().unwrap_or_else(forbidden)
    }

    pub fn batch_rows(&self) -> Option<usize> {
        Some(self.batch_rows.load(Ordering::Relaxed)).filter(|rows| *rows > 0)
    }

    /// The plan then goes on for as long as its batches fit the memory limit.
    pub fn forbid(&self) {
        self.is_forbidden.store(true, Ordering::Relaxed);
    }
}

/// How large a batch may become before the plan stops.
pub(super) fn allowed_bytes(context: &TaskContext) -> usize {
    let tolerated_bytes = tolerated_bytes(BatchSize::of(context));
    // Each core may hold a batch's parts, and then the batch that they are joined into.
    let most_bytes = memory::limit_bytes(context.memory_pool().as_ref()) / (2 * cpu::cores());
    let is_forbidden = Restart::of(context).is_forbidden.load(Ordering::Relaxed);
    if is_forbidden { most_bytes.max(tolerated_bytes) } else { tolerated_bytes }
}

/// The error with which the plan stops. A client sees it only if the statement cannot run again.
pub(super) fn request(context: &TaskContext, row_bytes: usize) -> Error {
    let BatchSize { batch_rows, batch_bytes, .. } = BatchSize::of(context);
    let fitting_rows = (batch_bytes / row_bytes.max(1)).max(1);
    if fitting_rows < batch_rows {
        Restart::of(context).batch_rows.store(fitting_rows, Ordering::Relaxed);
    }
    too_wide(row_bytes)
}

fn too_wide(row_bytes: usize) -> Error {
    Error::exhausted(format!(
        "rows of {} each are too large for a batch under --memory-limit. Leave their large values out of the join or \
         subquery, write the result to a table, or raise the limit.",
        ByteSize(row_bytes as u64)
    ))
}

pub(super) fn tolerated_bytes(batch_size: BatchSize) -> usize {
    TOLERANCE * batch_size.batch_bytes
}

/// Stops the plan at a stretch of wide rows that planning did not foresee, if it can run again. The operators above would
/// collect whole batches of them.
pub(super) struct Watch {
    restart: Arc<Restart>,
    batch_size: BatchSize,
    /// It stops a plan that has no [`Restart`].
    stops_stages: bool,
    /// Of the rows that would go into one such batch.
    row_count: usize,
    size_bytes: usize,
    widest_bytes: usize,
}

impl Watch {
    pub fn of_scan(context: &TaskContext) -> Self {
        let (restart, batch_size) = (Restart::of(context), BatchSize::of(context));
        Self { restart, batch_size, stops_stages: false, row_count: 0, size_bytes: 0, widest_bytes: 0 }
    }

    /// A grouping yields no row before its input ends, so its statement can run again even from a worker.
    pub fn of_grouping(context: &TaskContext) -> Self {
        Self { stops_stages: context.session_config().get_extension::<Restart>().is_none(), ..Self::of_scan(context) }
    }

    pub fn over(mut self, input: BatchStream, measure: fn(&RecordBatch) -> usize) -> BatchStream {
        input.and_then(move |rows| future::ready(self.check(&rows, measure(&rows)).map(|()| rows))).boxed()
    }

    pub fn check(&mut self, rows: &RecordBatch, size_bytes: usize) -> Result<()> {
        let (BatchSize { batch_rows, batch_bytes, .. }, stretch_bytes) =
            (self.batch_size, self.batch_size.stretch_bytes());
        if self.row_count >= batch_rows {
            (self.row_count, self.size_bytes, self.widest_bytes) = (0, 0, 0);
        }
        self.row_count += rows.num_rows();
        self.size_bytes += size_bytes;
        if rows.num_rows() == 1 {
            self.widest_bytes = self.widest_bytes.max(size_bytes);
        } else if size_bytes > stretch_bytes / 2 {
            self.widest_bytes = self.widest_bytes.max(widest_row_bytes(rows, batch_bytes).unwrap_or(0));
        }
        let can_stop = batch_rows > 1 && (self.stops_stages || !self.restart.is_forbidden.load(Ordering::Relaxed));
        // No batch size helps against one large value.
        if self.size_bytes.saturating_sub(self.widest_bytes) <= stretch_bytes || !can_stop {
            return Ok(());
        }
        self.restart.batch_rows.store((self.row_count.min(batch_rows) / SHRINKING).max(1), Ordering::Relaxed);
        Err(too_wide(self.size_bytes / self.row_count.max(1)))
    }
}
