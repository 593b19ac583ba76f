//! Finds the rows of a write that is small enough to [commit in a group](super::group).

use arrow::array::RecordBatch;
use boathouse_base::error::{ErrorKind, Result};
use boathouse_base::memory::expanded_bytes;
use boathouse_datafile::read::BatchStream;
use boathouse_query::binder::table_references;
use boathouse_query::plan::Target;
use boathouse_query::plan::insert::{InsertPlanner, values_of};
use boathouse_sql::Insert;
use boathouse_sql::packed::packed_bytes;
use futures::TryStreamExt;

use super::Write;
use super::group::{GroupOutcome, commit_in_group};
use super::ingest::converted;
use super::insert::literal_rows;
use super::partitions::static_partition;
use super::spool::max_head_bytes;
use crate::Engine;
use crate::names::{Address, OpenTable};
use crate::planning::Planner;

/// A larger write spends its time on its rows, and not on its commit.
const MAX_BYTES: usize = 1 << 20;
/// Longer VALUES would be planned twice if they turned out too large.
const MAX_PLANNED_ROWS: usize = 256;

/// The rows of one small write, converted to the table's columns.
pub(super) struct SmallRows {
    pub batches: Vec<RecordBatch>,
    pub size_bytes: usize,
}

impl SmallRows {
    pub fn max_bytes(engine: &Engine) -> usize {
        max_head_bytes(engine).min(MAX_BYTES)
    }

    /// `None` if there are too many, or none.
    fn new(engine: &Engine, batches: Vec<RecordBatch>) -> Option<Self> {
        let size_bytes = batches.iter().map(expanded_bytes).sum();
        let has_rows = batches.iter().any(|batch| batch.num_rows() > 0);
        (has_rows && size_bytes <= Self::max_bytes(engine)).then_some(Self { batches, size_bytes })
    }

    async fn collect(engine: &Engine, mut rows: BatchStream) -> Result<Option<Self>> {
        let (mut batches, mut size_bytes) = (Vec::new(), 0);
        while size_bytes <= Self::max_bytes(engine)
            && let Some(batch) = rows.try_next().await?
        {
            size_bytes += expanded_bytes(&batch);
            batches.push(batch);
        }
        Ok(Self::new(engine, batches))
    }

    /// The number of rows, if they have been committed.
    async fn commit(rows: Option<Self>, planner: &Planner, table: &OpenTable) -> Result<Option<u64>> {
        let Some(rows) = rows else { return Ok(None) };
        let row_count = rows.batches.iter().map(|batch| batch.num_rows() as u64).sum();
        Ok((commit_in_group(planner, table, rows).await? == GroupOutcome::Committed).then_some(row_count))
    }
}

/// Returns the number of rows, or `None` if nothing was written and the write has to run alone.
pub(super) async fn write_in_group(planner: &mut Planner, table: &OpenTable, write: &Write<'_>) -> Result<Option<u64>> {
    let rows = match write {
        Write::Insert(insert) if !insert.overwrite => match inserted(planner, table, insert).await {
            // Alone, it can run again with less memory.
            Err(error) if error.kind() == ErrorKind::Exhausted => None,
            rows => rows?,
        },
        Write::Ingest(rows)
            if rows.size_bytes().is_some_and(|bytes| bytes <= SmallRows::max_bytes(&planner.engine)) =>
        {
            SmallRows::collect(&planner.engine, converted(planner, &table.table, rows)?.1).await?
        }
        _ => None,
    };
    SmallRows::commit(rows, planner, table).await
}

/// Like [`write_in_group`], for plain VALUES into a table that is being committed to. It does not look the table up.
pub(crate) async fn insert_into_busy_table(
    planner: &Planner,
    address: &Address,
    insert: &Insert,
) -> Result<Option<u64>> {
    let is_plain = !insert.overwrite && insert.partition.is_empty() && planner.process.transaction().is_none();
    let Some(table) =
        address.locks.queue.busy_table(address).filter(|_| is_plain && packed_text_bytes(insert) <= MAX_BYTES)
    else {
        return Ok(None);
    };
    // The rows may fit a later state than this one.
    let Ok(Some(rows)) = literal_rows(planner, &table.table, insert, &[]).await else { return Ok(None) };
    SmallRows::commit(SmallRows::new(&planner.engine, vec![rows]), planner, &table).await
}

fn packed_text_bytes(insert: &Insert) -> usize {
    values_of(&insert.source).into_iter().flatten().map(packed_bytes).sum()
}

async fn inserted(planner: &mut Planner, table: &OpenTable, insert: &Insert) -> Result<Option<SmallRows>> {
    let (engine, definition) = (planner.engine.clone(), table.table.definition());
    let parameters = planner.parameters.as_ref();
    let is_batch = parameters.is_some_and(|batch| batch.num_rows() > 1);
    if (is_batch && !insert.partition.is_empty())
        || parameters.map_or(0, expanded_bytes) + packed_text_bytes(insert) > SmallRows::max_bytes(&engine)
    {
        return Ok(None);
    }
    planner.begin_attempt(table);
    let partition = static_partition(planner, definition, &insert.partition).await?;
    if let Some(rows) = literal_rows(planner, &table.table, insert, &partition).await? {
        return Ok(SmallRows::new(&engine, vec![rows]));
    }
    // What reads a table is seldom small, and may depend on the write lock.
    let values = values_of(&insert.source).map(|rows| rows.len());
    if values > Some(MAX_PLANNED_ROWS) || packed_text_bytes(insert) > 0 || !table_references(&insert.source)?.is_empty()
    {
        return Ok(None);
    }
    // A write that turns out large must not inherit this plan's options.
    let (settings, mut trial) = (planner.settings.clone(), planner.fresh());
    let insert_planner = InsertPlanner::new(Target::new(definition, &settings), &insert.columns, &partition)?;
    let lowered = if is_batch {
        insert_planner.lower_for_batch(&insert.source)?
    } else {
        Some(insert_planner.lower(&insert.source)?)
    };
    let Some(lowered) = lowered else { return Ok(None) };
    trial.keep_row_order();
    let planned = trial.plan(lowered).await?;
    let runnable = trial.runnable(planned.plan, None).await?;
    if runnable.job.is_some() || runnable.demand.output_bytes > SmallRows::max_bytes(&engine) {
        return Ok(None);
    }
    planner.last_plan = Some(runnable.clone());
    SmallRows::collect(&engine, trial.stream(&runnable).await?).await
}
