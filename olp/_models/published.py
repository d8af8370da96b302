"""The learners of ``olp.online`` as an estimator's model: tracked, saved, merged, given queries."""

import dataclasses
import math
from typing import Self

import numpy as np

from olp._base.checks import check_size
from olp._base.jit import kernel
from olp._base.rows import ROWS, WEIGHT, Batch, Rows, count_rows, dot, dot_rows
from olp._base.state import State, check_like, stored
from olp._base.types import Array
from olp._models.base import Model, Partners, ScoreEvidence, Steps, needs_iterates, scored_buffer
from olp._models.combining import Combiner, Weights, combiner_of
from olp._models.histogram import Bins, ScoreHistogram, fade, record
from olp._models.queries import Segments, stated_pairs
from olp._models.ranking import STREAM, RankingModel
from olp._models.settings import Settings, Setup
from olp.buffers._policy import RS, policy_name
from olp.buffers._reservoir import ROW
from olp.losses._loss import HINGE, MarginLoss
from olp.online.oam import OAMGradient, OAMSequential
from olp.online.olp import (
    NO_TRACE,
    OLP,
    Arrivals,
    Iterates,
    StepRule,
    Trace,
    add_loss_gradient,
    step,
)
from olp.online.tasks import MarginTask, RowPairs

DEFAULT_ETA = 1.0
_STORED = ("iterate", "total", "counts")  # the fields of ``Iterates``, in a model file


class PublishedModel(Model):
    """Works for any task. ``score`` is for those whose model is a weight for each column."""

    _fields = stored("totals")
    loss: MarginLoss

    def __init__(
        self,
        setup: Setup,
        task: MarginTask,
        loss: MarginLoss,
        n_parameters: int,
        n_groups: int = 1,
        kind: type[OLP] = OLP,
    ) -> None:
        check_size(24 * n_parameters, f"A model of {n_parameters:,} weights", "Use fewer columns.")
        super().__init__(setup, n_parameters, n_groups)
        self.task, self.loss = task, loss
        # A penalty makes a convex loss strongly convex, which has a step of its own.
        convexity = setup.alpha if setup.alpha and loss.is_convex else 0.0
        if convexity and setup.eta is not None:
            raise ValueError(
                'With solver="olp", alpha selects the step 1/(alpha·(t − 1)), so '
                'eta0 must be "auto".'
            )
        rule = StepRule(setup.eta or DEFAULT_ETA, convexity, setup.schedule)
        self.learner = kind(task, loss.code, setup.alpha, rule, n_parameters, n_groups)
        self.totals = np.zeros((2, 2))  # of labels up to 0, and above

    def learn(self, batch: Batch) -> None:
        if self.observers:
            self._learn_watched(batch)
        else:
            self.learner.partial_fit(batch, self.reservoir)
        self._count(batch)

    def _learn_watched(self, batch: Batch) -> None:
        before, reservoir = Iterates(*(part.copy() for part in self.learner.h)), self.reservoir
        writes, partners = reservoir.admit(batch), None
        if needs_iterates(self):
            slots, filled = reservoir.slots.copy(), reservoir.filled.copy()
            partners = Partners(reservoir.store.rows(), slots, filled, writes)
        trace = Trace(np.empty((len(batch), self.n_parameters)), np.empty(len(batch)))
        self.learner.run(self.learner.arrivals(batch), reservoir.view(), writes, trace)
        iterates, rows = trace.iterates, np.arange(1, len(batch) + 1)
        served = _means_after_each(before, iterates) if self.setup.average else iterates
        self.publish(Steps(batch, rows, served, None, iterates, partners, trace.gradient_squares))

    def _count(self, batch: Batch) -> None:
        self.n_seen += len(batch)
        labels = (batch.y > 0).astype(np.intp)
        # `at` adds in row order, so the sums do not show where the stream was cut.
        np.add.at(self.totals[ROWS], labels, 1.0)
        np.add.at(self.totals[WEIGHT], labels, batch.weight)

    def max_batch_rows(self) -> int:
        return min(super().max_batch_rows(), max(256, 2**22 // self.setup.buffer_size))

    def served(self) -> Array:
        h = self.learner.h
        weights = h.mean() if self.setup.average else h.last.copy()
        if not np.isfinite(weights).all():
            raise ValueError(
                "The weights overflowed: the published solvers do not scale the columns. Scale "
                'them, or use solver="adaptive".'
            )
        return weights

    def score(self, X: Rows) -> Array:
        scores = np.empty(count_rows(X))
        dot_rows(X, self.served(), scores)
        return scores

    def embed_new(self, X: Array) -> Array:
        """Rows to predict on, in the model's coordinates: for a task on raw rows, themselves."""
        return X

    def class_totals(self) -> Array:
        return self.totals

    def _get_state(self) -> State:
        parts = zip(_STORED, self.learner.h, strict=True)
        return super()._get_state() | {name: part.copy() for name, part in parts}

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        for name, part in zip(_STORED, self.learner.h, strict=True):
            check_like(name, state[name], part)
            part[:] = state[name]


@kernel
def _means_after_each(before: Iterates, iterates: Array) -> Array:
    """What ``Iterates.mean`` gave after each step. It uses ``before`` up."""
    means, total, t = np.empty(iterates.shape), before.total, before.counts.sum()
    for i in range(len(iterates)):
        last, share = iterates[i - 1] if i else before.last, 1.0 / max(t + i, 1)
        for j in range(len(total)):
            total[j] += last[j]
            means[i, j] = share * total[j] if t + i else iterates[i, j]
    return means


class PublishedClassifier(PublishedModel):
    """It also scores each row before learning it, for the calibrator. No step depends on that.

    The ``witness`` that scores is a copy of the served weights, taken at each doubling of a short
    stream and four times in each of a long one. It has length 1, and ``centre`` is its score midway
    between the classes.
    """

    _fields = stored("histogram", "witness", "centre")
    _growing = ("witness",)  # it is empty until there are weights
    histogram: ScoreHistogram

    def __init__(
        self, setup: Setup, task: MarginTask, loss: MarginLoss, n_groups: int, kind: type[OLP] = OLP
    ) -> None:
        super().__init__(setup, task, loss, setup.width, n_groups, kind)
        self.histogram, self.witness, self.centre = ScoreHistogram(), np.empty(0), 0.0

    def learn(self, batch: Batch) -> None:
        if self.observers:  # then no batch goes past a witness
            super().learn(batch)
            return
        learner, writes, start = self.learner, self.reservoir.admit(batch), 0
        buffers = self.reservoir.view()
        while start < len(batch):
            part = batch.cut(start, start + self._rows_to_next_witness())
            learner.run(learner.arrivals(part), buffers, writes, NO_TRACE)
            self._count(part)
            start += len(part)
            if start < len(batch):
                writes = writes[writes[:, ROW].searchsorted(len(part)) :]
                writes[:, ROW] -= len(part)

    def _count(self, batch: Batch) -> None:
        is_due = len(batch) >= self._rows_to_next_witness()
        self.n_seen += len(batch)
        rows, witness = (batch.X, batch.y, batch.weight), (self.witness, self.centre)
        _count_and_record(self.histogram.bins, rows, witness, self.totals, is_due)
        if is_due:
            self.witness, self.centre = self._standard_weights()

    def _rows_to_next_witness(self) -> int:
        n_bits = self.n_seen.bit_length()
        step = 1 << max(n_bits - 3, min(n_bits - 1, 9), 5)
        return step - self.n_seen % step

    def max_batch_rows(self) -> int:
        most = super().max_batch_rows()
        return min(most, self._rows_to_next_witness()) if self.observers else most

    def _standard_weights(self) -> tuple[Array, float]:
        h, room = self.learner.h, self.reservoir.store.room
        weights = h.total if self.setup.average else h.last
        return _standardised(weights, room.X, room.y, self.reservoir.held())

    def score_evidence(self) -> ScoreEvidence:
        rows, length = scored_buffer(self), float(np.linalg.norm(self.served()))
        n_ones = int(rows.y.sum())
        n_rarer = min(n_ones, len(rows.y) - n_ones, *self.totals[ROWS].tolist())
        optimism = min(1.0, np.count_nonzero(self.served()) / max(n_rarer, 1))
        centre = length * self._standard_weights()[1]
        return ScoreEvidence(self.totals, rows, self.histogram.rows, centre, length, optimism)

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        if len(self.witness):
            check_like("witness", self.witness, self.learner.h.last)


@kernel(exact=True)
def _count_and_record(
    bins: Bins,
    rows: tuple[Rows, Array, Array],
    witness: tuple[Array, float],
    totals: Array,
    fades: bool,
) -> None:
    (X, y, weight), (weights, centre) = rows, witness
    for i in range(len(y)):
        totals[ROWS, int(y[i])] += 1.0
        totals[WEIGHT, int(y[i])] += weight[i]
        if len(weights):
            record(bins, dot(X, i, weights) - centre, y[i], weight[i], totals)
    if fades:
        fade(bins, totals, 1.0)


@kernel(exact=True)
def _standardised(weights: Array, X: Rows, y: Array, held: Array) -> tuple[Array, float]:
    """The weights at length 1, and their score midway between the classes of the held rows."""
    square, sums, counts = 0.0, np.zeros(2), np.zeros(2)
    for weight in weights:
        square += weight * weight
    if not 0 < square < np.inf or not len(held):  # `served` will name an overflow
        return np.empty(0), 0.0
    unit = np.empty(len(weights))
    for j in range(len(weights)):
        unit[j] = weights[j] / math.sqrt(square)
    for row in held:
        sums[int(y[row])] += dot(X, row, unit)
        counts[int(y[row])] += 1
    both = sums[0] / max(counts[0], 1) + sums[1] / max(counts[1], 1)
    return unit, both / 2 if counts[0] and counts[1] else both


class PublishedRanking(RankingModel, PublishedModel):
    def __init__(self, setup: Setup, task: MarginTask, loss: MarginLoss) -> None:
        PublishedModel.__init__(self, setup, task, loss, setup.width)
        self.queries = self.new_query_buffers()

    def learn(self, batch: Batch) -> None:
        if self.source == STREAM:
            super().learn(batch)
            return
        self.sample_pairs(batch)
        if batch.query is not None:
            segments = self.queries.admit(batch, batch.query.tolist(), np.arange(len(batch)) + 1)
        else:
            segments = stated_pairs(batch.X, batch.y, batch.weight, by_row=True)
        olp, new = self.learner, self.learner.arrivals(batch)
        _run_in_queries(olp.task, olp.loss, olp.alpha, olp.h, new, segments, NO_TRACE)
        self._count(batch)


@kernel
def _run_in_queries(
    task: MarginTask,
    loss: int,
    alpha: float,
    h: Iterates,
    new: Arrivals,
    segments: Segments,
    trace: Trace,
) -> None:
    """OLP, with the row's query for its buffer. Each row is a segment."""
    gradient, slopes = np.empty(len(h.last)), np.empty(len(segments.partners))
    first = 0
    for i in range(len(new.y)):
        ids = segments.partners[first : segments.partner_ends[i]]
        gradient[:] = 0.0
        if len(ids):
            pairs = RowPairs(new.X, i, new.y[i], segments.X, segments.y, ids)
            share = new.weight[i] / len(ids)
            add_loss_gradient(task, loss, h.last, pairs, share, segments.weight, slopes, gradient)
        step(task, alpha, h, gradient, new.step_sizes[i], trace, i)
        h.counts[0] += 1
        first = segments.partner_ends[i]


@combiner_of.register(PublishedModel)
class PublishedCombiner(Combiner):
    """No scales, and every iterate counts alike. A mean of points in a ball is in the ball."""

    model: PublishedModel

    def weights_since(self, base: Self, share: float, n_branches: int) -> Weights:
        model, n_steps = self.model, self._n_steps - base._n_steps
        share = share if n_steps else 0.0
        average = (model.learner.h.total - base.model.learner.h.total) / max(n_steps, 1)
        sums = {"share": share, "last": share * model.learner.h.last, "average": share * average}
        return Weights(np.empty(0, np.int64), np.empty((4, 0)), sums)

    def combine(self, base: Self, weights: Weights) -> None:
        model, sums = self.model, weights.sums
        counts = [sampler.n_seen for sampler in model.reservoir.samplers]
        model.learner.h.counts[:] = counts if len(counts) == 2 else model.n_seen
        last = average = base.model.learner.h.last
        if sums["share"]:
            last, average = sums["last"] / sums["share"], sums["average"] / sums["share"]
        model.learner.h.last[:] = last
        model.learner.h.total[:] = (
            base.model.learner.h.total + (self._n_steps - base._n_steps) * average
        )

    @property
    def _n_steps(self) -> int:
        return max(self.model.n_seen - 1, 0)


# What each setting may be, its default first, and why.
_FIXED = {
    "buffer": (("rsx", "rs"), "keeps an RS reservoir for each class"),
    "stratify": (("auto", True), "keeps a reservoir for each class"),
    "loss": (("logistic", "hinge"), "has the hinge loss"),
    "alpha": ((0,), "has no penalty"),
}
# These name only the ball of models that a regret tracker compares the run with.
_BALL = {"norm": (("l2", 2), "projects on no ball"), "radius": (("auto",), "projects on no ball")}


def oam_model(setup: Setup, task: MarginTask, settings: Settings) -> PublishedModel:
    """The task is for regret trackers; no step is projected on it."""
    given = {**settings, "buffer": policy_name(setup.policy)}
    has_regret = any(tracker._needs_iterates for tracker in settings["trackers"] or ())
    for name, (allowed, reason) in (_FIXED if has_regret else _FIXED | _BALL).items():
        if given[name] not in allowed:
            raise ValueError(
                f"solver={settings['solver']!r} {reason}, so {name}={settings[name]!r} does "
                f'not apply. Leave it out, or use solver="olp".'
            )
    kind = OAMSequential if settings["solver"] == "oam-seq" else OAMGradient
    return PublishedClassifier(dataclasses.replace(setup, policy=RS()), task, HINGE, 2, kind)
