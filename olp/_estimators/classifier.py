"""The binary classifier that maximises AUC."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import roc_auc_score

from olp._core.batch import for_kernel
from olp._core.labels import Labels
from olp._core.state import State
from olp._core.turns import reads
from olp._core.types import Array
from olp._estimators.base import Targets
from olp._estimators.explained import ExplainedEstimator
from olp._estimators.inputs import as_array_if_numbers, check_column, is_clean
from olp._estimators.scoring import ClassScoring
from olp.buffers._policy import BufferPolicy
from olp.losses._loss import Loss

_LABELS = (int, float, str, np.integer, np.bool_)


class AUCClassifier(ClassifierMixin, ClassScoring, ExplainedEstimator):
    """Learn to rank one class above the other, from a stream, in one pass.

    The defaults take raw columns, missing values and rows in any order.

    Parameters
    ----------
    features : {"auto", "linear", "effects", "nonlinear"}, default="auto"
        ``"auto"`` is ``"effects"`` for a table with a category, text or date column. It is
        ``"linear"`` for numbers alone, and beside a regret tracker, a loss that rises again such
        as ``"squared"``, or your own ``solver``, ``alpha``, ``norm``, ``radius``, ``eta0``,
        ``average`` or ``n_passes``.
        ``"effects"`` adds up effects of values, of their combinations and of their recent past.
        ``"nonlinear"`` learns on the leaves of trees that it grows from the buffer, and has no
        ``coef_``. Only ``"linear"`` takes ``solver``, ``alpha``, ``norm`` or ``radius``.
    columns : dict, optional
        From a column's name to ``"number"``, ``"category"``, ``"text"``, ``"date"`` or
        ``"ignore"``, or to ``"clock"`` for the date that is the event's time. Other columns get
        their kind from the first call.
    solver : {"adaptive", "olp", "oam-seq", "oam-gra"}, default="adaptive"
        ``"olp"`` is Kar et al. (2013) to the letter, and the two OAM solvers are Zhao et al.
        (2011). Those three need scaled columns and a tuned ``eta0``. OAM always has the hinge
        loss, an RS reservoir for each class and no ball, and ``eta0`` is its C.
    buffer : {"rsx", "rsx2", "rs", "fifo", "all"} or BufferPolicy, default="rsx"
        Which past rows are kept to pair new ones with.
    buffer_size : int, default=4096
        The rows held in all.
    stratify : "auto" or bool, default="auto"
        Whether each class has its own half of the buffer. ``"auto"`` is yes, except under
        ``"olp"``.
    pos_label : label, optional
        The class that ``threshold_for`` and ``max_fpr`` call positive; ``classes_[1]`` if None.
    max_fpr : float in (0, 1], optional
        Maximise the partial AUC up to this false positive rate.
    loss : {"logistic", "hinge", "squared_hinge", "squared"} or olp.losses.Loss, default="logistic"
    eta0 : "auto", float or function, default="auto"
        The step size. ``"auto"`` is 1.5 under ``"adaptive"`` and 1 otherwise. Under ``"olp"``, a
        function gives the step size at row t, for t from 2 on.
    alpha : float, default=0
        The L2 penalty. Under ``"olp"`` it selects the strongly convex step.
    norm : {"l2", "l1"} or float, default="l2"
        The ball that each step is projected on.
    radius : "auto" or float, default="auto"
        Its radius, in standardised coordinates under ``"adaptive"``. ``"auto"`` is 100.
    average : bool, default=True
        Serve the average of the iterates. The last iterate is the sparse one under L1.
    half_life : float, optional
        The number of rows after which the past counts half.
    n_passes : int, default=1
        The passes that ``fit`` makes.
    trackers : list of olp.trackers instances, optional
    random_state : int, RandomState or None

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted. It holds one label until the second has been seen or declared.
    coef_ : ndarray of shape (1, n_weights)
        A linear model's weights: one for each number, then those of the other columns' slots. For
        the effects model, each cell's lasting mean; read that model with ``explain``.
    intercept_ : ndarray of shape (1,)
    features_ : str
        What ``features`` became.
    kinds_ : dict
        Each column's kind. It is ``"empty"`` until the column has a value.
    clock_ : str or None
        The date column that gives each event's time.
    n_samples_seen_, n_features_in_ : int
    buffer_ : Bunch
        A copy of the buffered rows.
    trackers_ : list
        The fitted copies of ``trackers``.
    """

    _solvers = ("adaptive", "olp", "oam-seq", "oam-gra")
    _two_classes = True
    _takes_tables = True
    columns: Mapping[Any, str] | None = None  # which older pickles lack

    def __init__(
        self,
        *,
        features: str = "auto",
        columns: Mapping[Any, str] | None = None,
        solver: str = "adaptive",
        buffer: str | BufferPolicy = "rsx",
        buffer_size: int = 4096,
        stratify: str | bool = "auto",
        pos_label: Any = None,
        max_fpr: float | None = None,
        loss: str | Loss = "logistic",
        eta0: str | float | Callable[[int], float] = "auto",
        alpha: float = 0.0,
        norm: str | float = "l2",
        radius: str | float = "auto",
        average: bool = True,
        half_life: float | None = None,
        n_passes: int = 1,
        trackers: list[Any] | None = None,
        random_state: Any = None,
    ) -> None:
        self.features = features
        self.columns = columns
        self.solver = solver
        self.buffer = buffer
        self.buffer_size = buffer_size
        self.stratify = stratify
        self.pos_label = pos_label
        self.max_fpr = max_fpr
        self.loss = loss
        self.eta0 = eta0
        self.alpha = alpha
        self.norm = norm
        self.radius = radius
        self.average = average
        self.half_life = half_life
        self.n_passes = n_passes
        self.trackers = trackers
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Forget everything, then learn these rows in the order given."""
        return self._fit(X, y, sample_weight)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn the next rows of the stream. How the stream is cut makes no difference.

        A call may hold one class, or no rows. A refused call changes nothing. A warning about
        a column comes after the rows were learned, even if a filter turns it into an error.

        Parameters
        ----------
        X : table, array or sparse matrix of shape (n_rows, n_features)
            A table is a pandas, polars or Arrow one, a list of dicts, or a dict for one row.
        y : array of shape (n_rows,)
            For a dict, its label alone will do.
        classes : array of two labels, optional
        sample_weight : array of shape (n_rows,), optional
            A pair weighs the product of its rows' weights. Rows of weight zero are dropped.
        """
        X = as_array_if_numbers(X) if type(X) is list and len(X) == 1 else X
        if sample_weight is None and type(X) is np.ndarray:
            with self._turns.learner:
                if self._hold_row(X, y, classes):
                    return self
        return self._partial_fit(X, y, sample_weight, classes=classes)

    def _hold_row(self, X: Any, y: Any, classes: Any) -> bool:
        """One row a call is common, and most such calls need only put the row aside."""
        if self._solver is None or self._columns or not is_clean(self, X) or X.shape[0] != 1:
            return False
        y = y.tolist() if type(y) is np.ndarray else y
        if type(y) is not list or len(y) != 1:
            return False
        if (label := self._usual_label(y[0], {"classes": classes})) is None:
            return False
        self._check_may_continue()
        self._solver.check_room(1)
        with self._turns:
            return self._solver.hold_row(for_kernel(X, np.float64), label)

    def _usual_label(self, label: Any, extras: dict[str, Any]) -> float | None:
        labels, classes = self._labels, extras["classes"]
        if not isinstance(label, _LABELS) or label not in labels.seen:
            return None
        if classes is not None and np.asarray(classes).tolist() != labels.declared:
            return None
        return float(labels.seen.index(label))

    def _check_targets(self, y: Any, n_rows: int, weights: Array | None, **extras: Any) -> Targets:
        y, labels = check_column("y", y, n_rows), self._labels
        if extras.get("classes") is not None:
            labels = labels.declare(extras["classes"])
        labels = labels.extended(y, None if weights is None else weights > 0)
        if labels is not self._labels:
            self._check_classes(labels)
            if not n_rows:
                self._adopt(labels)

        def targets(part: slice) -> Array:
            if labels is not self._labels:
                self._adopt(labels)
            return labels.encode(y[part])

        return targets

    def _check_classes(self, labels: Labels) -> None:
        classes = labels.declared or labels.seen
        if len(classes) > 2:
            raise ValueError(
                f"Only binary classification is supported. There is a third class, {classes[2]!r}, "
                f"after {classes[0]!r} and {classes[1]!r}. Try OneVsRestClassifier."
            )
        if labels.declared is not None and len(classes) < 2:
            raise ValueError(f"classes must hold two labels, not {classes}.")
        if len(classes) == 2 and self.pos_label is not None and self.pos_label not in classes:
            raise ValueError(f"pos_label={self.pos_label!r} is not one of {sorted(classes)}.")

    def _check_learned(self) -> None:
        if len(self._labels.seen) < 2:
            raise ValueError(
                f"fit needs two classes, but got one class: {self._labels.seen[0]!r}. partial_fit "
                "accepts that, and waits for the other."
            )

    def _adopt(self, labels: Labels) -> None:
        self._labels = labels
        if labels.seen:
            positive = int(labels.seen[0] != self._positive_class)
            self._fitted_solver().set_negative(1 - positive)
            for tracker in self.trackers_:
                tracker._set_positive(positive)

    def _set_fitted_state(self, state: State) -> None:
        super()._set_fitted_state(state)
        self._adopt(self._labels)

    def _freeze(self) -> None:
        super()._freeze()
        self._calibrator.freeze(self._fitted_solver())

    @property
    @reads
    def coef_(self) -> Array:
        """The weights. A linear model's are in the units of its columns."""
        return self._fitted_solver().served()[None, :] * self._sign + 0.0

    @property
    @reads
    def intercept_(self) -> Array:
        """What makes the score 0 where the two classes are equally likely."""
        return np.array([self._calibrated().intercept * self._sign + 0.0])

    @reads
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The AUC, or with ``max_fpr`` scikit-learn's standardised partial AUC."""
        scores = self.decision_function(X)
        y = check_column("y", y, len(scores))
        known = self._labels.extended(y)
        self._check_classes(known)
        classes = known.classes
        positive = classes[-1] if self.pos_label is None else self.pos_label
        scores = scores if positive == classes[-1] else -scores
        options = {"sample_weight": sample_weight, "max_fpr": self.max_fpr}
        return float(roc_auc_score(y == positive, scores, **options))
