"""Each family's arithmetic as a list of ONNX operators, in plain data."""

from typing import Any, NamedTuple

import numpy as np

from olp._base.types import Array
from olp._models.base import Model
from olp._models.linear.model import LinearModel
from olp._models.matrices.metric import Factoring, Landmarks
from olp._models.published import PublishedModel
from olp._models.trees.ensemble import Ensemble
from olp._models.trees.forest import MOVED, STAYED
from olp._models.trees.model import BoostedModel

_IS_GREATER = 3  # TreeEnsemble's BRANCH_GT


class Node(NamedTuple):
    operator: str
    inputs: list[str]
    output: str
    attributes: dict[str, Any]


class Graph:
    """Values go by their names, and hold float64 with a row for each row of the input."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.constants: dict[str, Array] = {}

    def add(self, operator: str, *inputs: str | float | Array, **attributes: Any) -> str:
        """Apply an operator to named values and constants. Returns the name of the result."""
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        self.nodes.append(Node(operator, names, f"value_{len(self.nodes)}", attributes))
        return self.nodes[-1].output

    def filled(self, rows: str, fills: Array) -> str:
        return self.add("Where", self.add("IsNaN", rows), fills, rows)

    def _constant(self, value: float | Array) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants[name] = np.array(value)
        return name


def scores(model: Model, graph: Graph, rows: str) -> str:
    """``model.score``, as a column."""
    if isinstance(model, BoostedModel):
        return _forest_scores(model.ensemble, graph, rows)
    if not isinstance(model, LinearModel | PublishedModel):
        raise ValueError(
            "This model keeps its effects in hash tables, which ONNX has no operator for. Serve it "
            'with olp.Scorer, or train features="linear" or "nonlinear" on columns of numbers.'
        )
    rows = rows if model.scales is None else graph.filled(rows, model.scales.mean)
    return graph.add("MatMul", rows, model.served()[:, None])


def _forest_scores(model: Ensemble, graph: Graph, rows: str) -> str:
    forest, values = model.forest, model.served
    is_split = forest.parents[: len(forest)] >= 0
    constant = float(values[: len(forest), 0][~is_split[:, 0]].sum())  # of trees with no split
    if not is_split.any():
        zeros = np.zeros(forest.width)
        return graph.add(
            "Add", graph.add("MatMul", graph.filled(rows, zeros), zeros[:, None]), constant
        )
    trees, splits = is_split.nonzero()
    roots = is_split.sum(axis=1).cumsum() - is_split.sum(axis=1)
    branches = {}
    for name, way in (("true", MOVED), ("false", STAYED)):
        links = forest.links()[trees, splits, way].astype(np.int64)
        targets = np.where(links < 0, trees * forest.max_leaves - 1 - links, roots[trees] + links)
        branches[f"nodes_{name}nodeids"] = targets.tolist()
        branches[f"nodes_{name}leafs"] = (links < 0).astype(int).tolist()
    total = graph.add(
        "TreeEnsemble",
        rows,
        domain="ai.onnx.ml",
        n_targets=1,
        tree_roots=roots[is_split[:, 0]].tolist(),
        nodes_modes=np.full(len(trees), _IS_GREATER, np.uint8),
        nodes_featureids=forest.columns[trees, splits].tolist(),
        nodes_splits=forest.thresholds[trees, splits],
        nodes_missing_value_tracks_true=forest.missing_moves[trees, splits].astype(int).tolist(),
        leaf_targetids=[0] * values.size,
        leaf_weights=values.flatten(),
        **branches,
    )
    return graph.add("Add", total, constant)


def transformed(metric: Factoring, graph: Graph, rows: str) -> str:
    """``embed_new`` and then the factor."""
    if metric.scales is not None:
        rows = graph.filled(rows, metric.scales.mean)
    if metric.landmarks is not None:
        rows = _landmark_features(metric.landmarks, graph, rows)
    elif metric.scales is not None:
        rows = graph.add("Sub", rows, metric.scales.mean)
    return graph.add("MatMul", rows, (metric.factor() * metric.units()).T)


def _landmark_features(landmarks: Landmarks, graph: Graph, rows: str) -> str:
    if not landmarks.n_placed:
        raise ValueError("This model has seen too few rows to have taken its landmarks.")
    # Measuring from their middle keeps a large offset out of the expanded square.
    middle, scale = (
        landmarks.rows[: landmarks.n_placed].mean(axis=0),
        landmarks.gamma**0.5 * landmarks.inverse_scale,
    )
    points = (landmarks.rows[: landmarks.n_placed] - middle) * scale
    rows = graph.add("Mul", graph.add("Sub", rows, middle), scale)
    own = graph.add("MatMul", graph.add("Mul", rows, rows), np.ones((len(middle), 1)))
    near = graph.add("Sub", graph.add("MatMul", rows, 2 * points.T), np.square(points).sum(1))
    kernel = graph.add("Exp", graph.add("Sub", near, own))
    return graph.add(
        "Sub", graph.add("MatMul", kernel, landmarks.basis[: landmarks.n_placed]), landmarks.centre
    )
