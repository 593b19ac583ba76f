//! A file's rows, made without opening it, where only its partition values are wanted.

use std::ops::Range;

use arrow::array::{RecordBatch, RecordBatchOptions};
use boathouse_base::error::Result;
use boathouse_base::memory::BatchSize;
use boathouse_base::schema::{Field, arrow_schema};
use datafusion_common::ScalarValue;

use super::Rows;
use super::convert::{Source, assemble};

/// `None` if one of `fields` is not among the `constants`, which go by field id.
pub fn constant_rows(
    fields: &[Field],
    constants: &[(i32, ScalarValue)],
    positions: Range<u64>,
    batch_size: BatchSize,
) -> Option<impl Iterator<Item = Result<Rows>> + use<>> {
    let (mut sources, mut row_bytes) = (Vec::new(), 0);
    for field in fields {
        let (_, value) = constants.iter().find(|(id, _)| *id == field.id)?;
        // A writer may put both zeros, or several NaNs, into one partition.
        if value.data_type().is_floating() {
            return None;
        }
        row_bytes += value.size() - size_of::<ScalarValue>();
        sources.push(Source::Constant((!value.is_null()).then(|| value.clone())));
    }
    let (schema, batch_rows, end) = (arrow_schema(fields), batch_size.rows_of(row_bytes), positions.end);
    Some(positions.step_by(batch_rows).map(move |start| {
        let positions = start..end.min(start + batch_rows as u64);
        let length = (positions.end - start) as usize;
        let columns = assemble(&sources, schema.fields(), &[], length)?;
        let options = RecordBatchOptions::new().with_row_count(Some(length));
        let batch = RecordBatch::try_new_with_options(schema.clone(), columns, &options)?;
        Ok(Rows { batch, positions: vec![positions] })
    }))
}
