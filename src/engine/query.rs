//! Runs queries.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use arrow::datatypes::{Field as ArrowField, Fields, Schema, SchemaRef};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::arrow_schema;
use boathouse_query::binder::Purpose;
use boathouse_query::plan::Lowered;
use boathouse_table::TableDefinition;
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, Projection};
use futures::{StreamExt, TryStreamExt, stream};
use sqlparser::ast;

use crate::Outcome;
use crate::planning::Planner;
use crate::process::ProcessState;

/// A larger value waits for memory like any result.
const MAX_LITERAL_BYTES: usize = 1 << 10;

pub(crate) async fn run_query(mut planner: Planner, query: &ast::Query) -> Result<Outcome> {
    let planned = planner.plan(Lowered::plain(query.clone(), Purpose::Read)).await?;
    let schema = result_schema(&planned.schema);
    if let Some(values) = literal_row(&planned.plan).filter(|_| planner.settings.optimize) {
        let row = RecordBatch::try_from_iter(values.into_iter().map(|value| ("", value)))?;
        let (row, process) = (conform(&row, &schema)?, planner.process);
        process.enter(ProcessState::Ready);
        return Ok(Outcome::Rows(
            schema,
            stream::once(async move { process.interrupt().check().map(|()| row) }).boxed(),
        ));
    }
    let runnable = planner.runnable(planned.plan.clone(), None).await?;
    planner.process.enter(ProcessState::Ready);
    let start = async move {
        planner.process.interrupt().check()?;
        let mut batches = planner.stream(&runnable).await?;
        drop(runnable);
        let mut first = batches.next().await;
        // Once a row is out, the query cannot start again.
        while matches!(&first, Some(Err(error)) if planner.retries_in_low_memory(error)) {
            drop(batches);
            let runnable = planner.runnable(planned.plan.clone(), None).await?;
            batches = planner.stream(&runnable).await?;
            first = batches.next().await;
        }
        // The planner pins the snapshots that the query reads.
        let batches = batches.inspect(move |_| _ = &planner);
        Ok::<_, Error>(stream::iter(first).chain(batches))
    };
    let wanted = schema.clone();
    let batches = stream::once(start).try_flatten().map(move |batch| conform(&batch?, &wanted));
    Ok(Outcome::Rows(schema, batches.boxed()))
}

/// The result of a query such as `SELECT 1`, with which connection pools test a connection. It needs no further planning.
fn literal_row(plan: &LogicalPlan) -> Option<Vec<ArrayRef>> {
    let LogicalPlan::Projection(Projection { expr: columns, input, .. }) = plan else { return None };
    let is_one_row = matches!(**input, LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: true, .. }));
    let value = |column: &Expr| match column {
        Expr::Alias(alias) => {
            alias.expr.as_literal().filter(|value| value.size() <= MAX_LITERAL_BYTES)?.to_array().ok()
        }
        _ => None,
    };
    (is_one_row && !columns.is_empty()).then(|| columns.iter().map(value).collect())?
}

/// Every column is nullable, since the optimizer may change what the plan said.
pub(super) fn result_schema(planned: &Schema) -> SchemaRef {
    let fields = planned.fields().iter().map(|field| ArrowField::new(field.name(), field.data_type().clone(), true));
    Arc::new(Schema::new(fields.collect::<Fields>()))
}

/// The schema of the rows that are written to a table.
pub(super) fn table_rows_schema(table: &TableDefinition) -> SchemaRef {
    result_schema(&arrow_schema(&table.fields))
}

/// Casts the columns, by position, to the types of `schema`.
pub(super) fn conform(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = batch.columns().iter().zip(schema.fields()).map(|(column, field)| cast(column, field.data_type()));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_, _>>()?, &options)?)
}
