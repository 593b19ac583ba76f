//! Window functions, one window partition at a time.
//!
//! DataFusion's operators reserve nothing. One holds all its input, and the other keeps alive the buffers of every view
//! that has passed. Here the functions see only the columns that they read, and the rows wait in a queue that can spill.

mod copies;
mod frames;
mod function;
mod sliding;
mod value_budget;

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, NullArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::common::utils::{evaluate_partition_ranges, get_row_at_idx};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_plan::windows::BoundedWindowAggExec;
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode};
use futures::{StreamExt, TryStreamExt, stream};

use self::frames::Frames;
pub use self::function::has_filter;
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::{BatchSize, compacted, widest_row_bytes};
use boathouse_datafile::read::BatchStream;

use self::function::{has_growing_values, would_stream_wrongly};
use self::value_budget::ValueBudget;
use super::Plan;
use super::backlog::Backlog;
use super::repeats::{is_unbounded, wide_row_bytes};
use crate::arrays::{batch_of, concat_arrays};
use crate::exec::sort::SpillFolder;
use crate::exec::{ManyWindowsExec, window_functions};

/// This many batches' worth is taken even from a full pool, as for any operator that streams.
const ASSURED_BATCHES: usize = 4;

/// The functions of one operator. Its input is sorted by their partition keys.
pub(super) struct Windows {
    input: Plan,
    schema: SchemaRef,
    functions: Vec<Arc<dyn WindowExpr>>,
    keys: Vec<PhysicalSortExpr>,
    /// Every function can give a row's value before its partition has ended.
    are_streaming: bool,
}

impl Windows {
    pub fn of(node: &dyn ExecutionPlan) -> Option<Self> {
        let original = ManyWindowsExec::original_of(node);
        let (functions, streaming) = (window_functions(original), original.downcast_ref::<BoundedWindowAggExec>());
        if streaming.is_some_and(|node| node.input_order_mode != InputOrderMode::Sorted) {
            return None;
        }
        Some(Self {
            keys: functions.first()?.partition_by().iter().cloned().map(PhysicalSortExpr::new_default).collect(),
            input: Arc::clone(node.children().first()?),
            schema: node.schema(),
            functions: functions.to_vec(),
            are_streaming: streaming.is_some()
                && !functions.iter().any(|function| would_stream_wrongly(function.as_ref())),
        })
    }

    pub fn has_growing_values(&self) -> bool {
        self.functions.iter().any(|function| has_growing_values(function.as_ref()))
    }

    pub fn has_unbounded_values(&self) -> bool {
        self.schema.fields().iter().rev().take(self.functions.len()).any(|result| is_unbounded(result.data_type()))
    }

    pub fn run(self, partition: usize, folder: SpillFolder, context: &Arc<TaskContext>) -> Result<BatchStream> {
        let assured_bytes = ASSURED_BATCHES * BatchSize::of(context).batch_bytes;
        let budget =
            ValueBudget::new(MemoryConsumer::new("a window's values").register(context.memory_pool()), assured_bytes);
        let input = self.input.execute(partition, context.clone())?.err_into().boxed();
        let runner = Runner {
            has_growing_values: self.has_growing_values(),
            wide_row_bytes: (self.are_streaming && self.has_unbounded_values())
                .then(|| wide_row_bytes(BatchSize::of(context))),
            batch_widest_bytes: 0,
            partition_widest_bytes: 0,
            rest: None,
            input: Some(input),
            arguments: self.arguments(),
            backlog: Backlog::new(folder, context),
            key: None,
            results: self.functions.iter().map(|_| Values::default()).collect(),
            frames: Frames::new(self.functions, self.are_streaming, budget)?,
            reservation: MemoryConsumer::new("one window partition").register(context.memory_pool()),
            assured_bytes,
            schema: self.schema,
            keys: self.keys,
        };
        let step = |mut runner: Runner| async { Ok(runner.next().await?.map(|rows| (rows, runner))) };
        Ok(stream::try_unfold(runner, step).boxed())
    }

    /// The input's schema, with the type `Null` for each column that no function reads.
    fn arguments(&self) -> SchemaRef {
        let input = self.input.schema();
        if self.functions.iter().any(|function| has_filter(function.as_ref())) {
            return input;
        }
        let parts = self.functions.iter().map(|function| function.all_expressions());
        let parts = parts.flat_map(|parts| parts.args.into_iter().chain(parts.order_by_exprs));
        let read: Vec<_> = parts.flat_map(|part| collect_columns(&part)).map(|column| column.index()).collect();
        let fields = input.fields().iter().enumerate().map(|(index, field)| match read.contains(&index) {
            true => Field::clone(field),
            false => Field::new(field.name(), DataType::Null, true),
        });
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }
}

struct Runner {
    /// `None` once it has ended.
    input: Option<BatchStream>,
    /// Of the last batch, if only some of its rows were taken in.
    rest: Option<RecordBatch>,
    has_growing_values: bool,
    /// Present if a function can copy one row's value for many rows. A wider row then makes the steps shorter.
    wide_row_bytes: Option<usize>,
    /// Of the wide rows in the last batch, and in the open partition. 0 if there are none.
    batch_widest_bytes: usize,
    partition_widest_bytes: usize,
    schema: SchemaRef,
    arguments: SchemaRef,
    keys: Vec<PhysicalSortExpr>,
    /// Of the partition that is open.
    key: Option<Vec<ScalarValue>>,
    frames: Frames,
    backlog: Backlog,
    /// Each function's values for the oldest rows of the backlog.
    results: Vec<Values>,
    reservation: MemoryReservation,
    assured_bytes: usize,
}

impl Runner {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            let ready = self.results.iter().map(|values| values.row_count).min().unwrap_or(0);
            if let Some(rows) = self.backlog.pop_within(ready).await? {
                let (_, mut columns, row_count) = rows.into_parts();
                for values in &mut self.results {
                    columns.push(values.take(row_count)?);
                }
                return compacted(RecordBatch::try_new(self.schema.clone(), columns)?).map(Some);
            }
            let Some(input) = &mut self.input else {
                return if self.backlog.is_empty() { Ok(None) } else { Err(Error::internal("a window lost rows")) };
            };
            let rows = match self.rest.take() {
                Some(rest) => Some(rest),
                None => input.try_next().await?.map(|rows| self.measured(rows)).transpose()?,
            };
            match rows.map(|rows| self.first_step(rows)) {
                Some(rows) if rows.num_rows() == 0 => {}
                Some(rows) => {
                    self.evaluate(&rows)?;
                    self.backlog.push(rows).await?;
                }
                None => {
                    self.input = None;
                    self.frames.end(&mut self.results)?;
                }
            }
        }
    }

    fn measured(&mut self, rows: RecordBatch) -> Result<RecordBatch> {
        if let Some(most_bytes) = self.wide_row_bytes {
            self.batch_widest_bytes = widest_row_bytes(&self.arguments_of(&rows)?, most_bytes).unwrap_or(0);
            self.partition_widest_bytes = self.partition_widest_bytes.max(self.batch_widest_bytes);
        }
        Ok(rows)
    }

    /// Keeps back the rows whose values would not fit beside those of the first.
    fn first_step(&mut self, rows: RecordBatch) -> RecordBatch {
        let fitting_rows =
            (self.assured_bytes / ASSURED_BATCHES).checked_div(self.partition_widest_bytes).unwrap_or(usize::MAX);
        let mut count = rows.num_rows().min(fitting_rows.max(1));
        if self.has_growing_values {
            self.frames.budget.begin_step(self.results.iter().map(|values| values.size_bytes).sum());
            count = count.min(self.frames.budget.step_rows);
        }
        self.rest = (count < rows.num_rows()).then(|| rows.slice(count, rows.num_rows() - count));
        rows.slice(0, count)
    }

    fn evaluate(&mut self, rows: &RecordBatch) -> Result<()> {
        let keys = self.keys.iter().map(|key| key.evaluate_to_sort_column(rows)).collect::<Result<Vec<_>, _>>()?;
        let ranges = evaluate_partition_ranges(rows.num_rows(), &keys)?;
        let keys: Vec<_> = keys.into_iter().map(|key| key.values).collect();
        let last_key = self.key.replace(get_row_at_idx(&keys, rows.num_rows() - 1)?);
        if last_key != Some(get_row_at_idx(&keys, 0)?) {
            self.frames.end(&mut self.results)?;
        }
        if last_key != self.key {
            self.partition_widest_bytes = self.batch_widest_bytes;
        }
        let arguments = compacted(self.arguments_of(rows)?)?;
        for range in ranges {
            self.frames.extend(arguments.slice(range.start, range.len()));
            if range.end < rows.num_rows() {
                self.frames.end(&mut self.results)?;
            }
        }
        self.frames.advance(&mut self.results)?;
        match self.frames.needed_bytes() {
            size_bytes if size_bytes <= self.assured_bytes => self.reservation.resize(size_bytes),
            size_bytes => self.reservation.try_resize(size_bytes)?,
        }
        Ok(())
    }

    fn arguments_of(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let columns =
            rows.columns().iter().zip(self.arguments.fields()).map(|(column, field)| match field.data_type() {
                DataType::Null => Arc::new(NullArray::new(rows.num_rows())),
                _ => column.clone(),
            });
        batch_of(&self.arguments, columns.collect(), rows.num_rows())
    }
}

/// A queue of one function's values.
#[derive(Default)]
struct Values {
    arrays: VecDeque<ArrayRef>,
    row_count: usize,
    size_bytes: usize,
}

impl Values {
    fn push(&mut self, array: ArrayRef) {
        if !array.is_empty() {
            self.row_count += array.len();
            self.size_bytes += array.get_buffer_memory_size();
            self.arrays.push_back(array);
        }
    }

    /// Takes the oldest values. The queue must hold at least `row_count`.
    fn take(&mut self, mut row_count: usize) -> Result<ArrayRef> {
        self.row_count -= row_count;
        let mut taken = Vec::new();
        while row_count > 0
            && let Some(mut array) = self.arrays.pop_front()
        {
            if array.len() > row_count {
                self.arrays.push_front(array.slice(row_count, array.len() - row_count));
                array = array.slice(0, row_count);
            } else {
                self.size_bytes = self.size_bytes.saturating_sub(array.get_buffer_memory_size());
            }
            row_count -= array.len();
            taken.push(array);
        }
        concat_arrays(&taken)
    }
}
