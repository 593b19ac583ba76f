//! Encodes Arrow values as VARIANTs of the same type.

use arrow::array::{Array, ArrayRef, AsArray, MapArray, StructArray, Time64NanosecondArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type, Time64MicrosecondType, TimeUnit, TimestampMicrosecondType, TimestampNanosecondType, UInt64Type,
};
use boathouse_base::error::{Error, Result};
use boathouse_scalar::Number;

use super::{as_list, no_such_cast};
use crate::builder::Builder;
use crate::column::{Variants, binary_views};
use crate::types::{self, is_variant};
use crate::wire::{self, type_id};

/// Writes the value at a row of the array that it was made for.
type Encoder = Box<dyn Fn(&mut Builder, usize) -> Result<()>>;

/// `on_error` gets a bad row's index, and makes it NULL by returning `Ok`.
pub fn to_variant(array: &ArrayRef, on_error: impl Fn(usize, Error) -> Result<()>) -> Result<ArrayRef> {
    let encode = encoder(array)?;
    let nulls = array.logical_nulls();
    let mut builder = Builder::new(array.len(), 0);
    for row in 0..array.len() {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            builder.null_row();
        } else if let Err(error) = builder.row(|builder| encode(builder, row)) {
            on_error(row, error)?;
            builder.null_row();
        }
    }
    builder.finish()
}

/// Inside a container, NULL can only be JSON null.
fn member_encoder(array: &ArrayRef) -> Result<Encoder> {
    let encode = encoder(array)?;
    let Some(nulls) = array.logical_nulls() else { return Ok(encode) };
    Ok(Box::new(move |builder, row| {
        if nulls.is_valid(row) {
            return encode(builder, row);
        }
        builder.null();
        Ok(())
    }))
}

/// For the rows that are not NULL.
fn encoder(array: &ArrayRef) -> Result<Encoder> {
    use DataType as D;
    let via = |to: &DataType| encoder(&convert(array, to)?);
    Ok(match array.data_type() {
        variant if is_variant(variant) => {
            let variants = Variants::new(array)?;
            Box::new(move |builder, row| builder.copy(&variants.metadata(row)?, variants.values.value(row)))
        }
        D::Null => infallible(|builder, _| builder.null()),
        D::Boolean => {
            let values = array.as_boolean().clone();
            infallible(move |builder, row| builder.boolean(values.value(row)))
        }
        D::Int8 => fixed::<Int8Type, _>(array, type_id::INT8, i8::to_le_bytes),
        D::Int16 => fixed::<Int16Type, _>(array, type_id::INT16, i16::to_le_bytes),
        D::Int32 => fixed::<Int32Type, _>(array, type_id::INT32, i32::to_le_bytes),
        D::Int64 => fixed::<Int64Type, _>(array, type_id::INT64, i64::to_le_bytes),
        D::UInt8 | D::UInt16 | D::UInt32 => via(&D::Int64)?,
        D::UInt64 => {
            let values = array.as_primitive::<UInt64Type>().clone();
            infallible(move |builder, row| match i64::try_from(values.value(row)) {
                Ok(value) => builder.integer(value),
                Err(_) => builder.decimal(values.value(row).into(), 0),
            })
        }
        D::Float16 => via(&D::Float32)?,
        D::Float32 => fixed::<Float32Type, _>(array, type_id::FLOAT, f32::to_le_bytes),
        D::Float64 => fixed::<Float64Type, _>(array, type_id::DOUBLE, f64::to_le_bytes),
        &(D::Decimal32(_, scale) | D::Decimal64(_, scale) | D::Decimal256(_, scale)) => via(&D::Decimal128(38, scale))?,
        &D::Decimal128(_, scale) => decimals(array, scale),
        D::Date32 => fixed::<Date32Type, _>(array, type_id::DATE, i32::to_le_bytes),
        D::Date64 => via(&D::Date32)?,
        D::Time64(TimeUnit::Microsecond) => times(array),
        D::Time64(_) => whole_micros(array.as_primitive().clone(), via(&D::Time64(TimeUnit::Microsecond))?),
        D::Time32(_) => via(&D::Time64(TimeUnit::Microsecond))?,
        D::Timestamp(TimeUnit::Nanosecond, zone) => {
            let id = if zone.is_some() { type_id::TIMESTAMP_UTC_NANOS } else { type_id::TIMESTAMP_LOCAL_NANOS };
            fixed::<TimestampNanosecondType, _>(array, id, i64::to_le_bytes)
        }
        D::Timestamp(TimeUnit::Microsecond, zone) => {
            let id = if zone.is_some() { type_id::TIMESTAMP_UTC } else { type_id::TIMESTAMP_LOCAL };
            fixed::<TimestampMicrosecondType, _>(array, id, i64::to_le_bytes)
        }
        D::Timestamp(_, zone) => via(&D::Timestamp(TimeUnit::Microsecond, zone.clone()))?,
        D::Utf8 | D::LargeUtf8 => via(&D::Utf8View)?,
        D::Utf8View => {
            let values = array.as_string_view().clone();
            infallible(move |builder, row| builder.string(values.value(row).as_bytes()))
        }
        D::FixedSizeBinary(_) => via(&D::Binary)?,
        D::Binary | D::LargeBinary | D::BinaryView => {
            let values = binary_views(array)?;
            infallible(move |builder, row| builder.binary(values.value(row)))
        }
        D::Dictionary(_, values) => via(values)?,
        D::RunEndEncoded(_, values) => via(values.data_type())?,
        D::Struct(_) => structs(array.as_struct())?,
        D::Map(..) => maps(array.as_map())?,
        other => lists(array)?.ok_or_else(|| no_such_cast(other, &types::data_type()))?,
    })
}

fn convert(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

fn infallible(write: impl Fn(&mut Builder, usize) + 'static) -> Encoder {
    Box::new(move |builder, row| {
        write(builder, row);
        Ok(())
    })
}

fn fixed<T: ArrowPrimitiveType, const N: usize>(
    array: &ArrayRef,
    id: u8,
    to_bytes: impl Fn(T::Native) -> [u8; N] + 'static,
) -> Encoder {
    let values = array.as_primitive::<T>().clone();
    infallible(move |builder, row| builder.primitive(id, to_bytes(values.value(row))))
}

fn decimals(array: &ArrayRef, scale: i8) -> Encoder {
    let values = array.as_primitive::<Decimal128Type>().clone();
    let stored_scale = scale.max(0).unsigned_abs();
    Box::new(move |builder, row| {
        let unscaled = Number::Finite { unscaled: values.value(row), scale: scale.into() }.rounded(stored_scale.into());
        let fits = |unscaled: &i128| unscaled.unsigned_abs() < wire::DECIMAL_BOUND && stored_scale <= wire::MAX_DIGITS;
        let too_long = || Error::invalid("a decimal in a VARIANT may have at most 38 digits");
        builder.decimal(unscaled.filter(fits).ok_or_else(too_long)?, stored_scale);
        Ok(())
    })
}

fn whole_micros(times: Time64NanosecondArray, encode: Encoder) -> Encoder {
    Box::new(move |builder, row| match times.value(row) % 1000 {
        0 => encode(builder, row),
        _ => Err(Error::invalid(
            "a time in a VARIANT has microseconds, so its nanoseconds would be lost. Round it first",
        )),
    })
}

fn times(array: &ArrayRef) -> Encoder {
    let values = array.as_primitive::<Time64MicrosecondType>().clone();
    Box::new(move |builder, row| {
        if !(0..wire::MICROS_PER_DAY).contains(&values.value(row)) {
            return Err(Error::invalid("a time lies outside the day"));
        }
        builder.primitive(type_id::TIME, values.value(row).to_le_bytes());
        Ok(())
    })
}

fn lists(array: &ArrayRef) -> Result<Option<Encoder>> {
    let Some(list) = as_list(array)? else { return Ok(None) };
    let encode = member_encoder(list.values())?;
    Ok(Some(Box::new(move |builder, row| {
        let open = builder.open()?;
        for element in list.offsets()[row]..list.offsets()[row + 1] {
            builder.element();
            encode(builder, element as usize)?;
        }
        builder.close_array(open)
    })))
}

fn structs(array: &StructArray) -> Result<Encoder> {
    let fields = array.fields().clone();
    let encoders = array.columns().iter().map(member_encoder).collect::<Result<Vec<_>>>()?;
    Ok(Box::new(move |builder, row| {
        let open = builder.open()?;
        for (field, encode) in fields.iter().zip(&encoders) {
            builder.field(field.name().as_bytes());
            encode(builder, row)?;
        }
        builder.close_object(open)
    }))
}

fn maps(array: &MapArray) -> Result<Encoder> {
    if array.key_type().is_nested() {
        return Err(Error::invalid("cannot cast a MAP to VARIANT unless its keys can be written as strings"));
    }
    let keys = convert(array.keys(), &DataType::Utf8View)?.as_string_view().clone();
    let (offsets, encode) = (array.offsets().clone(), member_encoder(array.values())?);
    Ok(Box::new(move |builder, row| {
        let open = builder.open()?;
        for entry in offsets[row] as usize..offsets[row + 1] as usize {
            builder.field(keys.value(entry).as_bytes());
            encode(builder, entry)?;
        }
        builder.close_object(open)
    }))
}
