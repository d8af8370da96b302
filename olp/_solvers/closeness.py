"""Adaptive solvers for a matrix that says how close two rows are: a metric or a similarity.

A step is a few matrix products of the anchors and the partners, in float32.
"""

import math

import numpy as np

from olp._batch import Batch
from olp._kernels.closeness import exclude_copies, neighbor_slopes, pair_slopes
from olp._kernels.matrix_balls import project_matrix
from olp._kernels.matrix_tasks import MetricTask, SimilarityTask
from olp._kernels.rows import dot_rows
from olp._solvers.base import Setup
from olp._solvers.windows import WindowSolver
from olp._types import Array

NEIGHBOR_WINDOW, PAIR_WINDOW = 384, 64
# The softmax runs on this multiple of a similarity, so that the identity is a fair start.
SHARPNESS = 40.0
# Each is an eigendecomposition, and a noisy step gains nothing from an exact projection.
PROJECTION_ROUNDS = 20


class ClosenessSolver(WindowSolver):
    """``loss`` is a pair loss's code, or None for the neighbour loss."""

    task: MetricTask | SimilarityTask

    def __init__(
        self,
        setup: Setup,
        task: MetricTask | SimilarityTask,
        loss: int | None,
        start: Array,
        default_eta: float,
    ) -> None:
        self.task, self.loss = task, loss
        self.window_rows = NEIGHBOR_WINDOW if loss is None else PAIR_WINDOW
        self.homing = 0.5 if loss is None else 0.0
        self._probe = np.random.default_rng(0).standard_normal(task.width)
        super().__init__(setup, start, default_eta)

    def project(self) -> None:
        project_matrix(
            self.iterate, self.task.ball, self.task.radius, self.task.psd, PROJECTION_ROUNDS
        )

    def slopes(self, closeness: Array, anchors: Batch, partners: Batch) -> Array:
        """Turn each pair's closeness into the loss's slope in it, in place."""
        labels = (anchors.y, anchors.weight, partners.y, partners.weight)
        if self.loss is not None:
            pair_slopes(closeness, self.loss, *labels)
        else:
            exclude_copies(closeness, self._keys(anchors.X), self._keys(partners.X))
            neighbor_slopes(closeness, closeness.max(axis=1), *map(single, labels))
        return closeness

    def _keys(self, X: Array) -> Array:
        """A number that only equal rows share."""
        keys = np.empty(len(X))
        dot_rows(X, self._probe, keys)
        return keys


class SimilaritySolver(ClosenessSolver):
    """Learns on rows of length 1, starting from their cosine."""

    def __init__(self, setup: Setup, task: SimilarityTask, loss: int | None) -> None:
        eta = 0.4 * math.sqrt(task.width) if loss is None else 4.0  # √width is the start's norm
        super().__init__(setup, task, loss, np.eye(task.width), eta)

    def embed(self, X: Array) -> Array:
        return _unit_rows(super().embed(X))

    def embed_new(self, X: Array) -> Array:
        rows = super().embed_new(X)
        return _unit_rows(rows / np.abs(rows).max(axis=1, keepdims=True, initial=1.0))

    def gradient(self, anchors: Batch, partners: Batch) -> Array:
        A, B = single(anchors.X), single(partners.X)
        sharpness = SHARPNESS if self.loss is None else 1.0
        slopes = self.slopes(A @ single(sharpness * self.iterate) @ B.T, anchors, partners)
        gradient = (A.T @ (slopes @ B)).astype(np.float64)
        return np.asarray((gradient + gradient.T) * (sharpness / 2))


def single(array: Array) -> Array:
    return array.astype(np.float32)


def _unit_rows(X: Array) -> Array:
    lengths = np.sqrt(np.einsum("ij,ij->i", X, X))
    return np.asarray(X / np.where(lengths > 0, lengths, math.inf)[:, None])
