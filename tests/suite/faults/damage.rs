//! A missing, cut or overwritten file fails the query by name, and never gives fewer rows.

use std::path::PathBuf;

use boathouse_engine::EngineConfig;

use super::files_under;
use crate::harness::{self, TestServer};

const QUERY: &str = "SELECT * FROM t ORDER BY id";
const ROWS: [&str; 3] = ["1 x", "3 c", "4 d"];

/// It has cached none of the table's metadata.
async fn fresh_server(beside: &TestServer) -> TestServer {
    TestServer::start_with(EngineConfig { warehouse: beside.warehouse().into(), ..Default::default() }).await
}

/// Where an Avro file can be cut and stay valid: after each copy of the marker that it ends in.
fn block_ends(file: &[u8]) -> Vec<usize> {
    let Some(marker) = file.last_chunk::<16>().filter(|_| file.starts_with(b"Obj\x01")) else { return Vec::new() };
    (16..file.len()).filter(|&end| file[..end].ends_with(marker)).collect()
}

/// Damages each of the table's files in turn. One that the current state does not need may go unnoticed.
async fn damage_each_file(catalog: &str, table: &str) {
    let writer = TestServer::start().await;
    let client = writer.client(catalog).await;
    client.run(&format!("CREATE TABLE t {table}")).await;
    client.run("INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')").await;
    client
        .run(
            "MERGE INTO t USING (VALUES (1, 'x'), (2, NULL)) s(id, v) ON t.id = s.id
                WHEN MATCHED AND s.v IS NULL THEN DELETE WHEN MATCHED THEN UPDATE SET *",
        )
        .await;
    client.run("INSERT INTO t VALUES (4, 'd')").await;

    let mut noticed = 0;
    let folder = writer.warehouse().join(catalog).join(if catalog == "paimon" { "default.db" } else { "default" });
    for file in files_under(&folder) {
        let (whole, name) = (std::fs::read(&file).unwrap(), file.file_name().unwrap().to_str().unwrap());
        // Without its latest snapshot file, a Paimon table has been rolled back, as other engines do it.
        let missing = (name != "snapshot-3").then_some(None);
        let cuts = std::iter::once(whole.len() / 8).chain(block_ends(&whole)).map(|end| Some(whole[..end].to_vec()));
        for damaged in cuts.chain([Some(vec![0x5A; whole.len()])]).chain(missing) {
            match &damaged {
                Some(bytes) => std::fs::write(&file, bytes).unwrap(),
                None => std::fs::remove_file(&file).unwrap(),
            }
            let reader = fresh_server(&writer).await;
            match reader.client(catalog).await.query(QUERY).await {
                Ok(batches) => {
                    let rows: Vec<_> = harness::cells(&batches).iter().map(|row| row.join(" ")).collect();
                    assert_eq!(rows, ROWS, "{name}");
                }
                Err(status) => {
                    assert!(status.message().contains(name), "{name}: {status}");
                    noticed += 1;
                }
            }
        }
        std::fs::write(&file, whole).unwrap();
    }
    assert!(noticed >= 6, "only {noticed} kinds of damage were noticed");
}

#[test]
fn iceberg() {
    harness::run(damage_each_file("iceberg", "(id INT, v STRING)"));
}

#[test]
fn paimon() {
    harness::run(damage_each_file("paimon", "(id INT, v STRING)"));
}

#[test]
fn paimon_keyed() {
    harness::run(damage_each_file("paimon", "(id INT, v STRING, PRIMARY KEY (id)) WITH ('bucket' = '1')"));
}

/// A Paimon table `t` with the ids 1 to 5, each in a snapshot of its own, and the table's folder.
async fn five_commits(definition: &str) -> (TestServer, PathBuf) {
    let server = TestServer::start().await;
    let client = server.client("paimon").await;
    client.run(&format!("CREATE TABLE t ({definition})")).await;
    for id in 1..=5 {
        client.run(&format!("INSERT INTO t VALUES ({id})")).await;
    }
    let folder = server.warehouse().join("paimon/default.db/t");
    (server, folder)
}

#[test]
fn a_cut_list_is_noticed_without_its_size() {
    harness::run(async {
        let (server, folder) = five_commits("id INT").await;
        let file = folder.join("snapshot/snapshot-5");
        let mut snapshot: serde_json::Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        snapshot["baseManifestListSize"].take();
        std::fs::write(file, snapshot.to_string()).unwrap();
        assert_eq!(fresh_server(&server).await.client("paimon").await.rows("SELECT sum(id) FROM t").await, ["15"]);

        let name = snapshot["baseManifestList"].as_str().unwrap();
        let list = folder.join("manifest").join(name);
        let whole = std::fs::read(&list).unwrap();
        std::fs::write(list, &whole[..block_ends(&whole)[0]]).unwrap();
        let server = fresh_server(&server).await;
        let client = server.client("paimon").await;
        for sql in ["SELECT * FROM t", "INSERT INTO t VALUES (6)", "CALL sys.remove_orphan_files('default.t')"] {
            let error = client.error(sql).await;
            assert!(error.message().contains(name), "{sql}: {error}");
        }
    });
}

#[test]
fn a_stale_hint_before_a_missing_snapshot_hides_no_commit() {
    harness::run(async {
        let (server, folder) = five_commits("id INT").await;
        std::fs::remove_file(folder.join("snapshot/snapshot-3")).unwrap();
        std::fs::write(folder.join("snapshot/LATEST"), "2").unwrap();
        let server = fresh_server(&server).await;
        let client = server.client("paimon").await;
        client.run("INSERT INTO t VALUES (100)").await;
        assert_eq!(client.rows("SELECT sum(id) FROM t").await, ["115"]);
    });
}

#[test]
fn a_missing_newest_snapshot_is_told_from_a_rollback_and_from_a_wrong_hint() {
    harness::run(async {
        let (server, folder) = five_commits("id INT").await;
        let (hint, sum) = (folder.join("snapshot/LATEST"), "SELECT sum(id) FROM t");
        std::fs::write(&hint, "9").unwrap();
        assert_eq!(fresh_server(&server).await.client("paimon").await.rows(sum).await, ["15"]);

        std::fs::write(&hint, "5").unwrap();
        for id in (1..=5).rev() {
            std::fs::remove_file(folder.join(format!("snapshot/snapshot-{id}"))).unwrap();
            let fresh = fresh_server(&server).await;
            for client in [server.client("paimon").await, fresh.client("paimon").await] {
                for sql in [sum, "INSERT INTO t VALUES (6)", "CALL sys.remove_orphan_files('default.t')"] {
                    let error = client.error(sql).await;
                    assert!(error.message().contains("snapshot-5 is missing"), "{sql}: {error}");
                }
            }
            if id == 5 {
                std::fs::write(&hint, "4").unwrap();
                assert_eq!(fresh.client("paimon").await.rows(sum).await, ["10"]);
                std::fs::write(&hint, "5").unwrap();
            }
        }
        server.client("paimon").await.run("DROP TABLE t").await;
    });
}

#[test]
fn a_wiped_hash_index_takes_no_write() {
    harness::run(async {
        let (server, folder) = five_commits("id INT, PRIMARY KEY (id)").await;
        for file in files_under(&folder.join("index")) {
            std::fs::write(&file, vec![0; std::fs::read(&file).unwrap().len()]).unwrap();
        }
        let error = fresh_server(&server).await.client("paimon").await.error("INSERT INTO t VALUES (1)").await;
        assert!(error.message().contains("/index/index-"), "{error}");
    });
}
