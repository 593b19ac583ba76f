//! One window function, and how far it has come in the open partition.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_empty_array};
use boathouse_base::error::{Error, Result};
use boathouse_base::interrupt::checkpoint;
use datafusion::logical_expr::window_state::{PartitionBatchState, WindowAggState};
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::window::{
    PartitionBatches, PartitionKey, PartitionWindowAggStates, PlainAggregateWindowExpr, SlidingAggregateWindowExpr,
    WindowEvalContext, WindowExpr,
};

use super::copies::{Copies, copies_values};
use super::sliding::{Sliding, grows_with_frame};
use super::value_budget::ValueBudget;

pub(super) struct Function {
    expr: Arc<dyn WindowExpr>,
    evaluation: Evaluation,
    /// Present if its values can be large.
    copies: Option<Copies>,
}

enum Evaluation {
    /// It is given a partition only when that has ended.
    Whole,
    /// DataFusion keeps its progress by partition key, and here there is one key.
    Streaming(PartitionWindowAggStates),
    Sliding(Box<Sliding>),
}

impl Function {
    pub fn new(expr: Arc<dyn WindowExpr>, is_streaming: bool) -> Result<Self> {
        checkpoint()?;
        let copies = (copies_values(expr.as_ref()) && !has_growing_values(expr.as_ref())).then(Copies::default);
        let expr = copies.as_ref().map_or(expr.clone(), |copies| copies.counting(expr));
        let evaluation = match expr.as_any().downcast_ref::<SlidingAggregateWindowExpr>() {
            Some(sliding) if !has_filter(sliding) => {
                Evaluation::Sliding(Box::new(Sliding::new(sliding.get_aggregate_expr().clone())?))
            }
            Some(_) if can_fall_between_rows(expr.get_window_frame()) => {
                return Err(Error::unsupported(
                    "array_agg with a FILTER is not supported over a RANGE frame that leaves out the current row. Use \
                     collect_list(CASE WHEN … END).",
                ));
            }
            None if let Some(running) = expr.as_any().downcast_ref::<PlainAggregateWindowExpr>()
                && (copies.is_some() || grows_with_frame(running.get_aggregate_expr()))
                && !has_filter(running) =>
            {
                Evaluation::Sliding(Box::new(Sliding::running(running.get_aggregate_expr().clone())?))
            }
            _ if is_streaming => Evaluation::Streaming(PartitionWindowAggStates::default()),
            _ => Evaluation::Whole,
        };
        Ok(Self { expr, evaluation, copies })
    }

    /// `rows` are all that are held. Yields the values that are new.
    pub fn evaluate(&mut self, rows: &RecordBatch, is_end: bool, budget: &mut ValueBudget) -> Result<ArrayRef> {
        self.copies.iter().for_each(Copies::begin_step);
        match &mut self.evaluation {
            Evaluation::Whole => Ok(self.expr.evaluate(rows)?),
            Evaluation::Streaming(states) => {
                let partition = PartitionBatchState { is_end, ..PartitionBatchState::new_with_batch(rows.clone()) };
                let partitions = PartitionBatches::from_iter([(PartitionKey::new(), partition)]);
                self.expr.evaluate_stateful(&partitions, states, &WindowEvalContext::default())?;
                let state = self.state().ok_or_else(|| Error::internal("a window function kept no state"))?;
                let empty = new_empty_array(state.out_col.data_type());
                Ok(std::mem::replace(&mut state.out_col, empty))
            }
            Evaluation::Sliding(sliding) => {
                sliding.evaluate(self.expr.as_ref(), rows, is_end, budget, self.copies.as_ref())
            }
        }
    }

    pub fn state(&mut self) -> Option<&mut WindowAggState> {
        match &mut self.evaluation {
            Evaluation::Whole => None,
            Evaluation::Streaming(states) => states.values_mut().next().map(|of| &mut of.state),
            Evaluation::Sliding(sliding) => Some(&mut sliding.state),
        }
    }

    /// Starts the next partition.
    pub fn reset(&mut self) -> Result<()> {
        match &mut self.evaluation {
            Evaluation::Whole => {}
            Evaluation::Streaming(states) => states.clear(),
            Evaluation::Sliding(sliding) => sliding.reset()?,
        }
        Ok(())
    }
}

fn aggregate_of(function: &dyn WindowExpr) -> Option<&AggregateFunctionExpr> {
    let function = function.as_any();
    let running = function.downcast_ref().map(PlainAggregateWindowExpr::get_aggregate_expr);
    running.or(function.downcast_ref().map(SlidingAggregateWindowExpr::get_aggregate_expr))
}

pub(super) fn has_growing_values(function: &dyn WindowExpr) -> bool {
    aggregate_of(function).is_some_and(grows_with_frame)
}

/// DataFusion takes a RANGE frame that ends before the row to hold no later one. With a NULL key it holds all its peers.
pub(super) fn would_stream_wrongly(function: &dyn WindowExpr) -> bool {
    let frame = function.get_window_frame();
    frame.units == WindowFrameUnits::Range
        && matches!(frame.end_bound, WindowFrameBound::Preceding(_))
        && !function.as_any().is::<SlidingAggregateWindowExpr>()
}

fn can_fall_between_rows(frame: &WindowFrame) -> bool {
    let is_aside = matches!(frame.start_bound, WindowFrameBound::Following(_))
        || matches!(frame.end_bound, WindowFrameBound::Preceding(_));
    frame.units == WindowFrameUnits::Range && is_aside && !frame.end_bound.is_unbounded()
}

/// DataFusion shows an aggregate's FILTER in no other way, and its columns not at all. Only `array_agg` still has one.
pub fn has_filter(function: &dyn WindowExpr) -> bool {
    aggregate_of(function).is_some_and(|call| call.fun().name() == "array_agg")
        && !format!("{function:?}").ends_with("filter: None }")
}
