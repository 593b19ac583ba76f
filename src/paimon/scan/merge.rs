//! Merge-on-read for the `deduplicate` engine: each key's newest row, unless that is a tombstone.
//!
//! It streams, holding one batch of each sorted run. A step takes from all runs the rows up to the least of their
//! batches' last keys, since no later batch can hold one of those keys.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, Int8Array, Int64Array, RecordBatch, RecordBatchOptions};
use arrow::compute::{filter_record_batch, interleave};
use arrow::datatypes::SchemaRef;
use arrow::row::{Row, RowConverter, Rows, SortField};
use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::BatchSize;
use boathouse_base::schema::{Field, arrow_schema};
use boathouse_datafile::read::{BatchStream, read_file};
use boathouse_storage::Storage;
use boathouse_table::DataFile;
use futures::{StreamExt, TryStreamExt, stream};

use super::files::Stored;
use super::splits::{Member, compare_keys, members, sections};
use crate::catalog::folder::READ_CONCURRENCY;
use crate::spec::schema::{Schema, row_kind_field, sequence_field};

pub const INSERT: i8 = 0;
const UPDATE_BEFORE: i8 = 1;
pub const TOMBSTONE: i8 = 3;

/// How many files of a run are opened ahead.
const FILES_AHEAD: usize = 4;

/// What is read from every file, and where the merge finds its columns in that.
struct Plan {
    /// The output's columns come first.
    fields: Vec<Field>,
    output: SchemaRef,
    key_positions: Vec<usize>,
    sequence_position: usize,
    kind_position: usize,
    converter: RowConverter,
    ignores_deletes: bool,
    batch_size: BatchSize,
}

/// The live rows of `files`, which share a bucket, in key order.
pub fn deduplicate(
    storage: &Storage,
    schema: &Schema,
    files: &[Arc<DataFile>],
    fields: &[Field],
    sequences: bool,
    batch_size: BatchSize,
) -> Result<BatchStream> {
    let mut fields = fields.to_vec();
    fields.extend(sequences.then(sequence_field));
    let output = arrow_schema(&fields);
    let mut position_of = |wanted: &Field| {
        fields.iter().position(|field| field.id == wanted.id).unwrap_or_else(|| {
            fields.push(wanted.clone());
            fields.len() - 1
        })
    };
    // Rows repeat their keys among their values, and some writers store no `_KEY_` columns.
    let key_positions = schema.key.fields.iter().map(&mut position_of).collect();
    let (sequence_position, kind_position) = (position_of(&sequence_field()), position_of(&row_kind_field()));
    let sort_fields = schema.key.fields.iter().map(|field| SortField::new(field.data_type.to_arrow()));
    let plan = Arc::new(Plan {
        // Some writers leave a tombstone's values NULL, whatever the schema says.
        fields: fields.into_iter().map(|field| field.with_nullable(true)).collect(),
        output,
        key_positions,
        sequence_position,
        kind_position,
        converter: RowConverter::new(sort_fields.collect())?,
        ignores_deletes: schema.options.ignores_deletes(),
        batch_size,
    });
    let sections: Vec<_> = sections(members(files)?).into_iter().map(sorted_runs).collect();
    let storage = storage.clone();
    Ok(stream::iter(sections).flat_map(move |runs| merge_runs(&storage, &plan, runs)).boxed())
}

/// Chains files, which are ordered by their first key, into the fewest runs whose files do not overlap.
fn sorted_runs(section: Vec<Member<'_>>) -> Vec<Vec<Arc<DataFile>>> {
    let mut runs: Vec<(Vec<Arc<DataFile>>, &Stored)> = Vec::new();
    for (file, stored) in section {
        match runs.iter_mut().find(|(_, last)| compare_keys(&last.max_key, &stored.min_key).is_lt()) {
            Some((run, last)) => {
                run.push(file.clone());
                *last = stored;
            }
            None => runs.push((vec![file.clone()], stored)),
        }
    }
    runs.into_iter().map(|(run, _)| run).collect()
}

fn merge_runs(storage: &Storage, plan: &Arc<Plan>, runs: Vec<Vec<Arc<DataFile>>>) -> BatchStream {
    let batch_size = plan.batch_size.shared_among(runs.len());
    let run = |files: Vec<Arc<DataFile>>| {
        let (storage, plan) = (storage.clone(), plan.clone());
        let files = stream::iter(files).map(move |file| read_cursors(storage.clone(), plan.clone(), file, batch_size));
        Run { batches: files.buffered(FILES_AHEAD).try_flatten().boxed(), cursor: None }
    };
    let (runs, plan) = (runs.into_iter().map(run).collect::<Vec<_>>(), plan.clone());
    let steps = stream::try_unfold(runs, move |runs| next_step(plan.clone(), runs));
    steps.map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten().boxed()
}

struct Run {
    batches: stream::BoxStream<'static, Result<Cursor>>,
    /// `None` when the next batch is due.
    cursor: Option<Cursor>,
}

async fn next_step(plan: Arc<Plan>, mut runs: Vec<Run>) -> Result<Option<(Vec<RecordBatch>, Vec<Run>)>> {
    let refills: Vec<_> = runs.iter_mut().filter(|run| run.cursor.is_none()).map(Run::refill).collect();
    stream::iter(refills).buffer_unordered(READ_CONCURRENCY).try_collect::<()>().await?;
    runs.retain(|run| run.cursor.is_some());
    if runs.is_empty() {
        return Ok(None);
    }
    cpu::run(move || {
        let mut cursors: Vec<_> = runs.iter_mut().filter_map(|run| run.cursor.as_mut()).collect();
        let batches = plan.merge(&mut cursors)?;
        for run in &mut runs {
            run.cursor.take_if(|cursor| cursor.next_row == cursor.rows.num_rows());
        }
        Ok(Some((batches, runs)))
    })
    .await
}

impl Run {
    async fn refill(&mut self) -> Result<()> {
        self.cursor = self.batches.try_next().await?;
        Ok(())
    }
}

/// A batch that has rows, and how far the merge has got in it.
struct Cursor {
    rows: RecordBatch,
    keys: Rows,
    sequences: Int64Array,
    kinds: Int8Array,
    next_row: usize,
}

async fn read_cursors(
    storage: Storage,
    plan: Arc<Plan>,
    file: Arc<DataFile>,
    batch_size: BatchSize,
) -> Result<stream::BoxStream<'static, Result<Cursor>>> {
    let mut batches =
        read_file(&storage, &file.location, file.size_bytes, &file.columns, &plan.fields, batch_size).await?;
    if let Some(vector) = &Stored::of(&file)?.vector {
        let (deleted, mut positions) = (vector.read(&storage).await?, 0..);
        let live = move |rows: Result<RecordBatch>| {
            let rows = rows?;
            let is_live = positions.by_ref().take(rows.num_rows()).map(|position| Some(!deleted.contains(position)));
            Ok(filter_record_batch(&rows, &is_live.collect::<BooleanArray>())?)
        };
        batches = batches.map(live).boxed();
    }
    let cursors = batches.try_filter(|rows| std::future::ready(rows.num_rows() > 0)).and_then(move |rows| {
        let (plan, file) = (plan.clone(), file.clone());
        cpu::run(move || plan.cursor(rows).map_err(|error| error.context(format!("file {}", file.location))))
    });
    Ok(cursors.boxed())
}

/// A stored row that competes for its key.
struct Candidate<'a> {
    key: Row<'a>,
    sequence: i64,
    is_retraction: bool,
    /// The cursor, and the row in it.
    place: (usize, usize),
}

impl Plan {
    fn cursor(&self, rows: RecordBatch) -> Result<Cursor> {
        let key_columns: Vec<_> = self.key_positions.iter().map(|&position| rows.column(position).clone()).collect();
        let keys = self.converter.convert_columns(&key_columns)?;
        let (sequences, kinds) = (rows.column(self.sequence_position), rows.column(self.kind_position));
        if key_columns.iter().chain([sequences, kinds]).any(|column| column.null_count() > 0) {
            return Err(Error::corrupt("a row has no key, sequence number or kind"));
        }
        if !keys.iter().is_sorted() {
            return Err(Error::corrupt("its rows are not in key order"));
        }
        Ok(Cursor {
            sequences: sequences.as_primitive().clone(),
            kinds: kinds.as_primitive().clone(),
            rows,
            keys,
            next_row: 0,
        })
    }

    /// One step. It exhausts at least one cursor.
    fn merge(&self, cursors: &mut [&mut Cursor]) -> Result<Vec<RecordBatch>> {
        let limit = cursors.iter().filter_map(|cursor| cursor.keys.iter().next_back()).min();
        let mut candidates = Vec::new();
        let mut ends = Vec::with_capacity(cursors.len());
        for (index, cursor) in cursors.iter().enumerate() {
            let before = candidates.len();
            let candidate = |row| Candidate {
                key: cursor.keys.row(row),
                sequence: cursor.sequences.value(row),
                is_retraction: matches!(cursor.kinds.value(row), UPDATE_BEFORE | TOMBSTONE),
                place: (index, row),
            };
            let rest = (cursor.next_row..cursor.rows.num_rows()).map(candidate);
            candidates.extend(rest.take_while(|candidate| Some(candidate.key) <= limit));
            ends.push(cursor.next_row + candidates.len() - before);
        }
        candidates.retain(|candidate| !(self.ignores_deletes && candidate.is_retraction));
        // The stable sort finds the runs that are in order already, and only merges them.
        candidates.sort_by(|left, right| left.key.cmp(&right.key).then(left.sequence.cmp(&right.sequence)));
        let newest = candidates.chunk_by(|left, right| left.key == right.key).filter_map(<[_]>::last);
        let places: Vec<_> = newest.filter(|row| !row.is_retraction).map(|row| row.place).collect();

        let batches = places.chunks(self.batch_size.batch_rows).map(|places| self.gather(cursors, places)).collect();
        cursors.iter_mut().zip(ends).for_each(|(cursor, end)| cursor.next_row = end);
        batches
    }

    fn gather(&self, cursors: &[&mut Cursor], places: &[(usize, usize)]) -> Result<RecordBatch> {
        let column = |position| {
            let sources: Vec<&dyn Array> = cursors.iter().map(|cursor| cursor.rows.column(position).as_ref()).collect();
            interleave(&sources, places)
        };
        let columns = (0..self.output.fields().len()).map(column).collect::<Result<_, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(places.len()));
        Ok(RecordBatch::try_new_with_options(self.output.clone(), columns, &options)?)
    }
}
