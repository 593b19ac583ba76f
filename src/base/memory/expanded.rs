//! How many bytes rows take once each has its own copy of what it shares: when they are sent, or converted.

use arrow::array::{Array, AsArray, OffsetSizeTrait, RecordBatch, RunArray, downcast_run_array};
use arrow::datatypes::{DataType, RunEndIndexType};

pub fn expanded_bytes(batch: &RecordBatch) -> usize {
    Measure { counts_metadata: true }.batch(batch)
}

/// Whether a value of this type can be of any size, and is copied for each row that repeats it. A view shares its bytes.
pub fn is_copied(data_type: &DataType) -> bool {
    match data_type {
        DataType::Utf8View | DataType::BinaryView => false,
        DataType::Struct(children) => children.iter().any(|child| is_copied(child.data_type())),
        other => other.is_nested() || other.is_string() || other.is_binary(),
    }
}

/// The number and the size of each row that has more than `most_bytes`, in order.
pub fn wide_rows(batch: &RecordBatch, most_bytes: usize) -> Vec<(usize, usize)> {
    let (mut found, mut unseen) = (Vec::new(), vec![(0, batch.num_rows())]);
    while let Some((first, count)) = unseen.pop() {
        match expanded_bytes(&batch.slice(first, count)) {
            size_bytes if size_bytes <= most_bytes || count == 0 => {}
            size_bytes if count == 1 => found.push((first, size_bytes)),
            _ => unseen.extend([(first + count / 2, count - count / 2), (first, count / 2)]),
        }
    }
    found
}

/// The size of the widest row, if that is more than `most_bytes`.
pub fn widest_row_bytes(batch: &RecordBatch, most_bytes: usize) -> Option<usize> {
    wide_rows(batch, most_bytes).into_iter().map(|(_, size_bytes)| size_bytes).max()
}

/// Cuts a batch into slices of at most about `target_bytes`, or of one row.
pub fn split(batch: RecordBatch, target_bytes: usize) -> Vec<RecordBatch> {
    Measure { counts_metadata: true }.split(batch, target_bytes)
}

/// Like [`split`], for rows whose VARIANTs will go on sharing the metadata that they share now.
pub fn split_keeping_metadata(batch: RecordBatch, target_bytes: usize) -> Vec<RecordBatch> {
    Measure { counts_metadata: false }.split(batch, target_bytes)
}

#[derive(Clone, Copy)]
struct Measure {
    counts_metadata: bool,
}

impl Measure {
    fn split(self, batch: RecordBatch, target_bytes: usize) -> Vec<RecordBatch> {
        let (size_bytes, rows) = (self.batch(&batch), batch.num_rows());
        if rows <= 1 || size_bytes <= target_bytes + target_bytes / 4 {
            return vec![batch];
        }
        let step = rows.div_ceil(size_bytes.div_ceil(target_bytes));
        // Rows differ in size, so a slice may need cutting again.
        let slices = (0..rows).step_by(step).map(|start| batch.slice(start, step.min(rows - start)));
        slices.flat_map(|slice| self.split(slice, target_bytes)).collect()
    }

    fn batch(self, batch: &RecordBatch) -> usize {
        batch.columns().iter().map(|column| self.array(column)).sum()
    }

    fn array(self, array: &dyn Array) -> usize {
        let view_bytes = |views: &[u128]| views.iter().map(|view| *view as u32 as usize + 4).sum();
        match array.data_type() {
            DataType::Utf8View => view_bytes(array.as_string_view().views()),
            DataType::BinaryView => view_bytes(array.as_binary_view().views()),
            DataType::Struct(fields) => {
                let stays_shared = |name: &str, data_type: &DataType| {
                    let is_plain = matches!(data_type, DataType::Binary | DataType::LargeBinary);
                    !self.counts_metadata && name == "metadata" && !is_plain
                };
                let children = fields.iter().zip(array.as_struct().columns());
                let own = children.filter(|(field, _)| !stays_shared(field.name(), field.data_type()));
                own.map(|(_, child)| self.array(child)).sum()
            }
            DataType::List(_) => self.list(array.as_list::<i32>().offsets(), array.as_list::<i32>().values()),
            DataType::LargeList(_) => self.list(array.as_list::<i64>().offsets(), array.as_list::<i64>().values()),
            DataType::Map(..) => self.list(array.as_map().offsets(), array.as_map().entries()),
            DataType::FixedSizeList(..) => self.array(array.as_fixed_size_list().values()),
            DataType::Dictionary(..) => {
                let dictionary = array.as_any_dictionary();
                // With no values every row is NULL, and has no key to look up.
                let keys = if dictionary.values().is_empty() { Vec::new() } else { dictionary.normalized_keys() };
                keys.into_iter().map(|key| self.value(dictionary.values(), key)).sum()
            }
            DataType::RunEndEncoded(..) => downcast_run_array!(array => self.runs(array), _ => 0),
            other => match other.primitive_width() {
                Some(width) => width * array.len(),
                None => array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_buffer_memory_size()),
            },
        }
    }

    fn list<O: OffsetSizeTrait>(self, offsets: &[O], values: &dyn Array) -> usize {
        let (Some(first), Some(last)) = (offsets.first(), offsets.last()) else { return 0 };
        size_of_val(offsets) + self.array(&values.slice(first.as_usize(), last.as_usize() - first.as_usize()))
    }

    fn runs<R: RunEndIndexType>(self, runs: &RunArray<R>) -> usize {
        (0..runs.len()).map(|row| self.value(runs.values(), runs.get_physical_index(row))).sum()
    }

    fn value(self, values: &dyn Array, index: usize) -> usize {
        match values.data_type() {
            DataType::Utf8 => values.as_string::<i32>().value(index).len() + 4,
            DataType::LargeUtf8 => values.as_string::<i64>().value(index).len() + 4,
            DataType::Binary => values.as_binary::<i32>().value(index).len() + 4,
            other => other.primitive_width().unwrap_or_else(|| self.array(&values.slice(index, 1))),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, DictionaryArray, Int32Array, StringArray, UInt32Array};
    use arrow::compute::{cast, take};

    use super::*;

    #[test]
    fn slices_follow_the_rows_own_sizes() {
        // The last 100 rows all point at one long string.
        let texts: ArrayRef = Arc::new(StringArray::from(vec!["a".into(), "b".repeat(1_000)]));
        let picks = UInt32Array::from_iter_values((0..1_000).map(|row| u32::from(row >= 900)));
        let views = take(&cast(&texts, &DataType::Utf8View).unwrap(), &picks, None).unwrap();
        let runs = Arc::new(RunArray::try_new(&Int32Array::from(vec![900, 1_000]), &texts).unwrap());
        for column in [views, runs, Arc::new(DictionaryArray::new(picks, texts))] {
            let batch = RecordBatch::try_from_iter([("text", column)]).unwrap();
            let slices = split(batch, 10_000);
            let plain = slices.iter().map(|slice| cast(slice.column(0), &DataType::Utf8).unwrap());
            let lengths: Vec<Vec<_>> =
                plain.map(|texts| texts.as_string::<i32>().offsets().lengths().collect()).collect();
            assert!(lengths.iter().all(|slice| slice.iter().sum::<usize>() <= 12_500));
            assert_eq!(lengths.concat(), [vec![1; 900], vec![1_000; 100]].concat());
        }
    }
}
