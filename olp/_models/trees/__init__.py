"""A sum of small trees, which are grown on the buffer and stepped on the stream."""

from olp._models.trees.ranking import BoostedRanking
from olp._models.trees.solver import BoostedTwoClassSolver
from olp._models.trees.stacked import StackedClassifier, StackedRanking
from olp._solvers.base import Solver
from olp._solvers.settings import Settings, Setup, count_buffers, refuse_linear_only, top_share
from olp.losses._loss import as_loss

LAYOUT = "keys"


def classifier(setup: Setup, settings: Settings) -> Solver:
    refuse_linear_only(settings)
    kind = StackedClassifier if _needs_effects(setup) else BoostedTwoClassSolver
    return kind(setup, as_loss(settings["loss"]), count_buffers(settings), top_share(settings))


def ranker(setup: Setup, settings: Settings) -> Solver:
    refuse_linear_only(settings)
    kind = StackedRanking if _needs_effects(setup) else BoostedRanking
    return kind(setup, as_loss(settings["loss"]))


def _needs_effects(setup: Setup) -> bool:
    """Unless all columns are numbers. One that starts empty may turn out to be a category."""
    is_mixed = setup.columns is not None and set(setup.columns.kinds) != {"number"}
    return setup.constant("n_stages", 1 + is_mixed) == 2
