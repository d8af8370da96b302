"""How a run shows that it is getting on. The command draws a bar, and Python shows nothing."""

from collections.abc import Callable
from typing import Any

from olp.trackers._live_auc import LiveAUC


class Progress:
    """``status`` gives a line of text, and is asked only when that is shown."""

    def __init__(self, name: str, status: Callable[[], str]) -> None: ...

    def show(self, share: float) -> None:
        """``share`` of the input has been read. It is 0 for a pipe, whose length nobody knows."""

    def close(self) -> None: ...


def live_auc_text(model: Any) -> str | None:
    """The test-then-train AUC with its interval, once there is one."""
    tracker = live_tracker(model)
    report = None if tracker is None else tracker.report()
    if report is None or not report.n_rounds:
        return None
    return f"{report.auc:.4f} (95% interval {report.low:.4f} to {report.high:.4f})"


def live_rounds(model: Any) -> list[float]:
    """The number of the live AUC's rounds so far, and the sum of their results."""
    tracker = live_tracker(model) if hasattr(model, "trackers_") else None
    report = None if tracker is None else tracker.report()
    return [report.n_rounds, report.n_rounds * report.auc] if report and report.n_rounds else [0, 0]


def live_tracker(model: Any) -> LiveAUC | None:
    return next((tracker for tracker in model.trackers_ if isinstance(tracker, LiveAUC)), None)
