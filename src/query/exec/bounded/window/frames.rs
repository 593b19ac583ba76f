//! The rows of the open window partition that its functions still need.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use boathouse_base::error::Result;
use boathouse_base::interrupt::checkpoint;
use boathouse_base::memory::{Footprint, compacted, expanded_bytes};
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
    /// Present if an argument is computed. That makes a value for each row, also where the rows share a view's bytes.
    expanded_bytes: Option<usize>,
    pub budget: ValueBudget,
}

impl Frames {
    pub fn new(functions: Vec<Arc<dyn WindowExpr>>, are_streaming: bool, budget: ValueBudget) -> Result<Self> {
        let mut arguments = functions.iter().flat_map(|function| function.expressions());
        let expanded_bytes = arguments.any(|it| !it.children().is_empty()).then_some(0);
        let functions = functions.into_iter().map(|expr| Function::new(expr, are_streaming)).collect::<Result<_>>()?;
        let (rows, footprint) = Default::default();
        Ok(Self { functions, are_streaming, rows, row_count: 0, footprint, expanded_bytes, budget })
    }

    pub fn extend(&mut self, rows: RecordBatch) {
        self.row_count += rows.num_rows();
        self.rows.push(rows);
    }

    /// With the copy that joins them, and a number for each function's result.
    pub fn needed_bytes(&self) -> usize {
        2 * self.footprint.size_bytes.max(self.expanded_bytes.unwrap_or(0))
            + self.row_count * self.functions.len() * size_of::<u64>()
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
        if let Some(rows) = self.rows.last() {
            self.footprint.add(rows);
            self.expanded_bytes = self.expanded_bytes.map(|held_bytes| held_bytes + expanded_bytes(rows));
        }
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
        (self.row_count, self.footprint, self.expanded_bytes) =
            (0, Footprint::default(), self.expanded_bytes.and(Some(0)));
        for (function, values) in self.functions.iter_mut().zip(results) {
            checkpoint()?;
            values.push(function.evaluate(&rows, is_end, &mut self.budget)?);
        }
        Ok(rows)
    }
}
