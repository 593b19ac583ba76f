//! Which manifests a statement reads, and which commits it takes for a conflict.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use boathouse_engine::EngineConfig;
use object_store::Result;
use object_store::path::Path;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::harness::{self, Client, FORMATS, TestServer, files_under};
use crate::hooks::{Call, Hook, hooked};
use crate::slt::workers::start_cluster;

#[derive(Debug, Default)]
struct Watch {
    manifests_read: Mutex<BTreeSet<String>>,
    data_file_reads: AtomicUsize,
    data_files_written: AtomicUsize,
    /// If set, the next data file waits for `resume`.
    stalls: AtomicBool,
    stalled: Notify,
    resume: Notify,
}

fn is_manifest(name: &str) -> bool {
    name.ends_with("-m0.avro") || (name.starts_with("manifest-") && !name.starts_with("manifest-list-"))
}

impl Hook for Watch {
    async fn around<T: Send>(&self, call: Call, path: &Path, act: impl Future<Output = Result<T>> + Send) -> Result<T> {
        let name = path.filename().unwrap_or_default();
        if call == Call::Read && is_manifest(name) {
            self.manifests_read.lock().insert(name.into());
        }
        if call == Call::Read && name.ends_with(".parquet") {
            self.data_file_reads.fetch_add(1, Ordering::Relaxed);
        }
        if call == Call::Write && name.ends_with(".parquet") {
            self.data_files_written.fetch_add(1, Ordering::Relaxed);
            if self.stalls.swap(false, Ordering::Relaxed) {
                self.stalled.notify_one();
                self.resume.notified().await;
            }
        }
        act.await
    }
}

/// A watched server that has read nothing yet, beside one that has made the table.
struct Pair {
    watch: Arc<Watch>,
    watched: Client,
    other: Client,
    servers: [TestServer; 2],
}

impl Pair {
    /// Each of the partitions 0 to 5 has a manifest and a file with the ids 1 and 2.
    async fn start(catalog: &str, key: &str) -> Self {
        let (first, watch) = (TestServer::start().await, Arc::new(Watch::default()));
        let other = first.client(catalog).await;
        let options = if key.is_empty() { "" } else { "WITH ('bucket' = '1')" };
        other.run(&format!("CREATE TABLE t (p INT, id INT, v INT {key}) PARTITIONED BY (p) {options}")).await;
        for partition in 0..6 {
            other.run(&format!("INSERT INTO t VALUES ({partition}, 1, 10), ({partition}, 2, 20)")).await;
        }
        let second =
            TestServer::start_with(EngineConfig { warehouse: first.warehouse().into(), ..hooked(&watch) }).await;
        Self { watched: second.client(catalog).await, watch, other, servers: [first, second] }
    }

    fn take_manifest_count(&self) -> usize {
        std::mem::take(&mut *self.watch.manifests_read.lock()).len()
    }

    /// Runs `meanwhile` on the other server while `write` waits at its first data file.
    async fn race(&self, write: &str, meanwhile: &str) -> u64 {
        self.watch.stalls.store(true, Ordering::Relaxed);
        let interrupt = async {
            self.watch.stalled.notified().await;
            self.other.run(meanwhile).await;
            self.watch.resume.notify_one();
        };
        tokio::join!(self.watched.run(write), interrupt).0
    }
}

const KEY: &str = ", PRIMARY KEY (p, id)";

#[test]
fn a_statement_on_one_partition_reads_one_manifest() {
    harness::run(async {
        for catalog in FORMATS {
            for statement in [
                "SELECT * FROM t WHERE p = 3",
                "UPDATE t SET v = 0 WHERE p = 3 AND id = 1",
                "DELETE FROM t WHERE p = 3",
                "INSERT OVERWRITE t PARTITION (p = 3) VALUES (7, 70)",
                "CALL sys.compact(table => 'default.t', partitions => 'p=3', options => 'rewrite-all=true')",
                "CALL sys.compact(table => 'default.t', where => 'p = 3', options => 'rewrite-all=true')",
            ] {
                let pair = Pair::start(catalog, "").await;
                pair.watched.run(statement).await;
                assert_eq!(pair.take_manifest_count(), 1, "{catalog}: {statement}");
                assert_eq!(pair.other.rows("SELECT count(*) FROM t WHERE p <> 3").await, ["10"]);
            }
        }
    });
}

#[test]
fn partition_values_take_no_request_and_a_small_file_takes_one() {
    harness::run(async {
        for catalog in FORMATS {
            let pair = Pair::start(catalog, "").await;
            let reads = || pair.watch.data_file_reads.load(Ordering::Relaxed);
            let counts = pair.watched.rows("SELECT p, count(*) FROM t WHERE p % 3 = 1 GROUP BY p ORDER BY p").await;
            assert_eq!((counts, reads()), (vec!["1 2".to_owned(), "4 2".to_owned()], 0), "{catalog}");
            assert_eq!(pair.watched.rows("SELECT sum(id * v) FROM t WHERE p = 3").await, ["50"]);
            assert_eq!(reads(), 1, "{catalog}");
        }
    });
}

/// Java Paimon 0.9 writes such snapshots.
#[test]
fn manifests_are_pruned_where_a_snapshot_has_no_sizes_of_its_lists() {
    harness::run(async {
        let pair = Pair::start("paimon", "").await;
        let file = pair.servers[0].warehouse().join("paimon/default.db/t/snapshot/snapshot-6");
        let mut snapshot: serde_json::Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        assert!(["baseManifestListSize", "deltaManifestListSize"].iter().all(|key| snapshot[key].take().is_i64()));
        std::fs::write(file, snapshot.to_string()).unwrap();
        assert_eq!(pair.watched.rows("SELECT sum(v) FROM t WHERE p = 3").await, ["30"]);
        assert_eq!(pair.take_manifest_count(), 1);
    });
}

#[test]
fn a_commit_elsewhere_is_no_conflict_and_costs_only_its_own_manifest() {
    harness::run(async {
        for catalog in FORMATS {
            let pair = Pair::start(catalog, "").await;
            pair.race("UPDATE t SET v = 0 WHERE p = 3", "INSERT INTO t VALUES (4, 3, 30)").await;
            assert_eq!(pair.take_manifest_count(), 2, "{catalog}");
            assert_eq!(pair.watch.data_files_written.load(Ordering::Relaxed), 1, "{catalog}");
            assert_eq!(pair.other.rows("SELECT sum(v) FROM t WHERE p IN (3, 4)").await, ["60"]);
        }
    });
}

/// The result must be that of running the other commit first.
#[test]
fn a_commit_to_what_was_read_is_a_conflict() {
    const UPDATE: &str = "UPDATE t SET v = v + 1 WHERE p = 3 AND v >= 20";
    const OVERWRITE: &str = "INSERT OVERWRITE t PARTITION (p = 3) VALUES (9, 90)";
    const COPY: &str = "UPDATE t SET v = (SELECT sum(v) FROM t WHERE p = 4) WHERE p = 3 AND id = 1";
    let cases: [(_, _, &[&str]); _] = [
        (UPDATE, "INSERT INTO t VALUES (3, 5, 50)", &["1 10", "2 21", "5 51"]),
        (UPDATE, "DELETE FROM t WHERE p = 3 AND id = 2", &["1 10"]),
        (UPDATE, "UPDATE t SET v = 5 WHERE p = 3 AND id = 2", &["1 10", "2 5"]),
        (UPDATE, "TRUNCATE TABLE t", &[]),
        (OVERWRITE, "INSERT INTO t VALUES (3, 5, 50)", &["9 90"]),
        (COPY, "DELETE FROM t WHERE p = 4 AND id = 2", &["1 10", "2 20"]),
        (COPY, "INSERT INTO t VALUES (4, 3, 1)", &["1 31", "2 20"]),
    ];
    harness::run(async {
        for (catalog, key) in [("iceberg", ""), ("paimon", ""), ("paimon", KEY)] {
            for (write, meanwhile, expected) in cases {
                let pair = Pair::start(catalog, key).await;
                pair.race(write, meanwhile).await;
                let rows = pair.other.rows("SELECT id, v FROM t WHERE p = 3 ORDER BY id").await;
                assert_eq!(rows, expected, "{catalog}{key}: {write} after {meanwhile}");
            }
        }
    });
}

/// The new row does not pass the filter, and lies in a bucket that the statement does not write.
#[test]
fn a_newer_row_for_a_key_that_was_read_is_a_conflict() {
    harness::run(async {
        let pair = Pair::start("paimon", KEY).await;
        let write = "UPDATE t SET v = (SELECT count(*) FROM t WHERE p = 4 AND v >= 20) WHERE p = 3 AND id = 1";
        pair.race(write, "INSERT INTO t VALUES (4, 2, 0)").await;
        assert_eq!(pair.other.rows("SELECT v FROM t WHERE p = 3 AND id = 1").await, ["0"]);
    });
}

/// The coordinator remembers the manifests that it wrote, so only a worker would miss their files.
#[test]
fn workers_read_no_manifest() {
    harness::run(async {
        for (catalog, key) in
            [("iceberg", ")"), ("paimon", ")"), ("paimon", ", PRIMARY KEY (id)) WITH ('bucket' = '2')")]
        {
            let (server, _workers) = start_cluster().await;
            let client = server.client(catalog).await;
            client.run(&format!("CREATE TABLE t (id INT, v INT {key}")).await;
            client.run("INSERT INTO t VALUES (1, 10), (2, 20)").await;
            client.run("INSERT INTO t VALUES (3, 30)").await;
            let mut manifests = files_under(server.warehouse());
            manifests.retain(|path| is_manifest(&path.file_name().unwrap().to_string_lossy()));
            assert_eq!(manifests.len(), 2);
            manifests.iter().for_each(|path| std::fs::remove_file(path).unwrap());

            let report = client.rows("EXPLAIN ANALYZE UPDATE t SET v = v + 1 WHERE id <> 2").await;
            assert!(report.iter().any(|row| row.starts_with("workers stage")), "{report:?}");
            assert_eq!(client.rows("SELECT id, v FROM t ORDER BY id").await, ["1 11", "2 20", "3 31"]);
        }
    });
}
