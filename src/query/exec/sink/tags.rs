//! Two columns that let rows cross a shuffle on their way to a sink: their place in the input, and their group.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, RecordBatch, UInt64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use boathouse_base::error::Result;
use boathouse_datafile::read::BatchStream;
use boathouse_table::TableWriter;
use datafusion::execution::SendableRecordBatchStream;
use futures::{StreamExt, TryStreamExt, stream};

use super::router::{Cursor, group_keys};
use super::{SinkInput, Writing};

/// The action, the file and the position.
const COLUMNS_BEFORE_CHANGED_VALUES: usize = 3;

pub fn tagged_schema(input: &Schema) -> SchemaRef {
    let tags = [Field::new("$place", DataType::UInt64, false), Field::new("$group", DataType::Binary, true)];
    Arc::new(Schema::new([&input.fields()[..], &tags.map(Arc::new)].concat()))
}

/// Takes both tags off a batch.
pub(super) fn take_places(batch: &mut RecordBatch) -> UInt64Array {
    batch.remove_column(batch.num_columns() - 1);
    batch.remove_column(batch.num_columns() - 1).as_primitive().clone()
}

impl Writing {
    /// `partition` counts over all tasks. Without `groups` the group is NULL.
    pub fn tag(&self, input: SendableRecordBatchStream, partition: usize, groups: bool) -> BatchStream {
        let start = (self.clone(), input, Cursor::new(partition), None);
        let tagged = stream::try_unfold(start, move |(writing, mut input, mut cursor, mut writer)| async move {
            let Some(batch) = input.try_next().await? else { return Ok(None) };
            if groups && writer.is_none() {
                writer = Some(writing.writer().await?);
            }
            let places = UInt64Array::from_iter_values((0..batch.num_rows()).map(|_| cursor.advance()));
            let keys = writing.group_keys(writer.as_ref(), &batch).await?;
            let columns = batch.columns().iter().cloned().chain([Arc::new(places) as ArrayRef, Arc::new(keys)]);
            let tagged = RecordBatch::try_new(tagged_schema(&batch.schema()), columns.collect())?;
            Ok(Some((tagged, (writing, input, cursor, writer))))
        });
        tagged.boxed()
    }

    async fn group_keys(&self, writer: Option<&Arc<dyn TableWriter>>, batch: &RecordBatch) -> Result<BinaryArray> {
        let none = || BinaryArray::new_null(batch.num_rows());
        let Some(writer) = writer else { return Ok(none()) };
        let skipped = if self.shape == SinkInput::Rows { 0 } else { COLUMNS_BEFORE_CHANGED_VALUES };
        let mut columns = Vec::new();
        for (field, column) in self.table.definition().fields.iter().zip(batch.columns().iter().skip(skipped)) {
            columns.push((&field.name, cast(column, &field.data_type.to_arrow())?));
        }
        let rows = RecordBatch::try_from_iter(columns)?;
        match group_keys(&writer.route(&rows).await?, None)? {
            Some(keys) => Ok(keys.try_into_binary()?),
            None => Ok(none()),
        }
    }
}
