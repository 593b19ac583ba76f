//! What every map's keys must be.

use std::collections::HashSet;

use arrow::array::{Array, ArrayRef, AsArray, make_array};
use arrow::buffer::OffsetBuffer;
use arrow::row::{RowConverter, SortField};
use arrow::util::display::array_value_to_string;
use boathouse_base::error::{Error, Result};

use crate::floats::with_one_zero;

/// Refuses a NULL key, and one that comes twice in a map.
pub fn check_map_keys(keys: &ArrayRef, offsets: &OffsetBuffer<i32>) -> Result<()> {
    if keys.logical_null_count() > 0 {
        return Err(Error::invalid("a map's key cannot be NULL"));
    }
    let converter = RowConverter::new(vec![SortField::new(keys.data_type().clone())])?;
    let (rows, mut seen) = (converter.convert_columns(&[with_one_zero(keys)?])?, HashSet::new());
    for ends in offsets.windows(2) {
        seen.clear();
        if let Some(again) = (ends[0] as usize..ends[1] as usize).find(|index| !seen.insert(rows.row(*index))) {
            return Err(Error::invalid(format!("a map has the key '{}' twice", array_value_to_string(keys, again)?)));
        }
    }
    Ok(())
}

/// The same for the maps at any depth of `values`.
pub fn check_maps_in(values: &ArrayRef) -> Result<()> {
    if let Some(maps) = values.as_map_opt() {
        check_map_keys(maps.keys(), maps.offsets())?;
    }
    values.to_data().child_data().iter().try_for_each(|child| check_maps_in(&make_array(child.clone())))
}
