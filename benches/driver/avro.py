"""Avro's binary encoding, for writing a million manifest entries faster than a library would."""

import json
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

Schema = dict[str, Any]
Codec = Literal["deflate", "zstandard"]

# The branches of a union of null and a value.
NULL, PRESENT = b"\x00", b"\x02"
# Java's writer ends a block at this size.
BLOCK_BYTES = 64_000
SYNC_MARKER = bytes(range(100, 116))


def long(value: int) -> bytes:
    rest, encoded = (value << 1) ^ (value >> 63), bytearray()
    while rest > 0x7F:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    encoded.append(rest)
    return bytes(encoded)


def binary(value: bytes) -> bytes:
    return long(len(value)) + value


def string(value: str) -> bytes:
    return binary(value.encode())


def array(items: Sequence[bytes]) -> bytes:
    """An array or a map, of items that are already encoded."""
    return (long(len(items)) if items else b"") + b"".join(items) + long(0)


def record_schema(name: str, *fields: Schema) -> Schema:
    return {"type": "record", "name": name, "fields": fields}


def write(path: Path, schema: Schema, records: Iterable[bytes], codec: Codec, metadata: Mapping[str, str]) -> int:
    """Writes encoded records as a container file, and returns its size."""
    header = {"avro.schema": json.dumps(schema), "avro.codec": codec, **metadata}
    parts = [b"Obj\x01", array([string(key) + string(value) for key, value in header.items()]), SYNC_MARKER]
    for block in blocks(records):
        parts += [long(len(block)), binary(compress(b"".join(block), codec)), SYNC_MARKER]
    return path.write_bytes(b"".join(parts))


def blocks(records: Iterable[bytes]) -> Iterator[list[bytes]]:
    block, size = [], 0
    for record in records:
        block.append(record)
        size += len(record)
        if size >= BLOCK_BYTES:
            yield block
            block, size = [], 0
    if block:
        yield block


def compress(data: bytes, codec: Codec) -> bytes:
    if codec == "deflate":
        return zlib.compress(data, level=1, wbits=-zlib.MAX_WBITS)
    return bytes(pa.compress(data, "zstd", asbytes=True))
