"""Writes the metadata of a Paimon append table without buckets, with no engine."""

import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from . import avro
from .avro import NULL, PRESENT, Schema

TYPES = {"long": "BIGINT", "double": "DOUBLE", "string": "STRING"}
MANIFEST_VERSION, ADD, NO_BUCKETS = 2, 0, -1
COMMIT_MILLISECONDS = 1_700_000_000_000


def record(name: str, **fields: Any) -> Schema:
    """A field whose type is a list is a union with null."""
    return avro.record_schema(
        name,
        *(
            {"name": key, "type": avro_type, **({"default": None} if isinstance(avro_type, list) else {})}
            for key, avro_type in fields.items()
        ),
    )


def stats_schema(name: str) -> Schema:
    null_counts = ["null", {"type": "array", "items": ["null", "long"]}]
    return record(name, _MIN_VALUES="bytes", _MAX_VALUES="bytes", _NULL_COUNTS=null_counts)


ENTRY = record(
    "record",
    _VERSION="int",
    _KIND="int",
    _PARTITION="bytes",
    _BUCKET="int",
    _TOTAL_BUCKETS="int",
    _FILE=record(
        "record__FILE",
        _FILE_NAME="string",
        _FILE_SIZE="long",
        _ROW_COUNT="long",
        _MIN_KEY="bytes",
        _MAX_KEY="bytes",
        _KEY_STATS=stats_schema("record__FILE__KEY_STATS"),
        _VALUE_STATS=stats_schema("record__FILE__VALUE_STATS"),
        _MIN_SEQUENCE_NUMBER="long",
        _MAX_SEQUENCE_NUMBER="long",
        _SCHEMA_ID="long",
        _LEVEL="int",
        _EXTRA_FILES={"type": "array", "items": "string"},
        _CREATION_TIME=["null", {"type": "long", "logicalType": "timestamp-millis"}],
        _DELETE_ROW_COUNT=["null", "long"],
        _EMBEDDED_FILE_INDEX=["null", "bytes"],
        _FILE_SOURCE=["null", "int"],
        _VALUE_STATS_COLS=["null", {"type": "array", "items": "string"}],
    ),
)
MANIFEST_FILE = record(
    "record",
    _VERSION="int",
    _FILE_NAME="string",
    _FILE_SIZE="long",
    _NUM_ADDED_FILES="long",
    _NUM_DELETED_FILES="long",
    _PARTITION_STATS=stats_schema("record__PARTITION_STATS"),
    _SCHEMA_ID="long",
)


@dataclass(frozen=True)
class File:
    """A Parquet file without NULLs."""

    name: str
    size_bytes: int
    rows: int
    partition: int
    # The 8-byte slots of a binary row, one for each column.
    min_values: bytes
    max_values: bytes


@cache
def row_header(columns: int) -> bytes:
    """What precedes the slots: Avro's length, the number of columns, and a bit set that marks none as NULL."""
    header = columns.to_bytes(4, "big") + bytes((columns + 8 + 63) // 64 * 8)
    return avro.long(len(header) + 8 * columns) + header


def binary_row(slots: bytes) -> bytes:
    return row_header(len(slots) // 8) + slots


@cache
def no_nulls(columns: int) -> bytes:
    return PRESENT + avro.array([PRESENT + avro.long(0)] * columns)


def stats(min_values: bytes, max_values: bytes) -> bytes:
    return binary_row(min_values) + binary_row(max_values) + no_nulls(len(min_values) // 8)


def long_slot(value: int) -> bytes:
    return value.to_bytes(8, "little", signed=True)


@cache
def entry_template(partition: int, size_bytes: int, rows: int) -> tuple[bytes, bytes, bytes]:
    """An entry's bytes before the file's name, between that and its statistics, and after those."""
    kind = avro.long(MANIFEST_VERSION) + avro.long(ADD)
    head = kind + binary_row(long_slot(partition)) + avro.long(0) + avro.long(NO_BUCKETS)
    no_key = binary_row(b"") * 2 + stats(b"", b"")
    middle = avro.long(size_bytes) + avro.long(rows) + no_key
    sequence_numbers, schema_and_level, zero = avro.long(0) + avro.long(rows - 1), avro.long(0) * 2, avro.long(0)
    optional = [PRESENT + avro.long(COMMIT_MILLISECONDS), PRESENT + zero, NULL, PRESENT + zero, NULL]
    return head, middle, sequence_numbers + schema_and_level + avro.array([]) + b"".join(optional)


def encode_entry(file: File) -> bytes:
    head, middle, tail = entry_template(file.partition, file.size_bytes, file.rows)
    return b"".join([head, avro.string(file.name), middle, stats(file.min_values, file.max_values), tail])


class Writer:
    """Writes a table of one snapshot. It is partitioned by its first column, which is a long."""

    def __init__(self, folder: Path, columns: dict[str, str]) -> None:
        self.folder, self.columns, self.rows = folder, columns, 0
        self.manifests: list[bytes] = []
        for name in ("schema", "snapshot", "manifest"):
            (folder / name).mkdir(parents=True)

    def add_manifest(self, files: Sequence[File]) -> None:
        name, partitions = f"manifest-{len(self.manifests)}", [file.partition for file in files]
        size = self._write(name, ENTRY, [encode_entry(file) for file in files])
        counts = avro.long(size) + avro.long(len(files)) + avro.long(0)
        bounds = stats(long_slot(min(partitions)), long_slot(max(partitions)))
        self.manifests.append(avro.long(MANIFEST_VERSION) + avro.string(name) + counts + bounds + avro.long(0))
        self.rows += sum(file.rows for file in files)

    def finish(self) -> None:
        # Field ids count from 1, so that an Iceberg table can have the same Parquet files.
        fields = [
            {"id": field_id, "name": name, "type": TYPES[column_type]}
            for field_id, (name, column_type) in enumerate(self.columns.items(), 1)
        ]
        schema = {
            "version": 3,
            "id": 0,
            "fields": fields,
            "highestFieldId": len(fields),
            "partitionKeys": list(self.columns)[:1],
            "primaryKeys": [],
            "options": {"file.format": "parquet"},
            "timeMillis": COMMIT_MILLISECONDS,
        }
        self._write("manifest-list-0", MANIFEST_FILE, [])
        self._write("manifest-list-1", MANIFEST_FILE, self.manifests)
        snapshot = {
            "version": 3,
            "id": 1,
            "schemaId": 0,
            "baseManifestList": "manifest-list-0",
            "deltaManifestList": "manifest-list-1",
            "changelogManifestList": None,
            "commitUser": "benchmark",
            "commitIdentifier": (1 << 63) - 1,
            "commitKind": "APPEND",
            "timeMillis": COMMIT_MILLISECONDS,
            "logOffsets": {},
            "totalRecordCount": self.rows,
            "deltaRecordCount": self.rows,
            "changelogRecordCount": 0,
        }
        (self.folder / "schema/schema-0").write_text(json.dumps(schema))
        (self.folder / "snapshot/snapshot-1").write_text(json.dumps(snapshot))
        for hint in ("EARLIEST", "LATEST"):
            (self.folder / "snapshot" / hint).write_text("1")

    def _write(self, name: str, schema: Schema, records: Sequence[bytes]) -> int:
        return avro.write(self.folder / "manifest" / name, schema, records, "zstandard", {})


def shallow_clone(table: Path, clone: Path, writable_partition: str) -> None:
    """Makes a table with the same files. Paimon's paths are relative, so the folders that are only read are links."""
    for name in ("schema", "snapshot", writable_partition):
        shutil.copytree(table / name, clone / name)
    shutil.copytree(table / "manifest", clone / "manifest", copy_function=os.link)
    for partition in table.glob("*=*"):
        if partition.name != writable_partition:
            (clone / partition.name).symlink_to(partition)
