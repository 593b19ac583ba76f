//! COMMIT, and what DDL does to a transaction.

use std::collections::HashMap;
use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_query::exec::{SinkInput, Writing, live_rows};
use boathouse_storage::Uncommitted;
use boathouse_table::{self as table, Change, Operation, Proposed, Split, Start};
use futures::future::OptionFuture;
use futures::{StreamExt, TryStreamExt, stream};

use super::Transaction;
use super::pending::Pending;
use crate::dml::spool::plan_of;
use crate::dml::{discard_on_error, write_rows};
use crate::names::Address;
use crate::planning::Planner;
use crate::procedures::compact::compact_pending;
use crate::process::ProcessState;
use crate::query::table_rows_schema;

impl Transaction {
    /// Whatever the outcome, no write is pending afterwards.
    pub(crate) async fn commit(&self, planner: &Planner) -> Result<()> {
        let changing = planner.process.wait_for(self.changing.lock()).await;
        if changing.is_err() {
            self.abort("its COMMIT was cancelled").await;
        }
        let _changing = changing?;
        let (tables, aborted) = (self.take_tables(), self.state.lock().aborted.take());
        let (temporary, mut permanent): (Vec<_>, Vec<_>) =
            tables.into_iter().partition(|pending| pending.base.address.catalog.is_temporary);
        let commit_all = async {
            aborted.map_or(Ok(()), Err)?;
            commit_together(planner, &mut permanent).await?;
            for pending in &temporary {
                let committed = commit_together(planner, &mut [pending.clone()]).await;
                committed.map_err(|error| error.context("all but temporary tables have committed"))?;
            }
            Ok(())
        };
        let outcome = commit_all.await;
        Pending::release_all(permanent).await;
        Pending::release_all(temporary).await;
        outcome
    }
}

/// DDL commits at once. If it is about one table, that is `table`.
pub(crate) async fn before_ddl(planner: &Planner, table: Option<&Address>) -> Result<()> {
    let Some(transaction) = planner.process.transaction() else { return Ok(()) };
    let _changing = planner.process.wait_for(transaction.changing.lock()).await?;
    let Some(temporary) = table.filter(|address| address.catalog.is_temporary) else {
        let written = transaction.state.lock().tables.first().map(|pending| pending.base.address.clone());
        return written.map_or(Ok(()), |written| {
            Err(Error::invalid(format!(
                "DDL, procedures and ingests that create a table commit at once, and this transaction has pending \
                 writes to {written}. COMMIT or ROLLBACK first."
            )))
        });
    };
    // What was written to a temporary table would not fit it afterwards, so that commits at once too.
    let Some(pending) = transaction.pending(temporary) else { return Ok(()) };
    transaction.state.lock().tables.retain(|other| !Arc::ptr_eq(other, &pending));
    if transaction.state.lock().tables.is_empty() {
        transaction.take_tables();
    }
    commit_together(planner, &mut [pending]).await?;
    planner.process.enter(ProcessState::Running);
    Ok(())
}

async fn commit_together(planner: &Planner, tables: &mut [Arc<Pending>]) -> Result<()> {
    // Every transaction takes its locks in one order.
    tables.sort_by_key(|pending| Arc::as_ptr(&pending.base.address.locks));
    let mut locks = Vec::new();
    for pending in tables.iter_mut() {
        locks.push(pending.base.address.locks.write_lock(&planner.process).await?);
        renumber_upserts(planner, pending).await?;
    }
    let changed = || tables.iter().filter(|pending| !pending.change.is_empty());
    let mut changes = Vec::new();
    for Pending { base, change, files, .. } in changed().map(Arc::as_ref) {
        changes.push(Proposed { base: &base.table, change, files: &files.added });
    }
    let catalog = tables.first().filter(|_| changes.len() > 1).map(|first| &first.base.address.catalog);
    let _no_reader = planner.process.wait_for(OptionFuture::from(catalog.map(|it| it.joint_commits.write()))).await?;
    if let Err(error) = planner.engine.run_to_completion(&planner.process, table::commit(&changes, Start::Latest)).await
    {
        for pending in tables.iter() {
            pending.base.check_ref_not_dropped(&error).await?;
        }
        return Err(error);
    }
    for pending in changed() {
        planner.engine.background.note_commit(&pending.base, &pending.change);
        compact_pending(planner, &pending.base).await;
    }
    Ok(())
}

/// Upserts that have read nothing conflict with nothing, but their files hold sequence numbers, which must be above
/// those of the commits that came meanwhile. So they are written again.
async fn renumber_upserts(planner: &Planner, pending: &mut Arc<Pending>) -> Result<()> {
    let Pending { base, change, files, .. } = pending.as_ref();
    let definition = base.table.definition();
    let can_replay = base.table.merge_tree().is_some_and(|tree| tree.can_replay_inserts());
    if !can_replay || change.operation != Operation::Append || !change.reads.is_empty() {
        return Ok(());
    }
    let latest = base.refreshed().await?;
    if latest.table.snapshot_id() == base.table.snapshot_id() || latest.table.definition() != definition {
        return Ok(());
    }
    let mut buckets = HashMap::<_, Vec<_>>::new();
    change.added.iter().for_each(|file| buckets.entry(&file.group).or_default().push(file.clone()));
    let splits: Vec<_> = match change.changelog.is_empty() {
        true => buckets.into_values().map(|files| Split::merged(files, Default::default())).collect(),
        false => change.changelog.iter().cloned().map(Split::File).collect(),
    };
    let (table, context) = (base.table.clone(), planner.task_context());
    let read = move |split: Split| {
        let (table, context) = (table.clone(), context.clone());
        async move { live_rows(&table, &split, &context).await }
    };
    let own_columns = Vec::from_iter(0..definition.fields.len());
    let rows = stream::iter(splits).then(read).try_flatten().map(move |rows| Ok(rows?.project(&own_columns)?));
    let (rows, size_bytes) = (
        plan_of(table_rows_schema(definition), rows.boxed())?,
        change.added.iter().map(|file| file.size_bytes as usize).sum(),
    );
    let new_files = Arc::new(Uncommitted::new(base.table.storage().clone()));
    let writing = Writing::new(&latest.table, Operation::Append, SinkInput::Rows);
    let written =
        discard_on_error(write_rows(planner, &writing, rows, Some(size_bytes), &new_files).await, &new_files).await?;
    files.added.hand_over(&files.scratch, |_| true);
    new_files.hand_over(&files.added, |_| true);
    let change = Change { tokens: change.tokens.clone(), ..written.change };
    let pending = Arc::make_mut(pending);
    (pending.base, pending.change) = (latest, change);
    Ok(())
}
