"""From format 2 to format 3: the command's notes on its run."""

from olp._base.state import State


def migrate(fitted: State, notes: State | None) -> tuple[State, State | None]:
    return fitted, notes
