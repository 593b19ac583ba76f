"""SQL catalogs: the files of a table's life, a copied warehouse, PostgreSQL, S3, and writers that share a table."""

import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pyarrow as pa
import pytest
from adbc_driver_manager import Error
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import CommitFailedException

from support.iceberg import create_catalog, files_under, metadata_of, pyiceberg_catalog, register
from support.process import free_port
from support.rest import LISTEN


def test_old_metadata_is_trimmed_and_the_hint_follows(server, db):
    db.execute("CREATE TABLE t (id INT) TBLPROPERTIES ('write.metadata.previous-versions-max' = '2')")
    db.execute(*(f"INSERT INTO t VALUES ({i})" for i in range(5)))
    current = server.iceberg_metadata("t")
    assert sorted(file.name[:5] for file in current.parent.glob("*.metadata.json")) == ["00003", "00004", "00005"]
    assert len(metadata_of(server, "t")["metadata-log"]) == 2
    assert (current.parent / "version-hint.text").read_text() + ".metadata.json" == current.name


EXPIRE = "CALL system.expire_snapshots(table => 't', retain_max => 1)"


@pytest.mark.parametrize("is_rest", [False, True])
@pytest.mark.parametrize(
    ("removal", "survivor"),
    [
        (["DROP TABLE t"], "other.d.t"),
        (["DROP TABLE other.d.t PURGE"], "t"),
        (["DELETE FROM t", EXPIRE], "other.d.t"),
    ],
)
def test_a_second_name_in_another_catalog_keeps_its_files(
    server, db, start_server, tmp_path, removal, survivor, is_rest
):
    keys = {"warehouse": tmp_path / "other"}
    if is_rest:
        service = start_server(*LISTEN)
        create_catalog(service.connect(), "wide", warehouse=server.warehouse, uri=f"sqlite:{tmp_path}/wide.db")
        keys = {"uri": service.rest_url, "warehouse": "wide"}
    create_catalog(db, "other", **keys)
    db.execute("USE iceberg.default", "CREATE TABLE t AS SELECT 7 AS id")
    register(db, "other.d.t", server.iceberg_metadata("t"))
    db.execute(*removal)
    server.restart()
    assert server.connect().rows(f"SELECT * FROM {survivor}") == [(7,)]


@pytest.mark.parametrize("damage", [("other/catalog.db", b"not a database" * 100), ("catalogs/other.toml", b"type = ")])
def test_a_catalog_that_is_down_may_hold_a_second_name(server, db, damage):
    create_catalog(db, "other", warehouse=server.warehouse / "other")
    db.execute("USE iceberg.default", "CREATE TABLE t AS SELECT 7 AS id", "CREATE TABLE single AS SELECT 8 AS id")
    register(db, "other.d.t", server.iceberg_metadata("t"))
    file = server.warehouse / damage[0]
    whole = file.read_bytes()
    file.write_bytes(damage[1])
    server.restart()
    db = server.connect()
    db.execute("DELETE FROM t")
    for statement in EXPIRE, "DROP TABLE t PURGE":
        with pytest.raises(Error, match="catalog other, which may hold its other name, does not answer"):
            db.execute(statement)
    db.execute("DROP TABLE t", "DROP TABLE single")
    assert not files_under(server.warehouse / "iceberg/default/single")
    file.write_bytes(whole)
    assert db.rows("SELECT * FROM other.d.t") == [(7,)]


@pytest.mark.parametrize("way", ["registered", "read-only", "another engine", "gc.enabled"])
def test_commits_keep_the_metadata_file_of_a_second_name(server, db, tmp_path, way):
    create_catalog(db, "other", warehouse=tmp_path / "other")
    properties = f"'write.metadata.previous-versions-max' = '1', 'gc.enabled' = '{way != 'gc.enabled'}'"
    db.execute("USE iceberg.default", f"CREATE TABLE t TBLPROPERTIES ({properties}) AS SELECT 7 AS id")
    file = server.iceberg_metadata("t")
    if way == "another engine":
        pyiceberg_catalog(server).register_table("default.u", f"file://{file}")
    elif way != "gc.enabled":
        register(db, "other.d.t", file, moved=way == "read-only")
    db.execute(*["INSERT INTO t VALUES (8)"] * 3)
    assert file.exists()


def test_a_registered_name_is_dropped_without_the_files_of_another_server(server, db, start_server):
    db.execute("CREATE TABLE t AS SELECT 7 AS id")
    other = start_server().connect()
    create_catalog(other, "wide", warehouse=server.warehouse, uri=f"sqlite:{server.warehouse}/wide.db")
    register(other, "wide.d.t", server.iceberg_metadata("t"))
    other.execute("DROP TABLE wide.d.t")
    assert db.rows("SELECT * FROM t") == [(7,)]


def test_a_catalog_in_the_same_database_is_no_second_name(server, db, tmp_path):
    (tmp_path / "link").symlink_to(server.warehouse / "iceberg")
    db.execute("CREATE TABLE t AS SELECT 7 AS id")
    create_catalog(db, "other", warehouse=tmp_path / "other", uri=f"sqlite:{tmp_path}/link/catalog.db")
    db.execute("DROP TABLE iceberg.default.t")
    assert not files_under(server.warehouse / "iceberg/default")


def test_which_drops_delete_files(server, db, tmp_path):
    inside = server.warehouse / "iceberg/default"
    db.execute("CREATE TABLE gone AS SELECT 1 AS id", "DROP TABLE gone")
    db.execute(
        "CREATE TABLE pinned TBLPROPERTIES ('gc.enabled' = 'false') AS SELECT 1 AS id", "DROP TABLE pinned PURGE"
    )
    with pytest.raises(Exception, match="(?i)divide by zero"):
        db.execute("CREATE TABLE failed AS SELECT 1 / (value - 90000) AS id FROM range(100000)")
    assert {file.relative_to(inside).parts[0] for file in files_under(inside)} == {"pinned"}

    outside = tmp_path / "outside"
    db.execute(f"CREATE TABLE t LOCATION '{outside}' AS SELECT 1 AS id")
    metadata = server.iceberg_metadata("t")
    for location in outside, outside / "data/inner":
        with pytest.raises(Exception, match="share its folder with table default.t"):
            db.execute(f"CREATE TABLE u (id INT) LOCATION '{location}'")
    with pytest.raises(Exception, match="default.t already has the folder"):
        register(db, "default.u", metadata)
    db.execute("DROP TABLE t")
    register(db, "default.u", metadata)
    db.execute("INSERT INTO u VALUES (2)")
    assert db.rows("SELECT id FROM u ORDER BY id") == [(1,), (2,)]
    (outside / "notes.txt").write_text("not the table's")
    db.execute("DROP TABLE u PURGE")
    assert list(files_under(outside)) == [outside / "notes.txt"]


def test_one_sqlite_uri_serves_us_and_pyiceberg(db, tmp_path):
    keys = {"uri": f"sqlite:///{tmp_path}/lake.db?timeout=60", "warehouse": f"file://{tmp_path}/lake"}
    create_catalog(db, "lake", **keys)
    db.execute("CREATE TABLE t (id INT)")
    assert SqlCatalog("lake", **keys).list_tables("d") == [("d", "t")]


def test_a_drop_spares_a_table_that_another_engine_put_in_the_same_folder(server, db):
    db.execute("CREATE TABLE t AS SELECT 1 AS id", "ALTER TABLE t RENAME TO u")
    rows = pa.table({"id": [2]})
    pyiceberg_catalog(server).create_table("default.t", rows.schema).append(rows)
    with pytest.raises(Exception, match="another table"):
        db.execute("CALL sys.remove_orphan_files(table => 'default.t', older_than => '9999-01-01', force => true)")
    db.execute("DROP TABLE t")
    server.restart()
    assert server.connect().rows("SELECT id FROM u") == [(1,)]
    assert len(list((server.warehouse / "iceberg/default/t").rglob("*.parquet"))) == 1


@pytest.mark.parametrize("made_by", ["boathouse", "another engine"])
def test_a_copied_warehouse_never_touches_the_original(start_server, tmp_path, made_by):
    original = start_server()
    original.connect().execute(
        "CREATE TABLE t AS SELECT value AS id FROM range(3)", "DELETE FROM t WHERE id = 1", "CREATE TABLE u (id INT)"
    )
    original.stop()
    if made_by == "another engine":
        with closing(sqlite3.connect(original.warehouse / "iceberg/catalog.db")) as catalog:
            catalog.execute("DROP TABLE boathouse_homes")
    copy = shutil.copytree(original.warehouse, tmp_path / "a copy #1")
    # Reading any file at the old place would now fail.
    for file in files_under(original.warehouse / "iceberg/default"):
        file.write_bytes(b"spoiled")
    before = files_under(original.warehouse)

    server = start_server(warehouse=copy)
    db = server.connect()
    assert db.rows("SELECT id FROM t ORDER BY id") == [(0,), (2,)]
    with pytest.raises(Exception, match="read-only, because it was moved or copied"):
        db.execute("INSERT INTO t VALUES (9)")
    db.execute("CREATE TABLE fresh AS SELECT * FROM t", "INSERT INTO fresh VALUES (9)", "DROP TABLE u PURGE")
    assert files_under(original.warehouse) == before
    assert not (copy / "iceberg/default/u").exists()

    server.stop()
    db = start_server(warehouse=copy.rename(tmp_path / "moved")).connect()
    assert db.rows("SELECT (SELECT count(*) FROM t), (SELECT count(*) FROM fresh)") == [(2, 3)]


def test_a_warehouse_through_a_symbolic_link_has_not_moved(start_server, tmp_path):
    server = start_server()
    server.connect().execute("CREATE TABLE t (id INT)")
    (tmp_path / "link").symlink_to(server.warehouse)
    assert start_server(warehouse=tmp_path / "link").connect().execute("INSERT INTO t VALUES (1)") == 1


def test_table_defaults_and_overrides(db, tmp_path):
    keys = {"table-default.format-version": "2", "table-override.write.format.default": "orc"}
    create_catalog(db, "old", warehouse=tmp_path / "old", **keys)
    with pytest.raises(Exception, match="require table format-version 3, but found 2"):
        db.execute("CREATE TABLE t (v VARIANT)")
    with pytest.raises(Exception, match="require Parquet data files, but found ORC"):
        db.execute("CREATE TABLE t (v VARIANT) WITH ('format-version' = '3', 'write.format.default' = 'parquet')")


def test_a_catalog_from_before_views_keeps_its_layout(db, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as catalog:
        catalog.executescript(
            """CREATE TABLE iceberg_tables (catalog_name, table_namespace, table_name, metadata_location,
                previous_metadata_location, PRIMARY KEY (catalog_name, table_namespace, table_name));
            CREATE TABLE iceberg_namespace_properties (catalog_name, namespace, property_key, property_value)"""
        )
    create_catalog(db, "old", uri=f"jdbc:sqlite:{tmp_path}/old.db", warehouse=tmp_path / "tables")
    db.execute("CREATE TABLE t AS SELECT 1 AS id", "ALTER TABLE t RENAME TO u", "INSERT INTO u VALUES (2)")
    assert db.value("SELECT sum(id) FROM u") == 3


def test_postgres_shared_with_pyiceberg(server, db, postgres, tmp_path):
    create_catalog(db, "pg", uri=postgres, warehouse=tmp_path / "lake", **{"catalog-name": "shared"})
    catalog = SqlCatalog("shared", uri=postgres.replace("postgres:", "postgresql+psycopg2:"), warehouse=str(tmp_path))
    db.execute("CREATE TABLE t WITH ('format-version' = '2') AS SELECT value AS id FROM range(3)")
    catalog.load_table("d.t").append(pa.table({"id": [3]}, pa.schema([pa.field("id", pa.int64(), False)])))
    catalog.create_table("d.theirs", pa.schema([("id", pa.int64())]))
    db.execute("DELETE FROM t WHERE id = 1", "ALTER TABLE t RENAME TO u", "INSERT INTO theirs SELECT id FROM u")
    assert sorted(catalog.load_table("d.theirs").scan().to_arrow()["id"].to_pylist()) == [0, 2, 3]
    with pytest.raises(Exception, match="already exists"):
        db.execute("ALTER TABLE u RENAME TO theirs")
    with pytest.raises(Exception, match="not empty"):
        db.execute("DROP DATABASE d")
    db.execute("DROP DATABASE d CASCADE")
    assert ("d",) not in catalog.list_namespaces()

    for name, uri in ("refused", postgres.replace("postgres@", "nobody:hunter2@")), ("bad", "postgres://u:hunter2@h:x"):
        with pytest.raises(Exception, match="catalog") as refusal:
            create_catalog(db, name, uri=uri, warehouse=tmp_path)
        assert "hunter2" not in str(refusal.value) + server.log()


def test_an_unreachable_catalog_fails_only_its_own_statements(server, db):
    (server.warehouse / "catalogs").mkdir(exist_ok=True)
    (server.warehouse / "catalogs/away.toml").write_text(f'type = "iceberg"\nuri = "http://127.0.0.1:{free_port()}"')
    with pytest.raises(Exception, match="cannot be reached"):
        db.rows("SELECT * FROM away.d.t")
    assert db.execute("CREATE TABLE t AS SELECT 1 AS id") == 1


@pytest.fixture(params=["disk", "s3"])
def shared(request, start_server, tmp_path):
    """Two servers and PyIceberg on one catalog: on local disk with SQLite, and on S3 with PostgreSQL."""
    keys = {"uri": f"sqlite:///{tmp_path}/shared.db", "warehouse": str(tmp_path / "shared")}
    theirs = {**keys, "uri": keys["uri"] + "?timeout=60"}
    if request.param == "s3":
        s3, postgres = request.getfixturevalue("s3"), request.getfixturevalue("postgres")
        keys = {"uri": postgres, "warehouse": s3.new_warehouse(), **s3.properties()}
        secrets = {"s3.access-key-id": s3.access_key, "s3.secret-access-key": s3.secret_key}
        theirs = {**keys, **secrets, "uri": postgres.replace("postgres:", "postgresql+psycopg2:")}
    servers = start_server(), start_server()
    create_catalog(servers[0].connect(), "lake", **keys)
    return servers, SqlCatalog("lake", **theirs)


def test_no_acknowledged_row_is_lost_or_doubled(shared):
    servers, catalog = shared
    db = servers[0].connect()
    db.execute("CREATE TABLE lake.d.log (id BIGINT) WITH ('format-version' = '2')")
    db.execute("CREATE TABLE lake.d.counter AS SELECT 0 AS n")
    done = threading.Event()

    def append(server, ids):
        session = server.connect()
        for i in ids:
            session.execute(f"INSERT INTO lake.d.log VALUES ({i})")

    def append_from_outside(ids):
        for i in ids:
            while True:
                try:
                    catalog.load_table("d.log").append(pa.table({"id": [i]}))
                    break
                except CommitFailedException:
                    continue

    def compact():
        session, rewritten = servers[1].connect(), 0
        while not done.wait(0.05) or not rewritten:
            rewritten += session.rows("CALL sys.compact(table => 'lake.d.log')")[0][0]

    def add_one(server):
        server.connect().execute(*["UPDATE lake.d.counter SET n = n + 1"] * 50)

    with ThreadPoolExecutor(4) as pool:
        compaction = pool.submit(compact)
        writers = [pool.submit(append, servers[0], range(20)), pool.submit(append, servers[1], range(20, 40))]
        writers.append(pool.submit(append_from_outside, range(40, 46)))
        try:
            for writer in writers:
                writer.result()
        finally:
            done.set()
        compaction.result()
        list(pool.map(add_one, servers))

    assert db.rows("SELECT id FROM lake.d.log ORDER BY id") == [(i,) for i in range(46)]
    assert sorted(catalog.load_table("d.log").scan().to_arrow()["id"].to_pylist()) == list(range(46))
    assert db.rows("SELECT n FROM lake.d.counter") == [(100,)]
