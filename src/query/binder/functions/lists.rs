//! The functions on arrays whose results differ from DataFusion's, and the kernels that turn arrays into rows.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int32Array, Int64Array, ListArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Int64Type};
use boathouse_base::error::{Error, Result};
use datafusion::common::utils::list_ndims;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::Unnest;

use super::exactly;
use crate::binder::call::Call;
use crate::binder::context::{Binder, Typed};
use crate::binder::routines::Routine;
use crate::binder::types::CoercionContext;

pub fn bind(binder: &Binder<'_>, name: &str, mut args: Vec<Typed>) -> Result<Typed> {
    match name {
        "cardinality" => Ok(binder.kernel(Routine::ELEMENT_COUNT, DataType::Int64).call(args)),
        "explode" => {
            let [array] = exactly(name, args)?;
            let element = binder.array_element_type(name, &array)?;
            Ok(Typed::new(Expr::Unnest(Unnest::new(array.expr)), element))
        }
        "array_sort" => {
            let defaults = ["ASC", "NULLS LAST"].map(Typed::literal);
            args.extend(defaults.into_iter().skip(args.len() - 1));
            binder.builtin(name, args)
        }
        // Spark has the array first, and PostgreSQL and DuckDB the element.
        "array_prepend" => {
            let [first, second] = exactly(name, args)?;
            let has_array_first = list_ndims(&first.data_type) > list_ndims(&second.data_type);
            let (array, element) = if has_array_first { (first, second) } else { (second, first) };
            let element = binder.array(vec![element])?;
            binder.call("array_concat", vec![element, array])
        }
        "array_has_all" => Ok(binder.kernel(Routine::HAS_ALL, DataType::Boolean).call(args)),
        "array_has_any" => Ok(binder.kernel(Routine::HAS_ANY, DataType::Boolean).call(args)),
        "array_position" => {
            let start = args.drain(2..).next().unwrap_or_else(|| Typed::literal(1_i64));
            Ok(binder.kernel(Routine::FIRST_FROM, DataType::Int64).call([binder.call("array_positions", args)?, start]))
        }
        "array_positions" => {
            Ok(binder.kernel(Routine::FIND_ELEMENTS, DataType::new_list(DataType::Int64, true)).call(args))
        }
        _ => binder.array(args),
    }
}

impl Binder<'_> {
    pub(super) fn array(&self, elements: Vec<Typed>) -> Result<Typed> {
        let (elements, element) = self.unify(elements, CoercionContext::Choice, "an array")?;
        if !element.is_null() || self.may_hold_placeholder(&elements) {
            return self.builtin("make_array", elements);
        }
        let offsets = OffsetBuffer::from_lengths([elements.len()]);
        let nulls = arrow::array::new_null_array(&element, elements.len());
        let list = ListArray::try_new(Arc::new(Field::new_list_field(element, true)), offsets, nulls, None)?;
        Ok(Typed::literal(datafusion::common::ScalarValue::List(Arc::new(list))))
    }
}

/// The positions in each list of the second argument. NULL finds NULL.
pub fn find(call: &Call<'_>) -> Result<ArrayRef> {
    let (lists, wanted) = (call.array(0)?, call.array(1)?);
    let lists = lists.as_list::<i32>();
    let compare = arrow::array::make_comparator(lists.values(), &wanted, Default::default())?;
    let found = lists.offsets().windows(2).enumerate().map(|(row, ends)| {
        let elements = (ends[0] as usize..ends[1] as usize).zip(1..);
        let compare = &compare;
        lists.is_valid(row).then(|| {
            elements.filter(move |(index, _)| compare(*index, row).is_eq()).map(|(_, position)| Some(position))
        })
    });
    Ok(Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(found)))
}

/// The first of each list of positions that is not below the second argument.
pub fn first_from(call: &Call<'_>) -> Result<ArrayRef> {
    let (lists, starts) = (call.array(0)?, call.integers(1)?);
    let first = |(row, positions): (usize, Option<ArrayRef>)| {
        let start = starts.get(row)?;
        positions?.as_primitive::<Int64Type>().values().iter().copied().find(|position| *position >= start)
    };
    Ok(Arc::new(lists.as_list::<i32>().iter().enumerate().map(first).collect::<Int64Array>()))
}

/// Of an array or a map. An array inside counts as one element.
pub fn element_counts(call: &Call<'_>) -> Result<ArrayRef> {
    let values = call.array(0)?;
    let offsets = values.as_map_opt().map_or_else(|| values.as_list::<i32>().offsets(), |maps| maps.offsets());
    Ok(Arc::new(Int64Array::new(offsets.lengths().map(|count| count as i64).collect(), values.nulls().cloned())))
}

/// DataFusion can keep the row of a NULL list, but not that of an empty one.
pub fn null_if_empty(call: &Call<'_>) -> Result<ArrayRef> {
    let lists = call.array(0)?;
    let is_empty: BooleanArray = lists.as_list::<i32>().offsets().lengths().map(|length| Some(length == 0)).collect();
    Ok(arrow::compute::nullif(&lists, &is_empty)?)
}

/// For each list, the list of its indexes from 0.
pub fn positions(call: &Call<'_>) -> Result<ArrayRef> {
    let lists = call.array(0)?;
    let offsets = lists.as_list::<i32>().offsets();
    let indexes: Int32Array = offsets.lengths().flat_map(|length| (0..).take(length)).collect::<Vec<i32>>().into();
    let field = Arc::new(Field::new_list_field(DataType::Int32, true));
    let offsets = OffsetBuffer::from_lengths(offsets.lengths());
    Ok(Arc::new(ListArray::try_new(field, offsets, Arc::new(indexes), lists.nulls().cloned())?))
}

/// The one element of each list, for a subquery that is used as a value.
pub fn only_value(call: &Call<'_>) -> Result<ArrayRef> {
    let lists = call.array(0)?;
    let lists = lists.as_list::<i32>();
    let place = |(row, ends): (usize, &[i32])| match ends[1] - ends[0] {
        _ if lists.is_null(row) => Ok(None),
        0 => Ok(None),
        1 => Ok(Some(ends[0].unsigned_abs())),
        count => Err(Error::invalid(format!(
            "a subquery used as a value returned {count} rows. Aggregate it, or add LIMIT 1."
        ))),
    };
    let places: UInt32Array = lists.offsets().windows(2).enumerate().map(place).collect::<Result<_>>()?;
    Ok(arrow::compute::take(lists.values(), &places, None)?)
}
