"""A server with workers. That the answers are the same is shown by the `.slt` files, in `cargo test`."""

import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pyarrow.flight
import pyarrow.parquet as pq
import pytest
from adbc_driver_manager import Error

from support.process import wait_until
from support.server import run
from support.users import self_signed

SECRET = {"BOATHOUSE_CLUSTER_SECRET": "the secret of a test cluster"}
ENDLESS_ROWS = "SELECT a.id + b.id + c.id + 5000 AS id, md5(a.note || b.note) AS note FROM source a, source b, source c"


@pytest.fixture
def start_worker(start_server):
    return lambda *flags, env=SECRET, **options: start_server(*flags, env=env, command="worker", **options)


@pytest.fixture
def start_coordinator(start_server):
    def start(workers, *flags, distribute_from="0"):
        urls = ",".join(worker.url for worker in workers)
        return start_server("--workers", urls, "--distribute-from", distribute_from, *flags, env=SECRET)

    return start


def fill_source(db):
    """Two files of 1,000 rows."""
    db.execute("CREATE TABLE source (id BIGINT, note STRING)")
    for start in (0, 1000):
        db.execute(f"INSERT INTO source SELECT value, 'n' || value FROM range({start}, {start + 1000})")


def analyzed(db, sql):
    return dict(db.rows(f"EXPLAIN ANALYZE {sql}"))


def ports_in(report):
    return {int(port) for port in re.findall(r"127\.0\.0\.1:(\d+)", report.get("workers", ""))}


def test_both_workers_scan_and_write_and_the_server_commits_once(start_worker, start_coordinator, catalog):
    workers = [start_worker(), start_worker()]
    db = start_coordinator(workers).connect(catalog)
    fill_source(db)
    db.execute("CREATE TABLE target (id BIGINT, doc VARIANT)")

    report = analyzed(db, "INSERT INTO target SELECT id, parse_json('{\"n\":' || id || '}') FROM source")
    assert ports_in(report) == {worker.port for worker in workers}
    [scan] = [line for line in report["Plan with Metrics"].splitlines() if "DistributedLeafExec" in line]
    assert re.findall(r"output_rows\D*0\D+(1\.00 K)\D+1\D+(1\.00 K)", report["Plan with Metrics"]), scan
    # One process writes one file for a table with no partitions.
    assert db.rows("SELECT record_count FROM target$files") == [(1000,), (1000,)]
    assert db.value("SELECT count(*) FROM target$snapshots") == 1
    assert db.rows("SELECT count(*), sum(doc['n']::BIGINT) FROM target") == [(2000, sum(range(2000)))]

    # Workers shred, and start from the table's layout, which has a path that these rows lack.
    db.execute("INSERT INTO target SELECT id, CAST(named_struct('other', id) AS VARIANT) FROM source")
    schemas = [pq.read_metadata(path).schema for (path,) in db.rows("SELECT file_path FROM target$files")]
    assert ["doc.typed_value.n.typed_value" in [leaf.path for leaf in schema] for schema in schemas] == [True] * 4


def test_a_bucket_has_one_writer(start_worker, start_coordinator, oracles):
    workers = [start_worker(), start_worker()]
    server = start_coordinator(workers)
    db = server.connect("paimon")
    fill_source(db)
    db.execute("CREATE TABLE keyed (k BIGINT, id BIGINT, PRIMARY KEY (k)) TBLPROPERTIES ('bucket' = '16')")

    assert ports_in(analyzed(db, "INSERT INTO keyed SELECT id % 1000, id FROM source")) == {w.port for w in workers}
    assert db.value("SELECT count(*) FROM keyed$files") == 16
    rows = oracles.pypaimon_read(server.warehouse / "paimon", "default.keyed")
    assert sorted((row["k"], row["id"]) for row in rows) == [(k, k + 1000) for k in range(1000)]


def test_small_statements_and_temporary_tables_stay_on_the_server(start_worker, start_coordinator):
    workers = [start_worker()]
    db = start_coordinator(workers, distribute_from="1MiB").connect()
    fill_source(db)
    assert ports_in(analyzed(db, "SELECT sum(id) FROM source")) == set()

    db = start_coordinator(workers).connect()
    assert ports_in(analyzed(db, "SELECT sum(id) FROM source")) == {workers[0].port}
    db.execute("CREATE TEMPORARY TABLE mine AS SELECT * FROM source")
    assert ports_in(analyzed(db, "SELECT sum(id) FROM mine")) == set()
    assert db.value("SELECT count(*) FROM mine") == 2000


@pytest.mark.parametrize(
    "statement",
    [
        f"INSERT INTO target {ENDLESS_ROWS}",
        f"""MERGE INTO target t USING ({ENDLESS_ROWS}) s ON t.id = s.id
            WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT *""",
    ],
    ids=["insert", "merge"],
)
def test_a_killed_worker_fails_the_statement_and_changes_nothing(start_worker, start_coordinator, catalog, statement):
    doomed, survivor = start_worker(), start_worker()
    server = start_coordinator([doomed, survivor])
    db = server.connect(catalog)
    fill_source(db)
    size = "write.target-file-size-bytes" if catalog == "iceberg" else "target-file-size"
    db.execute(f"CREATE TABLE target TBLPROPERTIES ('{size}' = '100000') AS SELECT * FROM source")

    def state():
        return [db.rows(f"SELECT * FROM {table} ORDER BY 1") for table in ("target", "target$snapshots")]

    def file_count():
        return sum("target" in path.parts for path in server.warehouse.rglob("*.parquet"))

    before, files_before = state(), file_count()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(server.connect(catalog).execute, statement)
        try:
            wait_until(lambda: running.done() or file_count() > files_before + 1, "the workers to write")
        finally:
            doomed.kill()
        with pytest.raises(Error, match=f"worker 127.0.0.1:{doomed.port} was lost.*Nothing was written"):
            running.result()
    assert state() == before

    assert ports_in(analyzed(db, "INSERT INTO target SELECT * FROM source")) == {survivor.port}
    survivor.kill()
    assert db.value("SELECT count(DISTINCT id) + count(*) FROM target") == 2000 + 4000


def test_both_sides_need_the_secret(start_worker, start_coordinator, tmp_path):
    stranger, member = start_worker(env={"BOATHOUSE_CLUSTER_SECRET": "another secret altogether"}), start_worker()
    server = start_coordinator([stranger, member])
    db = server.connect()
    fill_source(db)
    assert ports_in(analyzed(db, "SELECT sum(id) FROM source")) == {member.port}
    assert f"{stranger.port}: it has another BOATHOUSE_CLUSTER_SECRET" in server.log()
    assert "task" not in stranger.log()

    with pytest.raises(pyarrow.flight.FlightUnauthenticatedError, match="serves only its cluster"):
        pyarrow.flight.connect(member.url).list_actions()
    for command in (["worker"], ["serve", "--workers", member.url]):
        refused = run(*command, "--listen", "127.0.0.1:0", "--warehouse", tmp_path, check=False)
        assert refused.returncode == 1
        assert "set BOATHOUSE_CLUSTER_SECRET" in refused.stderr


def test_tls_between_server_and_workers(start_worker, start_coordinator, tmp_path):
    certificate, key = self_signed(tmp_path, "basicConstraints=CA:FALSE")
    workers = [start_worker("--tls-cert", certificate, "--tls-key", key, "--tls-ca", certificate) for _ in range(2)]
    db = start_coordinator(workers, "--tls-ca", certificate).connect()
    fill_source(db)

    # A grouping is a shuffle, for which the workers call each other.
    grouped = "SELECT id % 2, count(*) FROM source GROUP BY 1 ORDER BY 1"
    assert ports_in(analyzed(db, grouped)) == {worker.port for worker in workers}
    assert db.rows(grouped) == [(0, 1000), (1, 1000)]
    assert ports_in(analyzed(start_coordinator(workers).connect(), grouped)) == set()


def test_a_worker_with_another_warehouse_is_refused(start_worker, start_coordinator, tmp_path):
    db = start_coordinator([start_worker(warehouse=tmp_path / "elsewhere")]).connect("paimon")
    fill_source(db)
    with pytest.raises(Error, match="Give both the same --warehouse"):
        db.execute("CREATE TABLE target AS SELECT * FROM source")
    assert db.rows("SHOW TABLES LIKE 'target'") == []


def test_workers_reach_s3_with_their_own_keys(start_worker, start_coordinator, s3, tmp_path, catalog):
    keys = {"type": catalog, "warehouse": s3.new_warehouse(), **s3.properties()}
    if catalog == "iceberg":
        keys["uri"] = f"sqlite:{tmp_path}/lake.db"

    def catalogs(name, keys):
        (tmp_path / name).mkdir()
        (tmp_path / name / "lake.toml").write_text("".join(f'"{key}" = "{value}"\n' for key, value in keys.items()))
        return "--catalogs", tmp_path / name

    right, wrong = catalogs("right", keys), catalogs("wrong", {**keys, "s3.secret_key": "not the key"})
    db = start_coordinator([start_worker(*right)], *right).connect("lake")
    db.execute("CREATE DATABASE IF NOT EXISTS default")
    fill_source(db)
    assert ports_in(analyzed(db, "CREATE TABLE target AS SELECT * FROM source"))
    assert db.value("SELECT sum(id) FROM target") == sum(range(2000))

    db = start_coordinator([start_worker(*wrong)], *right).connect("lake")
    with pytest.raises(Error, match="access was denied"):
        db.value("SELECT sum(id) FROM target")


@pytest.mark.parametrize(("worker_count", "grouping"), [(1, ""), (2, ""), (2, "GROUP BY a.v")])
def test_a_worker_stops_a_join_with_its_statement(start_worker, start_coordinator, worker_count, grouping):
    workers = [start_worker() for _ in range(worker_count)]
    db = start_coordinator(workers).connect()
    db.execute("CREATE TABLE t AS SELECT value AS v FROM range(2000000)", "SET statement_timeout = '3s'")
    with pytest.raises(Error, match="statement_timeout"):
        db.rows(f"SELECT count(*) FROM t a, t b WHERE a.v * 3 + b.v < 0 {grouping}")
    assert all("task" in worker.log() for worker in workers)

    def is_idle():
        threads = (stat for worker in workers for stat in Path(f"/proc/{worker.process.pid}/task").glob("*/stat"))
        with suppress(OSError):
            return all(stat.read_text().rpartition(") ")[2][0] != "R" for stat in threads)

    wait_until(is_idle, "the worker to stop", timeout_seconds=30)


def test_workers_run_a_range_join_without_comparing_every_pair(start_worker, start_coordinator):
    db = start_coordinator([start_worker(), start_worker()]).connect()
    db.execute("CREATE TABLE points AS SELECT value * 2 AS t FROM range(200000)")
    db.execute("CREATE TABLE spans AS SELECT value * 3 AS lo, value * 3 + 1 AS hi FROM range(300000)")
    db.execute("SET statement_timeout = '2m'")
    for kind, count in ("", 133333), ("LEFT", 200000), ("FULL", 366667), ("ANTI", 66667):
        query = f"SELECT count(*) FROM points {kind} JOIN spans ON t BETWEEN lo AND hi"
        assert db.rows(query) == [(count,)]
        assert ports_in(analyzed(db, query)), kind


@pytest.mark.parametrize("condition", ["y.k = x.k", "y.k * 2 = x.k + y.k"])
def test_a_join_of_one_large_value(start_worker, start_coordinator, condition):
    workers = [start_worker("--memory-limit", "64MiB") for _ in range(2)]
    db = start_coordinator(workers, "--memory-limit", "64MiB").connect()
    value = "CAST(repeat('x', IF(value = 7, 1000000, 1)) AS BINARY)"
    db.execute(
        f"CREATE TABLE x AS SELECT value AS k, {value} AS p FROM range(300)",
        "CREATE TABLE y AS SELECT value % 300 AS k FROM range(900)",
        f"CREATE TABLE z AS SELECT y.k, p FROM y JOIN x ON {condition}",
    )
    assert db.rows("SELECT count(*), sum(k), sum(length(p)) FROM z") == [(900, 3 * sum(range(300)), 3_000_897)]


@pytest.mark.parametrize("join", ["JOIN", "LEFT JOIN"])
def test_a_second_join_of_a_long_string_that_the_first_repeats(start_worker, start_coordinator, join):
    workers = [start_worker("--memory-limit", "128MiB") for _ in range(2)]
    db = start_coordinator(workers, "--memory-limit", "128MiB").connect()
    db.execute(
        "CREATE TABLE x AS SELECT value AS k, repeat('x', IF(value = 7, 200000, 1)) AS p FROM range(3000)",
        "CREATE TABLE y AS SELECT value AS id, IF(value BETWEEN 20000 AND 20999, 7, 8) AS k FROM range(30000)",
        "CREATE TABLE z AS SELECT value AS k, value + 1 AS next FROM range(10)",
    )
    query = f"SELECT length(p || next) FROM (SELECT y.k, p FROM y JOIN x USING (k)) {join} z USING (k)"
    assert Counter(db.rows(query)) == {(200_001,): 1000, (2,): 29_000}
    assert "SortMergeJoin" not in analyzed(db, query)


@pytest.mark.parametrize(
    "query",
    ["SELECT max(repeat('x', n)) FROM t GROUP BY id", "SELECT count(*) FROM t JOIN u ON repeat('x', t.n) = u.s"],
)
def test_a_worker_refuses_a_huge_value_below_a_shuffle_or_a_broadcast(start_worker, start_coordinator, query):
    # A stage starts on the threads of whoever asks for its rows first, so one run may not show a fault.
    workers = [start_worker("--memory-limit", "64MiB") for _ in range(3)]
    db = start_coordinator(workers, "--memory-limit", "64MiB").connect()
    db.execute(
        "CREATE TABLE t AS SELECT value AS id, 1000000000000 + value AS n FROM range(10)",
        "CREATE TABLE u AS SELECT value::STRING AS s FROM range(100000)",
    )
    for _ in range(3):
        with pytest.raises(Error, match="repeat would make"):
            db.rows(query)
    assert all("task" in worker.log() and worker.process.poll() is None for worker in workers)
