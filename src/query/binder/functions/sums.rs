//! `sum`, `avg` and `median` without wrapping around or cutting digits.
//!
//! Values are added in a type twice as wide, and only the result has to fit.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal256Array};
use arrow::compute::try_binary;
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, DecimalType, Float64Type, Int64Type, i256};
use boathouse_base::error::{Error, Result};
use boathouse_scalar::arithmetic::{overflow, rounded_quotient, shape_of};

use super::aggregates::Clauses;
use crate::binder::call::Call;
use crate::binder::context::{Binder, Typed};
use crate::binder::routines::Routine;
use crate::binder::types::type_name;

/// It takes over ten billion values of this many digits, all near the greatest, to fill 128 bits.
const SAFE_PRECISION: u8 = 28;

impl Binder<'_> {
    pub(super) fn total(&self, name: &str, value: Typed, clauses: &Clauses) -> Result<Typed> {
        use DataType::{Decimal128, Float64, Int64};
        let of = |name: &str, value: Typed| self.aggregate_of(name, vec![value], clauses);
        match (name, value.data_type.clone()) {
            ("sum", integer) if integer.is_integer() => {
                Ok(self.kernel(Routine::NARROW, Int64).call([of("sum", self.widen(value)?)?]))
            }
            ("sum", Decimal128(precision, scale)) if precision > SAFE_PRECISION => {
                Ok(self.kernel(Routine::NARROW, Decimal128(38, scale)).call([of("sum", self.widen(value)?)?]))
            }
            ("avg", exact @ (Int64 | Decimal128(..))) => {
                let returns = match exact {
                    Decimal128(precision, scale) => Decimal128((precision + 4).min(38), (scale + 4).min(scale.max(34))),
                    _ => Float64,
                };
                let mut clauses = clauses.clone();
                clauses.filter.iter_mut().try_for_each(|filter| self.mark_volatile_calls(filter))?;
                let value = self.copyable(value)?;
                let total = self.aggregate_of("sum", vec![self.widen(value.clone())?], &clauses)?;
                let count = self.aggregate_of("count", vec![value], &clauses)?;
                Ok(self.kernel(Routine::AVERAGE, returns).call([total, count]))
            }
            // The mean of the two in the middle may need one more digit.
            ("median", Decimal128(precision @ ..=36, scale)) => {
                of(name, self.coerce(value, &Decimal128(precision + 1, scale + 1))?)
            }
            ("median", _) => {
                self.aggregate_of("percentile_cont", vec![self.coerce(value, &Float64)?, Typed::literal(0.5)], clauses)
            }
            _ => of(name, value),
        }
    }

    fn widen(&self, value: Typed) -> Result<Typed> {
        Ok(match value.data_type {
            DataType::Decimal128(..=SAFE_PRECISION, _) => value,
            DataType::Decimal128(_, scale) => {
                self.kernel(Routine::WIDEN, DataType::Decimal256(38, scale)).call([value])
            }
            _ => self.kernel(Routine::WIDEN, DataType::Decimal128(20, 0)).call([self.coerce(value, &DataType::Int64)?]),
        })
    }
}

/// Arrow's cast would check each value against the precision.
pub fn widen(call: &Call<'_>) -> Result<ArrayRef> {
    let (values, wide) = (call.array(0)?, call.returns.clone());
    Ok(match values.as_primitive_opt::<Int64Type>() {
        Some(integers) => Arc::new(integers.unary::<_, Decimal128Type>(i128::from).with_data_type(wide)),
        None => {
            let decimals = values.as_primitive::<Decimal128Type>();
            Arc::new(decimals.unary::<_, Decimal256Type>(i256::from_i128).with_data_type(wide))
        }
    })
}

pub fn narrow(call: &Call<'_>) -> Result<ArrayRef> {
    let totals = call.array(0)?;
    if let Some(integers) = totals.as_primitive_opt::<Decimal128Type>() {
        let fit = |total| i64::try_from(total).map_err(|_| overflow(call.returns, &format!("the sum is {total}")));
        return Ok(Arc::new(integers.try_unary::<_, Int64Type, _>(fit)?));
    }
    to_decimals(totals.as_primitive(), call.returns)
}

fn to_decimals(wide: &Decimal256Array, data_type: &DataType) -> Result<ArrayRef> {
    let fit = |digits: i256| {
        digits.to_i128().filter(|digits| Decimal128Type::is_valid_decimal_precision(*digits, 38)).ok_or_else(|| {
            Error::invalid(format!("{} overflow in SUM or AVG. CAST the values to DOUBLE.", type_name(data_type)))
        })
    };
    Ok(Arc::new(wide.try_unary::<_, Decimal128Type, _>(fit)?.with_data_type(data_type.clone())))
}

/// Takes a sum and a count, which is not 0 where there is a sum.
pub fn average(call: &Call<'_>) -> Result<ArrayRef> {
    let (totals, counts) = (call.array(0)?, call.array(1)?);
    let counts = counts.as_primitive::<Int64Type>();
    let scale_of = |data_type| shape_of(data_type).map_or(0, |shape| shape.scale);
    let narrow = totals.as_primitive_opt::<Decimal128Type>();
    if let Some(totals) = narrow.filter(|_| call.returns.is_floating()) {
        return Ok(Arc::new(try_binary::<_, _, _, Float64Type>(totals, counts, |total, count| {
            Ok(total as f64 / count as f64)
        })?));
    }
    let factor =
        i256::from_i128(10).wrapping_pow((scale_of(call.returns) - scale_of(totals.data_type())).unsigned_abs());
    let totals = narrow
        .map_or_else(|| totals.as_primitive().clone(), |totals| totals.unary::<_, Decimal256Type>(i256::from_i128));
    let mean =
        |total: i256, count: i64| Ok(rounded_quotient(total.wrapping_mul(factor), count.into()).unwrap_or(i256::MAX));
    to_decimals(&try_binary(&totals, counts, mean)?, call.returns)
}
