"""`boathouse load` through a server. The readers' many cases are unit tests in `src/files`."""

import csv
import datetime
import gzip
import io
import json

import polars
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from support.server import run


@pytest.fixture
def db(module_server):
    return module_server.connect()


@pytest.fixture
def load(module_server, tmp_path):
    """Writes the given `name=content` files, with `_` for the dot, and loads them."""

    def load(table, *arguments, check=True, **files):
        for name, content in files.items():
            (tmp_path / name.replace("_", ".")).write_bytes(content.encode() if isinstance(content, str) else content)
        names = [name.replace("_", ".") for name in files]
        return run("load", "--connect", module_server.url, table, *names, *arguments, check=check, cwd=tmp_path)

    return load


def test_airports_load_alike_from_a_european_spreadsheet(load, db, data, catalog):
    with open(data / "real/airports.csv", newline="") as file:
        header, *rows = csv.reader(file)
    lines = [";".join(f" {name.upper()} " for name in header)]
    for row in rows:
        texts = ['"{}"'.format(text.replace('"', '""')) for text in row[:5]]
        lines.append(";".join(texts + [number.replace(".", ",") for number in row[5:]]))
    table = f"{catalog}.default.airports"

    load(table, data / "real/airports.csv")
    load(table, saved_csv=("Airports\r\n\r\n" + "\r\n".join(lines)).encode("utf-16"))

    expected = sorted((*row[:5], float(row[5]), float(row[6])) for row in rows)
    assert {"0E0", "0E8"} <= {row[0] for row in expected}
    assert sorted(db.rows(f"SELECT * FROM {table}")) == sorted(expected * 2)


def test_json_goes_whole_into_a_lone_variant_as_one_commit(load, db, data):
    text = (data / "real/earthquakes.ndjson").read_text()
    documents = [json.loads(line) for line in text.splitlines()]
    db.execute("CREATE TABLE quakes (v VARIANT)")
    lines = "".join(text.splitlines(keepends=True)[:1000])

    result = load("quakes", a_jsonl_gz=gzip.compress(lines.encode()), b_json=json.dumps(documents[1000:], indent=2))

    assert "Loaded 1,707 rows" in result.stdout
    stored = [json.loads(text) for (text,) in db.rows("SELECT v FROM quakes")]
    assert sorted(stored, key=lambda quake: quake["id"]) == sorted(documents, key=lambda quake: quake["id"])
    assert db.value("SELECT count(*) FROM quakes$snapshots") == 1


@pytest.mark.parametrize("odd", ['{"a":{}}{"b":2}', '{"a":{}} {"b":2}', '{"a":{}\n}\n{"b":2}', '{"a":{}}\r{"b":2}'])
def test_a_line_that_only_looks_like_one_document(load, db, odd):
    db.execute("CREATE OR REPLACE TABLE lines (v VARIANT)")
    good = '{"n":0}\n' * 20_000
    load("lines", a_jsonl=f"{good}{odd}\n")
    expected = [('{"a":{}}', 1), ('{"b":2}', 1), ('{"n":0}', 20_000)]
    assert db.rows("SELECT to_json(v), count(*) FROM lines GROUP BY 1 ORDER BY 1") == expected
    refusal = load("lines", check=False, a_jsonl=good + '{"a":NaN}\n').stderr
    assert "a.jsonl, line 20001: invalid JSON near `NaN}`" in refusal and "write null" in refusal
    assert db.value("SELECT count(*) FROM lines") == 20_002


def test_nested_json_becomes_variant(load, db):
    result = load("nested", a_jsonl='{"id": 1, "Who": {"name": "Zoë"}}\n{"id": 2, "who": "nobody"}\n{"id": 3}\n')
    assert "Created nested (id BIGINT, Who VARIANT)" in result.stdout
    assert db.rows("SELECT who['name']::STRING, who FROM nested ORDER BY id") == [
        ("Zoë", '{"name":"Zoë"}'),
        (None, '"nobody"'),
        (None, None),
    ]


def test_a_table_gives_its_types_and_defaults(load, db, catalog):
    table = f"{catalog}.default.typed"
    db.execute(
        f"CREATE TABLE {table} (order_id INT, price DECIMAL(6, 2), at TIMESTAMP(3), tags ARRAY<INT>,"
        " place STRUCT<city STRING>, doc VARIANT, origin STRING DEFAULT 'file')"
    )
    load(
        table,
        a_csv='Order ID;Price;At;Tags;Doc\n1;1.234,5;31.01.2024 10:00;[1, 2];"{""a"": 1}"\n',
        b_jsonl='{"order_id": "2", "price": 0.1, "tags": [], "place": {"city": "Oslo"}, "doc": "text"}',
    )
    assert db.rows(f"SELECT order_id, price::STRING, at, tags, place, doc, origin FROM {table} ORDER BY 1") == [
        (1, "1234.50", datetime.datetime(2024, 1, 31, 10), [1, 2], None, '{"a":1}', "file"),
        (2, "0.10", None, [], {"city": "Oslo"}, '"text"', "file"),
    ]
    refused = load(table, check=False, c_jsonl='{"place": {"city": "Oslo"}}\n{"place": {"town": "Bergen"}}')
    assert "c.jsonl, line 2: column 'place'" in refused.stderr and "no field 'town'" in refused.stderr


def test_parquet_and_arrow_files_load_together(load, db, tmp_path):
    far = datetime.datetime(9999, 12, 31)
    spark_like = pa.table({"n": pa.array([1], pa.int32()), "at": [far], "s": pa.array(["a"]).dictionary_encode()})
    pq.write_table(spark_like, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    polars.DataFrame({"S": ["a string that is too long for a view"], "n": [2**40]}).write_ipc(tmp_path / "b.arrow")
    polars.DataFrame({"n": [3], "tags": [["x"]]}).write_ipc_stream(tmp_path / "c.arrows", compression="zstd")

    load("columnar", "a.parquet", "b.arrow", "c.arrows")

    assert db.rows("SELECT * FROM columnar ORDER BY n") == [
        (1, far, "a", None),
        (3, None, None, ["x"]),
        (2**40, None, "a string that is too long for a view", None),
    ]
    pq.write_table(pa.table({"n": [0.5]}), tmp_path / "d.parquet")
    pq.write_table(pa.table({"n": [2**53 + 1]}), tmp_path / "e.parquet")
    assert "e.parquet: column 'n'" in load("lossy", "d.parquet", "e.parquet", check=False).stderr


@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_hive_folders_become_columns(load, db, tmp_path, catalog, format):
    days = [datetime.date(2024, 3, 1), datetime.date(2024, 3, 2), None]
    rows = pa.table({"id": [1, 2, 3], "day": days, "place": ["a/b=c å+%", None, "007"]})
    ds.write_dataset(rows, tmp_path / "in", format=format, partitioning=["day", "place"], partitioning_flavor="hive")
    (tmp_path / "in/_SUCCESS").write_text('{"committer": "magic"}')
    (tmp_path / "in/.part.crc").write_bytes(b"crc\0")
    ways = [["in"], [f"in/**/*.{format}"], ["in/**/*"], [*tmp_path.glob("in/*/*/*")], [*tmp_path.glob("in/[!.]*")]]
    for number, arguments in enumerate(ways):
        table = f"{catalog}.default.hive_{format}_{number}"
        load(table, *arguments)
        assert db.dicts(f"SELECT * FROM {table} ORDER BY id") == rows.to_pylist()
    load(f"{table}_bare", "in", "--no-hive-partitions")
    assert db.dicts(f"SELECT * FROM {table}_bare ORDER BY id") == [{"id": 1}, {"id": 2}, {"id": 3}]
    assert "--no-hive-partitions" in load(f"{table}_bare", "in", check=False).stderr


def test_a_folders_value_fits_the_table(load, db, module_server, tmp_path):
    db.execute("CREATE TABLE months (id INT, month INT)")
    for folder, text in [("Month=03", "id\n1\n"), ("month=04", "id,month\n2,4\n"), ("month=May", "id\n3\n")]:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.csv").write_text(text)
    load("months", "month=04/a.csv")
    run("load", "--connect", module_server.url, "months", "a.csv", cwd=tmp_path / "Month=03")
    refused = load("months", "Month=03", "month=May", check=False)
    assert "in a folder's name: column 'month': 'May' does not fit INT" in refused.stderr
    assert db.rows("SELECT * FROM months ORDER BY id") == [(1, 3), (2, 4)]


@pytest.mark.parametrize(
    "text, value, other",
    [
        ("2024-03-01", datetime.date(2024, 3, 1), datetime.date(2020, 1, 1)),
        ("03", 3, 4),
        ("a%20b", "a b", "c"),
        ("true", True, False),
    ],
)
@pytest.mark.parametrize("ending", ["jsonl", "parquet"])
def test_a_column_in_a_file_and_its_folder_has_one_value(load, db, tmp_path, text, value, other, ending):
    def write(own):
        rows, file = [{"id": 1, "k": own}, {"id": 2}], tmp_path / f"k={text}/a.{ending}"
        file.parent.mkdir(exist_ok=True)
        if ending == "jsonl":
            file.write_text("".join(json.dumps(row, default=str) + "\n" for row in rows))
        else:
            pq.write_table(pa.Table.from_pylist(rows), file)
        return file

    db.execute("DROP TABLE IF EXISTS twice")
    load("twice", write(value))
    assert "column 'k' has other values than its folder's" in load("twice", write(other), check=False).stderr
    assert db.rows("SELECT id, k FROM twice ORDER BY id") == [(1, value), (2, value)]


def test_a_folders_spelling_of_bytes_or_lists_is_not_compared(load, db, tmp_path):
    folder = tmp_path / "u=00000000-0000-0000-0000-000000000001/l=%5B1%2C%202%5D"
    folder.mkdir(parents=True)
    uuid = bytes(15) + b"\1"
    pq.write_table(pa.table({"u": pa.array([uuid], pa.binary(16)), "l": [[1, 2]]}), folder / "a.parquet")
    load("spelled", folder)
    assert db.rows("SELECT u, l FROM spelled") == [(uuid, [1, 2])]


def test_a_file_with_an_underscore_is_not_skipped_if_it_may_be_data(load, db, tmp_path):
    (tmp_path / "in").mkdir()
    for name, text in [("a.csv", "n\n1\n"), ("_2024.csv", "n\n20\n"), ("_manifest.json", "{}")]:
        (tmp_path / "in" / name).write_text(text)
    for argument in "in", "in/*.csv":
        assert "_2024.csv may hold rows" in load("underscore", argument, check=False).stderr
    load("underscore", "in", "in/_2024.csv")
    load("underscore", "in/**/[!_]*.*")
    load("underscore", "in/_*.csv")
    assert db.rows("SELECT n FROM underscore ORDER BY n") == [(1,), (1,), (20,), (20,)]


def test_nor_is_a_folder_with_an_underscore(load, db, tmp_path):
    for name, n in [("a.csv", 1), ("_2024/b.csv", 20), ("_temporary/0/c.csv", 300), ("_logs/run.txt", 4000)]:
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_text(f"n\n{n}\n")
    for argument in "in", "./in", "in/*", "./in/*", "in/**/*.csv":
        assert "b.csv may hold rows" in load("underscores", argument, check=False).stderr
    for arguments in ["in", "in/_2024"], ["in/_2024", "in"], ["in/[!_]*"], ["in/_2024/*.csv"]:
        load("underscores", *arguments)
    assert db.rows("SELECT n, count(*) FROM underscores GROUP BY n ORDER BY n") == [(1, 3), (20, 3)]


@pytest.mark.parametrize(
    "name",
    [
        "_2024/b.tsv",
        "_2024/b.CSV.gz",
        "_2024.parquet",
        "_old/b.jsonl",
        "_2024/000000_0",
        "_2024.dat",
        "_2024",
        "_stations.json",
        "_old/info.json",
        "a.csv~",
        "~$a.csv",
    ],
)
def test_nor_is_data_with_another_ending(load, tmp_path, name):
    for file in tmp_path / "in/a.csv", tmp_path / "in" / name:
        file.parent.mkdir(exist_ok=True)
        file.write_text("n\n1\n")
    assert f"{name} may hold rows" in load("endings", "in", check=False).stderr


@pytest.mark.parametrize(
    ("table", "folders", "values"),
    [
        ("versions", ["1.1", "1.10", "2"], ["1.1", "1.10", "2"]),
        ("whole", ["1", "1.0"], ["1", "1.0"]),
        ("prices", ["1.5", "10", "100", "2.50"], [1.5, 2.5, 10.0, 100.0]),
    ],
)
def test_folders_that_differ_give_values_that_differ(load, db, tmp_path, table, folders, values):
    for folder in folders:
        (tmp_path / f"in/v={folder}").mkdir(parents=True)
        (tmp_path / f"in/v={folder}/a.csv").write_text("n\n1\n")
    load(table, "in")
    assert db.rows(f"SELECT v FROM {table} ORDER BY v") == [(value,) for value in values]


def test_a_folder_that_is_not_only_rows_is_refused(load, tmp_path):
    pq.write_to_dataset(pa.table({"n": [1]}), tmp_path / "in")
    (tmp_path / "in/README").write_text("n\n2\n")
    assert "README is text" in load("folder", "in", check=False).stderr
    (tmp_path / "in/_delta_log").mkdir()
    for arguments in ["in"], ["in/*"], tmp_path.glob("in/*"):
        assert "Delta Lake" in load("folder", *arguments, check=False).stderr


def test_parquet_rows_are_counted_by_row_group(load, db):
    sink = io.BytesIO()
    pq.write_table(pa.table({"n": range(50)}), sink, row_group_size=25)
    # The footer's `num_rows` in Thrift, and the start of the list of row groups.
    before, after = sink.getvalue().split(b"\x16\x64\x19\x2c")
    zero, more = (before + b"\x16" + count + b"\x19\x2c" + after for count in (b"\x00", b"\x66"))
    assert pq.read_metadata(io.BytesIO(zero)).num_rows == 0
    load("uncounted", a_parquet=zero)
    assert "counts 51 rows" in load("uncounted", check=False, a_parquet=more).stderr
    assert db.rows("SELECT count(*), sum(n) FROM uncounted") == [(50, 1225)]


def as_spark_writes(table, int96=False, **footer):
    sink = io.BytesIO()
    with pq.ParquetWriter(sink, table.schema, use_deprecated_int96_timestamps=int96, store_schema=False) as writer:
        writer.write(table)
        writer.add_key_value_metadata({f"org.apache.spark.{key}": value for key, value in footer.items()})
    return sink.getvalue()


@pytest.mark.parametrize("footer", [{"version": "2.4.8"}, {"version": "3.5.1", "legacyDateTime": ""}])
def test_dates_in_sparks_legacy_calendar(load, db, footer):
    # The count of days that Spark stores for each date.
    stored = {"0001-01-01": -719164, "1000-01-01": -354280, "1582-10-04": -141428, "1582-10-15": -141427}
    days = pa.array(stored.values(), pa.date32())
    nested = pa.ListArray.from_arrays(range(5), pa.StructArray.from_arrays([days], ["day"]))
    rows = pa.table({"text": list(stored), "day": days, "nested": nested})
    db.execute("DROP TABLE IF EXISTS julian")
    load("julian", a_parquet=as_spark_writes(rows, **footer))
    expected = [(text, day, [{"day": day}]) for text in stored for day in [datetime.date.fromisoformat(text)]]
    assert db.rows("SELECT * FROM julian ORDER BY text") == expected


@pytest.mark.parametrize("int96", [False, True])
def test_timestamps_in_sparks_legacy_calendar(load, db, int96):
    def load_day(day, **footer):
        rows = pa.table({"at": pa.array([(day * 86_400 + 3600) * 10**6], pa.timestamp("us", "UTC"))})
        db.execute("DROP TABLE IF EXISTS moments")
        result = load("moments", check=False, a_parquet=as_spark_writes(rows, int96, version="3.5.1", **footer))
        return result.stderr or db.value("SELECT at::TIMESTAMP FROM moments").isoformat()

    legacy = {"legacyINT96" if int96 else "legacyDateTime": ""}
    assert load_day(-354280, timeZone="UTC", **legacy) == "1000-01-01T01:00:00"
    assert load_day(-354280) == "1000-01-06T01:00:00"
    assert load_day(1, timeZone="Europe/Oslo", **legacy) == "1970-01-02T01:00:00"
    assert "column 'at': it has a timestamp before 1900" in load_day(-30000, timeZone="Europe/Oslo", **legacy)


def test_text_that_is_not_utf8_needs_its_encoding(load, db, module_server, tmp_path):
    text = "id,name\n1,Zoë\n".encode("cp1252")
    assert "--encoding" in load("encoded", check=False, a_csv=text).stderr
    load("encoded", "--encoding", "windows-1252", a_csv=text)
    (tmp_path / "a.sql").write_text("INSERT INTO encoded VALUES (2, 'Łoś')", "cp1250")
    script = ["sql", "--connect", module_server.url, "-f", tmp_path / "a.sql"]
    assert "--encoding" in run(*script, check=False).stderr
    run(*script, "--encoding", "windows-1250")
    assert db.rows("SELECT * FROM encoded ORDER BY id") == [(1, "Zoë"), (2, "Łoś")]


def arrow_bytes(new_writer, compression=None):
    batch, sink = pa.record_batch({"n": range(1234), "s": pa.array(["a"] * 1234).dictionary_encode()}), io.BytesIO()
    with new_writer(sink, batch.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write(batch)
        writer.write(batch)
    return sink.getvalue()


@pytest.mark.parametrize("new_writer", [pa.ipc.new_file, pa.ipc.new_stream])
@pytest.mark.parametrize("compression", [None, "zstd", "lz4"])
def test_a_damaged_arrow_file_is_named_and_adds_no_row(load, db, new_writer, compression):
    table, whole = f"{new_writer.__name__}_{compression}", arrow_bytes(new_writer, compression)
    load(table, a_arrow=whole)
    # The count of rows, and the length of a buffer, as the last batch declares them.
    huge = [(2**50).to_bytes(8, "little").join(whole.rsplit(n.to_bytes(8, "little"), 1)) for n in (1234, 1234 * 8)]
    for damaged in *huge, whole[:-20], whole[: len(whole) // 2]:
        result = load(table, check=False, a_arrow=damaged)
        assert result.returncode == 1 and "error: a.arrow: " in result.stderr
    assert db.value(f"SELECT count(*) FROM {table}") == 2 * 1234


def test_arrow_streams_that_were_joined_are_refused(load):
    assert "a second stream" in load("joined", check=False, a_arrows=arrow_bytes(pa.ipc.new_stream) * 2).stderr


@pytest.mark.parametrize(
    "table, last_line, cause",
    [("found_by_client", "x,{}", "column 'id': 'x' does not fit INT"), ("found_by_server", "1,{", "column 'doc'")],
)
def test_a_bad_row_after_many_batches_loads_nothing(load, db, table, last_line, cause):
    db.execute(f"CREATE TABLE {table} (id INT, doc VARIANT)")
    good = "id,doc\n" + "1,{}\n" * 30_000

    result = load(table, check=False, a_csv=good, b_csv=good + last_line)

    assert result.returncode == 1
    assert f"error: b.csv, line 30002: {cause}" in result.stderr
    assert db.value(f"SELECT count(*) FROM {table}$snapshots") == 0


def test_a_failed_load_creates_no_table(load, db):
    result = load("never", check=False, a_jsonl='{"a": {"k": 1}}\n{"a": {"k": 1, "k": 2}}\n')
    assert "a.jsonl, line 2: column 'a'" in result.stderr
    assert "never" not in str(db.rows("SHOW TABLES"))


def test_numbers_as_accountants_write_them(load, db):
    result = load("ledger", a_csv='net,tax,price\n"(1,234.50)",0.25-,$5.00\n7.5,1.5,$6\n')
    assert db.rows("SELECT * FROM ledger ORDER BY net") == [(-1234.5, -0.25, "$5.00"), (7.5, 1.5, "$6")]
    assert result.stderr.splitlines() == [
        "note: a.csv, line 2: column 'net': '(1,234.50)' is loaded as negative.",
        "note: a.csv, line 2: column 'price': '$5.00' is no plain number, so the column is STRING.",
    ]


@pytest.mark.parametrize(
    "line, advice",
    [
        ('{"a": NaN}', "write null"),
        ('{"a": -Infinity}', "write null"),
        ('{"a": 1,}', "Remove the comma"),
        ("// exported today", "no comments"),
        ("{'a': 1}", "double quotes"),
    ],
)
def test_near_json_is_refused_with_the_fix(load, line, advice):
    message = load("near", check=False, a_jsonl=f'{{"a": 1}}\n{line}\n').stderr
    assert "a.jsonl, line 2: invalid JSON" in message and advice in message


def test_usual_mistakes_say_what_to_do(load):
    assert "The table comes first" in load("a.csv", check=False, a_csv="a\n1\n").stderr
    assert "missing.csv: no such file" in load("t", "missing.csv", check=False).stderr
    assert "Save the sheet as CSV" in load("t", check=False, a_xlsx=b"PK\x03\x04rest").stderr
    assert "nothing to create t from" in load("t", check=False, a_csv="").stderr


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"price": 1}, {"discount": 2}),
        ([{"price": 1}], [{"discount": 2}]),
        ({"a": {"x": 1, "y": 2}}, {"a": {"x": 1, "z": 2}}),
        ([1], ["1"]),
    ],
)
def test_parquet_files_whose_nested_columns_differ_are_refused(load, tmp_path, first, second):
    for name, value in [("a", first), ("b", second)]:
        pq.write_table(pa.table({"v": [value]}), tmp_path / f"{name}.parquet")
    assert "Load the two apart" in load("unlike", "a.parquet", "b.parquet", check=False).stderr


def test_struct_fields_in_another_order_match_by_name(load, db, tmp_path):
    for name, value in [("a", {"x": 1, "y": 2}), ("b", {"y": 4, "x": 3})]:
        pq.write_table(pa.table({"v": [value]}), tmp_path / f"{name}.parquet")
    load("reordered", "a.parquet", "b.parquet")
    assert db.rows("SELECT v.x, v.y FROM reordered ORDER BY 1") == [(1, 2), (3, 4)]


@pytest.mark.parametrize(
    "earlier", ["id,v\n1,5\n2,6\n", "id,v\n1,5\n\n", "id\n1\n", "name,city\nAda,Oslo\n", "1,5\n2,6\n"]
)
def test_an_export_above_a_wider_one_is_not_skipped(load, db, earlier):
    db.execute("CREATE OR REPLACE TABLE wider (id INT, v INT, w INT)")
    text = earlier + "id,v,w\n" + "3,4,5\n" * 30
    for table in "wider", "wider_new":
        assert "--header-line" in load(table, joined_csv=text, check=False).stderr
    assert "Loaded 30 rows" in load("wider", notes_csv="Bank:,Fjord\nAccount:,1234\n" + text[len(earlier) :]).stdout


@pytest.mark.parametrize(
    ("member", "bad", "good", "cause"),
    [
        ("BIGINT", "9.007199254740993e15", "1e3", "would lose digits"),
        ("DECIMAL(38, 5)", "1.2345678901234567890123e20", "123456789012345678901.23", "would lose digits"),
        ("STRING", "1" * 42, "1" * 38, "would lose digits"),
        ("DATE", '"2024-01-01 10:00:00"', '"2024-01-01T00:00:00"', "time of day"),
        ("FLOAT", "1e-60", "0e-60", "would become 0"),
        ("DOUBLE", '"1e-400"', "0.1234567890123456789012e1", "would become 0"),
        ("TIMESTAMP", "45306", '"2024-01-15"', "is a number"),
    ],
)
def test_nested_json_loses_no_more_than_a_column(load, db, member, bad, good, cause):
    db.execute(f"CREATE OR REPLACE TABLE members (s STRUCT<x {member}>, l ARRAY<{member}>, m MAP<STRING, {member}>)")
    for form in '{"s": {"x": @}}', '{"l": [null, @]}', '{"m": {"k": @}}':
        assert cause in load("members", a_jsonl=form.replace("@", bad), check=False).stderr
        load("members", a_jsonl=form.replace("@", good))
    assert db.value("SELECT count(*) FROM members") == 3


def test_what_a_time_or_a_folder_would_lose_is_named(load, db, tmp_path):
    db.execute("CREATE TABLE causes (d DATE, at TIMESTAMP, k INT)")
    assert "time of day would be lost" in load("causes", a_csv="d\n2024-01-01 10:00\n", check=False).stderr
    assert "nanoseconds would be lost" in load("causes", a_csv="at\n2024-01-01 10:00:00.123456789", check=False).stderr
    (tmp_path / "k=NA").mkdir()
    (tmp_path / "k=NA/a.csv").write_text("d\n2024-01-01\n")
    assert "k=NA is loaded as NULL" in load("causes", "k=NA").stderr


def test_int96_keeps_its_nanoseconds_or_its_year(load, db, tmp_path):
    fine, far = pa.array([None, -1], pa.timestamp("ns")), pa.array([None, -(6 * 10**16)], pa.timestamp("us"))
    for name, columns in [
        ("fine", {"at": fine, "l": pa.ListArray.from_arrays([0, 0, 2], fine)}),
        ("far", {"at": far}),
        ("both", {"at": fine, "other": far}),
    ]:
        pq.write_table(pa.table(columns), tmp_path / f"{name}.parquet", use_deprecated_int96_timestamps=True)
    assert "nanoseconds would be lost" in load("micros", "fine.parquet", check=False).stderr
    assert "both nanoseconds and years" in load("micros", "both.parquet", check=False).stderr
    load("micros", "far.parquet")
    assert db.value("SELECT year(max(at)) FROM micros") == 68
    db.execute("CREATE TABLE nanos (at TIMESTAMP(9), l ARRAY<TIMESTAMP(9)>)")
    load("nanos", "fine.parquet")
    assert db.rows("SELECT max(at)::STRING, max(l[2])::STRING FROM nanos") == [("1969-12-31T23:59:59.999999999",) * 2]


@pytest.mark.parametrize(("untyped", "typed"), [([], ["a"]), ({"x": None}, {"x": 1.5}), ([{"x": []}], [{"x": [1]}])])
def test_a_nested_column_without_a_type_takes_that_of_the_other_files(load, db, tmp_path, untyped, typed):
    for name, value in [("a", untyped), ("b", typed), ("c", untyped)]:
        pq.write_table(pa.table({"name": [name], "v": [value]}), tmp_path / f"{name}.parquet")
    db.execute("DROP TABLE IF EXISTS untyped")
    load("untyped", "a.parquet", "b.parquet", "c.parquet")
    assert db.rows("SELECT v FROM untyped ORDER BY name") == [(untyped,), (typed,), (untyped,)]
