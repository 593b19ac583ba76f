//! Sorts some batches in memory.

use arrow::array::{Array, LargeBinaryArray, RecordBatch};
use arrow::compute::interleave_record_batch;
use boathouse_base::error::Result;
use boathouse_base::memory::{BatchSize, Footprint, copied, detached, used_bytes};

use super::keys::{Keys, Prefix, prefix};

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

    /// Sorts now, and copies the rows as they are asked for.
    pub fn sort(self, batch_size: BatchSize) -> impl Iterator<Item = Result<RecordBatch>> {
        let batch_rows = batch_size.rows_of(self.used_bytes / self.row_count.max(1));
        let (slots, batches) = (sorted_slots(&self.keys, self.row_count), self.batches);
        (0..slots.len())
            .step_by(batch_rows)
            .map(move |start| gather(&batches, &slots[start..slots.len().min(start + batch_rows)]))
            .flat_map(move |rows| halved(rows, 2 * batch_size.batch_bytes))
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

/// Cuts a batch in which the sort has brought wide rows together, unless they share their bytes.
fn halved(rows: Result<RecordBatch>, most_bytes: usize) -> Vec<Result<RecordBatch>> {
    let Ok(whole) = &rows else { return vec![rows] };
    let (size_bytes, half) = (used_bytes(whole), whole.num_rows() / 2);
    if size_bytes <= most_bytes || half == 0 {
        return vec![rows];
    }
    let halves = [copied(&whole.slice(0, half)), copied(&whole.slice(half, whole.num_rows() - half))];
    if halves.iter().flatten().map(used_bytes).sum::<usize>() > size_bytes + size_bytes / 4 {
        return vec![rows];
    }
    drop(rows);
    halves.into_iter().flat_map(|half| halved(half, most_bytes)).collect()
}
