"""Tables with more files or commits than an engine could write in good time."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from . import iceberg_metadata, paimon_metadata
from .servers import Row, rows_of

ARROW_TYPES = {"long": pa.int64(), "double": pa.float64(), "string": pa.string()}
COLUMNS = {"part": "long", "id": "long"} | {f"c{n:02}": list(ARROW_TYPES)[n % 3] for n in range(28)}
DOUBLES, STRINGS = (np.array([each == wanted for each in COLUMNS.values()]) for wanted in ("double", "string"))
PARTITIONS_PER_MANIFEST, FILES_PER_PARTITION, ROWS_PER_FILE = 10, 100, 10
# A string of up to 7 bytes lies in its slot of a Paimon binary row, so every bound has a fixed place.
STRING_BYTES = 7
MAX_BOUND_SLACK = 1_000_000

UPSERT_COLUMNS = {"id": "long", "amount": "long"}
ROWS_PER_UPSERT = 1000

Numbers = NDArray[np.int64]
Bytes = NDArray[np.uint8]


def arrow_schema(columns: dict[str, str]) -> pa.Schema:
    return pa.schema(
        pa.field(name, ARROW_TYPES[column_type], metadata={"PARQUET:field_id": str(field_id)})
        for field_id, (name, column_type) in enumerate(columns.items(), 1)
    )


SCHEMA = arrow_schema(COLUMNS)


def write_parquet(table: pa.Table, path: str) -> int:
    pq.write_table(table, path, compression="zstd", use_dictionary=False, store_schema=False)
    return os.path.getsize(path)


@dataclass(frozen=True)
class ManyFiles:
    """One set of Parquet files, which is both an Iceberg table and a Paimon table.

    The files of the target partition all differ. Those of any other partition are hard links to one file.
    """

    folder: Path
    manifests: int

    @property
    def files(self) -> int:
        return self.manifests * PARTITIONS_PER_MANIFEST * FILES_PER_PARTITION

    @property
    def target_partition(self) -> int:
        return self.manifests * PARTITIONS_PER_MANIFEST // 2 + 3

    def rows(self, partition: int) -> list[Row]:
        """The distinct rows of a partition, in the order of their ids."""
        return rows_of(as_arrow(self._numbers(partition).reshape(-1, len(COLUMNS))))

    def write(self, unfinished: Path) -> None:
        iceberg = iceberg_metadata.Writer(unfinished, self.folder, COLUMNS, is_partitioned=True)
        paimon = paimon_metadata.Writer(unfinished, COLUMNS)
        for first in range(0, self.manifests * PARTITIONS_PER_MANIFEST, PARTITIONS_PER_MANIFEST):
            partitions = range(first, first + PARTITIONS_PER_MANIFEST)
            files = [file for partition in partitions for file in self._write_partition(unfinished, partition)]
            iceberg.add_manifest([file for file, _ in files])
            paimon.add_manifest([file for _, file in files])
        iceberg.commit("append")
        iceberg.finish()
        paimon.finish()

    def _numbers(self, partition: int) -> Numbers:
        """A number for each distinct file, row and column. Doubles and strings are made from them."""
        files = FILES_PER_PARTITION if partition == self.target_partition else 1
        rng, shape = np.random.default_rng([1, partition]), (files, ROWS_PER_FILE, len(COLUMNS))
        numbers = rng.integers(MAX_BOUND_SLACK, 10**STRING_BYTES - MAX_BOUND_SLACK, shape)
        first_id = partition * FILES_PER_PARTITION * ROWS_PER_FILE
        numbers[:, :, 0] = partition
        numbers[:, :, 1] = first_id + np.arange(files * ROWS_PER_FILE).reshape(files, ROWS_PER_FILE)
        return numbers

    def _write_partition(self, root: Path, partition: int) -> list[tuple[iceberg_metadata.File, paimon_metadata.File]]:
        rng, numbers = np.random.default_rng([2, partition]), self._numbers(partition)
        bucket = f"part={partition}/bucket-0"
        folder, location = f"{root}/{bucket}", f"{self.folder}/{bucket}"
        os.makedirs(folder)
        prefixes = rng.bytes(16 * FILES_PER_PARTITION).hex(" ", 16).split()
        names = [f"data-{prefix}-0.parquet" for prefix in prefixes]
        sizes = [write_parquet(as_arrow(rows), f"{folder}/{names[index]}") for index, rows in enumerate(numbers)]
        for name in names[len(numbers) :]:
            os.link(f"{folder}/{names[0]}", f"{folder}/{name}")
            sizes.append(sizes[0])

        # Equal bounds would compress far better than a real table's, so each file's are widened at random.
        slack = rng.integers(0, MAX_BOUND_SLACK, (2, FILES_PER_PARTITION, len(COLUMNS)))
        slack[:, :, :2] = 0
        lower, upper = as_slots(numbers.min(axis=1) - slack[0]), as_slots(numbers.max(axis=1) + slack[1])
        iceberg_bounds = zip(as_iceberg_bounds(lower), as_iceberg_bounds(upper), strict=True)
        paimon_bounds = zip(split_rows(lower), split_rows(upper), strict=True)
        return [
            (
                iceberg_metadata.File(f"{location}/{name}", size, ROWS_PER_FILE, partition, *in_iceberg),
                paimon_metadata.File(name, size, ROWS_PER_FILE, partition, *in_paimon),
            )
            for name, size, in_iceberg, in_paimon in zip(names, sizes, iceberg_bounds, paimon_bounds, strict=True)
        ]


def as_arrow(rows: Numbers) -> pa.Table:
    def column(numbers: Numbers, column_type: str) -> pa.Array:
        if column_type == "string":
            return pa.array([f"{number:0{STRING_BYTES}}" for number in numbers.tolist()], pa.string())
        return pa.array(numbers / 100 if column_type == "double" else numbers)

    return pa.Table.from_arrays(list(map(column, rows.T, COLUMNS.values())), schema=SCHEMA)


def as_slots(rows: Numbers) -> Bytes:
    """The values as in a Paimon binary row: 8 bytes each, of which a string's last holds its length."""
    words = rows.astype("<i8")
    words[:, DOUBLES] = (rows[:, DOUBLES] / 100).astype("<f8").view("<i8")
    slots = words.view(np.uint8).reshape(*rows.shape, 8)
    digits = rows[:, STRINGS, np.newaxis] // 10 ** np.arange(STRING_BYTES)[::-1] % 10
    slots[:, STRINGS, :STRING_BYTES] = digits + ord("0")
    slots[:, STRINGS, STRING_BYTES] = 0x80 | STRING_BYTES
    return slots.reshape(len(rows), -1)


# The encoded bounds of a file, with a byte that occurs nowhere else in the place of each value's bytes.
BOUNDS_TEMPLATE = np.frombuffer(
    iceberg_metadata.encode_bounds([b"\xff" * (STRING_BYTES if is_string else 8) for is_string in STRINGS]), np.uint8
)
IS_VALUE_BYTE = np.array([offset < STRING_BYTES or not is_string for is_string in STRINGS for offset in range(8)])


def as_iceberg_bounds(slots: Bytes) -> list[bytes]:
    encoded = np.tile(BOUNDS_TEMPLATE, (len(slots), 1))
    encoded[:, BOUNDS_TEMPLATE == 0xFF] = slots[:, IS_VALUE_BYTE]
    return split_rows(encoded)


def split_rows(matrix: Bytes) -> list[bytes]:
    return [row.tobytes() for row in matrix]


@dataclass(frozen=True)
class Upserts:
    """An Iceberg table as Flink's upserts leave it: each commit has a data file and an equality delete of its keys.

    Only the last commit repeats keys, the first's, so that a reader which skips deletes gets the wrong totals.
    """

    folder: Path
    commits: int

    def totals(self) -> list[Row]:
        """The number of rows, and the sum of each column. A row's amount is the commit that wrote it."""
        amounts = {key: commit for commit in range(self.commits) for key in self._keys(commit)}
        return [(len(amounts), sum(amounts), sum(amounts.values()))]

    def _keys(self, commit: int) -> range:
        first = commit % (self.commits - 1) * ROWS_PER_UPSERT
        return range(first, first + ROWS_PER_UPSERT)

    def write(self, unfinished: Path) -> None:
        writer = iceberg_metadata.Writer(unfinished, self.folder, UPSERT_COLUMNS, is_partitioned=False)
        (unfinished / "data").mkdir()

        def write_file(name: str, table: pa.Table) -> iceberg_metadata.File:
            size = write_parquet(table, f"{unfinished}/data/{name}")
            lower, upper = (
                iceberg_metadata.encode_bounds([iceberg_metadata.long_bound(each[row].as_py()) for each in table])
                for row in (0, -1)
            )
            return iceberg_metadata.File(f"{self.folder}/data/{name}", size, len(table), None, lower, upper)

        for commit in range(self.commits):
            rows = pa.table([self._keys(commit), [commit] * ROWS_PER_UPSERT], schema=arrow_schema(UPSERT_COLUMNS))
            writer.add_manifest([write_file(f"{commit}.parquet", rows)])
            deletes = write_file(f"{commit}-deletes.parquet", rows.select(["id"]))
            writer.add_manifest([deletes], iceberg_metadata.EQUALITY_DELETES)
            writer.commit("overwrite")
        writer.finish()
