"""Random writes and maintenance by Boathouse and by Java, each applied to the model too and printed."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from random import Random
from typing import Any

from adbc_driver_manager import NotSupportedError

from model import files

from .rows import Change, Row, difference, rank
from .table import Table

KEY_COUNT = 16
Step = Callable[[], None]


def literal(value: Any) -> str:
    if isinstance(value, dict):
        return f"parse_json('{json.dumps(value)}')"
    return "NULL" if value is None else repr(value)


def values_clause(rows: list[Row]) -> str:
    return "VALUES " + ", ".join(f"({', '.join(map(literal, row.values()))})" for row in rows)


class Steps:
    def __init__(self, table: Table, random: Random) -> None:
        self.table, self.kind, self.name, self.random = table, table.kind, table.name, random
        # A retraction from an aggregation would clear `p`, unless it is in the key.
        needs_partitions = self.kind.is_cross_partition or self.kind.retractions and self.kind.engine == "aggregation"
        self.is_partitioned = needs_partitions or random.random() < 0.4
        self.row_count = 0
        self.in_transaction = False
        self.is_fully_compacted = False

    def run(self, count: int) -> None:
        """Checks the table after each of `count` steps. Java, if there is one, takes every third."""
        strategies = [None, "minor", "full"] if self.kind.has_key else [None, "full"]
        compactions = [partial(self.compact, strategy) for strategy in strategies]
        changes = [self.insert, self.update, self.delete, self.merge]
        ours = self.shuffled([*changes, self.insert, self.transaction, *compactions, self.clean])
        theirs = self.shuffled([*[self.java_write] * 3, self.java_compact, self.java_expire])
        self.create()
        self.checked(self.random.choice([self.insert, self.java_write]) if self.table.java else self.insert)
        for number in range(count):
            self.checked(next(theirs if self.table.java and number % 3 == 0 else ours))

    def shuffled(self, steps: list[Step]) -> Iterator[Step]:
        """Each step comes once before any comes again, so that a short run has them all."""
        while True:
            yield from self.random.sample(steps, len(steps))

    def checked(self, step: Step) -> None:
        self.is_fully_compacted = False
        step()
        if self.kind.compacts_each_write:
            self.table.model.doubt_tombstones()
        self.table.check_boathouse(self.random)
        self.table.check_peer()
        if self.table.java:
            self.table.check_stream(self.is_fully_compacted)

    def sql(self, statement: str) -> int:
        print(f"{statement};")
        return self.table.db.execute(statement)

    def java(self, command: str, **arguments: Any) -> int:
        print(f"-- java.{command}({', '.join(f'{name}={value!r}' for name, value in arguments.items())})")
        return getattr(self.table.java, command)(self.table.folder, **arguments)

    def create(self) -> None:
        # With a low trigger, a few commits are enough to fill the middle levels.
        options = self.kind.options | {
            "num-sorted-run.compaction-trigger": self.random.choice("235"),
            "num-levels": "6",
        }
        if self.is_partitioned:
            options["partition"] = "p"
        if self.kind.has_key:
            options["primary-key"] = "k,p" if self.is_partitioned and not self.kind.is_cross_partition else "k"
        elif "bucket" not in options:
            options["bucket"] = "-1"
        if self.table.java and self.random.random() < 0.5:
            self.java("create", columns=self.table.columns, options=options)
        else:
            columns = ", ".join(f"{column} {type}" for column, type in self.table.columns.items())
            properties = ", ".join(f"'{key}' = '{value}'" for key, value in options.items())
            self.sql(f"CREATE TABLE {self.name} ({columns}) TBLPROPERTIES ({properties})")

    def random_keys(self, count: int) -> list[int]:
        """Keys that repeat. They often come from a narrow range, so that some files overlap and some do not."""
        if not self.kind.has_key:
            self.row_count += count
            return list(range(self.row_count - count, self.row_count))
        width = self.random.choice([4, KEY_COUNT, KEY_COUNT])
        first = self.random.randrange(KEY_COUNT - width + 1)
        return self.random.choices(range(first, first + width), k=count)

    def random_row(self, key: int, op: str) -> Row:
        random, model = self.random, self.table.model
        values = {column: random.randrange(10) for column in ["g", "h", "a", "c"]} | {"b": random.choice("uvwxyz")}
        values["v"] = {"n": random.randrange(10), random.choice("st"): [True, "text"]}
        row = {column: values.get(column) if random.random() < 0.8 else None for column in self.table.columns}
        # Java shows a group's values without their sequence only until it merges the row with another.
        row |= {column: None for column, sequence in self.kind.groups.items() if row[sequence] is None}
        if self.kind.has_sequence and key in model.doubtful:
            row["g"] = max(row["g"], model.tombstones[key], key=rank)
        return row | {"k": key, "p": random.randrange(2) if self.kind.is_cross_partition else key % 2, "op": op}

    def feed(self, keys: list[int], has_kinds: bool) -> list[Change]:
        """Gives the model a random row for each key. Unless the writer `has_kinds`, all are inserts."""
        changes, model, retractions = [], self.table.model, self.kind.retractions if has_kinds else []
        # Java logs a first row with the kind that it came with.
        additions = ["+I"] if self.kind.engine == "first-row" else ["+I", "+U"]
        for key in keys:
            # A retraction from a sum that does not exist is a row or none, by how the files were merged.
            may_retract = retractions and (key in model.rows or self.kind.engine == "deduplicate")
            row_kind = self.random.choice(retractions if may_retract and self.random.random() < 0.3 else additions)
            changes.append((row_kind if has_kinds else "+I", self.random_row(key, row_kind)))
            model.feed(*changes[-1])
        self.table.written += changes
        return changes

    def insert(self) -> None:
        changes = self.feed(self.random_keys(self.random.randint(4, 12)), self.kind.has_row_kind)
        self.sql(f"INSERT INTO {self.name} {values_clause([row for _, row in changes])}")

    def change(self, statement: str, pairs: list[tuple[Row | None, Row | None]]) -> None:
        """The statement must turn each old row into its new one, or be refused and write nothing."""
        model, present = self.table.model, files.present(self.table.folder)
        try:
            count = self.sql(statement)
        except NotSupportedError as error:
            print(f"-- refused: {error}")
            assert not all(model.must_accept(old, new) for old, new in pairs), error
            # A transaction writes the metadata of its earlier statements when the next one reads the table.
            added = files.present(self.table.folder) - present
            assert [path for path in added if path.suffix == ".parquet" or not self.in_transaction] == []
            return
        assert count == len(pairs)
        for old, new in pairs:
            if new:
                model.put(new)
            else:
                model.remove(old)
            self.table.written += difference(old, new)

    def random_condition(self) -> tuple[str, list[Row]]:
        """A condition, and the rows that meet it."""
        rows = self.table.model.rows
        key, number = self.random.choice([*rows] or [0]), self.random.randrange(5)
        condition, holds = self.random.choice(
            [
                (f"k = {key}", lambda row: row["k"] == key),
                (f"k BETWEEN {key} AND {key + 3}", lambda row: key <= row["k"] <= key + 3),
                (f"k = {key} OR c = {number}", lambda row: row["k"] == key or row["c"] == number),
            ]
        )
        return condition, list(filter(holds, rows.values()))

    def update(self) -> None:
        def added(column: str, amount: int) -> tuple[str, str, Callable[[Row], Any]]:
            return column, f"{column} + {amount}", lambda row: None if row[column] is None else row[column] + amount

        choices = [added("a", 1), added("c", 2), added("g", 1), added("g", -1)]
        choices += [("b", "'set'", lambda _: "set"), ("c", "NULL", lambda _: None)]
        if self.kind.is_cross_partition or not self.kind.has_key:
            choices += [("p", "1 - p", lambda row: 1 - row["p"])] * 2
        column, expression, compute = self.random.choice(choices)
        condition, rows = self.random_condition()
        pairs = [(row, row | {column: compute(row)}) for row in rows]
        self.change(f"UPDATE {self.name} SET {column} = {expression} WHERE {condition}", pairs)

    def delete(self) -> None:
        condition, rows = self.random_condition()
        self.change(f"DELETE FROM {self.name} WHERE {condition}", [(row, None) for row in rows])

    def merge(self) -> None:
        rows = self.table.model.rows
        keys = sorted({*self.random.sample(list(rows), min(len(rows), 2)), *self.random_keys(3)})
        source = [self.random_row(key, self.random.choice(["+I", "+I", "-D"])) for key in keys]
        deletes, pairs = self.random.random() < 0.5, []
        for row in source:
            old = rows.get(row["k"])
            if old and deletes and row["op"] == "-D":
                pairs.append((old, None))
            else:
                pairs.append((old, old | {"c": row["k"], "op": row["op"]} if old else row))
        self.change(
            f"MERGE INTO {self.name} t USING ({values_clause(source)}) s({', '.join(self.table.columns)}) ON t.k = s.k"
            + " WHEN MATCHED AND s.op = '-D' THEN DELETE" * deletes
            + " WHEN MATCHED THEN UPDATE SET c = s.k, op = s.op WHEN NOT MATCHED THEN INSERT *",
            pairs,
        )

    def transaction(self) -> None:
        start, snapshots = self.table.model.copy(), self.table.snapshots()
        self.sql("BEGIN")
        self.in_transaction = True
        for step in self.random.sample([self.insert, self.insert, self.update, self.delete, self.merge], 3):
            step()
            if self.kind.compacts_each_write:
                self.table.model.doubt_tombstones()
        self.table.check_boathouse(self.random)
        assert self.table.snapshots() == snapshots
        self.in_transaction = False
        if self.random.random() < 0.85:
            self.sql("COMMIT")
        else:
            self.sql("ROLLBACK")
            self.table.model, self.table.written = start, []

    def compact(self, strategy: str | None) -> None:
        argument = f", compact_strategy => '{strategy}'" if strategy else ""
        self.sql(f"CALL sys.compact(table => '{self.name}'{argument})")
        if strategy == "minor":
            return
        self.is_fully_compacted = True
        if strategy == "full" or not self.kind.has_sequence:
            self.table.model.drop_tombstones()
        elif self.kind.compacts_each_write or self.kind.producer == "full-compaction":
            self.table.model.doubt_tombstones()

    def clean(self, retained: int = 3) -> None:
        """After expiry and orphan removal, the folder holds what the snapshots reach and nothing else."""
        table, future = f"table => '{self.name}'", "older_than => '9999-01-01'"
        snapshots = self.table.snapshots()
        self.sql(f"CALL sys.expire_snapshots({table}, {future}, retain_last => {retained})")
        self.sql(f"CALL sys.remove_orphan_files({table}, {future}, force => true)")
        assert self.table.snapshots() == snapshots[-retained:]
        assert files.present(self.table.folder) == files.needed_by_paimon(self.table.folder)
        if self.table.java:
            self.table.check_retained_stream()

    def java_write(self) -> None:
        kind, model = self.kind, self.table.model
        if kind.has_vectors and not kind.has_key and model.rows and self.random.random() < 0.4:
            keys = self.random.sample(list(model.rows), min(len(model.rows), 3))
            self.java("mark_deleted", keys=keys)
            for key in keys:
                model.remove(model.rows[key])
            return
        keys = self.random_keys(self.random.randint(4, 12))
        # Java 0.9 loses a removal when it merges it with newer rows only, so here it must merge nothing.
        options = {"write-only": "true"} if kind.removes_on_delete else {}
        changes = self.feed(sorted(set(keys)) if kind.removes_on_delete else keys, kind.has_key)
        if kind.removes_on_delete:
            # A later row would start from the values of the delete.
            blank = dict.fromkeys(["g", "h", "a", "b", "c"])
            changes = [(row_kind, row | blank if row_kind == "-D" else row) for row_kind, row in changes]
        last = max(self.table.snapshots(), default=0)
        rows, kinds = [list(row.values()) for _, row in changes], [row_kind for row_kind, _ in changes]
        has_compacted = self.java("write", rows=rows, kinds=kinds, options=options) > last + 1
        if has_compacted:
            model.doubt_tombstones()

    def java_compact(self) -> None:
        if not self.table.model.java_can_merge:
            self.compact("full")
            return
        self.java("compact")
        self.table.model.doubt_tombstones()
        self.is_fully_compacted = True

    def java_expire(self) -> None:
        self.java("expire")
        self.table.check_retained_stream()
        self.java_write()
