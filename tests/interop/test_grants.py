"""Grants on single databases hold on every way to a table."""

from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from adbc_driver_manager import AdbcStatusCode, Error
from pyarrow import flight

from support.server import Server
from support.users import PASSWORD, sign_in, users_file

ROWS = pa.table({"id": [1]})


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """`analyst` writes in `work`, reads `gold`, and has nothing in `raw`. `most` is a writer, except in `raw`."""
    grants = ", ".join(f'"{it}.work" = "writer", "{it}.GOLD" = "reader"' for it in ("iceberg", "paimon"))
    most = 'role = "writer"\ngrants = { "iceberg.raw" = "none", "paimon.*" = "none" }'
    users = users_file(tmp_path_factory.mktemp("users"), analyst=f"grants = {{ {grants} }}", most=most)
    files = tmp_path_factory.mktemp("files")
    (files / "in.csv").write_text("id\n5\n")
    server = Server(tmp_path_factory.mktemp("warehouse"), "--users", users, "--allow-files", files)
    server.files = files
    try:
        admin = sign_in(server, "admin")
        for catalog in ("iceberg", "paimon"):
            for database in (f"{catalog}.{name}" for name in ("raw", "gold", "work")):
                admin.execute(f"CREATE DATABASE {database}", f"CREATE TABLE {database}.t AS SELECT 1 AS id")
        admin.execute("CREATE VIEW gold.through AS SELECT * FROM raw.t", "CREATE VIEW raw.v AS SELECT 1 AS id")
        yield server
    finally:
        server.close()


@pytest.fixture
def analyst(server, catalog):
    return sign_in(server, "analyst", catalog=catalog)


def assert_denied(db, *statements):
    for sql in statements:
        for run in (db.execute, db.rows):
            with pytest.raises(Error) as refusal:
                run(sql)
            assert refusal.value.status_code == AdbcStatusCode.UNAUTHORIZED, (sql, refusal.value)


def test_nothing_reads_a_database_without_a_grant(analyst):
    for name in ("raw.t", "RAW.T", "raw.missing", "missing.t"):
        assert_denied(
            analyst,
            f"SELECT * FROM {name}",
            f"SELECT * FROM gold.t WHERE id IN (SELECT id FROM {name})",
            f"SELECT * FROM {name} VERSION AS OF 1",
            f"SELECT * FROM {name}$files",
            f"SELECT * FROM {name}.branch_main",
            f"EXPLAIN SELECT * FROM {name}",
            f"DESCRIBE {name}",
            f"SHOW CREATE TABLE {name}",
            f"SHOW TBLPROPERTIES {name}",
            f"INSERT INTO work.t SELECT * FROM {name}",
            f"CREATE TABLE work.u LIKE {name}",
            f"CREATE TEMPORARY TABLE u AS SELECT * FROM {name}",
            f"MERGE INTO work.t USING {name} AS s ON t.id = s.id WHEN MATCHED THEN DELETE",
        )
    assert_denied(analyst, "SHOW TABLES IN raw", "SHOW VIEWS IN raw", "USE raw")
    assert analyst.rows("SELECT * FROM gold.t") == [(1,)]


def test_a_view_reads_with_the_grants_of_whoever_queries_it(server):
    for user in ("analyst", "most"):
        assert_denied(sign_in(server, user), "SELECT * FROM gold.through", "SELECT * FROM raw.v", "DROP VIEW raw.v")
    assert sign_in(server, "reader").rows("SELECT * FROM gold.through") == [(1,)]
    assert_denied(sign_in(server, "analyst"), "CREATE VIEW work.v AS SELECT * FROM raw.t", "DROP VIEW gold.through")


def test_nothing_changes_a_database_with_a_grant_to_read(server, analyst, catalog):
    assert_denied(
        analyst,
        "INSERT INTO gold.t VALUES (2)",
        "INSERT OVERWRITE gold.t VALUES (2)",
        "UPDATE gold.t SET id = 2",
        "EXPLAIN ANALYZE DELETE FROM gold.t",
        "MERGE INTO gold.t USING work.t AS s ON t.id = s.id WHEN MATCHED THEN DELETE",
        "TRUNCATE TABLE gold.t",
        f"COPY INTO gold.t FROM '{server.files}/in.csv'",
        f"COPY gold.t TO '{server.files}/out.csv'",
        "CREATE TABLE gold.u (id INT)",
        "CREATE OR REPLACE TABLE gold.t AS SELECT 2 AS id",
        "CREATE VIEW gold.u AS SELECT 1 AS id",
        "ALTER TABLE gold.t ADD COLUMN x INT",
        "ALTER TABLE gold.t RENAME TO work.u",
        "ALTER TABLE work.t RENAME TO gold.u",
        "ALTER TABLE gold.t CREATE TAG x",
        "INSERT INTO gold.t.branch_main VALUES (2)",
        "CALL system.fast_forward('gold.t', 'main', 'x')",
        "CALL sys.relocate(table => 'work.t')",
        "DROP TABLE gold.t",
        "DROP DATABASE gold CASCADE",
        "CREATE DATABASE other",
        "CALL sys.compact(table => 'gold.t')",
        "CALL sys.expire_snapshots(table => 'gold.t', retain_last => 1)",
        "CALL sys.remove_orphan_files(table => 'gold.t')",
        "CALL sys.create_tag(table => 'gold.t', tag => 'x')",
    )
    for table, mode in [("t", "append"), ("t", "replace"), ("u", "create")]:
        with pytest.raises(Error, match="needs the role writer"):
            analyst.ingest(table, ROWS, mode=mode, db_schema_name="gold")
    with flight.connect(server.url) as client, pytest.raises(flight.FlightUnauthorizedError):
        options = flight.FlightCallOptions(headers=[client.authenticate_basic_token("analyst", PASSWORD)])
        writer, _ = client.do_put(flight.FlightDescriptor.for_path(catalog, "gold", "t"), ROWS.schema, options)
        with writer:
            writer.write_table(ROWS)
    assert analyst.rows("SELECT * FROM gold.t") == [(1,)]


def test_a_grant_to_write_allows_it_all_in_its_database(analyst):
    analyst.execute("USE work", "CREATE TABLE u AS SELECT * FROM gold.t")
    analyst.ingest("u", ROWS)
    analyst.execute("UPDATE u SET id = 2", "CALL sys.compact(table => 'work.u')", "ALTER TABLE u RENAME TO w")
    assert analyst.rows("SELECT * FROM w") == [(2,), (2,)]
    analyst.execute("DROP TABLE w")


def test_a_statement_is_checked_before_it_joins_the_group_of_another_user(server, catalog):
    writer, analyst = sign_in(server, "writer", catalog=catalog), sign_in(server, "analyst", catalog=catalog)
    writer.execute("CREATE TABLE gold.busy (id INT)")
    with ThreadPoolExecutor(1) as pool:
        inserts = pool.submit(writer.execute, *["INSERT INTO gold.busy VALUES (1)"] * 20)
        while not inserts.done():
            assert_denied(analyst, "INSERT INTO gold.busy VALUES (2)")
    assert writer.rows("SELECT count(*), max(id) FROM gold.busy") == [(20, 1)]


def test_a_misspelt_catalog_is_pointed_out(server, start_server, tmp_path):
    users = users_file(tmp_path, typo='grants = { "icebreg.raw" = "none" }')
    assert "icebreg" in start_server("--users", users).log()
    assert "a grant names a catalog" not in server.log()


def test_listings_leave_out_what_cannot_be_read(server, analyst):
    assert [name for name, *_ in analyst.rows("SHOW DATABASES")] == ["gold", "work"]
    for table in ("tables", "columns", "views"):
        seen = analyst.rows(f"SELECT DISTINCT table_schema FROM information_schema.{table}")
        assert {name for (name,) in seen} <= {"gold", "work", "information_schema"}, table
    assert ("raw",) not in analyst.rows("SELECT schema_name FROM information_schema.schemata")

    most = sign_in(server, "most")
    catalogs = most.connection.adbc_get_objects().read_all().to_pylist()
    listed = {it["catalog_name"]: [db["db_schema_name"] for db in it["catalog_db_schemas"]] for it in catalogs}
    assert listed == {"iceberg": ["default", "gold", "work"]}
    assert [name for name, *_ in most.rows("SHOW CATALOGS")] == ["iceberg"]
    with pytest.raises(Error, match="No table found"):
        most.connection.adbc_get_table_schema("t", db_schema_filter="raw")
    with flight.connect(server.url) as client:
        options = flight.FlightCallOptions(headers=[client.authenticate_basic_token("most", PASSWORD)])
        with pytest.raises(flight.FlightUnauthorizedError):
            client.get_flight_info(flight.FlightDescriptor.for_path("iceberg", "raw", "t"), options)
