import dataclasses
import math

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import linprog, minimize
from sklearn.base import clone

import olp
from olp import AUCClassifier, bounds
from olp.buffers import FIFO
from olp.online.balls import MATRIX_BALLS, project_matrix
from olp.trackers import AllPairsRegret, BufferRegret

LOSSES = {
    "hinge": lambda m: np.maximum(1 - m, 0),
    "logistic": lambda m: np.logaddexp(0, -m),
    "squared_hinge": lambda m: np.maximum(1 - m, 0) ** 2,
    "squared": lambda m: (1 - m) ** 2,
}


def stream(n_rows, n_classes=2, seed=0, width=3):
    rng = np.random.default_rng(seed)
    y = rng.integers(n_classes, size=n_rows)
    y[:2] = 0, 1
    X = rng.standard_normal((n_rows, width)) * (rng.random((n_rows, width)) < 0.8)
    X[:, 0] += y
    return X, y


def reports(model, X, y, exact=True, weights=None, **options):
    trackers = [kind(exact=exact, **options) for kind in (BufferRegret, AllPairsRegret)]
    model = clone(model).set_params(trackers=trackers).fit(X, y, sample_weight=weights)
    return [tracker.report() for tracker in model.trackers_]


def fifo_pairs(n_rows, size):
    """Each pair's step, partner and share of the mean."""
    listed = [
        (t, j, 1 / ((n_rows - 1) * min(t, size)))
        for t in range(1, n_rows)
        for j in range(max(0, t - size), t)
    ]
    return (np.array(column) for column in zip(*listed, strict=True))


def iterates_of(model, X, y, read, weights=None):
    """The iterate that meets each row, through the public interface."""
    model, iterates = clone(model).set_params(average=False), []
    for t in range(len(y)):
        row = slice(t, t + 1)
        model.partial_fit(X[row], y[row], sample_weight=None if weights is None else weights[row])
        iterates.append(np.ravel(read(model)))
    return np.array([0 * iterates[0], *iterates[:-1]])


def least_in_l2_ball(function, width, radius):
    ball = {"type": "ineq", "fun": lambda w: radius**2 - w @ w}
    options = {"ftol": 1e-13, "maxiter": 500}
    return minimize(
        function, np.zeros(width), method="SLSQP", constraints=ball, options=options
    ).fun


def assert_bracket(report, learner, least, tolerance=1e-6):
    assert report.learner_loss == pytest.approx(learner, abs=1e-10)
    assert report.low - tolerance <= learner - least <= report.high + tolerance
    assert report.low <= report.regret <= report.high < report.low + 1e-5
    assert report.confidence == 1


def test_worked_example():
    model = AUCClassifier(solver="olp", loss="hinge", buffer="fifo", buffer_size=2, radius=0.5)
    on_buffer, on_all = reports(model, [[1, 0], [0, 1], [1, 1], [-1, 0]], [1, 0, 1, 0])
    assert on_buffer.learner_loss == pytest.approx((1 + 0.323223 + 0.182552) / 3, abs=1e-6)
    assert on_all.learner_loss == pytest.approx((1 + 0.323223 + 0.163026) / 3, abs=1e-6)
    assert (on_buffer.low, on_buffer.high) == pytest.approx((0.260177,) * 2, abs=1e-6)
    assert (on_all.low, on_all.high) == pytest.approx((0.258312,) * 2, abs=1e-6)


@pytest.mark.parametrize(
    ("kind", "loss", "alpha", "convert"),
    [
        (AUCClassifier, "logistic", 0, np.asarray),
        (AUCClassifier, "squared_hinge", 0.3, sp.csr_matrix),
        (olp.PairwiseRanker, "squared", 0, np.asarray),
        (olp.PairwiseRanker, "logistic", 0.1, sp.csr_matrix),
    ],
)
def test_weighted_ranking_against_listed_pairs(kind, loss, alpha, convert):
    X, y = stream(60, 2 if kind is AUCClassifier else 4)
    weights = np.random.default_rng(1).uniform(0.3, 2, 60)
    model = kind(solver="olp", loss=loss, alpha=alpha, buffer="fifo", buffer_size=7, radius=0.6)
    iterates = iterates_of(model, X, y, lambda m: m.coef_, weights)
    for report, size in zip(reports(model, convert(X), y, weights=weights), (7, 60), strict=True):
        t, j, share = fifo_pairs(60, size)
        gaps = np.sign(y[t] - y[j])[:, None] * (X[t] - X[j])
        share = share * weights[t] * weights[j] * (y[t] != y[j])
        learner = share @ LOSSES[loss]((gaps * iterates[t]).sum(axis=1))
        learner += alpha / 2 * np.square(iterates[1:]).sum(axis=1).mean()

        def total(w, gaps=gaps, share=share):
            return share @ LOSSES[loss](gaps @ w) + alpha / 2 * w @ w

        assert_bracket(report, learner, least_in_l2_ball(total, 3, 0.6))


def least_hinge(offsets, U, share, radius, signed=True):
    """By linear programming, on the L1 ball."""
    U = np.hstack([U, -U]) if signed else U
    ball = np.append(np.ones(U.shape[1]), np.zeros(len(U)))
    rows = sp.vstack([sp.hstack([-U, -sp.eye(len(U))]), ball[None]])
    return linprog(np.append(0 * U[0], share), rows, np.append(offsets - 1, radius)).fun


@pytest.mark.slow
@pytest.mark.parametrize("task", ["ranking", "similarity", "kernel"])
def test_hinge_on_the_l1_ball_against_a_linear_program(task):
    X, y = stream(40, 3)
    kernels = [{"kernel": "rbf", "gamma": 0.5}, {"kernel": "linear", "gamma": 1.0}]
    model, read = {
        "ranking": (olp.PairwiseRanker(), lambda m: m.coef_),
        "similarity": (olp.SimilarityLearner(psd=False), lambda m: m.matrix_),
        "kernel": (olp.KernelLearner(kernels=kernels), lambda m: m.weights_),
    }[task]
    model.set_params(
        solver="olp", loss="hinge", norm="l1", radius=1.5, buffer="fifo", buffer_size=5
    )
    iterates = iterates_of(model, X, y, read)
    for report, size in zip(reports(model, X, y), (5, 40), strict=True):
        t, j, share = fifo_pairs(40, size)
        A, B, same = X[t], X[j], np.where(y[t] == y[j], 1, -1)[:, None]
        if task == "ranking":
            U, share = np.sign(y[t] - y[j])[:, None] * (A - B), share * (y[t] != y[j])
        elif task == "similarity":
            U = same * (A[:, :, None] * B[:, None]).reshape(len(t), -1)
        else:
            U = same * np.c_[np.exp(-0.5 * np.square(A - B).sum(axis=1)), (A * B).sum(axis=1)]
        learner = share @ LOSSES["hinge"]((U * iterates[t]).sum(axis=1))
        assert_bracket(report, learner, least_hinge(0 * share, U, share, 1.5, task != "kernel"))
        if size == 5:
            assert report.high <= report.bound
        else:  # no theorem takes a FIFO buffer's regret to all pairs
            assert report.bound is None and "FIFO forgets" in str(report)


@pytest.mark.parametrize("norm", MATRIX_BALLS)
def test_metric_against_plain_projected_descent(norm):
    X, y = stream(30, 3)
    X[:, 1] += y
    settings = {"loss": "logistic", "norm": norm, "radius": 0.3, "buffer": "fifo", "buffer_size": 5}
    model = olp.MetricLearner(solver="olp", **settings)
    iterates = iterates_of(model, X, y, lambda m: m.get_mahalanobis_matrix())
    t, j, share = fifo_pairs(30, 5)
    gaps, same = X[t] - X[j], np.where(y[t] == y[j], 1.0, -1.0)
    U = -same[:, None] * (gaps[:, :, None] * gaps[:, None]).reshape(len(t), -1)
    M = np.zeros(9)
    for _ in range(1500):
        M += 0.05 * (share / (1 + np.exp(same + U @ M))) @ U
        project_matrix(M.reshape(3, 3), MATRIX_BALLS[norm], 0.3, True, 2000, 0.0)
    learner = share @ LOSSES["logistic"](same + (U * iterates[t]).sum(axis=1))
    report = reports(model, X, y)[0]
    assert_bracket(report, learner, share @ LOSSES["logistic"](same + U @ M))
    assert report.high <= report.bound


def test_adaptive_ball_is_taken_in_the_final_coordinates():
    X, y = stream(400)
    X = (X + 3) * [1e-3, 1, 1e4]
    model = AUCClassifier(radius=0.5, random_state=0)
    iterates, report = iterates_of(model, X, y, lambda m: m.coef_), reports(model, X, y)[1]
    assert 390 < report.n_samples <= 400  # an unfinished block is not counted yet
    t, j, share = fifo_pairs(report.n_samples, 400)
    gaps, share = np.sign(y[t] - y[j])[:, None] * (X[t] - X[j]), share * (y[t] != y[j])
    learner = share @ LOSSES["logistic"]((gaps * iterates[t]).sum(axis=1))
    scaled = gaps * model.fit(X, y)._fitted.model.linear.scales.inverse_scale
    least = least_in_l2_ball(lambda w: share @ LOSSES["logistic"](scaled @ w), 3, 0.5)
    assert_bracket(report, learner, least)


def test_a_missing_value_reads_as_the_mean():
    X, y = stream(600)
    gaps = np.random.default_rng(0).random(X.shape) < 0.05
    gaps[:2] = False
    model = AUCClassifier(random_state=0)
    missing = reports(model, np.where(gaps, np.nan, X + 1e6), y)
    filled = reports(model, np.where(gaps, X.mean(axis=0), X) + 1e6, y)
    for first, second in zip(missing, filled, strict=True):
        assert first.learner_loss == pytest.approx(second.learner_loss, abs=0.01)
        assert first.regret == pytest.approx(second.regret, abs=0.01)


def test_a_buffer_that_holds_everything_makes_the_two_regrets_one():
    X, y = stream(80)
    for stratify in (False, True):
        model = AUCClassifier(solver="olp", stratify=stratify, buffer="all", radius=2)
        on_buffer, on_all = reports(model, X, y)
        assert on_buffer.learner_loss == pytest.approx(on_all.learner_loss, rel=1e-12)
        assert on_buffer.regret == pytest.approx(on_all.regret, abs=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (AUCClassifier(), 2),
        (AUCClassifier(solver="olp", alpha=0.2), 2),
        (AUCClassifier(solver="olp", stratify=True, loss="hinge"), 2),
        (olp.PairwiseRanker(), 4),
        (olp.MetricLearner(loss="hinge"), 3),
        (olp.SimilarityLearner(loss="logistic"), 3),
        (olp.KernelLearner(kernels=["rbf", "linear"]), 3),
    ],
    ids=str,
)
def test_sampled_pairs_agree_with_all_of_them(model, n_classes):
    X, y = stream(400, n_classes)
    weights = np.random.default_rng(1).choice([0.2, 1, 2], 400)
    model.set_params(buffer_size=16, radius=2, random_state=0)
    sampled = reports(model, X, y, False, weights, n_pairs=8000, confidence=0.999)
    for report, exact in zip(sampled, reports(model, X, y, True, weights), strict=True):
        assert report.learner_loss == pytest.approx(exact.learner_loss, rel=0.05)
        assert report.low <= exact.low <= exact.high <= report.high
        assert report.regret == pytest.approx(exact.regret, abs=0.05 * exact.learner_loss)
        assert report.low <= report.regret <= report.high < report.low + exact.learner_loss / 2


@pytest.mark.slow
def test_one_huge_loss_is_counted_though_no_draw_finds_it():
    X, y = stream(600)
    X[-1, 0], y[-1] = -1e5, 1
    model = AUCClassifier(solver="olp", stratify=True, buffer_size=16, radius=1, random_state=0)
    for report, exact in zip(
        *(reports(model, X, y, e, n_pairs=64) for e in (False, True)), strict=True
    ):
        assert exact.learner_loss > 10
        assert report.learner_loss == pytest.approx(exact.learner_loss, rel=0.01)
        assert report.low <= exact.regret <= report.high


@pytest.mark.slow
@pytest.mark.parametrize("order", ["rare", "sorted"])
def test_each_sampled_end_holds_as_often_as_it_says(order):
    X, y = stream(1000, width=5)
    rows = np.flatnonzero((y == 0) | (np.arange(1000) % 25 == 1))
    rows = rows if order == "rare" else np.argsort(y, kind="stable")
    # FIFO has no coins, so the seed changes only which pairs are drawn.
    model = AUCClassifier(solver="olp", buffer="fifo", buffer_size=8, radius=3)
    exact, held = reports(model, X[rows], y[rows]), []
    for seed in range(40):
        drawn = reports(model.set_params(random_state=seed), X[rows], y[rows], False, n_pairs=256)
        held.append([(r.low <= e.high, e.low <= r.high) for r, e in zip(drawn, exact, strict=True)])
    assert np.mean(held, axis=0).min() >= 0.95


def test_sampled_memory_follows_the_sample_and_not_the_stream():
    trackers = [BufferRegret(n_pairs=64), AllPairsRegret(n_pairs=64)]
    model = AUCClassifier(trackers=trackers, random_state=0).fit(*stream(100_000))
    for tracker in model.trackers_:
        assert len(tracker._ledger.rows.room) < 3 * 64 * (4 + 2 * len(tracker.history))


def test_bounds_are_the_theorems_at_this_run():
    X, y = stream(300)
    X /= np.linalg.norm(X, axis=1).max()
    model = AUCClassifier(solver="olp", loss="hinge", radius=1, eta0=0.7, buffer_size=32)
    on_buffer, on_all = reports(model.set_params(random_state=0), X, y, max_norm=1.5)
    sizes = {"radius": 1, "n_features": 3, "extent": 2, "column_extent": X.max() - X.min()}
    seen = bounds.loss_constants("auc", **sizes)
    no_moves = bounds.buffer_regret_bound(seen, 300, eta0=0.7, gradient_sum=0)
    assert (
        on_buffer.high
        < no_moves
        < on_buffer.bound
        < bounds.buffer_regret_bound(seen, 300, eta0=0.7)
    )
    expected = bounds.all_pairs_regret_bound(seen, 300, 32, buffer_regret=on_buffer.bound)
    assert on_all.bound == pytest.approx(expected) and on_all.bound.vacuous
    stated = bounds.loss_constants("auc", radius=1, n_features=3, extent=3)
    for report, size in ((on_buffer, 32), (on_all, None)):
        expected = bounds.excess_risk_bound(stated, 300, report.high, buffer_size=size)
        assert report.excess_risk_bound == pytest.approx(expected)
        assert report.excess_risk_bound.guarantee and not report.notes
    unstated = reports(model, X, y)[0]
    assert not unstated.excess_risk_bound.guarantee and "max_norm" in str(unstated)


def test_the_buffer_bound_uses_the_gradients_of_the_run():
    model = AUCClassifier(solver="olp", loss="hinge", eta0=0.5, radius=3)
    report = reports(model, [[0.0, 0.0], [3.0, 4.0]], [0, 1])[0]
    assert report.bound == pytest.approx(
        36 * math.sqrt(2) / (2 * 0.5) + 0.5 / math.sqrt(2) * 25 / 2
    )


class Own(FIFO):
    pass


@pytest.mark.parametrize(
    ("settings", "options", "present", "reason"),
    [
        ({"solver": "adaptive"}, {}, "----", 'solver="olp"'),
        ({"buffer": "fifo"}, {}, "++-+", "FIFO"),
        ({"stratify": True}, {}, "---+", "a class"),
        ({"buffer": Own()}, {}, "+--+", "built-in"),
        ({"average": False}, {}, "+-+-", "average"),
        ({}, {"weights": np.full(50, 2.0)}, "+---", "weights"),
        ({}, {"max_norm": 0.1}, "+-+-", "longer than max_norm"),
    ],
)
def test_a_bound_that_no_theorem_gives_is_none_with_the_reason(settings, options, present, reason):
    model = AUCClassifier(solver="olp", buffer_size=8, random_state=0).set_params(**settings)
    both = reports(model, *stream(50), **options)
    values = [bound for report in both for bound in (report.bound, report.excess_risk_bound)]
    assert "".join("-" if bound is None else "+" for bound in values) == present
    for report in both:
        assert (reason in str(report)) == (None in (report.bound, report.excess_risk_bound))


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("solver", ["adaptive", "olp"])
def test_streams_with_no_pair_or_nothing_to_learn(solver, exact):
    trackers = [BufferRegret(exact=exact), AllPairsRegret(exact=exact)]
    model = AUCClassifier(solver=solver, trackers=trackers).partial_fit([[0.0]], [1])
    assert all(math.isnan(tracker.report().regret) for tracker in model.trackers_)
    model.partial_fit(np.zeros((20, 1)), np.ones(20))
    for tracker in model.trackers_:
        assert dataclasses.astuple(tracker.report())[:5] == (21, 0, 0, 0, 0)
    model.partial_fit(np.zeros((20, 1)), np.zeros(20))
    for report in (tracker.report() for tracker in model.trackers_):
        assert report.learner_loss > 0 and report.regret == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(("kind", "limit"), [(AllPairsRegret, 100_000), (BufferRegret, 1_000_000)])
def test_a_stream_past_the_exact_limit_is_refused_whole(kind, limit):
    model = AUCClassifier(trackers=[kind(exact=True)]).fit([[0], [1]], [0, 1])
    with pytest.raises(ValueError, match=f"{limit:,} rows.*exact=False"):
        model.partial_fit(np.zeros((limit - 1, 1)), np.zeros(limit - 1))
    assert model.n_samples_seen_ == model.trackers_[0].report().n_samples == 2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("exact", [True, False])
def test_an_overflow_spares_the_run_and_is_named_by_the_report(exact):
    X, y = stream(40)
    model = AUCClassifier(solver="olp", trackers=[AllPairsRegret(exact=exact)]).fit(X * 1e300, y)
    with pytest.raises(ValueError, match="overflows"):
        model.trackers_[0].report()
