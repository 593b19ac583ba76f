"""Paimon tables with a primary key under upserts, with fixed and with dynamic buckets."""

import os
import re
import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from .bench import Bench, agree, seconds
from .inputs import BATCH_ROWS
from .report import Figure
from .servers import MEGABYTE, Row, Server

ROW_COUNT, SMALL_COMMIT_ROWS, NOTE_LENGTH = 5_000_000, 100, 96
BUCKETS = ["fixed", "dynamic"]
COLUMNS = "id BIGINT NOT NULL, amount BIGINT, note STRING"
SCHEMA = pa.schema([("id", pa.int64()), ("amount", pa.int64()), ("note", pa.string())])
SCAN = "SELECT count(*), sum(id), sum(amount), sum(octet_length(note)) FROM accounts"
NARROW_SCAN = "SELECT sum(amount) FROM accounts"
COMPACT = "CALL sys.compact(table => 'accounts', compact_strategy => 'full')"
JAVA_LIBRARIES = ["hadoop-client", "slf4j-api", "commons-logging", "zstd-jni", "snappy-java", "lz4-java"]


class Accounts:
    """Makes seeded rows of about 57 stored bytes, and knows what the table holds once they are written.

    The table starts with the even ids, so an odd one is a new key amid the old ones.
    """

    def __init__(self, count: int) -> None:
        self.count, self.random = count, np.random.default_rng(18)
        # By id, with 0 for an id that has no row.
        self.amounts = np.zeros(2 * count, np.int64)

    def batches(self, ids: np.ndarray) -> Iterator[pa.RecordBatch]:
        for start in range(0, len(ids), BATCH_ROWS):
            part = ids[start : start + BATCH_ROWS]
            self.amounts[part] = self.random.integers(1, 10**9, len(part))
            digits = self.random.bytes(len(part) * NOTE_LENGTH // 2).hex().encode()
            notes = pa.array(np.frombuffer(digits, f"S{NOTE_LENGTH}")).cast(pa.string())
            yield pa.record_batch([part, self.amounts[part], notes], SCHEMA)

    def old_ids(self, count: int) -> np.ndarray:
        return 2 * self.random.choice(self.count, count, replace=False)

    def new_ids(self, count: int) -> np.ndarray:
        return self.random.choice(np.flatnonzero(self.amounts == 0), count, replace=False)

    def totals(self) -> list[Row]:
        ids = np.flatnonzero(self.amounts)
        return [(len(ids), int(ids.sum()), int(self.amounts.sum()), len(ids) * NOTE_LENGTH)]


class Loaded:
    """A warehouse with a fully compacted table, of which each measurement takes a copy."""

    def __init__(self, bench: Bench, buckets: str, row_count: int = ROW_COUNT) -> None:
        self.bench, self.warehouse = bench, bench.new_folder()
        self.accounts = Accounts(bench.inputs.scaled(row_count, at_least=1000))
        # Paimon's default, scaled so that a smaller run has as many buckets.
        dynamic = f"'bucket' = '-1', 'dynamic-bucket.target-row-num' = '{bench.inputs.scaled(2_000_000, 400)}'"
        properties = "'bucket' = '4'" if buckets == "fixed" else dynamic
        with bench.boathouse(warehouse=self.warehouse) as server:
            server.query("SWITCH paimon")
            server.query(f"CREATE TABLE accounts ({COLUMNS}, PRIMARY KEY (id)) TBLPROPERTIES ({properties})")
            server.ingest("accounts", SCHEMA, self.accounts.batches(2 * np.arange(self.accounts.count)))
            server.query(COMPACT)

    @contextmanager
    def copy(self, compacts: bool) -> Iterator[tuple[Server, Accounts]]:
        warehouse = shutil.copytree(self.warehouse, self.bench.new_folder(), dirs_exist_ok=True)
        os.sync()
        with self.bench.boathouse(warehouse=warehouse, compacts=compacts) as server:
            server.query("SWITCH paimon")
            yield server, deepcopy(self.accounts)
        shutil.rmtree(warehouse)


def wait_until_idle(server: Server) -> None:
    """Background compaction starts about a second after a commit."""
    while True:
        before = server.cpu_seconds()
        time.sleep(2)
        if server.cpu_seconds() - before < 0.02:
            return


def time_reads(bench: Bench, server: Server, accounts: Accounts, ids: np.ndarray, who: str) -> dict[str, Figure]:
    """Each kind of read's first run, and the median of the later ones. No key is looked up twice."""
    totals, repeats = accounts.totals(), 1 + 3 * bench.runs
    lookup = "SELECT id, amount, note FROM accounts WHERE id = {}"
    reads: dict[str, list[tuple[str, Row]]] = {
        "A lookup": [(lookup.format(id), (id, accounts.amounts[id])) for id in ids],
        "A full scan": [(SCAN, totals[0])] * repeats,
        "A scan of one column": [(NARROW_SCAN, (totals[0][2],))] * repeats,
    }
    figures = {}
    for read, queries in reads.items():
        times = []
        for sql, expected in queries:
            started = time.perf_counter()
            rows = server.rows(sql)
            times.append(time.perf_counter() - started)
            agree(f"{who}: {sql}", [row[: len(expected)] for row in rows], [expected])
        for work, elapsed in [(f"{read}, first run", times[0]), (read, statistics.median(times[1:]))]:
            figures[work] = bench.report.figure(work, who, elapsed)
    return figures


def reads(bench: Bench) -> None:
    """Lookups and scans of 5 million keys after 100 small upserts, beside the same table compacted."""
    limits = {"A lookup": 3, "A full scan": 1.5}
    for buckets in BUCKETS:
        loaded = Loaded(bench, buckets)
        for compacts in (True, False):
            who = f"{buckets}, {'default' if compacts else 'auto-compact off'}"
            with loaded.copy(compacts) as (server, accounts):
                upserts = [accounts.old_ids(SMALL_COMMIT_ROWS) for _ in range(100)]
                for ids in upserts:
                    server.ingest("accounts", SCHEMA, accounts.batches(ids))
                wait_until_idle(server)
                upserted = accounts.random.choice(np.concatenate(upserts), 5 * bench.runs, replace=False)
                ids = np.concatenate([upserted, accounts.old_ids(5 * bench.runs)])
                as_left = time_reads(bench, server, accounts, ids, who)
                server.query(COMPACT)
                compacted = time_reads(bench, server, accounts, ids, f"{buckets}, compacted")
            for work, figure in as_left.items():
                bench.report.within(figure, compacted[work], limits.get(work))


def merge_three_keys(server: Server, accounts: Accounts) -> float:
    """Updates two keys and inserts one, and returns the seconds."""
    [batch] = accounts.batches(np.concatenate([accounts.old_ids(2), accounts.new_ids(1)]))
    values = ", ".join(str(tuple(row.values())) for row in batch.to_pylist())
    sql = f"""MERGE INTO accounts a USING (VALUES {values}) s(id, amount, note) ON a.id = s.id
        WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"""
    return seconds(partial(server.query, sql))


def merge(bench: Bench) -> None:
    """A MERGE of three keys into 5 million, beside the same into 500,000."""
    for buckets in BUCKETS:
        firsts, repeats = [], []
        for row_count in (ROW_COUNT, ROW_COUNT // 10):
            with Loaded(bench, buckets, row_count).copy(compacts=True) as (server, accounts):
                who = f"{buckets}, {accounts.count:,} rows"
                first, *later = (merge_three_keys(server, accounts) for _ in range(1 + 5 * bench.runs))
                agree(who, server.rows(SCAN), accounts.totals())
            firsts.append(bench.report.figure("A MERGE of three keys, first run", who, first))
            repeats.append(bench.report.figure("A MERGE of three keys", who, statistics.median(later)))
        bench.report.within(firsts[0], firsts[1])
        bench.report.within(repeats[0], repeats[1], at_most=2)


def written_bytes(server: Server) -> int:
    """All that the process has written, which includes files that are gone again, and its replies."""
    [count] = re.findall(r"wchar: (\d+)", Path(f"/proc/{server.process.pid}/io").read_text())
    return int(count)


def stored_bytes(server: Server) -> dict[str, int]:
    folder = server.table_folder("paimon", "accounts")
    patterns = {"data": "bucket-*/*", "index": "index/*", "manifests": "manifest/*", "snapshots": "snapshot/*"}
    return {part: sum(file.stat().st_size for file in folder.glob(pattern)) for part, pattern in patterns.items()}


def bytes_written(bench: Bench) -> None:
    """All the bytes that 2,000 ingests of 100 new keys make the server write, beside their own data files."""
    report, ingest_count = bench.report, bench.inputs.scaled(2000, at_least=10)
    work = f"Written by {ingest_count:,} ingests"
    for buckets in BUCKETS:
        loaded, data = Loaded(bench, buckets), None
        # Without compaction, the new data files are the ingests' own.
        for compacts in (False, True):
            who = f"{buckets}, {'default' if compacts else 'auto-compact off'}"
            with loaded.copy(compacts) as (server, accounts):
                stored, written = stored_bytes(server), written_bytes(server)
                for ids in np.split(accounts.new_ids(ingest_count * SMALL_COMMIT_ROWS), ingest_count):
                    server.ingest("accounts", SCHEMA, accounts.batches(ids))
                wait_until_idle(server)
                total = report.figure(work, who, (written_bytes(server) - written) / MEGABYTE, "MB")
                added = {part: (size - stored[part]) / MEGABYTE for part, size in stored_bytes(server).items()}
                for part, size in added.items():
                    report.figure(f"{work}, {part}", who, size, "MB")
                agree(who, server.rows(SCAN), accounts.totals())
            data = data or Figure(work, "their data files", added["data"], "MB")
            report.within(total, data, at_most=10)


def check_compacted(who: str, server: Server, expected: list[Row]) -> None:
    agree(who, server.rows(SCAN), expected)
    agree(f"{who}'s stored rows", server.rows("SELECT sum(record_count) FROM accounts$files"), [expected[0][:1]])


def java_seconds(loaded: Loaded, batches: list[pa.RecordBatch], expected: list[Row]) -> float:
    """The median over copies of the table. One JVM takes them all, so that it warms up."""
    peers = Path(os.environ["PEERS"])
    [spark] = peers.glob("spark35/lib/python3*/site-packages/pyspark/jars")
    jars = [peers / "jars/paimon.jar", *(jar for name in JAVA_LIBRARIES for jar in spark.glob(f"{name}-*.jar"))]
    with loaded.copy(compacts=False) as (server, _):
        server.query(f"CREATE TABLE upserts ({COLUMNS})")
        server.ingest("upserts", SCHEMA, batches)
        source, target = (server.table_folder("paimon", table) for table in ("upserts", "accounts"))
        copies = [shutil.copytree(target, target.with_name(f"copy_{run}")) for run in range(1, loaded.bench.runs)]
        os.sync()
        program = Path(__file__).with_name("PaimonUpserts.java")
        command = ["java", "-XX:+UseParallelGC", "-cp", os.pathsep.join(map(str, jars)), str(program)]
        done = subprocess.run([*command, source, *copies, target], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"Java Paimon failed:\n{done.stderr[-4000:]}")
        check_compacted("Java Paimon", server, expected)
    return statistics.median(map(float, done.stdout.split()))


def upserts(bench: Bench) -> None:
    """A million upserts into 5 million keys, until fully compacted, beside Java Paimon."""
    for buckets in BUCKETS:
        loaded = Loaded(bench, buckets)
        accounts = deepcopy(loaded.accounts)
        count = accounts.count // 5
        ids = np.concatenate([accounts.old_ids(count - count // 10), accounts.new_ids(count // 10)])
        batches, times = list(accounts.batches(accounts.random.permutation(ids))), []
        for _ in range(bench.runs):
            with loaded.copy(compacts=False) as (server, _):
                ingest = partial(server.ingest, "accounts", SCHEMA, batches)
                times.append(seconds(ingest) + seconds(partial(server.query, COMPACT)))
                check_compacted(buckets, server, accounts.totals())
        figure = partial(bench.report.figure, f"{count:,} upserts, until compacted")
        ours = figure(buckets, statistics.median(times))
        java = figure(f"Java Paimon, {buckets}", java_seconds(loaded, batches, accounts.totals()))
        bench.report.faster(ours, java, at_least=3)
