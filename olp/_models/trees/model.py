"""The adaptive solver on tree leaves: each block steps their weights, and the buffer grows more."""

import math

import numpy as np

from olp._base.checks import check_size
from olp._base.rows import ROWS, WEIGHT, Batch, Rows
from olp._base.state import stored
from olp._base.types import Array
from olp._models.base import ScoredBuffer, ScoreEvidence, Steps, scored_buffer
from olp._models.blocks import BlockModel, Blocks
from olp._models.histogram import ScoreHistogram, record_block
from olp._models.pairing import (
    WINDOW,
    ScoredRows,
    draw_windows,
    negatives_drawn,
    top_cut,
    weigh_top,
    window_gradients,
)
from olp._models.queries import QueryBuffers, query_gradients
from olp._models.ranking import PAIRS, STREAM, BlockRanking
from olp._models.settings import Setup
from olp._models.trees.ensemble import Ensemble, sum_leaves
from olp._models.trees.growing import MAX_COLUMNS
from olp.buffers._reservoir import NO_WRITES, apply_writes
from olp.losses._loss import MarginLoss

LEAST_TOP = 32  # of the window's negatives, kept however small max_fpr is
ROUND_GROWTH = 0.1  # in exposure, from one round of trees to the next
IMBALANCE_MEMORY = 0.9  # from one block to the next
_BUFFERS_WATCHED = 64  # for repeated rows


class BoostedModel(BlockModel):
    """Ranks by graded labels, or by two classes.

    Its clock is *exposure*: each row counts for the share of the past whose label differs. So a
    class that comes late, or seldom, sets the pace at which trees are added.
    """

    _fields = stored("exposure", "unboosted", "imbalance", model="ensemble")
    loss: MarginLoss

    def __init__(
        self, setup: Setup, loss: MarginLoss, n_groups: int = 1, two_classes: bool = False
    ) -> None:
        super().__init__(setup, 1, n_groups, two_classes)
        self.ensemble = Ensemble(setup, loss)
        self.loss = loss
        self.window_sizes = [2 * WINDOW // n_groups] * n_groups
        self.exposure = 0.0
        self.unboosted = 0.0  # the exposure since the last round of trees
        self.imbalance = 0.0  # the recent blocks' mean sum of gradients

    def score(self, X: Rows) -> Array:
        return self.ensemble.score(X)

    def served(self) -> Array:
        # Estimators' `coef_` reads this, and `hasattr` must find none.
        raise AttributeError('A model with features="nonlinear" has no weight for each column.')

    def check_room(self, n_rows: int) -> None:
        super().check_room(n_rows)
        n_held = min(self.n_seen + n_rows, sum(part.capacity for part in self.reservoir.samplers))
        check_size(
            12 * n_held * min(self.setup.width, MAX_COLUMNS),  # a value and its rank
            f"Growing trees on {n_held:,} buffered rows",
            "Use a smaller, bounded buffer.",
        )

    def learn_blocks(self, batch: Batch, blocks: Blocks) -> None:
        live_scores, start, reservoir = np.empty(len(batch)), 0, self.reservoir
        writes, n_written = self._admit(batch), 0
        for turn, (stop, totals, decay) in enumerate(zip(*blocks, strict=True), self.n_blocks):
            block = batch.cut(start, stop)
            leaves = self.ensemble.forest.leaves(block.X)
            if self.observers:
                live_scores[start:stop] = sum_leaves(leaves, self.ensemble.served)
            self.totals = totals
            self._record(block, leaves, float(decay))
            n_written = apply_writes(reservoir.slots, reservoir.filled, writes, n_written, stop)
            added = self._step(block, leaves, turn, float(decay))
            self.exposure = float(decay * self.exposure + added)
            self.unboosted += added
            # Rounds come less often among the first rows, where each would show little new.
            if self.unboosted > max(ROUND_GROWTH * self.exposure, min(self.exposure / 2, 8.0)):
                self.unboosted = 0.0
                self._boost()
            start = stop
        if self.observers:
            self.publish(Steps(batch, blocks.ends, scores=live_scores))

    def _hold(self, batch: Batch) -> None:
        self.n_seen += len(batch)
        if self.observers:
            self.publish(Steps(batch, learned=False, scores=self.score(batch.X)))

    def _record(self, block: Batch, leaves: Array, decay: float) -> None:
        """Note a block's scores before it is learned."""

    def _admit(self, batch: Batch) -> Array:
        return self.reservoir.admit(batch)

    def _step(self, block: Batch, leaves: Array, turn: int, decay: float) -> float:
        """Pair a block with a window of the buffer. Returns the block's exposure."""
        window = self._draw_window(turn)
        shares = self._shares(window)
        exposure = float(_differing(block.y, window.y, shares).sum())
        if not exposure:
            return 0.0
        window_leaves = self.ensemble.forest.leaves(window.X)
        scores, window_scores = (
            sum_leaves(part, self.ensemble.weights) for part in (leaves, window_leaves)
        )
        groups = self._groups(block.y)
        weights = block.weight / self.totals[WEIGHT, groups] * self.totals[ROWS, groups]
        sides = ScoredRows(scores, block.y, weights), ScoredRows(window_scores, window.y, shares)
        gradients, on_window = self._gradients(*sides)
        on_window = self._counterweight(gradients, on_window)
        used = np.flatnonzero(on_window)
        self.ensemble.step(
            np.concatenate([leaves, window_leaves.take(used, axis=1)], axis=1),
            np.concatenate([gradients, on_window[used]]),
            exposure,
            decay,
        )
        return exposure

    def _counterweight(self, gradients: Array, on_window: Array) -> Array:
        """Keep only as much of the window's side of the pairs as balances the new rows.

        In a mixed stream new rows pull both ways and are enough; leaves that were also stepped
        on the buffer in every block would learn it by heart. In a sorted one, all of it is kept.
        """
        self.imbalance += (1 - IMBALANCE_MEMORY) * (float(gradients.sum()) - self.imbalance)
        opposing = np.where(on_window * self.imbalance < 0, on_window, 0.0)
        return opposing * min(1.0, abs(self.imbalance / (opposing.sum() or 1.0)))

    def _sample(self) -> Batch:
        """Each buffered row once, in stream order."""
        held, stored = self.reservoir.held(), self.reservoir.store.room
        _, first, repeats = np.unique(stored.position[held], return_index=True, return_counts=True)
        sample = stored.take(held[first])
        if self.setup.half_life is not None:  # here repeats mark the recent rows
            sample.weight = sample.weight / sample.weight.max() * repeats
        return sample

    def _boost(self) -> None:
        sample = self._sample()
        shares, order = self._shares(sample), sample.y.argsort(kind="stable")
        exposures = shares * _differing(sample.y, sample.y[order], shares[order])
        # Gradients count in rows: the exposures add up to the sample's effective size.
        weights = shares * (exposures.sum() / (np.square(exposures).sum() or 1.0))

        def gradients_at(scores: Array) -> Array:
            window = self._draw_window(int(self.ensemble.rng.integers(2**24)))
            window_scores = scores[sample.position.searchsorted(window.position)]
            partners = ScoredRows(window_scores, window.y, self._shares(window))
            return self._gradients(ScoredRows(scores, sample.y, weights), partners)[0]

        self.ensemble.boost(sample, gradients_at)

    def _draw_window(self, turn: int) -> Batch:
        """Buffered rows, sorted by label."""
        reservoir = self.reservoir
        ids = draw_windows(reservoir.slots, reservoir.filled, np.array(self.window_sizes), turn)
        return reservoir.store.room.take(ids[reservoir.store.room.y[ids].argsort(kind="stable")])

    def _groups(self, y: Array) -> Array:
        return y.astype(np.intp) if self.totals.shape[1] == 2 else np.zeros(len(y), np.intp)

    def _shares(self, rows: Batch) -> Array:
        """The share of the stream that each of some buffered rows stands for."""
        groups, counts = self._groups(rows.y), self.totals[ROWS]
        within = rows.weight / np.bincount(groups, rows.weight)[groups]
        return np.asarray(within * (counts / counts.sum())[groups])

    def _gradients(self, rows: ScoredRows, window: ScoredRows) -> tuple[Array, Array]:
        return window_gradients(self.loss.code, rows, window)


def _differing(y: Array, sorted_y: Array, shares: Array) -> Array:
    """For each label, the total share of the sorted rows that have another."""
    below = np.concatenate([[0.0], shares.cumsum()])
    above = below[-1] - below[sorted_y.searchsorted(y, side="right")]
    return np.asarray(below[sorted_y.searchsorted(y)] + above)


class BoostedTwoClassModel(BoostedModel):
    """Maximises the AUC, or with ``max_fpr`` below 1 the partial AUC."""

    _fields = stored("histogram", "centre", "spread")
    histogram: ScoreHistogram

    def __init__(self, setup: Setup, loss: MarginLoss, n_groups: int, max_fpr: float) -> None:
        super().__init__(setup, loss, n_groups, two_classes=True)
        # Trees would learn the few negatives above max_fpr by heart, so the cut is wider.
        self.top_share = math.sqrt(max_fpr)
        self.histogram = ScoreHistogram()
        # Each round of trees shifts and stretches the scores, so the histogram holds them in the
        # buffer's standard units, as of the last round.
        self.centre = self.spread = 0.0
        self.set_negative(0)

    def set_negative(self, label: int) -> None:
        self.negative = label
        sizes = [WINDOW, WINDOW]
        sizes[label] = negatives_drawn(WINDOW, self.top_share)
        self.window_sizes = sizes if len(self.window_sizes) == 2 else [sum(sizes)]

    def whole_scores(self, X: Rows, of_trees: Array) -> Array:
        """The served scores, where the trees are only a part of the model."""
        return of_trees

    def score_evidence(self) -> ScoreEvidence:
        rows, histogram = self._whole_buffer(), self.histogram.rows
        return ScoreEvidence(self.totals, rows, histogram, self.centre, self.spread, optimism=1.0)

    def _whole_buffer(self) -> ScoredBuffer:
        rows = scored_buffer(self)
        return rows._replace(scores=self.whole_scores(self.buffered().X, rows.scores))

    def _record(self, block: Batch, leaves: Array, decay: float) -> None:
        is_repeat = np.zeros(len(block), bool)
        # Trees overfit the buffered rows, and in a long stream few repeats are among those.
        if block.position[0] < _BUFFERS_WATCHED * self.setup.buffer_size:
            is_repeat = self.histogram.find_repeats(block.X, block.y)
        else:
            self.histogram.sightings = None
        if self.spread:
            scores = self.whole_scores(block.X, sum_leaves(leaves, self.ensemble.served))
            standard = (scores - self.centre) / self.spread
            weight = np.where(is_repeat, 0.0, block.weight)
            record_block(self.histogram.bins, decay, standard, block.y, weight, self.totals)

    def _boost(self) -> None:
        super()._boost()
        rows = self._whole_buffer()
        groups = self._groups(rows.y)
        weights = 1 / np.bincount(groups)[groups]  # the classes alike, whatever their order
        self.centre = float(np.average(rows.scores, weights=weights))
        spread = math.sqrt(np.average(np.square(rows.scores - self.centre), weights=weights))
        self.spread = max(spread, 1e-6)

    def _gradients(self, rows: ScoredRows, window: ScoredRows) -> tuple[Array, Array]:
        negatives = window.scores[window.y == self.negative]
        if self.top_share < 1 and len(negatives):
            n_kept = max(LEAST_TOP, round(self.top_share * len(negatives)))
            cut = top_cut(negatives, n_kept, self.negative)
            rows, window = (side._replace(weights=side.weights.copy()) for side in (rows, window))
            for side in (rows, window):
                weigh_top(*side, self.negative, cut)
        return super()._gradients(rows, window)


class BoostedRanking(BlockRanking, BoostedModel):
    _fields = stored("pairs")

    def __init__(self, setup: Setup, loss: MarginLoss) -> None:
        BoostedModel.__init__(self, setup, loss)
        self.queries, self.waiting = self.new_query_buffers(), []
        self.pairs = self.new_query_buffers()  # each stated pair, as a query of two rows

    def check_room(self, n_rows: int) -> None:
        super().check_room(n_rows + self.pairs.n_held)

    def forget_rows(self) -> None:
        super().forget_rows()
        self.pairs = self.new_query_buffers()

    @property
    def _buffers(self) -> QueryBuffers:
        return self.pairs if self.source == PAIRS else self.queries

    def _admit(self, batch: Batch) -> Array:
        return super()._admit(batch) if self.source == STREAM else NO_WRITES

    def _step(self, block: Batch, leaves: Array, turn: int, decay: float) -> float:
        if self.source == STREAM:
            return super()._step(block, leaves, turn, decay)
        n_new = len(block)
        pair_ids = block.position[::2].repeat(2).tolist()
        ids = pair_ids if self.source == PAIRS else self.waiting
        segments = self._buffers.admit(block, ids, np.array([n_new]))
        del self.waiting[:n_new]
        old = self._buffers.store.room.take(segments.partners)

        # Query after query, each with its earlier rows first.
        ends = (segments.partner_ends, segments.row_ends)
        queries = [np.arange(len(part)).repeat(np.diff(part, prepend=0)) for part in ends]
        rows = np.concatenate([n_new + np.arange(len(old)), segments.rows])
        rows = rows[np.concatenate(queries).argsort(kind="stable")]
        leaves = np.hstack([leaves, self.ensemble.forest.leaves(old.X)]).take(rows, axis=1)
        y = np.concatenate([block.y, old.y])[rows]
        weights = self._relative(np.concatenate([block.weight, old.weight])[rows])
        scores = sum_leaves(leaves, self.ensemble.weights)
        gradients, exposure = query_gradients(
            self.loss.code, scores, y, weights, np.add(*ends), rows < n_new
        )
        if exposure:
            self.ensemble.step(leaves, gradients, exposure, decay)
        return exposure

    def _boost(self) -> None:
        if self.source == STREAM:
            super()._boost()
            return
        sample, sizes = self._buffers.contents()
        if len(sample):
            rows = (sample.y, self._relative(sample.weight), sizes.cumsum())
            is_new = np.ones(len(sample), bool)
            self.ensemble.boost(
                sample, lambda at: query_gradients(self.loss.code, at, *rows, is_new)[0]
            )

    def _relative(self, weights: Array) -> Array:
        return np.asarray(weights / self.totals[WEIGHT, 0] * self.totals[ROWS, 0])
