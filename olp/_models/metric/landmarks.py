"""Rows as points of an RBF kernel's feature space, as far as some landmark rows span it."""

import numpy as np
from scipy.spatial.distance import cdist

from olp._core.state import Stateful, stored
from olp._core.types import Array
from olp._solvers.graph import Graph

_JITTER = 1e-8  # keeps repeated landmarks from making their kernel matrix singular


class Landmarks(Stateful):
    """The Nyström map φ(x) = k(x, landmarks)·K^(−1/2), for which φ(a)·φ(b) is about k(a, b)."""

    _fields = stored("rows", "n_placed", "mean", "inverse_scale", "basis", "centre")

    def __init__(self, size: int, width: int, gamma: float) -> None:
        self.size, self.gamma = size, gamma
        self.rows, self.n_placed = np.zeros((size, width)), 0
        # The kernel keeps the column scales that it was placed with.
        self.mean, self.inverse_scale = np.zeros(width), np.ones(width)
        self.basis, self.centre = np.zeros((size, size)), np.zeros(size)

    def features(self, X: Array) -> Array:
        return np.asarray(self._kernel(X) @ self.basis[: self.n_placed] - self.centre)

    def features_graph(self, graph: Graph, rows: str) -> str:
        if not self.n_placed:
            raise ValueError("This model has seen too few rows to have taken its landmarks.")
        # Measuring from their middle keeps a large offset out of the expanded square.
        middle, scale = (
            self.rows[: self.n_placed].mean(axis=0),
            self.gamma**0.5 * self.inverse_scale,
        )
        points = (self.rows[: self.n_placed] - middle) * scale
        rows = graph.add("Mul", graph.add("Sub", rows, middle), scale)
        own = graph.add("MatMul", graph.add("Mul", rows, rows), np.ones((len(middle), 1)))
        near = graph.add("Sub", graph.add("MatMul", rows, 2 * points.T), np.square(points).sum(1))
        kernel = graph.add("Exp", graph.add("Sub", near, own))
        return graph.add(
            "Sub", graph.add("MatMul", kernel, self.basis[: self.n_placed]), self.centre
        )

    def place(self, rows: Array) -> None:
        """Take up to ``size`` rows as the landmarks."""
        n = self.n_placed = len(rows)
        self.rows[:n] = rows
        values, vectors = np.linalg.eigh(self._kernel(rows))
        self.basis[:], self.centre[:] = 0.0, 0.0
        self.basis[:n, :n] = (vectors / np.sqrt(values.clip(0) + _JITTER)) @ vectors.T

    def move(self, sample: Array, mean: Array, inverse_scale: Array) -> None:
        """Take new landmarks from the head of a sample, and give the features unit variance.

        Any rotation of the features has the same distances. The one that leaves the sample's
        features nearest to what they were lets a model carry on unchanged.
        """
        before = self.features(sample)
        self.mean, self.inverse_scale = mean.copy(), inverse_scale.copy()
        self.place(sample[: self.size])
        after = self.features(sample)
        centre = after.mean(axis=0)
        after -= centre
        left, _, right = np.linalg.svd(after.T @ before)
        spread = after.std()
        turn = left @ right / (spread if spread > 1e-9 else 1.0)
        self.basis, self.centre = self.basis @ turn, centre @ turn

    def _kernel(self, X: Array) -> Array:
        points = (
            (rows - self.mean) * self.inverse_scale for rows in (X, self.rows[: self.n_placed])
        )
        return np.asarray(np.exp(-self.gamma * cdist(*points, "sqeuclidean")))
