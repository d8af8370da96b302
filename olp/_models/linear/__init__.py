"""One weight a column: for the classifier, the ranker and the regressor."""

from olp._core.checks import check_number, is_auto
from olp._models.linear.solver import GradedSolver, LinearRanking, TwoClassSolver
from olp._models.linear.task import RankingTask, ResidualTask
from olp._published.oam import OAMSolver
from olp._published.solver import PublishedRanking, PublishedSolver
from olp._solvers.base import Solver
from olp._solvers.settings import Settings, Setup, count_buffers, top_share, vector_norm
from olp.losses._loss import ENTROPY, as_loss


def classifier(setup: Setup, settings: Settings) -> Solver:
    loss, task = as_loss(settings["loss"]), RankingTask(vector_norm(settings["norm"]), setup.radius)
    n_groups = count_buffers(settings)
    if settings["solver"] == "adaptive":
        return TwoClassSolver(setup, task, loss, n_groups, top_share(settings))
    if settings["max_fpr"] is not None:
        raise ValueError('max_fpr needs solver="adaptive".')
    if settings["solver"] == "olp":
        return PublishedSolver(setup, task, loss, setup.width, n_groups)
    return OAMSolver(setup, task, settings)


def ranker(setup: Setup, settings: Settings) -> Solver:
    loss, task = as_loss(settings["loss"]), RankingTask(vector_norm(settings["norm"]), setup.radius)
    kind = LinearRanking if settings["solver"] == "adaptive" else PublishedRanking
    return kind(setup, task, loss)


def regressor(setup: Setup, settings: Settings) -> Solver:
    given, p = settings["bandwidth"], vector_norm(settings["norm"])
    bandwidth = 0.0 if is_auto(given) else check_number("bandwidth", given)
    if settings["solver"] == "adaptive":
        return GradedSolver(setup, RankingTask(p, setup.radius), ENTROPY, bandwidth)
    task = ResidualTask(p, setup.radius, bandwidth or 1.0)
    return PublishedSolver(setup, task, ENTROPY, setup.width)
