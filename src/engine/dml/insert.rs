//! INSERT and INSERT OVERWRITE.

use std::sync::Arc;

use arrow::array::RecordBatch;
use boathouse_base::error::{Error, Result};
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
use crate::dml::partitions::static_partition;
use crate::dml::{write_query, write_rows};
use crate::planning::Planner;
use crate::query::{conform, table_rows_schema};

pub(crate) async fn write_inserted(
    planner: &mut Planner,
    table: &TableRef,
    insert: &Insert,
    files: &Arc<Uncommitted>,
) -> Result<Written> {
    let is_batch = planner.parameters.as_ref().is_some_and(|batch| batch.num_rows() > 1);
    if is_batch && (insert.overwrite || !insert.partition.is_empty()) {
        return Err(Error::invalid("INSERT OVERWRITE and INSERT … PARTITION take one row of parameters"));
    }
    let partition = static_partition(planner, table.definition(), &insert.partition).await?;
    // The last row of a key wins, and a bucket without a key keeps its rows in the order in which they came.
    if values_of(&insert.source).is_some() || table.writers() != Writers::Any {
        planner.keep_row_order();
    }
    let operation = if insert.overwrite { Operation::Overwrite } else { Operation::Append };
    let mut written =
        write_source(planner, &Writing::new(table, operation, SinkInput::Rows), insert, &partition, files).await?;
    if insert.overwrite {
        let overwritten = if planner.settings.dynamic_overwrite || table.overwrites_dynamically() {
            Overwritten::partitions_of(table, &written.change.added)
        } else {
            Overwritten::named(table, &partition)
        };
        written.change.reads = planner.reads_of(table);
        overwritten.remove(table, &mut written.change).await?;
    }
    Ok(written)
}

async fn write_source(
    planner: &mut Planner,
    writing: &Writing,
    insert: &Insert,
    partition: &[(usize, ScalarValue)],
    files: &Arc<Uncommitted>,
) -> Result<Written> {
    let (table, settings) = (&writing.table, planner.settings.clone());
    let insert_planner = || InsertPlanner::new(Target::new(table.definition(), &settings), &insert.columns, partition);
    if let Some(rows) = literal_rows(planner, table, insert, partition).await? {
        let input = MemorySourceConfig::try_new_exec(&[vec![rows.clone()]], rows.schema(), None)?;
        return write_rows(planner, writing, input, Some(rows.get_array_memory_size()), files).await;
    }
    let Some(batch) = planner.parameters.clone().filter(|batch| batch.num_rows() > 1) else {
        let planned = planner.plan(insert_planner()?.lower(&insert.source)?).await?;
        return write_query(planner, writing, planned.plan, files).await;
    };
    if let Some(lowered) = insert_planner()?.lower_for_batch(&insert.source)? {
        let planned = planner.plan(lowered).await?;
        return write_query(planner, writing, planned.plan, files).await;
    }

    // Any other source is planned for each row of parameters. The results are gathered for the one commit.
    let schema = table_rows_schema(table.definition());
    let mut spool = Spool::new(&planner.engine, schema.clone());
    let gathered = async {
        for row in 0..batch.num_rows() {
            planner.parameters = Some(batch.slice(row, 1));
            let planned = planner.plan(insert_planner()?.lower(&insert.source)?).await?;
            let runnable = planner.runnable(planned.plan, None).await?;
            let mut rows = planner.stream(&runnable).await?;
            while let Some(rows) = rows.try_next().await? {
                spool.push(conform(&rows, &schema)?).await?;
            }
        }
        Ok::<_, Error>(())
    };
    let gathered = gathered.await;
    planner.parameters = Some(batch);
    gathered?;
    let rows = spool.finish().await?;
    write_rows(planner, writing, plan_of(schema, rows.replay())?, Some(rows.size_bytes()), files).await
}

pub(super) async fn literal_rows(
    planner: &Planner,
    table: &TableRef,
    insert: &Insert,
    partition: &[(usize, ScalarValue)],
) -> Result<Option<RecordBatch>> {
    if values_of(&insert.source).is_none() {
        return Ok(None);
    }
    let (table, insert, partition) = (table.clone(), insert.clone(), partition.to_vec());
    let (settings, parameters) = (planner.settings.clone(), planner.parameters.clone());
    planner
        .run_blocking(move || {
            let insert_planner =
                InsertPlanner::new(Target::new(table.definition(), &settings), &insert.columns, &partition)?;
            insert_planner.literal_rows(&insert.source, parameters.as_ref())
        })
        .await
}
