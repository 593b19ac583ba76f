//! A write inside a transaction.

use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_query::exec::Written;
use boathouse_table::CommitToken;

use super::Transaction;
use super::pending::Pending;
use crate::dml::{Write, commit_token, write_files};
use crate::names::OpenTable;
use crate::planning::Planner;

impl Transaction {
    /// Takes no lock on the table, so it keeps no other writer waiting. Returns the number of rows.
    pub(crate) async fn write(
        self: &Arc<Self>,
        planner: &mut Planner,
        table: OpenTable,
        write: &Write<'_>,
    ) -> Result<u64> {
        let process = planner.process.clone();
        let _changing = process.wait_for(self.changing.lock()).await?;
        self.check_not_aborted()?;
        if !self.is_open() {
            return Err(Error::invalid("the statement's transaction has ended. Nothing was written."));
        }
        self.check_commits_with_the_others(&table).await?;
        let earlier = self.pending(&table.address);
        let mut pending = earlier.as_deref().cloned().unwrap_or_else(|| Pending::new(table));
        if !write.only_inserts() {
            pending.hold_files(&process).await?;
        }
        if let Some(token) = commit_token(planner, &pending.base.address) {
            check_token(&token, &pending).await?;
        }
        let is_append = write.is_append(&pending.base.table);
        let target = if is_append { pending.base.clone() } else { pending.preview().await? };
        let (Written { mut change, row_count }, files) = loop {
            planner.begin_attempt(&target);
            if is_append {
                planner.read_target_anew();
            }
            match write_files(planner, &target, write).await {
                Err(error) if write.can_run_again() && planner.retries_in_low_memory(&error) => {}
                written => break written?,
            }
        };
        // An upsert that has read its own table must not commit over a change to what it read.
        if !is_append && change.reads.is_empty() {
            change.reads = planner.reads_of(&target.table);
        }
        if change.is_empty() && earlier.is_none() {
            return Ok(row_count);
        }
        let (superseded, kept) = (pending.add(change).await?, pending.files.clone());
        self.put(planner, pending)?;
        files.hand_over(&kept.added, |_| true);
        if !superseded.is_empty() {
            kept.added.hand_over(&kept.scratch, |location| superseded.contains(location));
        }
        Ok(row_count)
    }

    async fn check_commits_with_the_others(&self, table: &OpenTable) -> Result<()> {
        let is_other = |pending: &&Arc<Pending>| {
            !pending.base.address.catalog.is_temporary && !pending.base.address.is_same_table(&table.address)
        };
        let is_other_branch = |pending: &&Arc<Pending>| Arc::ptr_eq(&pending.base.address.locks, &table.address.locks);
        if let Some(other) = self.state.lock().tables.iter().filter(is_other).find(is_other_branch) {
            return Err(Error::unsupported(format!(
                "this transaction has written {}, and cannot also write {}: it takes one branch of each table. \
                 COMMIT first. Nothing was written.",
                other.base.address, table.address
            )));
        }
        let other = self.state.lock().tables.iter().find(is_other).map(|pending| pending.base.clone());
        match other.filter(|_| !table.address.catalog.is_temporary) {
            Some(other) if !other.table.commits_with(&table.table).await? => Err(Error::unsupported(format!(
                "this transaction has written {}, and a write to {} could not commit together with that. Only the \
                 tables of one Iceberg catalog can, if it has transactions. COMMIT first. Nothing was written.",
                other.address, table.address
            ))),
            _ => Ok(()),
        }
    }
}

/// The statements of a transaction may share a number.
async fn check_token(token: &CommitToken, pending: &Pending) -> Result<()> {
    token.check_above(&*pending.base.table.writer_sequences().await?)?;
    let later = pending.change.tokens.iter().filter(|own| own.writer == token.writer && own.sequence > token.sequence);
    token.check_above(&later.map(|own| (own.writer.clone(), own.sequence)).collect())
}
