"""Steps that only correct a start, which is worked out from all the rows so far.

The start follows from the rows' scatter within and between classes, so their order cannot harm it.
It also suits wide rows, where one pass gives far too few steps to find the model from nothing.
"""

import copy
import math
from typing import Self

import numpy as np

from olp._base.jit import helper, kernel
from olp._base.rows import ROWS, WEIGHT, Batch
from olp._base.scales import Scales
from olp._base.state import State, Stateful, check_like, stored
from olp._base.types import Array
from olp._models.combining import Weights, combiner_of
from olp._models.matrices.closeness import FIRST, SIMILAR, ClosenessModel
from olp._models.matrices.windows import WindowCombiner

# Past this many, classes share places. One that finds its place taken starts a new mean, which
# costs one row's evidence and biases nothing.
MAX_CLASSES = 4096
CODE, COUNT, MASS, MEAN = range(4)  # the fields of a class; its mean runs to the end
# A column whose variance is this many times what its scale allows was set by wild first values.
_WILD = 100.0


class Scatter(Stateful):
    """The spread of all rows, and their spread within classes, whatever their order.

    They are weighted sums of outer products, in raw units. A similar pair is a class of two.
    """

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
        if state is None:  # saved for serving, or before any row was added to it
            return
        super()._set_state(state)
        if self.classes.shape[1:] != (MEAN + len(self.mean),):
            raise ValueError("the saved class means do not fit the model's width")


@kernel(exact=True)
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
                own[CODE], own[COUNT], own[MASS] = y[i], 0.0, 0.0
            share = _join(X[i], weight[i], own[MEAN:], own[MASS], out[1, i])
            added += share * (1 + 1 / own[COUNT]) if share > 0 else 0.0
            own[COUNT] += 1
            own[MASS] += weight[i]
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


MAX_SCATTER_WIDTH = 1536
LEAST_ROWS = 16  # with a classmate before them; and no fewer than there are columns
# When the start moves by a share of its size, this times that share of the correction is dropped.
# With many columns, much of what few rows taught was noise.
NARROW_DISTRUST, WIDE_DISTRUST = 0.25, 1.0


class MovingStartModel(ClosenessModel):
    """A subclass brings ``best_start`` and ``feasible``, and calls ``keep_scatter``."""

    _fields = stored("scatter", "moved_start")
    scatter: Scatter | None = None
    moved_start: Array | None = None  # ``start`` after a move, and None until then
    is_held = False  # in a branch, whose scatter is that of its own rows alone
    _served: tuple[int, Array] | None = None

    def best_start(self, directions: Array, shares: Array, total: Array, before: Array) -> Array:
        """From what ``Scatter.discriminant`` gives, and the start that is to be replaced."""
        raise NotImplementedError

    def feasible(self, model: Array) -> Array:
        """Bring a model into the ball, in place."""
        raise NotImplementedError

    def keep_scatter(self, ridge: float) -> None:
        self.ridge = ridge
        if self.task.width <= self.setup.constant("max_scatter_width", MAX_SCATTER_WIDTH):
            self.scatter = Scatter(self.task.width)

    def prepare(self, block: Batch, totals: Array, decay: float) -> None:
        super().prepare(block, totals, decay)
        if self.scatter is not None:
            self.scatter.add(block, self.scales, totals[WEIGHT] / totals[ROWS], decay)
            if self.is_time_to_move(block) or (self.is_narrow and self.n_replays(block, totals)):
                self.move_start(totals[ROWS])

    def move_start(self, n_rows: float) -> None:
        if moved := self._moved(n_rows):
            self.iterate, self.average, self.start = moved
            self.moved_start = self.start

    def _moved(self, n_rows: float) -> tuple[Array, Array, Array] | None:
        """The iterate, the average and the start, were the start to move now."""
        scatter, least = self.scatter, max(self.task.width, LEAST_ROWS)
        if scatter is None or self.is_held or scatter.within_weight < least:
            return None
        if (found := scatter.discriminant(self.scales, self.ridge)) is None:
            return None
        before = self.average if self.moved_start is None else self.start
        move = self.feasible(self.best_start(*found, before)) - before
        # The start moves only as far as the scatter has seen the rows that the model learned.
        move *= min(1.0, scatter.n_rows / n_rows)
        start = before + move
        distrust = NARROW_DISTRUST if self.is_narrow else WIDE_DISTRUST
        kept = max(0.0, 1 - distrust * float(np.linalg.norm(move) / np.linalg.norm(start)))
        iterate, average = (start + kept * (m - before) for m in (self.iterate, self.average))
        return self.feasible(iterate), self.feasible(average), start

    def served(self) -> Array:
        """As if the start had just moved: a sorted stream's last classes came after it did."""
        if self._served is None or self._served[0] != self.n_learned:
            iterate, average, *_ = self._moved(self.totals[ROWS, 0]) or (self.iterate, self.average)
            self._served = self.n_learned, (average if self.setup.average else iterate).flatten()
        return self._served[1].copy()

    def forget_rows(self) -> None:
        self.move_start(self.totals[ROWS, 0])
        self.scatter = self.moved_start = None
        super().forget_rows()

    def _set_state(self, state: State) -> None:
        self.start, self.moved_start, self._served = self.first_start, None, None
        super()._set_state(state)
        if state["moved_start"] is not None:
            check_like("moved_start", self.moved_start, self.start)
            self.start = np.asarray(self.moved_start)


@combiner_of.register(MovingStartModel)
class MovingStartCombiner(WindowCombiner):
    """The scatters add up and give the new start. The corrections are averaged."""

    model: MovingStartModel

    def branch(self, turn: int, n_branches: int) -> None:
        super().branch(turn, n_branches)
        model = self.model
        if model.scatter is not None and model.n_seen:
            model.scatter, model.is_held = Scatter(model.task.width), True

    def aligned_start(self, base: Self) -> Array:
        return self.model.average if self.model.moved_start is None else self.model.start

    def weights_since(self, base: Self, share: float, n_branches: int) -> Weights:
        weights = super().weights_since(base, share, n_branches)
        if self.model.scatter is not None:
            weights.sums["start"] = weights.sums["share"] * self.aligned_start(base)
            weights.sums["scatter"] = self.model.scatter
        return weights

    def combine(self, base: Self, weights: Weights) -> None:
        super().combine(base, weights)
        model, before, sums = self.model, base.model, weights.sums
        if before.scatter is None:
            return
        model.scatter = before.scatter + sums["scatter"]
        if before.moved_start is not None:
            model.start = model.moved_start = before.start
        elif sums["share"] and not before.n_seen:
            start = sums["start"] / sums["share"] * self.stretch(base, weights)
            model.start = model.moved_start = start
        model.move_start(model.totals[ROWS, 0])
