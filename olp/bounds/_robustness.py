"""Robustness bounds on |pair risk - training pair risk| (after Wu, Wu and Lei, 2025).

docs/how/certificates.md has the statements, and says where and why they depart from the paper.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaincc, gammaln

from olp._base.checks import check_choice, check_count, check_number
from olp._base.types import Array
from olp._base.vectors import as_numbers
from olp.bounds._constants import MATRIX_NORMS, metric_reach
from olp.bounds._result import Bound, check_delta, check_nonnegative
from olp.losses._loss import Loss, as_loss

METHODS = ("uniform", "occupied", "per-cell", "total-variation")


class Robustness(NamedTuple):
    """The arguments ``epsilon`` and ``log_k`` of :func:`robustness_bound`."""

    epsilon: Bound
    log_k: float


def robustness_bound(
    counts: ArrayLike,
    *,
    log_k: float | None = None,
    method: str = "total-variation",
    delta: float = 0.05,
    epsilon: float,
    loss_bound: float,
    cell_bounds: ArrayLike | None = None,
    robust_share: float = 1.0,
    as_published: bool = False,
) -> Bound:
    """Bound the gap between a model's pair risk and its mean loss on all n² training pairs.

    The rows must be independent and identically distributed, and the cells fixed before they were
    seen. The model may depend on the rows in any way.

    Parameters
    ----------
    counts : array-like of shape (n_cells,)
        Rows in each occupied cell, as in :attr:`CellCounts.counts`. Zeros are ignored.
    log_k : float, optional
        The natural logarithm of the number of cells. ``"total-variation"`` does not need it.
    method : {"total-variation", "occupied", "per-cell", "uniform"}, default="total-variation"
        ``"uniform"`` is Bellet and Habrard's bound (Propositions 3 and 8 in Wu et al.), which
        grows with the root of the number of cells. ``"occupied"`` (Theorems 2 and 9) and
        ``"per-cell"`` (Theorems 5 and 10) grow with its logarithm. ``"total-variation"`` reads
        the counts alone.
    delta : float, default=0.05
        The probability of failure.
    epsilon : float
        The most that a training pair's loss changes as its two rows move within their cells.
    loss_bound : float
        A cap on the model's loss, over every pair that can occur.
    cell_bounds : array-like of shape (n_cells,), optional
        For ``"per-cell"``: a cap on the loss of any pair with a row in that cell, in either
        place. Empty cells take ``loss_bound``. Sample means are not valid caps.
    robust_share : float, default=1
        The share of the n² training pairs for which ``epsilon`` holds.
    as_published : bool, default=False
        Give the paper's formula. The result's ``guarantee`` is False where that has no proof.

    Returns
    -------
    Bound
        A float. It is infinite where the value would overflow.

    Examples
    --------
    >>> round(robustness_bound([4000, 3000, 2000, 1000], epsilon=0, loss_bound=1), 4)
    0.0859
    """
    check_choice("method", method, METHODS)
    check_delta(delta)
    check_nonnegative(epsilon=epsilon, loss_bound=loss_bound)
    share = check_number("robust_share", robust_share, high=1, closed=True)
    if cell_bounds is not None and method != "per-cell":
        raise ValueError("Only method='per-cell' reads cell_bounds.")
    sizes, caps = _occupied(counts, cell_bounds, loss_bound)
    n, n_cells = float(sizes.sum()), len(sizes)
    if log_k is None and method != "total-variation":
        raise ValueError(f"method={method!r} needs log_k, the logarithm of the number of cells.")
    if log_k is not None and check_number("log_k", log_k, closed=True) < math.log(n_cells) - 1e-9:
        raise ValueError(f"log_k={log_k} stands for fewer cells than the {n_cells} occupied ones.")

    log_odds, log_2k = -math.log(delta), math.log(2) + (log_k or 0.0)
    rate = (log_2k + log_odds) / n
    if method == "per-cell":
        sampling = _per_cell(sizes / n, caps, loss_bound, rate, as_published)
    elif method == "uniform":
        log_square = np.logaddexp(log_2k + math.log(math.log(2)), math.log(2 * log_odds))
        with np.errstate(over="ignore"):
            distance = float(np.exp((log_square - math.log(n)) / 2))
        sampling = loss_bound and loss_bound * distance * (2 if as_published else 1)
    elif method == "occupied" and as_published:
        zeta = math.sqrt(n_cells * rate)
        sampling = loss_bound * zeta * ((2 * math.sqrt(2) + 2 if share == 1 else 2.5) + 2 * zeta)
    elif method == "occupied":
        sampling = loss_bound * _on_pairs(math.sqrt((n_cells * log_2k + log_odds) / (2 * n)))
    elif as_published:
        raise ValueError("The total-variation bound is not in the paper, so has no published form.")
    else:
        sampling = loss_bound * _on_pairs(np.sqrt(sizes).sum() / n + math.sqrt(2 * log_odds / n))

    proved = not as_published or method == "uniform" or (method == "occupied" and share == 1)
    proved &= not isinstance(epsilon, Bound) or epsilon.guarantee
    return Bound(share * epsilon + (1 - share) * loss_bound + sampling, loss_bound, delta, proved)


def occupied_cells_bound(
    n: int,
    *,
    height: float,
    scale: float,
    shape: float = 1.0,
    delta: float = 0.05,
    as_published: bool = False,
) -> Bound:
    """Bound how many cells n rows will occupy, if the cells' probabilities decay (Proposition 14).

    Parameters
    ----------
    n : int
        Rows; ``log(n)`` must be at least ``max(1, 1 / shape)``.
    height, scale, shape : float
        The k-th likeliest cell has probability at most ``height * exp(-(k / scale) ** shape)``.
    delta : float, default=0.05
        The probability of failure.
    as_published : bool, default=False
        Give the paper's formula, which is not a guarantee: it seems to misprint a factor as an
        exponent.

    Returns
    -------
    Bound
    """
    log_n = math.log(check_count("n", n))
    check_delta(delta)
    for name, value in ("height", height), ("scale", scale), ("shape", shape):
        check_number(name, value)
    if log_n < max(1, 1 / shape):
        raise ValueError(f"The proposition needs log(n) of at least {max(1, 1 / shape):g}.")
    likely = scale * log_n ** (1 / shape)
    if not as_published:
        tail = math.exp(gammaln(1 / shape) + log_n) * gammaincc(1 / shape, log_n)
        cells = math.ceil(likely) + (math.e - 1) * height * scale / shape * tail
    elif shape >= 1:
        with np.errstate(over="ignore"):
            cells = likely + height * np.power(math.e - 1, scale / shape)
    else:
        cells = (1 + 2 * height * (math.e - 1)) * likely
    return Bound(cells - math.log(delta), n, delta, not as_published)


def log_covering_number(
    radius: float, *, extent: float, n_features: int, domain: str = "ball"
) -> float:
    """The logarithm of a number of Euclidean balls of this radius that cover the domain.

    Parameters
    ----------
    radius : float
    extent : float
        The radius of the Euclidean ball, or the side of the cube.
    n_features : int
    domain : {"ball", "cube"}, default="ball"

    Returns
    -------
    float
    """
    check_choice("domain", domain, ("ball", "cube"))
    check_number("radius", radius)
    check_number("extent", extent)
    d = check_count("n_features", n_features)
    side = extent if domain == "cube" else 2 * extent
    by_grid = d * math.log(math.ceil(side * math.sqrt(d) / (2 * radius)))
    reach = extent if domain == "ball" else extent * math.sqrt(d) / 2
    by_volume = 0.0 if reach <= radius else d * math.log1p(2 * reach / radius)
    return min(by_grid, by_volume)


def robustness_constants(
    task: str,
    *,
    cell_diameter: float,
    max_norm: float,
    n_features: int,
    n_labels: int = 2,
    radius: float | None = None,
    penalty: float | None = None,
    norm: str = "fro",
    loss: str | Loss = "hinge",
    kernel_bound: float | None = None,
    kernel_spread: float | None = None,
    as_published: bool = False,
) -> Robustness:
    """How robust a learner is before it sees data (Examples 3 to 7), and on how many cells.

    Parameters
    ----------
    task : {"metric", "kernel-metric", "similarity", "ranking"}
    cell_diameter : float
        The largest Euclidean distance between two rows of one cell.
    max_norm : float
        The largest Euclidean norm of a row.
    n_features : int
    n_labels : int, default=2
    radius : float, optional
        A cap on the model's norm: OLP's ``radius``, or, after learning, the matrix's spectral
        norm or the ranker's Euclidean norm.
    penalty : float, optional
        In place of ``radius``: the model exactly minimises ``penalty * norm + training risk``.
    norm : {"fro", "trace", "l1", "l21"}, default="fro"
        Each is at least the spectral norm, so only the published number of cells depends on it.
    loss : {"hinge", "logistic", "squared_hinge", "squared"} or Loss, default="hinge"
    kernel_bound, kernel_spread : float, optional
        For ``"kernel-metric"``: the largest ``sqrt(k(x, x))``, and the largest
        ``k(a, a) + k(b, b) - 2 k(a, b)`` for two rows at most ``cell_diameter`` apart.
    as_published : bool, default=False
        Give the paper's constants. Only those of the Frobenius metric are a guarantee.

    Returns
    -------
    Robustness
        The named tuple ``(epsilon, log_k)``.
    """
    check_choice("task", task, ("metric", "kernel-metric", "similarity", "ranking"))
    check_choice("norm", norm, MATRIX_NORMS)
    margin_loss = as_loss(loss)
    step, size = check_number("cell_diameter", cell_diameter), check_number("max_norm", max_norm)
    log_labels = math.log(check_count("n_labels", n_labels))
    is_metric, is_kernel = task.endswith("metric"), task == "kernel-metric"
    if (radius is None) == (penalty is None):
        raise ValueError("Give exactly one of radius and penalty.")
    if as_published and task == "ranking":
        raise ValueError("The paper has no example for a ranker.")
    if is_kernel:
        size = check_number("kernel_bound", kernel_bound)
        step = math.sqrt(check_number("kernel_spread", kernel_spread, closed=True))
    elif kernel_bound is not None or kernel_spread is not None:
        raise ValueError("Only task='kernel-metric' reads kernel_bound and kernel_spread.")
    if radius is None:
        # A minimiser does no worse than the zero model. The paper gives a similarity the
        # margin of a metric.
        at_zero = margin_loss.largest(1.0 if is_metric or as_published else 0.0)
        radius = at_zero / check_number("penalty", penalty)
    check_nonnegative(radius=radius)

    if is_metric:
        reach = metric_reach(4 * size**2 * radius)
        drift = 8 * size * step * (math.sqrt(radius) if as_published and is_kernel else radius)
    elif task == "similarity":
        reach, drift = size**2 * radius, 2 * size * radius * (1 if as_published else step)
    else:
        reach, drift = 2 * size * radius, 2 * step * radius
    wide_cells = as_published and (is_kernel or (is_metric and norm != "fro"))
    log_k = log_covering_number(
        cell_diameter if wide_cells else cell_diameter / 2, extent=max_norm, n_features=n_features
    )
    proved = not as_published or (task == "metric" and norm == "fro")
    epsilon = Bound(
        margin_loss.lipschitz(reach) * drift, margin_loss.largest(reach), guarantee=proved
    )
    return Robustness(epsilon, log_k + (0 if as_published and is_kernel else log_labels))


def _occupied(counts: ArrayLike, cell_bounds: ArrayLike | None, cap: float) -> tuple[Array, Array]:
    sizes = as_numbers(counts, "counts").astype(np.float64)
    if (sizes < 0).any() or (sizes % 1).any() or not sizes.any():
        raise ValueError("counts must be whole numbers of rows, none negative and not all zero.")
    caps = np.full(len(sizes), cap)
    if cell_bounds is not None:
        caps = as_numbers(cell_bounds, "cell_bounds", len(sizes))
    if ((caps < 0) | (caps > cap)).any():
        raise ValueError("cell_bounds must lie between 0 and loss_bound.")
    return sizes[sizes > 0], caps[sizes > 0]


def _on_pairs(distance: float) -> float:
    """The total variation between two laws of pairs, from that between the laws of single rows."""
    distance = min(1.0, distance)
    return distance * (2 - distance)


def _per_cell(shares: Array, caps: Array, empty: float, rate: float, as_published: bool) -> float:
    if as_published:
        first = (empty + math.sqrt(2) * caps) @ np.sqrt(shares)
        return float(first * math.sqrt(rate) + 2 * (empty + caps).sum() * rate)
    return float(math.sqrt(8 * rate) * (empty + caps) @ np.sqrt(shares) + 4 * rate * caps.sum())
