"""Who may call the REST port, and which files they can make it touch."""

import shutil
import ssl
from pathlib import Path
from urllib.request import urlopen

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import requests

from support.rest import LISTEN, SCHEMA, Rest, commit, identifier, new_view, pyiceberg, set_properties
from support.server import run
from support.users import PASSWORD, self_signed, sign_in, users_file

T = "namespaces/gold/tables/t"


@pytest.fixture
def server(start_server, tmp_path):
    others = {
        "stranger": 'grants = { "paimon.*" = "writer" }',
        "neighbour": 'grants = { "iceberg.default" = "writer" }',
        "guest": 'role = "writer"\ngrants = { "iceberg.gold" = "reader", "iceberg.new" = "none" }',
    }
    server = start_server(*LISTEN, "--users", users_file(tmp_path, **others))
    sign_in(server, "admin").execute(
        "CREATE DATABASE gold",
        "CREATE TABLE gold.t (id BIGINT) TBLPROPERTIES ('format-version' = '2')",
        "CREATE VIEW gold.v AS SELECT 1 AS id",
        "CREATE TABLE secret AS SELECT CAST(42 AS BIGINT) AS id",
    )
    return server


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def every_route(server):
    """The method, path and a good body of each endpoint that the server lists."""
    bodies = {
        "namespaces": {"namespace": ["new"]},
        "namespaces/gold/properties": {"updates": {"a": "b"}},
        "namespaces/gold/tables": {"name": "new", "schema": SCHEMA},
        "namespaces/gold/views": new_view("new"),
        "namespaces/gold/register": {"name": "new", "metadata-location": str(server.iceberg_metadata("secret"))},
        "namespaces/gold/views/v": commit(set_properties({"a": "b"})),
        T: commit(set_properties({"a": "b"})),
        f"{T}/metrics": {},
        "tables/rename": {"source": identifier("gold", "t"), "destination": identifier("default", "t")},
        "views/rename": {"source": identifier("gold", "v"), "destination": identifier("default", "v")},
        "transactions/commit": {"table-changes": [commit() | {"identifier": identifier("gold", "t")}]},
    }
    for endpoint in Rest(server, "admin").call("GET", "/v1/config")["endpoints"]:
        method, pattern = endpoint.split()
        path = pattern.removeprefix("/v1/{prefix}/").format(namespace="gold", table="t", view="v")
        yield method, path, bodies[path] if method == "POST" else None


def test_every_route_needs_a_password_and_a_grant(server):
    routes = list(every_route(server))
    assert len(routes) == 23
    before = files_of(server.warehouse)
    for method, path, body in [("GET", "/v1/config", None), *routes]:
        for headers in ({}, {"Authorization": "Bearer bh_0"}):
            assert Rest(server).send(method, path, body, headers=headers).status_code == 401, (method, path)
        assert Rest(server, "stranger").send(method, path, body).status_code == 403, (method, path)
    for method, path, body in routes:
        is_read = method in ("GET", "HEAD") or path.endswith("/metrics")
        for user in ("reader", "guest"):
            response = Rest(server, user).send(method, path, body)
            assert response.ok if is_read else response.status_code == 403, (user, method, path)
        if (method, path) != ("GET", "namespaces"):
            assert Rest(server, "neighbour").send(method, path, body).status_code == 403, (method, path)
    assert Rest(server, "neighbour").call("GET", "namespaces") == {"namespaces": [["default"]]}
    into_gold = {"source": identifier("default", "secret"), "destination": identifier("gold", "secret")}
    assert Rest(server, "guest").error("POST", "tables/rename", into_gold).startswith("403")
    assert files_of(server.warehouse) == before


def test_a_token_needs_the_password_and_stays_out_of_the_log(server):
    def ask(headers=None, **form):
        return Rest(server).send("POST", "/v1/oauth/tokens", data=form, headers=headers)

    for secret in ({}, {"client_secret": "guess"}):
        refused = ask(grant_type="client_credentials", client_id="reader", **secret)
        assert (refused.status_code, refused.json()["error"]) == (401, "invalid_client")
    token = ask(grant_type="client_credentials", client_id="reader", client_secret=PASSWORD).json()["access_token"]
    bearer = {"Authorization": f"Bearer {token}"}
    renewed = ask(bearer, grant_type="urn:ietf:params:oauth:grant-type:token-exchange", subject_token=token)
    bearer = {"Authorization": f"Bearer {renewed.json()['access_token']}"}
    assert [Rest(server).send(method, T, headers=bearer).status_code for method in ("GET", "DELETE")] == [200, 403]
    assert "REST Drop Table iceberg.gold.t" in server.log()
    assert not any(secret in server.log() for secret in (token, PASSWORD, "guess"))


@pytest.mark.parametrize("user", ["writer", "admin"])
def test_no_location_leaves_the_warehouse(server, tmp_path, user):
    rest, home, outside = Rest(server, user), server.warehouse / "iceberg", tmp_path / "outside"
    outside.mkdir()
    (home / "gold/t/link").symlink_to(outside)
    (home / "gold/link").symlink_to(outside)
    places = [
        outside,
        f"file://{outside}",
        home / "gold/t/../../../../outside",
        home / "gold/t/link/x",
        home / "gold/link",
    ]
    places += [f"{home}2/gold/x", *([home / "default/x"] if user == "writer" else [])]
    for place in map(str, places):
        table = {"name": "new", "schema": SCHEMA}
        staged = [{"action": "add-schema", "schema": SCHEMA}, {"action": "set-current-schema", "schema-id": -1}]
        staged.append({"action": "set-location", "location": place})
        statistics = {"snapshot-id": 1, "file-size-in-bytes": 1, "statistics-path": f"{place}/f"}
        snapshot = {"snapshot-id": 1, "sequence-number": 1, "timestamp-ms": 1, "manifest-list": f"{place}/f"}
        for path, body in [
            ("namespaces/gold/tables", table | {"location": place}),
            ("namespaces/gold/tables", table | {"properties": {"write.metadata.path": place}}),
            ("namespaces/gold/tables/new", commit(*staged, requirements=[{"type": "assert-create"}])),
            (T, commit(set_properties({"write.data.path": place}))),
            (T, commit(set_properties({"write.metadata.path": place}))),
            (T, commit({"action": "set-partition-statistics", "partition-statistics": statistics})),
            (T, commit({"action": "add-snapshot", "snapshot": snapshot})),
            ("namespaces/gold/register", {"name": "new", "metadata-location": f"{place}/f"}),
        ]:
            assert rest.error("POST", path, body).startswith("403"), (place, body)
        assert rest.error("POST", "namespaces/gold/views", new_view("new") | {"location": place}).startswith("406")
    for place in (home, home / "gold", home / "gold/t/inner"):
        assert rest.error("POST", "namespaces/gold/tables", table | {"location": str(place)}).startswith("400")
    assert list(outside.iterdir()) == []


def test_no_refusal_names_a_hidden_table(server):
    sign_in(server, "admin").execute("ALTER TABLE secret RENAME TO gold.hidden")
    table = {"name": "new", "schema": SCHEMA, "location": str(server.warehouse / "iceberg/default/secret")}
    refusal = Rest(server, "neighbour").error("POST", "namespaces/default/tables", table)
    assert refusal.startswith("400") and "gold" not in refusal


def test_a_manifest_cannot_bring_in_another_file(server, tmp_path):
    outside, inside = tmp_path / "private.parquet", server.warehouse / "iceberg/default/loose.parquet"
    for path in (outside, inside):
        pq.write_table(pa.table({"id": [7]}), path)
    for user, path in [("writer", outside), ("admin", outside), ("writer", inside)]:
        with pytest.raises(Exception, match=f"{path.name}' lies outside"):
            pyiceberg(server, user).load_table("gold.t").add_files([str(path)])
    table = pyiceberg(server, "admin").load_table("gold.t")
    table.add_files([str(inside)])

    # What an admin has put there does not stop a writer whose new manifest lists it again.
    table = pyiceberg(server, "writer").load_table("gold.t")
    merging = {"commit.manifest-merge.enabled": "true", "commit.manifest.min-count-to-merge": "1"}
    table.transaction().set_properties(merging).commit_transaction()
    table.append(pa.table({"id": [8]}))
    assert len(table.current_snapshot().manifests(table.io)) == 1
    assert sign_in(server, "reader").rows("SELECT * FROM gold.t ORDER BY id") == [(7,), (8,)]

    [theirs] = Rest(server, "admin").call("GET", "namespaces/default/tables/secret")["metadata"]["snapshots"]
    copy = shutil.copy(theirs["manifest-list"], Path(table.location()) / "list.avro")
    snapshot = {"snapshot-id": 1, "sequence-number": 9, "timestamp-ms": 1, "manifest-list": str(copy)}
    refusal = Rest(server, "writer").error("POST", T, commit({"action": "add-snapshot", "snapshot": snapshot}))
    assert refusal.startswith("403") and "/secret/metadata/" in refusal


def test_a_table_outside_the_warehouse_is_left_alone(server, tmp_path):
    sign_in(server, "admin").execute(f"CREATE TABLE gold.far LOCATION '{tmp_path}/far' AS SELECT 1 AS id")
    rest, path, before = Rest(server, "admin"), "namespaces/gold/tables/far", files_of(tmp_path / "far")
    assert rest.error("GET", path).startswith("403")
    assert rest.error("POST", path, commit(set_properties({"a": "b"}))).startswith("403")
    assert rest.error("DELETE", f"{path}?purgeRequested=true").startswith("403")
    rest.call("DELETE", path)
    assert files_of(tmp_path / "far") == before


def test_web_pages_and_huge_bodies_are_turned_away(start_server):
    rest = Rest(start_server(*LISTEN))
    as_text = {"data": '{"namespace": ["x"]}', "headers": {"Content-Type": "text/plain"}}
    assert rest.send("POST", "namespaces", **as_text).status_code == 415
    assert rest.send("GET", "namespaces", headers={"Host": "pages.example"}).status_code == 403
    assert rest.error("POST", "namespaces", {"namespace": ["x"], "padding": "x" * (16 << 20)}).startswith("413")
    assert rest.call("GET", "namespaces") == {"namespaces": [["default"]]}


def test_beyond_loopback_it_needs_users_and_tls(warehouse, tmp_path):
    serve = ["serve", "--warehouse", warehouse, "--listen", "127.0.0.1:0", "--iceberg-rest-listen", "192.0.2.1:8181"]
    assert "Give --users FILE" in run(*serve, check=False).stderr
    assert "Give --tls-cert" in run(*serve, "--users", users_file(tmp_path), check=False).stderr


def test_tls(start_server, tmp_path):
    certificate, key = self_signed(tmp_path)
    server = start_server(*LISTEN, "--tls-cert", certificate, "--tls-key", key)
    with pytest.raises(requests.ConnectionError):
        requests.get(f"{server.rest_url.replace('https', 'http')}/v1/config", timeout=60)
    with urlopen(f"{server.rest_url}/v1/config", context=ssl.create_default_context(cafile=certificate)) as response:
        assert response.status == 200
    assert "peer=127.0.0.1" in server.log()
