//! Runs large statements on workers, through `datafusion-distributed`.
//!
//! A statement is first planned for one machine. If it scans enough it is planned again, without the features that need
//! one process, and cut into stages. Workers keep no state of their own, and only the coordinator commits.

mod codec;
mod links;
mod lossy;
mod proof;
mod scans;
mod shuffles;
mod stages;
mod worker;
mod write;

/// The messages generated from `proto/fragment.proto`.
mod proto {
    include!(concat!(env!("OUT_DIR"), "/boathouse.cluster.rs"));
}

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use tonic::transport::ClientTlsConfig;
use url::Url;

pub use self::codec::SharedTable;
use self::links::Links;
pub use self::proof::Secret;
pub use self::stages::{Job, WorkerSet, can_distribute, portable_state};
pub use self::worker::{WorkerService, worker_service};

use boathouse_query::exec::Scan;

/// What the members of a cluster need to call each other.
#[derive(Clone)]
pub struct ClusterCredentials {
    pub secret: Secret,
    /// For the workers that have an `https` address.
    pub tls: ClientTlsConfig,
}

#[derive(Clone)]
pub struct ClusterConfig {
    /// With the scheme `http` or `https`.
    pub workers: Vec<Url>,
    pub credentials: ClusterCredentials,
    /// A statement that scans less stays on the coordinator.
    pub distribute_from_bytes: u64,
}

pub struct Cluster {
    workers: Vec<Url>,
    links: Arc<Links>,
    distribute_from_bytes: u64,
}

impl Cluster {
    pub fn new(ClusterConfig { workers, credentials, distribute_from_bytes }: ClusterConfig) -> Self {
        Self { workers, links: Links::new(credentials), distribute_from_bytes }
    }

    /// The workers that answer now. `None` if there are none, or `plan` is too small to be worth their while.
    pub async fn workers_for(&self, plan: &Arc<dyn ExecutionPlan>) -> Option<WorkerSet> {
        Scan::total_bytes(plan).filter(|size_bytes| *size_bytes >= self.distribute_from_bytes)?;
        let checks = self.workers.iter().map(async |url| {
            let answer = self.links.check(url).await;
            answer.inspect_err(|error| tracing::warn!(%error, "a worker is left out")).ok().map(|()| url.clone())
        });
        let workers: Vec<_> = futures::future::join_all(checks).await.into_iter().flatten().collect();
        (!workers.is_empty()).then(|| WorkerSet { workers, links: self.links.clone() })
    }
}
