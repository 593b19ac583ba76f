//! Counts the copies that a hash join makes of the wide rows of its probe side.
//!
//! Most of those rows match once or not at all, so a wide one is no reason to stop the plan until it is really repeated.
//! Each goes to the join in a batch of its own, and the join's filter then sees its matches before they are copied.

use std::sync::Arc;

use arrow::datatypes::DataType;
use boathouse_base::error::Result;
use boathouse_base::memory::{BatchSize, is_copied, wide_rows};
use boathouse_datafile::read::BatchStream;
use datafusion::common::JoinType as J;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::joins::HashJoinExec;
use futures::{StreamExt, TryStreamExt, future, stream};
use parking_lot::Mutex;

use super::repeats::{columns_of, set_apart, wide_row_bytes};
use super::restart;

tokio::task_local! {
    /// Of the join that is being polled. All partitions share one filter, which has no other way to tell them apart.
    static HELD: Arc<Mutex<Held>>;
}

#[derive(Clone, Debug)]
pub(super) struct ProbeSide {
    columns: Vec<usize>,
    /// 1 if a row with no match is yielded too.
    least_copies: usize,
    most_copies: usize,
}

/// The wide rows that one partition of the join has collected for its next batch.
struct Held {
    side: ProbeSide,
    size_bytes: usize,
    /// Of the row that is being joined, or 0 if the batch has only narrow ones.
    row_bytes: usize,
    context: Arc<TaskContext>,
}

impl ProbeSide {
    /// `None` if the join yields no probe column of a type that `counts`.
    pub fn of(join: &HashJoinExec, counts: impl Fn(&DataType) -> bool) -> Option<Self> {
        let schema = join.right().schema();
        let pair_copies = if columns_of(&schema, is_copied).is_empty() { 1 } else { usize::MAX };
        let (least_copies, most_copies) = match join.join_type() {
            J::Inner | J::Left => (0, pair_copies),
            J::Right | J::Full => (1, pair_copies),
            J::RightSemi => (0, 1),
            J::RightAnti | J::RightMark => (1, 1),
            J::LeftSemi | J::LeftAnti | J::LeftMark => return None,
        };
        let columns = columns_of(&schema, counts);
        (!columns.is_empty()).then_some(Self { columns, least_copies, most_copies })
    }

    /// Wraps the join's output.
    pub fn count(self, mut joined: BatchStream, context: Arc<TaskContext>) -> BatchStream {
        let held = Arc::new(Mutex::new(Held { side: self, size_bytes: 0, row_bytes: 0, context }));
        let counted = stream::poll_fn(move |task| {
            let polled = HELD.sync_scope(held.clone(), || joined.poll_next_unpin(task));
            if polled.is_ready() {
                held.lock().size_bytes = 0;
            }
            polled
        });
        counted.boxed()
    }

    /// Wraps the probe side.
    pub fn feed(self, input: BatchStream, batch_size: BatchSize) -> BatchStream {
        let parts = input.and_then(move |rows| {
            let wide = rows.project(&self.columns).map(|counted| wide_rows(&counted, wide_row_bytes(batch_size)));
            future::ready(wide.map(|wide| stream::iter(set_apart(&rows, wide)).map(Ok)).map_err(Into::into))
        });
        let announce = |(rows, row_bytes)| with_held(|held| held.begin(row_bytes)).map(|()| rows);
        parts.try_flatten().and_then(move |part| future::ready(announce(part))).boxed()
    }
}

/// For the join's filter to call, with the number of pairs that passed it.
pub(super) fn count_matches(match_count: usize) -> Result<()> {
    with_held(|held| held.add(match_count.min(held.side.most_copies).saturating_sub(held.side.least_copies)))
}

fn with_held(update: impl FnOnce(&mut Held) -> Result<()>) -> Result<()> {
    HELD.try_with(|held| update(&mut held.lock())).unwrap_or(Ok(()))
}

impl Held {
    fn begin(&mut self, row_bytes: usize) -> Result<()> {
        self.row_bytes = row_bytes;
        self.add(self.side.least_copies)
    }

    fn add(&mut self, copy_count: usize) -> Result<()> {
        if self.row_bytes == 0 {
            return Ok(());
        }
        self.size_bytes += copy_count * self.row_bytes;
        match self.size_bytes.saturating_sub(self.row_bytes) > restart::allowed_bytes(&self.context) {
            true => Err(restart::request(&self.context, self.row_bytes)),
            false => Ok(()),
        }
    }
}
