//! Sessions, panics and shutdown.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arrow_flight::Empty;
use boathouse_engine::EngineConfig;
use boathouse_flight::{Capacity, Limits};
use object_store::Result;
use object_store::path::Path;
use tokio::sync::Notify;
use tonic::Code;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::harness::{self, FORMATS, TestServer};
use crate::hooks::{Call, Hook, hooked};

#[test]
fn sessions_expire_and_are_bounded() {
    harness::run(async {
        let with =
            |sessions| TestServer::start_with_limits(EngineConfig::default(), Limits { sessions, ..Limits::default() });
        let server = with(Capacity { max_idle: Duration::ZERO, ..Limits::default().sessions }).await;
        assert_eq!(server.session().await.error("SELECT 1").await.code(), Code::Unauthenticated);

        let server = with(Capacity { max_entries: 2, ..Limits::default().sessions }).await;
        let (first, second) = (server.session().await, server.session().await);
        // Callers that never use the session that they are handed push out no other.
        for _ in 0..5 {
            server.connect().await.list_actions(Empty {}).await.unwrap();
        }
        second.run("SELECT 1").await;
        first.run("SELECT 1").await;
        server.session().await;
        first.run("SELECT 1").await;
        assert_eq!(second.error("SELECT 1").await.code(), Code::Unauthenticated);
    });
}

#[test]
fn a_panic_fails_one_request() {
    harness::run(async {
        let panics = Arc::new(Panics::default());
        let (server, is_armed) = (TestServer::start_with(hooked(&panics)).await, &panics.is_armed);
        for format in FORMATS {
            let client = server.client(format).await;
            client.run("CREATE TABLE t AS SELECT 1 AS id").await;
            is_armed.store(true, Ordering::SeqCst);
            for sql in ["SELECT * FROM t", "CREATE TABLE u (id INT)", "INSERT INTO t VALUES (2)"] {
                // A panic while a data file is read is put down to that file, as the Parquet library's are.
                let error = client.error(sql).await;
                let expected =
                    if error.message().contains("cannot read file") { Code::DataLoss } else { Code::Internal };
                assert_eq!(error.code(), expected, "{sql}");
            }
            is_armed.store(false, Ordering::SeqCst);
            client.run("INSERT INTO t VALUES (3)").await;
            assert_eq!(client.rows("SELECT id FROM t ORDER BY id").await, ["1", "3"]);
        }
    });
}

#[test]
fn a_shutdown_waits_for_a_commit_and_acknowledges_it() {
    for (format, commit_file) in [("iceberg", ".metadata.json"), ("paimon", "snapshot/snapshot-")] {
        harness::run(async {
            let hold = Arc::new(HoldsCommit { commit_file, ..HoldsCommit::default() });
            let (config, HoldsCommit { is_armed, reached, released, .. }) = (hooked(&hold), hold.as_ref());
            let limits = Limits { shutdown_grace: Duration::ZERO, ..Limits::default() };
            let server = TestServer::start_with_limits(config, limits).await;
            let (client, mut health) = (server.client(format).await, HealthClient::new(server.channel().await));
            let mut status = async || health.check(HealthCheckRequest::default()).await.unwrap().into_inner().status();
            client.run("CREATE TABLE t (id INT)").await;
            assert_eq!(status().await, ServingStatus::Serving);

            is_armed.store(true, Ordering::SeqCst);
            let shutdown = async {
                reached.notified().await;
                let meanwhile = async {
                    while status().await == ServingStatus::Serving {}
                    // Longer than a shutdown with no commit to wait for would take.
                    tokio::time::sleep(Duration::from_millis(700)).await;
                    assert_eq!(client.error("SELECT 1").await.code(), Code::Unavailable);
                    released.notify_one();
                };
                tokio::join!(server.restart(), meanwhile).0
            };
            let (acknowledged, server) = tokio::join!(client.submit("INSERT INTO t VALUES (1)"), shutdown);
            acknowledged.unwrap();
            assert_eq!(server.client(format).await.rows("SELECT id FROM t").await, ["1"]);
        });
    }
}

#[derive(Debug, Default)]
struct Panics {
    is_armed: AtomicBool,
}

impl Hook for Panics {
    async fn around<T: Send>(&self, call: Call, _: &Path, act: impl Future<Output = Result<T>> + Send) -> Result<T> {
        assert!(
            !(self.is_armed.load(Ordering::SeqCst) && matches!(call, Call::Read | Call::Write)),
            "a panic on purpose"
        );
        act.await
    }
}

#[derive(Debug, Default)]
struct HoldsCommit {
    commit_file: &'static str,
    is_armed: AtomicBool,
    reached: Notify,
    released: Notify,
}

impl Hook for HoldsCommit {
    async fn around<T: Send>(&self, call: Call, path: &Path, act: impl Future<Output = Result<T>> + Send) -> Result<T> {
        if call == Call::Write && path.as_ref().contains(self.commit_file) && self.is_armed.load(Ordering::SeqCst) {
            self.reached.notify_one();
            self.released.notified().await;
        }
        act.await
    }
}
