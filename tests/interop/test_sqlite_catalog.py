"""The file `catalog.db`: damage to it, the write-ahead log that release 0.1.0 left, and Java beside us."""

import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from support.iceberg import create_catalog, files_under, register
from support.server import ROOT, run


@pytest.fixture
def file(warehouse):
    """The catalog of a warehouse with a table `t`, after a clean stop."""
    run("sql", "--warehouse", warehouse, "-c", "CREATE TABLE t AS SELECT 1 AS id")
    return warehouse / "iceberg/catalog.db"


def leave_log(file):
    """Renames `t` to `u` in a write-ahead log, and ends without closing it."""
    script = f"""import os, sqlite3
catalog = sqlite3.connect({str(file)!r})
catalog.executescript("PRAGMA journal_mode = WAL; UPDATE iceberg_tables SET table_name = 'u'")
os._exit(0)"""
    subprocess.run([sys.executable, "-c", script], check=True)
    return Path(f"{file}-wal")


def failure(warehouse):
    result = run("sql", "--warehouse", warehouse, "-c", "SHOW TABLES", check=False)
    assert result.returncode != 0, result.stdout
    return result.stderr


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_the_one_file_holds_the_whole_catalog(server, db, ending):
    db.execute("CREATE TABLE t AS SELECT 1 AS id", "INSERT INTO t VALUES (2)")
    getattr(server, ending)()
    assert [path.name for path in server.warehouse.glob("iceberg/catalog.db*")] == ["catalog.db"]
    assert server.iceberg_metadata("t").name.startswith("00001-")


@pytest.mark.parametrize("kept_bytes", [None, 0, 1, 50, 4096, -4096, -512, -1])
def test_a_missing_or_cut_file_is_named_each_time(warehouse, file, kept_bytes):
    if kept_bytes is None:
        file.unlink()
    else:
        file.write_bytes(file.read_bytes()[:kept_bytes])
    before = files_under(warehouse)
    assert str(file) in failure(warehouse)
    assert files_under(warehouse) == before


@pytest.mark.parametrize(
    "sql", ["CREATE DATABASE d", "CREATE VIEW v AS SELECT 1 AS a", "CREATE TABLE t (id INT) LOCATION '{}/elsewhere'"]
)
def test_an_emptied_file_is_named_though_the_warehouse_has_no_table(warehouse, tmp_path, sql):
    run("sql", "--warehouse", warehouse, "-c", sql.format(tmp_path))
    os.truncate(warehouse / "iceberg/catalog.db", 0)
    assert "catalog.db is empty" in failure(warehouse)


def test_a_file_that_is_emptied_under_a_server_is_named(server, db):
    db.execute("CREATE TABLE t AS SELECT 1 AS id")
    os.truncate(server.warehouse / "iceberg/catalog.db", 0)
    with pytest.raises(Exception, match="iceberg/catalog.db"):
        db.rows("SELECT * FROM t")


def test_the_tables_of_a_lost_file_can_be_registered_again(start_server, file):
    file.unlink()
    db = start_server().connect()
    create_catalog(db, "found", uri=f"sqlite:{file.parent}/found.db", warehouse=file.parent)
    register(db, "d.t", *file.parent.glob("default/t/metadata/*.json"))
    assert db.rows("SELECT id FROM t") == [(1,)]


def test_a_whole_log_is_taken_into_the_file(warehouse, file):
    leave_log(file)
    run("sql", "--warehouse", warehouse, "-c", "SELECT id FROM u")
    assert list(file.parent.glob("catalog.db*")) == [file]


@pytest.mark.parametrize(
    ("kept_bytes", "has_index"), [(None, True), (0, True), (-4120, True), (-1, True), (-1, False), (10, False)]
)
def test_a_cut_log_is_named(warehouse, file, kept_bytes, has_index):
    log = leave_log(file)
    if kept_bytes is None:
        log.unlink()
    else:
        log.write_bytes(log.read_bytes()[:kept_bytes])
    if not has_index:
        os.unlink(f"{file}-shm")
    before = files_under(warehouse)
    assert str(log) in failure(warehouse)
    assert files_under(warehouse) == before


def test_an_emptied_file_does_not_cost_its_log(warehouse, file):
    log = leave_log(file)
    shutil.rmtree(file.parent / "default")
    os.truncate(file, 0)
    assert f"{file} is empty" in failure(warehouse)
    assert log.stat().st_size > 0


def test_a_log_that_another_program_holds_is_left_once_it_lets_go(start_server, file):
    with closing(sqlite3.connect(file)) as other:
        other.executescript("PRAGMA journal_mode = WAL; SELECT * FROM iceberg_tables")
        db = start_server().connect()
        assert db.rows("SELECT id FROM t") == [(1,)]
    db.execute("INSERT INTO t VALUES (2)")
    assert list(file.parent.glob("catalog.db*")) == [file]


@contextmanager
def java_catalog(oracles, folder, without=None):
    """Yields a function that asks Java's catalog, set up as the manual sets up Spark's, for the row count of `t`."""
    manual = (ROOT / "docs/iceberg.md").read_text().replace("/srv/warehouse/iceberg", str(folder))
    keys = [pair for pair in re.findall(r"^spark.sql.catalog.iceberg\.(.*)", manual, re.M) if pair != without]
    [spark] = oracles.peers.glob("spark40/lib/python3*/site-packages/pyspark/jars")
    jars = f"{oracles.peers}/jars/iceberg_2.13.jar:{spark}/*:/usr/share/java/sqlite-jdbc.jar"
    flags = ["-XX:TieredStopAtLevel=1", f"-Djava.library.path={next(Path('/usr/lib').glob('*/jni'))}", "-cp", jars]
    command = ["java", *flags, Path(__file__).with_name("JdbcCatalogPeer.java"), *keys]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as java:

        def count(line=""):
            print(line, file=java.stdin, flush=True)
            return int(java.stdout.readline())

        yield count


def test_java_sees_each_commit(server, db, oracles):
    db.execute("CREATE TABLE t AS SELECT 1 AS id")
    with java_catalog(oracles, server.warehouse / "iceberg") as count:
        for rows in 1, 2, 3:
            assert count("commit") == rows
            db.execute("INSERT INTO t VALUES (2)")


def test_nothing_is_committed_that_a_java_with_an_open_read_would_miss(server, db, oracles):
    db.execute("CREATE TABLE t AS SELECT 1 AS id")
    with java_catalog(oracles, server.warehouse / "iceberg", without="jdbc.init-catalog-tables=false") as count:
        assert count() == 1
        with pytest.raises(Exception, match="catalog.db is locked.*jdbc.init-catalog-tables=false"):
            db.execute("INSERT INTO t VALUES (2)")
        assert count() == db.value("SELECT count(*) FROM t") == 1
    assert db.execute("INSERT INTO t VALUES (2)") == 1
