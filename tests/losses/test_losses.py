"""The built-in losses and their short cuts, and a user's loss everywhere that a loss goes."""

import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import olp
from olp import bounds
from olp.losses import Loss
from olp.losses._compiled import entropy_derivative
from olp.losses._loss import ENTROPY, LOSSES, _check_derivative
from olp.trackers import AllPairsRegret, BufferRegret
from tests.estimators.common import ESTIMATORS, outputs, stream

X, Y = stream()
X = X / 4 + np.random.default_rng(0).random(X.shape) / 10


def logistic(m):
    return max(-m, 0.0) + math.log1p(math.exp(-abs(m)))


def logistic_derivative(m):
    return -1.0 / (1.0 + math.exp(m))


COPIES = {
    "logistic": Loss(logistic, logistic_derivative, lipschitz=1),
    "hinge": Loss(lambda m: max(1 - m, 0), lambda m: -1 if m < 1 else 0, lipschitz=1),
    "squared_hinge": Loss(
        lambda m: max(1 - m, 0) ** 2, lambda m: -2 * max(1 - m, 0), lipschitz=lambda r: 2 + 2 * r
    ),
    "squared": Loss(lambda m: (1 - m) ** 2, lambda m: -2 * (1 - m), lipschitz=lambda r: 2 + 2 * r),
}
SIGMOID = Loss(lambda m: 1 - math.tanh(m), lambda m: math.tanh(m) ** 2 - 1, lipschitz=1)
WITH_LOSS = [name for name in ESTIMATORS if "oam" not in name and "entropy" not in name]


@pytest.mark.parametrize("loss", [*LOSSES.values(), ENTROPY], ids=lambda loss: loss.name)
def test_a_built_in_derivative_matches_its_value(loss):
    _check_derivative(loss)


def test_shapes_are_found():
    losses = [LOSSES[name] for name in COPIES]
    assert [loss.has_kink for loss in losses] == [False, True, False, False]
    assert [loss.lowest_at for loss in losses[1:]] == [1, 1, 1]
    assert all(loss.is_convex for loss in losses) and not ENTROPY.is_convex


def test_the_entropy_short_cut():
    gaps = np.linspace(-8, 8, 33, dtype=np.float32)
    assert_allclose(list(map(entropy_derivative, gaps)), ENTROPY.derivatives(gaps), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("loss", COPIES)
@pytest.mark.parametrize("name", [name for name in WITH_LOSS if "nonlinear" not in name])
def test_a_copy_gives_the_built_in_model(name, loss):
    """A copy takes no short cut, so this also holds those to the definitions."""
    if name.endswith("effects") and loss == "squared":
        for given in (loss, COPIES[loss]):
            with pytest.raises(ValueError, match="rises again"):
                ESTIMATORS[name](loss=given).fit(X, Y)
        return
    built_in, copy = (
        outputs(ESTIMATORS[name](loss=given, buffer_size=32, random_state=0).fit(X, Y), X)
        for given in (loss, COPIES[loss])
    )
    if name.endswith("olp"):
        assert_array_equal(copy, built_in)
    elif (name, loss) != ("kernel", "logistic"):  # whose offset is fitted to the built-in loss
        assert_allclose(copy, built_in, atol=1e-3)


@pytest.mark.parametrize("name", WITH_LOSS)
def test_a_loss_that_is_not_convex_learns(name):
    model = ESTIMATORS[name](loss=SIGMOID, buffer_size=64, random_state=0).fit(X, Y)
    assert model.score(X, Y) > (0.2 if "kernel" in name else 0.7)


@pytest.mark.parametrize("solver", ["adaptive", "olp"])
def test_a_copy_in_queries(solver):
    built_in, copy = (
        olp.PairwiseRanker(solver=solver, loss=loss).fit(X, Y, qid=np.arange(len(Y)) // 9).coef_
        for loss in ("logistic", COPIES["logistic"])
    )
    assert_allclose(copy, built_in, rtol=1e-9)


@pytest.mark.parametrize("loss", COPIES)
@pytest.mark.parametrize("tracker", [BufferRegret, AllPairsRegret])
def test_a_copy_has_the_built_in_regret(loss, tracker):
    params = {"solver": "olp", "radius": 3, "buffer_size": 16, "random_state": 0}
    built_in, copy = (
        olp.AUCClassifier(loss=given, trackers=[tracker(exact=True)], **params)
        .fit(X[:120], Y[:120])
        .trackers_[0]
        .report()
        for given in (loss, COPIES[loss])
    )
    assert copy.high - copy.low < 1e-5
    assert_allclose([copy.regret, copy.bound], [built_in.regret, built_in.bound], atol=1e-5)


@pytest.mark.parametrize("loss", COPIES)
def test_a_copy_has_the_built_in_certificate(loss):
    built_in, copy = (
        bounds.certify(
            olp.AUCClassifier(solver="olp", loss=given, random_state=0).fit(X, Y),
            *(X, Y),
            bins=4,
            epsilon=0.5,
        )
        for given in (loss, COPIES[loss])
    )
    assert copy.loss == "custom"
    assert copy.training_risk == pytest.approx(built_in.training_risk, rel=1e-9)
    assert copy.grids[0].bounds == pytest.approx(built_in.grids[0].bounds)


def test_a_bound_says_which_constant_it_lacks():
    bare, task = Loss(logistic, logistic_derivative), {"radius": 1, "extent": 1, "n_features": 2}
    for loss, message in [
        (bare, "lipschitz=..."),
        (Loss(logistic, logistic_derivative, lipschitz=0.1), "above its lipschitz=0.1"),
        (SIGMOID, "convex"),
    ]:
        with pytest.raises(ValueError, match=message):
            bounds.loss_constants("auc", loss=loss, **task)
    model = olp.AUCClassifier(solver="olp", loss=bare, trackers=[BufferRegret()]).fit(X, Y)
    report = model.trackers_[0].report()
    assert report.bound is None and "lipschitz" in report.notes[0] and report.low < report.high
    with pytest.raises(ValueError, match="lipschitz"):
        bounds.certify(model, X, Y)
    with pytest.raises(ValueError, match="convex"):
        model.set_params(loss=SIGMOID).fit(X, Y)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("value", "derivative", "message"),
    [
        (lambda m: open("file"), logistic_derivative, "value cannot be compiled"),  # noqa: SIM115
        (logistic, lambda m, other: m, "derivative cannot be compiled"),
        (logistic, lambda m: "text", "derivative cannot be compiled"),
        (logistic, math.exp, "plain function"),
        (logistic, lambda m: 1 / (1 + math.exp(m)), "but its value has the slope -0.49"),
        (lambda m: max(1 - m, 0), lambda m: -1.0 if m < 0 else 0.0, "derivative is 0"),
        (lambda m: -math.log(m), lambda m: -1 / m, "finite"),
    ],
)
def test_faulty_functions_are_refused(value, derivative, message):
    with pytest.raises(ValueError, match=message):
        Loss(value, derivative)


def test_files_pickles_clones_and_merges(tmp_path):
    loss, path = COPIES["logistic"], tmp_path / "model.olp"
    model = olp.AUCClassifier(loss=loss, random_state=0).fit(X, Y)
    model.save(path)
    for given, message in [(None, r"own loss\. .*loss="), (COPIES["hinge"], "another")]:
        with pytest.raises(ValueError, match=message):
            olp.load(path, loss=given)
    copies = [olp.load(path, loss=loss), pickle.loads(pickle.dumps(model)), clone(model).fit(X, Y)]
    assert olp.merge(copies).n_samples_seen_ == 3 * len(Y)
    model.partial_fit(X, Y)
    for copy in copies:
        assert_array_equal(copy.partial_fit(X, Y).coef_, model.coef_)
    with pytest.raises(ValueError, match="loss was"):
        model.set_params(loss=COPIES["hinge"]).partial_fit(X, Y)


@pytest.mark.slow
def test_dask_takes_lambdas(monkeypatch):
    monkeypatch.setattr("olp.distributed._rounds.LEAST_ROWS", 0)
    model = olp.distributed.fit(olp.AUCClassifier(loss=SIGMOID, random_state=0), X, Y)
    assert model.score(X, Y) > 0.9
