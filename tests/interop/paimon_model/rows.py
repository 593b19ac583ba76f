"""The rows that a table should hold, and the changes that it should log."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from .kinds import Kind

Row = dict[str, Any]
# One of +I, -U, +U and -D, with its row.
Change = tuple[str, Row]


def rank(sequence: int | None) -> tuple[bool, int]:
    """NULL comes before every number."""
    return sequence is not None, sequence or 0


def aggregate(function: str | None, old: Any, new: Any) -> Any:
    if old is None or new is None:
        return old if new is None else new
    match function:
        case "sum":
            return old + new
        case "max":
            return max(old, new)
        case "listagg":
            return f"{old},{new}"
    return new


@dataclass
class Model:
    """Rows by `k`, which is unique in the append tables too."""

    kind: Kind
    rows: dict[int, Row] = field(default_factory=dict)
    # The `g` of each deleted key that a file may still hold.
    tombstones: dict[int, int | None] = field(default_factory=dict)
    # The tombstones that a compaction was free to drop or to keep. Nobody can say what a late row does to these.
    doubtful: set[int] = field(default_factory=set)
    # Java 0.9 fails on a partial update after its key's removal, and takes an aggregation's removal for a retraction.
    java_can_merge: bool = True

    def copy(self) -> "Model":
        return replace(self, rows=dict(self.rows), tombstones=dict(self.tombstones), doubtful=set(self.doubtful))

    def feed(self, row_kind: str, row: Row) -> None:
        """Gives the merge engine a row."""
        key, kind = row["k"], self.kind
        old = self.rows.get(key)
        if kind.has_sequence and rank(row["g"]) < rank(old["g"] if old else self.tombstones.get(key)):
            return
        if row_kind.startswith("+"):
            self.put(self.merged(old, row) if old else row)
        elif kind.engine == "deduplicate" or kind.removes_on_delete:
            self.remove(row)
        else:
            self.put(old | {"a": aggregate("sum", old["a"], row["a"] and -row["a"])})

    def merged(self, old: Row, new: Row) -> Row:
        if self.kind.engine in ("deduplicate", "first-row"):
            return new if self.kind.engine == "deduplicate" else old
        row = dict(old)
        for column in new.keys() - {"k", "p"}:
            function, sequence = self.kind.function(column), self.kind.groups.get(column)
            if function or not sequence:
                row[column] = aggregate(function, old[column], new[column])
            elif new[sequence] is not None and rank(new[sequence]) >= rank(old[sequence]):
                row[column] = new[column]
        return row

    def put(self, row: Row) -> None:
        if self.kind.removes_on_delete and row["k"] in self.tombstones:
            self.java_can_merge = False
        self.rows[row["k"]] = row
        self.tombstones.pop(row["k"], None)
        self.doubtful.discard(row["k"])

    def remove(self, row: Row) -> None:
        if self.kind.removes_on_delete and self.kind.engine == "aggregation":
            self.java_can_merge = False
        self.rows.pop(row["k"], None)
        self.tombstones[row["k"]] = row["g"]
        self.doubtful.discard(row["k"])

    def doubt_tombstones(self) -> None:
        self.doubtful = set(self.tombstones)

    def drop_tombstones(self) -> None:
        self.tombstones, self.doubtful, self.java_can_merge = {}, set(), True

    def must_accept(self, old: Row | None, new: Row | None) -> bool:
        """Whether UPDATE, DELETE or MERGE has no excuse to refuse this change of a row."""
        kind = self.kind
        if new is None:
            return kind.engine == "deduplicate" or kind.removes_on_delete
        if kind.has_sequence:
            return rank(new["g"]) >= rank(old["g"] if old else self.tombstones.get(new["k"]))
        if old is None or kind.engine == "deduplicate":
            return True
        return kind.engine == "partial-update" and not kind.groups and self.merged(old, new) == new


def difference(old: Row | None, new: Row | None) -> list[Change]:
    if old and new:
        return [("-U", old), ("+U", new)]
    return [(row_kind, row) for row_kind, row in [("-D", old), ("+I", new)] if row]


def compaction_changelog(kind: Kind, old: dict[int, Row], new: dict[int, Row], keys: Iterable[int]) -> list[Change]:
    """What a compaction logs for the keys that were written since the rows were `old`."""
    skips_equal_rows = kind.engine == "first-row" or "changelog-producer.row-deduplicate" in kind.options
    pairs = [(old.get(key), new.get(key)) for key in sorted(keys)]
    return [change for pair in pairs if not (skips_equal_rows and pair[0] == pair[1]) for change in difference(*pair)]
