"""How soon a statement stops that is still being planned."""

import time
from collections.abc import Callable

from adbc_driver_manager import AdbcStatusCode, Error

from .bench import Bench
from .servers import Server

WIDTH = 4000
TIMEOUTS_MILLISECONDS = [100, 300, 600, 1000, 1500, 2500]


def items(count: int, item: Callable[[int], str], separator: str = ", ") -> str:
    return separator.join(map(item, range(count)))


def statements() -> dict[str, str]:
    """Each takes DataFusion long to plan, and is within the limits."""
    keys = items(16, lambda n: f"c{n}")
    narrow = f"(SELECT {items(WIDTH // 2, lambda n: f'c{n}')} FROM t)"
    differs = items(WIDTH // 2, lambda n: f"a.c{n} <> b.c{n}", " OR ")
    return {
        "512 window orders": f"SELECT {items(512, lambda n: f'rank() OVER (ORDER BY id + {n})')} FROM range(9)",
        "128 windows of 16 keys": f"SELECT {items(128, lambda n: f'sum(c{n}) OVER (PARTITION BY {keys})')} FROM t",
        "4,000 aggregates": f"SELECT {items(WIDTH, lambda n: f'sum(c{n})')} FROM t",
        "4,000 grouping keys": f"SELECT count(*) FROM t GROUP BY {items(WIDTH, lambda n: f'c{n}')}",
        "EXCEPT ALL of 4,000 columns": "SELECT * FROM t EXCEPT ALL SELECT * FROM t",
        "A join that compares 2,000 columns": f"SELECT count(*) FROM {narrow} a JOIN {narrow} b ON {differs}",
        "300 EXCEPTs": items(300, lambda n: f"SELECT id + {n} FROM range(9)", " EXCEPT "),
        "120 joins by commas": f"SELECT count(*) FROM {items(120, lambda n: f'range(1) r{n}')}",
    }


def seconds_past_timeout(server: Server, sql: str, milliseconds: int) -> float | None:
    """The client is answered at once, so only the process list shows the end. None if the statement ended in time."""
    with server.another_client() as client:
        client.query(f"SET statement_timeout = '{milliseconds}ms'")
        deadline = time.monotonic() + milliseconds / 1000
        try:
            client.query(sql)
        except Error as error:
            if error.status_code != AdbcStatusCode.TIMEOUT:
                raise
        else:
            return None
    while len(server.rows("SHOW PROCESSLIST")) > 1:
        time.sleep(0.005)
    return time.monotonic() - deadline


def in_planning(bench: Bench) -> None:
    """How long very large statements run on after a timeout, at several points of their planning."""
    with bench.boathouse() as server:
        server.query(f"CREATE TABLE t ({items(WIDTH, lambda n: f'c{n} INT')})")
        server.query("INSERT INTO t (c0) VALUES (1), (2)")
        for work, sql in statements().items():
            delays = [seconds_past_timeout(server, sql, timeout) for timeout in TIMEOUTS_MILLISECONDS]
            longest = max((delay for delay in delays if delay is not None), default=0)
            bench.report.below(bench.report.figure(work, "longest time to stop", longest), 1)
