"""Spark, PyIceberg and DuckDB work through our REST service, beside our own writers."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event
from urllib.parse import urlencode

import pyarrow as pa
import pytest
from pyiceberg.exceptions import CommitFailedException, NamespaceNotEmptyError, NoSuchTableError
from pyiceberg.transforms import BucketTransform, IdentityTransform
from pyiceberg.types import StringType

from support.rest import LISTEN, pyiceberg
from support.users import PASSWORD, sign_in, users_file


@pytest.fixture
def server(start_server, tmp_path):
    """The engines sign in as `engine`, who may write in the database `lake` alone."""
    users = users_file(tmp_path, engine='grants = { "iceberg.lake" = "writer" }')
    return start_server(*LISTEN, "--users", users, compacts=True)


@pytest.fixture
def db(server):
    return sign_in(server, "writer")


def spark(oracles, server, *statements):
    properties = {"credential": f"engine:{PASSWORD}", "warehouse": "iceberg"}
    return oracles.spark(f"{server.rest_url}?{urlencode(properties)}", "USE iceberg", *statements)[1:]


def duckdb(oracles, server, *statements):
    secret = f"CLIENT_ID 'engine', CLIENT_SECRET '{PASSWORD}', OAUTH2_SERVER_URI '{server.rest_url}/v1/oauth/tokens'"
    attach = f"ATTACH 'iceberg' AS iceberg (TYPE iceberg, ENDPOINT '{server.rest_url}')"
    return oracles.duckdb(f"CREATE SECRET (TYPE iceberg, {secret})", attach, *statements)[2:]


@contextmanager
def running(step, pause_seconds):
    """Calls `step(n)` over and over, and yields the list of the numbers for which it returned true."""
    done, stop = [], Event()

    def loop():
        number = 0
        while not stop.wait(pause_seconds):
            number += 1
            if step(number):
                done.append(number)

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(loop)
        try:
            yield done
        finally:
            stop.set()
            future.result()


def test_spark_defines_and_changes_tables(server, db, oracles):
    results = spark(
        oracles,
        server,
        "CREATE NAMESPACE lake COMMENT 'shared'",
        "CREATE TABLE lake.t (id BIGINT, tags MAP<STRING, ARRAY<INT>>, kind STRING) PARTITIONED BY (kind)",
        "INSERT INTO lake.t VALUES (1, map('a', array(1)), 'x'), (2, NULL, 'y'), (3, NULL, 'y')",
        "ALTER TABLE lake.t ADD COLUMN note STRING",
        "ALTER TABLE lake.t ADD PARTITION FIELD bucket(2, id)",
        "ALTER TABLE lake.t WRITE ORDERED BY id",
        "ALTER TABLE lake.t CREATE TAG first",
        "MERGE INTO lake.t USING (SELECT 2 AS id) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET note = 'two'",
        "CALL system.rewrite_manifests('lake.t')",
        "CALL system.compute_table_stats('lake.t')",
        "CREATE TABLE lake.copy TBLPROPERTIES ('format-version' = '3') AS SELECT id FROM lake.t",
        "REPLACE TABLE lake.copy AS SELECT id * 10 AS tens FROM lake.t",
        "DELETE FROM lake.copy WHERE tens = 20",
        "CALL system.expire_snapshots('lake.copy', TIMESTAMP '2100-01-01 00:00:00')",
        "ALTER TABLE lake.copy RENAME TO lake.tens",
        "CREATE VIEW lake.v AS SELECT id FROM lake.t",
        "CREATE OR REPLACE VIEW lake.v AS SELECT id, note FROM lake.t WHERE note IS NOT NULL",
        "CREATE TABLE lake.gone AS SELECT 1 AS id",
        "DROP TABLE lake.gone PURGE",
        "SHOW NAMESPACES",
        "SELECT * FROM lake.v",
    )
    assert results[-2:] == [[["lake"]], [[2, "two"]]]
    assert db.rows("SELECT * FROM lake.t ORDER BY id") == [
        (1, [("a", [1])], "x", None),
        (2, None, "y", "two"),
        (3, None, "y", None),
    ]
    assert db.value("SELECT count(*) FROM lake.t VERSION AS OF 'first'") == 3
    assert db.rows("SELECT * FROM lake.tens ORDER BY 1") == [(10,), (30,)]
    assert db.rows("SELECT * FROM lake.v") == [(2, "two")]


def test_pyiceberg_defines_and_changes_tables(server, db):
    catalog = pyiceberg(server, "engine")
    catalog.create_namespace("lake", {"owner": "a", "team": "b"})
    summary = catalog.update_namespace_properties("lake", {"team", "other"}, {"owner": "c"})
    assert (summary.updated, summary.removed, summary.missing) == (["owner"], ["team"], ["other"])
    assert catalog.load_namespace_properties("lake") == {"owner": "c"}

    rows = pa.table({"id": [1, 2]})
    with catalog.create_table_transaction("lake.a b+c", rows.schema) as creation:
        creation.append(rows)
        assert catalog.list_tables("lake") == []
    table = catalog.load_table("lake.a b+c")
    table.update_schema().add_column("note", StringType()).commit()
    table.update_spec().add_field("id", BucketTransform(2)).commit()
    table.update_sort_order().asc("id", IdentityTransform()).commit()
    db.execute("""INSERT INTO lake."a b+c" VALUES (3, 'ours')""")
    table.refresh().delete("id = 1")
    table = catalog.rename_table("lake.a b+c", "lake.t")
    assert sorted(table.scan().to_arrow()["id"].to_pylist()) == [2, 3]
    assert db.rows("SELECT * FROM lake.t ORDER BY id") == [(2, None), (3, "ours")]

    with pytest.raises(NamespaceNotEmptyError):
        catalog.drop_namespace("lake")
    catalog.purge_table("lake.t")
    with pytest.raises(NoSuchTableError):
        catalog.load_table("lake.t")
    assert not list((server.warehouse / "iceberg/lake").glob("*/*"))
    catalog.drop_namespace("lake")
    assert catalog.list_namespaces() == []


def test_duckdb_defines_and_changes_tables(server, db, oracles):
    db.execute("CREATE DATABASE lake", "CREATE TABLE lake.ours AS SELECT 7 AS id")
    results = duckdb(
        oracles,
        server,
        "CREATE TABLE iceberg.lake.t AS SELECT range AS id, 'duck' AS name FROM range(3)",
        "UPDATE iceberg.lake.t SET name = 'drake' WHERE id = 1",
        "BEGIN",
        "DELETE FROM iceberg.lake.t WHERE id = 2",
        "INSERT INTO iceberg.lake.ours VALUES (8)",
        "COMMIT",
        "SELECT id FROM iceberg.lake.ours ORDER BY id",
    )
    assert results[-1] == [[7], [8]]
    assert db.rows("SELECT * FROM lake.t ORDER BY id") == [(0, "duck"), (1, "drake")]
    assert db.rows("SELECT * FROM lake.ours ORDER BY id") == [(7,), (8,)]


def test_no_commit_is_lost_among_four_engines(server, db, oracles):
    properties = "'format-version' = '2', 'commit.retry.num-retries' = '200', 'commit.retry.max-wait-ms' = '100'"
    db.execute("CREATE DATABASE lake", f"CREATE TABLE lake.t (who STRING, n BIGINT) TBLPROPERTIES ({properties})")
    catalog = pyiceberg(server, "engine")

    def by_pyiceberg(number):
        try:
            catalog.load_table("lake.t").append(pa.table({"who": ["pyiceberg"], "n": [number]}))
        except CommitFailedException:
            return False
        return True

    def by_duckdb(number):
        try:
            duckdb(oracles, server, f"INSERT INTO iceberg.lake.t VALUES ('duckdb', {number})")
        except AssertionError as failure:
            assert "409" in str(failure)
            return False
        return True

    with (
        running(lambda number: db.execute(f"INSERT INTO lake.t VALUES ('ours', {number})"), 1) as ours,
        running(by_pyiceberg, 1) as pyicebergs,
        running(by_duckdb, 1) as duckdbs,
    ):
        spark(oracles, server, *(f"INSERT INTO lake.t VALUES ('spark', {number})" for number in range(8)))
    written = {"ours": ours, "pyiceberg": pyicebergs, "duckdb": duckdbs, "spark": range(8)}
    assert all(written.values()), written
    expected = sorted((who, number) for who, numbers in written.items() for number in numbers)
    assert sorted(db.rows("SELECT * FROM lake.t")) == expected
    assert sorted(tuple(row.values()) for row in catalog.load_table("lake.t").scan().to_arrow().to_pylist()) == expected
    assert sorted(map(tuple, duckdb(oracles, server, "SELECT * FROM iceberg.lake.t")[0])) == expected
