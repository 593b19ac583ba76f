//! A worker: runs the plan fragments of callers who prove the secret.

use std::convert::Infallible;
use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use boathouse_base::error::{Error, Result};
use boathouse_base::interrupt::Interrupt;
use boathouse_base::memory;
use boathouse_base::threads::Lease;
use boathouse_query::exec::{Bounds, ColumnCache, for_sending};
use boathouse_query::optimizer::{configure, register_functions};
use boathouse_query::plan::recipes;
use boathouse_table::{TableName, TableRef};
use datafusion::common::Result as PlanResult;
use datafusion::config::ConfigNonZeroUsize;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion_distributed::{
    BroadcastExec, DistributedExt, Worker, WorkerPlanRewriteEvent, WorkerPlanRewriteEventResponse, WorkerQueryContext,
    WorkerSessionBuilder,
};
use http::HeaderMap;
use http_body_util::BodyExt;
use prost::Message;
use quick_cache::sync::Cache;
use tonic::Status;
use tonic::body::Body;
use tower::ServiceExt;
use tower::util::BoxCloneService;

use super::codec::{Codec, SharedTable};
use super::links::{Calls, Links, STATEMENT_HEADER, VERSION};
use super::proof::{Challenge, Side};
use super::{ClusterCredentials, proto};
use crate::catalogs::Catalogs;

/// The tasks of a statement, and the statements that follow, share a state and need not parse it again.
const CACHED_STATES: usize = 64;

tokio::task_local! {
    /// The interrupt of the call that is being served. The call that brings a plan stays open until the statement ends.
    static CALL: Interrupt;
}

pub type WorkerService = BoxCloneService<http::Request<Body>, http::Response<Body>, Infallible>;

pub fn worker_service(
    catalogs: Arc<Catalogs>,
    runtime: Arc<RuntimeEnv>,
    column_cache: Arc<ColumnCache>,
    credentials: ClusterCredentials,
) -> WorkerService {
    let secret = credentials.secret.clone();
    let limit_bytes = memory::limit_bytes(runtime.memory_pool.as_ref());
    let sessions = Sessions {
        catalogs,
        links: Links::new(credentials),
        states: Cache::new(CACHED_STATES),
        column_cache,
        limit_bytes,
    };
    let worker = Worker::from_session_builder(sessions).with_runtime_env(runtime).with_version(VERSION);
    let worker = worker.into_worker_server();
    BoxCloneService::new(tower::service_fn(move |request: http::Request<Body>| {
        let (worker, secret) = (worker.clone(), secret.clone());
        let challenge = Challenge::of(request.headers());
        let challenge = challenge.filter(|challenge| secret.is_proven(Side::Caller, challenge, request.headers()));
        async move {
            let Some(challenge) = challenge else {
                return Ok(Status::unauthenticated("this is a worker, and serves only its cluster").into_http());
            };
            let interrupt = Interrupt::new(limit_bytes);
            let stop = interrupt.raise_on_drop();
            let request = request.map(|body| Body::new(body.inspect_err(move |_| _ = &stop)));
            let mut reply = CALL.scope(interrupt, worker.oneshot(request)).await?;
            secret.prove(Side::Worker, &challenge, reply.headers_mut());
            Ok(reply)
        }
    }))
}

struct Sessions {
    catalogs: Arc<Catalogs>,
    links: Arc<Links>,
    states: Cache<proto::Table, TableRef>,
    column_cache: Arc<ColumnCache>,
    limit_bytes: usize,
}

#[async_trait]
impl WorkerSessionBuilder for Sessions {
    async fn build_session_state(&self, context: WorkerQueryContext) -> PlanResult<SessionState> {
        let statement = statement_in(&context.headers)?;
        let mut tables = Vec::new();
        for table in &statement.tables {
            let opened = self.open(table).await.map_err(|error| error.context("on a worker"))?;
            tables.push(SharedTable { catalog: table.catalog.clone(), table: opened });
        }
        tracing::info!(tables = ?tables.iter().map(|shared| shared.table.name().to_string()).collect::<Vec<_>>(), "task");
        Ok(self.session(context.builder, &statement, tables)?)
    }
}

impl Sessions {
    async fn open(&self, described: &proto::Table) -> Result<TableRef> {
        let catalog = self.catalogs.get(&described.catalog).await?;
        let table = self.states.get_or_insert_with(described, || {
            let name = TableName { database: described.database.clone(), table: described.name.clone() };
            catalog.tables.import(&name, &described.state)
        })?;
        if table.location() != described.location {
            return Err(Error::unavailable(format!(
                "catalog {} puts table {} at {}, and the server at {}. Give both the same --warehouse and --catalogs.",
                catalog.name,
                table.name(),
                table.location(),
                described.location
            )));
        }
        Ok(table)
    }

    fn session(
        &self,
        mut builder: SessionStateBuilder,
        statement: &proto::Statement,
        tables: Vec<SharedTable>,
    ) -> Result<SessionState> {
        let config = builder.config().get_or_insert_default();
        config.set_extension(self.column_cache.clone());
        let options = config.options_mut();
        configure(options, &statement.time_zone)?;
        options.execution.batch_size = ConfigNonZeroUsize::try_new(statement.batch_rows as usize)?;
        let calls = Calls { links: self.links.clone(), statement: None, placements: Default::default() };
        let bounds = Bounds::new(self.limit_bytes, statement.batch_rows as usize, statement.is_low_memory).staged();
        let interrupt = CALL.try_with(Interrupt::clone).map_err(Error::internal)?;
        let mut state = builder
            .with_distributed_user_codec(Codec::new(tables, Vec::new()))
            .with_distributed_channel_resolver(calls)
            .with_distributed_worker_plan_rewrite_handler(move |event: WorkerPlanRewriteEvent<'_>| {
                let (plan, lease) = (bounds.apply(event.plan, |_| false)?, Lease::new(&interrupt)?);
                let is_broadcast = plan.is::<BroadcastExec>();
                Ok(WorkerPlanRewriteEventResponse::new(for_sending(plan, is_broadcast, lease)?))
            })
            .build();
        register_functions(&mut state)?;
        for (name, recipe) in &statement.functions {
            state.register_udf(recipes::make(name, recipe, &statement.time_zone)?)?;
        }
        Ok(state)
    }
}

fn statement_in(headers: &HeaderMap) -> Result<proto::Statement> {
    let header = headers.get(STATEMENT_HEADER).ok_or_else(|| Error::internal("a plan came without its statement"))?;
    proto::Statement::decode(BASE64.decode(header).map_err(Error::internal)?.as_slice()).map_err(Error::internal)
}
