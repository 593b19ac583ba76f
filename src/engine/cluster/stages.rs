//! Cuts a plan into stages, and says afterwards where they ran.

use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use boathouse_base::error::{Error, Result};
use boathouse_query::exec::{Bounds, FullWidthScans, Part, RangeJoinExec, Scan, Writing};
use boathouse_storage::Uncommitted;
use datafusion::catalog::Session;
use datafusion::common::Result as PlanResult;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion_distributed::{
    DesiredTaskCountEvent, DesiredTaskCountEventResponse, DistributedExec, DistributedExt, DistributedLeafExec,
    DistributedMetricsFormat, NetworkBoundaryExt, ScaleUpLeafNodeEvent, ScaleUpLeafNodeEventResponse,
    SessionStateBuilderExt, WorkerResolver, display_plan_ascii, explain_analyze,
};
use futures::future::BoxFuture;
use prost::Message;
use url::Url;

use super::codec::{Codec, SharedTable};
use super::links::{Calls, Links, Placements};
use super::shuffles::without_views;
use super::write::{Sink, Step, WriteStepExec};

/// False for a plan whose answer could change on workers. There a scalar subquery becomes a join, which would not
/// notice a second row.
pub fn can_distribute(plan: &LogicalPlan) -> bool {
    let must_stay_here = |expr: &Expr| {
        Ok(boathouse_query::binder::holds_state(expr)
            || matches!(expr, Expr::ScalarSubquery(scalar) if scalar.subquery.max_rows().is_none_or(|count| count > 1)))
    };
    let walk = plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            Ok(if expr.exists(must_stay_here)? { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        })
    });
    matches!(walk, Ok(TreeNodeRecursion::Continue))
}

/// `state` without the features by which a plan's nodes share memory.
pub fn portable_state(state: &SessionState) -> SessionState {
    let mut state = state.clone();
    // An operator that is planned for one partition expects all the rows, and in a task it would get only some.
    state.config_mut().set_extension(Arc::new(FullWidthScans));
    let options = state.config_mut().options_mut();
    options.execution.target_partitions = options.execution.target_partitions.max(2);
    let optimizer = &mut options.optimizer;
    optimizer.enable_physical_uncorrelated_scalar_subquery = false;
    optimizer.enable_dynamic_filter_pushdown = false;
    optimizer.enable_join_dynamic_filter_pushdown = false;
    optimizer.enable_topk_dynamic_filter_pushdown = false;
    optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    state
}

/// The workers of one statement.
pub struct WorkerSet {
    pub(super) workers: Vec<Url>,
    pub(super) links: Arc<Links>,
}

impl WorkerSet {
    /// Takes a plan that was made with a [`portable_state`], and the write that it feeds. `None` if it has to stay here.
    /// It blocks.
    pub fn distribute(
        self,
        state: SessionState,
        plan: Arc<dyn ExecutionPlan>,
        writing: Option<&Writing>,
        tables: Vec<SharedTable>,
    ) -> Result<Option<Job>> {
        let (sink, plan) = match writing {
            Some(writing) => Sink::plan(writing, plan).map(|(sink, plan)| (Some(sink), plan))?,
            None => (None, plan),
        };
        let runtime = tokio::runtime::Handle::current();
        let write_state = writing.map(|writing| runtime.block_on(writing.table.export_write_state())).transpose()?;
        let (plan, codec) = (
            without_views(RangeJoinExec::as_nested_loops(plan)?)?,
            Codec::new(tables, write_state.unwrap_or_default()),
        );
        let statement = match codec.statement_of(plan.clone(), &state.task_ctx()) {
            Ok(statement) => BASE64.encode(statement.encode_to_vec()).try_into().map_err(Error::internal)?,
            Err(reason) => {
                tracing::info!("a statement stays on the coordinator");
                tracing::debug!(reason = ?reason.to_string(), "its plan cannot be sent");
                return Ok(None);
            }
        };
        let placements = Placements::default();
        // A stage of one task would be run here, so a lone worker gets two.
        let task_count = self.workers.len().max(2);
        let state = SessionStateBuilder::new_from_existing(state)
            .with_query_planner(Arc::new(Ready(plan)))
            .with_distributed_planner()
            .with_distributed_user_codec(codec)
            .with_distributed_worker_resolver(Fixed(self.workers))
            .with_distributed_channel_resolver(Calls {
                links: self.links,
                statement: Some(statement),
                placements: placements.clone(),
            })
            .with_distributed_max_tasks_per_stage(task_count)?
            .with_distributed_desired_task_count_handler(move |event: DesiredTaskCountEvent<'_>| {
                tasks_for(event.plan, task_count).map(Ok)
            })
            .with_distributed_scale_up_leaf_node_handler(divide_scan)
            .build();
        let unused = LogicalPlan::default();
        let plan = runtime.block_on(state.query_planner().create_physical_plan(&unused, &state))?;
        if !plan.is::<DistributedExec>() {
            return Ok(None);
        }
        let plan = Bounds::of(&state).staged().apply(plan, |node| node.is_network_boundary())?;
        Ok(Some(Job { plan, context: state.task_ctx(), sink, placements }))
    }
}

fn tasks_for(node: &Arc<dyn ExecutionPlan>, task_count: usize) -> Option<DesiredTaskCountEventResponse> {
    let writes = node.downcast_ref::<WriteStepExec>().is_some_and(|node| node.step == Step::Write);
    if writes || Scan::of(node).is_some() {
        return Some(DesiredTaskCountEventResponse::desired(task_count));
    }
    // No boundary is put right above a leaf, and a node that gathers all rows must get them all.
    let gathers = node.is::<CoalescePartitionsExec>() || node.is::<SortPreservingMergeExec>();
    (gathers && node.children().iter().any(|child| child.children().is_empty()))
        .then(|| DesiredTaskCountEventResponse::maximum(1))
}

fn divide_scan(event: ScaleUpLeafNodeEvent<'_>) -> Option<PlanResult<ScaleUpLeafNodeEventResponse>> {
    let leaf = DistributedLeafExec::try_new(event.plan.clone(), Scan::of(event.plan)?.divide_among(event.task_count));
    Some(leaf.map(|leaf| ScaleUpLeafNodeEventResponse::new(Arc::new(leaf))))
}

/// A statement in stages, ready to run once.
pub struct Job {
    pub plan: Arc<dyn ExecutionPlan>,
    pub context: Arc<TaskContext>,
    sink: Option<Sink>,
    placements: Placements,
}

impl Job {
    pub async fn write(&self, files: &Arc<Uncommitted>) -> Result<Vec<Part>> {
        let sink = self.sink.as_ref().ok_or_else(|| Error::internal("a query was run as a write"))?;
        sink.run(self.plan.clone(), self.context.clone(), files).await
    }

    pub fn stages(&self) -> String {
        display_plan_ascii(self.plan.as_ref(), false)
    }

    /// After it has run: the stages with each task's metrics, and a line for each task's worker.
    pub fn report(&self) -> BoxFuture<'_, Result<[String; 2]>> {
        Box::pin(async {
            let stages = explain_analyze(self.plan.clone(), DistributedMetricsFormat::PerTask).await?;
            let line =
                |((stage, task), worker): (&(usize, usize), &String)| format!("stage {stage}, task {task}: {worker}\n");
            Ok([stages, self.placements.lock().iter().map(line).collect()])
        })
    }
}

struct Fixed(Vec<Url>);

impl WorkerResolver for Fixed {
    fn get_urls(&self) -> PlanResult<Vec<Url>> {
        Ok(self.0.clone())
    }
}

/// Hands over a finished plan, since `datafusion-distributed` takes one only from a planner.
#[derive(Debug)]
struct Ready(Arc<dyn ExecutionPlan>);

#[async_trait]
impl QueryPlanner for Ready {
    async fn create_physical_plan(&self, _: &LogicalPlan, _: &dyn Session) -> PlanResult<Arc<dyn ExecutionPlan>> {
        Ok(self.0.clone())
    }
}
