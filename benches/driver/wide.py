"""Statements on tables of thousands of columns, where planning takes most of the time."""

from functools import partial

from .bench import Bench, agree

WIDTHS = [1000, 2000, 4000]


def merge(bench: Bench) -> None:
    """A MERGE of two rows that names every column, at three widths."""
    for table_format in bench.formats:
        figures = []
        for width in WIDTHS:
            names = [f"c{number}" for number in range(width)]
            updates = ", ".join(f"{name} = s.{name}" for name in names)
            inserts = f"({', '.join(names)}) VALUES ({', '.join(f's.{name}' for name in names)})"
            sql = "MERGE INTO t USING s ON t.c0 = s.c0"
            sql += f" WHEN MATCHED THEN UPDATE SET {updates} WHEN NOT MATCHED THEN INSERT {inserts}"
            with bench.boathouse() as server:
                server.query(f"SWITCH {table_format}")
                for table in "st":
                    server.query(f"CREATE TABLE {table} ({', '.join(f'{name} INT' for name in names)})")
                server.query(f"INSERT INTO s (c0, {names[-1]}) VALUES (1, 10), (2, 20)")
                reset = partial(server.query, "INSERT OVERWRITE t (c0) VALUES (1)")
                elapsed = bench.median(partial(server.query, sql), before=reset)
                agree("the merged rows", server.rows(f"SELECT c0, {names[-1]} FROM t"), [(1, 10), (2, 20)])
            figures.append(bench.report.figure("A wide MERGE", f"{table_format}, {width:,} columns", elapsed))
        # In proportion it would take four times as long, and with the square sixteen.
        bench.report.within(figures[-1], figures[0], at_most=5)
