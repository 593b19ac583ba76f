//! Turns the engine's arrays into the ones that match the Parquet schema, checking required fields on the way.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, FixedSizeBinaryArray, FixedSizeBinaryBuilder, ListArray, MapArray,
    StructArray, make_array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    DataType, Field as ArrowField, Float32Type, Float64Type, Int32Type, Int64Type, Time64MicrosecondType,
    TimestampMicrosecondType, TimestampNanosecondType,
};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, Type};
use parquet::basic::TimeUnit;

use crate::Physical;
use crate::parquet_schema::INT96_BYTES;

pub struct Conformed {
    pub field: ArrowField,
    pub array: ArrayRef,
    /// For each leaf.
    pub nan_counts: Vec<u64>,
}

pub fn conform(field: &Field, array: &ArrayRef, physical: Physical) -> Result<Conformed> {
    let mut walk = Walk { physical, path: Vec::new(), nan_counts: Vec::new() };
    let (field, array) = walk.field(field, field.nullable, array, None)?;
    Ok(Conformed { field, array, nan_counts: walk.nan_counts })
}

struct Walk {
    physical: Physical,
    path: Vec<String>,
    nan_counts: Vec<u64>,
}

impl Walk {
    /// Slots that are not `reachable` lie under a NULL, and may hold anything.
    fn field(
        &mut self,
        field: &Field,
        nullable: bool,
        array: &ArrayRef,
        reachable: Option<&NullBuffer>,
    ) -> Result<(ArrowField, ArrayRef)> {
        self.path.push(field.name.clone());
        let present = NullBuffer::union(reachable, array.nulls()).filter(|nulls| nulls.null_count() > 0);
        let null_count = |nulls: Option<&NullBuffer>| nulls.map_or(0, NullBuffer::null_count);
        if !nullable && null_count(present.as_ref()) > null_count(reachable) {
            return Err(self.invalid("it is NOT NULL, but a value is NULL"));
        }
        let mut stored = self.values(&field.data_type, array, present.as_ref())?;
        if !nullable && stored.null_count() > 0 {
            stored = make_array(stored.to_data().into_builder().nulls(None).build()?);
        }
        self.path.pop();
        Ok((ArrowField::new(&field.name, stored.data_type().clone(), nullable), stored))
    }

    fn values(&mut self, data_type: &Type, array: &ArrayRef, present: Option<&NullBuffer>) -> Result<ArrayRef> {
        let nulls = array.nulls().cloned();
        match (data_type, array.data_type()) {
            (Type::Struct(fields), DataType::Struct(given)) if fields.len() == given.len() => {
                let children = fields.iter().zip(array.as_struct().columns());
                Ok(Arc::new(self.group(
                    children.map(|(field, child)| (field, field.nullable, child)),
                    present,
                    nulls,
                )?))
            }
            (Type::Variant, DataType::Struct(_)) => {
                let fields = self.physical.variant_leaves().map(|name| Field::new(name, Type::Binary));
                let child = |name: &str| array.as_struct().column_by_name(name);
                let children: Option<Vec<_>> =
                    fields.iter().map(|field| Some((field, false, child(&field.name)?))).collect();
                let children = children.ok_or_else(|| self.mismatch(array))?;
                Ok(Arc::new(self.group(children, present, nulls)?))
            }
            (Type::Array(element), DataType::List(_)) => {
                let list = array.as_list::<i32>();
                let (offsets, items, reachable) = items(list.offsets(), list.values(), present);
                let (field, items) = self.field(element, element.nullable, &items, reachable.as_ref())?;
                Ok(Arc::new(ListArray::try_new(Arc::new(field), offsets, items, nulls)?))
            }
            (Type::Map { key, value }, DataType::Map(..)) => {
                let (offsets, entries, reachable) = items(array.as_map().offsets(), array.as_map().entries(), present);
                let children = [(&**key, false), (&**value, value.nullable)].into_iter();
                let children = children.zip(entries.as_struct().columns());
                let children = children.map(|((field, nullable), child)| (field, nullable, child));
                let entries = self.group(children, reachable.as_ref(), None)?;
                let field = ArrowField::new("key_value", entries.data_type().clone(), false);
                Ok(Arc::new(MapArray::try_new(Arc::new(field), offsets, entries, nulls, false)?))
            }
            _ => self.leaf(data_type, array, present),
        }
    }

    fn group<'a>(
        &mut self,
        children: impl IntoIterator<Item = (&'a Field, bool, &'a ArrayRef)>,
        present: Option<&NullBuffer>,
        nulls: Option<NullBuffer>,
    ) -> Result<StructArray> {
        let children = children.into_iter().map(|(field, nullable, child)| self.field(field, nullable, child, present));
        let (fields, arrays): (Vec<_>, Vec<_>) = children.collect::<Result<_>>()?;
        Ok(StructArray::try_new(fields.into(), arrays, nulls)?)
    }

    fn leaf(&mut self, data_type: &Type, array: &ArrayRef, present: Option<&NullBuffer>) -> Result<ArrayRef> {
        use DataType as D;
        let fits = match (data_type.to_nested_arrow(), array.data_type()) {
            (D::Utf8, D::Utf8View) | (D::Binary, D::BinaryView) => true,
            (D::Timestamp(wanted, _), D::Timestamp(given, _)) => wanted == *given,
            (wanted, given) => wanted == *given && !wanted.is_nested(),
        };
        if !fits {
            return Err(self.mismatch(array));
        }
        self.nan_counts.push(match data_type {
            Type::Float => count::<Float32Type>(array, present, f32::is_nan),
            Type::Double => count::<Float64Type>(array, present, f64::is_nan),
            _ => 0,
        });
        Ok(match *data_type {
            Type::Time(precision) if self.physical.time_unit(precision) == TimeUnit::MILLIS => {
                if count::<Time64MicrosecondType>(array, present, |micros| micros % 1_000 != 0) > 0 {
                    return Err(self.invalid("this format stores a TIME in milliseconds, and a value is finer"));
                }
                Arc::new(array.as_primitive::<Time64MicrosecondType>().unary::<_, Int32Type>(|x| (x / 1_000) as i32))
            }
            Type::Timestamp(precision) | Type::TimestampTz(precision) => {
                match self.physical.timestamp_unit(precision) {
                    Some(TimeUnit::MILLIS) => {
                        let micros = array.as_primitive::<TimestampMicrosecondType>();
                        Arc::new(micros.unary::<_, Int64Type>(|x| x.div_euclid(1_000)))
                    }
                    Some(_) => array.clone(),
                    None => {
                        let nanos = array.as_primitive::<TimestampNanosecondType>().values();
                        let bytes: Vec<u8> = nanos.iter().copied().flat_map(int96).collect();
                        Arc::new(FixedSizeBinaryArray::try_new(INT96_BYTES, bytes.into(), array.nulls().cloned())?)
                    }
                }
            }
            Type::Uuid => self.fixed(array, present, 16, |text| {
                let uuid = uuid::Uuid::try_parse_ascii(text).map(|uuid| uuid.as_bytes().to_vec());
                uuid.map_err(|_| format!("'{}' is not a UUID", String::from_utf8_lossy(text)))
            })?,
            Type::Fixed(length) => self.fixed(array, present, length, |bytes| match bytes.len() {
                given if given == length as usize => Ok(bytes.to_vec()),
                given => Err(format!("it holds exactly {length} bytes, but a value has {given}")),
            })?,
            _ => array.clone(),
        })
    }

    fn fixed(
        &self,
        array: &ArrayRef,
        present: Option<&NullBuffer>,
        length: u32,
        convert: impl Fn(&[u8]) -> Result<Vec<u8>, String>,
    ) -> Result<ArrayRef> {
        let values = arrow::compute::cast(array, &DataType::BinaryView)?;
        let mut fixed = FixedSizeBinaryBuilder::with_capacity(array.len(), length.cast_signed());
        for (slot, value) in values.as_binary_view().iter().enumerate() {
            match value.filter(|_| present.is_none_or(|present| present.is_valid(slot))) {
                Some(value) => fixed.append_value(convert(value).map_err(|cause| self.invalid(&cause))?)?,
                None => fixed.append_null(),
            }
        }
        Ok(Arc::new(fixed.finish()))
    }

    fn invalid(&self, cause: &str) -> Error {
        Error::invalid(format!("column '{}': {cause}. Nothing was written.", self.path.join(".")))
    }

    fn mismatch(&self, array: &ArrayRef) -> Error {
        Error::internal(format!("column '{}' reached the writer as {}", self.path.join("."), array.data_type()))
    }
}

/// The items that a list array refers to, with offsets into just those, and which of them are in a present list.
fn items(
    offsets: &OffsetBuffer<i32>,
    values: &dyn Array,
    present: Option<&NullBuffer>,
) -> (OffsetBuffer<i32>, ArrayRef, Option<NullBuffer>) {
    let (start, end) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
    let reachable = present.map(|present| {
        let each = present.iter().zip(offsets.lengths());
        NullBuffer::new(each.flat_map(|(valid, length)| std::iter::repeat_n(valid, length)).collect::<BooleanBuffer>())
    });
    let rebased = if start == 0 { offsets.clone() } else { OffsetBuffer::from_lengths(offsets.lengths()) };
    (rebased, values.slice(start, end - start), reachable)
}

fn count<T: ArrowPrimitiveType>(
    array: &ArrayRef,
    present: Option<&NullBuffer>,
    test: impl Fn(T::Native) -> bool,
) -> u64 {
    let values = array.as_primitive::<T>().values();
    match present {
        Some(present) => present.valid_indices().filter(|&slot| test(values[slot])).count() as u64,
        None => values.iter().filter(|&&value| test(value)).count() as u64,
    }
}

/// The nanoseconds of the day, then the Julian day.
fn int96(epoch_nanos: i64) -> impl Iterator<Item = u8> {
    const NANOS_PER_DAY: i64 = 86_400_000_000_000;
    const JULIAN_DAY_OF_EPOCH: i64 = 2_440_588;
    let day = (epoch_nanos.div_euclid(NANOS_PER_DAY) + JULIAN_DAY_OF_EPOCH) as i32;
    epoch_nanos.rem_euclid(NANOS_PER_DAY).to_le_bytes().into_iter().chain(day.to_le_bytes())
}
