//! Turns splits into batches of live rows, with their row lineage and identity.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, RecordBatchOptions};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Int64Type, SchemaRef};
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::BatchSize;
use boathouse_base::schema::{Field, Type, arrow_schema};
use boathouse_datafile::read::{BatchStream, FileRef, ParquetFile, Rows, constant_rows};
use boathouse_table::{DataFile, Deletes, MergedSplit, Split, TableRef};
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder};
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use roaring::RoaringTreemap;

use super::deletes::{DeleteFilter, KeySets};
use super::predicate::{Predicate, Tests};
use super::row_groups::RowGroups;
use super::{FILE_COLUMN, POSITION_COLUMN};

/// How many splits are opened while an earlier one is read.
const OPEN_AHEAD: usize = 4;
/// A file up to this size has its first rows read ahead as well, since its time goes to waiting.
const SMALL_FILE_BYTES: u64 = 256 << 10;

#[derive(Clone, Debug)]
pub enum Column {
    Field(Arc<Field>),
    RowId,
    LastUpdated,
    File,
    Position,
    /// A primary-key row's sequence number. Only merged splits have it.
    Sequence,
}

impl Column {
    fn field(&self) -> Field {
        let number = |name| Field::new(name, Type::BigInt).with_nullable(false);
        match self {
            Self::Field(field) => Field::clone(field),
            Self::RowId => Field::row_id(),
            Self::LastUpdated => Field::last_updated_sequence(),
            Self::File => number(FILE_COLUMN),
            Self::Position => number(POSITION_COLUMN),
            Self::Sequence => number("$sequence"),
        }
    }

    pub fn schema(columns: &[Self]) -> SchemaRef {
        arrow_schema(&columns.iter().map(Self::field).collect::<Vec<_>>())
    }

    pub(super) fn table_field(&self) -> Option<&Arc<Field>> {
        match self {
            Self::Field(field) => Some(field),
            _ => None,
        }
    }

    fn is_stored(&self) -> bool {
        matches!(self, Self::Field(_) | Self::RowId | Self::LastUpdated)
    }
}

/// The rows of a split that one stream reads.
#[derive(Clone)]
pub struct Piece {
    pub split: Split,
    /// A merged split is always read whole.
    pub positions: Range<u64>,
    /// Positions to leave out, besides those that the table has deleted.
    pub except: RoaringTreemap,
}

impl Piece {
    pub fn whole(split: Split) -> Self {
        Self { split, positions: 0..u64::MAX, except: RoaringTreemap::new() }
    }
}

#[derive(Default)]
pub(super) struct Counters {
    files_skipped: Count,
    pub row_groups_read: Count,
    pub row_groups_skipped: Count,
    pub page_rows_skipped: Count,
}

impl Counters {
    pub fn new(metrics: &ExecutionPlanMetricsSet, partition: usize) -> Self {
        let counter = |name| MetricBuilder::new(metrics).counter(name, partition);
        Self {
            files_skipped: counter("files_skipped"),
            row_groups_read: counter("row_groups_read"),
            row_groups_skipped: counter("row_groups_skipped"),
            page_rows_skipped: counter("page_rows_skipped"),
        }
    }
}

pub struct SplitReader {
    table: TableRef,
    columns: Vec<Column>,
    schema: SchemaRef,
    pub(super) batch_size: BatchSize,
    pool: Arc<dyn MemoryPool>,
    predicate: Option<Arc<Predicate>>,
    pub(super) counters: Counters,
    key_sets: OnceLock<KeySets>,
}

impl SplitReader {
    pub fn new(table: TableRef, columns: Vec<Column>, context: &TaskContext) -> Self {
        let schema = Column::schema(&columns);
        Self {
            table,
            columns,
            schema,
            batch_size: BatchSize::of(context),
            pool: context.memory_pool().clone(),
            predicate: None,
            counters: Counters::default(),
            key_sets: OnceLock::new(),
        }
    }

    pub(super) fn pruning(self, predicate: Arc<Predicate>, counters: Counters) -> Self {
        Self { predicate: Some(predicate), counters, ..self }
    }

    /// Reads the pieces in order. Nothing starts before the first poll, by when a join has filled in its filter.
    pub fn read(self, pieces: impl Stream<Item = Result<Piece>> + Send + 'static) -> BatchStream {
        let reader = Arc::new(self);
        // In tasks, so that they go on while the reader is busy with an earlier piece.
        let opening = pieces.map_ok(move |piece| SpawnedTask::spawn(reader.clone().open(piece)).map(|opened| opened?));
        opening.try_buffered(OPEN_AHEAD).try_flatten().boxed()
    }

    pub(super) fn tests(&self) -> Arc<Tests> {
        self.predicate.as_ref().map(|predicate| predicate.tests()).unwrap_or_default()
    }

    fn stored_fields(&self) -> Vec<Field> {
        self.columns.iter().filter(|column| column.is_stored()).map(Column::field).collect()
    }

    async fn open(self: Arc<Self>, piece: Piece) -> Result<BatchStream> {
        if !self.tests().may_match_split(&piece.split) {
            self.counters.files_skipped.add(piece.split.files().len());
            return Ok(stream::empty().boxed());
        }
        match piece.split.clone() {
            Split::File(file) => self.open_file(file, piece).await,
            Split::Merged(merged) => {
                // Opened only when it is read, since a merge holds a row group of each file.
                let opening = async move { self.open_merged(&merged, piece).await };
                Ok(stream::once(opening).try_flatten().boxed())
            }
        }
    }

    async fn open_merged(self: Arc<Self>, merged: &MergedSplit, piece: Piece) -> Result<BatchStream> {
        let mut fields = self.stored_fields();
        let sequences = self.columns.iter().any(|column| matches!(column, Column::Sequence));
        let deletes = Deletes { positions: piece.except, equalities: Vec::new() };
        let deletes = DeleteFilter::new(deletes, &mut fields, self.key_sets.get_or_init(KeySets::default)).await?;
        let (id, mut end) = (piece.split.id(), 0);
        let batches =
            self.table.read_merged(merged, &fields, sequences, self.batch_size, &self.pool).await?.map(move |batch| {
                let batch = batch?;
                let positions = end..end + batch.num_rows() as u64;
                end = positions.end;
                self.complete(Rows { batch, positions: vec![positions] }, id, None, &deletes)
            });
        Ok(batches.boxed())
    }

    async fn open_file(self: Arc<Self>, described: Arc<DataFile>, mut piece: Piece) -> Result<BatchStream> {
        let mut fields = self.stored_fields();
        let mut deletes =
            if described.delete_keys.is_empty() { Deletes::default() } else { self.table.deletes(&described).await? };
        deletes.positions |= std::mem::take(&mut piece.except);
        let deletes = DeleteFilter::new(deletes, &mut fields, self.key_sets.get_or_init(KeySets::default)).await?;
        let (id, positions) = (piece.split.id(), piece.positions.start..piece.positions.end.min(described.row_count));
        if let Some(rows) = constant_rows(&fields, &described.constants, positions, self.batch_size) {
            return Ok(stream::iter(rows.map(move |rows| self.complete(rows?, id, Some(&described), &deletes))).boxed());
        }
        let file = FileRef::new(self.table.storage(), &described.location, described.size_bytes)?;
        let parquet = ParquetFile::open(file.clone(), &described.columns, &fields, &described.constants).await?;
        if parquet.row_count() != described.row_count {
            let counts = format!("it has {} rows, but the table lists {}", parquet.row_count(), described.row_count);
            return Err(file.blame(Error::corrupt(counts)));
        }

        let is_small = described.size_bytes <= SMALL_FILE_BYTES;
        let walk = RowGroups::new(self.clone(), described.clone(), parquet, fields, piece.positions);
        let rows =
            stream::try_unfold(walk, |mut walk| async { Ok::<_, Error>(walk.next().await?.map(|rows| (rows, walk))) });
        let mut batches =
            rows.try_flatten().map(move |rows| self.complete(rows?, id, Some(&described), &deletes)).boxed();
        if !is_small {
            return Ok(batches);
        }
        Ok(match batches.next().await {
            Some(first) => stream::iter([first]).chain(batches).boxed(),
            None => stream::empty().boxed(),
        })
    }

    /// Adds the system columns, and then takes the deleted rows out.
    fn complete(
        &self,
        rows: Rows,
        split_id: i64,
        file: Option<&DataFile>,
        deletes: &DeleteFilter,
    ) -> Result<RecordBatch> {
        let length = rows.batch.num_rows();
        let positions = || rows.positions.iter().cloned().flatten().map(|position| position as i64);
        let mut read = rows.batch.columns().iter().cloned();
        let mut next = || read.next().ok_or_else(|| Error::internal("a split came without one of its columns"));
        let inherited = file.and_then(|file| Some((file.first_row_id?, file.sequence_number)));
        let columns = self.columns.iter().map(|column| -> Result<ArrayRef> {
            Ok(match (column, inherited) {
                (Column::RowId, Some((first, _))) => or_else(next()?, positions().map(|position| first + position)),
                (Column::LastUpdated, Some((_, sequence))) => or_else(next()?, std::iter::repeat(sequence)),
                (Column::File, _) => Arc::new(Int64Array::from_value(split_id, length)),
                (Column::Position, _) => Arc::new(Int64Array::from(positions().collect::<Vec<_>>())),
                _ => next()?,
            })
        });
        let options = RecordBatchOptions::new().with_row_count(Some(length));
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), columns.collect::<Result<_>>()?, &options)?;
        match deletes.live(&rows.batch, &rows.positions)? {
            Some(live) => Ok(filter_record_batch(&batch, &live)?),
            None => Ok(batch),
        }
    }
}

fn or_else(stored: ArrayRef, inherited: impl Iterator<Item = i64>) -> ArrayRef {
    if stored.null_count() == 0 {
        return stored;
    }
    let values =
        stored.as_primitive::<Int64Type>().iter().zip(inherited).map(|(stored, other)| stored.unwrap_or(other));
    Arc::new(Int64Array::from_iter_values(values))
}
