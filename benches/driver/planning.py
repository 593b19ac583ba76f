"""Statements that need a small part of a table with very many files."""

import gc
import multiprocessing
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pyiceberg.table import StaticTable

from . import iceberg_metadata, paimon_metadata
from .bench import Bench, agree
from .peers import oracle, oracle_lines
from .planning_tables import FILES_PER_PARTITION, ROWS_PER_FILE, ManyFiles
from .report import Figure
from .servers import MEGABYTE, Row, Server

LIMIT_MEBIBYTES = 512
TARGET_MEGABYTES = 200
WARM_RUNS = 3
# A server frees a statement's memory after it has answered, and that CPU time counts too.
SETTLE_SECONDS = 0.05


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_megabytes: float


@dataclass(frozen=True)
class Statement:
    name: str
    sql: str
    # Takes the server and the statement's result, and fails if either has the wrong rows.
    check: Callable[[Server, list[Row]], None]


def returning(name: str, sql: str, expected: list[Row]) -> Statement:
    return Statement(name, sql, lambda _, rows: agree(name, rows, expected))


def measure(server: Server, statement: Statement) -> Cost:
    cpu_before, started = server.cpu_seconds(), time.perf_counter()
    rows = server.rows(statement.sql)
    elapsed = time.perf_counter() - started
    time.sleep(SETTLE_SECONDS)
    cost = Cost(elapsed, server.cpu_seconds() - cpu_before, server.peak_megabytes())
    statement.check(server, rows)
    return cost


def cold_and_warm(bench: Bench, warehouse: Path, statement: Statement, who: str) -> tuple[Figure, Figure, Figure]:
    """Returns the CPU time of a new server's first run, that of its later runs, and its peak memory over all."""
    cold, warm, peaks = [], [], []
    for _ in range(bench.runs):
        with bench.boathouse(warehouse=warehouse) as server:
            cold.append(measure(server, statement))
            warm += [measure(server, statement) for _ in range(WARM_RUNS)]
            peaks.append(server.peak_megabytes())

    def report(state: str, costs: Sequence[Cost]) -> Figure:
        work = f"{statement.name}, {state}"
        bench.report.figure(work, who, statistics.median(cost.seconds for cost in costs))
        return bench.report.figure(f"{work}, CPU time", who, statistics.median(cost.cpu_seconds for cost in costs))

    cold_cpu, warm_cpu = report("cold", cold), report("warm", warm)
    return cold_cpu, warm_cpu, bench.report.figure(f"{statement.name}, peak memory", who, max(peaks), "MB")


def iceberg_warehouse(bench: Bench, table: Path) -> Path:
    """A new warehouse with the table as `iceberg.default.t`. Writes to it leave the input as it is."""
    warehouse = bench.new_folder()
    metadata = iceberg_metadata.shallow_clone(table, warehouse / "iceberg/default/t")
    with bench.boathouse(warehouse=warehouse) as server:
        server.query(f"CALL system.register_table(table => 'default.t', metadata_file => '{metadata}')")
    return warehouse


def warehouse_with(bench: Bench, table: ManyFiles, table_format: str) -> Path:
    if table_format == "iceberg":
        return iceberg_warehouse(bench, table.folder)
    warehouse = bench.new_folder()
    paimon_metadata.shallow_clone(table.folder, warehouse / "paimon/default.db/t", f"part={table.target_partition}")
    return warehouse


def partition_totals(table: ManyFiles, name: str) -> Statement:
    ids = [row[1] for row in table.rows(table.target_partition)]
    sql = f"SELECT count(*), sum(id) FROM {name} WHERE part = {table.target_partition}"
    return returning("One partition", sql, [(len(ids), sum(ids))])


def plan_with_pyiceberg(metadata_file: Path, partition: int) -> list[float]:
    """The CPU seconds of a cold plan, then of the warm ones. The table is already loaded, and no data file is read."""
    table, times = StaticTable.from_metadata(str(metadata_file)), []
    # Otherwise PyIceberg would pay for garbage collections that walk the driver's other imports.
    gc.freeze()
    for _ in range(1 + WARM_RUNS):
        started = time.process_time()
        tasks = list(table.scan(row_filter=f"part = {partition}").plan_files())
        times.append(time.process_time() - started)
        agree("PyIceberg's files", [(len(tasks),)], [(FILES_PER_PARTITION,)])
    # DuckDB reports leaks at exit if its objects stay frozen.
    gc.unfreeze()
    return times


def pyiceberg_cpu_seconds(bench: Bench, table: ManyFiles) -> tuple[float, float]:
    """Cold and warm. Each run has a new process, since PyIceberg caches manifest lists."""
    plan = partial(plan_with_pyiceberg, iceberg_metadata.metadata_file(table.folder), table.target_partition)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        runs = [pool.submit(plan).result() for _ in range(bench.runs)]
    return statistics.median(run[0] for run in runs), statistics.median(each for run in runs for each in run[1:])


def check_with_java_paimon(table: ManyFiles) -> None:
    planned, *rows = oracle_lines("paimon-java", str(table.folder), "read", "part", str(table.target_partition))
    expected = (f"files={FILES_PER_PARTITION}", FILES_PER_PARTITION * ROWS_PER_FILE)
    agree("Java Paimon's files and rows", [(planned, len(rows))], [expected])


def one_partition(bench: Bench) -> None:
    """A query of one partition among 100,000 files, cold and warm, beside PyIceberg's planning of it."""
    table, report = bench.inputs.hundred_thousand_files(), bench.report
    for table_format in bench.formats:
        warehouse, who = warehouse_with(bench, table, table_format), f"{table_format}, {table.files:,} files"
        cold, warm, peak = cold_and_warm(bench, warehouse, partition_totals(table, f"{table_format}.default.t"), who)
        report.within(peak, Figure(peak.work, "the target", TARGET_MEGABYTES, "MB"), at_most=1)
        if table_format == "iceberg":
            for ours, theirs in zip((cold, warm), pyiceberg_cpu_seconds(bench, table), strict=True):
                report.within(ours, report.figure(ours.work, "PyIceberg, planning only", theirs), at_most=1)
        else:
            check_with_java_paimon(table)


def reads(table: ManyFiles, name: str) -> list[Statement]:
    def check_any_ten(_: Server, rows: list[Row]) -> None:
        agree("LIMIT 10", [(row in table.rows(row[0]),) for row in rows], [(True,)] * 10)

    row = table.rows(table.target_partition)[123]
    return [
        partition_totals(table, name),
        returning("One file, by statistics", f"SELECT * FROM {name} WHERE id = {row[1]}", [row]),
        returning("count(*)", f"SELECT count(*) FROM {name}", [(table.files * ROWS_PER_FILE,)]),
        Statement("LIMIT 10", f"SELECT * FROM {name} LIMIT 10", check_any_ten),
        returning("count(*) of $files", f"SELECT count(*) FROM {name}$files", [(table.files,)]),
    ]


def writes(table: ManyFiles, name: str) -> list[Statement]:
    """Each builds on the one before."""
    partition = table.target_partition
    ids = [row[1] for row in table.rows(partition)]
    inserted, deleted = [*ids, -1], ids[456]
    remaining = [each for each in inserted if each != deleted]

    def check_ids(expected: list[int], server: Server, _: list[Row]) -> None:
        found = server.rows(f"SELECT id FROM {name} WHERE part = {partition}")
        agree("the partition's ids", found, [(each,) for each in expected])

    def check_compacted(server: Server, result: list[Row]) -> None:
        check_ids(remaining, server, result)
        totals = server.rows(f"SELECT count(*), sum(record_count) FROM {name}$files")
        agree("the table's files", totals, [(table.files - FILES_PER_PARTITION + 1, table.files * ROWS_PER_FILE)])

    insert = f"INSERT INTO {name} (part, id) VALUES ({partition}, -1)"
    delete = f"DELETE FROM {name} WHERE part = {partition} AND id = {deleted}"
    compact = f"CALL sys.compact(table => '{name}', partitions => 'part={partition}')"
    return [
        Statement("INSERT of a row", insert, partial(check_ids, inserted)),
        Statement("DELETE of a row", delete, partial(check_ids, remaining)),
        Statement("Compaction of a partition", compact, check_compacted),
    ]


def million_files(bench: Bench) -> None:
    """Queries, writes and a compaction of a table of a million files, under --memory-limit 512MiB."""
    table, report, failures = bench.inputs.million_files(), bench.report, []
    limit = Figure("Peak memory", "the limit", (LIMIT_MEBIBYTES << 20) / MEGABYTE, "MB")
    for table_format in bench.formats:
        warehouse, who = warehouse_with(bench, table, table_format), f"{table_format}, {table.files:,} files"
        name = f"{table_format}.default.t"
        for statement in [*reads(table, name), *writes(table, name)]:
            try:
                # Each statement has a new server, so that the peak is its own.
                with bench.boathouse("--memory-limit", f"{LIMIT_MEBIBYTES}MiB", warehouse=warehouse) as server:
                    cost = measure(server, statement)
            except Exception as error:
                # One statement that runs out of memory should not hide the figures of the others.
                error.add_note(f"{statement.name}, {who}")
                failures.append(error)
                continue
            report.figure(statement.name, who, cost.seconds)
            peak = report.figure(f"{statement.name}, peak memory", who, cost.peak_megabytes, "MB")
            report.within(peak, limit, at_most=1)
    if failures:
        raise ExceptionGroup("statements failed", failures)


def equality_deletes(bench: Bench) -> None:
    """A full scan of an Iceberg table after 300 upserts of disjoint keys, each with an equality delete."""
    if "iceberg" not in bench.formats:
        return
    table = bench.inputs.upserts()
    warehouse, who = iceberg_warehouse(bench, table.folder), f"iceberg, {table.commits} commits"
    scan = returning("Scan of upserts", "SELECT count(*), sum(id), sum(amount) FROM t", table.totals())
    cold_and_warm(bench, warehouse, scan, who)

    work, report = "Pairs of data and delete files", bench.report
    with bench.boathouse(warehouse=warehouse) as server:
        ours = report.figure(work, who, server.value("SELECT sum(delete_file_count) FROM t$files"), "pairs")
    tasks = oracle("iceberg-java", "files", str(iceberg_metadata.metadata_file(table.folder)))
    java = report.figure(work, "Java Iceberg", sum(len(task["deletes"]) for task in tasks), "pairs")
    report.within(ours, java, at_most=1)
