//! Takes the old versions of updated and deleted rows out of their files.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_storage::Uncommitted;
use boathouse_table::{Change, Read, RowChanges, Split, TableRef};
use datafusion::execution::TaskContext;
use futures::TryStreamExt;
use roaring::RoaringTreemap;

use super::{Rewrite, rewrite};
use crate::exec::scan::live_row_count;

/// `positions` are by `Split::id`, of splits that `reads` chose.
pub(super) async fn remove_targets(
    table: &TableRef,
    mut positions: BTreeMap<i64, RoaringTreemap>,
    reads: &[Read],
    change: &mut Change,
    context: Arc<TaskContext>,
    files: &Arc<Uncommitted>,
) -> Result<()> {
    if positions.is_empty() {
        return Ok(());
    }
    let (mut found, mut to_rewrite) = (HashMap::new(), Vec::new());
    for read in reads {
        let mut batches = read.splits.read_all(table);
        while let Some(splits) = batches.try_next().await? {
            let mut emptied = Vec::new();
            for split in splits {
                let id = split.id();
                let Some(positions) = positions.remove(&id) else {
                    // An id has 64 bits, so this may never be seen. It would delete the wrong rows.
                    if found.get(&id).is_some_and(|other| *other != split.fingerprint()) {
                        return Err(Error::internal(format!("two files of {} have the same id", table.name())));
                    }
                    continue;
                };
                found.insert(id, split.fingerprint());
                match (&split, table.row_changes(change.operation)) {
                    (Split::File(_), _) if live_row_count(&split) == Some(positions.len()) => emptied.push(split),
                    // A streaming reader takes a new file whole, whatever is deleted from it.
                    (Split::File(file), RowChanges::Positions) if !table.is_pending_insert(id) => {
                        change.deleted.push((file.clone(), positions))
                    }
                    _ => to_rewrite.push((split, positions)),
                }
            }
            change.removed.extend(table, emptied).await?;
        }
    }
    if !positions.is_empty() {
        return Err(Error::internal("a changed row lies in no file that was read"));
    }
    if !to_rewrite.is_empty() {
        let job = Rewrite { operation: change.operation, splits: to_rewrite, order_by: Vec::new(), layout: None };
        let rewritten = rewrite(table, job, context, files).await?.change;
        change.added.splice(0..0, rewritten.added);
        change.removed.append(rewritten.removed);
    }
    Ok(())
}
