"""Typed cells as the command of format 1 read them, so that its models predict as they did."""

import re
from collections.abc import Mapping
from datetime import datetime, time
from typing import Any

import pyarrow as pa
from pyarrow import types

_SPELLED_OUT = (types.is_timestamp, types.is_time, types.is_binary, types.is_large_binary)


def as_first_read(cells: pa.Table, kinds: Mapping[str, str]) -> pa.Table:
    """A duration is its ticks, and whatever names a category is its printed form."""
    for at, name in enumerate(cells.column_names):
        column, is_category = cells.column(at), kinds.get(name) == "category"
        if name in kinds and types.is_duration(column.type):
            column = column.cast(pa.int64())
        elif is_category and column.type in (pa.float32(), pa.date32()):
            column = column.cast(pa.string())
        elif is_category and any(is_so(column.type) for is_so in _SPELLED_OUT):
            column = pa.array(map(_printed, column.to_pylist()), pa.string())
        else:
            continue
        cells = cells.set_column(at, name, column)
    return cells


def _printed(value: Any) -> str | None:
    if isinstance(value, bytes):
        unprintable = rb"""[^ -~]|["'\\]"""
        return re.sub(unprintable, lambda byte: rb"\x%02X" % ord(byte[0]), value).decode()
    if isinstance(value, datetime) and value.tzinfo:  # in the machine's zone
        value = datetime.fromisoformat(value.isoformat()).astimezone()
        return f"{_printed(value.replace(tzinfo=None))}{value.isoformat()[-6:].removesuffix(':00')}"
    if isinstance(value, datetime | time):
        return str(value).rstrip("0") if "." in str(value) else str(value)
    return None
