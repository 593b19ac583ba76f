//! Makes plans take turns whose functions build large values, as `repeat` or `sequence` can. No estimate foresees those.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::Mutex;

use super::{Admission, Grant};
use crate::error::Result;
use crate::interrupt::Interrupt;

/// A value is built on each core, and the next function may take several times as much, as `array_distinct` does.
const COPIES: usize = 8;

/// One plan's place in the queue, which it keeps until it ends.
#[derive(Debug)]
pub struct LargeValues {
    queue: Arc<Admission>,
    held: Mutex<(usize, Grant)>,
}

impl LargeValues {
    pub fn new(queue: Arc<Admission>) -> Arc<Self> {
        Arc::new(Self { queue, held: Mutex::default() })
    }

    /// It blocks, since a function cannot wait otherwise.
    pub(crate) fn wait_for_room(&self, size_bytes: usize, interrupt: &Interrupt) -> Result<()> {
        let wanted_bytes = size_bytes.saturating_mul(COPIES);
        let wait = async {
            let mut held = self.held.lock().await;
            // Values that grow a little from batch to batch keep their place.
            if wanted_bytes / 2 > held.0 {
                // Two plans that each held a part and waited for more would wait for ever.
                *held = Default::default();
                *held = (wanted_bytes, self.queue.admit(wanted_bytes).await);
            }
            Ok(())
        };
        tokio::task::block_in_place(|| Handle::current().block_on(interrupt.guard(wait)))
    }
}
