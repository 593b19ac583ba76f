//! What a server does, unasked, for the tables that it writes.

mod auto_compact;
mod scheduled;

use std::sync::Arc;

use boathouse_base::error::Result;
use boathouse_base::threads;
use boathouse_table::{Change, Operation, TableName};

use self::auto_compact::TouchedTables;
use self::scheduled::WrittenTables;
use crate::names::{Address, OpenTable};
use crate::refs::RefName;
use crate::{Engine, EngineConfig, Process, ResultFuture};

/// A table by its catalog's name and its own, so that no entry keeps a dropped catalog open, and then its branch.
type TableKey = (String, TableName, Option<RefName>);

/// The tables that await `--auto-compact` and `--maintain-every`. Each is `None` if its flag is off.
pub(crate) struct Background {
    touched: Option<TouchedTables>,
    written: Option<WrittenTables>,
}

impl Background {
    pub fn new(config: &EngineConfig) -> Self {
        Self {
            touched: config.auto_compact_after.map(|_| Default::default()),
            written: config.maintain_every.map(|_| Default::default()),
        }
    }

    pub fn start(engine: &Arc<Engine>, config: &EngineConfig) {
        if let Some(pause) = config.auto_compact_after {
            tokio::spawn(
                engine.stopping.clone().run_until_cancelled_owned(auto_compact::run(Arc::downgrade(engine), pause)),
            );
        }
        if let Some(interval) = config.maintain_every {
            tokio::spawn(
                engine.stopping.clone().run_until_cancelled_owned(scheduled::run(Arc::downgrade(engine), interval)),
            );
        }
    }

    pub fn note_commit(&self, OpenTable { address, table, .. }: &OpenTable, change: &Change) {
        if address.catalog.is_temporary {
            return;
        }
        let key = |branch| (address.catalog.name.clone(), address.name.clone(), branch);
        self.written.iter().for_each(|written| written.add(key(None)));
        if change.operation != Operation::Compact && !auto_compact::is_write_only(table) {
            self.touched.iter().for_each(|touched| touched.add(key(address.reference.clone()), change));
        }
    }
}

async fn open(engine: &Engine, (catalog, name, branch): &TableKey) -> Result<OpenTable> {
    let address = Address::new(engine, engine.catalogs.get(catalog).await?, &name.database, &name.table);
    address.at(branch.clone()).look_up().await?.existing()
}

/// Stops `steps` if the caller is dropped, as it is at a shutdown.
async fn run_steps<T: Send + 'static>(process: &Process, steps: ResultFuture<'static, T>) -> Result<T> {
    let _stop = process.interrupt().raise_on_drop();
    threads::run_statement(process.interrupt(), steps).await
}
