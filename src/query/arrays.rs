//! Short forms of two Arrow calls.

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use boathouse_base::error::Result;

/// The row count is given, since a batch may have no columns.
pub fn batch_of(schema: &SchemaRef, columns: Vec<ArrayRef>, row_count: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(row_count));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// There must be at least one array.
pub fn concat_arrays(arrays: &[ArrayRef]) -> Result<ArrayRef> {
    Ok(arrow::compute::concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
}
