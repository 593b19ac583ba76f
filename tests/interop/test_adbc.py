"""The ADBC driver: statements, parameters, ingest, data frames, sessions and metadata."""

import datetime as dt
import itertools
import json
import re
import time
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from adbc_driver_flightsql import ConnectionOptions, dbapi
from adbc_driver_manager import AdbcStatusCode, Error


@pytest.fixture
def db(module_server, catalog, request):
    """A session in a database of the test's own."""
    with module_server.connect(catalog) as db:
        db.execute(f"CREATE DATABASE {request.function.__name__}", f"USE {request.function.__name__}")
        yield db


def ids(*values):
    return pa.table({"id": pa.array(values, pa.int64())})


def stored_ids(db, table="t"):
    return [id for (id,) in db.rows(f"SELECT id FROM {table} ORDER BY id")]


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
@pytest.mark.parametrize("zone", [None, "America/Lima"])
def test_a_bound_time_keeps_its_unit(module_server, catalog, unit, zone):
    with module_server.connect(catalog) as db:
        db.execute("CREATE OR REPLACE TABLE timed (id INT)", "INSERT INTO timed VALUES (1)", "DELETE FROM timed")
        expire = "CALL sys.expire_snapshots(table => 'timed', older_than => ?, retain_last => 1)"
        count = db.value("SELECT count(*) FROM timed$snapshots")
        for hours, left in [(-1, count), (1, 1)]:
            moment = dt.datetime.now(dt.UTC).replace(microsecond=0) + dt.timedelta(hours=hours)
            db.arrow(expire, pa.record_batch([pa.array([moment], pa.timestamp(unit, zone))], ["time"]))
            assert db.value("SELECT count(*) FROM timed$snapshots") == left


def test_time_travel_takes_a_parameter(db):
    db.execute("CREATE TABLE t (id INT)", "INSERT INTO t VALUES (1)")
    [(first, then)] = db.rows("SELECT snapshot_id, committed_at FROM t$snapshots")
    time.sleep(0.01)
    db.execute("ALTER TABLE t ADD COLUMN note STRING", "INSERT INTO t VALUES (2, 'new')")
    for clause, value in [
        ("FOR VERSION AS OF ?", first),
        ("FOR TIME AS OF ?", then),
        ("TIMESTAMP AS OF CAST(? AS TIMESTAMPTZ) - INTERVAL 1 DAY", then + dt.timedelta(days=1)),
    ]:
        found = db.arrow(f"SELECT * FROM t {clause} WHERE id < ?", (value, 9))
        assert found.equals(db.arrow(f"SELECT * FROM t FOR VERSION AS OF {first}")), clause
        assert found["id"].to_pylist() == [1]


def test_a_write_runs_once_whether_or_not_it_is_fetched(db):
    db.execute("CREATE TABLE t (id INT)")
    with db.connection.cursor() as cursor:
        assert cursor.adbc_prepare("INSERT INTO t VALUES (1)") == pa.schema([])
        assert cursor.adbc_execute_schema("INSERT INTO t VALUES (1)").names in ([], ["count"])
        cursor.execute("INSERT INTO t VALUES (1)")
        cursor.execute("INSERT INTO t VALUES (1)")
    assert db.dicts("INSERT INTO t VALUES (2), (3)") == [{"count": 2}]
    assert stored_ids(db) == [1, 1, 2, 3]


def test_the_stream_has_the_schema_that_was_promised(db):
    db.execute("CREATE TABLE t (id INT NOT NULL, s STRING)")
    assert db.rows("SELECT count(*), min(id) FROM t") == [(0, None)]
    db.execute("INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    assert db.rows("SELECT count(*), min(id), max(s) FROM t") == [(2, 1, "b")]
    empty = db.arrow("SELECT id, s FROM t WHERE false")
    assert (empty.num_rows, empty.schema.types) == (0, [pa.int32(), pa.string()])


def test_results_have_plain_types(db):
    result = db.arrow(
        """SELECT arrow_cast('a', 'Dictionary(Int32, Utf8)') a, arrow_cast(200, 'UInt8') b,
                  [arrow_cast('c', 'Utf8View')] c, named_struct('x', arrow_cast(4000000000, 'UInt32')) d"""
    )
    assert result.schema.types == [pa.string(), pa.int64(), pa.list_(pa.string()), pa.struct({"x": pa.int64()})]
    assert result.to_pylist() == [{"a": "a", "b": 200, "c": ["c"], "d": {"x": 4000000000}}]


def test_a_large_result_fits_the_default_message_size(module_server):
    with dbapi.connect(module_server.url, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.execute("SELECT value, repeat('x', 10000) || value AS text FROM range(8192)")
        batches = list(cursor.fetch_record_batch())
    assert max(batch.nbytes for batch in batches) < 3 << 20
    table = pa.Table.from_batches(batches).sort_by("value")
    assert table["text"].to_pylist() == ["x" * 10000 + str(row) for row in range(8192)]


def test_variant_comes_as_json_or_native_at_any_depth(db):
    query = """SELECT v, [v, NULL] AS l, named_struct('inner', v) AS s FROM (SELECT parse_json('{"a": 1}') v)"""
    result = db.arrow(query)
    assert result.to_pylist() == [{"v": '{"a":1}', "l": ['{"a":1}', None], "s": {"inner": '{"a":1}'}}]
    assert result.schema.types == [pa.json_(), pa.list_(pa.json_()), pa.struct({"inner": pa.json_()})]
    assert result.schema.field("v").metadata[b"ARROW:FLIGHT:SQL:TYPE_NAME"] == b"VARIANT"

    db.execute("SET enable_arrow_flight_sql_native_variant = true")
    native = db.arrow(query)
    [row] = native.to_pylist()
    assert row["v"] == row["l"][0] == row["s"]["inner"] and row["l"][1] is None
    assert set(row["v"]) == {"metadata", "value"}
    db.ingest("t", native.select(["v"]), mode="create")
    assert db.value("SELECT CAST(v['a'] AS INT) FROM t") == 1


@pytest.mark.parametrize(
    ("call", "word", "expected"),
    [
        ("date_trunc(?, at)", "month", dt.datetime(2024, 2, 1)),
        ("date_part(?, at)", "month", 2),
        ("date_part(?, at)", "second", Decimal("3.5")),
        ("date_part(?, at::DATE)", "day", 29),
        ("date_add(?, 1, at)", "day", dt.datetime(2024, 3, 1, 1, 2, 3, 500000)),
        ("datediff(?, at, TIMESTAMP '2024-03-15')", "week", 2),
        ("at AT TIME ZONE ?", "Asia/Tokyo", dt.datetime(2024, 2, 28, 16, 2, 3, 500000, dt.UTC)),
    ],
)
def test_a_unit_or_a_zone_may_be_a_parameter(module_server, call, word, expected):
    sql = f"SELECT {call} FROM (SELECT TIMESTAMP '2024-02-29 01:02:03.5' AS at)"
    assert module_server.connect().value(sql, (word,)) == expected


def test_parameters_are_values(db):
    db.execute("CREATE TABLE t (id INT, s STRING, ts TIMESTAMP, amount DECIMAL(9, 2), v VARIANT)")
    rows = [
        (1, "'); DROP TABLE t; --", dt.datetime(2024, 2, 29, 1, 2, 3, 456789), Decimal("1.50"), '{"a":1}'),
        (2, "? $1", None, None, None),
    ]
    with db.connection.cursor() as cursor:
        cursor.executemany("INSERT INTO t VALUES (?, ?, ?, ?, ?)", rows)
        assert cursor.rowcount == 2
    assert db.value("SELECT count(*) FROM t$snapshots") == 1
    assert db.rows("SELECT * FROM t ORDER BY id") == rows
    assert db.rows("SELECT id FROM t WHERE s = ? AND id < ?", (rows[0][1], 5)) == [(1,)]
    assert db.rows("SELECT id FROM t WHERE id = $1 OR id = $1 + 5", (2,)) == [(2,)]
    assert db.value("UPDATE t SET s = ? WHERE id = ?", (None, 2)) == 1
    assert db.value("DELETE FROM t WHERE s IS NULL AND id = ?", (2,)) == 1
    with pytest.raises(Error, match="parameter"):
        db.rows("SELECT ? + ?", (1,))


def test_announced_parameter_types_lose_nothing(db):
    db.execute(
        "CREATE TABLE t (id INT, big BIGINT, ratio FLOAT, price DECIMAL(9, 2), wide DECIMAL(20, 4),"
        " tags ARRAY<SMALLINT>, times ARRAY<TIMESTAMP>)"
    )
    long, double, wide = pa.int64(), pa.float64(), pa.decimal128(38, 4)
    row = [long, long, double, double, wide, [long], [pa.timestamp("ms")]]
    marks = ", ".join("?" * len(row))
    merge = "MERGE INTO t USING ({}) s(k, p) ON t.big = s.k WHEN MATCHED AND s.p > 0 THEN UPDATE SET price = s.p"
    expected = {
        f"INSERT INTO t VALUES ({marks}), ({marks})": row * 2,
        f"INSERT INTO t SELECT {marks} UNION ALL SELECT {marks}": row * 2,
        f"INSERT INTO t SELECT * FROM (VALUES ({marks}), ({marks}))": row * 2,
        "INSERT INTO t (id, price) SELECT * FROM (VALUES (1, 0), (2, 1.5), (?, ?))": [long, double],
        "INSERT INTO t (id, ratio) WITH c AS (SELECT DISTINCT ? a, ? b) SELECT a, b FROM c": [long, double],
        "DELETE FROM t WHERE id = ? OR ratio < ? OR price BETWEEN ? AND ? OR wide = ?": [long, *[double] * 3, wide],
        "SELECT 1 FROM t WHERE id IN (?, 1) AND price IN (?, ?)": [long, double, double],
        "SELECT 1 FROM t WHERE id IN (VALUES (?), (?))": [long, long],
        "SELECT 1 FROM t JOIN (VALUES (?), (?)) v(id) USING (id)": [long, long],
        "UPDATE t SET price = coalesce(?, 0), ratio = ? / 100, id = id + ?": [double, double, long],
        "UPDATE t SET ratio = ratio * (1 + ?) + ? * 2 WHERE ratio < ? * 100 OR sqrt(? + 1) > id": [double] * 4,
        "UPDATE t SET price = price * ?": [pa.decimal128(38, 2)],
        "UPDATE t SET wide = CAST(? AS DECIMAL(30, 6)), price = CAST(? AS STRING)": [pa.decimal128(38, 6), pa.string()],
        merge.format("VALUES (?, ?), (?, ?)"): [long, double] * 2,
        merge.format("SELECT ?, ?"): [long, double],
        "UPDATE t SET big = CASE WHEN id = 0 THEN ? ELSE ? END": [long, long],
    }
    with db.connection.cursor() as cursor:
        announced = {sql: cursor.adbc_prepare(sql).types for sql in expected}
    for sql, types in announced.items():
        assert [[it.value_type] if pa.types.is_list(it) else it for it in types] == expected[sql], sql


def test_a_time_zone_header_leaves_results_in_utc(module_server):
    query = "SELECT t, [t] AS list, hour(t) FROM (SELECT TIMESTAMPTZ '2024-01-01 00:00:00Z' AS t)"
    with module_server.connect(**{"adbc.flight.sql.rpc.call_header.time_zone": "Asia/Tokyo"}) as db:
        result = db.arrow(query)
    assert (result.schema.types[0].tz, result.schema.types[1].value_type.tz) == ("UTC", "UTC")
    midnight = dt.datetime(2024, 1, 1, tzinfo=dt.UTC)
    assert list(result.to_pylist()[0].values()) == [midnight, [midnight], 9]
    with module_server.connect() as db:
        db.execute("SET time_zone = 'Asia/Tokyo'")
        assert db.arrow(query).schema.types[0].tz == "Asia/Tokyo"


def test_a_prepared_query_sees_later_commits(db):
    db.execute("CREATE TABLE t (id BIGINT)")
    with db.connection.cursor() as cursor:
        for count in (1, 2):
            db.ingest("t", ids(7))
            cursor.execute("SELECT count(*) FROM t WHERE id = ?", (7,))
            assert cursor.fetchall() == [(count,)]


def test_ingest_modes(db):
    with pytest.raises(Error) as refusal:
        db.ingest("t", ids(0), mode="append")
    assert refusal.value.status_code == AdbcStatusCode.NOT_FOUND
    assert db.ingest("t", ids(1, 2), mode="create") == 2
    with pytest.raises(Error) as refusal:
        db.ingest("t", ids(0), mode="create")
    assert refusal.value.status_code == AdbcStatusCode.ALREADY_EXISTS
    db.ingest("t", ids(3), mode="append")
    db.ingest("t", ids(4), mode="create_append")
    no_rows = pa.RecordBatch.from_pylist([], ids().schema)
    assert db.ingest("t", no_rows, mode="append") == 0
    # For a table with no rows the driver sends no message at all, so success would hide that nothing was replaced.
    with pytest.raises(Error, match="pass one empty record batch"):
        db.ingest("t", ids(), mode="replace")
    assert stored_ids(db) == [1, 2, 3, 4]

    db.ingest("t", pa.table({"name": ["new"]}), mode="replace")
    assert db.dicts("SELECT * FROM t") == [{"name": "new"}]
    db.ingest("u", ids(5), mode="create_append")
    db.ingest("w", ids(6), mode="replace")
    db.ingest("empty", no_rows, mode="create")
    assert [stored_ids(db, table) for table in ("u", "w", "empty")] == [[5], [6], []]


def test_ingest_matches_columns_by_name(db):
    db.execute("CREATE TABLE t (id INT, Name STRING, level INT DEFAULT 7)")
    db.ingest("T", pa.table({"name": ["a"], "ID": ["1"]}))
    with pytest.raises(Error, match="colour"):
        db.ingest("t", pa.table({"id": [2], "colour": ["red"]}))
    with pytest.raises(Error, match="'id'"):
        db.ingest("t", ids(3, 1 << 40))
    assert db.dicts("SELECT * FROM t") == [{"id": 1, "Name": "a", "level": 7}]


def test_an_ingest_whose_reader_raises_changes_nothing(db):
    def batches():
        yield from ids(2).to_batches() + ids(3).to_batches()
        raise ValueError("the source broke")

    db.ingest("t", ids(1), mode="create")
    for mode in ("append", "replace"):
        with pytest.raises((Error, ValueError), match="the source broke"):
            db.ingest("t", pa.RecordBatchReader.from_batches(ids().schema, batches()), mode=mode)
    db.ingest("t", ids(4))
    assert stored_ids(db) == [1, 4]


def test_merge_from_a_temporary_ingest(db, module_server, catalog):
    db.ingest("t", pa.table({"id": [1, 2], "s": ["a", "b"]}), mode="create")
    db.ingest("changes", pa.table({"id": [2, 3], "s": ["B", "C"]}), mode="create", temporary=True)
    merge = "MERGE INTO t USING changes c ON t.id = c.id WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
    assert db.execute(merge) == 2
    assert db.rows("SELECT * FROM t ORDER BY id") == [(1, "a"), (2, "B"), (3, "C")]

    other = module_server.connect(catalog)
    other.execute("USE test_merge_from_a_temporary_ingest")
    with pytest.raises(Error) as refusal:
        other.rows("SELECT * FROM changes")
    assert refusal.value.status_code == AdbcStatusCode.NOT_FOUND


def test_pandas_round_trip(db, catalog):
    frame = pd.DataFrame(
        {
            "id": [1, 2],
            "Small Count": pd.array([255, None], dtype="UInt8"),
            "ratio": [0.5, None],
            "flag": [True, False],
            "text": ["å", None],
            "kind": pd.Categorical(["x", "y"]),
            "at": pd.to_datetime(["2024-01-02 03:04:05.678", None]).as_unit("ns"),
            "zoned": pd.to_datetime(["2024-06-01 12:00", "1969-12-31 12:00"]).tz_localize("Europe/Oslo"),
            "day": [dt.date(1, 1, 1), dt.date(9999, 12, 31)],
            "price": [Decimal("1.10"), Decimal("-22.25")],
            "tags": [["a"], []],
            "nothing": [None, None],
        }
    )
    table = pa.Table.from_pandas(frame, preserve_index=False)
    db.ingest("t", table, mode="create")
    assert db.dicts("SELECT * FROM t ORDER BY id") == table.to_pylist()
    back = pd.read_sql("SELECT * FROM t ORDER BY id", db.connection)
    assert list(back.columns) == list(frame.columns)
    assert list(back["zoned"]) == list(frame["zoned"])

    # pandas looks for a table of this name in every catalog.
    name = f"frame_in_{catalog}"
    frame[["id", "text"]].to_sql(name, db.connection, index=False)
    frame[["id", "text"]].to_sql(name, db.connection, index=False, if_exists="append")
    assert stored_ids(db, name) == [1, 1, 2, 2]

    with pytest.raises(Error, match="'at'.*nanosecond"):
        db.ingest("lossy", pa.table({"at": pa.array([1], pa.timestamp("ns"))}), mode="create")
    with pytest.raises(Error, match="'took'"):
        db.ingest("lossy", pa.table({"took": [dt.timedelta(1)]}), mode="create")


def test_polars_round_trip(db, catalog):
    # Paimon's format keeps a time of day in milliseconds.
    finest_time = dt.time(1, 2, 3, 4000 if catalog == "paimon" else 4)
    frame = pl.DataFrame(
        {
            "id": pl.Series([1, 2], dtype=pl.UInt32),
            "big": pl.Series([2**64 - 1, None], dtype=pl.UInt64),
            "text": ["a string that is longer than a view", None],
            "bytes": [b"\x00\xff", b""],
            "kind": pl.Series(["x", "y"], dtype=pl.Categorical),
            "level": pl.Series(["low", None], dtype=pl.Enum(["low", "high"])),
            "at": pl.Series([dt.datetime(2024, 1, 2, tzinfo=dt.UTC), None], dtype=pl.Datetime("ms", "UTC")),
            "time": [finest_time, None],
            "vector": pl.Series([[1.0, 2.0], None], dtype=pl.Array(pl.Float32, 2)),
            "people": [[{"name": "a", "tags": ["b"]}], None],
        }
    )
    db.ingest("t", frame, mode="create")
    assert pl.read_database("SELECT * FROM t ORDER BY id", db.connection).to_dicts() == frame.to_dicts()
    assert frame.write_database("t", db.connection, engine="adbc", if_table_exists="append") == 2
    assert stored_ids(db) == [1, 1, 2, 2]


def test_session_options(module_server):
    connection = module_server.connect().connection
    option = ConnectionOptions.OPTION_SESSION_OPTION_PREFIX.value
    assert (connection.adbc_current_catalog, connection.adbc_current_db_schema) == ("iceberg", "default")
    connection.adbc_current_catalog = "paimon"
    connection.adbc_connection.set_options(**{f"{option}time_zone": "Asia/Tokyo"})
    options = json.loads(connection.adbc_connection.get_option(ConnectionOptions.OPTION_SESSION_OPTIONS.value))
    assert (options["catalog"], options["time_zone"]) == ("paimon", "Asia/Tokyo")
    for name, value, cause in [("nope", "1", "name"), ("time_zone", "Mars", "value"), ("schema", "nope", "value")]:
        with pytest.raises(Error, match=f"invalid {cause}"):
            connection.adbc_connection.set_options(**{f"{option}{name}": value})
    assert module_server.connect().connection.adbc_current_catalog == "iceberg"


def test_metadata(db, catalog):
    db.execute(
        "CREATE TABLE Orders (id BIGINT NOT NULL, note STRING COMMENT 'free text')", "CREATE TABLE other (x INT)"
    )
    connection = db.connection
    assert connection.adbc_get_info()["vendor_name"] == "Boathouse"
    assert connection.adbc_get_table_types() == ["TABLE", "VIEW"]
    schema = connection.adbc_get_table_schema("Orders", catalog_filter=catalog, db_schema_filter="test_metadata")
    assert schema == pa.schema([pa.field("id", pa.int64(), nullable=False), pa.field("note", pa.string())])

    objects = connection.adbc_get_objects(
        catalog_filter=catalog, db_schema_filter="test_meta%", table_name_filter="Ord%"
    )
    [found] = objects.read_all().to_pylist()
    [database] = found["catalog_db_schemas"]
    [table] = database["db_schema_tables"]
    assert (found["catalog_name"], database["db_schema_name"], table["table_name"]) == (
        catalog,
        "test_metadata",
        "Orders",
    )
    assert [column["column_name"] for column in table["table_columns"]] == ["id", "note"]


def test_a_tables_schema_is_that_of_the_table_that_its_name_means(module_server):
    db = module_server.connect()
    for catalog in "iceberg", "paimon":
        db.execute(f"CREATE DATABASE {catalog}.a1b", f"CREATE DATABASE {catalog}.a_b")
        for database in "default", "a1b", "a_b":
            db.execute(f"CREATE TABLE {catalog}.{database}.Same_Name ({catalog}_{database} INT)")

    def columns(name="Same_Name", **filters):
        return db.connection.adbc_get_table_schema(name, **filters).names

    assert columns() == columns("same_name") == ["iceberg_default"]
    assert columns(catalog_filter="paimon") == ["paimon_default"]
    db.execute("USE paimon.a_b")
    assert columns() == columns(db_schema_filter="a_b") == ["paimon_a_b"]
    assert columns(catalog_filter="ICEBERG", db_schema_filter="a_b") == ["iceberg_a_b"]
    db.ingest("same_name", pa.table({"private": [1]}), mode="create", temporary=True)
    assert (columns(), columns(catalog_filter="paimon")) == (["private"], ["paimon_a_b"])
    with pytest.raises(Error, match="NOT_FOUND"):
        columns(catalog_filter="missing")


def test_error_codes(db):
    db.execute("CREATE TABLE t (id INT)")
    for sql, code in [
        ("SELEKT 1", AdbcStatusCode.INVALID_ARGUMENT),
        ("SELECT 1 / 0", AdbcStatusCode.INVALID_ARGUMENT),
        ("SELECT CAST(repeat('é', 100000) AS INT)", AdbcStatusCode.INVALID_ARGUMENT),
        ("SELECT * FROM missing", AdbcStatusCode.NOT_FOUND),
        ("CREATE TABLE t (id INT)", AdbcStatusCode.ALREADY_EXISTS),
        ("SAVEPOINT s", AdbcStatusCode.NOT_IMPLEMENTED),
    ]:
        with pytest.raises(Error) as refusal:
            db.rows(sql)
        assert refusal.value.status_code == code, sql
        assert "Error(" not in str(refusal.value)


def test_the_property_comment_is_the_tables_comment(server, catalog):
    db = server.connect(catalog)
    db.execute("CREATE TABLE t (a INT) COMMENT 'Ships'", "ALTER TABLE t SET TBLPROPERTIES ('comment' = 'Boats')")
    text = db.value("SHOW CREATE TABLE t")
    assert "COMMENT 'Boats'" in text and "Ships" not in text and "'comment'" not in text
    db.execute("ALTER TABLE t UNSET TBLPROPERTIES ('comment')")
    assert "Boats" not in db.value("SHOW CREATE TABLE t")


@pytest.mark.parametrize(("is_numbered", "cell"), [(True, "?"), (False, "upper(?)")])
def test_each_row_of_a_long_values_takes_its_own_parameters(start_server, is_numbered, cell):
    rows = 6_000
    db = start_server("--memory-limit", "64MiB").connect()
    db.execute("CREATE TABLE t (id INT, note STRING, s STRING, n INT DEFAULT 7, v VARIANT)")
    sql = "INSERT INTO t VALUES " + ",".join([f"(?, '? $1' /* ? */, {cell}, DEFAULT, ?)"] * rows)
    if is_numbered:
        numbers = itertools.count(1)
        sql = re.sub(r"\?(?=[,)])", lambda _: f"${next(numbers)}", sql)
    with db.connection.cursor() as cursor:
        assert cursor.adbc_prepare(sql).types == [pa.int64(), pa.string(), pa.json_()] * rows
    db.rows(sql, [value for n in range(rows) for value in (n, str(n), f'{{"n": {n}}}')])
    assert db.value("SELECT count(*) FROM t WHERE s = id::STRING AND v:n = id AND n = 7 AND note = '? $1'") == rows
