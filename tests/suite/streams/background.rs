//! The compaction that nobody asks for.

use std::sync::Arc;
use std::time::Duration;

use boathouse_engine::EngineConfig;

use super::{KINDS, count, eventually};
use crate::compaction::watch::Watch;
use crate::harness::{self, Client, TestServer};
use crate::hooks::hooked;

async fn start(pause: Duration) -> (TestServer, Arc<Watch>) {
    let watch = Arc::new(Watch::default());
    (TestServer::start_with(EngineConfig { auto_compact_after: Some(pause), ..hooked(&watch) }).await, watch)
}

async fn insert_each(client: &Client, table: &str, ids: std::ops::Range<u64>) {
    for id in ids {
        client.run(&format!("INSERT INTO {table} VALUES ({id}, {id})")).await;
    }
}

#[test]
fn small_files_are_merged_unless_the_table_is_write_only() {
    harness::run(async {
        for (catalog, table) in KINDS {
            let (server, _) = start(Duration::from_millis(5)).await;
            let client = server.client(catalog).await;
            for name in ["left_alone", "t"] {
                client.run(&format!("CREATE TABLE {name} {table}")).await;
            }
            client.run("ALTER TABLE left_alone SET TBLPROPERTIES ('write-only' = 'true')").await;
            insert_each(&client, "left_alone", 0..17).await;
            insert_each(&client, "t", 0..17).await;
            eventually("a compaction", async || count(&client, "t$files").await < 10).await;
            assert_eq!(client.rows("SELECT count(*), sum(v) FROM t").await, ["17 136"]);
            assert_eq!(count(&client, "left_alone$files").await, 17, "{table}");
        }
    });
}

#[test]
fn a_small_bucket_is_not_rewritten_for_a_few_new_rows_unless_its_table_asks() {
    harness::run(async {
        let (server, _) = start(Duration::from_millis(5)).await;
        let client = server.client("paimon").await;
        for (name, option) in [("t", ""), ("asks", ", 'num-sorted-run.compaction-trigger' = '5'")] {
            let columns = "(id BIGINT, v BIGINT, PRIMARY KEY (id) NOT ENFORCED)";
            client.run(&format!("CREATE TABLE {name} {columns} WITH ('bucket' = '1'{option})")).await;
            client.run(&format!("INSERT INTO {name} SELECT value, 0 FROM range(20)")).await;
            insert_each(&client, name, 0..7).await;
        }
        eventually("a compaction", async || count(&client, "asks$files").await < 6).await;
        assert_eq!(count(&client, "t$files").await, 8);
        insert_each(&client, "t", 7..8).await;
        eventually("a compaction", async || count(&client, "t$files").await == 2).await;
        assert_eq!(client.rows("SELECT count(*), sum(v) FROM t").await, ["20 28"]);
    });
}

#[test]
fn a_delete_that_commits_meanwhile_is_not_undone() {
    harness::run(async {
        for (catalog, table) in KINDS {
            let (server, watch) = start(Duration::from_millis(300)).await;
            let client = server.client(catalog).await;
            client.run(&format!("CREATE TABLE t {table}")).await;
            client.run("ALTER TABLE t SET TBLPROPERTIES ('write-only' = 'true')").await;
            client.run("INSERT INTO t VALUES (100, 0), (101, 0)").await;
            insert_each(&client, "t", 0..18).await;
            client.run("ALTER TABLE t UNSET TBLPROPERTIES ('write-only')").await;
            insert_each(&client, "t", 18..19).await;
            let (arrived, release) = watch.hold_next_write();
            arrived.await.unwrap();
            assert_eq!(client.run("DELETE FROM t WHERE id IN (3, 100)").await, 2);
            drop(release);
            eventually("a compaction", async || count(&client, "t$files").await <= 3).await;
            assert_eq!(client.rows("SELECT count(*), sum(id) FROM t").await, ["19 269"], "{table}");
        }
    });
}

#[test]
fn it_waits_for_a_transaction_that_depends_on_the_files() {
    harness::run(async {
        for (catalog, table) in KINDS {
            let (server, _) = start(Duration::from_millis(5)).await;
            let (client, other) = (server.client(catalog).await, server.client(catalog).await);
            for sql in [&format!("CREATE TABLE t {table}"), "INSERT INTO t VALUES (100, 0)", "BEGIN"] {
                client.run(sql).await;
            }
            client.run("UPDATE t SET v = 1000 WHERE id = 100").await;
            insert_each(&other, "t", 0..20).await;
            tokio::time::sleep(Duration::from_millis(200)).await;
            assert_eq!(count(&other, "t$files").await, 21);
            client.run("COMMIT").await;
            eventually("a compaction", async || count(&client, "t$files").await < 5).await;
            assert_eq!(other.rows("SELECT count(*), sum(v) FROM t").await, ["21 1190"], "{table}");
        }
    });
}

#[test]
fn it_compacts_a_branch_and_leaves_a_fast_forward_possible() {
    harness::run(async {
        let (server, _) = start(Duration::from_millis(5)).await;
        let client = server.client("iceberg").await;
        client.run("CREATE TABLE t (id BIGINT, v BIGINT) WITH ('write-only' = 'true')").await;
        insert_each(&client, "t", 0..17).await;
        client.run("ALTER TABLE t UNSET TBLPROPERTIES ('write-only')").await;
        // A transaction holds the compaction off until the branch exists.
        let holder = server.client("iceberg").await;
        for sql in ["BEGIN", "DELETE FROM t WHERE id = 0"] {
            holder.run(sql).await;
        }
        insert_each(&client, "t", 17..18).await;
        client.run("ALTER TABLE t CREATE BRANCH b").await;
        insert_each(&client, "default.t.branch_b", 18..19).await;
        holder.run("ROLLBACK").await;
        eventually("a compaction", async || count(&client, "default.t.branch_b$files").await < 5).await;
        tokio::time::sleep(Duration::from_millis(200)).await;
        assert_eq!(count(&client, "t$files").await, 18);
        client.rows("CALL system.fast_forward('default.t', 'main', 'b')").await;
        assert_eq!(client.rows("SELECT count(*), sum(v) FROM t").await, ["19 171"]);
    });
}
