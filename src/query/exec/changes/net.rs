//! Cancels the rows that a snapshot only moved to another file, and pairs the two versions of an updated row.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, RecordBatch, StringViewArray};
use arrow::compute::interleave_record_batch;
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::BatchSize;
use boathouse_base::schema::find_field;
use boathouse_table::TableRef;
use datafusion::execution::TaskContext;
use futures::{StreamExt, TryStreamExt, stream};

use super::Changes;
use super::keys::{identity_of, keys};
use crate::exec::scan::{Column, Piece, SplitReader, own_columns};
use crate::exec::sort::{Keys, Sorter, SpillFolder};
use boathouse_base::memory::Budget;

pub const INSERT: &str = "insert";
pub const DELETE: &str = "delete";
const PREIMAGE: &str = "update_preimage";
const POSTIMAGE: &str = "update_postimage";

/// The changes start with the table's columns. A row is identified by its primary key, or else by its row id.
pub async fn net_changes(
    table: &TableRef,
    removed: Vec<Piece>,
    added: Vec<Piece>,
    context: &TaskContext,
) -> Result<Changes> {
    let (definition, mut columns) = (table.definition(), own_columns(table));
    let own_count = columns.len();
    let mut identity: Vec<_> =
        definition.primary_key.iter().filter_map(|name| find_field(&definition.fields, name)).collect();
    if table.has_row_lineage() {
        identity.push(own_count);
        columns.push(Column::RowId);
    }
    let added_fields = [Field::new("$sign", DataType::Int64, false), Field::new("$key", DataType::LargeBinary, false)];
    let schema = Arc::new(Schema::new([&Column::schema(&columns).fields()[..], &added_fields.map(Arc::new)].concat()));

    let (budget, batch_size) = (Budget::new("table_changes", context, 1), BatchSize::of(context));
    let mut sorter = Sorter::new(schema.clone(), Keys::last_column(&schema), SpillFolder::new(context), batch_size);
    for (pieces, sign) in [(removed, -1), (added, 1)] {
        let mut batches = SplitReader::new(table.clone(), columns.clone(), context).read(stream::iter(pieces).map(Ok));
        while let Some(rows) = batches.try_next().await? {
            let (schema, identity) = (schema.clone(), identity.clone());
            let keyed = cpu::run(move || {
                let (_, mut columns, row_count) = rows.into_parts();
                let keys =
                    keys(&Vec::from_iter(identity.iter().map(|&at| columns[at].clone())), &columns[..own_count])?;
                columns.extend([Arc::new(Int64Array::from_value(sign, row_count)) as _, Arc::new(keys) as _]);
                Ok(RecordBatch::try_new(schema, columns)?)
            });
            sorter.push(keyed.await?).await?;
            if !budget.hold(sorter.size_bytes()) {
                sorter.spill().await?;
            }
        }
    }
    let mut netting = Netting::default();
    let settled = sorter.finish().await?.map_ok(Some).chain(stream::iter([Ok(None)])).map_ok(move |rows| {
        // The sorter's rows stay counted until the last has gone.
        let _held = &budget;
        let batch_rows = rows.as_ref().map_or(0, RecordBatch::num_rows).max(1024).min(batch_size.batch_rows);
        stream::iter(batches(netting.settle(rows), batch_rows))
    });
    Ok(settled.try_flatten().boxed())
}

/// One of some equal rows, and how many more of them came than went.
#[derive(Clone)]
struct Balance {
    rows: Arc<RecordBatch>,
    row: usize,
    count: i64,
}

impl Balance {
    fn key(&self) -> &[u8] {
        self.rows.column(self.rows.num_columns() - 1).as_binary::<i64>().value(self.row)
    }

    fn alone(self) -> (Self, &'static str) {
        let change_type = if self.count > 0 { INSERT } else { DELETE };
        (self, change_type)
    }
}

/// Walks rows in the order of their keys.
#[derive(Default)]
struct Netting {
    /// More rows like it may follow.
    open: Option<Balance>,
    /// Its other version may follow.
    unpaired: Option<Balance>,
}

impl Netting {
    /// The changes that are certain once `rows` have been seen. `None` is the end.
    fn settle(&mut self, rows: Option<RecordBatch>) -> Vec<(Balance, &'static str)> {
        let mut changes = Vec::new();
        let Some(rows) = rows.map(Arc::new) else {
            self.close(None, &mut changes);
            changes.extend(self.unpaired.take().map(Balance::alone));
            return changes;
        };
        for (row, &count) in rows.column(rows.num_columns() - 2).as_primitive::<Int64Type>().values().iter().enumerate()
        {
            let next = Balance { rows: rows.clone(), row, count };
            match &mut self.open {
                Some(open) if open.key() == next.key() => open.count += count,
                _ => self.close(Some(next), &mut changes),
            }
        }
        changes
    }

    fn close(&mut self, next: Option<Balance>, changes: &mut Vec<(Balance, &'static str)>) {
        let Some(closed) = std::mem::replace(&mut self.open, next).filter(|closed| closed.count != 0) else { return };
        let is_other_version = |earlier: &mut Balance| {
            let identity = identity_of(earlier.key());
            earlier.count * closed.count == -1 && identity.is_some() && identity == identity_of(closed.key())
        };
        match self.unpaired.take_if(is_other_version) {
            Some(earlier) if earlier.count < 0 => changes.extend([(earlier, PREIMAGE), (closed, POSTIMAGE)]),
            Some(earlier) => changes.extend([(closed, PREIMAGE), (earlier, POSTIMAGE)]),
            None => changes.extend(self.unpaired.replace(closed).map(Balance::alone)),
        }
    }
}

fn batches(
    changes: Vec<(Balance, &'static str)>,
    batch_rows: usize,
) -> impl Iterator<Item = Result<(RecordBatch, StringViewArray), Error>> {
    let repeated = |change: (Balance, _)| std::iter::repeat_n(change.clone(), change.0.count.unsigned_abs() as usize);
    let mut changes = changes.into_iter().flat_map(repeated).peekable();
    std::iter::from_fn(move || {
        changes.peek()?;
        let (mut sources, mut places, mut types) = (Vec::<Arc<RecordBatch>>::new(), Vec::new(), Vec::new());
        for (Balance { rows, row, .. }, change_type) in changes.by_ref().take(batch_rows) {
            if !sources.last().is_some_and(|last| Arc::ptr_eq(last, &rows)) {
                sources.push(rows);
            }
            places.push((sources.len() - 1, row));
            types.push(change_type);
        }
        let rows = interleave_record_batch(&Vec::from_iter(sources.iter().map(Arc::as_ref)), &places);
        Some(rows.map(|rows| (rows, types.into())).map_err(Error::from))
    })
}
