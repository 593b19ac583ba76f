//! Casts to and from VARIANT, and between arrays, maps and structs, which may hold one at any depth.

mod from_variant;
pub(crate) mod scalar;
mod to_variant;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, UInt32Array, new_null_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{nullif, take};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};

pub use self::from_variant::{cannot_convert, excerpt};
pub use self::to_variant::to_variant;
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::position_of;
use boathouse_scalar::is_widening;
use boathouse_scalar::maps::check_map_keys;
use boathouse_scalar::time::Zone;

use crate::column::Variants;
use crate::types::{contains_variant, is_variant, sql_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CastMode {
    /// CAST: what cannot convert is an error.
    Strict,
    /// TRY_CAST: what cannot convert is NULL.
    Try,
    /// A write to a column: like CAST, but the conversion to an integer or a boolean must be exact.
    Assignment,
    /// A cast that the user did not write: a VARIANT that cannot convert, or would lose digits, is an error.
    Implicit,
}

/// Casts between any two types.
pub fn cast(array: &ArrayRef, to: &DataType, mode: CastMode, time_zone: &str) -> Result<ArrayRef> {
    Cast { mode, zone: time_zone.parse()?, time_zone }.array(array, to)
}

struct Cast<'a> {
    mode: CastMode,
    zone: Zone,
    time_zone: &'a str,
}

impl Cast<'_> {
    fn array(&self, array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let from = array.data_type();
        match (from, to) {
            _ if from == to => Ok(Arc::clone(array)),
            (DataType::Null, _) => Ok(new_null_array(to, array.len())),
            (DataType::Dictionary(_, values), _) => self.array(&arrow::compute::cast(array, values)?, to),
            _ if is_variant(to) => {
                to_variant(array, |_, error| if self.mode == CastMode::Try { Ok(()) } else { Err(error) })
            }
            _ if is_variant(from) => self.variants(&Variants::new(array)?, to),
            _ if !from.is_nested() || (to.is_string() && !contains_variant(from)) => self.plain(array, to),
            (DataType::Struct(_), DataType::Struct(fields)) => Ok(Arc::new(self.fields(array.as_struct(), fields)?)),
            (DataType::Map(..), DataType::Map(entry, is_sorted)) => {
                let map = array.as_map();
                let (offsets, entries) = live_elements(array, map.offsets(), map.entries())?;
                let entries = entries.as_struct();
                self.map(entry, *is_sorted, offsets, [entries.column(0), entries.column(1)], map.nulls().cloned())
            }
            // These go through JSON, so that the VARIANTs inside print as documents and not as bytes.
            _ if to.is_string() => self.array(&to_variant(array, |_, error| Err(error))?, to),
            _ => match (as_list(array)?, element_of(to)) {
                (Some(list), Some(element)) => {
                    let (offsets, elements) = live_elements(&list, list.offsets(), list.values())?;
                    self.list(to, element, offsets, &elements, list.nulls().cloned())
                }
                _ => Err(no_such_cast(from, to)),
            },
        }
    }

    fn plain(&self, array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let cast = if self.mode == CastMode::Try { boathouse_scalar::try_cast } else { boathouse_scalar::cast };
        cast(array, to, self.time_zone)
    }

    /// Fields match by name, in any case. If there are as many and the names differ, they match by position.
    fn fields(&self, array: &StructArray, fields: &Fields) -> Result<StructArray> {
        let named = |field: &FieldRef| {
            position_of(array.column_names().into_iter(), field.name()).map(|index| array.column(index))
        };
        let mut sources: Vec<_> = fields.iter().map(named).collect();
        if fields.len() == array.num_columns() && sources.iter().any(Option::is_none) {
            sources = array.columns().iter().map(Some).collect();
        } else if sources.iter().all(Option::is_none) {
            let (from, to) = (array.num_columns(), fields.len());
            return Err(Error::invalid(format!("cannot cast a STRUCT of {from} fields to one of {to}")));
        }
        // What lies under a NULL struct must not fail the cast.
        let is_null = arrow::compute::is_null(array)?;
        let column = |(source, field): (Option<&ArrayRef>, &FieldRef)| match source {
            Some(source) if !source.data_type().is_null() => self.array(&nullif(source, &is_null)?, field.data_type()),
            _ => Ok(new_null_array(field.data_type(), array.len())),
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
        Ok(arrow::compute::cast(&ListArray::try_new(Arc::clone(element), offsets, elements, nulls)?, to)?)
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
        let columns: Vec<_> = columns.collect::<Result<_>>()?;
        if columns.first().is_some_and(|keys| keys.null_count() > 0) {
            return Err(Error::invalid("a map's key does not convert, and cannot be NULL"));
        }
        if let Some(keys) =
            columns.first().filter(|keys| !is_widening(keys_and_values[0].data_type(), keys.data_type()))
        {
            check_map_keys(keys, &offsets).map_err(|error| error.context("after the cast"))?;
        }
        let entries = StructArray::try_new(pair.clone(), columns, None)?;
        Ok(Arc::new(MapArray::try_new(Arc::clone(entry), offsets, entries, nulls, is_sorted)?))
    }
}

fn no_such_cast(from: &DataType, to: &DataType) -> Error {
    Error::invalid(format!("cannot cast {} to {}", sql_name(from), sql_name(to)))
}

/// The elements of the rows that are not NULL, and their offsets. A slice or a NULL row can hide others, of any value.
pub fn live_elements(
    rows: &dyn Array,
    offsets: &OffsetBuffer<i32>,
    elements: &dyn Array,
) -> Result<(OffsetBuffer<i32>, ArrayRef)> {
    let ranges = || {
        let live = |(row, ends): (usize, &[i32])| if rows.is_null(row) { 0..0 } else { ends[0] as u32..ends[1] as u32 };
        offsets.windows(2).enumerate().map(live)
    };
    if ranges().map(|range| range.len()).sum::<usize>() == elements.len() {
        return Ok((offsets.clone(), elements.slice(0, elements.len())));
    }
    let live = take(elements, &UInt32Array::from_iter_values(ranges().flatten()), None)?;
    Ok((OffsetBuffer::from_lengths(ranges().map(|range| range.len())), live))
}

pub fn element_of(data_type: &DataType) -> Option<&FieldRef> {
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
