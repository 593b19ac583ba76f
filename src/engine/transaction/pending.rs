//! What a transaction has done to one table so far.

use std::collections::HashSet;
use std::sync::Arc;

use boathouse_base::error::Result;
use boathouse_storage::Uncommitted;
use boathouse_table::{Change, Operation, check_still_applies, squash};
use tokio::sync::{OnceCell, OwnedRwLockReadGuard};

use crate::Process;
use crate::names::OpenTable;

/// A statement changes a copy, so one that fails leaves no trace.
#[derive(Clone)]
pub(crate) struct Pending {
    pub base: OpenTable,
    /// Made against `base`.
    pub(super) change: Change,
    pub(super) files: Arc<Files>,
    /// Held once the change depends on the table's files.
    no_compaction: Option<Arc<OwnedRwLockReadGuard<()>>>,
    preview: OnceCell<OpenTable>,
}

/// Whatever has not been committed is deleted when the last query that reads it ends.
pub(super) struct Files {
    pub added: Uncommitted,
    /// The files of previews, and those that a later statement has replaced.
    pub scratch: Uncommitted,
}

impl Pending {
    pub(super) fn new(base: OpenTable) -> Self {
        let [added, scratch] = [(); 2].map(|()| Uncommitted::new(base.table.storage().clone()));
        let (change, files) = (Change::new(Operation::Append), Arc::new(Files { added, scratch }));
        Self { base, change, files, no_compaction: None, preview: OnceCell::new() }
    }

    /// The table as the transaction sees it.
    pub async fn preview(&self) -> Result<OpenTable> {
        let write = || async {
            if self.change.added.is_empty() && !self.change.removes_rows() {
                return Ok(self.base.clone());
            }
            let table = self.base.table.preview(&self.change, &self.files.scratch).await?;
            Ok(self.base.previewed(table, self.files.clone()))
        };
        self.preview.get_or_try_init(write).await.cloned()
    }

    /// Comes before a statement that changes stored rows. A compaction may have passed the appends before it.
    pub(super) async fn hold_files(&mut self, process: &Process) -> Result<()> {
        if self.no_compaction.is_none() {
            self.no_compaction = Some(Arc::new(self.base.address.locks.hold_off_compaction(process).await?));
            let latest = self.base.refreshed().await?;
            check_still_applies(&self.base.table, &latest.table, &self.change).await?;
            (self.base, self.preview) = (latest, OnceCell::new());
        }
        Ok(())
    }

    /// Returns the locations of the files that it has made needless.
    pub(super) async fn add(&mut self, change: Change) -> Result<HashSet<String>> {
        self.preview = OnceCell::new();
        if self.change.is_empty() && self.change.reads.is_empty() {
            self.change = change;
            return Ok(Default::default());
        }
        squash(&self.base.table, &mut self.change, change).await
    }

    /// Deletes at once what no query needs.
    pub(super) async fn release_all(tables: Vec<Arc<Self>>) {
        let files: Vec<_> = tables.into_iter().map(|pending| pending.files.clone()).collect();
        for Files { added, scratch } in files.into_iter().filter_map(Arc::into_inner) {
            scratch.discard().await;
            added.discard().await;
        }
    }
}
