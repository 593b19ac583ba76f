//! Keeps a hash join from holding a whole batch of wide rows.
//!
//! The large values of both sides wait in a [`Stash`]. Those of the build side stay to the end. A wide probe row goes to
//! the join in a batch of its own, so that the join's filter can tell whether it matched and must stay a while.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::{BatchSize, array_bytes, is_copied, wide_rows};
use boathouse_datafile::read::BatchStream;
use datafusion::common::{JoinSide, JoinType as J};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::{ExecutionPlan, PlanProperties, replace_children_if_necessary};
use futures::{StreamExt, TryStreamExt, future, stream};
use parking_lot::Mutex;

use super::Plan;
use super::node::{Bounded, Strategy};
use super::repeats::{columns_of, set_apart, wide_row_bytes};
use super::restart;
use super::stash::{Handle, Stash, Stashed};

tokio::task_local! {
    /// Of the join that is being polled. Its inputs and its filter run within the poll, and all partitions share the filter.
    static HELD: Arc<Mutex<Held>>;
}

#[derive(Debug)]
pub(super) struct WideRows {
    pub build: Stashed,
    pub probe: Stashed,
    /// Those of the probe side that make a row wide: the stashed ones, and VARIANTs, which the join holds itself.
    measured: Vec<usize>,
    keeps_unmatched: bool,
    /// Of the join as it was planned.
    pub properties: Arc<PlanProperties>,
}

impl WideRows {
    /// `None` if the join yields no column of a type that `can_be_large`.
    pub fn of(join: &HashJoinExec, can_be_large: impl Fn(&DataType) -> bool, is_staged: bool) -> Option<Self> {
        let (build_schema, probe_schema) = (join.left().schema(), join.right().schema());
        // The network gives each row its own copy of a string that was repeated, and the stash keeps only one.
        let is_sent_text = |column: &DataType| is_staged && !column.is_nested() && can_be_large(column);
        let mut build = columns_of(&build_schema, |column| is_copied(column) || is_sent_text(column));
        let mut measured = columns_of(&probe_schema, &can_be_large);
        let (build_reads, probe_reads) =
            (compared_columns(join, JoinSide::Left), compared_columns(join, JoinSide::Right));
        let yields_pairs = matches!(join.join_type(), J::Inner | J::Left | J::Right | J::Full);
        let yields_probe = !matches!(join.join_type(), J::LeftSemi | J::LeftAnti | J::LeftMark);
        build.retain(|at| yields_pairs && !build_reads.contains(at));
        measured.retain(|at| yields_probe && !probe_reads.contains(at));
        let can_be_stashed = |column: &DataType| is_copied(column) || !column.is_nested();
        let probe = measured.iter().copied().filter(|at| can_be_stashed(probe_schema.field(*at).data_type())).collect();
        (!build.is_empty() || !measured.is_empty()).then(|| Self {
            build: Stashed::new(join.left().properties(), build),
            probe: Stashed::new(join.right().properties(), probe),
            measured,
            keeps_unmatched: matches!(join.join_type(), J::Right | J::Full | J::RightAnti | J::RightMark),
            properties: join.properties().clone(),
        })
    }

    /// Whether the join's filter must call [`note_match`].
    pub fn needs_matches(&self) -> bool {
        !self.measured.is_empty() && !self.keeps_unmatched
    }

    pub fn wrap(self, join: Plan) -> Result<Plan> {
        let this = Arc::new(self);
        let sides = [Strategy::BuildSide(this.clone()), Strategy::ProbeSide(this.clone())];
        let inputs = join.children().into_iter().zip(sides).map(|(input, side)| Bounded::over(input.clone(), side));
        let inputs = inputs.collect();
        Ok(Bounded::over(replace_children_if_necessary(join, inputs)?, Strategy::HashJoin(this, Arc::default())))
    }

    pub fn run_build(self: Arc<Self>, input: BatchStream, context: &TaskContext) -> BatchStream {
        let reservation = MemoryConsumer::new("HashJoinInput").register(context.memory_pool());
        let most_bytes = wide_row_bytes(BatchSize::of(context));
        let mut handles = Vec::new();
        let mut replace = move |rows: RecordBatch| {
            self.build.replace(&rows, most_bytes, |value| {
                let stash = with_held(|held| Ok(held.stash.clone()))?;
                if let Some(handle) = stash.find(&value, &handles) {
                    return Ok(handle);
                }
                reservation.try_grow(array_bytes(&value))?;
                stash.hold(reservation.split(reservation.size()));
                let handle = stash.put(value);
                handles.push(handle);
                Ok(handle)
            })
        };
        input.and_then(move |rows| future::ready(replace(rows))).boxed()
    }

    pub fn run_probe(self: Arc<Self>, input: BatchStream, context: &TaskContext) -> BatchStream {
        let most_bytes = wide_row_bytes(BatchSize::of(context));
        let parts = input.and_then(move |rows| {
            let wide = rows.project(&self.measured).map(|measured| wide_rows(&measured, most_bytes));
            future::ready(wide.map(|wide| stream::iter(set_apart(&rows, wide)).map(Ok)).map_err(Into::into))
        });
        let begin = move |(rows, row_bytes)| with_held(|held| held.begin(&rows, row_bytes, most_bytes));
        parts.try_flatten().and_then(move |part| future::ready(begin(part))).boxed()
    }

    pub fn run_join(
        self: Arc<Self>,
        mut joined: BatchStream,
        stash: Arc<Stash>,
        context: Arc<TaskContext>,
    ) -> BatchStream {
        let (schema, batch_bytes) =
            (self.properties.eq_properties.schema().clone(), BatchSize::of(&context).batch_bytes);
        let (values, row) = Default::default();
        let held = Arc::new(Mutex::new(Held {
            join: self,
            stash: stash.clone(),
            context,
            values,
            size_bytes: 0,
            row,
            has_yielded: false,
        }));
        let watched = stream::poll_fn(move |task| {
            let polled = HELD.sync_scope(held.clone(), || joined.poll_next_unpin(task));
            held.lock().has_yielded |= polled.is_ready();
            polled
        });
        let restore = move |rows| stash.clone().restore(rows, schema.clone(), batch_bytes).map(stream::iter);
        watched.and_then(move |rows| future::ready(restore(rows))).try_flatten().boxed()
    }
}

/// The columns of one side that the keys or the filter read. The join needs their values themselves.
pub(super) fn compared_columns(join: &HashJoinExec, side: JoinSide) -> Vec<usize> {
    let keys = join.on().iter().map(|(left, right)| if side == JoinSide::Left { left } else { right });
    keys.flat_map(collect_columns).map(|column| column.index()).chain(filter_columns(join, side)).collect()
}

pub(super) fn filter_columns(join: &HashJoinExec, side: JoinSide) -> impl Iterator<Item = usize> {
    let read = join.filter().into_iter().flat_map(|filter| filter.column_indices());
    read.filter(move |column| column.side == side).map(|column| column.index)
}

/// For the join's filter to call when a pair has passed it.
pub(super) fn note_match() -> Result<()> {
    with_held(Held::keep_row)
}

fn with_held<T>(update: impl FnOnce(&mut Held) -> Result<T>) -> Result<T> {
    HELD.try_with(|held| update(&mut held.lock())).map_err(Error::internal)?
}

/// The wide probe rows that one partition of the join has collected for its next batch.
struct Held {
    join: Arc<WideRows>,
    stash: Arc<Stash>,
    context: Arc<TaskContext>,
    /// Theirs in the stash, the latest last.
    values: Vec<Handle>,
    size_bytes: usize,
    row: ProbeRow,
    /// The join has yielded a batch since it was given that row.
    has_yielded: bool,
}

/// The one that is being joined. It is all zeros for a batch of narrow rows.
#[derive(Default)]
struct ProbeRow {
    values: Vec<Handle>,
    /// How many of the latest values it has added, and its size without those that were there already.
    new_count: usize,
    new_bytes: usize,
    is_kept: bool,
}

impl Held {
    fn begin(&mut self, rows: &RecordBatch, row_bytes: usize, most_bytes: usize) -> Result<RecordBatch> {
        self.end_row();
        self.row.new_bytes = row_bytes;
        let join = self.join.clone();
        let rows = join.probe.replace(rows, most_bytes, |value| Ok(self.put(value)))?;
        if join.keeps_unmatched {
            self.keep_row()?;
        }
        Ok(rows)
    }

    /// Frees the values that the join can yield no more. It yields in order, so after a batch only the last row's are left.
    fn end_row(&mut self) {
        let (row, stash) = (std::mem::take(&mut self.row), &self.stash);
        if !row.is_kept {
            self.values.drain(self.values.len() - row.new_count..).for_each(|handle| stash.remove(handle));
        }
        if std::mem::take(&mut self.has_yielded) {
            self.values.extract_if(.., |handle| !row.values.contains(handle)).for_each(|handle| stash.remove(handle));
            self.size_bytes = 0;
        }
    }

    fn put(&mut self, value: ArrayRef) -> Handle {
        let handle = match self.stash.find(&value, &self.values) {
            Some(handle) => {
                self.row.new_bytes = self.row.new_bytes.saturating_sub(array_bytes(&value));
                handle
            }
            None => {
                let handle = self.stash.put(value);
                self.row.new_count += 1;
                self.values.push(handle);
                handle
            }
        };
        self.row.values.push(handle);
        handle
    }

    fn keep_row(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.row.is_kept, true) || self.row.new_bytes == 0 {
            return Ok(());
        }
        if self.size_bytes > restart::allowed_bytes(&self.context) {
            return Err(restart::request(&self.context, self.row.new_bytes));
        }
        self.size_bytes += self.row.new_bytes;
        Ok(())
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.values.iter().for_each(|handle| self.stash.remove(*handle));
    }
}
