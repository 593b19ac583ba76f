//! The types that are announced for parameters. JDBC converts each value to its type, with no check, before it sends it.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, Fields, Float64Type, Schema, SchemaRef, TimeUnit};
use boathouse_base::error::{Error, Result};
use boathouse_engine::{ParameterType, ParameterUse};

use super::{ResultForm, result_schema};

/// Below this a DOUBLE holds every whole number.
const EXACT_BOUND: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

pub struct Announced {
    pub schema: SchemaRef,
    pub integers: IntegersAsDoubles,
}

/// The integer parameters that were announced as DOUBLE, by index. For a BIGINT, JDBC would cut a fraction off.
#[derive(Clone, Default)]
pub struct IntegersAsDoubles(Arc<[(usize, ParameterUse)]>);

/// `converts` tells that the client may be JDBC. Others send the types that they have, and gain nothing from a DOUBLE.
pub fn announce(parameters: &[ParameterType], converts: bool) -> Announced {
    let (mut fields, mut integers) = (Vec::new(), Vec::new());
    for (index, ParameterType { data_type, usage }) in parameters.iter().enumerate() {
        let sent = widest(data_type, converts.then_some(*usage));
        integers.extend((data_type.is_integer() && sent.is_floating()).then_some((index, *usage)));
        fields.push(Field::new(format!("${}", index + 1), sent, true));
    }
    let form = ResultForm { in_utc: true, ..ResultForm::default() };
    let schema = result_schema(&Schema::new(Fields::from(fields)), form);
    Announced { schema, integers: IntegersAsDoubles(integers.into()) }
}

/// JDBC fills a vector of times with milliseconds, whatever its unit. Every client is told that unit, since a proxy can
/// hide which one it is.
fn widest(data_type: &DataType, usage: Option<ParameterUse>) -> DataType {
    use DataType as D;
    match (data_type, usage) {
        (D::Null, _) => D::Utf8,
        (D::Int8 | D::Int16 | D::Int32, Some(ParameterUse::Column)) => D::Float64,
        (integer, Some(ParameterUse::Expression)) if integer.is_integer() => D::Float64,
        (integer, _) if integer.is_integer() => D::Int64,
        (float, _) if float.is_floating() => D::Float64,
        (D::Decimal128(_, scale), _) => D::Decimal128(DECIMAL128_MAX_PRECISION, *scale),
        (D::FixedSizeBinary(_), _) => D::Binary,
        (D::Timestamp(_, zone), _) => D::Timestamp(TimeUnit::Millisecond, zone.clone()),
        (D::Time32(_) | D::Time64(_), _) => D::Time32(TimeUnit::Millisecond),
        // It would send NULL for each such element. For a string it refuses the array.
        (D::List(item), Some(_)) if matches!(item.data_type(), D::Struct(_) | D::Map(..)) => D::Utf8,
        // Elements are not restored, so a BIGINT stays one.
        (D::List(item), _) => {
            let sent = widest(item.data_type(), usage.map(|_| ParameterUse::Column));
            D::List(Arc::new(Field::new(item.name(), sent, true)))
        }
        (other, _) => other.clone(),
    }
}

impl IntegersAsDoubles {
    /// Turns whole numbers into integers again, so that they divide and prune as such.
    pub fn restore(&self, parameters: RecordBatch) -> Result<RecordBatch> {
        if self.0.is_empty() {
            return Ok(parameters);
        }
        let (schema, mut columns, _) = parameters.into_parts();
        let mut fields = schema.fields().to_vec();
        for &(index, usage) in self.0.iter() {
            if let Some((field, column)) = fields.get_mut(index).zip(columns.get_mut(index)) {
                *column =
                    as_integers(column, usage).map_err(|error| error.context(format!("parameter {}", index + 1)))?;
                *field = Arc::new(field.as_ref().clone().with_data_type(column.data_type().clone()));
            }
        }
        let schema = Arc::new(Schema::new(fields));
        if columns.is_empty() { Ok(RecordBatch::new_empty(schema)) } else { Ok(RecordBatch::try_new(schema, columns)?) }
    }
}

fn as_integers(column: &ArrayRef, usage: ParameterUse) -> Result<ArrayRef> {
    let Some(doubles) = column.as_primitive_opt::<Float64Type>() else { return Ok(column.clone()) };
    let may_be_rounded = |number: &f64| number.is_finite() && number.abs() >= EXACT_BOUND;
    let is_whole = |number: f64| number.fract() == 0.0 && number.abs() < EXACT_BOUND;
    if doubles.iter().flatten().all(is_whole) {
        return Ok(cast(column, &DataType::Int64)?);
    }
    // A column of 32 bits is compared exactly with any DOUBLE, and refuses one that it cannot hold.
    if usage == ParameterUse::Column {
        return Ok(column.clone());
    }
    if let Some(large) = doubles.iter().flatten().find(may_be_rounded) {
        return Err(Error::invalid(format!(
            "{large} came as a DOUBLE, and may have lost digits. Write CAST(? AS BIGINT)."
        )));
    }
    if doubles.iter().flatten().any(is_whole) {
        return Err(Error::invalid(
            "the batch has both whole numbers and fractions, which are computed in different types. Send them in two \
             batches, or write CAST(? AS DOUBLE).",
        ));
    }
    Ok(column.clone())
}
