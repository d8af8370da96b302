"""Models of how close two rows are: a metric, a similarity, or a mix of kernels."""

from dataclasses import replace

from olp._base.checks import check_choice, check_count, check_number, check_size, is_auto
from olp._models.base import Model
from olp._models.matrices.kernel import KernelBank, KernelModel, PublishedKernelModel
from olp._models.matrices.metric import (
    FactorModel,
    Landmarks,
    MetricModel,
    PublishedLandmarkModel,
    PublishedMetricModel,
)
from olp._models.matrices.similarity import SimilarityModel
from olp._models.matrices.windows import (
    MAX_MATRIX_WIDTH,
    check_dense_rows,
    check_matrix_width,
    norm_penalty,
    same_class_loss,
)
from olp._models.published import PublishedModel
from olp._models.settings import Settings, Setup
from olp.online.balls import FROBENIUS, MATRIX_BALLS
from olp.online.tasks import MetricTask, SimilarityTask

AUTO_GAMMA = 0.5  # over the number of columns


def metric_model(setup: Setup, settings: Settings) -> Model:
    setup, loss = replace(setup, sparse=False), same_class_loss(settings, "neighbor")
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
        return FactorModel(setup, task, landmarks, rank)
    if settings["solver"] == "adaptive":
        return MetricModel(setup, task, loss, landmarks, rank)
    assert loss is not None
    if landmarks is None:
        return PublishedMetricModel(setup, task, loss, rank)
    return PublishedLandmarkModel(setup, task, loss, rank, landmarks)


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


def similarity_model(setup: Setup, settings: Settings) -> Model:
    setup, loss = replace(setup, sparse=False), same_class_loss(settings, "neighbor")
    check_matrix_width(
        setup.width,
        "columns",
        "Reduce the columns first, as with TruncatedSVD or MetricLearner(n_components=...).",
    )
    ball = MATRIX_BALLS[check_choice("norm", settings["norm"], MATRIX_BALLS)]
    psd = bool(check_choice("psd", settings["psd"], (False, True)))
    task = SimilarityTask(setup.width, ball, setup.radius, psd, norm_penalty(settings))
    if settings["solver"] == "adaptive":
        return SimilarityModel(setup, task, loss)
    assert loss is not None
    return PublishedModel(setup, task, loss, setup.width**2)


def kernel_model(setup: Setup, settings: Settings) -> Model:
    setup, loss = replace(setup, sparse=False), same_class_loss(settings, "squared")
    assert loss is not None
    check_dense_rows(setup)
    p = float(check_choice("norm", settings["norm"], ("l1", "l2"))[1])
    kind = KernelModel if settings["solver"] == "adaptive" else PublishedKernelModel
    return kind(
        setup, KernelBank(setup, settings, [] if setup.names is None else setup.names), loss, p
    )
