//! Statements that are several times larger than the memory limit.
//!
//! `BOATHOUSE_TEST_SCALE` multiplies the sizes. At 16, the limit is 256 MiB and there are over 10,000 partitions.

use std::time::Duration;

use boathouse_engine::EngineConfig;

use crate::harness::{self, Client, FORMATS, TestServer};

/// Each row holds this much text, which cannot be shared between rows.
const ROW_BYTES: u64 = 1000;
const TEXT: &str = "concat(value, repeat('x', 1000))";

fn scale() -> u64 {
    std::env::var("BOATHOUSE_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap())
}

fn limit_bytes() -> u64 {
    scale() * (16 << 20)
}

/// Four times the limit.
fn row_count() -> u64 {
    4 * limit_bytes() / ROW_BYTES
}

async fn limited(catalog: &str) -> (TestServer, Client) {
    let server =
        TestServer::start_with(EngineConfig { memory_limit_bytes: Some(limit_bytes()), ..Default::default() }).await;
    let client = server.client(catalog).await;
    (server, client)
}

/// Runs a write, and checks that it reserves memory, within the limit.
async fn write_within_limit(server: &TestServer, client: &Client, sql: &str) -> u64 {
    let mut peak_bytes = 0;
    let watch = async {
        loop {
            peak_bytes = peak_bytes.max(server.engine().memory_used_bytes() as u64);
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    let count = tokio::select! { count = client.run(sql) => count, () = watch => 0 };
    assert!(0 < peak_bytes && peak_bytes <= limit_bytes(), "{peak_bytes} bytes for {sql}");
    assert_eq!(server.engine().memory_used_bytes(), 0);
    count
}

#[test]
fn an_insert_into_many_partitions_makes_one_file_for_each() {
    harness::run(async {
        let (rows, partitions) = (row_count() / 2, 40 * scale() * scale());
        for catalog in FORMATS {
            let (server, client) = limited(catalog).await;
            client.run("CREATE TABLE t (id BIGINT, p BIGINT, v STRING) PARTITIONED BY (p)").await;
            let insert = format!("INSERT INTO t SELECT value, value % {partitions}, {TEXT} FROM range({rows})");
            assert_eq!(write_within_limit(&server, &client, &insert).await, rows);
            assert_eq!(client.run("SELECT file_path FROM t$files").await, partitions);
            let check = format!("SELECT count(*), sum(id) FROM t WHERE p = id % {partitions} AND v LIKE id || 'x%'");
            assert_eq!(client.rows(&check).await, [format!("{rows} {}", rows * (rows - 1) / 2)]);
        }
    });
}

#[test]
fn the_last_row_of_a_key_wins_across_spills() {
    harness::run(async {
        let (server, client) = limited("paimon").await;
        let keys = row_count() / 3;
        client.run("CREATE TABLE t (k BIGINT, id BIGINT, v STRING, PRIMARY KEY (k)) WITH ('bucket' = '3')").await;
        let insert = format!("INSERT INTO t SELECT value % {keys}, value, {TEXT} FROM range({})", 3 * keys);
        write_within_limit(&server, &client, &insert).await;
        assert_eq!(client.rows("SELECT count(*), sum(record_count) FROM t$files").await, [format!("3 {keys}")]);
        let check = format!("SELECT count(*) FROM t WHERE id = k + 2 * {keys} AND v LIKE id || 'x%'");
        assert_eq!(client.rows(&check).await, [keys.to_string()]);
    });
}

#[test]
fn a_sort_and_a_merge_spill() {
    harness::run(async {
        let rows = row_count() / 2 * 2;
        for catalog in FORMATS {
            let (_server, client) = limited(catalog).await;
            client.run(&format!("CREATE TABLE t AS SELECT value AS id, {TEXT} AS v FROM range({rows})")).await;
            let sorted = format!("CREATE TABLE s AS SELECT id + {} AS id, v FROM t ORDER BY v DESC", rows / 2);
            assert_eq!(client.run(&sorted).await, rows);
            let merge = "MERGE INTO t USING s ON t.id = s.id
                         WHEN MATCHED AND s.v <> t.v THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *";
            assert_eq!(client.run(merge).await, rows);
            let moved = format!("SELECT count(*), count(*) FILTER (WHERE v LIKE (id - {}) || 'x%') FROM t", rows / 2);
            assert_eq!(client.rows(&moved).await, [format!("{} {rows}", rows / 2 * 3)]);
        }
    });
}

async fn with_texts() -> (TestServer, Client, u64) {
    let (server, client) = limited("iceberg").await;
    let rows = row_count();
    client.run(&format!("CREATE TABLE t AS SELECT value AS id, {TEXT} AS v FROM range({rows})")).await;
    (server, client, rows)
}

async fn analysis(client: &Client, query: &str) -> String {
    client.rows(&format!("EXPLAIN ANALYZE {query}")).await.concat()
}

#[test]
fn wide_rows_come_in_batches_that_fit() {
    harness::run(async {
        let (_server, client) = limited("iceberg").await;
        let made = "SELECT value AS id, repeat(CAST(value + 1000 AS STRING), 50000) AS v FROM range(100)";
        client.run(&format!("CREATE TABLE t AS {made}")).await;
        // A row takes 200 KB, whether the table's footer tells so or the expression does.
        for source in ["t", &format!("({made})")] {
            let query = format!("SELECT v FROM {source} WHERE length(v) + id > 0");
            assert_eq!(client.rows(&format!("SELECT count(*) FROM ({query} GROUP BY v)")).await, ["100"]);
            let plan = analysis(&client, &query).await;
            let filter = plan.lines().find(|line| line.contains("FilterExec") || line.contains("filter=")).unwrap();
            assert!(filter.contains("output_batches=100,"), "{filter}");
        }
    });
}

#[test]
fn a_sort_with_a_large_limit_spills() {
    harness::run(async {
        let (_server, client, rows) = with_texts().await;
        let kept = rows - 10;
        let query =
            format!("SELECT count(v), min(id) FROM (SELECT * FROM t ORDER BY id DESC LIMIT {kept}) WHERE v <> ''");
        assert_eq!(client.rows(&query).await, [format!("{kept} 10")]);
    });
}

#[test]
fn a_sort_merge_join_gives_its_condition_the_right_columns() {
    harness::run(async {
        let (_server, client, rows) = with_texts().await;
        client.run("CREATE TABLE u AS SELECT id % 3 AS small, id, id + 3 AS large, v FROM t").await;
        // Read from the select list, the condition would be `a.id < b.id`.
        let pairs = "a.id, a.v, b.v AS w, b.id AS other FROM u a JOIN u b ON a.id = b.id AND a.small < b.large";
        assert_eq!(client.run(&format!("CREATE TABLE pairs AS SELECT {pairs}")).await, rows);
    });
}

#[test]
fn a_window_holds_only_what_its_functions_read() {
    harness::run(async {
        let (server, client, rows) = with_texts().await;
        let counted =
            "SELECT count(*) FROM (SELECT id, v, count(*) OVER () AS n FROM t) WHERE v LIKE id || 'x%' AND id < n";
        assert_eq!(client.rows(counted).await, [rows.to_string()]);
        let plan = analysis(&client, counted).await;
        assert!(plan.lines().any(|line| line.contains("WindowAggExec") && !line.contains("spill_count=0")), "{plan}");

        let lagged =
            "SELECT count(*) FROM (SELECT id, lag(v) OVER (ORDER BY id) AS v FROM t) WHERE v LIKE (id - 1) || 'x%'";
        assert_eq!(client.rows(lagged).await, [(rows - 1).to_string()]);

        let refusal = client.error("SELECT count(top) FROM (SELECT max(v) OVER () AS top FROM t)").await;
        let refusal = harness::describe(&refusal);
        assert!(
            refusal.starts_with("RESOURCE_EXHAUSTED") && refusal.contains("one window partition needs"),
            "{refusal}"
        );
        assert_eq!(server.engine().memory_used_bytes(), 0);
    });
}

#[test]
fn a_few_variants_do_not_keep_their_batches_alive() {
    harness::run(async {
        let (_server, client) = limited("iceberg").await;
        let rows = row_count();
        client
            .run(&format!("CREATE TABLE t AS SELECT value AS id, CAST({TEXT} AS VARIANT) AS v FROM range({rows})"))
            .await;
        client.run(&format!("CREATE TABLE few AS SELECT value * 500 AS id FROM range({})", rows / 500)).await;
        let filtered = "SELECT * FROM t WHERE id % 500 = 0 AND id < (SELECT max(id) + 1 FROM few)";
        for picked in [filtered, "SELECT t.* FROM few JOIN t USING (id)"] {
            // The rows of a cross join's first input are all reserved, with whatever they keep alive.
            let held = format!("SELECT count(a.v), count(b.v) FROM ({picked}) a CROSS JOIN ({picked}) b");
            let pairs = (rows / 500).pow(2);
            assert_eq!(client.rows(&held).await, [format!("{pairs} {pairs}")], "{picked}");
        }
    });
}

#[test]
fn one_value_larger_than_the_limit_is_refused() {
    harness::run(async {
        let (_server, client) = limited("iceberg").await;
        for call in
            ["range(0, #)", "generate_series(#, 0, -2)", "array_repeat(1, #)", "repeat('ab', #)", "lpad('a', #)"]
        {
            assert_eq!(client.rows(&format!("SELECT {}", call.replace('#', "10"))).await.len(), 1);
            let refusal = client.error(&format!("SELECT {}", call.replace('#', "100000000000"))).await;
            assert!(refusal.message().contains("more than --memory-limit"), "{refusal}");
        }
    });
}

#[test]
fn several_distinct_aggregates_spill() {
    harness::run(async {
        let (_server, client) = limited("iceberg").await;
        let rows = row_count() / 2;
        let calls = "count(DISTINCT v), count(DISTINCT v || 'y'), count(*), median(value % 3)";
        let sql = format!("SELECT {calls} FROM (SELECT value, {TEXT} AS v FROM range({rows}))");
        assert_eq!(client.rows(&sql).await, [format!("{rows} {rows} {rows} 1.0")]);
    });
}

#[test]
fn values_that_hold_their_frames_are_made_a_few_at_a_time_or_refused() {
    harness::run(async {
        let (_server, client) = limited("iceberg").await;
        let longest = |window: &str| {
            let texts = format!("string_agg(repeat('x', {}), '') OVER ({window}) AS text", 100 * scale());
            format!("SELECT max(octet_length(text)) FROM (SELECT {texts} FROM range(1000))")
        };
        assert_eq!(client.rows(&longest("ORDER BY value")).await, [(100_000 * scale()).to_string()]);
        let refusal = client.error(&longest("")).await;
        assert!(refusal.message().contains("a window's values needs"), "{refusal}");
    });
}

#[test]
fn a_join_without_equality_whose_sides_do_not_fit_is_right_or_refused() {
    harness::run(async {
        let (_server, client) = limited("iceberg").await;
        let text = format!("concat(value, repeat('x', {}))", 50_000 * scale());
        for (table, first) in [("a", 0), ("b", 100)] {
            let rows = format!("SELECT value + {first} AS id, {text} AS v FROM range(400)");
            client.run(&format!("CREATE TABLE {table} AS {rows}")).await;
        }
        for (kind, count) in [("", 300), ("LEFT", 400), ("RIGHT", 400), ("FULL", 500)] {
            let join = format!("a {kind} JOIN b ON a.id BETWEEN b.id AND b.id");
            match client.query(&format!("SELECT count(*), count(a.v < b.v) FROM {join}")).await {
                Ok(rows) => assert_eq!(harness::cells(&rows), [[count.to_string(), "300".into()]], "{kind}"),
                Err(refusal) => assert!(!kind.is_empty() && refusal.message().contains("--memory-limit"), "{refusal}"),
            }
        }
    });
}

#[test]
fn many_grouping_sets_take_few_rows_at_a_time() {
    harness::run(async {
        let (_server, client) = limited("iceberg").await;
        let batch_count = async |grouping: &str| {
            let keys = (2..12).map(|n| format!("value % {n}")).collect::<Vec<_>>().join(", ");
            let plan = analysis(&client, &format!("SELECT count(*) FROM range(64) GROUP BY {grouping}({keys})")).await;
            let scan = plan.lines().rfind(|line| line.contains("output_batches=")).unwrap();
            scan.split("output_batches=").nth(1).unwrap().split([',', ']']).next().unwrap().parse::<u32>().unwrap()
        };
        assert_eq!(batch_count("ROLLUP").await, 1);
        assert!(batch_count("CUBE").await > 1);
    });
}
