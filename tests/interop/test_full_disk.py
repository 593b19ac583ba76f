"""What frees space works on a disk that has none. The disk is a small tmpfs, which only root may mount."""

import os
import subprocess
from contextlib import suppress

import pytest


@pytest.fixture
def warehouse(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("a tmpfs cannot be mounted here")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill(disk):
    with open(disk / "filler", "ab", buffering=0) as filler, suppress(OSError):
        while True:
            filler.write(bytes(4096))
    assert os.statvfs(disk).f_bavail == 0


@pytest.mark.parametrize("restarts", [False, True])
def test_expiry_and_drop_free_a_full_disk(server, catalog, restarts):
    rows = "SELECT random() AS x FROM range(50000)"
    db = server.connect(catalog)
    db.execute(f"CREATE TABLE t AS {rows}", f"CREATE TABLE u AS {rows}", "CREATE DATABASE d")
    db.execute(f"CREATE TABLE d.v AS {rows}", f"INSERT OVERWRITE t {rows}", "CALL sys.create_tag('default.u', 'a')")
    db.execute("CREATE VIEW w AS SELECT 1 AS a")
    for statement, frees_rows in [
        ("DROP VIEW w", False),
        ("CALL sys.expire_snapshots(table => 'default.t', retain_max => 1)", True),
        ("CALL sys.delete_tag('default.u', 'a')", False),
        ("DROP TABLE u", True),
        ("DROP DATABASE d CASCADE", True),
    ]:
        fill(server.warehouse)
        if restarts:
            server.restart()
            db = server.connect(catalog)
        with pytest.raises(Exception, match="(?i)no space left"):
            db.execute("INSERT INTO t VALUES (1)")
        db.execute(statement)
        if frees_rows:
            db.execute("INSERT INTO t VALUES (1)")
    assert db.value("SELECT count(*) FROM t") == 50003
    assert db.rows("SHOW TABLES") == [("t",)]
