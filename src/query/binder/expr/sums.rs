//! SUM and AVG without wrapping around: values are added in a type twice as wide, and only the result has to fit.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, DecimalType, Int64Type, i256};
use boathouse_base::error::{Error, Result};

use super::Routine;
use super::arithmetic::overflow;
use crate::binder::context::{Binder, Typed};
use crate::binder::kernel::Call;
use crate::binder::types::type_name;

/// It takes over ten billion values of this many digits, all near the greatest, to fill 128 bits.
const SAFE_PRECISION: u8 = 28;

/// The result type of the aggregate `function` over `input`, if DataFusion's own total could wrap around.
pub fn total_type(function: &str, input: &DataType) -> Option<DataType> {
    match (function, input) {
        ("sum", integer) if integer.is_integer() => Some(DataType::Int64),
        (_, DataType::Decimal128(..=SAFE_PRECISION, _)) => None,
        ("sum", &DataType::Decimal128(_, scale)) => Some(DataType::Decimal128(38, scale)),
        ("avg" | "mean", &DataType::Decimal128(_, scale @ ..=34)) => Some(DataType::Decimal128(38, scale + 4)),
        _ => None,
    }
}

impl Binder<'_> {
    pub(super) fn widen(&self, value: Typed) -> Result<Typed> {
        Ok(match value.data_type {
            DataType::Decimal128(_, scale) => {
                self.kernel(Routine::WIDEN, DataType::Decimal256(38, scale)).call([value])
            }
            _ => self.kernel(Routine::WIDEN, DataType::Decimal128(20, 0)).call([self.coerce(value, &DataType::Int64)?]),
        })
    }

    pub(super) fn narrow(&self, total: Typed, data_type: DataType) -> Typed {
        self.kernel(Routine::NARROW, data_type).call([total])
    }
}

/// Arrow's cast would check each value against the precision.
pub(super) fn widen(call: &Call<'_>) -> Result<ArrayRef> {
    let (values, wide) = (call.array(0)?, call.returns.clone());
    Ok(match values.as_primitive_opt::<Int64Type>() {
        Some(integers) => Arc::new(integers.unary::<_, Decimal128Type>(i128::from).with_data_type(wide)),
        None => {
            let decimals = values.as_primitive::<Decimal128Type>();
            Arc::new(decimals.unary::<_, Decimal256Type>(i256::from_i128).with_data_type(wide))
        }
    })
}

pub(super) fn narrow(call: &Call<'_>) -> Result<ArrayRef> {
    let totals = call.array(0)?;
    if let Some(integers) = totals.as_primitive_opt::<Decimal128Type>() {
        let fit = |total| i64::try_from(total).map_err(|_| overflow(call.returns, &format!("the sum is {total}")));
        return Ok(Arc::new(integers.try_unary::<_, Int64Type, _>(fit)?));
    }
    let fit = |total: i256| {
        total.to_i128().filter(|total| Decimal128Type::is_valid_decimal_precision(*total, 38)).ok_or_else(|| {
            Error::invalid(format!("{} overflow in SUM or AVG. CAST the values to DOUBLE.", type_name(call.returns)))
        })
    };
    let decimals = totals.as_primitive::<Decimal256Type>().try_unary::<_, Decimal128Type, _>(fit)?;
    Ok(Arc::new(decimals.with_data_type(call.returns.clone())))
}
