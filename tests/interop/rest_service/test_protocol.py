"""Commits, namespaces and errors, as the REST protocol's specification has them."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from adbc_driver_manager import Error

from support.iceberg import create_catalog, register
from support.rest import LISTEN, SCHEMA, Rest, commit, identifier, new_view, set_properties

TABLES = "namespaces/default/tables"
T = f"{TABLES}/t"


@pytest.fixture
def server(start_server):
    server = start_server(*LISTEN)
    server.connect().execute("CREATE TABLE t AS SELECT 1 AS id", "CREATE TABLE u AS SELECT 2 AS id")
    return server


@pytest.fixture
def rest(server):
    return Rest(server)


def test_the_warehouse_names_a_sql_catalog(rest, db, tmp_path):
    db.execute(f"CREATE CATALOG other PROPERTIES ('type' = 'iceberg', 'warehouse' = '{tmp_path}/other')")
    for query, prefix in [("", "iceberg"), ("?warehouse=other", "other")]:
        assert rest.call("GET", f"/v1/config{query}")["overrides"] == {"prefix": prefix}
    for name in ("paimon", "missing"):
        assert rest.error("GET", f"/v1/config?warehouse={name}").startswith("404 NoSuchWarehouseException")


def test_errors_have_the_types_that_clients_look_for(rest):
    rename = {"source": identifier("default", "t"), "destination": identifier("default", "u")}
    for method, path, body, expected in [
        ("GET", "namespaces/x", None, "404 NoSuchNamespace"),
        ("GET", "namespaces?parent=x", None, "404 NoSuchNamespace"),
        ("GET", "namespaces/x/views", None, "404 NoSuchNamespace"),
        ("POST", "namespaces/x/properties", {}, "404 NoSuchNamespace"),
        ("POST", "namespaces/x/tables", {"name": "t", "schema": SCHEMA}, "404 NoSuchNamespace"),
        ("POST", "namespaces/x/views", new_view("v"), "404 NoSuchNamespace"),
        ("GET", "namespaces/x/tables/t", None, "404 NoSuchTable"),
        ("DELETE", f"{TABLES}/x", None, "404 NoSuchTable"),
        ("GET", "namespaces/default/views/t", None, "404 NoSuchView"),
        ("POST", "tables/rename", rename | {"source": identifier("default", "x")}, "404 NoSuchTable"),
        ("POST", "tables/rename", rename | {"destination": identifier("x", "t")}, "404 NoSuchNamespace"),
        ("POST", "tables/rename", rename, "409 AlreadyExists"),
        ("POST", "namespaces", {"namespace": ["default"]}, "409 AlreadyExists"),
        ("POST", TABLES, {"name": "t", "schema": SCHEMA, "stage-create": True}, "409 AlreadyExists"),
        ("POST", "namespaces/default/views", new_view("t"), "409 AlreadyExists"),
        ("DELETE", "namespaces/default", None, "409 NamespaceNotEmpty"),
        ("POST", "namespaces", {"namespace": ["x"], "properties": {"location": "/x"}}, "406 Unsupported"),
        ("POST", "namespaces", {"namespace": ["a.b"]}, "400 BadRequest"),
        ("POST", TABLES, {"name": "a$b", "schema": SCHEMA}, "400 BadRequest"),
        ("POST", TABLES, {"name": "x"}, "400 BadRequestException: the request lacks 'schema'"),
        ("POST", TABLES, {"name": "x", "schema": SCHEMA, "partition-spec": 1, "write-order": []}, "400 BadRequest"),
        ("POST", "namespaces/default/properties", {"updates": {"a": ""}, "removals": ["a"]}, "422"),
        ("POST", T, [], "400 BadRequest"),
        ("PUT", T, None, "404"),
    ]:
        assert rest.error(method, path, body).startswith(expected), (method, path, body)


def test_namespaces_nest(rest, db):
    for levels in (["a", "b", "c"], ["a", "d"]):
        rest.call("POST", "namespaces", {"namespace": levels})
    assert rest.call("GET", "namespaces")["namespaces"] == [["a"], ["default"]]
    assert rest.call("GET", "namespaces?parent=a")["namespaces"] == [["a", "b"], ["a", "d"]]
    assert rest.call("GET", "namespaces?parent=a%1Fb")["namespaces"] == [["a", "b", "c"]]
    assert rest.error("DELETE", "namespaces/a").startswith("409")
    rest.call("POST", "namespaces/a%1Fd/tables", {"name": "t", "schema": SCHEMA})
    assert db.rows('SELECT * FROM "a.d".t') == []


def test_each_requirement_guards_a_commit(rest):
    table = rest.call("GET", T)["metadata"]
    for kind, key, right, wrong in [
        ("table-uuid", "uuid", table["table-uuid"], "0" * 32),
        ("ref-snapshot-id", "snapshot-id", table["current-snapshot-id"], 5),
        ("ref-snapshot-id", "snapshot-id", table["current-snapshot-id"], None),
        ("last-assigned-field-id", "last-assigned-field-id", 1, 2),
        ("current-schema-id", "current-schema-id", 0, 1),
        ("last-assigned-partition-id", "last-assigned-partition-id", 999, 1000),
        ("default-spec-id", "default-spec-id", 0, 1),
        ("default-sort-order-id", "default-sort-order-id", 0, 1),
    ]:
        requirement = {"type": f"assert-{kind}", "ref": "main"}
        refused = commit(set_properties({"wrong": kind}), requirements=[requirement | {key: wrong}])
        assert rest.error("POST", T, refused).startswith("409 CommitFailedException"), kind
        accepted = commit(set_properties({"right": kind}), requirements=[requirement | {key: right}])
        properties = rest.call("POST", T, accepted)["metadata"]["properties"]
        assert properties["right"] == kind and "wrong" not in properties
    assert rest.error("POST", T, commit(requirements=[{"type": "assert-create"}])).startswith("409 CommitFailed")
    assert rest.error("POST", T, commit(requirements=[{"type": "assert-luck"}])).startswith("400")


def test_an_update_that_would_break_the_table_changes_nothing(rest, db):
    before = rest.call("GET", T)
    [snapshot] = before["metadata"]["snapshots"]
    child = snapshot | {"snapshot-id": 5, "sequence-number": 2, "first-row-id": 1}
    tag = {"action": "set-snapshot-ref", "ref-name": "x", "type": "tag", "snapshot-id": 5}
    partition = {"name": "p", "transform": "identity", "source-id": 9}
    capital = {"id": 2, "name": "ID", "type": "long", "required": False}
    for status, update in [
        (409, {"action": "add-snapshot", "snapshot": snapshot}),
        (409, {"action": "add-snapshot", "snapshot": child | {"sequence-number": 1}}),
        (409, {"action": "add-snapshot", "snapshot": child | {"first-row-id": 0}}),
        (400, {"action": "add-snapshot", "snapshot": child | {"manifest-list": snapshot["manifest-list"] + "x"}}),
        (409, {"action": "remove-snapshots", "snapshot-ids": [snapshot["snapshot-id"]]}),
        (409, tag),
        (400, tag | {"ref-name": "main"}),
        (400, {"action": "set-current-schema", "schema-id": 3}),
        (400, {"action": "set-current-schema", "schema-id": -1}),
        (409, {"action": "remove-schemas", "schema-ids": [0]}),
        (400, tag | {"snapshot-id": snapshot["snapshot-id"], "min-snapshots-to-keep": 2}),
        (400, tag | {"snapshot-id": snapshot["snapshot-id"], "type": "branch", "min-snapshots-to-keep": 0}),
        (400, {"action": "add-spec", "spec": {"fields": [partition | {"source-id": 1, "transform": "bucket[0]"}]}}),
        (400, set_properties({"format-version": "1"})),
        (400, {"action": "remove-partition-specs", "spec-ids": [0]}),
        (400, {"action": "add-schema", "schema": SCHEMA | {"fields": SCHEMA["fields"] * 2}}),
        (400, {"action": "add-schema", "schema": SCHEMA | {"fields": [*SCHEMA["fields"], capital]}}),
        (400, {"action": "set-default-sort-order", "sort-order-id": 3}),
        (400, {"action": "upgrade-format-version", "format-version": 2}),
        (406, {"action": "upgrade-format-version", "format-version": 4}),
        (400, {"action": "assign-uuid", "uuid": "0" * 32}),
        (406, {"action": "set-location", "location": before["metadata"]["location"] + "2"}),
        (406, {"action": "add-encryption-key"}),
        (400, {"action": "paint"}),
    ]:
        assert rest.error("POST", T, commit(set_properties({"a": "b"}), update)).startswith(str(status)), update
    spec = [{"action": "add-spec", "spec": {"fields": [partition]}}, {"action": "set-default-spec", "spec-id": -1}]
    assert "names a column that the current schema lacks" in rest.error("POST", T, commit(*spec))
    partition["source-id"] = 1
    removal = {"action": "remove-partition-specs", "spec-ids": [0]}
    assert "still has files of partition spec 0" in rest.error("POST", T, commit(*spec, removal))
    assert rest.call("GET", T) == before
    assert db.rows("SELECT * FROM t") == [(1,)]


@pytest.mark.parametrize(
    ("old", "new", "is_allowed"),
    [
        ("int", "long", True),
        ("long", "int", False),
        ("int", "string", False),
        ("decimal(9, 2)", "decimal(12, 2)", True),
        ("decimal(9, 2)", "decimal(12, 3)", False),
    ],
)
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_type_changes_only_as_the_stored_rows_allow(rest, db, old, new, is_allowed, is_nested):
    value = f"1::{old.replace('long', 'bigint')}"
    db.execute(f"CREATE TABLE v AS SELECT {f'[{value}]' if is_nested else value} AS c")
    [schema] = rest.call("GET", f"{TABLES}/v")["metadata"]["schemas"]
    [column] = schema["fields"]
    column["type"] = column["type"] | {"element": new} if is_nested else new
    updates = {"action": "add-schema", "schema": schema}, {"action": "set-current-schema", "schema-id": -1}
    if is_allowed:
        rest.call("POST", f"{TABLES}/v", commit(*updates))
        assert db.value("SELECT c FROM v") == ([1] if is_nested else 1)
    else:
        assert "cannot change from" in rest.error("POST", f"{TABLES}/v", commit(*updates))
        rest.call("POST", f"{TABLES}/v", commit(*updates, {"action": "remove-snapshot-ref", "ref-name": "main"}))
        assert db.rows("SELECT c FROM v") == []


def test_a_schema_gets_a_free_id_or_that_of_its_like(rest):
    [first] = rest.call("GET", T)["metadata"]["schemas"]
    wider = first | {"fields": [*first["fields"], {"id": 2, "name": "b", "type": "int", "required": False}]}
    for schema, expected in [(wider, 1), (first | {"schema-id": 7}, 0)]:
        updates = {"action": "add-schema", "schema": schema}, {"action": "set-current-schema", "schema-id": -1}
        table = rest.call("POST", T, commit(*updates))["metadata"]
        assert (table["current-schema-id"], len(table["schemas"]), table["last-column-id"]) == (expected, 2, 2)


def test_several_tables_commit_together_or_not_at_all(rest):
    def changes(value, schema_id):
        requirement = {"type": "assert-current-schema-id", "current-schema-id": schema_id}
        first = commit(set_properties({"a": value})) | {"identifier": identifier("default", "t")}
        second = first | {"identifier": identifier("default", "u"), "requirements": [requirement]}
        return {"table-changes": [first, second]}

    rest.call("POST", "transactions/commit", changes("both", 0))
    assert rest.error("POST", "transactions/commit", changes("neither", 1)).startswith("409")
    assert [rest.call("GET", f"{TABLES}/{name}")["metadata"]["properties"]["a"] for name in "tu"] == ["both"] * 2


def test_racing_commits_all_land(rest):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: rest.call("POST", T, commit(set_properties({f"k{key}": ""}))), range(16)))
    assert {f"k{key}" for key in range(16)} <= rest.call("GET", T)["metadata"]["properties"].keys()


def test_a_table_dropped_without_purge_can_be_registered_again(rest, db):
    file = rest.call("GET", T)["metadata-location"]
    rest.call("DELETE", T)
    assert rest.send("HEAD", T).status_code == 404
    rest.call("POST", "namespaces/default/register", {"name": "again", "metadata-location": file})
    assert db.rows("SELECT * FROM again") == [(1,)]


def test_our_own_client_tells_why_a_table_was_not_registered(server, start_server, tmp_path):
    other = start_server(warehouse=tmp_path / "other").connect()
    create_catalog(other, "far", uri=server.rest_url)
    with pytest.raises(Error, match=r"ALREADY_EXISTS.*default\.t\b"):
        register(other, "d.second", server.iceberg_metadata("t"))


def test_views_are_shared_with_sql(rest, db):
    db.execute("CREATE VIEW ours AS SELECT id FROM t")
    rest.call(
        "POST", "views/rename", {"source": identifier("default", "ours"), "destination": identifier("default", "v")}
    )
    view = rest.call("GET", "namespaces/default/views/v")["metadata"]
    version = new_view("v", "SELECT id FROM u")["view-version"]
    updates = [{"action": "add-view-version", "view-version": version}]
    updates.append({"action": "set-current-view-version", "view-version-id": -1})
    for uuid, rows in [("other", [(1,)]), (view["view-uuid"], [(2,)])]:
        requirement = {"type": "assert-view-uuid", "uuid": uuid}
        rest.send("POST", "namespaces/default/views/v", commit(*updates, requirements=[requirement]))
        assert db.rows("SELECT * FROM v") == rows
    rest.call("DELETE", "namespaces/default/views/v")
    assert rest.call("GET", "namespaces/default/views") == {"identifiers": []}


def test_our_own_client_on_a_served_catalog_in_postgres(server, db, start_server, postgres, tmp_path):
    keys = f"'uri' = '{postgres}', 'warehouse' = '{tmp_path}/lake', 'catalog-name' = 'served'"
    db.execute(f"CREATE CATALOG pg PROPERTIES ('type' = 'iceberg', {keys})")
    rest = Rest(server, catalog="pg")
    rest.call("POST", "namespaces", {"namespace": ["d"], "properties": {"a": "1", "b": "2"}})
    rest.call("POST", "namespaces/d/properties", {"updates": {"a": "3"}, "removals": ["b"]})
    assert rest.call("GET", "namespaces/d")["properties"] == {"a": "3"}

    other = start_server(warehouse=tmp_path / "other").connect()
    other.execute(
        f"CREATE CATALOG far PROPERTIES ('type' = 'iceberg', 'uri' = '{server.rest_url}', 'warehouse' = 'pg')",
        "USE far.d",
        "CREATE TABLE t PARTITIONED BY (id) AS SELECT value AS id, parse_json('[1]') AS doc FROM range(3)",
        "CREATE TABLE u (id BIGINT)",
        "ALTER TABLE t WRITE ORDERED BY id",
        "BEGIN",
        "DELETE FROM t WHERE id = 1",
        "INSERT INTO u VALUES (1)",
        "COMMIT",
        "CREATE VIEW v AS SELECT id FROM t",
        "CREATE OR REPLACE VIEW v AS SELECT id FROM t UNION ALL SELECT id * 10 FROM u",
    )
    assert other.rows("SELECT * FROM v ORDER BY 1") == [(0,), (2,), (10,)]
    assert db.rows("SELECT id FROM pg.d.t ORDER BY 1") == [(0,), (2,)]
