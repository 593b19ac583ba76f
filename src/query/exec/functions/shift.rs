//! `lead` and `lag` with IGNORE NULLS, or with an offset or a default that differs from row to row.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::interleave;
use arrow::datatypes::{Field, FieldRef, Int64Type};
use boathouse_base::memory::{is_copied, wide_rows};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{PartitionEvaluator, Signature, Volatility, WindowUDF, WindowUDFImpl};
use foldhash::HashMap;

use crate::binder::check_size;

/// Finding every smaller value would take longer than copying it.
const MIN_COUNTED_BYTES: usize = 16 << 10;

/// Both take a value, how many rows to look ahead, and a default. The name carries the flag to a worker.
pub const SHIFT: &str = "shift";
pub const SHIFT_IGNORING_NULLS: &str = "shift_ignoring_nulls";

pub fn function(ignores_nulls: bool) -> Arc<WindowUDF> {
    Arc::new(Shift { ignores_nulls, signature: Signature::any(3, Volatility::Immutable) }.into())
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Shift {
    ignores_nulls: bool,
    signature: Signature,
}

impl WindowUDFImpl for Shift {
    fn name(&self) -> &str {
        if self.ignores_nulls { SHIFT_IGNORING_NULLS } else { SHIFT }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn field(&self, arguments: WindowUDFFieldArgs) -> Result<FieldRef> {
        let Some(value) = arguments.get_input_field(0) else { return internal_err!("{SHIFT} lacks its value") };
        Ok(Field::new(arguments.name(), value.data_type().clone(), true).into())
    }

    fn partition_evaluator(&self, _: PartitionEvaluatorArgs) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(self.clone()))
    }
}

impl PartitionEvaluator for Shift {
    fn evaluate_all(&mut self, arguments: &[ArrayRef], row_count: usize) -> Result<ArrayRef> {
        let [values, offsets, defaults] = arguments else { return internal_err!("{SHIFT} takes three arguments") };
        let nulls = values.logical_nulls().filter(|_| self.ignores_nulls);
        let counted: Vec<usize> =
            (0..row_count).filter(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row))).collect();
        let source = |(row, offset): (usize, Option<i64>)| {
            let Some(offset) = offset else { return (2, 0) };
            let distance = usize::try_from(offset.unsigned_abs()).unwrap_or(usize::MAX);
            let place = match offset {
                0 => return (0, row),
                1.. => counted.partition_point(|other| *other <= row).checked_add(distance - 1),
                _ => counted.partition_point(|other| *other < row).checked_sub(distance),
            };
            place.and_then(|place| counted.get(place)).map_or((1, row), |other| (0, *other))
        };
        let sources: Vec<_> = offsets.as_primitive::<Int64Type>().iter().enumerate().map(source).collect();
        if is_copied(values.data_type()) {
            // Many rows can take the same value, and each gets a copy.
            let column = RecordBatch::try_from_iter([("value", values.clone())])?;
            let sizes = HashMap::from_iter(wide_rows(&column, MIN_COUNTED_BYTES));
            let copied = sources.iter().filter(|(source, _)| *source == 0).filter_map(|(_, row)| sizes.get(row));
            check_size("a window function", copied.sum::<usize>() as i128)?;
        }
        Ok(interleave(&[values, defaults, &arrow::array::new_null_array(values.data_type(), 1)], &sources)?)
    }
}
