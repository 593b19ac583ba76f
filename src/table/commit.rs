//! The one retry loop for commits, also when an attempt's outcome is unknown.

use std::future::Future;
use std::time::{Duration, Instant};

use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_storage::Uncommitted;

use crate::conflict::check_still_applies;
use crate::{Change, TableRef};

/// How long a commit keeps trying while other processes win the race.
const RETRY_TIMEOUT: Duration = Duration::from_secs(120);

/// How many times an unknown outcome is checked before giving up.
const MAX_OUTCOME_CHECKS: u32 = 4;

/// The outcome of one compare-and-swap on a table.
#[derive(Debug)]
#[must_use]
pub enum Attempt {
    Committed,
    /// The table had moved on, and nothing was changed.
    Lost,
    /// The swap was sent, and no clear answer came.
    Unknown(Error),
}

/// Which state a commit tries first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// The change's own base: for a staged table, or one that nobody in this process has written since.
    Base,
    /// The latest, which saves an attempt that would probably be lost.
    Latest,
}

/// A change that is written, and the state that it was made against.
#[derive(Clone, Copy)]
pub struct Proposed<'a> {
    pub base: &'a TableRef,
    pub change: &'a Change,
    pub files: &'a Uncommitted,
}

/// A change that has been checked against the state `current`.
pub struct Rebased<'a> {
    pub current: TableRef,
    pub base: &'a TableRef,
    pub change: &'a Change,
}

/// Commits the changes of some tables together, exactly once. Files are deleted only if that is known to have failed.
pub async fn commit(changes: &[Proposed<'_>], start: Start) -> Result<()> {
    let Some((&Proposed { base, change, .. }, others)) = changes.split_first() else { return Ok(()) };
    changes.iter().for_each(|each| each.files.put_in_doubt());
    // They land together, so the first table's history tells the outcome of all.
    let attempt = |current: TableRef| async move {
        if others.is_empty() {
            return current.try_commit(base, change).await;
        }
        let mut all = vec![Rebased { current: current.clone(), base, change }];
        for &Proposed { base, change, .. } in others {
            let current = refresh(base).await?;
            check_still_applies(base, &current, change).await?;
            all.push(Rebased { current, base, change });
        }
        current.try_commit_all(&all).await
    };
    let outcome = async {
        let mut first = base.clone();
        if start == Start::Latest {
            first = refresh(base).await?;
            check_still_applies(base, &first, change).await?;
        }
        retry(base, first, Some(change), attempt).await
    };
    let outcome = outcome.await;
    for Proposed { files, .. } in changes {
        match &outcome {
            Err(error) if error.kind() != ErrorKind::CommitUnknown => files.discard().await,
            _ => files.keep(),
        }
    }
    outcome
}

/// The latest state of the same table: not of another one that has taken its name.
pub async fn refresh(base: &TableRef) -> Result<TableRef> {
    match base.reload().await {
        Ok(latest) if latest.identity() == base.identity() => Ok(latest),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Err(replaced(base)),
    }
}

/// Applies a change to metadata alone, such as an ALTER or a tag. `attempt` works it out afresh for each state.
pub async fn update<Fut>(base: &TableRef, attempt: impl FnMut(TableRef) -> Fut) -> Result<()>
where
    Fut: Future<Output = Result<Attempt>>,
{
    retry(base, base.clone(), None, attempt).await
}

/// Makes attempts, first on `current`, until one is committed. Only a `change` can be looked for in the history.
async fn retry<Fut>(
    base: &TableRef,
    mut current: TableRef,
    change: Option<&Change>,
    mut attempt: impl FnMut(TableRef) -> Fut,
) -> Result<()>
where
    Fut: Future<Output = Result<Attempt>>,
{
    let mut backoff = Backoff::default();
    // Set while an earlier attempt may have landed, or may still land.
    let mut doubt: Option<Error> = None;
    let mut rounds_in_doubt = 0;
    loop {
        match attempt(current.clone()).await {
            Ok(Attempt::Committed) => return Ok(()),
            Ok(Attempt::Unknown(cause)) => doubt = Some(cause),
            Err(error) if doubt.is_none() => return Err(error),
            Ok(Attempt::Lost) | Err(_) => {}
        }
        let in_time = backoff.wait().await;

        let Some(change) = change else {
            current = match doubt {
                Some(cause) => return Err(may_have_committed(base, &cause)),
                None if in_time => refresh(base).await?,
                None => return Err(too_busy(base)),
            };
            continue;
        };
        // A storage client that retries can lose the race against its own first try, so search the history anyway.
        let latest = match look_for(base, change).await {
            Ok(Found::Landed) => return Ok(()),
            Ok(Found::NotIn(latest)) => latest.filter(|latest| latest.identity() == base.identity()),
            Err(cause) => return Err(may_have_committed(base, &doubt.unwrap_or(cause))),
        };
        if latest.as_ref().is_some_and(|latest| latest.snapshot_id() != current.snapshot_id()) {
            // Every earlier attempt expected a state that is now gone, so none of them can still land.
            doubt = None;
        }
        if let Some(cause) = &doubt {
            rounds_in_doubt += 1;
            if rounds_in_doubt >= MAX_OUTCOME_CHECKS || !in_time {
                return Err(may_have_committed(base, cause));
            }
            // Trying again on the same state is safe: at most one of the two swaps can win.
            if latest.is_none() {
                continue;
            }
        }
        match latest {
            Some(latest) => {
                if let Err(conflict) = check_still_applies(base, &latest, change).await {
                    return Err(doubt.map_or(conflict, |cause| may_have_committed(base, &cause)));
                }
                current = latest;
            }
            // The replacement lost to a commit to the table that it replaces. Each attempt looks at that table afresh.
            None if base.is_staged() => {}
            None => return Err(replaced(base)),
        }
        if !in_time {
            return Err(too_busy(base));
        }
    }
}

enum Found {
    Landed,
    /// The latest state, if the table exists.
    NotIn(Option<TableRef>),
}

async fn look_for(base: &TableRef, change: &Change) -> Result<Found> {
    let look = || async {
        let latest = match base.reload().await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Found::NotIn(None)),
            other => other?,
        };
        // An empty change only creates a staged table, so the table's identity is the proof.
        let landed = latest.identity() == base.identity()
            && (change.is_empty() || latest.has_commit(change.id, base.snapshot_id()).await?);
        Ok(if landed { Found::Landed } else { Found::NotIn(Some(latest)) })
    };
    for tries in 1..MAX_OUTCOME_CHECKS {
        if let Ok(found) = look().await {
            return Ok(found);
        }
        tokio::time::sleep(Duration::from_millis(20) * tries * tries).await;
    }
    look().await
}

fn replaced(table: &TableRef) -> Error {
    Error::conflict(format!("table {} was dropped or replaced meanwhile. Nothing was written.", table.name()))
}

fn too_busy(table: &TableRef) -> Error {
    Error::conflict(format!("other writers kept committing to {} first. Nothing was written.", table.name()))
}

fn may_have_committed(table: &TableRef, cause: &Error) -> Error {
    let message = format!(
        "the change to {} may have committed: {cause}. Look at the table before running the statement again.",
        table.name()
    );
    Error::new(ErrorKind::CommitUnknown, message)
}

/// Exponential backoff with jitter, so that racing processes drift apart.
pub struct Backoff {
    started: Instant,
    ceiling_ms: u64,
}

impl Default for Backoff {
    fn default() -> Self {
        Self { started: Instant::now(), ceiling_ms: 0 }
    }
}

impl Backoff {
    /// The first call does not wait. False once it is time to give up.
    pub async fn wait(&mut self) -> bool {
        if self.ceiling_ms > 0 {
            tokio::time::sleep(Duration::from_millis(rand::random_range(0..=self.ceiling_ms))).await;
        }
        self.ceiling_ms = (self.ceiling_ms * 2).clamp(4, 250);
        self.started.elapsed() < RETRY_TIMEOUT
    }
}
