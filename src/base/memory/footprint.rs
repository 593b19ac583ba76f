//! How much memory rows need, and how much they keep alive. A few rows that were picked from a large batch need little
//! and keep all of it.

use arrow::array::{Array, ArrayData, AsArray, GenericByteViewArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{ByteViewType, DataType};
use foldhash::HashSet;

/// Counts only what the rows refer to, and a blob that they share once.
pub fn used_bytes(rows: &RecordBatch) -> usize {
    rows.columns().iter().map(|column| array_bytes(column)).sum()
}

/// The same for one column.
pub fn array_bytes(array: &dyn Array) -> usize {
    let listed = |offsets: &OffsetBuffer<i32>, values: &dyn Array| {
        let (start, end) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
        4 * offsets.len() + array_bytes(&values.slice(start, end - start))
    };
    match array.data_type() {
        DataType::Utf8View => view_bytes(array.as_string_view()),
        DataType::BinaryView => view_bytes(array.as_binary_view()),
        DataType::Struct(_) => array.as_struct().columns().iter().map(|child| array_bytes(child)).sum(),
        DataType::List(_) => listed(array.as_list::<i32>().offsets(), array.as_list::<i32>().values()),
        DataType::Map(..) => listed(array.as_map().offsets(), array.as_map().entries()),
        _ => array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_buffer_memory_size()),
    }
}

fn view_bytes<T: ByteViewType>(array: &GenericByteViewArray<T>) -> usize {
    let held_bytes = array.data_buffers().iter().map(|buffer| buffer.len()).sum();
    16 * array.len() + array.total_buffer_bytes_used().min(held_bytes)
}

/// The memory that some arrays keep alive. A buffer that they share counts once.
#[derive(Default)]
pub struct Footprint {
    buffers: HashSet<usize>,
    pub size_bytes: usize,
}

impl Footprint {
    pub fn of(batch: &RecordBatch) -> usize {
        let mut footprint = Self::default();
        footprint.add(batch);
        footprint.size_bytes
    }

    pub fn add(&mut self, batch: &RecordBatch) {
        batch.columns().iter().for_each(|column| self.add_array(&column.to_data()));
    }

    pub fn add_array(&mut self, array: &ArrayData) {
        self.size_bytes += size_of::<ArrayData>();
        for buffer in array.buffers().iter().chain(array.nulls().map(|nulls| nulls.buffer())) {
            if self.buffers.insert(buffer.data_ptr().as_ptr() as usize) {
                self.size_bytes += buffer.capacity().max(buffer.len());
            }
        }
        array.child_data().iter().for_each(|child| self.add_array(child));
    }
}
