//! Runs statements: sessions, transactions, names, locks, DDL, DML, procedures, catalogs, maintenance and workers.
//!
//! It may use every crate but `flight`. Only `catalogs` tells the formats apart.

mod background;
mod catalogs;
mod cluster;
mod ddl;
mod dispatch;
mod dml;
mod files;
mod grants;
mod listings;
mod locks;
mod maintenance;
mod names;
mod parameters;
pub mod plain;
mod planning;
mod prepared;
mod procedures;
mod process;
mod query;
mod refs;
mod resources;
mod rest;
mod scheduler;
mod session;
mod spill_folder;
mod system;
mod transaction;

use std::future::Future;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use boathouse_base::error::{Error, Result};
use boathouse_base::memory::Grant;
use boathouse_base::settings::Settings;
use boathouse_base::status::loggable;
use boathouse_base::threads;
use boathouse_datafile::read::BatchStream;
pub use boathouse_iceberg::{RestCall, RestRefusal};
use boathouse_storage::StoreWrapper;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::background::Background;
use self::cluster::Cluster;
pub use boathouse_query::binder::{ParameterType, ParameterUse};

pub use self::cluster::{ClusterConfig, ClusterCredentials, Secret, WorkerService};
pub use self::dml::ingest::{IfExists, IngestRequest};
pub use self::dml::spool::{Spool, Spooled};
pub use self::files::access::FileAccess;
pub use self::grants::{Grants, Role};
use self::planning::Planner;
pub use self::prepared::{Prepared, StatementKind};
pub use self::process::Process;
use self::process::{ProcessList, ProcessState};
pub use self::scheduler::Scheduler;
pub use self::session::Session;
pub use self::transaction::Transaction;
use crate::catalogs::{BUILT_IN, Catalogs};

/// Boxed for the reason that [`planning::opaque::Opaque`] gives: these futures hold syntax trees and plans.
type ResultFuture<'a, T> = futures::future::BoxFuture<'a, Result<T>>;

#[derive(Clone, Default)]
pub struct EngineConfig {
    pub warehouse: PathBuf,
    /// By default `catalogs` in the warehouse.
    pub catalogs: Option<PathBuf>,
    /// By default half the machine's or the container's memory.
    pub memory_limit_bytes: Option<u64>,
    pub spill_dir: Option<PathBuf>,
    /// How long after a commit its table is compacted in the background, if that is due. `None` for never.
    pub auto_compact_after: Option<Duration>,
    pub maintain_every: Option<Duration>,
    /// What each session starts with.
    pub settings: Settings,
    pub file_access: FileAccess,
    pub cluster: Option<ClusterConfig>,
    pub store_wrapper: Option<StoreWrapper>,
}

/// Both schemas have the engine's types.
pub struct Description {
    /// `None` for a statement that returns a count.
    pub result: Option<SchemaRef>,
    pub parameters: Vec<ParameterType>,
}

pub enum Outcome {
    /// Every batch has exactly this schema. A query starts when its stream is polled, and stops when it is dropped.
    Rows(SchemaRef, BatchStream),
    Count(u64),
}

impl From<RecordBatch> for Outcome {
    fn from(batch: RecordBatch) -> Self {
        Self::Rows(batch.schema(), Box::pin(futures::stream::iter([Ok(batch)])))
    }
}

pub struct Engine {
    catalogs: Arc<Catalogs>,
    cluster: Option<Cluster>,
    resources: resources::Resources,
    settings: Settings,
    file_access: FileAccess,
    processes: Arc<ProcessList>,
    locks: locks::LockManager,
    background: Background,
    commits: TaskTracker,
    stopping: CancellationToken,
}

impl Engine {
    pub async fn open(config: EngineConfig) -> Result<Arc<Self>> {
        let in_warehouse =
            |error: std::io::Error| Error::from(error).context(format!("warehouse {}", config.warehouse.display()));
        tokio::fs::create_dir_all(&config.warehouse).await.map_err(in_warehouse)?;
        let warehouse = tokio::fs::canonicalize(&config.warehouse).await.map_err(in_warehouse)?;
        let catalog_folder = config.catalogs.clone().unwrap_or_else(|| warehouse.join("catalogs"));
        let warehouse = warehouse.to_str().ok_or_else(|| Error::invalid("the warehouse's path must be UTF-8"))?;
        let engine = Arc::new(Self {
            catalogs: Catalogs::new(catalog_folder, warehouse.into(), config.store_wrapper.clone()),
            cluster: config.cluster.clone().map(Cluster::new),
            resources: resources::Resources::new(&config)?,
            settings: config.settings.clone(),
            file_access: config.file_access.resolved()?,
            processes: Arc::default(),
            locks: locks::LockManager::default(),
            background: Background::new(&config),
            commits: TaskTracker::new(),
            stopping: CancellationToken::new(),
        });
        // Other engines can use the warehouse as soon as we serve it.
        for (name, _) in BUILT_IN {
            if let Err(error) = engine.catalogs.get(name).await {
                tracing::warn!(catalog = name, error = loggable(&error), "a catalog cannot be opened");
            }
        }
        Background::start(&engine, &config);
        Ok(engine)
    }

    /// Runs other servers' plan fragments, with this engine's catalogs and memory.
    pub fn worker_service(&self, credentials: ClusterCredentials) -> WorkerService {
        let resources::Resources { runtime, column_cache, .. } = &self.resources;
        cluster::worker_service(self.catalogs.clone(), runtime.clone(), column_cache.clone(), credentials)
    }

    pub fn default_settings(&self) -> &Settings {
        &self.settings
    }

    pub fn scheduler(&self) -> &Scheduler {
        &self.resources.scheduler
    }

    /// Lists a statement that has just arrived. The calls below work for it until its interrupt is raised.
    pub fn start(&self, session: &Arc<Session>) -> Arc<Process> {
        let process = self.processes.start(session, &self.resources.runtime.memory_pool);
        process.list();
        process
    }

    /// Starts work of the server's own, which SHOW PROCESSLIST leaves out until it is listed.
    fn start_unlisted(&self) -> Arc<Process> {
        self.processes.start(
            &Session::new("maintenance", Role::Writer, &Settings::default()),
            &self.resources.runtime.memory_pool,
        )
    }

    /// Waits until there is room to parse and bind this much.
    pub async fn admit_input(&self, process: &Process, sql_bytes: usize, parameter_bytes: usize) -> Result<Grant> {
        process.wait_for(self.scheduler().admit_input(sql_bytes, parameter_bytes)).await
    }

    /// Plans without running anything. `on_parsed` sees the statement first.
    pub fn describe<'a>(
        self: &Arc<Self>,
        process: &'a Arc<Process>,
        sql: Arc<str>,
        on_parsed: impl FnOnce(&Prepared) + Send + 'static,
    ) -> ResultFuture<'a, Description> {
        let (engine, own) = (self.clone(), process.clone());
        let steps: ResultFuture<'static, _> = Box::pin(async move {
            let statement = Prepared::for_process(&own, sql)?;
            on_parsed(&statement);
            dispatch::describe(Planner::for_statement(&engine, &own, &statement)?, &statement).await
        });
        Box::pin(threads::run_statement(process.interrupt(), steps))
    }

    /// Runs a statement once for each row of `parameters`, which bind by position; an INSERT makes one commit of them all.
    /// `on_parsed` sees the statement first, and may refuse it.
    pub fn execute<'a, T: Send + 'static>(
        self: &Arc<Self>,
        process: &'a Arc<Process>,
        sql: Arc<str>,
        parameters: Option<RecordBatch>,
        on_parsed: impl FnOnce(&Prepared) -> Result<T> + Send + 'static,
    ) -> ResultFuture<'a, (T, Outcome)> {
        let (engine, own) = (self.clone(), process.clone());
        let steps: ResultFuture<'static, _> = Box::pin(async move {
            let statement = Arc::new(Prepared::for_process(&own, sql)?);
            Ok((on_parsed(&statement)?, parameters::execute(engine, own, statement, parameters).await?))
        });
        Box::pin(threads::run_statement(process.interrupt(), steps))
    }

    /// Commits `rows` if the stream ends without an error, and returns their number.
    pub fn ingest<'a>(
        self: &Arc<Self>,
        process: &'a Arc<Process>,
        request: IngestRequest,
        schema: SchemaRef,
        rows: BatchStream,
    ) -> ResultFuture<'a, u64> {
        process.show_as(format!("ingest into {}", request.table));
        process.start_timer();
        let planner =
            process.session.grants.require_somewhere(Role::Writer, "ingest").and_then(|()| Planner::new(self, process));
        let steps: ResultFuture<'static, _> =
            Box::pin(async move { dml::ingest::ingest(&mut planner?, request, None, schema, rows).await });
        Box::pin(threads::run_statement(process.interrupt(), steps))
    }

    /// A new file in the spill folder, which has no name and goes when it is closed. It blocks.
    pub fn temporary_file(&self) -> Result<std::fs::File> {
        Ok(tempfile::tempfile_in(self.resources.spill_folder.path()?)?)
    }

    /// Sets a setting, `catalog` or `schema`; `None` restores its default. An unknown name is `NotFound`, and a bad value
    /// `Invalid`.
    pub async fn set_option(&self, session: &Session, name: &str, value: Option<&str>) -> Result<()> {
        session.set_option(&self.catalogs, name, value).await
    }

    pub fn memory_used_bytes(&self) -> usize {
        self.resources.runtime.memory_pool.reserved()
    }

    pub fn column_cache_bytes(&self) -> usize {
        self.resources.column_cache.size_bytes()
    }

    /// Stops background maintenance, rolls open transactions back, and waits for the commits under way. Later ones are refused.
    pub async fn shutdown(&self) {
        self.stopping.cancel();
        self.commits.close();
        self.commits.wait().await;
    }

    /// Removes the spill folder, once nothing runs any more.
    pub async fn remove_spills(&self) -> Result<()> {
        let folder = self.resources.spill_folder.clone();
        Ok(tokio::task::spawn_blocking(move || folder.close()).await?)
    }

    /// Runs a change to a catalog or table to its end, even if the client goes away or the server is told to stop. Once
    /// it has landed, nothing makes the statement fail as cancelled.
    async fn run_to_completion<T>(&self, process: &Process, work: impl Future<Output = Result<T>>) -> Result<T> {
        let _under_way = self.commits.token();
        if self.commits.is_closed() {
            return Err(Error::unavailable("the server is shutting down. Nothing was written."));
        }
        process.begin_commit()?;
        work.await.inspect_err(|_| process.enter(ProcessState::Running))
    }
}
