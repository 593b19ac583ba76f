"""Our REST client against what the clouds' catalogs do: settings, signatures, throttling and vended credentials."""

import json
import time
import uuid
from base64 import b64encode
from collections import Counter
from email.utils import formatdate

import pytest

from support.bucket_mocks import GcsMock, S3Mock, serving
from support.iceberg import create_catalog
from support.process import wait_until
from support.rest_gateway import Gateway
from support.sigv4 import signer_of

TABLE = "/v1/{prefix}/namespaces/{namespace}/tables/{table}"
ENDPOINTS = [
    *(
        f"{method} /v1/{{prefix}}/namespaces{rest}"
        for method in ("GET", "POST")
        for rest in ("", "/{namespace}/tables")
    ),
    *(f"{method} {TABLE}" for method in ("GET", "POST", "DELETE")),
]


@pytest.fixture
def gateway(rest_catalog):
    with serving(Gateway(rest_catalog)) as gateway:
        yield gateway


@pytest.fixture
def connect(db, gateway):
    """`connect(keys)` takes the session to a new database behind the gateway, and gives that database's name."""

    def connect(keys=(), db=db):
        name = f"n{uuid.uuid4().hex}"
        create_catalog(db, name, uri=gateway.uri, **dict(keys))
        db.execute(f"CREATE DATABASE {name}", f"USE {name}.{name}")
        return name

    return connect


def failure(status, message, **headers):
    return status, {"error": {"message": message}}, {name.replace("_", "-"): value for name, value in headers.items()}


def test_defaults_give_way_to_the_catalogs_keys_and_those_to_overrides(db, gateway, connect):
    gateway.config = {
        "defaults": {"header.A": "default", "header.B": "default", "rest-page-size": "7", "clients": "4"},
        "overrides": {
            "header.C": "override",
            "prefix": "p",
            "uri": f"{gateway.uri}/moved",
            "namespace-separator": "%2E",
        },
    }
    name = connect({"header.B": "own", "header.C": "own", "prefix": "own"})
    first, last = gateway.requests[0], gateway.requests[-1]
    assert [first.headers[name] for name in "ABC"] == [None, "own", "own"]
    assert [last.headers[name] for name in "ABC"] == ["default", "own", "override"]
    assert any(request.path.startswith("/moved/v1/p/namespaces?pageSize=7") for request in gateway.requests)
    with pytest.raises(Exception, match="does not exist"):
        db.execute(f'DROP DATABASE "{name}.inner"')
    db.execute(f'CREATE DATABASE "{name}.inner"')
    db.rows(f'SHOW TABLES IN "{name}.inner"')
    assert any(f"/namespaces/{name}.inner/" in request.route for request in gateway.requests)


def test_credentials_do_not_follow_a_uri_to_another_host(server, gateway, connect, rest_catalog):
    with serving(Gateway(rest_catalog)) as other:
        gateway.config["overrides"]["uri"] = other.uri
        connect({"token": "fixed-token"})
        assert not other.requests
    assert "another host" in server.log()


def test_what_the_service_lacks_or_demands_is_named(db, gateway, connect):
    gateway.config["endpoints"] = ENDPOINTS
    connect()
    db.execute("CREATE TABLE t AS SELECT 1 AS id")
    with pytest.raises(Exception, match="lacks the endpoint POST /v1/tables/rename"):
        db.execute("ALTER TABLE t RENAME TO u")
    assert not any("/views" in request.route or "/rename" in request.route for request in gateway.requests)
    for key, value in ("scan-planning-mode", "server"), ("gcs.encryption-key", "k"):
        gateway.hand_out = lambda *_, config={key: value}: {"config": config}
        with pytest.raises(Exception, match=f"asks for.*{key}"):
            db.rows("SELECT * FROM t")


def test_passwords_and_headers_are_sent_and_never_shown(server, db, gateway, connect):
    basic = {"rest.auth.type": "basic", "rest.auth.basic.username": "me", "rest.auth.basic.password": "hidden-word"}
    connect({**basic, "header.X-Api-Key": "hidden-api-key"})
    assert gateway.requests[-1].headers["Authorization"] == "Basic " + b64encode(b"me:hidden-word").decode()
    gateway.intercept = lambda request: failure(
        403, f"{request.headers['X-Api-Key']} {request.headers['Authorization']}"
    )
    with pytest.raises(Exception, match=r"403 Forbidden: \*\*\* Basic \*\*\*"):
        db.rows("SHOW TABLES")
    with pytest.raises(Exception, match="'header.A B' is no valid HTTP header") as refusal:
        connect({"header.A B": "hidden-value"})
    assert "hidden" not in str(refusal.value) + server.log()
    with pytest.raises(Exception, match="must be none, basic, oauth2 or sigv4"):
        connect({"rest.auth.type": "google"})


def test_every_request_is_signed(start_server, db, gateway, connect):
    def check(request):
        token = request.headers["X-Amz-Security-Token"]
        if signer_of(request, request.body, "glue", "eu-west-1", {"key-id": "the-secret"}.get) and token == "a-session":
            return None
        return 403, {"message": f"wrong signature for {token}"}, {}

    gateway.intercept = check
    gateway.config["overrides"]["prefix"] = "arn%3Aaws%3A1%2Fb"
    signing = {"rest.signing-name": "glue", "warehouse": "a b+c:d/é"}
    keys = {"rest.access-key-id": "key-id", "rest.secret-access-key": "the-secret", "rest.session-token": "a-session"}
    keys |= {**signing, "rest.auth.type": "sigv4", "rest.signing-region": "eu-west-1"}
    connect({**keys, "token": "fixed-token"})
    db.execute('CREATE TABLE "a b/é" AS SELECT 1 AS id', 'INSERT INTO "a b/é" VALUES (2)')
    assert db.value('SELECT sum(id) FROM "a b/é"') == 3
    db.execute('DROP TABLE "a b/é"')
    assert {request.headers["Original-Authorization"] for request in gateway.requests} == {"Bearer fixed-token"}
    with pytest.raises(Exception, match=r"403 Forbidden: wrong signature for \*\*\*"):
        connect({**keys, "rest.secret-access-key": "another"})

    variables = {"AWS_ACCESS_KEY_ID": "key-id", "AWS_SECRET_ACCESS_KEY": "the-secret", "AWS_SESSION_TOKEN": "a-session"}
    other = start_server(env={**variables, "AWS_REGION": "eu-west-1"}).connect()
    connect({**signing, "rest.sigv4-enabled": "true"}, db=other)
    assert other.rows("SHOW TABLES") == []


def test_retry_after_is_obeyed_and_a_commit_lands_once(db, gateway, connect):
    connect()
    db.execute("CREATE TABLE t (id INT)")

    def on_commits(*answers):
        left = list(answers)
        gateway.requests.clear()
        gateway.intercept = lambda request: left.pop(0)(request) if request.is_commit and left else None

    def lands_and_fails(request):
        request.forward()
        return failure(503, "slow down", Retry_After=0)

    for i, header in enumerate([lambda: 1, lambda: formatdate(time.time() + 2, usegmt=True)]):
        on_commits(lambda _, header=header: failure(429, "slow down", Retry_After=header()))
        db.execute(f"INSERT INTO t VALUES ({i})")
        first, second = (request for request in gateway.requests if request.is_commit)
        assert second.time - first.time >= 0.9
        assert first.body == second.body

    # The refusal of a second try does not show that the first one failed.
    for i, then in enumerate([lambda _: None, lambda _: failure(400, "no")], start=2):
        on_commits(lands_and_fails, then)
        db.execute(f"INSERT INTO t VALUES ({i})")

    on_commits(lambda _: failure(429, "slow down", Retry_After=3600))
    with pytest.raises(Exception, match=r"429 Too Many Requests \(retry after 3600 s\)"):
        db.execute("INSERT INTO t VALUES (9)")

    throttled = [failure(429, "slow down"), *[failure(503, "slow down", Retry_After=0)] * 5]
    gateway.intercept = lambda _: throttled.pop() if throttled else None
    assert db.rows("SELECT id FROM t ORDER BY id") == [(0,), (1,), (2,), (3,)]
    assert not throttled


@pytest.mark.parametrize("status", [400, 401, 403, 404])
def test_a_commit_that_is_refused_after_it_landed_keeps_its_files(db, gateway, connect, status):
    def land_and_refuse(request):
        return request.is_commit and request.forward() and failure(status, "no")

    connect()
    gateway.intercept = land_and_refuse
    db.execute("CREATE TABLE t AS SELECT 1 AS id", "INSERT INTO t VALUES (2)")

    # From the commit on, the table cannot even be looked at.
    gateway.requests.clear()
    gateway.intercept = lambda request: (
        land_and_refuse(request) or (any(it.is_commit for it in gateway.requests) and failure(403, "no"))
    )
    with pytest.raises(Exception, match="may have committed"):
        db.execute("INSERT INTO t VALUES (3)")
    gateway.intercept = lambda _: None
    assert db.rows("SELECT id FROM t ORDER BY id") == [(1,), (2,), (3,)]


def test_keys_that_would_have_no_effect_are_named(connect):
    signed = {"rest.auth.type": "sigv4", "rest.signing-region": "eu-west-1"}
    for keys, message in [
        ({"rest.signing-name": "glue"}, "'rest.signing-name' needs"),
        ({"rest.sigv4-enabled": "false", "rest.signing-region": "eu-west-1"}, "'rest.signing-region' needs"),
        ({"rest.auth.type": "OAuth2"}, "needs a 'token' or a 'credential'"),
        ({**signed, "rest.session-token": "t"}, "'rest.session-token' needs"),
        ({**signed, "rest.access-key-id": "a\tb", "rest.secret-access-key": "s"}, "'rest.access-key-id' must be one"),
    ]:
        with pytest.raises(Exception, match=message):
            connect(keys)


@pytest.mark.parametrize("service", ["refuses", "ignores", "is known to refuse"])
def test_a_service_without_staged_creation(server, db, gateway, connect, service):
    on_commit = []

    def intercept(request):
        if request.command == "DELETE":
            time.sleep(0.5)
        if request.is_commit and on_commit:
            return on_commit.pop()()
        if b'"stage-create":true' not in request.body:
            return None
        request.body = request.body.replace(b'"stage-create":true', b'"stage-create":false')
        answers = {"refuses": "Stage-create is currently not supported", "is known to refuse": "no"}
        return failure(400, answers[service]) if service in answers else None

    def tables():
        return sorted(row[-1] for row in db.rows("SHOW TABLES"))

    gateway.intercept = intercept
    name = connect({"stage-create-supported": "false"} if service == "is known to refuse" else {})
    db.execute("CREATE TABLE empty (id INT)", "CREATE TABLE filled PARTITIONED BY (id) AS SELECT 1 AS id")
    db.execute("CREATE OR REPLACE TABLE filled AS SELECT id + 1 AS id FROM filled")
    assert db.rows("SELECT id FROM filled") == [(2,)]

    with pytest.raises(Exception, match="(?i)divide by zero"):
        db.execute("CREATE TABLE failed AS SELECT 1 / (id - 2) AS id FROM filled")
    on_commit.append(lambda: failure(403, "not yours"))
    with pytest.raises(Exception, match="not yours"):
        db.execute("CREATE TABLE refused AS SELECT 1 AS id")
    assert tables() == ["empty", "filled"]

    # Another writer finds the empty table, and its rows must stay.
    other = server.connect()
    create_catalog(other, "direct", uri=f"http://{gateway.upstream}")
    on_commit.append(lambda: other.execute(f"INSERT INTO {name}.raced VALUES (7)") and None)
    gateway.requests.clear()
    with pytest.raises(Exception, match="already exists"):
        db.execute("CREATE TABLE raced AS SELECT 1 AS id")
    wait_until(lambda: any("snapshots=refs" in request.path for request in gateway.requests[-1:]), "a last look", 20)
    assert db.rows("SELECT id FROM raced") == [(7,)]


class Vendor:
    """Hands out keys to one table's folder in an S3, which checks them."""

    def __init__(self, gateway, s3):
        self.s3, self.lifetime_seconds, self.is_by_prefix = s3, 3600, True
        self.issued, self.refusals, self.uses = {}, [], Counter()
        gateway.warehouse, gateway.hand_out, s3.guard = "s3://b/w", self.hand_out, self.guard

    def hand_out(self, request, location):
        settings = {"s3.endpoint": self.s3.endpoint, "client.region": "eu-west-1"}
        if request.headers["X-Iceberg-Access-Delegation"] != "vended-credentials":
            return {"config": settings}
        key_id, expiry = f"vended-{uuid.uuid4().hex}", time.time() + self.lifetime_seconds
        self.issued[key_id] = (location.removeprefix("s3://b/") + "/", expiry)
        keys = {"s3.access-key-id": key_id, "s3.secret-access-key": f"{key_id}-s", "s3.session-token": f"{key_id}-t"}
        keys["s3.session-token-expires-at-ms"] = str(int(expiry * 1000))
        if not self.is_by_prefix:
            return {"config": settings | keys}
        wrong = {"prefix": "s3", "config": {"s3.access-key-id": "wrong", "s3.secret-access-key": "wrong"}}
        return {"config": settings, "storage-credentials": [{"prefix": location, "config": keys}, wrong]}

    def guard(self, request, keys, body):
        key_id = signer_of(request, body, "s3", "eu-west-1", lambda key_id: f"{key_id}-s")
        folder, expiry = self.issued.get(key_id, ("", 0))
        token = request.headers["X-Amz-Security-Token"]
        if token == f"{key_id}-t" and time.time() < expiry and all(key.startswith(folder) for key in keys):
            self.uses[key_id] += 1
            return None
        self.refusals.append((request.command, request.path))
        return 400, f"<Error>ExpiredToken {token} {request.headers['Authorization']}</Error>".encode(), {}


@pytest.fixture
def vendor(gateway):
    with serving(S3Mock()) as s3:
        yield Vendor(gateway, s3)


@pytest.mark.parametrize("is_by_prefix", [True, False])
def test_each_table_is_reached_with_its_own_vended_keys(start_server, vendor, connect, is_by_prefix):
    vendor.is_by_prefix = is_by_prefix
    server = start_server("--log-level", "debug")
    db = server.connect()
    name = connect(db=db)
    db.execute("CREATE TABLE a AS SELECT value AS id FROM range(3)", "CREATE TABLE b AS SELECT * FROM a")
    db.execute(f"CREATE TABLE c (id INT) LOCATION 's3://b/w/{name}/chosen'", "INSERT INTO c VALUES (5)")
    db.execute("DELETE FROM b WHERE id = 1", "CALL sys.compact('b')", "CALL sys.remove_orphan_files('b')")
    assert db.rows("SELECT id FROM a JOIN b USING (id) UNION SELECT id FROM c ORDER BY id") == [(0,), (2,), (5,)]
    shown = [db.rows(f"{command} a") for command in ("SHOW CREATE TABLE", "EXPLAIN ANALYZE SELECT * FROM")]
    db.execute("DROP TABLE b PURGE", "DROP TABLE c PURGE")
    assert {key.split("/")[2] for key in vendor.s3.objects} == {"a"}
    assert not vendor.refusals

    vendor.lifetime_seconds = -1
    with pytest.raises(Exception, match=r"ExpiredToken \*\*\*") as refusal:
        db.execute("INSERT INTO a VALUES (9)")
    assert "vended-" not in f"{shown}{refusal.value}{server.log()}"


@pytest.mark.parametrize("renewal", ["/credentials", "snapshots=refs", '"stage-create":true'])
def test_keys_are_renewed_while_a_statement_runs(db, gateway, vendor, connect, renewal):
    if renewal == "/credentials":
        gateway.config["endpoints"] = [*ENDPOINTS, f"GET {TABLE}/credentials"]
    connect()
    is_new = "stage" in renewal
    if not is_new:
        db.execute("CREATE TABLE t (id BIGINT)")
    vendor.lifetime_seconds = 1.5
    gateway.requests.clear()

    def outlast_the_keys(*request):
        refusal = vendor.guard(*request)
        time.sleep(vendor.lifetime_seconds)
        vendor.lifetime_seconds, vendor.s3.guard = 3600, vendor.guard
        return refusal

    vendor.s3.guard = outlast_the_keys
    db.execute(f"{'CREATE TABLE t AS' if is_new else 'INSERT INTO t'} SELECT value AS id FROM range(2)")
    assert sum(renewal in request.path + request.body.decode() for request in gateway.requests) == 1 + is_new
    assert not vendor.refusals
    assert db.value("SELECT count(*) FROM t") == 2


def test_a_catalog_with_keys_of_its_own_asks_for_none(db, gateway, vendor, connect):
    vendor.issued["own"] = ("", 4e9)
    keys = {"s3.access-key-id": "own", "s3.secret-access-key": "own-s", "s3.session-token": "own-t"}
    connect({**keys, "s3.endpoint": vendor.s3.endpoint})
    db.execute("CREATE TABLE t AS SELECT 1 AS id")
    assert list(vendor.issued) == list(vendor.uses) == ["own"]

    vendor.uses.clear()
    connect({**keys, "s3.endpoint": vendor.s3.endpoint, "header.X-Iceberg-Access-Delegation": "vended-credentials"})
    db.execute("CREATE TABLE t AS SELECT 1 AS id")
    assert vendor.uses
    assert "own" not in vendor.uses


def test_workers_ask_the_catalog_for_their_own_keys(start_server, gateway, vendor, connect):
    secret = {"BOATHOUSE_CLUSTER_SECRET": "the secret of a test cluster"}
    worker = start_server(env=secret, command="worker")
    server = start_server("--workers", worker.url, "--distribute-from", "0", "--log-level", "debug", env=secret)
    db = server.connect()
    connect(db=db)
    db.execute("CREATE TABLE a AS SELECT value AS id FROM range(100)", "CREATE TABLE b AS SELECT * FROM a")
    assert "workers cannot get vended credentials for a table that is not created yet" in server.log()
    gateway.requests.clear()
    report = dict(db.rows("EXPLAIN ANALYZE INSERT INTO b SELECT * FROM a"))
    assert str(worker.port) in report["workers"]
    assert {request.route[-1] for request in gateway.requests if "snapshots=refs" in request.path} == {"a", "b"}
    assert db.value("SELECT count(*) FROM b") == 200
    assert not vendor.refusals
    assert "vended-" not in json.dumps(report) + worker.log() + server.log()


def test_tokens_for_gcs_and_azure_are_vended(db, gateway, connect, azure):
    with serving(GcsMock()) as gcs:
        host = "lake.dfs.core.windows.net"
        for_azure = {f"adls.sas-token.{host}": azure.sas_token(), f"adls.connection-string.{host}": azure.endpoint}
        for store, keys in (gcs, gcs.properties()), (azure, for_azure):
            gateway.warehouse = f"{store.root}/w"
            gateway.hand_out = lambda _, at, keys=keys: {"storage-credentials": [{"prefix": at, "config": keys}]}
            name = connect()
            db.execute("CREATE TABLE t AS SELECT 1 AS id", "INSERT INTO t VALUES (2)")
            assert db.value("SELECT sum(id) FROM t") == 3
            assert name in str(gcs.objects) + azure.container("GET", "comp=list&")
            db.execute("DROP TABLE t PURGE")
            assert name not in str(gcs.objects) + azure.container("GET", "comp=list&")
