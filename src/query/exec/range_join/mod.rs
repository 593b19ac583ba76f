//! A join on inequalities that does not compare every pair. It holds its left input in memory, with an index.
//!
//! It stands for a nested loop that has been planned in full, and has that one's inputs, columns and partitions.

mod conditions;
mod index;
mod probe;

use std::fmt::{self, Formatter};
use std::sync::{Arc, OnceLock};

use boathouse_base::error::{Error, Result};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result as PlanResult, internal_datafusion_err};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::joins::utils::build_join_schema;
use datafusion::physical_plan::joins::{NestedLoopJoinExec, NestedLoopJoinExecBuilder};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PhysicalExpr, PlanProperties, execute_stream,
    replace_children_if_necessary,
};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, TryFutureExt, TryStreamExt, stream};

use self::conditions::Conditions;
use self::probe::{BuildSide, JoinSpec, Probe};
use super::Plan;

#[derive(Debug)]
pub struct RangeJoinExec {
    nested_loop: Arc<NestedLoopJoinExec>,
    spec: Arc<JoinSpec>,
    /// Any partition that polls it drives it.
    left: OnceLock<Shared<BoxFuture<'static, Result<Arc<BuildSide>>>>>,
    metrics: ExecutionPlanMetricsSet,
}

impl RangeJoinExec {
    /// `None` unless `node` is a nested loop with an inequality between its sides.
    pub fn in_place_of(node: &Plan) -> PlanResult<Option<Plan>> {
        let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() else { return Ok(None) };
        let Some(conditions) = join.filter().map(Conditions::of).transpose()?.flatten() else { return Ok(None) };
        let (_, mut columns) = build_join_schema(&join.left().schema(), &join.right().schema(), join.join_type());
        if let Some(projection) = join.projection() {
            columns = projection.iter().map(|&index| columns[index].clone()).collect();
        }
        Ok(Some(Arc::new(Self {
            nested_loop: Arc::new(NestedLoopJoinExecBuilder::from(join).build()?),
            spec: Arc::new(JoinSpec { join_type: *join.join_type(), conditions, schema: join.schema(), columns }),
            left: OnceLock::new(),
            metrics: ExecutionPlanMetricsSet::new(),
        })))
    }

    /// `plan` as DataFusion can cut it into stages and send it.
    pub fn as_nested_loops(plan: Plan) -> PlanResult<Plan> {
        let undone = plan.transform_up(|node| {
            let nested_loop = node.downcast_ref::<Self>().map(|join| join.nested_loop.clone() as Plan);
            Ok(nested_loop.map_or(Transformed::no(node), Transformed::yes))
        });
        undone.data()
    }
}

impl DisplayAs for RangeJoinExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}: join_type={:?}", self.name(), self.spec.join_type)?;
        self.nested_loop.filter().map_or(Ok(()), |filter| write!(f, ", filter={}", filter.expression()))
    }
}

impl ExecutionPlan for RangeJoinExec {
    fn name(&self) -> &str {
        "RangeJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.nested_loop.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.nested_loop.children()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> PlanResult<TreeNodeRecursion>,
    ) -> PlanResult<TreeNodeRecursion> {
        self.nested_loop.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> PlanResult<Plan> {
        let nested_loop = replace_children_if_necessary(self.nested_loop.clone(), children)?;
        Self::in_place_of(&nested_loop)?.ok_or_else(|| internal_datafusion_err!("a range join lost its inequality"))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> PlanResult<SendableRecordBatchStream> {
        let (spec, batch_rows) = (self.spec.clone(), context.session_config().batch_size());
        let left = self.left.get_or_init(|| {
            let (input, spec, context) = (self.nested_loop.left().clone(), spec.clone(), context.clone());
            let partition_count = self.nested_loop.right().output_partitioning().partition_count();
            let build = async move {
                let reservation = MemoryConsumer::new("one side of a range join").register(context.memory_pool());
                let rows = execute_stream(input, context)?;
                BuildSide::of(rows, &spec.conditions, partition_count, reservation).await.map(Arc::new)
            };
            build.boxed().shared()
        });
        let right = self.nested_loop.right().execute(partition, context)?;
        let step = async |mut probe: Probe| Ok::<_, Error>(probe.next().await?.map(|rows| (rows, probe)));
        let rows = left.clone().map_ok(move |left| stream::try_unfold(Probe::new(spec, left, right, batch_rows), step));
        let output = BaselineMetrics::new(&self.metrics, partition);
        let rows = rows.try_flatten_stream().map_ok(move |rows| rows.record_output(&output));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows.err_into())))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
