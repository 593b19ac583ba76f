//! The rows of the open window partition that its functions still need.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use boathouse_base::error::Result;
use boathouse_base::interrupt::checkpoint;
use boathouse_base::memory::{Footprint, compacted};
use datafusion::physical_expr::window::WindowExpr;

use super::Values;
use super::function::Function;
use super::value_budget::ValueBudget;

pub(super) struct Frames {
    functions: Vec<Function>,
    are_streaming: bool,
    rows: Vec<RecordBatch>,
    row_count: usize,
    /// Of the rows that have been held past the end of their batch.
    footprint: Footprint,
    pub budget: ValueBudget,
}

impl Frames {
    pub fn new(functions: Vec<Arc<dyn WindowExpr>>, are_streaming: bool, budget: ValueBudget) -> Result<Self> {
        let functions = functions.into_iter().map(|expr| Function::new(expr, are_streaming)).collect::<Result<_>>()?;
        Ok(Self { functions, are_streaming, rows: Vec::new(), row_count: 0, footprint: Footprint::default(), budget })
    }

    pub fn extend(&mut self, rows: RecordBatch) {
        self.row_count += rows.num_rows();
        self.rows.push(rows);
    }

    /// With the copy that joins them, and a number for each function's result.
    pub fn needed_bytes(&self) -> usize {
        2 * self.footprint.size_bytes + self.row_count * self.functions.len() * size_of::<u64>()
    }

    /// At the end of a batch: yields the values that no later row can change, and forgets the rows that no frame reaches.
    pub fn advance(&mut self, results: &mut [Values]) -> Result<()> {
        if self.are_streaming {
            let rows = self.evaluate(false, results)?;
            let mut states: Vec<_> = self.functions.iter_mut().filter_map(Function::state).collect();
            let passed = states.iter().map(|state| state.window_frame_range.start.min(state.last_calculated_index));
            let passed = passed.min().unwrap_or(0);
            states.iter_mut().for_each(|state| state.prune_state(passed));
            self.extend(compacted(rows.slice(passed, rows.num_rows() - passed))?);
        }
        self.rows.last().into_iter().for_each(|rows| self.footprint.add(rows));
        Ok(())
    }

    /// Yields the partition's remaining values. The next rows start a new one.
    pub fn end(&mut self, results: &mut [Values]) -> Result<()> {
        if !self.rows.is_empty() {
            self.evaluate(true, results)?;
            self.functions.iter_mut().try_for_each(Function::reset)?;
        }
        Ok(())
    }

    /// Evaluates the functions on the held rows, and takes those out. At least one batch must be held.
    fn evaluate(&mut self, is_end: bool, results: &mut [Values]) -> Result<RecordBatch> {
        let rows = match std::mem::take(&mut self.rows).as_slice() {
            [only] => only.clone(),
            several => concat_batches(several[0].schema_ref(), several)?,
        };
        (self.row_count, self.footprint) = (0, Footprint::default());
        for (function, values) in self.functions.iter_mut().zip(results) {
            checkpoint()?;
            values.push(function.evaluate(&rows, is_end, &mut self.budget)?);
        }
        Ok(rows)
    }
}
