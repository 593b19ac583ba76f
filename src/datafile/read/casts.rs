//! Turns a stored value into its column's present type.
//!
//! Iceberg only widens. Paimon lets a column change to almost any type, and then casts old files as Java does.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, make_array, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType as D, Int64Type, TimeUnit};
use arrow::util::display::FormatOptions;
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Type;

/// A value that does not fit is an error, never a NULL.
const STRICT: CastOptions<'static> = CastOptions { safe: false, format_options: FormatOptions::new() };

/// Casts a column with no children to `to`, which is the Arrow type of `wanted`.
pub fn cast_stored(array: &ArrayRef, wanted: &Type, to: &D) -> Result<ArrayRef> {
    let from = array.data_type();
    let step = match (from, to) {
        _ if from == to => return Ok(array.clone()),
        (D::Null, _) => return Ok(new_null_array(to, array.len())),
        (D::FixedSizeBinary(16), _) if *wanted == Type::Uuid => uuids_as_text(array)?,
        (D::Timestamp(..), D::Timestamp(unit, _)) => relabel(&in_unit(array, *unit)?, to)?,
        (D::Int32 | D::Int64, D::Date32 | D::Time64(_) | D::Timestamp(..))
        | (D::Date32 | D::Time32(_) | D::Time64(_) | D::Timestamp(..), D::Int32 | D::Int64) => {
            // Arrow would take the number as it is, and Java counts in other units.
            return Err(Error::unsupported(format!("a change of type from {from} to {wanted} is not supported")));
        }
        (D::Timestamp(..), D::Utf8 | D::Utf8View) => timestamps_as_text(array)?,
        _ => array.clone(),
    };
    Ok(cast_with_options(&step, to, &STRICT)?)
}

/// Whether the cast keeps values apart and in order, so that a file's own bounds still hold.
pub(super) fn keeps_order(from: &D, to: &D) -> bool {
    match (from, to) {
        (D::Timestamp(from, _), D::Timestamp(to, _)) => from <= to,
        (D::Decimal128(_, from), D::Decimal128(_, to)) => from <= to,
        (D::Float32, D::Float64) | (D::Time32(_), D::Time64(_)) | (D::FixedSizeBinary(_), D::Binary) => true,
        _ => from == to || (from.is_signed_integer() && to.is_signed_integer()),
    }
}

fn relabel(array: &ArrayRef, to: &D) -> Result<ArrayRef> {
    Ok(make_array(array.to_data().into_builder().data_type(to.clone()).build()?))
}

fn per_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}

/// Timestamps as counts of `unit`, rounded down.
fn in_unit(array: &ArrayRef, unit: TimeUnit) -> Result<ArrayRef> {
    let D::Timestamp(stored, _) = array.data_type() else { return Ok(array.clone()) };
    let (from, to) = (per_second(*stored), per_second(unit));
    let counts = relabel(array, &D::Int64)?;
    if from == to {
        return Ok(counts);
    }
    let scaled = counts.as_primitive::<Int64Type>().try_unary::<_, Int64Type, _>(|count| {
        let scaled = if from > to { Some(count.div_euclid(from / to)) } else { count.checked_mul(to / from) };
        scaled.ok_or_else(|| Error::invalid("a timestamp is out of range"))
    });
    Ok(Arc::new(scaled?))
}

fn uuids_as_text(array: &ArrayRef) -> Result<ArrayRef> {
    let text = |bytes: &[u8]| uuid::Uuid::from_slice(bytes).map(|uuid| uuid.to_string()).map_err(Error::corrupt);
    let texts = array.as_fixed_size_binary().iter().map(|bytes| bytes.map(text).transpose());
    Ok(Arc::new(texts.collect::<Result<StringArray>>()?))
}

/// With all the digits of the stored unit, which for the usual precisions is what Java prints.
fn timestamps_as_text(array: &ArrayRef) -> Result<ArrayRef> {
    let pattern = Some(match array.data_type() {
        D::Timestamp(TimeUnit::Nanosecond, _) => "%F %T%.9f",
        D::Timestamp(TimeUnit::Microsecond, _) => "%F %T%.6f",
        _ => "%F %T%.3f",
    });
    let format_options = FormatOptions::new().with_timestamp_format(pattern).with_timestamp_tz_format(pattern);
    Ok(cast_with_options(array, &D::Utf8, &CastOptions { safe: false, format_options })?)
}
