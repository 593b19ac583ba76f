//! Copies rows out of the larger buffers that they would keep alive.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, GenericByteViewArray, GenericByteViewBuilder, RecordBatch, RecordBatchOptions,
    UInt32Array, make_array,
};
use arrow::compute::take_record_batch;
use arrow::datatypes::{ByteViewType, DataType, Field, FieldRef};
use foldhash::{HashMap, HashSet};

use super::{Footprint, used_bytes};
use crate::error::Result;

/// What a column's bookkeeping and rounded buffers take, however few its rows.
const COLUMN_SLACK_BYTES: usize = 1024;
/// A batch of a scan can straddle pages and keep twice its size, which is not worth a copy.
const SPARSE_FACTOR: usize = 3;
/// A shorter value is cheaper to copy again than to look up.
const SHARED_VALUE_BYTES: usize = 64;

/// The same rows, copied if they keep much more memory than they need.
pub fn compacted(rows: RecordBatch) -> Result<RecordBatch> {
    if Footprint::of(&rows) <= SPARSE_FACTOR * used_bytes(&rows) + COLUMN_SLACK_BYTES * rows.num_columns() {
        return Ok(rows);
    }
    copied(&rows)
}

/// The same rows in buffers of their own.
pub fn copied(rows: &RecordBatch) -> Result<RecordBatch> {
    detached(&take_record_batch(rows, &UInt32Array::from_iter_values(0..rows.num_rows() as u32))?)
}

/// Copies what views refer to, at any depth. Picking rows copies all else.
pub fn detached(rows: &RecordBatch) -> Result<RecordBatch> {
    let columns = rows.columns().iter().map(detached_array).collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    Ok(RecordBatch::try_new_with_options(rows.schema(), columns, &options)?)
}

fn detached_array(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        DataType::Utf8View => Arc::new(detached_views(array.as_string_view())),
        DataType::BinaryView => Arc::new(detached_views(array.as_binary_view())),
        nested if has_views(nested) => {
            let data = array.to_data();
            let child = |child: &_| Ok(detached_array(&make_array(Clone::clone(child)))?.to_data());
            let children = data.child_data().iter().map(child).collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => array.clone(),
    })
}

pub fn has_views(data_type: &DataType) -> bool {
    match data_type {
        DataType::Utf8View | DataType::BinaryView => true,
        DataType::Struct(children) => children.iter().any(|child| has_views(child.data_type())),
        DataType::List(child)
        | DataType::LargeList(child)
        | DataType::FixedSizeList(child, _)
        | DataType::Map(child, _) => has_views(child.data_type()),
        _ => false,
    }
}

/// The same type with offsets in place of views, so that a copy of its rows shares nothing, and its size is plain to see.
/// A VARIANT loses its mark, which only its own layout may have.
pub fn without_views(data_type: &DataType) -> DataType {
    let child =
        |field: &FieldRef| Arc::new(Field::new(field.name(), without_views(field.data_type()), field.is_nullable()));
    match data_type {
        DataType::Utf8View => DataType::LargeUtf8,
        DataType::BinaryView => DataType::LargeBinary,
        DataType::Struct(children) => DataType::Struct(children.iter().map(child).collect()),
        DataType::List(item) => DataType::List(child(item)),
        DataType::Map(entry, is_sorted) => DataType::Map(child(entry), *is_sorted),
        other => other.clone(),
    }
}

/// Rows often share one large value, such as a VARIANT's metadata, and go on doing so.
fn detached_views<T: ByteViewType>(values: &GenericByteViewArray<T>) -> GenericByteViewArray<T> {
    let place = |value: &T::Native| {
        let bytes: &[u8] = value.as_ref();
        (bytes.as_ptr(), bytes.len())
    };
    let mut seen = HashSet::default();
    if values.iter().flatten().map(place).all(|place| place.1 < SHARED_VALUE_BYTES || seen.insert(place)) {
        return values.gc();
    }
    let mut distinct = GenericByteViewBuilder::<T>::new();
    let mut indexes = HashMap::default();
    let picks = values.iter().map(|value| {
        let next = indexes.len();
        *indexes.entry(value.map(place)).or_insert_with(|| {
            distinct.append_option(value);
            next
        })
    });
    let picks: Vec<_> = picks.collect();
    let (views, buffers, _) = distinct.finish().into_parts();
    GenericByteViewArray::new(picks.into_iter().map(|pick| views[pick]).collect(), buffers, values.nulls().cloned())
}

#[cfg(test)]
mod tests {
    use arrow::array::{BinaryViewArray, Int64Array, StringViewArray, StructArray};
    use arrow::datatypes::Field;

    use super::*;

    fn texts() -> ArrayRef {
        let text = |row: i32| (row % 7 != 0).then(|| format!("{row:0>1000}"));
        Arc::new((0..4000).map(text).collect::<StringViewArray>())
    }

    #[test]
    fn a_few_rows_let_go_of_their_batch_at_any_depth() {
        let blobs: ArrayRef = Arc::new(texts().as_string_view().clone().to_binary_view());
        let nested = StructArray::from(vec![(Arc::new(Field::new("blob", DataType::BinaryView, true)), blobs)]);
        for column in [texts(), Arc::new(nested), Arc::new(Int64Array::from_iter_values(0..100_000))] {
            let few = RecordBatch::try_from_iter([("column", column)]).unwrap().slice(5, 10);
            let copy = compacted(few.clone()).unwrap();
            assert_eq!(copy, few);
            assert!(Footprint::of(&few) > 500_000 && Footprint::of(&copy) < 12_000, "{}", few.schema());
        }
    }

    #[test]
    fn a_shared_value_is_copied_once() {
        let picks = UInt32Array::from_iter_values((0..1000).map(|row| row % 3));
        let blobs: BinaryViewArray = texts().as_string_view().clone().to_binary_view();
        let all = RecordBatch::try_from_iter([("text", texts()), ("blob", Arc::new(blobs))]).unwrap();
        let repeated = take_record_batch(&all, &picks).unwrap();
        let copy = detached(&repeated).unwrap();
        assert_eq!(copy, repeated);
        assert!(Footprint::of(&copy) < 80_000, "{}", Footprint::of(&copy));
    }
}
