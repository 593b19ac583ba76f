//! Each rule of ours, on random statements that it rewrites: the rows must be those of the plain plan.

use std::collections::HashMap;

use arrow::array::{ArrayRef, BooleanArray, Decimal128Array, Float32Array, Int32Array, RecordBatch, StringArray};
use arrow::util::display::array_value_to_string;
use boathouse_base::settings::Settings;
use boathouse_sql::Statement;
use datafusion::catalog::MemTable;
use datafusion::physical_plan::{collect, displayable};
use rand::prelude::*;

use super::conditions::ORDER_CONDITIONS;
use super::distinct::{DISTINCT_AS_GROUPING, DISTINCT_CALLS_AS_GROUPING};
use super::distinct_sets::DISTINCT_SETS_AS_GROUPING;
use super::group_layouts::GROUP_WITHOUT_VIEWS;
use super::guards::{GuardedPushDown, NullSafeKeys, PruneColumns};
use super::rules::LogicalRule;
use super::simplify::SIMPLIFY;
use super::*;
use crate::binder::{BoundTable, Parameters, Purpose, QueryPlanner, Source, Sources, TableReference};

const CASES: u64 = 60;

fn pick<'a>(rng: &mut StdRng, choices: &[&'a str]) -> &'a str {
    choices.choose(rng).unwrap()
}

/// Two partitions, with NULL in every column.
fn table(rng: &mut StdRng) -> BoundTable {
    fn column<T: Copy, A: FromIterator<Option<T>>>(rng: &mut StdRng, values: &[T]) -> A {
        (0..8).map(|_| values.get(rng.random_range(0..=values.len())).copied()).collect()
    }
    let mut batch = || {
        let decimals = column::<_, Decimal128Array>(rng, &[0, 149, 150, -100]).with_precision_and_scale(5, 2).unwrap();
        let columns: [(_, ArrayRef); 6] = [
            ("i", Arc::new(column::<_, Int32Array>(rng, &[0, 1, 2, i32::MAX]))),
            ("j", Arc::new(column::<_, Int32Array>(rng, &[0, 1, 2]))),
            ("d", Arc::new(decimals)),
            ("f", Arc::new(column::<_, Float32Array>(rng, &[0.0, -0.0, 0.1, 1.5, f32::NAN]))),
            ("o", Arc::new(column::<_, BooleanArray>(rng, &[true, false]))),
            ("s", Arc::new(column::<_, StringArray>(rng, &["", "1", "a"]))),
        ];
        RecordBatch::try_from_iter_with_nullable(columns.map(|(name, values)| (name, values, true))).unwrap()
    };
    let batches = [batch(), batch()];
    let provider = MemTable::try_new(batches[0].schema(), batches.map(|batch| vec![batch]).into()).unwrap();
    BoundTable { provider: Arc::new(provider), spellings: "ijdfos".chars().map(Into::into).collect(), full_name: None }
}

fn condition(rng: &mut StdRng, depth: usize) -> String {
    const CONSTANTS: &[&str] =
        &["0", "1", "1 + 1", "1.5", "1.495", "0.1", "-0e0", "5000000000", "CAST('NaN' AS DOUBLE)", "CAST(NULL AS INT)"];
    if depth == 0 {
        let (column, op) = (pick(rng, &["i", "j", "d", "f"]), pick(rng, &["=", "<>", "<", ">=", "<=>"]));
        let (a, b) = (pick(rng, CONSTANTS), pick(rng, CONSTANTS));
        let tests = [
            format!("{column} {op} {a}"),
            format!("{a} {op} {column}"),
            format!("{column} IN ({a}, {b})"),
            pick(rng, &["o", "true", "false", "NULL", "s LIKE 'a%'", "i IS NULL"]).into(),
        ];
        return tests.choose(rng).unwrap().clone();
    }
    let [a, b, c] = [(); 3].map(|()| format!("({})", condition(rng, depth - 1)));
    let forms = [
        format!("{a} AND {b}"),
        format!("NOT ({a} OR {b})"),
        format!("NOT {a}"),
        format!("{a} AND {b} OR {c} AND {a}"),
        format!("{a} OR {a} AND {b}"),
        format!("CASE WHEN {a} THEN {b} WHEN {c} THEN {a} END"),
    ];
    forms.choose(rng).unwrap().clone()
}

/// The physical plan, and its rows in their order.
async fn run(state: &SessionState, tables: &Sources, sql: &str) -> (String, Vec<String>) {
    let Statement::Query(query) = boathouse_sql::parse(sql).unwrap().statement else { unreachable!() };
    // The states of `with_only` have two rules, and analyze as the plain plan does.
    let settings = &Settings { optimize: state.optimizers().len() > 2, ..Settings::default() };
    let (parameters, functions) = (Parameters::Bound(&[]), HashMap::new());
    let planned = QueryPlanner {
        state,
        settings,
        now: chrono::Utc::now(),
        session: &Default::default(),
        tables,
        parameters,
        functions,
        row_assignment: None,
    }
    .plan(*query, Purpose::Read, Ok);
    let plan = state.create_physical_plan(&planned.expect(sql).plan).await.expect(sql);
    let mut rows = Vec::new();
    for batch in collect(plan.clone(), state.task_ctx()).await.expect(sql) {
        let cell = |column: &ArrayRef, row| column.is_valid(row).then(|| array_value_to_string(column, row).unwrap());
        let row = |row| format!("{:?}", batch.columns().iter().map(|column| cell(column, row)).collect::<Vec<_>>());
        rows.extend((0..batch.num_rows()).map(row));
    }
    (displayable(plan.as_ref()).indent(false).to_string(), rows)
}

/// `statement` gives SQL for `state`, and SQL that has the same rows in the plain plan.
async fn check(state: SessionState, statement: impl FnMut(&mut StdRng) -> [String; 2]) {
    check_node(state, "", statement).await;
}

/// A plan counts as rewritten only if it shows `node`.
async fn check_node(state: SessionState, node: &str, mut statement: impl FnMut(&mut StdRng) -> [String; 2]) {
    let plain = with_only(DISTINCT_AS_GROUPING);
    let mut rewritten = 0;
    for seed in 0..CASES {
        let rng = &mut StdRng::seed_from_u64(seed);
        let tables = HashMap::from([(
            TableReference { parts: vec!["t".into()], version: None, changes: None, file_arguments: None },
            Source::Table(table(rng)),
        )]);
        let [sql, plain_sql] = statement(rng);
        let ((plan, mut rows), (plain_plan, mut expected)) =
            (run(&state, &tables, &sql).await, run(&plain, &tables, &plain_sql).await);
        if !sql.ends_with("ORDER BY 1") {
            rows.sort();
            expected.sort();
        }
        assert_eq!(rows, expected, "seed {seed}: {sql}");
        rewritten += u64::from(plan != plain_plan && plan.contains(node));
    }
    assert!(rewritten > CASES / 2, "only {rewritten} plans were rewritten");
}

fn with_only(rule: impl datafusion::optimizer::OptimizerRule + Send + Sync + 'static) -> SessionState {
    let rules: Vec<LogicalRule> = vec![Arc::new(DISTINCT_AS_GROUPING), Arc::new(rule)];
    let plain = session_state(Arc::default(), "UTC", false).unwrap();
    SessionStateBuilder::new_from_existing(plain).with_optimizer_rules(rules).build()
}

fn twice(sql: String) -> [String; 2] {
    [sql.clone(), sql]
}

#[tokio::test]
async fn simplify_keeps_each_truth_value() {
    check(with_only(SIMPLIFY), |rng| twice(format!("SELECT *, {} FROM t", condition(rng, 2)))).await;
}

#[tokio::test]
async fn a_condition_that_can_fail_waits_for_its_guard() {
    let statement = |rng: &mut StdRng| {
        let (other, op) = (condition(rng, 1), pick(rng, &["AND", "OR"]));
        let guard = if op == "AND" { "j <> 0" } else { "j = 0" };
        ["j", "nullif(j, 0)"]
            .map(|divisor| format!("SELECT * FROM t WHERE (2 / {divisor} = 1 {op} {guard}) AND ({other})"))
    };
    check(with_only(ORDER_CONDITIONS), statement).await;
}

#[tokio::test]
async fn conditions_on_one_column_merge_rightly() {
    let statement = |rng: &mut StdRng| {
        let (column, constants) =
            [("CAST(j AS BIGINT)", ["1", "2", "NULL"]), ("f * 1e0", ["0e0", "-0e0", "1.5e0"])][rng.random_range(0..2)];
        let [a, b] = [(); 2].map(|()| {
            let (constant, op) = (pick(rng, &constants), pick(rng, &["=", "=", "<", "<=", ">", ">="]));
            if rng.random() { format!("x {op} {constant}") } else { format!("{constant} {op} x") }
        });
        twice(format!("SELECT * FROM (SELECT i, {column} AS x FROM t) s WHERE {a} AND {b}"))
    };
    check(with_only(GuardedPushDown::default()), statement).await;
}

#[tokio::test]
async fn a_filter_stays_above_an_aggregate_of_all_rows() {
    let statement = |rng: &mut StdRng| {
        let (keys, test) =
            (pick(rng, &["", "GROUP BY j", "GROUP BY ROLLUP (j)"]), pick(rng, &["false", "1 = 1", "n > 2"]));
        twice(format!("SELECT * FROM (SELECT count(*) AS n FROM t {keys}) s WHERE {test}"))
    };
    check(with_only(GuardedPushDown::default()), statement).await;
}

#[tokio::test]
async fn null_safe_keys_match_the_same_rows() {
    let statement = |rng: &mut StdRng| {
        let (kind, key) = (pick(rng, &["", "LEFT", "FULL"]), pick(rng, &["i", "d", "f", "o", "s"]));
        twice(format!("SELECT * FROM t a {kind} JOIN t b ON a.{key} <=> b.{key} {}", pick(rng, &["", "AND a.j = b.j"])))
    };
    let mut state = with_only(NullSafeKeys::default());
    state.config_mut().options_mut().optimizer.repartition_joins = false;
    check(state, statement).await;
}

#[tokio::test]
async fn distinct_is_a_grouping_by_every_column() {
    let statement = |rng: &mut StdRng| {
        let columns = format!("{}, {}", pick(rng, &["i", "d", "s"]), pick(rng, &["j", "o"]));
        let first_of_each = format!("SELECT {columns} FROM t QUALIFY row_number() OVER (PARTITION BY {columns}) = 1");
        [format!("SELECT DISTINCT {columns} FROM t"), first_of_each]
    };
    check(with_only(DISTINCT_AS_GROUPING), statement).await;
}

#[tokio::test]
async fn distinct_calls_count_the_same_as_groupings() {
    let statement = |rng: &mut StdRng| {
        let (value, other) = (pick(rng, &["i", "d", "f", "s"]), pick(rng, &["", ", max(j)", ", sum(d)"]));
        let (test, keys) = (condition(rng, 0), pick(rng, &["", "GROUP BY o"]));
        twice(format!("SELECT count(DISTINCT {value}){other} FROM t WHERE {test} {keys}"))
    };
    check(with_only(DISTINCT_CALLS_AS_GROUPING), statement).await;
}

#[tokio::test]
async fn several_distinct_calls_give_the_same_as_groupings() {
    let statement = |rng: &mut StdRng| {
        let calls = [(); 2].map(|()| {
            let call = pick(rng, &["count(DISTINCT s)", "count(DISTINCT f)", "sum(DISTINCT d)", "median(DISTINCT i)"]);
            format!("{call}{}", pick(rng, &["", " FILTER (WHERE j > 0)"]))
        });
        let other = pick(rng, &["1", "count(*)", "median(d)", "max(s) FILTER (WHERE o)", "regr_count(i, j)"]);
        let (test, keys) = (condition(rng, 0), pick(rng, &["", "GROUP BY o", "GROUP BY j + 1, s"]));
        twice(format!("SELECT {}, {other} FROM t WHERE {test} {keys}", calls.join(", ")))
    };
    let mut state = with_only(DISTINCT_SETS_AS_GROUPING);
    state.config_mut().options_mut().optimizer.prefer_hash_join = false;
    check(state, statement).await;
}

#[tokio::test]
async fn a_grouping_gives_the_same_without_views() {
    let statement = |rng: &mut StdRng| {
        let value =
            pick(rng, &["[s || 'a text too long for a view']", "named_struct('a', s || '', 'b', j)", "s::VARIANT"]);
        let call = pick(
            rng,
            &["count(v)", "first(v ORDER BY j, s)", "array_agg(v ORDER BY j, s)", "array_agg(DISTINCT w ORDER BY w)"],
        );
        let (keys, by) = [("v", "v"), ("o", "o"), ("o, v", "ROLLUP (o, v)")][rng.random_range(0..3)];
        twice(format!("SELECT {keys}, {call} FROM (SELECT *, {value} AS v, s || '' AS w FROM t) GROUP BY {by}"))
    };
    check(with_only(GROUP_WITHOUT_VIEWS), statement).await;
}

#[tokio::test]
async fn a_range_join_matches_the_same_rows() {
    let statement = |rng: &mut StdRng| {
        let terms = (0..rng.random_range(1..=3)).map(|_| {
            let keys: &[_] =
                [&["i", "j", "d"][..], &["f"], &["f", "j"], &["s", "s || 'a text too long for a start'"], &["o"]]
                    .choose(rng)
                    .unwrap();
            let (a, b, op) = (pick(rng, keys), pick(rng, keys), pick(rng, &["<", "<=", ">", ">="]));
            if rng.random() { format!("a.{a} {op} b.{b}") } else { format!("b.{a} {op} a.{b}") }
        });
        let on = terms.collect::<Vec<_>>().join(" AND ") + pick(rng, &["", "", " AND a.j <> b.j", " AND (a.o OR b.o)"]);
        let kinds = ["", "LEFT", "RIGHT", "FULL", "LEFT SEMI", "LEFT ANTI", "RIGHT SEMI", "RIGHT ANTI"];
        let a = pick(rng, &["t", "t", "(SELECT * FROM t UNION ALL SELECT * FROM t)", "(SELECT * FROM t WHERE j > 5)"]);
        twice(format!("SELECT * FROM {a} a {} JOIN t b ON {on}", pick(rng, &kinds)))
    };
    for batch_rows in [3, 8192] {
        let mut state = session_state(Arc::default(), "UTC", true).unwrap();
        *state.config_mut() = state.config().clone().with_batch_size(batch_rows).with_target_partitions(3);
        check_node(state, "RangeJoinExec", statement).await;
    }
}

#[tokio::test]
async fn a_grouping_keeps_its_keys_above_explode() {
    let statement = |rng: &mut StdRng| {
        let key = pick(rng, &["i", "j", "s"]);
        twice(format!(
            "SELECT {key}, count(*) FROM (SELECT {key}, collect_list(d) AS ds FROM t GROUP BY 1) g, unnest(ds) e GROUP BY {key}, e"
        ))
    };
    check(with_only(PruneColumns::default()), statement).await;
}

#[tokio::test]
async fn no_sort_is_dropped_for_an_order_that_was_only_inferred() {
    let statement = |rng: &mut StdRng| {
        let key = pick(
            rng,
            &[
                "b.j",
                "a.j > 0 AND NULL",
                "max(a.d) OVER (ORDER BY a.j)",
                "count(*) OVER (ORDER BY a.j RANGE CURRENT ROW)",
            ],
        );
        let rows = pick(rng, &["t", "(SELECT * FROM t ORDER BY j NULLS FIRST, i, d OFFSET 2)"]);
        twice(format!("SELECT {key} FROM {rows} a LEFT JOIN t b ON a.i = b.i AND b.j = 1 ORDER BY 1"))
    };
    check(session_state(Arc::default(), "UTC", true).unwrap(), statement).await;
}

#[tokio::test]
async fn wide_projections_give_the_same_rows() {
    fn wide(rng: &mut StdRng, depth: usize) -> String {
        if depth == 0 {
            let values = ["j", "s", "abs(j) + #", "#", "CASE WHEN j > 0 THEN 2 / j END", "upper(s) || '#'"];
            let mut values = [(); 3].map(|()| pick(rng, &values));
            values[0] = pick(rng, &["j", "abs(j)", "(SELECT max(j) FROM t) - j"]);
            let column = |n: usize| format!("{} AS c{n}", values[n.min(1 + n % 2)].replace('#', &n.to_string()));
            return format!("SELECT *, {} FROM t", Vec::from_iter((0..251).map(column)).join(", "));
        }
        let (inner, test) = (wide(rng, depth - 1), condition(rng, 0));
        let forms = [
            format!("SELECT * FROM ({inner}) WHERE {test}"),
            format!("SELECT * REPLACE (c0 + j AS c0) FROM ({inner})"),
            format!("WITH w AS ({inner}) SELECT * FROM w UNION ALL SELECT * FROM w WHERE {test}"),
            format!("SELECT a.* FROM ({inner}) a {} JOIN t b ON a.c0 + 1 = b.j", pick(rng, &["", "FULL", "ANTI"])),
            format!("SELECT * FROM ({inner}) QUALIFY rank() OVER (PARTITION BY o ORDER BY c0) = 1"),
        ];
        forms.choose(rng).unwrap().clone()
    }
    let statement = |rng: &mut StdRng| {
        let (columns, depth) = (pick(rng, &["*", "c7, c0, s", "count(*)"]), rng.random_range(0..=2));
        twice(format!("SELECT {columns} FROM ({})", wide(rng, depth)))
    };
    check(session_state(Arc::default(), "UTC", true).unwrap(), statement).await;
}
