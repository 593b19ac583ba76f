"""One large array is never copied for each row of a whole batch."""

import re
from pathlib import Path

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


def peak_bytes(server):
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1])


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
    db, before = small.connect(), peak_bytes(small)
    assert db.value(query) == TOTAL
    db.execute(f"CREATE TABLE u (total BIGINT) AS {query}")
    db.execute(f"INSERT INTO u {query}")
    assert db.rows("SELECT * FROM u") == [(TOTAL,)] * 2
    # A batch of its copies would take 786 MB.
    assert peak_bytes(small) - before < 400e6


@pytest.mark.parametrize("function", ["first_value", "max"])
@pytest.mark.parametrize(("value", "size"), [("range({})", "size"), ("repeat('abcdefgh', {})", "length")])
def test_a_window_repeats_one_large_value(small, function, value, size):
    db = small.connect()
    db.execute(f"CREATE TABLE w AS SELECT id, {value.format(f'IF(id = 0, {COUNT}, 1)')} AS v FROM t")
    query = f"SELECT min({size}(a)) = max({size}(v)), count(*) FROM (SELECT v, {function}(v) OVER ({{}}) AS a FROM w)"
    before = peak_bytes(small)
    assert db.rows(query.format("ORDER BY id")) == [(True, COUNT)]
    with pytest.raises(Error, match="a window function would make"):
        db.rows(query.format("ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"))
    assert peak_bytes(small) - before < 400e6


def test_long_lists_explode_side_by_side_among_short_ones(small):
    lengths = "(VALUES (1, 2), (2, 9000), (3, NULL), (4, 3), (5, 0), (6, 7000)) v (k, n)"
    source = f"(SELECT k, range(n) AS l, range(n DIV 2) AS half FROM {lengths})"
    rows = small.connect().rows(
        f"SELECT k, size(l), x, y FROM (SELECT k, l, explode(l) x, explode(half) y FROM {source})"
    )
    pairs = [(1, 2), (2, 9000), (4, 3), (6, 7000)]
    expected = {(k, n, x, x if x < n // 2 else None) for k, n in pairs for x in range(n)}
    assert len(rows) == len(expected) and not expected.difference(rows)


def test_a_plan_that_cannot_run_again_names_the_cause(small):
    with pytest.raises(Error, match="a row of .* would be repeated"):
        small.connect().rows(f"EXPLAIN ANALYZE SELECT sum({ALL}[id + 1]) FROM t")
