"""A bilinear similarity."""

from olp._core.checks import check_choice
from olp._core.matrix_balls import MATRIX_BALLS
from olp._models.similarity.solver import SimilaritySolver
from olp._models.similarity.task import SimilarityTask
from olp._published.solver import PublishedSolver
from olp._solvers.base import Solver
from olp._solvers.same_class import check_matrix_width, norm_penalty, same_class_loss
from olp._solvers.settings import Settings, Setup


def learner(setup: Setup, settings: Settings) -> Solver:
    loss = same_class_loss(settings, "neighbor")
    check_matrix_width(
        setup.width,
        "columns",
        "Reduce the columns first, as with TruncatedSVD or MetricLearner(n_components=...).",
    )
    ball = MATRIX_BALLS[check_choice("norm", settings["norm"], MATRIX_BALLS)]
    psd = bool(check_choice("psd", settings["psd"], (False, True)))
    task = SimilarityTask(setup.width, ball, setup.radius, psd, norm_penalty(settings))
    if settings["solver"] == "adaptive":
        return SimilaritySolver(setup, task, loss)
    assert loss is not None
    return PublishedSolver(setup, task, loss, setup.width**2)
