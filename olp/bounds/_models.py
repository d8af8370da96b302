"""A fitted model as a function of two rows, and how far that can move inside boxes.

A pair's margin is its sign, which the labels set, times its value, which the rows set. A box is
given by its centre and its half-widths. Methods that take two sets of rows or centres answer for
all against all.
"""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn.utils.validation import check_is_fitted

from olp._base.types import Array


class PairModel(ABC):
    """The part of a model that the certificates need. Its arrays are in the given columns."""

    kind: str
    symmetric = True  # whether a pair's loss is the same in both orders

    def __init__(self, weights: Array) -> None:
        if not np.isfinite(weights).all():
            raise ValueError("The model's weights are not all finite.")
        self.weights = weights

    def signs(self, labels_a: Array, labels_b: Array) -> Array:
        """+1 or -1, or 0 for a pair that carries no loss."""
        return np.where(labels_a == labels_b, 1.0, -1.0)

    @abstractmethod
    def values(self, a: Array, b: Array) -> Array: ...

    @abstractmethod
    def span(self, a: Array, half_a: Array, b: Array, half_b: Array) -> tuple[Array, Array]:
        """Lower and upper limits of the value, for rows anywhere in the two boxes."""

    @abstractmethod
    def drift(self, centers: Array, widths: Array, low: Array, high: Array) -> float:
        """The most that the value changes as both rows move within these cells of the domain."""


class Ranker(PairModel):
    kind = "ranker"

    def signs(self, labels_a: Array, labels_b: Array) -> Array:
        return np.asarray(np.sign(labels_a - labels_b), np.float64)

    def values(self, a: Array, b: Array) -> Array:
        # Measuring from a row keeps a large offset, such as a timestamp's, out of the rounding.
        return np.asarray(((a - a[0]) @ self.weights)[:, None] - (b - a[0]) @ self.weights)

    def span(self, a: Array, half_a: Array, b: Array, half_b: Array) -> tuple[Array, Array]:
        middle, slack = self.values(a, b), np.abs(self.weights) @ (half_a + half_b)
        return middle - slack, middle + slack

    def drift(self, centers: Array, widths: Array, low: Array, high: Array) -> float:
        return float(2 * np.abs(self.weights) @ widths)


class Metric(PairModel):
    kind = "metric"

    def values(self, a: Array, b: Array) -> Array:
        a, b = a - a[0], b - a[0]
        mapped = a @ self.weights
        values: Array = 2 * mapped @ b.T
        values += 1 - np.vecdot(mapped, a)[:, None]
        values -= np.vecdot(b @ self.weights, b)
        return values

    def span(self, a: Array, half_a: Array, b: Array, half_b: Array) -> tuple[Array, Array]:
        half = half_a + half_b
        scaled = self.weights * half
        slack = 2 * cdist((a - a[0]) @ scaled, (b - a[0]) @ scaled, "cityblock")
        middle = self.values(a, b)
        return middle - slack - _form_cap(self.weights, half, half), np.minimum(middle + slack, 1)

    def drift(self, centers: Array, widths: Array, low: Array, high: Array) -> float:
        return 4 * _form_cap(self.weights, widths, high - low)


class KernelMetric(PairModel):
    """The distance after f(x) = k(x, landmarks)·mixture, where k(a, b) = exp(−‖w·(a − b)‖²).

    f is linear in the kernel's feature space, so it moves by at most its operator norm times the
    distance there. That is Example 6 of Wu, Wu and Lei, with the norm of the learned model.
    """

    kind = "metric"

    def __init__(self, weights: Array, landmarks: Array, mixture: Array) -> None:
        super().__init__(weights)
        self.landmarks, self.mixture = landmarks, mixture
        gram = mixture.T @ self._kernel(landmarks) @ mixture
        self.norm = math.sqrt(max(np.linalg.eigvalsh(gram)[-1], 0.0))

    def values(self, a: Array, b: Array) -> Array:
        return np.asarray(1 - self._distances(a, b) ** 2)

    def span(self, a: Array, half_a: Array, b: Array, half_b: Array) -> tuple[Array, Array]:
        middle, slack = self._distances(a, b), self._reach(half_a) + self._reach(half_b)
        widest = np.ptp(np.concatenate([a, b]), axis=0) + half_a + half_b
        farthest = np.minimum(middle + slack, self._reach(widest))
        return 1 - farthest**2, 1 - np.maximum(middle - slack, 0) ** 2

    def drift(self, centers: Array, widths: Array, low: Array, high: Array) -> float:
        return 4 * self._reach(widths) * self._reach(high - low)

    def _reach(self, gap: Array) -> float:
        """The largest learned distance between rows that differ by at most this in each column."""
        return self.norm * math.sqrt(-2 * math.expm1(-np.square(self.weights * gap).sum()))

    def _distances(self, a: Array, b: Array) -> Array:
        return np.asarray(cdist(self._kernel(a) @ self.mixture, self._kernel(b) @ self.mixture))

    def _kernel(self, rows: Array) -> Array:
        points = ((part - rows[0]) * self.weights for part in (rows, self.landmarks))
        return np.asarray(np.exp(-cdist(*points, "sqeuclidean")))


class Similarity(PairModel):
    kind = "similarity"
    symmetric = False

    def values(self, a: Array, b: Array) -> Array:
        return np.asarray(a @ self.weights @ b.T)

    def span(self, a: Array, half_a: Array, b: Array, half_b: Array) -> tuple[Array, Array]:
        slack = np.add.outer(np.abs(a @ self.weights) @ half_b, np.abs(b @ self.weights.T) @ half_a)
        slack += _form_cap(self.weights, half_a, half_b)
        cap = _form_cap(self.weights, np.abs(a).max(0) + half_a, np.abs(b).max(0) + half_b)
        middle = self.values(a, b)
        return np.maximum(middle - slack, -cap), np.minimum(middle + slack, cap)

    def drift(self, centers: Array, widths: Array, low: Array, high: Array) -> float:
        sizes = np.maximum(np.abs(low), np.abs(high))
        return _form_cap(self.weights, widths, sizes) + _form_cap(self.weights, sizes, widths)


class UnitSimilarity(Similarity):
    """A bilinear form of standardised rows that were scaled to length 1.

    The standardisation is part of the model. The grid stays in the given columns, since one in
    standardised columns would be fitted to the sample.
    """

    def __init__(self, weights: Array, mean: Array, scale: Array) -> None:
        super().__init__(weights)
        self.mean, self.scale = mean, scale
        self.norm = float(np.linalg.norm(weights, 2))

    def values(self, a: Array, b: Array) -> Array:
        return super().values(self._polar(a)[0], self._polar(b)[0])

    def span(self, a: Array, half_a: Array, b: Array, half_b: Array) -> tuple[Array, Array]:
        chords_a, chords_b = _chord(self._angles(a, half_a)), _chord(self._angles(b, half_b))
        middle, slack = self.values(a, b), self.norm * np.add.outer(chords_a, chords_b)
        return np.maximum(middle - slack, -self.norm), np.minimum(middle + slack, self.norm)

    def drift(self, centers: Array, widths: Array, low: Array, high: Array) -> float:
        chord = float(_chord(2 * self._angles(centers, widths / 2)).max())
        return 2 * self.norm * min(chord, 1.0)

    def _polar(self, rows: Array) -> tuple[Array, Array]:
        standard = (rows - self.mean) / self.scale
        lengths = np.linalg.norm(standard, axis=1)
        return standard / np.where(lengths > 0, lengths, 1.0)[:, None], lengths

    def _angles(self, centers: Array, half: Array) -> Array:
        """How far the direction of a row in each box can turn from that of the box's centre."""
        radius, lengths = np.linalg.norm(half / self.scale), self._polar(centers)[1]
        away = lengths > radius
        return np.where(away, np.arcsin(radius / np.where(away, lengths, np.inf)), math.pi)


def read_model(model: Any) -> PairModel:
    """Read a model through its attributes, or say why it cannot be certified."""
    name = type(model).__name__
    if hasattr(model, "__sklearn_tags__") and hasattr(model, "fit"):
        check_is_fitted(model)
    features = getattr(model, "features_", getattr(model, "features", None))
    if features not in (None, "linear"):
        raise ValueError(
            f"With features={features!r}, {name} is not linear in the given columns, so its "
            "weights do not say how far its loss can move within a cell."
        )
    if not {"number", "ignore"}.issuperset(getattr(model, "kinds_", {}).values()):
        raise ValueError(
            f"{name} learned from a table that is not all numbers, so its weights are not those "
            "of the given columns. Convert the table to numbers first, as a TableEncoder does."
        )
    if hasattr(model, "landmarks_"):
        return KernelMetric(*model._kernel_map())
    if hasattr(model, "get_mahalanobis_matrix"):
        return Metric(np.array(model.get_mahalanobis_matrix(), np.float64))
    if hasattr(model, "matrix_"):
        matrix = np.array(model.matrix_, np.float64)
        if getattr(model, "solver", None) == "adaptive":
            return UnitSimilarity(matrix, model.mean_, model.scale_)
        return Similarity(matrix)
    if not hasattr(model, "coef_"):
        raise ValueError(
            f"{name} has no coef_, get_mahalanobis_matrix() or matrix_, so it is not a model that "
            "is linear in the given columns. For a pipeline, pass its last step, and rows "
            "transformed by earlier steps that were fitted on other data."
        )
    weights = np.atleast_2d(model.coef_.toarray() if sp.issparse(model.coef_) else model.coef_)
    if len(weights) != 1:
        raise ValueError(f"{name} has {len(weights)} rows of coef_, but a ranker has one score.")
    return Ranker(np.array(weights[0], np.float64))


def _form_cap(matrix: Array, left: Array, right: Array) -> float:
    """A cap on |u' M v| for all |u| ≤ left and |v| ≤ right."""
    scaled = left[:, None] * matrix * right
    return float(min(np.abs(scaled).sum(), len(matrix) * np.linalg.norm(scaled, 2)))


def _chord(angles: Array) -> Array:
    return np.asarray(2 * np.sin(np.minimum(angles, math.pi) / 2))
