//! Stops a statement that is computing. A task stops where it waits, so a loop that never waits calls [`checkpoint`].

use std::cell::RefCell;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};
use crate::memory::LargeValues;

/// The interrupt of the statement that a set of threads works for at the moment.
pub(crate) type Slot = Arc<Mutex<Option<Interrupt>>>;

thread_local! {
    static SLOT: RefCell<Option<Slot>> = const { RefCell::new(None) };
}

/// Clones are the same interrupt.
#[derive(Clone, Debug)]
pub struct Interrupt(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    cause: OnceLock<Error>,
    raised: CancellationToken,
    is_deferred: Mutex<bool>,
    parent: Option<Interrupt>,
    memory_limit_bytes: usize,
    large_values: Weak<LargeValues>,
}

impl Interrupt {
    /// The limit travels here since DataFusion tells a function nothing of the statement that calls it.
    pub fn new(memory_limit_bytes: usize) -> Self {
        let (cause, raised, is_deferred, large_values) = Default::default();
        Self(Arc::new(Shared { cause, raised, is_deferred, parent: None, memory_limit_bytes, large_values }))
    }

    /// One that is raised with this one, and can be raised alone.
    pub fn child(&self) -> Self {
        self.child_with(self.0.large_values.clone())
    }

    /// For a plan that takes turns to build large values.
    pub fn child_with(&self, large_values: Weak<LargeValues>) -> Self {
        let (cause, is_deferred) = Default::default();
        let (raised, parent) = (self.0.raised.child_token(), Some(self.clone()));
        let memory_limit_bytes = self.0.memory_limit_bytes;
        Self(Arc::new(Shared { cause, raised, is_deferred, parent, memory_limit_bytes, large_values }))
    }

    /// The interrupt of the statement that this thread works for.
    pub fn current() -> Option<Self> {
        SLOT.with_borrow(|slot| slot.as_ref()?.lock().clone())
    }

    pub fn memory_limit_bytes(&self) -> usize {
        self.0.memory_limit_bytes
    }

    /// Call this before a function builds values of this size for one batch. It may block.
    pub fn wait_for_room(&self, size_bytes: usize) -> Result<()> {
        const NEGLIGIBLE_DIVISOR: usize = 256;
        match self.0.large_values.upgrade().filter(|_| size_bytes > self.0.memory_limit_bytes / NEGLIGIBLE_DIVISOR) {
            Some(large_values) => large_values.wait_for_room(size_bytes, self),
            None => Ok(()),
        }
    }

    /// Stops the statement. If it is raised again, it keeps the first cause.
    pub fn raise(&self, cause: Error) {
        self.0.cause.get_or_init(|| cause);
        self.0.raised.cancel();
    }

    /// Raises it when the guard is dropped, as it is when nobody waits for the work any more.
    pub fn raise_on_drop(&self) -> RaiseOnDrop {
        RaiseOnDrop(self.clone())
    }

    pub fn cause(&self) -> Option<&Error> {
        self.0.cause.get().or_else(|| self.0.parent.as_ref()?.cause())
    }

    /// Makes checkpoints pass, unless it has been raised already. A commit that has begun must end, and its client must
    /// learn how.
    pub fn defer(&self) -> Result<()> {
        let mut is_deferred = self.0.is_deferred.lock();
        match self.cause() {
            Some(cause) if !*is_deferred => return Err(cause.clone()),
            _ => *is_deferred = true,
        }
        Ok(())
    }

    pub fn resume(&self) {
        *self.0.is_deferred.lock() = false;
    }

    /// Once this has failed it always does.
    pub fn check(&self) -> Result<()> {
        match (self.0.cause.get(), &self.0.parent) {
            (Some(cause), _) if !*self.0.is_deferred.lock() => Err(cause.clone()),
            (_, Some(parent)) => parent.check(),
            _ => Ok(()),
        }
    }

    /// Waits until it is raised, deferred or not.
    pub async fn raised(&self) -> Error {
        self.0.raised.cancelled().await;
        self.cause().cloned().unwrap_or_else(cancelled)
    }

    /// Drops `work` once the interrupt is raised and not deferred. Only `work` itself may end a deferral.
    pub async fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let (mut work, mut raised) = (std::pin::pin!(work), std::pin::pin!(self.0.raised.cancelled()));
        std::future::poll_fn(|context| {
            self.check()?;
            let outcome = work.as_mut().poll(context);
            if outcome.is_pending() && raised.as_mut().poll(context).is_ready() {
                self.check()?;
            }
            outcome
        })
        .await
    }
}

pub struct RaiseOnDrop(Interrupt);

impl Drop for RaiseOnDrop {
    fn drop(&mut self) {
        self.0.raise(cancelled());
    }
}

pub(crate) fn cancelled() -> Error {
    Error::cancelled("the statement was cancelled")
}

/// Fails if the statement that this thread works for is to stop.
pub fn checkpoint() -> Result<()> {
    SLOT.with_borrow(|slot| slot.as_ref().map_or(Ok(()), |slot| slot.lock().as_ref().map_or(Ok(()), Interrupt::check)))
}

pub(crate) fn attach_thread(slot: Option<Slot>) {
    SLOT.set(slot);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_stops_with_its_parent_and_not_the_other_way() {
        let parent = Interrupt::new(0);
        let (first, second) = (parent.child(), parent.child());
        drop(first.raise_on_drop());
        assert!(first.check().is_err() && parent.check().is_ok() && second.check().is_ok());
        parent.raise(Error::cancelled("killed"));
        assert_eq!(second.check().unwrap_err().to_string(), "killed");
    }

    #[tokio::test]
    async fn deferred_work_runs_to_its_end() {
        let interrupt = Interrupt::new(0);
        let commit = async {
            interrupt.defer()?;
            interrupt.raise(Error::cancelled("killed"));
            tokio::task::yield_now().await;
            Ok(7)
        };
        assert_eq!(interrupt.guard(commit).await.unwrap(), 7);
        interrupt.resume();
        assert!(interrupt.defer().is_err());
        assert!(interrupt.guard(std::future::pending::<Result<()>>()).await.is_err());
    }
}
