"""Statements on tables of four times `--memory-limit`, and the peak memory of the process that runs each."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

from .bench import Bench, agree, seconds
from .report import Figure, Report
from .servers import MEGABYTE, Row, Server

Start = Callable[[], AbstractContextManager[Server]]

LIMIT_MEBIBYTES = 256


@dataclass(frozen=True)
class Shape:
    name: str
    row_bytes: int
    # The column v of the row with this id, which no other row has.
    value: str
    # Something of v that can be sorted and grouped.
    key: str


SHAPES = [
    Shape("numbers", 32, "id * 7", "v"),
    Shape("1 KB of text", 1024, "repeat(md5(CAST(id AS STRING)), 31)", "v"),
    Shape(
        "64 KB documents",
        65536,
        """parse_json(concat('{"id":', id, ',"text":"', repeat(md5(CAST(id AS STRING)), 2047), '"}'))""",
        "variant_get(v, '$.text', 'STRING')",
    ),
]


@dataclass(frozen=True)
class Work:
    name: str
    sql: str
    # A query for the result's rows, if it is a write.
    check: str | None
    expected: list[Row]
    before: str | None = None


def works(shape: Shape, rows: int, table_format: str) -> list[Work]:
    """On t (id, shuffled, p, v). The ids count from 0, and `shuffled` is the same numbers in another order."""
    half, whole = rows // 2, [(rows, rows * (rows - 1) // 2)]
    totals, kept = "SELECT count(v), sum(id) FROM", range(0, rows, max(rows // 4000, 16))
    merge = "MERGE INTO u USING (SELECT id + {} AS id, v FROM t) s ON u.id = s.id"
    changes = "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
    ranked = "SELECT v, row_number() OVER (ORDER BY shuffled) - 1 AS id, count(*) OVER (PARTITION BY p % 16) n FROM t"
    found = [
        Work("Copy", "CREATE TABLE u AS SELECT * FROM t", f"{totals} u", whole),
        Work("Filter", f"{totals} t WHERE id % {kept.step} = 0", None, [(len(kept), sum(kept))]),
        Work("Sort", f"CREATE TABLE u AS SELECT * FROM t ORDER BY {shape.key} DESC", f"{totals} u", whole),
        Work("Group", f"{totals} (SELECT {shape.key} AS v, min(id) AS id FROM t GROUP BY 1)", None, whole),
        Work("Window", f"{totals} ({ranked}) WHERE n > 0", None, whole),
        Work(
            "MERGE",
            f"{merge.format(half)} {changes}",
            f"{totals} u",
            [(rows + half, (rows + half) * (rows + half - 1) // 2)],
            before="CREATE TABLE u AS SELECT id, v FROM t",
        ),
        Work("10,000 partitions", "CREATE TABLE u PARTITIONED BY (p) AS SELECT * FROM t", f"{totals} u", whole),
        Work(
            "Sorted compaction",
            "CALL sys.compact(table => 'default.u', order_by => 'shuffled', options => 'rewrite-all=true')",
            f"{totals} u",
            whole,
            before="CREATE TABLE u AS SELECT * FROM t",
        ),
    ]
    if table_format == "paimon":
        keyed = "CREATE TABLE u WITH ('primary-key' = 'shuffled', 'bucket' = '4') AS SELECT * FROM t"
        found.append(Work("Primary key", keyed, f"{totals} u", whole))
    return found


def measure(start: Start, who: str, work: Work, report: Report) -> Figure:
    """The statement gets a server of its own, so that the peak is its own."""
    with start() as server:
        server.query("DROP TABLE IF EXISTS u")
        if work.before:
            server.query(work.before)
    with start() as server:
        result: list[Row] = []
        report.figure(work.name, who, seconds(lambda: result.extend(server.rows(work.sql))))
        peak = report.figure(f"{work.name}, peak memory", who, server.peak_megabytes(), "MB")
        agree(f"{work.name}, {who}", server.rows(work.check) if work.check else result, work.expected)
    return peak


@contextmanager
def limited(bench: Bench, warehouse: Path, table_format: str, limit_bytes: int) -> Iterator[Server]:
    with bench.boathouse("--memory-limit", str(limit_bytes), warehouse=warehouse) as server:
        server.query(f"SWITCH {table_format}")
        yield server


def four_times_the_limit(bench: Bench) -> None:
    """Sorts, groupings, windows and writes of four times --memory-limit."""
    limit_bytes = bench.inputs.scaled(LIMIT_MEBIBYTES, at_least=16) << 20
    limit = Figure("Peak memory", "the limit", limit_bytes / MEGABYTE, "MB")
    for table_format, shape in product(bench.formats, SHAPES):
        rows, warehouse = 4 * limit_bytes // shape.row_bytes, bench.new_folder()
        start = partial(limited, bench, warehouse, table_format, limit_bytes)
        with start() as server:
            columns = f"id, id * 7919 % {rows} AS shuffled, id % 10000 AS p, {shape.value} AS v"
            server.query(f"CREATE TABLE t AS SELECT {columns} FROM range({rows}) r (id)")
        for work in works(shape, rows, table_format):
            peak = measure(start, f"{table_format}, {shape.name}", work, bench.report)
            bench.report.within(peak, limit, at_most=1.5)
        shutil.rmtree(warehouse)
