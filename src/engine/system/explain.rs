//! EXPLAIN, and planning a statement without running it.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use boathouse_base::error::Result;
use boathouse_query::binder::{PlannedQuery, Purpose};
use boathouse_query::plan::insert::InsertPlanner;
use boathouse_query::plan::{Lowered, Target, row_changes};
use boathouse_sql::Statement;
use datafusion::physical_plan::display::DisplayableExecutionPlan;

use super::text::{text_rows, text_schema};
use crate::ddl::create::plan_new_table;
use crate::dispatch::run_write;
use crate::dml::partitions::static_partition;
use crate::planning::Planner;
use crate::planning::runnable::Runnable;
use crate::refs;

const WITH_METRICS: &str = "Plan with Metrics";

pub(crate) fn schema() -> SchemaRef {
    text_schema(&["plan_type", "plan"])
}

/// The query of a statement, or the one that feeds its sink.
pub(crate) async fn plan_only(planner: &mut Planner, statement: &Statement) -> Result<Option<PlannedQuery>> {
    let lowered = match statement {
        Statement::Query(query) => Lowered::plain(query.as_ref().clone(), Purpose::Read),
        Statement::CopyTo(copy) => Lowered::plain(copy.query.clone(), Purpose::Read),
        Statement::Insert(insert) => {
            let address = refs::address(&planner.engine, &planner.session, &insert.table).await?;
            let table = planner.open_committed(&address).await?;
            planner.begin_attempt(&table);
            let definition = table.table.definition();
            let partition = static_partition(planner, definition, &insert.partition).await?;
            let target = Target::new(definition, &planner.settings);
            InsertPlanner::new(target, &insert.columns, &partition)?.lower(&insert.source)?
        }
        Statement::ChangeRows(change) => {
            let address = refs::address(&planner.engine, &planner.session, &change.table).await?;
            let table = planner.open_at(&address).await?;
            planner.begin_attempt(&table);
            row_changes::lower(change, &table.table, Target::new(table.table.definition(), &planner.settings))?.0
        }
        Statement::CreateTable(create) => return plan_new_table(planner, create).await.map(|(_, query)| query),
        _ => return Ok(None),
    };
    planner.plan(lowered).await.map(Some)
}

/// With `analyze` the statement runs, also if it is a write.
pub(crate) async fn explain(planner: &mut Planner, statement: &Statement, analyze: bool) -> Result<RecordBatch> {
    let mut rows = Vec::new();
    let is_query = matches!(statement, Statement::Query(_));
    if analyze && !is_query {
        rows.push(["rows_written".into(), run_write(planner, statement).await?.to_string()]);
    } else if let Some(planned) = plan_only(planner, statement).await? {
        if analyze {
            planner.run_whole(planned.plan, |_| false).await?;
        } else {
            planner.runnable(planned.plan, None).await?;
        }
    }
    if let Some(runnable) = planner.last_plan.take() {
        match runnable.job.as_ref().filter(|_| analyze) {
            Some(job) => {
                let [stages, workers] = job.report().await?;
                rows.extend([[WITH_METRICS.into(), stages], ["workers".into(), workers]]);
            }
            None => rows.extend(planner.run_blocking(move || Ok(describe(&runnable, analyze))).await?),
        }
    }
    text_rows(schema(), rows.into_iter().map(|row| row.map(|text| Some(text.trim_end().to_owned())).into()))
}

fn describe(runnable: &Runnable, has_run: bool) -> Vec<[String; 2]> {
    let plan = runnable.physical.as_ref();
    if has_run {
        return vec![[WITH_METRICS.into(), DisplayableExecutionPlan::with_metrics(plan).indent(false).to_string()]];
    }
    let physical = match &runnable.job {
        Some(job) => job.stages(),
        None => DisplayableExecutionPlan::new(plan).indent(false).to_string(),
    };
    vec![["logical_plan".into(), runnable.logical.display_indent().to_string()], ["physical_plan".into(), physical]]
}
