//! `--maintain-every`: compacts the tables that this server has written, and expires their snapshots.

use std::collections::HashSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use boathouse_base::error::{ErrorKind, Result};
use boathouse_base::status::loggable;
use parking_lot::Mutex;

use super::{TableKey, open, run_steps};
use crate::maintenance::ExpireRequest;
use crate::planning::Planner;
use crate::procedures::compact::{Compact, run_compaction};
use crate::procedures::expire;
use crate::{Engine, Process};

#[derive(Default)]
pub struct WrittenTables(Mutex<HashSet<TableKey>>);

impl WrittenTables {
    pub fn add(&self, table: TableKey) {
        self.0.lock().insert(table);
    }
}

pub async fn run(engine: Weak<Engine>, interval: Duration) {
    loop {
        tokio::time::sleep(interval).await;
        let Some(engine) = engine.upgrade() else { return };
        round(engine).await;
    }
}

async fn round(engine: Arc<Engine>) {
    let Some(WrittenTables(written)) = &engine.background.written else { return };
    let tables = written.lock().clone();
    for key in tables {
        let ((catalog, table, _), process) = (&key, engine.start_unlisted());
        process.show_as(format!("maintain {catalog}.{table}"));
        process.list();
        match run_steps(&process, Box::pin(maintain_table(engine.clone(), process.clone(), key.clone()))).await {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::NotFound => drop(written.lock().remove(&key)),
            Err(error) => {
                tracing::warn!(catalog, table = ?table.to_string(), error = loggable(&error), "maintenance failed")
            }
        }
    }
}

async fn maintain_table(engine: Arc<Engine>, process: Arc<Process>, key: TableKey) -> Result<()> {
    // A table that cannot be compacted still has its snapshots expired. This pins the snapshot that it reads, so it ends first.
    let compacted = {
        let (mut planner, table) = (Planner::new(&engine, &process)?, open(&engine, &key).await?);
        let locks = table.address.locks.clone();
        match locks.compaction_lock().await {
            Some(_no_transaction) if !table.table.can_fast_forward() => {
                run_compaction(&mut planner, table, &Compact::default()).await.map(drop)
            }
            _ => Ok(()),
        }
    };
    expire(&Planner::new(&engine, &process)?, &open(&engine, &key).await?, ExpireRequest::default()).await?;
    compacted
}
