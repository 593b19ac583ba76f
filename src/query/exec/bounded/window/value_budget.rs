//! The memory of values that grow with their frames, such as those of `string_agg`. A batch of them can be any size.

use boathouse_base::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;

/// The values of one step can be far longer than those of the last, so a step is never a whole batch.
const MAX_STEP_ROWS: usize = 256;

pub(super) struct ValueBudget {
    reservation: MemoryReservation,
    used_bytes: usize,
    /// This much is taken even from a full pool, and is what one step aims at.
    assured_bytes: usize,
    /// How many rows to take in before values are handed on.
    pub step_rows: usize,
}

impl ValueBudget {
    pub fn new(reservation: MemoryReservation, assured_bytes: usize) -> Self {
        Self { reservation, used_bytes: 0, assured_bytes, step_rows: 1 }
    }

    pub fn take(&mut self, size_bytes: usize) -> Result<()> {
        self.used_bytes += size_bytes;
        if self.used_bytes > self.assured_bytes {
            self.reservation.try_resize(self.used_bytes)?;
        }
        Ok(())
    }

    /// Before a step. `waiting_bytes` are the values that could not be handed on after the last.
    pub fn begin_step(&mut self, waiting_bytes: usize) {
        let made_bytes = self.used_bytes.saturating_sub(waiting_bytes).max(1);
        let fitting_rows = self.step_rows.saturating_mul(self.assured_bytes) / made_bytes;
        self.step_rows = fitting_rows.clamp(1, MAX_STEP_ROWS.min(2 * self.step_rows));
        self.used_bytes = waiting_bytes;
        self.reservation.resize(waiting_bytes);
    }
}
