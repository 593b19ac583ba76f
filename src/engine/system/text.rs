//! Results whose columns are all text.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use boathouse_base::error::Result;

pub(crate) type Row = Vec<Option<String>>;

pub(crate) fn text_schema(names: &[&str]) -> SchemaRef {
    Arc::new(Schema::new(names.iter().map(|name| Field::new(*name, DataType::Utf8, true)).collect::<Fields>()))
}

pub(crate) fn text_rows(schema: SchemaRef, rows: impl IntoIterator<Item = Row>) -> Result<RecordBatch> {
    let rows: Vec<_> = rows.into_iter().collect();
    let column =
        |index: usize| Arc::new(rows.iter().map(|row| row[index].as_deref()).collect::<StringArray>()) as ArrayRef;
    Ok(RecordBatch::try_new(schema.clone(), (0..schema.fields().len()).map(column).collect())?)
}
