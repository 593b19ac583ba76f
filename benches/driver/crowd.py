"""Many clients at once: what they take of the memory limit, and how soon one is served beside them."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import pyarrow as pa

from .bench import Bench, agree, seconds
from .report import Figure
from .servers import MEGABYTE, Server

CLIENTS = 40
LIMIT_MEBIBYTES = 512
ROWS = 2_000_000
ENDLESS = "SELECT count(*) FROM range(900000) a, range(900000) b WHERE a.value * 3 + b.value < 0"
HEAVY = [
    "SELECT count(*) FROM (SELECT s, count(*) FROM t GROUP BY s)",
    "SELECT count(b.s) FROM t a JOIN t b ON a.s = b.s",
    "SELECT max(n) FROM (SELECT row_number() OVER (ORDER BY s) AS n FROM t)",
    "SELECT count(DISTINCT s) FROM t",
    "SELECT sum(size(list)) FROM (SELECT collect_list(s) AS list FROM t GROUP BY id % 1000)",
]


def heavy_queries(clients: list[Server], rows: int) -> None:
    def ask(number: int) -> None:
        sql = HEAVY[number % len(HEAVY)]
        agree(sql, clients[number].rows(sql), [(rows,)])

    together(ask)


def large_values(clients: list[Server], rows: int) -> None:
    """The input is two rows, so only running the query shows what it needs."""
    sql = f"SELECT min(cardinality(array_distinct(sequence(1, value + {rows})))) FROM range(2)"
    together(lambda number: agree(sql, clients[number].rows(sql), [(rows,)]))


def prepare_writes(server: Server, rows: int) -> pa.Table:
    """Makes the empty table u, and returns the rows that each client is to send."""
    data = server.query(f"SELECT id, s FROM t WHERE id < {rows // 8}").combine_chunks()
    server.query("CREATE OR REPLACE TABLE u (id BIGINT, s STRING)")
    return data


def prepared_inserts(clients: list[Server], rows: int) -> None:
    data = prepare_writes(clients[0], rows)

    def insert(number: int) -> None:
        with clients[number].connection.cursor() as cursor:
            cursor.executemany("INSERT INTO u VALUES (?, ?)", data)

    together(insert)
    agree("prepared INSERTs", clients[0].rows("SELECT count(*) FROM u"), [(CLIENTS * len(data),)])


def ingests(clients: list[Server], rows: int) -> None:
    data = prepare_writes(clients[0], rows)
    together(lambda number: clients[number].ingest("u", data.schema, data.to_batches() * 2))
    agree("ingests", clients[0].rows("SELECT count(*) FROM u"), [(2 * CLIENTS * len(data),)])


def stalled_readers(clients: list[Server], rows: int) -> None:
    """Each reads one batch, and the rest only when all have got theirs."""
    with ExitStack() as stack:
        cursors = [stack.enter_context(client.connection.cursor()) for client in clients]
        together(lambda number: cursors[number].execute(f"SELECT * FROM t WHERE id < {rows // 2}"))
        counts = [(sum(map(len, cursor.fetch_record_batch())),) for cursor in cursors]
        agree("stalled readers", counts, [(rows // 2,)] * CLIENTS)


def together(work: Callable[[int], object]) -> None:
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(work, range(CLIENTS)))


def under_the_limit(bench: Bench) -> None:
    """40 clients at once, each with work that would fill --memory-limit."""
    limit_bytes, rows = bench.inputs.scaled(LIMIT_MEBIBYTES, at_least=256) << 20, bench.inputs.scaled(ROWS)
    limit, warehouse = Figure("Peak memory", "the limit", limit_bytes / MEGABYTE, "MB"), bench.new_folder()
    start = partial(bench.boathouse, "--memory-limit", str(limit_bytes), warehouse=warehouse)
    with start() as server:
        server.query(f"CREATE TABLE t AS SELECT id, repeat(md5(CAST(id AS STRING)), 2) AS s FROM range({rows}) r (id)")
    for work in (heavy_queries, large_values, prepared_inserts, ingests, stalled_readers):
        with start() as server, ExitStack() as stack:
            name = work.__name__.replace("_", " ").capitalize()
            clients = [stack.enter_context(server.another_client()) for _ in range(CLIENTS)]
            bench.report.figure(name, "Boathouse", seconds(partial(work, clients, rows)))
            peak = bench.report.figure(f"{name}, peak memory", "Boathouse", server.peak_megabytes(), "MB")
            bench.report.within(peak, limit, at_most=1.5)


def beside_endless_joins(bench: Bench) -> None:
    """SELECT 1 beside four joins that never end, and how soon KILL QUERY stops them."""
    with bench.boathouse() as server, ExitStack() as stack, ThreadPoolExecutor(4) as pool:

        def joins() -> list[int]:
            return [row[0] for row in server.rows("SHOW PROCESSLIST") if row[-1] == ENDLESS]

        def kill_all() -> None:
            for number in joins():
                server.query(f"KILL QUERY {number}")
            while joins():
                time.sleep(0.001)

        for _ in range(4):
            pool.submit(stack.enter_context(server.another_client()).query, ENDLESS)
        while len(joins()) < 4:
            time.sleep(0.1)
        times = [1000 * seconds(partial(server.query, "SELECT 1")) for _ in range(200)]
        bench.report.figure("Stopping all four", "Boathouse", seconds(kill_all))
        bench.report.figure("SELECT 1, median", "Boathouse", statistics.median(times), "ms")
        slowest = bench.report.figure("SELECT 1, slowest of 200", "Boathouse", max(times), "ms")
        bench.report.within(slowest, Figure("SELECT 1", "the target", 100, "ms"), at_most=1)
