"""The default solver of a metric, which steps on a factor of it."""

import math
from typing import Self

import numpy as np

from olp._base.rows import Batch
from olp._base.state import stored
from olp._base.types import Array
from olp._models.combining import combiner_of
from olp._models.matrices.closeness import single
from olp._models.matrices.metric import (
    START_TRACE,
    Landmarks,
    MetricCombiner,
    MetricModel,
    closeness,
    weighted_scatter,
)
from olp._models.matrices.moving_start import MovingStartCombiner, MovingStartModel
from olp._models.settings import Setup
from olp.online.tasks import MetricTask

# Up to this width, steps are shaped by the gradients' whole covariance; above it, its diagonal.
FULL_CURVATURE_WIDTH = 256
DAMPING = 0.02
RIDGE = 0.3
# Over the squared width: the start's weight on a direction in which the classes' means agree. With
# few columns it may still tell neighbours apart; many such directions are noise.
FLOOR = 64.0


class FactorModel(MovingStartModel, MetricModel):
    """Steps on L, where M = LᵀL, under the neighbour loss in a Frobenius ball.

    That needs no eigendecomposition a step, and with few components no square matrix.
    """

    _fields = stored("root", "rooted_at")

    def __init__(
        self, setup: Setup, task: MetricTask, landmarks: Landmarks | None, rank: int
    ) -> None:
        width = task.width
        if rank == width:
            start = np.eye(width) * math.sqrt(START_TRACE / width)
        else:  # small, so that the gradients choose the subspace
            start = setup.generator("start").standard_normal((rank, width))
            start *= 0.5 / np.linalg.norm(start)
        MetricModel.__init__(self, setup, task, None, landmarks, rank, start)
        self.eta = setup.eta or (2.2 if self.is_narrow else 1.5)
        is_narrow = width <= setup.constant("full_curvature_width", FULL_CURVATURE_WIDTH)
        self.squares = np.zeros((width, width) if is_narrow else width)
        self.root, self.rooted_at = np.zeros(self.squares.shape), 0.0
        if landmarks is None:  # their features change as the stream goes on
            self.keep_scatter(RIDGE)

    def project(self, shrink: float = 0.0) -> None:
        self.feasible(self.iterate)

    def feasible(self, model: Array) -> Array:
        radius = self.task.radius
        if np.vdot(model, model) > radius:  # the trace of M caps its Frobenius norm
            model /= math.sqrt(max(1.0, float(np.linalg.norm(model @ model.T)) / radius))
        return model

    def best_start(self, directions: Array, shares: Array, total: Array, before: Array) -> Array:
        width = self.task.width
        rows = (directions * np.sqrt(shares**2 + FLOOR / width**2)[:, None])[: self.rank]
        rows *= math.sqrt(START_TRACE / max(np.vdot(rows @ total, rows), 1e-9))
        if self.rank < width:
            return np.asarray(_rotation(rows, before) @ rows)
        values, vectors = np.linalg.eigh(rows.T @ rows)
        return np.asarray((vectors * np.sqrt(values.clip(0))) @ vectors.T)

    def fade_gradients(self, share: float) -> None:
        super().fade_gradients(share)
        self.rooted_at = 0.0

    def gradient(self, anchors: Batch, partners: Batch) -> Array:
        A, B, factor = single(anchors.X), single(partners.X), single(self.iterate)
        U, V = A @ factor.T, B @ factor.T
        at_pairs = self.at_pairs(closeness(U, U, V, V), anchors, partners)
        if self.task.width < min(2 * self.rank, len(B)):
            return np.asarray(2 * self.iterate @ weighted_scatter(at_pairs, A, B))
        # The same product, in an order that never forms a square matrix.
        on_anchors = at_pairs @ V - at_pairs.sum(axis=1)[:, None] * U
        on_partners = at_pairs.T @ U - at_pairs.sum(axis=0)[:, None] * V
        return np.asarray(2 * (on_anchors.T @ A + on_partners.T @ B), np.float64)

    def factor(self) -> Array:
        return self.served().reshape(self.rank, -1)

    def matrix(self) -> Array:
        return self._from_factor()

    def penalty_gradient(self) -> Array:
        return np.asarray(2 * (self.iterate @ self.iterate.T) @ self.iterate)

    def direction(self, gradient: Array) -> Array:
        """The gradient times the inverse root of Σ gᵀg, which undoes the columns' correlations."""
        if self.squares.ndim == 1:
            self.squares += np.einsum("ij,ij->j", gradient, gradient)
            return gradient * _inverse_roots(self.squares)
        self.squares += gradient.T @ gradient
        trace = float(np.trace(self.squares))
        # Fading keeps the trace level while the gradients turn, so then every step needs a root.
        if trace > 1.02 * self.rooted_at or self.setup.half_life:
            values, vectors = np.linalg.eigh(self.squares)
            self.root, self.rooted_at = (vectors * _inverse_roots(values)) @ vectors.T, trace
        return np.asarray(gradient @ self.root)


@combiner_of.register(FactorModel)
class FactorCombiner(MovingStartCombiner, MetricCombiner):
    """Factors are turned to face the base's."""

    def face(self, longest: Self) -> None:
        self.model.average = longest.model.average

    def aligned(self, base: Self) -> tuple[Array, Array]:
        turn = _rotation(self.model.average, base.model.average)
        return turn @ self.model.iterate, turn @ self.model.average

    def aligned_start(self, base: Self) -> Array:
        turn = _rotation(self.model.average, base.model.average)
        return np.asarray(turn @ super().aligned_start(base))

    def _of_columns(self, stretch: Array) -> Array:
        return stretch


def _rotation(factor: Array, towards: Array) -> Array:
    """L and any rotation of it are one metric. This one brings it nearest to another factor."""
    left, _, right = np.linalg.svd(towards @ factor.T)
    return np.asarray(left @ right)


def _inverse_roots(values: Array) -> Array:
    return np.asarray(1 / np.sqrt(len(values) * (values + DAMPING * values.mean()) + 1e-12))
