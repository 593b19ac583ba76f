"""Data files that are not plain Parquet: other formats, shredded maps, and the column groups of data evolution."""

import random
import re
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest
from adbc_driver_manager import Error


def struct(first_id, **types):
    fields = [{"id": id, "name": name, "type": type} for id, (name, type) in enumerate(types.items(), first_id)]
    return {"type": "ROW", "fields": fields}


EARLY, LATE = datetime(1901, 2, 3, 4, 5, 6, 789000), datetime(9999, 12, 31, 23, 59, 59, 999999)
# The type, the value as Java takes it, and the value as Python has it.
VALUES = [
    ("BOOLEAN", "true", True),
    ("TINYINT", -128, -128),
    ("SMALLINT", -300, -300),
    ("BIGINT", 2**62, 2**62),
    ("FLOAT", 1.5, 1.5),
    ("DOUBLE", -1e300, -1e300),
    ("DECIMAL(5, 2)", "-1.25", Decimal("-1.25")),
    ("DECIMAL(38, 3)", "-12345678901234567890123.456", Decimal("-12345678901234567890123.456")),
    ("VARCHAR(9)", "é", "é"),
    ("BYTES", "00ff", b"\x00\xff"),
    ("DATE", "1960-02-29", date(1960, 2, 29)),
    ("TIME(3)", "12:34:56.789", time(12, 34, 56, 789000)),
    ("TIMESTAMP(3)", str(EARLY), EARLY),
    ("TIMESTAMP(6)", str(LATE), LATE),
    ("TIMESTAMP(6) WITH LOCAL TIME ZONE", "2024-07-01 01:02:03.000004", datetime(2024, 7, 1, 1, 2, 3, 4, UTC)),
    ({"type": "ARRAY", "element": "TIMESTAMP(3)"}, [str(EARLY), None], [EARLY, None]),
    ({"type": "MAP", "key": "STRING", "value": "TINYINT"}, [("a", 1), ("b", None)], [("a", 1), ("b", None)]),
    ({"type": "MAP", "key": "INT", "value": struct(80, x="STRING")}, [(1, ["a"])], [(1, {"x": "a"})]),
    (struct(90, x="SMALLINT", y={"type": "ARRAY", "element": "STRING"}), [1, []], {"x": 1, "y": []}),
]


@pytest.mark.parametrize("file_format, zone", [("orc", "UTC"), ("orc", "America/New_York"), ("avro", "UTC")])
def test_every_type_that_java_writes(db, t, java, file_format, zone):
    types, given, expected = zip(*VALUES, strict=True)
    java.create(t, columns={f"c{i}": type for i, type in enumerate(types)}, options={"file.format": file_format})
    java.write(t, rows=[given, [None] * len(given)], zone=zone)
    assert db.rows("SELECT * FROM t ORDER BY c0 NULLS LAST") == [expected, (None,) * len(given)]


@pytest.mark.parametrize("file_format", ["orc", "avro", "row"])
@pytest.mark.parametrize("key", [[], ["k"]])
def test_every_type_that_pypaimon_writes(db, t, python, file_format, key):
    # PyPaimon gives early timestamps negative fractions in ORC, and rounds distant ones in `row`.
    # In Avro it writes no map, and no NULL in an array.
    left_out = {"orc": "1901", "avro": "MAP|None", "row": "9999"}[file_format]
    values = [value for value in VALUES if not re.search(left_out, str(value))]
    types, _, row = zip(*values, strict=True)
    columns = {"k": "INT NOT NULL", **{f"c{i}": type for i, type in enumerate(types)}}
    python.create(
        t, columns=columns, primary_key=key, options={"file.format": file_format, **({"bucket": "1"} if key else {})}
    )
    rows = [(k, *(row if k % 3 else [None] * len(row))) for k in range(2000)]
    python.write(t, rows=rows)
    assert db.rows("SELECT * FROM t ORDER BY k") == rows


@pytest.mark.parametrize("row_count", [1, 40, 30_000])
@pytest.mark.parametrize("buckets", [2, 100])
def test_mosaic_in_each_encoding_and_layout(db, t, python, row_count, buckets):
    """Few rows give constants and dictionaries in one block. Many give plain values, a page for each column."""
    values = [value for value in VALUES if "ROW" not in str(value)]
    nested = {"type": "MAP", "key": "STRING NOT NULL", "value": {"type": "ARRAY", "element": "BIGINT"}}
    columns = {"k": "INT NOT NULL", "nothing": "INT", "few": "STRING", "many": "STRING", "nested": nested}
    columns |= {f"a_long_column_name_{i}": type for i, (type, *_) in enumerate(values)}
    python.create(t, columns=columns, options={"file.format": "mosaic", "mosaic.num-buckets": str(buckets)})
    rng = random.Random(1)

    def row(k):
        entries = [(f"key {n}", [k, None, -n][: k % 4] if n != 1 else None) for n in range(k % 5)]
        constants = [None if (k + i) % 7 == 6 else value for i, (*_, value) in enumerate(values)]
        return (k, None, [None, "a", "bé", ""][k % 4], rng.randbytes(20).hex(), entries if k % 11 else None, *constants)

    rows = [row(k) for k in range(row_count)]
    python.write(t, rows=rows)
    assert list(t.glob("bucket-0/*.mosaic"))
    assert db.rows("SELECT * FROM t ORDER BY k") == rows
    assert db.rows("SELECT nested, k FROM t ORDER BY k") == [(row[4], row[0]) for row in rows]
    assert db.value("SELECT count(*) FROM t") == row_count


def test_an_orc_timestamp_with_a_negative_fraction_is_an_error(db, t, python):
    python.create(t, columns={"at": "TIMESTAMP(3)"}, options={"file.format": "orc"})
    python.write(t, rows=[(EARLY,)])
    with pytest.raises(Error, match=r"data-.*\.orc"):
        db.rows("SELECT * FROM t")


def test_an_orc_timestamp_of_the_julian_calendar_is_refused(db, t, java):
    java.create(t, columns={"at": "TIMESTAMP(3)"}, options={"file.format": "orc"})
    java.write(t, rows=[("1000-01-01 00:00:00",)])
    with pytest.raises(Error, match="column 'at'.* before 1582-10-15"):
        db.rows("SELECT * FROM t")


@pytest.mark.parametrize("file_format", ["orc", "avro"])
def test_columns_are_found_by_id_after_changes_of_schema(db, t, java, file_format):
    columns = {"k": "INT NOT NULL", "a": "INT", "b": "STRING", "c": "STRING", "at": "TIMESTAMP(3)"}
    options = {"file.format": file_format, "primary-key": "k", "bucket": "1", "merge-engine": "partial-update"}
    java.create(t, columns=columns, options=options)
    java.write(t, rows=[(k, 7, "b", "c", "2024-01-02 03:04:05.600") for k in (1, 2)])
    java.drop(t, column="c")
    java.rename(t, column="b", to="c")
    java.add(t, column="b", type="STRING")
    java.retype(t, column="a", to="DOUBLE")
    java.retype(t, column="at", to="STRING")
    java.write(t, rows=[(2, 0.5, None, None, "new")])
    at = "2024-01-02 03:04:05.600"
    assert db.rows("SELECT k, a, c, at, b FROM t ORDER BY k") == [(1, 7.0, "b", at, None), (2, 0.5, "b", at, "new")]


@pytest.mark.parametrize(
    "file_format, codec", [("orc", "zstd"), ("orc", "lz4"), ("avro", "snappy"), ("avro", "deflate")]
)
def test_deletion_vectors_apply_across_stripes_and_blocks(db, t, java, file_format, codec):
    options = {"file.format": file_format, "file.compression": codec, "orc.stripe.size": "50000"}
    options |= {"primary-key": "k", "bucket": "1", "deletion-vectors.enabled": "true"}
    java.create(t, columns={"k": "INT NOT NULL", "s": "STRING"}, options=options)
    rng = random.Random(1)
    rows = {k: rng.randbytes(60).hex() for k in range(30_000)}
    java.write(t, rows=list(rows.items()))
    java.write(t, rows=[(k, rows.pop(k)) for k in range(5, 30_000, 97)], delete=True)
    assert list(t.glob("index/*"))
    assert db.rows("SELECT * FROM t ORDER BY k") == list(rows.items())
    assert db.value("SELECT count(*) FROM t") == len(rows)


@pytest.mark.parametrize("codec", ["zstd", "lz4", "none"])
def test_shredded_maps_are_whole_again(db, t, python, codec):
    columns = {"k": "INT NOT NULL", "m": {"type": "MAP", "key": "STRING NOT NULL", "value": struct(9, x="INT")}}
    options = {"fields.m.map.storage-layout": "shared-shredding", "fields.m.map.shared-shredding.max-columns": "2"}
    python.create(t, columns=columns, primary_key=["k"], options=options | {"bucket": "1", "file.compression": codec})
    maps = [None, {}, {"é": None}, {key: {"x": ord(key)} for key in "abcd"}, {"d": {"x": None}}]
    python.write(t, rows=[(k, [("old", {"x": 0})]) for k in range(3)])
    python.write(t, rows=[(k, None if m is None else list(m.items())) for k, m in enumerate(maps)])
    assert all(b"__field_mapping" in file.read_bytes() for file in t.glob("bucket-0/*"))
    assert [None if m is None else dict(m) for (m,) in db.rows("SELECT m FROM t ORDER BY k")] == maps


EVOLVING = {"row-tracking.enabled": "true", "data-evolution.enabled": "true", "deletion-vectors.enabled": "true"}


@pytest.mark.parametrize("file_format", ["parquet", "row"])
def test_each_column_comes_from_the_newest_file_that_has_it(db, t, python, file_format):
    columns = {"k": "INT", "s": "STRING", "r": struct(9, x="INT", y="INT")}
    python.create(t, columns=columns, options=EVOLVING | {"file.format": file_format})
    rows = {k: [k, f"{k:0200}", {"x": k, "y": None}] for k in range(20_000)}
    python.write(t, rows=list(rows.values()))
    python.write(t, rows=[rows.setdefault(20_000, [20_000, "alone", None])])
    for ids, column, value in [([1, 9000], "s", "first"), ([9000, 19_999], "r", None), ([1], "s", None)]:
        python.update(t, row_ids=ids, columns={column: [value] * len(ids)})
        for id in ids:
            rows[id][list(columns).index(column)] = value
    python.update(t, row_ids=[0, 10_000])
    del rows[0], rows[10_000]
    assert db.rows("SELECT * FROM t ORDER BY k") == list(map(tuple, rows.values()))
    assert db.rows("SELECT k FROM t WHERE s = 'first'") == [(9000,)]
    assert db.value("SELECT count(*) FROM t") == len(rows)


def test_files_larger_than_the_memory_limit(start_server, python):
    server, rng = start_server("--memory-limit", "32MiB"), random.Random(1)
    for file_format, commits in [("avro", 2), ("orc", 1)]:
        t = server.paimon_folder(file_format)
        options = {"bucket": "1", "merge-engine": "partial-update", "file.format": file_format}
        python.create(t, columns={"k": "INT NOT NULL", "b": "BYTES"}, primary_key=["k"], options=options)
        for _ in range(commits):
            python.write(t, rows=[(k, rng.randbytes(20_000)) for k in range(2000)])
    with server.connect("paimon") as db:
        assert db.value("SELECT count(b) FROM avro") == db.value("SELECT count(k) FROM orc") == 2000
        with pytest.raises(Error, match="ORC stripe.*--memory-limit"):
            db.rows("SELECT count(b) FROM orc")
