//! Runs queries, and expressions that read no row.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use arrow::datatypes::{Field as ArrowField, Fields, Schema, SchemaRef};
use boathouse_base::error::{Error, Result};
use boathouse_query::binder::Purpose;
use boathouse_query::plan::Lowered;
use boathouse_sql::synthesize;
use datafusion::common::ScalarValue;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use sqlparser::ast;

use crate::Outcome;
use crate::planning::Context;

impl Context {
    pub async fn query(mut self, query: &ast::Query) -> Result<Outcome> {
        let planned = self.plan(Lowered::plain(query.clone(), Purpose::Read)).await?;
        let schema = result_schema(&planned.schema);
        let runnable = self.runnable(planned.plan.clone(), None).await?;
        let start = async move {
            let mut batches = { runnable }.stream()?;
            let mut first = batches.next().await;
            // Once a row is out, the query cannot start again.
            while matches!(&first, Some(Err(error)) if self.retries_in_low_memory(error)) {
                drop(batches);
                batches = self.runnable(planned.plan.clone(), None).await?.stream()?;
                first = batches.next().await;
            }
            // The context pins the snapshots that the query reads.
            let batches = batches.inspect(move |_| _ = &self);
            Ok::<_, Error>(stream::iter(first).chain(batches))
        };
        let wanted = schema.clone();
        let batches = stream::once(start).try_flatten().map(move |batch| conform(&batch?, &wanted));
        Ok(Outcome::Rows(schema, batches.boxed()))
    }

    /// The value of an expression that reads no row.
    pub fn constant<'a>(&'a mut self, expr: &'a ast::Expr) -> BoxFuture<'a, Result<ScalarValue>> {
        // Boxed, since planning a query with time travel comes back here.
        Box::pin(async move {
            if let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::SingleQuotedString(text), .. }) = expr {
                return Ok(text.as_str().into());
            }
            let query = synthesize::query(synthesize::select(synthesize::numbered([expr.clone()]), Vec::new(), None));
            let planned = self.plan(Lowered::plain(query, Purpose::Read)).await?;
            let batches: Vec<_> = self.runnable(planned.plan, None).await?.stream()?.try_collect().await?;
            match batches.iter().filter(|batch| batch.num_rows() > 0).collect::<Vec<_>>().as_slice() {
                [batch] if batch.num_rows() == 1 => Ok(ScalarValue::try_from_array(batch.column(0), 0)?),
                _ => Err(Error::invalid(format!("{expr} is not one value"))),
            }
        })
    }
}

/// Every column is nullable, since the optimizer may change what the plan said.
pub(super) fn result_schema(planned: &Schema) -> SchemaRef {
    let fields = planned.fields().iter().map(|field| ArrowField::new(field.name(), field.data_type().clone(), true));
    Arc::new(Schema::new(fields.collect::<Fields>()))
}

pub(super) fn conform(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = batch.columns().iter().zip(schema.fields()).map(|(column, field)| cast(column, field.data_type()));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_, _>>()?, &options)?)
}
