//! Compacts, a tier at a time, the partitions that this server's commits have touched.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_base::status::loggable;
use boathouse_query::exec::Demand;
use boathouse_table::{Change, PartitionSet, TableRef};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{TableKey, open, run_steps};
use crate::dml::commit;
use crate::maintenance::{Compaction, choose_tiers};
use crate::planning::Planner;
use crate::procedures::compact::write_compaction;
use crate::{Engine, Process};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(60);
/// Checks of a table start this many times their own length apart, since one with very many files is slow to check.
const LOOK_FACTOR: u32 = 10;
/// About how much larger rows are in memory than in their files.
const EXPANSION: usize = 8;

#[derive(Default)]
pub struct TouchedTables {
    tables: Mutex<HashMap<TableKey, Touched>>,
    wake: Arc<Notify>,
}

#[derive(Default)]
struct Touched {
    partitions: PartitionSet,
    not_before: Option<Instant>,
    /// A writer has undone the last compaction, so this server's writers wait for the next.
    is_contested: bool,
}

enum Progress {
    /// There may be more to do.
    Again,
    Done,
}

pub fn is_write_only(table: &TableRef) -> bool {
    table.definition().properties.get("write-only").is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
}

impl TouchedTables {
    pub fn add(&self, table: TableKey, change: &Change) {
        let mut tables = self.tables.lock();
        let touched = tables.entry(table).or_default();
        let files = change.added.iter().chain(change.deleted.iter().map(|(file, _)| file));
        files.for_each(|file| touched.partitions.insert(&file.group));
        self.wake.notify_one();
    }

    fn take_due(&self) -> Vec<(TableKey, Touched)> {
        let (mut tables, now) = (self.tables.lock(), Instant::now());
        let due = tables.extract_if(|_, touched| touched.not_before.is_none_or(|time| time <= now));
        let due = due.filter(|(_, touched)| !touched.partitions.is_empty()).collect();
        if !tables.is_empty() {
            self.wake.notify_one();
        }
        due
    }

    fn put_back(&self, table: TableKey, mut left: Touched) {
        let mut tables = self.tables.lock();
        tables.get(&table).into_iter().for_each(|newer| left.partitions.extend(&newer.partitions));
        tables.insert(table, left);
        self.wake.notify_one();
    }
}

/// The `pause` lets a burst of commits be merged at once.
pub async fn run(engine: Weak<Engine>, pause: Duration) {
    let Some(wake) = engine.upgrade().and_then(|engine| Some(engine.background.touched.as_ref()?.wake.clone())) else {
        return;
    };
    loop {
        wake.notified().await;
        tokio::time::sleep(pause).await;
        let Some(engine) = engine.upgrade() else { return };
        let Some(tables) = &engine.background.touched else { return };
        for (key, touched) in tables.take_due() {
            let left = visit(&engine, &key, touched).await;
            tables.put_back(key, left);
        }
    }
}

/// Returns what is left to do for the table.
async fn visit(engine: &Arc<Engine>, key: &TableKey, touched: Touched) -> Touched {
    let (process, started) = (engine.start_unlisted(), Instant::now());
    let steps = compact(engine.clone(), process.clone(), key.clone(), touched.partitions.clone(), touched.is_contested);
    match run_steps(&process, Box::pin(steps)).await {
        Ok(Progress::Again) => Touched { is_contested: false, ..touched },
        Ok(Progress::Done) => {
            Touched { not_before: Some(started + LOOK_FACTOR * started.elapsed()), ..Touched::default() }
        }
        Err(error) if error.kind() == ErrorKind::Conflict => Touched { is_contested: true, ..touched },
        Err(error) => {
            if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Cancelled) {
                let (catalog, table) = (&key.0, key.1.to_string());
                tracing::warn!(catalog, ?table, error = loggable(&error), "background compaction failed");
            }
            Touched { not_before: Some(Instant::now() + PAUSE_AFTER_FAILURE), ..Touched::default() }
        }
    }
}

async fn compact(
    engine: Arc<Engine>,
    process: Arc<Process>,
    key: TableKey,
    partitions: PartitionSet,
    is_contested: bool,
) -> Result<Progress> {
    let mut table = open(&engine, &key).await?;
    let mut chosen = if is_write_only(&table.table) { None } else { choose_tiers(&table.table, &partitions).await? };
    let locks = table.address.locks.clone();
    if chosen.is_none() {
        return Ok(Progress::Done);
    } else if locks.compaction_lock().await.is_none() {
        return Ok(Progress::Again);
    }
    process.show_as(format!("compact {}", table.address));
    process.list();
    // Nobody knows that it is writing, so even a forced orphan removal must wait for it.
    let _history = locks.history_lock(&process).await?;
    // Its snapshot would make the branches diverge. This server creates none while the lock is held.
    if table.refreshed().await?.table.can_fast_forward() {
        return Ok(Progress::Done);
    }
    let mut held = None;
    if is_contested {
        let Some(no_transaction) = locks.compaction_lock().await else { return Err(held_off()) };
        held = Some((no_transaction, locks.write_lock(&process).await?));
        table = table.refreshed().await?;
        chosen = choose_tiers(&table.table, &partitions).await?;
    }
    let Some((request, size_bytes)) = chosen else { return Ok(Progress::Done) };
    let (planner, bytes) = (Planner::new(&engine, &process)?, (size_bytes as usize).saturating_mul(EXPANSION));
    let demand = Demand { passing_bytes: bytes, held_bytes: 0, output_bytes: bytes };
    let (Compaction { change, .. }, files) = write_compaction(&planner, &table, request, demand).await?;
    let (no_transaction, write_lock) = match held {
        Some((no_transaction, write_lock)) => (Some(no_transaction), Some(write_lock)),
        None => (locks.compaction_lock().await, None),
    };
    let _no_transaction = no_transaction.ok_or_else(held_off)?;
    let progress = if change.is_empty() { Progress::Done } else { Progress::Again };
    commit(&planner, &table, change, files, write_lock).await.map(|()| progress)
}

fn held_off() -> Error {
    Error::conflict("a transaction depends on the table's files")
}
