"""Turns rows of Python values into the Arrow batch that a statement binds."""

import datetime
import uuid
from collections.abc import Iterable, Mapping, Sequence, Set, Sized
from decimal import Decimal
from typing import Any

import pyarrow as pa
from adbc_driver_manager import AdbcStatusCode, DataError, ProgrammingError

_BIGINT_RANGE = range(-(2**63), 2**63)
_KINDS = {bool: "booleans", str: "strings", datetime.date: "dates", dict: "dicts", list: "lists", tuple: "lists"}


def is_arrow(data: object) -> bool:
    return hasattr(data, "__arrow_c_array__") or hasattr(data, "__arrow_c_stream__")


def to_batch(parameter_rows: Iterable[Sequence[Any]]) -> pa.RecordBatch | None:
    """None if there are no values."""
    rows = list(parameter_rows)
    for row in rows:
        if isinstance(row, Mapping | Set | str | bytes) or not isinstance(row, Sized):
            message = f"parameters bind by position, so give a tuple or a list, not {type(row).__name__}"
            raise ProgrammingError(message, status_code=AdbcStatusCode.INVALID_ARGUMENT)
        if len(row) != len(rows[0]):
            message = f"one row of parameters has {len(rows[0])} values, and another {len(row)}"
            raise ProgrammingError(message, status_code=AdbcStatusCode.INVALID_ARGUMENT)
    columns = {}
    for number, values in enumerate(zip(*rows, strict=True), 1):
        try:
            columns[str(number)] = _to_array(values)
        except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
            raise DataError(f"parameter {number}: {error}", status_code=AdbcStatusCode.INVALID_DATA) from error
    return pa.record_batch(columns) if columns else None


def _to_array(values: Sequence[Any]) -> pa.Array:
    values = [_plain(value) for value in values]
    _require_one_type(values)
    if any(isinstance(value, Decimal) for value in values):
        values = [Decimal(str(value)) if type(value) is int or isinstance(value, float) else value for value in values]
        if not all(value.is_finite() for value in values if isinstance(value, Decimal)):
            raise ValueError("a DECIMAL has no NaN or infinity. Give all its values as floats.")
    if any(isinstance(value, int) and int(value) not in _BIGINT_RANGE for value in values):
        return pa.array(values, pa.decimal128(38, 0))
    array = pa.array(values)
    if any(map(_has_nanoseconds, values)):
        is_timestamp = pa.types.is_timestamp(array.type)
        return pa.array(values, pa.timestamp("ns", array.type.tz) if is_timestamp else pa.duration("ns"))
    return array


def _plain(value: Any) -> Any:
    """Arrow would send a UUID as bytes, which equal no text, and fails on pandas' NaT, at any depth."""
    if isinstance(value, uuid.UUID):
        return str(value)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return None if isinstance(value, datetime.datetime) and value != value else value


def _require_one_type(values: Iterable[Any]) -> None:
    """Arrow converts values to one type without a word, and so would drop a time of day or a zone, or add a key."""
    present = [value for value in values if value is not None]
    kinds = {_kind(value) for value in present}
    if len(kinds) > 1:
        raise ValueError(f"its values mix {' and '.join(sorted(kinds))}. Give them one type.")
    if kinds == {"times with a zone"}:
        raise ValueError("a TIME has no zone. Give a time without one, or a datetime.")
    parts = []
    if kinds == {"lists"}:
        parts = [[item for value in present for item in value]]
    elif kinds == {"dicts"}:
        if any(value.keys() != present[0].keys() for value in present):
            raise ValueError("its dicts have different keys. For a VARIANT, bind JSON text.")
        parts = [[value[key] for value in present] for key in present[0]]
    for part in parts:
        if any(map(_has_nanoseconds, part)):
            raise ValueError("a list or a dict would lose a time's nanoseconds. Bind an Arrow batch.")
        _require_one_type(part)


def _has_nanoseconds(value: object) -> bool:
    """pandas' timestamps and durations may."""
    name = "nanoseconds" if isinstance(value, datetime.timedelta) else "nanosecond"
    return getattr(value, name, 0) > 0


def _kind(value: object) -> str:
    if isinstance(value, datetime.datetime):
        return "datetimes without a zone" if value.tzinfo is None else "datetimes with a zone"
    if isinstance(value, datetime.time):
        return "times" if value.tzinfo is None else "times with a zone"
    return next((name for type_, name in _KINDS.items() if isinstance(value, type_)), "other values")
