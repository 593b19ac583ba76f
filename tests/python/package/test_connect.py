"""Connections, parameters and transactions."""

import json
import subprocess
import uuid
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest

import boathouse
from boathouse.local_server import find_binary
from boathouse.quoting import quote_name, quote_text

AWKWARD_TEXTS = ["", "it's", 'a "b"', "back\\", "\\'); DROP TABLE t; --", "? $1 :a %s", "/* \n", "''", "ø😀", "NULL"]


@pytest.fixture
def db(url, schema):
    with boathouse.connect(url, schema=schema) as db:
        yield db


def rows(db, sql, *parameters):
    return db.execute(sql, parameters).fetchall()


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("", {}, "give a warehouse folder"),
        ("s3://bucket/warehouse", {}, "a server's URL is grpc://"),
        ("grpc://me:secret@127.0.0.1:1", {}, "Give user and password apart"),
        ("folder", {"user": "me"}, "a folder takes none"),
        ("grpc://127.0.0.1:1", {"tls_ca": "ca.pem"}, "tls_ca needs"),
        ("grpc://127.0.0.1:1", {"password": "secret"}, "needs a user"),
    ],
)
def test_bad_arguments(target, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(boathouse.ProgrammingError, match=message) as error:
        boathouse.connect(target, **options)
    assert "secret" not in str(error.value)
    assert list(tmp_path.iterdir()) == []


def test_tls_and_a_password(serve, tmp_path):
    cert, key, users = tmp_path / "cert.pem", tmp_path / "key.pem", tmp_path / "users.toml"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1".split()
    subprocess.run([*request, "-out", cert, "-keyout", key], check=True, capture_output=True)
    hashed = subprocess.check_output([find_binary(), "hash-password"], input="p@ss: wörd", text=True).strip()
    users.write_text(f"[users.ada]\npassword = '{hashed}'\nrole = 'admin'\n")
    with serve(f"--users={users}", f"--tls-cert={cert}", f"--tls-key={key}") as url:
        with boathouse.connect(url, user="ada", password="p@ss: wörd", tls_ca=cert) as db:
            assert rows(db, "SELECT current_user()") == [("ada",)]
        with pytest.raises(boathouse.OperationalError, match="certificate"):
            boathouse.connect(url, user="ada", password="p@ss: wörd")


def test_the_session_starts_as_asked(url, schema):
    settings = {"time_zone": "Asia/Tokyo", "enable_optimizer": False}
    with boathouse.connect(url, catalog="paimon", schema=schema, settings=settings) as db, db.adbc_clone() as clone:
        sql = "SELECT current_catalog(), current_schema(), hour(TIMESTAMPTZ '2024-01-01 00:00:00Z')"
        assert rows(db, sql) == rows(clone, sql) == [("paimon", schema, 9)]
    with pytest.raises(boathouse.Error, match="time_zoon"):
        boathouse.connect(url, settings={"time_zoon": "UTC"})
    with pytest.raises(boathouse.ProgrammingError, match="closed"):
        db.execute("SELECT 1")


def test_values_come_back_as_they_went_in(url, catalog, schema):
    values = {
        "BOOLEAN": [True, False],
        "BIGINT": [-(2**63), 2**63 - 1],
        "DECIMAL(38, 0)": [1, 10**37 + 1],
        "DECIMAL(38, 18)": [Decimal("12345678901234567890.123456789012345678"), Decimal("-1E-18")],
        "DOUBLE": [0.1, float("inf")],
        "STRING": ["", "a\0b"],
        "BINARY": [b"", b"\xff\0"],
        "DATE": [date.min, date.max],
        "TIME": [time.min, time(23, 59, 59, 999000)],
        "TIMESTAMP": [datetime.min, datetime.max],
        "TIMESTAMPTZ": [datetime(2024, 1, 1, tzinfo=timezone(timedelta(hours=5))), datetime(1960, 1, 1, tzinfo=UTC)],
        "ARRAY<INT>": [[], [1, None]],
        "STRUCT<a INT, b STRING>": [{"a": 1, "b": None}, {"a": None, "b": "x"}],
    }
    expected = [*zip(*values.values(), strict=True), (None,) * len(values)]
    with boathouse.connect(url, catalog=catalog, schema=schema, settings={"time_zone": "America/Lima"}) as db:
        db.execute(f"CREATE TABLE t (n INT, {', '.join(f'c{i} {type_}' for i, type_ in enumerate(values))})")
        insert = f"INSERT INTO t VALUES (?{', ?' * len(values)})"
        numbered = [(n, *row) for n, row in enumerate(expected * 2)]
        db.cursor().executemany(insert, numbered[:3])
        for row in numbered[3:]:
            db.execute(insert, row)
        assert rows(db, "SELECT * FROM t ORDER BY n") == numbered


def test_nanoseconds_are_kept(db):
    instant = pd.Timestamp("2024-01-01 00:00:00.000000001")
    db.execute("CREATE TABLE t (at TIMESTAMP(9))")
    db.cursor().executemany("INSERT INTO t VALUES (?)", [(datetime(2023, 1, 1),), (instant,)])
    assert rows(db, "SELECT at FROM t ORDER BY at") == [(datetime(2023, 1, 1),), (instant,)]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([date(2024, 1, 1), datetime(2024, 1, 1, 12)], "mix dates and datetimes"),
        ([datetime(2024, 1, 1), datetime(2024, 1, 1, tzinfo=UTC)], "mix datetimes with a zone and"),
        ([[date(2024, 1, 1), datetime(2024, 1, 1, 12)]], "mix dates and datetimes"),
        ([{"at": date(2024, 1, 1)}, {"at": datetime(2024, 1, 1, 12)}], "mix dates and datetimes"),
        ([1.5, True], "mix booleans and"),
        (["a", b"b"], "mix .* and strings"),
        ([{"a": 1}, {"b": 2}], "different keys"),
        ([time(1, tzinfo=UTC)], "a TIME has no zone"),
        ([[pd.Timestamp("2024-01-01 00:00:00.000000001")]], "nanoseconds"),
        ([2**60 + 1, 0.5], "1152921504606846977"),
        ([Decimal("NaN")], "no NaN or infinity"),
        ([[pd.Timedelta(1001)]], "nanoseconds"),
        ([object()], "object"),
    ],
)
def test_parameters_that_would_change_are_refused(db, values, message):
    db.execute("CREATE TABLE t (v VARIANT)")
    with pytest.raises(boathouse.DataError, match=f"parameter 1: .*{message}"):
        db.cursor().executemany("INSERT INTO t VALUES (?)", [(value,) for value in values])


@pytest.mark.parametrize("parameters", ["a", {"a": 1}, {1}, 1, (), None, (1, 2)], ids=repr)
def test_parameters_must_fit_the_statement(db, parameters):
    cursor = db.execute("SELECT ?", ("stale",))
    with pytest.raises(boathouse.ProgrammingError, match="parameter"):
        cursor.execute("SELECT ?", parameters).fetchall()


@pytest.mark.parametrize(
    ("type_", "values", "expected"),
    [
        ("DECIMAL(30, 2)", [Decimal("1.5"), 100, 2**70], ["1.50", "100.00", f"{2**70}.00"]),
        ("STRING", [uuid.UUID(int=1)], ["00000000-0000-0000-0000-000000000001"]),
        ("TIMESTAMP", [pd.NaT, datetime(2024, 1, 2)], [None, "2024-01-02T00:00:00"]),
    ],
)
def test_parameters_keep_their_meaning(db, type_, values, expected):
    db.execute(f"CREATE TABLE t (n INT, v {type_})")
    db.cursor().executemany("INSERT INTO t VALUES (?, ?)", enumerate(values))
    assert [text and text.replace(" ", "T") for (text,) in rows(db, "SELECT v::STRING FROM t ORDER BY n")] == expected


def test_a_uuid_and_nat_keep_their_meaning_in_lists_and_dicts(db):
    key, text, noon = uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001", datetime(2024, 1, 2, 12)
    for value, expected in [
        ([key, None, "x"], [text, None, "x"]),
        ((pd.NaT, noon), [None, noon]),
        ({"id": key, "at": pd.NaT, "n": 1}, {"id": text, "at": None, "n": 1}),
        (
            [{"ids": [key], "at": pd.NaT}, {"ids": [], "at": noon}],
            [{"ids": [text], "at": None}, {"ids": [], "at": noon}],
        ),
    ]:
        assert rows(db, "SELECT ?", value) == [(expected,)]


def test_a_duration_keeps_its_nanoseconds(db):
    assert rows(db, "SELECT ? > INTERVAL '1 microsecond'", pd.Timedelta(1001)) == [(True,)]


def test_what_is_not_supported_is_named_with_parameters_too(db):
    db.execute("CREATE TABLE t (n INT)")
    with pytest.raises(boathouse.NotSupportedError, match="a seed"):
        db.execute("SELECT ? FROM t TABLESAMPLE (1 PERCENT) REPEATABLE (1)", (1,))
    with pytest.raises(boathouse.NotSupportedError, match="a seed"):
        db.cursor().executemany("INSERT INTO t SELECT ? FROM t TABLESAMPLE (1 PERCENT) REPEATABLE (1)", [(1,)])


def test_text_stays_text(db):
    db.execute("CREATE TABLE t (n INT, text STRING)")
    db.cursor().executemany("INSERT INTO t VALUES (?, ?)", enumerate(AWKWARD_TEXTS))
    for n, text in enumerate(AWKWARD_TEXTS):
        name = f"c {text}"
        cursor = db.execute(f"SELECT n, {quote_text(text)} AS {quote_name(name)} FROM t WHERE text = ?", (text,))
        assert cursor.fetch_arrow_table().to_pylist() == [{"n": n, name: text}]


def test_a_write_has_a_count_and_a_query_has_rows(db):
    cursor = db.execute("CREATE TABLE t (n INT, doc VARIANT)")
    cursor.executemany("INSERT INTO t VALUES (?, ?)", [(1, '{"a": [1]}'), (2, None), (3, None)])
    assert cursor.rowcount == 3
    cursor.executemany("DELETE FROM t", [])
    assert cursor.rowcount == 0
    cursor.execute("DELETE FROM t WHERE n > ?", (1,))
    assert (cursor.rowcount, cursor.description) == (2, None)
    cursor.execute("WITH c AS (SELECT 1 WHERE false) INSERT INTO t (n) SELECT * FROM c")
    assert (cursor.rowcount, cursor.description) == (0, None)
    for start in ["", "WITH c AS (SELECT 1) "]:
        cursor.execute(f"{start}SELECT count(*) AS count FROM t")
        assert (cursor.rowcount, cursor.description[0][0], cursor.fetchall()) == (-1, "count", [(1,)])
    assert json.loads(rows(db, "SELECT doc FROM t")[0][0]) == {"a": [1]}
    assert rows(db, "CALL sys.compact(table => 't')") != []
    assert ("t",) in [row[-1:] for row in rows(db, "SHOW TABLES")]


def test_a_batch_may_exceed_the_default_message_size(db):
    table = pa.table({"text": ["x" * (17 << 20)]})
    db.cursor().adbc_ingest("t", table)
    assert db.execute("SELECT text FROM t").fetch_arrow_table()["text"] == table["text"]


def test_an_ingest_leaves_nothing_behind_in_its_cursor(db, schema):
    cursor = db.cursor()
    cursor.adbc_ingest("t", pa.table({"n": [1]}), catalog_name="paimon", db_schema_name=schema)
    cursor.adbc_ingest("t", pa.table({"n": [2]}), mode="replace")
    assert rows(db, f"SELECT n FROM paimon.{schema}.t") == [(1,)]
    assert cursor.execute("SELECT n FROM t").fetchall() == [(2,)]


def test_transactions(db, url, schema):
    db.execute("CREATE TABLE t (n BIGINT)")
    with boathouse.connect(url, schema=schema, autocommit=False) as writer:
        writer.execute("INSERT INTO t VALUES (1)")
        writer.cursor().executemany("INSERT INTO t VALUES (?)", [(2,)])
        writer.cursor().adbc_ingest("t", pa.table({"n": [3]}), mode="append")
        assert (rows(writer, "SELECT sum(n) FROM t"), rows(db, "SELECT n FROM t")) == ([(6,)], [])
        with pytest.raises(boathouse.ProgrammingError, match="autocommit cannot change"):
            writer.autocommit = True
        writer.rollback()
        writer.execute("INSERT INTO t VALUES (4)")
        writer.execute("/* in /* nested */ SQL */ commit")
        writer.execute("INSERT INTO t VALUES (5)")
        writer.rollback()
        writer.execute("INSERT INTO t VALUES (6)")
    with pytest.raises(KeyError), boathouse.connect(url, schema=schema, autocommit=False) as writer:
        writer.execute("INSERT INTO t VALUES (7)")
        raise KeyError
    db.execute("BEGIN")
    db.execute("INSERT INTO t VALUES (8)")
    db.rollback()
    assert rows(db, "SELECT n FROM t ORDER BY n") == [(4,), (6,)]


def test_a_transaction_can_be_retried_after_a_conflict(db, url, schema):
    db.execute("CREATE TABLE t AS SELECT 1 AS n")
    with boathouse.connect(url, schema=schema, autocommit=False) as writer:
        writer.execute("UPDATE t SET n = n + 10")
        db.execute("UPDATE t SET n = n + 100")
        with pytest.raises(boathouse.OperationalError, match="Aborted"):
            writer.commit()
        writer.execute("UPDATE t SET n = n + 10")
        assert rows(db, "SELECT n FROM t") == [(101,)]
    assert rows(db, "SELECT n FROM t") == [(111,)]


def test_a_rollback_that_comes_too_late_warns(db):
    db.execute("CREATE TABLE t (n INT)")
    db.execute("INSERT INTO t VALUES (1)")
    with pytest.warns(UserWarning, match="undid nothing"):
        db.rollback()


def test_pandas(db, schema):
    for elsewhere in ["iceberg.default", f"paimon.{schema}"]:
        db.execute(f"CREATE OR REPLACE TABLE {elsewhere}.frame (other INT)")
    frame = pd.DataFrame({"n": [1, 2], "text": ["a", None]})
    assert frame.to_sql("frame", db, index=False) == 2
    pd.testing.assert_frame_equal(pd.read_sql("SELECT * FROM frame ORDER BY n", db), frame)


def test_an_empty_frame_replaces_the_columns_too(db):
    pd.DataFrame({"old": [1]}).to_sql("emptied", db, index=False)
    empty = pd.DataFrame({"new": pd.Series([], dtype="float64"), "text": pd.Series([], dtype="string")})
    assert empty.to_sql("emptied", db, index=False, if_exists="replace") == 0
    stored = pd.read_sql("SELECT * FROM emptied", db)
    assert (list(stored.columns), len(stored)) == (["new", "text"], 0)
