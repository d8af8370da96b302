"""KernelLearner."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import scale
from sklearn.svm import SVC

import olp
from olp import KernelLearner
from tests.models.same_class import LOSSES, PUBLISHED, blobs, on_l1_ball, twin

KERNELS = [
    "linear",
    {"kernel": "poly", "gamma": 0.1, "coef0": 0.3},
    {"kernel": "rbf", "columns": [1, 0]},
    {"kernel": "rbf", "columns": [0, 2], "gamma": [4.0, 0.25]},
]


def base_kernels(A, B):
    """KERNELS, by scikit-learn."""
    return np.array(
        [
            A @ B.T / A.shape[1],
            polynomial_kernel(A, B, degree=3, gamma=0.1, coef0=0.3),
            rbf_kernel(A[:, :2], B[:, :2]),
            rbf_kernel(A[:, [0, 2]] * [2, 0.5], B[:, [0, 2]] * [2, 0.5], gamma=1),
        ]
    )


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("norm", ["l1", "l2"])
def test_published_solver_matches_its_twin(norm, loss):
    X, y = blobs(25, n_noise=1)
    values = base_kernels(X, X)

    def project(v):
        v = v.clip(0)
        return on_l1_ball(v, 0.2) if norm == "l1" else v / max(1, np.linalg.norm(v) / 0.2)

    iterates, _ = twin(np.arange(25), y, lambda i, j: values[:, i, j], project, loss=loss)
    assert np.linalg.norm(iterates, int(norm[1]), axis=1).max() == pytest.approx(0.2)
    model = KernelLearner(**PUBLISHED, kernels=KERNELS, norm=norm, radius=0.2, loss=loss).fit(X, y)
    assert_allclose(model.weights_, iterates[:-1].mean(axis=0), atol=1e-10)
    assert_allclose(model.kernel(X[:5], X), np.tensordot(model.weights_, values, 1)[:5], atol=1e-10)


def test_adaptive_weights_come_near_the_best_alignment():
    X, y = blobs(3000, n_noise=1)
    model, (X, y) = KernelLearner(kernels=KERNELS).fit(X, y), blobs(300, n_noise=1, seed=1)
    Z, pairs = (X - model.mean_) / model.scale_, np.triu_indices(300, 1)
    values, is_same = base_kernels(Z, Z)[:, *pairs], (y[:, None] == y)[pairs]
    assert_allclose(model.kernel(X)[pairs], model.weights_ @ values, atol=1e-10)
    assert model.score(X, y) == pytest.approx(np.corrcoef(model.weights_ @ values, is_same)[0, 1])
    best = nnls(values.T - values.mean(axis=1), is_same - is_same.mean())[0]
    assert model.score(X, y) > np.corrcoef(best @ values, is_same)[0, 1] - 0.005


@pytest.mark.parametrize("loss", LOSSES)
def test_groups_of_noise_get_almost_no_weight(loss):
    model = KernelLearner(kernels=["rbf"], groups=[[2, 3], [0, 1], range(4, 10)], loss=loss)
    assert model.fit(*blobs(1500)).weights_[1] > 0.9


@pytest.mark.slow
def test_svc_gains_from_the_default_family_when_most_columns_are_noise():
    (X, y), (X_test, y_test) = blobs(300, 120), blobs(600, 120, seed=1)
    model = KernelLearner().fit(X, y)
    learned = SVC(kernel=model.kernel).fit(X, y).score(X_test, y_test)
    even = np.full(len(model.weights_), 1 / len(model.weights_))
    average = SVC(kernel=lambda a, b: model.kernel(a, b, weights=even)).fit(X, y)
    assert learned > average.score(X_test, y_test) + 0.02
    assert learned > SVC().fit(scale(X), y).score(scale(X_test), y_test) + 0.05
    assert np.linalg.eigvalsh(model.kernel(X))[0] > -1e-9


def test_columns_that_matter_only_together_are_found():
    X, y = blobs(600, n_noise=0)
    y = (y == 1) | (y == 2)
    assert cross_val_score(SVC(kernel=KernelLearner().fit(X, y).kernel), X, y, cv=2).mean() > 0.88


@pytest.mark.parametrize("norm", ["l1", "l2"])
def test_weights_have_norm_one_even_before_any_pair(norm):
    X, y = blobs(200)
    for n_rows in (1, 200):
        weights = KernelLearner(norm=norm).partial_fit(X[:n_rows], y[:n_rows]).weights_
        assert weights.min() >= 0
        assert np.linalg.norm(weights, int(norm[1])) == pytest.approx(1)


def test_a_small_l1_ball_picks_kernels_and_a_small_l2_ball_spreads_the_weight():
    settings, data = {"radius": 0.02, "average": False}, blobs(1000)
    counts = [
        np.count_nonzero(KernelLearner(norm=norm, **settings).fit(*data).weights_)
        for norm in ("l1", "l2")
    ]
    assert counts[0] <= 2 < 8 <= counts[1]


def test_described_kernels_build_the_same_family():
    X, y = blobs(200)
    model = KernelLearner().fit(X, y)
    assert len(model.kernels_) == len(model.weights_) == 16
    again, weights = KernelLearner(kernels=model.kernels_).fit(X, y), np.arange(16.0)
    assert_array_equal(again.kernel(X, weights=weights), model.kernel(X, weights=weights))


def test_groups_may_name_columns_and_survive_saving(tmp_path):
    X, y = blobs(200, n_noise=1)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    model = KernelLearner(groups=[["b", "a"], ["c"]]).fit(frame, y)
    assert_array_equal(
        model.weights_, KernelLearner(groups=np.array([[1, 0], [2]], object)).fit(X, y).weights_
    )
    model.save(tmp_path / "kernel.olp")
    for loaded in (olp.load(tmp_path / "kernel.olp"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(loaded.kernel(frame), model.kernel(frame))
    assert SVC(kernel=model.kernel).fit(frame, y).score(frame, y) > 0.85


@pytest.mark.parametrize(
    "groups",
    [[range(2), (2, 3)], np.arange(4).reshape(2, 2), [np.arange(2), [np.int32(2)]]],
    ids=type,
)
def test_any_kind_of_group_is_saved(groups, tmp_path):
    X, y = blobs(60, n_noise=2)
    model = KernelLearner(groups=groups).fit(X, y)
    model.save(tmp_path / "kernel.olp")
    assert_array_equal(
        olp.load(tmp_path / "kernel.olp").partial_fit(X, y).weights_,
        model.partial_fit(X, y).weights_,
    )


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"kernels": []}, "kernels must be a list that is not empty"),
        ({"kernels": "rbf"}, "kernels must be a list"),
        ({"kernels": [rbf_kernel]}, "two rows cannot be compiled"),
        ({"kernels": [5]}, "a name, a function or a dict"),
        ({"kernels": ["sigmoid"]}, "must be one of"),
        ({"kernels": [{"kernel": "rbf", "degree": 2}]}, "option of the rbf kernel"),
        ({"kernels": [{"kernel": "rbf", "gamma": -1}]}, "gamma must be"),
        ({"kernels": [{"kernel": "rbf", "gamma": [1, 2]}]}, "2 values for 10 columns"),
        ({"kernels": [{"kernel": "poly", "degree": 0}]}, "degree must be"),
        ({"kernels": [{"kernel": "poly", "coef0": -1}]}, "coef0 must be"),
        (
            {"kernels": [{"kernel": "rbf", "columns": [0]}], "groups": [[1]]},
            "groups would go unused",
        ),
        ({"groups": [0, 1]}, "A group of columns must be a list"),
        ({"groups": [[10]]}, "no column 10"),
        ({"groups": [[-1]]}, "no column -1"),
        ({"groups": [[True, False]]}, "no column True"),
        ({"groups": [["a"]]}, "no column 'a'"),
        ({"loss": "neighbor"}, "loss must be one of"),
        ({"norm": "fro"}, "norm must be one of"),
    ],
)
def test_senseless_settings_are_refused(params, message):
    with pytest.raises(ValueError, match=message):
        KernelLearner(**params).fit(*blobs(20))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_bad_weights_overflow_and_too_many_columns_are_refused():
    X, y = blobs(100)
    model = KernelLearner(kernels=["rbf", "linear"]).fit(X, y)
    for weights in ([1], [1, -1], [1, np.nan]):
        with pytest.raises(ValueError, match="weights must be 2 finite numbers"):
            model.kernel(X, weights=weights)
    with pytest.raises(ValueError, match="overflowed"):
        KernelLearner(kernels=[{"kernel": "poly", "degree": 2000}]).fit(X, y).kernel(X)
    with pytest.raises(ValueError, match="reduce the columns first"):
        KernelLearner().fit(sp.csr_matrix((2, 10**9)), [0, 1])
