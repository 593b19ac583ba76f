"""Large values that no average foresees: one that a query repeats, and a stretch of them in a table."""

from itertools import product

from .bench import Bench, agree
from .report import Figure
from .servers import MEGABYTE

LIMIT_MEBIBYTES = 512
ROWS = 9000
VALUE_BYTES = 400_000
# How each is made from its size `n`, and a number of 1 that is computed from all of it.
VALUES = {
    "array": ("range(n DIV 8)", "sign(v[id % 1 + 1] + 1)"),
    "string": ("CAST(repeat('x', n) AS STRING)", "sign(length(v || id))"),
    "binary": ("CAST(repeat('x', n) AS BINARY)", "sign(length(v) + id)"),
    "VARIANT": ("CAST(repeat('x', n) AS VARIANT)", "sign(length(to_json(v)) + id)"),
}
SOURCES = {
    "Hash join": "t JOIN two USING (k)",
    "Cross join": "t, two",
    "Filtered cross join": "(SELECT * FROM t, two LIMIT 999999) WHERE id % 10 < 10",
    "Sorted join": "(SELECT * FROM t JOIN two USING (k) ORDER BY -id LIMIT 999999)",
    "Range join": "t JOIN two ON two.k <= id + 1",
    "Explode": "two LATERAL VIEW explode(range({rows})) e AS id",
    "Window": "(SELECT id, first_value(v) OVER (ORDER BY id) AS v FROM many)",
}
STRETCH_TABLE_ROWS = 200_000
STRETCH_ROWS = 4000
STRETCH_QUERIES = {
    "Filter": "SELECT * FROM t WHERE id % 100 < 100",
    "Sort": "SELECT * FROM t ORDER BY length(p), id",
    "Group": "SELECT id, max(p) FROM t GROUP BY id",
    "Join": "SELECT a.id, a.p FROM t a JOIN t b ON a.id = b.id",
    "Group, made values": "SELECT id, max(repeat('x', length(p))) FROM t GROUP BY id",
    "Lambda": "SELECT transform(array(1), e -> repeat('x', length(p))) FROM t",
}


def peaks(bench: Bench) -> None:
    """The peak memory of joins, explodes and windows that repeat a value of 400 KB."""
    rows, limit = bench.inputs.scaled(ROWS), Figure("Peak", "the limit", (LIMIT_MEBIBYTES << 20) / MEGABYTE, "MB")
    for (name, source), (kind, (value, one)) in product(SOURCES.items(), VALUES.items()):
        # No table holds the value, so no estimate foresees it.
        made = f"SELECT id, 1 + id * 0 AS k, {value} AS v FROM (SELECT id, IF(id = 0, {VALUE_BYTES}, 8) AS n FROM"
        named = f"two AS (SELECT k, v FROM ({made} range(2) r (id)))), many AS ({made} t))"
        with bench.boathouse("--memory-limit", f"{LIMIT_MEBIBYTES}MiB") as server:
            server.query(f"CREATE TABLE t AS SELECT id, 1 AS k FROM range({rows}) r (id)")
            sql = f"WITH {named} SELECT sum({one}) FROM {source.format(rows=rows)}"
            agree(sql, server.rows(sql), [(rows if name == "Window" else 2 * rows,)])
            peak = bench.report.figure(f"{name}, {kind}", "Boathouse", server.peak_megabytes(), "MB")
            bench.report.within(peak, limit, at_most=1.5)


def stretches(bench: Bench) -> None:
    """The peak memory of making and querying a table of narrow rows with a stretch of 4,000 rows of 200 KB."""
    limit = Figure("Peak", "the limit", (LIMIT_MEBIBYTES << 20) / MEGABYTE, "MB")
    rows, wide_rows = bench.inputs.scaled(STRETCH_TABLE_ROWS), bench.inputs.scaled(STRETCH_ROWS)
    text = f"repeat(lpad(id::STRING, 10, '0'), IF(id - {rows // 2} BETWEEN 0 AND {wide_rows - 1}, 20000, 4))"
    for name, sql in STRETCH_QUERIES.items():
        with bench.boathouse("--memory-limit", f"{LIMIT_MEBIBYTES}MiB") as server:
            server.query(f"CREATE TABLE t AS SELECT id, {text} AS p FROM range({rows}) r (id)")
            agree(sql, [(server.query(sql).num_rows,)], [(rows,)])
            peak = bench.report.figure(name, "Boathouse", server.peak_megabytes(), "MB")
            bench.report.within(peak, limit, at_most=1.5)
