"""Solvers that learned different rows, made one.

A *branch* is a copy of a base solver that goes on with rows of its own. Its *contribution* is what
those rows added, so the base's rows count once however many branches there are. Separate models
are branches of a base that has seen nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from olp._checks import draw_seed
from olp._features.moments import Moments, add_moments, hold_scales, new_moments, pool_moments
from olp._kernels.blocks import WEIGHT
from olp._solvers.base import Setup, Solver
from olp._solvers.blocks import BlockSolver
from olp._solvers.combining import Weights, combiner_for, pool_weights
from olp._solvers.ranking import RankingSolver
from olp._types import Array
from olp.buffers._merging import Sample, merge_into, merge_samples, samples_of
from olp.buffers._recording import RecordingReservoir

_N_TURNS = 2**16


@dataclass
class Contribution:
    """Its size is that of a model, whatever the number of rows."""

    n_rows: int
    n_blocks: int
    n_evicted: int
    totals: Array
    samples: list[Sample]  # one a group, with positions that count from 0
    moments: Moments | None
    weights: Weights

    def relabelled(self, codes: Array, two_classes: bool) -> "Contribution":
        """The same, with the class that was numbered k numbered ``codes[k]``."""
        samples = [
            Sample(n_seen, replace(rows, y=codes[rows.y.astype(np.intp)]))
            for n_seen, rows in self.samples
        ]
        if not (two_classes and len(codes) and codes[0] == 1):
            return replace(self, samples=samples)
        totals, weights = self.totals[:, ::-1], self.weights.negated()
        return replace(self, samples=samples[::-1], totals=totals, weights=weights)


def branch(solver: Solver, seed: int, n_branches: int) -> None:
    """Turn a copy of a base into one of several branches, each with a seed of its own."""
    setup, shared = replace(solver.setup, seed=seed), solver.reservoir
    _reseed(solver, seed)
    coins, n_groups = setup.generator("samples"), len(shared.samplers)
    solver.reservoir = RecordingReservoir(
        shared, lambda: replace(setup, seed=draw_seed(coins)).reservoir(n_groups), n_branches > 1
    )
    combiner = combiner_for(solver)
    combiner.branch(n_branches if solver.n_seen else 1)
    if combiner.scales is not None:
        hold_scales(combiner.scales)
    if isinstance(solver, BlockSolver):
        solver.n_blocks += seed % _N_TURNS  # so that branches meet different windows
        # Together their blocks make one of a stream's. But branches of an empty base would each
        # repeat the many small steps of a stream's start, so those share them out.
        solver.growth *= 1 / n_branches if solver.n_seen else n_branches


def contribution(
    solver: Solver, base: Solver, two_classes: bool, seed: int = 0, n_branches: int = 1
) -> Contribution:
    """What a branch, or a copy of a separate model, has added to its base. It is used up."""
    n_blocks = 0
    if isinstance(solver, BlockSolver) and isinstance(base, BlockSolver):
        solver.close_block()
        n_blocks = solver.n_blocks - base.n_blocks - seed % _N_TURNS
    reservoir = solver.reservoir
    samples = (
        reservoir.new_samples()
        if isinstance(reservoir, RecordingReservoir)
        else samples_of(reservoir)
    )
    for sample in samples:
        sample.rows.position -= base.n_seen
    totals = solver.class_totals() - base.class_totals()
    say = totals[WEIGHT].sum()
    if two_classes and say:
        # A row is worth its pairs, so it counts by the other class's share.
        all_weights = solver.class_totals()[WEIGHT]
        say = totals[WEIGHT] @ all_weights[::-1] / all_weights.sum()
    combiner, before = combiner_for(solver), combiner_for(base)
    moments = None
    if combiner.scales and before.scales:
        moments = new_moments(combiner.scales, before.scales)
    return Contribution(
        n_rows=solver.n_seen - base.n_seen,
        n_blocks=n_blocks,
        n_evicted=_n_evicted(solver) - _n_evicted(base),
        totals=totals,
        samples=samples,
        moments=moments,
        weights=combiner.weights_since(before, float(say), n_branches),
    )


def pool(parts: Sequence[Contribution], setup: Setup) -> Contribution:
    """The contribution of all their rows, in this order. ``setup`` has a seed not yet used."""
    lengths = [part.n_rows for part in parts]
    reservoir = setup.reservoir(len(parts[0].samples))
    reservoir.check_room(sum(lengths))
    moments = [part.moments for part in parts if part.moments is not None]
    return Contribution(
        n_rows=sum(lengths),
        n_blocks=sum(part.n_blocks for part in parts),
        n_evicted=sum(part.n_evicted for part in parts),
        totals=np.sum([part.totals for part in parts], axis=0),
        samples=merge_samples(reservoir, [part.samples for part in parts], lengths),
        moments=pool_moments(moments) if moments else None,
        weights=pool_weights([part.weights for part in parts]),
    )


def absorb(solver: Solver, base: Solver, added: Contribution, seed: int) -> None:
    """Make a new solver the base after the contribution's rows. The seed is one not yet used."""
    _reseed(solver, seed)
    solver.n_seen = base.n_seen + added.n_rows
    streams = [samples_of(base.reservoir), added.samples]
    merge_into(solver.reservoir, streams, [base.n_seen, added.n_rows])
    solver.class_totals()[:] = base.class_totals() + added.totals
    if isinstance(solver, BlockSolver) and isinstance(base, BlockSolver):
        solver.n_blocks = base.n_blocks + added.n_blocks
    if isinstance(solver, RankingSolver):
        solver.queries.n_evicted = _n_evicted(base) + added.n_evicted
    combiner, before = combiner_for(solver), combiner_for(base)
    if combiner.scales and before.scales and added.moments:
        add_moments(combiner.scales, before.scales, added.moments, solver.n_seen)
    combiner.combine(before, added.weights)


def keep_queries(solver: RankingSolver, source: RankingSolver) -> None:
    """Offer the rows that another solver holds of its recent queries."""
    rows, sizes = source.queries.contents()
    ids = [name for name, n in zip(source.queries.queries, sizes, strict=True) for _ in range(n)]
    if ids:
        solver.queries.admit(rows, ids, np.array([len(ids)]))


def _reseed(solver: Solver, seed: int) -> None:
    """New coins for the buffers only: a matrix's start also follows from the solver's seed."""
    setup = replace(solver.setup, seed=seed)
    for group, sampler in enumerate(solver.reservoir.samplers):
        sampler.rng = setup.generator(f"shared buffer {group}")


def _n_evicted(solver: Solver) -> int:
    return solver.queries.n_evicted if isinstance(solver, RankingSolver) else 0
