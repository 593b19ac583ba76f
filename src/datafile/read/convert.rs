//! Rebuilds decoded columns in the shape and types of today's fields.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::compute::{cast, nullif};
use arrow::datatypes::{DataType, Fields};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Type;
use boathouse_variant::{self as variant, Found, Step};
use datafusion_common::ScalarValue;
use foldhash::HashMap;

use super::casts::cast_stored;
use super::mapping::MappedColumn;

/// Where a wanted field's values come from.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum Source {
    /// The file lacks the field, or its partition gives it. `None` is NULL.
    Constant(Option<ScalarValue>),
    Column {
        name: String,
        conversion: Conversion,
    },
}

#[derive(PartialEq, Eq, Hash)]
pub(super) enum Conversion {
    Leaf(Type),
    Variant,
    /// A VARIANT of which only a path is wanted.
    Shredded,
    List(Box<Conversion>),
    Map(Box<Conversion>, Box<Conversion>),
    Struct(Vec<Source>),
}

/// The decoded columns of a batch, or the fields of a struct.
pub(super) struct Decoded<'a> {
    by_name: HashMap<&'a str, &'a ArrayRef>,
    row_count: usize,
    /// By a VARIANT's field id. A path is often read in two ways, and followed once.
    found: HashMap<(i32, &'a [Step]), Found>,
}

impl<'a> Decoded<'a> {
    pub fn new(fields: &'a Fields, columns: &'a [ArrayRef], row_count: usize) -> Self {
        let by_name = fields.iter().map(|field| field.name().as_str()).zip(columns).collect();
        Self { by_name, row_count, found: HashMap::default() }
    }

    pub fn column(&mut self, wanted: &'a MappedColumn) -> Result<ArrayRef> {
        self.follow(wanted).map_err(|error| error.context(format_args!("column '{}'", wanted.path.column().name)))
    }

    fn follow(&mut self, wanted: &'a MappedColumn) -> Result<ArrayRef> {
        let MappedColumn { path, parents, source, .. } = wanted;
        let (mut parent, mut nulls): (Option<&StructArray>, _) = (None, None);
        let inside = |parent: Option<&'a StructArray>, name: &str| match parent {
            Some(parent) => parent.column_by_name(name),
            None => self.by_name.get(name).copied(),
        };
        // No leaf is read for a path that has only NULLs.
        let all_null = || Ok(new_null_array(&path.data_type(), self.row_count));
        for name in parents {
            let Some(next) = inside(parent, name) else { return all_null() };
            nulls = NullBuffer::union(nulls.as_ref(), next.nulls());
            parent = Some(next.as_struct_opt().ok_or_else(unexpected)?);
        }
        let field = path.fields().nth(parents.len()).ok_or_else(unexpected)?;
        let to = if parents.is_empty() { field.data_type.to_arrow() } else { field.data_type.to_nested_arrow() };
        let values = match (source, &path.variant) {
            (Source::Column { name, conversion: Conversion::Shredded }, Some(within)) => {
                let Some(group) = inside(parent, name) else { return all_null() };
                let found = match self.found.entry((field.id, &within.steps)) {
                    Entry::Occupied(entry) => entry.into_mut(),
                    Entry::Vacant(entry) => {
                        entry.insert(Found::in_group(&with_nulls(group, nulls.as_ref())?, &within.steps)?)
                    }
                };
                return found.read(&within.reading);
            }
            (Source::Column { name, conversion }, _) => {
                conversion.apply(inside(parent, name).ok_or_else(unexpected)?, &to)?
            }
            (Source::Constant(value), _) => constant(value.as_ref(), &to, self.row_count)?,
        };
        path.extract_below(parents.len(), with_parent_nulls(&values, nulls.as_ref())?)
    }

    fn field(&self, source: &Source, to: &DataType) -> Result<ArrayRef> {
        match source {
            Source::Constant(value) => constant(value.as_ref(), to, self.row_count),
            Source::Column { name, conversion } => {
                conversion.apply(self.by_name.get(name.as_str()).ok_or_else(unexpected)?, to)
            }
        }
    }
}

pub(super) fn constant(value: Option<&ScalarValue>, to: &DataType, row_count: usize) -> Result<ArrayRef> {
    match value {
        Some(value) => Ok(cast(&value.to_array_of_size(row_count)?, to)?),
        None => Ok(new_null_array(to, row_count)),
    }
}

impl Conversion {
    fn apply(&self, array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        Ok(match (self, to) {
            (Self::Leaf(wanted), _) => cast_stored(array, wanted, to)?,
            (Self::Variant, _) => variant::from_file(array)?,
            (Self::List(items), DataType::List(item)) => {
                let list = array.as_list_opt::<i32>().ok_or_else(unexpected)?;
                let values = items.apply(list.values(), item.data_type())?;
                Arc::new(ListArray::try_new(item.clone(), list.offsets().clone(), values, list.nulls().cloned())?)
            }
            (Self::Map(keys, values), DataType::Map(entry, sorted)) => {
                let map = array.as_map_opt().ok_or_else(unexpected)?;
                let DataType::Struct(pair) = entry.data_type() else { return Err(unexpected()) };
                let keys = keys.apply(map.keys(), pair[0].data_type())?;
                let values = values.apply(map.values(), pair[1].data_type())?;
                let entries = StructArray::try_new(pair.clone(), vec![keys, values], None)?;
                Arc::new(MapArray::try_new(
                    entry.clone(),
                    map.offsets().clone(),
                    entries,
                    map.nulls().cloned(),
                    *sorted,
                )?)
            }
            (Self::Struct(sources), DataType::Struct(fields)) => {
                let stored = array.as_struct_opt().ok_or_else(unexpected)?;
                let decoded = Decoded::new(stored.fields(), stored.columns(), stored.len());
                // DataFusion reads a field without looking at its struct, so defaults and required fields must be NULL
                // where the struct is.
                let children = sources.iter().zip(fields).map(|(source, field)| {
                    let child = decoded.field(source, field.data_type());
                    with_parent_nulls(
                        &child.map_err(|error| error.context(format_args!("column '{}'", field.name())))?,
                        stored.nulls(),
                    )
                });
                let children = children.collect::<Result<_>>()?;
                Arc::new(StructArray::try_new_with_length(
                    fields.clone(),
                    children,
                    stored.nulls().cloned(),
                    stored.len(),
                )?)
            }
            _ => return Err(unexpected()),
        })
    }
}

/// Makes `array` NULL where its parent is, down through its structs.
pub(super) fn with_parent_nulls(array: &ArrayRef, parent: Option<&NullBuffer>) -> Result<ArrayRef> {
    let hidden = with_nulls(array, parent)?;
    match hidden.as_struct_opt().filter(|_| parent.is_some_and(|nulls| nulls.null_count() > 0)) {
        Some(inner) if !variant::is_variant(inner.data_type()) => {
            let children =
                inner.columns().iter().map(|child| with_parent_nulls(child, parent)).collect::<Result<_>>()?;
            let (fields, nulls) = (inner.fields().clone(), inner.nulls().cloned());
            Ok(Arc::new(StructArray::try_new_with_length(fields, children, nulls, inner.len())?))
        }
        _ => Ok(hidden),
    }
}

fn with_nulls(array: &ArrayRef, parent: Option<&NullBuffer>) -> Result<ArrayRef> {
    match parent.filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) => Ok(nullif(array, &BooleanArray::new(!nulls.inner(), None))?),
        None => Ok(array.clone()),
    }
}

fn unexpected() -> Error {
    Error::internal("a decoded column does not have the shape of its schema")
}
