//! Keeps every key of a grouping. DataFusion drops one that it believes to follow from the others, and goes on believing
//! that after an `explode` has repeated them (apache/datafusion#25892).

use std::sync::Arc;

use datafusion::common::FunctionalDependencies;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use crate::wide;

/// Takes the place of the rule that it wraps.
#[derive(Debug, Default)]
pub struct PruneColumns(OptimizeProjections);

impl OptimizerRule for PruneColumns {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let hidden = plan.transform_up_with_subqueries(|node| match node {
            LogicalPlan::Aggregate(mut grouping) if !grouping.input.schema().functional_dependencies().is_empty() => {
                let schema = grouping
                    .input
                    .schema()
                    .as_ref()
                    .clone()
                    .with_functional_dependencies(FunctionalDependencies::empty())?;
                let columns = schema.columns().into_iter().map(Expr::Column).collect();
                let same_rows = Projection::try_new_with_schema(columns, grouping.input, Arc::new(schema))?;
                grouping.input = Arc::new(LogicalPlan::Projection(same_rows));
                Ok(Transformed::yes(LogicalPlan::Aggregate(grouping)))
            }
            other => Ok(Transformed::no(other)),
        });
        hidden?.transform_data(|plan| wide::prune(plan, |plan| self.0.rewrite(plan, config)))
    }
}
