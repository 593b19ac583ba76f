//! Re-encodes files: for compaction, and for changes by copy-on-write.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use arrow::array::RecordBatch;
use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use boathouse_datafile::FileLayout;
use boathouse_datafile::read::BatchStream;
use boathouse_storage::Uncommitted;
use boathouse_table::{Change, ExtraColumns, KeyedFiles, Operation, Provenance, ScanRequest, Split, TableRef};
use datafusion::execution::TaskContext;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use roaring::RoaringTreemap;

use super::SortKey;
use super::output::{Destination, Sink};
use super::router::{Group, Input};
use crate::exec::scan::{Column, Piece, SplitReader};

const MAX_PARALLEL_GROUPS: usize = 8;

/// Re-encodes the live rows of `splits`, less the given positions, on all cores. The change removes their files.
///
/// Rows keep their row lineage and their order, unless `order_by` or else the table's sort order gives another. The
/// table has no primary key.
pub struct Rewrite {
    pub operation: Operation,
    pub splits: Vec<(Split, RoaringTreemap)>,
    pub order_by: Vec<SortKey>,
    /// In place of the table's own.
    pub layout: Option<Arc<FileLayout>>,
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
    let (columns, extra) = carried_columns(table);
    let destination = Destination::new(table, table.writer(job.operation, extra).await?, extra, files);
    let destination = if let Some(layout) = job.layout { destination.with_layout(layout) } else { destination };
    let mut change = Change::new(job.operation);
    change.removed.extend(table, job.splits.iter().map(|(split, _)| split.clone()).collect()).await?;
    let inputs = || job.splits.iter().flat_map(|(split, _)| split.files());

    let has_old_spec = match inputs().next() {
        Some(file) if file.group.bucket.is_none() => {
            let spec_id = destination.writer.route(&RecordBatch::new_empty(destination.schema.clone())).await?.spec_id;
            inputs().any(|file| file.group.spec_id != spec_id)
        }
        _ => false,
    };
    // Compaction comes with its own runs.
    let keeps_place = job.operation != Operation::Compact && inputs().any(|file| file.group.bucket.is_some());
    let mut tasks = into_tasks(table, job.splits, has_old_spec);
    if keeps_place {
        tasks = into_adjacent_runs(table, tasks).await?;
    }
    let sink_count = tasks.len().clamp(1, cpu::cores().clamp(2, MAX_PARALLEL_GROUPS));
    let rows_read = Arc::new(AtomicU64::new(0));
    let has_failed = AtomicBool::new(false);
    let run = async |(group, pieces): RewriteTask| {
        // After a failure no task starts, but those under way end, so that no upload outlives the clean-up.
        if has_failed.load(Ordering::Relaxed) {
            return Ok(KeyedFiles::default());
        }
        let first = pieces.first().and_then(|piece| piece.split.files().first());
        let place = first.filter(|_| keeps_place).map(|file| file.sequence_number);
        let rows_read = rows_read.clone();
        let input = SplitReader::new(table.clone(), columns.clone(), &context)
            .read(stream::iter(pieces).map(Ok))
            .map_ok(move |batch| {
                rows_read.fetch_add(batch.num_rows() as u64, Ordering::Relaxed);
                Input::new(batch)
            });
        let sink = Sink::new(&destination, job.order_by.clone(), group, &context, sink_count)?;
        let mut output =
            sink.run(vec![input.boxed()]).await.inspect_err(|_| has_failed.store(true, Ordering::Relaxed))?;
        if let Some(place) = place {
            output.data.iter_mut().for_each(|file| Arc::make_mut(file).sequence_number = place);
        }
        Ok::<_, Error>(output)
    };
    let running: Vec<_> = tasks.into_iter().map(|task| run(task).boxed()).collect();
    let mut output = KeyedFiles::default();
    for task in stream::iter(running).buffer_unordered(sink_count).collect::<Vec<_>>().await {
        output.append(task?);
    }

    let rows_read = rows_read.load(Ordering::Relaxed);
    let rows_written: u64 = output.data.iter().map(|file| file.row_count).sum();
    if rows_written != rows_read {
        return Err(Error::internal(format!(
            "a rewrite read {rows_read} rows but wrote {rows_written}. Nothing was committed."
        )));
    }
    change.added = output.data;
    change.native = destination.writer.finish();
    Ok(Rewritten { change, rows_read, row_groups_written: output.row_group_count })
}

/// The live rows of a split, in file order: the table's columns, and then its row lineage if it has any.
pub async fn live_rows(table: &TableRef, split: &Split, context: &TaskContext) -> Result<BatchStream> {
    Ok(SplitReader::new(table.clone(), carried_columns(table).0, context)
        .read(stream::iter([Ok(Piece::whole(split.clone()))])))
}

/// All that a row must keep when it moves to another file.
fn carried_columns(table: &TableRef) -> (Vec<Column>, ExtraColumns) {
    let (carried, extra) = if table.has_row_lineage() {
        (vec![Column::RowId, Column::LastUpdated], ExtraColumns::RowLineage)
    } else {
        (vec![], ExtraColumns::None)
    };
    (table.definition().fields.iter().cloned().map(Arc::new).map(Column::Field).chain(carried).collect(), extra)
}

/// What one sink reads, and the group that all of it stays in, if it does.
type RewriteTask = (Option<Group>, Vec<Piece>);

/// Rows of an older partition spec may belong in any group, so then one sink routes them all anew.
fn into_tasks(table: &TableRef, splits: Vec<(Split, RoaringTreemap)>, has_old_spec: bool) -> Vec<RewriteTask> {
    let mut tasks: Vec<RewriteTask> = Vec::new();
    let mut indexes = HashMap::new();
    for (split, except) in splits {
        let provenance = if table.is_pending_insert(split.id()) { Provenance::Inserted } else { Provenance::Stored };
        let group = split.files().first().map(|file| (file.group.clone(), provenance)).filter(|_| !has_old_spec);
        let index = *indexes.entry(group.clone()).or_insert(tasks.len());
        if index == tasks.len() {
            tasks.push((group, Vec::new()));
        }
        tasks[index].1.push(Piece { except, ..Piece::whole(split) });
    }
    tasks
}

/// A bucket's files are read in the order of their sequence numbers. An output takes its first input's, so it may
/// replace only files with no other between them.
async fn into_adjacent_runs(table: &TableRef, tasks: Vec<RewriteTask>) -> Result<Vec<RewriteTask>> {
    let inputs = || tasks.iter().flat_map(|(_, pieces)| pieces).flat_map(|piece| piece.split.files());
    let mut previous: HashMap<&str, Option<String>> = inputs().map(|file| (file.location.as_str(), None)).collect();
    let request = ScanRequest::of_partitions(inputs().map(|file| &file.group).collect());
    let (mut batches, mut latest) = (table.plan(&request).await?.splits, HashMap::new());
    while let Some(splits) = batches.try_next().await? {
        for file in splits.iter().flat_map(Split::files) {
            let before = latest.insert(file.group.clone(), file.location.clone());
            if let Some(slot) = previous.get_mut(file.location.as_str()) {
                *slot = before;
            }
        }
    }
    let follows = |earlier: &Piece, later: &Piece| {
        let before = later.split.files().first().and_then(|file| previous.get(file.location.as_str())?.as_ref());
        before == earlier.split.files().last().map(|file| &file.location)
    };
    let runs =
        tasks.iter().flat_map(|(group, pieces)| pieces.chunk_by(follows).map(|run| (group.clone(), run.to_vec())));
    Ok(runs.collect())
}
