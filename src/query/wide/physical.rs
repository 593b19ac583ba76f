//! Turns a hidden projection into an ordinary physical one.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{LogicalPlan, UserDefinedLogicalNode};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};

use super::hidden::Hidden;
use super::{ColumnIndex, is_wide};
use crate::exec::{Plan, UnorderedExec};

pub struct WidePlanner;

#[async_trait]
impl ExtensionPlanner for WidePlanner {
    async fn plan_extension(
        &self,
        planner: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Plan],
        session: &dyn Session,
        context: &PhysicalPlanningContext,
    ) -> Result<Option<Plan>> {
        let (Some(wide), [input]) = (node.as_any().downcast_ref::<Hidden>(), inputs) else { return Ok(None) };
        let (columns, mut exprs) = (ColumnIndex::new(wide.input.schema()), Vec::new());
        for (expr, field) in wide.exprs.iter().zip(wide.schema.fields()) {
            let positions = columns.read_by([expr])?;
            let narrow = planner.create_physical_expr(expr, &columns.narrowed(&positions)?, session, context)?;
            let renumbered = narrow.transform_up(|part| match part.downcast_ref::<Column>() {
                Some(column) => {
                    Ok(Transformed::yes(Arc::new(Column::new(column.name(), positions[column.index()])) as _))
                }
                None => Ok(Transformed::no(part)),
            });
            exprs.push((renumbered?.data, field.name().clone()));
        }
        Ok(Some(Arc::new(ProjectionExec::try_new(exprs, without_constants(input.clone())?)?)))
    }
}

/// A projection goes through all its columns for each input column that is known to be constant, as those of one row are.
fn without_constants(input: Plan) -> Result<Plan> {
    let has_many = is_wide(input.equivalence_properties().eq_group().len());
    // The order of a sort must stay known.
    Ok(if has_many && !input.exists(|node| Ok(node.is::<SortExec>()))? { UnorderedExec::over(input) } else { input })
}
