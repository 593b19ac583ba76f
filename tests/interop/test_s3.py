"""Where stores differ: keys with repeated slashes, and conditional writes."""

import re

import pytest

from support.bucket_mocks import S3Mock, serving
from support.iceberg import create_catalog

ORPHANS = "CALL sys.remove_orphan_files(table => 'd.t', older_than => '9999-01-01', force => true)"


@pytest.fixture
def mock():
    with serving(S3Mock()) as mock:
        yield mock


@pytest.fixture
def lake(db, mock, tmp_path):
    create_catalog(db, "lake", uri=f"sqlite:{tmp_path}/lake.db", warehouse="s3://b/w", **mock.properties())
    return db


@pytest.mark.parametrize("folder", ["w/x//t", "/w///t"])
def test_keys_are_written_listed_and_deleted_as_they_are(server, lake, mock, folder):
    twin = {re.sub("/+", "/", folder).strip("/") + "/data/twin.parquet": b"another key"}
    mock.objects.update(twin)
    lake.execute(f"CREATE TABLE t LOCATION 's3://b/{folder}' AS SELECT 1 AS id", "INSERT INTO t VALUES (2)")
    assert all(key.startswith(f"{folder}/") for key in mock.keys_put)
    server.restart()
    db = server.connect()
    db.execute("USE lake.d")
    assert db.rows("SELECT id FROM t ORDER BY id") == [(1,), (2,)]

    before = set(mock.objects)
    mock.objects[f"{folder}/data//a%2F&b"] = b"orphan"
    assert db.rows(ORPHANS) == [(f"s3://b/{folder}/data//a%2F&b",)]
    assert set(mock.objects) == before
    db.execute("DROP TABLE t PURGE")
    assert mock.objects == twin


def test_an_odd_key_is_never_taken_for_the_file_that_it_resembles(lake, mock):
    lake.execute("CREATE TABLE t AS SELECT 1 AS id")
    [data] = [key for key in mock.objects if key.endswith(".parquet")]
    doubled, dotted = data.replace("/data/", "/data//"), data.replace("/data/", "/data/./")
    mock.objects.update({doubled: b"orphan", dotted: b"orphan", f"{data}/": b"orphan"})
    assert lake.rows(ORPHANS) == [(f"s3://b/{doubled}",)]
    assert data in mock.objects
    assert doubled not in mock.objects


def test_files_that_were_put_under_single_slashes_are_still_read(server, lake, mock):
    lake.execute("CREATE TABLE t LOCATION 's3://b/w/x//t' AS SELECT 1 AS id")
    mock.objects = {key.replace("//", "/"): data for key, data in mock.objects.items()}
    server.restart()
    db = server.connect()
    db.execute("USE lake.d", "INSERT INTO t VALUES (2)")
    assert db.rows(ORPHANS) == []
    assert db.rows("SELECT id FROM t ORDER BY id") == [(1,), (2,)]


def test_repeated_slashes_on_a_store_that_merges_them(db, s3, tmp_path):
    warehouse = s3.new_warehouse()
    create_catalog(db, "lake", uri=f"sqlite:{tmp_path}/lake.db", warehouse=warehouse, **s3.properties())
    db.execute(f"CREATE TABLE t LOCATION '{warehouse}/x//t' AS SELECT 1 AS id", "INSERT INTO t VALUES (2)")
    assert db.rows(ORPHANS) == []
    assert db.rows("SELECT id FROM t ORDER BY id") == [(1,), (2,)]
    db.execute("DROP TABLE t")


def test_a_warehouse_has_single_slashes(db, mock, catalog, tmp_path):
    uri = {"uri": f"sqlite:{tmp_path}/lake.db"} if catalog == "iceberg" else {}
    create_catalog(db, "lake", type=catalog, warehouse="s3://b//w//x/", **uri, **mock.properties())
    db.execute("CREATE TABLE t AS SELECT 1 AS id")
    assert all(key.startswith("w/x/d") and "//" not in key for key in mock.objects)


def test_paimon_refuses_a_store_that_ignores_if_none_match(server, db, mock):
    create_catalog(db, "lake", type="paimon", warehouse="s3://b/w", **mock.properties())
    db.execute("CREATE TABLE t AS SELECT 1 AS id", "INSERT INTO t VALUES (2)")
    assert len({key for key in mock.keys_put if key.endswith(".tmp")}) == 1
    before = dict(mock.objects)

    mock.honours_if_none_match = False
    server.restart()
    db = server.connect()
    db.execute("USE lake.d")
    for statement in [
        "INSERT INTO t VALUES (3)",
        "CREATE TABLE u (id INT)",
        "CREATE OR REPLACE TABLE t AS SELECT 3 AS id",
        "ALTER TABLE t ADD COLUMN x INT",
        "CALL sys.compact('d.t')",
        "CALL sys.create_tag('d.t', 'first')",
        "CALL sys.rollback_to_snapshot('d.t', 1)",
    ]:
        with pytest.raises(Exception, match="s3://b ignores the header If-None-Match"):
            db.execute(statement)
        assert mock.objects == before, statement
    assert db.rows("SELECT id FROM t ORDER BY id") == [(1,), (2,)]


def test_a_folder_is_read_with_keys_that_differ_only_in_their_slashes(start_server, mock, tmp_path):
    db = start_server("--allow-files", "s3://b/in").connect()
    create_catalog(db, "lake", uri=f"sqlite:{tmp_path}/lake.db", warehouse="s3://b/w", **mock.properties())
    mock.objects.update({"in/a/1.csv": b"n\n1\n", "in/a//1.csv": b"n\n20\n"})
    for path, total in [("in/a/", 21), ("in", 21), ("in/a//1.csv", 20), ("in/a//*.csv", 20), ("in/a/*.csv", 1)]:
        assert db.value(f"SELECT sum(n) FROM read_csv('s3://b/{path}')") == total, path
