//! Shares out the hashing of passwords, so that wrong ones delay only whoever sends them.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use boathouse_base::weak_map::WeakMap;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

/// Failures from one address are answered one by one, this far apart. That holds up no right password, and keeps clients
/// that retry at once out of the queue.
const FAILURE_SPACING: Duration = Duration::from_millis(250);

type Queue = tokio::sync::Mutex<()>;
type Sender = (Option<IpAddr>, Stage);

#[derive(PartialEq, Eq, Hash)]
enum Stage {
    Name(String),
    Hashing,
    Failed,
}

/// Each name at an address has one place among that address's attempts, and each address one among all.
pub struct Throttle {
    queues: WeakMap<Sender, Queue>,
    hashers: Arc<Semaphore>,
    last_hash_time: Mutex<Duration>,
}

impl Default for Throttle {
    fn default() -> Self {
        Self {
            queues: WeakMap::default(),
            last_hash_time: Mutex::default(),
            hashers: Arc::new(Semaphore::new((cpu::cores() / 2).max(1))),
        }
    }
}

impl Throttle {
    /// Times one hash, so that an unknown name waits as long as a known one from the first attempt on.
    pub fn calibrate(&self, verify: impl FnOnce() -> bool) {
        let started_at = Instant::now();
        std::hint::black_box(verify());
        *self.last_hash_time.lock() = started_at.elapsed();
    }

    pub fn hash_time(&self) -> Duration {
        *self.last_hash_time.lock()
    }

    /// Waits in the queues, and then runs `verify`, which blocks. It is `None` for an unknown name.
    pub async fn attempt(
        &self,
        address: Option<IpAddr>,
        name: &str,
        verify: Option<impl FnOnce() -> bool + Send + 'static>,
    ) -> Result<bool> {
        let first_of_name = self.queues.get_or_default((address, Stage::Name(name.into()))).lock_owned().await;
        let is_right = match verify {
            Some(verify) => self.hash(address, verify).await?,
            // The time taken must not tell which names exist.
            None => {
                tokio::time::sleep(self.hash_time()).await;
                false
            }
        };
        drop(first_of_name);
        if !is_right {
            let _first = self.queues.get_or_default((address, Stage::Failed)).lock_owned().await;
            tokio::time::sleep(FAILURE_SPACING).await;
        }
        Ok(is_right)
    }

    async fn hash(&self, address: Option<IpAddr>, verify: impl FnOnce() -> bool + Send + 'static) -> Result<bool> {
        let _first_of_address = self.queues.get_or_default((address, Stage::Hashing)).lock_owned().await;
        let hasher = self.hashers.clone().acquire_owned().await.map_err(Error::internal)?;
        let started_at = Instant::now();
        // The hasher comes back to be released together with the address, whose next attempt then loses no place.
        let (is_right, _hasher) = tokio::task::spawn_blocking(move || (verify(), hasher)).await?;
        *self.last_hash_time.lock() = started_at.elapsed();
        Ok(is_right)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn a_flood_of_attempts_takes_one_place_in_the_queue() {
        // These hashes take no time, and by default dozens of tasks can run before one that a hashing thread has woken.
        let runtime = tokio::runtime::Builder::new_current_thread().global_queue_interval(1).build().unwrap();
        let _inside = runtime.enter();
        let (throttle, hashed) = (Arc::new(Throttle::default()), Arc::new(AtomicUsize::new(0)));
        // On a busy machine, a hash could end before the next attempt has come.
        let are_queued = Arc::new(std::sync::OnceLock::<bool>::new());
        // Each is a task, as in a server. One task for all would not poll them in the order in which they are woken.
        let attempt = |address: [u8; 4], name: String| {
            let (throttle, hashed, are_queued) = (throttle.clone(), hashed.clone(), are_queued.clone());
            tokio::spawn(async move {
                let (sender, place) = std::sync::mpsc::channel();
                let verify = move || *are_queued.wait() && sender.send(hashed.fetch_add(1, Ordering::SeqCst)).is_ok();
                throttle.attempt(Some(address.into()), &name, Some(verify)).await.unwrap();
                place.recv().unwrap()
            })
        };
        for number in 0..20 {
            attempt([10, 0, 0, 1], "root".into());
            attempt([10, 0, 0, 2], number.to_string());
        }
        let colleague = attempt([10, 0, 0, 1], "etl".into());
        tokio::spawn(async move { are_queued.set(true) });
        let place = runtime.block_on(colleague).unwrap();
        assert!(place < 10, "{place}");
    }
}
