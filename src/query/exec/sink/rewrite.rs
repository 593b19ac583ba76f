//! Re-encodes files: for compaction, and for changes by copy-on-write.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use boathouse_datafile::read::BatchStream;
use boathouse_storage::Uncommitted;
use boathouse_table::{Change, ExtraColumns, FileGroup, MergedSplit, Operation, Split, TableRef};
use datafusion::execution::TaskContext;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use roaring::RoaringTreemap;

use super::key_order;
use super::output::{Destination, Output, Sink};
use super::router::{Input, Order};
use crate::exec::scan::{Column, Piece, SplitReader};

const MAX_PARALLEL_GROUPS: usize = 8;

/// Re-encodes the live rows of `splits`, less the given positions, on all cores. The change removes their files.
///
/// Rows keep their row lineage, their sequence numbers and their order, unless `order_by` (column indexes) gives another.
/// A primary-key bucket must be given whole.
pub struct Rewrite {
    pub operation: Operation,
    pub splits: Vec<(Split, RoaringTreemap)>,
    pub order_by: Vec<(usize, SortOptions)>,
    pub target_file_size_bytes: u64,
}

pub struct Rewritten {
    pub change: Change,
    pub rows_read: u64,
    pub row_groups_written: u64,
}

pub async fn rewrite(
    table: &TableRef,
    job: Rewrite,
    context: Arc<TaskContext>,
    files: &Arc<Uncommitted>,
) -> Result<Rewritten> {
    let mut order = key_order(table)?;
    if !job.order_by.is_empty() {
        if order.is_key {
            return Err(Error::unsupported("a primary-key table is always sorted by its key. Leave order_by out."));
        }
        order = Order { columns: job.order_by, is_key: false };
    }
    let (columns, extra) = carried_columns(table);
    let destination =
        Destination::new(table, table.writer(extra).await?, extra, files).with_target_size(job.target_file_size_bytes);
    let mut change = Change::new(job.operation);
    change.removed = job.splits.iter().flat_map(|(split, _)| split.files()).cloned().collect();

    let has_old_spec = match change.removed.first() {
        Some(file) if file.group.bucket.is_none() => {
            let spec_id = destination.writer.route(&RecordBatch::new_empty(destination.schema.clone())).await?.spec_id;
            change.removed.iter().any(|file| file.group.spec_id != spec_id)
        }
        _ => false,
    };
    let mut lots = into_lots(job.splits, has_old_spec, order.is_key);
    // Compaction comes with its own runs.
    let keeps_place =
        job.operation != Operation::Compact && change.removed.iter().any(|file| file.group.bucket.is_some());
    if keeps_place {
        lots = into_adjacent_runs(lots, &table.splits().await?);
    }
    let sink_count = lots.len().clamp(1, cpu::cores().clamp(2, MAX_PARALLEL_GROUPS));
    let rows_read = Arc::new(AtomicU64::new(0));
    let has_failed = AtomicBool::new(false);
    let run = async |(group, pieces): Lot| {
        // After a failure no lot starts, but those under way end, so that no upload outlives the clean-up.
        if has_failed.load(Ordering::Relaxed) {
            return Ok(Output::default());
        }
        let first = pieces.first().and_then(|piece| piece.split.files().first());
        let place = first.filter(|_| keeps_place).map(|file| file.sequence_number);
        let rows_read = rows_read.clone();
        let input = SplitReader::new(table.clone(), columns.clone(), &context).read(pieces).map_ok(move |batch| {
            rows_read.fetch_add(batch.num_rows() as u64, Ordering::Relaxed);
            Input::new(batch)
        });
        let sink = Sink::new(&destination, order.clone(), group, &context, sink_count);
        let mut output =
            sink.run(vec![input.boxed()]).await.inspect_err(|_| has_failed.store(true, Ordering::Relaxed))?;
        if let Some(place) = place {
            output.files.iter_mut().for_each(|file| Arc::make_mut(file).sequence_number = place);
        }
        Ok::<_, Error>(output)
    };
    let running: Vec<_> = lots.into_iter().map(|lot| run(lot).boxed()).collect();
    let mut output = Output::default();
    for lot in stream::iter(running).buffer_unordered(sink_count).collect::<Vec<_>>().await {
        output.append(lot?);
    }

    let rows_read = rows_read.load(Ordering::Relaxed);
    let rows_written: u64 = output.files.iter().map(|file| file.row_count).sum();
    if rows_written != rows_read {
        return Err(Error::internal(format!(
            "a rewrite read {rows_read} rows but wrote {rows_written}. Nothing was committed."
        )));
    }
    change.added = output.files;
    change.native = destination.writer.finish();
    Ok(Rewritten { change, rows_read, row_groups_written: output.row_group_count })
}

/// The live rows of a split of an append table, in file order: the table's columns, and then its row lineage if it has any.
pub async fn live_rows(table: &TableRef, split: &Split, context: &TaskContext) -> Result<BatchStream> {
    Ok(SplitReader::new(table.clone(), carried_columns(table).0, context).read(vec![Piece::whole(0, split.clone())]))
}

/// All that a row must keep when it moves to another file.
fn carried_columns(table: &TableRef) -> (Vec<Column>, ExtraColumns) {
    let (carried, extra) = if !table.definition().primary_key.is_empty() {
        (vec![Column::Sequence], ExtraColumns::Sequences)
    } else if table.has_row_lineage() {
        (vec![Column::RowId, Column::LastUpdated], ExtraColumns::RowLineage)
    } else {
        (vec![], ExtraColumns::None)
    };
    (table.definition().fields.iter().cloned().map(Arc::new).map(Column::Field).chain(carried).collect(), extra)
}

/// What one sink reads, and the group that all of it stays in, if it does.
type Lot = (Option<FileGroup>, Vec<Piece>);

/// Rows of an older partition spec may belong in any group, so then one sink routes them all anew.
fn into_lots(splits: Vec<(Split, RoaringTreemap)>, has_old_spec: bool, needs_sequences: bool) -> Vec<Lot> {
    let mut lots: Vec<Lot> = Vec::new();
    let mut indexes = HashMap::new();
    for (split, except) in splits {
        let group = split.files().first().map(|file| file.group.clone()).filter(|_| !has_old_spec);
        let split = match split {
            Split::File(file) if needs_sequences => {
                Split::Merged(Arc::new(MergedSplit { stats: file.stats.clone(), files: vec![file] }))
            }
            other => other,
        };
        let index = *indexes.entry(group.clone()).or_insert(lots.len());
        if index == lots.len() {
            lots.push((group, Vec::new()));
        }
        lots[index].1.push(Piece { except, ..Piece::whole(0, split) });
    }
    lots
}

/// A bucket's files are read in the order of their sequence numbers. An output takes its first input's, so it may
/// replace only files with no other between them.
fn into_adjacent_runs(lots: Vec<Lot>, all: &[Split]) -> Vec<Lot> {
    let mut latest = HashMap::new();
    let files = all.iter().flat_map(Split::files);
    let previous: HashMap<_, _> =
        files.map(|file| (&file.location, latest.insert(&file.group, &file.location))).collect();
    let follows = |earlier: &Piece, later: &Piece| {
        let before = later.split.files().first().and_then(|file| *previous.get(&file.location)?);
        before == earlier.split.files().last().map(|file| &file.location)
    };
    lots.iter().flat_map(|(group, pieces)| pieces.chunk_by(follows).map(|run| (group.clone(), run.to_vec()))).collect()
}
