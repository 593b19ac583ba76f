"""Events into a VARIANT column, and a query over their paths."""

from collections.abc import Iterable
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from . import events
from .bench import Bench, agree, seconds
from .json_queries import UNSHREDDED
from .peers import open_duckdb
from .report import Figure
from .servers import MEGABYTE, Row, Server

INGEST, QUERY, MEMORY = "Ingest of JSON events", "Filter, group and sum on paths", "Peak memory of the ingest"


def path_query(table: str, read: str) -> str:
    """`read` is the engine's way to take the path {0} as the type {1}."""
    source, amount = read.format("source", "INT"), read.format("amount", "DECIMAL(12, 2)")
    kind = read.format("kind", "STRING")
    return f"SELECT {source}, count(*), sum({amount}) FROM {table} WHERE {kind} = 'view' GROUP BY 1"


PATH_QUERY = path_query("events", "variant_get(doc, '$.{0}', '{1}')")


def expected_rows(bench: Bench) -> list[Row]:
    text = f"'{bench.inputs.events_parquet()}'"
    return open_duckdb().execute(path_query(text, "CAST(doc ->> '$.{0}' AS {1})")).fetchall()


def new_table(server: Server, properties: str = "") -> None:
    server.query("DROP TABLE IF EXISTS events")
    server.query(f"CREATE TABLE events (doc VARIANT) {properties}")


def timed_ingest(bench: Bench, server: Server, table: pa.Table, properties: str = "") -> float:
    prepare = partial(new_table, server, properties)
    return bench.median(lambda: server.ingest("events", table.schema, table.to_batches()), prepare)


def json_text(bench: Bench) -> None:
    """JSON text into VARIANT, its peak memory, and a query on three paths."""
    report, table, expected = bench.report, bench.inputs.events(), expected_rows(bench)
    plain = bench.scratch / "plain.parquet"
    write_plain = partial(pq.write_table, table, plain, compression="zstd", compression_level=1, use_dictionary=False)
    pyarrow = report.figure(INGEST, "pyarrow, unparsed", bench.median(write_plain))
    sail_ingest, sail_memory, sail_query = sail_figures(bench, expected)
    duckdb_ingest, *duckdb_queries = duckdb_figures(bench, expected)
    for table_format in bench.formats:
        with bench.boathouse() as server:
            server.query(f"SWITCH {table_format}")
            ingest = report.figure(INGEST, table_format, timed_ingest(bench, server, table))
            memory = report.figure(MEMORY, table_format, server.peak_megabytes(), "MB")
            agree(f"{table_format} events", server.rows(PATH_QUERY), expected)
            query = report.figure(QUERY, table_format, bench.median(partial(server.query, PATH_QUERY)))
            whole = timed_ingest(bench, server, table, UNSHREDDED[table_format])
            agree(f"{table_format} events, unshredded", server.rows(PATH_QUERY), expected)
        # Sail does not shred.
        unshredded = report.figure(INGEST, f"{table_format}, unshredded", whole)
        report.faster(unshredded, sail_ingest, at_least=2.5)
        report.within(unshredded, pyarrow, at_most=1.2)
        report.faster(ingest, sail_ingest)
        report.within(ingest, pyarrow, at_most=1.5)
        report.faster(ingest, duckdb_ingest)
        report.within(memory, Figure(MEMORY, "the budget", 450, "MB"), at_most=1)
        report.within(memory, sail_memory)
        report.faster(query, sail_query, at_least=1.3)
        for duckdb_query in duckdb_queries:
            report.faster(query, duckdb_query)


def sail_figures(bench: Bench, expected: list[Row]) -> tuple[Figure, Figure, Figure]:
    with bench.sail() as sail:

        def create() -> None:
            sail.query("DROP TABLE IF EXISTS events")
            sail.query(f"CREATE TABLE events (doc VARIANT) USING iceberg LOCATION '{bench.new_folder().as_uri()}'")

        insert = f"INSERT INTO events SELECT parse_json(doc) FROM parquet.`{bench.inputs.events_parquet()}`"
        ingest = bench.report.figure(INGEST, "Sail, from a file", bench.median(partial(sail.query, insert), create))
        memory = bench.report.figure(MEMORY, "Sail", sail.peak_megabytes(), "MB")
        agree("Sail's events", sail.rows(PATH_QUERY), expected, tolerance=1e-3)
        return ingest, memory, bench.report.figure(QUERY, "Sail", bench.median(partial(sail.query, PATH_QUERY)))


def duckdb_figures(bench: Bench, expected: list[Row]) -> Iterable[Figure]:
    duckdb, text, shredded = open_duckdb(), bench.inputs.events_parquet(), bench.scratch / "shredded.parquet"
    copy = f"COPY (SELECT doc::JSON::VARIANT AS doc FROM '{text}') TO '{shredded}' (COMPRESSION zstd)"
    yield bench.report.figure(INGEST, "DuckDB, shredding", seconds(partial(duckdb.execute, copy)))
    for who, sql in [
        ("DuckDB, on JSON text", path_query(f"'{text}'", "CAST(doc ->> '$.{0}' AS {1})")),
        ("DuckDB, shredded", path_query(f"'{shredded}'", "CAST(doc.{0} AS {1})")),
    ]:
        agree(who, duckdb.execute(sql).fetchall(), expected)
        yield bench.report.figure(QUERY, who, bench.median(partial(duckdb.execute, sql)))


def with_metadata(values: pa.Table, size_bytes: int) -> pa.Table:
    entries = pa.array([events.metadata(size_bytes)])

    def variants(chunk: pa.Array) -> pa.Array:
        metadata = pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int32()), len(chunk)), entries)
        return pa.StructArray.from_arrays([metadata, chunk], ["metadata", "value"])

    return pa.table({"doc": pa.chunked_array(map(variants, values["doc"].chunks))})


def variant_bytes(bench: Bench) -> None:
    """Variant bytes with dictionary metadata of 1.7 KB and of 64 KB."""
    report, values, expected = bench.report, bench.inputs.event_values(), expected_rows(bench)
    for table_format in bench.formats:
        times, sizes = [], []
        with bench.boathouse() as server:
            server.query(f"SWITCH {table_format}")
            for size_bytes in (64_000, 1_700):
                who = f"{table_format}, {size_bytes / 1000:g} KB"
                elapsed = timed_ingest(bench, server, with_metadata(values, size_bytes))
                agree(who, server.rows(PATH_QUERY), expected)
                size = server.value("SELECT sum(file_size_in_bytes) FROM events$files") / MEGABYTE
                times.append(report.figure("Ingest of Variant bytes", who, elapsed))
                sizes.append(report.figure("File size of Variant bytes", who, size, "MB"))
        report.within(times[0], times[1], at_most=2)
        report.within(sizes[0], sizes[1], at_most=1.2)
