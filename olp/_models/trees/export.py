"""The forest as ONNX's TreeEnsemble."""

import numpy as np

from olp._models.trees.model import LeafModel
from olp._models.trees.walk import MOVED, STAYED
from olp._solvers.graph import Graph

_IS_GREATER = 3  # BRANCH_GT


def forest_graph(model: LeafModel, graph: Graph, rows: str) -> str:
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
