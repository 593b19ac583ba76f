//! Asks for a statement to run again with smaller batches, once it has met rows that no estimate foresaw.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use boathouse_base::cpu;
use boathouse_base::error::Error;
use boathouse_base::memory::{self, BatchSize};
use bytesize::ByteSize;
use datafusion::execution::TaskContext;

/// A batch may be this many times as large as planned, since a plan with small batches is slow.
const TOLERANCE: usize = 32;

/// What a running plan and its statement tell each other. It is an extension of the session's config.
#[derive(Debug, Default)]
pub struct Restart {
    /// The batch size to run again with, or 0.
    batch_rows: AtomicUsize,
    is_forbidden: AtomicBool,
}

impl Restart {
    /// A plan in stages has none. It runs again as it does after any other lack of memory.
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
    let fitting_rows = (batch_bytes / row_bytes).max(1);
    if fitting_rows < batch_rows {
        Restart::of(context).batch_rows.store(fitting_rows, Ordering::Relaxed);
    }
    Error::exhausted(format!(
        "a row of {} would be repeated more often than fits --memory-limit. Leave its large values out of the join, \
         write the result to a table, or raise the limit.",
        ByteSize(row_bytes as u64)
    ))
}

pub(super) fn tolerated_bytes(batch_size: BatchSize) -> usize {
    TOLERANCE * batch_size.batch_bytes
}
