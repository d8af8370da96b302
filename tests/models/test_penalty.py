"""The penalty on a matrix's norm."""

import pickle

import numpy as np
import pytest
from scipy.optimize import minimize

from olp import MetricLearner, SimilarityLearner
from olp.trackers import BufferRegret
from tests.models.same_class import LOSSES, NORMS, blobs
from tests.persist.write_fixtures import FIXTURES

both_kinds = pytest.mark.parametrize("kind", [MetricLearner, SimilarityLearner])
# With their corners rounded, for scipy.
SMOOTH_NORMS = {
    "fro": lambda M: np.sqrt(np.sum(M**2) + 1e-10),
    "l1": lambda M: np.sqrt(M**2 + 1e-10).sum(),
    "l21": lambda M: np.sqrt(np.sum(M**2, axis=0) + 1e-10).sum(),
    "trace": lambda M: np.sqrt(np.linalg.svd(M, compute_uv=False) ** 2 + 1e-10).sum(),
}


@pytest.mark.slow
@both_kinds
@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("solver", ["adaptive", "olp"])
def test_many_passes_reach_the_optimum(kind, norm, solver):
    y, is_metric = np.arange(20) % 2, kind is MetricLearner
    X = 0.5 * np.random.default_rng(0).standard_normal((20, 3)) + np.outer(y - 0.5, [2, 1, 0])
    settings = {"solver": solver, "loss": "logistic", "norm": norm, "penalty": 0.05}
    model = kind(**settings, buffer="fifo", buffer_size=20).fit(np.tile(X, (400, 1)), [*y] * 400)
    rows = X / model.scale_ if is_metric else model.transform(X)
    gaps, signs = rows[:, None] - rows, np.where(y[:, None] == y, 1, -1)

    def objective(M, norms=SMOOTH_NORMS):
        values = 1 - np.sum(gaps @ M * gaps, axis=2) if is_metric else rows @ M @ rows.T
        return LOSSES["logistic"](signs * values).mean() + 0.05 * norms[norm](M)

    def matrix(flat):
        square = flat.reshape(3, 3)
        return square.T @ square if is_metric else square

    best = objective(matrix(minimize(lambda v: objective(matrix(v)), np.eye(3).ravel()).x), NORMS)
    units = np.outer(model.scale_, model.scale_)
    learned = model.get_mahalanobis_matrix() * units if is_metric else model.matrix_
    assert objective(learned, NORMS) == pytest.approx(best, abs=1e-3)
    assert best < objective(np.zeros((3, 3)), NORMS) - 0.05


def test_a_penalty_drops_columns_and_directions():
    (X, y), settings = blobs(3000), {"penalty": 0.3, "average": False, "random_state": 0}
    for norm in ("l1", "l21"):
        model = MetricLearner(norm=norm, **settings).fit(X, y)
        assert np.flatnonzero(model.components_.any(axis=0)).tolist() == [0, 1]
    model = MetricLearner(norm="trace", **settings).fit(X, y)
    assert np.linalg.matrix_rank(model.get_mahalanobis_matrix(), 1e-10) == 2


@both_kinds
def test_senseless_penalties_are_refused(kind):
    with pytest.raises(ValueError, match="penalty must be"):
        kind(penalty=-1).fit(*blobs(20))
    with pytest.raises(ValueError, match="Use radius in place of penalty"):
        kind(penalty=1, loss="hinge", trackers=[BufferRegret()]).fit(*blobs(20))


@both_kinds
def test_an_estimator_that_was_pickled_without_the_parameter_has_none(kind):
    name = kind.__name__.removesuffix("Learner").lower()
    model = pickle.loads((FIXTURES / "format-1" / f"{name}.pickle").read_bytes())
    assert model.fit(*blobs(20)).get_params()["penalty"] == 0
