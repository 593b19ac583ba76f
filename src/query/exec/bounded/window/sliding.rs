//! An aggregate over a frame that rows leave.
//!
//! DataFusion's own takes each leaving row back out of one accumulator. It keeps old rows after an empty frame and the
//! old minimum over NULLs, and one infinity or huge number spoils every later sum.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, RecordBatch, new_empty_array};
use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use boathouse_base::interrupt::checkpoint;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Accumulator;
use datafusion::logical_expr::window_state::{WindowAggState, WindowFrameContext};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::window::WindowExpr;

use super::copies::Copies;
use super::value_budget::ValueBudget;

/// A value is there on its own, in its array, and in the batch that it joins.
const VALUE_COPIES: usize = 3;
/// A frame's whole blocks are merged from their states. The rows at its two edges are added one by one.
const BLOCK_ROWS: usize = 64;

/// Whether each value holds all of its frame.
pub(super) fn grows_with_frame(aggregate: &AggregateFunctionExpr) -> bool {
    matches!(aggregate.fun().name(), "array_agg" | "string_agg")
}

/// Its progress through one window partition.
pub(super) struct Sliding {
    pub state: WindowAggState,
    aggregate: AggregateFunctionExpr,
    total: Total,
}

enum Total {
    Retracted(Retracted),
    Merged(Merged),
}

impl Sliding {
    /// For a frame that no row leaves, whose values are to be counted.
    pub fn running(aggregate: AggregateFunctionExpr) -> Result<Self> {
        let total = Total::Retracted(Retracted::new(&aggregate, AggregateFunctionExpr::create_accumulator)?);
        Ok(Self { state: WindowAggState::new(aggregate.field().data_type())?, aggregate, total })
    }

    pub fn new(aggregate: AggregateFunctionExpr) -> Result<Self> {
        let result = aggregate.field();
        let is_fixed = |part: &DataType| part.is_primitive() || *part == DataType::Boolean;
        let has_small_state = aggregate.state_fields()?.iter().all(|field| is_fixed(field.data_type()));
        let total = match Retracted::new(&aggregate, AggregateFunctionExpr::create_sliding_accumulator) {
            Ok(total) if !(has_small_state && result.data_type().is_floating()) => Total::Retracted(total),
            Err(_) if !has_small_state => {
                let (name, distinct) =
                    (aggregate.fun().name(), if aggregate.is_distinct() { "(DISTINCT)" } else { "" });
                return Err(Error::unsupported(format!(
                    "{name}{distinct} is not supported over a frame that starts after UNBOUNDED PRECEDING"
                )));
            }
            _ => Total::Merged(Merged::default()),
        };
        Ok(Self { state: WindowAggState::new(result.data_type())?, aggregate, total })
    }

    /// Starts the next partition.
    pub fn reset(&mut self) -> Result<()> {
        self.state = WindowAggState::new(self.state.out_col.data_type())?;
        match &mut self.total {
            Total::Retracted(total) => (total.accumulator, total.value_count) = ((total.start)(&self.aggregate)?, 0),
            Total::Merged(total) => *total = Merged::default(),
        }
        Ok(())
    }

    /// The values that no later row can change, from the first that has not been given.
    pub fn evaluate(
        &mut self,
        function: &dyn WindowExpr,
        rows: &RecordBatch,
        is_end: bool,
        budget: &mut ValueBudget,
        copies: Option<&Copies>,
    ) -> Result<ArrayRef> {
        let grows = grows_with_frame(&self.aggregate);
        let state = &mut self.state;
        let input = Input { columns: function.evaluate_args(rows)?, offset: state.offset_pruned_rows };
        let keys: Vec<_> = function.order_by_columns(rows)?.into_iter().map(|key| key.values).collect();
        let frames = state.window_frame_ctx.get_or_insert_with(|| {
            let directions = function.order_by().iter().map(|key| key.options).collect();
            WindowFrameContext::new(function.get_window_frame().clone(), directions)
        });
        let mut values: Vec<ScalarValue> = Vec::new();
        for row in state.last_calculated_index..rows.num_rows() {
            checkpoint()?;
            let frame = frames.calculate_range(&keys, &state.window_frame_range, rows.num_rows(), row)?;
            if frame.end == rows.num_rows() && !is_end {
                break;
            }
            let before = std::mem::replace(&mut state.window_frame_range, frame.clone());
            let value = match (values.last().filter(|_| before == frame), &mut self.total) {
                (Some(same), _) => same.clone(),
                (None, Total::Retracted(total)) => total.slide(&input, input.place(before), input.place(frame))?,
                (None, Total::Merged(total)) => total.slide(&self.aggregate, &input, input.place(frame))?,
            };
            if grows {
                budget.take(VALUE_COPIES * value.size())?;
            }
            copies.map_or(Ok(()), |copies| copies.add(&value))?;
            values.push(value);
        }
        state.last_calculated_index += values.len();
        if values.is_empty() {
            return Ok(new_empty_array(self.aggregate.field().data_type()));
        }
        Ok(ScalarValue::iter_to_array(values)?)
    }
}

/// The arguments of the rows that are still held. Ranges count from the start of the partition.
struct Input {
    columns: Vec<ArrayRef>,
    offset: usize,
}

impl Input {
    fn place(&self, held: Range<usize>) -> Range<usize> {
        held.start + self.offset..held.end.max(held.start) + self.offset
    }

    fn rows(&self, range: Range<usize>) -> Option<Vec<ArrayRef>> {
        let slice = |column: &ArrayRef| column.slice(range.start - self.offset, range.len());
        (!range.is_empty()).then(|| self.columns.iter().map(slice).collect())
    }

    fn add(&self, range: Range<usize>, accumulator: &mut dyn Accumulator) -> Result<()> {
        Ok(self.rows(range).map_or(Ok(()), |rows| accumulator.update_batch(&rows))?)
    }
}

type Start = fn(&AggregateFunctionExpr) -> datafusion::common::Result<Box<dyn Accumulator>>;

/// For an aggregate that can take a row back exactly, or never has to.
struct Retracted {
    start: Start,
    accumulator: Box<dyn Accumulator>,
    value_count: usize,
    keeps_nulls: bool,
    when_empty: ScalarValue,
}

impl Retracted {
    fn new(aggregate: &AggregateFunctionExpr, start: Start) -> Result<Self> {
        Ok(Self {
            start,
            accumulator: start(aggregate)?,
            value_count: 0,
            keeps_nulls: aggregate.fun().name() == "array_agg",
            when_empty: aggregate.create_accumulator()?.evaluate()?,
        })
    }

    fn slide(&mut self, input: &Input, before: Range<usize>, frame: Range<usize>) -> Result<ScalarValue> {
        if let Some(leaving) = input.rows(before.start..frame.start.min(before.end)) {
            self.accumulator.retract_batch(&leaving)?;
            self.value_count -= self.values_in(&leaving);
        }
        if let Some(coming) = input.rows(before.end.max(frame.start)..frame.end) {
            self.accumulator.update_batch(&coming)?;
            self.value_count += self.values_in(&coming);
        }
        Ok(if self.value_count == 0 { self.when_empty.clone() } else { self.accumulator.evaluate()? })
    }

    fn values_in(&self, rows: &[ArrayRef]) -> usize {
        rows.first().map_or(0, |first| first.len() - if self.keeps_nulls { 0 } else { first.logical_null_count() })
    }
}

/// An accumulator's state, as one row.
type PartialState = Vec<ArrayRef>;

/// A queue of blocks made of two stacks, so a row costs the same however long its frame is.
#[derive(Default)]
struct Merged {
    /// Entry `i` covers the `i + 1` blocks before `middle`.
    front: Vec<PartialState>,
    middle: usize,
    /// From `middle` to `end`.
    back: Option<PartialState>,
    end: usize,
}

impl Merged {
    fn slide(&mut self, aggregate: &AggregateFunctionExpr, input: &Input, frame: Range<usize>) -> Result<ScalarValue> {
        let mut total = aggregate.create_accumulator()?;
        let blocks = frame.start.next_multiple_of(BLOCK_ROWS)..frame.end / BLOCK_ROWS * BLOCK_ROWS;
        if blocks.is_empty() {
            input.add(frame, total.as_mut())?;
            return Ok(total.evaluate()?);
        }
        let extended = |state: Option<&PartialState>, range| {
            let mut accumulator = aggregate.create_accumulator()?;
            state.map_or(Ok(()), |state| accumulator.merge_batch(state))?;
            input.add(range, accumulator.as_mut())?;
            accumulator.state()?.iter().map(|part| Ok(part.to_array()?)).collect::<Result<PartialState>>()
        };
        if blocks.start >= self.middle {
            *self = Self { middle: blocks.end, end: blocks.end, ..Self::default() };
            for start in blocks.clone().step_by(BLOCK_ROWS).rev() {
                self.front.push(extended(self.front.last(), start..start + BLOCK_ROWS)?);
            }
        }
        self.front.truncate((self.middle - blocks.start) / BLOCK_ROWS);
        if self.end < blocks.end {
            self.back = Some(extended(self.back.as_ref(), self.end..blocks.end)?);
            self.end = blocks.end;
        }
        self.front.last().into_iter().chain(&self.back).try_for_each(|state| total.merge_batch(state))?;
        input.add(frame.start..blocks.start, total.as_mut())?;
        input.add(blocks.end..frame.end, total.as_mut())?;
        Ok(total.evaluate()?)
    }
}
