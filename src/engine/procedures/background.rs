//! `--maintain-every`: compacts the tables that this server has written, and expires their snapshots.

use std::collections::HashSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use boathouse_base::error::{ErrorKind, Result};
use boathouse_table::TableName;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::compact::{Compact, run_compaction};
use super::expire;
use crate::maintenance::ExpireRequest;
use crate::names::Address;
use crate::planning::Planner;
use crate::{Engine, Role, Session};

const MAX_SNAPSHOTS: usize = 1000;

/// By catalog and name.
#[derive(Default)]
pub(crate) struct WrittenTables(Mutex<HashSet<(String, TableName)>>);

impl WrittenTables {
    pub fn add(&self, address: &Address) {
        if !address.catalog.is_temporary {
            self.0.lock().insert((address.catalog.name.clone(), address.name.clone()));
        }
    }
}

pub(crate) async fn maintain(engine: Weak<Engine>, stopping: CancellationToken, interval: Duration) {
    let rounds = async {
        loop {
            tokio::time::sleep(interval).await;
            let Some(engine) = engine.upgrade() else { return };
            // In a task of its own, so that a panic ends one round only.
            if let Err(error) = datafusion::common::runtime::SpawnedTask::spawn(round(engine)).await {
                tracing::error!(%error, "maintenance failed");
            }
        }
    };
    stopping.run_until_cancelled(rounds).await;
}

async fn round(engine: Arc<Engine>) {
    let Some(WrittenTables(written)) = &engine.written else { return };
    let tables = written.lock().clone();
    for entry in tables {
        let (catalog, table) = &entry;
        match maintain_table(&engine, catalog, table).await {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::NotFound => drop(written.lock().remove(&entry)),
            Err(error) => {
                tracing::warn!(catalog, table = ?table.to_string(), error = ?error.to_string(), "maintenance failed")
            }
        }
    }
}

async fn maintain_table(engine: &Arc<Engine>, catalog: &str, name: &TableName) -> Result<()> {
    let address = Address::new(engine, engine.catalogs.get(catalog).await?, &name.database, &name.table);
    let mut planner = Planner::new(engine, &Session::new(Role::Writer))?;
    // A table that cannot be compacted still has its snapshots expired.
    let compacted = run_compaction(&mut planner, address.look_up().await?.existing()?, &Compact::default()).await;

    // The planner pins the snapshot that it read, which expiry would then keep.
    drop(planner);
    let table = address.look_up().await?.existing()?;
    let retention = table.table.retention()?;
    let retain_max = retention.max_count.map_or(MAX_SNAPSHOTS, |count| count.min(MAX_SNAPSHOTS));
    let retain_min = retention.min_count.clamp(1, retain_max.max(1));
    let request = ExpireRequest { retain_min: Some(retain_min), retain_max: Some(retain_max), ..Default::default() };
    expire(engine, &table, request).await?;
    compacted.map(drop)
}
