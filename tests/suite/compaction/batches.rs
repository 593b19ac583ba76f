//! Compactions whose list of files is larger than the memory limit.

use boathouse_engine::EngineConfig;

use super::{COPY, compact};
use crate::harness::{self, Client, TestServer};

const LIMIT_BYTES: u64 = 8 << 20;
/// With their statistics, each file's description takes about 60 KB.
const COLUMN_COUNT: usize = 200;

/// Returns a server with a small limit on a table `t`, in which each commit has a row for each partition value.
async fn table(catalog: &str, clauses: &str, commits: u64, values: u64) -> (Client, [TestServer; 2]) {
    let writer = TestServer::start().await;
    let client = writer.client(catalog).await;
    let columns: String = (2..COLUMN_COUNT).map(|number| format!(", c{number} INT")).collect();
    client.run(&format!("CREATE TABLE t (p INT, id INT{columns}) {clauses}")).await;
    for commit in 0..commits {
        client
            .run(&format!("INSERT INTO t (p, id) SELECT value, {commit} * {values} + value FROM range({values})"))
            .await;
    }
    let (warehouse, memory_limit_bytes) = (writer.warehouse().into(), Some(LIMIT_BYTES));
    let small = TestServer::start_with(EngineConfig { warehouse, memory_limit_bytes, ..Default::default() }).await;
    (small.client(catalog).await, [writer, small])
}

#[test]
fn many_partitions_or_buckets_are_compacted_in_one_commit() {
    harness::run(async {
        for (catalog, clauses) in [
            ("iceberg", "PARTITIONED BY (p)"),
            ("paimon", "PARTITIONED BY (p) WITH ('bucket' = '1', 'bucket-key' = 'id')"),
        ] {
            let (client, _servers) = table(catalog, clauses, 3, 50).await;
            let report = compact(&client, COPY).await;
            assert_eq!((report.rewritten, report.added, report.copied), (150, 50, 150), "{catalog}");
            assert_eq!(client.rows("SELECT count(*), count(DISTINCT id) FROM t").await, ["150 150"], "{catalog}");
            assert_eq!(client.rows("SELECT count(*) FROM t$snapshots").await, ["4"], "{catalog}");
        }
    });
}

/// The condition has two scans, and each chooses every file.
#[test]
fn one_partition_is_cut_and_no_file_is_taken_twice() {
    harness::run(async {
        let (client, _servers) = table("iceberg", "", 40, 1).await;
        let condition = "id >= 0 OR id IN (SELECT id FROM t WHERE p = 0)";
        client
            .run(&format!("CALL sys.compact(table => 'default.t', where => '{condition}', options => '{COPY}')"))
            .await;
        assert_eq!(client.rows("SELECT count(*) FROM t$files").await, ["2"]);
        assert_eq!(client.rows("SELECT count(*), count(DISTINCT id) FROM t").await, ["40 40"]);
    });
}
