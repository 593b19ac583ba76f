//! Writes a plan's rows into a table's files, and describes that as one change.
//!
//! Each partition of the plan runs in a task of its own, which also routes its rows. One loop takes what they send and
//! feeds one Parquet writer for each group, so the number of files does not follow the number of cores. Files are only
//! ever published from that loop, never from a task, so none appears once the write has returned or been dropped.

mod changes;
mod deduplicate;
mod output;
mod removal;
mod rewrite;
mod router;
mod sort_key;
mod tags;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::filter_record_batch;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::{ExecutionPlan, execute_stream_partitioned};
use futures::{StreamExt, TryStreamExt};
use roaring::RoaringTreemap;

pub use self::changes::Action;
use self::changes::Targets;
use self::output::{Destination, Sink};
use self::removal::remove_targets;
pub use self::rewrite::{Rewrite, live_rows, rewrite};
use self::router::Input;
pub use self::sort_key::SortKey;
pub use self::tags::tagged_schema;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::find_field;
use boathouse_storage::Uncommitted;
use boathouse_table::{Change, DataFile, ExtraColumns, Native, Operation, Read, RowChanges, TableRef, TableWriter};

/// The columns that a plan feeds the sink, by position. Values have their column's type, and are padded and checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SinkInput {
    /// The table's columns. In a primary-key table the rows of a key are merged in the order of the plan's partitions
    /// and of the rows in each.
    Rows,
    /// The action, the target row's file and position (NULL for an insert), and then, with `values`, the table's
    /// columns followed by the old `_row_id` if the table has row lineage.
    ///
    /// Only a statement that just deletes goes without `values`, and never under `RowChanges::Changelog`, where a delete
    /// carries the old row; otherwise a delete's values are NULL. A target row that comes twice is an error, except in
    /// a DELETE.
    Changes { values: bool },
}

/// Files written and not yet committed.
pub struct Written {
    pub change: Change,
    /// How many rows were inserted, updated or deleted.
    pub row_count: u64,
}

/// What the sink of one process has done.
#[derive(Default)]
pub struct Part {
    pub added: Vec<Arc<DataFile>>,
    pub changelog: Vec<Arc<DataFile>>,
    /// The rows that were updated or deleted, by `Split::id`.
    pub positions: BTreeMap<i64, RoaringTreemap>,
    pub row_count: u64,
    pub native: Option<Native>,
}

/// What a statement writes, and where.
#[derive(Clone, Debug)]
pub struct Writing {
    pub table: TableRef,
    pub operation: Operation,
    pub shape: SinkInput,
    /// The rows have been through [`Self::tag`].
    pub is_tagged: bool,
}

impl Writing {
    pub fn new(table: &TableRef, operation: Operation, shape: SinkInput) -> Self {
        Self { table: table.clone(), operation, shape, is_tagged: false }
    }

    /// Without values no data file is written, so a table whose data files we cannot write may still take deletes.
    pub fn has_values(&self) -> bool {
        self.shape != SinkInput::Changes { values: false }
    }

    pub async fn writer(&self) -> Result<Arc<dyn TableWriter>> {
        self.table.writer(self.operation, self.extra_columns()).await
    }

    /// Runs `input`, which reads nothing of the table, into it. Every new file is tracked in `files`, and none committed.
    pub async fn run(
        &self,
        input: Arc<dyn ExecutionPlan>,
        context: Arc<TaskContext>,
        files: &Arc<Uncommitted>,
    ) -> Result<Written> {
        let part = self.write_part(input, context.clone(), files).await?;
        self.complete(vec![part], &[], context, files).await
    }

    pub async fn write_part(
        &self,
        input: Arc<dyn ExecutionPlan>,
        context: Arc<TaskContext>,
        files: &Arc<Uncommitted>,
    ) -> Result<Part> {
        let (table, extra, shape, is_tagged) = (&self.table, self.extra_columns(), self.shape, self.is_tagged);
        let writer = if self.has_values() { Some(self.writer().await?) } else { None };
        let targets = Arc::new(Targets::new(table, self.operation, extra));
        let inputs = execute_stream_partitioned(input, context.clone())?.into_iter().map(|batches| {
            let (targets, writer) = (targets.clone(), writer.clone().filter(|_| shape == SinkInput::Rows));
            let accept = move |mut batch: RecordBatch| {
                if let Some(accepted) = writer.as_ref().map(|writer| writer.accepted(&batch)).transpose()?.flatten() {
                    targets.absorb(BTreeMap::new(), accepted.false_count() as u64)?;
                    batch = filter_record_batch(&batch, &accepted)?;
                }
                let places = is_tagged.then(|| tags::take_places(&mut batch));
                Ok(Input { places, ..targets.accept(batch, shape)? })
            };
            batches.map(move |batch| accept(batch?)).boxed()
        });

        let mut part = Part::default();
        match writer.clone().map(|writer| Destination::new(table, writer, extra, files)) {
            Some(destination) => {
                let sink = Sink::new(&destination, key_order(table)?, None, &context, 1)?;
                let output = sink.run(inputs.collect()).await?;
                (part.added, part.changelog) = (output.data, output.changelog);
                part.native = destination.writer.finish();
            }
            None => output::in_tasks(inputs.collect()).try_for_each(|_: Input| async { Ok(()) }).await?,
        }
        Ok(Part { positions: targets.take_positions(), row_count: targets.row_count(), ..part })
    }

    /// Makes one change of the parts. Copy-on-write is done here, and a file that loses all its rows is removed whole.
    ///
    /// `reads` are the statement's scans of the table, in which the changed rows lie.
    pub async fn complete(
        &self,
        parts: Vec<Part>,
        reads: &[Read],
        context: Arc<TaskContext>,
        files: &Arc<Uncommitted>,
    ) -> Result<Written> {
        let targets = Targets::new(&self.table, self.operation, self.extra_columns());
        let mut change = Change::new(self.operation);
        for part in parts {
            targets.absorb(part.positions, part.row_count)?;
            change.added.extend(part.added);
            change.changelog.extend(part.changelog);
            change.native = change.native.or(part.native);
        }
        if self.extra_columns() != ExtraColumns::Tombstones {
            remove_targets(&self.table, targets.take_positions(), reads, &mut change, context, files).await?;
        }
        Ok(Written { change, row_count: targets.row_count() })
    }

    fn extra_columns(&self) -> ExtraColumns {
        match self.shape {
            SinkInput::Rows => ExtraColumns::None,
            _ if self.table.row_changes(self.operation) == RowChanges::Changelog => ExtraColumns::Tombstones,
            _ if self.table.has_row_lineage() => ExtraColumns::RowLineage,
            _ => ExtraColumns::None,
        }
    }
}

/// How a primary-key table's rows are sorted. Any other table's follow its sort order, if it has one.
fn key_order(table: &TableRef) -> Result<Vec<SortKey>> {
    let definition = table.definition();
    let columns = definition.primary_key.iter().map(|name| {
        let index = find_field(&definition.fields, name);
        index
            .map(|column| SortKey { column, ..SortKey::default() })
            .ok_or_else(|| Error::corrupt(format!("no key column '{name}'")))
    });
    columns.collect()
}
