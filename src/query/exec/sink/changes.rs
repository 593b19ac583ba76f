//! Takes a statement's rows apart into the old rows that it changes and the new rows that it writes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::compute::filter;
use arrow::datatypes::{Int8Type, Int64Type};
use boathouse_base::error::{Error, Result};
use boathouse_table::{ExtraColumns, Operation, TableRef};
use parking_lot::Mutex;
use roaring::RoaringTreemap;

use super::SinkInput;
use super::router::Input;

/// What a row of a row-level statement does. The plan carries it as a TINYINT.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i8)]
pub enum Action {
    /// Inserts a primary key that the table has, which is an error unless the statement also deletes that row.
    Reinsert = -1,
    Insert = 0,
    Update = 1,
    Delete = 2,
}

/// Where the row of an [`Action`] sorts among those of its key.
pub(super) const fn rank(action: i8) -> u8 {
    (Action::Delete as i8 - action) as u8
}

/// The rows that a statement has changed so far. Shared by its tasks.
pub(super) struct Targets {
    table: TableRef,
    operation: Operation,
    extra: ExtraColumns,
    /// By `Split::id`.
    positions: Mutex<BTreeMap<i64, RoaringTreemap>>,
    row_count: AtomicU64,
}

impl Targets {
    pub fn new(table: &TableRef, operation: Operation, extra: ExtraColumns) -> Self {
        Self { table: table.clone(), operation, extra, positions: Mutex::default(), row_count: AtomicU64::new(0) }
    }

    pub fn row_count(&self) -> u64 {
        self.row_count.load(Ordering::Relaxed)
    }

    pub fn take_positions(&self) -> BTreeMap<i64, RoaringTreemap> {
        std::mem::take(&mut self.positions.lock())
    }

    /// Notes the batch's targets, and returns the rows to write.
    pub fn accept(&self, batch: RecordBatch, shape: SinkInput) -> Result<Input> {
        self.row_count.fetch_add(batch.num_rows() as u64, Ordering::Relaxed);
        if shape == SinkInput::Rows {
            return Ok(Input::new(batch));
        }
        let misshapen = || Error::internal("the rows of a change lack an action or a target");
        let [actions, splits, positions, values @ ..] = batch.columns() else { return Err(misshapen()) };
        let actions =
            actions.as_primitive_opt::<Int8Type>().filter(|all| all.null_count() == 0).ok_or_else(misshapen)?;
        let splits = splits.as_primitive_opt::<Int64Type>().ok_or_else(misshapen)?;
        let positions = positions.as_primitive_opt::<Int64Type>().ok_or_else(misshapen)?;

        let mut seen = self.positions.lock();
        for (row, _) in actions.values().iter().enumerate().filter(|(_, action)| **action > Action::Insert as i8) {
            if splits.is_null(row) || positions.is_null(row) {
                return Err(misshapen());
            }
            if !seen.entry(splits.value(row)).or_default().insert(positions.value(row) as u64) {
                self.repeated_targets(1)?;
            }
        }
        drop(seen);

        let mut columns = values.to_vec();
        if self.extra == ExtraColumns::Tombstones {
            columns.push(Arc::new(BooleanArray::from_unary(actions, |action| action == Action::Delete as i8)));
            // A MERGE may delete a key and insert it anew, in either order.
            let ranks = actions.values().iter().map(|action| rank(*action)).collect();
            return Ok(Input { columns, ranks: Some(ranks), ..Input::default() });
        }
        if self.extra == ExtraColumns::RowLineage {
            // The new version of a row inherits the sequence number of this commit.
            columns.push(Arc::new(Int64Array::new_null(batch.num_rows())));
        }
        let stays = BooleanArray::from_unary(actions, |action| action != Action::Delete as i8);
        let columns = columns.iter().map(|column| filter(column, &stays)).collect::<Result<Vec<ArrayRef>, _>>()?;
        let is_stored = |row: usize| splits.is_valid(row) && !self.table.is_pending_insert(splits.value(row));
        let are_stored = stays.values().set_indices().map(is_stored).collect::<Vec<_>>().into();
        Ok(Input { columns, are_stored: Some(are_stored), ..Input::default() })
    }

    /// Adds what another sink has seen.
    pub fn absorb(&self, positions: BTreeMap<i64, RoaringTreemap>, row_count: u64) -> Result<()> {
        self.row_count.fetch_add(row_count, Ordering::Relaxed);
        let mut seen = self.positions.lock();
        for (split, positions) in positions {
            let seen = seen.entry(split).or_default();
            self.repeated_targets(seen.intersection_len(&positions))?;
            *seen |= positions;
        }
        Ok(())
    }

    fn repeated_targets(&self, count: u64) -> Result<()> {
        if count == 0 || self.operation == Operation::Delete {
            self.row_count.fetch_sub(count, Ordering::Relaxed);
            return Ok(());
        }
        Err(Error::invalid(format!(
            "a row of {} matches more than one source row, so its new state is ambiguous. Remove the duplicates from \
             the source. Nothing was written.",
            self.table.name()
        )))
    }
}
