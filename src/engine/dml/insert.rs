//! INSERT and INSERT OVERWRITE.

use std::sync::Arc;

use arrow::array::RecordBatch;
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::arrow_schema;
use boathouse_query::exec::{SinkInput, Writing, Written};
use boathouse_query::plan::Target;
use boathouse_query::plan::insert::{InsertPlanner, values_of};
use boathouse_sql::Insert;
use boathouse_storage::Uncommitted;
use boathouse_table::{Operation, TableRef, Writers};
use datafusion::catalog::memory::MemorySourceConfig;
use datafusion::common::ScalarValue;
use futures::TryStreamExt;

use super::partitions::Overwritten;
use super::spool::{Spool, plan_of};
use crate::planning::Context;
use crate::query::conform;

impl Context {
    pub async fn insert(&mut self, table: &TableRef, insert: &Insert, files: &Arc<Uncommitted>) -> Result<Written> {
        let is_batch = self.parameters.as_ref().is_some_and(|batch| batch.num_rows() > 1);
        if is_batch && (insert.overwrite || !insert.partition.is_empty()) {
            return Err(Error::invalid("INSERT OVERWRITE and INSERT … PARTITION take one row of parameters"));
        }
        let partition = self.static_partition(table.definition(), &insert.partition).await?;
        // The last row of a key wins, and a bucket without a key keeps its rows in the order in which they came.
        if values_of(&insert.source).is_some() || table.writers() != Writers::Any {
            self.keep_row_order();
        }
        let operation = if insert.overwrite { Operation::Overwrite } else { Operation::Append };
        let mut written =
            self.write_source(&Writing::new(table, operation, SinkInput::Rows), insert, &partition, files).await?;
        if insert.overwrite {
            let overwritten = if self.settings.dynamic_overwrite {
                Overwritten::partitions_of(table, &written.change.added)
            } else {
                Overwritten::named(table, &partition)
            };
            written.change.reads = self.reads_of(table);
            overwritten.remove(table, &mut written.change).await?;
        }
        Ok(written)
    }

    async fn write_source(
        &mut self,
        writing: &Writing,
        insert: &Insert,
        partition: &[(usize, ScalarValue)],
        files: &Arc<Uncommitted>,
    ) -> Result<Written> {
        let (table, settings) = (&writing.table, self.settings.clone());
        let planner = || InsertPlanner::new(Target::new(table.definition(), &settings), &insert.columns, partition);
        if let Some(rows) = self.literal_rows(table, insert, partition).await? {
            let input = MemorySourceConfig::try_new_exec(&[vec![rows.clone()]], rows.schema(), None)?;
            return writing.run(input, self.state.task_ctx(), files).await;
        }
        let Some(batch) = self.parameters.clone().filter(|batch| batch.num_rows() > 1) else {
            let planned = self.plan(planner()?.lower(&insert.source)?).await?;
            return self.write_query(writing, planned.plan, files).await;
        };
        if let Some(lowered) = planner()?.lower_for_batch(&insert.source)? {
            let planned = self.plan(lowered).await?;
            return self.write_query(writing, planned.plan, files).await;
        }

        // Any other source is planned for each row of parameters. The results are gathered for the one commit.
        let schema = crate::query::result_schema(&arrow_schema(&table.definition().fields));
        let mut spool = Spool::new(&self.engine, schema.clone());
        let gathered = async {
            for row in 0..batch.num_rows() {
                self.parameters = Some(batch.slice(row, 1));
                let planned = self.plan(planner()?.lower(&insert.source)?).await?;
                let mut rows = self.runnable(planned.plan, None).await?.stream()?;
                while let Some(rows) = rows.try_next().await? {
                    spool.push(conform(&rows, &schema)?).await?;
                }
            }
            Ok::<_, Error>(())
        };
        let gathered = gathered.await;
        self.parameters = Some(batch);
        gathered?;
        writing.run(plan_of(schema, spool.finish().await?.replay())?, self.state.task_ctx(), files).await
    }

    async fn literal_rows(
        &self,
        table: &TableRef,
        insert: &Insert,
        partition: &[(usize, ScalarValue)],
    ) -> Result<Option<RecordBatch>> {
        if values_of(&insert.source).is_none() {
            return Ok(None);
        }
        let (table, insert, partition) = (table.clone(), insert.clone(), partition.to_vec());
        let (settings, parameters) = (self.settings.clone(), self.parameters.clone());
        self.off_runtime(move || {
            let planner = InsertPlanner::new(Target::new(table.definition(), &settings), &insert.columns, &partition)?;
            planner.literal_rows(&insert.source, parameters.as_ref())
        })
        .await
    }
}
