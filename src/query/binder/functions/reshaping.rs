//! Functions that make an array or a map from the parts of others.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, Field};
use boathouse_base::error::{Error, Result};
use boathouse_variant::is_variant;
use datafusion::logical_expr::Expr;

use crate::binder::call::Call;
use crate::binder::closure::elements_of;
use crate::binder::context::{Binder, Typed};
use crate::binder::growth::check_size;
use crate::binder::routines::Routine;

pub fn bind(binder: &Binder<'_>, name: &str, args: Vec<Typed>) -> Result<Typed> {
    let first = args.first().map_or(DataType::Null, |first| first.data_type.clone());
    match name {
        "slice" => Ok(binder.kernel(Routine::SLICE, first).call(args)),
        "array_slice" => {
            let stride = (args.len() == 3).then(|| Typed::literal(1_i64));
            Ok(binder.kernel(Routine::SLICE_BETWEEN, first).call(args.into_iter().chain(stride)))
        }
        "array_insert" => Ok(binder.kernel(Routine::INSERT_ELEMENT, first).call(args)),
        "sequence" if args.len() == 3 && first.is_temporal() => super::series::bind(binder, name, args),
        "sequence" if args.len() == 3 => binder.call("generate_series", args),
        "sequence" if first.is_integer() => binder.expand("generate_series(a, b, IF(a <= b, 1, -1))", args),
        "sequence" => binder.expand(
            "IF(a <= b, generate_series(a, b, INTERVAL '1 day'), generate_series(a, b, INTERVAL '-1 day'))",
            args,
        ),
        "map_concat" => {
            let maps = args.into_iter().map(|map| binder.copyable(map)).collect::<Result<Vec<_>>>()?;
            let all = |part: &str| {
                binder.call(
                    "array_concat",
                    maps.iter().map(|map| binder.call(part, vec![map.clone()])).collect::<Result<_>>()?,
                )
            };
            let is_whole = maps.iter().map(|map| map.expr.clone().is_not_null()).reduce(Expr::and).unwrap_or_default();
            binder.choose(
                vec![(is_whole, binder.call("map_from_arrays", vec![all("map_keys")?, all("map_values")?])?)],
                None,
                name,
            )
        }
        _ => {
            let entry = match &first {
                DataType::List(entry) => entry.data_type(),
                _ => &DataType::Null,
            };
            let names = match entry {
                DataType::Struct(fields) if fields.len() == 2 && !is_variant(entry) => {
                    fields.iter().map(|field| Typed::literal(field.name().as_str()))
                }
                _ => {
                    return Err(Error::invalid(
                        "map_from_entries takes an array of structs, each with a key and a value",
                    ));
                }
            };
            binder.expand(
                "map_from_arrays(transform(a, entry -> entry[b]), transform(a, entry -> entry[c]))",
                args.iter().cloned().chain(names).collect(),
            )
        }
    }
}

/// Makes a list for each of `lists`. `choose` gives the places in `values` of its elements, with `None` for a NULL.
fn rearrange(
    lists: &ListArray,
    values: &dyn Array,
    mut choose: impl FnMut(usize, Range<u32>) -> Result<Option<Vec<Option<u32>>>>,
) -> Result<ArrayRef> {
    let (mut places, mut lengths, mut is_valid) = (Vec::new(), Vec::new(), Vec::new());
    for row in 0..lists.len() {
        let chosen = if lists.is_valid(row) { choose(row, elements_of(lists, row))? } else { None };
        is_valid.push(chosen.is_some());
        lengths.push(chosen.as_ref().map_or(0, Vec::len));
        places.extend(chosen.into_iter().flatten());
    }
    let (element, values) =
        (Field::new_list_field(values.data_type().clone(), true), take(values, &UInt32Array::from(places), None)?);
    Ok(Arc::new(ListArray::try_new(
        element.into(),
        OffsetBuffer::from_lengths(lengths),
        values,
        Some(is_valid.into()),
    )?))
}

fn no_zero(function: &str) -> Error {
    Error::invalid(format!("{function} counts from 1, or from -1 at the end"))
}

pub fn slice(call: &Call<'_>) -> Result<ArrayRef> {
    let (lists, starts, lengths) = (call.array(0)?, call.integers(1)?, call.integers(2)?);
    rearrange(lists.as_list(), lists.as_list::<i32>().values(), |row, elements| {
        let Some((start, length)) = starts.get(row).zip(lengths.get(row)) else { return Ok(None) };
        let length = usize::try_from(length).map_err(|_| Error::invalid("slice takes a length of 0 or more"))?;
        let skipped = match start {
            0 => return Err(no_zero("slice")),
            1.. => start as usize - 1,
            _ => elements.len().checked_sub(start.unsigned_abs() as usize).unwrap_or(usize::MAX),
        };
        Ok(Some(elements.skip(skipped).take(length).map(Some).collect()))
    })
}

/// As DuckDB slices. DataFusion's own overflows on a large stride.
pub fn slice_between(call: &Call<'_>) -> Result<ArrayRef> {
    let (lists, starts, ends, strides) = (call.array(0)?, call.integers(1)?, call.integers(2)?, call.integers(3)?);
    rearrange(lists.as_list(), lists.as_list::<i32>().values(), |row, elements| {
        let Some(((start, end), stride)) = starts.get(row).zip(ends.get(row)).zip(strides.get(row)) else {
            return Ok(None);
        };
        if stride == 0 {
            return Err(Error::invalid("a slice's stride cannot be 0"));
        }
        let (length, step) = (elements.len() as i64, stride.unsigned_abs() as usize);
        let offset = |bound: i64| if bound < 0 { bound + length } else { bound - 1 };
        let (low, high) = if stride > 0 { (start, end) } else { (end, start) };
        let places = (offset(low).max(0)..=offset(high).min(length - 1)).map(|it| Some(elements.start + it as u32));
        Ok(Some(if stride > 0 { places.step_by(step).collect() } else { places.rev().step_by(step).collect() }))
    })
}

/// A place beyond either end is reached through NULLs.
pub fn insert(call: &Call<'_>) -> Result<ArrayRef> {
    const BYTES_PER_ELEMENT: i128 = 32;
    let (lists, places, items) = (call.array(0)?, call.integers(1)?, call.array(2)?);
    let (old, mut element_count) = (lists.as_list::<i32>().values(), 0);
    rearrange(lists.as_list(), &arrow::compute::concat(&[old, &items])?, |row, elements| {
        let Some(place) = places.get(row) else { return Ok(None) };
        let before = (place.unsigned_abs() as usize).checked_sub(1).ok_or_else(|| no_zero("array_insert"))?;
        element_count += before as i128;
        check_size("array_insert", element_count * BYTES_PER_ELEMENT)?;
        if element_count > i128::from(i32::MAX / 2) {
            return Err(Error::exhausted("array_insert would make too long an array"));
        }
        let mut chosen: Vec<_> =
            if place > 0 { elements.map(Some).collect() } else { elements.rev().map(Some).collect() };
        chosen.resize(chosen.len().max(before), None);
        chosen.insert(before, Some((old.len() + row) as u32));
        if place < 0 {
            chosen.reverse();
        }
        Ok(Some(chosen))
    })
}

/// The first of the elements that come most often in each sorted list.
pub fn most_frequent(call: &Call<'_>) -> Result<ArrayRef> {
    let lists = call.array(0)?;
    let lists = lists.as_list::<i32>();
    let compare = arrow::array::make_comparator(lists.values(), lists.values(), Default::default())?;
    let place = |row| {
        let places: Vec<_> = elements_of(lists, row).collect();
        let runs = places.chunk_by(|left, right| compare(*left as usize, *right as usize).is_eq());
        runs.rev().max_by_key(|run| run.len()).map(|run| run[0])
    };
    Ok(take(lists.values(), &(0..lists.len()).map(place).collect::<UInt32Array>(), None)?)
}
