//! Stands in for a window operator of many functions or keys.
//!
//! Over sorted input, DataFusion's operator derives an order from each function and compares each with all the others.
//! That takes seconds for 16 functions of 16 keys, and cannot be stopped. This one derives none.

use std::fmt::{self, Formatter};
use std::sync::Arc;

use boathouse_base::interrupt::checkpoint;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Statistics, internal_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_expr::{EquivalenceProperties, OrderingRequirements, Partitioning, PhysicalExpr};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, InputDistributionRequirements,
    PlanProperties, replace_children_if_necessary,
};

use super::Plan;

/// Up to here, DataFusion's own takes a fraction of a second.
const MAX_FUNCTIONS_TIMES_KEYS: usize = 64;

#[derive(Debug)]
pub struct ManyWindowsExec {
    /// Over the input that it was planned with, which had no order.
    original: Plan,
    input: Plan,
    properties: Arc<PlanProperties>,
}

/// Empty for a node that is none of DataFusion's window operators.
pub fn window_functions(node: &dyn ExecutionPlan) -> &[Arc<dyn WindowExpr>] {
    let streaming = node.downcast_ref().map(BoundedWindowAggExec::window_expr);
    streaming.or(node.downcast_ref().map(WindowAggExec::window_expr)).unwrap_or_default()
}

impl ManyWindowsExec {
    /// Gives any other node back.
    pub fn in_place_of(node: Plan) -> Plan {
        let weights = window_functions(node.as_ref()).iter().map(|function| function.partition_by().len().max(1));
        match node.children()[..] {
            [input] if weights.sum::<usize>() > MAX_FUNCTIONS_TIMES_KEYS => Self::over(node.clone(), input.clone()),
            _ => node,
        }
    }

    fn over(original: Plan, input: Plan) -> Plan {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(original.schema()),
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
            original.pipeline_behavior(),
            input.boundedness(),
        );
        Arc::new(Self { original, input, properties: Arc::new(properties) })
    }

    /// The operator that `node` stands in for, or else `node`.
    pub fn original_of(node: &dyn ExecutionPlan) -> &dyn ExecutionPlan {
        node.downcast_ref::<Self>().map_or(node, |many| many.original.as_ref())
    }
}

impl DisplayAs for ManyWindowsExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut Formatter<'_>) -> fmt::Result {
        self.original.fmt_as(format, f)
    }
}

impl ExecutionPlan for ManyWindowsExec {
    fn name(&self) -> &str {
        self.original.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.original.apply_expressions(visit)
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        self.original.required_input_ordering()
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        self.original.input_distribution_requirements()
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        self.original.statistics_from_inputs(inputs, args)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        checkpoint()?;
        let Some(input) = children.pop() else { return internal_err!("{} needs an input", self.name()) };
        Ok(Self::over(self.original.clone(), input))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        replace_children_if_necessary(self.original.clone(), vec![self.input.clone()])?.execute(partition, context)
    }
}
