//! The splits in which a snapshot differs from its parent.

use std::collections::HashMap;

use boathouse_base::error::{Error, Result};
use futures::TryStreamExt;

use crate::{Fingerprint, ScanFilter, ScanRequest, Split, Table, TableName};

/// The rows of `before` became those of `after`. Many may be in both.
#[derive(Default)]
pub struct ChangedSplits {
    pub before: Vec<Split>,
    pub after: Vec<Split>,
}

impl ChangedSplits {
    /// `filter` passes every split that differs.
    pub async fn between(earlier: &dyn Table, later: &dyn Table, filter: ScanFilter) -> Result<Self> {
        let contents = |split: &Split| {
            let mut files: Vec<_> = split.files().iter().map(|file| (&file.location, &file.delete_keys)).collect();
            files.sort_unstable();
            Fingerprint::of(&files)
        };
        let request = ScanRequest { filter, hides_pending: true, ..ScanRequest::default() };
        let (mut before, mut after) = (HashMap::new(), Vec::new());
        let mut batches = earlier.plan(&request).await?.splits;
        while let Some(splits) = batches.try_next().await? {
            before.extend(splits.into_iter().map(|split| (contents(&split), split)));
        }
        let mut batches = later.plan(&request).await?.splits;
        while let Some(splits) = batches.try_next().await? {
            after.extend(splits.into_iter().filter(|split| before.remove(&contents(split)).is_none()));
        }
        Ok(Self { before: before.into_values().collect(), after })
    }
}

/// For a range of snapshots that does not reach back to `from`.
pub fn broken_history(table: &TableName, from: Option<i64>) -> Error {
    let start = from.map_or("its first snapshot".into(), |id| format!("snapshot {id}"));
    Error::not_found(format!(
        "the history of table {table} does not lead from {start} to the end of the range: a snapshot has expired or \
         never existed, the range runs backwards, or the table was replaced or rolled back. Read the whole table again."
    ))
}
