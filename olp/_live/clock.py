"""The stream's present, which a wild time cannot move, and the watch on the feed of labels."""

import math
from typing import Any

import numpy as np

from olp._base.jit import helper

DAY = 86_400.0
CLOCK = np.dtype(
    [
        ("now", "f8"),  # seconds since 1970
        ("wait", "f8"),  # the usual one, where each event has its own
        ("gap", "f8"),  # the usual step from one event to the next
        ("elapsed", "f8"),  # since the first event, not counting leaps
        ("stray_time", "f8"),  # the nearest of the present run of strays
        ("n_strays", "i8"),  # in that run; negative if they lie behind
        ("n_events", "i8"),
    ]
)
N_TRUSTED = 16  # first events, before which there is no pace to judge a time by


@helper(lean=True)
def _reach(clock: Any) -> float:
    return float(2.0 * clock["wait"] + 20.0 * clock["gap"])


@helper(lean=True)
def _run_of_strays(clock: Any, time: float) -> int:
    """As it would be after this event: 0 if the time is plausible."""
    if time > clock["now"] + _reach(clock):
        return int(max(clock["n_strays"], 0) + 1)
    return int(min(clock["n_strays"], 0) - 1) if time < clock["now"] - _reach(clock) / 2 else 0


@helper(lean=True)
def _n_to_leap(clock: Any, time: float) -> float:
    """So many strays in a row show that the stream has really moved there.

    That is three for a short pause, and for a long leap up to a quarter of a wait's events.
    """
    n_waiting = min(clock["wait"] / (clock["gap"] + 1e-9), clock["n_events"])
    return float(max(3.0, min(((time - clock["now"]) / _reach(clock)) ** 2, n_waiting / 4)))


@helper(lean=True)
def present_at(clock: Any, time: float) -> float:
    """What the present would be after an event at this time."""
    run = _run_of_strays(clock, time)
    if not clock["n_events"] or (run > 0 and clock["n_events"] < N_TRUSTED):
        return time
    nearest = min(time, clock["stray_time"]) if run > 0 else max(time, clock["stray_time"])
    if abs(run) > 1 and abs(run) >= _n_to_leap(clock, nearest):
        return float(nearest)
    return float(clock["now"] if run else max(time, clock["now"]))


@helper(lean=True)
def believed(clock: Any, time: float, now: float) -> float:
    """The event's own time if that is near the present, and otherwise the present."""
    return time if now - _reach(clock) / 2 <= time <= now else now


@helper(lean=True)
def tick(clock: Any, time: float, deadline: float) -> None:
    """Take in an event's time."""
    now, run, n_events = present_at(clock, time), _run_of_strays(clock, time), clock["n_events"]
    if n_events:
        step = min(max(now - clock["now"], 0.0), _reach(clock))
        clock["elapsed"] += step
        clock["gap"] += (step - clock["gap"]) / min(n_events, 1024)
    if deadline - time > 0.0:  # a geometric mean, which one wild deadline hardly moves
        clock["wait"] *= math.pow((deadline - time) / clock["wait"], 1 / min(n_events + 1, 1024))
    if abs(run) == 1 or run * (time - clock["stray_time"]) < 0.0:
        clock["stray_time"] = time
    clock["n_strays"] = run if now == clock["now"] else 0
    clock["now"], clock["n_events"] = now, n_events + 1


# When the feed of labels breaks, every event reaches its deadline unreported and looks negative.
FEED = np.dtype(
    [
        ("n_counted", "i8"),  # events that got their label, by a report or at their deadline
        ("n_positive", "i8"),  # of those
        ("n_quiet", "i8"),  # due events in a row with no report
        ("missed", "f8"),  # the sum of their probabilities
        ("longest", "f8"),  # the most that was missed in a run which was not a silence
        ("n_held", "i8"),
        ("is_back", "i8"),  # a held event has been reported since the last lesson
    ]
)
PATIENCE = 20.0  # missed positives, which chance explains twice in a billion runs


@helper(lean=True)
def _missed(feed: Any) -> float:
    """The model may expect too many positives, and so may the mean rate. Both must agree."""
    rate = feed["n_positive"] / max(feed["n_counted"], 1)
    return float(min(feed["missed"], feed["n_quiet"] * rate))


@helper(lean=True)
def is_silent(feed: Any) -> bool:
    """Positives that come in bursts leave long gaps, so patience grows with the gaps seen."""
    return bool(_missed(feed) > max(PATIENCE, 2.0 * feed["longest"]))


@helper(lean=True)
def watch(feed: Any, is_reported: bool, probability: float) -> None:
    """Take in an event that is due."""
    if is_reported:
        if not is_silent(feed):
            feed["longest"] = max(feed["longest"], _missed(feed))
        feed["n_quiet"], feed["missed"] = 0, 0.0
    else:
        feed["n_quiet"] += 1
        feed["missed"] += probability
