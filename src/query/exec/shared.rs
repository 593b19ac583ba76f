//! A plan that a statement uses in several places, and runs once. Its rows are held in memory until the statement ends.

use std::collections::HashMap;
use std::fmt::{self, Formatter};
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use async_trait::async_trait;
use boathouse_base::error::Result;
use boathouse_base::memory::{Footprint, compacted};
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchemaRef, Result as PlanResult, internal_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNode, UserDefinedLogicalNodeCore};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, execute_stream};
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};
use futures::future::{self, BoxFuture};
use futures::{FutureExt, TryFutureExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::Plan;

/// All nodes with one id give the rows of whichever of them runs first. No filter or limit moves below one.
#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
pub struct Shared {
    pub id: usize,
    pub input: LogicalPlan,
}

impl Shared {
    pub fn over(input: LogicalPlan, id: usize) -> LogicalPlan {
        LogicalPlan::Extension(Extension { node: Arc::new(Self { id, input }) })
    }

    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        match plan {
            LogicalPlan::Extension(extension) => extension.node.as_any().downcast_ref(),
            _ => None,
        }
    }
}

impl UserDefinedLogicalNodeCore for Shared {
    fn name(&self) -> &str {
        "Shared"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "Shared: id={}", self.id)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> PlanResult<Self> {
        inputs
            .pop()
            .map_or_else(|| internal_err!("a shared plan needs an input"), |input| Ok(Self { id: self.id, input }))
    }

    /// Another copy may need the other columns.
    fn necessary_children_exprs(&self, _: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![(0..self.input.schema().fields().len()).collect()])
    }
}

/// Any reader that polls it drives it, so none waits on one that has paused.
type Rows = future::Shared<BoxFuture<'static, Result<Arc<(Vec<RecordBatch>, MemoryReservation)>>>>;

/// For one physical plan.
#[derive(Default)]
pub struct SharedPlanner(Mutex<HashMap<usize, Arc<OnceLock<Rows>>>>);

#[async_trait]
impl ExtensionPlanner for SharedPlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Plan],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> PlanResult<Option<Plan>> {
        let (Some(shared), [input]) = (node.as_any().downcast_ref::<Shared>(), inputs) else { return Ok(None) };
        Ok(Some(SharedExec::over(input.clone(), self.0.lock().entry(shared.id).or_default().clone())))
    }
}

#[derive(Debug)]
struct SharedExec {
    input: Plan,
    rows: Arc<OnceLock<Rows>>,
    properties: Arc<PlanProperties>,
}

impl SharedExec {
    fn over(input: Plan, rows: Arc<OnceLock<Rows>>) -> Plan {
        let (unknown, one) = (EquivalenceProperties::new(input.schema()), Partitioning::UnknownPartitioning(1));
        let properties = Arc::new(PlanProperties::new(unknown, one, EmissionType::Final, Boundedness::Bounded));
        Arc::new(Self { input, rows, properties })
    }
}

async fn hold(input: Plan, context: Arc<TaskContext>) -> Result<Arc<(Vec<RecordBatch>, MemoryReservation)>> {
    let reservation = MemoryConsumer::new("a subquery that is used twice").register(context.memory_pool());
    let (mut batches, mut held) = (execute_stream(input, context)?, Vec::new());
    while let Some(rows) = batches.try_next().await? {
        let rows = compacted(rows)?;
        reservation.try_grow(Footprint::of(&rows))?;
        held.push(rows);
    }
    Ok(Arc::new((held, reservation)))
}

impl DisplayAs for SharedExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for SharedExec {
    fn name(&self) -> &str {
        "SharedExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> PlanResult<TreeNodeRecursion>,
    ) -> PlanResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> PlanResult<Plan> {
        let input = children.pop();
        input.map_or_else(
            || internal_err!("a shared plan needs an input"),
            |input| Ok(Self::over(input, self.rows.clone())),
        )
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> PlanResult<SendableRecordBatchStream> {
        let rows = self.rows.get_or_init(|| hold(self.input.clone(), context).boxed().shared()).clone();
        let batches =
            rows.map_ok(|held| stream::iter((0..held.0.len()).map(move |index| Result::Ok(held.0[index].clone()))));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.try_flatten_stream().err_into())))
    }
}
