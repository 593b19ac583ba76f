//! The share of the memory pool that a writer, or a reader of changes, takes.

use datafusion_execution::TaskContext;
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryReservation};

use super::{MAX_WRITE_BYTES, limit_bytes};

/// A write takes at most this part of the pool, so that the query feeding it has room.
const POOL_DIVISOR: usize = 4;
const MIN_BYTES: usize = 1 << 20;
/// This much is taken even from a full pool. With less, every batch would become a run or a row group.
const ASSURED_BYTES: usize = 16 << 20;

pub struct Budget {
    reservation: MemoryReservation,
    pub limit_bytes: usize,
}

impl Budget {
    /// For one of `sink_count` sinks that run side by side.
    pub fn new(name: &str, context: &TaskContext, sink_count: usize) -> Self {
        let pool = context.memory_pool();
        let total_bytes = (limit_bytes(pool.as_ref()) / POOL_DIVISOR).min(MAX_WRITE_BYTES);
        let reservation = MemoryConsumer::new(name).with_can_spill(true).register(pool);
        Self { reservation, limit_bytes: (total_bytes / sink_count).max(MIN_BYTES) }
    }

    /// Makes the reservation this large. False means that the sink must let go of something.
    pub fn hold(&self, size_bytes: usize) -> bool {
        if size_bytes > self.limit_bytes {
            return false;
        }
        if size_bytes <= ASSURED_BYTES {
            self.reservation.resize(size_bytes);
            return true;
        }
        self.reservation.try_resize(size_bytes).is_ok()
    }
}
