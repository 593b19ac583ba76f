//! What `--memory-limit` means: a pool for the rows that are held, and sizes for the rows on their way.

mod admission;
mod budget;
mod compact;
mod expanded;
mod footprint;
mod large_values;
mod metered;
mod pool;
mod resident;

use datafusion_execution::TaskContext;
use datafusion_execution::memory_pool::{MemoryLimit, MemoryPool};

pub use self::admission::{Admission, Grant};
pub use self::budget::Budget;
pub use self::compact::{compacted, copied, detached, has_views, without_views};
pub use self::expanded::{expanded_bytes, is_copied, split, split_keeping_metadata, wide_rows, widest_row_bytes};
pub use self::footprint::{Footprint, array_bytes, used_bytes};
pub use self::large_values::LargeValues;
pub use self::metered::Metered;
pub use self::pool::Pool;
pub use self::resident::watch_resident_size;

use crate::cpu;

pub const BATCH_ROWS: usize = 8192;
/// A batch of this size is still in the cache when it is used. Our own operators make none larger.
pub const CACHED_BATCH_BYTES: usize = 1 << 20;
/// The most that a write holds.
pub const MAX_WRITE_BYTES: usize = 512 << 20;

const MIN_BATCH_BYTES: usize = 128 << 10;
const MAX_BATCH_BYTES: usize = 16 << 20;
/// Each core has a dozen or so batches on their way, which must fit into the part of the limit that the pool keeps free.
const BATCHES_PER_CORE: usize = 64;
const FETCHES_PER_CORE: usize = 16;
/// A batch may be this many times as large as planned, since small batches are slow.
const STRETCH_BATCHES: usize = 8;

/// How much one stream takes at a time.
#[derive(Clone, Copy, Debug)]
pub struct BatchSize {
    pub batch_rows: usize,
    pub batch_bytes: usize,
    /// Of a file's compressed bytes.
    pub fetch_bytes: usize,
}

impl BatchSize {
    /// For reading outside any statement's plan.
    pub const DEFAULT: Self = Self { batch_rows: BATCH_ROWS, batch_bytes: CACHED_BATCH_BYTES, fetch_bytes: 32 << 20 };

    pub fn of(context: &TaskContext) -> Self {
        Self::within(limit_bytes(context.memory_pool().as_ref()), context.session_config().batch_size())
    }

    pub fn within(limit_bytes: usize, batch_rows: usize) -> Self {
        let core_bytes = limit_bytes / cpu::cores();
        Self {
            batch_rows,
            batch_bytes: (core_bytes / BATCHES_PER_CORE).clamp(MIN_BATCH_BYTES, MAX_BATCH_BYTES),
            fetch_bytes: core_bytes / FETCHES_PER_CORE,
        }
    }

    /// For each of several streams that one reader holds open.
    pub fn shared_among(self, count: usize) -> Self {
        let batch_bytes = (self.batch_bytes / count.max(1)).max(MIN_BATCH_BYTES);
        Self { batch_bytes, fetch_bytes: self.fetch_bytes / count.max(1), ..self }
    }

    /// The most that a scanned batch may take where rows are wider than their average. Each operator above holds a few.
    pub fn stretch_bytes(&self) -> usize {
        (2 * self.fetch_bytes).max(STRETCH_BATCHES * self.batch_bytes)
    }

    /// How many rows of this size make a batch that we build ourselves.
    pub fn rows_of(&self, row_bytes: usize) -> usize {
        (self.batch_bytes.min(CACHED_BATCH_BYTES) / row_bytes.max(1)).clamp(1, self.batch_rows)
    }
}

pub fn limit_bytes(pool: &dyn MemoryPool) -> usize {
    match pool.memory_limit() {
        MemoryLimit::Finite(limit_bytes) => limit_bytes,
        MemoryLimit::Infinite | MemoryLimit::Unknown => usize::MAX,
    }
}

/// All the memory of the machine, or of the container that we run in.
pub fn machine_bytes() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let container = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory);
    container.min(system.total_memory())
}
