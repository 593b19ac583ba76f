//! Casts to and from VARIANT, at any depth.

mod from_variant;
mod scalar;
mod to_variant;

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast_with_options, nullif};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};

pub use self::to_variant::{Encoder, encoder, to_variant};
use boathouse_base::error::{Error, Result};

use crate::column::Variants;
use crate::types::{contains_variant, is_variant, sql_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CastMode {
    /// CAST: what cannot convert is an error.
    Strict,
    /// TRY_CAST: what cannot convert is NULL.
    Try,
    /// NULL for a value of another kind than the target's: a string is no number here.
    Implicit,
}

/// Casts between any two types of which at least one holds a VARIANT, at any depth.
pub fn cast(array: &ArrayRef, to: &DataType, mode: CastMode, time_zone: &str) -> Result<ArrayRef> {
    Cast { mode, zone: time_zone.parse()? }.array(array, to)
}

struct Cast {
    mode: CastMode,
    zone: Tz,
}

impl Cast {
    fn array(&self, array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let from = array.data_type();
        match (from, to) {
            _ if from == to => Ok(Arc::clone(array)),
            (DataType::Null, _) => Ok(new_null_array(to, array.len())),
            _ if is_variant(to) => {
                to_variant(array, |_, error| if self.mode == CastMode::Try { Ok(()) } else { Err(error) })
            }
            _ if is_variant(from) => self.variants(&Variants::new(array)?, to),
            _ if !contains_variant(from) && !contains_variant(to) => self.plain(array, to),
            (DataType::Struct(_), DataType::Struct(fields)) => Ok(Arc::new(self.fields(array.as_struct(), fields)?)),
            (DataType::Map(..), DataType::Map(entry, is_sorted)) => {
                let map = array.as_map();
                let (offsets, entries) = used_part(map.offsets(), map.entries());
                let entries = entries.as_struct();
                self.map(entry, *is_sorted, offsets, [entries.column(0), entries.column(1)], map.nulls().cloned())
            }
            // These go through JSON, so that the VARIANTs inside print as documents and not as bytes.
            _ if to.is_string() => self.array(&to_variant(array, |_, error| Err(error))?, to),
            _ => match (as_list(array)?, element_of(to)) {
                (Some(list), Some(element)) => {
                    let (offsets, elements) = used_part(list.offsets(), list.values());
                    self.list(to, element, offsets, &elements, list.nulls().cloned())
                }
                _ => Err(no_such_cast(from, to)),
            },
        }
    }

    fn plain(&self, array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
        let options = CastOptions { safe: self.mode != CastMode::Strict, ..CastOptions::default() };
        Ok(cast_with_options(array, to, &options)?)
    }

    /// Fields match by name if both sides have the same names, and else by position.
    fn fields(&self, array: &StructArray, fields: &Fields) -> Result<StructArray> {
        if fields.len() != array.num_columns() {
            let (from, to) = (array.num_columns(), fields.len());
            return Err(Error::invalid(format!("cannot cast a STRUCT of {from} fields to one of {to}")));
        }
        let named = |field: &FieldRef| {
            let similar = || array.fields().iter().position(|own| own.name().eq_ignore_ascii_case(field.name()));
            array.column_by_name(field.name()).or_else(|| similar().map(|index| array.column(index)))
        };
        let sources = fields.iter().map(named).collect::<Option<Vec<_>>>();
        let sources = sources.unwrap_or_else(|| array.columns().iter().collect());
        // What lies under a NULL struct must not fail the cast.
        let is_null = arrow::compute::is_null(array)?;
        let column = |(source, field): (&ArrayRef, &FieldRef)| match source.data_type() {
            DataType::Null => self.array(source, field.data_type()),
            _ => self.array(&nullif(source, &is_null)?, field.data_type()),
        };
        let columns = sources.into_iter().zip(fields).map(column).collect::<Result<_>>()?;
        Ok(StructArray::try_new_with_length(fields.clone(), columns, array.nulls().cloned(), array.len())?)
    }

    fn list(
        &self,
        to: &DataType,
        element: &FieldRef,
        offsets: OffsetBuffer<i32>,
        elements: &ArrayRef,
        nulls: Option<NullBuffer>,
    ) -> Result<ArrayRef> {
        let elements = self.array(elements, element.data_type())?;
        self.plain(&ListArray::try_new(Arc::clone(element), offsets, elements, nulls)?, to)
    }

    fn map(
        &self,
        entry: &FieldRef,
        is_sorted: bool,
        offsets: OffsetBuffer<i32>,
        keys_and_values: [&ArrayRef; 2],
        nulls: Option<NullBuffer>,
    ) -> Result<ArrayRef> {
        let DataType::Struct(pair) = entry.data_type() else { return Err(Error::internal("a map has no entries")) };
        let columns = keys_and_values.into_iter().zip(pair).map(|(from, to)| self.array(from, to.data_type()));
        let entries = StructArray::try_new(pair.clone(), columns.collect::<Result<_>>()?, None)?;
        Ok(Arc::new(MapArray::try_new(Arc::clone(entry), offsets, entries, nulls, is_sorted)?))
    }
}

fn no_such_cast(from: &DataType, to: &DataType) -> Error {
    Error::invalid(format!("cannot cast {} to {}", sql_name(from), sql_name(to)))
}

/// Leaves out the members that a slice has cut off, which must not fail the cast.
fn used_part(offsets: &OffsetBuffer<i32>, members: &dyn Array) -> (OffsetBuffer<i32>, ArrayRef) {
    let (start, end) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
    (OffsetBuffer::from_lengths(offsets.lengths()), members.slice(start, end - start))
}

fn element_of(data_type: &DataType) -> Option<&FieldRef> {
    match data_type {
        DataType::List(element)
        | DataType::LargeList(element)
        | DataType::ListView(element)
        | DataType::LargeListView(element)
        | DataType::FixedSizeList(element, _) => Some(element),
        _ => None,
    }
}

/// Any kind of list as the plain kind. `None` for what is no list.
pub fn as_list(array: &ArrayRef) -> Result<Option<ListArray>> {
    let Some(element) = element_of(array.data_type()) else { return Ok(None) };
    if let Some(list) = array.as_list_opt() {
        return Ok(Some(list.clone()));
    }
    let plain = DataType::List(Arc::new(Field::new_list_field(element.data_type().clone(), true)));
    Ok(Some(arrow::compute::cast(array, &plain)?.as_list().clone()))
}
