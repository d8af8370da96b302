"""What the estimators share that learn whether two rows are of one class."""

import numbers
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from olp._base.checks import check_size
from olp._base.labels import Labels
from olp._base.rows import chunks, interleave
from olp._base.threads import locked
from olp._base.types import Array
from olp._estimators.base import PairwiseEstimator
from olp._estimators.fitted import Fitted
from olp._estimators.learning import Targets
from olp._estimators.reading import check_values, encoded_rows, read_rows
from olp._estimators.targets import check_column, check_weights, class_targets
from olp._models.matrices.closeness import pair_labels

MAX_QUERIES = 2000  # the rows that `score` looks up, which keeps its time linear


class SameClassEstimator(PairwiseEstimator):
    """Takes any number of classes. Sparse rows are made dense, a piece at a time."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Forget everything, then learn these rows, which it mixes if they are sorted by y."""
        return self._fit(X, y, sample_weight)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn the next rows of the stream. How the stream is cut makes no difference.

        A new class may appear at any time. A refused call changes nothing.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_rows, n_features)
        y : array of shape (n_rows,)
        classes : array, optional
            If given, any other label is refused.
        sample_weight : array of shape (n_rows,), optional
            A pair weighs the product of its rows' weights. Rows of weight zero are dropped.
        """
        return self._partial_fit(X, y, sample_weight, classes=classes)

    def _targets(
        self, fitted: Fitted, y: Any, n_rows: int, weights: Array | None, **extras: Any
    ) -> Targets:
        if extras.get("are_pairs"):
            return lambda part: np.asarray(y[part])
        y = check_column("y", y, n_rows)
        return class_targets(fitted, y, weights, extras.get("classes"), self._check_classes)

    def _check_learned(self, fitted: Fitted) -> None:
        if len(fitted.labels.seen) < 2:
            raise ValueError(
                f"fit needs two classes or more, but got one class: {fitted.labels.seen[0]!r}."
            )

    @property
    @locked
    def classes_(self) -> Array:
        return self._fitted.labels.classes

    @property
    @locked
    def mean_(self) -> Array:
        """What is subtracted from each column, and what a missing value reads as."""
        model = self._fitted.model
        if model.scales is not None:
            return model.scales.mean.copy()
        return np.zeros(model.setup.width)

    @property
    @locked
    def scale_(self) -> Array:
        """What each column is divided by: infinite for one that has not varied."""
        model = self._fitted.model
        if model.scales is None:
            return np.ones(model.setup.width)
        with np.errstate(divide="ignore"):
            return 1 / model.scales.inverse_scale

    def _map_rows(self, X: Any, function: Callable[[Array], Array], width: int) -> Array:
        """Check rows to predict on, and hand them to a function in dense pieces."""
        X = encoded_rows(self._fitted, X)
        n_rows = X.shape[0]
        if not isinstance(X, np.ndarray):
            check_size(8 * n_rows * width, f"{n_rows:,} dense rows", "Pass fewer at a time.")
        result = np.empty((n_rows, width))
        for part, rows in chunks(X, False, lambda: 4096):
            result[part] = function(rows)
        return result

    def _embedded(self, X: Any) -> Array:
        """Rows to predict on, in the model's coordinates."""
        model: Any = self._fitted.model
        return self._map_rows(X, model.embed_new, model.setup.width)


class MatrixEstimator(SameClassEstimator):
    """The metric and the similarity, which can also learn from stated pairs."""

    def partial_fit_pairs(
        self, X_a: Any, X_b: Any, similar: Any = None, sample_weight: Any = None
    ) -> Self:
        """Learn from pairs of rows, such as duplicates, or queries and what was clicked.

        Calls may be mixed with ``partial_fit``. How the stream is cut makes no difference, and a
        refused call changes nothing.

        Parameters
        ----------
        X_a, X_b : array, data frame or sparse matrix of shape (n_pairs, n_features)
        similar : array of shape (n_pairs,), optional
            True or 1 for a similar pair; False, 0 or −1 for a dissimilar one. By default all are
            similar. That is enough, since a similar pair is also set against the buffered rows.
        sample_weight : array of shape (n_pairs,), optional
        """
        with self._learning(X_a) as (fitted, A):
            B = read_rows(fitted, X_b, least=0)
            if self.solver != "adaptive" or fitted.trackers:
                raise ValueError(
                    'Stated pairs need solver="adaptive" and no trackers: the published solver '
                    "and its regret are defined on labelled rows."
                )
            n_pairs = A.shape[0]
            if B.shape[0] != n_pairs:
                raise ValueError(f"X_a has {n_pairs} rows, but X_b {B.shape[0]}.")
            check_values(fitted, A, "X_a")
            check_values(fitted, B, "X_b")
            labels = pair_labels(_check_similar(similar, n_pairs))
            weights = check_weights(sample_weight, n_pairs)
            weights = None if weights is None else weights.repeat(2)
            self._learn(fitted, interleave(A, B), labels, weights, are_pairs=True)
        return self

    def _buffered_labels(self, codes: Array) -> Array:
        """The rows of stated pairs have None."""
        has_class = codes >= 0
        if has_class.all():
            return super()._buffered_labels(codes)
        labels = np.full(len(codes), None)
        labels[has_class] = self._fitted.labels.decode(codes[has_class])
        return labels


def _check_similar(similar: Any, n_pairs: int) -> Array:
    if similar is None:
        return np.ones(n_pairs, bool)
    values = check_column("similar", similar, n_pairs)
    for row, value in enumerate(values.tolist() if values.dtype != bool else ()):
        if not (isinstance(value, numbers.Real | np.bool_) and value in (1, 0, -1)):
            raise ValueError(
                f"similar has {value!r} in row {row}. It takes True or 1 for a similar pair, and "
                "False, 0 or -1 for a dissimilar one."
            )
    return np.asarray(values == 1)


def check_table_size(n_a: int, n_b: int) -> None:
    check_size(8 * n_a * n_b, f"A table of {n_a:,} x {n_b:,} pairs", "Pass fewer rows at a time.")


def query_pieces(y: Any, n_rows: int) -> tuple[Array, list[Array]]:
    """For ``score``: the labels as numbers, and the rows to look up, a few at a time."""
    y = check_column("y", y, n_rows)
    codes = Labels().extended(y).encode(y)
    if n_rows < 2:
        raise ValueError("score compares the rows with each other, so it needs at least two.")
    queries = np.linspace(0, n_rows - 1, min(n_rows, MAX_QUERIES)).round().astype(np.intp)
    step = max(1, 2**22 // n_rows)
    return codes, [queries[start : start + step] for start in range(0, len(queries), step)]


def neighbor_precision(closeness: Callable[[Array], Array], Z: Array, y: Any, k: int) -> float:
    """The share of each row's k closest other rows that have its label. Ties share their place."""
    codes, pieces = query_pieces(y, len(Z))
    k, shares = min(k, len(Z) - 1), []
    for queries in pieces:
        values, is_same = closeness(queries), codes[queries, None] == codes
        values[np.arange(len(queries)), queries] = -np.inf
        last = np.partition(values, -k, axis=1)[:, -k, None]
        # Matrix products can give equal rows different last digits.
        slack = 1e-13 * (np.abs(last) + np.abs(Z[queries]).sum(axis=1, keepdims=True))
        inside = values > last + slack
        tied = (values >= last - slack) & ~inside
        tied_share = (tied & is_same).sum(axis=1) / tied.sum(axis=1)
        shares.append((inside & is_same).sum(axis=1) + (k - inside.sum(axis=1)) * tied_share)
    return float(np.concatenate(shares).mean() / k)
