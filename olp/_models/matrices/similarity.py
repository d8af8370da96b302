"""The adaptive solver of a similarity."""

import math

import numpy as np

from olp._base.rows import Batch
from olp._base.types import Array
from olp._models.matrices.closeness import PROJECTION_ROUNDS, single
from olp._models.matrices.moving_start import MovingStartModel
from olp._models.settings import Setup
from olp.losses._loss import MarginLoss
from olp.online.balls import COLUMNWISE, FROBENIUS, project_matrix
from olp.online.tasks import SimilarityTask

# The softmax runs on this multiple of a similarity, so that the identity is a fair start.
SHARPNESS = 40.0
STATED_SHARPNESS = 10.0  # a mate need not be among the nearest rows of its kind
# The start weighs the telling directions alike, and the rest not far less. An inner product would
# otherwise favour the rows that happen to lie along the heaviest.
RIDGE, LEAST_SHARE, MOST_SHARE = 1.0, 0.05, 0.2


class SimilarityModel(MovingStartModel):
    """Learns on rows of length 1, starting from their cosine."""

    def __init__(self, setup: Setup, task: SimilarityTask, loss: MarginLoss | None) -> None:
        eta = 0.4 * math.sqrt(task.width) if loss is None else 4.0  # √width is the start's norm
        super().__init__(setup, task, loss, np.eye(task.width), eta)
        # On few columns the cosine is the better start.
        if loss is None and task.ball == FROBENIUS and not (task.penalty or self.is_narrow):
            self.keep_scatter(RIDGE)

    def best_start(self, directions: Array, shares: Array, total: Array, before: Array) -> Array:
        rows = directions * np.sqrt(np.minimum(shares, MOST_SHARE) + LEAST_SHARE)[:, None]
        matrix = rows.T @ rows
        return np.asarray(matrix * (np.trace(total) / np.vdot(matrix, total)))

    def feasible(self, model: Array) -> Array:
        project_matrix(model, FROBENIUS, self.task.radius, self.task.psd, PROJECTION_ROUNDS, 0.0)
        return model

    def embed(self, X: Array) -> Array:
        return _unit_rows(super().embed(X))

    def embed_new(self, X: Array) -> Array:
        rows = super().embed_new(X)
        return _unit_rows(rows / np.abs(rows).max(axis=1, keepdims=True, initial=1.0))

    def gradient(self, anchors: Batch, partners: Batch) -> Array:
        A, B = single(anchors.X), single(partners.X)
        sharpness = STATED_SHARPNESS if anchors.y[0] < 0 else SHARPNESS
        sharpness = sharpness if self.loss is None else 1.0
        at_pairs = self.at_pairs(A @ single(sharpness * self.iterate) @ B.T, anchors, partners)
        gradient = (A.T @ (at_pairs @ B)).astype(np.float64)
        if self.task.penalty and self.task.ball == COLUMNWISE:  # its optimum is not symmetric
            return np.asarray(gradient * sharpness)
        return np.asarray((gradient + gradient.T) * (sharpness / 2))


def _unit_rows(X: Array) -> Array:
    lengths = np.sqrt(np.einsum("ij,ij->i", X, X))
    return np.asarray(X / np.where(lengths > 0, lengths, math.inf)[:, None])
