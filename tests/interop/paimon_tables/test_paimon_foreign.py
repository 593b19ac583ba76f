"""Paimon tables that other engines wrote: we read them, and change them or refuse by the feature's name."""

import json
import shutil
from datetime import datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from adbc_driver_manager import Error
from pyarrow import orc

from support.paimon_peers import as_text, in_order


@pytest.fixture
def adopt(t, data):
    """`adopt(name)` copies a recorded table into the warehouse as `t`, and returns its folder."""
    return lambda name: shutil.copytree(data / "tables/paimon" / name, t, copy_function=shutil.copyfile)


def recorded_snapshots(data):
    expected = json.loads((data / "tables/expected/pk_table_scan_and_read_mor.json").read_text())
    return {int(id): in_order(row.values() for row in rows) for id, rows in expected["rows_by_snapshot"].items()}


def test_every_snapshot_of_a_primary_key_table_and_our_changes_to_it(db, adopt, data, python):
    folder, snapshots = adopt("pk_table_scan_and_read_mor"), recorded_snapshots(data)
    for id, rows in snapshots.items():
        assert in_order(db.rows(f"SELECT * FROM t FOR VERSION AS OF {id}")) == rows
        assert db.value(f"SELECT count(*) FROM t FOR VERSION AS OF {id}") == len(rows)

    db.execute(
        "INSERT INTO t VALUES ('Bob', 10, 0, 1.5), ('Tony', 10, 0, 2.5)",
        "UPDATE t SET f3 = 3.5 WHERE f0 = 'Lucy'",
        "DELETE FROM t WHERE f0 = 'Skye'",
    )
    changed = [("Bob", 10, 0, 1.5), ("Tony", 10, 0, 2.5), ("Lucy", 20, 1, 3.5)]
    expected = in_order(changed + [row for row in snapshots[5] if row[0] not in ("Bob", "Lucy", "Skye")])
    assert in_order(db.rows("SELECT * FROM t")) == python.rows(folder) == expected
    db.execute("CALL sys.compact('default.t')")
    assert db.value("SELECT sum(record_count) FROM t$files") == len(expected)
    assert in_order(db.rows("SELECT * FROM t")) == python.rows(folder) == expected


def test_deletion_vectors_apply_and_level_0_is_not_yet_visible(db, adopt, data):
    adopt("pk_table_scan_and_read_dv")
    # It had the same writes as the table without vectors, and was last compacted after the second.
    snapshots = recorded_snapshots(data)
    assert db.rows("SELECT * FROM t FOR VERSION AS OF 1") == []
    assert in_order(db.rows("SELECT * FROM t FOR VERSION AS OF 2")) == snapshots[1]
    assert in_order(db.rows("SELECT * FROM t")) == snapshots[3]
    assert db.value("SELECT count(*) FROM t") == 8
    # Compaction brings out the rows of level 0.
    db.execute("CALL sys.compact('default.t')")
    assert in_order(db.rows("SELECT * FROM t")) == snapshots[5]
    db.execute("DELETE FROM t WHERE f0 = 'Skye'")
    assert in_order(db.rows("SELECT * FROM t")) == [row for row in snapshots[5] if row[0] != "Skye"]


def test_partial_updates(db, adopt):
    adopt("pk_table_partial_update")
    assert db.rows("SELECT * FROM t ORDER BY k0, k1") == [
        (0, 1, 100.0, True, "new_apple"),
        (1, 0, 2.0, False, None),
        (1, 1, 133.3, False, "banana"),
        (2, 1, 144.4, True, "orange"),
    ]
    db.execute("INSERT INTO t VALUES (1, 0, NULL, NULL, 'pear')")
    assert db.rows("SELECT * FROM t WHERE k0 = 1 AND k1 = 0") == [(1, 0, 2.0, False, "pear")]


def test_changed_types_and_swapped_names(db, adopt):
    adopt("append_table_alter_table_with_cast")
    expected = [
        ("1970-01-05T00:00:00", 0, 100, "2024-11-26 06:38:56.001000001", Decimal("0.02"), True, None),
        ("1969-11-18T00:00:00", 0, 110, "2024-11-26 06:38:56.011000011", Decimal("11.12"), True, None),
        ("1971-03-21T00:00:00", 0, 120, "2024-11-26 06:38:56.021000021", Decimal("22.22"), False, None),
        ("1957-11-01T00:00:00", 1, 130, "2024-11-26 06:38:56.031000031", Decimal("333.32"), False, None),
        ("2091-09-07T00:00:00", 1, 140, "2024-11-26 06:38:56.041000041", Decimal("444.42"), True, None),
        ("2024-11-26T06:38:56.054000054", 0, 150, "2024-11-26 15:28:31", Decimal("55.002"), True, 56),
        ("2024-11-26T06:38:56.064000064", 0, 160, "2024-11-26 15:28:41", Decimal("666.012"), False, 66),
        ("2024-11-26T06:38:56.074000074", 0, 170, "2024-11-26 15:28:51", Decimal("-77.022"), True, 76),
        ("2024-11-26T06:38:56.084000084", 1, 180, "2024-11-26 15:29:01", Decimal("8.032"), True, -86),
        ("2024-11-26T06:38:56.094000094", 1, 190, "I'm strange", Decimal("-999.42"), False, 96),
    ]
    query = "SELECT replace(f4::STRING, ' ', 'T'), key0, f3, f1, f2, f0, f6 FROM t WHERE {} ORDER BY f3"
    for _ in range(2):
        assert db.rows(query.format("true")) == expected
        # The old files' bounds are in the old types, and under the old names.
        assert db.rows(query.format("f3 > 20 AND f3 < 115")) == expected[:2]
        assert db.rows(query.format("NOT f0 AND f6 IS NULL")) == expected[2:4]
        db.execute("CALL sys.compact('default.t')")
    assert db.value("SELECT count(*) FROM t$files") == 2


@pytest.mark.parametrize("file_format", ["orc", "avro"])
@pytest.mark.parametrize("key", [{}, {"primary-key": "k", "bucket": "1"}])
def test_other_file_formats_are_read(db, t, java, file_format, key):
    columns = {"k": "INT NOT NULL", "s": "STRING", "d": "DECIMAL(5, 2)", "at": "TIMESTAMP(3)"}
    java.create(t, columns=columns, options={"file.format": file_format, **key})
    java.write(t, rows=[(1, "a", "1.50", "2024-01-02 03:04:05.006"), (2, "b", None, None)])
    java.write(t, rows=[(2, "c", None, None)])
    rows = [(1, "a", Decimal("1.50"), datetime(2024, 1, 2, 3, 4, 5, 6000)), (2, "b", None, None), (2, "c", None, None)]
    assert db.rows("SELECT * FROM t ORDER BY k, s") == (rows[::2] if key else rows)
    assert db.value("SELECT count(*) FROM t") == (2 if key else 3)
    with pytest.raises(Error, match=f"'file.format' = '{file_format}'"):
        db.execute("DELETE FROM t")


@pytest.mark.parametrize("file_format", ["orc", "avro"])
def test_damage_in_another_file_format_is_an_error_that_names_the_file(db, t, java, file_format):
    java.create(t, columns={"k": "INT", "s": "STRING"}, options={"file.format": file_format})
    java.write(t, rows=[(k, f"text {k}") for k in range(50)])
    [file] = t.rglob(f"data-*.{file_format}")
    whole, refusals = file.read_bytes(), 0
    for at in range(0, len(whole), 5):
        file.write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        try:
            # Neither format has a checksum, so a value may change. A row may not go.
            assert len(db.arrow("SELECT * FROM t")) == 50, at
        except Error as error:
            assert file.name in str(error), at
            refusals += 1
    assert refusals


ENGINES = [
    ({"merge-engine": "aggregation", "fields.a.aggregate-function": "sum"}, (1, 12, 7)),
    ({"merge-engine": "partial-update"}, (1, 2, 7)),
    ({"merge-engine": "first-row"}, (1, 10, 7)),
    ({"sequence.field": "a"}, (1, 10, 7)),
    ({"changelog-producer": "input"}, (1, 2, None)),
    ({"deletion-vectors.enabled": "true"}, (1, 2, None)),
]


@pytest.mark.parametrize("options, row", ENGINES, ids=[next(iter(options.values())) for options, _ in ENGINES])
def test_other_ways_to_merge_are_read_and_written(db, t, java, options, row):
    columns = {"k": "INT NOT NULL", "a": "INT", "b": "INT"}
    java.create(t, columns=columns, options={"primary-key": "k", "bucket": "1", **options})
    java.write(t, rows=[(1, 10, 7), (2, 0, 0)])
    java.write(t, rows=[(1, 2, None)])
    assert as_text(db.rows("SELECT * FROM t")) == java.rows(t) == as_text([row, (2, 0, 0)])
    assert db.rows(f"SELECT k FROM t WHERE a = {row[1]}") == [(1,)]
    db.execute("INSERT INTO t VALUES (3, 3, 3)")
    assert as_text(db.rows("SELECT * FROM t")) == java.rows(t) == as_text([row, (2, 0, 0), (3, 3, 3)])


def test_a_change_of_type_that_we_would_misread_is_refused(db, t, java):
    java.create(t, columns={"x": "DOUBLE"}, options={})
    java.write(t, rows=[("1e10",)])
    java.retype(t, column="x", to="STRING")
    with pytest.raises(Error, match="column 'x'.* from DOUBLE to STRING"):
        db.rows("SELECT * FROM t")


@pytest.mark.parametrize("key", [[], ["id"]])
def test_shredded_variants_stay_whole(db, t, python, key):
    def shredding(name, type):
        fields = [{"id": 0, "name": "v", "type": {"type": "ROW", "fields": [{"id": 1, "name": name, "type": type}]}}]
        return json.dumps({"type": "ROW", "fields": fields})

    options = {"variant.shreddingSchema": shredding("age", "BIGINT"), **({"bucket": "1"} if key else {})}
    python.create(t, columns={"id": "INT NOT NULL", "n": "INT", "v": "VARIANT"}, primary_key=key, options=options)
    documents = [
        {"age": 1, "name": "a"},
        {"age": -5_000_000_000},
        None,
        [1, {"age": 2}],
        {"name": "b", "more": {"x": [True]}},
        {},
    ]
    python.write(t, rows=[(id, 0, documents[id]) for id in (0, 1, 2, 5)])
    db.execute(f"ALTER TABLE t SET TBLPROPERTIES ('variant.shreddingSchema' = '{shredding('name', 'STRING')}')")
    python.write(t, rows=[(id, 0, documents[id]) for id in (3, 4)])
    assert all("typed_value" in str(pq.read_schema(file)) for file in t.glob("bucket-0/*"))

    for step in (
        lambda: None,
        lambda: db.execute("UPDATE t SET n = 1 WHERE id = 0"),
        lambda: db.execute("CALL sys.compact('default.t')"),
    ):
        step()
        assert [v and json.loads(v) for (v,) in db.rows("SELECT v FROM t ORDER BY id")] == documents
        assert [v for _, _, v in python.rows(t)] == documents
    assert db.value("SELECT count(*) FROM t$files") == 1


@pytest.mark.parametrize(
    "options",
    [{"row-tracking.enabled": "true"}, {"row-tracking.enabled": "true", "data-evolution.enabled": "true"}],
    ids=["row tracking", "data evolution"],
)
def test_tracked_rows_are_read(db, t, python, options):
    python.create(t, columns={"k": "INT", "s": "STRING"}, options=options)
    python.write(t, rows=[(1, "a"), (2, None)])
    python.write(t, rows=[(3, "c")])
    assert db.rows("SELECT * FROM t ORDER BY k") == [(1, "a"), (2, None), (3, "c")]
    assert db.rows("SELECT s FROM t WHERE k = 3") == [("c",)]
    with pytest.raises(Error, match="row-tracking.enabled"):
        db.execute("DELETE FROM t")


def test_postponed_buckets_show_what_pypaimon_shows(db, t, python):
    python.create(t, columns={"k": "INT NOT NULL", "s": "STRING"}, primary_key=["k"], options={"bucket": "-2"})
    python.write(t, rows=[(1, "a"), (2, "b")])
    assert list(t.glob("bucket-*/*.parquet")) + list(t.glob("bucket-*/*.avro"))
    assert in_order(db.rows("SELECT * FROM t")) == python.rows(t)
    with pytest.raises(Error, match="'bucket' = '-2'"):
        db.execute("INSERT INTO t VALUES (3, 'c')")


def test_a_manifest_in_orc_is_refused_by_name(start_server, warehouse):
    start_server().connect("paimon").execute("CREATE TABLE t AS SELECT 1 AS id")
    for file in warehouse.glob("paimon/default.db/t/manifest/*"):
        orc.write_table(pa.table({"_VERSION": [2]}), file)
    file = warehouse / "paimon/default.db/t/snapshot/snapshot-1"
    file.write_text(json.dumps({key: it for key, it in json.loads(file.read_text()).items() if "ListSize" not in key}))
    with pytest.raises(Error, match="NOT_IMPLEMENTED.*ORC"):
        start_server().connect("paimon").rows("SELECT * FROM t")
