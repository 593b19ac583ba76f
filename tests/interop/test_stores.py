"""The keys of object stores, encryption, and what the `.slt` files do not reach on GCS and Azure."""

import os
import socket
import uuid
from base64 import b64encode

import pyarrow as pa
import pytest

from support.bucket_mocks import GcsMock, S3Mock, serving
from support.iceberg import create_catalog
from support.sigv4 import signer_of

SSE = "x-amz-server-side-encryption"


@pytest.fixture
def mock():
    with serving(S3Mock()) as mock:
        yield mock


@pytest.fixture(params=["gcs", "azure"])
def store(request):
    if request.param == "azure":
        yield request.getfixturevalue("azure")
    else:
        with serving(GcsMock()) as gcs:
            yield gcs


def paimon_in(db, warehouse, keys):
    create_catalog(db, f"c{uuid.uuid4().hex}", type="paimon", warehouse=warehouse, **keys)


def several_parts():
    """Rows whose file is uploaded in two parts."""
    return pa.table({"b": [os.urandom(1 << 20) for _ in range(9)]})


def test_each_engines_spelling_of_s3_keys(db, mock):
    def guard(request, _, body):
        is_signed = signer_of(request, body, "s3", "eu-west-1", {"id": "secret"}.get)
        return None if is_signed and request.headers["X-Amz-Security-Token"] == "token" else (403, b"", {})

    mock.guard = guard
    for names in [
        "s3.endpoint s3.region s3.access-key-id s3.secret-access-key s3.session-token",
        "s3.endpoint client.region client.access-key-id client.secret-access-key client.session-token",
        "s3.endpoint s3.region s3.access-key s3.secret-key s3.session.token",
        "fs.s3a.endpoint fs.s3a.endpoint.region fs.s3a.access.key fs.s3a.secret.key fs.s3a.session.token",
    ]:
        keys = dict(zip(names.split(), [mock.endpoint, "eu-west-1", "id", "secret", "token"], strict=True))
        paimon_in(db, f"s3://b/{uuid.uuid4().hex}", keys)
        assert db.execute("CREATE TABLE t AS SELECT 1 AS id") == 1
    with pytest.raises(Exception, match="access was denied|403"):
        paimon_in(db, "s3://b/w", {**keys, "fs.s3a.session.token": "stale"})


@pytest.mark.parametrize(
    ("keys", "headers"),
    [
        ({"s3.sse.type": "s3"}, ("AES256", None)),
        ({"s3.sse.type": "dsse-kms"}, ("aws:kms:dsse", None)),
        ({"fs.s3a.encryption.algorithm": "SSE-KMS", "fs.s3a.encryption.key": "my-key"}, ("aws:kms", "my-key")),
    ],
)
def test_every_object_is_written_encrypted(db, mock, keys, headers):
    seen = []

    def guard(request, *_):
        if "uploads" in request.path or (request.command == "PUT" and "partNumber" not in request.path):
            seen.append((request.command, request.headers[SSE], request.headers[f"{SSE}-aws-kms-key-id"]))

    mock.guard = guard
    paimon_in(db, "s3://b/w", mock.properties() | keys)
    db.ingest("t", several_parts(), "create")
    assert set(seen) == {("PUT", *headers), ("POST", *headers)}


def test_a_customers_key_is_needed_to_read(db, s3, tmp_path):
    keys = {
        "uri": f"sqlite:{tmp_path}/lake.db",
        "catalog-name": "c",
        "warehouse": s3.new_warehouse(),
        **s3.properties(),
    }
    encrypted = {"s3.sse.type": "custom", "s3.sse.key": b64encode(os.urandom(32)).decode(), **keys}
    create_catalog(db, "writer", **encrypted)
    db.execute("CREATE TABLE t AS SELECT 1 AS id")
    create_catalog(db, "reader", **encrypted)
    assert db.rows("SELECT id FROM t") == [(1,)]
    create_catalog(db, "keyless", **keys)
    with pytest.raises(Exception, match="cannot read s3://"):
        db.rows("SELECT id FROM t")


def test_keys_that_cannot_be_honoured_are_named(db, mock):
    s3, azure = mock.properties(), "abfss://files@lake.dfs.core.windows.net/w"
    for warehouse, keys, message in [
        ("s3://b/w", {**s3, "s3.sse.key": "hidden"}, "s3.sse.key needs the s3.sse.type"),
        ("s3://b/w", {**s3, "s3.sse.type": "custom"}, "needs an s3.sse.key"),
        ("s3://b/w", {**s3, "s3.access-key-id": "hidden"}, "another spelling of 's3.access-key-id'"),
        ("s3://b/w", {**s3, "s3.acl": "hidden"}, "unknown catalog key 's3.acl'"),
        ("s3://b/w", {**s3, "header.A": "hidden"}, "'header.A' is only for a REST catalog"),
        ("gs://b/w", {"gcs.service.host": mock.endpoint, "gcs.auth.type": "hidden"}, "gcs.auth.type must be"),
        (azure, {"adls.endpoint": mock.endpoint, "adls.account-key": "hidden!"}, "adls.account-key is not Base64"),
        ("s3://b/w", {**s3, "s3.sse.type": "custom", "s3.sse.key": "hidden!"}, "must be 32 bytes in Base64"),
        ("s3://b/w", {**s3, "s3.sse.type": "custom", "s3.sse.key": "hiddenAA"}, "must be 32 bytes in Base64"),
        (azure, {"adls.endpoint": mock.endpoint, "adls.sas-token": "hidden"}, "must be the whole token"),
        (azure, {"adls.endpoint": f"{mock.endpoint}?sig=hidden", "adls.token": "t"}, "no user name, password or query"),
        ("gs://b/w", {"gcs.service.host": mock.endpoint, "gcs.no-auth": "true", "gcs.oauth2.token": "t"}, "contradict"),
    ]:
        with pytest.raises(Exception, match=message) as refusal:
            paimon_in(db, warehouse, keys)
        assert "hidden" not in str(refusal.value)
    assert not mock.keys_put


def test_a_failed_connection_names_its_cause(db, mock):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(Exception, match="Connection refused"):
            paimon_in(
                db, "s3://b/w", {**mock.properties(), "s3.endpoint": f"http://127.0.0.1:{closed.getsockname()[1]}"}
            )


def test_large_files_odd_names_and_files_in_sql(start_server, store):
    folder = f"{store.root}/{uuid.uuid4().hex}"
    server = start_server("--allow-files", folder)
    db = server.connect()
    create_catalog(db, "lake", type="paimon", warehouse=f"{folder}/w", **store.properties())
    rows = several_parts()
    db.ingest("large", rows, "create")
    db.execute("CREATE TABLE odd PARTITIONED BY (p) AS SELECT 1 AS id, 'a/b %2F+&é?#' AS p")
    db.execute(f"COPY odd TO '{folder}/out.csv'", "CREATE DATABASE empty")
    server.restart()
    db = server.connect()
    db.execute("USE lake.d")
    assert sorted(db.arrow("SELECT b FROM large")["b"].to_pylist()) == sorted(rows["b"].to_pylist())
    assert db.rows("CALL sys.remove_orphan_files(table => 'd.odd', older_than => '9999-01-01', force => true)") == []
    assert db.rows("SELECT * FROM odd") == db.rows(f"SELECT * FROM read_csv('{folder}/*.csv')") == [(1, "a/b %2F+&é?#")]
    assert db.rows("SHOW DATABASES") == [("d",), ("empty",)]
    db.execute("DROP DATABASE empty", "DROP DATABASE d CASCADE")
    assert db.rows("SHOW DATABASES IN lake") == []


def test_hadoops_spelling_of_azure(db, azure):
    host, folder = "lake.blob.core.windows.net", uuid.uuid4().hex
    keys = {"adls.endpoint": azure.endpoint, f"fs.azure.account.key.{host}": azure.key}
    paimon_in(db, f"wasb://files@{host}/{folder}", keys)
    db.execute("CREATE TABLE t AS SELECT 1 AS id")
    paimon_in(db, f"{azure.root}/{folder}", azure.properties())
    assert db.rows("SELECT id FROM t") == [(1,)]

    expired = azure.sas_token(expires_at=1e9)
    with pytest.raises(Exception, match="403|access was denied") as refusal:
        paimon_in(db, f"{azure.root}/{folder}", {"adls.endpoint": azure.endpoint, "adls.sas-token": expired})
    assert expired.partition("sig=")[2][:8] not in str(refusal.value)
