//! A server with two worker processes, which are given every statement that scans a table.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use boathouse_engine::{ClusterConfig, ClusterCredentials, EngineConfig, Secret};
use tempfile::TempDir;

use crate::harness::TestServer;

const SECRET: &str = "the secret of a test cluster";

pub struct Workers {
    processes: Vec<Child>,
    _warehouse: TempDir,
}

pub async fn start_cluster() -> (TestServer, Workers) {
    let folder = TempDir::new().unwrap();
    let warehouse = folder.path().to_owned();
    let start = |_| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_boathouse"));
        command.args(["worker", "--listen", "127.0.0.1:0", "--warehouse"]).arg(&warehouse);
        command.env("BOATHOUSE_CLUSTER_SECRET", SECRET).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()
    };
    let mut workers = Workers { processes: (0..2).map(start).collect(), _warehouse: folder };
    let url = |process: &mut Child| {
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        line.replace("listening on grpc:", "http:").parse().unwrap()
    };
    let cluster = ClusterConfig {
        workers: workers.processes.iter_mut().map(url).collect(),
        credentials: ClusterCredentials { secret: Secret::new(SECRET).unwrap(), tls: Default::default() },
        distribute_from_bytes: 0,
    };
    (TestServer::start_with(EngineConfig { warehouse, cluster: Some(cluster), ..Default::default() }).await, workers)
}

impl Drop for Workers {
    fn drop(&mut self) {
        for process in &mut self.processes {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }
}
