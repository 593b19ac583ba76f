//! Makes work wait its turn until the memory that it expects to need is free.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

/// A semaphore counts in 32 bits.
const UNIT_BYTES: usize = 4 << 10;

/// A queue in front of a number of bytes. Work is let in in the order in which it came.
#[derive(Debug)]
pub struct Admission {
    capacity: u32,
    free: Arc<Semaphore>,
    waiting_count: watch::Sender<usize>,
}

/// Bytes that its holder may use until it is dropped.
#[derive(Debug, Default)]
pub struct Grant {
    _permit: Option<OwnedSemaphorePermit>,
}

impl Admission {
    pub fn new(capacity_bytes: usize) -> Self {
        let capacity = u32::try_from(capacity_bytes.div_ceil(UNIT_BYTES)).unwrap_or(u32::MAX);
        Self { capacity, free: Arc::new(Semaphore::new(capacity as usize)), waiting_count: watch::Sender::new(0) }
    }

    /// A size above the capacity counts as the capacity, so such work runs alone.
    pub async fn admit(&self, size_bytes: usize) -> Grant {
        if let Some(grant) = self.try_admit(size_bytes) {
            return grant;
        }
        self.waiting_count.send_modify(|count| *count += 1);
        let _waiter = Waiter(self);
        Grant { _permit: self.free.clone().acquire_many_owned(self.units(size_bytes)).await.ok() }
    }

    pub fn try_admit(&self, size_bytes: usize) -> Option<Grant> {
        Some(Grant { _permit: Some(self.free.clone().try_acquire_many_owned(self.units(size_bytes)).ok()?) })
    }

    /// Waits until some work has to wait.
    pub async fn contended(&self) {
        _ = self.waiting_count.subscribe().wait_for(|count| *count > 0).await;
    }

    fn units(&self, size_bytes: usize) -> u32 {
        u32::try_from(size_bytes.div_ceil(UNIT_BYTES)).unwrap_or(u32::MAX).min(self.capacity)
    }
}

/// Counts as waiting until the wait ends or is cancelled.
struct Waiter<'a>(&'a Admission);

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.waiting_count.send_modify(|count| *count -= 1);
    }
}

#[cfg(test)]
mod tests {
    use futures::poll;

    use super::*;

    const MIB: usize = 1 << 20;

    #[tokio::test]
    async fn small_work_does_not_pass_large_work_that_waits() {
        let admission = Admission::new(10 * MIB);
        let running = admission.admit(6 * MIB).await;
        assert!(poll!(Box::pin(admission.contended())).is_pending());
        let (mut large, mut small) = (Box::pin(admission.admit(usize::MAX)), Box::pin(admission.admit(MIB)));
        assert!(poll!(&mut large).is_pending() && poll!(&mut small).is_pending());
        admission.contended().await;
        drop(running);
        assert!(poll!(&mut small).is_pending());
        drop(large.await);
        small.await;
        assert!(poll!(Box::pin(admission.contended())).is_pending());
    }
}
