"""Flight SQL's messages on plain pyarrow, for calls that a driver makes only in its own order, or never."""

import re

import pyarrow as pa
from pyarrow import flight

from .users import PASSWORD


def encode(*values):
    """A protobuf message whose fields, numbered from 1, are `values`: integers, text or bytes. None leaves one out."""
    encoded = b""
    for number, value in enumerate(values, 1):
        if isinstance(value, int):
            encoded += _varint(number << 3) + _varint(value)
        elif value is not None:
            data = value.encode() if isinstance(value, str) else value
            encoded += _varint(number << 3 | 2) + _varint(len(data)) + data
    return encoded


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def message(name, *values):
    """A Flight SQL message, packed in a protobuf Any."""
    return encode(f"type.googleapis.com/arrow.flight.protocol.sql.{name}", encode(*values))


def command(name, *values):
    return flight.FlightDescriptor.for_command(message(name, *values))


class Session:
    """One user's session. `headers` go with each call."""

    def __init__(self, client, user, **headers):
        self.client = client
        pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
        self.options = flight.FlightCallOptions(headers=[client.authenticate_basic_token(user, PASSWORD), *pairs])

    def info(self, descriptor):
        return self.client.get_flight_info(descriptor, self.options)

    def schema(self, descriptor):
        return self.client.get_schema(descriptor, self.options).schema

    def get(self, ticket):
        return self.client.do_get(flight.Ticket(ticket), self.options).read_all()

    def fetch(self, info):
        return self.get(info.endpoints[0].ticket.ticket)

    def query(self, descriptor):
        return self.fetch(self.info(descriptor))

    def put(self, descriptor, rows=None):
        writer, _ = self.client.do_put(descriptor, rows.schema if rows else pa.schema([]), self.options)
        with writer:
            if rows:
                writer.write_table(rows)

    def act(self, name, body=b""):
        results = self.client.do_action(flight.Action(name, body), self.options)
        return b"".join(result.body.to_pybytes() for result in results)

    def prepare(self, sql, transaction=None):
        request = message("ActionCreatePreparedStatementRequest", sql, transaction)
        return _key_in(self.act("CreatePreparedStatement", request))

    def bind(self, handle, rows):
        self.put(command("CommandPreparedStatementQuery", handle), rows)

    def begin(self):
        return _key_in(self.act("BeginTransaction", message("ActionBeginTransactionRequest")))

    def end(self, transaction, commits=True):
        self.act("EndTransaction", message("ActionEndTransactionRequest", transaction, 1 if commits else 2))

    def set_option(self, name, text):
        """Whether the server took it."""
        return self.act("SetSessionOptions", encode(encode(name, encode(text)))) == b""


def _key_in(result):
    """A handle or a transaction's id is 32 hex digits, after a byte that gives that length."""
    return re.search(b"\x20([0-9a-f]{32})", result)[1]
