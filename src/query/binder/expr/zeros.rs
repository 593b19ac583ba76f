//! Makes 0 and -0 one value wherever floats are told apart by their bits.
//!
//! DataFusion does that itself for a FLOAT or a DOUBLE in a comparison, a join or a grouping. It does not inside arrays and
//! structs, nor in sort keys, windows, DISTINCT aggregates and lookups.

use arrow::array::{Array, ArrayRef, make_array};
use arrow::datatypes::DataType;
use boathouse_base::error::Result;
use datafusion::common::DFSchema;
use datafusion::common::utils::normalize_float_zero;
use datafusion::logical_expr::SortExpr;

use super::Routine;
use crate::binder::context::{Binder, Typed};

impl Binder<'_> {
    /// `value` with 0 in place of each -0, at any depth.
    pub fn positive_zeros(&self, value: Typed) -> Typed {
        if !has_floats(&value.data_type) {
            return value;
        }
        self.kernel(Routine::POSITIVE_ZEROS, value.data_type.clone()).call([value])
    }

    /// Leaves a plain float as it is, so that a filter on it can still prune.
    pub(super) fn nested_positive_zeros(&self, value: Typed) -> Typed {
        if value.data_type.is_nested() { self.positive_zeros(value) } else { value }
    }

    /// Makes the two zeros tie in each of `keys`.
    pub fn tie_zeros(&self, keys: &mut [SortExpr], schema: &DFSchema) -> Result<()> {
        keys.iter_mut().try_for_each(|key| {
            key.expr = self.positive_zeros(Typed::of(std::mem::take(&mut key.expr), schema)?).expr;
            Ok(())
        })
    }
}

fn has_floats(data_type: &DataType) -> bool {
    match data_type {
        DataType::Struct(fields) => fields.iter().any(|field| has_floats(field.data_type())),
        DataType::List(field) | DataType::Map(field, _) => has_floats(field.data_type()),
        other => other.is_floating(),
    }
}

pub(super) fn made_positive(array: &ArrayRef) -> Result<ArrayRef> {
    if !array.data_type().is_nested() || !has_floats(array.data_type()) {
        return Ok(normalize_float_zero(array));
    }
    let data = array.to_data();
    let children = data.child_data().iter().map(|child| Ok(made_positive(&make_array(child.clone()))?.to_data()));
    let children = children.collect::<Result<_>>()?;
    Ok(make_array(data.into_builder().child_data(children).build()?))
}
