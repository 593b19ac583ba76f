"""Answers from S3 and PostgreSQL that are lost on their way, each in turn.

The suite's sweep fails calls above the clients of these services. This one also goes through their own retries.
"""

import itertools
import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import pytest
from adbc_driver_manager import Error

SERVER_ERROR = b"HTTP/1.1 500 Internal Server Error\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
STATEMENTS = [
    ("INSERT INTO t SELECT max(id) + 1, 0 FROM t", lambda rows: [*rows, (len(rows), 0)]),
    (
        "MERGE INTO t USING (SELECT 0 AS id) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET n = n + 1",
        lambda rows: [(0, rows[0][1] + 1), *rows[1:]],
    ),
    ("CALL sys.compact(table => 'd.t', options => 'rewrite-all=true')", lambda rows: rows),
]


class Relay(socketserver.ThreadingTCPServer):
    """Passes `answers_left` answers on. In place of the next it sends `substitute`, and hangs up."""

    daemon_threads = True

    def __init__(self, port, substitute, counts):
        super().__init__(("127.0.0.1", 0), Connection)
        self.upstream, self.substitute, self.counts = ("127.0.0.1", port), substitute, counts
        self.answers_left, self.lock = -1, threading.Lock()

    def loses_answer(self):
        with self.lock:
            self.answers_left -= 1
            return self.answers_left == -1


class Connection(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(ConnectionError), socket.create_connection(self.server.upstream) as upstream:
            for end in self.request, upstream:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            question = b""
            while data := (sender := select.select([self.request, upstream], [], [])[0][0]).recv(1 << 16):
                if sender is self.request:
                    question = question or data
                    upstream.sendall(data)
                elif question and self.server.counts(question) and self.server.loses_answer():
                    return self.request.sendall(self.server.substitute)
                else:
                    question = b""
                    self.request.sendall(data)


@contextmanager
def relay_to(port, substitute=b"", counts=lambda question: True):
    with Relay(port, substitute, counts) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()


def sweep(server, relay, keys):
    db = server.connect()
    properties = ", ".join(f"'{key}' = '{value}'" for key, value in keys.items())
    db.execute(f"CREATE CATALOG lake PROPERTIES ({properties})", "CREATE DATABASE lake.d", "USE lake.d")
    db.execute("CREATE TABLE t (id INT, n INT)", "INSERT INTO t VALUES (0, 0)", "INSERT INTO t VALUES (1, 0)")

    def state():
        return db.rows("SELECT id, n FROM t ORDER BY id"), db.value("SELECT count(*) FROM t$snapshots")

    before = state()
    for sql, change in STATEMENTS:
        for answers in itertools.count():
            after, failure = (change(before[0]), before[1] + 1), None
            relay.answers_left = answers
            try:
                db.execute(sql)
            except Error as error:
                failure = str(error)
            was_lost, relay.answers_left = relay.answers_left < 0, -1
            allowed = [after] if not failure else [before, after] if "may have committed" in failure else [before]
            before = state()
            assert before in allowed, f"{sql}, losing answer {answers}: {failure}"
            if not was_lost:
                assert answers and not failure
                break
    # No file is cached now, so one that a failed statement deleted wrongly would be missed.
    server.restart()
    db = server.connect()
    db.execute(f"CREATE CATALOG IF NOT EXISTS lake PROPERTIES ({properties})", "USE lake.d")
    assert state() == before


@pytest.mark.parametrize("substitute", [b"", SERVER_ERROR], ids=["hang-up", "500"])
def test_s3_acts_and_its_answer_is_lost(server, s3, catalog, substitute, tmp_path):
    with relay_to(s3.port, substitute, counts=lambda question: not question.startswith((b"GET", b"HEAD"))) as relay:
        keys = {"type": catalog, "warehouse": s3.new_warehouse(), **s3.properties()}
        keys["s3.endpoint"] = f"http://127.0.0.1:{relay.server_address[1]}"
        if catalog == "iceberg":
            keys["uri"] = f"sqlite:{tmp_path}/lake.db"
        sweep(server, relay, keys)


def test_postgres_acts_and_its_answer_is_lost(server, postgres, tmp_path):
    with relay_to(urlsplit(postgres).port) as relay:
        uri = f"postgres://postgres@127.0.0.1:{relay.server_address[1]}/postgres"
        sweep(server, relay, {"type": "iceberg", "uri": uri, "catalog-name": "relayed", "warehouse": tmp_path / "lake"})
