//! Creates, moves and drops branches and tags.

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::fold;
use boathouse_table::{Attempt, RefKind, RefRetention};

use crate::commit;
use crate::spec::metadata::{MAIN_BRANCH, Reference, ReferenceKind};
use crate::spec::update::Update;
use crate::state::{StateKind, TableState};
use crate::table::IcebergTable;

impl IcebergTable {
    /// For a state of the main branch.
    pub fn at_head(self, branch: &str) -> Result<Self> {
        if branch == MAIN_BRANCH {
            return Ok(self);
        }
        self.state.metadata().head(branch).ok_or_else(|| no_branch(&self, branch))?;
        Ok(self.with_state(TableState::new(self.state.version.clone(), StateKind::Branch(branch.into()))?))
    }
}

fn no_branch(table: &IcebergTable, branch: &str) -> Error {
    Error::not_found(format!("table {} has no branch '{branch}'", table.name))
}

pub fn can_fast_forward(state: &TableState) -> bool {
    let (metadata, Some(head)) = (state.metadata(), &state.snapshot) else { return false };
    let mut others = metadata.refs.keys().filter(|name| *name != state.branch());
    others.any(|name| metadata.is_ancestor(head.snapshot_id, metadata.head(name)))
}

pub async fn try_set(
    table: &IcebergTable,
    kind: RefKind,
    name: &str,
    snapshot_id: Option<i64>,
    retention: RefRetention,
) -> Result<Attempt> {
    let (metadata, old) = (table.state.metadata(), table.state.metadata().refs.get(name));
    let stored_kind = if kind == RefKind::Branch { ReferenceKind::Branch } else { ReferenceKind::Tag };
    if old.is_some_and(|old| old.kind != stored_kind) || (name == MAIN_BRANCH && kind == RefKind::Tag) {
        let other = if kind == RefKind::Branch { RefKind::Tag } else { RefKind::Branch };
        return Err(Error::already_exists(format!("'{name}' is a {other} of table {}, not a {kind}", table.name)));
    }
    if let Some(like) = metadata.refs.keys().find(|other| old.is_none() && fold(other) == fold(name)) {
        return Err(Error::already_exists(format!(
            "table {} has '{like}', and branch_NAME and tag_NAME match in any case",
            table.name
        )));
    }
    if name == MAIN_BRANCH && retention.max_ref_age_ms.is_some() {
        return Err(Error::invalid("the main branch never expires, so it takes no RETAIN"));
    }
    let update = |snapshot_id| {
        let old = old.cloned().unwrap_or(Reference::new(stored_kind, snapshot_id));
        let reference = Reference {
            snapshot_id,
            kind: stored_kind,
            min_snapshots_to_keep: retention.min_snapshots_to_keep.or(old.min_snapshots_to_keep),
            max_snapshot_age_ms: retention.max_snapshot_age_ms.or(old.max_snapshot_age_ms),
            max_ref_age_ms: retention.max_ref_age_ms.or(old.max_ref_age_ms),
        };
        Update::SetSnapshotRef { ref_name: name.into(), reference }
    };
    let Some(id) = snapshot_id else { return commit::try_commit_empty(table, update).await };
    table.find_snapshot(id)?;
    // A tag is read with its snapshot's columns, and a branch with the table's.
    if kind == RefKind::Branch {
        table.check_reads_snapshot(id, metadata.is_ancestor(id, metadata.current_snapshot_id))?;
    }
    table.try_update(vec![update(id)]).await
}

pub async fn try_drop_branch(table: &IcebergTable, branch: &str) -> Result<Attempt> {
    if branch == MAIN_BRANCH {
        return Err(Error::invalid("the main branch cannot be dropped"));
    }
    table.state.metadata().head(branch).ok_or_else(|| no_branch(table, branch))?;
    table.try_update(vec![Update::RemoveSnapshotRef { ref_name: branch.into() }]).await
}

pub async fn try_fast_forward(table: &IcebergTable, branch: &str, to: &str) -> Result<Attempt> {
    let metadata = table.state.metadata();
    let missing = || Error::not_found(format!("table {} has no branch or tag '{to}'", table.name));
    let target = metadata.refs.get(to).ok_or_else(missing)?.snapshot_id;
    match metadata.head(branch) {
        None => try_set(table, RefKind::Branch, branch, Some(target), RefRetention::default()).await,
        Some(head) if head == target => table.try_update(Vec::new()).await,
        Some(head) if metadata.is_ancestor(head, Some(target)) => {
            table.try_update(vec![metadata.move_branch(branch, target)]).await
        }
        Some(_) => Err(Error::invalid(format!(
            "cannot fast-forward: '{branch}' is not an ancestor of '{to}' in table {}. It has commits that '{to}' \
             lacks, or the snapshots between them have expired. REPLACE BRANCH moves it anyway.",
            table.name
        ))),
    }
}
