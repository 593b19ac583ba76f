//! Records what is done to Parquet files, and can hold a write back.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use object_store::path::Path;
use object_store::{ObjectMeta, Result};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::harness::TestServer;
use crate::hooks::{Call, Hook, hooked};

#[derive(Debug, Default)]
pub struct Watch {
    writes: AtomicUsize,
    reads_under_way: AtomicUsize,
    most_reads: AtomicUsize,
    hold: Mutex<Option<(oneshot::Sender<()>, oneshot::Receiver<()>)>>,
}

impl Watch {
    pub async fn start() -> (TestServer, Arc<Self>) {
        let watch = Arc::new(Self::default());
        (TestServer::start_with(hooked(&watch)).await, watch)
    }

    /// The files started since the last call.
    pub fn take_writes(&self) -> usize {
        self.writes.swap(0, Ordering::SeqCst)
    }

    /// The most footer reads at one time since the last call.
    pub fn take_most_reads(&self) -> usize {
        self.most_reads.swap(0, Ordering::SeqCst)
    }

    /// The next write signals the receiver, and then waits until the sender is dropped.
    pub fn hold_next_write(&self) -> (oneshot::Receiver<()>, oneshot::Sender<()>) {
        let ((arrive, arrived), (release, released)) = (oneshot::channel(), oneshot::channel());
        *self.hold.lock() = Some((arrive, released));
        (arrived, release)
    }

    async fn before_write(&self, location: &Path) {
        if location.extension() != Some("parquet") {
            return;
        }
        self.writes.fetch_add(1, Ordering::SeqCst);
        let hold = self.hold.lock().take();
        if let Some((arrive, released)) = hold {
            arrive.send(()).unwrap();
            released.await.ok();
        }
    }
}

impl Hook for Watch {
    async fn around<T: Send>(&self, call: Call, path: &Path, act: impl Future<Output = Result<T>> + Send) -> Result<T> {
        if call == Call::Write {
            self.before_write(path).await;
        }
        act.await
    }

    /// Only reads that reach a file's end count, and they linger so that they overlap.
    async fn after_get(&self, file: &ObjectMeta, end: u64) {
        if file.location.extension() == Some("parquet") && end == file.size {
            let under_way = self.reads_under_way.fetch_add(1, Ordering::SeqCst) + 1;
            self.most_reads.fetch_max(under_way, Ordering::SeqCst);
            tokio::time::sleep(Duration::from_millis(5)).await;
            self.reads_under_way.fetch_sub(1, Ordering::SeqCst);
        }
    }
}
