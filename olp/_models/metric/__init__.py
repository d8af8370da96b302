"""A Mahalanobis distance, on the columns or on a kernel's features."""

from olp._core.checks import check_choice, check_count, check_number, is_auto
from olp._core.limits import check_size
from olp._core.matrix_balls import FROBENIUS, MATRIX_BALLS
from olp._models.metric.factor import FactorSolver
from olp._models.metric.landmarks import Landmarks
from olp._models.metric.solver import (
    MetricSolver,
    PublishedLandmarkSolver,
    PublishedMetricSolver,
)
from olp._models.metric.task import MetricTask
from olp._solvers.base import Solver
from olp._solvers.same_class import (
    MAX_MATRIX_WIDTH,
    check_dense_rows,
    check_matrix_width,
    norm_penalty,
    same_class_loss,
)
from olp._solvers.settings import Settings, Setup

AUTO_GAMMA = 0.5  # over the number of columns


def learner(setup: Setup, settings: Settings) -> Solver:
    loss = same_class_loss(settings, "neighbor")
    ball = MATRIX_BALLS[check_choice("norm", settings["norm"], MATRIX_BALLS)]
    landmarks = _landmarks(setup, settings)
    width = rank = setup.width if landmarks is None else landmarks.size
    if settings["n_components"] is not None:
        rank = check_count("n_components", settings["n_components"])
        if rank > width:
            limit = "n_features" if landmarks is None else "n_landmarks"
            raise ValueError(f"n_components={rank} is more than {limit}={width}.")
    penalty = norm_penalty(settings)
    is_factored = loss is None and ball == FROBENIUS and not penalty
    if not is_factored or rank * width > MAX_MATRIX_WIDTH**2:
        check_matrix_width(
            width,
            "columns",
            f"With the default solver, loss and norm, set n_components to at most "
            f"{MAX_MATRIX_WIDTH**2 // width:,}. Or set n_landmarks, or use fewer columns.",
        )
    check_dense_rows(setup)
    task = MetricTask(width, ball, setup.radius, True, penalty)
    if is_factored:
        return FactorSolver(setup, task, landmarks, rank)
    if settings["solver"] == "adaptive":
        return MetricSolver(setup, task, loss, landmarks, rank)
    assert loss is not None
    if landmarks is None:
        return PublishedMetricSolver(setup, task, loss, rank)
    return PublishedLandmarkSolver(setup, task, loss, rank, landmarks)


def _landmarks(setup: Setup, settings: Settings) -> Landmarks | None:
    width, gamma = setup.width, settings["gamma"]
    if settings["n_landmarks"] is None:
        if not is_auto(gamma):
            raise ValueError("gamma belongs to the kernelised metric, so it needs n_landmarks.")
        return None
    size = check_count("n_landmarks", settings["n_landmarks"])
    check_matrix_width(size, "landmarks", "Lower n_landmarks; a few hundred usually do.")
    check_size(8 * size * width, f"{size:,} landmarks of {width:,} columns", "Use fewer.")
    if settings["trackers"]:
        raise ValueError(
            "Regret compares a run with the best fixed model, but landmarks are taken from "
            "the stream, so there is no fixed set of models. Leave out trackers or n_landmarks."
        )
    if is_auto(gamma):
        gamma = setup.constant("auto_gamma", AUTO_GAMMA) / width
    return Landmarks(size, width, check_number("gamma", gamma))
