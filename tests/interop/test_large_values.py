"""One large array is never copied for each row of a whole batch."""

from collections import Counter

import pyarrow.compute as pc
import pytest
from adbc_driver_manager import Error

COUNT = 12_000
ALL = "(SELECT array_agg(id ORDER BY id) AS l FROM t)"
COMPUTED = f"(SELECT value AS k, range({COUNT} + value) AS l FROM range(2))"
TOTAL = sum(range(COUNT))


@pytest.fixture
def small(start_server):
    server = start_server("--memory-limit", "64MiB")
    server.connect().execute(f"CREATE TABLE t AS SELECT value AS id FROM range({COUNT})")
    return server


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT sum(range({COUNT})[id + 1]) FROM t",
        f"SELECT max(s) FROM (SELECT sum(range({COUNT})[id + 1]) OVER () AS s FROM t)",
        f"SELECT sum({ALL}[id + 1]) FROM t",
        f"SELECT sum(l[id + 1]) FROM t, {ALL}",
        f"SELECT sum(l[id + 1]) FROM t JOIN {ALL} ON l[1] <= id",
        f"SELECT sum(l[id + 1]) FROM t JOIN {COMPUTED} ON k = id % 2",
        f"SELECT sum(l[x + 1]) FROM {ALL} LATERAL VIEW explode(l) e AS x",
    ],
)
def test_a_large_array_beside_many_rows(small, query):
    db = small.connect()
    assert db.value(query) == TOTAL
    db.execute(f"CREATE TABLE u (total BIGINT) AS {query}")
    db.execute(f"INSERT INTO u {query}")
    assert db.rows("SELECT * FROM u") == [(TOTAL,)] * 2


@pytest.mark.parametrize("function", ["first_value", "max"])
@pytest.mark.parametrize(("value", "size"), [("range({})", "size"), ("repeat('abcdefgh', {})", "length")])
def test_a_window_repeats_one_large_value(small, function, value, size):
    db = small.connect()
    db.execute(f"CREATE TABLE w AS SELECT id, {value.format(f'IF(id = 0, {COUNT}, 1)')} AS v FROM t")
    query = f"SELECT min({size}(a)) = max({size}(v)), count(*) FROM (SELECT v, {function}(v) OVER ({{}}) AS a FROM w)"
    assert db.rows(query.format("ORDER BY id")) == [(True, COUNT)]
    with pytest.raises(Error, match="a window function would make"):
        db.rows(query.format("ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"))


def test_long_lists_explode_side_by_side_among_short_ones(small):
    lengths = "(VALUES (1, 2), (2, 9000), (3, NULL), (4, 3), (5, 0), (6, 7000)) v (k, n)"
    source = f"(SELECT k, range(n) AS l, range(n DIV 2) AS half FROM {lengths})"
    rows = small.connect().rows(
        f"SELECT k, size(l), x, y FROM (SELECT k, l, explode(l) x, explode(half) y FROM {source})"
    )
    pairs = [(1, 2), (2, 9000), (4, 3), (6, 7000)]
    expected = {(k, n, x, x if x < n // 2 else None) for k, n in pairs for x in range(n)}
    assert len(rows) == len(expected) and not expected.difference(rows)


def test_explain_analyze_runs_again_with_batches_that_fit(small):
    rows = small.connect().rows(f"EXPLAIN ANALYZE SELECT sum({ALL}[id + 1]) FROM t")
    assert "output_rows=12.00 K" in str(rows)


WIDE = 40_000
TEXT = f"CAST(repeat('x', IF(value = 0, {WIDE}, 1)) AS STRING)"
TWO = f"(SELECT value * 0 AS k, {TEXT} AS s FROM range(2))"
FEW = "(SELECT id FROM t WHERE id < 3000)"


def after_a_first_row(db, query):
    """A query that has sent a row cannot run again."""
    return [value for (value,) in db.rows(f"SELECT -1 UNION ALL ({query})") if value != -1]


@pytest.mark.parametrize(
    "source",
    [
        f"{FEW} JOIN {TWO} ON k = id * 0",
        f"{FEW}, {TWO}",
        f"{FEW} JOIN {TWO} ON k <= id",
        f"{FEW} JOIN {TWO} ON k * id = 0",
        f"{TWO} LATERAL VIEW explode(range(3000)) e AS id",
    ],
)
@pytest.mark.parametrize(
    "query",
    [
        "SELECT length(repeat(s, id % 1 + 1)) FROM {}",
        "SELECT length(s) FROM (SELECT * FROM {} LIMIT 9999) WHERE length(repeat(s, id % 1 + 1)) > 0",
        "SELECT length(s) FROM {} WHERE length(repeat(s, id % 1 + 1)) > 0",
    ],
)
def test_a_function_of_a_long_string_that_many_rows_share(small, source, query):
    assert Counter(after_a_first_row(small.connect(), query.format(source))) == {1: 3000, WIDE: 3000}


@pytest.mark.parametrize(("value", "size"), [("range(length(s) DIV 8)", "8 * size(v)"), ("unhex(hex(s))", "length(v)")])
def test_an_explode_and_a_window_need_no_second_run(small, value, size):
    db, one = small.connect(), f"(SELECT value, {value} AS v FROM (SELECT value, {TEXT} AS s FROM range({{}})))"
    exploded = f"SELECT {size} + id % 1 FROM {one.format(1)} LATERAL VIEW explode(range(3000)) e AS id"
    assert after_a_first_row(db, exploded) == [WIDE] * 3000
    window = f"SELECT {size} FROM (SELECT first_value(v) OVER (ORDER BY value) AS v FROM {one.format(3000)})"
    assert after_a_first_row(db, window) == [WIDE] * 3000


def probe_side(key):
    """Row 50,000 has an array of 160 KB. The side is too long for the join to build its table from."""
    return f"(SELECT value AS n, {key} AS k, range(IF(value = 50000, 20000, 1)) AS l FROM range(60000))"


@pytest.mark.parametrize(
    ("join", "count"),
    [
        ("JOIN t ON k = id", COUNT),
        ("LEFT JOIN t ON k = id", 60_000),
        ("FULL JOIN t ON k = id", 60_000),
        ("JOIN t ON k = id AND size(l) > id * 0", COUNT),
        ("WHERE k IN (SELECT id FROM t)", COUNT),
        (f"WHERE NOT EXISTS (SELECT 1 FROM t WHERE id + {COUNT} = k)", 60_000 - COUNT),
    ],
)
def test_a_wide_probe_row_that_matches_once_stops_nothing(small, join, count):
    source = probe_side("(value + 10000) % 60000")
    rows = small.connect().arrow(f"SELECT -1 AS n, range(1) AS l UNION ALL SELECT n, l FROM {source} {join}")
    sizes = Counter(pc.list_value_length(rows["l"]).to_pylist())
    assert sizes == {1: count, 20_000: 1}


@pytest.mark.parametrize("join", ["JOIN", "LEFT JOIN"])
def test_a_wide_probe_row_with_many_matches(small, join):
    db, source = small.connect(), probe_side("IF(value = 50000, 0, 1)")
    db.execute("CREATE TABLE u AS SELECT id, 0 AS k FROM t WHERE id < 500")
    query = f"SELECT l[id + 1] FROM {source} p {join} u ON p.k = u.k"
    assert db.value(f"SELECT sum(x) FROM ({query}) q (x)") == sum(range(500))
    with pytest.raises(Error, match=r"a row of 156\.3 KiB would be repeated more often than fits --memory-limit"):
        after_a_first_row(db, query)
