//! Single values of any type, for the work that goes a row at a time: aggregate functions, and row-wise file formats.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, ListArray,
    MapArray, StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{self as types, DataType, TimeUnit};
use boathouse_base::error::{Error, Result};

/// Values of one type have Java's order, with NULL first.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Value {
    #[default]
    Null,
    Boolean(bool),
    /// Also a date, a time or a timestamp, in the unit of its Arrow type.
    Integer(i64),
    Float(Float),
    /// Unscaled.
    Decimal(i128),
    /// Also text.
    Bytes(Vec<u8>),
    /// The elements of an array, the fields of a struct, or the entries of a map, each a list of its key and value.
    List(Vec<Value>),
}

/// Compares as Java's `Double.compare` does: NaN equals itself and is the greatest, and -0 is less than 0.
#[derive(Clone, Copy, Debug)]
pub struct Float(pub f64);

impl Float {
    fn canonical(self) -> f64 {
        if self.0.is_nan() { f64::NAN.abs() } else { self.0 }
    }
}

impl Ord for Float {
    fn cmp(&self, other: &Self) -> Ordering {
        self.canonical().total_cmp(&other.canonical())
    }
}

impl PartialOrd for Float {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Float {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Float {}

impl Hash for Float {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.canonical().to_bits().hash(state);
    }
}

impl Value {
    pub fn of(array: &dyn Array, row: usize) -> Result<Self> {
        fn integer<T: types::ArrowPrimitiveType<Native: Into<i64>>>(array: &dyn Array, row: usize) -> Value {
            Value::Integer(array.as_primitive::<T>().value(row).into())
        }
        let list = |items: &dyn Array, offsets: &[i32]| {
            (offsets[row]..offsets[row + 1]).map(|item| Self::of(items, item as usize)).collect::<Result<_>>()
        };
        Ok(match array.data_type() {
            _ if array.is_null(row) => Self::Null,
            DataType::Boolean => Self::Boolean(array.as_boolean().value(row)),
            DataType::Int8 => integer::<types::Int8Type>(array, row),
            DataType::Int16 => integer::<types::Int16Type>(array, row),
            DataType::Int32 => integer::<types::Int32Type>(array, row),
            DataType::Int64 => integer::<types::Int64Type>(array, row),
            DataType::Date32 => integer::<types::Date32Type>(array, row),
            DataType::Time64(TimeUnit::Microsecond) => integer::<types::Time64MicrosecondType>(array, row),
            DataType::Timestamp(TimeUnit::Microsecond, _) => integer::<types::TimestampMicrosecondType>(array, row),
            DataType::Timestamp(TimeUnit::Nanosecond, _) => integer::<types::TimestampNanosecondType>(array, row),
            DataType::Float32 => Self::Float(Float(array.as_primitive::<types::Float32Type>().value(row).into())),
            DataType::Float64 => Self::Float(Float(array.as_primitive::<types::Float64Type>().value(row))),
            DataType::Decimal128(..) => Self::Decimal(array.as_primitive::<types::Decimal128Type>().value(row)),
            DataType::Utf8 => Self::Bytes(array.as_string::<i32>().value(row).into()),
            DataType::Utf8View => Self::Bytes(array.as_string_view().value(row).into()),
            DataType::Binary => Self::Bytes(array.as_binary::<i32>().value(row).into()),
            DataType::BinaryView => Self::Bytes(array.as_binary_view().value(row).into()),
            DataType::List(_) => Self::List(list(array.as_list::<i32>().values(), array.as_list::<i32>().offsets())?),
            DataType::Map(..) => Self::List(list(array.as_map().entries(), array.as_map().offsets())?),
            DataType::Struct(_) => {
                Self::List(array.as_struct().columns().iter().map(|child| Self::of(child, row)).collect::<Result<_>>()?)
            }
            other => return Err(Error::internal(format!("no column has the Arrow type {other}"))),
        })
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// Empty for NULL.
    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    pub fn into_items(self) -> Vec<Self> {
        if let Self::List(items) = self { items } else { Vec::new() }
    }

    /// A struct's field, which is NULL if the struct is.
    pub fn field(&self, position: usize) -> &Self {
        self.items().get(position).unwrap_or(&Self::Null)
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }
}

/// A cast that fails where Arrow's default would give NULL.
pub fn cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

pub fn to_array(values: &[&Value], to: &DataType) -> Result<ArrayRef> {
    macro_rules! each {
        ($pattern:pat => $native:expr) => {
            values.iter().map(|value| if let $pattern = value { Some($native) } else { None })
        };
    }
    let nulls = || Some(values.iter().map(|value| !value.is_null()).collect::<NullBuffer>());
    let items = |to: &DataType| -> Result<_> {
        let items: Vec<_> = values.iter().flat_map(|value| value.items()).collect();
        Ok((OffsetBuffer::from_lengths(values.iter().map(|value| value.items().len())), to_array(&items, to)?))
    };
    Ok(match to {
        DataType::Boolean => Arc::new(each!(Value::Boolean(value) => *value).collect::<BooleanArray>()),
        DataType::Float32 | DataType::Float64 => {
            cast(&each!(Value::Float(value) => value.0).collect::<Float64Array>(), to)?
        }
        DataType::Decimal128(..) => {
            Arc::new(each!(Value::Decimal(value) => *value).collect::<Decimal128Array>().with_data_type(to.clone()))
        }
        DataType::Utf8 | DataType::Utf8View | DataType::Binary | DataType::BinaryView => {
            cast(&each!(Value::Bytes(value) => value).collect::<BinaryArray>(), to)?
        }
        DataType::List(item) => {
            let (offsets, items) = items(item.data_type())?;
            Arc::new(ListArray::try_new(item.clone(), offsets, items, nulls())?)
        }
        DataType::Map(entry, is_sorted) => {
            let (offsets, entries) = items(entry.data_type())?;
            Arc::new(MapArray::try_new(entry.clone(), offsets, entries.as_struct().clone(), nulls(), *is_sorted)?)
        }
        DataType::Struct(fields) => {
            let children = fields.iter().enumerate().map(|(position, field)| {
                to_array(&values.iter().map(|value| value.field(position)).collect::<Vec<_>>(), field.data_type())
            });
            let children = children.collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), children, nulls(), values.len())?)
        }
        _ => cast(&each!(Value::Integer(value) => *value).collect::<Int64Array>(), to)?,
    })
}
