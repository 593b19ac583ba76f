"""TPC-H's 22 queries, and a MERGE into its largest table."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from statistics import median

import pyarrow as pa
from datafusion import SessionContext
from duckdb import DuckDBPyConnection

from .bench import Bench, agree, seconds
from .inputs import read_batches
from .peers import open_duckdb, spark_seconds
from .report import Figure
from .servers import Row, Server, rows_of

QUERIES, MERGE = "TPC-H, 22 queries", "MERGE of 1% of lineitem"
MERGE_SQL = """
    MERGE INTO {0}lineitem t USING {0}changes s ON t.l_orderkey = s.l_orderkey AND t.l_linenumber = s.l_linenumber
    WHEN MATCHED THEN UPDATE SET l_quantity = s.l_quantity + 1"""
TOTALS = "SELECT count(*), sum(l_quantity) FROM lineitem"


def queries_and_merge(bench: Bench) -> None:
    """The 22 queries beside DataFusion and DuckDB, and a MERGE of 1% of lineitem beside Spark."""
    report, tables, expected = bench.report, bench.inputs.tpch_tables(), expected_rows(bench)
    duckdb, datafusion = duckdb_with_tables(bench), SessionContext()
    for name, file in tables.items():
        datafusion.register_parquet(name, str(file))
    engines: dict[str, Callable[[str], pa.Table]] = {
        "DuckDB": lambda query: duckdb.sql(query).to_arrow_table(),
        "DataFusion": lambda query: datafusion.sql(query).to_arrow_table(),
    }
    merges, spark = [], None
    with ExitStack() as stack:
        servers = {table_format: stack.enter_context(bench.boathouse()) for table_format in bench.formats}
        for table_format, server in servers.items():
            load(bench, server, table_format)
            engines[table_format] = server.query
        figures = totals(bench, engines, expected)

        for table_format, server in servers.items():
            report.within(figures[table_format], figures["DataFusion"], at_most=1.1)
            report.within(figures[table_format], figures["DuckDB"], at_most=1)
            if table_format == "iceberg":
                server.query("ALTER TABLE lineitem SET TBLPROPERTIES ('write.merge.mode' = 'merge-on-read')")
            merged = prepare_merge(server)
            reset = partial(server.roll_back, "lineitem", server.last_snapshot("lineitem"))
            merges.append(report.figure(MERGE, table_format, bench.median(partial(merge, server), reset)))
            agree(f"{table_format} MERGE", server.rows(TOTALS), merged)
            if table_format == "iceberg" and bench.with_spark:
                reset()
                warm_up = "SELECT sum(l_quantity) FROM iceberg.default.lineitem"
                [elapsed] = spark_seconds(server.folder, warm_up, [MERGE_SQL.format("iceberg.default.")])
                agree("Spark's MERGE", server.rows(TOTALS), merged)
                spark = report.figure(MERGE, "Spark, merge-on-read", elapsed)
    if spark:
        # Without deletion vectors, Paimon's append table rewrites its files, so the target is Iceberg's alone.
        for ours in merges:
            report.faster(ours, spark, at_least=5 if ours.who == "iceberg" else None)


def first_runs(bench: Bench) -> None:
    """The 22 queries once each on a server that has just started, beside a new DuckDB."""

    def total(run: Callable[[str], object]) -> float:
        return sum(seconds(partial(run, query)) for query in bench.inputs.tpch_queries())

    def of_duckdb() -> float:
        with duckdb_with_tables(bench) as duckdb:
            return total(lambda query: duckdb.sql(query).to_arrow_table())

    for table_format in bench.formats:
        with bench.boathouse(warehouse=(folder := bench.new_folder())) as server:
            load(bench, server, table_format)
        ours, theirs = [], []
        for _ in range(bench.runs):
            theirs.append(of_duckdb())
            with bench.boathouse(warehouse=folder) as server:
                server.query(f"SWITCH {table_format}")
                ours.append(total(server.query))
        figure = partial(bench.report.figure, f"{QUERIES}, first run")
        bench.report.within(figure(table_format, median(ours)), figure("DuckDB", median(theirs)), at_most=1.4)


def duckdb_with_tables(bench: Bench) -> DuckDBPyConnection:
    duckdb = open_duckdb()
    for name, file in bench.inputs.tpch_tables().items():
        duckdb.execute(f"CREATE VIEW {name} AS FROM '{file}'")
    return duckdb


def expected_rows(bench: Bench) -> list[list[Row]]:
    duckdb = duckdb_with_tables(bench)
    return [duckdb.execute(query).fetchall() for query in bench.inputs.tpch_queries()]


def load(bench: Bench, server: Server, table_format: str) -> None:
    server.query(f"SWITCH {table_format}")
    for name, file in bench.inputs.tpch_tables().items():
        server.ingest(name, *read_batches(file), mode="create")


def totals(bench: Bench, engines: dict[str, Callable[[str], pa.Table]], expected: list[list[Row]]) -> dict[str, Figure]:
    """The sum of each query's median. The engines take turns, so that a slow spell of the machine meets them all."""
    times, results = {who: list[float]() for who in engines}, list[pa.Table]()

    def keep_result(who: str, query: str) -> None:
        results.append(engines[who](query))

    for number, (query, rows) in enumerate(zip(bench.inputs.tpch_queries(), expected, strict=True), 1):
        for who in engines:
            times[who].append(bench.median(partial(keep_result, who, query)))
            agree(f"{who}, query {number}", rows_of(results[-1]), rows, tolerance=1e-3)
            results.clear()
    for who, each in times.items():
        print(f"   {who}, ms by query:", *(f"{elapsed * 1000:.0f}" for elapsed in each))
    return {who: bench.report.figure(QUERIES, who, sum(each)) for who, each in times.items()}


def prepare_merge(server: Server) -> list[Row]:
    """Makes the source, whose rows lie all over the table. Returns the totals that a MERGE must leave."""
    server.query("""
        CREATE TABLE changes AS SELECT l_orderkey, l_linenumber, l_quantity FROM lineitem WHERE l_partkey % 100 = 7""")
    [(count, quantity)] = server.rows(TOTALS)
    return [(count, quantity + server.value("SELECT count(*) FROM changes"))]


def merge(server: Server) -> None:
    server.query(MERGE_SQL.format(""))
