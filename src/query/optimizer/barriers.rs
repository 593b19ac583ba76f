//! Breaks up long chains of windows, joins and groupings before they become a physical plan.
//!
//! At each level of a chain, DataFusion works through all that it knows of the levels below, in steps that cannot be
//! stopped. An [`UnorderedExec`] forgets their orders, and is a place to stop.

use std::cell::Cell;
use std::fmt::{self, Formatter};
use std::sync::Arc;

use async_trait::async_trait;
use boathouse_base::interrupt::checkpoint;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchemaRef, Result, internal_err};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNode, UserDefinedLogicalNodeCore};
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};

use crate::exec::{Plan, UnorderedExec};

/// A barrier may cost a shuffle, so a plan of common depth has them only below windows, which get one anyway.
const LEVELS_PER_BARRIER: usize = 32;

pub fn add_barriers(plan: LogicalPlan) -> Result<LogicalPlan> {
    let is_level = |node: &LogicalPlan| matches!(node, LogicalPlan::Join(_) | LogicalPlan::Aggregate(_));
    let depth = Cell::new(0_usize);
    let enter = |node| {
        depth.set(depth.get() + usize::from(is_level(&node)));
        Ok(Transformed::no(node))
    };
    let leave = |node| {
        let is_due = is_level(&node) && depth.replace(depth.get() - 1).is_multiple_of(LEVELS_PER_BARRIER);
        if !is_due && !matches!(node, LogicalPlan::Window(_)) {
            return Ok(Transformed::no(node));
        }
        node.map_children(|input| {
            Ok(Transformed::yes(LogicalPlan::Extension(Extension { node: Arc::new(Barrier(input.into())) })))
        })
    };
    plan.transform_down_up_with_subqueries(enter, leave).data()
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
struct Barrier(Arc<LogicalPlan>);

impl UserDefinedLogicalNodeCore for Barrier {
    fn name(&self) -> &str {
        "Barrier"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.0]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.0.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("Barrier")
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        inputs.pop().map_or_else(|| internal_err!("a barrier needs an input"), |input| Ok(Self(input.into())))
    }
}

pub struct BarrierPlanner;

#[async_trait]
impl ExtensionPlanner for BarrierPlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Plan],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Plan>> {
        checkpoint()?;
        Ok(inputs.first().filter(|_| node.as_any().is::<Barrier>()).cloned().map(UnorderedExec::over))
    }
}
