//! Compaction beside other writers. Each race is between two servers, since within one they take turns.

use boathouse_engine::EngineConfig;

use super::watch::Watch;
use super::*;
use crate::harness::{self, FORMATS};

/// Each kind of table: its catalog, and its definition.
const TABLES: [(&str, &str); 4] = [
    ("iceberg", "(id INT, n INT)"),
    ("iceberg", "(id INT, n INT) TBLPROPERTIES ('format-version' = '2')"),
    ("paimon", "(id INT, n INT)"),
    ("paimon", "(id INT, n INT, PRIMARY KEY (id)) TBLPROPERTIES ('bucket' = '1')"),
];

const COMPACT: &str =
    "CALL sys.compact(table => 'default.t', options => 'append.compaction.row-group-copy.enabled=true')";

async fn beside(server: &TestServer) -> TestServer {
    TestServer::start_with(EngineConfig { warehouse: server.warehouse().into(), ..EngineConfig::default() }).await
}

#[test]
fn a_commit_that_lands_first_is_never_undone() {
    harness::run(async {
        let (server, watch) = Watch::start().await;
        let other = beside(&server).await;
        let update = "UPDATE t SET n = n + 1 WHERE id = 1";
        // The first statement has read the table and is writing when the second commits.
        let races: [(&str, &str, &[&str]); 5] = [
            (COMPACT, "INSERT INTO t VALUES (4, 0)", &["1 0", "2 0", "3 0", "4 0"]),
            (COMPACT, "DELETE FROM t WHERE id = 1", &["2 0", "3 0"]),
            (COMPACT, update, &["1 1", "2 0", "3 0"]),
            (update, COMPACT, &["1 1", "2 0", "3 0"]),
            (COMPACT, COMPACT, &["1 0", "2 0", "3 0"]),
        ];
        for (format, definition) in TABLES {
            let (slow, quick) = (server.client(format).await, other.client(format).await);
            for (first, second, expected) in races {
                run_all(&slow, &["DROP TABLE IF EXISTS t", &format!("CREATE TABLE t {definition}")]).await;
                run_all(&slow, &["INSERT INTO t VALUES (1, 0), (2, 0)", "INSERT INTO t VALUES (3, 0)"]).await;

                let (arrived, release) = watch.hold_next_write();
                let overtake = async {
                    arrived.await.unwrap();
                    quick.run(second).await;
                    drop(release);
                };
                tokio::join!(slow.run(first), overtake);
                let rows = quick.rows("SELECT id, n FROM t ORDER BY id").await;
                assert_eq!(rows, expected, "{format} {definition}: {second} during {first}");
            }
        }
    });
}

#[test]
fn appends_survive_constant_compaction_and_expiry() {
    harness::run(async {
        let server = TestServer::start().await;
        let other = beside(&server).await;
        for format in FORMATS {
            let (writer, keeper) = (server.client(format).await, other.client(format).await);
            writer.run("CREATE TABLE t (id INT)").await;
            let (done, finished) = tokio::sync::watch::channel(false);
            let append = async {
                for id in 1..=25 {
                    writer.run(&format!("INSERT INTO t VALUES ({id})")).await;
                }
                done.send(true).unwrap();
            };
            let maintain = async {
                while !*finished.borrow() {
                    run_all(&keeper, &[COMPACT, "CALL sys.expire_snapshots('default.t', retain_max => 10)"]).await;
                }
            };
            tokio::join!(append, maintain);
            assert_eq!(writer.rows("SELECT count(DISTINCT id), sum(id) FROM t").await, ["25 325"], "{format}");
        }
    });
}
