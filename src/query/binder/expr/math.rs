//! Math functions whose results differ from DataFusion's.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use boathouse_base::error::Result;

use super::Routine;
use crate::binder::context::{Binder, Typed};
use crate::binder::kernel::Call;

impl Binder<'_> {
    /// NaN for a negative number, as in Spark. DataFusion's fails the statement.
    pub(super) fn square_root(&self, value: Typed) -> Result<Typed> {
        let data_type = self.other_function("sqrt", vec![value.clone()])?.data_type;
        Ok(self.kernel(Routine::SQUARE_ROOT, data_type.clone()).call([self.coerce(value, &data_type)?]))
    }

    /// DataFusion's keeps an integer's type, so rounding up could overflow and `round(7) / 2` would be 3.
    pub(super) fn round(&self, mut args: Vec<Typed>) -> Result<Typed> {
        if let Some(value) = args.first_mut().filter(|value| value.data_type.is_integer()) {
            let fits_double = !matches!(value.data_type, DataType::Int64 | DataType::UInt64);
            let wider = if fits_double { DataType::Float64 } else { DataType::Decimal128(20, 0) };
            *value = self.coerce(value.clone(), &wider)?;
        }
        self.other_function("round", args)
    }
}

pub(super) fn square_roots(call: &Call<'_>) -> Result<ArrayRef> {
    let values = call.array(0)?;
    Ok(match values.as_primitive_opt::<Float32Type>() {
        Some(floats) => Arc::new(floats.unary::<_, Float32Type>(f32::sqrt)),
        None => Arc::new(values.as_primitive::<Float64Type>().unary::<_, Float64Type>(f64::sqrt)),
    })
}
