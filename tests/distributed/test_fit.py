"""Linear and matrix models in rounds, on threads. And a cluster whose workers are killed."""

import os
import pickle
import signal
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from distributed import Client
from scipy.stats import chisquare
from sklearn.base import clone

import olp
from olp._estimators import merging
from olp.buffers import RS, BufferPolicy
from olp.buffers import _merging as _recording
from olp.distributed import _partitions as _schedule
from olp.distributed import fit
from olp.trackers import LiveAUC
from tests.distributed.cluster import loopback_cluster
from tests.distributed.test_merge import RARELY, table


def cut(values, parts):
    """A Dask array with these rows in each partition."""
    blocks = [da.from_array(values[part], chunks=-1, asarray=False, name=False) for part in parts]
    return da.concatenate(blocks)


def evenly(n_rows, n_parts):
    return np.array_split(np.arange(n_rows), n_parts)


def by_class(y, n_each=1):
    classes = (np.flatnonzero(y == label) for label in np.unique(y))
    return [part for rows in classes for part in np.array_split(rows, n_each)]


def auc(**params):
    return olp.AUCClassifier(**{"random_state": 0, "buffer_size": 1024, **params})


@pytest.fixture(autouse=True)
def wide_rounds(monkeypatch):
    """Small data would otherwise pass through one branch at a time."""
    monkeypatch.setattr(_schedule, "ROWS_PER_BRANCH", 128)
    monkeypatch.setattr("olp.distributed._rounds.LEAST_ROWS", 0)


class EveryRowAlike(BufferPolicy):
    """RS, as a user would write it."""

    plan, merge = RS.plan, RS.merge


@pytest.fixture(scope="module")
def rows():
    X, _, signal = table(20_000)
    return X[:12_000], signal[:12_000] > 1, (X[12_000:], signal[12_000:] > 1)


@pytest.mark.slow
@pytest.mark.parametrize("n_parts", [1, 2, 8, 40])
def test_shuffled_partitions_learn_what_one_stream_does(rows, n_parts):
    X, y, test = rows
    parts, estimator = evenly(len(y), n_parts), auc()
    model = fit(estimator, cut(X, parts), cut(y, parts))
    assert model.n_samples_seen_ == len(y)
    assert model.score(*test) > auc().fit(X, y).score(*test) - 0.001
    assert model.predict_proba(test[0])[:, 1].mean() == pytest.approx(y.mean(), abs=0.02)
    assert not hasattr(estimator, "n_features_in_")
    assert model.get_params() == estimator.get_params()
    assert model.partial_fit(*test).n_samples_seen_ == 20_000


@pytest.mark.slow
@pytest.mark.parametrize("n_each", [1, 16])
def test_one_class_a_partition_learns_where_separate_models_cannot(rows, n_each):
    X, y, test = rows
    parts = by_class(y, n_each)
    assert olp.merge([auc().partial_fit(X[part], y[part]) for part in parts]).score(*test) == 0.5
    model = fit(auc(), cut(X, parts), cut(y, parts))
    assert model.score(*test) > auc().fit(X, y).score(*test) - 0.002


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["rsx", "rs", EveryRowAlike()], ids=str)
def test_every_row_counts_once_in_the_buffer_and_the_statistics(monkeypatch, policy):
    monkeypatch.setattr(_recording, "_MAX_WAITING_CELLS", 1000)
    X, _, signal = table(9000)
    X = np.sign(X - X.mean(axis=0))  # two values, so that none is clipped
    X += np.array([0.5, 2, 3, 1e6, 0])
    X[:, 4], y = np.arange(9000), signal > 1
    X[::7, 2] = np.nan
    weight = np.where(np.arange(9000) % 10, 1.0 + y, 0.0)
    parts = np.split(np.arange(9000), [0, 1, 1000, 1500, 6000])
    model = fit(auc(buffer=policy), *(cut(values, parts) for values in (X, y, weight)))
    solver, (X, y, weight) = model._fitted.model, (values[weight > 0] for values in (X, y, weight))
    assert model.n_samples_seen_ == len(y)
    for code, label in enumerate(model._fitted.labels.seen):
        assert solver.totals[:, code].tolist() == [np.sum(y == label), weight[y == label].sum()]
        assert solver.reservoir.samplers[code].n_seen == np.sum(y == label)
    scales = solver.linear.scales
    np.testing.assert_allclose(scales.mean[:4], np.nanmean(X, axis=0)[:4], rtol=1e-9)
    np.testing.assert_allclose(1 / scales.inverse_scale[:4], np.nanstd(X, axis=0)[:4], rtol=1e-6)

    held = solver.reservoir.contents()
    original = X[:, 4].searchsorted(held.X[:, 4])
    np.testing.assert_array_equal(held.X, X[original])
    assert np.array(model._fitted.labels.seen)[held.y.astype(int)].tolist() == y[original].tolist()
    assert chisquare(np.bincount(original * 10 // len(y))).pvalue > RARELY
    assert len(set(held.position)) == len(set(original))
    assert held.position.max() < len(y)
    assert (len(set(original)) < len(held)) == (policy == "rsx")


def test_a_slice_of_a_timestamp_does_not_shrink_the_shared_scale(rows):
    X, y, test = rows
    X, parts = X.copy(), evenly(len(y), 6)
    X[:, 3] = 1.7e9 + np.arange(len(y)) + 1e9 * (np.arange(len(y)) // 2000)
    model = fit(auc(), cut(X, parts), cut(y, parts))
    assert 1 / model._fitted.model.linear.scales.inverse_scale[3] == pytest.approx(
        X[:, 3].std(), rel=0.01
    )
    assert model.score(X, y) > auc().fit(*test).score(*test) - 0.005


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator",
    [
        olp.MetricLearner(),
        olp.MetricLearner(n_components=2),
        olp.SimilarityLearner(),
        olp.KernelLearner(),
        olp.PairwiseRanker(),
        olp.EntropyRegressor(),
        olp.PairwiseRanker(solver="olp", buffer="rs"),
    ],
    ids=repr,
)
def test_the_other_learners_with_one_label_a_partition(estimator):
    _, X, signal = table(4000)
    y = np.digitize(signal, [-1, 1])
    estimator = clone(estimator).set_params(random_state=0, buffer_size=512)
    parts, test = by_class(y[:3000], 2), (X[3000:], y[3000:])
    score = fit(estimator, cut(X, parts), cut(y, parts)).score(*test)
    assert score > clone(estimator).fit(X[:3000], y[:3000]).score(*test) - 0.02
    assert score > estimator.fit(X[:5], y[:5]).score(*test) + 0.02


def test_queries_are_paired_within_themselves_however_they_interleave():
    rng = np.random.default_rng(0)
    qid = np.concatenate([rng.permutation(np.arange(2000) // 2) + 1000 * k for k in range(3)])
    shift = 5 * rng.standard_normal(3000)[qid]
    X = rng.standard_normal((6000, 2))
    y = X[:, 0] - 2 * shift  # across queries, the first column points the other way
    X[:, 0] += shift
    parts = evenly(6000, 3)
    ranker = olp.PairwiseRanker(random_state=0, buffer_size=64)
    model = fit(ranker, cut(X, parts), cut(y, parts), qid=cut(qid.astype(str), parts))
    assert model.score(X, y, qid=qid) > 0.98
    with pytest.raises(ValueError, match="began with qid"):
        model.partial_fit(X, y)


@pytest.mark.slow
def test_the_layout_of_the_same_partitions_makes_no_difference(rows, tmp_path):
    X, y, test = rows
    parts, names = evenly(len(y), 2), list("abcde")
    expected = fit(auc(), cut(X, parts), cut(y, parts)).coef_
    frame = pd.DataFrame(X, columns=names).assign(label=np.where(y, "yes", "no"))
    dd.from_pandas(frame, npartitions=2).to_parquet(tmp_path)
    stored = dd.read_parquet(tmp_path)
    for pair in (
        (da.from_array(X, chunks=(6000, 2)), da.from_array(y, chunks=777)),
        (cut(X, parts), y),
        (X, y),
        (frame[names], frame["label"]),
        (stored[names], stored["label"]),
    ):
        model = fit(auc(), *pair)
        assert np.array_equal(model.coef_, expected)
    assert model.feature_names_in_.tolist() == names
    assert model.classes_.tolist() == ["no", "yes"]
    sparse = fit(auc(), cut(sp.csr_matrix(X), parts), y)
    assert sparse._fitted.model.setup.sparse
    assert sparse.score(*test) > 0.97


def test_the_seed_matters_and_passes_repeat_the_rows(rows):
    X, y, _ = rows
    assert not np.array_equal(fit(auc(), X, y).coef_, fit(auc(random_state=1), X, y).coef_)
    assert fit(auc(n_passes=2), X, y).n_samples_seen_ == 2 * len(y)


def test_what_a_branch_returns_does_not_grow_with_its_rows():
    X, _, signal = table(100_000)
    base = olp.merge([auc().fit(X[:5000], signal[:5000] > 0)])
    before, sizes = pickle.dumps(base), []
    for n_rows in (5000, 100_000):
        branch = merging.Branch(base, seed=1, n_branches=4)
        branch.model.partial_fit(X[:n_rows], signal[:n_rows] > 0)
        sizes.append(len(pickle.dumps(branch.update())))
    assert sizes[1] == pytest.approx(sizes[0], abs=64)
    assert pickle.dumps(base) == before


@pytest.mark.slow
def test_bad_input_is_refused_with_its_place(rows):
    X, y = rows[0][:400], rows[1][:400]
    parts = evenly(400, 2)
    dX, dy, spoiled = cut(X, parts), cut(y, parts), X.copy()
    spoiled[202, 1] = np.inf
    frame = dd.from_pandas(pd.DataFrame(X).assign(y=y).rename(columns=str), npartitions=2)
    columns = frame.drop(columns="y")
    cases = {
        "partition 1, counting from its row 0: X has an infinity in row 2": (
            (auc(), cut(spoiled, parts), dy)
        ),
        "third class": (auc(), dX, cut(np.arange(400) // 200 + y, parts)),
        "one class": (auc(), dX, da.ones(400)),
        "nothing to fit": (auc(), dX, dy, da.zeros(400)),
        "400 rows, but y has 399": (auc(), dX, dy[1:]),
        "2 partitions, but y has 1": (auc(), columns, frame["y"].repartition(npartitions=1)),
        "different indexes": (auc(), columns, frame["y"].map_partitions(lambda y: y[::-1])),
        "must be a Dask collection": (auc(), columns, y),
        "must be too": (auc(), X, dy),
        "2-D": (auc(), dy, dy),
        "y is None": (auc(), dX, None),
        "n_passes must be 1": (auc(trackers=[LiveAUC()], n_passes=2), dX, dy),
    }
    for reason, arguments in cases.items():
        with pytest.raises(ValueError, match=reason):
            fit(*arguments)
    with pytest.raises(ValueError, match="qid is for a ranker"):
        fit(auc(), dX, dy, qid=dy)


@pytest.mark.parametrize("holds_rows", [True, False])
def test_a_schedule_covers_every_row_and_bounds_what_waits_in_memory(holds_rows):
    lengths = np.random.default_rng(0).integers(0, 10**6, size=1000).tolist()
    schedule, widths = _schedule.Schedule(1000, 0, 2**16, holds_rows), []
    while quotas := schedule.next_round(sum(place.n_read for place in schedule.places)):
        for k, quota in quotas.items():
            assert not schedule.places[k].is_done
            step = quota or _schedule.opening_quota(lengths[k])
            n_read = min(schedule.places[k].n_read + step, lengths[k])
            schedule.record(k, _schedule.Place(n_read, lengths[k], n_read == lengths[k]))
        widths.append(sum(0 < place.n_read < place.length for place in schedule.places))
    assert [place.n_read for place in schedule.places] == lengths
    assert (max(widths) <= _schedule.MAX_HELD) == holds_rows


def read_or_die(part, folder):
    """Once, after the first round has left partitions on both workers, kill this one."""
    loads = Path(folder, "loads")
    with loads.open("a") as file:
        file.write(".")
    if loads.stat().st_size > 34:
        try:
            Path(folder, "died").touch(exist_ok=False)
        except FileExistsError:
            return part
        os.kill(os.getpid(), signal.SIGKILL)
    return part


@pytest.mark.slow
def test_a_cluster_gives_the_threads_model_even_if_a_worker_is_killed(rows, tmp_path):
    X, y, _ = rows
    parts = by_class(y, 20)
    dX, dy = cut(X, parts), cut(y, parts)
    with dask.config.set(scheduler="synchronous"):
        expected = fit(auc(), dX, dy)
    with dask.config.set(num_workers=3):
        models = [fit(auc(), dX, dy)]
    # Dask may call a dead worker until this time is up.
    impatient = dask.config.set({"distributed.comm.timeouts.connect": "3s"})
    with impatient, loopback_cluster(processes=True) as cluster, Client(cluster):
        models.append(
            fit(auc(), dX.persist().map_blocks(read_or_die, str(tmp_path), meta=X[:0]), dy)
        )
        (other := tmp_path / "one learner").mkdir()
        alone = fit(auc(buffer="fifo"), dX.map_blocks(read_or_die, str(other), meta=X[:0]), dy)
    assert (other / "died").exists()
    plain = auc(buffer="fifo").fit(*(values[np.concatenate(parts)] for values in (X, y)))
    np.testing.assert_allclose(alone.coef_, plain.coef_, rtol=1e-9)
    assert (tmp_path / "died").exists()
    assert (tmp_path / "loads").stat().st_size > 41  # the lost partitions were read again
    for model in models:
        assert model.n_samples_seen_ == len(y)
        np.testing.assert_equal(model._fitted.get_state(), expected._fitted.get_state())
