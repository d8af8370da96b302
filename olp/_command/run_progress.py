"""How a run shows that it is getting on. The command draws a bar, and Python shows nothing."""

from collections.abc import Callable
from typing import Any

from olp.trackers import LiveAUC, LiveNDCG, LivePreferences


class Progress:
    """``status`` gives a line of text, and is asked only when that is shown."""

    def __init__(self, name: str, status: Callable[[], str]) -> None: ...

    def show(self, share: float) -> None:
        """``share`` of the input has been read. It is 0 for a pipe, whose length nobody knows."""

    def close(self) -> None: ...


def live_figures(model: Any) -> list[tuple[str, str]]:
    """The test-then-train figures that there are so far, each with its name."""
    figures = []
    for tracker in model.trackers_:
        if isinstance(tracker, LiveAUC) and (auc := tracker.report()).n_rounds:
            interval = f"(95% interval {auc.low:.4f} to {auc.high:.4f})"
            figures.append(("live AUC", f"{auc.auc:.4f} {interval}"))
        elif isinstance(tracker, LivePreferences) and (pairs := tracker.report()).n_pairs:
            figures.append(
                ("live pairs", f"accuracy {pairs.accuracy:.4f}, log loss {pairs.log_loss:.4f}")
            )
        elif isinstance(tracker, LiveNDCG) and (queries := tracker.report()).n_queries:
            depth = f" at {tracker.k}" if tracker.k else ""
            figures.append(("live NDCG", f"{queries.ndcg:.4f}{depth}"))
    return figures


def live_rounds(model: Any) -> list[float]:
    """The number of the live AUC's rounds so far, and the sum of their results."""
    tracker = live_tracker(model)
    report = None if tracker is None else tracker.report()
    return [report.n_rounds, report.n_rounds * report.auc] if report and report.n_rounds else [0, 0]


def live_tracker(model: Any) -> LiveAUC | None:
    trackers = getattr(model, "trackers_", ())
    return next((tracker for tracker in trackers if isinstance(tracker, LiveAUC)), None)
