"""Statements on tables of thousands of columns, where planning takes most of the time."""

from functools import partial

from .bench import Bench, agree
from .report import Figure

WIDTHS = [1000, 2000, 4000]


def statements(names: list[str]) -> dict[str, str]:
    """Each leaves the rows (1, 10) and (2, 20) in the first and the last column."""

    def merge(source: str, value: str, first: str = "s.c0") -> str:
        values = [first, *(value.format(name) for name in names[1:])]
        updates = ", ".join(f"{name} = {value}" for name, value in zip(names, values, strict=True))
        return (
            f"MERGE INTO t USING {source} s ON t.c0 = s.c0 WHEN MATCHED THEN UPDATE SET {updates}"
            f" WHEN NOT MATCHED THEN INSERT ({', '.join(names)}) VALUES ({', '.join(values)})"
        )

    return {
        "columns": merge("s", "s.{}"),
        "a subquery": merge("s", "s.{}", first="s.c0 + (SELECT min(c0) - 1 FROM docs)"),
        "VARIANT paths": merge("docs", "s.doc['{}']::INT"),
    }


def merge(bench: Bench) -> None:
    """A MERGE of two rows that names every column, at three widths."""
    for table_format in bench.formats:
        figures: dict[str, list[Figure]] = {}
        for width in WIDTHS:
            names = [f"c{number}" for number in range(width)]
            with bench.boathouse() as server:
                server.query(f"SWITCH {table_format}")
                for table in "st":
                    server.query(f"CREATE TABLE {table} ({', '.join(f'{name} INT' for name in names)})")
                server.query(f"INSERT INTO s (c0, {names[-1]}) VALUES (1, 10), (2, 20)")
                document = f"to_variant_object(named_struct('{names[-1]}', {names[-1]}))"
                server.query(f"CREATE TABLE docs AS SELECT c0, {document} AS doc FROM s")
                reset = partial(server.query, "INSERT OVERWRITE t (c0) VALUES (1)")
                for kind, sql in statements(names).items():
                    elapsed = bench.median(partial(server.query, sql), before=reset)
                    agree("the merged rows", server.rows(f"SELECT c0, {names[-1]} FROM t"), [(1, 10), (2, 20)])
                    work, who = f"A wide MERGE of {kind}", f"{table_format}, {width:,} columns"
                    figures.setdefault(kind, []).append(bench.report.figure(work, who, elapsed))
        for narrowest, *_, widest in figures.values():
            # In proportion it would take four times as long, and with the square sixteen.
            bench.report.within(widest, narrowest, at_most=5)
