//! Kernels on lists.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int32Array, ListArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field};
use boathouse_base::error::{Error, Result};

use crate::binder::kernel::Call;

/// DataFusion can keep the row of a NULL list, but not that of an empty one.
pub(super) fn null_if_empty(call: &Call<'_>) -> Result<ArrayRef> {
    let lists = call.array(0)?;
    let is_empty: BooleanArray = lists.as_list::<i32>().offsets().lengths().map(|length| Some(length == 0)).collect();
    Ok(arrow::compute::nullif(&lists, &is_empty)?)
}

/// For each list, the list of its indexes from 0.
pub(super) fn positions(call: &Call<'_>) -> Result<ArrayRef> {
    let lists = call.array(0)?;
    let offsets = lists.as_list::<i32>().offsets();
    let indexes: Int32Array = offsets.lengths().flat_map(|length| (0..).take(length)).collect::<Vec<i32>>().into();
    let field = Arc::new(Field::new_list_field(DataType::Int32, true));
    let offsets = OffsetBuffer::from_lengths(offsets.lengths());
    Ok(Arc::new(ListArray::try_new(field, offsets, Arc::new(indexes), lists.nulls().cloned())?))
}

/// The one element of each list, for a subquery that is used as a value.
pub(super) fn only_value(call: &Call<'_>) -> Result<ArrayRef> {
    let lists = call.array(0)?;
    let lists = lists.as_list::<i32>();
    let place = |(row, ends): (usize, &[i32])| match ends[1] - ends[0] {
        _ if lists.is_null(row) => Ok(None),
        0 => Ok(None),
        1 => Ok(Some(ends[0].unsigned_abs())),
        count => Err(Error::invalid(format!(
            "a subquery used as a value returned {count} rows. Aggregate it, or add LIMIT 1."
        ))),
    };
    let places: UInt32Array = lists.offsets().windows(2).enumerate().map(place).collect::<Result<_>>()?;
    Ok(arrow::compute::take(lists.values(), &places, None)?)
}
