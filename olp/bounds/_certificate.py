"""Certify a fitted model, by the robustness bounds and by held-out rows, and print the result."""

import dataclasses
import html
import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import bisect
from scipy.special import rel_entr
from sklearn.metrics import roc_auc_score

from olp._base.checks import check_count
from olp._base.types import Array, Matrix
from olp._base.vectors import as_codes
from olp.bounds._cells import CellCounts, check_inside, check_names, column_names, label_positions
from olp.bounds._pairs import PairLoss
from olp.bounds._result import Bound, check_delta, check_nonnegative
from olp.bounds._robustness import METHODS, robustness_bound
from olp.losses._loss import Loss


class Interval(NamedTuple):
    """An estimate and the two ends of its confidence interval."""

    estimate: float
    low: float
    high: float


@dataclasses.dataclass(frozen=True)
class GridBounds:
    """The robustness bounds on one grid.

    Attributes
    ----------
    bins : int
        Bins a column.
    n_cells : int
        Occupied cells.
    log_k : float
        The natural logarithm of the number of cells.
    epsilon, robust_share : float
        How far a training pair's loss can move within its cells, and for what share of the pairs.
    bounds : dict of str to Bound
        Each method's bound on the gap between the pair risk and the training pair risk.
    """

    bins: int
    n_cells: int
    log_k: float
    epsilon: float
    robust_share: float
    bounds: dict[str, Bound]


@dataclasses.dataclass(frozen=True, repr=False)
class Certificate:
    """How far a model's pair risk can be from its training pair risk. Print it for the table.

    Attributes
    ----------
    model, loss : str
        What was certified, and on which pair loss.
    n_samples : int
    delta : float
        The probability that any one statement fails.
    training_risk : float
        The mean loss on all n² ordered training pairs.
    zero_model_risk : float
        The same for a model of all zeros: what a useful bound on the risk must beat.
    loss_bound : float
        The model's largest loss within the ranges.
    trivial : float
        The bound on the gap that follows from ``loss_bound`` alone.
    grids : tuple of GridBounds
        Coarsest first.
    bounds : dict of str to Bound
        Each method's smallest bound over the grids.
    epsilon : float
        That of the grid with the smallest bound of all.
    vacuous : bool
        Whether no bound is better than ``trivial``.
    held_out_risk, held_out_auc : Interval or None
        ``(estimate, low, high)``, if held-out rows were given. AUC needs a ranker and two classes.
    notes : tuple of str
        What the figures assume.
    """

    model: str
    loss: str
    n_samples: int
    delta: float
    training_risk: float
    zero_model_risk: float
    loss_bound: float
    trivial: float
    grids: tuple[GridBounds, ...]
    held_out_risk: Interval | None
    held_out_auc: Interval | None
    notes: tuple[str, ...]

    @property
    def bounds(self) -> dict[str, Bound]:
        return {method: self._best(method).bounds[method] for method in self.grids[0].bounds}

    @property
    def epsilon(self) -> float:
        return min(self.grids, key=lambda grid: min(grid.bounds.values())).epsilon

    @property
    def vacuous(self) -> bool:
        return all(bound.vacuous for bound in self.bounds.values())

    def __repr__(self) -> str:
        parts = [textwrap.fill(self._heading(), 100)]
        for table in self._tables():
            widths = [max(map(len, column)) for column in zip(*table, strict=True)]
            lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
            parts.append("\n".join(lines))
        parts.append("\n".join(textwrap.fill(note, 100) for note in self._remarks()))
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        def tagged(tag: str, *texts: str) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        parts = [tagged("p", self._heading())]
        for header, *rows in self._tables():
            body = "".join(f"<tr>{tagged('td', *row)}</tr>" for row in rows)
            head = f"<tr>{tagged('th', *header)}</tr>"
            parts.append(f"<table><thead>{head}</thead><tbody>{body}</tbody></table>")
        # The classes keep a notebook from reading dollar signs in labels as mathematics.
        content = "".join(parts) + tagged("p", *self._remarks())
        return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'

    def _best(self, method: str) -> GridBounds:
        return min(self.grids, key=lambda grid: grid.bounds[method])

    def _heading(self) -> str:
        return (
            f"{self.model}, {self.loss} pair loss, {self.n_samples:,} rows. Training pair risk "
            f"{self.training_risk:.4g} (a model of zeros has {self.zero_model_risk:.4g}; the "
            f"largest possible loss is {self.loss_bound:.4g})."
        )

    def _tables(self) -> list[list[list[str]]]:
        bounds = [["bound", "bins", "occupied cells", "epsilon", "gap <=", "risk <=", "verdict"]]
        for method, bound in self.bounds.items():
            grid = self._best(method)
            cells = f"{grid.n_cells:,} of {_count(grid.log_k)}"
            share = "" if grid.robust_share == 1 else f" on {grid.robust_share:.6g} of pairs"
            figures = [f"{value:.4g}" for value in (bound, self.training_risk + bound)]
            epsilon = f"{grid.epsilon:.4g}{share}"
            bounds.append([method, str(grid.bins), cells, epsilon, *figures, self._verdict(bound)])
        bounds.append(["trivial", "", "", "", f"{self.trivial:.4g}", f"{self.loss_bound:.4g}", ""])
        held_out = [
            [name, *(f"{round(value, 10):.4g}" for value in interval)]
            for name, interval in (("pair risk", self.held_out_risk), ("AUC", self.held_out_auc))
            if interval is not None
        ]
        return [bounds, [["held out", *Interval._fields], *held_out]] if held_out else [bounds]

    def _verdict(self, bound: Bound) -> str:
        if bound.vacuous:
            return "vacuous"
        if not bound.guarantee:
            return "not a guarantee"
        return "useful" if self.training_risk + bound < self.zero_model_risk else "weak"

    def _remarks(self) -> list[str]:
        remarks = []
        if self.vacuous:
            remarks.append("Every robustness bound is vacuous: none improves on the trivial one.")
        if "weak" in map(self._verdict, self.bounds.values()):
            remarks.append("A weak bound improves on the trivial one, but not on a model of zeros.")
        if self.held_out_risk is None:
            remarks.append("Held-out rows (X_test, y_test) give a far tighter certificate.")
        return [*remarks, *self.notes]


def _count(log_count: float) -> str:
    return f"{math.exp(log_count):,.0f}" if log_count < 16 else f"10^{log_count / math.log(10):.1f}"


def certify(
    model: Any,
    X: Matrix,
    y: ArrayLike,
    *,
    low: ArrayLike | None = None,
    high: ArrayLike | None = None,
    bins: int | Sequence[int] = (2, 4, 8, 16, 32, 64, 128, 256),
    labels: Sequence[Any] | None = None,
    loss: str | Loss | None = None,
    epsilon: float | None = None,
    delta: float = 0.05,
    X_test: Matrix | None = None,
    y_test: ArrayLike | None = None,
) -> Certificate:
    """Bound how far a fitted model's pair risk can be from its training pair risk.

    The pair risk is the mean loss on two independent rows; a ranker's loss is 0 when their labels
    are equal. The rows must be independent and identically distributed. Bounds from the training
    rows alone are often vacuous, and the result says so. Held-out rows give tight intervals.

    Parameters
    ----------
    model : fitted estimator
        A linear ranker (anything with one row of ``coef_``, scikit-learn's models too), a metric
        (``get_mahalanobis_matrix()``), kernelised or not, or a bilinear similarity (``matrix_``).
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The training rows. A ranker takes O(n log n) time. A matrix visits every pair, in blocks,
        and refuses more than 200,000 rows.
    y : array-like of shape (n_samples,)
    low, high : float or array-like of shape (n_features,), optional
        Ranges, chosen without looking at the rows, that hold every row that can occur. Without
        them those of ``X`` stand in, and the robustness bounds are marked as no guarantee.
    bins : int or sequence of int, default=(2, 4, ..., 256)
        Bins a column. Several grids share ``delta``, so the best of them may be taken.
    labels : sequence, optional
        Every label that can occur. By default the model's ``classes_`` and those seen.
    loss : {"hinge", "logistic", "squared_hinge", "squared"} or Loss, optional
        By default the loss that the model was trained on, if it is one of these; else logistic for
        a ranker and hinge for a matrix, with a note. A ``Loss`` visits every pair.
    epsilon : float, optional
        Give the pseudo-robust bounds, from the share of training pairs that meet this ε. That
        visits every pair once a grid. By default ε is the model's own, which all pairs meet.
    delta : float, default=0.05
        The probability that any one statement fails.
    X_test, y_test : array-like, optional
        Rows that played no part in fitting or choosing the model.

    Returns
    -------
    Certificate
        Print it, show it in a notebook, or draw it with :func:`olp.plot.certificate`.
    """
    check_delta(delta)
    check_nonnegative(epsilon=epsilon or 0.0)
    if (low is None) != (high is None) or (X_test is None) != (y_test is None):
        raise ValueError("low goes with high, and X_test with y_test: give both or neither.")
    fineness = sorted({check_count("bins", count) for count in np.ravel(bins).tolist()})
    if not fineness:
        raise ValueError("bins must name at least one grid.")
    pair_loss = PairLoss(model, loss)
    rows, names = pair_loss.read_rows(X, "X"), column_names(X)
    notes = [f"Each statement fails with probability at most {delta:g}, if rows are i.i.d."]
    if loss is None and not pair_loss.is_own:
        notes.append(
            f"This is about the {pair_loss.name} pair loss, which the model was not trained on."
        )

    is_ranker = pair_loss.model.kind == "ranker"
    if labels is None:
        labels = list(pair_loss.classes)
        if not (is_ranker and labels):  # only a binary classifier admits no further label
            labels += as_codes(y, "y", len(rows))[1]
            labels += [] if y_test is None else as_codes(y_test, "y_test", np.size(y_test))[1]
            labels = list(dict.fromkeys(labels))
            notes.append("Only the labels seen so far are taken to be possible; labels= adds more.")
    known = pair_loss.in_order(labels)
    positions = label_positions(y, known, len(rows))

    fixed = low is not None
    if low is None or high is None:
        low, high = rows.min(axis=0), rows.max(axis=0)
        notes.append(
            "The ranges were taken from X, which voids the robustness theorems. For a guarantee, "
            "give low= and high= that were chosen beforehand."
        )
    domain = CellCounts(low, high, bins=1, labels=known)
    domain._check_columns(rows.shape[1], names)
    check_inside(rows, domain.low, domain.high, "X", names)
    cap = pair_loss.epsilon(domain.update(rows, y)).trivial

    held_out_risk = held_out_auc = None
    if y_test is not None:
        check_names(column_names(X_test), names)
        test_rows = pair_loss.read_rows(X_test, "X_test")
        if len(test_rows) < 2 or np.array_equal(test_rows, rows):
            raise ValueError("X_test must have two rows or more, and not be the training rows.")
        test_positions = label_positions(y_test, known, len(test_rows), "y_test")
        if is_ranker and len(known) == 2 and np.ptp(test_positions):
            held_out_auc = _auc(pair_loss.model.values(test_rows, rows[:1]), test_positions, delta)
            notes.append(
                f"AUC is the chance that a row of {known[1]!r} outranks one of {known[0]!r}."
            )
        elif is_ranker:
            notes.append("There is no held-out AUC: it needs two classes in all, both in y_test.")
        if fixed:
            check_inside(test_rows, domain.low, domain.high, "X_test", names)
        else:
            notes.append("The held-out pair risk is that of rows clipped to the ranges of X.")
        clipped = test_rows.clip(domain.low, domain.high)
        held_out_risk = _risk(pair_loss, clipped, test_positions, cap, delta)

    risk = pair_loss.sums(rows, positions)[0] / len(rows) ** 2
    yardstick = Bound(0.0, max(risk, cap - risk), delta, guarantee=fixed)
    grids = []
    for count in fineness:
        cells = CellCounts(low, high, bins=count, labels=range(len(known))).update(rows, positions)
        moves, share = float(pair_loss.epsilon(cells)), 1.0
        if epsilon is not None and epsilon < moves:
            moves, share = epsilon, pair_loss.share_within(epsilon, rows, positions, cells)
        bounds = _bounds(pair_loss, cells, moves, share, cap, delta / len(fineness), yardstick)
        grids.append(GridBounds(count, cells.n_cells, cells.log_k, moves, share, bounds))
    return Certificate(
        model=type(model).__name__,
        loss=pair_loss.name,
        n_samples=len(rows),
        delta=delta,
        training_risk=risk,
        zero_model_risk=pair_loss.zero_model_risk(positions),
        loss_bound=cap,
        trivial=yardstick.trivial,
        grids=tuple(grids),
        held_out_risk=held_out_risk,
        held_out_auc=held_out_auc,
        notes=tuple(notes),
    )


def _bounds(
    pair_loss: PairLoss,
    cells: CellCounts,
    epsilon: float,
    share: float,
    cap: float,
    delta: float,
    yardstick: Bound,
) -> dict[str, Bound]:
    """Every method's bound on one grid, judged as ``yardstick`` is."""
    counts, caps = cells.counts, np.minimum(pair_loss.cell_caps(cells), cap)
    bounds = {}
    for method in METHODS:
        value = robustness_bound(
            counts,
            log_k=cells.log_k,
            method=method,
            delta=delta,
            epsilon=epsilon,
            loss_bound=cap,
            cell_bounds=caps if method == "per-cell" else None,
            robust_share=share,
        )
        bounds[method] = Bound(value, yardstick.trivial, yardstick.delta, yardstick.guarantee)
    return bounds


def _risk(pair_loss: PairLoss, rows: Array, labels: Array, cap: float, delta: float) -> Interval:
    total, own = pair_loss.sums(rows, labels)
    n = len(rows)
    return _hoeffding_interval((total - own) / (n * (n - 1)), cap, n // 2, delta)


def _auc(scores: Array, labels: Array, delta: float) -> Interval:
    auc = float(roc_auc_score(labels, scores.ravel()))
    return _hoeffding_interval(auc, 1.0, int(np.bincount(labels).min()), delta)


def _hoeffding_interval(mean: float, cap: float, n_pairs: int, delta: float) -> Interval:
    """Invert Hoeffding's relative-entropy bound for a mean of values in [0, cap].

    A mean over all pairs is an average of means over ``n_pairs`` disjoint pairs, so by convexity
    it obeys the same bound as they do (Hoeffding, 1963, section 5).
    """
    share = min(max(mean / cap, 0.0), 1.0) if cap else 0.0

    def excess(truth: float) -> float:
        entropy = rel_entr(share, truth) + rel_entr(1 - share, 1 - truth)
        return float(min(n_pairs * entropy - math.log(2 / delta), 1.0))

    low, high = (
        end if share == end else bisect(excess, end, share, xtol=1e-300, maxiter=1100)
        for end in (0, 1)
    )
    return Interval(mean, cap * low, cap * high)
