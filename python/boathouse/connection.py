"""Connections and cursors: ADBC's, with row counts, and with transactions that go on after a conflict."""

import os
import re
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any

import adbc_driver_flightsql
import pyarrow as pa
from adbc_driver_flightsql import DatabaseOptions
from adbc_driver_manager import AdbcConnection, AdbcDatabase, AdbcStatement, AdbcStatusCode, dbapi

from .local_server import USER, LocalServer
from .parameters import is_arrow, to_batch
from .quoting import quote_name

_MAX_MESSAGE_BYTES = 256 << 20
_SESSION_OPTION = adbc_driver_flightsql.ConnectionOptions.OPTION_SESSION_OPTION_PREFIX.value
_QUERIES = {"SELECT", "SHOW", "DESCRIBE"}
_WRITES = {"INSERT", "UPDATE", "DELETE", "MERGE", "TRUNCATE", "COPY"}
_DDL = {"CREATE", "DROP", "ALTER"}
_TOKEN = re.compile(r"/\*|\*/|--|\n|\w+")


def connect(
    folder_or_url: str | os.PathLike[str],
    *,
    catalog: str | None = None,
    schema: str | None = None,
    user: str | None = None,
    password: str | None = None,
    tls_ca: str | os.PathLike[str] | None = None,
    autocommit: bool = True,
    settings: Mapping[str, object] | None = None,
) -> "Connection":
    """Opens a session on a warehouse folder, or on the server at `grpc://HOST:PORT` or `grpc+tls://HOST:PORT`.

    A folder gets a private server, which stops with the last connection to it. `tls_ca` is a PEM file to trust in
    place of the system's authorities, and `settings` are those of SET, such as `time_zone`.
    """
    url = os.fspath(folder_or_url)
    is_folder = "://" not in url
    if not url:
        raise _refusal("give a warehouse folder or a server's URL")
    if not is_folder and not re.fullmatch(r"grpc(\+tcp|\+tls)?://[^/@?#]+/?", url):
        raise _refusal("a server's URL is grpc://HOST:PORT or grpc+tls://HOST:PORT. Give user and password apart.")
    if is_folder and (user, password, tls_ca) != (None, None, None):
        raise _refusal("user, password and tls_ca are for a server's URL, and a folder takes none")
    if tls_ca is not None and not url.startswith("grpc+tls://"):
        raise _refusal("tls_ca needs a URL that starts with grpc+tls://")
    if password is not None and user is None:
        raise _refusal("a password needs a user")

    with ExitStack() as cleanup:
        server = LocalServer.acquire(url) if is_folder else None
        if server is not None:
            cleanup.callback(server.release)
        reconnect = partial(
            connect,
            server.folder if server else url,
            catalog=catalog,
            schema=schema,
            user=user,
            password=password,
            tls_ca=tls_ca,
            autocommit=autocommit,
            settings=settings,
        )
        if server is not None:
            url, user, password = server.url, USER, server.password

        # Signing in gives the token that keeps the session. A server without users takes any name.
        options = {
            "username": user or "anonymous",
            "password": password or "",
            DatabaseOptions.WITH_MAX_MSG_SIZE.value: str(_MAX_MESSAGE_BYTES),
        }
        if tls_ca is not None:
            options[DatabaseOptions.TLS_ROOT_CERTS.value] = Path(tls_ca).read_text()
        database = cleanup.enter_context(adbc_driver_flightsql.connect(url, db_kwargs=options))
        session = cleanup.enter_context(AdbcConnection(database))
        if catalog is not None:
            _run(session, f"SWITCH {quote_name(catalog)}")
        if schema is not None:
            _run(session, f"USE {quote_name(schema)}")
        for name, value in (settings or {}).items():
            session.set_options(**{_SESSION_OPTION + name: str(value).lower() if type(value) is bool else str(value)})
        connection = Connection(database, session, server, reconnect, autocommit)
        cleanup.pop_all()
    return connection


def _refusal(message: str) -> dbapi.ProgrammingError:
    return dbapi.ProgrammingError(message, status_code=AdbcStatusCode.INVALID_ARGUMENT)


def _run(session: AdbcConnection, sql: str) -> None:
    with AdbcStatement(session) as statement:
        statement.set_sql_query(sql)
        statement.execute_update()


def _first_word(sql: str) -> str:
    """In upper case, and after any comments, which may nest."""
    depth, in_line_comment = 0, False
    for match in _TOKEN.finditer(sql):
        token = match[0]
        if in_line_comment or token == "\n":
            in_line_comment &= token != "\n"
        elif token in ("/*", "*/"):
            depth += 1 if token == "/*" else -1
        elif depth == 0 and token == "--":
            in_line_comment = True
        elif depth == 0:
            return token.upper()
    return ""


class Connection(dbapi.Connection):
    """One session. `connect` makes it.

    Transactions are opened and ended in SQL, because ADBC's own hide why a commit failed, and open no other after it.
    """

    def __init__(
        self,
        database: AdbcDatabase,
        session: AdbcConnection,
        server: LocalServer | None,
        reconnect: Callable[[], "Connection"],
        autocommit: bool,
    ) -> None:
        super().__init__(database, session, autocommit=True)
        self._server = server
        self._reconnect = reconnect
        self._commits_each_statement = autocommit
        self._in_transaction = False
        self._has_autocommitted = False
        self._open_cursors: weakref.WeakSet[Cursor] = weakref.WeakSet()
        self.closed = False

    @property
    def in_transaction(self) -> bool:
        return self._in_transaction

    @property
    def autocommit(self) -> bool:
        return self._commits_each_statement

    @autocommit.setter
    def autocommit(self, autocommit: bool) -> None:
        if self._in_transaction and autocommit != self._commits_each_statement:
            raise _refusal("autocommit cannot change in a transaction. Call commit() or rollback() first.")
        self._commits_each_statement = autocommit
        self._has_autocommitted = False

    def cursor(self, *, adbc_stmt_kwargs: Mapping[str, Any] | None = None) -> "Cursor":
        self._require_open()
        cursor = Cursor(self, adbc_stmt_kwargs)
        self._open_cursors.add(cursor)
        return cursor

    def commit(self) -> None:
        self._end_transaction("COMMIT")

    def rollback(self) -> None:
        if self._has_autocommitted and not self._in_transaction:
            message = "rollback() undid nothing, since each statement has committed. Connect with autocommit=False."
            warnings.warn(message, stacklevel=2)
        self._end_transaction("ROLLBACK")

    def close(self) -> None:
        """Ends the session, which rolls back what is pending."""
        if self.closed:
            return
        self.closed = True
        try:
            for cursor in list(self._open_cursors):
                cursor.close()
            # Closing tells the server, which may have gone already.
            with suppress(dbapi.Error):
                super().close()
        finally:
            if self._server is not None:
                self._server.release()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if kind is None and not self.closed:
                self.commit()
        finally:
            self.close()

    def adbc_cancel(self) -> None:
        """Stops the statements under way. Another thread may call it."""
        for cursor in list(self._open_cursors):
            with suppress(dbapi.Error):
                cursor.adbc_cancel()
        super().adbc_cancel()

    def adbc_clone(self) -> "Connection":
        return self._reconnect()

    def adbc_get_objects(self, **filters: Any) -> Any:
        """A table's name means what it would in SQL. So pandas learns whether `to_sql` must create the table."""
        if filters.get("depth") == "tables" and filters.get("table_name_filter") is not None:
            with self.cursor() as cursor:
                [place] = cursor.execute("SELECT current_catalog(), current_schema()").fetchall()
            for name, current in zip(("catalog_filter", "db_schema_filter"), place, strict=True):
                if filters.get(name) is None:
                    filters[name] = current
        return super().adbc_get_objects(**filters)

    def _require_open(self) -> None:
        if self.closed:
            raise dbapi.ProgrammingError("the connection is closed", status_code=AdbcStatusCode.INVALID_STATE)

    def _end_transaction(self, statement: str) -> None:
        self._require_open()
        self._has_autocommitted = False
        if self._in_transaction:
            # A COMMIT that fails ends the transaction too.
            self._in_transaction = False
            _run(self.adbc_connection, statement)

    def _run_statement(self, sql: str, execute: Callable[[], Any]) -> Any:
        """Opens a transaction first if one is due, and follows those that the SQL itself opens or ends."""
        self._require_open()
        word = _first_word(sql)
        begins = word in ("BEGIN", "START")
        # Until its first write, a READ COMMITTED transaction changes nothing, and DDL commits at once in any case.
        if not (self._commits_each_statement or self._in_transaction or begins or word in _QUERIES | _DDL):
            _run(self.adbc_connection, "BEGIN")
            self._in_transaction = True
        if word in ("COMMIT", "END", "ROLLBACK", "ABORT"):
            self._has_autocommitted = False
            try:
                result = execute()
            except dbapi.Error as error:
                # Only a statement that was refused, such as ROLLBACK TO, leaves the transaction open.
                if not isinstance(error, dbapi.ProgrammingError | dbapi.NotSupportedError):
                    self._in_transaction = False
                raise
            self._in_transaction = False
            return result
        result = execute()
        if begins:
            self._in_transaction = True
        elif not self._in_transaction and word in _WRITES:
            self._has_autocommitted = True
        return result


class Cursor(dbapi.Cursor):
    """A write has a `rowcount` and no rows, where ADBC gives it one row that holds the count."""

    def __init__(self, connection: Connection, adbc_stmt_kwargs: Mapping[str, Any] | None = None) -> None:
        super().__init__(connection, adbc_stmt_kwargs)
        self._connection = connection
        self._statement_options = adbc_stmt_kwargs or {}

    def execute(self, operation: bytes | str, parameters: Any = None) -> "Cursor":
        if parameters is not None and not is_arrow(parameters):
            parameters = to_batch([parameters])
        self._connection._run_statement(str(operation), partial(self._execute, operation, parameters))
        return self

    def _execute(self, operation: bytes | str, parameters: Any) -> None:
        self._rowcount = -1
        self._clear()
        # A prepared statement keeps its last parameters, and one that failed to prepare would be taken for ready.
        self._last_query = None
        word = _first_word(operation) if isinstance(operation, str) else ""
        if word in _QUERIES | _WRITES | _DDL:
            has_rows = word in _QUERIES
            if parameters is None:
                # ADBC prepares any text but its last, which would plan the statement twice, and read its files twice.
                self.adbc_statement.set_sql_query(str(operation))
                self._last_query = operation
        else:
            # A prepared statement's schema is empty if it returns no rows.
            has_rows = len(self.adbc_execute_schema(operation)) > 0
        with self._true_cause():
            super().execute(operation, parameters)
        if not has_rows:
            self._rowcount = self.fetch_arrow_table()[0][0].as_py()
            self._clear()

    def executemany(self, operation: bytes | str, seq_of_parameters: Any) -> None:
        if not is_arrow(seq_of_parameters):
            rows = list(seq_of_parameters)
            seq_of_parameters = to_batch(rows)
            if seq_of_parameters is None:
                self._clear()
                self._rowcount = sum(self.execute(operation).rowcount for _ in rows)
                return
        self._last_query = None
        with self._true_cause():
            self._connection._run_statement(str(operation), partial(super().executemany, operation, seq_of_parameters))

    @contextmanager
    def _true_cause(self) -> Iterator[None]:
        """ADBC ignores "not supported" when it prepares, and then complains that there is nothing to bind to."""
        try:
            yield
        except dbapi.Error as error:
            if "IngestTargetTable" in str(error):
                self.adbc_statement.prepare()
            raise

    def close(self) -> None:
        # Closing tells the server, which may have gone already, as a folder's has when the program exits.
        with suppress(dbapi.Error):
            super().close()
        self._closed = True

    def executescript(self, operation: str) -> None:
        """Runs one statement. The server refuses several."""
        self.execute(operation)

    def adbc_ingest(self, table_name: str, data: Any, *arguments: Any, **options: Any) -> int:
        if isinstance(data, pa.Table) and not data.num_rows:
            # For a table with no batch, ADBC would send nothing, not even its name.
            data = pa.RecordBatch.from_arrays([column.combine_chunks() for column in data.columns], schema=data.schema)
        ingest = partial(super().adbc_ingest, table_name, data, *arguments, **options)
        self._connection._require_open()
        try:
            return self._connection._run_statement("INSERT", ingest)
        finally:
            # ADBC keeps an ingest's catalog and database in the statement, so the next would write there too.
            with suppress(dbapi.Error):
                self._stmt.close()
            self._stmt = AdbcStatement(self._connection.adbc_connection)
            self._stmt.set_options(**self._statement_options)
            self._last_query = None

    def adbc_execute_partitions(self, operation: Any, parameters: Any = None) -> Any:
        execute = partial(super().adbc_execute_partitions, operation, parameters)
        return self._connection._run_statement(str(operation), execute)
