//! Turns splits into batches of live rows, with their row lineage and identity.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{Int64Type, SchemaRef};
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::BatchSize;
use boathouse_datafile::read::{BatchStream, ColumnPath, FileRef, Lookup, ParquetFile, constant_rows};
use boathouse_table::{DataFile, Deletes, MergedSplit, Split, TableRef};
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder};
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use roaring::RoaringTreemap;

use super::Column;
use super::cache::CacheUser;
use super::conditions::{Condition, in_order};
use super::deletes::{DeleteFilter, KeySets};
use super::predicate::{Predicate, PruningTests};
use super::row_groups::RowGroups;
use super::selector::{Rows, Selector};
use crate::arrays::batch_of;

/// How many splits are opened while an earlier one is read.
const OPEN_AHEAD: usize = 4;
/// A file up to this size has its first rows read ahead as well, since its time goes to waiting.
const SMALL_FILE_BYTES: u64 = 256 << 10;

/// The rows of a split that one stream reads.
#[derive(Clone)]
pub struct Piece {
    pub split: Split,
    /// A merged split without a base is always read whole.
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
    pub rows_filtered: Count,
    pub cached_chunks_read: Count,
    bytes_read: Count,
}

impl Counters {
    pub fn new(metrics: &ExecutionPlanMetricsSet, partition: usize) -> Self {
        let counter = |name| MetricBuilder::new(metrics).counter(name, partition);
        Self {
            files_skipped: counter("files_skipped"),
            row_groups_read: counter("row_groups_read"),
            row_groups_skipped: counter("row_groups_skipped"),
            page_rows_skipped: counter("page_rows_skipped"),
            rows_filtered: counter("rows_filtered"),
            cached_chunks_read: counter("cached_chunks_read"),
            bytes_read: counter("bytes_read"),
        }
    }
}

pub struct SplitReader {
    table: TableRef,
    /// The columns that it yields, each with its index in `stored` if it has one.
    output: Vec<(Column, Option<usize>)>,
    schema: SchemaRef,
    /// The columns that are read from a file, and which of them it yields.
    stored: Vec<ColumnPath>,
    pub(super) stored_schema: SchemaRef,
    is_output: Vec<bool>,
    pub(super) batch_size: BatchSize,
    pool: Arc<dyn MemoryPool>,
    predicate: Option<Arc<Predicate>>,
    pub(super) conditions: Vec<Condition>,
    pub(super) cache: Option<CacheUser>,
    pub(super) counters: Counters,
    key_sets: OnceLock<KeySets>,
}

impl SplitReader {
    pub fn new(table: TableRef, columns: Vec<Column>, context: &TaskContext) -> Self {
        Self::projected(table, &columns, &Vec::from_iter(0..columns.len()), context)
    }

    /// Yields only the columns at `projection`. The others are for conditions.
    pub(super) fn projected(table: TableRef, columns: &[Column], projection: &[usize], context: &TaskContext) -> Self {
        let (mut stored, mut stored_columns, mut indexes) = (Vec::new(), Vec::new(), Vec::new());
        for column in columns {
            let path = column.stored();
            indexes.push(path.as_ref().map(|_| stored.len()));
            stored_columns.extend(path.as_ref().map(|_| column.clone()));
            stored.extend(path);
        }
        let mut is_output = vec![false; stored.len()];
        projection.iter().filter_map(|&column| indexes[column]).for_each(|index| is_output[index] = true);
        Self {
            table,
            output: projection.iter().map(|&column| (columns[column].clone(), indexes[column])).collect(),
            schema: Column::schema(&Vec::from_iter(projection.iter().map(|&column| columns[column].clone()))),
            stored,
            stored_schema: Column::schema(&stored_columns),
            is_output,
            batch_size: BatchSize::of(context),
            pool: context.memory_pool().clone(),
            predicate: None,
            conditions: Vec::new(),
            cache: None,
            counters: Counters::default(),
            key_sets: OnceLock::new(),
        }
    }

    /// Yields only rows that meet the `conditions`, and skips what it can by the `predicate`.
    pub(super) fn filtering(self, predicate: Arc<Predicate>, conditions: &[Arc<dyn PhysicalExpr>]) -> Result<Self> {
        let required = conditions.iter().map(|test| Condition::new(test, &self.stored_schema, false));
        let optional = predicate.dynamic_filters().map(|test| Condition::new(test, &self.stored_schema, true));
        let conditions = in_order(required.chain(optional).collect::<Result<_>>()?);
        Ok(Self { predicate: Some(predicate), conditions, ..self })
    }

    /// Reads the pieces in order. Nothing starts before the first poll, by when a join has filled in its filter.
    pub fn read(self, pieces: impl Stream<Item = Result<Piece>> + Send + 'static) -> BatchStream {
        let reader = Arc::new(self);
        // In tasks, so that they go on while the reader is busy with an earlier piece.
        let opening = pieces.map_ok(move |piece| SpawnedTask::spawn(reader.clone().open(piece)).map(|opened| opened?));
        opening.try_buffered(OPEN_AHEAD).try_flatten().boxed()
    }

    pub(super) fn tests(&self) -> Arc<PruningTests> {
        self.predicate.as_ref().map(|predicate| predicate.tests()).unwrap_or_default()
    }

    /// The columns that a file's deletes compare follow the stored ones.
    pub(super) fn is_output(&self, column: usize) -> bool {
        self.is_output.get(column) == Some(&true)
    }

    async fn open(self: Arc<Self>, piece: Piece) -> Result<BatchStream> {
        if !self.tests().may_match_split(&piece.split) {
            self.counters.files_skipped.add(piece.split.files().len());
            return Ok(stream::empty().boxed());
        }
        match piece.split.clone() {
            Split::File(file) => self.open_file(file, piece, &[]).await,
            Split::Merged(merged) => Ok(self.open_merged(&merged, piece)),
        }
    }

    /// Its positions count the rows of its base, and then those that the merge gives. Each part is opened only when it
    /// is read, since a merge holds a row group of each file.
    fn open_merged(self: Arc<Self>, split: &MergedSplit, piece: Piece) -> BatchStream {
        let keys = [split.keys.clone(), self.tests().key_lookups(self.table.definition())].concat();
        let split = Arc::new(MergedSplit { keys, ..split.clone() });
        let (mut parts, mut start) = (Vec::new(), 0);
        for file in split.base() {
            let inside = |position: u64| position.clamp(start, start + file.row_count) - start;
            let positions = inside(piece.positions.start)..inside(piece.positions.end);
            if !positions.is_empty() {
                parts.push(self.clone().open_base(split.clone(), file.clone(), positions).boxed());
            }
            start += file.row_count;
        }
        if piece.positions.contains(&start) && !split.others().is_empty() {
            parts.push(self.open_others(split, piece, start).boxed());
        }
        stream::iter(parts).then(|opening| opening).try_flatten().boxed()
    }

    async fn open_base(
        self: Arc<Self>,
        split: Arc<MergedSplit>,
        file: Arc<DataFile>,
        positions: Range<u64>,
    ) -> Result<BatchStream> {
        if !self.tests().may_match_split(&Split::File(file.clone())) {
            self.counters.files_skipped.add(1);
            return Ok(stream::empty().boxed());
        }
        let tree = self.table.merge_tree().ok_or_else(|| Error::internal("a split without a key has a base"))?;
        let except = tree.changed_positions(&split, &file, self.batch_size, &self.pool).await?;
        let piece = Piece { split: Split::File(file.clone()), positions, except: Arc::unwrap_or_clone(except) };
        self.open_file(file, piece, &split.keys).await
    }

    async fn open_others(self: Arc<Self>, split: Arc<MergedSplit>, piece: Piece, start: u64) -> Result<BatchStream> {
        let deletes = Deletes { positions: piece.except, equalities: Vec::new() };
        let deletes = DeleteFilter::new(deletes, &mut Vec::new(), self.key_sets.get_or_init(KeySets::default)).await?;
        let (id, mut end, mut selector) = (piece.split.id(), start, Selector::new(&self, &deletes.into()));
        let batches = self.table.read_merged(&split, &self.stored, self.batch_size, &self.pool).await?;
        let batches = batches.map(move |batch| {
            let batch = batch?;
            let positions = end..end + batch.num_rows() as u64;
            end = positions.end;
            let columns = batch.columns().iter().cloned().map(Some);
            self.complete(selector.select(Rows::new(positions, columns))?, id, None)
        });
        Ok(batches.boxed())
    }

    async fn open_file(
        self: Arc<Self>,
        described: Arc<DataFile>,
        mut piece: Piece,
        keys: &[Lookup],
    ) -> Result<BatchStream> {
        let mut paths = self.stored.clone();
        let mut deletes =
            if described.delete_keys.is_empty() { Deletes::default() } else { self.table.deletes(&described).await? };
        deletes.positions |= std::mem::take(&mut piece.except);
        let deletes = DeleteFilter::new(deletes, &mut paths, self.key_sets.get_or_init(KeySets::default)).await?;
        let deletes = Arc::new(deletes.keeping(keys, &paths)?);
        let (id, positions) = (piece.split.id(), piece.positions.start..piece.positions.end.min(described.row_count));
        if let Some(batches) = constant_rows(&paths, &described.constants, positions, self.batch_size) {
            let mut selector = Selector::new(&self, &deletes);
            let batches = batches.map(move |batch| {
                let (positions, columns) = batch?;
                self.complete(
                    selector.select(Rows::new(positions, columns.into_iter().map(Some)))?,
                    id,
                    Some(&described),
                )
            });
            return Ok(stream::iter(batches).boxed());
        }
        let bytes_read = self.counters.bytes_read.clone();
        let file = FileRef::new(self.table.storage(), &described.location, described.size_bytes)?
            .metered(move |size_bytes| bytes_read.add(size_bytes));
        let parquet = ParquetFile::open(file.clone(), &described.columns, &paths, &described.constants).await?;
        if parquet.row_count() != described.row_count {
            let counts = format!("it has {} rows, but the table lists {}", parquet.row_count(), described.row_count);
            return Err(file.blame(Error::corrupt(counts)));
        }

        let is_small = described.size_bytes <= SMALL_FILE_BYTES;
        let walk = Box::new(RowGroups::new(self.clone(), described.clone(), deletes, parquet, piece.positions));
        let rows =
            stream::try_unfold(walk, |mut walk| async { Ok::<_, Error>(walk.next().await?.map(|rows| (rows, walk))) });
        let mut batches =
            rows.map(move |rows| self.complete(rows?, id, Some(&described)).map_err(|error| file.blame(error))).boxed();
        if !is_small {
            return Ok(batches);
        }
        Ok(match batches.next().await {
            Some(first) => stream::iter([first]).chain(batches).boxed(),
            None => stream::empty().boxed(),
        })
    }

    /// Adds the system columns.
    fn complete(&self, rows: Rows, split_id: i64, file: Option<&DataFile>) -> Result<RecordBatch> {
        let length = rows.count();
        if length == 0 {
            return Ok(RecordBatch::new_empty(self.schema.clone()));
        }
        let inherited = file.and_then(|file| Some((file.first_row_id?, file.sequence_number)));
        let columns = self.output.iter().map(|(column, index)| -> Result<ArrayRef> {
            let stored = || {
                let values = index.and_then(|index| rows.columns.get(index)?.as_ref());
                values.ok_or_else(|| Error::internal("a split came without one of its columns"))?.unpack()
            };
            Ok(match (column, inherited) {
                (Column::RowId, Some((first, _))) => {
                    or_else(stored()?, rows.kept_positions().into_iter().map(|position| first + position))
                }
                (Column::LastUpdated, Some((_, sequence))) => or_else(stored()?, std::iter::repeat(sequence)),
                (Column::File, _) => Arc::new(Int64Array::from_value(split_id, length)),
                (Column::Position, _) => Arc::new(Int64Array::from(rows.kept_positions())),
                _ => stored()?,
            })
        });
        batch_of(&self.schema, columns.collect::<Result<_>>()?, length)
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
