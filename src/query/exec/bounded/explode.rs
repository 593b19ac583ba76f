//! Cuts the input of an `explode`, so that a large value beside a long list is not copied for all of its elements at once.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use boathouse_base::error::Result;
use boathouse_base::memory::{BatchSize, is_copied, wide_rows};
use boathouse_datafile::read::BatchStream;
use datafusion::physical_plan::unnest::UnnestExec;
use futures::{StreamExt, TryStreamExt, future, stream};

use super::Plan;
use super::node::{Bounded, Strategy};
use super::repeats::{columns_of, set_apart};
use super::restart::tolerated_bytes;
use crate::binder::elements_of;

#[derive(Clone, Debug)]
pub(super) struct Exploded {
    lists: Vec<usize>,
    /// The columns that are copied for each element.
    repeated: Vec<usize>,
}

impl Exploded {
    pub fn input_of(unnest: &UnnestExec) -> Plan {
        let lists = Vec::from_iter(unnest.list_column_indices().iter().map(|list| list.index_in_input_schema));
        let mut repeated = columns_of(&unnest.input().schema(), is_copied);
        repeated.retain(|column| !lists.contains(column));
        match repeated.is_empty() {
            true => unnest.input().clone(),
            false => Bounded::over(unnest.input().clone(), Strategy::Exploded(Self { lists, repeated })),
        }
    }

    pub fn run(self, input: BatchStream, batch_size: BatchSize) -> BatchStream {
        let this = Arc::new(self);
        input.and_then(move |rows| future::ready(this.clone().cut(&rows, batch_size))).try_flatten().boxed()
    }

    fn cut(self: Arc<Self>, rows: &RecordBatch, batch_size: BatchSize) -> Result<BatchStream> {
        // DataFusion explodes about a batch of elements at a time, but one row in one piece, however long its list.
        let most_copies = self.longest_list(rows).max(batch_size.batch_rows);
        let wide = wide_rows(&rows.project(&self.repeated)?, tolerated_bytes(batch_size) / most_copies);
        let pieces = set_apart(rows, wide).into_iter().flat_map(move |(part, row_bytes)| {
            let (this, step) =
                (self.clone(), (batch_size.batch_bytes / row_bytes.max(1)).clamp(1, batch_size.batch_rows));
            let length = if row_bytes == 0 { 0 } else { self.longest_list(&part) };
            let piece = move |first| if length <= step { Ok(part.clone()) } else { this.piece(&part, first, step) };
            (0..length.max(1)).step_by(step).map(piece)
        });
        Ok(stream::iter(pieces).boxed())
    }

    fn longest_list(&self, rows: &RecordBatch) -> usize {
        let lists = self.lists.iter().filter_map(|at| rows.column(*at).as_list_opt::<i32>());
        lists.flat_map(|list| (0..rows.num_rows()).map(|row| elements_of(list, row).len())).max().unwrap_or(0)
    }

    /// The one row of `rows`, with at most `count` elements of each list.
    fn piece(&self, rows: &RecordBatch, first: usize, count: usize) -> Result<RecordBatch> {
        let mut columns: Vec<ArrayRef> = rows.columns().to_vec();
        for &at in &self.lists {
            let Some(list) = rows.column(at).as_list_opt::<i32>() else { continue };
            let (whole, (field, _, values, nulls)) = (elements_of(list, 0), list.clone().into_parts());
            let skipped = first.min(whole.len());
            let length = count.min(whole.len() - skipped);
            let values = values.slice(whole.start as usize + skipped, length);
            columns[at] = Arc::new(ListArray::try_new(field, OffsetBuffer::from_lengths([length]), values, nulls)?);
        }
        Ok(RecordBatch::try_new(rows.schema(), columns)?)
    }
}
