"""OLP as published: no scaling, and one step a row against the whole buffer."""

from typing import ClassVar

import numpy as np

from olp._batch import Batch, count_rows
from olp._kernels.blocks import ROWS, WEIGHT
from olp._kernels.published import Published, StepLog, learn_published, serve
from olp._kernels.rows import Rows, dot_rows
from olp._kernels.tasks import Task
from olp._limits import check_size
from olp._solvers.base import Partners, Setup, Solver, Steps
from olp._types import Array

DEFAULT_ETA = 1.0


class PublishedSolver(Solver):
    """Works for any task. ``score`` is for those whose model is a weight for each column."""

    _fields: ClassVar[tuple[str, ...]] = (*Solver._fields, "iterate", "total", "counts", "totals")

    def __init__(
        self, setup: Setup, task: Task, loss: int, n_parameters: int, n_groups: int = 1
    ) -> None:
        check_size(24 * n_parameters, f"A model of {n_parameters:,} weights", "Use fewer columns.")
        super().__init__(setup, n_parameters, n_groups)
        self.task, self.loss = task, loss
        self.eta = setup.eta or DEFAULT_ETA
        self.iterate, self.total = np.zeros(n_parameters), np.zeros(n_parameters)
        self.counts = np.zeros(n_groups, np.int64)
        self.totals = np.zeros((2, 2))  # of labels up to 0, and above

    def view(self) -> Published:
        assert self.loss is not None
        settings = (self.loss, self.eta, self.setup.alpha, self.setup.average)
        return Published(self.iterate, self.total, self.counts, *settings)

    def run_kernel(self, batch: Batch, writes: Array, log: StepLog) -> None:
        buffers = self.reservoir.view()
        learn_published(
            self.task, self.view(), batch.X, batch.y, batch.weight, buffers, writes, log
        )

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
