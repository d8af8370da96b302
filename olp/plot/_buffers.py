"""What a buffer keeps, and what its size is worth."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from olp._core.checks import check_count, draw_seed
from olp.buffers import Buffer, BufferPolicy
from olp.plot._axes import add_legend, get_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NAMES = {"fifo": "FIFO", "rs": "RS", "rsx": "RS-x", "rsx2": "RS-x²", "all": "unbounded"}
_CHUNK_ROWS = 2**16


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
    ax, order = get_axes(ax), np.argsort(sizes)
    rising = sorted(sizes)
    for name, table in tables.items():
        splits = table.reshape(len(sizes), -1)[order]
        mean, spread = splits.mean(axis=1), splits.std(axis=1)
        color = ax.plot(rising, mean, marker="o", markersize=4, label=str(name))[0].get_color()
        ax.fill_between(rising, mean - spread, mean + spread, color=color, alpha=0.15, linewidth=0)
    ax.set(xscale="log", xlabel="buffer size", ylabel="test AUC")
    ax.set_xticks(rising, [f"{size:,}" for size in rising])
    ax.set_xticks([], minor=True)
    add_legend(ax, "lower right")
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
    ax, labels = get_axes(ax), []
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
