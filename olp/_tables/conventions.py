"""A table that is to be scored may write its numbers and dates otherwise than training's did."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from olp._tables import arrays
from olp._tables.sources import Table
from olp._tables.values import Notation

# For a kind of column: how it is read, and the part of its notation that has two ways.
_READ = {"number": arrays.read_numbers, "date": arrays.read_microseconds}
_WAYS: dict[str, tuple[dict[str, Any], ...]] = {
    "number": ({"decimal": "."}, {"decimal": ","}),
    "date": ({"day_first": False}, {"day_first": True}),
}


def can_read(kind: str, notations: Mapping[str, Notation], table: Table) -> bool:
    return not any(np.isinf(_READ[kind](table[n], its)).any() for n, its in notations.items())


def sole_readings(
    kind: str, notations: Mapping[str, Notation], pieces: Iterable[Table]
) -> dict[str, Notation]:
    """For each column that the whole table leaves in no doubt, the notation that reads it.

    A column with two readings, such as 1.234 or 01/02/2024, goes with the others if they agree.
    """
    ways, read = _WAYS[kind], _READ[kind]
    fitting, differing = {name: {0, 1} for name in notations}, set()
    for piece in pieces:
        for name, own in notations.items():
            values = {k: read(piece[name], replace(own, **ways[k])) for k in fitting[name]}
            fitting[name] = {k for k in values if not np.isinf(values[k]).any()}
            if len(values) == 2 and not np.array_equal(values[0], values[1], equal_nan=True):
                differing.add(name)
    shown = {min(fits) for fits in fitting.values() if len(fits) == 1}
    found = {}
    for name, fits in fitting.items():
        if len(fits) == 2 and len(shown) == 1:
            fits = shown
        if len(fits) == 1 or (fits and name not in differing):
            found[name] = replace(notations[name], **ways[min(fits)])
    return found
