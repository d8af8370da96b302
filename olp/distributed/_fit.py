"""``fit`` on a Dask collection."""

from typing import Any

from dask.base import is_dask_collection
from dask.delayed import delayed
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter
from threadpoolctl import threadpool_limits

from olp._base.checks import check_count
from olp._estimators.base import PairwiseEstimator
from olp._estimators.first_call import starts_a_table
from olp._estimators.merging import Estimator
from olp._tables.batches import name_values
from olp.distributed._one_learner import learn_in_order
from olp.distributed._partitions import PartitionRows, first_rows, keep, partitions_of
from olp.distributed._rounds import are_enough, can_average, train


def fit(
    estimator: Estimator, X: Any, y: Any, sample_weight: Any = None, *, qid: Any = None
) -> Estimator:
    """Fit a copy of an estimator, on many partitions.

    It runs on the current ``dask.distributed.Client``, or with none on Dask's threads. Given
    250,000 rows or more, linear and matrix models learn on all the workers, and are averaged in
    rounds. Any other model learns in this process, in the order of a plain ``fit``, while the
    workers read ahead. So does one with trackers, a ``half_life``, landmarks, or a FIFO or
    unbounded buffer.

    A partition may hold a single class. The result does not depend on the workers.

    Parameters
    ----------
    estimator : one of olp's learners
        It is left as it is.
    X : Dask array or data frame of shape (n_rows, n_features)
        A frame may be raw, and its first partition then settles the columns' kinds. An array's
        blocks may be sparse. Rows in memory are taken too, for use with threads.
    y : Dask array or series, in the same partitions as X
    sample_weight : the same, optional
    qid : the same, optional
        For a ranker. Keep each query's rows in one partition.

    Returns
    -------
    estimator
        An ordinary fitted estimator, which can predict, be saved and go on learning.
    """
    if not isinstance(estimator, PairwiseEstimator):
        raise TypeError(f"A {type(estimator).__name__} is not one of olp's learners.")
    n_passes = check_count("n_passes", estimator.n_passes)
    has_trackers = bool(getattr(estimator, "trackers", None))
    if n_passes > 1 and has_trackers:
        raise ValueError("Trackers need each row to be new, so n_passes must be 1 with them.")
    if qid is not None and not has_fit_parameter(estimator, "qid"):
        raise ValueError(f"qid is for a ranker; {type(estimator).__name__} has no queries.")
    extras = {"sample_weight": sample_weight, "qid": qid}
    columns = {"y": y} | {name: values for name, values in extras.items() if values is not None}
    if y is None:
        raise ValueError("y is None, but every learner needs labels.")
    head, partitions = partitions_of(X, columns)
    model: Estimator = clone(estimator)
    is_table = "columns" in model.get_params(deep=False) and hasattr(head, "columns")
    is_table = is_table or starts_a_table(head, model.get_params(deep=False))
    head = first_rows(partitions) if is_table else head  # even numbers may prove to be dates or ids
    model._serve(model._start_with(head, least=int(is_table))[0])
    lengths = (partition.length.compute() for partition in partitions)
    if can_average(model) and not has_trackers and are_enough(lengths):
        if (layout := model._fitted.columns) and layout.slots:
            name_values(layout, head)
        if qid is not None:
            partitions = list(map(delayed(PartitionRows.by_query), partitions))
        # The threads are the parallelism. As on Dask's workers, BLAS then sums in one order.
        with threadpool_limits(1):
            for _ in range(n_passes):
                model, _ = train(model, partitions, keep=keep)
    elif is_dask_collection(X):
        learn_in_order(model, partitions, n_passes)
    else:
        model.fit(X, **columns)  # there is nothing to read
    if not model.n_samples_seen_:
        raise ValueError("There is nothing to fit: X has no rows, or every weight is zero.")
    model._check_learned(model._fitted)
    return model
