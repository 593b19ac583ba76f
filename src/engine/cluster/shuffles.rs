//! Keeps VARIANT columns small on their way through a shuffle.
//!
//! Their bytes lie in views, and a view array is sent with all its buffers, so each partition would get every row's.
//! `datafusion-distributed` compacts views only at the top level of a batch.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use boathouse_variant::is_variant;
use datafusion::common::Result as PlanResult;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{Partitioning, PhysicalExpr};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};

/// Casts them to plain bytes below each shuffle, and back above it.
pub(super) fn without_views(plan: Arc<dyn ExecutionPlan>) -> PlanResult<Arc<dyn ExecutionPlan>> {
    let rewritten = plan.transform_up(|node| {
        let Some((Partitioning::Hash(keys, _), input)) =
            node.downcast_ref::<RepartitionExec>().map(|shuffle| (shuffle.partitioning(), shuffle.input()))
        else {
            return Ok(Transformed::no(node));
        };
        let (schema, in_keys): (_, Vec<_>) = (node.schema(), keys.iter().flat_map(collect_columns).collect());
        let is_payload = |index: &usize| {
            is_variant(schema.field(*index).data_type()) && in_keys.iter().all(|column| column.index() != *index)
        };
        let payload: Vec<_> = (0..schema.fields().len()).filter(is_payload).collect();
        if payload.is_empty() {
            return Ok(Transformed::no(node));
        }
        let bytes = DataType::Struct(
            ["metadata", "value"].map(|name| Field::new(name, DataType::LargeBinary, false)).into_iter().collect(),
        );
        let below = cast_columns(input.clone(), &schema, &payload, &bytes)?;
        let shuffle = replace_children_if_necessary(node, vec![below])?;
        cast_columns(shuffle, &schema, &payload, &boathouse_variant::data_type()).map(Transformed::yes)
    });
    Ok(rewritten?.data)
}

fn cast_columns(
    input: Arc<dyn ExecutionPlan>,
    schema: &Schema,
    indexes: &[usize],
    to: &DataType,
) -> PlanResult<Arc<dyn ExecutionPlan>> {
    let columns = schema.fields().iter().enumerate().map(|(index, field)| {
        let mut column: Arc<dyn PhysicalExpr> = Arc::new(Column::new(field.name(), index));
        if indexes.contains(&index) {
            column = Arc::new(CastExpr::new(column, to.clone(), None));
        }
        (column, field.name().clone())
    });
    Ok(Arc::new(ProjectionExec::try_new(columns.collect::<Vec<_>>(), input)?))
}
