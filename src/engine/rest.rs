//! Runs the calls of the Iceberg REST service like statements: listed, within the user's grants, and on their threads.

use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_base::threads;
use boathouse_iceberg::{RestCall, RestHost, RestService};
use boathouse_table::Properties;
use futures::future::OptionFuture;

use crate::catalogs::{DEFAULT_CATALOG, OpenCatalog};
use crate::{Engine, Grants, Process, ResultFuture, Role};

impl Engine {
    /// Returns JSON, unless the call has no result.
    pub async fn answer_rest(
        self: &Arc<Self>,
        process: &Arc<Process>,
        call: RestCall,
        body: Vec<u8>,
    ) -> Result<Option<Vec<u8>>> {
        process.show_as(call.to_string());
        process.start_timer();
        let (engine, own) = (self.clone(), process.clone());
        let steps: ResultFuture<'static, _> = Box::pin(async move {
            let (name, grants) = (call.catalog.as_deref().unwrap_or(DEFAULT_CATALOG), &own.session.grants);
            if !grants.sees_catalog(name) {
                return Err(Error::permission_denied(format!("you have no grant in catalog {name}")));
            }
            let catalog = engine.catalogs.get(name).await?;
            let host = Host { catalog: &catalog, grants };
            let service = RestService::of(&*catalog.tables, &host).ok_or_else(|| {
                Error::not_found(format!(
                    "catalog {name} is not served: only Iceberg catalogs in SQLite or PostgreSQL are"
                ))
            })?;
            if !call.is_change() {
                return service.answer(&call, &body).await;
            }
            grants.require_somewhere(Role::Writer, "a change")?;
            // No query of this server sees some of the tables changed and others not.
            let exclusive = call.changes_several_tables().then(|| catalog.joint_commits.write());
            let _no_reader = own.wait_for(OptionFuture::from(exclusive)).await?;
            engine.run_to_completion(&own, service.answer(&call, &body)).await
        });
        threads::run_statement(process.interrupt(), steps).await
    }
}

struct Host<'a> {
    catalog: &'a OpenCatalog,
    grants: &'a Grants,
}

impl RestHost for Host<'_> {
    fn catalog_name(&self) -> &str {
        &self.catalog.name
    }

    fn require_reader(&self, database: &str) -> Result<()> {
        self.grants.require_in(Role::Reader, &self.catalog.name, database)
    }

    fn require_writer(&self, database: &str) -> Result<()> {
        self.grants.require_in(Role::Writer, &self.catalog.name, database)
    }

    fn require_admin(&self, action: &str) -> Result<()> {
        self.grants.require(Role::Admin, action)
    }

    fn new_table_properties(&self, stated: &Properties) -> Properties {
        self.catalog.new_table_properties(stated, None)
    }
}
