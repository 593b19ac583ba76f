"""Seeded random sorts, windows, joins and groupings against DuckDB, under a memory limit that makes them spill.

QUERY_SEEDS sets how many seeds run.
"""

import os
import random
from collections import Counter

import duckdb
import pyarrow as pa
import pytest

from support.server import Server

ROWS = 5000
KEYS = ["few", "many", "word", "real"]


def make_rows():
    dice = random.Random(0)

    def column(value):
        return [None if dice.random() < 0.1 else value() for _ in range(ROWS)]

    return pa.table(
        {
            "id": dice.sample(range(ROWS), ROWS),
            "few": column(lambda: dice.randrange(4)),
            "many": column(lambda: dice.randrange(-700, 700)),
            "word": column(lambda: dice.choice(["", "é", "a prefix that all these share "]) + str(dice.randrange(30))),
            "real": column(lambda: dice.randrange(1, 200) / 4 - 10.125),
            "wide": column(lambda: dice.randbytes(16).hex() * dice.randrange(120)),
        }
    )


@pytest.fixture(scope="module")
def engines(tmp_path_factory):
    server, rows = Server(tmp_path_factory.mktemp("warehouse"), "--memory-limit", "8MiB"), make_rows()
    try:
        ours, theirs = server.connect(), duckdb.connect()
        for start in range(0, ROWS, 1000):
            ours.ingest("t", rows.slice(start, 1000), mode="create_append")
        theirs.from_arrow(rows).create("t")
        yield ours, theirs
    finally:
        server.close()


def direct(dice, key):
    return f"{key} {dice.choice(['ASC', 'DESC'])} NULLS {dice.choice(['FIRST', 'LAST'])}"


def order(dice, *last):
    return ", ".join(direct(dice, key) for key in [*dice.sample(KEYS, dice.randrange(0 if last else 1, 3)), *last])


def frame(dice, unit):
    near, far = sorted(dice.randrange(1, dice.choice([4, 40, 400])) for _ in range(2))
    steps = [f"{far} PRECEDING", f"{near} PRECEDING", "CURRENT ROW", f"{near} FOLLOWING", f"{far} FOLLOWING"]
    bounds = ["UNBOUNDED PRECEDING", *steps, "UNBOUNDED FOLLOWING"]
    start, end = sorted(dice.sample(range(len(bounds)), 2))
    return f"{unit} BETWEEN {bounds[start]} AND {bounds[end]}"


def window(dice):
    """Where ties could be broken either way, the order ends with the id."""
    key, n = dice.choice(KEYS), dice.randrange(1, 9)
    partition = dice.choice(["", "PARTITION BY few", "PARTITION BY word", "PARTITION BY many, few"])
    total, nulls = f"ORDER BY {order(dice, 'id')}", dice.choice(["", "IGNORE NULLS"])
    calls = ["count(*)", f"count({key})", "sum(many)", "sum(real)", "avg(real)", "bool_and(many > -600)"]
    aggregate = dice.choice([*calls, f"min({key})", f"max({key})", "bit_xor(many)"])
    aggregate += dice.choice(["", " FILTER (WHERE few > 1)"])
    call, rest = dice.choice(
        [
            (dice.choice(["row_number()", f"ntile({n})", f"lag({key}, {n})", f"lead({key}, {n})"]), total),
            (dice.choice(["rank()", "dense_rank()", "percent_rank()", "cume_dist()"]), f"ORDER BY {order(dice)}"),
            (f"{dice.choice(['first_value', 'last_value'])}({key} {nulls})", f"{total} {frame(dice, 'ROWS')}"),
            (f"nth_value({key}, {n})", f"{total} {frame(dice, 'ROWS')}"),
            (aggregate, f"{total} {frame(dice, 'ROWS')}"),
            (aggregate, f"ORDER BY {direct(dice, 'many')} {frame(dice, 'RANGE')}"),
            (aggregate, f"ORDER BY {order(dice)} {frame(dice, 'GROUPS')}"),
            (aggregate, dice.choice(["", f"ORDER BY {order(dice)}"])),
        ]
    )
    return f"{call} OVER ({partition} {rest})"


def sort(dice):
    limit = dice.choice(["", "", f"LIMIT {dice.randrange(ROWS)}", f"LIMIT 50 OFFSET {dice.randrange(ROWS)}"])
    return f"SELECT * FROM t ORDER BY {order(dice, *dice.choice([['id'], ['wide', 'id']]))} {limit}"


def windows(dice):
    calls = ", ".join(f"{window(dice)} AS w{n}" for n in range(dice.randrange(1, 4)))
    return f"SELECT id, wide, {calls} FROM t " + dice.choice(["", f"ORDER BY {direct(dice, 'w0')}, id"])


def join(dice):
    """With `wide` on both sides, a hash join does not fit."""
    on = dice.choice(["a.id = b.many", "a.wide = b.wide AND a.id = b.id", "a.many = b.many AND a.word = b.word"])
    on += dice.choice(["", " AND a.few > 0", " AND a.real <= b.real", " AND a.few <= b.many", " AND a.wide >= b.wide"])
    columns = [f"{side}.{name} AS {side}_{name}" for side in "ab" for name in [*dice.sample(KEYS, 2), "id", "wide"]]
    test = dice.choice(["", "NOT "]) + dice.choice(
        [
            f"EXISTS (SELECT 1 FROM t b WHERE {on} AND a.wide <= b.wide)",
            f"a.wide IN (SELECT wide FROM t WHERE {dice.choice(['few > 0', 'length(wide) > 200'])})",
        ]
    )
    joined = f"t a {dice.choice(['INNER', 'LEFT', 'RIGHT', 'FULL'])} JOIN t b ON {on}"
    return dice.choice(
        [
            f"SELECT {', '.join(columns)} FROM {joined}",
            f"SELECT c.wide, {', '.join(columns)} FROM {joined} LEFT JOIN t c ON c.id = b.many AND c.few > a.few",
            f"SELECT {', '.join(columns[:4])} FROM t a WHERE {test} {dice.choice(['', 'OR few = 1'])}",
            f"SELECT wide, few FROM t {dice.choice(['INTERSECT', 'EXCEPT', 'UNION'])} SELECT wide, many % 4 FROM t",
        ]
    )


def grouping(dice):
    keys = dice.sample([*KEYS, "wide"], dice.randrange(1, 4))
    calls = ["count(*)", "count(DISTINCT few)", "sum(many)", "max(many)", "min(real) FILTER (WHERE few = 1)"]
    calls += ["min(real)", "max(word)", f"string_agg(word, '/' ORDER BY {order(dice, 'id')})"]
    calls = ", ".join(f"{call} AS c{n}" for n, call in enumerate(dice.sample(calls, dice.randrange(1, 3))))
    listed = ", ".join(keys)
    sql = f"SELECT {listed}, {calls} FROM t GROUP BY "
    first = f"ORDER BY {', '.join(direct(dice, key) for key in ['c0', *keys])} LIMIT 20"
    return sql + dice.choice([listed, f"{listed} {first}", f"ROLLUP ({listed})"])


@pytest.mark.parametrize("seed", range(int(os.environ.get("QUERY_SEEDS", "6"))))
@pytest.mark.parametrize("make_query", [sort, windows, join, grouping])
def test_duckdb_gives_the_same_rows(engines, make_query, seed):
    (ours, theirs), sql = engines, make_query(random.Random(seed))
    print(sql)
    found, expected = ours.rows(sql), theirs.sql(sql).fetchall()
    # A diff of the whole results would take minutes to print.
    assert not [*(Counter(found) - Counter(expected)), *(Counter(expected) - Counter(found))][:3]
    if make_query is sort or sql.endswith(", id"):
        assert [row[0] for row in found] == [row[0] for row in expected]
