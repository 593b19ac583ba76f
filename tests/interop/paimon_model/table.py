"""A table beside its model, and the checks that each engine reads what the model holds."""

import json
from collections.abc import Iterable
from random import Random
from typing import Any

from support.paimon_peers import JavaPaimon, PyPaimon
from support.server import Server

from .kinds import Kind
from .rows import Change, Model, Row, compaction_changelog

COLUMNS = {"k": "INT", "p": "INT", "g": "INT", "h": "INT", "a": "INT", "b": "STRING", "c": "INT", "op": "STRING"}


def by_key(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: row["k"])


def changes_by_key(changes: Iterable[Change]) -> list[Change]:
    """Only the changes of one key have an order."""
    return sorted(changes, key=lambda change: change[1]["k"])


class Table:
    """With `java`, which has no VARIANT, it is Java that reads. Else it is `python`, and there is a VARIANT `v`."""

    def __init__(
        self, server: Server, name: str, kind: Kind, java: JavaPaimon | None = None, python: PyPaimon | None = None
    ) -> None:
        self.db, self.folder = server.connect("paimon"), server.paimon_folder(name)
        self.name, self.kind, self.java, self.python = name, kind, java, python
        self.columns = COLUMNS if java else COLUMNS | {"v": "VARIANT"}
        self.model = Model(kind)
        # The model when the stream was last read, and what has been written since.
        self.before = self.model.copy()
        self.written: list[Change] = []
        # The rows as a compaction's changelog has left them, and the keys that it has yet to log.
        self.logged: dict[int, Row] = {}
        self.unlogged: set[int] = set()
        self.streamed: list[list[Any]] = []
        self.next_snapshot = 1

    def snapshots(self) -> list[int]:
        return sorted(int(path.name.removeprefix("snapshot-")) for path in self.folder.glob("snapshot/snapshot-*"))

    def from_java(self, values: list[str | None]) -> Row:
        cells = zip(self.columns.items(), values, strict=True)
        return {column: int(text) if text and type == "INT" else text for (column, type), text in cells}

    def select(self, condition: str) -> list[Row]:
        rows = self.db.dicts(f"SELECT * FROM {self.name} WHERE {condition}")
        return by_key(row | {"v": json.loads(row["v"])} if row.get("v") else row for row in rows)

    def check_boathouse(self, random: Random) -> None:
        rows = by_key(self.model.rows.values())
        assert self.select("true") == rows
        # A filter on the key may skip files before the merge. One on a value must not bring an older row back.
        key, number = random.choice([0, *self.model.rows, *self.model.tombstones]), random.randrange(10)
        condition, holds = random.choice(
            [
                (f"k = {key}", lambda row: row["k"] == key),
                (f"k BETWEEN {key} AND {key + 3}", lambda row: key <= row["k"] <= key + 3),
                (f"k IN ({key}, {number})", lambda row: row["k"] in (key, number)),
                (f"a < {number}", lambda row: row["a"] is not None and row["a"] < number),
                ("p = 1 AND b IS NULL", lambda row: row["p"] == 1 and row["b"] is None),
            ]
        )
        if random.random() < 0.2:
            assert self.db.value(f"SELECT count(*) FROM {self.name}") == len(rows)
        else:
            assert self.select(condition) == list(filter(holds, rows)), condition

    def check_peer(self) -> None:
        rows = by_key(self.model.rows.values())
        if self.python:
            assert by_key(dict(zip(self.columns, row, strict=True)) for row in self.python.rows(self.folder)) == rows
        elif self.model.java_can_merge:
            assert by_key(map(self.from_java, self.java.rows(self.folder))) == rows

    def check_stream(self, is_fully_compacted: bool) -> None:
        """Java's streaming scan must give the changes that were made since the last call."""
        kind, rows = self.kind, self.model.rows
        streamed = self.java.stream(self.folder, start=self.next_snapshot)
        # Buckets come in no order, so where a key has moved, those that it has left are put first.
        stays = {(bucket, values[0]): row_kind.startswith("+") for _, bucket, row_kind, values in streamed}
        streamed.sort(key=lambda change: stays[change[1], change[3][0]])
        changes = changes_by_key((row_kind, self.from_java(values)) for _, _, row_kind, values in streamed)
        if not kind.has_key:
            assert changes == [("+I", rows[key]) for key in sorted(rows.keys() - self.before.rows.keys())]
        elif kind.producer == "input":
            assert changes == changes_by_key(self.written)
        elif kind.producer == "none":
            assert {row["k"] for _, row in changes} <= {row["k"] for _, row in self.written}
            for change in changes:
                self.before.feed(*change)
            assert self.before.rows == rows
        else:
            self.unlogged |= {row["k"] for _, row in self.written}
            # Any compaction may reach the top level of some buckets, and then logs those.
            is_all_due = kind.producer == "lookup" or is_fully_compacted
            due = self.unlogged if is_all_due else self.unlogged & {row["k"] for _, row in changes}
            assert changes == compaction_changelog(kind, self.logged, rows, due)
            self.logged = {key: row for key, row in self.logged.items() if key not in due}
            self.logged |= {key: rows[key] for key in due & rows.keys()}
            self.unlogged = self.unlogged - due
        self.streamed += streamed
        self.before, self.written, self.next_snapshot = self.model.copy(), [], self.snapshots()[-1] + 1

    def check_retained_stream(self) -> None:
        """A reader that starts at the oldest snapshot must get what an earlier reader got from there."""
        start = self.snapshots()[0]
        expected = [change for change in self.streamed if change[0] >= start]
        assert sorted(self.java.stream(self.folder, start=start), key=str) == sorted(expected, key=str)
