//! Runs a plan once the scheduler has admitted it, on threads of its own.

use std::sync::Arc;

use arrow::array::RecordBatch;
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::{Grant, LargeValues};
use boathouse_base::threads::{Lease, hold_while_busy};
use boathouse_datafile::read::BatchStream;
use boathouse_query::exec::{Demand, Restart};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use futures::{StreamExt, TryFutureExt, TryStreamExt, future, stream};

use super::Planner;
use super::runnable::Runnable;
use crate::Process;
use crate::process::ProcessState;

impl Planner {
    pub async fn stream(&self, runnable: &Runnable) -> Result<BatchStream> {
        let (admitted, lease) = self.admit(runnable.demand, false).await?;
        let (plan, context) = (runnable.physical.clone(), runnable.context.clone());
        let start = async move { Ok::<_, Error>(execute_stream(plan, context)?.err_into()) };
        let end = stream::once(async move { admitted.end() }).filter_map(async |()| None);
        let restart = Restart::of(&runnable.context);
        let batches = start.try_flatten_stream().inspect_ok(move |_| restart.forbid()).chain(end);
        Ok(lease.stream(batches))
    }

    /// Runs a query to its end, and gives the batches that it `keeps`. No row has left, so it can always run again.
    pub async fn run_whole(&mut self, plan: LogicalPlan, keeps: fn(&RecordBatch) -> bool) -> Result<Vec<RecordBatch>> {
        loop {
            let runnable = self.runnable(plan.clone(), None).await?;
            let kept = self.stream(&runnable).await?.try_filter(|rows| future::ready(keeps(rows)));
            match kept.try_collect().await {
                Err(error) if self.retries_in_low_memory(&error) => {}
                outcome => return outcome,
            }
        }
    }

    /// Waits for memory, and then runs `work`, which writes files.
    pub async fn run_on_own_threads<T: Send + 'static>(
        &self,
        demand: Demand,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let (admitted, lease) = self.admit(demand, true).await?;
        lease.run(Box::pin(work).inspect_ok(move |_| admitted.end())).await
    }

    pub fn task_context(&self) -> Arc<TaskContext> {
        task_context(&self.state, &self.process)
    }

    async fn admit(&self, demand: Demand, writes: bool) -> Result<(Admitted, Arc<Lease>)> {
        let scheduler = self.engine.scheduler();
        let grant = scheduler.admit_plan(scheduler.need_bytes(demand, writes), self.runs_alone);
        let grant = self.process.wait_for(grant).await?;
        // ALTER TABLE evaluates a default inside its commit.
        if self.process.state() != ProcessState::Committing {
            self.process.enter(ProcessState::Running);
        }
        let large_values = scheduler.large_values();
        let lease = Lease::new(&self.process.interrupt().child_with(Arc::downgrade(&large_values)))?;
        Ok((Admitted(Some((grant, large_values, self.process.clone()))), lease))
    }
}

/// Keeps a plan's memory taken, and its statement listed, for as long as any of its tasks computes.
struct Admitted(Option<(Grant, Arc<LargeValues>, Arc<Process>)>);

impl Admitted {
    fn end(mut self) {
        self.0 = None;
    }
}

impl Drop for Admitted {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(hold_while_busy);
    }
}

/// Only a plan that is decoded looks functions up, so this one goes without a copy of their names.
pub(super) fn task_context(state: &SessionState, process: &Process) -> Arc<TaskContext> {
    let (scalar, higher_order, aggregate, window) = Default::default();
    let runtime =
        Arc::new(RuntimeEnv { memory_pool: process.memory.clone(), ..RuntimeEnv::clone(state.runtime_env()) });
    let (id, config) = (state.session_id().into(), state.config().clone().with_extension(Arc::<Restart>::default()));
    Arc::new(TaskContext::new(None, id, config, scalar, higher_order, aggregate, window, runtime))
}
