"""Older saved states, brought to the present format one step at a time.

A migration reads and writes plain data, and uses no name or constant from the rest of olp.
"""

from olp._base.state import FORMAT, State, check_format
from olp._store import format_1, format_2

_STEPS = {1: format_1.TO_NEXT, 2: format_2.TO_NEXT}


def migrated(kind: str, state: State) -> State:
    """``kind`` is "file", or what was pickled: "estimator", "tracker" or "encoder"."""
    check_format(state["format"])
    while (version := state["format"]) < FORMAT:
        state = _STEPS[version][kind](state) | {"format": version + 1}
    return state
