"""A tracker's figures against the rows seen."""

import math
from typing import TYPE_CHECKING, Any

from olp.plot._axes import add_legend, get_axes
from olp.trackers import AllPairsRegret, BufferRegret, LiveAUC
from olp.trackers._base import Tracker

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def live_auc(tracker: LiveAUC, *, ax: "Axes | None" = None, label: str = "live AUC") -> "Axes":
    """Draw the live AUC with its interval, and the recent AUC where that differs.

    Parameters
    ----------
    tracker : LiveAUC
        From ``model.trackers_``.
    ax : matplotlib.axes.Axes, optional
    label : str, default="live AUC"

    Returns
    -------
    matplotlib.axes.Axes
    """
    reports = [report for report in _reports(tracker, LiveAUC) if report.n_rounds]
    if not reports:
        raise ValueError("There is no live AUC to draw until both classes have appeared.")
    ax = get_axes(ax)
    rows, auc, low, high, recent = _columns(reports, "auc", "low", "high", "recent_auc")
    color = ax.plot(rows, auc, linewidth=2, label=label)[0].get_color()
    band = f"{100 * tracker.confidence:g}% interval, valid at all times"
    ax.fill_between(rows, low, high, color=color, alpha=0.2, linewidth=0, label=band)
    if reports[-1].n_rounds > tracker.window:
        ax.plot(rows, recent, ":", color=color, label=f"last {tracker.window:,} rounds")
    bottom = max(0.0, min(0.5, min(auc[len(auc) // 2 :] + recent[len(auc) // 2 :]) - 0.05))
    ax.set(xscale="log", xlabel="rows seen", ylabel="AUC on rows not yet learned")
    ax.set_ylim(bottom if len(ax.collections) == 1 else min(bottom, ax.get_ylim()[0]), 1.005)
    ax.margins(x=0)
    add_legend(ax, "lower right")
    return ax


def regret(
    tracker: BufferRegret | AllPairsRegret, *, ax: "Axes | None" = None, label: str | None = None
) -> "Axes":
    """Draw the regret with its bracket, and its bound where a theorem covers the run.

    Regret can be negative, so the vertical axis is logarithmic only beyond ±0.001.

    Parameters
    ----------
    tracker : BufferRegret or AllPairsRegret
        From ``model.trackers_``.
    ax : matplotlib.axes.Axes, optional
    label : str, optional
        By default, the kind of regret.

    Returns
    -------
    matplotlib.axes.Axes
    """
    reports = [r for r in _reports(tracker, BufferRegret, AllPairsRegret) if r.n_samples > 1]
    if not reports:
        raise ValueError("There is no regret to draw until two rows have been learned.")
    ax = get_axes(ax)
    label = label or ("buffer regret" if isinstance(tracker, BufferRegret) else "all-pairs regret")
    rows, values, low, high, bounds = _columns(reports, "regret", "low", "high", "bound")
    color = ax.plot(rows, values, marker="o", markersize=3, label=label)[0].get_color()
    ax.fill_between(rows, low, high, color=color, alpha=0.2, linewidth=0)
    if bounds[-1] is not None:
        name = "its bound" + " (vacuous)" * bounds[-1].vacuous
        ax.plot(rows, [math.nan if b is None else b for b in bounds], "--", color=color, label=name)
    ax.set(xscale="log", xlabel="rows learned", ylabel="regret per step")
    ax.set_yscale("symlog", linthresh=1e-3, linscale=0.5)
    ax.autoscale(axis="y")
    add_legend(ax)
    return ax


def _reports(tracker: Tracker, *kinds: type[Tracker]) -> list[Any]:
    """The history, and the present."""
    if not isinstance(tracker, kinds):
        names = " or ".join(kind.__name__ for kind in kinds)
        raise ValueError(f"tracker must be a {names} from model.trackers_, not {tracker!r}.")
    return list({r.n_samples: r for r in (*tracker.history, tracker.report())}.values())


def _columns(reports: list[Any], *names: str) -> list[list[Any]]:
    return [[getattr(report, name) for report in reports] for name in ("n_samples", *names)]
