"""The adaptive loop for models of a pair: each block meets a window of the buffer, in one step."""

import math
from typing import Self

import numpy as np

from olp._base.arithmetic import fold_in
from olp._base.checks import check_number, check_size, is_auto
from olp._base.rows import ROWS, WEIGHT, Batch, stack_dense
from olp._base.scale_table import standardise
from olp._base.scales import Scales
from olp._base.state import stored
from olp._base.types import Array
from olp._models.base import Partners, Steps
from olp._models.blocks import BlockModel, Blocks
from olp._models.combining import Combiner, Weights, combiner_of
from olp._models.pairing import draw_windows
from olp._models.settings import Settings, Setup
from olp.buffers._reservoir import apply_writes
from olp.losses._loss import LOSSES, MarginLoss, as_loss

# A smaller block is made up to this many anchors with buffered rows, so that a short stream
# still gives gradients worth following.
LEAST_ANCHORS = 64
# Steps grow to their full size over this many rows, before which the scales mean little.
WARM_ROWS = 80
# With a half-life, the iterate returns to its start at this share of the rate of forgetting.
FADING = 0.5


class WindowModel(BlockModel):
    """A subclass brings ``gradient`` and ``project``, and may change what a row becomes.

    ``iterate`` and ``average`` are in the coordinates that ``embed`` gives.
    """

    _fields = stored("scales", "iterate", "average", "mass", "squares")
    growth = 1 / 24
    max_block_rows = 512
    scales: Scales
    window_rows: int
    # A step also goes back towards the start, by this times the block's share of the stream
    # (plus 1,000 rows, since a short stream needs all of its steps).
    shrinkage = 0.0
    average_power = 1.0  # see fold_in

    def __init__(self, setup: Setup, start: Array, default_eta: float) -> None:
        super().__init__(setup, start.size)
        self.scales = Scales(setup.width)
        self.eta = setup.eta or default_eta
        self.iterate = start
        self.project()
        self.start = self.first_start = self.iterate.copy()
        self.average, self.mass = self.iterate.copy(), 0.0
        self.squares = np.zeros(1)  # of the past gradients

    def gradient(self, anchors: Batch, partners: Batch) -> Array:
        """Of the anchors' summed loss, for embedded rows. The anchors' weights sum to about 1."""
        raise NotImplementedError

    def project(self) -> None:
        raise NotImplementedError

    def embed(self, X: Array) -> Array:
        """Training rows in the model's coordinates."""
        return standardise(self.scales.table, X)

    def embed_new(self, X: Array) -> Array:
        """The same for rows to predict on, which are never clipped."""
        scales = self.scales
        return np.asarray((scales.fill_missing(X) - scales.mean) * scales.inverse_scale)

    def prepare(self, block: Batch, totals: Array, decay: float) -> None:
        """Take in a block before its step. ``totals`` are the stream's, as they have faded."""
        self.scales.observe(block.X, int(block.position[-1]) + 1)

    def is_time_to_move(self, block: Batch) -> bool:
        """Whenever the stream has grown by about 40%, and once a half-life."""
        start, stop = int(block.position[0]), int(block.position[-1]) + 1
        half_life = self.setup.half_life or math.inf
        has_grown = (start**2).bit_length() < (stop**2).bit_length()
        return has_grown or start // half_life < stop // half_life

    def direction(self, gradient: Array) -> Array:
        """The gradient over the root of the sum of all squared gradients."""
        self.squares += np.vdot(gradient, gradient)
        return gradient / math.sqrt(self.squares[0] + 1e-12)

    def penalty_gradient(self) -> Array:
        return self.iterate

    def learn_blocks(self, batch: Batch, blocks: Blocks) -> None:
        reservoir = self.reservoir
        writes, n_written, start = reservoir.admit(batch), 0, 0
        for k, stop in enumerate(blocks.ends.tolist()):
            block, totals = batch.cut(start, stop), blocks.totals[k, :, 0]
            self.prepare(block, totals, blocks.decays[k])
            self.step(block, self.n_blocks + k, totals, blocks.decays[k])
            n_written = apply_writes(reservoir.slots, reservoir.filled, writes, n_written, stop)
            start = stop

    def draw(self, size: int, turn: int) -> Batch:
        """Up to ``size`` buffered rows, spread over the whole buffer."""
        return self.reservoir.store.room.take(self.window(size, turn))

    def window(self, size: int, turn: int) -> Array:
        return draw_windows(self.reservoir.slots, self.reservoir.filled, np.array([size]), turn)

    def step(self, block: Batch, turn: int, totals: Array, decay: float) -> None:
        gradient = self.block_gradient(block, turn, totals[WEIGHT] / totals[ROWS])
        if gradient is None:
            return
        if self.setup.alpha:
            gradient += self.setup.alpha * self.penalty_gradient()
        # Gradients alone are slow to undo a weight that was noise, or has stopped being of use.
        if shrinkage := max(self.shrinkage * len(block) / (totals[ROWS] + 1000), 1 - decay**FADING):
            self.iterate += (self.start - self.iterate) * shrinkage
        self.squares *= decay
        self.descend(gradient, self.step_size(block))
        added = len(block) * totals[ROWS]  # later iterates count for more
        self.mass = fold_in(self.average, self.iterate, self.mass, added, decay, self.average_power)

    def step_size(self, block: Batch) -> float:
        return self.eta * min(1.0, (int(block.position[-1]) + 1) / WARM_ROWS)

    def descend(self, gradient: Array, eta: float) -> None:
        self.iterate -= eta * self.direction(gradient)
        self.project()

    def block_gradient(self, block: Batch, turn: int, mean_weight: float) -> Array | None:
        """None if the buffer is empty."""
        anchors, partners = block, self.draw(self.window_rows, turn)
        if len(block) < LEAST_ANCHORS:
            more = self.draw(LEAST_ANCHORS - len(block), 7919 * turn)
            # A stated pair's row has no class, and is buffered without its mate.
            anchors = stack_dense(block, more.take(np.flatnonzero(more.y >= 0)))
        anchors, partners = self.embedded(anchors), self.embedded(partners)
        if self.observers:
            self._publish(anchors.cut(0, len(block)), partners)
        if not len(partners):
            return None
        anchors.weight = anchors.weight / (mean_weight * len(anchors))
        partners.weight = partners.weight / mean_weight
        return self.gradient(anchors, partners)

    def embedded(self, batch: Batch) -> Batch:
        return Batch(self.embed(batch.X), batch.y, batch.weight, batch.position)

    def _publish(self, block: Batch, partners: Batch) -> None:
        """Trackers get the rows as the learner saw them, in the coordinates of its ball."""
        slots, no_writes = np.arange(len(partners))[None], np.empty((0, 4), np.int64)
        window = Partners(partners, slots, np.array([len(partners)]), no_writes)
        served, iterate = self.served()[None], self.iterate.reshape(1, -1)
        self.publish(Steps(block, np.zeros(1, np.int64), served, None, iterate, window))

    def max_batch_rows(self) -> int:
        return self.slice_rows  # trackers hear of one block at a time

    def served(self) -> Array:
        """Flat, and in the model's coordinates."""
        return (self.average if self.setup.average else self.iterate).flatten()


@combiner_of.register(WindowModel)
class WindowCombiner(Combiner):
    max_rows_unsynced = 2**14  # a row costs a matrix far more, and its loss may not be convex

    def branch(self, turn: int, n_branches: int) -> None:
        self.model.mass = 0.0
        self.model.squares /= n_branches

    def aligned(self, base: Self) -> tuple[Array, Array]:
        """The last iterate and the average, as they are to be added to other models'."""
        return self.model.iterate, self.model.average

    def stretch(self, base: Self, weights: Weights) -> Array | float:
        """What takes the mean of the models to the pooled scales."""
        return 1.0

    def weights_since(self, base: Self, share: float, n_branches: int) -> Weights:
        model = self.model
        share = share if model.squares.any() else 0.0
        last, average = self.aligned(base)
        sums = {
            "share": share,
            "last": share * last,
            "average": share * average,
            "mass": model.mass / self._mean_length(base),
            "squares": model.squares - base.model.squares / n_branches,
        }
        return Weights(*self._spreads(share), sums)

    def combine(self, base: Self, weights: Weights) -> None:
        model, before, sums = self.model, base.model, weights.sums
        model.squares = before.squares + sums["squares"]
        last, average, model.mass = before.iterate.copy(), before.average.copy(), before.mass
        if sums["share"]:
            last, added = sums["last"] / sums["share"], sums["mass"] * self._mean_length(base)
            model.mass = fold_in(average, sums["average"] / sums["share"], model.mass, added, 1.0)
        stretch = self.stretch(base, weights)
        model.iterate = average * stretch
        model.project()
        model.average, model.iterate = model.iterate, last * stretch
        model.project()


MAX_MATRIX_WIDTH = 4096


def same_class_loss(settings: Settings, adaptive_default: str) -> MarginLoss | None:
    """None is the neighbour loss, which only a family that has it as its default offers."""
    loss, is_adaptive = settings["loss"], settings["solver"] == "adaptive"
    if is_auto(loss):
        loss = adaptive_default if is_adaptive else "hinge"
    if not (isinstance(loss, str) and loss == adaptive_default == "neighbor"):
        return as_loss(loss, ["auto", *({adaptive_default} - LOSSES.keys())])
    if not is_adaptive:
        raise ValueError('loss="neighbor" is not a loss on pairs, so it needs solver="adaptive".')
    if settings["trackers"]:
        raise ValueError(
            "Trackers need a convex loss on pairs, and the neighbour loss is neither convex "
            'nor a sum over pairs. Choose one, such as loss="hinge".'
        )
    return None


def norm_penalty(settings: Settings) -> float:
    penalty = check_number("penalty", settings["penalty"], closed=True)
    if penalty and settings["trackers"]:
        raise ValueError(
            "Trackers compare a run with the best matrix in a ball, and know of no penalty on its "
            "norm. Use radius in place of penalty, or leave out trackers."
        )
    return penalty


def check_matrix_width(width: int, what: str, way_out: str) -> None:
    if width > MAX_MATRIX_WIDTH:
        raise ValueError(
            f"{width:,} {what} would need a {width:,} x {width:,} matrix, and the limit is "
            f"{MAX_MATRIX_WIDTH:,} {what}. {way_out}"
        )


def check_dense_rows(setup: Setup) -> None:
    """The buffer, and the few copies that a step makes of its rows."""
    check_size(
        8 * setup.width * (setup.buffer_size + 2048),
        f"A buffer of {setup.buffer_size:,} dense rows of {setup.width:,} columns",
        "Lower buffer_size, or reduce the columns first, as with TruncatedSVD.",
    )
