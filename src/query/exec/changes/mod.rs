//! `table_changes`: the rows that each of some snapshots added, removed or updated.

mod keys;
mod net;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewArray};
use arrow::datatypes::{Field as ArrowField, Schema, SchemaRef};
use async_trait::async_trait;
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Type;
use boathouse_table::{ChangedSplits, Split, TableRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result as PlanResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use roaring::RoaringTreemap;

use super::scan::{Column, Piece, SplitReader, own_columns};
use crate::arrays::batch_of;

/// They follow the table's own. `*` leaves out the last.
const CHANGE_COLUMNS: [(&str, Type); 3] =
    [("_change_type", Type::String), ("_snapshot_id", Type::BigInt), ("_change_ordinal", Type::BigInt)];
const SNAPSHOTS_AHEAD: usize = 4;

/// Rows of a table, each with its `_change_type`.
type Changes = BoxStream<'static, Result<(RecordBatch, StringViewArray)>>;

#[derive(Clone, Debug)]
pub struct TableChanges {
    table: TableRef,
    /// Oldest first.
    snapshot_ids: Arc<[i64]>,
    schema: SchemaRef,
    /// The columns of `schema`, among all that it has.
    projection: Vec<usize>,
}

impl TableChanges {
    pub fn new(table: TableRef, snapshot_ids: Vec<i64>) -> Result<Self> {
        let own = Column::schema(&own_columns(&table));
        if let Some((name, _)) = CHANGE_COLUMNS.iter().find(|(name, _)| own.index_of(name).is_ok()) {
            let table = table.name();
            return Err(Error::unsupported(format!(
                "table_changes adds a column '{name}', and {table} has one. Rename it."
            )));
        }
        let own = own.fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        let added = CHANGE_COLUMNS.iter().map(|(name, data_type)| ArrowField::new(*name, data_type.to_arrow(), true));
        let schema = Arc::new(Schema::new(Vec::from_iter(own.chain(added))));
        Ok(Self { table, snapshot_ids: snapshot_ids.into(), projection: (0..schema.fields().len()).collect(), schema })
    }

    /// How the columns that `*` gives are spelled.
    pub fn spellings(&self) -> Vec<String> {
        let own = self.table.definition().fields.iter().map(|field| field.name.clone());
        own.chain(CHANGE_COLUMNS[..2].iter().map(|(name, _)| name.to_string())).collect()
    }

    /// The table's own columns that are wanted.
    fn wanted(&self) -> Vec<usize> {
        self.projection.iter().copied().filter(|&column| column < self.table.definition().fields.len()).collect()
    }

    async fn changes(&self, changed: ChangedSplits, context: &TaskContext) -> Result<Changes> {
        let (removed, added) = pieces(&self.table, changed).await?;
        let (own, wanted) = (own_columns(&self.table), self.wanted());
        if !removed.is_empty() && !added.is_empty() {
            let changes = net::net_changes(&self.table, removed, added, context).await?;
            return Ok(changes
                .map(move |rows| rows.and_then(|(rows, types)| Ok((rows.project(&wanted)?, types))))
                .boxed());
        }
        let (pieces, change_type) = if removed.is_empty() { (added, net::INSERT) } else { (removed, net::DELETE) };
        let reader =
            SplitReader::new(self.table.clone(), wanted.iter().map(|&column| own[column].clone()).collect(), context);
        let typed = move |rows: RecordBatch| {
            let types = StringViewArray::from_iter_values(std::iter::repeat_n(change_type, rows.num_rows()));
            (rows, types)
        };
        Ok(reader.read(stream::iter(pieces).map(Ok)).map_ok(typed).boxed())
    }

    fn complete(&self, (rows, types): (RecordBatch, StringViewArray), ordinal: usize) -> Result<RecordBatch> {
        let (row_count, own_count) = (rows.num_rows(), self.table.definition().fields.len());
        let mut own = rows.columns().iter();
        let columns = self.projection.iter().map(|column| -> Option<ArrayRef> {
            match column.checked_sub(own_count) {
                None => own.next().cloned(),
                Some(0) => Some(Arc::new(types.clone())),
                Some(1) => Some(Arc::new(Int64Array::from_value(self.snapshot_ids[ordinal], row_count))),
                Some(_) => Some(Arc::new(Int64Array::from_value(ordinal as i64, row_count))),
            }
        });
        let columns = columns.collect::<Option<_>>().ok_or_else(|| Error::internal("a change lacks a column"))?;
        batch_of(&self.schema, columns, row_count)
    }
}

/// The rows that went, and those that came. Of a file in which only other positions are deleted, it takes just those.
async fn pieces(table: &TableRef, changed: ChangedSplits) -> Result<(Vec<Piece>, Vec<Piece>)> {
    let (mut removed, mut added, mut files_before) = (Vec::new(), Vec::new(), HashMap::new());
    for split in changed.before {
        match split {
            Split::File(file) => drop(files_before.insert(file.location.clone(), file)),
            merged => removed.push(Piece::whole(merged)),
        }
    }
    for split in changed.after {
        if let Split::File(after) = &split
            && let Some(before) = files_before.remove(&after.location)
        {
            let (old, new) = tokio::try_join!(table.deletes(&before), table.deletes(after))?;
            if old.equalities.is_empty() && new.equalities.is_empty() {
                removed.extend(piece_at(Split::File(before), &new.positions - &old.positions));
                added.extend(piece_at(split, old.positions - new.positions));
                continue;
            }
            removed.push(Piece::whole(Split::File(before)));
        }
        added.push(Piece::whole(split));
    }
    removed.extend(files_before.into_values().map(Split::File).map(Piece::whole));
    Ok((removed, added))
}

fn piece_at(split: Split, wanted: RoaringTreemap) -> Option<Piece> {
    let positions = wanted.min()?..wanted.max()?.saturating_add(1).min(split.row_count()?);
    let mut except = RoaringTreemap::new();
    except.insert_range(positions.clone());
    Some(Piece { split, positions, except: except - wanted })
}

#[async_trait]
impl TableProvider for TableChanges {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let projection = projection.unwrap_or(&self.projection).clone();
        let schema = Arc::new(self.schema.project(&projection)?);
        let partition = Arc::new(Self { schema: schema.clone(), projection, ..self.clone() });
        Ok(Arc::new(StreamingTableExec::try_new(schema, vec![partition], None, [], false, None)?))
    }
}

impl PartitionStream for TableChanges {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (this, table) = (Arc::new(self.clone()), self.table.clone());
        let plan = move |(ordinal, id): (usize, i64)| {
            let table = table.clone();
            async move { Ok::<_, Error>((ordinal, table.changed_splits(id).await?)) }
        };
        let read = move |(ordinal, changed)| {
            let (this, context) = (this.clone(), context.clone());
            async move {
                let changes = this.changes(changed, &context).await?;
                Ok(changes.map(move |rows| this.complete(rows?, ordinal)))
            }
        };
        let planned = stream::iter(self.snapshot_ids.to_vec()).enumerate().map(plan).buffered(SNAPSHOTS_AHEAD);
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), planned.and_then(read).try_flatten().err_into()))
    }
}
