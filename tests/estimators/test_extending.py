"""A user's subclass, policy, step sizes and base kernel, and reading a model's buffer."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import laplacian_kernel

import olp
from olp.buffers import BufferPolicy
from olp.trackers import AllPairsRegret, BufferRegret, LiveAUC
from tests.estimators.common import ESTIMATORS, assert_same_state, outputs, stream

X, Y = stream()


class Named(olp.AUCClassifier):
    def __init__(self, name="fraud", hook=print, trackers=None):
        super().__init__(buffer_size=32, trackers=trackers, random_state=0)
        self.name, self.hook = name, hook


class Tagged(LiveAUC):
    def __init__(self, tag="day"):
        super().__init__(window=10)
        self.tag = tag


def test_subclasses_with_parameters_of_their_own(tmp_path):
    model = Named("clicks", trackers=[Tagged()]).fit(X, Y)
    model.save(tmp_path / "model.olp")
    loaded = olp.load(tmp_path / "model.olp")
    assert (type(loaded), loaded.name, loaded.buffer_size) == (olp.AUCClassifier, "clicks", 32)
    pickled = pickle.loads(pickle.dumps(model))
    assert olp.merge([model, pickled]).name == "clicks"
    for other in (model, loaded, pickled):
        other.partial_fit(X, Y)
    assert_same_state(loaded, model)
    assert_same_state(pickled, model)


class Recent(BufferPolicy):
    def __init__(self, chance):
        self.options = {"chance": np.array([chance]), "coins": np.random.default_rng(0)}

    def choose(self, t, capacity, rng):
        return [rng.integers(capacity)] if rng.random() < self.options["chance"][0] else []


def test_a_policy_whose_parameters_change_is_refused():
    model = olp.AUCClassifier(buffer=Recent(0.1), buffer_size=8).fit(X, Y)
    model.set_params(buffer=Recent(0.1)).partial_fit(X, Y)
    with pytest.raises(ValueError, match=r"buffer was .* other parameters"):
        model.set_params(buffer=Recent(0.5)).partial_fit(X, Y)
    model.set_params(buffer=Recent(0.1)).fit(X, Y).buffer.options["chance"][0] = 0.5
    with pytest.raises(ValueError, match="buffer was"):
        model.partial_fit(X[:1], Y[:1])


def test_a_step_schedule(tmp_path):
    def fitted(eta0, **params):
        return olp.AUCClassifier(solver="olp", eta0=eta0, random_state=0, **params).fit(X, Y)

    def schedule(t):
        return 0.3 / np.sqrt(t)

    model = fitted(schedule, trackers=[BufferRegret()])
    assert_array_equal(model.coef_, fitted(0.3).coef_)
    assert model.trackers_[0].report().bound is None
    # One step, of size 5, on the one pair: from zero, the logistic loss falls at ½.
    one = olp.PairwiseRanker(solver="olp", eta0=lambda t: 3 + t, average=False)
    assert one.fit([[0.0], [1.0]], [0, 1]).coef_ == 2.5
    model.save(tmp_path / "model.olp")
    with pytest.raises(ValueError, match="eta0="):
        olp.load(tmp_path / "model.olp")
    assert_same_state(olp.load(tmp_path / "model.olp", eta0=schedule), model)


def test_a_faulty_schedule_changes_nothing():
    model = olp.AUCClassifier(solver="olp", eta0=lambda t: 400 - t).fit(X, Y)
    before = model._fitted.get_state()
    with pytest.raises(ValueError, match=r"eta0\(401\) must be"):
        model.partial_fit(X, Y)
    np.testing.assert_equal(model._fitted.get_state(), before)
    with pytest.raises(ValueError, match='solver="olp"'):
        model.set_params(solver="adaptive").fit(X, Y)


def laplacian(a, b):
    return np.exp(-np.abs(a - b).sum())


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["adaptive", "olp"])
def test_a_base_kernel_of_the_users(solver, tmp_path):
    def fitted(kernel):
        params = {"solver": solver, "buffer_size": 16, "random_state": 0}
        return olp.KernelLearner(kernels=["linear", kernel], **params).fit(X, Y)

    copy = fitted(lambda a, b: np.exp(-((a - b) ** 2).sum() / 4))
    assert_allclose(copy.weights_, fitted("rbf").weights_, atol=1e-9)
    model = fitted({"kernel": laplacian, "columns": [2, 0]})
    Z = ((X - model.mean_) / model.scale_)[:9, [2, 0]]
    assert_allclose(model.kernel(X[:9], weights=[0, 1]), laplacian_kernel(Z, gamma=1))
    model.save(tmp_path / "model.olp")
    with pytest.raises(ValueError, match="kernels="):
        olp.load(tmp_path / "model.olp")
    loaded = olp.load(tmp_path / "model.olp", kernels=model.kernels)
    assert_array_equal(outputs(loaded, X), outputs(model, X))


@pytest.mark.parametrize("name", ESTIMATORS)
def test_the_buffer_holds_the_rows_that_it_says(name):
    y = Y if "entropy" in name or "ranker" in name else np.array(["b", "a"])[Y]
    weights = 1.0 + np.arange(len(Y))
    model = ESTIMATORS[name](buffer_size=16, random_state=0).fit(X, y, sample_weight=weights)
    held = model.buffer_
    assert len(held.positions) == 16
    for kept, given in [(held.rows, X), (held.labels, y), (held.weights, weights)]:
        assert_array_equal(kept, given[held.positions])
    held.rows[:] = 99
    assert model.buffer_.rows.max() < 99


def test_the_buffer_of_sparse_queries():
    qid = np.arange(len(Y)) // 7
    held = olp.PairwiseRanker(buffer_size=30).fit(sp.csr_matrix(X), Y, qid=qid).buffer_
    assert 20 < len(held.qid) <= 30
    assert_array_equal(held.qid, qid[held.positions])
    assert_array_equal(held.rows.toarray(), X[held.positions])


@pytest.mark.parametrize("solver", ["oam-seq", "oam-gra"])
def test_regret_of_oam_against_its_iterates(solver):
    params = {"solver": solver, "eta0": 0.01, "buffer_size": 8, "average": False, "random_state": 0}
    stepped, losses, n_rows = olp.AUCClassifier(**params).partial_fit(X[:1], Y[:1]), [], 60
    for t in range(1, n_rows):
        w = stepped.coef_[0] if len(stepped.classes_) == 2 else np.zeros(4)
        signs = Y[t] - Y[:t]
        losses.append(np.mean(np.abs(signs) * np.maximum(1 - signs * ((X[t] - X[:t]) @ w), 0)))
        stepped.partial_fit(X[t : t + 1], Y[t : t + 1])
    trackers = [AllPairsRegret(exact=True), BufferRegret(exact=True)]
    model = olp.AUCClassifier(trackers=trackers, radius=1e-9, **params).fit(X[:n_rows], Y[:n_rows])
    assert_array_equal(model.coef_, stepped.coef_)
    report = model.trackers_[0].report()
    at_zero = np.mean([np.mean(Y[t] != Y[:t]) for t in range(1, n_rows)])
    assert report.regret == pytest.approx(np.mean(losses) - at_zero, abs=1e-6)
    assert report.bound is None and np.isfinite(model.trackers_[1].report().regret)


def test_a_model_of_a_table_under_pandas_output():
    frame = pd.DataFrame({"size": X[:, 0], "kind": X[:, 1].astype(int).astype(str) + "x"})
    model = olp.AUCClassifier(random_state=0)
    expected = model.fit(frame, Y).decision_function(frame)
    with sklearn.config_context(transform_output="pandas"):
        assert_array_equal(model.fit(frame, Y).decision_function(frame), expected)


def test_another_function_is_told_from_the_one_that_was_saved(tmp_path):
    (X, y), path = stream(60), tmp_path / "model.olp"
    olp.AUCClassifier(solver="olp", eta0=lambda t: 1 / t).fit(X, y).save(path)
    assert olp.load(path, eta0=lambda n: n**-1.0).n_samples_seen_ == 60
    with pytest.raises(ValueError, match="this is another"):
        olp.load(path, eta0=lambda t: 2 / t)
    olp.KernelLearner(kernels=["rbf", lambda a, b: (a * b).sum()]).fit(X, y).save(path)
    with pytest.raises(ValueError, match="this is another"):
        olp.load(path, kernels=["rbf", lambda a, b: np.minimum(a, b).sum()])


def test_saving_does_not_advance_a_schedule(tmp_path):
    class Falling:
        size = 1.0

        def __call__(self, t):
            self.size *= 0.99
            return self.size

    model = olp.AUCClassifier(solver="olp", eta0=Falling()).fit(*stream(60))
    model.save(tmp_path / "model.olp")
    assert model.eta0.size == pytest.approx(0.99**59)
    assert olp.load(tmp_path / "model.olp", eta0=model.eta0).n_samples_seen_ == 60
