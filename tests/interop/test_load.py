"""`boathouse load` through a server. The readers' many cases are unit tests in `src/cli/load`."""

import csv
import datetime
import gzip
import io
import json

import polars
import pyarrow as pa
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
