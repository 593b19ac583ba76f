//! EXPLAIN, and planning a statement without running it.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use boathouse_base::error::Result;
use boathouse_query::binder::{PlannedQuery, Purpose};
use boathouse_query::plan::insert::InsertPlanner;
use boathouse_query::plan::{Lowered, Target, row_changes};
use boathouse_sql::Statement;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use futures::TryStreamExt;

use super::show::{text_rows, text_schema};
use crate::planning::Context;
use crate::planning::runnable::Runnable;

const WITH_METRICS: &str = "Plan with Metrics";

pub(crate) fn schema() -> SchemaRef {
    text_schema(&["plan_type", "plan"])
}

impl Context {
    /// The query of a statement, or the one that feeds its sink.
    pub async fn plan_only(&mut self, statement: &Statement) -> Result<Option<PlannedQuery>> {
        let lowered = match statement {
            Statement::Query(query) => Lowered::plain(query.as_ref().clone(), Purpose::Read),
            Statement::Insert(insert) => {
                let table = self.open(&insert.table).await?;
                self.begin_attempt(&table);
                let definition = table.table.definition();
                let partition = self.static_partition(definition, &insert.partition).await?;
                let target = Target::new(definition, &self.settings);
                InsertPlanner::new(target, &insert.columns, &partition)?.lower(&insert.source)?
            }
            Statement::ChangeRows(change) => {
                let table = self.open(&change.table).await?;
                self.begin_attempt(&table);
                row_changes::lower(change, &table.table, Target::new(table.table.definition(), &self.settings))?.0
            }
            Statement::CreateTable(create) => return self.plan_new_table(create).await.map(|(_, query)| query),
            _ => return Ok(None),
        };
        self.plan(lowered).await.map(Some)
    }

    /// With `analyze` the statement runs, also if it is a write.
    pub async fn explain(&mut self, statement: &Statement, analyze: bool) -> Result<RecordBatch> {
        let mut rows = Vec::new();
        let is_query = matches!(statement, Statement::Query(_));
        if analyze && !is_query {
            rows.push(["rows_written".into(), self.run_write(statement).await?.to_string()]);
        } else if let Some(planned) = self.plan_only(statement).await? {
            let runnable = self.runnable(planned.plan, None).await?;
            if analyze {
                runnable.stream()?.try_for_each(|_| async { Ok(()) }).await?;
            }
        }
        if let Some(runnable) = self.last_plan.take() {
            match runnable.job.as_ref().filter(|_| analyze) {
                Some(job) => {
                    let [stages, workers] = job.report().await?;
                    rows.extend([[WITH_METRICS.into(), stages], ["workers".into(), workers]]);
                }
                None => rows.extend(self.off_runtime(move || Ok(describe(&runnable, analyze))).await?),
            }
        }
        text_rows(schema(), rows.into_iter().map(|row| row.map(|text| Some(text.trim_end().to_owned())).into()))
    }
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
