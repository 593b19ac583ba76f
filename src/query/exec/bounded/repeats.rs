//! Watches the rows that a join or a scalar subquery repeats.
//!
//! One large array, copied for each row of a batch, can take all of a machine's memory. DataFusion's joins count rows and
//! not bytes, so the plan stops when it meets such a value, and runs again with smaller batches.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use boathouse_base::error::Result;
use boathouse_base::memory::{self, BatchSize, is_copied, widest_row_bytes};
use boathouse_datafile::read::BatchStream;
use datafusion::execution::TaskContext;
use futures::{StreamExt, TryStreamExt, future};

use super::Plan;
use super::node::{Bounded, Strategy};
use super::restart::{self, tolerated_bytes};

/// The columns of an input of which one row may fill a batch of the operator above.
#[derive(Clone, Debug)]
pub(super) struct Repeated {
    columns: Vec<usize>,
    /// The most rows that the operator makes at a time.
    step_rows: usize,
}

impl Repeated {
    pub fn watch(input: &Plan, columns: Vec<usize>, step_rows: usize) -> Plan {
        match columns.is_empty() {
            true => input.clone(),
            false => Bounded::over(input.clone(), Strategy::Repeated(Self { columns, step_rows })),
        }
    }

    pub fn run(self, input: BatchStream, context: Arc<TaskContext>) -> BatchStream {
        input.and_then(move |rows| future::ready(self.check(&rows, &context).map(|()| rows))).boxed()
    }

    fn check(&self, rows: &RecordBatch, context: &TaskContext) -> Result<()> {
        let copy_count = self.step_rows.min(BatchSize::of(context).batch_rows);
        match widest_row_bytes(&rows.project(&self.columns)?, restart::allowed_bytes(context) / copy_count) {
            Some(row_bytes) if copy_count > 1 => Err(restart::request(context, row_bytes)),
            _ => Ok(()),
        }
    }
}

pub(super) fn columns_of(schema: &Schema, counts: impl Fn(&DataType) -> bool) -> Vec<usize> {
    (0..schema.fields().len()).filter(|at| counts(schema.field(*at).data_type())).collect()
}

pub(super) fn any_column(schema: &Schema, counts: impl Fn(&DataType) -> bool) -> bool {
    !columns_of(schema, counts).is_empty()
}

/// Whether a value of this type can be of any size.
pub(super) fn is_unbounded(data_type: &DataType) -> bool {
    is_copied(data_type) || memory::has_views(data_type)
}

/// The size above which a batch full of one row is too large.
pub(super) fn wide_row_bytes(batch_size: BatchSize) -> usize {
    tolerated_bytes(batch_size) / batch_size.batch_rows
}

/// The same rows, with each of `wide` alone in a batch beside its size. The other batches have the size 0.
pub(super) fn set_apart(rows: &RecordBatch, wide: Vec<(usize, usize)>) -> Vec<(RecordBatch, usize)> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for (row, size_bytes) in wide {
        parts.extend([(rows.slice(start, row - start), 0), (rows.slice(row, 1), size_bytes)]);
        start = row + 1;
    }
    parts.push((rows.slice(start, rows.num_rows() - start), 0));
    parts.retain(|(part, _)| part.num_rows() > 0);
    parts
}
