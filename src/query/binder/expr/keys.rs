//! The keys by which values are sorted, grouped and matched, where their own bits would not do.
//!
//! The two zeros are equal, and so are `'1 day'` and `'24 hours'`, and two encodings of one VARIANT.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BinaryViewBuilder, IntervalMonthDayNanoArray};
use arrow::compute::{SortOptions, is_null, nullif};
use arrow::datatypes::{
    DataType, Decimal128Type, Float64Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
};
use arrow::row::{RowConverter, SortField};
use boathouse_base::error::{Error, Result};
use boathouse_scalar::arithmetic::too_large;
use boathouse_scalar::floats::has_floats;
use boathouse_scalar::interval::{self, INTERVAL};
use boathouse_scalar::time::NANOS_PER_DAY;
use boathouse_variant::{self as variant, contains_variant, is_variant};

use crate::binder::call::Call;
use crate::binder::context::{Binder, Typed};
use crate::binder::routines::Routine;
use crate::binder::types::refuse_variant;

impl Binder<'_> {
    /// `value` with 0 in place of each -0, at any depth.
    pub fn positive_zeros(&self, value: Typed) -> Typed {
        if !has_floats(&value.data_type) {
            return value;
        }
        self.kernel(Routine::POSITIVE_ZEROS, value.data_type.clone()).call([value])
    }

    /// A form of `value` whose bits sort as SQL orders it, so that equal values tie.
    pub fn sort_key(&self, value: Typed) -> Typed {
        match value.data_type == INTERVAL {
            true => self.kernel(Routine::INTERVAL_LENGTH, DataType::Decimal128(38, 0)).call([value]),
            false => self.positive_zeros(value),
        }
    }

    /// `value` in a form that may be grouped by its bytes. `usage` completes "it cannot be", for a nested VARIANT.
    pub fn canonical(&self, value: Typed, usage: &str) -> Result<Typed> {
        if is_variant(&value.data_type) {
            return Ok(self.kernel(Routine::CANONICAL, variant::data_type()).call([value]));
        }
        refuse_variant(&value, usage)?;
        Ok(match &value.data_type {
            // A month stays apart from 30 days, since the two move a date differently.
            interval if *interval == INTERVAL => self.kernel(Routine::WHOLE_DAYS, INTERVAL).call([value]),
            nested if nested.is_nested() => self.positive_zeros(value),
            // DataFusion's groupings take care of a plain float.
            _ => value,
        })
    }

    /// Like [`Self::canonical`] where the value itself is not needed again: plain bytes, which every operator takes.
    pub fn equality_key(&self, value: Typed, usage: &str) -> Result<Typed> {
        if !is_variant(&value.data_type) {
            return refuse_variant(&value, usage).map(|()| self.sort_key(value));
        }
        Ok(self.kernel(Routine::EQUALITY_KEY, DataType::BinaryView).call([value]))
    }

    /// Runs `pick`, which takes the least or the greatest of its values, on a form of them that has SQL's order.
    pub fn pick_by_order(&self, values: Vec<Typed>, pick: impl FnOnce(Vec<Typed>) -> Result<Typed>) -> Result<Typed> {
        let data_type = values.first().map_or(DataType::Null, |first| first.data_type.clone());
        let sortable = match &data_type {
            // DataFusion's `min` and `max` pass over NaN and the infinities.
            float if float.is_floating() => DataType::Int64,
            interval if *interval == INTERVAL => DataType::Binary,
            // Inside an array or a struct they take NULL for equal to any value.
            nested if nested.is_nested() && !contains_variant(nested) && sortable_rows(nested).is_ok() => {
                DataType::Binary
            }
            _ => return pick(values),
        };
        let keys = values.into_iter().map(|value| self.kernel(Routine::TO_SORTABLE, sortable.clone()).call([value]));
        Ok(self.kernel(Routine::FROM_SORTABLE, data_type).named_with_type().call([pick(keys.collect())?]))
    }

    /// A key that tells apart even equal values, such as the two zeros, and from which [`Self::restored`] gets them back.
    pub fn identity_key(&self, value: Typed) -> Typed {
        match is_own_identity(&value.data_type) {
            true => value,
            false => self.kernel(Routine::TO_BYTES, DataType::Binary).call([value]),
        }
    }

    pub fn restored(&self, key: Typed, data_type: &DataType) -> Typed {
        match is_own_identity(data_type) {
            true => key,
            false => self.kernel(Routine::FROM_BYTES, data_type.clone()).named_with_type().call([key]),
        }
    }
}

fn is_own_identity(data_type: &DataType) -> bool {
    !data_type.is_nested() && !data_type.is_floating()
}

/// Metadata tells its own length, so metadata and value side by side are equal only if both are.
pub fn of_variants(call: &Call<'_>) -> Result<ArrayRef> {
    let canonical = variant::canonical(&call.array(0)?)?;
    let part = |name| canonical.as_struct_opt()?.column_by_name(name)?.as_binary_view_opt();
    let (metadata, values) =
        part("metadata").zip(part("value")).ok_or_else(|| Error::internal("a VARIANT has an unexpected layout"))?;
    let (mut keys, mut key) = (BinaryViewBuilder::with_capacity(canonical.len()), Vec::new());
    for row in 0..canonical.len() {
        key.clear();
        key.extend_from_slice(metadata.value(row));
        key.extend_from_slice(values.value(row));
        keys.append_option(canonical.is_valid(row).then_some(&key));
    }
    Ok(Arc::new(keys.finish()))
}

pub fn interval_lengths(call: &Call<'_>) -> Result<ArrayRef> {
    let lengths =
        call.array(0)?.as_primitive::<IntervalMonthDayNanoType>().unary::<_, Decimal128Type>(interval::length_nanos);
    Ok(Arc::new(lengths.with_data_type(call.returns.clone())))
}

pub fn whole_days(call: &Call<'_>) -> Result<ArrayRef> {
    let carried = |interval: IntervalMonthDayNano| {
        let nanos = i128::from(interval.days) * NANOS_PER_DAY + i128::from(interval.nanoseconds);
        let rest = interval::from_nanos(nanos).ok_or_else(|| too_large(&INTERVAL))?;
        Ok::<_, Error>(IntervalMonthDayNano { months: interval.months, ..rest })
    };
    let intervals = call.array(0)?;
    Ok(Arc::new(
        intervals.as_primitive::<IntervalMonthDayNanoType>().try_unary::<_, IntervalMonthDayNanoType, _>(carried)?,
    ))
}

/// Maps a double's bits to an integer in the same order, and back.
fn flip(bits: i64) -> i64 {
    bits ^ ((bits >> 63) & i64::MAX)
}

/// NULL comes last at every depth, as in ORDER BY.
fn sortable_rows(data_type: &DataType) -> Result<RowConverter> {
    Ok(RowConverter::new(vec![SortField::new_with_options(data_type.clone(), SortOptions::new(false, false))])?)
}

pub fn to_sortable(call: &Call<'_>) -> Result<ArrayRef> {
    let values = call.array(0)?;
    if values.data_type().is_nested() {
        let keys =
            sortable_rows(values.data_type())?.convert_columns(std::slice::from_ref(&values))?.try_into_binary()?;
        return Ok(nullif(&keys, &is_null(&values)?)?);
    }
    let Some(intervals) = values.as_primitive_opt::<IntervalMonthDayNanoType>() else {
        let doubles = arrow::compute::cast(&values, &DataType::Float64)?;
        return Ok(Arc::new(doubles.as_primitive::<Float64Type>().unary::<_, Int64Type>(|x| flip(x.to_bits() as i64))));
    };
    let key = |value: IntervalMonthDayNano| {
        let length = (interval::length_nanos(value) ^ i128::MIN).to_be_bytes();
        [&length[..], &value.months.to_be_bytes(), &value.days.to_be_bytes(), &value.nanoseconds.to_be_bytes()].concat()
    };
    Ok(Arc::new(intervals.iter().map(|value| value.map(key)).collect::<BinaryArray>()))
}

pub fn from_sortable(call: &Call<'_>) -> Result<ArrayRef> {
    if call.returns.is_nested() {
        return decode_rows(call, &sortable_rows(call.returns)?);
    }
    let keys = call.array(0)?;
    if let Some(integers) = keys.as_primitive_opt::<Int64Type>() {
        let doubles = integers.unary::<_, Float64Type>(|key| f64::from_bits(flip(key) as u64));
        return Ok(arrow::compute::cast(&doubles, call.returns)?);
    }
    let interval = |key: &[u8]| {
        let parts = i128::from_be_bytes(*key.last_chunk()?);
        Some(IntervalMonthDayNano::new((parts >> 96) as i32, (parts >> 64) as i32, parts as i64))
    };
    Ok(Arc::new(keys.as_binary::<i32>().iter().map(|key| interval(key?)).collect::<IntervalMonthDayNanoArray>()))
}

pub fn to_bytes(call: &Call<'_>) -> Result<ArrayRef> {
    let values = call.array(0)?;
    let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
    Ok(Arc::new(converter.convert_columns(&[values])?.try_into_binary()?))
}

pub fn from_bytes(call: &Call<'_>) -> Result<ArrayRef> {
    decode_rows(call, &RowConverter::new(vec![SortField::new(call.returns.clone())])?)
}

fn decode_rows(call: &Call<'_>, converter: &RowConverter) -> Result<ArrayRef> {
    let keys = call.array(0)?;
    let null = converter.convert_columns(&[arrow::array::new_null_array(call.returns, 1)])?;
    let parser = converter.parser();
    let rows = keys.as_binary::<i32>().iter().map(|key| key.map_or(null.row(0), |key| parser.parse(key)));
    let values = converter.convert_rows(rows)?.pop().ok_or_else(|| Error::internal("a key has no column"))?;
    Ok(arrow::compute::cast(&values, call.returns)?)
}
