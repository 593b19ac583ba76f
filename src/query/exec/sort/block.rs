//! Sorts some batches in memory, by keys that compare as bytes.

use std::sync::Arc;

use arrow::array::{Array, AsArray, LargeBinaryArray, LargeBinaryBuilder, RecordBatch};
use arrow::compute::interleave_record_batch;
use arrow::datatypes::Schema;
use arrow::row::{RowConverter, SortField};
use boathouse_base::error::Result;
use boathouse_base::memory::{Footprint, detached, used_bytes};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};

/// What rows are sorted by.
pub struct Keys {
    pub(super) order: LexOrdering,
    /// `None` if the last column is the key already.
    converter: Option<RowConverter>,
}

impl Keys {
    /// Fails for a type that has no encoding as bytes.
    pub fn new(order: LexOrdering, schema: &Schema) -> Result<Self> {
        let field = |key: &PhysicalSortExpr| Ok(SortField::new_with_options(key.expr.data_type(schema)?, key.options));
        let converter = RowConverter::new(order.iter().map(field).collect::<Result<_>>()?)?;
        Ok(Self { order, converter: Some(converter) })
    }

    /// The last column, a `LargeBinary` without NULLs.
    pub fn last_column(schema: &Schema) -> Self {
        let index = schema.fields().len() - 1;
        let key = PhysicalSortExpr::new_default(Arc::new(Column::new(schema.field(index).name(), index)));
        Self { order: [key].into(), converter: None }
    }

    fn of(&self, rows: &RecordBatch) -> Result<LargeBinaryArray> {
        let Some(converter) = &self.converter else {
            return Ok(rows.column(rows.num_columns() - 1).as_binary().clone());
        };
        let columns = self.order.iter().map(|key| Ok(key.evaluate_to_sort_column(rows)?.values));
        let encoded = converter.convert_columns(&columns.collect::<Result<Vec<_>>>()?)?;
        let mut keys = LargeBinaryBuilder::with_capacity(rows.num_rows(), encoded.lengths().sum());
        encoded.iter().for_each(|key| keys.append_value(key));
        Ok(keys.finish())
    }
}

type Prefix = [u64; 3];

/// Most comparisons are settled by the prefix, without a visit to the batch.
struct Slot {
    prefix: Prefix,
    batch: u32,
    row: u32,
}

#[derive(Default)]
pub(super) struct Block {
    batches: Vec<RecordBatch>,
    keys: Vec<LargeBinaryArray>,
    row_count: usize,
    used_bytes: usize,
    footprint: Footprint,
}

impl Block {
    pub fn push(&mut self, rows: RecordBatch, keys: &Keys) -> Result<()> {
        let keys = keys.of(&rows)?;
        self.row_count += rows.num_rows();
        self.used_bytes += used_bytes(&rows);
        self.footprint.add(&rows);
        self.footprint.add_array(&keys.to_data());
        self.batches.push(rows);
        self.keys.push(keys);
        Ok(())
    }

    /// With what sorting it will take.
    pub fn size_bytes(&self) -> usize {
        self.footprint.size_bytes + self.row_count * size_of::<Slot>()
    }

    pub fn row_bytes(&self) -> usize {
        self.used_bytes / self.row_count.max(1)
    }

    /// Sorts now, and copies the rows as they are asked for.
    pub fn sort(self, batch_rows: usize) -> impl Iterator<Item = Result<RecordBatch>> {
        let (slots, batches) = (sorted_slots(&self.keys, self.row_count), self.batches);
        (0..slots.len())
            .step_by(batch_rows)
            .map(move |start| gather(&batches, &slots[start..slots.len().min(start + batch_rows)]))
    }
}

fn sorted_slots(keys: &[LargeBinaryArray], row_count: usize) -> Vec<Slot> {
    let mut slots = Vec::with_capacity(row_count);
    let mut longest = 0;
    for (batch, keys) in (0..).zip(keys) {
        for (row, key) in (0..).zip(keys.iter().flatten()) {
            longest = longest.max(key.len());
            slots.push(Slot { prefix: prefix(key), batch, row });
        }
    }
    // No key is another one followed by zeros, so a prefix that holds a whole key tells it from all others.
    if longest <= size_of::<Prefix>() {
        slots.sort_unstable_by_key(|slot| (slot.prefix, slot.batch, slot.row));
    } else {
        let rest = |slot: &Slot| (keys[slot.batch as usize].value(slot.row as usize), slot.batch, slot.row);
        slots.sort_unstable_by(|a, b| a.prefix.cmp(&b.prefix).then_with(|| rest(a).cmp(&rest(b))));
    }
    slots
}

fn prefix(key: &[u8]) -> Prefix {
    let mut words = [[0; 8]; 3];
    let length = key.len().min(size_of_val(&words));
    words.as_flattened_mut()[..length].copy_from_slice(&key[..length]);
    words.map(u64::from_be_bytes)
}

/// Arrow takes time for each batch that it is given, so it gets only those that have one of the rows.
fn gather(batches: &[RecordBatch], slots: &[Slot]) -> Result<RecordBatch> {
    let (mut sources, mut indexes) = (Vec::new(), vec![None; batches.len()]);
    let picks = slots.iter().map(|slot| {
        let index = indexes[slot.batch as usize].get_or_insert_with(|| {
            sources.push(&batches[slot.batch as usize]);
            sources.len() - 1
        });
        (*index, slot.row as usize)
    });
    let picks: Vec<_> = picks.collect();
    detached(&interleave_record_batch(&sources, &picks)?)
}
