//! The rows of the open window partition that its functions still need.

use std::sync::Arc;

use arrow::array::{RecordBatch, new_empty_array};
use arrow::compute::concat_batches;
use datafusion::logical_expr::window_state::PartitionBatchState;
use datafusion::physical_expr::window::{PartitionBatches, PartitionKey, PartitionWindowAggStates, WindowExpr};

use super::Values;
use crate::error::Result;
use crate::memory::{Footprint, compacted};

pub(super) struct Frames {
    functions: Vec<Arc<dyn WindowExpr>>,
    /// Each function's progress, if they stream. DataFusion keeps it by partition key, and here there is one key.
    progress: Option<Vec<PartitionWindowAggStates>>,
    rows: Vec<RecordBatch>,
    row_count: usize,
    /// Of the rows that have been held past the end of their batch.
    footprint: Footprint,
}

impl Frames {
    pub fn new(functions: Vec<Arc<dyn WindowExpr>>, are_streaming: bool) -> Self {
        let progress = are_streaming.then(|| functions.iter().map(|_| PartitionWindowAggStates::new()).collect());
        Self { functions, progress, rows: Vec::new(), row_count: 0, footprint: Footprint::default() }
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
        if self.progress.is_some() {
            let rows = self.evaluate(false, results)?;
            let states = || self.progress.iter().flatten().flat_map(|states| states.values());
            let passed = states().map(|of| of.state.window_frame_range.start.min(of.state.last_calculated_index));
            let passed = passed.min().unwrap_or(0);
            let states = self.progress.iter_mut().flatten().flat_map(|states| states.values_mut());
            states.for_each(|of| of.state.prune_state(passed));
            self.extend(compacted(rows.slice(passed, rows.num_rows() - passed))?);
        }
        self.rows.last().into_iter().for_each(|rows| self.footprint.add(rows));
        Ok(())
    }

    /// Yields the partition's remaining values. The next rows start a new one.
    pub fn end(&mut self, results: &mut [Values]) -> Result<()> {
        if !self.rows.is_empty() {
            self.evaluate(true, results)?;
            self.progress.iter_mut().flatten().for_each(PartitionWindowAggStates::clear);
        }
        Ok(())
    }

    /// Takes the rows, of which there must be a batch.
    fn evaluate(&mut self, is_end: bool, results: &mut [Values]) -> Result<RecordBatch> {
        let rows = match std::mem::take(&mut self.rows).as_slice() {
            [only] => only.clone(),
            several => concat_batches(several[0].schema_ref(), several)?,
        };
        (self.row_count, self.footprint) = (0, Footprint::default());
        let Some(progress) = &mut self.progress else {
            for (function, values) in self.functions.iter().zip(results) {
                values.push(function.evaluate(&rows)?);
            }
            return Ok(rows);
        };
        let partition = PartitionBatchState { is_end, ..PartitionBatchState::new_with_batch(rows.clone()) };
        let partitions = PartitionBatches::from_iter([(PartitionKey::new(), partition)]);
        for ((function, states), values) in self.functions.iter().zip(progress).zip(results) {
            function.evaluate_stateful(&partitions, states)?;
            for of in states.values_mut() {
                let empty = new_empty_array(of.state.out_col.data_type());
                values.push(std::mem::replace(&mut of.state.out_col, empty));
            }
        }
        Ok(rows)
    }
}
