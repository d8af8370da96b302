"""What the metric and the similarity share: a matrix that says how close two rows are.

A step is a few matrix products of the anchors and the partners. They give each pair's closeness, a
float32 array [anchor, partner], which the kernels below overwrite with the loss's gradient at it.
"""

import math
from typing import cast

import numpy as np

from olp._base.arithmetic import exp32
from olp._base.jit import kernel
from olp._base.rows import ROWS, Batch, dot_rows, stack_dense
from olp._base.types import Array
from olp._models.blocks import cut_blocks
from olp._models.matrices.windows import LEAST_ANCHORS, WindowModel
from olp._models.settings import Setup
from olp.losses._compiled import derivative
from olp.losses._loss import MarginLoss
from olp.online.balls import project_matrix
from olp.online.tasks import MarginTask, agreement

NEIGHBOR_WINDOW, PAIR_WINDOW = 384, 64
# Each is an eigendecomposition, and a noisy step gains nothing from an exact projection.
PROJECTION_ROUNDS = 20
# Up to this width a step costs little, and there are too few weights to fit the buffer by heart.
NARROW_WIDTH = 64
REPLAYS = 3  # steps on buffered rows, for a block of a sorted stream of narrow rows
REPLAY_FADING = 0.85  # of the past gradients, since steps must stay long while new classes come
STATED_STEP = 0.25  # of the usual step: a pair says far less about neighbours than a label does


class ClosenessModel(WindowModel):
    """``loss`` is None for the neighbour loss."""

    def __init__(
        self,
        setup: Setup,
        task: MarginTask,
        loss: MarginLoss | None,
        start: Array,
        default_eta: float,
    ) -> None:
        self.task, self.loss = task, loss
        self.window_rows = NEIGHBOR_WINDOW if loss is None else PAIR_WINDOW
        self.shrinkage = 0.5 if loss is None else 0.0
        self.average_power = 3.0 if loss is None else 1.0
        self.is_narrow = task.width <= NARROW_WIDTH
        self._probe = np.random.default_rng(0).standard_normal(task.width)
        super().__init__(setup, start, default_eta)

    def project(self, shrink: float = 0.0) -> None:
        task = self.task
        project_matrix(self.iterate, task.ball, task.radius, task.psd, PROJECTION_ROUNDS, shrink)

    def step_size(self, block: Batch) -> float:
        is_stated = self.loss is None and block.y.max() < 0
        return super().step_size(block) * (STATED_STEP if is_stated else 1.0)

    def descend(self, gradient: Array, eta: float) -> None:
        if not self.task.penalty:
            super().descend(gradient, eta)
            return
        # The penalty's slope counts too, or a flat loss would make the steps endless.
        self.squares += self.task.penalty**2
        self.iterate -= eta * self.direction(gradient)
        self.project(self.task.penalty * eta / math.sqrt(self.squares[0] + 1e-12))

    def cut(self, batch: Batch, max_rows: int) -> tuple[Array, Array, Array]:
        if batch.y.min() >= 0:
            return super().cut(batch, max_rows)
        half_life = self.setup.half_life or math.inf
        return cut_between_pairs(
            batch.y, batch.weight, self.totals, max_rows, self.growth, half_life
        )

    def step(self, block: Batch, turn: int, totals: Array, decay: float) -> None:
        n_replays = self.n_replays(block, totals)
        if not n_replays:
            super().step(block, turn, totals, decay)
        elif self.is_narrow:
            self.fade_gradients(REPLAY_FADING)
        for k in range(n_replays):
            own_turn = 104729 * turn + 31 * k + 1
            rows = self.draw(len(block), 7 * own_turn)
            rows.position = block.position[-len(rows) :]
            rows = rows.take(np.flatnonzero(rows.y >= 0))
            super().step(rows if len(rows) else block, own_turn, totals, 1.0 if k else decay)

    def fade_gradients(self, share: float) -> None:
        self.squares *= share

    def n_replays(self, block: Batch, totals: Array) -> int:
        """How many steps on buffered rows take the place of the block's own.

        A block of a sorted stream pulls towards its own class, while the buffer is a fair mix. A
        long stream needs none: it has many steps a class, and more rows than the buffer holds.
        """
        y, plenty = block.y, min(1.0, 32 * len(block) / totals[ROWS])
        if self.loss is not None or y.min() < 0 or plenty * REPLAYS < 1:
            return 0
        buffered = np.resize(self.reservoir.store.room.y[self.window(len(y), 0)], len(y))
        # Sorted: the class changes from row to row far less often than it would by chance.
        if np.count_nonzero(y[1:] != y[:-1]) + 2 >= np.count_nonzero(y != buffered) / 2:
            return 0
        return int(plenty * REPLAYS) if self.is_narrow else 1

    def block_gradient(self, block: Batch, turn: int, mean_weight: float) -> Array | None:
        if block.y.min() >= 0:
            return super().block_gradient(block, turn, mean_weight)
        stated, labelled = (
            block.take(np.flatnonzero(is_in)) for is_in in (block.y < 0, block.y >= 0)
        )
        anchors, window = self.embedded(stated), self.embedded(self.draw(self.window_rows, turn))
        if not len(window):
            return None
        anchors.weight = anchors.weight / (mean_weight * max(len(block), LEAST_ANCHORS))
        window.weight = window.weight / mean_weight
        mates = anchors.take(np.arange(len(anchors)) ^ 1)
        gradient = self.gradient(anchors, stack_dense(window, mates))
        if len(labelled):
            others = super().block_gradient(labelled, turn, mean_weight)
            gradient += cast(Array, others) * (len(labelled) / len(block))
        return gradient

    def at_pairs(self, closeness: Array, anchors: Batch, partners: Batch) -> Array:
        """Turn each pair's closeness into the loss's gradient at it, in place."""
        if anchors.y[0] < 0:
            return self._at_stated_pairs(closeness, anchors, partners)
        labels = (anchors.y, anchors.weight, partners.y, partners.weight)
        if self.loss is not None:
            pair_gradients(closeness, self.loss.code, *labels)
        else:
            exclude_copies(closeness, self._keys(anchors.X), self._keys(partners.X))
            neighbor_gradients(closeness, closeness.max(axis=1), *map(single, labels))
        return closeness

    def _at_stated_pairs(self, closeness: Array, anchors: Batch, partners: Batch) -> Array:
        """The last partners are the anchors' mates, in their order."""
        window = partners.cut(0, len(partners) - len(anchors))
        is_similar = (anchors.y[1::2] == SIMILAR).repeat(2)
        weights = anchors.weight, window.weight
        if self.loss is not None:
            stated_pair_gradients(closeness, self.loss.code, is_similar, *weights)
        else:
            exclude_copies(closeness, self._keys(anchors.X), self._keys(window.X))
            stated_neighbor_gradients(closeness, is_similar, *map(single, weights))
        return closeness

    def _keys(self, X: Array) -> Array:
        """A number that only equal rows share."""
        keys = np.empty(len(X))
        dot_rows(X, self._probe, keys)
        return keys


def single(array: Array) -> Array:
    return array.astype(np.float32)


# The loss is −ln(FLOOR + p). An anchor far from its class may be mislabelled, and pulls little.
FLOOR = 0.1
STATED_FLOOR = 0.01  # one mate is picked far less often than any of a class
_ZERO, _ONE = np.float32(0), np.float32(1)
_FAR = np.float32(-1e30)
_NEGLIGIBLE = np.float32(-20)  # smaller terms would end as subnormal numbers, which are slow


@kernel
def exclude_copies(closeness: Array, keys: Array, partner_keys: Array) -> None:
    """A row is no neighbour of itself, nor of a copy from another slot or an earlier pass."""
    for i in range(len(keys)):
        row, key = closeness[i], keys[i]
        for k in range(len(partner_keys)):
            row[k] = _FAR if partner_keys[k] == key else row[k]


@kernel
def neighbor_gradients(
    closeness: Array, nearest: Array, y: Array, weight: Array, By: Array, B_weight: Array
) -> None:
    """An anchor picks a partner by softmax, and p is the chance that it picks its own class."""
    for i in range(len(y)):
        row, label, top = closeness[i], y[i], max(nearest[i], _FAR / np.float32(2))
        total = own = _ZERO
        for k in range(len(row)):
            gap = row[k] - top
            odds = B_weight[k] * exp32(gap if gap > _NEGLIGIBLE else _NEGLIGIBLE)
            odds = odds if gap > _NEGLIGIBLE else _ZERO
            row[k] = odds
            total += odds
            own += odds if By[k] == label else _ZERO
        total = max(total, np.float32(1e-30))
        chance = own / total
        factor = np.float32(weight[i] / (total * (FLOOR + chance)))
        for k in range(len(row)):
            row[k] *= factor * (chance - _ONE if By[k] == label else chance)


@kernel
def pair_gradients(
    closeness: Array, loss: int, y: Array, weight: Array, By: Array, B_weight: Array
) -> None:
    """The loss is the mean over the partners of φ(Y·closeness)."""
    for i in range(len(y)):
        row, share = closeness[i], weight[i] / len(By)
        for k in range(len(row)):
            sign = agreement(y[i], By[k])
            row[k] = share * B_weight[k] * sign * derivative(loss, sign * row[k])


@kernel
def stated_neighbor_gradients(
    closeness: Array, is_similar: Array, weight: Array, B_weight: Array
) -> None:
    """The partners are a window, then each anchor's mate. It picks from the window and its own.

    p is the chance that it picks the mate of a similar pair, or does not pick a dissimilar one.
    """
    n = len(B_weight)
    for i in range(len(weight)):
        row = closeness[i]
        top = mate = row[n + i]
        for k in range(n):
            top = max(top, row[k])
        total = own = exp32(max(mate - top, _NEGLIGIBLE))
        for k in range(n):
            gap = row[k] - top
            odds = B_weight[k] * exp32(gap if gap > _NEGLIGIBLE else _NEGLIGIBLE)
            row[k] = odds if gap > _NEGLIGIBLE else _ZERO
            total += row[k]
        chance = own / total
        slope = 1 / (STATED_FLOOR + chance) if is_similar[i] else -1 / (STATED_FLOOR + 1 - chance)
        factor = np.float32(weight[i] * slope * chance / total)
        for k in range(len(row)):
            row[k] = factor * row[k] if k < n else _ZERO
        row[n + i] = factor * (own - total)


@kernel
def stated_pair_gradients(
    closeness: Array, loss: int, is_similar: Array, weight: Array, B_weight: Array
) -> None:
    """The loss is φ(Y·closeness) with the mate, plus for a similar pair the window's mean φ(−…)."""
    n = len(B_weight)
    for i in range(len(weight)):
        row, sign = closeness[i], 1.0 if is_similar[i] else -1.0
        at_mate = weight[i] * sign * derivative(loss, sign * row[n + i])
        for k in range(len(row)):
            is_contrast = k < n and is_similar[i]
            row[k] = -weight[i] * B_weight[k] * derivative(loss, -row[k]) / n if is_contrast else 0
        row[n + i] = at_mate


# Pairs that the user says are similar or not, in a stream that may hold labelled rows too.
#
# A pair is two rows in a row. Their labels are below 0, where no class's code is.

FIRST, SIMILAR, DISSIMILAR = -1.0, -2.0, -3.0  # the second row says what the pair is


def pair_labels(similar: Array) -> Array:
    """The labels of the pairs' rows."""
    labels = np.full(2 * len(similar), FIRST)
    labels[1::2] = np.where(similar, SIMILAR, DISSIMILAR)
    return labels


def cut_between_pairs(
    y: Array, weight: Array, totals: Array, max_rows: int, growth: float, half_life: float
) -> tuple[Array, Array, Array]:
    """As ``cut_blocks``, but an end that would part a pair moves by one row."""
    ends: list[int] = []
    all_totals: list[Array] = []
    decays: list[float] = []
    start = 0
    while True:
        part = slice(start, start + max_rows)
        found = cut_blocks(y[part], weight[part], totals, max_rows, growth, half_life)
        if not len(found[0]):
            return np.array(ends, np.int64), np.array(all_totals), np.array(decays)
        length, after, decay = (values[0] for values in found)
        if y[start + length - 1] == FIRST:
            length += 1 if length < max_rows else -1
            decay = 2.0 ** (-length / half_life)
            after = decay * totals + [[length], [math.fsum(weight[start : start + length])]]
        start, totals = start + length, after
        ends.append(start)
        all_totals.append(totals)
        decays.append(decay)
