"""The spread of all rows, and their spread within classes. Neither depends on the rows' order."""

import copy
import math

import numpy as np

from olp._core.batch import Batch
from olp._core.jit import helper, strict_kernel
from olp._core.state import State, Stateful, stored
from olp._core.types import Array
from olp._pairing.stated import FIRST, SIMILAR
from olp._scaling.scales import Scales

# Past this many, classes share places. One that finds its place taken starts a new mean, which
# costs one row's evidence and biases nothing.
MAX_CLASSES = 4096
CODE, COUNT, WEIGHT, MEAN = range(4)  # the fields of a class; its mean runs to the end
# A column whose variance is this many times what its scale allows was set by wild first values.
_WILD = 100.0


class Scatter(Stateful):
    """Weighted sums of outer products, in raw units. A similar pair counts as a class of two."""

    _fields = stored("n_rows", "weight", "mean", "total", "within_weight", "within", "classes")
    _growing = ("classes",)

    def __init__(self, width: int) -> None:
        self.n_rows = 0.0
        self.weight, self.mean, self.total = 0.0, np.zeros(width), np.zeros((width, width))
        self.within_weight, self.within = 0.0, np.zeros((width, width))
        self.classes = np.zeros((0, MEAN + width))

    def add(self, block: Batch, scales: Scales, mean_weight: float, decay: float) -> None:
        X, weight = scales.tame(block.X), block.weight / mean_weight
        self._forget_wild_columns(scales)
        self.n_rows = float(decay * self.n_rows + len(block))
        if decay < 1:
            self.weight, self.within_weight = decay * self.weight, decay * self.within_weight
            for sums in (self.total, self.within, self.classes[:, COUNT:MEAN]):
                sums *= decay
        if (n_new := min(int(block.y.max()) + 1, MAX_CLASSES) - len(self.classes)) > 0:
            self.classes = np.pad(self.classes, ((0, n_new), (0, 0)))
        gaps = np.zeros((2, *X.shape))
        self.weight, added = _gaps(X, block.y, weight, self.weight, self.mean, self.classes, gaps)
        self.within_weight += added
        self.total += gaps[0].T @ gaps[0]
        self.within += gaps[1].T @ gaps[1]

    def discriminant(self, scales: Scales, ridge: float) -> tuple[Array, Array, Array] | None:
        """Fisher's directions for standardised rows, or None if the rows have not varied.

        Each is a row, of about unit variance within classes, and the most telling comes first.
        With them come the share of each one's variance that lies between classes, and the rows'
        covariance. ``ridge`` is in units of the mean variance within classes.
        """
        units, width = scales.inverse_scale, len(self.mean)
        within = self.within / self.within_weight * units * units[:, None]
        total = self.total / self.weight * units * units[:, None]
        if not np.trace(total) > 1e-9:
            return None
        added = (ridge + width / self.within_weight) * np.trace(within) + 1e-4 * np.trace(total)
        values, vectors = np.linalg.eigh(within)
        whitening = vectors / np.sqrt(values + added / width)
        ratios, vectors = np.linalg.eigh(whitening.T @ (total - within) @ whitening)
        ratios = ratios[::-1].clip(0)
        return np.ascontiguousarray((whitening @ vectors).T[::-1]), ratios / (1 + ratios), total

    def _forget_wild_columns(self, scales: Scales) -> None:
        spreads = np.sqrt(self.total.diagonal()) * scales.inverse_scale
        if (wild := spreads > math.sqrt(_WILD * self.weight)).any():
            self.total[wild] = self.total[:, wild] = self.within[wild] = self.within[:, wild] = 0.0
            self.mean[wild] = self.classes[:, MEAN:][:, wild] = scales.mean[wild]

    def __add__(self, other: "Scatter") -> "Scatter":
        """Of both sets of rows. They may number their classes differently, so means start anew."""
        pooled, gap = copy.copy(self), other.mean - self.mean
        pooled.n_rows += other.n_rows
        pooled.weight += other.weight
        pooled.within_weight += other.within_weight
        share = other.weight / (pooled.weight or 1.0)
        pooled.mean, pooled.within = self.mean + share * gap, self.within + other.within
        pooled.total = self.total + other.total + np.outer(gap, gap) * (share * self.weight)
        pooled.classes = self.classes[:0].copy()
        return pooled

    def __radd__(self, zero: int) -> "Scatter":
        return self

    def _set_state(self, state: State | None) -> None:
        if state is None:  # format 1 kept none
            return
        super()._set_state(state)
        if self.classes.shape[1:] != (MEAN + len(self.mean),):
            raise ValueError("the saved class means do not fit the model's width")


@strict_kernel
def _gaps(
    X: Array, y: Array, weight: Array, past: float, mean: Array, classes: Array, out: Array
) -> tuple[float, float]:
    """Welford's updates: rows whose outer products add to the total and the within-class sums.

    Returns the new total weight, and the weight that the second sum gains.
    """
    added = 0.0
    for i in range(len(y)):
        _join(X[i], weight[i], mean, past, out[0, i])
        past += weight[i]
        if y[i] >= 0:
            own = classes[int(y[i]) % len(classes)]
            if own[CODE] != y[i]:
                own[CODE], own[COUNT], own[WEIGHT] = y[i], 0.0, 0.0
            share = _join(X[i], weight[i], own[MEAN:], own[WEIGHT], out[1, i])
            added += share * (1 + 1 / own[COUNT]) if share > 0 else 0.0
            own[COUNT] += 1
            own[WEIGHT] += weight[i]
        elif y[i] == SIMILAR and y[i - 1] == FIRST:
            added += 2 * _join(X[i], weight[i], X[i - 1].copy(), weight[i], out[1, i])
    return past, added


@helper
def _join(x: Array, weight: float, mean: Array, past: float, out: Array) -> float:
    step = weight / (past + weight) if past > 0 else 1.0
    root = math.sqrt(past * step)
    for j in range(len(x)):
        gap = x[j] - mean[j]
        out[j] = root * gap
        mean[j] = mean[j] + step * gap if past > 0 else x[j]
    return past * step
