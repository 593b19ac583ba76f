"""A million JSON documents: loading them, five queries on their paths, and reading them whole."""

import json
import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import duckdb
from chdb.session import Session

from . import activity
from .bench import Bench, agree, seconds
from .report import Figure
from .servers import MEGABYTE, Row, Server

LOAD, SIZE = "Load of JSON Lines", "Size of the loaded documents"
FIRST, REPEATED = "Five JSON queries, first run", "Five JSON queries, repeated"
WHOLE, LOOKUP = "Reading every document, first run", "Bytes read for one document"
UNSHREDDED = {
    "iceberg": "TBLPROPERTIES ('write.parquet.shred-variants' = 'false')",
    "paimon": "TBLPROPERTIES ('variant.inferShreddingSchema' = 'false')",
}

DONE = "FROM activity WHERE {source} = 'site' AND {action} = 'done'"
COMMENTS = DONE + " AND {type} = 'forge.repository.comment'"
COMMON = DONE + " AND {type} IN ('forge.repository.push', 'forge.repository.star', 'forge.repository.comment')"
QUERIES = [
    "SELECT {type}, count(*) FROM activity GROUP BY 1",
    "SELECT {type}, count(*), count(DISTINCT {actor}) " + DONE + " GROUP BY 1",
    "SELECT {type}, {hour}, count(*) " + COMMON + " GROUP BY 1, 2",
    "SELECT {actor}, min({at_us}) " + COMMENTS + " GROUP BY 1 ORDER BY 2, 1 LIMIT 3",
    "SELECT {actor}, max({at_us}) - min({at_us}) " + COMMENTS + " GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 3",
]
Query = Callable[[str], list[Row]]


def spelled(text: str, number: str, hour: str) -> list[str]:
    """The queries, given an engine's ways to read the path `{}` as text and as a number, and to take an hour."""
    paths = {path.split(".")[-1]: text.format(path) for path in ["actor", "source", "event.type", "event.action"]}
    at_us = number.format("at_us")
    return [query.format(**paths, at_us=at_us, hour=hour.format(at_us)) for query in QUERIES]


@dataclass(frozen=True)
class Engine:
    name: str
    queries: list[str]
    load: Callable[[Path, Path], object]
    # A new process, or at least a newly opened database.
    open: Callable[[Path], Iterator[Query]]


def load_duckdb(source: Path, folder: Path) -> None:
    with duckdb.connect(folder / "db") as db:
        db.execute(f"CREATE TABLE activity AS SELECT json::VARIANT AS doc FROM read_ndjson_objects('{source}')")


def open_duckdb(folder: Path) -> Iterator[Query]:
    with duckdb.connect(folder / "db") as db:
        # With this rewrite, its count(DISTINCT) copies whole documents and takes a hundred times as long.
        db.execute("SET disabled_optimizers = 'distinct_aggregate_rewrite'")
        yield lambda sql: db.execute(sql).fetchall()


def load_clickhouse(source: Path, folder: Path) -> None:
    with closing(Session(str(folder))) as db:
        db.query("CREATE TABLE activity (doc JSON CODEC(ZSTD(1))) ENGINE MergeTree ORDER BY tuple()")
        db.query(f"INSERT INTO activity SELECT * FROM file('{source}', JSONAsObject)")


def open_clickhouse(folder: Path) -> Iterator[Query]:
    with closing(Session(str(folder))) as db:
        db.query("SET output_format_json_quote_64bit_integers = 0")
        yield lambda sql: [tuple(row) for row in json.loads(db.query(sql, "JSONCompact").bytes())["data"]]


@contextmanager
def restarted(bench: Bench, table_format: str, folder: Path) -> Iterator[Server]:
    with bench.boathouse(warehouse=folder) as server:
        server.query(f"SWITCH {table_format}")
        yield server


def load_ours(bench: Bench, table_format: str, source: Path, folder: Path, properties: str = "") -> None:
    with restarted(bench, table_format, folder) as server:
        server.query(f"CREATE TABLE activity (doc VARIANT) {properties}")
        command = ["load", "--connect", f"grpc://127.0.0.1:{server.port}", f"{table_format}.default.activity"]
        subprocess.run([bench.binary, *command, source], check=True, capture_output=True)


def open_ours(bench: Bench, table_format: str, folder: Path) -> Iterator[Query]:
    with restarted(bench, table_format, folder) as server:
        yield server.rows


def measure(bench: Bench, engine: Engine, answers: list[list[Row]]) -> dict[str, Figure]:
    """The first engine's `answers` are kept, and the others' must be the same."""
    source, folders = bench.inputs.activity(), [bench.new_folder() for _ in range(bench.runs)]
    values = {LOAD: median(seconds(partial(engine.load, source, folder)) for folder in folders)}
    folder = folders[-1]
    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / MEGABYTE
    first_runs, rows = [], list[list[Row]]()
    for _ in range(bench.runs):
        with contextmanager(engine.open)(folder) as query:
            rows.clear()
            first_runs.append(seconds(lambda: rows.extend(map(query, engine.queries))))
            answers.extend(rows[len(answers) :])
            for sql, actual, expected in zip(engine.queries, rows, answers, strict=True):
                agree(f"{engine.name}: {sql}", actual, expected)
            repeated = [bench.median(partial(query, sql)) for sql in engine.queries]
    print(f"   {engine.name}, ms by query:", *(f"{elapsed * 1000:.0f}" for elapsed in repeated))
    values |= {FIRST: median(first_runs), REPEATED: sum(repeated)}
    figures = {work: bench.report.figure(work, engine.name, value) for work, value in values.items()}
    return figures | {SIZE: bench.report.figure(SIZE, engine.name, size, "MB")}


def beside_peers(bench: Bench) -> None:
    """Loading a million documents and five queries on their paths, beside DuckDB's and ClickHouse's own tables."""
    report, answers = bench.report, list[list[Row]]()
    queries = spelled("(doc.{})::VARCHAR", "(doc.{})::BIGINT", "hour(make_timestamp({}))")
    duck = measure(bench, Engine("DuckDB", queries, load_duckdb, open_duckdb), answers)
    queries = spelled("doc.{}.:String", "doc.{}.:Int64", "toHour(fromUnixTimestamp64Micro({}, 'UTC'))")
    clickhouse = measure(bench, Engine("ClickHouse", queries, load_clickhouse, open_clickhouse), answers)
    queries = spelled("(doc:{})::STRING", "(doc:{})::BIGINT", "hour(to_timestamp_micros({}))")
    for name in bench.formats:
        engine = Engine(name, queries, partial(load_ours, bench, name), partial(open_ours, bench, name))
        ours = measure(bench, engine, answers)
        report.faster(ours[REPEATED], duck[REPEATED], at_least=1)
        report.faster(ours[FIRST], clickhouse[FIRST], at_least=1)
        report.faster(ours[LOAD], clickhouse[LOAD], at_least=5)
        report.within(ours[SIZE], clickhouse[SIZE], at_most=1)


def whole_documents(bench: Bench) -> None:
    """Every document from shredded and from unshredded files, and the bytes that are read for one."""
    report, source = bench.report, bench.inputs.activity()
    for name in bench.formats:
        figures, lengths = [], list[Row]()
        for who, properties in [("unshredded", UNSHREDDED[name]), ("shredded", "")]:
            load_ours(bench, name, source, folder := bench.new_folder(), properties)
            times = []
            for _ in range(bench.runs):
                with restarted(bench, name, folder) as server:
                    times.append(seconds(partial(keep_json_length, server, lengths)))
            figures.append(report.figure(WHOLE, f"{name}, {who}", median(times)))
        agree(f"{name}: the documents' length", lengths, lengths[:1] * len(lengths))
        report.within(figures[1], figures[0], at_most=1.5)
        with restarted(bench, name, folder) as server:
            wanted = activity.FIRST_ID + server.value("SELECT count(*) FROM activity") * 2 // 3
            sql = f"SELECT doc FROM activity WHERE doc:id = {wanted}"
            plan = str(server.rows(f"EXPLAIN ANALYZE {sql}"))
            agree(sql, [(json.loads(server.value(sql))["id"],)], [(wanted,)])
            size = server.value("SELECT sum(file_size_in_bytes) FROM activity$files")
        [(count, unit)] = re.findall(r"bytes_read=([\d.]+) ?([KM]?)", plan)
        read = report.figure(LOOKUP, name, float(count) * {"": 1, "K": 1e3, "M": 1e6}[unit] / MEGABYTE, "MB")
        report.within(read, Figure(LOOKUP, "the table", size / MEGABYTE, "MB"), at_most=0.02)


def keep_json_length(server: Server, lengths: list[Row]) -> None:
    lengths.extend(server.rows("SELECT sum(octet_length(to_json(doc))) FROM activity"))
