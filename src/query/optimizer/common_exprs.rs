//! Computes an expression that a node repeats once.

use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::common_subexpr_eliminate::CommonSubexprEliminate;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use crate::wide;

/// Takes the place of the rule that it wraps, which is slow in wide projections.
#[derive(Debug, Default)]
pub struct EliminateCommonExprs(CommonSubexprEliminate);

impl OptimizerRule for EliminateCommonExprs {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        wide::eliminate_common_calls(plan, config.alias_generator(), |plan| self.0.rewrite(plan, config))
    }
}
