//! A table's snapshots, tags and branches, and the files that they reach.

use std::collections::HashSet;
use std::time::Duration;

use async_trait::async_trait;
use boathouse_base::error::{Error, Result};

use crate::{Attempt, ChangedSplits, RefKind, RefRetention, TableRef};

/// The branch that a table's own name stands for.
pub const MAIN_BRANCH: &str = "main";

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub id: i64,
    pub parent_id: Option<i64>,
    pub committed_at_ms: i64,
    /// In the format's words: `append`, or `APPEND`.
    pub operation: String,
    pub total_record_count: Option<i64>,
}

/// A tag or a branch.
#[derive(Clone, Debug)]
pub struct SnapshotRef {
    pub name: String,
    pub is_branch: bool,
    pub snapshot_id: Option<i64>,
}

impl SnapshotRef {
    pub fn kind(&self) -> RefKind {
        if self.is_branch { RefKind::Branch } else { RefKind::Tag }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AsOf {
    Snapshot(i64),
    Tag(String),
    TimeMs(i64),
    /// The first snapshot whose watermark is at least this.
    Watermark(i64),
}

/// From the table's properties, or the format's defaults.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub max_age: Duration,
    pub min_count: usize,
    pub max_count: Option<usize>,
}

pub type FileVisitor<'a> = dyn FnMut(String) + Send + 'a;

#[async_trait]
pub trait History {
    /// Oldest first.
    async fn snapshots(&self) -> Result<Vec<Snapshot>>;

    /// With the main branch, once it has a snapshot.
    async fn refs(&self) -> Result<Vec<SnapshotRef>>;

    /// What `$snapshots` calls [`Snapshot::operation`].
    fn operation_column(&self) -> &'static str;

    /// A read-only earlier state, with the schema of that time.
    async fn as_of(&self, point: &AsOf) -> Result<TableRef>;

    /// The snapshots after `from` that led to `to`, oldest first and `to` last. With no `from`, all since the table was
    /// created or replaced. It is an error if `from` or one of them is gone.
    async fn snapshots_between(&self, from: Option<i64>, to: i64) -> Result<Vec<i64>>;

    /// What one snapshot did to the table's rows, as splits that this state can read. A compaction did nothing.
    async fn changed_splits(&self, snapshot_id: i64) -> Result<ChangedSplits>;

    fn retention(&self) -> Result<Retention>;

    /// One attempt to remove from the history those of `ids` that nothing needs: not the current snapshot, nor one that
    /// a tag, a branch or a consumer depends on. It first removes the tags and branches that have outlived their own
    /// retention. It deletes no data file or manifest.
    /// A branch with no retention of its own keeps `min_count` snapshots.
    async fn try_expire(&self, ids: &HashSet<i64>, min_count: usize) -> Result<Attempt>;

    /// Gives `visit` the normalized location of every file that belongs to the table, once or more: data, deletes, indexes,
    /// statistics, hints and all metadata, through every snapshot, tag and branch. Unreadable metadata is an error.
    async fn visit_files(&self, visit: &mut FileVisitor<'_>) -> Result<()>;

    /// Like [`Self::visit_files`], for the other names of this table, which may be at other commits.
    async fn visit_files_of_other_names(&self, _visit: &mut FileVisitor<'_>) -> Result<()> {
        Ok(())
    }

    /// Whether `location`, under the table's folder and not reachable, shows that another table lies there.
    async fn is_foreign_metadata(&self, location: &str) -> Result<bool>;

    /// Only to an ancestor of the current snapshot.
    async fn try_rollback(&self, snapshot_id: i64) -> Result<Attempt>;

    /// To any snapshot. Where the history is one line, that is a rollback.
    async fn try_set_current(&self, snapshot_id: i64) -> Result<Attempt> {
        self.try_rollback(snapshot_id).await
    }

    async fn try_create_tag(&self, tag: &str, snapshot_id: i64) -> Result<Attempt>;

    async fn try_delete_tag(&self, tag: &str) -> Result<Attempt>;

    /// Refuses a table whose branches we can neither read nor write.
    fn check_has_branches(&self) -> Result<()> {
        Err(no_branches())
    }

    /// The head of a branch, under the table's schema. It commits to that branch, and reloads as that branch.
    fn on_branch(&self, _branch: &str) -> Result<TableRef> {
        Err(no_branches())
    }

    /// Whether this state's branch could be fast-forwarded to another one, which any commit here would rule out.
    fn can_fast_forward(&self) -> bool {
        false
    }

    /// Creates a branch or a tag, or moves the one of that kind and name. With no snapshot, a new branch starts empty.
    async fn try_set_ref(
        &self,
        kind: RefKind,
        name: &str,
        snapshot_id: Option<i64>,
        retention: RefRetention,
    ) -> Result<Attempt> {
        let refuse = |clause: &str| Err(Error::unsupported(format!("{clause} is supported only on Iceberg tables")));
        match (kind, snapshot_id) {
            (RefKind::Branch, _) | (_, None) => Err(no_branches()),
            _ if retention != RefRetention::default() => refuse("RETAIN"),
            _ if self.refs().await?.iter().any(|it| it.kind() == kind && it.name == name) => refuse("REPLACE TAG"),
            (_, Some(id)) => self.try_create_tag(name, id).await,
        }
    }

    async fn try_drop_branch(&self, _branch: &str) -> Result<Attempt> {
        Err(no_branches())
    }

    /// Moves `branch` to the snapshot of the branch or tag `to`, which must descend from it. A missing one is created.
    async fn try_fast_forward(&self, _branch: &str, _to: &str) -> Result<Attempt> {
        Err(no_branches())
    }
}

fn no_branches() -> Error {
    Error::unsupported("branches are supported only on Iceberg tables")
}
