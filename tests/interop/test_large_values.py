"""One large array is never copied for each row of a whole batch."""

import random
import re
from collections import Counter, defaultdict
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from adbc_driver_manager import Error

COUNT = 12_000
ALL = "(SELECT array_agg(id ORDER BY id) AS l FROM t)"
COMPUTED = f"(SELECT value AS k, range({COUNT} + value) AS l FROM range(2))"
SIZED = "(SELECT id, IF(id BETWEEN 4000 AND 6999, 30000, 1) AS n FROM t LIMIT 99999)"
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
    found = after_a_first_row(db, f"SELECT l[id + 1] FROM {source} p {join} u ON p.k = u.k")
    assert Counter(found) == Counter([*range(500), *[None] * (59_999 if join == "LEFT JOIN" else 0)])


# Each is made of a number `n` and a size in bytes, and gives `n` back in its last part.
KINDS = {
    "array": ("array_append(range({size} DIV 8), n)", "{v}[size({v})]"),
    "binary": ("CAST(lpad(CAST(n AS STRING), {size}, '0') AS BINARY)", "CAST(right(CAST({v} AS STRING), 8) AS BIGINT)"),
    "map": ("map('pad', range({size} DIV 8), 'n', array(n))", "{v}['n'][1]"),
    "struct": ("named_struct('pad', range({size} DIV 8), 'n', n)", "CAST(to_json({v}) ->> 'n' AS BIGINT)"),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("join", ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"])
def test_large_values_of_both_sides_stay_with_their_rows(small, kind, join):
    db, (value, number), chance = small.connect(), KINDS[kind], random.Random(join + kind)
    sides = []
    for name, count in ("a", 3000), ("b", 20_000):
        keys = [chance.choice([chance.randrange(1000), chance.randrange(30_000)]) for _ in range(count)]
        sides.append([(key, None if n % 11 == 0 else n) for n, key in enumerate(keys)])
        db.ingest(f"{name}_keys", pa.table({"k": keys, "n": range(count)}), mode="create")
        made = value.format(size=f"IF(n % {count // 30} = 1, 30000, 8)")
        db.execute(f"CREATE TABLE {name} AS SELECT k, IF(n % 11 = 0, NULL, {made}) AS v FROM {name}_keys")
    numbers = f"{number.format(v='a.v')}, {number.format(v='b.v')}"
    found = db.rows(f"SELECT -1, -1 UNION ALL SELECT {numbers} FROM a {join} b ON a.k = b.k")

    a, b = sides
    a_keys, b_keys = {k for k, _ in a}, defaultdict(list)
    for k, y in b:
        b_keys[k].append(y)
    expected = [(-1, -1), *((x, y) for k, x in a for y in b_keys.get(k, []))]
    expected += [(x, None) for k, x in a if k not in b_keys and join in ("LEFT JOIN", "FULL JOIN")]
    expected += [(None, y) for k, y in b if k not in a_keys and join in ("RIGHT JOIN", "FULL JOIN")]
    assert Counter(found) == Counter(expected)


@pytest.mark.parametrize("other_rows", [3, 100_000])
def test_a_value_that_one_join_repeats_goes_through_either_side_of_the_next(small, other_rows):
    one = f"(SELECT value * 0 AS k, range({COUNT} + value) AS l FROM range(1))"
    first = f"(SELECT id, l FROM t JOIN {one} ON k = id * 0 WHERE id < 2000 LIMIT 99999)"
    query = f"SELECT l[id + 1] + z FROM u JOIN {first} ON z = id % 3"
    db = small.connect()
    db.execute(f"CREATE TABLE u AS SELECT value AS z FROM range({other_rows})")
    assert sorted(after_a_first_row(db, query)) == sorted(n + n % 3 for n in range(2000))


@pytest.mark.parametrize("condition", ["a.b <= b.b", "length(a.b) > b.id % 1", "length(b.b) > a.id % 1"])
def test_a_condition_reads_a_wide_row_that_matches_once(small, condition):
    db, value = small.connect(), "CAST(IF(id = 1500, repeat('q', 500000), 'v') AS BINARY)"
    db.execute(f"CREATE TABLE v AS SELECT id, {value} AS b FROM t")
    query = f"SELECT length(a.b) + length(b.b) FROM v a JOIN v b ON a.id = b.id AND {condition}"
    assert Counter(after_a_first_row(db, query)) == {2: COUNT - 1, 1_000_000: 1}


def test_a_recursive_query_joins_a_large_value_in_each_round(small):
    step = f"SELECT n + 1, l[n + 1] FROM r JOIN {COMPUTED} ON k = n % 2 WHERE n < 900"
    query = f"WITH RECURSIVE r (n, x) AS (SELECT 0, 0 UNION ALL {step}) SELECT sum(x) FROM r"
    assert small.connect().value(query) == sum(range(900))


def test_a_join_that_cannot_run_again_names_the_cause(small):
    with pytest.raises(Error, match=r"rows of 93\.8 KiB each are too large for a batch under --memory-limit"):
        after_a_first_row(small.connect(), f"SELECT l[value % 9 + 1] FROM {COMPUTED}, range(1000000)")


def test_a_value_that_lag_repeats_is_counted(small):
    values = f"(SELECT id, IF(id = 0, range({COUNT} + id * 0), NULL) AS l FROM t)"
    with pytest.raises(Error, match="a window function would make"):
        small.connect().rows(
            f"SELECT max(size(p)) FROM (SELECT lag(l) IGNORE NULLS OVER (ORDER BY id) p FROM {values})"
        )


def table_with_a_stretch(db, other_files=0):
    texts = [f"{n:08}" * (5000 if 30_000 <= n < 31_000 else 1) for n in range(100_000)]
    db.ingest("w", pa.table({"s": texts}), mode="create")
    for seed in range(other_files):
        noise = random.Random(seed)
        db.ingest("w", pa.table({"s": [noise.randbytes(100).hex() for _ in range(1000)]}), mode="append")
    return texts


@pytest.mark.parametrize("other_files", [0, 5])
def test_a_stretch_of_wide_rows_is_read_in_smaller_batches(start_server, other_files):
    db = start_server("--memory-limit", "128MiB").connect()
    table_with_a_stretch(db, other_files)
    plan = str(db.rows("EXPLAIN ANALYZE SELECT max(s || 'x') FROM w"))
    # By the table's average row, 49 would do.
    assert re.search(r"DataSourceExec.*?output_batches=[\d.]+ K", plan)


@pytest.mark.parametrize("other_files", [0, 5])
def test_a_stretch_of_wide_rows_after_a_first_row(start_server, other_files):
    db = start_server("--memory-limit", "128MiB").connect()
    texts = table_with_a_stretch(db, other_files)
    # A function's result for one batch may take only so much of the limit.
    lengths = Counter(length for (length,) in db.rows("SELECT length(repeat(s, 5)) FROM w"))
    assert lengths - Counter({1000: 1000 * other_files}) == Counter(5 * len(text) for text in texts)


@pytest.mark.parametrize(
    ("value", "length"),
    [
        ("repeat('x', n)", "length"),
        ("rpad('x', n, 'y')", "length"),
        ("range(n)", "size"),
        ("array_repeat(id, n)", "size"),
    ],
)
def test_a_function_makes_a_stretch_of_large_values_a_few_at_a_time(small, value, length):
    sizes = after_a_first_row(small.connect(), f"SELECT {length}({value}) FROM {SIZED}")
    assert Counter(sizes) == {30_000: 3000, 1: COUNT - 3000}


@pytest.mark.parametrize(
    ("query", "total"),
    [
        ("SELECT sum(length(repeat('x', n))) FROM {}", 3000 * 29_999 + COUNT),
        ("SELECT count(*) FROM {} WHERE repeat('x', n) LIKE '%xx%'", 3000),
        ("SELECT count(*) FROM t WHERE repeat('x', IF(id BETWEEN 4000 AND 6999, 30000, 1)) LIKE '%xx%'", 3000),
        ("SELECT count(*) FROM {} a JOIN t b ON a.id = b.id AND repeat('x', n + b.id - a.id) LIKE '%xx%'", 3000),
        ("SELECT sum(length(transform(array(1), e -> repeat('xyz', n))[1])) FROM {}", 9000 * 29_999 + 3 * COUNT),
        (
            "SELECT sum(length(aggregate(array(1, 2), '', (a, e) -> a || repeat('xyz', n)))) FROM {}",
            18_000 * 29_999 + 6 * COUNT,
        ),
    ],
)
def test_so_it_does_in_an_aggregate_a_filter_or_a_lambda(small, query, total):
    assert after_a_first_row(small.connect(), query.format(SIZED)) == [total]
