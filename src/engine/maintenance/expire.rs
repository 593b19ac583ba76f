//! Removes old snapshots from a table's history, and deletes the files that only they reached.

use std::collections::{HashMap, HashSet};

use boathouse_base::error::{Error, Result};
use boathouse_table::{Retention, Snapshot, TableRef, update};

use super::{check_may_delete, delete_all, visit_files};

/// What is `None` comes from the table's retention.
#[derive(Clone, Debug, Default)]
pub struct ExpireRequest {
    pub older_than_ms: Option<i64>,
    pub retain_min: Option<usize>,
    pub retain_max: Option<usize>,
    /// The snapshots that running statements read.
    pub in_use: HashSet<i64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Expired {
    pub snapshot_count: u64,
    pub file_count: u64,
}

/// Deletes what the table reached before and does not reach after. A commit builds only on what is reachable, so a
/// concurrent one cannot need such a file, and its own new files are in neither set or only in the second.
pub async fn expire_snapshots(table: &TableRef, request: &ExpireRequest) -> Result<Expired> {
    check_may_delete(table)?;
    let policy = Policy::new(request, table.retention()?, chrono::Utc::now().timestamp_millis())?;
    let mut ids = policy.expired(&table.snapshots().await?, table.snapshot_id());
    ids.retain(|id| !request.in_use.contains(id));
    let (ids, min_count) = (&ids, policy.min_count);
    let expire = || update(table, |current| async move { current.try_expire(ids, min_count).await });
    if ids.is_empty() {
        // A tag or a branch may still have grown too old.
        expire().await?;
        return Ok(Expired::default());
    }

    let mut files = HashSet::<Box<str>>::new();
    visit_files(table, &mut |location| _ = files.insert(location.into())).await?;
    expire().await?;
    let kept: HashSet<i64> = table.reload().await?.snapshots().await?.iter().map(|snapshot| snapshot.id).collect();

    let unfinished = |error: Error| error.context("snapshots were expired, but files are left for remove_orphan_files");
    let mut keep = |location: String| _ = files.remove(location.as_str());
    visit_files(table, &mut keep).await.map_err(unfinished)?;
    table.visit_files_of_other_names(&mut keep).await.map_err(unfinished)?;
    let unreachable: Vec<String> = files.into_iter().map(Into::into).collect();
    delete_all(table, &unreachable).await.map_err(unfinished)?;
    Ok(Expired { snapshot_count: ids.difference(&kept).count() as u64, file_count: unreachable.len() as u64 })
}

struct Policy {
    older_than_ms: i64,
    min_count: usize,
    max_count: usize,
}

impl Policy {
    fn new(request: &ExpireRequest, retention: Retention, now_ms: i64) -> Result<Self> {
        let table_max = retention.max_count.unwrap_or(usize::MAX);
        // A count that the call names wins over the table's other one.
        let (min_count, max_count) = match (request.retain_min, request.retain_max) {
            (Some(0), _) | (_, Some(0)) => {
                return Err(Error::invalid(
                    "at least 1 snapshot must be retained, since the current one never expires",
                ));
            }
            (Some(min), Some(max)) if min > max => {
                return Err(Error::invalid(format!("cannot retain at least {min} snapshots and at most {max}")));
            }
            (Some(min), Some(max)) => (min, max),
            (Some(min), None) => (min, table_max),
            (None, Some(max)) => (retention.min_count.min(max), max),
            (None, None) => (retention.min_count, table_max),
        };
        let max_age_ms = i64::try_from(retention.max_age.as_millis()).unwrap_or(i64::MAX);
        Ok(Self { older_than_ms: request.older_than_ms.unwrap_or(now_ms - max_age_ms), min_count, max_count })
    }

    /// The minimum counts back from the current snapshot, which after a rollback is not the newest.
    fn expired(&self, snapshots: &[Snapshot], current: Option<i64>) -> HashSet<i64> {
        let parents: HashMap<i64, Option<i64>> = snapshots.iter().map(|each| (each.id, each.parent_id)).collect();
        let ancestors = std::iter::successors(current, |id| *parents.get(id)?);
        let retained: HashSet<i64> = ancestors.take(self.min_count.clamp(1, snapshots.len().max(1))).collect();
        let room = self.max_count.saturating_sub(retained.len());
        let others = snapshots.iter().rev().filter(|snapshot| !retained.contains(&snapshot.id)).enumerate();
        let expired = others.filter(|(rank, snapshot)| *rank >= room || snapshot.committed_at_ms < self.older_than_ms);
        expired.map(|(_, snapshot)| snapshot.id).collect()
    }
}
