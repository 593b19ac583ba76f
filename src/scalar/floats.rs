//! The floats that SQL takes for one value, though their bits differ: the two zeros, and all NaNs.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, make_array};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Float32Type, Float64Type};
use boathouse_base::error::Result;

pub fn has_floats(data_type: &DataType) -> bool {
    match data_type {
        DataType::Struct(fields) => fields.iter().any(|field| has_floats(field.data_type())),
        DataType::List(field) | DataType::Map(field, _) => has_floats(field.data_type()),
        other => other.is_floating(),
    }
}

/// `array` with one NaN in place of all others, at any depth.
///
/// Arrow compares floats by their bits, so the NaN that x86 computes for `0e0 / 0` would sort below all numbers.
pub fn with_one_nan(array: &ArrayRef) -> Result<ArrayRef> {
    let changed = change_floats(array, &|leaf| match leaf.data_type() {
        DataType::Float32 => {
            replace::<Float32Type>(leaf, f32::NAN, |x| x.is_nan() & (x.to_bits() != f32::NAN.to_bits()))
        }
        _ => replace::<Float64Type>(leaf, f64::NAN, |x| x.is_nan() & (x.to_bits() != f64::NAN.to_bits())),
    })?;
    Ok(changed.unwrap_or_else(|| array.clone()))
}

/// `array` with 0 in place of each -0, at any depth.
pub fn with_one_zero(array: &ArrayRef) -> Result<ArrayRef> {
    let changed = change_floats(array, &|leaf| match leaf.data_type() {
        DataType::Float32 => replace::<Float32Type>(leaf, 0.0, |x| x.to_bits() == (-0.0_f32).to_bits()),
        _ => replace::<Float64Type>(leaf, 0.0, |x| x.to_bits() == (-0.0_f64).to_bits()),
    })?;
    Ok(changed.unwrap_or_else(|| array.clone()))
}

/// `None` if nothing changes, which is the usual case.
fn change_floats(array: &ArrayRef, change: &dyn Fn(&ArrayRef) -> Option<ArrayRef>) -> Result<Option<ArrayRef>> {
    if !has_floats(array.data_type()) {
        return Ok(None);
    }
    if !array.data_type().is_nested() {
        return Ok(change(array));
    }
    let data = array.to_data();
    let (mut children, mut has_changed) = (data.child_data().to_vec(), false);
    for child in &mut children {
        if let Some(changed) = change_floats(&make_array(child.clone()), change)? {
            (*child, has_changed) = (changed.to_data(), true);
        }
    }
    Ok(has_changed.then(|| data.into_builder().child_data(children).build()).transpose()?.map(make_array))
}

fn replace<T: ArrowPrimitiveType>(
    array: &ArrayRef,
    replacement: T::Native,
    is_replaced: impl Fn(T::Native) -> bool,
) -> Option<ArrayRef> {
    let floats = array.as_primitive_opt::<T>()?;
    // Without an early exit the loop is vectorized.
    let has_any = floats.values().iter().fold(false, |found, value| found | is_replaced(*value));
    has_any.then(|| Arc::new(floats.unary::<_, T>(|value| if is_replaced(value) { replacement } else { value })) as _)
}
