"""Older saved states, brought to the present format one step at a time.

A migration reads and writes plain data, and uses no name or constant from the rest of olp.
"""

from typing import Any

from olp._core.state import State
from olp._persist import format_1

# Changing a field or the meaning of one needs a new format, and a step that leads to it.
FORMAT = 2
_STEPS = {1: format_1.TO_NEXT}


def check_format(version: Any) -> None:
    if version != FORMAT and version not in _STEPS:
        raise ValueError(
            f"This was saved in format {version!r} by a newer olp, and this one reads formats up "
            f"to {FORMAT}. Upgrade olp."
        )


def migrated(kind: str, state: State) -> State:
    """``kind`` is "file", or what was pickled: "estimator", "tracker", "buffer" or "encoder"."""
    check_format(state["format"])
    while (version := state["format"]) < FORMAT:
        state = _STEPS[version][kind](state) | {"format": version + 1}
    return state
