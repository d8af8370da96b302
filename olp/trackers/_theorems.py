"""Which theorems cover a run, and their values for it."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from olp._base.rows import is_sparse
from olp._base.types import Array
from olp._models.base import Model, Steps
from olp._models.published import PublishedModel
from olp.bounds._constants import Constants, loss_constants
from olp.bounds._regret import all_pairs_regret_bound, buffer_regret_bound, excess_risk_bound
from olp.bounds._result import Bound
from olp.buffers._policy import policy_name
from olp.losses._loss import MissingConstant
from olp.online.olp import OLP, StepRule
from olp.online.tasks import RowRange
from olp.trackers._ledger import Bracket

N_SUMS = 5  # the facts that add up over the rows; the others are maxima


class Facts(NamedTuple):
    """Of the rows so far. Only the first two are kept, unless the model is "olp"."""

    n_rows: float
    n_high: float  # rows of label 1
    n_weighted: float  # rows whose weight is not 1
    penalties: float
    moves: float  # the sum of step size times squared gradient
    max_norm: float
    highest: float  # value in any column, or 0
    deepest: float  # the same below zero, without its sign


def _step_rule(model: Model) -> StepRule | None:
    """None unless the steps are OLP's, which are the ones that the theorems cover."""
    is_olp = isinstance(model, PublishedModel) and type(model.learner) is OLP
    return model.learner.rule if is_olp else None  # type: ignore[attr-defined]


def facts_after_each(before: Array, model: Model, steps: Steps, iterates: Array) -> Array:
    """[fact, rows of the batch taken]. Sums run in order, so they do not show the stream's cuts."""
    batch, X, alpha = steps.batch, steps.batch.X, model.setup.alpha
    table = np.zeros((len(before), len(batch) + 1))
    table[:, 0], table[0, 1:], table[1, 1:] = before, 1.0, batch.y == 1
    if (rule := _step_rule(model)) is None:
        table[:2].cumsum(axis=1, out=table[:2])
        return table
    # No theorem here covers a user's schedule, so it is not asked again.
    rates = rule._replace(schedule=None).sizes(batch.position + 1)
    columns = {"n_weighted": batch.weight != 1, "moves": rates * steps.gradient_squares}
    if alpha:
        columns["penalties"] = alpha / 2 * np.square(iterates[:-1]).sum(axis=1)
    if is_sparse(X):
        data = X.data[X.indptr[0] : X.indptr[-1]]
        rows = np.arange(len(batch)).repeat(np.diff(X.indptr))
        columns["max_norm"] = np.sqrt(np.bincount(rows, data * data, len(batch)))
        for name, values in (("highest", data), ("deepest", -data)):
            columns[name] = np.zeros(len(batch))
            np.maximum.at(columns[name], rows, values)
    else:
        columns["max_norm"] = np.sqrt(np.square(X).sum(axis=1))
        columns["highest"], columns["deepest"] = X.max(axis=1), -X.min(axis=1)
    for name, values in columns.items():
        table[Facts._fields.index(name), 1:] = values
    table[:N_SUMS].cumsum(axis=1, out=table[:N_SUMS])
    np.maximum.accumulate(table[N_SUMS:], axis=1, out=table[N_SUMS:])
    return table


class Theorems:
    """A bound is None where no theorem covers the run, and ``notes`` then says why."""

    def __init__(
        self, model: Model, all_pairs: bool, facts: Facts, bracket: Bracket, delta: float
    ) -> None:
        self.model, self.all_pairs, self.facts, self.bracket = model, all_pairs, facts, bracket
        self.n_rows, self.delta = int(facts.n_rows), delta
        self.policy = policy_name(model.setup.policy) or ""
        self.notes: list[str] = []

    def bounds(self, is_exact: bool, max_norm: float | None) -> tuple[Bound | None, Bound | None]:
        """On the regret, and on the excess risk."""
        facts = self.facts
        if (rule := _step_rule(self.model)) is None:
            self.notes.append('No bounds: the theorems cover the steps of solver="olp" only.')
            return None, None
        if len(self.model.reservoir.samplers) == 2 and not self.all_pairs:
            self.notes.append("No bounds: the theorems are for one buffer, not one buffer a class.")
            return None, None
        try:
            seen = self._constants(facts.max_norm, -facts.deepest, facts.highest)
            regret = self._regret(rule, seen)
            return regret, self._excess_risk(seen, regret, is_exact, max_norm)
        except MissingConstant as error:
            self.notes.append(f"No bounds: {error.args[0]}.")
            return None, None
        except (OverflowError, ValueError):
            self.notes.append("No bounds: the rows are so large that the constants overflow.")
            return None, None

    def _regret(self, rule: StepRule, constants: Constants) -> Bound | None:
        if rule.schedule is not None:
            self.notes.append("No regret bound: the theorem is for the built-in step sizes.")
            return None
        setup, n = self.model.setup, self.n_rows
        eta0, moves = None if setup.alpha else rule.eta, self.facts.moves
        on_buffer = buffer_regret_bound(
            constants, n, eta0=eta0, alpha=setup.alpha, gradient_sum=moves
        )
        if not self.all_pairs:
            return on_buffer
        reason = self._why_not_a_fair_buffer()
        if self.policy == "fifo" and n > setup.buffer_size + 1:
            reason = "FIFO forgets the early rows, so its pairs can differ from all pairs at will"
        if reason:
            self.notes.append(f"No regret bound: {reason}.")
            return None
        return all_pairs_regret_bound(
            constants,
            n,
            setup.buffer_size,
            buffer_regret=on_buffer,
            policy=self.policy,
            delta=self.delta,
        )

    def _excess_risk(
        self, seen: Constants, bound: Bound | None, is_exact: bool, max_norm: float | None
    ) -> Bound | None:
        # The all-pairs regret turns into a risk whatever buffer the learner used.
        reason = self._why_not_alike() if self.all_pairs else self._why_not_a_fair_buffer()
        if not self.model.setup.average:
            reason = "the theorem is about the average of the iterates, and average=False"
        if max_norm is not None and self.facts.max_norm > max_norm * (1 + 1e-12):
            reason = f"a row of length {self.facts.max_norm:.6g} is longer than max_norm"
        if reason:
            self.notes.append(f"No excess-risk bound: {reason}.")
            return None
        if is_exact or bound is None:
            bound = Bound(self.bracket.high, guarantee=is_exact)
        if max_norm is None:
            constants = dataclasses.replace(seen, guarantee=False)
            self.notes.append(
                "The excess-risk bound assumes independent rows, none longer than the longest so "
                "far. Give max_norm to state that length in advance."
            )
        else:
            constants = self._constants(max_norm, -max_norm, max_norm)
        buffer = {"buffer_size": self.model.setup.buffer_size, "policy": self.policy}
        options: dict[str, Any] = {} if self.all_pairs else buffer
        return excess_risk_bound(constants, self.n_rows, bound, delta=self.delta, **options)

    def _why_not_alike(self) -> str:
        return "the theorem takes no sample weights" if self.facts.n_weighted else ""

    def _why_not_a_fair_buffer(self) -> str:
        if len(self.model.reservoir.samplers) == 2:
            return "one buffer a class reads the labels, and the theorem needs one that does not"
        if not self.policy:
            return "the theorem covers the built-in buffer policies only"
        return self._why_not_alike()

    def _constants(self, max_norm: float, lowest: float, highest: float) -> Constants:
        model, rows = self.model, RowRange(max_norm, lowest, highest)
        constants = loss_constants(
            **model.task.constants(model.n_parameters, rows) | {"loss": model.loss}
        )
        # The yardstick is what never learning would have lost on this run's pairs.
        zero_loss = self.bracket.zero_loss or math.inf
        return dataclasses.replace(constants, zero_loss=zero_loss)
