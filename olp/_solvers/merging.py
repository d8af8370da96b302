"""Solvers that learned different rows, made one.

A *branch* is a copy of a base solver that goes on with rows of its own. Its *contribution* is what
those rows added, so the base's rows count once however many branches there are. Separate models
are branches of a base that has seen nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from olp._core.checks import draw_seed
from olp._core.types import Array
from olp._pairing.blocks import WEIGHT
from olp._pairing.stated import DISSIMILAR, FIRST, SIMILAR
from olp._scaling.moments import Moments, add_moments, hold_scales, new_moments, pool_moments
from olp._solvers.base import Solver
from olp._solvers.combining import Weights, pool_weights
from olp._solvers.settings import Setup
from olp.buffers._merging import Sample, check_policy_merges, merge_into, merge_samples, samples_of
from olp.buffers._recording import RecordingReservoir

_N_TURNS = 2**16


@dataclass
class Contribution:
    """Its size is that of a model, whatever the number of rows."""

    n_rows: int
    counters: dict[str, int]
    totals: Array
    samples: list[Sample]  # one a group, with positions that count from 0
    moments: Moments | None
    weights: Weights
    fresh_scores: Array | None = None  # see ScoreHistogram.rows

    def relabelled(self, codes: Array, two_classes: bool) -> "Contribution":
        """The same, with the class that was numbered k numbered ``codes[k]``."""
        # Labels below 0 mark stated pairs, and index the end of this table to stay as they are.
        table = np.concatenate([codes, [DISSIMILAR, SIMILAR, FIRST]])
        samples = [
            Sample(n_seen, replace(rows, y=table[rows.y.astype(np.intp)]))
            for n_seen, rows in self.samples
        ]
        if not (two_classes and len(codes) and codes[0] == 1):
            return replace(self, samples=samples)
        totals, weights = self.totals[:, ::-1], self.weights.negated()
        scores = None if self.fresh_scores is None else self.fresh_scores[::-1, ::-1]
        turned = replace(self, samples=samples[::-1], totals=totals, weights=weights)
        return replace(turned, fresh_scores=scores)


def check_mergeable(solver: Solver) -> None:
    """Refuse a model that has no common ground with one of other rows."""
    solver.combiner()
    if solver.setup.half_life is not None:
        raise ValueError(
            "Models with a half_life cannot be merged: rows fade by their place in one stream, "
            "and nothing says which shard's rows are the older."
        )
    check_policy_merges(solver.setup.policy)


def branch(solver: Solver, seed: int, n_branches: int) -> None:
    """Turn a copy of a base into one of several branches, each with a seed of its own."""
    setup, shared = replace(solver.setup, seed=seed), solver.reservoir
    _reseed(solver, seed)
    coins, n_groups = setup.generator("samples"), len(shared.samplers)
    solver.reservoir = RecordingReservoir(
        shared, lambda: replace(setup, seed=draw_seed(coins)).reservoir(n_groups), n_branches > 1
    )
    solver.combiner().branch(n_branches if solver.n_seen else 1)
    if solver.scales is not None:
        hold_scales(solver.scales)
    if solver.histogram is not None:
        solver.histogram.clear()
    solver.branch(seed % _N_TURNS, n_branches)


def contribution(
    solver: Solver, base: Solver, two_classes: bool, n_branches: int = 1
) -> Contribution:
    """What a branch, or a copy of a separate model, has added to its base. It is used up."""
    solver.finish_block()
    reservoir = solver.reservoir
    samples = (
        reservoir.new_samples()
        if isinstance(reservoir, RecordingReservoir)
        else samples_of(reservoir)
    )
    for sample in samples:
        sample.rows.position -= base.n_seen
    totals = solver.class_totals() - base.class_totals()
    share = totals[WEIGHT].sum()
    if two_classes and share:
        # A row is worth its pairs, so it counts by the other class's share.
        all_weights = solver.class_totals()[WEIGHT]
        share = totals[WEIGHT] @ all_weights[::-1] / all_weights.sum()
    combiner, before = solver.combiner(), base.combiner()
    moments = None
    if solver.scales and base.scales:
        moments = new_moments(solver.scales, base.scales, solver.n_seen - base.n_seen, bool(share))
    return Contribution(
        n_rows=solver.n_seen - base.n_seen,
        counters={name: n - base.counters()[name] for name, n in solver.counters().items()},
        totals=totals,
        samples=samples,
        moments=moments,
        weights=combiner.weights_since(before, float(share), n_branches),
        fresh_scores=None if solver.histogram is None else solver.histogram.rows,
    )


def pool(parts: Sequence[Contribution], setup: Setup) -> Contribution:
    """The contribution of all their rows, in this order. ``setup`` has a seed not yet used."""
    lengths = [part.n_rows for part in parts]
    reservoir = setup.reservoir(len(parts[0].samples))
    reservoir.check_room(sum(lengths))
    moments = [part.moments for part in parts if part.moments is not None]
    scores = [part.fresh_scores for part in parts if part.fresh_scores is not None]
    return Contribution(
        n_rows=sum(lengths),
        counters={name: sum(part.counters[name] for part in parts) for name in parts[0].counters},
        totals=np.sum([part.totals for part in parts], axis=0),
        samples=merge_samples(reservoir, [part.samples for part in parts], lengths),
        moments=pool_moments(moments) if moments else None,
        weights=pool_weights([part.weights for part in parts]),
        fresh_scores=np.sum(scores, axis=0) if scores else None,
    )


def add_contribution(solver: Solver, base: Solver, added: Contribution, seed: int) -> None:
    """Make a new solver the base after the contribution's rows. The seed is one not yet used."""
    _reseed(solver, seed)
    solver.n_seen = base.n_seen + added.n_rows
    streams = [samples_of(base.reservoir), added.samples]
    merge_into(solver.reservoir, streams, [base.n_seen, added.n_rows])
    solver.class_totals()[:] = base.class_totals() + added.totals
    solver.set_counters({name: n + added.counters[name] for name, n in base.counters().items()})
    combiner, before = solver.combiner(), base.combiner()
    if solver.scales and base.scales and added.moments:
        add_moments(solver.scales, base.scales, added.moments, solver.n_seen)
    combiner.combine(before, added.weights)
    if added.moments and combiner.level(before, added.moments) and not base.n_seen:
        return  # the parts' scores say little of this model's, so the buffer alone calibrates it
    if solver.histogram and base.histogram and added.fresh_scores is not None:
        solver.histogram.join(base.histogram, added.fresh_scores, solver.class_totals())


def _reseed(solver: Solver, seed: int) -> None:
    """New coins for the buffers only: a matrix's start also follows from the solver's seed."""
    setup = replace(solver.setup, seed=seed)
    for group, sampler in enumerate(solver.reservoir.samplers):
        sampler.rng = setup.generator(f"shared buffer {group}")
