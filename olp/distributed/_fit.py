"""``fit`` on a Dask collection."""

from typing import Any

from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter
from threadpoolctl import threadpool_limits

from olp._core.checks import check_count
from olp._estimators.merging import Model
from olp.distributed._partitions import first_rows, keep, partitions_of
from olp.distributed._rounds import check_estimator, train


def fit(estimator: Model, X: Any, y: Any, sample_weight: Any = None, *, qid: Any = None) -> Model:
    """Fit a copy of an estimator, on many partitions at once.

    It runs on the current ``dask.distributed.Client``, or with none on Dask's threads. Workers
    share one merged buffer, so a partition may hold a single class. The result depends on
    ``random_state`` and the partitions, not on the workers.

    Parameters
    ----------
    estimator : one of olp's learners
        It is left as it is. It may not have trackers, a ``half_life``, trees, landmarks, or a FIFO
        or unbounded buffer.
    X : Dask array or data frame of shape (n_rows, n_features)
        A frame may be raw, and its first partition then settles the columns' kinds. An array's
        blocks may be sparse. Rows in memory are taken too, for use with threads.
    y : Dask array or series, in the same partitions as X
    sample_weight : the same, optional
    qid : the same, optional
        For a ranker. Rows of a query are paired only within a partition.

    Returns
    -------
    estimator
        An ordinary fitted estimator, which can predict, be saved and go on learning.
    """
    check_estimator(estimator)
    n_passes = check_count("n_passes", estimator.n_passes)
    if qid is not None and not has_fit_parameter(estimator, "qid"):
        raise ValueError(f"qid is for a ranker; {type(estimator).__name__} has no queries.")
    extras = {"sample_weight": sample_weight, "qid": qid}
    columns = {"y": y} | {name: values for name, values in extras.items() if values is not None}
    if y is None:
        raise ValueError("y is None, but every learner needs labels.")
    head, partitions = partitions_of(X, columns)
    model: Model = clone(estimator)
    if model._starts_a_table(head):
        head = first_rows(partitions)
        model._check_training_rows(head, least=1)
        assert model._columns is not None
        model._columns.close(head)
    else:
        model._check_training_rows(head, least=0)
    # The threads are the parallelism. As on Dask's workers, BLAS then sums in one order.
    with threadpool_limits(1):
        for _ in range(n_passes):
            model, _ = train(model, partitions, keep=keep)
    if not model.n_samples_seen_:
        raise ValueError("There is nothing to fit: X has no rows, or every weight is zero.")
    model._check_learned()
    return model
