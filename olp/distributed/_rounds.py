"""Linear and matrix models in rounds: branches of a shared model learn, and are then averaged.

Every task is a pure function of its arguments, and each round's graph holds the shared model as
plain data. So Dask can run a lost task again, from that round alone, and no row counts twice.
"""

import itertools
import pickle
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import cloudpickle
import numpy as np
from dask.base import annotate, persist
from dask.delayed import delayed
from dask.sizeof import sizeof
from distributed import futures_of

from olp._estimators import merging
from olp._estimators.base import PairwiseEstimator
from olp._estimators.merging import Estimator, Update
from olp._models.combining import combiner_of
from olp._models.merging import check_mergeable
from olp.buffers._policy import Unbounded
from olp.distributed._partitions import Place, Schedule

# Rounds save no time on fewer rows, and would lose their order, which a drifting stream needs.
LEAST_ROWS = 250_000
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


def can_average(estimator: PairwiseEstimator) -> bool:
    """Whether rounds give a started model the accuracy of one stream. They keep no trackers."""
    model = estimator._fitted.model
    try:
        check_mergeable(model)
    except ValueError:
        return False
    # An unbounded buffer would send every row to every worker.
    return combiner_of(model).can_branch and not isinstance(model.setup.policy, Unbounded)


def are_enough(lengths: Iterable[int]) -> bool:
    """Whether parts of these lengths have the rows for rounds. It stops once they have."""
    return any(total >= LEAST_ROWS for total in itertools.accumulate(lengths))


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
    if model._fitted.columns is not None:
        model._fitted.columns.close()
    seed, n_before, n_rounds = _seed(inner.setup.seed, inner.n_seen), inner.n_seen, 0
    schedule = Schedule(
        len(partitions), _seed(seed, _ORDER), combiner_of(inner).max_rows_unsynced, keep is not None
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
