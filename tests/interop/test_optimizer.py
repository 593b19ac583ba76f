"""Seeded random queries against DuckDB, on small tables whose files can be pruned. QUERY_SEEDS scales their number."""

import os
import random
from collections import Counter

import duckdb
import pyarrow as pa

from support.random_sql import RandomSql

QUERIES = 25 * int(os.environ.get("QUERY_SEEDS", "6"))


def make_rows(dice, count):
    values = {"a": range(6), "b": range(-3, 12), "c": range(3), "s": ["", "x", "y", "too long to lie in a view"]}
    rows = [
        {name: dice.choice(of) if dice.random() < 0.8 else None for name, of in values.items()} for _ in range(count)
    ]
    return pa.Table.from_pylist(rows)


def test_duckdb_gives_the_same_rows(db):
    theirs = duckdb.connect()
    for table, count, key in ("t", 40, "a"), ("u", 25, "b"), ("w", 10, "c"):
        rows = make_rows(random.Random(count), count).sort_by(key)
        theirs.from_arrow(rows).create(table)
        for file in rows.to_batches(count // 5):
            db.ingest(table, file, mode="create_append")

    queries = (RandomSql(random.Random(seed)).query() for seed in range(QUERIES))
    assert not [sql for sql in queries if Counter(db.rows(sql)) != Counter(theirs.sql(sql).fetchall())]
