"""`read_csv` and its kin, COPY, `--allow-files`, and loading files that have changed or have bad rows."""

import datetime
import io
import json
import os
import subprocess

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.iceberg import create_catalog
from support.server import binary, run


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "files").mkdir()
    return tmp_path / "files"


@pytest.fixture
def server(start_server, folder):
    return start_server("--allow-files", folder)


def test_text_is_read_as_people_save_it(db, folder):
    (folder / "day=2024-03-01").mkdir()
    (folder / "day=2024-03-01/a.csv").write_bytes("Name;Price;Sold\r\nZoë;1,50;01/02/2024\r\n".encode("utf-16"))
    with pytest.raises(Exception, match="date_order => 'dmy'"):
        db.rows(f"SELECT * FROM read_csv('{folder}/*/*.csv')")
    assert db.dicts(f"SELECT * FROM read_csv('{folder}', date_order => 'dmy') WHERE name LIKE 'Z%'") == [
        {"Name": "Zoë", "Price": 1.5, "Sold": datetime.date(2024, 2, 1), "day": datetime.date(2024, 3, 1)}
    ]
    for call, message in [
        ("read_parquet('{}')", "this is no Parquet file"),
        ("read_csv('{}', skip => 1)", "there is no option skip"),
        ("read_csv('{}', decimal => 'x')", "point, comma"),
        ("read_json('{}/none.json')", "none.json"),
    ]:
        with pytest.raises(Exception, match=message):
            db.rows("SELECT * FROM " + call.format(folder))


def test_json_is_read_by_key_or_whole(db, folder):
    (folder / "a.jsonl").write_text('{"id": 1, "o": {"k": [1.50]}}\n{"id": 2}\n')
    assert db.rows(f"SELECT id, o:k[0]::STRING FROM read_json(['{folder}/a.jsonl']) ORDER BY 1") == [
        (1, "1.50"),
        (2, None),
    ]
    assert db.value(f"SELECT sum(doc:id::INT) FROM read_json('{folder}/a.jsonl', variant_column => 'doc')") == 3


@pytest.mark.parametrize("ending", ["parquet", "csv", "tsv", "jsonl"])
def test_what_is_copied_out_comes_back(server, catalog, folder, ending):
    db = server.connect(catalog)
    db.execute(
        "CREATE TABLE t (id INT, s STRING, d DECIMAL(9, 2), at TIMESTAMP, xs ARRAY<INT>, v VARIANT)",
        """INSERT INTO t VALUES (1, E'a,"b"\\n\\tc', 1.5, '2024-01-02 03:04:05.678', [1, NULL],
            parse_json('{"k": 1.0}')),
           (2, NULL, NULL, NULL, NULL, NULL)""",
        f"COPY t TO '{folder}/out/t.{ending}'",
        "CREATE TABLE back LIKE t",
        f"COPY INTO back FROM '{folder}/out'",
    )
    assert db.rows("SELECT * FROM back ORDER BY id") == db.rows("SELECT * FROM t ORDER BY id")
    theirs = duckdb.sql(f"SELECT id, s FROM '{folder}/out/t.{ending}' ORDER BY id").fetchall()
    assert theirs == [(1, 'a,"b"\n\tc'), (2, None)]


@pytest.mark.parametrize("ending", ["csv", "tsv", "jsonl"])
def test_text_changes_no_value_on_its_way_back(db, folder, ending):
    file = folder / f"t.{ending}"
    db.execute(
        "SET time_zone = 'Europe/Oslo'",
        'CREATE TABLE t ("a;b|c" INT, s STRING, bytes BINARY, at TIMESTAMPTZ)',
        "INSERT INTO t VALUES (1, '', X'00ff', '1880-01-01 00:00:00Z'), (2, NULL, X'', '2024-07-01 00:00:00.5Z'),"
        " (NULL, NULL, NULL, NULL), (NULL, NULL, NULL, NULL)",
        f"COPY (SELECT * FROM t ORDER BY 1) TO '{file}'",
        "CREATE TABLE u LIKE t",
    )
    with pytest.raises(Exception, match="--binary hex" if ending == "jsonl" else "--empty-rows keep"):
        db.execute(f"COPY INTO u FROM '{file}'")
    options = "" if ending == "jsonl" else "empty_rows 'keep', "
    db.execute(f"COPY INTO u FROM '{file}' ({options}binary 'hex')")
    query = "SELECT * EXCEPT (at), extract(epoch FROM at) FROM {} ORDER BY 1"
    assert db.rows(query.format("u")) == db.rows(query.format("t"))


def test_bytes_that_may_be_hexadecimal_need_the_option(db, folder):
    (folder / "a.csv").write_text("id,b\n1,cafe\n2,tea\n")
    (folder / "b.jsonl").write_text('{"bs": ["cafe"]}\n')
    db.execute("CREATE TABLE t (id INT, b BINARY, bs ARRAY<BINARY>)")
    for source, message in [
        ("a.csv'", "line 2.*--binary hex or --binary text"),
        ("a.csv' (binary 'hex')", "line 3.*not hexadecimal"),
        ("b.jsonl'", "--binary hex or --binary text"),
        ("b.jsonl' (binary 'hex')", "not decoded inside an ARRAY"),
    ]:
        with pytest.raises(Exception, match=message):
            db.execute(f"COPY INTO t FROM '{folder}/{source}")
    db.execute(f"COPY INTO t FROM '{folder}/a.csv' (binary 'text')")
    assert db.rows("SELECT b FROM t ORDER BY id") == [(b"cafe",), (b"tea",)]


def test_an_exported_column_of_empty_strings_does_not_come_back_null(db, folder):
    db.execute("CREATE TABLE t (s STRING)", f"COPY (VALUES ('a'), ('')) TO '{folder}/a.csv' (HEADER false)")
    with pytest.raises(Exception, match="line 2.*--empty-strings keep"):
        db.execute(f"COPY INTO t FROM '{folder}/a.csv' (columns 's')")
    db.execute(f"COPY INTO t FROM '{folder}/a.csv' (columns 's', empty_strings 'keep')")
    assert db.rows("SELECT s FROM t ORDER BY s") == [("",), ("a",)]


def test_a_quoted_nothing_is_not_taken_for_null_unseen(db, folder):
    (folder / "a.csv").write_text('"id","s"\n"1","a"\n"2",""\n')
    with pytest.raises(Exception, match="line 3.*--empty-strings null"):
        db.rows(f"SELECT * FROM read_csv('{folder}/a.csv')")
    assert db.rows(f"SELECT s FROM read_csv('{folder}/a.csv', empty_strings => 'null')") == [("a",), (None,)]


def test_a_row_of_values_above_the_header_is_not_skipped_unseen(db, folder):
    (folder / "a.csv").write_text("1,2\nid,a,b,c,d\n1,2,3,4,5\n4,5,6,7,8\n")
    with pytest.raises(Exception, match="line 1: this may be the header"):
        db.rows(f"SELECT * FROM read_csv('{folder}/a.csv')")
    assert db.rows(f"SELECT id FROM read_csv('{folder}/a.csv', header_line => 2)") == [(1,), (4,)]


def test_copy_into_reads_times_in_the_sessions_zone(db, folder):
    (folder / "a.csv").write_text("instant,local\n2024-07-01 12:00:00,2024-07-01T12:00:00Z\n")
    db.execute(
        "SET time_zone = 'Europe/Oslo'",
        "CREATE TABLE t (instant TIMESTAMPTZ, local TIMESTAMP)",
        f"COPY INTO t FROM '{folder}/a.csv'",
    )
    assert db.rows("SELECT instant::STRING, local::STRING FROM t") == [
        ("2024-07-01T12:00:00+02:00", "2024-07-01T14:00:00")
    ]


def test_a_pattern_does_not_go_round_a_link(db, folder):
    (folder / "a.csv").write_text("id,s\n1,a\n")
    (folder / "again").symlink_to(".")
    with pytest.raises(Exception, match="loop"):
        db.rows(f"SELECT * FROM read_csv('{folder}/**/*.csv')")


def test_a_copy_appears_whole_and_replaces_nothing_unasked(db, folder):
    db.execute(f"COPY (SELECT 1 AS a, 2 AS b) TO '{folder}/a' (FORMAT csv, HEADER false, DELIMITER '|')")
    with pytest.raises(Exception, match="already exists"):
        db.execute(f"COPY (SELECT 2) TO '{folder}/a' (FORMAT csv)")
    with pytest.raises(Exception, match="by zero"):
        db.execute(f"COPY (SELECT 1 / (99999 - value) FROM range(100000)) TO '{folder}/a' (FORMAT csv, OVERWRITE)")
    assert {file.name: file.read_text() for file in folder.iterdir()} == {"a": "1|2\n"}


@pytest.mark.parametrize("ending", ["jsonl", "parquet"])
def test_no_column_hides_another_of_its_name(db, folder, ending):
    with pytest.raises(Exception, match="two columns are called 'a'"):
        db.execute(f"COPY (SELECT 1 AS a, 2 AS a) TO '{folder}/a.{ending}'")
    assert os.listdir(folder) == []


def test_a_bad_row_names_its_line_and_nothing_is_copied(db, folder):
    (folder / "a.csv").write_text("id,s\n1,a\n,b\n")
    db.execute("CREATE TABLE t (id INT NOT NULL, s STRING)")
    with pytest.raises(Exception, match="a.csv, line 3: column 'id'"):
        db.execute(f"COPY INTO t FROM '{folder}/a.csv'")
    pq.write_table(pa.table({"id": [7, 8]}), folder / "b.parquet")
    assert db.rows(f"CALL system.add_files('t', '`parquet`.`{folder}/b.parquet`')") == [(1, 2)]
    assert db.rows("SELECT id FROM t ORDER BY id") == [(7,), (8,)]


def test_nothing_outside_the_allowed_folders_is_reached(db, start_server, folder, tmp_path):
    outside = tmp_path / "files-private"
    outside.mkdir()
    (outside / "hidden.csv").write_text("a,b\n1,2\n")
    (folder / "inner").mkdir()
    (folder / "inner/link").symlink_to(outside)
    (folder / "link.csv").symlink_to(outside / "hidden.csv")
    (folder / "dangling.csv").symlink_to(outside / "new.csv")
    os.mkfifo(folder / "pipe.csv")
    db.execute("CREATE TABLE t (a INT, b INT)")
    paths = ["link.csv", "dangling.csv", "pipe.csv", "inner/link/new.csv", "../files-private/hidden.csv"]
    for path in [*(f"{folder}/{path}" for path in paths), f"{outside}/x.csv", f"file://{outside}/x.csv", "-"]:
        for sql in ["SELECT * FROM read_csv('{}')", "COPY INTO t FROM '{}'", "COPY t TO '{}' (FORMAT csv, OVERWRITE)"]:
            with pytest.raises(Exception, match="--allow-files"):
                db.execute(sql.format(path))
    for pattern in ["inner", "*/*/*.csv", "**/h*.csv", "*/*/absent*", "*/link/absent.csv", "**/absent*"]:
        with pytest.raises(Exception, match="--allow-files") as refusal:
            db.rows(f"SELECT * FROM read_csv('{folder}/{pattern}')")
        assert "hidden" not in str(refusal.value)
    assert os.listdir(outside) == ["hidden.csv"]

    (folder / "a.csv").write_text("a,b\n1,2\n")
    with pytest.raises(Exception, match="--allow-files"):
        start_server(warehouse=tmp_path / "other").connect().rows(f"SELECT * FROM read_csv('{folder}/a.csv')")


def test_files_on_s3(start_server, s3, tmp_path):
    root = s3.new_warehouse()
    db = start_server("--allow-files", f"{root}/in").connect()
    create_catalog(db, "lake", uri=f"sqlite:{tmp_path}/lake.db", warehouse=f"{root}/tables", **s3.properties())
    db.execute("SWITCH lake", *(f"COPY (SELECT {n} AS n) TO '{root}/in/k={n}/part.parquet'" for n in (1, 2)))
    for path in ["in", "in/*/*.parquet", "in/k=*"]:
        assert db.rows(f"SELECT n, k FROM read_parquet('{root}/{path}') ORDER BY n") == [(1, 1), (2, 2)]
    assert db.value(f"SELECT n FROM read_parquet('{root}/in/k=2/part.parquet')") == 2
    for path in ["tables", "in*", "inner/a.parquet"]:
        with pytest.raises(Exception, match="--allow-files"):
            db.rows(f"SELECT * FROM read_parquet('{root}/{path}')")


def test_the_embedded_server_reads_its_users_files_and_prints_parquet(warehouse, tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n1,x\n")
    command = [
        binary(),
        "sql",
        "--warehouse",
        warehouse,
        "--format",
        "parquet",
        "-c",
        "SELECT * FROM read_csv('a.csv')",
    ]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    assert pq.read_table(io.BytesIO(printed)).to_pylist() == [{"a": 1, "b": "x"}]


def test_new_columns_are_added_only_when_asked_and_only_with_good_rows(server, catalog, folder):
    db, file = server.connect(catalog), folder / "a.csv"
    db.execute("CREATE TABLE t (id INT NOT NULL)")
    with pytest.raises(Exception, match="extra"):
        db.ingest("t", pa.table({"id": [1], "extra": ["x"]}))
    db.execute("SET enable_schema_evolution = true")
    with pytest.raises(Exception, match="NULL"):
        db.ingest("t", pa.table({"id": [1, None], "never": ["x", "y"]}))
    db.ingest("t", pa.table({"id": [1], "extra": ["x"]}))

    file.write_text("ID,Sold\n2,2024-01-31\n")
    load = ["load", "--connect", server.url, f"{catalog}.default.t", file]
    assert "no column 'Sold'" in run(*load, check=False).stderr
    assert "Added Sold DATE" in run(*load, "--add-columns").stdout
    assert db.rows("SELECT * FROM t ORDER BY id") == [(1, "x", None), (2, None, datetime.date(2024, 1, 31))]


@pytest.mark.parametrize(
    ("name", "text", "bad"),
    [
        ("a.csv", "id,s\n1,a\n2,b\nx,c\n3,d,e\n,f\n4,g\n,h\n5,i\n", {4: "x,c", 5: "3,d,e", 6: ",f", 8: ",h"}),
        (
            "a.jsonl",
            '{"id":1}\n{"id":2}\n{"id":\n{"id":"x"}\n[3]\n{"s":"f"}\n{"id":4}\n{"id":5}\n{"id"',
            {3: '{"id":', 4: '{"id":"x"}', 5: "[3]", 6: '{"s":"f"}', 9: '{"id"'},
        ),
    ],
)
def test_bad_rows_are_set_aside(db, server, folder, name, text, bad):
    (folder / name).write_text(text)
    db.execute("CREATE TABLE t (id INT NOT NULL, s STRING)")
    load = ["load", "--connect", server.url, "t", folder / name]
    assert run(*load, check=False).returncode != 0
    assert f"Set {len(bad)} rows aside" in run(*load, "--rejects", folder / "bad").stdout
    rejects = [json.loads(line) for line in (folder / "bad").read_text().splitlines()]
    assert {reject["line"]: reject["row"] for reject in rejects} == bad
    assert "does not fit INT" in next(reject["cause"] for reject in rejects if reject["line"] == 4)
    assert "File exists" in run(*load, "--rejects", folder / "bad", check=False).stderr
    assert db.rows("SELECT id FROM t ORDER BY id") == [(1,), (2,), (4,), (5,)]


def test_a_rejected_row_has_no_say_in_new_columns(db, server, folder):
    (folder / "a.jsonl").write_text('{"id":1,"new":1}\n{"id":"x","new":"s","stray":1}\n{"id":2,"new":2}\n')
    db.execute("CREATE TABLE t (id INT)")
    load = run("load", "--connect", server.url, "t", folder / "a.jsonl", "--add-columns", "--rejects", folder / "bad")
    assert "Added new BIGINT" in load.stdout
    assert db.dicts("SELECT * FROM t ORDER BY id") == [{"id": 1, "new": 1}, {"id": 2, "new": 2}]


def test_nulls_at_the_end_of_one_column_are_not_dropped(db, folder):
    file = folder / "one.csv"
    db.execute(f"COPY (SELECT * FROM (VALUES (1), (NULL), (NULL)) v(a)) TO '{file}'")
    with pytest.raises(Exception, match="line 3.*--empty-rows keep"):
        db.rows(f"SELECT * FROM read_csv('{file}')")
    assert db.rows(f"SELECT count(*), count(a) FROM read_csv('{file}', empty_rows => 'keep')") == [(3, 1)]


def test_one_column_whose_values_hold_other_delimiters_reads_back(db, folder):
    values, file = ["x", "a;b", "c;d", "e|f", "g;h"], folder / "one.csv"
    db.execute(f"COPY (SELECT explode({values}) AS s) TO '{file}'", "CREATE TABLE t (s STRING)")
    db.execute(f"COPY INTO t FROM '{file}'")
    assert db.rows("SELECT s FROM t ORDER BY s") == [(value,) for value in sorted(values)]
