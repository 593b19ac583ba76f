//! How this server's statements on one table keep out of each other's way. Other processes meet us at the commit.

use std::collections::{HashMap, HashSet};
use std::future::Future;
use std::sync::Arc;
use std::time::Duration;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::fold;
use boathouse_base::weak_map::WeakMap;
use boathouse_table::{TableName, TableRef};
use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, OwnedRwLockReadGuard, RwLock, RwLockWriteGuard};

use crate::Process;
use crate::dml::group::WriteQueue;

const MAX_WAIT: Duration = Duration::from_secs(30 * 60);
/// New transactions wait for as long as a background compaction waits for the open ones.
const MAX_WAIT_FOR_TRANSACTIONS: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct LockManager {
    by_table: WeakMap<[String; 3], TableLocks>,
}

impl LockManager {
    pub fn get(&self, catalog: &str, table: &TableName) -> Arc<TableLocks> {
        self.by_table.get_or_default([catalog, &table.database, &table.table].map(fold))
    }
}

#[derive(Default)]
pub(super) struct TableLocks {
    writing: Arc<tokio::sync::Mutex<()>>,
    /// The small writes that wait for `writing` together.
    pub queue: WriteQueue,
    changing_history: Arc<tokio::sync::Mutex<()>>,
    /// Shared by the transactions that a background compaction would abort.
    compacting: Arc<RwLock<()>>,
    /// Held from loading a state until it is pinned, so that an expiry misses no reader.
    loading: RwLock<()>,
    /// How many statements use each snapshot.
    pinned: Mutex<HashMap<i64, usize>>,
}

/// Clones hold the same lock.
#[derive(Clone)]
pub(super) struct LockGuard {
    _held: Arc<(OwnedMutexGuard<()>, Arc<TableLocks>)>,
}

/// Keeps a snapshot from expiring.
pub(super) struct Pin {
    locks: Arc<TableLocks>,
    snapshot_id: i64,
}

impl TableLocks {
    /// Writers get the lock in the order in which they ask. A lock is never held while waiting for a client.
    pub async fn write_lock(self: &Arc<Self>, process: &Process) -> Result<LockGuard> {
        self.wait_for(&self.writing, process).await
    }

    /// Expiry and orphan removal must not meet a rollback or a new tag, which make old files live again.
    pub async fn history_lock(self: &Arc<Self>, process: &Process) -> Result<LockGuard> {
        self.wait_for(&self.changing_history, process).await
    }

    /// For a change to what the table's branches and tags point to.
    pub async fn history_and_write_lock(self: &Arc<Self>, process: &Process) -> Result<[LockGuard; 2]> {
        Ok([self.history_lock(process).await?, self.write_lock(process).await?])
    }

    /// Keeps background compactions from committing.
    pub async fn hold_off_compaction(&self, process: &Process) -> Result<OwnedRwLockReadGuard<()>> {
        process.wait_for(self.compacting.clone().read_owned()).await
    }

    /// `None` if a transaction holds compactions off. It is taken before the write lock.
    pub async fn compaction_lock(&self) -> Option<RwLockWriteGuard<'_, ()>> {
        tokio::time::timeout(MAX_WAIT_FOR_TRANSACTIONS, self.compacting.write()).await.ok()
    }

    async fn wait_for(self: &Arc<Self>, lock: &Arc<tokio::sync::Mutex<()>>, process: &Process) -> Result<LockGuard> {
        let guard = process.wait_for(tokio::time::timeout(MAX_WAIT, lock.clone().lock_owned())).await?;
        let guard = guard.map_err(|_| Error::conflict("other statements kept the table busy for 30 minutes"))?;
        Ok(LockGuard { _held: Arc::new((guard, self.clone())) })
    }

    /// Loads a state of the table, and pins its snapshot.
    pub async fn pinned<T>(
        self: &Arc<Self>,
        load: impl Future<Output = Result<T>>,
        table_of: impl FnOnce(&T) -> Option<&TableRef>,
    ) -> Result<(T, Option<Pin>)> {
        let _loading = self.loading.read().await;
        let loaded = load.await?;
        let pin = table_of(&loaded).and_then(|table| table.snapshot_id()).map(|snapshot_id| {
            *self.pinned.lock().entry(snapshot_id).or_default() += 1;
            Pin { locks: self.clone(), snapshot_id }
        });
        Ok((loaded, pin))
    }

    pub async fn snapshots_in_use(&self) -> HashSet<i64> {
        let _loaded = self.loading.write().await;
        self.pinned.lock().keys().copied().collect()
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let mut pinned = self.locks.pinned.lock();
        match pinned.get_mut(&self.snapshot_id) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(pinned.remove(&self.snapshot_id)),
        }
    }
}
