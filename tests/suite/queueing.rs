//! More work at once than the memory limit has room for.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use boathouse_engine::EngineConfig;
use futures::future::join_all;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tonic::Code;

use crate::harness::{self, FORMATS, Mode, TestServer, ingest_messages};
use crate::processes::{begin, until};

async fn small_server() -> TestServer {
    TestServer::start_with(EngineConfig { memory_limit_bytes: Some(32 << 20), ..EngineConfig::default() }).await
}

#[test]
fn statements_that_fit_only_one_at_a_time_all_succeed() {
    harness::run(async {
        let server = small_server().await;
        let client = server.session().await;
        // One group's values cannot spill.
        let sql = "SELECT cardinality(array_agg(value)) FROM range(1100000)";
        for rows in join_all((0..12).map(|_| client.rows(sql))).await {
            assert_eq!(rows, ["1100000"]);
        }
    });
}

#[test]
fn readers_that_stall_hold_up_nobody_and_lose_no_row() {
    harness::run(async {
        let server = small_server().await;
        let mut stalled = Vec::new();
        for _ in 0..5 {
            let client = server.session().await;
            let info = client.submit("SELECT value FROM range(1500000) ORDER BY value DESC").await.unwrap();
            let mut rows = client.open(&info).await.unwrap();
            stalled.push((rows.next().await.unwrap().unwrap(), rows));
        }
        for (first, rest) in stalled {
            let batches: Vec<_> = stream::iter([Ok(first)]).chain(rest).try_collect().await.unwrap();
            let values = batches.iter().flat_map(|batch| Int64Array::from(batch.column(0).to_data()).values().to_vec());
            assert!(values.eq((0..1_500_000).rev()));
        }
    });
}

#[test]
fn a_statement_that_waits_its_turn_can_be_killed_and_small_ones_pass_it() {
    harness::run(async {
        let server = small_server().await;
        let client = server.session().await;
        let endless = "SELECT DISTINCT value % 2 FROM range(1000000000000) ORDER BY 1";
        let statements: Vec<_> = (0..5).map(|_| begin(&client, endless)).collect();
        let rows = until(&client, |rows| rows.len() == 5 && rows.iter().any(|row| row[2] == "waiting")).await;
        assert_eq!(client.rows("SELECT sum(value) FROM range(10)").await, ["45"]);
        for row in rows.iter().rev() {
            client.run(&format!("KILL QUERY {}", row[0])).await;
        }
        for outcome in join_all(statements).await {
            assert_eq!(outcome.unwrap().unwrap_err().code(), Code::Cancelled);
        }
    });
}

#[test]
fn plans_that_build_large_values_take_turns() {
    harness::run(async {
        let server = small_server().await;
        let client = server.session().await;
        let sql = |rows: u64| {
            format!("SELECT max(length(repeat('a', CASE value WHEN 0 THEN 5000000 ELSE 0 END))) FROM range({rows})")
        };
        let endless = begin(&client, &sql(1 << 50));
        let is_old = |row: &Vec<String>| row[3].parse::<u64>().unwrap() > 700;
        let first = until(&client, |rows| rows.iter().any(is_old) || endless.is_finished()).await;
        let second = begin(&client, &sql(2));
        until(&client, |rows| rows.iter().filter(|row| is_old(row)).count() == 2 || second.is_finished()).await;
        assert!(!second.is_finished());
        assert_eq!(client.rows("SELECT length(repeat('a', value)) FROM range(7, 8)").await, ["7"]);
        client.run(&format!("KILL QUERY {}", first[0][0])).await;
        assert_eq!(endless.await.unwrap().unwrap_err().code(), Code::Cancelled);
        second.await.unwrap().unwrap();
    });
}

#[test]
fn ingests_that_wait_for_their_clients_hold_up_no_other() {
    harness::run(async {
        let server = small_server().await;
        let rows =
            RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from_iter_values(0..100_000)) as _)]).unwrap();
        for format in FORMATS {
            let client = server.client(format).await;
            client.run("CREATE TABLE t (id BIGINT)").await;
            let (ending, ended) = futures::channel::oneshot::channel::<()>();
            let ended = ended.shared();
            let open_ingest = |_| {
                let end = stream::pending().take_until(ended.clone());
                client.put(stream::iter(ingest_messages("t", Mode::Append, vec![rows.clone(); 2])).chain(end))
            };
            let latecomer = async {
                until(&client, |rows| rows.len() == 8).await;
                client.ingest("t", Mode::Append, vec![rows.clone(); 3]).await.unwrap();
                drop(ending);
            };
            let (counts, ()) = tokio::join!(join_all((0..8).map(open_ingest)), latecomer);
            assert!(counts.into_iter().all(|count| count.unwrap() == 200_000));
            assert_eq!(client.rows("SELECT count(*), sum(id) FROM t").await, ["1900000 94999050000"]);
        }
    });
}

#[test]
fn text_that_an_aggregate_collects_counts_against_the_limit() {
    harness::run(async {
        let server = small_server().await;
        let client = server.session().await;
        let rows = "(SELECT value AS id, repeat(md5(value::STRING), 32) AS s FROM range(60000))";
        for value in ["s", "s::BINARY", "[s]", "named_struct('s', s)", "map('k', s)", "s::VARIANT"] {
            let refusal = client.error(&format!("SELECT size(collect_list({value})) FROM {rows}")).await;
            assert_eq!(refusal.code(), Code::ResourceExhausted, "{value}");
        }
        let lists = format!("SELECT min(id) AS id, array_agg(s::VARIANT) AS docs FROM {rows} GROUP BY id DIV 2");
        let right = "array_contains(docs::ARRAY<STRING>, repeat(md5(id::STRING), 32))";
        assert_eq!(client.rows(&format!("SELECT count(*) FROM ({lists}) WHERE {right}")).await, ["30000"]);
    });
}

#[test]
fn a_value_larger_than_the_limit_is_refused_before_it_is_made() {
    harness::run(async {
        let server = small_server().await;
        let client = server.session().await;
        for call in [
            "repeat('abcd', n)",
            "lpad('a', n * 4, 'b')",
            "rpad('a', n * 4)",
            "range(n)",
            "generate_series(n, 0, -1)",
            "array_repeat(1, n)",
            "array_repeat(repeat('a', 10000), n / 1000)",
            "array_resize([1], n, 0)",
            "regexp_replace(repeat('a', n / 100), 'a', repeat('b', 1000), 'g')",
            "array_to_string(range(n / 100), repeat('b', 1000))",
            "replace(repeat('a', n / 100), 'a', repeat('b', 1000))",
        ] {
            let query = |n: u64| format!("SELECT {call} FROM (SELECT value + {n} AS n FROM range(1))");
            assert_eq!(client.run(&query(1000)).await, 1, "{call}");
            let refusal = client.error(&query(20_000_000)).await;
            assert!(refusal.message().contains("more than --memory-limit"), "{call}: {refusal}");
        }
    });
}
