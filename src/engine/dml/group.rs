//! Group commit: the small writes that wait for one table share a file and a snapshot.
//!
//! They queue their rows. The first starts a committer, which takes all that is queued each time that it gets the table's
//! write lock, and ends when nothing is. It works for none of them in particular, so each can be cancelled alone.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_base::threads;
use boathouse_query::exec::{SinkInput, Writing, Written};
use boathouse_storage::Uncommitted;
use boathouse_table::{Change, CommitToken, Operation, Start, WriterSequences};
use datafusion::catalog::memory::MemorySourceConfig;
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::small::SmallRows;
use super::{Attempts, commit_locked, commit_token, discard_on_error, write_rows};
use crate::locks::{LockGuard, TableLocks};
use crate::names::{Address, OpenTable};
use crate::planning::Planner;
use crate::process::ProcessState;
use crate::query::{conform, table_rows_schema};
use crate::{Process, ResultFuture};

/// A group takes up to this many times the largest small write.
const MAX_GROUP_FACTOR: usize = 16;

#[derive(Default)]
pub(crate) struct WriteQueue(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    members: VecDeque<Member>,
    /// The state that the latest member wrote for. Present while a committer runs.
    table: Option<OpenTable>,
}

struct Member {
    table: OpenTable,
    rows: SmallRows,
    token: Option<CommitToken>,
    process: Weak<Process>,
    reply: oneshot::Sender<Result<GroupOutcome>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum GroupOutcome {
    Committed,
    /// Nothing was written. Run alone, the statement finds out whether the cause was its own.
    LeftOut,
}

impl WriteQueue {
    /// If groups are being committed: a state that a write may be converted for, which spares it a look at the catalog.
    pub fn busy_table(&self, address: &Address) -> Option<OpenTable> {
        let OpenTable { address: known, table, .. } = self.0.lock().table.clone()?;
        let is_same = Arc::ptr_eq(&known.catalog, &address.catalog)
            && known.name == address.name
            && known.reference == address.reference;
        Some(OpenTable::unpinned(known, table.last_seen().filter(|_| is_same)?))
    }

    /// If there are none, the committer ends, and the next write starts another.
    fn has_members(&self) -> bool {
        let mut queue = self.0.lock();
        if queue.members.is_empty() {
            queue.table = None;
        }
        queue.table.is_some()
    }

    /// A snapshot goes to one branch, which is the first member's.
    fn take_group(&self, max_bytes: usize) -> Vec<Member> {
        let (members, mut size_bytes) = (&mut self.0.lock().members, 0);
        let branch = members.front().and_then(|first| first.table.address.reference.clone());
        let joins = |member: &mut Member| {
            let joins = size_bytes < max_bytes && member.table.address.reference == branch;
            size_bytes += if joins { member.rows.size_bytes } else { 0 };
            joins
        };
        let mut waiting = Vec::from(std::mem::take(members));
        let group = waiting.extract_if(.., joins).collect();
        *members = waiting.into();
        group
    }
}

/// Returns once `rows`, which are for `table`, are in a snapshot or are known not to be.
pub(super) async fn commit_in_group(planner: &Planner, table: &OpenTable, rows: SmallRows) -> Result<GroupOutcome> {
    let (process, locks, (reply, replied)) = (&planner.process, &table.address.locks, oneshot::channel());
    let token = commit_token(planner, &table.address);
    process.enter(ProcessState::Waiting);
    let is_first = {
        let mut queue = locks.queue.0.lock();
        queue.members.retain(|member| !member.reply.is_closed());
        queue.members.push_back(Member { table: table.clone(), rows, token, process: Arc::downgrade(process), reply });
        queue.table.replace(table.clone()).is_none()
    };
    if is_first {
        let (engine, own) = (planner.engine.clone(), planner.engine.start_unlisted());
        let (interrupt, committer) = (own.interrupt().clone(), Committer(Some(locks.clone())));
        let steps: ResultFuture<'static, _> =
            Box::pin(async move { committer.commit_groups(Planner::new(&engine, &own)?).await });
        tokio::spawn(async move { threads::run_statement(&interrupt, steps).await });
    }
    let outcome = replied.await.unwrap_or_else(|_| match process.state() {
        ProcessState::Committing => {
            Err(Error::new(ErrorKind::CommitUnknown, "the write may have committed: its group failed"))
        }
        _ => Err(Error::after_panic()),
    });
    if !matches!(outcome, Ok(GroupOutcome::Committed)) {
        process.enter(ProcessState::Running);
    }
    outcome
}

/// If it fails, the members that it leaves behind are told, and the next write starts another.
struct Committer(Option<Arc<TableLocks>>);

impl Committer {
    async fn commit_groups(mut self, planner: Planner) -> Result<()> {
        let max_bytes = MAX_GROUP_FACTOR * SmallRows::max_bytes(&planner.engine);
        while let Some(locks) = self.0.clone().filter(|locks| locks.queue.has_members()) {
            let lock = locks.write_lock(&planner.process).await;
            let mut group = locks.queue.take_group(max_bytes);
            let outcome = async { commit_group(&planner, &mut group, lock?).await }.await;
            group.into_iter().for_each(|member| _ = member.reply.send(outcome.clone()));
        }
        self.0 = None;
        Ok(())
    }
}

impl Drop for Committer {
    fn drop(&mut self) {
        self.0.iter().for_each(|locks| *locks.queue.0.lock() = Queue::default());
    }
}

/// Gives the outcome of those that are still in `group` afterwards.
async fn commit_group(planner: &Planner, group: &mut Vec<Member>, lock: LockGuard) -> Result<GroupOutcome> {
    let Some(last) = group.last() else { return Ok(GroupOutcome::LeftOut) };
    let (mut table, mut attempts) = (last.table.last_seen().await?, Attempts::new());
    for process in group.iter().filter_map(|member| member.process.upgrade()) {
        process.enter(ProcessState::Running);
    }
    while !group.is_empty() {
        match attempt(planner, &table, group, &lock).await {
            Ok(true) => return Ok(GroupOutcome::Committed),
            Ok(false) => {}
            Err(error) if matches!(error.kind(), ErrorKind::CommitUnknown | ErrorKind::Unavailable) => {
                return Err(error);
            }
            Err(error) if attempts.retries(&error).await => match table.refreshed().await {
                Ok(latest) => table = latest,
                Err(_) => break,
            },
            Err(_) => break,
        }
    }
    Ok(GroupOutcome::LeftOut)
}

/// False if a member has been cancelled, so that the file must be written again without it.
async fn attempt(planner: &Planner, table: &OpenTable, group: &mut Vec<Member>, lock: &LockGuard) -> Result<bool> {
    leave_out_misfits(table, group).await?;
    if group.is_empty() {
        return Ok(false);
    }
    let schema = table_rows_schema(table.table.definition());
    let batches = group.iter().flat_map(|member| &member.rows.batches).map(|batch| conform(batch, &schema));
    let rows: RecordBatch = concat_batches(&schema, &batches.collect::<Result<Vec<_>>>()?)?;
    let rows = MemorySourceConfig::try_new_exec(&[vec![rows]], schema, None)?;
    let size_bytes = group.iter().map(|member| member.rows.size_bytes).sum();

    let files = Arc::new(Uncommitted::new(table.table.storage().clone()));
    let writing = Writing::new(&table.table, Operation::Append, SinkInput::Rows);
    let Written { change, .. } = tokio::select! {
        written = write_rows(planner, &writing, rows, Some(size_bytes), &files) => discard_on_error(written, &files).await?,
        _ = join_all(group.iter_mut().map(|member| member.reply.closed())) => return Ok(false),
    };
    let count = group.len();
    for member in std::mem::take(group) {
        match member.process.upgrade().map(|process| process.begin_commit()) {
            Some(Ok(())) if !member.reply.is_closed() => group.push(member),
            Some(Err(cause)) => _ = member.reply.send(Err(cause)),
            _ => {}
        }
    }
    if group.len() < count {
        files.discard().await;
        return Ok(false);
    }
    let tokens = group.iter().filter_map(|member| member.token.clone()).collect();
    let change = Change { tokens, needs_same_definition: true, ..change };
    commit_locked(planner, table, Start::Base, change, files, lock.clone()).await.map(|()| true)
}

/// Sends off to run alone the members that do not fit `table`. They get no error here, since it may be out of date.
async fn leave_out_misfits(table: &OpenTable, group: &mut Vec<Member>) -> Result<()> {
    let (table, has_tokens) = (&table.table, group.iter().any(|member| member.token.is_some()));
    let committed = if has_tokens { table.writer_sequences().await? } else { Arc::default() };
    let mut grouped = WriterSequences::new();
    let is_misfit = |member: &mut Member| {
        let own = &member.table.table;
        if member.reply.is_closed() || own.identity() != table.identity() || own.definition() != table.definition() {
            return true;
        }
        member.token.as_ref().is_some_and(|token| {
            let is_stale = token.check_above(&committed).and(token.check_above(&grouped)).is_err();
            grouped.extend((!is_stale).then(|| (token.writer.clone(), token.sequence)));
            is_stale
        })
    };
    group.extract_if(.., is_misfit).for_each(|member| _ = member.reply.send(Ok(GroupOutcome::LeftOut)));
    Ok(())
}
