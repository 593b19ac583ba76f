//! Writes that arrive while a commit is held back, and so form a group.

use tokio::task::JoinHandle;
use tonic::{Code, Status};

use super::{KINDS, count};
use crate::compaction::watch::Watch;
use crate::harness::{self, Client};
use crate::processes::{begin, until};

/// Returns once it is the last of `place` writes that wait.
async fn enqueue(client: &Client, sql: &str, place: usize) -> JoinHandle<Result<u64, Status>> {
    let write = begin(client, sql);
    until(client, |rows| rows.iter().filter(|row| row[2] == "waiting").count() == place).await;
    write
}

#[test]
fn waiting_writes_share_a_file_and_a_commit_and_fail_alone() {
    harness::run(async {
        for (catalog, table) in KINDS {
            let (server, watch) = Watch::start().await;
            let client = server.client(catalog).await;
            client.run(&format!("CREATE TABLE t {table}")).await;
            let (arrived, release) = watch.hold_next_write();
            let first = begin(&client, "INSERT INTO t VALUES (1, 1)");
            arrived.await.unwrap();

            let earlier = enqueue(&client, "INSERT INTO t VALUES (2, 20), (3, 30)", 1).await;
            let killed = enqueue(&client, "INSERT INTO t VALUES (4, 40)", 2).await;
            let later = enqueue(&client, "INSERT INTO t VALUES (2, 1 + 1)", 3).await;
            let mut twins = Vec::new();
            for place in [4, 5] {
                let twin = server.client(catalog).await;
                twin.run("SET commit_token = 'twin:1'").await;
                twins.push(enqueue(&twin, "INSERT INTO t VALUES (5, 50)", place).await);
            }
            assert_eq!(client.error("INSERT INTO t VALUES (6, 60), (NULL, 0)").await.code(), Code::InvalidArgument);
            let listed = until(&client, |_| true).await;
            client.run(&format!("KILL QUERY {}", listed.iter().find(|row| row[5].contains("40")).unwrap()[0])).await;
            assert_eq!(killed.await.unwrap().unwrap_err().code(), Code::Cancelled);
            drop(release);

            for (write, row_count) in [(first, 1), (earlier, 2), (later, 1), (twins.remove(0), 1)] {
                assert_eq!(write.await.unwrap().unwrap(), row_count);
            }
            assert_eq!(twins.remove(0).await.unwrap().unwrap_err().code(), Code::AlreadyExists);
            let mut expected = vec!["1 1", "2 2", "2 20", "3 30", "5 50"];
            expected.retain(|row| *row != "2 20" || !table.contains("PRIMARY KEY"));
            assert_eq!(client.rows("SELECT * FROM t ORDER BY id, v").await, expected, "{table}");
            assert_eq!((count(&client, "t$snapshots").await, count(&client, "t$files").await), (2, 2), "{table}");
            assert_eq!(client.rows("SELECT * FROM t$writers").await, ["twin 1"]);
        }
    });
}

#[test]
fn a_write_that_is_killed_while_its_group_writes_is_taken_out() {
    harness::run(async {
        for (catalog, table) in KINDS {
            let (server, watch) = Watch::start().await;
            let client = server.client(catalog).await;
            client.run(&format!("CREATE TABLE t {table}")).await;
            let (arrived, release) = watch.hold_next_write();
            let first = begin(&client, "INSERT INTO t VALUES (1, 1)");
            arrived.await.unwrap();
            let killed = enqueue(&client, "INSERT INTO t VALUES (2, 40)", 1).await;
            let kept = enqueue(&client, "INSERT INTO t VALUES (3, 3)", 2).await;
            let (arrived, release_group) = watch.hold_next_write();
            drop(release);
            arrived.await.unwrap();

            let listed = until(&client, |_| true).await;
            client.run(&format!("KILL QUERY {}", listed.iter().find(|row| row[5].contains("40")).unwrap()[0])).await;
            assert_eq!(killed.await.unwrap().unwrap_err().code(), Code::Cancelled);
            drop(release_group);
            assert_eq!((first.await.unwrap().unwrap(), kept.await.unwrap().unwrap()), (1, 1));
            assert_eq!(client.rows("SELECT * FROM t ORDER BY id").await, ["1 1", "3 3"], "{table}");
        }
    });
}

#[test]
fn a_group_follows_what_another_server_has_done_to_the_table() {
    harness::run(async {
        for (catalog, table) in KINDS {
            let (server, watch) = Watch::start().await;
            let config = boathouse_engine::EngineConfig { warehouse: server.warehouse().into(), ..Default::default() };
            let other_server = harness::TestServer::start_with(config).await;
            let (client, other) = (server.client(catalog).await, other_server.client(catalog).await);
            client.run(&format!("CREATE TABLE t {table}")).await;
            let loader = server.client(catalog).await;
            loader.run("SET commit_token = 'loader:1'").await;
            let (arrived, release) = watch.hold_next_write();
            let first = begin(&client, "INSERT INTO t VALUES (1, 1)");
            arrived.await.unwrap();
            let repeated = enqueue(&loader, "INSERT INTO t (id, v) VALUES (2, 2)", 1).await;
            let plain = enqueue(&client, "INSERT INTO t (id, v) VALUES (3, 3)", 2).await;

            for sql in ["SET commit_token = 'loader:1'", "INSERT INTO t VALUES (2, 2)"] {
                other.run(sql).await;
            }
            drop(release);
            assert_eq!((first.await.unwrap().unwrap(), plain.await.unwrap().unwrap()), (1, 1));
            assert_eq!(repeated.await.unwrap().unwrap_err().code(), Code::AlreadyExists);
            other.run("ALTER TABLE t ADD COLUMN n INT").await;
            client.run("INSERT INTO t VALUES (4, 4, 4)").await;
            assert_eq!(other.rows("SELECT * FROM t ORDER BY id").await, ["1 1 NULL", "2 2 NULL", "3 3 NULL", "4 4 4"]);
        }
    });
}

#[test]
fn a_group_holds_the_writes_to_one_branch() {
    harness::run(async {
        let (server, watch) = Watch::start().await;
        let client = server.client("iceberg").await;
        for sql in ["CREATE TABLE t AS SELECT 0 AS id", "ALTER TABLE t CREATE BRANCH b"] {
            client.run(sql).await;
        }
        let (arrived, release) = watch.hold_next_write();
        let mut writes = vec![begin(&client, "INSERT INTO t VALUES (1)")];
        arrived.await.unwrap();
        for (place, table) in (1..).zip(["default.t.branch_b", "t", "default.t.branch_b", "t"]) {
            writes.push(enqueue(&client, &format!("INSERT INTO {table} VALUES ({})", place + 1), place).await);
        }
        drop(release);
        for write in writes {
            assert_eq!(write.await.unwrap().unwrap(), 1);
        }
        assert_eq!(client.rows("SELECT id FROM t ORDER BY id").await, ["0", "1", "3", "5"]);
        assert_eq!(client.rows("SELECT id FROM default.t.branch_b ORDER BY id").await, ["0", "2", "4"]);
        assert_eq!(count(&client, "t$snapshots").await, 4);
    });
}
