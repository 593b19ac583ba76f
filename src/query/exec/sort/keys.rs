//! Sort keys that compare as bytes.

use std::sync::Arc;

use arrow::array::{AsArray, LargeBinaryArray, LargeBinaryBuilder, RecordBatch};
use arrow::datatypes::Schema;
use arrow::row::{RowConverter, SortField};
use boathouse_base::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};

/// What rows are sorted by.
pub struct Keys {
    order: LexOrdering,
    /// `None` if the last column is the key already.
    converter: Option<RowConverter>,
}

impl Keys {
    /// Fails for a type that has no encoding as bytes.
    pub fn new(order: LexOrdering, schema: &Schema) -> Result<Self> {
        let field = |key: &PhysicalSortExpr| Ok(SortField::new_with_options(key.expr.data_type(schema)?, key.options));
        let converter = RowConverter::new(order.iter().map(field).collect::<Result<_>>()?)?;
        Ok(Self { order, converter: Some(converter) })
    }

    /// The last column, a `LargeBinary` without NULLs.
    pub fn last_column(schema: &Schema) -> Self {
        let index = schema.fields().len() - 1;
        let key = PhysicalSortExpr::new_default(Arc::new(Column::new(schema.field(index).name(), index)));
        Self { order: [key].into(), converter: None }
    }

    pub(super) fn of(&self, rows: &RecordBatch) -> Result<LargeBinaryArray> {
        let Some(converter) = &self.converter else {
            return Ok(rows.column(rows.num_columns() - 1).as_binary().clone());
        };
        let columns = self.order.iter().map(|key| Ok(key.evaluate_to_sort_column(rows)?.values));
        let encoded = converter.convert_columns(&columns.collect::<Result<Vec<_>>>()?)?;
        let mut keys = LargeBinaryBuilder::with_capacity(rows.num_rows(), encoded.lengths().sum());
        encoded.iter().for_each(|key| keys.append_value(key));
        Ok(keys.finish())
    }
}

/// A key's first bytes, which settle most comparisons.
pub(super) type Prefix = [u64; 3];

pub(super) fn prefix(key: &[u8]) -> Prefix {
    let mut words = [[0; 8]; 3];
    let length = key.len().min(size_of_val(&words));
    words.as_flattened_mut()[..length].copy_from_slice(&key[..length]);
    words.map(u64::from_be_bytes)
}
