"""A task is a named tuple of settings and three functions: margin, gradient and projection.

The published solver and the regret trackers are written once against these. A model is a flat
float64 vector, and the margin is affine in it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from olp._kernels.jit import by_type
from olp._kernels.kernel_task import KernelTask, kernel_gradient, kernel_margins, project_weights
from olp._kernels.linear_tasks import (
    RankingTask,
    ResidualTask,
    project_vector,
    ranking_gradient,
    ranking_margins,
    residual_gradient,
    residual_margins,
)
from olp._kernels.matrix_tasks import (
    MetricTask,
    SimilarityTask,
    metric_gradient,
    metric_margins,
    project_square,
    similarity_gradient,
    similarity_margins,
)

Task: TypeAlias = Any  # an instance of one of the classes below


class _Functions(NamedTuple):
    margins: Callable[..., None]
    gradient: Callable[..., None]
    project: Callable[..., None]


# Plain functions, which are compiled with their caller.
_TASKS: dict[type, _Functions] = {
    RankingTask: _Functions(ranking_margins, ranking_gradient, project_vector),
    ResidualTask: _Functions(residual_margins, residual_gradient, project_vector),
    MetricTask: _Functions(metric_margins, metric_gradient, project_square),
    SimilarityTask: _Functions(similarity_margins, similarity_gradient, project_square),
    KernelTask: _Functions(kernel_margins, kernel_gradient, project_weights),
}


@by_type
def margins(task: Any, *_: Any) -> Callable[..., None]:
    """``margins(task, model, X, i, y, B, By, ids, out)``.

    ``out[k]`` gets the margin of row i of X, whose label is y, with row ``ids[k]`` of B, whose
    label is ``By[ids[k]]``; or NaN if the two make no pair.
    """
    return _TASKS[task.instance_class].margins


@by_type
def add_gradient(task: Any, *_: Any) -> Callable[..., None]:
    """``add_gradient(task, out, X, i, y, B, By, ids, slopes)``: out += Σ slopes[k]·∇margin_k."""
    return _TASKS[task.instance_class].gradient


@by_type
def project(task: Any, *_: Any) -> Callable[..., None]:
    """``project(task, model)``: the nearest allowed model, in place."""
    return _TASKS[task.instance_class].project
