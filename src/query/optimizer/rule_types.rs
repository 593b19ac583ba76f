//! Makes a rule of a name and a function.

use datafusion::common::tree_node::Transformed;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;

use crate::exec::Plan;

/// A logical rule, which is given each node after its inputs.
#[derive(Debug)]
pub struct BottomUp(pub &'static str, pub fn(LogicalPlan, &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>>);

impl OptimizerRule for BottomUp {
    fn name(&self) -> &str {
        self.0
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        self.1(plan, config)
    }
}

/// A physical rule, which is given the whole plan and keeps its schema.
#[derive(Debug)]
pub struct Physical(pub &'static str, pub fn(Plan, &ConfigOptions) -> Result<Plan>);

impl PhysicalOptimizerRule for Physical {
    fn name(&self) -> &str {
        self.0
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        self.1(plan, config)
    }
}
