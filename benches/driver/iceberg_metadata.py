"""Writes the metadata of an Iceberg version 2 table, with no engine."""

import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from . import avro
from .avro import NULL, PRESENT, Schema

DATA, EQUALITY_DELETES = 0, 2
ADDED = 1
FIRST_COMMIT_MILLISECONDS = 1_700_000_000_000


def field(field_id: int, name: str, avro_type: Any) -> Schema:
    return {"name": name, "type": avro_type, "field-id": field_id}


def optional(field_id: int, name: str, avro_type: Any) -> Schema:
    return {**field(field_id, name, ["null", avro_type]), "default": None}


def list_of(element_id: int, avro_type: Any) -> Schema:
    return {"type": "array", "items": avro_type, "element-id": element_id}


def by_column(key_id: int, avro_type: str) -> Schema:
    key, value = field(key_id, "key", "int"), field(key_id + 1, "value", avro_type)
    return {"type": "array", "logicalType": "map", "items": avro.record_schema(f"k{key_id}_v{key_id + 1}", key, value)}


def entry_schema(partition_fields: Sequence[Schema]) -> Schema:
    data_file = avro.record_schema(
        "r2",
        field(134, "content", "int"),
        field(100, "file_path", "string"),
        field(101, "file_format", "string"),
        field(102, "partition", avro.record_schema("r102", *partition_fields)),
        field(103, "record_count", "long"),
        field(104, "file_size_in_bytes", "long"),
        optional(108, "column_sizes", by_column(117, "long")),
        optional(109, "value_counts", by_column(119, "long")),
        optional(110, "null_value_counts", by_column(121, "long")),
        optional(137, "nan_value_counts", by_column(138, "long")),
        optional(125, "lower_bounds", by_column(126, "bytes")),
        optional(128, "upper_bounds", by_column(129, "bytes")),
        optional(131, "key_metadata", "bytes"),
        optional(132, "split_offsets", list_of(133, "long")),
        optional(135, "equality_ids", list_of(136, "int")),
        optional(140, "sort_order_id", "int"),
    )
    return avro.record_schema(
        "manifest_entry",
        field(0, "status", "int"),
        optional(1, "snapshot_id", "long"),
        optional(3, "sequence_number", "long"),
        optional(4, "file_sequence_number", "long"),
        field(2, "data_file", data_file),
    )


PARTITION_SUMMARY = avro.record_schema(
    "r508",
    field(509, "contains_null", "boolean"),
    optional(518, "contains_nan", "boolean"),
    optional(510, "lower_bound", "bytes"),
    optional(511, "upper_bound", "bytes"),
)
MANIFEST_FILE = avro.record_schema(
    "manifest_file",
    field(500, "manifest_path", "string"),
    field(501, "manifest_length", "long"),
    field(502, "partition_spec_id", "int"),
    field(517, "content", "int"),
    field(515, "sequence_number", "long"),
    field(516, "min_sequence_number", "long"),
    field(503, "added_snapshot_id", "long"),
    field(504, "added_files_count", "int"),
    field(505, "existing_files_count", "int"),
    field(506, "deleted_files_count", "int"),
    field(512, "added_rows_count", "long"),
    field(513, "existing_rows_count", "long"),
    field(514, "deleted_rows_count", "long"),
    optional(507, "partitions", list_of(508, PARTITION_SUMMARY)),
)


@dataclass(frozen=True)
class File:
    """A Parquet file without NULLs. An equality-delete file holds only the table's first column."""

    path: str
    size_bytes: int
    rows: int
    partition: int | None
    # As `encode_bounds` gives them.
    lower_bounds: bytes
    upper_bounds: bytes


def long_bound(value: int) -> bytes:
    return value.to_bytes(8, "little", signed=True)


def encode_bounds(bounds: Sequence[bytes]) -> bytes:
    """One bound for each column, in order."""
    return avro.array([avro.long(field_id) + avro.binary(bound) for field_id, bound in enumerate(bounds, 1)])


@cache
def encode_counts(types: tuple[str, ...], rows: int, size_bytes: int) -> bytes:
    """The sizes of the columns, and their counts of values, NULLs and NaNs."""
    columns = range(1, len(types) + 1)
    doubles = [field_id for field_id in columns if types[field_id - 1] == "double"]
    counts = [(columns, size_bytes // len(types)), (columns, rows), (columns, 0), (doubles, 0)]
    return b"".join(
        PRESENT + avro.array([avro.long(field_id) + avro.long(count) for field_id in field_ids])
        for field_ids, count in counts
    )


class Writer:
    """Writes into `folder`, which will be renamed to `location`. A snapshot's id is its sequence number."""

    def __init__(self, folder: Path, location: Path, columns: dict[str, str], is_partitioned: bool) -> None:
        """A partitioned table is partitioned by its first column, which is a long."""
        self.folder, self.location = folder / "metadata", location / "metadata"
        self.folder.mkdir(parents=True)
        self.types = tuple(columns.values())
        fields = [
            {"id": field_id, "name": name, "required": False, "type": column_type}
            for field_id, (name, column_type) in enumerate(columns.items(), 1)
        ]
        self.schema = {"type": "struct", "schema-id": 0, "fields": fields}
        keys = list(columns)[:1] if is_partitioned else []
        self.spec = [{"name": key, "transform": "identity", "source-id": 1, "field-id": 1000} for key in keys]
        self.entry_schema = entry_schema([optional(1000, key, "long") for key in keys])
        self.manifests: list[bytes] = []
        self.snapshots: list[dict[str, Any]] = []
        self.totals = dict.fromkeys(
            ["data-files", "delete-files", "records", "equality-deletes", "position-deletes", "files-size"], 0
        )

    def add_manifest(self, files: Sequence[File], content: int = DATA) -> None:
        """Adds the files to the next snapshot."""
        is_data, name, snapshot = content == DATA, f"manifest-{len(self.manifests)}.avro", len(self.snapshots) + 1
        header = {
            "schema": json.dumps(self.schema),
            "partition-spec": json.dumps(self.spec),
            "partition-spec-id": "0",
            "format-version": "2",
            "content": "data" if is_data else "deletes",
        }
        entries = self._entries(files, content, snapshot)
        size = avro.write(self.folder / name, self.entry_schema, entries, "deflate", header)

        rows, summaries = sum(file.rows for file in files), []
        if partitions := [file.partition for file in files if file.partition is not None]:
            bounds = (PRESENT + avro.binary(long_bound(bound)) for bound in (min(partitions), max(partitions)))
            false = b"\x00"
            summaries.append(false + PRESENT + false + b"".join(bounds))
        numbers = [size, 0, 0 if is_data else 1, snapshot, snapshot, snapshot, len(files), 0, 0, rows, 0, 0]
        path = avro.string(str(self.location / name))
        self.manifests.append(path + b"".join(map(avro.long, numbers)) + PRESENT + avro.array(summaries))
        self.totals["data-files" if is_data else "delete-files"] += len(files)
        self.totals["records" if is_data else "equality-deletes"] += rows
        self.totals["files-size"] += sum(file.size_bytes for file in files)

    def _entries(self, files: Sequence[File], content: int, snapshot: int) -> list[bytes]:
        types = self.types if content == DATA else self.types[:1]
        # Null sequence numbers are inherited from the manifest list.
        head = avro.long(ADDED) + PRESENT + avro.long(snapshot) + NULL + NULL + avro.long(content)
        equality_ids = NULL if content == DATA else PRESENT + avro.array([avro.long(1)])
        tail = NULL + PRESENT + avro.array([avro.long(4)]) + equality_ids + PRESENT + avro.long(0)

        @cache
        def middle(partition: int | None, rows: int, size_bytes: int) -> bytes:
            values = b"" if partition is None else PRESENT + avro.long(partition)
            counts = avro.long(rows) + avro.long(size_bytes) + encode_counts(types, rows, size_bytes)
            return avro.string("PARQUET") + values + counts

        return [
            b"".join(
                [head, avro.string(file.path), middle(file.partition, file.rows, file.size_bytes)]
                + [PRESENT, file.lower_bounds, PRESENT, file.upper_bounds, tail]
            )
            for file in files
        ]

    def commit(self, operation: str) -> None:
        number = len(self.snapshots) + 1
        name = f"snap-{number}.avro"
        header = {"snapshot-id": str(number), "sequence-number": str(number), "format-version": "2"}
        avro.write(self.folder / name, MANIFEST_FILE, self.manifests, "deflate", header)
        self.snapshots.append(
            {
                "snapshot-id": number,
                **({"parent-snapshot-id": number - 1} if self.snapshots else {}),
                "sequence-number": number,
                "timestamp-ms": FIRST_COMMIT_MILLISECONDS + number,
                "summary": {"operation": operation, **{f"total-{key}": str(n) for key, n in self.totals.items()}},
                "manifest-list": str(self.location / name),
                "schema-id": 0,
            }
        )

    def finish(self) -> None:
        current = len(self.snapshots)
        metadata = {
            "format-version": 2,
            "table-uuid": str(uuid.UUID(int=1, version=4)),
            "location": str(self.location.parent),
            "last-sequence-number": current,
            "last-updated-ms": FIRST_COMMIT_MILLISECONDS + current,
            "last-column-id": len(self.types),
            "current-schema-id": 0,
            "schemas": [self.schema],
            "default-spec-id": 0,
            "partition-specs": [{"spec-id": 0, "fields": self.spec}],
            "last-partition-id": 999 + len(self.spec),
            "default-sort-order-id": 0,
            "sort-orders": [{"order-id": 0, "fields": []}],
            "properties": {},
            "current-snapshot-id": current,
            "refs": {"main": {"snapshot-id": current, "type": "branch"}},
            "snapshots": self.snapshots,
            "snapshot-log": [{key: each[key] for key in ("timestamp-ms", "snapshot-id")} for each in self.snapshots],
        }
        metadata_file(self.folder.parent).write_text(json.dumps(metadata))


def metadata_file(table: Path) -> Path:
    return table / "metadata/v1.metadata.json"


def shallow_clone(table: Path, clone: Path) -> Path:
    """Makes a table with the same files, whose own writes go to `clone`. Returns its metadata file."""
    target = metadata_file(clone)
    target.parent.mkdir(parents=True)
    target.write_text(json.dumps({**json.loads(metadata_file(table).read_text()), "location": str(clone)}))
    return target
