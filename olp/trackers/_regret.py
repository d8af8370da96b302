"""The regret against the best fixed model, on the buffer's pairs or on all pairs."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from olp._base.checks import check_choice, check_count, check_number, check_size
from olp._base.rows import Rows
from olp._base.state import State, stored
from olp._base.threads import locked
from olp._models.base import Model, Steps
from olp._models.linear.model import LinearModel
from olp._models.published import PublishedModel
from olp.bounds._result import Bound
from olp.online.tasks import RankingTask
from olp.trackers._base import Tracker, check_confidence, next_mark
from olp.trackers._comparator import OVERFLOW, Models, Objective
from olp.trackers._ledger import ExactLedger, Ledger, LedgerLayout, LedgerRecord, Question
from olp.trackers._sampled import SampledLedger
from olp.trackers._theorems import Facts, Theorems, facts_after_each

_BOUNDS = ("bound", "excess_risk_bound")


@dataclasses.dataclass(frozen=True)
class RegretReport:
    """What a regret tracker has measured. Losses and regrets are means over the steps.

    Attributes
    ----------
    n_samples : int
        The rows learned. The figures are NaN until there are two.
    learner_loss : float
        Each step's loss under the iterate that met it.
    regret, low, high : float
        ``learner_loss`` less the loss of the best fixed model in the ball. It can be negative.
    confidence : float
        With which each of ``low`` and ``high`` holds: 1 if they are certified, and otherwise
        approximate, as it rests on the normal approximation.
    bound, excess_risk_bound : olp.bounds.Bound or None
        The theorems' values for this run, or None where none covers it.
    notes : tuple of str
        Why a bound is None, and what the figures assume.
    """

    n_samples: int
    learner_loss: float
    regret: float
    low: float
    high: float
    confidence: float
    bound: Bound | None
    excess_risk_bound: Bound | None
    notes: tuple[str, ...]

    def __str__(self) -> str:
        sureness = f"each end at about {100 * self.confidence:g}%"
        lines = [
            f"regret {self.regret:.4g} ({self.low:.4g} to {self.high:.4g}, "
            f"{'certified' if self.confidence == 1 else sureness}) after {self.n_samples:,} rows",
            f"learner's loss {self.learner_loss:.4g}",
        ]
        bounds = {"regret bound": self.bound, "excess-risk bound": self.excess_risk_bound}
        lines += [f"{name} {bound!r}" for name, bound in bounds.items() if bound is not None]
        return "\n".join([*lines, *self.notes])


class RegretTracker(Tracker):
    _fields = stored(ledger="_ledger", facts="_facts")
    _growing = ("facts",)
    _needs_iterates = True
    _all_pairs: ClassVar[bool]
    _max_exact_rows: ClassVar[int]
    # A tracker that was pickled without its estimator has these, and no run to follow.
    _lone_reports: list[RegretReport] | None = None

    def __init__(
        self,
        *,
        exact: bool = False,
        n_pairs: int = 4096,
        confidence: float = 0.95,
        max_norm: float | None = None,
    ) -> None:
        self.exact = exact
        self.n_pairs = n_pairs
        self.confidence = confidence
        self.max_norm = max_norm

    @locked
    def report(self) -> RegretReport:
        """The figures for every row learned so far. It searches for the best model now."""
        self._check_started()
        return self._lone_reports[-1] if self._lone_reports else self._report(-1)

    @property
    @locked
    def history(self) -> list[RegretReport]:
        """The reports after 16, 32, 64, … rows, each worked out when it is first read."""
        self._check_started()
        if self._lone_reports:
            return self._lone_reports[:-1]
        return [self._report(entry) for entry in range(len(self._facts) - 1)]

    def _start(self, model: Model, two_classes: bool) -> None:
        check_choice("exact", self.exact, (True, False))
        n_pairs = check_count("n_pairs", self.n_pairs, least=64)
        check_confidence(self.confidence)
        if self.max_norm is not None:
            check_number("max_norm", self.max_norm)
        if not (hasattr(model.task, "support") and model.loss and model.loss.is_convex):
            raise ValueError(
                f"{type(self).__name__} needs a convex loss on pairs and a fixed ball of models to "
                'compare with. max_fpr, features="nonlinear" and the neighbour and entropy losses '
                "each lack one of them. A loss of your own must also never be negative."
            )
        setup, is_published = model.setup, isinstance(model, PublishedModel)
        n_buffers = len(model.reservoir.samplers) if is_published else 1
        self._layout = LedgerLayout(
            width=setup.width,
            sparse=setup.sparse,
            all_pairs=self._all_pairs,
            two_classes=two_classes,
            by_class=two_classes and (self._all_pairs or not is_published or n_buffers == 2),
            n_groups=1 + two_classes if self._all_pairs else n_buffers,
            in_windows=not is_published,
            rescaled=not is_published and not isinstance(model.task, RankingTask),
        )
        self._ledger: Ledger = ExactLedger(self._layout)
        if not self.exact:
            self._check_fits(model, 16 * n_pairs, "Lower n_pairs.")
            rng = setup.generator(type(self).__name__)
            self._ledger = SampledLedger(self._layout, n_pairs, rng)
        self._model, self._is_started = model, True
        self._facts = np.zeros((1, len(Facts._fields)))  # at each entry of the history, and now
        self._current = np.zeros(model.n_parameters)  # the iterate
        self._solved: dict[int, RegretReport] = {}

    def _check_fits(self, model: Model, n_rows: int, way_out: str) -> None:
        row_bytes = 64 + 8 * (1 if model.setup.sparse else model.setup.width)
        check_size(n_rows * row_bytes, f"The rows that {type(self).__name__} keeps", way_out)

    def _check_room(self, n_rows: int) -> None:
        if not self.exact:
            return
        total, way_out = self._model.n_seen + n_rows, "Use exact=False, which samples pairs."
        if total > self._max_exact_rows:
            raise ValueError(
                f"{type(self).__name__}(exact=True) keeps the stream, up to "
                f"{self._max_exact_rows:,} rows, and this call would make {total:,}. {way_out}"
            )
        self._check_fits(self._model, 4 * total, way_out)

    def _loss(self) -> Objective:
        model = self._model
        assert model.loss is not None
        # The adaptive solver's penalty is in coordinates that move, so it is no fixed loss.
        alpha = model.setup.alpha if isinstance(model, PublishedModel) else 0.0
        return Objective(model.task, model.loss, alpha, model.n_parameters)

    @np.errstate(all="ignore")  # an overflow must not stop the run; `report` will name it
    def _observe(self, steps: Steps) -> None:
        if not steps.learned:
            return
        assert steps.iterates is not None and steps.partners is not None
        batch, before = steps.batch, Facts(*self._facts[-1])
        iterates = fills = np.concatenate([self._current[None], steps.iterates])
        if steps.fills is not None:
            # The scales have taken in a block by the time that its step reads it.
            fills = np.concatenate([steps.fills, steps.fills[-1:]])
        models = Models(np.append(0, steps.model_rows), iterates, fills)
        first = int(before.n_rows)
        marks: list[int] = []
        while (mark := next_mark(first + (marks or [0])[-1], 1) - first) <= len(batch):
            marks.append(mark)

        shares = self._layout.shares(batch, before.n_high)
        self._ledger.add(self._loss(), LedgerRecord(batch, shares, models, steps.partners, marks))
        facts = facts_after_each(self._facts[-1], self._model, steps, iterates)
        self._facts = np.concatenate([self._facts[:-1], facts[:, [*marks, -1]].T])
        self._current = iterates[-1].copy()
        if self._layout.in_windows:  # the ball has moved
            self._solved.clear()
        elif first not in self._facts[:, 0]:
            self._solved.pop(first, None)

    @np.errstate(all="ignore")
    def _report(self, entry: int) -> RegretReport:
        facts = Facts(*self._facts[entry].tolist())
        n_rows, confidence = int(facts.n_rows), 1.0 if self.exact else self.confidence
        if n_rows < 2:
            nothing, notes = (math.nan,) * 4, ("No pair has been learned yet.",)
            return RegretReport(n_rows, *nothing, confidence, None, None, notes)
        if n_rows not in self._solved:
            model, delta = self._model, 1 - self.confidence
            penalty = facts.penalties / (n_rows - 1)
            question = Question(entry, n_rows, penalty, delta, _ball_coordinates(model))
            bracket = self._ledger.bracket(self._loss(), question)
            if not np.isfinite(bracket).all():
                raise ValueError(OVERFLOW)
            theorems = Theorems(model, self._all_pairs, facts, bracket, delta)
            bounds = theorems.bounds(self.exact, self.max_norm)
            if not bracket.has_converged:
                theorems.notes.append("The search for the best model stopped early: high is loose.")
            figures = (bracket.learner_loss, bracket.regret, bracket.low, bracket.high, confidence)
            self._solved[n_rows] = RegretReport(n_rows, *figures, *bounds, tuple(theorems.notes))
        return self._solved[n_rows]

    def _get_state(self) -> State:
        used = np.flatnonzero(self._current)
        return {**super()._get_state(), "columns": used, "iterate": self._current[used]}

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._current = np.zeros(self._model.n_parameters)
        self._current[state["columns"]] = state["iterate"]
        self._solved = {}

    def _get_lone_state(self) -> State:
        # The ball's coordinates belong to the estimator, so the reports are worked out now.
        reports = [dict(vars(report)) for report in (*self.history, self.report())]
        for report, name in itertools.product(reports, _BOUNDS):
            if report[name] is not None:
                report[name] = {"value": float(report[name]), **vars(report[name])}
        return {"reports": reports}

    def _set_lone_state(self, state: State) -> None:
        self._lone_reports = [
            RegretReport(**report | {n: Bound(**report[n]) for n in _BOUNDS if report[n]})
            for report in state["reports"]
        ]
        self._is_started = True


class BufferRegret(RegretTracker):
    """The regret on the pairs that the learner trained on: each row with its buffer.

    It says how well the steps did on what they were shown.

    Parameters
    ----------
    exact : bool, default=False
        Keep the stream, up to 1,000,000 rows, and certify ``low`` and ``high``. By default, keep
        a sample of the pairs.
    n_pairs : int, default=4096
        The size of that sample. It should be well above the number of parameters in the model.
    confidence : float, default=0.95
        For each end of a sampled bracket, and for the bounds that can fail.
    max_norm : float, optional
        The largest Euclidean length that any row can have. Without it, ``excess_risk_bound``
        takes the largest so far, and is marked as no guarantee.
    """

    __module__ = "olp.trackers"
    _all_pairs, _max_exact_rows = False, 1_000_000


class AllPairsRegret(RegretTracker):
    """The regret on all pairs: each row with every earlier row.

    It also counts what the buffer cost by forgetting.

    Parameters
    ----------
    exact : bool, default=False
        Keep the stream, up to 100,000 rows, and certify ``low`` and ``high``. The time grows with
        the square of the rows. By default, keep a sample of the pairs.
    n_pairs, confidence, max_norm
        As in :class:`BufferRegret`.
    """

    __module__ = "olp.trackers"
    _all_pairs, _max_exact_rows = True, 100_000


def _ball_coordinates(model: Model) -> Callable[[Rows], Rows]:
    """How raw rows map to the coordinates in which the task's ball now holds."""
    return model.linear.to_ball_coordinates if isinstance(model, LinearModel) else lambda X: X
