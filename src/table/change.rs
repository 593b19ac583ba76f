//! What a statement does to a table, in terms that both formats share.

use std::sync::Arc;

use boathouse_base::commit_token::CommitToken;
use roaring::RoaringTreemap;

use crate::{DataFile, Native, ScanFilter, SplitList};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Append,
    Overwrite,
    Update,
    Delete,
    Merge,
    /// The same rows in other files.
    Compact,
}

/// How changes to existing rows are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowChanges {
    /// The format records the deleted positions.
    Positions,
    /// The files that hold a changed row are written again.
    Rewrite,
    /// New rows and tombstones supersede old rows by primary key.
    Changelog,
}

/// One scan of a table.
#[derive(Clone)]
pub struct Read {
    pub filter: ScanFilter,
    /// The splits that passed the filter.
    pub splits: Arc<SplitList>,
}

/// Becomes one snapshot.
#[derive(Clone)]
pub struct Change {
    /// Stored with the snapshot, so that a commit whose reply was lost can be found.
    pub id: uuid::Uuid,
    pub operation: Operation,
    /// In row order within each group.
    pub added: Vec<Arc<DataFile>>,
    /// Files for streaming readers, which are no part of the table's rows.
    pub changelog: Vec<Arc<DataFile>>,
    /// The format also retires the deletes that applied only to these.
    pub removed: SplitList,
    /// The newly deleted positions of files that stay.
    pub deleted: Vec<(Arc<DataFile>, RoaringTreemap)>,
    /// What the statement read of the table. A commit since then that changed any of it is a conflict.
    pub reads: Vec<Read>,
    /// From [`crate::TableWriter::finish`].
    pub native: Option<Native>,
    /// For idempotent writes. Each token's sequence number must be above its writer's last one.
    pub tokens: Vec<CommitToken>,
    /// Any ALTER since the base is a conflict. Set if the base was cached, and so may be older than the statements.
    pub needs_same_definition: bool,
}

impl Change {
    pub fn new(operation: Operation) -> Self {
        Self {
            id: uuid::Uuid::new_v4(),
            operation,
            added: Vec::new(),
            changelog: Vec::new(),
            removed: SplitList::default(),
            deleted: Vec::new(),
            reads: Vec::new(),
            native: None,
            tokens: Vec::new(),
            needs_same_definition: false,
        }
    }

    /// Its operation, unless it only takes rows away, as TRUNCATE does.
    pub fn effect(&self) -> Operation {
        let only_removes = self.added.is_empty() && (self.removes_rows() || self.tokens.is_empty());
        if only_removes && self.operation != Operation::Compact { Operation::Delete } else { self.operation }
    }

    pub fn is_empty(&self) -> bool {
        self.added.is_empty() && !self.removes_rows() && self.tokens.is_empty()
    }

    pub fn removes_rows(&self) -> bool {
        !self.removed.is_empty() || !self.deleted.is_empty()
    }
}
