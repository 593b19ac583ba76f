"""Statements that are mostly one long list, as programs generate them."""

from functools import partial

from .bench import Bench, agree
from .servers import MEGABYTE

LIMIT_MEBIBYTES = 512
ITEM_COUNTS = [500_000, 2_000_000]


def statements(count: int) -> dict[str, str]:
    """Each gives the number 2. A row of VALUES counts as three items, and a CTE as 250."""
    items = ",".join(map(str, range(count)))
    rows = ",".join(f"({number},'{number}')" for number in range(count // 3))
    ctes = ",".join(f"c{number} AS (SELECT {number})" for number in range(count // 250))
    return {
        "An IN list": f"SELECT count(*) FROM t WHERE id IN ({items})",
        "An IN list on a VARIANT": f"SELECT count(*) FROM t WHERE doc['a'] IN ({items})",
        "VALUES": f"SELECT count(*) FROM t JOIN (VALUES {rows}) v(id, s) USING (id)",
        "WITH": f"WITH {ctes} SELECT * FROM c2",
    }


def lists(bench: Bench) -> None:
    """IN lists, VALUES and WITH of up to 16 MB, each on a new server under a memory limit."""
    times = []
    for count in ITEM_COUNTS:
        figures = []
        for work, sql in statements(count).items():
            with bench.boathouse("--memory-limit", f"{LIMIT_MEBIBYTES}MiB") as server:
                document = "to_variant_object(named_struct('a', value))"
                server.query(f"CREATE TABLE t AS SELECT value AS id, {document} AS doc FROM range(-2, 2)")
                agree(work, server.rows(sql), [(2,)])
                who = f"{count:,} items"
                figures.append(bench.report.figure(work, who, bench.median(partial(server.query, sql))))
                peak = bench.report.figure(f"{work}, peak memory", who, server.peak_megabytes(), "MB")
                bench.report.below(peak, (LIMIT_MEBIBYTES << 20) / MEGABYTE)
        times.append(figures)
    for shortest, longest in zip(*times, strict=True):
        bench.report.within(longest, shortest, at_most=5)
