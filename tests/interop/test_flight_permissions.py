"""Every Flight call, with too low a role, too low a grant, and another user's ticket, handle or transaction.

A key of the tables names the RPC, then the commands and actions that it tries. `test_access.py` tries no password.
"""

import re
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import pandas as pd
import pyarrow as pa
import pytest
from adbc_driver_manager import NotSupportedError, StatementOptions
from pyarrow import flight

from support.flight_sql import Session, command, encode, message
from support.server import ROOT, Server
from support.users import sign_in, users_file

ROWS = pa.table({"id": [1]})
SELECT, INSERT = "SELECT id FROM gold.t", "INSERT INTO gold.t VALUES (1)"
text, path = flight.FlightDescriptor.for_command, flight.FlightDescriptor.for_path


def grants(role):
    return f'grants = {{ "iceberg.gold" = "{role}", "paimon.gold" = "{role}" }}'


# Named after their grants on the database `gold`. The users `reader`, `writer` and `admin` have only that role.
USERS = {
    "granted_writer": grants("writer"),
    "granted_reader": grants("reader"),
    "lowered_to_reader": f'role = "writer"\n{grants("reader")}',
    "lowered_to_none": f'role = "writer"\n{grants("none")}',
    "granted_elsewhere": 'grants = { "iceberg.default" = "writer", "paimon.default" = "writer" }',
    "granted_iceberg": 'grants = { "iceberg.*" = "reader" }',
    "granted_paimon": 'grants = { "paimon.*" = "reader" }',
}
READERS = ["reader", "granted_reader", "lowered_to_reader"]
OUTSIDERS = ["lowered_to_none", "granted_elsewhere"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Each catalog has `gold.t` and `default.t`, and Paimon has `gold.keyed`."""
    users = users_file(tmp_path_factory.mktemp("users"), **USERS)
    server = Server(tmp_path_factory.mktemp("warehouse"), "--users", users)
    try:
        admin = sign_in(server, "admin")
        for catalog in ("iceberg", "paimon"):
            admin.execute(f"CREATE DATABASE {catalog}.gold")
            admin.execute(*(f"CREATE TABLE {catalog}.{it}.t AS SELECT 1 AS id" for it in ("gold", "default")))
        admin.execute("CREATE TABLE paimon.gold.keyed (id BIGINT, PRIMARY KEY (id))")
        yield server
    finally:
        server.close()


@pytest.fixture
def session(server, catalog):
    """`session(user, **headers)` signs in, with the test's catalog as the current one."""
    with flight.connect(server.url) as client:
        yield partial(Session, client, catalog=catalog)


def stored(server):
    """Every file of the warehouse, less SQLite's index of its log, to which readers write too."""
    files = (it for it in server.warehouse.rglob("*") if it.is_file() and not it.name.endswith("-shm"))
    return {it: it.read_bytes() for it in files}


@contextmanager
def refused(why="needs the role"):
    # pyarrow's get_schema alone raises a plain OSError.
    with pytest.raises((flight.FlightUnauthorizedError, OSError), match=why) as refusal:
        yield
    assert refusal.type is not OSError or "Flight returned unauthorized error" in str(refusal.value)


def ingest(table="t", if_missing="fail", if_exists="append", transaction=None):
    mode = encode({"create": 1, "fail": 2}[if_missing], {"fail": 1, "append": 2, "replace": 3}[if_exists])
    return command("CommandStatementIngest", mode, table, "gold", None, None, transaction)


def run_bound(session, sql):
    handle = session.prepare(sql)
    session.bind(handle, ROWS)
    return session.query(command("CommandPreparedStatementQuery", handle))


def update_prepared(session, transaction=None):
    handle = session.prepare("INSERT INTO gold.t VALUES (?)", transaction)
    session.put(command("CommandPreparedStatementUpdate", handle), ROWS)


def in_transaction(write):
    """Commits even after a refusal, which must have left nothing pending."""

    def call(session):
        transaction = session.begin()
        try:
            write(session, transaction)
        finally:
            session.end(transaction)

    return call


def in_sql_transaction(session):
    session.get("BEGIN")
    try:
        session.get(INSERT)
    finally:
        session.get("COMMIT")


WRITES = {
    "GetFlightInfo text": lambda it: it.info(text(INSERT)),
    "GetFlightInfo CommandStatementQuery": lambda it: it.info(command("CommandStatementQuery", INSERT)),
    "GetFlightInfo CommandPreparedStatementQuery": lambda it: run_bound(it, "INSERT INTO gold.t VALUES (?)"),
    "DoGet text": lambda it: it.get(INSERT),
    "DoGet text after BEGIN": in_sql_transaction,
    "DoGet CommandStatementQuery": lambda it: it.get(message("CommandStatementQuery", INSERT)),
    "DoPut path": lambda it: it.put(path("gold", "t"), ROWS),
    "DoPut CommandStatementUpdate": lambda it: it.put(command("CommandStatementUpdate", INSERT)),
    "DoPut CommandPreparedStatementUpdate": update_prepared,
    "DoPut CommandStatementIngest append": lambda it: it.put(ingest(), ROWS),
    "DoPut CommandStatementIngest create": lambda it: it.put(ingest("new", "create", "fail"), ROWS),
    "DoPut CommandStatementIngest create_append": lambda it: it.put(ingest("newer", "create"), ROWS),
    "DoPut CommandStatementIngest replace": lambda it: it.put(ingest("t", "create", "replace"), ROWS),
    "DoAction BeginTransaction EndTransaction query": in_transaction(
        lambda it, transaction: it.info(command("CommandStatementQuery", INSERT, transaction))
    ),
    "DoAction BeginTransaction EndTransaction update": in_transaction(
        lambda it, transaction: it.put(command("CommandStatementUpdate", INSERT, transaction))
    ),
    "DoAction BeginTransaction EndTransaction prepared": in_transaction(update_prepared),
    "DoAction BeginTransaction EndTransaction ingest": in_transaction(
        lambda it, transaction: it.put(ingest(transaction=transaction), ROWS)
    ),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_write_needs_a_writer(server, session, name):
    before = stored(server)
    for user in READERS + OUTSIDERS:
        with refused():
            WRITES[name](session(user))
        assert stored(server) == before, user
    WRITES[name](session("granted_writer"))
    assert stored(server) != before


READS = {
    "GetFlightInfo text": lambda it: it.query(text(SELECT)),
    "GetFlightInfo path": lambda it: it.query(path("gold", "t")),
    "GetFlightInfo CommandStatementQuery": lambda it: it.query(command("CommandStatementQuery", SELECT)),
    "GetFlightInfo CommandPreparedStatementQuery": lambda it: run_bound(it, f"{SELECT} WHERE id = ?"),
    "GetSchema text": lambda it: it.schema(text(SELECT)),
    "GetSchema path": lambda it: it.schema(path("gold", "t")),
    "GetSchema CommandStatementQuery": lambda it: it.schema(command("CommandStatementQuery", SELECT)),
    "GetSchema CommandStatementUpdate": lambda it: it.schema(command("CommandStatementUpdate", SELECT)),
    "GetSchema CommandPreparedStatementQuery": lambda it: it.schema(
        command("CommandPreparedStatementQuery", it.prepare(SELECT))
    ),
    "DoGet text": lambda it: it.get(SELECT),
    "DoGet CommandStatementQuery": lambda it: it.get(message("CommandStatementQuery", SELECT)),
    "DoPut CommandStatementUpdate": lambda it: it.put(command("CommandStatementUpdate", SELECT)),
    "DoAction CreatePreparedStatement": lambda it: it.prepare(SELECT),
    "DoAction BeginTransaction": lambda it: it.query(command("CommandStatementQuery", SELECT, it.begin())),
}


@pytest.mark.parametrize("name", READS)
def test_a_read_needs_a_reader(server, session, name):
    before = stored(server)
    for user in OUTSIDERS:
        with refused():
            READS[name](session(user))
    for user in READERS:
        READS[name](session(user))
    assert stored(server) == before


def test_describing_a_write_neither_runs_it_nor_shows_a_hidden_table(server, session):
    before = stored(server)
    for describe in (lambda it, sql: it.prepare(sql), lambda it, sql: it.schema(text(sql))):
        for sql in ("INSERT INTO gold.t VALUES (?)", "DELETE FROM gold.t WHERE id = ?"):
            for user in OUTSIDERS:
                with refused():
                    describe(session(user), sql)
            describe(session("granted_writer"), sql)
    assert stored(server) == before


@pytest.mark.parametrize("kind", ["CommandPreparedStatementQuery", "CommandPreparedStatementUpdate"])
def test_a_prepared_statement_is_checked_again_when_it_runs(server, session, kind):
    def prepare_elsewhere_and_run(user):
        handle = session(user).prepare("INSERT INTO t VALUES (1)")
        in_gold = session(user, schema="gold")
        (in_gold.info if kind.endswith("Query") else in_gold.put)(command(kind, handle))

    before = stored(server)
    with refused("needs the role writer"):
        prepare_elsewhere_and_run("lowered_to_reader")
    assert stored(server) == before
    prepare_elsewhere_and_run("writer")
    assert stored(server) != before


def test_an_empty_stream_cannot_replace_a_table(server, catalog):
    """For pandas' `to_sql` of an empty frame, the server takes the stream's table from the DROP before it."""

    def replace(user):
        db = sign_in(server, user, catalog=catalog)
        db.execute("USE gold")
        pd.DataFrame({"id": pd.Series([], dtype="int64")}).to_sql(
            f"frame_{catalog}", db.connection, if_exists="replace", index=False
        )

    sign_in(server, "admin").execute(f"CREATE TABLE {catalog}.gold.frame_{catalog} AS SELECT 1 AS id")
    before = stored(server)
    for user in READERS:
        with pytest.raises(Exception, match="needs the role writer"):
            replace(user)
    assert stored(server) == before
    replace("granted_writer")
    assert stored(server) != before


# Each gives the fields of its command, and whether its rows name `gold` for a user who may read it.
LISTINGS = {
    "CommandGetDbSchemas all": ([], True),
    "CommandGetDbSchemas named": (["paimon", "gold"], True),
    "CommandGetTables all": ([], True),
    "CommandGetTables with schemas": ([None, None, None, None, True], True),
    "CommandGetTables named": (["paimon", "gold", "keyed", None, True], True),
    "CommandGetCatalogs": ([], False),
    "CommandGetTableTypes": ([], False),
    "CommandGetSqlInfo": ([], False),
    "CommandGetXdbcTypeInfo": ([], False),
    "CommandGetExportedKeys": (["paimon", "gold", "keyed"], False),
    "CommandGetImportedKeys": (["paimon", "gold", "keyed"], False),
    "CommandGetCrossReference": (["paimon", "gold", "keyed", "paimon", "gold", "t"], False),
}


@pytest.mark.parametrize("name", LISTINGS)
def test_a_listing_leaves_out_a_hidden_database(session, name):
    fields, names_it = LISTINGS[name]
    listing = command(name.split()[0], *fields)
    # A listing's ticket is its command, so it is the user who fetches it that counts.
    admins = session("admin").info(listing)
    for user in READERS + OUTSIDERS:
        it = session(user)
        assert it.schema(listing) == admins.schema
        for rows in (it.query(listing), it.fetch(admins)):
            assert ("gold" in str(rows.to_pylist())) == (names_it and user in READERS), user


def test_a_catalog_without_a_grant_is_hidden(server):
    with flight.connect(server.url) as client:
        for user, catalogs in [("granted_iceberg", ["iceberg"]), ("reader", ["iceberg", "paimon"])]:
            it = Session(client, user)
            assert it.query(command("CommandGetCatalogs"))["catalog_name"].to_pylist() == catalogs
            assert bool(it.query(command("CommandGetDbSchemas", "paimon"))) == ("paimon" in catalogs)


@pytest.mark.parametrize(
    "sql",
    [
        "SWITCH {}",
        "USE {}",
        "USE {}.gold",
        "SET catalog = '{}'",
        "SHOW DATABASES IN {}",
        "SHOW TABLES IN {}.gold",
        "SELECT * FROM {}.gold.t",
        "SELECT * FROM {}.gold.branch_office",
        "SELECT * FROM {}.information_schema.tables",
    ],
)
def test_a_hidden_catalog_answers_as_a_missing_one_does(server, sql):
    def answer(name):
        with pytest.raises((flight.FlightError, pa.ArrowException)) as refusal:
            Session(client, "granted_iceberg").get(sql.format(name))
        # What follows the message differs from call to call.
        return refusal.type, str(refusal.value).split("gRPC client debug context")[0].replace(name, "")

    with flight.connect(server.url) as client:
        assert answer("paimon") == answer("absent")


def test_a_session_cannot_enter_a_hidden_catalog(server):
    with flight.connect(server.url) as client:
        for name in ("paimon", "absent"):
            it = Session(client, "granted_iceberg")
            assert not it.set_option("catalog", name)
            for sql in (f"SWITCH {name}", f"SET catalog = '{name}'"):
                with refused():
                    it.get(sql)
            with refused():
                Session(client, "granted_iceberg", catalog=name).get("SELECT 1")


def test_a_session_needs_no_grant_in_the_default_catalog(server):
    with flight.connect(server.url) as client:
        it = Session(client, "granted_paimon")
        it.get("SELECT 1")
        it.get("SWITCH paimon")
        assert it.get(SELECT).num_rows
        it.get("SWITCH iceberg")
        with refused():
            it.get(SELECT)


def test_a_session_option_outlasts_the_headers_of_its_call(server):
    with flight.connect(server.url) as client:
        for headers, name, value in [
            ({"catalog": "paimon"}, "schema", "gold"),
            ({"catalog": "paimon", "schema": "default"}, "schema", "gold"),
            ({"catalog": "iceberg", "schema": "gold"}, "catalog", "paimon"),
        ]:
            it = Session(client, "reader", **headers)
            assert it.set_option(name, value)
            options = it.act("GetSessionOptions")
            assert b"paimon" in options and b"gold" in options, headers


def primary_key(session):
    return session.query(command("CommandGetPrimaryKeys", "paimon", "gold", "keyed"))["column_name"].to_pylist()


def test_a_hidden_table_shows_no_primary_key(session):
    for user in OUTSIDERS:
        with refused():
            primary_key(session(user))
    for user in READERS:
        assert primary_key(session(user)) == ["id"]


def test_a_session_cannot_enter_a_hidden_database(session):
    for user in READERS + OUTSIDERS:
        it = session(user)
        assert b"gold" not in it.act("GetSessionOptions")
        assert it.set_option("schema", "gold") == (user in READERS)
        assert (b"gold" in it.act("GetSessionOptions")) == (user in READERS)
    for user in OUTSIDERS:
        with refused():
            session(user, schema="gold").get("SELECT 1")
    for user in READERS:
        assert b"gold" in session(user, schema="gold").act("GetSessionOptions")


def cancel(session, held):
    assert session.act("CancelFlightInfo", encode(held.info.serialize())) == encode(1)


# What a session does with the ticket, the handle or the transaction in `held`.
USES = {
    "DoGet TicketStatementQuery": lambda it, held: it.fetch(held.info),
    "DoGet TicketStatementQuery of a write": lambda it, held: it.fetch(held.written),
    "DoAction CancelFlightInfo": cancel,
    "GetFlightInfo handle": lambda it, held: it.query(command("CommandPreparedStatementQuery", held.handle)),
    "GetSchema handle": lambda it, held: it.schema(command("CommandPreparedStatementQuery", held.handle)),
    "DoPut handle to bind": lambda it, held: it.bind(held.handle, ROWS),
    "DoPut handle to run": lambda it, held: it.put(command("CommandPreparedStatementUpdate", held.handle), ROWS),
    "DoAction ClosePreparedStatement": lambda it, held: it.act(
        "ClosePreparedStatement", message("ActionClosePreparedStatementRequest", held.handle)
    ),
    "GetFlightInfo transaction": lambda it, held: it.query(command("CommandStatementQuery", SELECT, held.transaction)),
    "GetSchema transaction": lambda it, held: it.schema(command("CommandStatementQuery", SELECT, held.transaction)),
    "DoGet transaction": lambda it, held: it.get(message("CommandStatementQuery", SELECT, held.transaction)),
    "DoPut transaction update": lambda it, held: it.put(command("CommandStatementUpdate", INSERT, held.transaction)),
    "DoPut transaction ingest": lambda it, held: it.put(ingest(transaction=held.transaction), ROWS),
    "DoAction CreatePreparedStatement": lambda it, held: it.prepare(SELECT, held.transaction),
    "DoAction EndTransaction commit": lambda it, held: it.end(held.transaction),
    "DoAction EndTransaction rollback": lambda it, held: it.end(held.transaction, commits=False),
}


def hold(owner):
    """A query that is not fetched, a statement with its parameter bound, and a transaction with a pending row."""
    transaction, handle = owner.begin(), owner.prepare(f"{SELECT} WHERE id = ?")
    owner.bind(handle, ROWS)
    written = owner.info(command("CommandStatementQuery", INSERT, transaction))
    return SimpleNamespace(info=owner.info(text(SELECT)), written=written, handle=handle, transaction=transaction)


@pytest.mark.parametrize("name", USES)
def test_a_ticket_handle_or_transaction_serves_only_its_user(server, session, name):
    held = hold(session("granted_writer"))
    before = stored(server)
    for user in [*READERS, *OUTSIDERS, "admin"]:
        with refused("another user"):
            USES[name](session(user), held)
    assert stored(server) == before
    owner = session("granted_writer")
    USES[name](owner, held)
    owner.end(held.transaction, commits=False)


def test_closing_a_session_ends_nothing_of_another_user(session):
    owner = session("granted_writer")
    held = hold(owner)
    for user in READERS + OUTSIDERS:
        other = session(user)
        other.act("CloseSession")
        with pytest.raises(flight.FlightUnauthenticatedError):
            other.get("SELECT 1")
    count = owner.fetch(held.info).num_rows
    owner.end(held.transaction)
    assert owner.query(command("CommandPreparedStatementQuery", held.handle)).num_rows == count + 1


def exchange(session):
    writer, reader = session.client.do_exchange(text(INSERT), session.options)
    with writer:
        reader.read_all()


NOT_SERVED = {
    "ListFlights": lambda it: list(it.client.list_flights(options=it.options)),
    "DoExchange": exchange,
    "DoAction BeginSavepoint": lambda it: it.act("BeginSavepoint", message("ActionBeginSavepointRequest", it.begin())),
    "GetFlightInfo CommandStatementSubstraitPlan": lambda it: it.info(command("CommandStatementSubstraitPlan")),
}


def test_the_other_calls_serve_nobody(server, session, catalog):
    before = stored(server)
    for user in [*READERS, *OUTSIDERS, "admin"]:
        for call in NOT_SERVED.values():
            with pytest.raises(pa.ArrowNotImplementedError):
                call(session(user))
        # pyarrow has no PollFlightInfo.
        with sign_in(server, user, catalog=catalog).connection.cursor() as cursor:
            cursor.adbc_statement.set_options(**{StatementOptions.INCREMENTAL.value: "true"})
            cursor.adbc_statement.set_sql_query(INSERT)
            with pytest.raises(NotSupportedError, match="PollFlightInfo"):
                cursor.adbc_statement.execute_partitions()
    assert stored(server) == before


def test_workers_take_no_user_and_no_refused_statement(start_server, tmp_path):
    secret = {"BOATHOUSE_CLUSTER_SECRET": "the secret of a test cluster"}
    worker = start_server(command="worker", env=secret)
    flags = ["--users", users_file(tmp_path, **USERS), "--workers", worker.url, "--distribute-from", "0"]
    server = start_server(*flags, env=secret)
    with flight.connect(server.url) as client, flight.connect(worker.url) as direct:
        admin = Session(client, "admin")
        admin.get("CREATE DATABASE gold")
        admin.get("CREATE TABLE gold.t (id BIGINT)")
        admin.put(ingest(), ROWS)
        before, copy = stored(server), f"INSERT INTO gold.t {SELECT}"
        for user, sql in [(it, copy) for it in READERS] + [(it, SELECT) for it in OUTSIDERS]:
            with refused():
                Session(client, user).get(sql)
        with pytest.raises(flight.FlightUnauthenticatedError, match="serves only its cluster"):
            direct.do_get(flight.Ticket(copy), admin.options).read_all()
        assert stored(server) == before and "task" not in worker.log()
        Session(client, "granted_writer").get(copy)
        assert stored(server) != before and "task" in worker.log()


# Any user may call ListActions and Handshake. The rest have a test of their own above.
OTHERS = [
    "CommandGetPrimaryKeys",
    "SetSessionOptions",
    "GetSessionOptions",
    "CloseSession",
    "PollFlightInfo",
    "ListActions",
    "Handshake",
]


def test_no_call_command_or_action_is_left_out(server):
    tried = {word for key in [*WRITES, *READS, *LISTINGS, *USES, *NOT_SERVED, *OTHERS] for word in key.split()}
    with flight.connect(server.url) as client:
        actions = {it.type for it in client.list_actions(Session(client, "granted_elsewhere").options)}
    # The server lists neither its commands nor its RPCs.
    source = ROOT / "src/flight/rpc"
    commands = set(re.findall(r"Message::((?:Command|Ticket)\w+)", (source / "command.rs").read_text()))
    methods = re.findall(r"async fn (\w+)\(&self, \w+: Request<.*Reply<", (source / "service.rs").read_text())
    calls = {method.title().replace("_", "") for method in methods}
    for served in (actions, commands, calls):
        assert served and served - tried == set()
