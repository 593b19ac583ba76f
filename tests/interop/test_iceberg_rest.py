"""REST catalogs: Java's own, and a proxy before it that adds tokens, a prefix, pages and faults."""

import http.client
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.rest import RestCatalog

from support.iceberg import create_catalog, register

SECRET = "s3cret&=+"
PREFIX = "tenants/a%7Cb"


class Proxy(ThreadingHTTPServer):
    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), Handler)
        self.upstream = urlsplit(upstream).netloc
        self.uri = f"http://127.0.0.1:{self.server_port}/api"
        self.tokens = {"fixed-token"}
        self.tokens_issued = 0
        self.expires_in = 3600
        self.pages_served = 0
        # Each is called in place of one commit, with a function that passes the commit on.
        self.commit_faults = []
        self.failing_reads = 0
        # The status with which a table of this name is answered.
        self.table_errors = {}
        self.purges = []


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def serve(self):
        answer = self.answer(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        if answer:
            status, reply = answer
            body = json.dumps(reply).encode() if status != 204 else b""
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_POST = do_DELETE = serve

    def answer(self, body):
        proxy, url = self.server, urlsplit(self.path)
        query = parse_qs(url.query, keep_blank_values=True)
        if url.path == "/api/v1/oauth/tokens":
            return self.grant(parse_qs(body.decode()))
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if token not in proxy.tokens:
            return 401, {"error": {"message": f"bad token {token}"}}
        if url.path == "/api/v1/config":
            return 200, {"defaults": {}, "overrides": {"prefix": PREFIX if query == {"warehouse": ["w 1"]} else "none"}}
        if not url.path.startswith(f"/api/v1/{PREFIX}/"):
            return 404, {}

        def forward():
            upstream = http.client.HTTPConnection(proxy.upstream)
            upstream.request(self.command, "/v1" + url.path.removeprefix(f"/api/v1/{PREFIX}"), body)
            response = upstream.getresponse()
            return response.status, json.loads(response.read() or "{}")

        if status := proxy.table_errors.get(url.path.rpartition("/tables/")[2]):
            return status, {}
        if query.get("purgeRequested") == ["true"]:
            proxy.purges.append(url.path.rpartition("/")[2])
        if self.command == "GET" and proxy.failing_reads:
            proxy.failing_reads -= 1
            return 503, {}
        if b'"requirements"' in body and proxy.commit_faults:
            return proxy.commit_faults.pop(0)(forward)
        status, reply = forward()
        for key in {"namespaces", "identifiers"} & reply.keys():
            proxy.pages_served += 1
            start = int(query["pageToken"][0] or 0)
            more = start + 1 < len(reply[key])
            reply = {key: reply[key][start : start + 1], "next-page-token": str(start + 1) if more else None}
        return status, reply

    def grant(self, form):
        expected = {"grant_type": "client_credentials", "client_id": "me", "client_secret": SECRET, "scope": "catalog"}
        if form != {key: [value] for key, value in expected.items()}:
            return 401, {"error": "invalid_client", "error_description": f"{form['client_secret'][0]} is wrong"}
        token = uuid.uuid4().hex
        self.server.tokens.add(token)
        self.server.tokens_issued += 1
        return 200, {"access_token": token, "token_type": "bearer", "expires_in": self.server.expires_in}


@pytest.fixture
def proxy(rest_catalog):
    with Proxy(rest_catalog) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        yield proxy
        proxy.shutdown()


@pytest.fixture
def lake(db, rest_catalog):
    """PyIceberg on the catalog that `db` is now using."""
    create_catalog(db, "lake", uri=rest_catalog)
    return RestCatalog("lake", uri=rest_catalog)


def folder_of(table):
    return Path(table.location().removeprefix("file://"))


def test_a_tables_life(db, lake, oracles):
    with pytest.raises(Exception, match="(?i)divide by zero"):
        db.execute("CREATE TABLE life AS SELECT 1 / 0 AS id")
    assert not lake.table_exists("d.life")
    db.execute(
        "CREATE TABLE life PARTITIONED BY (bucket(2, id)) AS SELECT value AS id, [value] AS l FROM range(6)",
        "CALL sys.create_tag('d.life', 'first')",
        "DELETE FROM life WHERE id = 1",
        "ALTER TABLE life ADD COLUMN x DOUBLE DEFAULT 0.5",
        "ALTER TABLE life SET TBLPROPERTIES ('owner' = 'me')",
        "UPDATE life SET x = 2 WHERE id = 2",
        "CALL sys.compact(table => 'd.life')",
        "CALL sys.expire_snapshots(table => 'd.life', older_than => '9999-01-01')",
        'ALTER TABLE life RENAME TO "a/b +%?é"',
    )
    table = lake.load_table(("d", "a/b +%?é"))
    assert (table.format_version, table.properties["owner"], len(table.snapshots())) == (3, "me", 2)
    rows = oracles.iceberg_read(table.metadata_location)
    assert sorted((row["id"], row["x"]) for row in rows) == [(0, 0.5), (2, 2), (3, 0.5), (4, 0.5), (5, 0.5)]

    db.execute("CREATE TABLE life WITH ('format-version' = '2') AS SELECT CAST(1 AS BIGINT) AS id")
    second = lake.load_table("d.life")
    assert folder_of(second) != folder_of(table)
    db.execute("CREATE OR REPLACE TABLE life (s STRING) PARTITIONED BY (s)")
    second.refresh().append(pa.table({"s": ["theirs"]}))
    db.execute("INSERT INTO life VALUES ('ours')", "DROP TABLE life")
    register(db, "d.again", second.metadata_location)
    assert db.rows("SELECT s FROM again") == [("theirs",)]
    db.execute("CREATE OR REPLACE TABLE again AS SELECT parse_json('[1]') AS v")
    assert db.rows("SELECT v FROM again") == [("[1]",)]

    first = table.snapshot_by_name("first").snapshot_id
    db.execute('ALTER TABLE "a/b +%?é" RENAME TO back', f"CALL sys.set_current_snapshot('d.back', {first})")
    db.execute("CALL sys.delete_tag('d.back', 'first')")
    assert db.value("SELECT count(*) FROM back") == 6
    db.execute("DROP TABLE back PURGE", "DROP TABLE again")
    assert not list(folder_of(table).rglob("*.parquet"))


@pytest.mark.parametrize("purge", ["", "PURGE"])
def test_files_go_only_with_a_tables_last_name(db, proxy, rest_catalog, purge):
    lake = RestCatalog("lake", uri=rest_catalog)
    create_catalog(db, "lake", uri=proxy.uri, warehouse="w 1", token="fixed-token")
    db.execute("CREATE DATABASE IF NOT EXISTS other", "CREATE TABLE original AS SELECT 1 AS id")
    table = lake.load_table("d.original")
    for name in "other.second", "d.third":
        lake.register_table(name, table.metadata_location)
    db.execute("INSERT INTO original VALUES (2)", f"DROP TABLE other.second {purge}")

    proxy.table_errors = {"original": 403}
    with pytest.raises(Exception, match="not dropped.*d.original"):
        db.execute("DROP TABLE third PURGE")
    proxy.table_errors = {}
    # With the warehouse known, even a plain DROP deletes files.
    create_catalog(db, "home", uri=rest_catalog, warehouse=folder_of(table).parents[1])
    db.execute(f"DROP TABLE third {purge}")
    assert db.rows("SELECT id FROM original ORDER BY id") == [(1,), (2,)]
    assert proxy.purges == []

    db.execute("DROP TABLE lake.d.original PURGE", "DROP DATABASE other")
    assert proxy.purges == ["original"]
    assert not list(folder_of(table).rglob("*.parquet"))


def test_maintenance_spares_what_another_name_needs(db, lake):
    db.execute("CREATE TABLE ahead AS SELECT 1 AS id")
    lake.register_table("d.behind", lake.load_table("d.ahead").metadata_location)
    db.execute("INSERT OVERWRITE ahead VALUES (2)", "CALL sys.expire_snapshots(table => 'd.ahead', retain_max => 1)")
    db.execute("CALL sys.remove_orphan_files(table => 'd.behind', older_than => '9999-01-01', force => true)")
    assert db.rows("SELECT ahead.id, behind.id FROM ahead, behind") == [(2, 1)]


def test_a_table_that_cannot_be_loaded_hides_no_other_name(db, lake, proxy):
    create_catalog(db, "proxied", uri=proxy.uri, warehouse="w 1", token="fixed-token")
    db.execute("CREATE TABLE newer AS SELECT 1 AS id", "CREATE TABLE unrelated (id INT)")
    lake.register_table("d.older", lake.load_table("d.newer").metadata_location)
    proxy.table_errors = {"unrelated": 403}
    db.execute("INSERT OVERWRITE newer VALUES (2)", "CALL sys.expire_snapshots(table => 'd.newer', retain_max => 1)")
    proxy.table_errors = {"older": 500}
    with pytest.raises(Exception, match="other names.*d.older"):
        db.execute("CALL sys.remove_orphan_files(table => 'd.newer', older_than => '9999-01-01', force => true)")
    proxy.table_errors = {}
    assert db.rows("SELECT newer.id, older.id FROM newer, older") == [(2, 1)]


def test_duckdbs_shredded_variants_survive_update_and_compaction(db, lake, rest_catalog, oracles):
    db.execute("CREATE TABLE shredded (id INT, v VARIANT)")
    loaded = load(rest_catalog, "shredded")
    folder = Path(loaded["metadata"]["location"].removeprefix("file://"))
    (folder / "data").mkdir(exist_ok=True)
    documents = {1: {"a": 1, "b": "x"}, 2: {"a": 2, "c": [1, 2]}, 3: {"a": "text"}, 4: {"a": "more", "d": {"e": True}}}
    values = [f"({i}, '{json.dumps(document)}'::JSON::VARIANT)" for i, document in documents.items()]
    oracles.duckdb(
        f"ATTACH '' AS lake (TYPE iceberg, ENDPOINT '{rest_catalog}', AUTHORIZATION_TYPE 'none')",
        f"INSERT INTO lake.d.shredded VALUES {values[0]}, {values[1]}",
        f"INSERT INTO lake.d.shredded VALUES {values[2]}, {values[3]}",
    )
    layouts = {str(pq.read_metadata(file).schema).partition("\n")[2] for file in folder.rglob("*.parquet")}
    assert len(layouts) == 2
    assert all("typed_value" in layout for layout in layouts)
    assert {i: json.loads(v) for i, v in db.rows("SELECT id, v FROM shredded")} == documents

    db.execute("UPDATE shredded SET id = id + 10 WHERE id IN (1, 3)", "CALL sys.compact(table => 'd.shredded')")
    loaded = load(rest_catalog, "shredded")
    assert {
        row["id"] % 10: row["v"]["variant"] for row in oracles.iceberg_read(loaded["metadata-location"])
    } == documents


def load(uri, table):
    """PyIceberg cannot load a table with a VARIANT."""
    connection = http.client.HTTPConnection(urlsplit(uri).netloc)
    connection.request("GET", f"/v1/namespaces/d/tables/{table}")
    return json.load(connection.getresponse())


def test_credentials_prefix_and_pages(server, db, proxy):
    create_catalog(db, "lake", uri=proxy.uri, warehouse="w 1", credential=f"me:{SECRET}")
    db.execute("CREATE DATABASE paged", *(f"CREATE TABLE paged.{name} (id INT)" for name in "abc"), "USE paged")
    pages_before = proxy.pages_served
    assert sorted(row[-1] for row in db.rows("SHOW TABLES")) == ["a", "b", "c"]
    assert proxy.pages_served >= pages_before + 3
    assert proxy.tokens_issued == 1

    # A revoked token is replaced when it is refused, and an expiring one before that.
    proxy.tokens.clear()
    proxy.expires_in = 0
    db.execute("INSERT INTO a VALUES (1)")
    assert proxy.tokens_issued > 2
    db.execute("DROP DATABASE paged CASCADE")

    for name, keys in ("a", {"token": "wrong-token"}), ("b", {"credential": "me:wrong-secret"}):
        with pytest.raises(Exception, match=r"401 Unauthorized.*\*\*\*") as refusal:
            create_catalog(db, name, uri=proxy.uri, warehouse="w 1", **keys)
        assert "wrong-" not in str(refusal.value) + server.log()
    assert SECRET not in server.log()


def test_a_commit_without_a_clear_answer_lands_exactly_once(db, proxy):
    create_catalog(db, "lake", uri=proxy.uri, warehouse="w 1", token="fixed-token", **{"request-timeout": "3s"})
    released = threading.Event()

    def fails_after(forward):
        forward()
        return 500, {}

    def fails_before(_):
        return 502, {}

    def hangs_up(forward):
        forward()

    def stalls(forward):
        forward()
        released.wait(60)

    def is_repeated(forward):
        forward()
        return forward()

    def fails_after_and_hides(forward):
        proxy.failing_reads = 1000
        return fails_after(forward)

    proxy.commit_faults = [is_repeated] * 2
    db.execute("CREATE TABLE repeated AS SELECT 0 AS id", "INSERT INTO repeated VALUES (1)")
    assert not proxy.commit_faults
    # A new catalog has nothing cached, so it reads every file.
    create_catalog(db, "afresh", uri=proxy.uri, warehouse="w 1", token="fixed-token")
    assert db.rows("SELECT id FROM repeated ORDER BY id") == [(0,), (1,)]
    db.execute("USE lake.d")

    proxy.commit_faults = [fails_after]
    db.execute("CREATE TABLE doubtful AS SELECT 0 AS id")
    for i, fault in enumerate([fails_after, fails_before, hangs_up, stalls], start=1):
        proxy.commit_faults, proxy.failing_reads = [fault], 1
        assert db.execute(f"INSERT INTO doubtful VALUES ({i})") == 1
        assert not proxy.commit_faults
    released.set()

    proxy.commit_faults = [fails_after_and_hides]
    with pytest.raises(Exception, match="may have committed"):
        db.execute("INSERT INTO doubtful VALUES (5)")
    proxy.failing_reads = 0
    assert db.rows("SELECT id FROM doubtful ORDER BY id") == [(i,) for i in range(6)]


def test_a_write_does_not_land_in_a_table_that_was_replaced_meanwhile(server, db, proxy, rest_catalog):
    create_catalog(db, "lake", uri=proxy.uri, warehouse="w 1", token="fixed-token")
    other = server.connect()
    create_catalog(other, "direct", uri=rest_catalog)
    db.execute("CREATE TABLE raced AS SELECT 1 AS id")

    def after(statement):
        def overtaken(forward):
            other.execute(statement)
            return forward()

        return [overtaken]

    proxy.commit_faults = after("CREATE OR REPLACE TABLE raced AS SELECT 2 AS id")
    with pytest.raises(Exception, match="conflict.*replaced"):
        db.execute("INSERT INTO raced VALUES (3)")
    assert db.rows("SELECT id FROM raced") == [(2,)]

    proxy.commit_faults = after("INSERT INTO raced VALUES (4)")
    db.execute("CREATE OR REPLACE TABLE raced AS SELECT 5 AS id")
    assert db.rows("SELECT id FROM raced") == [(5,)]

    proxy.commit_faults = after("CREATE TABLE unborn AS SELECT 6 AS id")
    with pytest.raises(Exception, match="created meanwhile"):
        db.execute("CREATE OR REPLACE TABLE unborn AS SELECT 7 AS id")
    assert db.rows("SELECT id FROM unborn") == [(6,)]


def test_a_commit_whose_snapshot_has_expired_is_not_made_again(server, db, proxy, rest_catalog):
    create_catalog(db, "lake", uri=proxy.uri, warehouse="w 1", token="fixed-token")
    other = server.connect()
    create_catalog(other, "direct", uri=rest_catalog)
    db.execute("CREATE TABLE gap AS SELECT 0 AS id")

    def lands_and_expires(forward):
        forward()
        other.execute("INSERT INTO gap VALUES (2)", "CALL sys.expire_snapshots('d.gap', '9999-01-01', 1)")
        return 500, {}

    proxy.commit_faults = [lands_and_expires]
    with pytest.raises(Exception, match="may have committed"):
        db.execute("INSERT INTO gap VALUES (1)")
    assert db.rows("SELECT id FROM gap ORDER BY id") == [(0,), (1,), (2,)]


def test_a_nested_namespace(db, lake):
    db.execute('CREATE DATABASE "d.eu"', "CREATE TABLE \"d.eu\".t WITH ('format-version' = '2') AS SELECT 1 AS id")
    assert lake.load_table(("d", "eu", "t")).scan().to_arrow().to_pylist() == [{"id": 1}]
    db.execute('USE "d.eu"')
    assert db.rows("SELECT id FROM t") == [(1,)]
    assert {("d",), ("d.eu",)} <= set(db.rows("SHOW DATABASES"))
    db.execute('DROP DATABASE "d.eu" CASCADE')
    assert lake.list_namespaces("d") == []


def test_a_replace_renumbers_the_columns_whose_type_changed(db, lake):
    metrics = "write.metadata.metrics.column."
    db.execute(
        f"""CREATE TABLE retyped (same SMALLINT, price DECIMAL(5, 2), xs ARRAY<INT>, gone INT)
            TBLPROPERTIES ('{metrics}same' = 'full', '{metrics}gone' = 'full')""",
        "INSERT INTO retyped VALUES (1, 1.25, [1], 1)",
    )
    before = lake.load_table("d.retyped")
    db.execute(
        "CREATE OR REPLACE TABLE retyped (same SMALLINT, price DECIMAL(5, 0), xs ARRAY<STRING>)",
        "INSERT INTO retyped VALUES (2, 7, ['a'])",
    )
    after = lake.load_table("d.retyped")
    ids = [field.field_id for field in after.schema().fields]
    assert ids[0] == before.schema().fields[0].field_id
    assert min(ids[1:]) > before.metadata.last_column_id
    assert [key for key in after.properties if key.startswith(metrics)] == [metrics + "same"]
    with pytest.raises(Exception, match="column 'price' was replaced"):
        db.execute(f"CALL sys.set_current_snapshot('d.retyped', {before.current_snapshot().snapshot_id})")
    assert db.rows("SELECT same, price, xs FROM retyped") == [(2, 7, ["a"])]
