"""The stream's present: the latest time that can be believed.

A row that is far ahead may be the first after a pause, or its time may be wrong. Only later rows
can tell, so the present stays where it is until enough of them agree. Meanwhile the row is learned
at its own time, and records.py keeps what it would have erased.
"""

from typing import NamedTuple

import numpy as np

from olp._base.jit import helper
from olp._base.types import Array

# The present; how far ahead of it a row is believed; the rows with a time; and those that have
# come since one was at the present.
PRESENT, REACH, N_TIMED, N_BEHIND = range(4)
_LEAST_REACH = 300.0  # seconds, in which even the fastest effects hardly fade
_MOST_SLACK = 3600.0
_WIDEN, _NARROW = 1.5, 0.8  # the reach, after a row beyond it and within it: so it finds the pace
_PATIENCE = 64.0  # rows running that lie behind the present, after which it goes back


class Moment(NamedTuple):
    time: float  # of the row
    present: float
    slack: float  # within which two times cannot be told apart
    row: int  # its number in the stream


def new_clock() -> Array:
    return np.array([0.0, _LEAST_REACH, 0.0, 0.0])


@helper(lean=True)
def moment_at(clock: Array, time: float, row: int) -> Moment:
    """A missing time counts as the present."""
    slack = min(clock[REACH], _MOST_SLACK)
    return Moment(time if time == time else clock[PRESENT], clock[PRESENT], slack, row)


@helper(lean=True)
def take_time(clock: Array, time: float) -> None:
    """Take in a training row's time."""
    if time != time:
        return
    clock[N_TIMED] += 1.0
    if time < clock[PRESENT] or clock[N_TIMED] == 1.0:
        clock[N_BEHIND] += 1.0
        if clock[N_BEHIND] > min(_PATIENCE, clock[N_TIMED] / 2.0):
            clock[PRESENT], clock[N_BEHIND] = time, 0.0
    elif time > clock[PRESENT] + clock[REACH]:
        clock[REACH] *= _WIDEN
    else:
        clock[PRESENT], clock[N_BEHIND] = time, 0.0
        clock[REACH] = max(_NARROW * clock[REACH], _LEAST_REACH)
