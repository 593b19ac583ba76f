//! The long statements that programs generate.

use tonic::Code;

use crate::harness::{self, TestServer, list};

#[test]
fn long_lists_and_chains_run() {
    harness::run(async {
        let server = TestServer::start().await;
        let client = server.client("iceberg").await;
        client.run("CREATE TABLE t (a INT)").await;
        let values = list(50_000, ", ", |n| format!("({n})"));
        assert_eq!(client.run(&format!("INSERT INTO t VALUES {values}")).await, 50_000);

        let with = format!("WITH v(a) AS (VALUES {values}) SELECT count(*) FROM v JOIN t USING (a)");
        assert_eq!(client.rows(&with).await, ["50000"]);

        let items = list(10_000, ", ", |n| n.to_string());
        assert_eq!(client.rows(&format!("SELECT count(*) FROM t WHERE a IN ({items})")).await, ["10000"]);
        let documents = "(SELECT parse_json(concat('{\"a\": ', a, '}')) AS doc FROM t)";
        let lookup = format!("SELECT count(*) FROM {documents} WHERE doc['a'] IN ({items})");
        assert_eq!(client.rows(&lookup).await, ["10000"]);
        assert!(client.rows(&format!("EXPLAIN {lookup}")).await.concat().matches("parse_json").count() < 10);
        let unions = list(1_000, " UNION ", |n| format!("SELECT {}", n / 2));
        assert_eq!(client.rows(&format!("SELECT count(*) FROM ({unions})")).await, ["500"]);
        assert_eq!(client.rows(&format!("SELECT 0{}", " + 2 - 1".repeat(2_000))).await, ["2000"]);
        let tests = list(1_000, " OR ", |n| format!("a = {n}"));
        assert_eq!(client.run(&format!("DELETE FROM t WHERE {tests}")).await, 1_000);
    });
}

#[test]
fn a_plan_deeper_than_tokios_budget_runs() {
    harness::run(async {
        let server = TestServer::start().await;
        let client = server.client("iceberg").await;
        client.run("CREATE TABLE t AS SELECT value AS a FROM range(3)").await;
        let joins = list(140, " ", |n| format!("JOIN t t{} ON t{n}.a = t{}.a", n + 1, n + 1));
        assert_eq!(client.rows(&format!("SELECT sum(t140.a) FROM t t0 {joins}")).await, ["3"]);
    });
}

#[test]
fn a_long_list_of_tables_is_joined_by_its_keys_in_any_order() {
    harness::run(async {
        let server = TestServer::start().await;
        let client = server.client("iceberg").await;
        client.run("CREATE TABLE t AS SELECT value AS a FROM range(3)").await;
        let tables = list(81, ", ", |n| format!("t t{}", n * 7 % 81));
        let keys = list(80, " AND ", |n| format!("t{n}.a = t{}.a", n + 1));
        assert_eq!(client.rows(&format!("SELECT sum(t80.a) FROM {tables} WHERE {keys}")).await, ["3"]);
    });
}

#[test]
fn a_plan_whose_rewrites_could_not_be_stopped_is_refused() {
    harness::run(async {
        let server = TestServer::start().await;
        let client = server.client("iceberg").await;
        client.run(&format!("CREATE TABLE t ({})", list(16, ", ", |n| format!("c{n} INT")))).await;
        let refusal = client.error(&format!("SELECT 1 FROM {}", list(130, ", ", |n| format!("t t{n}")))).await;
        assert!(refusal.message().starts_with("a chain of 129 joins with 2080 columns"), "{refusal}");
        let windows = list(513, ", ", |n| format!("rank() OVER (ORDER BY c0 + {n})"));
        let refusal = client.error(&format!("SELECT {windows} FROM t")).await;
        assert!(refusal.message().contains("more than 512 different"), "{refusal}");

        let [wide, less_wide] =
            [6_000, 4_200].map(|it| format!("(SELECT {})", list(it, ", ", |n| format!("0 AS c{n}"))));
        let (column, ranked) = (|n| format!("c{n}"), |n| format!("rank() OVER (ORDER BY c{n})"));
        let keys = list(1_001, ", ", |n| format!("c0 + {n}"));
        for (sql, cause) in [
            (format!("SELECT * FROM t ORDER BY {keys}"), "an ORDER BY has more than 1000 keys"),
            (format!("SELECT rank() OVER (ORDER BY {keys}) FROM t"), "an ORDER BY has more than 1000 keys"),
            (format!("SELECT DISTINCT * FROM {wide}"), "a DISTINCT is too large, with 6000 items over 6000 columns"),
            (format!("{less_wide} EXCEPT {less_wide}"), "a query of EXCEPT is too large"),
            (format!("SELECT 1 FROM {less_wide} WHERE greatest({}) > 0", list(4_200, ", ", column)), "a condition is"),
            (
                format!("SELECT {} FROM {less_wide}", list(250, ", ", ranked)),
                "a SELECT is too large, with 250 window orders",
            ),
            (format!("SELECT {} FROM {wide}", list(6_000, ", ", |n| format!("count(c{n})"))), "a list of aggregates"),
        ] {
            let refusal = client.error(&sql).await;
            assert!(refusal.message().starts_with(cause), "{refusal}");
        }
    });
}

#[test]
fn a_window_of_many_partition_keys_tells_rows_apart_by_each() {
    harness::run(async {
        let server = TestServer::start().await;
        let client = server.client("iceberg").await;
        // Two rows are equal if their ids differ by 6. Those of 0 and 3 differ only in a NULL.
        let odd = "CASE WHEN id % 2 = 0 THEN id % 2 END AS n, parse_json(if(id < 6, '1', '1.0')) AS v, \
                   if(id < 6, 0e0, -0e0) AS z, NULL AS nothing";
        let columns = list(300, ", ", |n| format!("id % 3 + {n} AS c{n}"));
        let rows = |count| format!("SELECT {odd}, {columns} FROM range({count})");
        let keys = format!("n, v, z, nothing, {}", list(300, ", ", |n| format!("c{n}")));
        let sizes = format!("SELECT count(*) OVER (PARTITION BY {keys}) FROM ({}) ORDER BY 1", rows(8));
        assert_eq!(client.rows(&sizes).await, ["1", "1", "1", "1", "2", "2", "2", "2"]);
        let rest = format!("SELECT c0, n FROM ({} EXCEPT ALL {}) ORDER BY 1, 2", rows(9), rows(7));
        assert_eq!(client.rows(&rest).await, ["1 NULL", "2 0"]);
    });
}

#[test]
fn many_functions_of_one_window_give_what_each_does_alone() {
    harness::run(async {
        let server = TestServer::start().await;
        let client = server.client("iceberg").await;
        client.run("CREATE TABLE t AS SELECT id, id % 3 AS a, nullif(id % 2, 0) AS b FROM range(20)").await;
        client.run("INSERT INTO t SELECT id + 20, b, a FROM t").await;
        for window in ["PARTITION BY a, b", "PARTITION BY b, 1, a ORDER BY a, id DESC", "ORDER BY b, id", ""] {
            let call = |n| format!("{}(id + {n}) OVER w AS c{n}", ["sum", "count", "max", "min"][n % 4]);
            let query = |calls: String| format!("SELECT {calls} FROM t WINDOW w AS ({window}) ORDER BY id");
            let together = client.rows(&query(list(100, ", ", call))).await;
            for n in [0, 1, 98, 99] {
                let column = Vec::from_iter(together.iter().map(|row| row.split(' ').nth(n).unwrap()));
                assert_eq!(column, client.rows(&query(call(n))).await, "{} of {window}", call(n));
            }
        }
    });
}

#[test]
fn a_chain_of_windows_keeps_each_order() {
    harness::run(async {
        let server = TestServer::start().await;
        let client = server.client("iceberg").await;
        let direction = |n| if n % 2 == 0 { "ASC" } else { "DESC" };
        let windows = list(70, ", ", |n| format!("rank() OVER (ORDER BY id + {n} {})", direction(n)));
        let row = |up: usize| list(70, " ", |n| if n % 2 == 0 { up } else { 4 - up }.to_string());
        assert_eq!(client.rows(&format!("SELECT {windows} FROM range(3) ORDER BY id")).await, [1, 2, 3].map(row));
    });
}

#[test]
fn a_plan_that_doubles_at_each_level_is_refused() {
    harness::run(async {
        let server = TestServer::start().await;
        let client = server.client("iceberg").await;
        let nested = |depth, close: &str, open: &str| {
            format!("SELECT {}a{} FROM (SELECT true AS a)", open.repeat(depth), close.repeat(depth))
        };
        for (open, close) in [("coalesce(", ", a)"), ("nullif(", ", false)"), ("(", " BETWEEN a AND a)")] {
            assert_eq!(client.rows(&nested(5, close, open)).await, ["true"]);
            assert_eq!(client.error(&nested(40, close, open)).await.code(), Code::ResourceExhausted, "{open}");
        }
        let ctes = list(40, ", ", |n| format!("c{} AS (SELECT * FROM c{n} UNION ALL SELECT * FROM c{n})", n + 1));
        let refusal = client.error(&format!("WITH c0 AS (SELECT 1), {ctes} SELECT * FROM c40")).await;
        assert_eq!(refusal.code(), Code::ResourceExhausted);
    });
}

#[test]
fn a_column_is_refused_unless_its_type_can_be_read_back() {
    harness::run(async {
        let mut server = TestServer::start().await;
        let column = |depth| format!("x {}INT{}", "STRUCT<a ".repeat(depth), " >".repeat(depth));
        for (catalog, deepest) in [("iceberg", 40), ("paimon", 41)] {
            let client = server.client(catalog).await;
            client.run(&format!("CREATE TABLE t (id INT, {})", column(deepest))).await;
            for change in ["CREATE TABLE u (y{})", "ALTER TABLE t ADD COLUMN y{}"] {
                let refusal = client.error(&change.replace("{}", &column(deepest + 1))).await;
                assert!(refusal.message().contains("column 'yx' is nested too deep"), "{refusal}");
            }
            server = server.restart().await;
            assert_eq!(server.client(catalog).await.rows("SELECT count(id) FROM t").await, ["0"]);
        }
    });
}

#[test]
fn a_plan_grows_with_the_number_of_its_correlated_subqueries() {
    harness::run(async {
        let server = TestServer::start().await;
        let client = server.client("iceberg").await;
        client.run("CREATE TABLE t AS SELECT value AS a, value % 3 AS b FROM range(9)").await;
        let query = |count| {
            let test = |n| format!("a IN (SELECT count(*) + {n} FROM t inner_t WHERE inner_t.b = t.b)");
            format!("SELECT count(*) FROM t WHERE {}", list(count, " OR ", test))
        };
        let mut line_counts = Vec::new();
        for count in [2, 4] {
            line_counts.push(client.rows(&format!("EXPLAIN {}", query(count))).await.concat().lines().count());
        }
        assert!(line_counts[1] < line_counts[0] * 5 / 2, "{line_counts:?}");
        assert_eq!(client.rows(&query(4)).await, ["4"]);
    });
}

#[test]
fn writes_to_a_wide_table_put_each_value_in_its_column() {
    const WIDTH: usize = 300;
    harness::run(async {
        let server = TestServer::start().await;
        let columns = list(WIDTH, ", ", |n| format!("c{n} BIGINT"));
        for (catalog, name, key) in
            [("iceberg", "t", ""), ("paimon", "t", ""), ("paimon", "k", ", PRIMARY KEY (id) NOT ENFORCED")]
        {
            let client = server.client(catalog).await;
            // Its columns are INTs, in the other order.
            let values = list(WIDTH, ", ", |n| format!("(value * 1000 + {0})::INT AS c{0}", WIDTH - 1 - n));
            client.run(&format!("CREATE OR REPLACE TABLE s AS SELECT {values}, value AS id FROM range(1, 6)")).await;
            client.run(&format!("CREATE TABLE {name} (id BIGINT, {columns}{key})")).await;
            let (names, sums) = (list(WIDTH, ", ", |n| format!("c{n}")), |n| format!("c{n} = t.c{n} + s.c{n}"));
            let merge = format!("MERGE INTO {name} t USING s ON t.id = s.id");
            let add_up = format!(
                "{merge} WHEN MATCHED AND s.id = 1 THEN DELETE WHEN MATCHED AND s.id = 2 THEN UPDATE SET {} \
                 WHEN NOT MATCHED AND s.id = 4 THEN INSERT *",
                list(WIDTH, ", ", sums)
            );
            for (sql, count, factors) in [
                (
                    format!("INSERT INTO {name} SELECT id, {names} FROM s WHERE id < 4"),
                    3,
                    &[(1, 1), (2, 1), (3, 1)][..],
                ),
                (add_up, 3, &[(2, 2), (3, 1), (4, 1)]),
                (format!("UPDATE {name} SET c7 = c7 + (SELECT min(id) - 1 FROM s)"), 3, &[(2, 2), (3, 1), (4, 1)]),
                (format!("UPDATE {name} SET c9 = c8 + 1 WHERE id = 3"), 1, &[(2, 2), (3, 1), (4, 1)]),
                (
                    format!("{merge} WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"),
                    5,
                    &[(1, 1), (2, 1), (3, 1), (4, 1), (5, 1)],
                ),
            ] {
                assert_eq!(client.run(&sql).await, count, "{name} in {catalog}: {sql:.60}");
                let row = |(id, factor): &(usize, usize)| list(WIDTH, " ", |n| ((id * 1000 + n) * factor).to_string());
                let stored = client.rows(&format!("SELECT {names} FROM {name} ORDER BY id")).await;
                assert_eq!(stored, Vec::from_iter(factors.iter().map(row)), "{name} in {catalog}: {sql:.60}");
            }
        }
    });
}

#[test]
fn a_wide_merge_reads_paths_in_the_scan_and_parses_a_document_once() {
    const WIDTH: usize = 300;
    harness::run(async {
        let server = TestServer::start().await;
        for format in harness::FORMATS {
            let client = server.client(format).await;
            let json = format!("'{{{}}}'", list(WIDTH, ", ", |n| format!("\"k{n}\": {n}")));
            client.run(&format!("CREATE TABLE s AS SELECT 1 AS id, {json} AS text, parse_json({json}) AS doc")).await;
            client.run(&format!("CREATE TABLE t (id BIGINT, {})", list(WIDTH, ", ", |n| format!("c{n} INT")))).await;
            client.run("INSERT INTO t (id) VALUES (1)").await;
            for (document, factor, work, most) in
                [("doc", 2, "variant_subscript(", 0), ("parse_json(text)", 3, "parse_json(", 4)]
            {
                let set = list(WIDTH, ", ", |n| format!("c{n} = {document}['k{n}']::INT * {factor}"));
                let merge = format!("MERGE INTO t USING s ON t.id = s.id + 0 WHEN MATCHED THEN UPDATE SET {set}");
                let plans = client.rows(&format!("EXPLAIN {merge}")).await.concat();
                assert!(plans.matches(work).count() <= most, "{format}: {document}");
                client.run(&merge).await;
                let row = list(WIDTH, " ", |n| (n * factor).to_string());
                assert_eq!(client.rows("SELECT * EXCEPT (id) FROM t").await, [row], "{format}: {document}");
            }
        }
    });
}
