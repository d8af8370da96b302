"""A sum of small trees, which are grown on the buffer and stepped on the stream."""

from olp._models.trees.ranking import BoostedRanking
from olp._models.trees.solver import BoostedTwoClassSolver
from olp._solvers.base import Solver
from olp._solvers.settings import Settings, Setup, count_buffers, refuse_linear_only, top_share
from olp.losses._loss import as_loss


def classifier(setup: Setup, settings: Settings) -> Solver:
    refuse_linear_only(settings)
    loss = as_loss(settings["loss"])
    return BoostedTwoClassSolver(setup, loss, count_buffers(settings), top_share(settings))


def ranker(setup: Setup, settings: Settings) -> Solver:
    refuse_linear_only(settings)
    return BoostedRanking(setup, as_loss(settings["loss"]))
