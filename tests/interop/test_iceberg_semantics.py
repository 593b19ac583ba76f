"""An Iceberg table means to us what it means to Java: mappings, defaults, metrics and guarding properties."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record
from pyiceberg.types import LongType

from support.iceberg import field, files_under, metadata_of, pyiceberg_catalog, register, write_empty_table

MAPPING = "schema.name-mapping.default"
COPY = "append.compaction.row-group-copy.enabled=true,rewrite-all=true"


@pytest.fixture(scope="module")
def server(module_server):
    return module_server


@pytest.fixture(autouse=True)
def fresh(db):
    db.execute("DROP TABLE IF EXISTS t")


def import_file(table, path, rows, *partition):
    """As Spark's `add_files`, which takes the partition from the folder and not from the rows."""
    pq.write_table(rows, path, compression="zstd")
    file = DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=str(path),
        file_format=FileFormat.PARQUET,
        partition=Record(*partition),
        record_count=len(rows),
        file_size_in_bytes=path.stat().st_size,
    )
    file.spec_id = table.spec().spec_id
    with table.refresh().transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(file)


def importing_table(server, db, definition):
    db.execute(f"CREATE TABLE t {definition} TBLPROPERTIES ('format-version' = '2')")
    table = pyiceberg_catalog(server).load_table("default.t")
    db.execute(f"ALTER TABLE t SET TBLPROPERTIES ('{MAPPING}' = '{table.schema().name_mapping.model_dump_json()}')")
    return table.refresh()


@pytest.mark.parametrize("has_ids", [False, True])
def test_a_partitions_value_wins_over_the_files_column(server, db, oracles, tmp_path, has_ids):
    table = importing_table(server, db, "(id BIGINT, p BIGINT) PARTITIONED BY (p)")
    ids = [{"PARQUET:field_id": str(id)} if has_ids else None for id in (1, 2)]
    schema = pa.schema([pa.field("id", pa.int64(), metadata=ids[0]), pa.field("p", pa.int64(), metadata=ids[1])])
    import_file(table, tmp_path / "a.parquet", pa.table([[1, 2], [7, None]], schema), 5)
    import_file(table, tmp_path / "b.parquet", pa.table([[3], [8]], schema), None)
    expected = [(1, 5), (2, 5), (3, None)]

    def check():
        assert db.rows("SELECT id, p FROM t ORDER BY id") == expected
        assert db.rows("SELECT id FROM t WHERE p = 5 AND id > 0 ORDER BY id") == [(1,), (2,)]
        assert db.rows("SELECT id FROM t WHERE p IS NULL") == [(3,)]
        assert db.rows("SELECT id FROM t WHERE p = 7 OR p = 8 OR id = 0") == []
        assert db.rows("SELECT min(p), max(p), count(p) FROM t") == [(5, 5, 2)]

    check()
    db.execute(f"CALL sys.compact(table => 'default.t', options => '{COPY}')")
    check()
    assert sorted((row["id"], row["p"]) for row in oracles.iceberg_read(server.iceberg_metadata("t"))) == expected


def test_a_partitions_value_wins_for_floats_and_inside_structs(server, db, tmp_path):
    table = importing_table(server, db, "(id BIGINT, x DOUBLE, s STRUCT<p: BIGINT>) PARTITIONED BY (x, s.p)")
    import_file(table, tmp_path / "a.parquet", pa.table({"id": [1], "x": [9.0], "s": [{"p": 9}]}), 1.5, 2)
    assert db.rows("SELECT * FROM t") == [(1, 1.5, {"p": 2})]


def test_the_name_mapping_follows_the_schema(server, db, tmp_path):
    table = importing_table(server, db, "(id BIGINT, s STRUCT<a: BIGINT>)")
    import_file(table, tmp_path / "old.parquet", pa.table({"id": [1], "s": [{"a": 1}]}))
    db.execute(
        "ALTER TABLE t RENAME COLUMN id TO key",
        "ALTER TABLE t RENAME COLUMN s.a TO b",
        "ALTER TABLE t ADD COLUMN s.c BIGINT",
        "ALTER TABLE t ADD COLUMN xs ARRAY<STRUCT<x: BIGINT>>",
        "ALTER TABLE t ADD COLUMN m MAP<STRING, BIGINT>",
        # The old file's `id` stays the column that it was.
        "ALTER TABLE t ADD COLUMN id BIGINT",
    )
    new = {"key": 2, "s": {"b": 2, "c": 2}, "xs": [{"x": 2}]}
    maps = pa.array([[("k", 2)]], pa.map_(pa.string(), pa.int64()))
    import_file(table, tmp_path / "new.parquet", pa.Table.from_pylist([new]).append_column("m", maps))
    expected = [
        {"key": 1, "s": {"b": 1, "c": None}, "xs": None, "m": None, "id": None},
        {**new, "m": [("k", 2)], "id": None},
    ]
    assert db.dicts("SELECT * FROM t ORDER BY key") == expected
    assert table.refresh().scan().to_arrow().sort_by("key").to_pylist() == expected

    db.execute("CREATE OR REPLACE TABLE t (s STRUCT<b: BIGINT, c: BIGINT>, z BIGINT)")
    import_file(table, tmp_path / "replaced.parquet", pa.table({"s": [{"b": 3, "c": 3}], "z": [3]}))
    assert db.rows("SELECT * FROM t") == [({"b": 3, "c": 3}, 3)]


@pytest.mark.parametrize(
    "changes",
    [
        ["ALTER TABLE t RENAME COLUMN a TO b", "ALTER TABLE t ADD COLUMN a STRING"],
        ["ALTER TABLE t DROP COLUMN a", "ALTER TABLE t ADD COLUMN b BIGINT", "ALTER TABLE t ADD COLUMN a STRING"],
        ["CREATE OR REPLACE TABLE t (id BIGINT, b BIGINT, a STRING)"],
    ],
)
def test_a_reused_name_goes_to_its_new_field_if_no_imported_file_needs_it(server, db, tmp_path, changes):
    table = importing_table(server, db, "(id BIGINT, a BIGINT)")
    db.execute("INSERT INTO t VALUES (1, 1)", *changes)
    import_file(table, tmp_path / "new.parquet", pa.table({"id": [2], "b": [2], "a": ["x"]}))
    assert db.rows("SELECT b, a FROM t WHERE id = 2") == [(2, "x")]
    assert table.refresh().scan("id = 2").to_arrow().to_pylist() == [{"id": 2, "b": 2, "a": "x"}]


def test_each_imported_file_is_read_by_the_names_of_its_time(server, db, tmp_path):
    table = importing_table(server, db, "(id BIGINT, a BIGINT)")
    import_file(table, tmp_path / "first.parquet", pa.table({"id": [1], "a": [10]}))
    db.execute("ALTER TABLE t RENAME COLUMN a TO b", "ALTER TABLE t ADD COLUMN a BIGINT")
    assert table.refresh().scan().to_arrow().to_pylist() == [{"id": 1, "b": 10, "a": None}]
    import_file(table, tmp_path / "second.parquet", pa.table({"id": [2], "b": [20], "a": [21]}))
    assert db.rows("SELECT * FROM t ORDER BY id") == [(1, 10, None), (2, 20, 21)]
    db.execute("ALTER TABLE t DROP COLUMN a", "ALTER TABLE t ADD COLUMN a STRING")
    import_file(table, tmp_path / "third.parquet", pa.table({"id": [3], "a": ["x"]}))
    # Each of PyIceberg's changes writes the mapping anew.
    table.refresh().update_schema().add_column("z", LongType()).commit()
    db.execute("ALTER TABLE t DROP COLUMN z")
    expected = [(1, 10, None), (2, 20, None), (3, None, "x")]
    assert db.rows("SELECT * FROM t ORDER BY id") == expected
    db.execute(f"CALL sys.compact(table => 'default.t', options => '{COPY}')")
    assert db.rows("SELECT * FROM t ORDER BY id") == expected
    assert [tuple(row.values()) for row in table.refresh().scan().to_arrow().sort_by("id").to_pylist()] == expected


def test_a_name_that_goes_back_to_its_first_field_is_read_there(server, db, tmp_path):
    table = importing_table(server, db, "(id BIGINT, a BIGINT)")
    import_file(table, tmp_path / "first.parquet", pa.table({"id": [1], "a": [10]}))
    db.execute("ALTER TABLE t RENAME COLUMN a TO b", "ALTER TABLE t ADD COLUMN a BIGINT")
    db.execute("ALTER TABLE t DROP COLUMN a", "ALTER TABLE t RENAME COLUMN b TO a")
    import_file(table, tmp_path / "second.parquet", pa.table({"id": [2], "a": [20]}))
    assert db.rows("SELECT * FROM t ORDER BY id") == [(1, 10), (2, 20)]


def test_two_columns_that_the_mapping_takes_for_one_are_refused(server, db, tmp_path):
    table = importing_table(server, db, "(id BIGINT, a BIGINT)")
    db.execute("ALTER TABLE t RENAME COLUMN a TO b")
    import_file(table, tmp_path / "both.parquet", pa.table({"id": [2], "b": [2], "a": [3]}))
    with pytest.raises(Exception, match="both.parquet.*'b' and 'a' the same field id"):
        db.rows("SELECT * FROM t")


def both(value):
    return {"initial-default": value, "write-default": value}


def list_of(element_id, element):
    return {"type": "list", "element-id": element_id, "element": element, "element-required": False}


def map_of(key_id):
    return {"type": "map", "key-id": key_id, "key": "string", "value-id": key_id + 1, "value": "int"} | {
        "value-required": False
    }


POINT = [field(10, "x", "int", **{"initial-default": 0, "write-default": 1}), field(11, "s", "string", **both("a"))]
WITH_DEFAULTS = [
    field(2, "point", {"type": "struct", "fields": POINT}, **both({})),
    field(3, "none", list_of(12, "string"), **both([])),
    field(4, "some", list_of(13, {"type": "struct", "fields": [field(14, "n", "int")]}), **both([{"14": 1}, None])),
    field(5, "empty", map_of(15), **both({"keys": [], "values": []})),
    field(6, "pairs", map_of(17), **both({"keys": ["k"], "values": [1]})),
]


def test_nested_defaults_are_read_written_and_kept(start_server):
    server = start_server()
    db = server.connect()
    db.execute("CREATE TABLE t (id INT)", "INSERT INTO t VALUES (1)")
    metadata = metadata_of(server, "t") | {"current-schema-id": 1, "last-column-id": 18}
    metadata["schemas"].append({"type": "struct", "schema-id": 1, "fields": [field(1, "id", "int"), *WITH_DEFAULTS]})
    server.iceberg_metadata("t").write_text(json.dumps(metadata))
    server.restart()
    db = server.connect()

    db.execute("INSERT INTO t (id) VALUES (2)")
    rest = {"none": [], "some": [{"n": 1}, None], "empty": [], "pairs": [("k", 1)]}
    assert db.dicts("SELECT * FROM t ORDER BY id") == [
        {"id": id, "point": {"x": id - 1, "s": "a"}, **rest} for id in (1, 2)
    ]
    assert db.rows("SELECT id, point.s FROM t WHERE point.x = 0") == [(1, "a")]
    db.execute("ALTER TABLE t ADD COLUMN z INT")
    assert metadata_of(server, "t")["schemas"][-1]["fields"][1:-1] == WITH_DEFAULTS

    db.execute(
        "ALTER TABLE t MODIFY COLUMN point STRUCT<x: BIGINT, s: STRING>",
        "ALTER TABLE t ADD COLUMN point.y INT DEFAULT 7",
        "ALTER TABLE t RENAME COLUMN point.x TO across",
        "ALTER TABLE t DROP COLUMN point.s",
        "INSERT INTO t (id) VALUES (3)",
        "CALL sys.compact(table => 'default.t')",
    )
    assert db.rows("SELECT point FROM t ORDER BY id") == [({"across": x, "y": 7},) for x in (0, 1, 1)]
    assert metadata_of(server, "t")["schemas"][-1]["fields"][1].items() >= both({}).items()


def test_a_nested_default_is_not_set_because_java_could_not_open_the_table(db, oracles, tmp_path):
    with pytest.raises(AssertionError, match="SchemaParser"):
        oracles.iceberg_read(write_empty_table(tmp_path, [WITH_DEFAULTS[1]]))
    db.execute("CREATE TABLE t (xs ARRAY<INT>)")
    for statement in (
        "CREATE TABLE other (xs ARRAY<INT> DEFAULT [])",
        "ALTER TABLE t ADD COLUMN ys ARRAY<INT> DEFAULT []",
        "ALTER TABLE t MODIFY COLUMN xs ARRAY<INT> DEFAULT [1]",
    ):
        with pytest.raises(Exception, match="Java Iceberg and Spark could no longer open"):
            db.execute(statement)


def test_a_copy_stores_the_bounds_of_the_rows_and_not_of_their_partition(server, db, oracles):
    db.execute(
        """CREATE TABLE t (n INT, at TIMESTAMP, k INT) PARTITIONED BY (truncate(100, n), day(at))
            TBLPROPERTIES ('write.metadata.metrics.default' = 'none')""",
        "INSERT INTO t VALUES (110, '2025-01-01 10:00:00', 1)",
        "INSERT INTO t VALUES (120, '2025-01-01 11:00:00', NULL)",
        "ALTER TABLE t UNSET TBLPROPERTIES ('write.metadata.metrics.default')",
    )

    def metrics_after(options):
        [report] = db.dicts(f"CALL sys.compact(table => 'default.t', options => '{options}')")
        [task] = oracles.iceberg_files(server.iceberg_metadata("t"))
        keys = "lower-bounds", "upper-bounds", "null-value-counts"
        columns = [dict(zip(task["file"][key]["keys"], task["file"][key]["values"], strict=True)) for key in keys]
        return report["copied_row_groups"], [[column.get(id) for id in (1, 2, 3)] for column in columns]

    copied, metrics = metrics_after(COPY)
    assert (copied, metrics[0][0], metrics[1][0]) == (2, "6E000000", "78000000")
    assert metrics_after(COPY.replace("enabled=true", "enabled=false")) == (0, metrics)


def test_java_measures_our_variants_at_any_depth(server, db, oracles, tmp_path):
    struct = {"type": "struct", "fields": [field(4, "v", "variant")]}
    columns = [field(1, "v", "variant"), field(2, "s", struct), field(3, "xs", list_of(5, "variant"))]
    register(db, "default.t", write_empty_table(tmp_path, columns))
    for _ in range(2):
        db.execute(
            """INSERT INTO t SELECT v, named_struct('v', v), [v]
                FROM (SELECT parse_json(j) AS v FROM (VALUES ('[1]'), (NULL), ('null')) AS x(j))"""
        )

    def counts():
        return [(file["rows"], file["nulls"]) for file in oracles.iceberg_metrics(server.iceberg_metadata("t"))]

    assert counts() == [(3, {"1": 1, "4": 1})] * 2
    db.execute(f"CALL sys.compact(table => 'default.t', options => '{COPY}')")
    assert [(rows, nulls["1"], nulls["4"]) for rows, nulls in counts()] == [(6, 2, 2)]


STATEMENTS = {
    "insert": "INSERT INTO t VALUES (1)",
    "overwrite": "INSERT OVERWRITE t VALUES (1)",
    "update": "UPDATE t SET id = 2",
    "merge": "MERGE INTO t USING (SELECT 1 AS id) s ON false WHEN NOT MATCHED THEN INSERT *",
    "compact": "CALL sys.compact(table => 'default.t', options => 'rewrite-all=true')",
    "delete": "DELETE FROM t WHERE id = 1",
    "truncate": "TRUNCATE TABLE t",
}


@pytest.mark.parametrize(
    ("key", "value", "allowed"),
    [
        ("write.wap.enabled", "true", ["compact"]),
        ("write.upsert.enabled", "TRUE", ["compact", "delete", "truncate"]),
        ("identifier-fields.rely", "true", ["compact", "delete", "truncate"]),
        ("write.location-provider.impl", "com.example.Places", []),
        ("write.folder-storage.path", "/elsewhere", []),
        ("write.object-storage.path", "/elsewhere", []),
        ("encryption.key-id", "k", []),
        ("encryption.data-key-length", "16", []),
        ("write.wap.enabled", "false", STATEMENTS),
        ("write.object-storage.enabled", "true", STATEMENTS),
    ],
)
def test_a_guard_that_we_do_not_honour_refuses_the_write(server, db, tmp_path, key, value, allowed):
    schema = {"type": "struct", "schema-id": 0, "identifier-field-ids": [1]}
    schema["fields"] = [field(1, "id", "int", required=True)]
    register(db, "default.t", write_empty_table(tmp_path, [], schemas=[schema]))
    db.execute("INSERT INTO t VALUES (1), (2)")
    guarded = tmp_path / "metadata/guarded.metadata.json"
    guarded.write_text(json.dumps(metadata_of(server, "t") | {"properties": {key: value}}))
    db.execute("DROP TABLE t")
    register(db, "default.t", guarded)

    before = files_under(tmp_path)
    for name in STATEMENTS.keys() - set(allowed):
        with pytest.raises(Exception, match=key):
            db.execute(STATEMENTS[name])
    assert files_under(tmp_path) == before and db.value("SELECT count(*) FROM t") == 2
    for name in allowed:
        db.execute(STATEMENTS[name])
    db.execute(f"ALTER TABLE t UNSET TBLPROPERTIES ('{key}')", *STATEMENTS.values())


def test_the_key_of_encrypted_files_cannot_be_unset(db, tmp_path):
    keys = [{"key-id": "k1", "encrypted-key-metadata": "AA=="}]
    more = {"properties": {"encryption.key-id": "k"}, "encryption-keys": keys}
    register(db, "default.t", write_empty_table(tmp_path, [field(1, "id", "int")], **more))
    with pytest.raises(Exception, match="uses encryption"):
        db.execute("ALTER TABLE t UNSET TBLPROPERTIES ('encryption.key-id')")


def test_a_rollback_goes_only_to_an_ancestor(server, db):
    db.execute("CREATE TABLE t (s STRUCT<n: INT>)", *(f"INSERT INTO t SELECT named_struct('n', {n})" for n in (1, 2)))
    first, second = (id for (id,) in db.rows("SELECT snapshot_id FROM t$snapshots ORDER BY ordinal"))
    db.execute("CALL sys.create_tag('default.t', 'both')", f"CALL sys.rollback_to_snapshot('default.t', {first})")
    with pytest.raises(Exception, match="not an ancestor.*set_current_snapshot"):
        db.execute(f"CALL sys.rollback_to_snapshot('default.t', {second})")
    assert db.rows(f"CALL sys.set_current_snapshot('default.t', {second})") == [(first, second)]

    db.execute("CREATE OR REPLACE TABLE t (s STRUCT<n: INT>)", "INSERT INTO t VALUES (NULL)")
    with pytest.raises(Exception, match="not an ancestor"):
        db.execute(f"CALL sys.rollback('default.t', {second})")
    db.execute("CALL sys.set_current_snapshot(table => 'default.t', ref => 'both')")
    assert db.rows("SELECT s.n FROM t ORDER BY 1") == [(1,), (2,)]
