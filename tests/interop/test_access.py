"""Users, roles and TLS. `test_flight_permissions.py` tries each Flight call with too low a role or grant."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pyarrow as pa
import pytest
from adbc_driver_flightsql import DatabaseOptions
from adbc_driver_manager import AdbcStatusCode, Error
from pyarrow import flight

from support.process import wait_until
from support.server import Server, run
from support.users import PASSWORD, self_signed, sign_in, users_file

ROWS = pa.table({"id": [1]})


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Has a user named after each role, and a table `t` of one row."""
    server = Server(tmp_path_factory.mktemp("warehouse"), "--users", users_file(tmp_path_factory.mktemp("users")))
    try:
        sign_in(server, "writer").ingest("t", ROWS, mode="create")
        yield server
    finally:
        server.close()


@pytest.fixture
def client(server):
    with flight.connect(server.url) as client:
        yield client


def as_user(client, user):
    return flight.FlightCallOptions(headers=[client.authenticate_basic_token(user, PASSWORD)])


def command(sql):
    return flight.FlightDescriptor.for_command(sql)


def put(client, options):
    writer, _ = client.do_put(flight.FlightDescriptor.for_path("t"), ROWS.schema, options)
    with writer:
        writer.write_table(ROWS)


def exchange(client, options):
    writer, reader = client.do_exchange(command("SELECT 1"), options)
    with writer:
        reader.read_all()


CALLS = {
    "ListFlights": lambda client, options: list(client.list_flights(options=options)),
    "GetFlightInfo": lambda client, options: client.get_flight_info(command("DELETE FROM t"), options),
    "GetSchema": lambda client, options: client.get_schema(command("SELECT * FROM t"), options),
    "DoGet": lambda client, options: client.do_get(flight.Ticket("DELETE FROM t"), options).read_all(),
    "DoPut": put,
    "DoExchange": exchange,
    "DoAction": lambda client, options: list(client.do_action("GetSessionOptions", options)),
    "ListActions": lambda client, options: client.list_actions(options),
}


@pytest.mark.parametrize(
    "headers",
    [
        [],
        [(b"authorization", b"Bearer bh_" + b"0" * 32)],
        [(b"authorization", b"Bearer other")],
        [(b"authorization", b"Basic YWRtaW46d3Jvbmc=")],
        [(b"authorization", b"Basic !")],
        [(b"cookie", b"arrow_flight_session_id=bh_0")],
    ],
)
def test_every_call_needs_a_valid_token(server, client, headers):
    for name, call in CALLS.items():
        # pyarrow's get_schema alone raises a plain OSError.
        refusal = OSError if name == "GetSchema" else flight.FlightUnauthenticatedError
        with pytest.raises(refusal, match="Flight returned unauthenticated error" if refusal is OSError else None):
            call(client, flight.FlightCallOptions(headers=headers))
    assert sign_in(server, "reader").arrow("SELECT * FROM t") == ROWS


def test_a_wrong_password_and_an_unknown_user_look_alike(server, client):
    for user, password in [("admin", "guess-one"), ("admin", ""), ("nobody", PASSWORD)]:
        with pytest.raises(flight.FlightUnauthenticatedError, match="wrong user name or password"):
            client.authenticate_basic_token(user, password)
    token = client.authenticate_basic_token("admin", PASSWORD)[1].decode().removeprefix("Bearer ")
    assert "call refused" in server.log()
    assert not any(secret in server.log() for secret in ("guess-one", PASSWORD, token))


def test_a_reader_cannot_write_by_any_call(server, client):
    options = as_user(client, "reader")
    for name in ("GetFlightInfo", "DoGet", "DoPut"):
        with pytest.raises(flight.FlightUnauthorizedError):
            CALLS[name](client, options)

    reader = sign_in(server, "reader")
    attempts = [lambda mode=mode: reader.ingest("t", ROWS, mode=mode) for mode in ("append", "replace")]
    attempts.append(lambda: reader.ingest("u", ROWS, mode="create"))
    attempts.append(lambda: reader.connection.cursor().executemany("INSERT INTO t VALUES (?)", [(2,)]))
    for sql in [
        "INSERT INTO t VALUES (2)",
        "INSERT OVERWRITE t VALUES (2)",
        "UPDATE t SET id = 2",
        "MERGE INTO t USING t AS s ON t.id = s.id WHEN MATCHED THEN DELETE",
        "TRUNCATE TABLE t",
        "EXPLAIN ANALYZE DELETE FROM t",
        "CREATE TABLE u AS SELECT 1 AS id",
        "ALTER TABLE t ADD COLUMN x INT",
        "DROP TABLE t",
        "CREATE DATABASE d",
        "DROP DATABASE default CASCADE",
        "CALL sys.compact(table => 'default.t')",
    ]:
        attempts += [lambda sql=sql: reader.execute(sql), lambda sql=sql: reader.rows(sql)]
    for attempt in attempts:
        with pytest.raises(Error) as refusal:
            attempt()
        assert refusal.value.status_code == AdbcStatusCode.UNAUTHORIZED, refusal.value
    assert reader.arrow("SELECT * FROM t") == ROWS


def test_only_an_admin_names_locations(server, tmp_path):
    create_catalog = f"CREATE CATALOG extra PROPERTIES ('type' = 'paimon', 'warehouse' = '{tmp_path}/extra')"
    writer, admin = sign_in(server, "writer"), sign_in(server, "admin")
    for sql in [
        create_catalog,
        "DROP CATALOG paimon",
        f"CREATE TABLE u (id INT) LOCATION '{tmp_path}/u'",
        f"CALL system.register_table(table => 'default.u', metadata_file => '{server.iceberg_metadata('t')}')",
    ]:
        with pytest.raises(Error) as refusal:
            writer.execute(sql)
        assert refusal.value.status_code == AdbcStatusCode.UNAUTHORIZED, sql
    assert list(tmp_path.iterdir()) == []
    admin.execute(create_catalog, "DROP CATALOG extra")


def test_no_property_lets_a_writer_place_files(server, tmp_path):
    writer = sign_in(server, "writer")
    for catalog, key in [
        ("iceberg", "location"),
        ("iceberg", "write.data.path"),
        ("iceberg", "write.metadata.path"),
        ("paimon", "path"),
        ("paimon", "data-file.external-paths"),
    ]:
        table, properties = f"{catalog}.default.placed", f"TBLPROPERTIES ('{key}' = '{tmp_path}/placed')"
        for statements in (
            [f"CREATE OR REPLACE TABLE {table} (id INT) {properties}"],
            [f"CREATE OR REPLACE TABLE {table} (id INT)", f"ALTER TABLE {table} SET {properties}"],
        ):
            # Refusing the property and ignoring it are both safe.
            with suppress(Error):
                writer.execute(*statements, f"INSERT INTO {table} VALUES (1)")
            assert list(tmp_path.iterdir()) == [], statements


def test_sql_reaches_no_other_file(server, tmp_path):
    (tmp_path / "private.csv").write_text("a\n1\n")
    admin = sign_in(server, "admin")
    for sql in [
        f"COPY t TO '{tmp_path}/copy.parquet'",
        f"CREATE EXTERNAL TABLE x STORED AS CSV LOCATION '{tmp_path}/private.csv'",
        f"SELECT * FROM '{tmp_path}/private.csv'",
    ]:
        with pytest.raises(Error):
            admin.rows(sql)
    assert [path.name for path in tmp_path.iterdir()] == ["private.csv"]


def test_only_an_admin_sees_and_kills_the_statements_of_others(server):
    endless = "SELECT max(value % 7) FROM range(1000000000000)"
    reader, writer, admin = (sign_in(server, user) for user in ("reader", "writer", "admin"))

    def seen_by(db):
        return [row for row in db.dicts("SHOW PROCESSLIST") if row["sql"] == endless and row["state"] == "running"]

    for killer in (reader, admin):
        with ThreadPoolExecutor(1) as pool:
            query = pool.submit(sign_in(server, "reader").rows, endless)
            [row] = wait_until(lambda: seen_by(admin), "the query")
            try:
                assert list(row) == ["id", "user", "state", "elapsed_ms", "memory_bytes", "sql"]
                assert row["user"] == "reader" and len(seen_by(reader)) == 1 and seen_by(writer) == []
                with pytest.raises(Error, match="needs the role admin"):
                    writer.execute(f"KILL QUERY {row['id']}")
            finally:
                killer.rows("KILL QUERY ?", [row["id"]])
            assert "KILL QUERY" in str(query.exception())


def test_tls_with_a_hash_from_the_command_line(start_server, tmp_path):
    certificate, key = self_signed(tmp_path)
    users = users_file(tmp_path, run("hash-password", input=f"{PASSWORD}\n").stdout.strip())
    server = start_server("--users", users, "--tls-cert", certificate, "--tls-key", key)
    assert server.url.startswith("grpc+tls://")
    trusting = sign_in(server, "reader", **{DatabaseOptions.TLS_ROOT_CERTS.value: certificate.read_text()})
    assert trusting.value("SELECT 1") == 1
    assert "peer=127.0.0.1" in server.log()
    with pytest.raises(Error, match="certificate"):
        sign_in(server, "reader")
    with flight.connect(f"grpc://127.0.0.1:{server.port}") as plain, pytest.raises(flight.FlightUnavailableError):
        plain.list_actions()


def test_unsafe_or_broken_settings_stop_the_start(tmp_path):
    clear_text = users_file(tmp_path, "hunter2")
    for flags, expected in [
        (["--listen", "0.0.0.0:0"], "--no-auth"),
        (["--listen", "0.0.0.0:0", "--users", tmp_path / "absent"], "--no-tls"),
        # With the flag it gets as far as the users file.
        (["--listen", "0.0.0.0:0", "--users", tmp_path / "absent", "--no-tls"], "users file"),
        (["--listen", "127.0.0.1:0", "--users", tmp_path / "absent.toml"], "absent.toml"),
        (["--listen", "127.0.0.1:0", "--users", clear_text], "hash-password"),
        (["--listen", "127.0.0.1:0", "--tls-cert", clear_text, "--tls-key", clear_text], "not a PEM certificate"),
    ]:
        result = run("serve", "--warehouse", tmp_path / "warehouse", *flags, check=False, timeout=120)
        assert result.returncode != 0 and result.stdout == ""
        assert expected in result.stderr and "hunter2" not in result.stderr
