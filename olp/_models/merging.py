"""Solvers that learned different rows, made one.

A *branch* is a copy of a base model that goes on with rows of its own. Its *contribution* is what
those rows added, so the base's rows count once however many branches there are. Separate models
are branches of a base that has seen nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from olp._base.checks import draw_seed
from olp._base.rows import WEIGHT
from olp._base.scales import Moments, add_moments, hold_scales, new_moments, pool_moments
from olp._base.types import Array
from olp._models.base import Model
from olp._models.blocks import BlockModel
from olp._models.combining import Weights, combiner_of, pool_weights
from olp._models.matrices.closeness import DISSIMILAR, FIRST, SIMILAR
from olp._models.ranking import RankingModel
from olp._models.settings import Setup
from olp.buffers._merging import (
    BufferSample,
    RecordingReservoir,
    check_policy_merges,
    merge_into,
    merge_samples,
    samples_of,
)

_N_TURNS = 2**16


@dataclass
class Contribution:
    """Its size is that of a model, whatever the number of rows."""

    n_rows: int
    counters: Array  # see `_counters`
    totals: Array
    samples: list[BufferSample]  # one a group, with positions that count from 0
    moments: Moments | None
    weights: Weights
    fresh_scores: Array | None = None  # see ScoreHistogram.rows

    def relabelled(self, codes: Array, two_classes: bool) -> "Contribution":
        """The same, with the class that was numbered k numbered ``codes[k]``."""
        # Labels below 0 mark stated pairs, and index the end of this table to stay as they are.
        table = np.concatenate([codes, [DISSIMILAR, SIMILAR, FIRST]])
        samples = [
            BufferSample(n_seen, replace(rows, y=table[rows.y.astype(np.intp)]))
            for n_seen, rows in self.samples
        ]
        if not (two_classes and len(codes) and codes[0] == 1):
            return replace(self, samples=samples)
        totals, weights = self.totals[:, ::-1], self.weights.negated()
        scores = None if self.fresh_scores is None else self.fresh_scores[::-1, ::-1]
        turned = replace(self, samples=samples[::-1], totals=totals, weights=weights)
        return replace(turned, fresh_scores=scores)


def check_mergeable(model: Model) -> None:
    """Refuse a model that has no common ground with one of other rows."""
    combiner_of(model)
    if getattr(model, "landmarks", None) is not None:
        raise ValueError(
            "Models with n_landmarks cannot be merged: each takes its own landmarks, so their "
            "matrices act on different features."
        )
    if model.setup.half_life is not None:
        raise ValueError(
            "Models with a half_life cannot be merged: rows fade by their place in one stream, "
            "and nothing says which shard's rows are the older."
        )
    check_policy_merges(model.setup.policy)


def branch(model: Model, seed: int, n_branches: int) -> int:
    """Make a copy of a base one of several branches. Returns the turn that it starts from."""
    setup, shared = replace(model.setup, seed=seed), model.reservoir
    _reseed(model, seed)
    coins, n_groups = setup.generator("samples"), len(shared.samplers)
    model.reservoir = RecordingReservoir(
        shared, lambda: replace(setup, seed=draw_seed(coins)).reservoir(n_groups), n_branches > 1
    )
    turn = seed % _N_TURNS
    combiner_of(model).branch(turn, n_branches if model.n_seen else 1)
    if model.scales is not None:
        hold_scales(model.scales)
    if model.histogram is not None:
        model.histogram.clear()
    if isinstance(model, BlockModel):
        model.n_blocks += turn  # so that branches meet different windows
        # Together their blocks make one of a stream's. But branches of an empty base would each
        # repeat the many small steps of a stream's start, so those share them out.
        model.growth *= 1 / n_branches if model.n_seen else n_branches
    return turn


def contribution(
    model: Model, base: Model, two_classes: bool, n_branches: int = 1, turn: int = 0
) -> Contribution:
    """What a branch, or a copy of a separate model, has added to its base. It is used up."""
    if isinstance(model, BlockModel):
        model.finish_block()
        model.n_blocks -= turn
    combiner_of(model).finish()
    reservoir = model.reservoir
    samples = (
        reservoir.new_samples()
        if isinstance(reservoir, RecordingReservoir)
        else samples_of(reservoir)
    )
    for sample in samples:
        sample.rows.position -= base.n_seen
    totals = model.class_totals() - base.class_totals()
    share = totals[WEIGHT].sum()
    if two_classes and share:
        # A row is worth its pairs, so it counts by the other class's share.
        all_weights = model.class_totals()[WEIGHT]
        share = totals[WEIGHT] @ all_weights[::-1] / all_weights.sum()
    combiner, before = combiner_of(model), combiner_of(base)
    moments = None
    if model.scales and base.scales:
        moments = new_moments(model.scales, base.scales, model.n_seen - base.n_seen, bool(share))
    return Contribution(
        n_rows=model.n_seen - base.n_seen,
        counters=_counters(model) - _counters(base),
        totals=totals,
        samples=samples,
        moments=moments,
        weights=combiner.weights_since(before, float(share), n_branches),
        fresh_scores=None if model.histogram is None else model.histogram.rows,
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
        counters=np.sum([part.counters for part in parts], axis=0),
        totals=np.sum([part.totals for part in parts], axis=0),
        samples=merge_samples(reservoir, [part.samples for part in parts], lengths),
        moments=pool_moments(moments) if moments else None,
        weights=pool_weights([part.weights for part in parts]),
        fresh_scores=np.sum(scores, axis=0) if scores else None,
    )


def add_contribution(model: Model, base: Model, added: Contribution, seed: int) -> None:
    """Make a new model the base after the contribution's rows. The seed is one not yet used."""
    _reseed(model, seed)
    model.n_seen = base.n_seen + added.n_rows
    streams = [samples_of(base.reservoir), added.samples]
    merge_into(model.reservoir, streams, [base.n_seen, added.n_rows])
    model.class_totals()[:] = base.class_totals() + added.totals
    n_blocks, n_evicted = (_counters(base) + added.counters).tolist()
    if isinstance(model, BlockModel):
        model.n_blocks = n_blocks
    if isinstance(model, RankingModel):
        model.queries.n_evicted = n_evicted
    combiner, before = combiner_of(model), combiner_of(base)
    if model.scales and base.scales and added.moments:
        add_moments(model.scales, base.scales, added.moments, model.n_seen)
    combiner.combine(before, added.weights)
    if added.moments and combiner.level(before, added.moments) and not base.n_seen:
        return  # the parts' scores say little of this model's, so the buffer alone calibrates it
    if model.histogram and base.histogram and added.fresh_scores is not None:
        model.histogram.join(base.histogram, added.fresh_scores, model.class_totals())


def inherit_queries(merged: Model, part: Model) -> None:
    """Take what a ranker holds outside its reservoir and weights."""
    if isinstance(merged, RankingModel) and isinstance(part, RankingModel):
        merged.pair_sample = merged.pair_sample or part.pair_sample
        if ids := part.queries.row_ids():
            merged.queries.admit(part.queries.contents()[0], ids, np.array([len(ids)]))


def _counters(model: Model) -> Array:
    """The blocks learned and the queries dropped, which add up when models merge."""
    n_blocks = model.n_blocks if isinstance(model, BlockModel) else 0
    return np.array([n_blocks, model.queries.n_evicted if isinstance(model, RankingModel) else 0])


def _reseed(model: Model, seed: int) -> None:
    """New coins for the buffers only: a matrix's start also follows from the model's seed."""
    setup = replace(model.setup, seed=seed)
    for group, sampler in enumerate(model.reservoir.samplers):
        sampler.rng = setup.generator(f"shared buffer {group}")
