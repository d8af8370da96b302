"""What holds for the metric, the similarity and the kernel alike, in their less usual settings."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import olp
from olp import KernelLearner, MetricLearner, SimilarityLearner
from olp.buffers import RS
from olp.trackers import AllPairsRegret, BufferRegret, LiveAUC
from tests.models.same_class import blobs

every_kind = pytest.mark.parametrize("kind", [MetricLearner, SimilarityLearner, KernelLearner])


def output(model, X):
    if isinstance(model, KernelLearner):
        return model.kernel(X)
    return (
        model.transform(X) if isinstance(model, MetricLearner) else model.pairwise_similarities(X)
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "params"),
    [
        (MetricLearner, {"n_components": 2, "buffer": "rsx2", "alpha": 0.01}),
        (MetricLearner, {"norm": "l21", "radius": 2, "buffer": RS()}),
        (MetricLearner, {"n_landmarks": 12, "half_life": 60}),
        (MetricLearner, {"n_landmarks": 12, "loss": "hinge", "buffer": "all"}),
        (MetricLearner, {"n_landmarks": 12, "solver": "olp", "n_components": 3}),
        (SimilarityLearner, {"psd": True, "loss": "logistic", "buffer": "fifo"}),
        (KernelLearner, {"half_life": 60, "loss": "logistic"}),
    ],
    ids=str,
)
def test_cuts_and_saving_do_not_show(kind, params, tmp_path):
    X, y = blobs(300, n_noise=3)
    weight = np.random.default_rng(0).uniform(0, 2, 300)
    params = {**params, "buffer_size": 50, "random_state": 0}
    whole, cut = kind(**params).fit(X, y, weight), kind(**params)
    for part in np.split(np.arange(300), [1, 8, 9, 30, 31, 170, 299]):
        cut.partial_fit(X[part], y[part], sample_weight=weight[part]).save(tmp_path / "model.olp")
        assert np.isfinite(output(cut, X[:5])).all()
        cut = olp.load(tmp_path / "model.olp")
    assert_array_equal(output(cut, X), output(whole, X))
    whole.save(tmp_path / "model.olp", buffers=False)
    assert_array_equal(output(olp.load(tmp_path / "model.olp"), X), output(whole, X))


def spoil(name, X):
    X, rng = X.copy(), np.random.default_rng(0)
    if name == "offset":
        X += 1e9
    elif name == "scales":
        X *= np.geomspace(1e-12, 1e12, X.shape[1])
    elif name == "missing":
        X[:, 2:][rng.random(X[:, 2:].shape) < 0.3] = np.nan
        X[:1000, 0] = np.nan
    elif name == "late column":
        X[:1000, 1] = 0.5
    elif name == "timestamp":
        X[:, -1] = 1.7e9 + np.arange(len(X))
    else:
        X[int(name.split()[-1])] = 1e20
    return X


@pytest.mark.slow
@every_kind
@pytest.mark.parametrize(
    "name",
    ["offset", "scales", "missing", "late column", "timestamp", "wild row 0", "wild row 700"],
)
def test_awkward_columns_cost_little(kind, name):
    X, y = blobs(10_400, n_noise=4)
    clean, spoiled = (
        kind(random_state=0).fit(rows[:-400], y[:-400]).score(rows[-400:], y[-400:])
        for rows in (X, spoil(name, X))
    )
    assert spoiled > clean - 0.04


@every_kind
def test_sparse_rows_and_the_size_of_the_weights_change_nothing(kind):
    X, y = blobs(200)
    X[np.abs(X) < 0.5] = 0
    expected = output(kind(random_state=0).fit(X, y), X)
    model = kind(random_state=0).fit(sp.csc_matrix(X), y)
    assert_array_equal(output(model, sp.csr_matrix(X)), expected)
    for size in (2.0**-300, 2.0**300):
        assert_allclose(output(kind(random_state=0).fit(X, y, np.full(200, size)), X), expected)


def lead_of_first_columns(model):
    """From −1 to 1: how much more the model heeds the first two columns than the last two."""
    if isinstance(model, KernelLearner):
        heed = np.array(model.kernels_[4]["gamma"])
    elif isinstance(model, MetricLearner):
        heed = model.get_mahalanobis_matrix().diagonal() * model.scale_**2
    else:
        heed = np.abs(model.matrix_.diagonal())
    return (heed[:2].sum() - heed[-2:].sum()) / (heed[:2].sum() + heed[-2:].sum())


@every_kind
def test_weights_choose_between_two_labellings(kind):
    X, y = blobs(2000, n_noise=4)
    is_first = np.arange(2000) % 2 == 0
    X[~is_first] = X[~is_first, ::-1]
    first, second = (
        lead_of_first_columns(kind(random_state=0).fit(X, y, np.where(is_heavy, 100, 1)))
        for is_heavy in (is_first, ~is_first)
    )
    assert second < -0.05 < 0.05 < first


@pytest.mark.slow
@every_kind
def test_half_life_follows_a_change(kind):
    X, y = blobs(10_000, n_noise=4)
    X[:8000] = X[:8000, ::-1]
    fading, steady = (kind(half_life=life, random_state=0).fit(X, y) for life in (200, None))
    assert lead_of_first_columns(fading) > 0.05
    assert lead_of_first_columns(steady) < -0.05


@every_kind
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("solver", ["adaptive", "olp"])
def test_the_smallest_inputs_give_finite_models(kind, solver):
    X, y = blobs(40)
    for rows, size in ((X[:, :1], 4096), (X, 1), (np.ones((40, 3)), 4096), (X[:2] * [[0], [1]], 9)):
        labels = y if len(rows) == 40 else [0, 1]
        model = kind(solver=solver, buffer_size=size).fit(rows, labels)
        assert np.isfinite(output(model, rows)).all()
        assert np.isfinite(model.score(rows, labels))


@pytest.mark.slow
@every_kind
def test_state_does_not_grow_with_the_stream(kind):
    model, sizes = kind(buffer_size=300, random_state=0), []
    for seed in range(3):
        sizes.append(len(pickle.dumps(model.partial_fit(*blobs(8000, 2, seed)))))
    assert max(sizes) < sizes[0] + 512 * 8 * 7  # an unfinished block


@every_kind
def test_labels_of_any_type_and_declared_classes(kind):
    X, y = blobs(100)
    names = np.array(["d", "c", "b", "a"])
    model = kind(random_state=0).partial_fit(X, names[y], classes=names)
    assert model.classes_.tolist() == ["a", "b", "c", "d"]
    with pytest.raises(ValueError, match="'e' in row 1"):
        model.partial_fit(X[:2], ["a", "e"])
    assert_array_equal(output(model, X), output(kind(random_state=0).fit(X, y), X))
    with pytest.raises(ValueError, match="continuous"):
        kind().fit(X, X[:, 0])
    with pytest.raises(ValueError, match="one class"):
        kind().fit(X, np.zeros(100))


@pytest.mark.slow
@every_kind
@pytest.mark.parametrize("solver", ["olp", "adaptive"])
def test_regret_is_tracked_without_changing_the_run(kind, solver):
    X, y = blobs(300, n_noise=1)
    params = {
        "solver": solver,
        "loss": "logistic",
        "radius": 2,
        "buffer_size": 20,
        "random_state": 0,
    }
    trackers = [BufferRegret(exact=True), AllPairsRegret(exact=True)]
    model = kind(**params, trackers=trackers).fit(X / 3, y)
    assert_array_equal(output(model, X), output(kind(**params).fit(X / 3, y), X))
    for report in (tracker.report() for tracker in model.trackers_):
        assert 0 < report.learner_loss < 1.5
        assert -0.05 < report.low <= report.high < min(report.low + 0.002, 0.15)
        assert report.bound is None if solver == "adaptive" else report.high < report.bound


@pytest.mark.slow
@every_kind
def test_sampled_regret_of_the_adaptive_solver_survives_cuts_and_agrees_with_exact(kind):
    X, y = blobs(500, n_noise=1)
    X[::7, 2] = np.nan
    trackers = [BufferRegret(), BufferRegret(exact=True)]
    params = {"loss": "logistic", "radius": 2, "trackers": trackers, "random_state": 0}
    whole, cut = kind(**params).fit(X, y), kind(**params)
    for part in np.split(np.arange(500), [1, 90, 91, 333]):
        cut = pickle.loads(pickle.dumps(cut.partial_fit(X[part], y[part])))
    sampled, exact = (tracker.report() for tracker in whole.trackers_)
    assert [tracker.report() for tracker in cut.trackers_] == [sampled, exact]
    assert sampled.low < exact.regret < sampled.high


@pytest.mark.parametrize("kind", [MetricLearner, SimilarityLearner])
def test_trackers_that_do_not_apply_are_refused(kind):
    with pytest.raises(ValueError, match=r"neither convex.*loss=\"hinge\""):
        kind(trackers=[BufferRegret()]).fit(*blobs(20))
    with pytest.raises(ValueError, match="LiveAUC"):
        kind(loss="hinge", trackers=[LiveAUC()]).fit(*blobs(20))
