//! A node that stands above others while one rule runs, and stops what that rule pushes down.

use std::fmt::{self, Formatter};
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Statistics, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::filter_pushdown::{ChildFilterDescription, FilterDescription, FilterPushdownPhase};
use datafusion::physical_plan::projection::{ProjectionExec, try_embed_projection};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

use super::Plan;
use crate::wide::is_wide;

/// Runs `rule` with a gate above each node for which `gate` gives the columns that filters may still use.
pub fn with_gates(
    plan: Plan,
    gate: impl Fn(&Plan) -> Option<Vec<usize>>,
    rule: impl FnOnce(Plan) -> Result<Plan>,
) -> Result<Plan> {
    let gated = plan.transform_up(|node| match gate(&node) {
        Some(open) => Ok(Transformed::yes(Arc::new(Gate { input: node, open }) as Plan)),
        None => Ok(Transformed::no(node)),
    });
    let ungated = rule(gated?.data)?.transform_up(|node| match node.downcast_ref::<Gate>() {
        Some(gate) => Ok(Transformed::yes(gate.input.clone())),
        None => Ok(Transformed::no(node)),
    });
    ungated.data()
}

#[derive(Debug)]
struct Gate {
    input: Plan,
    open: Vec<usize>,
}

impl DisplayAs for Gate {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Gate {
    fn name(&self) -> &str {
        "Gate"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    /// Nothing may be put between a gate and its node.
    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        inputs.first().cloned().map_or_else(|| internal_err!("a gate needs an input"), Ok)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let Some(input) = children.pop() else { return internal_err!("a gate needs an input") };
        Ok(Arc::new(Self { input, open: self.open.clone() }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }

    /// A projection stays above, but a filter need not copy the columns that it leaves out.
    fn try_swapping_with_projection(&self, projection: &ProjectionExec) -> Result<Option<Plan>> {
        let filter = self.input.downcast_ref::<FilterExec>().filter(|_| !is_wide(projection.expr().len()));
        filter.map_or(Ok(None), |filter| try_embed_projection(projection, filter))
    }

    fn gather_filters_for_pushdown(
        &self,
        _: FilterPushdownPhase,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        let passed = match self.open.as_slice() {
            [] => ChildFilterDescription::all_unsupported(&filters),
            open => ChildFilterDescription::from_child_with_allowed_indices(
                &filters,
                open.iter().copied().collect(),
                &self.input,
            )?,
        };
        Ok(FilterDescription::new().with_child(passed))
    }
}
