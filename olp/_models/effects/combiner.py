"""How effects models merge. Evidence adds up, cell by cell, and so do counts and histograms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from olp._core.state import State
from olp._core.types import Array
from olp._models.effects.cells import LINE, MAX_PRECISION, Evidence, add_cells, subtract_cells
from olp._models.effects.recent import add_records, counts_of
from olp._models.effects.reconcile import MAX_TOUCHES, reconcile
from olp._models.effects.stream import N_STEPS, N_TIMES, USUAL
from olp._models.effects.tables import CellTable
from olp._models.effects.terms import Term
from olp._solvers.combining import Combiner, Weights


@dataclass
class Gains:
    """What some rows added to a model. Pooling sums these, and turning the classes negates them."""

    cells: list[Evidence]
    records: list[State]
    scores: Array
    n_rows: int
    terms: dict[Term, Array]  # each one's statistics times the rows behind them, and those rows
    leader: State  # what cannot be added up, from the part with the most rows
    n_leading: int
    times: Array  # the totals from N_TIMES on, of the part that has reached the latest time

    def __radd__(self, zero: int) -> "Gains":
        return self

    def __add__(self, other: "Gains") -> "Gains":
        terms = self.terms | {
            term: part + self.terms.get(term, 0.0) for term, part in other.terms.items()
        }
        leader = other if other.n_leading > self.n_leading else self
        cells = self.cells + other.cells
        if len(cells) > _MAX_PARTS:
            table = CellTable(leader.leader["n_buckets"])
            for part in cells:
                add_cells(table.cells, part)
            cells = [table.used()]
        sums = self.records + other.records, self.scores + other.scores, self.n_rows + other.n_rows
        times = _later(self.times, other.times)
        return Gains(cells, *sums, terms, leader.leader, leader.n_leading, times)

    def __neg__(self) -> "Gains":
        cells = [part._replace(weighted_means=-part.weighted_means) for part in self.cells]
        records = [part | {"means": -part["means"]} for part in self.records]
        times = np.append(self.times[: USUAL - N_TIMES], -self.times[USUAL - N_TIMES :])
        scores = self.scores[::-1, ::-1]
        return replace(self, cells=cells, records=records, scores=scores, times=times)


_MAX_PARTS = 4  # past which the parts' cells are added up, to keep the size that of a model
_FROM_LEADER = ("knots", "n_knots", "has_ids", "peers")


class EffectsCombiner(Combiner):
    def weights_since(self, base: Self, share: float, n_branches: int) -> Weights:
        model, before = self.solver.model, base.solver.model
        cells, n_rows = model.cells.used(), self.solver.n_seen - base.solver.n_seen
        # A cell at its greatest precision forgets as it learns, so its mean has moved all the way
        # in each branch. Those moves are averaged: their sum would overshoot.
        is_full = np.flatnonzero(cells.precisions >= MAX_PRECISION)
        subtract_cells(before.cells.cells, cells)
        cells.weighted_means[is_full] /= n_branches
        cells.precisions[is_full] /= n_branches
        is_new = (cells.weighted_means != 0) | (cells.precisions != 0)
        records = model.records._get_state()
        records["counts"] -= counts_of(before.records.records, records["places"], records["tags"])
        leader = {name: getattr(model, name) for name in _FROM_LEADER}
        leader["n_buckets"] = len(model.cells.cells.tags) // LINE
        leader["dropped"] = model.terms.dropped
        gains = Gains(
            [Evidence(*(part[is_new] for part in cells))],
            [{name: part[records["counts"] != 0] for name, part in records.items()}],
            model.scores,
            n_rows,
            {term: n_rows * np.append(its, 1.0) for term, its in model.terms.as_dict().items()},
            leader,
            n_rows,
            model.totals[N_TIMES:],
        )
        return Weights(np.empty(0, np.int64), np.empty((4, 0)), {"last": gains})

    def combine(self, base: Self, weights: Weights) -> None:
        solver, model, before, gains = (
            self.solver,
            self.solver.model,
            base.solver.model,
            weights.sums["last"],
        )
        model.cells.cells.tags[:], model.records.records.tags[:] = (
            before.cells.cells.tags,
            before.records.records.tags,
        )
        for part in gains.cells:
            add_cells(model.cells.cells, part)
        for part in gains.records:
            add_records(model.records.records, *(part[name] for name in _RECORD_FIELDS))
        for name in _FROM_LEADER:
            getattr(model, name)[:] = gains.leader[name]
        model.totals[N_STEPS] = solver.n_seen
        model.totals[N_TIMES:] = _later(gains.times, before.totals[N_TIMES:])
        terms = {term: sums[:-1] / sums[-1] for term, sums in gains.terms.items() if sums[-1]}
        model.terms.replace(terms or before.terms.as_dict())
        model.terms.dropped = dict(gains.leader["dropped"] if base.solver.n_seen else {})
        model.new_scores[:] = gains.scores
        model.follow_kinds()
        model.refresh(0)
        solver.refreshed_at = solver.n_seen
        solver.review()

    def reconcile(self, parts: Sequence[tuple[Any, float]]) -> None:
        whole, samples = self.solver.model, []
        n_rows = max(MAX_TOUCHES // whole.terms.n_plain // len(parts), 16)
        for part, sign in parts:
            rows = part.reservoir.contents()
            if len(np.unique(rows.y)) > 1:  # or else it has learned nothing
                places = np.unique(np.linspace(0, len(rows) - 1, n_rows).astype(np.int64))
                samples.append((part.model, rows.take(places).X, sign))
        if len(samples) > 1:
            reconcile(whole, samples)


def _later(first: Array, second: Array) -> Array:
    """Of two clocks, each a count and the last few times. Records ahead of it would be ignored."""
    return max(first, second, key=lambda clock: (clock[0] > 0, np.median(clock[1:6])))


_RECORD_FIELDS = ("places", "tags", "counts", "times", "means", "removed")
