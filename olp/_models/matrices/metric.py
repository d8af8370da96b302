"""A Mahalanobis distance, on the columns or on a kernel's features, and its solvers."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.utils.extmath import svd_flip

from olp._base.rows import Batch
from olp._base.state import Stateful, stored
from olp._base.types import Array
from olp._models.combining import Weights, combiner_of
from olp._models.matrices.closeness import ClosenessModel, single
from olp._models.matrices.moving_start import MovingStartCombiner, MovingStartModel
from olp._models.matrices.windows import WindowCombiner
from olp._models.published import PublishedModel
from olp._models.settings import Setup
from olp.buffers._reservoir import RowStore
from olp.losses._loss import MarginLoss
from olp.online.tasks import MetricTask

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


# The trace of the first M under the neighbour loss: half a typical pair's squared distance.
START_TRACE = 6.0


class Factoring:
    """Turns a model's M into L, with M ≈ LᵀL, and remembers the last answer."""

    task: Any
    rank: int
    landmarks: Landmarks | None
    scales: Any
    served: Callable[[], Array]
    _last: tuple[Array, Array] | None = None

    def factor(self) -> Array:
        """The leading ``rank`` directions, largest first, in the model's coordinates."""
        matrix = self.served().reshape(self.task.width, -1)
        if self._last is None or not np.array_equal(matrix, self._last[0]):
            values, vectors = np.linalg.eigh(matrix)
            factor = (vectors * np.sqrt(values.clip(0))).T[::-1][: self.rank]
            factor = svd_flip(None, factor, u_based_decision=False)[1]
            self._last = matrix, factor * (matrix.diagonal() > 0)  # dropped columns stay dropped
        return self._last[1]

    def units(self) -> Array:
        """What takes each column of the model from standardised to its own units."""
        is_scaled = self.scales is not None and self.landmarks is None
        return np.asarray(self.scales.inverse_scale) if is_scaled else np.ones(self.task.width)

    def matrix(self) -> Array:
        """M in the columns' own units."""
        if self.rank < self.task.width:
            return self._from_factor()
        # Not through the factor, so that zeros stay exact.
        return np.asarray(self.served().reshape(self.rank, -1) * np.outer(*[self.units()] * 2))

    def _from_factor(self) -> Array:
        components = self.factor() * self.units()
        return np.asarray(components.T @ components)


class MetricModel(ClosenessModel, Factoring):
    """Steps on M itself, so it serves every loss and every ball."""

    _fields = stored("landmarks")

    def __init__(
        self,
        setup: Setup,
        task: MetricTask,
        loss: MarginLoss | None,
        landmarks: Landmarks | None,
        rank: int,
        start: Array | None = None,
    ) -> None:
        self.landmarks, self.rank = landmarks, rank
        if start is None:
            # A pair loss starts with the typical pair on its threshold.
            start = np.eye(task.width) * ((START_TRACE if loss is None else 0.5) / task.width)
        super().__init__(setup, task, loss, start, 8.0 if loss is None else 0.5)

    def prepare(self, block: Batch, totals: Array, decay: float) -> None:
        super().prepare(block, totals, decay)
        if self.landmarks is not None and self.is_time_to_move(block):
            sample = self.draw(max(self.window_rows, 2 * self.landmarks.size), 0).X
            if len(sample):
                order = self.setup.generator("landmarks").permutation(len(sample))
                scales = self.scales
                self.landmarks.move(
                    scales.fill_missing(sample[order]), scales.mean, scales.inverse_scale
                )

    def embed(self, X: Array) -> Array:
        if self.landmarks is None:
            return super().embed(X)
        return self.landmarks.features(self.scales.fill_missing(X))

    def embed_new(self, X: Array) -> Array:
        return super().embed_new(X) if self.landmarks is None else self.embed(X)

    def gradient(self, anchors: Batch, partners: Batch) -> Array:
        A, B, matrix = single(anchors.X), single(partners.X), single(self.iterate)
        at_pairs = self.at_pairs(closeness(A @ matrix, A, B @ matrix, B), anchors, partners)
        return weighted_scatter(at_pairs, A, B)


def closeness(AM: Array, A: Array, BM: Array, B: Array) -> Array:
    """1 less each squared distance, from the rows and their products with M."""
    ones = (np.ones(len(rows), np.float32) for rows in (A, B))
    left = np.column_stack([2 * AM, 1 - np.einsum("ij,ij->i", AM, A), next(ones)])
    right = np.column_stack([B, next(ones), -np.einsum("ij,ij->i", BM, B)])
    return np.asarray(left @ right.T)


def weighted_scatter(at_pairs: Array, A: Array, B: Array) -> Array:
    """−Σ gradient·(a − b)(a − b)ᵀ over all pairs, without forming one difference."""
    row_sums, column_sums = (
        at_pairs @ np.ones(len(B), np.float32),
        np.ones(len(A), np.float32) @ at_pairs,
    )
    half = A.T @ (2 * (at_pairs @ B) - row_sums[:, None] * A) - B.T @ (column_sums[:, None] * B)
    return np.asarray((half + half.T) / 2, np.float64)


class PublishedMetricModel(PublishedModel, Factoring):
    landmarks: Landmarks | None = None

    def __init__(self, setup: Setup, task: MetricTask, loss: MarginLoss, rank: int) -> None:
        super().__init__(setup, task, loss, task.width**2)
        self.rank = rank

    def embed_new(self, X: Array) -> Array:
        return X if self.landmarks is None else self.landmarks.features(X)


class PublishedLandmarkModel(PublishedMetricModel):
    """The stream's first rows become the landmarks, and are learned once the last has come."""

    _fields = stored("landmarks", "first")
    landmarks: Landmarks

    def __init__(
        self, setup: Setup, task: MetricTask, loss: MarginLoss, rank: int, landmarks: Landmarks
    ) -> None:
        super().__init__(dataclasses.replace(setup, width=task.width), task, loss, rank)
        self.setup, self.landmarks = setup, landmarks
        self.first = RowStore(setup.width, sparse=False)

    def learn(self, batch: Batch) -> None:
        if not self.landmarks.n_placed:
            n_taken = min(len(batch), self.landmarks.size - self.n_seen)
            self.first.append(batch.cut(0, n_taken))
            self.n_seen += n_taken
            if self.n_seen < self.landmarks.size:
                return
            first, batch = self.first.rows(), batch.cut(n_taken, len(batch))
            self.landmarks.place(first.X)
            self.n_seen = self.first.n_rows = 0
            self._learn_features(first)
        if len(batch):
            self._learn_features(batch)

    def _learn_features(self, batch: Batch) -> None:
        # One row at a time, since BLAS sums in an order that depends on the number of rows.
        features = np.concatenate([self.landmarks.features(row[None]) for row in batch.X])
        super().learn(dataclasses.replace(batch, X=features))

    def forget_rows(self) -> None:
        self.reservoir = dataclasses.replace(self.setup, width=self.landmarks.size).reservoir()
        self.first.n_rows = 0

    def max_batch_rows(self) -> int:
        return 2**21 // self.landmarks.size


@combiner_of.register(MetricModel)
class MetricCombiner(WindowCombiner):
    def stretch(self, base: Self, weights: Weights) -> Array | float:
        # Only separate models have scales of their own: branches hold the base's.
        if base.model.n_seen:
            return 1.0
        return self._of_columns(self._stretch(weights.columns, self._mean_spreads(weights)))

    def _of_columns(self, stretch: Array) -> Array:
        return np.outer(stretch, stretch)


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
