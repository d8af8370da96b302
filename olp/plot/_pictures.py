"""Runs, buffers and certificates, drawn with matplotlib."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from olp._base.checks import check_count, draw_seed
from olp.buffers import Buffer, BufferPolicy
from olp.trackers import AllPairsRegret, BufferRegret, LiveAUC
from olp.trackers._base import Tracker

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from olp.bounds import Certificate

_NAMES = {"fifo": "FIFO", "rs": "RS", "rsx": "RS-x", "rsx2": "RS-x²", "all": "unbounded"}
_CHUNK_ROWS = 2**16


def _get_axes(ax: "Axes | None") -> "Axes":
    """The given axes, or those of a new figure."""
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            "olp.plot needs matplotlib. Install it with `pip install matplotlib`, or from olp's "
            'folder with `pip install ".[plot]"`.'
        ) from error
    return pyplot.subplots(figsize=(7, 4), layout="constrained")[1]


def _add_legend(ax: "Axes", place: Literal["best", "lower right"] = "best") -> None:
    """Labels are the user's text, so dollar signs in them are not mathematics."""
    for text in ax.legend(loc=place, fontsize="small", frameon=False).get_texts():
        text.set_parse_math(False)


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
    ax = _get_axes(ax)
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
    _add_legend(ax, "lower right")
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
    ax = _get_axes(ax)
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
    _add_legend(ax)
    return ax


def _reports(tracker: Tracker, *kinds: type[Tracker]) -> list[Any]:
    """The history, and the present."""
    if not isinstance(tracker, kinds):
        names = " or ".join(kind.__name__ for kind in kinds)
        raise ValueError(f"tracker must be a {names} from model.trackers_, not {tracker!r}.")
    return list({r.n_samples: r for r in (*tracker.history, tracker.report())}.values())


def _columns(reports: list[Any], *names: str) -> list[list[Any]]:
    return [[getattr(report, name) for report in reports] for name in ("n_samples", *names)]


def auc_by_buffer_size(
    sizes: Sequence[int], aucs: Mapping[str, ArrayLike], *, ax: "Axes | None" = None
) -> "Axes":
    """Draw test AUC against buffer size, one line for each learner.

    Parameters
    ----------
    sizes : sequence of int
    aucs : mapping of name to array-like of shape (n_sizes,) or (n_sizes, n_splits)
        The second shape is that of scikit-learn's ``validation_curve``. It is drawn as the mean,
        in a band of one standard deviation over the splits.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    sizes = [check_count("Each size", size) for size in sizes]
    if not isinstance(aucs, Mapping) or not aucs or not sizes:
        raise ValueError("Give at least one size, and aucs as a dict from a name to its AUCs.")
    tables = {name: np.asarray(values, np.float64) for name, values in aucs.items()}
    for name, table in tables.items():
        if table.ndim not in (1, 2) or len(table) != len(sizes):
            raise ValueError(
                f"aucs[{name!r}] has shape {table.shape}, but needs a row for each of the "
                f"{len(sizes)} sizes."
            )
    ax, order = _get_axes(ax), np.argsort(sizes)
    rising = sorted(sizes)
    for name, table in tables.items():
        splits = table.reshape(len(sizes), -1)[order]
        mean, spread = splits.mean(axis=1), splits.std(axis=1)
        color = ax.plot(rising, mean, marker="o", markersize=4, label=str(name))[0].get_color()
        ax.fill_between(rising, mean - spread, mean + spread, color=color, alpha=0.15, linewidth=0)
    ax.set(xscale="log", xlabel="buffer size", ylabel="test AUC")
    ax.set_xticks(rising, [f"{size:,}" for size in rising])
    ax.set_xticks([], minor=True)
    _add_legend(ax, "lower right")
    return ax


def kept_positions(
    policies: Sequence[str | BufferPolicy] = ("fifo", "rs", "rsx"),
    *,
    buffer_size: int = 64,
    n_rows: int = 500,
    random_state: Any = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw which stream positions each policy holds at the end. Taller marks fill more slots.

    Parameters
    ----------
    policies : sequence of str or BufferPolicy, default=("fifo", "rs", "rsx")
    buffer_size : int, default=64
    n_rows : int, default=500
        The length of the stream.
    random_state : int, RandomState or None
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    n_rows, seed = check_count("n_rows", n_rows), draw_seed(random_state)
    policies = [policies] if isinstance(policies, str | BufferPolicy) else policies
    buffers = [Buffer(policy, buffer_size, seed) for policy in policies]
    ax, labels = _get_axes(ax), []
    for line, (policy, buffer) in enumerate(zip(policies, buffers, strict=True)):
        for start in range(0, n_rows, _CHUNK_ROWS):
            buffer.extend(np.zeros((min(_CHUNK_ROWS, n_rows - start), 1)))
        positions, counts = np.unique(buffer.positions, return_counts=True)
        base = 0.4 - line
        ax.vlines(
            positions, base - 0.8, base - 0.8 * (1 - counts / max(2, counts.max())), f"C{line}"
        )
        name = _NAMES[policy] if isinstance(policy, str) else type(policy).__name__
        labels.append(f"{name}\n{len(positions):,} rows")
    ax.set_yticks(-0.2 - np.arange(len(labels)), labels)
    ax.set(xlim=(-0.01 * n_rows, 1.01 * n_rows), xlabel="position in the stream")
    ax.set_title(f"What {buffer_size:,} slots hold after {n_rows:,} rows")
    return ax


def certificate(result: "Certificate", *, ax: "Axes | None" = None) -> "Axes":
    """Draw each robustness bound on the pair risk against the number of bins a column.

    Finer cells shrink ε but hold fewer rows each, so a bound is lowest somewhere in between.

    Parameters
    ----------
    result : Certificate
        From :func:`olp.bounds.certify`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax = _get_axes(ax)
    bins, risk = [grid.bins for grid in result.grids], result.training_risk
    top = 4 * result.loss_bound or 1.0
    bottom = max(min(risk, result.zero_model_risk) / 2, top * 1e-5)
    for method, marker in zip(result.bounds, "sD^o", strict=True):
        # Far above the picture, where the uniform bound can be, only the direction matters.
        risks = [min(risk + grid.bounds[method], 100 * top) for grid in result.grids]
        label = method if min(risks) <= top else f"{method} (off the scale)"
        ax.plot(bins, risks, marker=marker, markersize=4, label=label)
    with_epsilon = [risk + grid.epsilon for grid in result.grids]
    ax.plot(bins, with_epsilon, ":", color="0.4", label="training risk + ε")
    ax.axhline(risk, color="black", linewidth=1, label="training risk")
    ax.axhline(result.zero_model_risk, color="0.4", linestyle="--", label="model of zeros")
    ax.axhspan(result.loss_bound, top, color="0.9", label="above the largest loss")
    if result.held_out_risk is not None:
        _, low, high = result.held_out_risk
        ax.axhspan(low, high, color="C9", alpha=0.4, linewidth=0, label="held-out interval")

    is_guarantee = all(bound.guarantee for bound in result.bounds.values())
    status = f"δ = {result.delta:g}" if is_guarantee else "ranges from the rows: no guarantee"
    ax.set_title(f"{result.model}, {result.n_samples:,} rows ({status})", parse_math=False)
    ax.set(xscale="log", yscale="log", ylim=(bottom, top))
    ax.set_xticks(bins, map(str, bins))
    ax.set_xticks([], minor=True)
    ax.set(xlabel="bins a column", ylabel=f"bound on the {result.loss} pair risk")
    ax.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax
