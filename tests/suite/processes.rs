//! Statements that would run for hours: others pass them, and they can be seen and stopped.

use std::time::Duration;

use boathouse_base::settings::Settings;
use boathouse_engine::EngineConfig;
use tokio::task::JoinHandle;
use tonic::{Code, Status};

use crate::harness::{self, Client, FORMATS, TestServer, cells, files_under};

const JOIN: &str = "SELECT count(*) FROM range(900000) a, range(900000) b WHERE a.value * 3 + b.value < 0";
/// Each computes in another loop that yields no row.
const ENDLESS: &[&str] = &[
    JOIN,
    "SELECT count(*) FROM range(900000) a, range(900000) b WHERE a.value < b.value AND a.value + b.value < 0",
    "SELECT count(*) FROM range(900000) a, range(900000) b WHERE a.value <> b.value AND a.value + b.value IS NULL",
    "SELECT max(a.value) FROM range(9000000) a, range(9000000) b",
    "SELECT count(*) FROM same a JOIN same b ON a.k = b.k AND a.v < b.v AND a.v > b.v",
    "SELECT max(a.v) FROM same a JOIN same b ON a.k = b.k",
    "SELECT count(*) FROM same a WHERE NOT EXISTS (SELECT 1 FROM same b WHERE a.k = b.k)",
    "SELECT count(*) FROM same a WHERE NOT EXISTS (SELECT 1 FROM same b WHERE a.v + b.k < 0)",
    "WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL SELECT n FROM r) SELECT count(*) FROM r",
    "SELECT max(m) FROM (SELECT median(v) OVER (ORDER BY v) m FROM same)",
    "SELECT max(m) FROM (SELECT median(v) OVER (ORDER BY v ROWS 400000 PRECEDING) m FROM same)",
    "SELECT regexp_count(repeat('A', 900000), '.*[^A-Z]|[A-Z]')",
    "SELECT repeat('a', 9000000) LIKE '%' || repeat('a_', 3000) || 'b'",
    "SELECT count(*) FROM range(2) WHERE repeat('a', 9000000 + value) ILIKE '%' || repeat('a_', 3000 + value) || 'b'",
    "SELECT regexp_replace(repeat('ab', 9000000), '(a.){3000}c', 'd\\1')",
    "SELECT size(filter(l, x -> array_has(l, -x))) FROM (SELECT range(1, 1000000) AS l)",
    "SELECT repeat('é', 9000000) ~ '(é.){3000}b\\b|é\\bx'",
    "SELECT levenshtein(repeat('a', 3000000), repeat('b', 3000000))",
    "SELECT count(*) FROM range(9000) WHERE 'a' ILIKE '%' || repeat('é_', 100) || value::STRING",
];

/// The rows of SHOW PROCESSLIST, less its own.
pub async fn others(client: &Client) -> Vec<Vec<String>> {
    let mut rows = cells(&client.query("SHOW PROCESSLIST").await.unwrap());
    rows.retain(|row| row[5] != "SHOW PROCESSLIST");
    rows
}

pub async fn until(client: &Client, holds: impl Fn(&[Vec<String>]) -> bool) -> Vec<Vec<String>> {
    loop {
        let rows = others(client).await;
        if holds(&rows) {
            return rows;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

pub fn begin(client: &Client, sql: &str) -> JoinHandle<Result<u64, Status>> {
    let (client, sql) = (client.clone(), sql.to_owned());
    tokio::spawn(async move { client.execute(&sql).await })
}

/// The id of the statement, once it has got into its loop.
async fn under_way(client: &Client, sql: &str) -> String {
    let is_it = |row: &Vec<String>| row[5] == sql && row[3].parse::<u64>().unwrap() > 700;
    until(client, |rows| rows.iter().any(is_it)).await.into_iter().find(is_it).unwrap().remove(0)
}

#[test]
fn every_endless_statement_can_be_killed() {
    harness::run(async {
        let server = TestServer::start().await;
        let client = server.client("iceberg").await;
        client.run("CREATE TABLE same AS SELECT value / 9000000 AS k, value AS v FROM range(900000)").await;
        for sql in ENDLESS {
            let statement = begin(&client, sql);
            client.run(&format!("KILL QUERY {}", under_way(&client, sql).await)).await;
            let refusal = statement.await.unwrap().unwrap_err();
            assert_eq!(harness::describe(&refusal), "CANCELLED: the statement was cancelled by KILL QUERY", "{sql}");
            until(&client, <[_]>::is_empty).await;
        }
        assert_eq!(client.error("KILL QUERY 1").await.code(), Code::NotFound);
        assert_eq!(client.error("KILL QUERY 'all'").await.code(), Code::InvalidArgument);
    });
}

/// Comparing every pair, each of these would take hours.
#[test]
fn searches_in_huge_values_and_range_joins_end() {
    harness::run(async {
        let server = TestServer::start().await;
        let client = server.client("iceberg").await;
        let (text, intervals) = (
            "repeat('a', 2000000)",
            "(SELECT value AS lo, IF(value % 100000 = 0, 999999, value) AS hi FROM range(200000)) b",
        );
        for (sql, answer) in [
            (format!("SELECT strpos(repeat({text}, 4) || 'b', {text} || 'b')"), "6000001"),
            (format!("SELECT btrim({text} || 'c', repeat('b', 2000000) || 'a')"), "c"),
            ("SELECT array_has_all(range(300000), range(300000))".into(), "true"),
            ("SELECT arrays_overlap(range(300000), range(300000, 600000))".into(), "false"),
            (format!("SELECT count(*) FROM range(200000) a JOIN {intervals} ON a.value BETWEEN lo AND hi"), "499998"),
            ("SELECT count(*) FROM range(200000) a SEMI JOIN range(200001) b ON a.value < b.value".into(), "200000"),
            ("SELECT count(*) FROM range(200001) a ANTI JOIN range(200000) b ON a.value < b.value".into(), "2"),
        ] {
            assert_eq!(client.rows(&sql).await, [answer], "{sql}");
        }
    });
}

#[test]
fn others_are_served_beside_endless_joins_which_stop_with_their_clients() {
    harness::run(async {
        let server = TestServer::start().await;
        let client = server.client("paimon").await;
        let count = 2 * boathouse_base::cpu::cores();
        let joins: Vec<_> = (0..count).map(|_| begin(&client, JOIN)).collect();
        let is_joining = |row: &&Vec<String>| row[2] == "running" && row[4] != "0";
        let rows = until(&client, |rows| rows.iter().filter(is_joining).count() == count).await;
        assert_eq!((rows[0][1].as_str(), rows[0][5].as_str()), ("anonymous", JOIN));
        assert_eq!(client.run("CREATE TABLE t AS SELECT 1 AS a").await, 1);
        joins.iter().for_each(JoinHandle::abort);
        until(&client, <[_]>::is_empty).await;
    });
}

#[test]
fn a_killed_write_leaves_nothing_and_frees_its_table() {
    harness::run(async {
        let server = TestServer::start().await;
        for format in FORMATS {
            let client = server.client(format).await;
            client.run("CREATE TABLE t AS SELECT CAST(7 AS BIGINT) AS a").await;
            let files = || files_under(&server.warehouse().join(format));
            let (before, sql) =
                (files(), format!("INSERT OVERWRITE t SELECT value FROM range(100000) UNION ALL {JOIN}"));
            let write = begin(&client, &sql);
            let id = under_way(&client, &sql).await;

            let dropping = begin(&client, "DROP TABLE t");
            let rows = until(&client, |rows| rows.iter().any(|row| row[2] == "waiting")).await;
            client.run(&format!("KILL QUERY {}", rows[1][0])).await;
            assert_eq!(dropping.await.unwrap().unwrap_err().code(), Code::Cancelled);

            client.run(&format!("KILL QUERY {id}")).await;
            assert_eq!(write.await.unwrap().unwrap_err().code(), Code::Cancelled);
            while files() != before {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            assert_eq!(client.run("DELETE FROM t WHERE a = 7").await, 1);
        }
    });
}

#[test]
fn a_timeout_comes_from_the_session_or_else_from_the_server() {
    harness::run(async {
        let settings = Settings { statement_timeout: Duration::from_secs(2), ..Settings::default() };
        let server = TestServer::start_with(EngineConfig { settings, ..EngineConfig::default() }).await;
        let client = server.session().await;
        let stopped =
            |after| format!("DEADLINE_EXCEEDED: the statement was stopped by its statement_timeout of {after}");
        assert_eq!(harness::describe(&client.error(JOIN).await), stopped("2s"));
        client.run("SET statement_timeout = '1ms'").await;
        assert_eq!(harness::describe(&client.error(&format!("CREATE TABLE t AS {JOIN}")).await), stopped("1ms"));
        client.run("SET statement_timeout = 0").await;
        assert_eq!(client.rows("SHOW VARIABLES LIKE 'statement%'").await, ["statement_timeout 0s"]);
        assert_eq!(client.run("SHOW TABLES").await, 0);
        assert!(client.error("SET statement_timeout = 30").await.message().contains("with its unit"));
        client.run("RESET statement_timeout").await;
        assert_eq!(harness::describe(&client.error(JOIN).await), stopped("2s"));
    });
}
