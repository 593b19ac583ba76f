"""Tables with more files than a statement keeps unpacked, and with an equality delete in every commit."""

import pytest

from driver import iceberg_metadata, paimon_metadata
from driver.planning_tables import FILES_PER_PARTITION, ROWS_PER_FILE, ManyFiles, Upserts


def register(db, table, warehouse):
    metadata = iceberg_metadata.shallow_clone(table.folder, warehouse / "iceberg/default/t")
    db.execute(f"CALL system.register_table(table => 'default.t', metadata_file => '{metadata}')")


@pytest.fixture(scope="module")
def many_files(tmp_path_factory):
    table = ManyFiles(tmp_path_factory.mktemp("many"), manifests=18)
    table.write(table.folder)
    return table


@pytest.fixture
def db(server, catalog, many_files, warehouse):
    db = server.connect(catalog)
    if catalog == "iceberg":
        register(db, many_files, warehouse)
    else:
        partition = f"part={many_files.target_partition}"
        paimon_metadata.shallow_clone(many_files.folder, warehouse / "paimon/default.db/t", partition)
    return db


def test_a_change_to_one_partition_keeps_the_others(db, many_files):
    partition, total = many_files.target_partition, many_files.files * ROWS_PER_FILE
    ids = [row[1] for row in many_files.rows(partition)]
    db.execute(f"DELETE FROM t WHERE id = {ids.pop(456)}", f"INSERT INTO t (part, id) VALUES ({partition}, -1)")
    db.execute(f"CALL sys.compact(table => 'default.t', partitions => 'part={partition}')")
    assert sorted(db.rows(f"SELECT id FROM t WHERE part = {partition}")) == [(each,) for each in [-1, *ids]]
    assert db.rows("SELECT count(*), sum(record_count) FROM t$files") == [
        (many_files.files - FILES_PER_PARTITION + 1, total)
    ]


def test_the_files_that_were_packed_are_read_and_deleted_from(db, catalog, many_files):
    """The condition is one that statistics cannot use, and its row lies in the last partition that is planned."""
    # With every column's statistics, only the first 3,300 files stay unpacked. Iceberg plans the last manifest first.
    target = many_files.target_partition
    first, last = (target, target + 42) if catalog == "iceberg" else (target - 36, target)
    row = many_files.rows(target)[-1]
    condition = f"part BETWEEN {first} AND {last} AND id % 1000003 = {row[1]}"
    assert db.rows(f"SELECT * FROM t WHERE {condition}") == [row]
    db.execute(f"UPDATE t SET id = -1 WHERE {condition}")
    assert db.rows("SELECT * FROM t WHERE id < 0") == [(row[0], -1, *row[2:])]
    assert db.value("SELECT count(*) FROM t") == many_files.files * ROWS_PER_FILE


def test_truncate_removes_every_file(db, many_files):
    db.execute("TRUNCATE TABLE t", f"INSERT INTO t (part, id) VALUES ({many_files.target_partition}, 7)")
    assert db.rows("SELECT id FROM t") == [(7,)]
    assert db.value("SELECT total_record_count FROM t$snapshots ORDER BY ordinal DESC LIMIT 1") == 1


def test_equality_deletes_are_paired_by_their_bounds_and_retired_by_a_compaction(server, warehouse, tmp_path):
    table, db = Upserts(tmp_path / "upserts", commits=12), server.connect()
    table.folder.mkdir()
    table.write(table.folder)
    register(db, table, warehouse)
    totals = "SELECT count(*), sum(id), sum(amount) FROM t"
    assert db.rows(totals) == table.totals()
    assert db.value("SELECT sum(delete_file_count) FROM t$files") == 1

    [report] = db.dicts("CALL sys.compact(table => 'default.t')")
    assert report["removed_delete_files_count"] == table.commits
    assert db.rows(totals) == table.totals()
