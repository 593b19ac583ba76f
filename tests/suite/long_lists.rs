//! IN lists and VALUES that are too long to be held as a syntax tree.

use boathouse_engine::EngineConfig;

use crate::harness::{self, Client, FORMATS, TestServer, list};

/// Enough for a list to become a set.
const COUNT: usize = 21_000;

/// Its limit has room for 65,536 tokens.
async fn limited() -> TestServer {
    TestServer::start_with(EngineConfig { memory_limit_bytes: Some(64 << 20), ..Default::default() }).await
}

/// A short list is the oracle for the same items among many that match nothing.
async fn check_padded(client: &Client, column: &str, items: &str, padding: impl Fn(usize) -> String) {
    let padded =
        format!("{}, {items}, {}", list(COUNT / 2, ",", &padding), list(COUNT / 2, ",", |n| padding(n + COUNT)));
    let query = |items: &str| format!("SELECT {column} IN ({items}) FROM t ORDER BY id");
    let expected = client.rows(&query(&format!("{}, {items}", padding(0)))).await;
    assert!(expected.contains(&"true".into()), "{column} IN ({items})");
    assert_eq!(client.rows(&query(&padded)).await, expected, "{column} IN ({items})");
    assert!(client.rows(&format!("EXPLAIN {}", query(&padded))).await.concat().contains("in_set"), "{column}");
}

#[test]
fn a_long_in_list_finds_what_a_short_one_does() {
    harness::run(async {
        let server = limited().await;
        let client = server.client("iceberg").await;
        client.run("CREATE TABLE t (id INT, d DECIMAL(5, 2), f FLOAT, s STRING, day DATE, v VARIANT)").await;
        client
            .run(
                "INSERT INTO t VALUES (1, 1.5, 0.1, 'a', '2024-01-31', parse_json('1.0')), \
                 (2, -2, -0e0, 'it''s, (long enough for a buffer)', '1970-01-01', parse_json('\"2024-01-31\"')), \
                 (3, 0, 'NaN', '', NULL, parse_json('null')), (4, NULL, 7, NULL, '9999-12-31', parse_json('\"a\"')), \
                 (NULL, 3, NULL, 'A', NULL, NULL)",
            )
            .await;
        let (number, text) = (|n: usize| (n + 1000).to_string(), |n| format!("'p{n}'"));
        for (column, items) in [
            ("id", "2, 4294967297, 3.0, 1.5"),
            ("id", "4, NULL"),
            ("id", "1, d, -id"),
            ("d", "1.50, -2, 0.001"),
            ("f", "0, 7, '0.1'"),
            ("f", "'NaN'::DOUBLE, 0.1"),
            ("v", "1, 'a', DATE '2024-01-31'"),
            ("v", "1e0, NULL"),
        ] {
            check_padded(&client, column, items, number).await;
        }
        check_padded(&client, "s", "'', 'it''s, (long enough for a buffer)', 'a '", text).await;
        check_padded(&client, "day", "'2024-01-31', DATE '1970-01-01'", |n| format!("'{}-02-02'", 3000 + n % 900))
            .await;
        check_padded(&client, "id * INTERVAL '1' DAY", "INTERVAL '48' HOUR", |n| format!("'{n} seconds'")).await;

        // Two lists are two calls, and the same list twice is one.
        let [from_2, from_3] = [2, 3].map(|start| format!("id IN ({})", list(COUNT, ",", |n| (n + start).to_string())));
        let query =
            format!("SELECT {from_2}, count(*) FILTER (WHERE NOT {from_3}) FROM t GROUP BY {from_2} ORDER BY 1");
        assert_eq!(client.rows(&query).await, ["false 1", "true 1", "NULL 0"]);
    });
}

#[test]
fn long_values_and_lists_change_the_rows_that_they_name() {
    const ROWS: usize = 40_000;
    harness::run(async {
        let server = limited().await;
        for format in FORMATS {
            let client = server.client(format).await;
            client.run("CREATE TABLE t (id INT, s STRING DEFAULT 'none', v VARIANT)").await;
            let plain = list(ROWS, ",", |n| format!("({n}, {}, NULL)", if n == 9_000 { "DEFAULT" } else { "'a'" }));
            let computed = list(ROWS, ",", |n| format!("({}, {n}.5, parse_json('{{\"n\": {n}}}'))", ROWS + n));
            let with_query = list(ROWS, ",", |n| match n {
                9_000 => "((SELECT -count(*) FROM t), 'q', NULL)".into(),
                _ => format!("({}, 'b', NULL)", 2 * ROWS + n),
            });
            for rows in [plain, computed, with_query] {
                assert_eq!(client.run(&format!("INSERT INTO t VALUES {rows}")).await, ROWS as u64);
            }
            let odd = "SELECT id, s FROM t WHERE s IN ('none', 'q', '39999.5') ORDER BY id";
            assert_eq!(client.rows(odd).await, ["-80000 q", "9000 none", "79999 39999.5"]);
            assert_eq!(client.rows("SELECT count(*) FROM t WHERE v:n::INT = id - 40000").await, ["40000"]);

            let source = list(ROWS, ",", |n| format!("({}, {})", 2 * n, if n % 2 == 0 { "'m'" } else { "NULL" }));
            let merge = format!("MERGE INTO t USING (VALUES {source}) u(id, s) ON t.id = u.id");
            assert_eq!(client.run(&format!("{merge} WHEN MATCHED THEN UPDATE SET s = u.s")).await, ROWS as u64);
            let kept = list(ROWS, ",", |n| (4 * n).to_string());
            assert_eq!(client.run(&format!("DELETE FROM t WHERE id NOT IN ({kept})")).await, 90_001);
            assert_eq!(client.rows("SELECT s, count(*) FROM t GROUP BY s ORDER BY s").await, ["b 9999", "m 20000"]);
        }
    });
}

#[test]
fn every_row_of_a_long_values_may_take_defaults() {
    harness::run(async {
        let server = limited().await;
        for format in FORMATS {
            let client = server.client(format).await;
            client.run("CREATE TABLE t (id INT NOT NULL, a INT DEFAULT 7, b INT DEFAULT 8, c INT)").await;
            for (row, expected) in [
                ("(1, DEFAULT, 0, DEFAULT)", "1 7 0 NULL"),
                ("ROW(extract(day FROM DATE '2024-01-02'), DEFAULT(b), DEFAULT, DEFAULT(A) + 2)", "2 8 8 9"),
            ] {
                client.run(&format!("INSERT OVERWRITE t VALUES {}", list(COUNT, ",", |_| row.into()))).await;
                assert_eq!(
                    client.rows("SELECT *, count(*) FROM t GROUP BY ALL").await,
                    [format!("{expected} {COUNT}")]
                );
            }
            let rows = list(COUNT, ",", |n| format!("({}, 1, 1, 1)", if n == 9_000 { "DEFAULT" } else { "abs(1)" }));
            let error = client.error(&format!("INSERT INTO t VALUES {rows}")).await;
            assert!(error.message().contains("column 'id' is NOT NULL, and has no default"), "{error}");
        }
    });
}

#[test]
fn a_fault_deep_in_a_long_list_is_named_by_its_place() {
    harness::run(async {
        let server = limited().await;
        let client = server.client("iceberg").await;
        client.run("CREATE TABLE t (id INT)").await;
        for (odd_row, cause) in [
            ("('x')", "column 'id', row 15001: 'x' does not fit INT"),
            ("(1, 2)", "the insert has 1 columns, and its source has 2"),
            ("('é' +)", "found ) at line 15002, column 7"),
        ] {
            let rows = list(COUNT, ",", |n| format!("\n{}", if n == 15_000 { odd_row } else { "(1234)" }));
            let error = client.error(&format!("INSERT INTO t VALUES {rows}")).await;
            assert!(error.message().contains(cause), "{error}");
        }
        let before = format!("SELECT 1 IN ({}) ", list(COUNT, ",", |_| "'é'".into()));
        let error = client.error(&format!("{before})")).await;
        assert!(error.message().ends_with(&format!("line 1, column {}", before.chars().count() + 1)), "{error}");
        assert_eq!(client.rows("SELECT count(*) FROM t").await, ["0"]);
    });
}

#[test]
fn a_statement_whose_plan_would_not_fit_is_refused() {
    harness::run(async {
        let server = limited().await;
        let client = server.client("iceberg").await;
        let (numbers, rows) =
            (list(40_000, ",", |n| n.to_string()), list(40_000, ",", |n| format!("(left('a', {n}))")));
        for sql in [
            format!("SELECT [{numbers}]"),
            format!("SELECT [1] IN ({numbers})"),
            format!("SELECT * FROM (VALUES {rows})"),
            format!("SELECT{}1", " ".repeat(400_000)),
        ] {
            let error = client.error(&sql).await;
            assert!(error.message().contains("more than 65536 tokens, which is all that --memory-limit"), "{error}");
        }
    });
}
