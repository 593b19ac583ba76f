//! Plans the queries of one execution of one statement, and holds the tables that they have opened.

pub mod constants;
mod execution;
pub mod opaque;
pub mod runnable;
mod tables;
pub mod time_travel;
pub mod views;

use std::sync::Arc;

use arrow::array::RecordBatch;
use boathouse_base::error::Result;
use boathouse_base::schema::Field;
use boathouse_base::settings::Settings;
use boathouse_base::threads;
use boathouse_query::binder::{Parameters, PlannedQuery, QueryPlanner, table_references};
use boathouse_query::exec::TableSource;
use boathouse_query::plan::Lowered;
use boathouse_table::{Read, TableRef};
use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use datafusion::execution::SessionState;

use self::runnable::Runnable;
use self::views::NameContext;
use crate::cluster::SharedTable;
use crate::names::{Address, OpenTable};
use crate::{Engine, Prepared, Process, Session};

pub(super) struct Planner {
    pub engine: Arc<Engine>,
    pub process: Arc<Process>,
    pub session: Arc<Session>,
    pub settings: Settings,
    pub state: Arc<SessionState>,
    now: chrono::DateTime<chrono::Utc>,
    /// `None` if there are none, or the statement is only described.
    pub parameters: Option<RecordBatch>,
    pub last_plan: Option<Arc<Runnable>>,
    /// It has run out of memory, and next waits until it has the limit to itself.
    runs_alone: bool,
    /// It has run out of memory on workers, in every way that they have.
    runs_locally: bool,
    names_row_lineage: bool,
    /// The table being written, which [`TARGET_TABLE`] stands for.
    pub target: Option<OpenTable>,
    /// One state for each table, however often the statement names it.
    opened: Vec<OpenTable>,
    /// Earlier states that must not expire while it runs.
    pinned: Vec<OpenTable>,
    /// The views of the query being planned, each bound once.
    views: Vec<(Address, Arc<boathouse_query::binder::BoundView>)>,
    scans: Vec<Scan>,
}

struct Scan {
    table: OpenTable,
    source: Arc<TableSource>,
    provider: Arc<dyn TableProvider>,
}

impl Planner {
    pub fn new(engine: &Arc<Engine>, process: &Arc<Process>) -> Result<Self> {
        let settings = process.session.settings();
        Ok(Self {
            engine: engine.clone(),
            process: process.clone(),
            session: process.session.clone(),
            state: engine.resources.state(&settings)?,
            now: chrono::Utc::now(),
            settings,
            parameters: None,
            last_plan: None,
            runs_alone: false,
            runs_locally: false,
            names_row_lineage: false,
            target: None,
            opened: Vec::new(),
            pinned: Vec::new(),
            views: Vec::new(),
            scans: Vec::new(),
        })
    }

    pub fn for_statement(engine: &Arc<Engine>, process: &Arc<Process>, statement: &Prepared) -> Result<Self> {
        process
            .session
            .grants
            .require_somewhere(statement.role(), &statement.label().replace('_', " ").to_uppercase())?;
        Ok(Self { names_row_lineage: statement.names_row_lineage, ..Self::new(engine, process)? })
    }

    /// For the same statement, with no table open.
    pub fn fresh(&self) -> Self {
        Self {
            engine: self.engine.clone(),
            process: self.process.clone(),
            session: self.session.clone(),
            settings: self.settings.clone(),
            state: self.state.clone(),
            parameters: self.parameters.clone(),
            last_plan: None,
            target: None,
            opened: Vec::new(),
            pinned: Vec::new(),
            views: Vec::new(),
            scans: Vec::new(),
            ..*self
        }
    }

    /// Starts an attempt to write `target`. It reads that state of the target, and the latest of every other table.
    pub fn begin_attempt(&mut self, target: &OpenTable) {
        self.target = Some(target.clone());
        self.opened = vec![target.clone()];
        self.scans.clear();
        self.last_plan = None;
    }

    /// Makes the attempt read its target as it would any other table.
    pub fn read_target_anew(&mut self) {
        self.opened.clear();
    }

    /// What the plans made in this attempt read of `table`.
    pub fn reads_of(&self, table: &TableRef) -> Vec<Read> {
        let scans = self.scans.iter().filter(|scan| Arc::ptr_eq(&scan.table.table, table));
        scans.flat_map(|scan| scan.source.reads()).collect()
    }

    /// The tables of this attempt that a worker can open too: all but the temporary ones.
    pub fn shared_tables(&self) -> Vec<SharedTable> {
        let mut shared: Vec<SharedTable> = Vec::new();
        for OpenTable { address, table, .. } in self.scans.iter().map(|scan| &scan.table).chain(&self.target) {
            if !address.catalog.is_temporary && !shared.iter().any(|known| Arc::ptr_eq(&known.table, table)) {
                shared.push(SharedTable { catalog: address.catalog.name.clone(), table: table.clone() });
            }
        }
        shared
    }

    pub fn fields_of(&self, provider: &Arc<dyn TableProvider>) -> Option<&[Field]> {
        let scan = self.scans.iter().find(|scan| Arc::ptr_eq(&scan.provider, provider))?;
        Some(&scan.table.table.definition().fields)
    }

    pub async fn plan(&mut self, lowered: Lowered) -> Result<PlannedQuery> {
        self.plan_at(lowered, NameContext::default()).await
    }

    pub async fn plan_at(&mut self, lowered: Lowered, context: NameContext) -> Result<PlannedQuery> {
        let Lowered { query, functions, row_assignment, purpose, finish } = lowered;
        let tables = self.bind_all(table_references(&query)?, &context).await?;
        let (catalog, database) = self.session.place(None);
        let session = boathouse_query::binder::SessionNames { user: self.session.user().into(), catalog, database };
        let first_row = |batch: &RecordBatch| -> Result<Vec<_>> {
            batch.columns().iter().map(|column| Ok(ScalarValue::try_from_array(column, 0)?)).collect()
        };
        let values = self.parameters.as_ref().map(first_row).transpose()?;
        let (state, settings, now) = (self.state.clone(), self.settings.clone(), self.now);
        self.run_blocking(move || {
            let parameters = values.as_deref().map_or(Parameters::Unbound, Parameters::Bound);
            let planner = QueryPlanner {
                state: &state,
                settings: &settings,
                now,
                session: &session,
                tables: &tables,
                parameters,
                functions,
                row_assignment,
            };
            planner.plan(query, purpose, finish)
        })
        .await
    }

    pub async fn run_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        threads::run_blocking(self.process.interrupt(), work).await
    }
}
