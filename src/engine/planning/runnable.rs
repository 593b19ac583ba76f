//! From an analyzed plan to one that can run: here, or in stages on workers.

use std::sync::Arc;

use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_query::exec::{Bounds, Demand, RangeJoinExec, Restart, RowWidths, Writing};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::config::{ConfigNonZeroUsize, ConfigOptions};
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::{HashJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use futures::future::BoxFuture;
use tokio::runtime::Handle;

use super::Planner;
use super::execution::task_context;
use super::opaque::Opaque;
use crate::Process;
use crate::cluster::{self, Job};

const LEAST_BATCH_ROWS: usize = 128;

pub(crate) struct Runnable {
    /// Optimized.
    pub logical: Opaque<LogicalPlan>,
    pub physical: Arc<dyn ExecutionPlan>,
    pub context: Arc<TaskContext>,
    pub demand: Demand,
    /// Present if workers run it.
    pub job: Option<Job>,
}

impl Runnable {
    /// It blocks.
    fn local(mut state: Arc<SessionState>, plan: LogicalPlan, process: &Process) -> Result<Self> {
        let (logical, physical, demand) = Self::plans(&mut state, plan)?;
        let physical = Bounds::of(&state).apply(physical, |_| false)?;
        Ok(Self { logical, physical, context: task_context(&state, process), demand, job: None })
    }

    /// Sets the batch size in `state`. It blocks.
    fn plans(
        state: &mut Arc<SessionState>,
        plan: LogicalPlan,
    ) -> Result<(Opaque<LogicalPlan>, Arc<dyn ExecutionPlan>, Demand)> {
        // Among other things, this numbers the plan's aliases from 1.
        Arc::make_mut(state).mark_start_execution();
        let logical = state.optimizer().optimize(plan, state.as_ref(), |_, _| {})?;
        if is_recursive(&logical) {
            // Dealing the rounds out to several partitions would mix them up, and a LIMIT would not get the first.
            Arc::make_mut(state).config_mut().options_mut().optimizer.enable_round_robin_repartition = false;
        }
        let lower = |state: &SessionState| {
            Handle::current().block_on(state.query_planner().create_physical_plan(&logical, state))
        };
        let mut physical = lower(state)?;
        let widths = RowWidths::of(&physical, Bounds::of(state));
        let fitting_rows = widths.fitting_batch_rows(&physical, Bounds::of(state));
        if let Some(rows) = fitting_rows {
            Arc::make_mut(state).config_mut().options_mut().execution.batch_size = ConfigNonZeroUsize::try_new(rows)?;
        }
        let demand = Demand::of(&physical, &widths, Bounds::of(state));
        if fitting_rows.is_some() {
            // Some operators take their batch size when they are planned.
            physical = lower(state)?;
        }
        Ok((Opaque::new(logical), physical, demand))
    }
}

fn is_recursive(plan: &LogicalPlan) -> bool {
    let look = |node: &LogicalPlan| match node {
        LogicalPlan::RecursiveQuery(_) => Ok(TreeNodeRecursion::Stop),
        _ => Ok(TreeNodeRecursion::Continue),
    };
    matches!(plan.apply_with_subqueries(look), Ok(TreeNodeRecursion::Stop))
}

impl Planner {
    /// `writing` is the write that the plan feeds, which workers then do too.
    pub fn runnable<'a>(
        &'a mut self,
        plan: LogicalPlan,
        writing: Option<&'a Writing>,
    ) -> BoxFuture<'a, Result<Arc<Runnable>>> {
        Box::pin(async move {
            let (state, has_cluster) =
                (self.state.clone(), self.engine.cluster.is_some() && self.settings.optimize && !self.runs_locally);
            let process = self.process.clone();
            let planned = self.run_blocking(move || {
                let spare = (has_cluster && cluster::can_distribute(&plan)).then(|| plan.clone());
                Ok((Runnable::local(state, plan, &process)?, spare))
            });
            let (mut runnable, spare) = planned.await?;
            if let (Some(cluster), Some(plan)) = (&self.engine.cluster, spare)
                && let Some(workers) = cluster.workers_for(&runnable.physical).await
            {
                let (mut state, tables, writing) =
                    (Arc::new(cluster::portable_state(&self.state)), self.shared_tables(), writing.cloned());
                let distributed = self.run_blocking(move || {
                    // DataFusion cannot turn every scalar subquery into a join.
                    let Ok((logical, physical, demand)) = Runnable::plans(&mut state, plan) else { return Ok(None) };
                    let job = workers.distribute(Arc::unwrap_or_clone(state), physical, writing.as_ref(), tables)?;
                    Ok(job.map(|job| Runnable {
                        logical,
                        physical: job.plan.clone(),
                        context: job.context.clone(),
                        demand,
                        job: Some(job),
                    }))
                });
                runnable = distributed.await?.unwrap_or(runnable);
            }
            Ok(self.last_plan.insert(Arc::new(runnable)).clone())
        })
    }

    /// If the last plan may have run out of memory, it runs again alone, and then later ones use less.
    /// A hash join, a range join and a sort with a limit cannot spill,
    /// and an aggregate needs room for a few batches, whose rows may be wider than they were thought to be.
    pub fn retries_in_low_memory(&mut self, error: &Error) -> bool {
        let holds_rows = |node: &Arc<dyn ExecutionPlan>| {
            Ok(node.is::<HashJoinExec>()
                || node.is::<SortMergeJoinExec>()
                || node.is::<RangeJoinExec>()
                || node.is::<SortExec>()
                || node.is::<AggregateExec>()
                || node.is::<ProjectionExec>())
        };
        let Some(last) = self.last_plan.as_ref().filter(|_| error.kind() == ErrorKind::Exhausted) else { return false };
        if let Some(Ok(rows)) = Restart::of(&last.context).batch_rows().map(ConfigNonZeroUsize::try_new) {
            self.last_plan = None;
            self.options_mut().execution.batch_size = rows;
            return true;
        }
        let batch_rows = last.context.session_config().batch_size();
        let retries = (self.state.config_options().optimizer.prefer_hash_join || batch_rows > LEAST_BATCH_ROWS)
            && last.physical.exists(holds_rows).unwrap_or(false);
        let is_distributed = last.job.is_some();
        let has_company = self.engine.memory_used_bytes() > self.process.memory.own_bytes();
        if !std::mem::replace(&mut self.runs_alone, true) && (has_company || !retries) {
            self.last_plan = None;
            return true;
        }
        if retries {
            self.last_plan = None;
            let options = self.options_mut();
            if let Ok(rows) = ConfigNonZeroUsize::try_new((batch_rows / 8).max(LEAST_BATCH_ROWS).min(batch_rows)) {
                options.execution.batch_size = rows;
            }
            options.optimizer.prefer_hash_join = false;
            // With one partition DataFusion always takes the hash join.
            options.execution.target_partitions = options.execution.target_partitions.max(2);
        } else if is_distributed {
            // Only here can a nested loop spill, and a plan ask for the batch size that it needs.
            (self.last_plan, self.runs_locally) = (None, true);
            return true;
        }
        retries
    }

    /// For a statement that needs its filter to reach the scan, whatever the session has set.
    pub fn use_optimizer(&mut self) -> Result<()> {
        self.settings.optimize = true;
        self.state = self.engine.resources.state(&self.settings)?;
        Ok(())
    }

    /// Makes later plans hand their rows on in the order in which they were given or stored.
    pub fn keep_row_order(&mut self) {
        let optimizer = &mut self.options_mut().optimizer;
        optimizer.enable_round_robin_repartition = false;
        optimizer.repartition_file_scans = false;
    }

    fn options_mut(&mut self) -> &mut ConfigOptions {
        Arc::make_mut(&mut self.state).config_mut().options_mut()
    }
}
