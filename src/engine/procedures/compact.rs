//! Runs a compaction beside the table's writers, and commits it.

use std::sync::Arc;

use arrow::array::RecordBatch;
use boathouse_base::error::{Error, Result};
use boathouse_base::status::loggable;
use boathouse_query::binder::Purpose;
use boathouse_query::exec::Demand;
use boathouse_query::plan::{Lowered, TARGET_TABLE};
use boathouse_sql::synthesize;
use boathouse_storage::Uncommitted;
use boathouse_table::{self as table, Properties, Proposed, ScanFilter, Start, Strategy};
use sqlparser::ast;

use super::arguments::Arguments;
use super::order_by::sort_keys;
use super::partitions::ListedPartitions;
use crate::dml::{Attempts, commit, discard_on_error};
use crate::locks::LockGuard;
use crate::maintenance::{self, CompactRequest, Compaction};
use crate::names::OpenTable;
use crate::planning::Planner;

/// A compaction as the user asked for it. It is bound to the table's columns at each attempt.
#[derive(Default)]
pub(crate) struct Compact {
    partitions: Option<String>,
    condition: Option<ast::Expr>,
    order_by: String,
    options: Properties,
    strategy: Option<Strategy>,
}

pub(crate) async fn compact_by_arguments(
    planner: &mut Planner,
    table: OpenTable,
    arguments: &Arguments<'_>,
) -> Result<RecordBatch> {
    let strategy = match arguments.text("compact_strategy")?.map(|name| name.trim().to_lowercase()).as_deref() {
        None => None,
        Some("full") => Some(Strategy::Full),
        Some("minor") => Some(Strategy::Minor),
        Some(other) => return Err(Error::invalid(format!("compact_strategy is 'full' or 'minor', not '{other}'"))),
    };
    if strategy == Some(Strategy::Minor) && table.table.merge_tree().is_none() {
        return Err(Error::unsupported("compact_strategy => 'minor' is for primary-key tables. Leave it out."));
    }
    let compact = Compact {
        strategy,
        partitions: arguments.text("partitions")?,
        condition: arguments.condition("where")?,
        order_by: arguments.text("order_by")?.unwrap_or_default(),
        options: arguments.options("options")?,
    };
    run_compaction(planner, table, &compact).await
}

pub(crate) async fn run_compaction(
    planner: &mut Planner,
    mut table: OpenTable,
    compact: &Compact,
) -> Result<RecordBatch> {
    table.table.check_writable()?;
    let (mut attempts, mut lock) = (Attempts::new(), None);
    loop {
        match try_compact(planner, &table, compact, lock.clone()).await {
            Err(error) if attempts.retries(&error).await => {}
            outcome => return outcome,
        }
        // The first attempt lets writers pass. If one of them undid it, they wait for the next.
        if lock.is_none() {
            lock = Some(table.address.locks.write_lock(&planner.process).await?);
        }
        table = table.refreshed().await?;
    }
}

async fn try_compact(
    planner: &mut Planner,
    table: &OpenTable,
    compact: &Compact,
    lock: Option<LockGuard>,
) -> Result<RecordBatch> {
    planner.begin_attempt(table);
    let partitions = match &compact.partitions {
        Some(list) => ListedPartitions::parse(&table.table, list, &planner.settings).await?,
        None => ListedPartitions::default(),
    };
    let mut filters = match &compact.condition {
        Some(condition) => filters_where(planner, table, condition).await?,
        None => vec![ScanFilter::default()],
    };
    filters.iter_mut().for_each(|filter| filter.rows.extend(partitions.row_filter()));
    let request = CompactRequest {
        filters,
        is_wanted: Arc::new(move |file| partitions.contains(file)),
        options: compact.options.clone(),
        order_by: sort_keys(table.table.definition(), &planner.settings, &compact.order_by)?,
        strategy: compact.strategy.unwrap_or(Strategy::Auto),
    };
    // How much it rewrites is known only once it has chosen its files.
    let demand = Demand { passing_bytes: usize::MAX, held_bytes: 0, output_bytes: usize::MAX };
    let (Compaction { change, report }, files) = write_compaction(planner, table, request, demand).await?;
    commit(planner, table, change, files, lock).await?;
    Ok(report)
}

/// Follows a commit, under its write lock, in a table whose new rows other engines see only once they are compacted.
/// The write stands whatever happens here, and the next compaction makes up for a failure.
pub(crate) async fn compact_pending(planner: &Planner, written: &OpenTable) {
    if !written.table.merge_tree().is_some_and(|tree| tree.compacts_after_writes()) {
        return;
    }
    let attempt = async || {
        let (table, request) = (written.refreshed().await?, CompactRequest::of_table(Strategy::Pending));
        let (Compaction { change, .. }, files) = write_compaction(planner, &table, request, Demand::default()).await?;
        if change.is_empty() {
            return Ok(());
        }
        table::commit(&[Proposed { base: &table.table, change: &change, files: &files }], Start::Base).await
    };
    let mut attempts = Attempts::new();
    while let Err(error) = attempt().await {
        if !attempts.retries(&error).await {
            let table = written.address.to_string();
            return tracing::warn!(?table, error = loggable(&error), "the compaction after a write failed");
        }
    }
}

pub(crate) async fn write_compaction(
    planner: &Planner,
    table: &OpenTable,
    request: CompactRequest,
    demand: Demand,
) -> Result<(Compaction, Arc<Uncommitted>)> {
    let files = Arc::new(Uncommitted::new(table.table.storage().clone()));
    let (read, context, written) = (table.table.clone(), planner.task_context(), files.clone());
    let compact = async move { maintenance::compact(&read, &request, context, &written).await };
    Ok((discard_on_error(planner.run_on_own_threads(demand, compact).await, &files).await?, files))
}

/// The filters by which a query with this condition would choose its files.
async fn filters_where(planner: &mut Planner, table: &OpenTable, condition: &ast::Expr) -> Result<Vec<ScanFilter>> {
    planner.use_optimizer()?;
    let from = vec![synthesize::unjoined(synthesize::table(TARGET_TABLE, None))];
    let constant = synthesize::numbered([ast::Expr::value(ast::Value::Boolean(true))]);
    let select = synthesize::select(constant, from, Some(condition.clone()));
    let planned = planner.plan(Lowered::plain(synthesize::query(select), Purpose::Read)).await?;
    planner.runnable(planned.plan, None).await?;
    Ok(planner.reads_of(&table.table).into_iter().map(|read| read.filter).collect())
}
