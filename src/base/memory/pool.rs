//! The pool from which operators reserve the rows that they hold.

use std::fmt::{self, Display, Formatter};

use bytesize::ByteSize;
use datafusion_common::{DataFusionError, Result as PlanResult};
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use parking_lot::Mutex;

use super::{BATCH_ROWS, BatchSize};

/// What can spill leaves this part of the limit to the batches on their way, which nobody reserves.
const FREE_DIVISOR: usize = 4;
const ASSURED_BATCHES: usize = 4;
/// An operator cannot work with less, however narrow its rows.
const MIN_ASSURED_BYTES: usize = 2 << 20;

/// Operators that can spill get equal shares of what the others have left.
///
/// Each is assured of a few batches even from a full pool, or one statement could make another fail that only needs to spill.
pub struct Pool {
    limit_bytes: usize,
    assured_bytes: usize,
    usage: Mutex<Usage>,
    /// Is told how much is reserved, whenever that changes.
    watcher: Option<Box<dyn Fn(usize) + Send + Sync>>,
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

#[derive(Debug, Default)]
struct Usage {
    spiller_count: usize,
    spillable_bytes: usize,
    fixed_bytes: usize,
}

impl Usage {
    fn total_bytes(&self) -> usize {
        self.spillable_bytes + self.fixed_bytes
    }

    fn of(&mut self, consumer: &MemoryConsumer) -> &mut usize {
        if consumer.can_spill() { &mut self.spillable_bytes } else { &mut self.fixed_bytes }
    }
}

impl Pool {
    pub fn new(limit_bytes: usize) -> Self {
        let assured_bytes =
            (ASSURED_BATCHES * BatchSize::within(limit_bytes, BATCH_ROWS).batch_bytes).max(MIN_ASSURED_BYTES);
        Self { limit_bytes, assured_bytes, usage: Mutex::default(), watcher: None }
    }

    /// Lets a cache shrink as statements reserve more.
    pub fn watched_by(self, watcher: impl Fn(usize) + Send + Sync + 'static) -> Self {
        Self { watcher: Some(Box::new(watcher)), ..self }
    }

    fn tell_watcher(&self) {
        self.watcher.iter().for_each(|watcher| watcher(self.reserved()));
    }

    fn has_room(&self, usage: &Usage, reservation: &MemoryReservation, bytes: usize) -> bool {
        let (consumer, wanted_bytes) = (reservation.consumer(), reservation.size().saturating_add(bytes));
        let total_bytes = usage.total_bytes().saturating_add(bytes);
        if !consumer.can_spill() {
            // A merge of sorted streams holds a few batches of each, however many rows pass.
            return total_bytes <= self.limit_bytes || consumer.name().starts_with("SortPreservingMerge");
        }
        // To spill, a grouping releases its table and asks for the same bytes again, when its share may have shrunk.
        if reservation.size() <= self.assured_bytes && consumer.name().contains("AggregateStream") {
            return true;
        }
        let usable_bytes = self.limit_bytes - self.limit_bytes / FREE_DIVISOR;
        let share_bytes = usable_bytes.saturating_sub(usage.fixed_bytes) / usage.spiller_count.max(1);
        wanted_bytes <= self.assured_bytes || (wanted_bytes <= share_bytes && total_bytes <= usable_bytes)
    }
}

impl Display for Pool {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "--memory-limit {}", ByteSize(self.limit_bytes as u64))
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "boathouse"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.usage.lock().spiller_count += usize::from(consumer.can_spill());
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.usage.lock().spiller_count -= usize::from(consumer.can_spill());
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        *self.usage.lock().of(reservation.consumer()) += bytes;
        self.tell_watcher();
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        *self.usage.lock().of(reservation.consumer()) -= bytes;
        self.tell_watcher();
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> PlanResult<()> {
        let mut usage = self.usage.lock();
        if self.has_room(&usage, reservation, bytes) {
            *usage.of(reservation.consumer()) += bytes;
            drop(usage);
            self.tell_watcher();
            return Ok(());
        }
        Err(DataFusionError::ResourcesExhausted(format!(
            "{} needs {} or more, and other work holds {} of {self}. Raise the limit, or have it hold fewer rows or columns.",
            reservation.consumer().name(),
            ByteSize(reservation.size().saturating_add(bytes) as u64),
            ByteSize(usage.total_bytes().saturating_sub(reservation.size()) as u64),
        )))
    }

    fn reserved(&self) -> usize {
        self.usage.lock().total_bytes()
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.limit_bytes)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    const GIB: usize = 1 << 30;

    fn consumer(pool: &Arc<dyn MemoryPool>, can_spill: bool) -> MemoryReservation {
        MemoryConsumer::new("an operator").with_can_spill(can_spill).register(pool)
    }

    #[test]
    fn a_latecomer_gets_no_share_that_is_already_taken() {
        let pool: Arc<dyn MemoryPool> = Arc::new(Pool::new(8 * GIB));
        let first = consumer(&pool, true);
        assert!(first.try_grow(6 * GIB + 1).is_err());
        first.try_grow(6 * GIB).unwrap();

        let second = consumer(&pool, true);
        assert!(second.try_grow(GIB).is_err());
        second.try_grow(MIN_ASSURED_BYTES).unwrap();
        first.free();
        second.try_resize(3 * GIB).unwrap();
        assert!(second.try_grow(1).is_err());
    }

    #[test]
    fn a_grouping_can_spill_after_its_share_has_shrunk() {
        let pool: Arc<dyn MemoryPool> = Arc::new(Pool::new(8 * GIB));
        let grouping = MemoryConsumer::new("GroupedHashAggregateStream[0]").with_can_spill(true).register(&pool);
        grouping.try_grow(6 * GIB).unwrap();
        let _latecomers = [(); 3].map(|()| consumer(&pool, true));
        grouping.free();
        grouping.try_grow(3 * GIB).unwrap();
        assert!(grouping.try_grow(1).is_err());
    }

    #[test]
    fn what_cannot_spill_may_fill_the_limit_and_no_more() {
        let pool: Arc<dyn MemoryPool> = Arc::new(Pool::new(8 * GIB));
        consumer(&pool, false).try_grow(8 * GIB).unwrap();
        let refusal = consumer(&pool, false).try_grow(8 * GIB + 1).unwrap_err().to_string();
        assert!(
            refusal.contains("an operator needs 8.0 GiB") && refusal.contains("--memory-limit 8.0 GiB"),
            "{refusal}"
        );
        assert_eq!(pool.reserved(), 0);
    }
}
