"""``fit`` on a Dask collection."""

import pickle
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import cloudpickle
import numpy as np
from dask.base import annotate, persist
from dask.delayed import delayed
from dask.sizeof import sizeof
from distributed import futures_of
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter
from threadpoolctl import threadpool_limits

from olp._base.checks import check_count
from olp._estimators import merging
from olp._estimators.base import PairwiseEstimator
from olp._estimators.first_call import starts_a_table
from olp._estimators.merging import Estimator, Update
from olp._models.combining import combiner_of
from olp._models.merging import check_mergeable
from olp._tables.batches import name_values
from olp.buffers._policy import Unbounded, as_policy
from olp.distributed._partitions import Place, Schedule, first_rows, keep, partitions_of


def fit(
    estimator: Estimator, X: Any, y: Any, sample_weight: Any = None, *, qid: Any = None
) -> Estimator:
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
    model: Estimator = clone(estimator)
    is_table = "columns" in model.get_params(deep=False) and hasattr(head, "columns")
    is_table = is_table or starts_a_table(head, model.get_params(deep=False))
    head = first_rows(partitions) if is_table else head  # even numbers may prove to be dates or ids
    model._serve(model._start_with(head, least=int(is_table))[0])
    if (layout := model._fitted.columns) and layout.slots:
        name_values(layout, head)
    # The threads are the parallelism. As on Dask's workers, BLAS then sums in one order.
    with threadpool_limits(1):
        for _ in range(n_passes):
            model, _ = train(model, partitions, keep=keep)
    if not model.n_samples_seen_:
        raise ValueError("There is nothing to fit: X has no rows, or every weight is zero.")
    model._check_learned(model._fitted)
    return model


# The rounds: branches of one shared model learn their rows, and what they add is pooled.
#
# Every task is a pure function of its arguments, and each round's graph holds the shared model as
# plain data. So Dask can run a lost task again, from that round alone, and no row counts twice.

_FAN_IN = 8
_BRANCH, _POOL, _APPLY, _ORDER = range(4)


class Partition(Protocol):
    def feed_to(self, model: PairwiseEstimator, place: Place, quota: int | None) -> Place:
        """Give the model about ``quota`` more rows, or for None the opening quota."""


class _Outcome:
    def __init__(self, update: Update, places: dict[int, Place]) -> None:
        self.update, self.places = update, places

    def __sizeof__(self) -> int:
        """For Dask's count of each worker's memory. The buffered rows are most of it."""
        return int(sizeof([sample.rows.X for sample in self.update.contribution.samples]))


def check_estimator(estimator: Any) -> None:
    if not isinstance(estimator, PairwiseEstimator):
        raise TypeError(f"A {type(estimator).__name__} is not one of olp's learners.")
    settings = estimator.get_params(deep=False)
    if isinstance(as_policy(settings["buffer"]), Unbounded):
        raise ValueError('buffer="all" would send every row to every worker. Use a bounded buffer.')
    if settings.get("trackers"):
        raise ValueError("Trackers follow one stream, and here there are many. Leave them out.")


def train(
    model: Estimator,
    partitions: Sequence[Any],
    *,
    keep: Callable[[Any, int | None], Any] | None = None,
    on_round: Callable[[list[Place]], None] = lambda places: None,
) -> tuple[Estimator, list[Place]]:
    """One pass of a started model over partitions, each a delayed ``Partition``.

    ``keep`` is for partitions that hold their rows. Given one and its first quota, it returns the
    partition if rows will be left, and that result then waits on its worker.
    """
    inner = model._fitted.model
    check_mergeable(inner)
    if model._fitted.columns is not None:
        model._fitted.columns.close()
    seed, n_before, n_rounds = _seed(inner.setup.seed, inner.n_seen), inner.n_seen, 0
    schedule = Schedule(
        len(partitions),
        _seed(seed, _ORDER),
        combiner_of(inner).max_rows_unsynced,
        keep is not None,
        combiner_of(inner).chooses_terms,
    )
    held: dict[int, Any] = {}
    # As bytes, which neither the scheduler nor this process need turn into a model between rounds.
    # A loss may be a lambda.
    data, n_seen = cloudpickle.dumps(model), n_before
    while quotas := schedule.next_round(n_seen - n_before):
        n_rounds += 1
        base = delayed(pickle.loads)(data)
        # An empty model is small enough to go with each task, and so draws no partition to it.
        shared = base if n_seen else data
        outcomes = []
        for number, quota in quotas.items():
            turn = _Turn(number, schedule.places[number], quota, len(quotas), (seed, n_rounds))
            with _beside(held.get(number)):
                outcomes.append(delayed(_learn)(shared, held.get(number, partitions[number]), turn))
        new = [number for number in quotas if keep is not None and number not in held]
        result, *kept = persist(
            _reduced(base, outcomes, (seed, n_rounds)),
            *(delayed(keep)(partitions[number], quotas[number]) for number in new),
        )
        held.update(zip(new, kept, strict=True))
        data, n_seen, places = result.compute()
        for number, place in places.items():
            schedule.record(number, place)
            if place.is_done:
                held.pop(number, None)
        on_round(schedule.places)
    model = pickle.loads(data)
    if model._fitted.columns is not None and model._fitted.columns.slots is None:
        model._fitted.columns.is_closed = False  # with no slots, no value was shut out of one
    return model, schedule.places


class _Turn:
    """One partition's orders for one round. Not a dataclass, which Dask would take apart."""

    def __init__(
        self, number: int, place: Place, quota: int | None, width: int, key: tuple[int, int]
    ) -> None:
        self.number, self.place, self.quota, self.width = number, place, quota, width
        self.seed = _seed(*key, _BRANCH, number)


def _beside(partition: Any) -> AbstractContextManager[None]:
    """Ask for the worker that holds a partition. Dask might rather move it to the model."""
    for future in futures_of(partition):
        if homes := future.client.who_has([future]).get(future.key):
            return annotate(workers=list(homes), allow_other_workers=True)
    return nullcontext()


def _seed(*key: int) -> int:
    return int(np.random.SeedSequence(key).generate_state(1, np.uint64)[0]) >> 1


def _reduced(base: Any, outcomes: list[Any], key: tuple[int, int]) -> Any:
    """A tree whose shape, and so whose result, follows from the number of outcomes alone."""
    while len(outcomes) > _FAN_IN:
        outcomes = [
            delayed(_pool)(base, _seed(*key, _POOL, len(outcomes), k), *outcomes[k : k + _FAN_IN])
            for k in range(0, len(outcomes), _FAN_IN)
        ]
    return delayed(_apply)(base, key, *outcomes)


def _learn(shared: PairwiseEstimator | bytes, partition: Partition, turn: _Turn) -> _Outcome:
    base = pickle.loads(shared) if isinstance(shared, bytes) else shared
    branch = merging.Branch(base, turn.seed, turn.width)
    place = partition.feed_to(branch.model, turn.place, turn.quota)
    return _Outcome(branch.update(), {turn.number: place})


def _pool(base: PairwiseEstimator, seed: int, *outcomes: _Outcome) -> _Outcome:
    places = {number: place for outcome in outcomes for number, place in outcome.places.items()}
    return _Outcome(merging.pool([outcome.update for outcome in outcomes], base, seed), places)


def _apply(
    base: PairwiseEstimator, key: tuple[int, int], *outcomes: _Outcome
) -> tuple[bytes, int, dict[int, Place]]:
    pooled = _pool(base, _seed(*key, _POOL), *outcomes)
    model = merging.apply_update(base, pooled.update, _seed(*key, _APPLY))
    return cloudpickle.dumps(model), model.n_samples_seen_, pooled.places
