"""OLP as published: no scaling, and one step a row against the whole buffer."""

from typing import Self

import numpy as np

from olp._core.batch import Batch, count_rows
from olp._core.limits import check_size
from olp._core.rows import Rows, dot_rows
from olp._core.state import stored
from olp._core.types import Array
from olp._pairing.blocks import ROWS, WEIGHT
from olp._pairing.queries import stated_pairs
from olp._published.olp_loop import (
    Arrivals,
    Published,
    StepLog,
    learn_published,
    learn_published_in_queries,
    serve,
)
from olp._solvers.base import Partners, Solver, StepRule, Steps
from olp._solvers.combining import Combiner, Weights
from olp._solvers.ranking import STREAM, RankingSolver
from olp._solvers.settings import Setup
from olp._solvers.tasks import Task
from olp.losses._loss import MarginLoss

DEFAULT_ETA = 1.0


class PublishedSolver(Solver):
    """Works for any task. ``score`` is for those whose model is a weight for each column."""

    _fields = stored("iterate", "total", "counts", "totals")

    steps_by_row = True
    loss: MarginLoss

    def __init__(
        self, setup: Setup, task: Task, loss: MarginLoss, n_parameters: int, n_groups: int = 1
    ) -> None:
        check_size(24 * n_parameters, f"A model of {n_parameters:,} weights", "Use fewer columns.")
        super().__init__(setup, n_parameters, n_groups)
        self.task, self.loss = task, loss
        self.eta = setup.eta or DEFAULT_ETA
        # A penalty makes a convex loss strongly convex, which has a step of its own.
        convexity = setup.alpha if setup.alpha and loss.is_convex else 0.0
        if convexity and setup.eta is not None:
            raise ValueError(
                'With solver="olp", alpha selects the step 1/(alpha·(t − 1)), so '
                'eta0 must be "auto".'
            )
        self.step_rule = StepRule(self.eta, convexity, setup.schedule)
        self.iterate, self.total = np.zeros(n_parameters), np.zeros(n_parameters)
        self.counts = np.zeros(n_groups, np.int64)
        self.totals = np.zeros((2, 2))  # of labels up to 0, and above

    def view(self) -> Published:
        settings = (self.loss.code, self.setup.alpha, self.setup.average)
        return Published(self.iterate, self.total, self.counts, *settings)

    def arrivals(self, batch: Batch) -> Arrivals:
        assert self.step_rule is not None
        t = np.arange(self.n_seen + 1, self.n_seen + len(batch) + 1)
        return Arrivals(batch.X, batch.y, batch.weight, self.step_rule.sizes(t))

    def run_kernel(self, batch: Batch, writes: Array, log: StepLog) -> None:
        buffers = self.reservoir.view()
        learn_published(self.task, self.view(), self.arrivals(batch), buffers, writes, log)

    def learn(self, batch: Batch) -> None:
        writes = self.reservoir.admit(batch)
        partners = None
        if self.needs_iterates:
            slots, filled = self.reservoir.slots.copy(), self.reservoir.filled.copy()
            partners = Partners(self.reservoir.store.rows(), slots, filled, writes)
        log = self.new_log(len(batch))
        self.run_kernel(batch, writes, log)
        self.finish(batch, log, partners)

    def new_log(self, n_rows: int) -> StepLog:
        n_logged = n_rows if self.observers else 0
        iterates = np.empty((n_logged * self.needs_iterates, self.n_parameters))
        return StepLog(np.empty((n_logged, self.n_parameters)), iterates, np.empty(n_logged))

    def finish(self, batch: Batch, log: StepLog, partners: Partners | None) -> None:
        self.n_seen += len(batch)
        labels = (batch.y > 0).astype(np.intp)
        # `at` adds in row order, so the sums do not show where the stream was cut.
        np.add.at(self.totals[ROWS], labels, 1.0)
        np.add.at(self.totals[WEIGHT], labels, batch.weight)
        if self.observers:
            iterates = log.iterates if len(log.iterates) else None
            rows = np.arange(1, len(batch) + 1)
            self.publish(
                Steps(batch, rows, log.served, None, iterates, partners, log.gradient_squares)
            )

    def served(self) -> Array:
        model = np.empty(self.n_parameters)
        serve(self.view(), int(self.counts.sum()), model)
        if not np.isfinite(model).all():
            raise ValueError(
                "The weights overflowed: the published solvers do not scale the columns. Scale "
                'them, or use solver="adaptive".'
            )
        return model

    def score(self, X: Rows) -> Array:
        scores = np.empty(count_rows(X))
        dot_rows(X, self.served(), scores)
        return scores

    def class_totals(self) -> Array:
        return self.totals

    def combiner(self) -> Combiner:
        return PublishedCombiner(self)


class PublishedRanking(RankingSolver, PublishedSolver):
    def __init__(self, setup: Setup, task: Task, loss: MarginLoss) -> None:
        PublishedSolver.__init__(self, setup, task, loss, setup.width)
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
        log = self.new_log(len(batch))
        learn_published_in_queries(self.task, self.view(), self.arrivals(batch), segments, log)
        self.finish(batch, log, None)


class PublishedCombiner(Combiner):
    """No scales, and every iterate counts alike. A mean of points in a ball is in the ball."""

    solver: PublishedSolver

    def weights_since(self, base: Self, share: float, n_branches: int) -> Weights:
        solver, n_steps = self.solver, self._n_steps - base._n_steps
        share = share if n_steps else 0.0
        average = (solver.total - base.solver.total) / max(n_steps, 1)
        sums = {"share": share, "last": share * solver.iterate, "average": share * average}
        return Weights(np.empty(0, np.int64), np.empty((4, 0)), sums)

    def combine(self, base: Self, weights: Weights) -> None:
        solver, sums = self.solver, weights.sums
        counts = [sampler.n_seen for sampler in solver.reservoir.samplers]
        solver.counts[:] = counts if len(counts) == 2 else solver.n_seen
        last = average = base.solver.iterate
        if sums["share"]:
            last, average = sums["last"] / sums["share"], sums["average"] / sums["share"]
        solver.iterate[:] = last
        solver.total[:] = base.solver.total + (self._n_steps - base._n_steps) * average

    @property
    def _n_steps(self) -> int:
        return max(self.solver.n_seen - 1, 0)
