"""The effects model in rounds, on a stream long enough for cells to reach their full precision."""

import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import olp
from olp._estimators import merging
from olp._models.effects.cells import MAX_PRECISION, WEIGHTED_MEAN
from olp._models.effects.stream import USUAL
from olp.distributed import _partitions as _schedule
from olp.distributed import fit
from tests.models.test_effects import events


def new():
    return olp.AUCClassifier(random_state=0)


@pytest.fixture(scope="module")
def rows():
    return events(320_000, base=0.0)[:2]


@pytest.mark.slow
def test_full_cells_take_the_mean_of_their_branches(rows):
    X, y = rows
    base = olp.merge([new().fit(X[:280_000], y[:280_000])], random_state=0)
    cells = base._fitted.model.posterior.cells.used()
    full = cells.places[cells.precisions >= MAX_PRECISION] + WEIGHTED_MEAN
    assert len(full)
    branches = [merging.Branch(base, seed, 4) for seed in range(4)]
    for branch, start in zip(branches, range(280_000, 320_000, 10_000), strict=True):
        branch.model.partial_fit(X[start : start + 10_000], y[start : start + 10_000])
    apart = [
        branch.model._fitted.model.posterior.cells.buckets.numbers[full] for branch in branches
    ]
    pooled = merging.pool([branch.update() for branch in branches], base, 0)
    merged = merging.apply_update(base, pooled, 0)._fitted.model.posterior.cells.buckets.numbers[
        full
    ]
    assert_allclose(merged, np.mean(apart, axis=0), atol=0.01)


def test_a_merged_model_keeps_the_latest_clock(rows):
    X, y = rows
    early, late = new().fit(X[:3000], y[:3000]), new().fit(X[3000:4000], y[3000:4000])
    merged = olp.merge([early, late])
    ours, its = merged._fitted.model.posterior, late._fitted.model.posterior
    assert_array_equal(ours.clock, its.clock)
    assert_array_equal(
        ours.totals[USUAL:] * merged._fitted.sign, its.totals[USUAL:] * late._fitted.sign
    )


@pytest.mark.slow
def test_partitions_by_time_come_near_one_pass(rows, monkeypatch):
    monkeypatch.setattr(_schedule, "ROWS_PER_BRANCH", 128)
    X, y = rows
    frame, test = dd.from_pandas(X.assign(y=y)[:100_000], 8), (X[100_000:], y[100_000:])
    model = fit(new(), frame.drop(columns="y"), frame["y"])
    assert model.n_samples_seen_ == 100_000
    assert model.score(*test) > new().fit(X[:100_000], y[:100_000]).score(*test) - 0.003
