//! Decides which statements run now and which wait, so that together they keep to the memory limit.
//!
//! The pool bounds the rows that operators hold. These queues bound what nobody reserves, and keep a plan's share of the
//! pool large enough to finish in. A statement takes them in the order below and never waits for an earlier one.

use std::sync::Arc;
use std::time::Duration;

use boathouse_base::memory::{Admission, Grant, LargeValues, MAX_WRITE_BYTES};
use boathouse_query::exec::Demand;

/// Work that needs less never waits.
const NEGLIGIBLE_BYTES: usize = 256 << 10;
/// About how much memory tokens, syntax trees and plans take for each byte of SQL.
const BYTES_PER_SQL_BYTE: usize = 150;
/// Rows from a client are held as they came, as they were decoded, and in their table's types.
const CLIENT_ROW_COPIES: usize = 3;
/// A statement that waits to run alone holds up the queue, which an endless one must not turn into a standstill.
const MAX_WAIT_ALONE: Duration = Duration::from_secs(60);

pub struct Scheduler {
    limit_bytes: usize,
    /// Messages that are being received.
    messages: Admission,
    /// Long SQL and large parameters, from parsing to the end of a write.
    inputs: Admission,
    /// Ingests that are written as they arrive. They wait for their clients, so they get no place among the plans.
    ingests: Admission,
    small_plans: Admission,
    plans: Admission,
    /// What the functions of running plans build.
    large_values: Arc<Admission>,
}

impl Scheduler {
    pub(crate) fn new(limit_bytes: usize) -> Self {
        let part = |divisor| Admission::new(limit_bytes / divisor);
        Self {
            limit_bytes,
            messages: part(4),
            inputs: part(4),
            ingests: part(2),
            small_plans: part(8),
            plans: part(1),
            large_values: Arc::new(part(2)),
        }
    }

    pub fn limit_bytes(&self) -> usize {
        self.limit_bytes
    }

    pub async fn admit_message(&self, size_bytes: usize) -> Grant {
        admit_unless_negligible(&self.messages, size_bytes.saturating_mul(CLIENT_ROW_COPIES)).await
    }

    pub(crate) async fn admit_input(&self, sql_bytes: usize, parameter_bytes: usize) -> Grant {
        let (parsed, bound) = (sql_bytes * BYTES_PER_SQL_BYTE, parameter_bytes * CLIENT_ROW_COPIES);
        // Everyday SQL must not queue behind a script that loads rows through VALUES.
        if parsed + bound <= self.limit_bytes / 256 {
            Grant::default()
        } else {
            admit_unless_negligible(&self.inputs, parsed + bound).await
        }
    }

    pub(crate) fn try_admit_ingest(&self) -> Option<Grant> {
        self.ingests.try_admit((self.limit_bytes / 8).min(MAX_WRITE_BYTES))
    }

    /// Any plan can do with half the limit, by spilling.
    pub(crate) fn need_bytes(&self, demand: Demand, writes: bool) -> usize {
        let written_bytes = if writes { demand.output_bytes.min(MAX_WRITE_BYTES) } else { 0 };
        let quarter = self.limit_bytes / 4;
        demand.passing_bytes.min(quarter) + demand.held_bytes.saturating_add(written_bytes).min(quarter)
    }

    pub(crate) async fn admit_plan(&self, need_bytes: usize, is_alone: bool) -> Grant {
        if is_alone && let Ok(grant) = tokio::time::timeout(MAX_WAIT_ALONE, self.plans.admit(usize::MAX)).await {
            return grant;
        }
        if need_bytes > self.limit_bytes / 64 {
            return admit_unless_negligible(&self.plans, need_bytes).await;
        }
        tokio::select! {
            biased;
            grant = admit_unless_negligible(&self.small_plans, need_bytes) => grant,
            grant = self.plans.admit(need_bytes) => grant,
        }
    }

    pub(crate) fn large_values(&self) -> Arc<LargeValues> {
        LargeValues::new(self.large_values.clone())
    }

    /// Waits until a plan has to wait.
    pub async fn contended(&self) {
        tokio::select! {
            () = self.plans.contended() => {}
            () = self.large_values.contended() => {}
        }
    }
}

async fn admit_unless_negligible(queue: &Admission, size_bytes: usize) -> Grant {
    if size_bytes < NEGLIGIBLE_BYTES { Grant::default() } else { queue.admit(size_bytes).await }
}
