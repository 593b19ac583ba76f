//! The wrapper that stands in for an operator.

use std::fmt::{self, Formatter};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use boathouse_base::error::{Error, Result};
use boathouse_base::interrupt::checkpoint;
use boathouse_base::memory::{BatchSize, Footprint, expanded_bytes, split_keeping_metadata, used_bytes};
use boathouse_base::threads::Lease;
use boathouse_datafile::read::BatchStream;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result as PlanResult, Statistics};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties, replace_children_if_necessary,
};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use tokio::task::coop::consume_budget;

use super::explode::Exploded;
use super::hash_join::WideRows;
use super::repeats::Repeated;
use super::restart::Watch;
use super::stash::Stash;
use super::window::Windows;
use super::{Plan, fragment, gather, growing, sort};
use crate::exec::sort::SpillFolder;

#[derive(Clone, Debug)]
pub(super) enum Strategy {
    /// It runs as it is. Every wrapper lets its statement stop between two batches.
    Plain,
    Apart(Arc<Lease>),
    /// Ours runs in the operator's place.
    Sort,
    Merge,
    Growing,
    Window,
    /// Its batches are made compact, and small ones are joined.
    Gather,
    /// It runs with this batch size, and so do its inputs.
    BatchRows(usize),
    /// Its rows are reserved while they come. A hash join reserves them too, but not the copy that it makes at their end.
    ReserveCopy,
    /// The operator above repeats its rows.
    Repeated(Repeated),
    Exploded(Exploded),
    /// Its batches are cut to the size that they would have if no rows shared their bytes.
    Cut,
    /// It is the input of a fragment's head.
    Shuffle {
        partition_count: usize,
        properties: Arc<PlanProperties>,
    },
    Broadcast,
    /// It is a scan, whose rows may be far wider in places than its footer suggests.
    Scan,
    /// The grouping above keeps its values, which may be far wider than was planned.
    Grouped,
    /// The operator above evaluates these on its rows.
    CutFor {
        growing: Vec<Arc<dyn PhysicalExpr>>,
        keeps_values: bool,
    },
    /// It is a hash join that is kept from large values, or one of its inputs.
    HashJoin(Arc<WideRows>, Arc<Stash>),
    BuildSide(Arc<WideRows>),
    ProbeSide(Arc<WideRows>),
    /// To spill, a nested loop runs its first input a second time. That takes a new copy, or else is refused.
    Reread {
        is_allowed: bool,
        has_run: Arc<AtomicBool>,
    },
}

#[derive(Debug)]
pub(super) struct Bounded {
    inner: Plan,
    strategy: Strategy,
    metrics: ExecutionPlanMetricsSet,
}

impl Bounded {
    pub fn over(inner: Plan, strategy: Strategy) -> Plan {
        Arc::new(Self { inner, strategy, metrics: ExecutionPlanMetricsSet::new() })
    }

    /// Like this one, but yet to run.
    fn anew(&self, inner: Plan) -> Plan {
        match self.strategy {
            Strategy::Reread { is_allowed, .. } => {
                Self::over(inner, Strategy::Reread { is_allowed, has_run: Arc::default() })
            }
            Strategy::HashJoin(ref join, _) => Self::over(inner, Strategy::HashJoin(join.clone(), Arc::default())),
            ref other => Self::over(inner, other.clone()),
        }
    }

    fn run(&self, partition: usize, context: Arc<TaskContext>) -> Result<BatchStream> {
        let rows_of = |plan: &Plan, context| Ok::<_, Error>(plan.execute(partition, context)?.err_into().boxed());
        let folder = || SpillFolder::counted(&context, &self.metrics, partition);
        let misplaced = || Error::internal(format!("{} cannot run as {:?}", self.name(), self.strategy));
        let replaced = match self.strategy {
            Strategy::Plain => return rows_of(&self.inner, context),
            Strategy::Apart(ref lease) => {
                let inner = self.inner.clone();
                let start = async move { Ok::<_, Error>(inner.execute(partition, context)?.err_into()) };
                return Ok(lease.clone().stream(start.try_flatten_stream()));
            }
            Strategy::Sort => {
                sort::run(self.inner.downcast_ref().ok_or_else(misplaced)?, partition, folder(), &context)?
            }
            Strategy::Merge => sort::run_merge(self.inner.downcast_ref().ok_or_else(misplaced)?, &context)?,
            Strategy::Growing => {
                let projection: &ProjectionExec = self.inner.downcast_ref().ok_or_else(misplaced)?;
                growing::run_projection(
                    projection,
                    rows_of(projection.input(), context.clone())?,
                    BatchSize::of(&context),
                )?
            }
            Strategy::Window => {
                let windows = Windows::of(self.inner.as_ref()).ok_or_else(misplaced)?;
                windows.run(partition, folder(), &context)?
            }
            Strategy::Gather => {
                return Ok(gather::run(rows_of(&self.inner, context.clone())?, BatchSize::of(&context)));
            }
            Strategy::Repeated(ref repeated) => {
                return Ok(repeated.clone().run(rows_of(&self.inner, context.clone())?, context));
            }
            Strategy::Exploded(ref exploded) => {
                return Ok(exploded.clone().run(rows_of(&self.inner, context.clone())?, BatchSize::of(&context)));
            }
            Strategy::Cut => {
                let size_bytes = BatchSize::of(&context).batch_bytes;
                let cut = move |rows| stream::iter(split_keeping_metadata(rows, size_bytes)).map(Ok);
                return Ok(rows_of(&self.inner, context)?.map_ok(cut).try_flatten().boxed());
            }
            Strategy::Shuffle { partition_count, .. } => {
                let batch_size = BatchSize::of(&context);
                return Ok(fragment::run_shuffle(rows_of(&self.inner, context)?, partition_count, batch_size));
            }
            Strategy::Broadcast => {
                return Ok(fragment::run_broadcast(rows_of(&self.inner, context.clone())?, &context));
            }
            Strategy::Scan => return Ok(Watch::of_scan(&context).over(rows_of(&self.inner, context)?, used_bytes)),
            Strategy::Grouped => {
                return Ok(Watch::of_grouping(&context).over(rows_of(&self.inner, context)?, expanded_bytes));
            }
            Strategy::CutFor { ref growing, keeps_values } => {
                let input = rows_of(&self.inner, context.clone())?;
                return Ok(growing::cut_for(input, growing.clone(), keeps_values, &context));
            }
            Strategy::HashJoin(ref join, ref stash) => {
                return Ok(join.clone().run_join(rows_of(&self.inner, context.clone())?, stash.clone(), context));
            }
            Strategy::BuildSide(ref join) => {
                return Ok(join.clone().run_build(rows_of(&self.inner, context.clone())?, &context));
            }
            Strategy::ProbeSide(ref join) => {
                return Ok(join.clone().run_probe(rows_of(&self.inner, context.clone())?, &context));
            }
            Strategy::BatchRows(rows) => return rows_of(&self.inner, with_batch_rows(&context, rows)),
            Strategy::Reread { is_allowed, ref has_run } => {
                return match (has_run.swap(true, Ordering::Relaxed), is_allowed) {
                    (false, _) => rows_of(&self.inner, context),
                    (true, true) => rows_of(&reset_plan_states(self.inner.clone())?, context),
                    (true, false) => Err(Error::exhausted(
                        "one side of a join with no equality does not fit --memory-limit. Raise the limit, or have it \
                         hold fewer rows or columns.",
                    )),
                };
            }
            Strategy::ReserveCopy => {
                let copy = MemoryConsumer::new("HashJoinInput").register(context.memory_pool());
                let reserved = rows_of(&self.inner, context)?.map(move |rows| {
                    let rows = rows?;
                    copy.try_grow(Footprint::of(&rows))?;
                    Ok(rows)
                });
                return Ok(reserved.boxed());
            }
        };
        let output = BaselineMetrics::new(&self.metrics, partition);
        Ok(replaced.map_ok(move |rows| rows.record_output(&output)).boxed())
    }
}

fn with_batch_rows(context: &TaskContext, rows: usize) -> Arc<TaskContext> {
    Arc::new(TaskContext::new(
        context.task_id(),
        context.session_id(),
        context.session_config().clone().with_batch_size(rows),
        context.scalar_functions().clone(),
        context.higher_order_functions().clone(),
        context.aggregate_functions().clone(),
        context.window_functions().clone(),
        context.runtime_env(),
    ))
}

impl DisplayAs for Bounded {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut Formatter<'_>) -> fmt::Result {
        self.inner.fmt_as(format, f)
    }
}

impl ExecutionPlan for Bounded {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(self.inner.as_ref())
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        match &self.strategy {
            Strategy::HashJoin(join, _) => &join.properties,
            Strategy::BuildSide(join) => &join.build.properties,
            Strategy::ProbeSide(join) => &join.probe.properties,
            Strategy::Shuffle { properties, .. } => properties,
            _ => self.inner.properties(),
        }
    }

    fn children(&self) -> Vec<&Plan> {
        self.inner.children()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> PlanResult<TreeNodeRecursion>,
    ) -> PlanResult<TreeNodeRecursion> {
        self.inner.apply_expressions(visit)
    }

    fn dynamic_expressions_produced(&self) -> Vec<Arc<dyn PhysicalExpr>> {
        self.inner.dynamic_expressions_produced()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> PlanResult<Plan> {
        Ok(self.anew(replace_children_if_necessary(self.inner.clone(), children)?))
    }

    fn reset_state(self: Arc<Self>) -> PlanResult<Plan> {
        Ok(self.anew(self.inner.clone().reset_state()?))
    }

    /// A recursive query hands its work table down this way.
    fn with_new_state(&self, state: Arc<dyn std::any::Any + Send + Sync>) -> Option<Plan> {
        Some(self.anew(self.inner.with_new_state(state)?))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> PlanResult<SendableRecordBatchStream> {
        // DataFusion's `cooperative` takes Tokio's budget on the way down, where a deep plan uses it up before any row.
        let rows = self.run(partition, context)?.fuse().then(async |rows| {
            consume_budget().await;
            checkpoint().and(rows)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows.err_into())))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        match self.strategy {
            Strategy::Sort | Strategy::Merge | Strategy::Growing | Strategy::Window => Some(self.metrics.clone_inner()),
            _ => self.inner.metrics(),
        }
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.inner.child_stats_requests(partition)
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], args: &StatisticsArgs) -> PlanResult<Arc<Statistics>> {
        self.inner.statistics_from_inputs(inputs, args)
    }

    fn fetch(&self) -> Option<usize> {
        self.inner.fetch()
    }
}
