//! Which snapshots, tags and branches an expiry removes.

use std::collections::HashSet;

use boathouse_base::error::Result;
use boathouse_table::History;

use crate::spec::metadata::{MAIN_BRANCH, Reference, ReferenceKind};
use crate::spec::update::Update;
use crate::table::IcebergTable;

impl IcebergTable {
    /// Removes the tags and branches that are too old, and those of the snapshots `ids` that the others do not keep.
    pub fn expiry_updates(&self, ids: &HashSet<i64>, min_count: usize) -> Result<Vec<Update>> {
        let now_ms = chrono::Utc::now().timestamp_millis();
        let expired_refs = self.expired_refs(now_ms)?;
        let in_use = self.snapshots_in_use(&expired_refs, min_count, now_ms)?;
        let existing = self.state.metadata().snapshots.iter().map(|snapshot| snapshot.snapshot_id);
        let snapshot_ids: HashSet<_> = existing.filter(|id| ids.contains(id) && !in_use.contains(id)).collect();
        let update = (!snapshot_ids.is_empty()).then_some(Update::RemoveSnapshots { snapshot_ids });
        let removals = expired_refs.into_iter().map(|ref_name| Update::RemoveSnapshotRef { ref_name });
        Ok(removals.chain(update).collect())
    }

    /// The tags and branches whose snapshot is older than their `max-ref-age-ms`, or else the table's.
    fn expired_refs(&self, now_ms: i64) -> Result<Vec<String>> {
        let (metadata, default_ms) = (self.state.metadata(), self.state.options().max_ref_age_ms()?);
        let is_too_old = |reference: &Reference| {
            let age_ms = metadata.snapshot(reference.snapshot_id).map(|it| now_ms.saturating_sub(it.timestamp_ms));
            age_ms.zip(reference.max_ref_age_ms.or(default_ms)).is_some_and(|(age_ms, max_ms)| age_ms > max_ms)
        };
        let expired = metadata.refs.iter().filter(|(name, reference)| *name != MAIN_BRANCH && is_too_old(reference));
        Ok(expired.map(|(name, _)| name.clone()).collect())
    }

    /// The snapshots that tags name, and those that branches keep by their own retention.
    fn snapshots_in_use(&self, expired_refs: &[String], min_count: usize, now_ms: i64) -> Result<HashSet<i64>> {
        let metadata = self.state.metadata();
        let table_age_ms = self.retention()?.max_age.as_millis().try_into().unwrap_or(i64::MAX);
        let mut in_use = HashSet::new();
        for (name, reference) in metadata.refs.iter().filter(|(name, _)| !expired_refs.contains(name)) {
            // The caller has applied its minimum to the main branch, and its age to all snapshots.
            let is_side_branch = reference.kind == ReferenceKind::Branch && name != MAIN_BRANCH;
            let (head, main) = (Some(reference.snapshot_id), metadata.current_snapshot_id);
            if is_side_branch && main.is_some_and(|main| metadata.is_ancestor(main, head)) {
                // A fast-forward of main needs the unbroken line between the two.
                let unpublished = metadata.ancestors(head).take_while(|it| Some(it.snapshot_id) != main);
                let recent = unpublished.filter(|it| it.timestamp_ms >= now_ms.saturating_sub(table_age_ms));
                in_use.extend(recent.filter(|_| reference.max_snapshot_age_ms.is_none()).map(|it| it.snapshot_id));
            }
            let min_count = if is_side_branch { min_count } else { 1 };
            let min_count = reference.min_snapshots_to_keep.unwrap_or(min_count).max(1);
            let cutoff_ms = reference.max_snapshot_age_ms.map(|age| now_ms.saturating_sub(age));
            let kept = metadata.ancestors(Some(reference.snapshot_id)).enumerate().take_while(|(index, snapshot)| {
                *index < min_count || cutoff_ms.is_some_and(|cutoff| snapshot.timestamp_ms >= cutoff)
            });
            in_use.extend(kept.map(|(_, snapshot)| snapshot.snapshot_id));
        }
        Ok(in_use)
    }
}
