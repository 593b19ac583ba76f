"""What an ingest must not lose: the digits of a time, and a table that pandas replaces."""

import datetime as dt

import pandas as pd
import pyarrow as pa
import pytest
from adbc_driver_manager import Error

FINE = dt.time(1, 2, 3, 456789)


def test_a_time_keeps_its_digits_or_is_refused(server, catalog):
    db = server.connect(catalog)
    db.execute("CREATE TABLE t (x TIME, l ARRAY<TIME>)")
    too_fine = [pa.array([1], pa.time64("ns")), pa.array(["01:02:03.4560001"])]
    if catalog == "paimon":
        too_fine += [pa.array([FINE]), pa.array([FINE]).dictionary_encode(), pa.array(["01:02:03.4567"])]
        with pytest.raises(Error, match="column 'x', row 2.*keeps 3 digits"):
            db.ingest("new", pa.table({"x": [None, FINE]}), mode="create")
    for values in too_fine:
        batch = pa.record_batch({"x": values})
        for rows in batch, pa.table({"l": pa.ListArray.from_arrays([0, 1], values)}):
            with pytest.raises(Error, match="would be lost"):
                db.ingest("t", rows)
        for statement in [
            "INSERT INTO t (x) VALUES (?)",
            "INSERT INTO t (x) SELECT ?",
            "MERGE INTO t USING (SELECT 1) s ON false WHEN NOT MATCHED THEN INSERT (x) VALUES (?)",
        ]:
            with pytest.raises(Error, match="would be lost"):
                db.rows(statement, batch)

    whole = dt.time(1, 2, 3, 456000)
    for values in pa.array([whole], pa.time64("ns")), pa.array([whole], pa.time32("ms")), ["01:02:03.456000000"]:
        db.ingest("t", pa.table({"x": values}))
    assert db.rows("SELECT x FROM t") == [(whole,)] * 3
    assert db.rows("SHOW TABLES") == [("t",)]


@pytest.mark.parametrize("schema", [None, "other"])
def test_pandas_replaces_a_table_by_an_empty_frame(server, catalog, schema):
    db = server.connect(catalog)
    db.execute("CREATE DATABASE other")
    frame = pd.DataFrame({"id": [1], "text": ["a"], "at": pd.to_datetime(["2024-01-01"], utc=True), "l": [[1.5]]})
    options = {"name": "Frame", "con": db.connection, "schema": schema, "index": False}
    query = f"SELECT * FROM {schema or 'default'}.frame"
    frame.to_sql(**options)
    before = db.arrow(query)
    assert frame[:0].to_sql(**options, if_exists="replace") == 0
    assert db.arrow(query) == before.slice(0, 0)
    frame.to_sql(**options, if_exists="append")
    assert db.arrow(query) == before


@pytest.mark.parametrize(("looked_up", "then"), [("u", []), ("t", ["SELECT 1"])])
def test_no_other_empty_ingest_brings_a_dropped_table_back(db, looked_up, then):
    db.execute("CREATE TABLE t (id INT)")
    db.connection.adbc_get_objects(depth="tables", table_name_filter=looked_up).read_all()
    db.execute("DROP TABLE t", *then)
    with pytest.raises(Error, match="pass one empty record batch"):
        db.ingest("u", pa.table({"id": [1]}).schema.empty_table(), mode="create")
    assert db.rows("SHOW TABLES") == []


def test_a_date_column_takes_no_time_of_day(server, catalog):
    db = server.connect(catalog)
    db.execute("CREATE TABLE t (d DATE)", "SET time_zone = 'Asia/Tokyo'")
    midnight, noon = dt.datetime(2024, 1, 2), dt.datetime(1969, 1, 2, 12)
    in_tokyo = dt.datetime(2024, 1, 1, 15, tzinfo=dt.UTC)
    pairs = [(pa.array([midnight], pa.timestamp(it)), pa.array([noon], pa.timestamp(it))) for it in ("s", "ns")]
    pairs += [([in_tokyo], [midnight.replace(tzinfo=dt.UTC)]), (["2024-01-02"], ["2024-01-02 00:00:01"])]
    # The last two are midnight in UTC and in Tokyo, but not on the day that they name.
    for text in "2024-01-02T00:00:00Z", "2024-01-02 00:00:00.000000001", "2024-01-01T19:00-05:00", "2024-01-01T15:00Z":
        pairs.append((["2024-01-02T00:00:00+09:00"], [text]))
    for whole, with_time in pairs:
        db.ingest("t", pa.table({"d": whole}))
        with pytest.raises(Error, match="column 'd', row 1.*time of day would be lost"):
            db.ingest("t", pa.table({"d": with_time}))
        with pytest.raises(Error, match="time of day would be lost"):
            db.rows("INSERT INTO t VALUES (?)", pa.record_batch({"d": with_time}))
    assert db.rows("SELECT d FROM t") == [(midnight.date(),)] * len(pairs)


@pytest.mark.parametrize(("column", "zone"), [("TIMESTAMP", None), ("TIMESTAMPTZ", "UTC")])
@pytest.mark.parametrize("digits", [0, 3])
def test_timestamps_that_differ_stay_different_keys(server, column, zone, digits):
    db = server.connect("paimon")
    db.execute(f"CREATE TABLE t (k {column}({digits}), l ARRAY<{column}({digits})>, PRIMARY KEY (k))")
    whole, step = pa.array([-1_000_000], pa.timestamp("us", zone)), 10 ** (5 - digits)
    for fine in pa.array([-step], pa.timestamp("us", zone)), pa.array(["1970-01-01 00:00:00.0001"]):
        for rows in pa.table({"k": fine}), pa.table({"k": whole, "l": pa.ListArray.from_arrays([0, 1], fine)}):
            with pytest.raises(Error, match=f"row 1.*keeps {digits} digits"):
                db.ingest("t", rows)
        with pytest.raises(Error, match="would be lost"):
            db.rows("INSERT INTO t (k) VALUES (?)", pa.record_batch({"k": fine}))
    db.ingest("t", pa.table({"k": whole}))
    assert db.arrow("SELECT k FROM t")["k"].to_pylist() == whole.to_pylist()


def test_nanoseconds_in_text_and_tiny_floats_are_refused(server, catalog):
    db = server.connect(catalog)
    db.execute("CREATE TABLE t (at TIMESTAMP, f FLOAT, d DOUBLE, s STRING)")
    for column, value, cause in [
        ("at", "2024-01-01 00:00:00.123456789", "nanoseconds would be lost"),
        ("f", -1e-60, "would become 0"),
        ("f", "1e-60", "would become 0"),
        ("d", "0.1e-400", "would become 0"),
        ("s", b"\xff", "not UTF-8"),
    ]:
        with pytest.raises(Error, match=f"column '{column}', row 2.*{cause}"):
            db.ingest("t", pa.table({column: [None, value]}))
    db.ingest("t", pa.table({"f": [-0.0, 1e-45], "d": ["0e-400", "5e-324"]}))
    assert db.rows("SELECT f > 0, d > 0 FROM t ORDER BY d") == [(False, False), (True, True)]


WAYS_INTO_A_COLUMN = [
    "INSERT INTO t (x) VALUES ((?))",
    "INSERT INTO t (s) VALUES (ROW(1, ?))",
    "INSERT INTO t (s) VALUES (named_struct('x', ?, 'n', 1))",
    "INSERT INTO t (l) VALUES ([NULL, ?])",
    "INSERT INTO t (m) VALUES (map('k', ?))",
    "INSERT INTO t (id, x) SELECT * FROM (VALUES (1, NULL), (2, ?))",
    "INSERT INTO t (x) WITH given AS (SELECT ? AS v) SELECT v FROM given UNION ALL SELECT max(v) FROM given",
    "INSERT INTO t (x) SELECT max(v) FROM (SELECT ? AS v)",
    "INSERT INTO t (x) SELECT (SELECT ?)",
    "INSERT INTO t (x) SELECT explode([?])",
    "INSERT INTO t (x) SELECT (SELECT ? FROM t i WHERE i.id = o.id) FROM t o WHERE id = 0",
    "INSERT INTO t (x) WITH RECURSIVE r (v) AS (SELECT ? UNION SELECT explode([v]) FROM r) SELECT v FROM r",
    "INSERT INTO t (x) SELECT [?][1]",
    "INSERT INTO t (l) SELECT array_agg(v) FROM (SELECT ? AS v)",
    "UPDATE t SET l = array_append(l, ?)",
    "UPDATE t SET l = array_prepend(l, ?)",
    "UPDATE t SET x = nullif(?, x)",
    "UPDATE t SET x = CASE WHEN id = 0 THEN $1 ELSE $1 END",
    "UPDATE t SET x = coalesce(?, x)",
    "UPDATE t SET s.x = ?",
    "MERGE INTO t USING (VALUES (9, ?)) s (id, v) ON false WHEN NOT MATCHED THEN INSERT (x) VALUES (s.v)",
    "MERGE INTO t USING (SELECT ? AS v) s ON true WHEN MATCHED THEN UPDATE SET x = coalesce(s.v, t.x)",
    "CREATE OR REPLACE TABLE u (x {}) AS SELECT v FROM (SELECT ? AS v)",
]


@pytest.mark.parametrize(
    ("column", "fits", "finer"),
    [
        ("TIMESTAMP(3)", dt.datetime(2024, 1, 1, 0, 0, 0, 1000), dt.datetime(2024, 1, 1, 0, 0, 0, 1001)),
        ("DATE", dt.datetime(2024, 1, 1), dt.datetime(2024, 1, 1, 15, 30)),
        ("TIME", dt.time(1, 2, 3, 456000), FINE),
        ("TIMESTAMP", "2024-01-01 00:00:00.123456", "2024-01-01 00:00:00.123456789"),
    ],
)
def test_a_parameter_keeps_its_digits_on_any_way(server, column, fits, finer):
    db = server.connect("paimon")
    nested = f"s STRUCT<n INT, x {column}>, l ARRAY<{column}>, m MAP<STRING, {column}>"
    db.execute(f"CREATE TABLE t (id INT, x {column}, {nested})")
    db.execute("INSERT INTO t (id) VALUES (0)")
    for statement in WAYS_INTO_A_COLUMN:
        with pytest.raises(Error, match="column '[xslm]'.*would be lost"):
            db.rows(statement.format(column), pa.record_batch({"v": [finer]}))
    with pytest.raises(Error, match="would be lost"):
        db.rows("UPDATE t SET l = coalesce(?, l)", pa.record_batch({"v": [[fits, finer]]}))
    assert db.rows("SELECT * FROM t") == [(0, None, None, None, None)]
    for statement in WAYS_INTO_A_COLUMN:
        db.rows(statement.format(column), pa.record_batch({"v": [fits]}))


def test_a_parameter_may_be_cut_on_request_or_only_compared(server):
    db = server.connect("paimon")
    db.execute("CREATE TABLE t (at TIMESTAMP(3), day DATE)")
    for statement in [
        "INSERT INTO t VALUES (CAST($1 AS TIMESTAMP(3)), CAST($1 AS DATE))",
        "INSERT INTO t SELECT v::TIMESTAMP(3), v::DATE FROM (VALUES ($1)) s (v)",
        "INSERT INTO t SELECT v, v FROM (SELECT TIMESTAMP '2024-01-01 15:30:00.000001' AS v) WHERE v = $1",
        "INSERT INTO t VALUES (date_trunc('minute', $1), date_trunc('day', $1))",
    ]:
        db.rows(statement, pa.record_batch({"v": [dt.datetime(2024, 1, 1, 15, 30, 0, 1)]}))
    assert db.rows("SELECT * FROM t") == [(dt.datetime(2024, 1, 1, 15, 30), dt.date(2024, 1, 1))] * 4


@pytest.mark.parametrize(("key", "column"), [("a", "STRING"), (1, "BIGINT")])
def test_a_map_with_a_key_twice_is_refused(server, key, column):
    db = server.connect()
    db.execute(f"CREATE TABLE t (m MAP<{column}, INT>)")
    maps = pa.array([[(key, 1)], [(key, 1), (key, 2)]], pa.map_(pa.scalar(key).type, pa.int32()))
    with pytest.raises(Error, match=f"row 2.*has the key '{key}' twice"):
        db.ingest("t", pa.table({"m": maps}))
    for statement, values in [
        ("INSERT INTO t VALUES (?)", maps),
        ("CREATE TABLE u AS SELECT ? AS m", maps[1:]),
        ("INSERT INTO t SELECT (?)[1]", pa.ListArray.from_arrays([0, 1], maps[1:])),
    ]:
        with pytest.raises(Error, match=f"parameter 1.*has the key '{key}' twice"):
            db.rows(statement, pa.record_batch({"m": values}))
    assert db.ingest("t", pa.table({"m": maps[:1]})) == 1


def test_a_variant_refuses_the_nanoseconds_of_a_time(server, catalog):
    db = server.connect(catalog)
    db.execute("CREATE TABLE t (v VARIANT)")
    times = pa.array([1_123_456_000, 1_123_456_001], pa.time64("ns"))
    for values in times, pa.ListArray.from_arrays([0, 1, 2], times):
        with pytest.raises(Error, match="row 2.*nanoseconds would be lost"):
            db.ingest("t", pa.table({"v": values}))
    db.ingest("t", pa.table({"v": times[:1]}))
    assert db.value("SELECT v::STRING FROM t") == "00:00:01.123456"
