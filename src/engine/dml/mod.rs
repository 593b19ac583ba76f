//! Runs a write: takes the table's write lock, feeds the sink, commits, and starts again after a conflict.

pub mod conversion;
mod evolution;
pub mod group;
pub mod ingest;
pub mod insert;
pub mod partitions;
pub mod small;
pub mod spool;

use std::sync::Arc;

use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_query::exec::{Demand, Writing, Written};
use boathouse_query::plan::{Target, row_changes};
use boathouse_sql::{ChangeRows, Insert};
use boathouse_storage::Uncommitted;
use boathouse_table::{self as table, Backoff, Change, CommitToken, Operation, Proposed, Start, TableRef};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;

use self::ingest::ClientRows;
use self::partitions::Overwritten;
use crate::dml::ingest::write_client_rows;
use crate::dml::insert::write_inserted;
use crate::locks::LockGuard;
use crate::names::{Address, OpenTable};
use crate::planning::Planner;
use crate::procedures::compact::compact_pending;

/// A slow statement gets this many attempts, however long they take.
const MIN_ATTEMPTS: u32 = 5;

pub(super) enum Write<'a> {
    Insert(&'a Insert),
    ChangeRows(&'a ChangeRows),
    Truncate,
    Ingest(&'a ClientRows),
}

impl Write<'_> {
    pub fn only_inserts(&self) -> bool {
        matches!(self, Self::Insert(Insert { overwrite: false, .. }) | Self::Ingest(_))
    }

    /// An append commutes with every other write. In a primary-key table nothing does: the later commit wins each key.
    pub fn is_append(&self, table: &TableRef) -> bool {
        self.only_inserts() && table.definition().primary_key.is_empty()
    }

    pub fn can_run_again(&self) -> bool {
        !matches!(self, Self::Ingest(rows) if rows.size_bytes().is_none())
    }
}

/// Counts the attempts of a statement that runs again after a conflict.
pub(super) struct Attempts {
    made: u32,
    backoff: Backoff,
}

impl Attempts {
    pub fn new() -> Self {
        Self { made: 0, backoff: Backoff::default() }
    }

    /// Waits a moment, and says whether to run again.
    pub async fn retries(&mut self, error: &Error) -> bool {
        self.made += 1;
        error.kind() == ErrorKind::Conflict && (self.backoff.wait().await || self.made < MIN_ATTEMPTS)
    }
}

/// Returns the number of rows inserted, updated or deleted.
pub(crate) async fn write_table(planner: &mut Planner, mut table: OpenTable, write: &Write<'_>) -> Result<u64> {
    let operation = match write {
        Write::Insert(_) | Write::Ingest(_) => Operation::Append,
        Write::ChangeRows(change) => row_changes::operation(change),
        Write::Truncate => Operation::Delete,
    };
    check_may_write(planner, &table, operation).await?;
    if let Some(transaction) = planner.process.transaction() {
        return transaction.write(planner, table, write).await;
    }
    if let Some(row_count) = small::write_in_group(planner, &table, write).await? {
        return Ok(row_count);
    }
    let mut lock = None;
    if !write.is_append(&table.table) {
        lock = Some(table.address.locks.write_lock(&planner.process).await?);
        table = table.refreshed().await?;
    }
    let mut attempts = Attempts::new();
    loop {
        let error = match attempt(planner, &table, write, lock.clone()).await {
            Ok(row_count) => return Ok(row_count),
            Err(error) => error,
        };
        if !write.can_run_again() || !(planner.retries_in_low_memory(&error) || attempts.retries(&error).await) {
            return Err(error);
        }
        table = table.refreshed().await?;
    }
}

/// Refuses before any work what the commit would refuse.
async fn check_may_write(planner: &Planner, table: &OpenTable, operation: Operation) -> Result<()> {
    table.table.check_writable()?;
    table.table.check_guards(operation)?;
    match commit_token(planner, &table.address) {
        Some(token) => token.check_above(&*table.table.writer_sequences().await?),
        None => Ok(()),
    }
}

/// `None` for a temporary table, or a loader that fills one again would be told that its real write has landed.
pub(crate) fn commit_token(planner: &Planner, table: &Address) -> Option<CommitToken> {
    planner.process.commit_token().filter(|_| !table.catalog.is_temporary)
}

async fn attempt(planner: &mut Planner, table: &OpenTable, write: &Write<'_>, lock: Option<LockGuard>) -> Result<u64> {
    planner.begin_attempt(table);
    let (Written { change, row_count }, files) = write_files(planner, table, write).await?;
    commit(planner, table, change, files, lock).await?;
    Ok(row_count)
}

pub(crate) async fn write_files(
    planner: &mut Planner,
    table: &OpenTable,
    write: &Write<'_>,
) -> Result<(Written, Arc<Uncommitted>)> {
    let files = Arc::new(Uncommitted::new(table.table.storage().clone()));
    let written = match write {
        Write::Insert(insert) => write_inserted(planner, &table.table, insert, &files).await,
        Write::ChangeRows(change) => change_rows(planner, &table.table, change, &files).await,
        Write::Truncate => truncate(&table.table).await,
        Write::Ingest(rows) => write_client_rows(planner, &table.table, rows, &files).await,
    };
    let mut written = discard_on_error(written, &files).await?;
    written.change.tokens.extend(commit_token(planner, &table.address));
    Ok((written, files))
}

async fn change_rows(
    planner: &mut Planner,
    table: &TableRef,
    change: &ChangeRows,
    files: &Arc<Uncommitted>,
) -> Result<Written> {
    let (lowered, shape) = row_changes::lower(change, table, Target::new(table.definition(), &planner.settings))?;
    let planned = planner.plan(lowered).await?;
    let writing = Writing::new(table, row_changes::operation(change), shape);
    let mut written = write_query(planner, &writing, planned.plan, files).await?;
    written.change.reads = planner.reads_of(table);
    Ok(written)
}

pub(crate) async fn write_query(
    planner: &mut Planner,
    writing: &Writing,
    query: LogicalPlan,
    files: &Arc<Uncommitted>,
) -> Result<Written> {
    if ends_in_sort(&query) {
        planner.keep_row_order();
    }
    let runnable = planner.runnable(query, Some(writing)).await?;
    let (demand, reads) = (runnable.demand, planner.reads_of(&writing.table));
    let (writing, files) = (writing.clone(), files.clone());
    let write = async move {
        let parts = match &runnable.job {
            Some(job) => job.write(&files).await?,
            None => vec![writing.write_part(runnable.physical.clone(), runnable.context.clone(), &files).await?],
        };
        writing.complete(parts, &reads, runnable.context.clone(), &files).await
    };
    planner.run_on_own_threads(demand, write).await
}

/// Writes rows that need no query. `size_bytes` is `None` for an ingest that has been admitted to write as it arrives.
pub(crate) async fn write_rows(
    planner: &Planner,
    writing: &Writing,
    rows: Arc<dyn ExecutionPlan>,
    size_bytes: Option<usize>,
    files: &Arc<Uncommitted>,
) -> Result<Written> {
    let demand = size_bytes.map(|bytes| Demand { passing_bytes: bytes, held_bytes: 0, output_bytes: bytes });
    let (writing, context, files) = (writing.clone(), planner.task_context(), files.clone());
    planner
        .run_on_own_threads(demand.unwrap_or_default(), async move { writing.run(rows, context, &files).await })
        .await
}

/// Commits a change, if it is one. A caller without the table's `lock` waits for it here.
pub(crate) async fn commit(
    planner: &Planner,
    table: &OpenTable,
    change: Change,
    files: Arc<Uncommitted>,
    lock: Option<LockGuard>,
) -> Result<()> {
    if change.is_empty() {
        files.discard().await;
        return Ok(());
    }
    let (start, lock) = match lock {
        Some(lock) => (Start::Base, lock),
        None => (Start::Latest, table.address.locks.write_lock(&planner.process).await?),
    };
    commit_locked(planner, table, start, change, files, lock).await
}

pub(crate) async fn commit_locked(
    planner: &Planner,
    table: &OpenTable,
    start: Start,
    change: Change,
    files: Arc<Uncommitted>,
    _lock: LockGuard,
) -> Result<()> {
    let proposed = [Proposed { base: &table.table, change: &change, files: &files }];
    planner.engine.run_to_completion(&planner.process, table::commit(&proposed, start)).await?;
    planner.engine.background.note_commit(table, &change);
    if change.operation != Operation::Compact {
        compact_pending(planner, table).await;
    }
    Ok(())
}

/// Rows that a user has sorted are stored so, which is what makes the files' statistics prune well.
fn ends_in_sort(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Limit(_) => {
            plan.inputs().into_iter().any(ends_in_sort)
        }
        other => matches!(other, LogicalPlan::Sort(_)),
    }
}

/// The files would go on drop too, but only after the client has been told of the error.
pub(super) async fn discard_on_error<T>(outcome: Result<T>, files: &Uncommitted) -> Result<T> {
    if outcome.is_err() {
        files.discard().await;
    }
    outcome
}

async fn truncate(table: &TableRef) -> Result<Written> {
    let mut change = Change::new(Operation::Overwrite);
    Overwritten::Named(Vec::new()).remove(table, &mut change).await?;
    Ok(Written { change, row_count: 0 })
}
