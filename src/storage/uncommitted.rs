//! Removes the files of a statement that did not commit.

use std::sync::atomic::{AtomicBool, Ordering};

use futures::{StreamExt, stream};
use parking_lot::Mutex;

use crate::Storage;
use crate::place::PARALLEL_DELETES;

/// Files that no commit references yet. They are deleted, also on drop, unless kept.
#[derive(Debug)]
pub struct Uncommitted {
    storage: Storage,
    locations: Mutex<Vec<String>>,
    is_in_doubt: AtomicBool,
}

impl Uncommitted {
    pub fn new(storage: Storage) -> Self {
        Self { storage, locations: Mutex::default(), is_in_doubt: AtomicBool::new(false) }
    }

    /// Call this before the file is written.
    pub fn track(&self, location: &str) {
        self.locations.lock().push(location.into());
    }

    /// Moves the files that pass `test` to `heir`, which then keeps or deletes them.
    pub fn hand_over(&self, heir: &Self, test: impl Fn(&str) -> bool) {
        let moved: Vec<_> = self.locations.lock().extract_if(.., |location| test(location)).collect();
        heir.locations.lock().extend(moved);
    }

    /// Call this before a commit is tried. From then on only `discard` deletes the files, and a drop does not: a panic
    /// or a shutdown may come after the commit has landed.
    pub fn put_in_doubt(&self) {
        self.is_in_doubt.store(true, Ordering::SeqCst);
    }

    /// A commit references the files, or may.
    pub fn keep(&self) {
        self.locations.lock().clear();
    }

    pub async fn discard(&self) {
        if let Some(deleting) = self.start_deleting() {
            let _ = deleting.await;
        }
    }

    /// In a task, so that it goes on if the caller is cancelled.
    fn start_deleting(&self) -> Option<tokio::task::JoinHandle<()>> {
        let locations = std::mem::take(&mut *self.locations.lock());
        let runtime = tokio::runtime::Handle::try_current().ok().filter(|_| !locations.is_empty())?;
        let storage = self.storage.clone();
        Some(runtime.spawn(stream::iter(locations).for_each_concurrent(PARALLEL_DELETES, move |location| {
            let storage = storage.clone();
            async move {
                if let Err(error) = storage.delete(&location).await {
                    tracing::warn!(
                        error = boathouse_base::status::loggable(&error),
                        "an uncommitted file is left for remove_orphan_files"
                    );
                }
            }
        })))
    }
}

impl Drop for Uncommitted {
    fn drop(&mut self) {
        if !*self.is_in_doubt.get_mut() {
            self.start_deleting();
        }
    }
}
