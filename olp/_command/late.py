"""Logs whose labels come late, for ``--wait``. An empty label is one that was never reported."""

from typing import Any

import numpy as np
import pyarrow as pa

from olp._base.types import Array
from olp._base.wording import note
from olp._command.arguments import Flags
from olp._command.feed import Feed, FileRows
from olp._command.record import Schema
from olp._readers.base import Chunk

_WITHOUT = {
    "target": "no label is reported",
    "known": "each label counts from the end of its wait",
}


class LateFeed(Feed):
    """Its rows keep the columns of ``schema.late``. Even ``predict`` takes labels, if it can."""

    _no_class = ("",)

    def __init__(self, model: Any, schema: Schema, flags: Flags, labelled: bool, *_: Any) -> None:
        super().__init__(model, schema, flags, labelled)
        self._roles |= schema.late | ({"target": schema.target} if schema.target else {})
        needed = {"wait", "target"} if labelled else {"wait"}
        self._optional = {name: role for role, name in self._roles.items() if role not in needed}

    def _may_lack(self, name: str) -> bool:
        if (role := self._optional.get(name)) == ("known" if self._labelled else "target"):
            note(f"the first rows have no {name!r}, and without it {_WITHOUT[role]}")
        return role is not None or super()._may_lack(name)

    def has_label(self, chunk: Chunk) -> Array:
        return np.ones(len(chunk.cells), bool)

    def _fill(self, rows: FileRows, cells: pa.Table) -> None:
        super()._fill(rows, cells)
        if rows.y is not None:
            rows.y = np.where(rows.labels == "", None, rows.y.astype(object))  # type: ignore[call-overload]
