//! Turns an optimized logical plan into a physical one.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};

use super::barriers::{BarrierPlanner, add_barriers};
use crate::exec::SharedPlanner;
use crate::wide::{self, WidePlanner};

#[derive(Debug)]
pub struct Planner {
    pub optimizes: bool,
}

#[async_trait]
impl QueryPlanner for Planner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        // A new one each time, since it holds what the copies of a shared plan have in common.
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![
            Arc::new(BarrierPlanner),
            Arc::new(SharedPlanner::default()),
            Arc::new(WidePlanner),
        ]);
        let plan = if self.optimizes { wide::prepare_for_planner(plan.clone())? } else { plan.clone() };
        planner.create_physical_plan(&add_barriers(plan)?, session).await
    }
}
