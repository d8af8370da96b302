"""A task is a margin that is affine in a flat float64 model, and a ball for the model to stay in.

The published solver and the regret trackers are written once against it. A family describes its
task in its task.py, as a named tuple of settings with these members:

    margins(task, model, pairs, out)         compiled; ``out[k]`` is NaN if the rows make no pair
    add_gradient(task, out, pairs, factors)  compiled; out += Σ factors[k]·∇margin_k
    project(task, model)                     compiled; the nearest allowed model, in place
    prox(task, model, step)                  compiled; in its place, if the norm has a penalty too
    support(direction), constants(...)       for the regret trackers, if the task can have them
    scores_rows                              only if the margin is the gap between two rows' scores
"""

from typing import Any, NamedTuple, TypeAlias

from olp._core.jit import by_type
from olp._core.rows import Rows
from olp._core.types import Array

# compiled with: olp/_models/*/task.py

Task: TypeAlias = Any


class RowPairs(NamedTuple):
    """Row i of X, whose label is y, with each row ``ids[k]`` of B, whose labels are By."""

    X: Rows
    i: int
    y: float
    B: Rows
    By: Array
    ids: Array


class RowRange(NamedTuple):
    """What the theorems need to know of the rows."""

    max_norm: float
    lowest: float  # value in any column
    highest: float


@by_type
def margins(task: Any) -> Any:
    return task.margins


@by_type
def add_gradient(task: Any) -> Any:
    return task.add_gradient


@by_type
def project(task: Any) -> Any:
    return task.project


@by_type
def prox(task: Any) -> Any:
    return getattr(task, "prox", _only_project)


def _only_project(task: Any, model: Array, step: float) -> None:
    project(task, model)


def scores_rows(task: Task) -> bool:
    return hasattr(task, "scores_rows")
