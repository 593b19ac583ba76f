//! Short forms of two Arrow calls.

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use boathouse_base::error::Result;
use datafusion::common::ScalarValue;

/// The row count is given, since a batch may have no columns.
pub fn batch_of(schema: &SchemaRef, columns: Vec<ArrayRef>, row_count: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(row_count));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// There must be at least one array.
pub fn concat_arrays(arrays: &[ArrayRef]) -> Result<ArrayRef> {
    Ok(arrow::compute::concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
}

/// Collects values of one type, and keeps only the last few as scalars, which are much larger.
#[derive(Clone, Default)]
pub struct ScalarColumn {
    arrays: Vec<ArrayRef>,
    latest: Vec<ScalarValue>,
}

impl ScalarColumn {
    const BLOCK_ROWS: usize = 8192;

    pub fn push(&mut self, value: ScalarValue) -> Result<()> {
        if self.latest.len() == Self::BLOCK_ROWS {
            self.arrays.push(ScalarValue::iter_to_array(self.latest.drain(..))?);
        }
        self.latest.push(value);
        Ok(())
    }

    /// The value, if there is just one.
    pub fn only(&self) -> Option<&ScalarValue> {
        self.latest.first().filter(|_| self.latest.len() == 1 && self.arrays.is_empty())
    }

    /// The values in order, a few thousand in each array. There must be some.
    pub fn into_blocks(mut self) -> Result<Vec<ArrayRef>> {
        self.arrays.push(ScalarValue::iter_to_array(self.latest)?);
        Ok(self.arrays)
    }
}
