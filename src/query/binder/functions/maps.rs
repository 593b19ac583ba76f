//! Makes maps, and looks keys up. DataFusion's own constructor fails when the keys are constants and the values are not.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, UInt32Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field};
use boathouse_base::error::{Error, Result};
use boathouse_scalar::is_widening;
use boathouse_scalar::maps::check_map_keys;
use boathouse_variant::{self as variant, CastMode, contains_variant};
use datafusion::logical_expr::Operator;

use super::exactly;
use crate::binder::call::Call;
use crate::binder::context::{Binder, Typed};
use crate::binder::routines::Routine;
use crate::binder::types::needs_cast;

pub fn bind(binder: &Binder<'_>, name: &str, args: Vec<Typed>) -> Result<Typed> {
    match name {
        "map_extract" => exactly(name, args).and_then(|[map, key]| binder.look_up(map, key)),
        _ if args.len() == 2 && args.iter().all(|arg| arg.data_type.is_list()) => binder.map_of_arrays(args),
        _ => binder.map(args),
    }
}

impl Binder<'_> {
    /// An array of the key's value, which holds NULL if the map has none.
    fn look_up(&self, map: Typed, key: Typed) -> Result<Typed> {
        let key_type = self.array_element_type("map_extract", &self.call("map_keys", vec![map.clone()])?)?;
        let key = if key.data_type.is_numeric() && !is_widening(&key.data_type, &key_type) {
            // A key that the map's type would round is in no map.
            let key = self.copyable(key)?;
            let converted = self.cast(key.clone(), &key_type, CastMode::Try)?;
            self.choose(vec![(self.compare(converted.clone(), Operator::Eq, key)?, converted)], None, "a subscript")?
        } else {
            self.coerce(key, &key_type)?
        };
        self.builtin("map_extract", vec![map, self.positive_zeros(key)])
    }

    fn map(&self, args: Vec<Typed>) -> Result<Typed> {
        if !args.len().is_multiple_of(2) {
            return Err(Error::invalid("map takes a key and a value for each entry, as in map('a', 1, 'b', 2)"));
        }
        let (keys, values) = args.as_chunks().0.iter().map(|[key, value]| (key.clone(), value.clone())).unzip();
        self.map_of_arrays(vec![self.array(keys)?, self.array(values)?])
    }

    fn map_of_arrays(&self, args: Vec<Typed>) -> Result<Typed> {
        let [keys, values] = exactly("map_from_arrays", args)?;
        let key = match self.array_element_type("map_from_arrays", &keys)? {
            DataType::Null => DataType::Utf8,
            key if contains_variant(&key) => return Err(needs_cast(&variant::data_type(), "a map's key")),
            key => key,
        };
        let value = self.array_element_type("map_from_arrays", &values)?;
        let keys = self.positive_zeros(self.coerce(keys, &DataType::new_list(key.clone(), true))?);
        let values = self.coerce(values, &DataType::new_list(value.clone(), true))?;
        let pair = vec![Field::new("key", key, false), Field::new("value", value, true)];
        let returns = DataType::Map(Arc::new(Field::new_struct("entries", pair, false)), false);
        Ok(self.kernel(Routine::MAP_OF_LISTS, returns).call([keys, values]))
    }
}

/// Pairs each list of keys with its list of values. The map is NULL where either is.
pub fn of_lists(call: &Call<'_>) -> Result<ArrayRef> {
    let no_map = || Error::internal("a map constructor must return a map");
    let DataType::Map(entry, _) = call.returns else { return Err(no_map()) };
    let DataType::Struct(pair) = entry.data_type() else { return Err(no_map()) };
    let (keys, values) = (call.array(0)?, call.array(1)?);
    let nulls = NullBuffer::union(keys.nulls(), values.nulls());
    let (offsets, keys) = elements(keys.as_list(), nulls.as_ref())?;
    let (value_offsets, values) = elements(values.as_list(), nulls.as_ref())?;
    if offsets != value_offsets {
        return Err(Error::invalid("a map needs as many keys as values"));
    }
    check_map_keys(&keys, &offsets)?;
    let entries = StructArray::try_new(pair.clone(), vec![keys, values], None)?;
    Ok(Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, false)?))
}

/// The elements of the rows that `nulls` leaves, and their offsets.
fn elements(lists: &ListArray, nulls: Option<&NullBuffer>) -> Result<(OffsetBuffer<i32>, ArrayRef)> {
    let range = |(row, ends): (usize, &[i32])| match nulls {
        Some(nulls) if nulls.is_null(row) => 0..0,
        _ => ends[0].unsigned_abs()..ends[1].unsigned_abs(),
    };
    let ranges = || lists.offsets().windows(2).enumerate().map(range);
    let elements = take(lists.values(), &UInt32Array::from_iter_values(ranges().flatten()), None)?;
    Ok((OffsetBuffer::from_lengths(ranges().map(|range| range.len())), elements))
}
