"""Compaction by row-group copy, and reads of what it writes."""

import os
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import median

import pyarrow as pa

from .bench import Bench, agree, seconds
from .inputs import BATCH_ROWS, FILE_COUNT, SHAPES, read_batches
from .peers import copy_bytes, open_duckdb, spark_seconds
from .report import Figure
from .servers import Row, Server

COPY = "append.compaction.row-group-copy"
CHECKS = {
    "narrow": "SELECT count(*), sum(id), sum(quantity), max(score) FROM {}",
    "wide": "SELECT count(*), sum(length(text00)), sum(length(text29)), max(text15) FROM {}",
}
TIMES_SPARK = {"narrow": 7, "wide": 25}
# The name, the format, the Iceberg version, and how many times the byte copy's time it may take.
KINDS = [("iceberg 2", "iceberg", 2, 1.3), ("iceberg 3", "iceberg", 3, 2.0), ("paimon", "paimon", None, 1.3)]


def load(server: Server, table: str, files: Sequence[Path], iceberg_version: int | None = None) -> int:
    """Makes a table with one commit for each file, and returns its snapshot."""
    schema, _ = read_batches(files[0])
    types = {"int32": "INT", "int64": "BIGINT", "double": "DOUBLE", "string": "STRING"}
    columns = ", ".join(f"{field.name} {types[str(field.type)]}" for field in schema)
    properties = f"TBLPROPERTIES ('format-version' = '{iceberg_version}')" if iceberg_version else ""
    server.query(f"CREATE TABLE {table} ({columns}) {properties}")
    for file in files:
        server.ingest(table, *read_batches(file))
    return server.last_snapshot(table)


def compact(server: Server, table: str, copies: bool = True, keeps_index: bool = True) -> None:
    options = f"rewrite-all=true,{COPY}.enabled={copies},{COPY}.preserve-page-index={keeps_index}".lower()
    [result] = server.query(f"CALL sys.compact(table => 'default.{table}', options => '{options}')").to_pylist()
    if (result["copied_row_groups"] > 0, result["reencoded_row_groups"] > 0) != (copies, not copies):
        raise AssertionError(f"compaction of {table} took the wrong path: {result}")


def expected_rows(shape: str, files: Sequence[Path]) -> list[Row]:
    return open_duckdb().execute(CHECKS[shape].format(f"read_parquet({list(map(str, files))})")).fetchall()


def beside_peers(bench: Bench) -> None:
    """32 narrow and 32 wide files, beside a byte copy, DuckDB, Spark and our own re-encoding."""
    report, ours = bench.report, dict[str, list[Figure]]()
    expected = {shape: expected_rows(shape, bench.inputs.files(shape)) for shape in SHAPES}
    with bench.boathouse() as server:
        for shape in SHAPES:
            duckdb = duckdb_rewrite(bench, shape, expected[shape])
            for kind, table_format, version, at_most in KINDS:
                if table_format in bench.formats:
                    server.query(f"SWITCH {table_format}")
                    copied, byte_copy, reencoded = measure(bench, server, shape, kind, version, expected[shape])
                    report.within(copied, byte_copy, at_most)
                    report.faster(copied, reencoded)
                    report.faster(copied, duckdb)
                    ours.setdefault(shape, []).append(copied)
        if not bench.with_spark or "iceberg" not in bench.formats:
            return
        call = "CALL iceberg.system.rewrite_data_files(table => 'default.{}2', options => map('rewrite-all', 'true'))"
        warm_up = "SELECT sum(id) FROM iceberg.default.narrow2"
        server.query("SWITCH iceberg")
        for shape, elapsed in zip(
            SHAPES, spark_seconds(server.folder, warm_up, [*map(call.format, SHAPES)]), strict=True
        ):
            agree(f"Spark's {shape}", server.rows(CHECKS[shape].format(f"{shape}2")), expected[shape])
            spark = report.figure(f"Compaction of {shape}", "Spark", elapsed)
            for copied in ours[shape]:
                report.faster(copied, spark, TIMES_SPARK[shape])


class Restorer:
    """Each call puts a table back as it was at the start, and removes what a compaction or a byte copy wrote."""

    def __init__(self, bench: Bench, server: Server, table_format: str, table: str) -> None:
        self.server, self.table, self.snapshot = server, table, server.last_snapshot(table)
        self.folder, self.copy = server.table_folder(table_format, table), bench.scratch / "copy"
        self.files = sorted(self.folder.rglob("*.parquet"))

    def __call__(self) -> None:
        self.server.roll_back(self.table, self.snapshot)
        # A virtual machine fills pages that were just freed several times as fast, so both sides free their output.
        live = {Path(path).name for (path,) in self.server.rows(f"SELECT file_path FROM {self.table}$files")}
        for file in {self.copy, *self.folder.rglob("*.parquet")} - set(self.files):
            if file.name not in live:
                file.unlink(missing_ok=True)
        os.sync()


def measure(
    bench: Bench, server: Server, shape: str, kind: str, version: int | None, expected: list[Row]
) -> tuple[Figure, Figure, Figure]:
    """Times our copy, the byte copy and our re-encoding, and leaves the table uncompacted."""
    table, figure = f"{shape}{version or ''}", partial(bench.report.figure, f"Compaction of {shape}")
    load(server, table, bench.inputs.files(shape), version)
    reset = Restorer(bench, server, "iceberg" if version else "paimon", table)
    files, target = reset.files, reset.copy
    byte_copy = figure(f"byte copy of {len(files)} files", bench.median(partial(copy_bytes, files, target), reset))
    copied = figure(kind, bench.median(partial(compact, server, table), reset))
    agree(f"{kind} {shape}", server.rows(CHECKS[shape].format(table)), expected)
    reset()
    reencoded = figure(f"{kind}, re-encoding", seconds(partial(compact, server, table, copies=False)))
    agree(f"{kind} {shape}, re-encoded", server.rows(CHECKS[shape].format(table)), expected)
    reset()
    return copied, byte_copy, reencoded


def shredded(bench: Bench) -> None:
    """32 commits of shredded JSON documents, beside a byte copy."""
    lines = pa.array(bench.inputs.activity().read_text().splitlines(), pa.large_string())
    documents, commit_rows = pa.table({"doc": lines}), -(-len(lines) // FILE_COUNT)
    check = "SELECT count(*), sum(doc:id::BIGINT) FROM activity"
    figure = partial(bench.report.figure, "Compaction of JSON")
    for table_format in bench.formats:
        with bench.boathouse() as server:
            server.query(f"SWITCH {table_format}")
            server.query("CREATE TABLE activity (doc VARIANT)")
            for start in range(0, len(lines), commit_rows):
                batches = documents.slice(start, commit_rows).to_batches(BATCH_ROWS)
                server.ingest("activity", documents.schema, (pa.concat_batches([batch]) for batch in batches))
            expected, restore = server.rows(check), Restorer(bench, server, table_format, "activity")
            byte_copy = figure("byte copy", bench.median(partial(copy_bytes, restore.files, restore.copy), restore))
            copied = figure(table_format, bench.median(partial(compact, server, "activity"), restore))
            agree(f"{table_format}'s compacted documents", server.rows(check), expected)
        bench.report.within(copied, byte_copy, at_most=1.3)


def duckdb_rewrite(bench: Bench, shape: str, expected: list[Row]) -> Figure:
    folder, files = bench.new_folder(), list(map(str, bench.inputs.files(shape)))
    sql = f"COPY (FROM read_parquet({files})) TO '{folder}/all.parquet' (COMPRESSION zstd, COMPRESSION_LEVEL 1)"
    elapsed = seconds(partial(open_duckdb().execute, sql))
    agree(f"DuckDB's {shape}", expected_rows(shape, [folder / "all.parquet"]), expected)
    shutil.rmtree(folder)
    return bench.report.figure(f"Compaction of {shape}", "DuckDB", elapsed)


def page_index(bench: Bench) -> None:
    """First point and range reads after compaction, with the page index kept and dropped."""
    files = bench.inputs.files("narrow")
    middle = bench.inputs.scaled(400_000) * 33 // 2
    reads = {
        "Point read after compaction": f"SELECT * FROM {{}} WHERE id = {middle}",
        "Range read after compaction": f"SELECT * FROM {{}} WHERE id BETWEEN {middle} AND {middle + 999}",
    }
    duckdb, source = open_duckdb(), f"read_parquet({list(map(str, files))})"
    for table_format in bench.formats:
        figures = dict[str, list[Figure]]()
        start = partial(bench.boathouse, warehouse=bench.new_folder())
        with start() as server:
            server.query(f"SWITCH {table_format}")
            snapshot = load(server, "narrow", files)
        for keeps_index in (True, False):
            with start() as server:
                server.query(f"SWITCH {table_format}")
                server.roll_back("narrow", snapshot)
                compact(server, "narrow", keeps_index=keeps_index)
            who = f"{table_format}, index {'kept' if keeps_index else 'dropped'}"
            for work, sql in reads.items():
                ours, expected = (
                    sql.format(f"{table_format}.default.narrow"),
                    duckdb.execute(sql.format(source)).fetchall(),
                )
                times = []
                # A repeated read would come from the column cache.
                for _ in range(bench.runs):
                    with start() as server:
                        server.query(f"SELECT * FROM {table_format}.default.narrow LIMIT 0")
                        times.append(seconds(partial(server.query, ours)))
                        agree(who, server.rows(ours), expected)
                figures.setdefault(work, []).append(bench.report.figure(work, who, median(times)))
        for kept, dropped in figures.values():
            bench.report.faster(kept, dropped)
