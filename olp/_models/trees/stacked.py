"""Trees on top of the effects model, so that ids and dates work for them too.

The trees see what the effects model said of each row before it learned the row: its score, each
column's own effects, and each column's number, hour or frequency. The score is the mean of both.
"""

import math
from dataclasses import replace

import numpy as np

from olp._base.rows import Batch, Rows, count_rows
from olp._base.state import stored
from olp._base.types import Array
from olp._models.base import Model, ScoreEvidence, Steps
from olp._models.calibration import Goal
from olp._models.effects.link import Link
from olp._models.effects.model import EffectsModel, EffectsRanking
from olp._models.settings import Setup
from olp._models.trees.model import BoostedModel, BoostedRanking, BoostedTwoClassModel
from olp.losses._loss import LOGISTIC, MarginLoss


class TreesOnEffects(EffectsModel):
    _fields = stored("trees")
    trees: BoostedModel

    def tree_setup(self) -> Setup:
        return replace(self.setup, width=self._width, sparse=False, columns=None)

    @property
    def _width(self) -> int:
        return 1 + 2 * self.n_columns

    @property
    def n_learned(self) -> int:
        return self.trees.n_learned

    def learn(self, batch: Batch) -> None:
        parts = np.empty((len(batch), self._width))
        self.learn_events(batch, parts)
        self.trees.observers = [_Blending(self)] if self.observers else []
        self.trees.learn(replace(batch, X=parts))

    def learn_row(self, X: Rows, label: float) -> bool:
        return False  # the trees must see it too

    def parts(self, X: Rows, time: float = math.nan) -> Array:
        """The rows as the trees see them."""
        parts = np.empty((count_rows(X), self._width))
        self.posterior.score(X, parts, time)
        return parts

    def score(self, X: Rows, time: float = math.nan) -> Array:
        parts = self.parts(X, time)
        return _blend(parts, self.trees.score(parts))

    def cut_shifts(self, X: Rows, goal: Goal, cut: float) -> Array | float:
        """They are those of the effects alone, whose tail can be longer than the whole model's."""
        shifts, way = super().cut_shifts(X, goal, cut), 1.0 if goal.positive else -1.0
        return way * np.minimum(way * shifts, 0.0) if goal.measure == "alert_rate" else shifts

    def score_evidence(self) -> ScoreEvidence:
        return self.trees.score_evidence()

    def served(self) -> Array:
        return self.trees.served()

    def set_negative(self, label: int) -> None:
        super().set_negative(label)
        self.trees.set_negative(label)

    def max_batch_rows(self) -> int:
        return min(self.trees.slice_rows, 2**21 // self._width)

    def check_room(self, n_rows: int) -> None:
        super().check_room(n_rows)
        self.trees.check_room(n_rows)

    def forget_rows(self) -> None:
        super().forget_rows()
        self.trees.forget_rows()


class _TreesOfClassifier(BoostedTwoClassModel):
    def whole_scores(self, X: Rows, of_trees: Array) -> Array:
        return _blend(X, of_trees)


class StackedClassifier(TreesOnEffects):
    def __init__(self, setup: Setup, loss: MarginLoss, n_groups: int, max_fpr: float) -> None:
        super().__init__(setup, Link(LOGISTIC, max_fpr), n_groups, two_classes=True)
        self.trees = _TreesOfClassifier(self.tree_setup(), loss, n_groups, max_fpr)


class StackedRanking(TreesOnEffects, EffectsRanking):
    trees: BoostedRanking

    def __init__(self, setup: Setup, loss: MarginLoss) -> None:
        EffectsRanking.__init__(self, setup, Link(LOGISTIC, 1.0))
        self.trees = BoostedRanking(self.tree_setup(), loss)

    def preferences(self, X: Rows) -> Array:
        parts = self.parts(X)
        return np.asarray((super().preferences(X) + self.trees.preferences(parts)) / 2)

    def set_source(self, source: str) -> None:
        super().set_source(source)
        self.trees.set_source(source)


class _Blending:
    """Passes the trees' steps on to the trackers, with the whole model's scores."""

    _needs_iterates = False

    def __init__(self, model: Model) -> None:
        self._model = model

    def _observe(self, steps: Steps) -> None:
        assert steps.scores is not None
        scores = _blend(steps.batch.X, steps.scores)
        self._model.publish(replace(steps, scores=scores, is_moving=True))


def _blend(parts: Array, of_trees: Array) -> Array:
    """The effects have no score to give of a row in a sorted run."""
    return np.where(np.isnan(parts[:, 0]), of_trees, (parts[:, 0] + of_trees) / 2)
