"""The adaptive solver of a similarity."""

import math

import numpy as np

from olp._core.batch import Batch
from olp._core.types import Array
from olp._models.similarity.task import SimilarityTask
from olp._solvers.closeness import ClosenessSolver, single
from olp._solvers.settings import Setup
from olp.losses._loss import MarginLoss

# The softmax runs on this multiple of a similarity, so that the identity is a fair start.
SHARPNESS = 40.0


class SimilaritySolver(ClosenessSolver):
    """Learns on rows of length 1, starting from their cosine."""

    def __init__(self, setup: Setup, task: SimilarityTask, loss: MarginLoss | None) -> None:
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
        at_pairs = self.at_pairs(A @ single(sharpness * self.iterate) @ B.T, anchors, partners)
        gradient = (A.T @ (at_pairs @ B)).astype(np.float64)
        return np.asarray((gradient + gradient.T) * (sharpness / 2))


def _unit_rows(X: Array) -> Array:
    lengths = np.sqrt(np.einsum("ij,ij->i", X, X))
    return np.asarray(X / np.where(lengths > 0, lengths, math.inf)[:, None])
