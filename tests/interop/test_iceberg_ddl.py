"""Partition evolution, sort orders, branches and relocation, as other engines and a REST catalog see them."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest

from support.iceberg import create_catalog, files_under, metadata_of, pyiceberg_catalog, register

ROWS = "SELECT id, s FROM {} ORDER BY id"


def evolve(db, table, version):
    """Leaves three partition specs, a sort order, deletes, a tag and a branch."""
    db.execute(
        f"""CREATE TABLE {table} (id INT, s STRING, n INT) PARTITIONED BY (s)
            TBLPROPERTIES ('format-version' = '{version}')""",
        f"ALTER TABLE {table} CREATE BRANCH empty",
        f"INSERT INTO {table} VALUES (1, 'a', 0), (2, 'a', 0), (3, 'a', 0), (4, 'b', 0), (5, 'b', 0)",
        f"DELETE FROM {table} WHERE id IN (1, 4)",
        f"ALTER TABLE {table} CREATE TAG early RETAIN 2 DAYS",
        f"ALTER TABLE {table} REPLACE PARTITION FIELD s WITH n",
        f"INSERT INTO {table} VALUES (6, 'c', 0)",
        f"ALTER TABLE {table} REPLACE PARTITION FIELD n WITH truncate(10, id) AS tens",
        f"ALTER TABLE {table} WRITE ORDERED BY s DESC, id",
        f"INSERT INTO {table} VALUES (12, 'd', 0), (13, 'e', 0), (11, 'd', 0)",
        f"ALTER TABLE {table} CREATE BRANCH audit RETAIN 3 HOURS WITH SNAPSHOT RETENTION 4 SNAPSHOTS 5 MINUTES",
        f"UPDATE {table}.branch_audit SET s = 'x' WHERE id IN (2, 12)",
    )


def test_spark_reads_and_writes_an_evolved_table_that_was_relocated(start_server, tmp_path, oracles):
    original, tables = start_server(), ["default.v2", "default.v3"]
    db = original.connect()
    for version, table in enumerate(tables, 2):
        evolve(db, table, version)
    db.execute("ALTER TABLE v3 DROP COLUMN n")
    states = ["", ".branch_audit", ".branch_empty", " VERSION AS OF 'early'", " WHERE s = 'a' OR id = 11"]
    queries = [ROWS.format(table + state) for table in tables for state in states]
    queries.append("SELECT id, _row_id, _last_updated_sequence_number FROM default.v3.branch_audit ORDER BY id")
    expected = [db.rows(query) for query in queries]
    assert expected[1] == [(2, "x"), (3, "a"), (5, "b"), (6, "c"), (11, "d"), (12, "x"), (13, "e")]
    original.stop()
    copy = shutil.copytree(original.warehouse, tmp_path / "a longer name")
    # Reading any file at the old place would now fail.
    for file in files_under(original.warehouse / "iceberg/default"):
        file.write_bytes(b"spoiled")
    before, copied = files_under(original.warehouse), files_under(copy / "iceberg/default")

    server = start_server(warehouse=copy)
    db = server.connect()
    for table in tables * 2:
        assert db.value(f"CALL sys.relocate('{table}')") == str(copy / "iceberg" / table.replace(".", "/"))
    relocated = files_under(copy / "iceberg/default")
    assert {path.name for path in copied if copied[path] != relocated[path]} == {"version-hint.text"}
    added = relocated.keys() - copied.keys()
    assert not [path for path in added if path.parent.name != "metadata" and "-deletes." not in path.name]
    assert not [path for path in added if str(original.warehouse).encode() in relocated[path]]
    for table in tables:
        db.execute(f"CALL sys.remove_orphan_files(table => '{table}', older_than => '9999-01-01', force => true)")
    assert [db.rows(query) for query in queries] == expected

    _, *answers, refs, sorted_files, _, _ = oracles.spark(
        copy / "iceberg",
        "USE iceberg.default",
        *queries,
        """SELECT name, max_reference_age_in_ms, min_snapshots_to_keep, max_snapshot_age_in_ms FROM default.v2.refs
            WHERE name IN ('audit', 'early') ORDER BY name""",
        "SELECT file_path, partition.tens FROM default.v2.data_files WHERE sort_order_id = 1",
        "ALTER TABLE v2 DROP PARTITION FIELD tens",
        "INSERT INTO default.v2.branch_audit VALUES (20, 'spark', 0)",
    )
    assert [[tuple(row) for row in rows] for rows in answers] == expected
    assert refs == [["audit", 3 * 3_600_000, 4, 5 * 60_000], ["early", 2 * 86_400_000, None, None]]
    [(file, tens)] = sorted_files
    assert (pq.ParquetFile(file).read()["id"].to_pylist(), tens) == ([13, 11, 12], 10)

    for table in tables:
        db.execute(
            f"CALL system.fast_forward('{table}', 'main', 'audit')",
            f"DELETE FROM {table} WHERE id = 3",
            f"CALL sys.compact('{table}')",
            f"CALL sys.expire_snapshots(table => '{table}', older_than => '9999-01-01')",
        )
    assert db.rows("SELECT (SELECT sum(id) FROM v2), (SELECT sum(id) FROM v3)") == [(69, 49)]
    db.execute("DROP TABLE v2 PURGE", "DROP TABLE v3 PURGE")
    assert files_under(original.warehouse) == before


def test_a_relocation_that_fails_leaves_the_copy_as_it_was(server, db, tmp_path):
    db.execute("CREATE TABLE t AS SELECT value AS id FROM range(3)", "DELETE FROM t WHERE id = 1")
    metadata = server.iceberg_metadata("t")
    register(db, "default.alias", metadata, moved=True)
    with pytest.raises(Exception, match="lies in its original folder"):
        db.execute("CALL sys.relocate('default.alias')")
    (tmp_path / "link").symlink_to(metadata.parents[1])
    register(db, "default.linked", tmp_path / "link/metadata" / metadata.name, moved=True)
    with pytest.raises(Exception, match="lies in its original folder"):
        db.execute("CALL sys.relocate('default.linked')")

    copy = shutil.copytree(metadata.parents[1], tmp_path / "copy")
    for name in "copy", "twin":
        register(db, f"default.{name}", copy / "metadata" / metadata.name, moved=True)
    with pytest.raises(Exception, match="table default.twin lies in its folder"):
        db.execute("CALL sys.relocate('default.copy')")
    db.execute("DROP TABLE twin")

    manifest = next(file for file in copy.glob("metadata/*-m0.avro") if b"puffin" not in file.read_bytes())
    hidden, before = manifest.rename(tmp_path / "hidden"), files_under(copy)
    with pytest.raises(Exception, match=f"was not relocated.*{manifest.name}"):
        db.execute("CALL sys.relocate('default.copy')")
    assert files_under(copy) == before

    hidden.rename(manifest)
    db.execute("CALL sys.relocate('default.copy')", "INSERT INTO copy VALUES (10)")
    assert db.rows("SELECT (SELECT sum(id) FROM t), (SELECT sum(id) FROM copy)") == [(2, 12)]


def test_javas_tables_are_relocated_with_their_history(db, data, tmp_path, oracles):
    folder = shutil.copytree(data / "tables/iceberg/spark_variant", tmp_path / "copy", copy_function=shutil.copyfile)
    for path in folder, *folder.glob("*/"):
        path.chmod(0o755)
    register(db, "default.t", folder / "metadata/v6.metadata.json", moved=True)
    ids = db.rows("SELECT snapshot_id FROM t$snapshots")
    queries = [f"SELECT id, _row_id FROM t FOR VERSION AS OF {snapshot} ORDER BY id" for (snapshot,) in ids]
    expected = [db.rows(query) for query in queries]
    db.execute("CALL sys.relocate('default.t')")
    assert [db.rows(query) for query in queries] == expected
    [metadata] = folder.glob("metadata/00007-*.json")
    assert sorted(row["id"] for row in oracles.iceberg_read(metadata)) == [row[0] for row in expected[-1]]


def test_a_field_that_is_added_again_keeps_its_id(server, db):
    db.execute(
        "CREATE TABLE t (id INT, s STRING) PARTITIONED BY (s)",
        "ALTER TABLE t REPLACE PARTITION FIELD s WITH bucket(4, id)",
        "ALTER TABLE t ADD PARTITION FIELD s",
        "ALTER TABLE t DROP PARTITION FIELD id_bucket_4",
        "ALTER TABLE t WRITE ORDERED BY bucket(2, s) DESC NULLS FIRST",
    )
    metadata = metadata_of(server, "t")
    ids = [[field["field-id"] for field in spec["fields"]] for spec in metadata["partition-specs"]]
    assert (ids, metadata["default-spec-id"]) == ([[1000], [1001], [1001, 1000]], 0)
    [field] = pyiceberg_catalog(server).load_table("default.t").sort_order().fields
    assert str(field) == "bucket[2](2) DESC NULLS FIRST"


def test_an_ingest_and_a_copy_go_to_a_branch(start_server, tmp_path):
    files = tmp_path / "files"
    files.mkdir()
    db = start_server("--allow-files", str(files)).connect()
    db.execute("CREATE TABLE t AS SELECT 1 AS id", "ALTER TABLE t CREATE BRANCH b")
    rows, branch = db.arrow("SELECT 2 AS id"), {"catalog_name": "default", "db_schema_name": "t"}
    db.ingest("branch_b", rows, **branch)
    with pytest.raises(Exception, match="cannot be created or replaced"):
        db.ingest("branch_b", rows, mode="replace", **branch)
    pq.write_table(rows, files / "rows.parquet")
    db.execute(f"COPY INTO default.t.branch_b FROM '{files}/rows.parquet'")
    assert db.rows("SELECT (SELECT sum(id) FROM t), (SELECT sum(id) FROM default.t.branch_b)") == [(1, 5)]


def test_two_servers_write_two_branches_through_a_rest_catalog(start_server, rest_catalog):
    first, second = start_server().connect(), start_server().connect()
    create_catalog(first, "lake", uri=rest_catalog)
    evolve(first, "lake.d.branched", 3)

    def insert(db, table):
        for number in range(100, 108):
            db.execute(f"INSERT INTO {table} VALUES ({number}, 'n', 0)")

    tables = ["lake.d.branched", "lake.d.branched.branch_audit"]
    with ThreadPoolExecutor() as pool:
        list(pool.map(insert, [first, second], tables))
    for table in tables:
        assert first.rows(f"SELECT count(*), count(DISTINCT _row_id) FROM {table}") == [(15, 15)]
    first.execute("ALTER TABLE branched WRITE UNORDERED", "DROP TABLE branched")
