import dataclasses
import itertools
import json
import math
import pickle

import numpy as np
import pytest

from olp.bounds import (
    Constants,
    all_pairs_regret_bound,
    buffer_regret_bound,
    buffer_size_for,
    excess_risk_bound,
    loss_constants,
    risk_bound,
)
from olp.trackers._live_auc import bernstein_interval

WORKED = Constants(rademacher=2, loss_bound=3, gradient_bound=2, diameter=2, zero_loss=0.5)
N = 100_000


@pytest.mark.parametrize(
    ("size", "expected"), [(256, (0.72500, 0.80469, 0.87763)), (4096, (0.18784, 0.24105, 0.30233))]
)
def test_worked_values(size, expected):
    regret = buffer_regret_bound(WORKED, N, eta0=2**-0.5)
    assert regret == pytest.approx(0.017860, abs=1e-6)
    assert buffer_regret_bound(WORKED, N) == pytest.approx(regret)
    bounds = (
        all_pairs_regret_bound(WORKED, N, size),
        excess_risk_bound(WORKED, N, regret, buffer_size=size, policy="rs"),
        excess_risk_bound(WORKED, N, regret, buffer_size=size, policy="rsx"),
    )
    assert bounds == pytest.approx(expected, abs=1e-5)
    assert all(bound.guarantee and bound.vacuous == (size == 256) for bound in bounds)


@pytest.mark.parametrize("n", [2, 9, 10, 302, 5000])
@pytest.mark.parametrize("policy", ["rsx", "rsx2", "rs", "fifo", "all"])
def test_risk_bounds_match_their_sum_over_steps(n, policy):
    t = np.arange(2, n + 1)
    spread = 1 / np.sqrt(np.minimum(t - 1, 8) if policy in ("rs", "fifo") else t - 1)
    spread = np.mean(spread + policy.startswith("rsx") * (t > 9) / np.sqrt(8))
    log_odds = math.log(2 / 0.1)
    options = {"buffer_size": 8, "policy": policy, "delta": 0.1}
    excess = spread * (4 + 3 * math.sqrt(2 * log_odds)) + 3 * math.sqrt(2 * log_odds / (n - 1))
    risk = spread * (4 + 3 * math.sqrt(log_odds / 2)) + 3 * math.sqrt(log_odds / (2 * n - 2))
    assert excess_risk_bound(WORKED, n, 0.25, **options) == pytest.approx(0.25 + excess, rel=1e-10)
    assert risk_bound(WORKED, n, 0.25, **options) == pytest.approx(0.25 + risk, rel=1e-10)


@pytest.mark.parametrize(("eta0", "alpha"), [(0.05, 0), (0.7, 0), (20.0, 0), (None, 0.5)])
def test_regret_of_a_real_descent_is_under_its_bounds(eta0, alpha):
    """Losses g·w + alpha w²/2 on [-1, 1], with g turning against the learner now and then."""
    rng = np.random.default_rng(0)
    constants = Constants(rademacher=1, loss_bound=2, gradient_bound=1, diameter=2)
    n, w, slopes, loss, gradient_sum = 2000, 0.0, [], 0.0, 0.0
    for t in range(2, n + 1):
        slopes.append(math.copysign(1, w) if rng.random() < 0.9 else 0.3)
        loss += slopes[-1] * w + alpha * w * w / 2
        step, gradient = 1 / (alpha * (t - 1)) if alpha else eta0 / t**0.5, slopes[-1] + alpha * w
        gradient_sum += step * gradient**2
        w = min(1, max(-1, w - step * gradient))
    fixed = np.linspace(-1, 1, 2001)
    regret = loss / (n - 1) - np.min(np.mean(slopes) * fixed + alpha * fixed**2 / 2)
    own = buffer_regret_bound(constants, n, eta0=eta0, alpha=alpha, gradient_sum=gradient_sum)
    assert 0 < regret <= own <= buffer_regret_bound(constants, n, eta0=eta0, alpha=alpha)
    if alpha or eta0 == 20:  # these steps leave the argument almost no slack
        assert regret > own / 3


def test_all_pairs_regret_is_the_buffer_regret_until_a_row_is_dropped():
    for n, policy in (9, "fifo"), (9, "rsx"), (N, "all"):
        bound = all_pairs_regret_bound(WORKED, n, 8, buffer_regret=0.1, policy=policy)
        assert (bound, bound.delta) == (0.1, 0)
    with pytest.raises(ValueError, match="FIFO"):
        all_pairs_regret_bound(WORKED, 10, 8, policy="fifo")


def test_watching_every_step_splits_delta():
    at_one_step = all_pairs_regret_bound(WORKED, N, 256, delta=0.05 / (N * (N - 1)))
    assert all_pairs_regret_bound(WORKED, N, 256, anytime=True) == pytest.approx(at_one_step)


def test_published_rates_are_never_guarantees():
    published = {"as_published": True}
    log_odds = math.log(N / 0.05)
    fast, fast_buffer = 4 * math.log(N) * log_odds / N, 4 * log_odds / 256
    rates = {
        buffer_regret_bound(WORKED, N, **published): 4 / math.sqrt(N - 1),
        buffer_regret_bound(WORKED, N, alpha=0.5, **published): 18 * math.log(N) / (N - 1),
        all_pairs_regret_bound(WORKED, N, 256, **published): log_odds**0.5 / 8 + (N - 1) ** -0.5,
        excess_risk_bound(WORKED, N, 0, buffer_size=256, **published): (2 + 3 * log_odds**0.5) / 16,
        excess_risk_bound(WORKED, N, 1, strongly_convex=True, **published): 1 + fast + fast**0.5,
        excess_risk_bound(WORKED, N, -1, buffer_size=256, strongly_convex=True, **published): (
            fast_buffer - 1
        ),
    }
    for rate, expected in rates.items():
        assert rate == pytest.approx(expected)
        assert "not a guarantee" in str(rate)
        assert not excess_risk_bound(WORKED, N, rate).guarantee
    assert not risk_bound(dataclasses.replace(WORKED, guarantee=False), N, 0.1).guarantee
    assert "not a guarantee" in str(buffer_size_for(WORKED, N, 0.2, **published))


@pytest.mark.parametrize("n", [2, 50, N])
def test_the_published_bounded_theorem_is_looser_and_so_true(n):
    published = excess_risk_bound(WORKED, n, 0.1, as_published=True)
    assert published.guarantee
    assert published > excess_risk_bound(WORKED, n, 0.1)


def test_a_bound_is_a_float_that_keeps_its_verdict():
    bound = excess_risk_bound(WORKED, N, all_pairs_regret_bound(WORKED, N, 256))
    copy = pickle.loads(pickle.dumps(bound))
    assert (copy, copy.delta, copy.trivial) == (bound, 0.1, 0.5)
    assert "vacuous" in str(copy)
    assert json.loads(json.dumps(bound)) == bound


@pytest.mark.parametrize("wanted", [0.02, 0.2, 3.0])
def test_buffer_size_is_the_smallest_that_is_enough(wanted):
    size = buffer_size_for(WORKED, N, wanted)
    assert all_pairs_regret_bound(WORKED, N, size) <= wanted
    assert all_pairs_regret_bound(WORKED, N, size - 1) > wanted


def margin_directions(task, rows):
    """The gradient of each pair's margin, for the pairs of the first row with the others."""
    if task in ("ranking", "kernel"):
        return rows[1:]
    partners = rows[1:] if task == "metric" else np.broadcast_to(rows[0], rows[1:].shape)
    return np.einsum("ni,nj->nij", partners, rows[1:])


DUAL_NORMS = {
    "fro": np.linalg.norm,
    "l2": np.linalg.norm,
    "l1": lambda sums: np.abs(sums).max(),
    "trace": lambda sums: np.linalg.norm(sums, 2),
    "l21": lambda sums: np.linalg.norm(sums, axis=0).max(),
    1.5: lambda sums: np.linalg.norm(sums, 3),
    4.0: lambda sums: np.linalg.norm(sums, 4 / 3),
}
BALLS = [
    *(("ranking", norm) for norm in ("l2", "l1", 1.5, 4.0)),
    *itertools.product(("metric", "similarity"), ("fro", "trace", "l1", "l21")),
    *(("kernel", norm) for norm in ("l2", "l1")),
]


@pytest.mark.parametrize(("task", "norm"), BALLS)
@pytest.mark.parametrize("shape", ["signs", "axes", "one column"])
def test_constants_cap_the_exact_rademacher_average(task, norm, shape):
    rng = np.random.default_rng(0)
    rows = {
        "signs": rng.choice([-1.0, 1.0], (9, 12)),
        "axes": np.eye(9),
        "one column": np.ones((9, 1)),
    }[shape]
    extent = 1.0 if task == "kernel" else np.linalg.norm(rows, axis=1).max()
    constants = loss_constants(
        task, norm=norm, radius=3, extent=extent, column_extent=1, n_features=rows.shape[1]
    )
    directions = margin_directions(task, rows)
    suprema = []
    for signs in itertools.product([-1, 1], repeat=8):
        sums = np.tensordot(signs, directions, 1)
        suprema.append(3 * DUAL_NORMS[norm](sums.clip(min=0) if task == "kernel" else sums))
    assert np.mean(suprema) / 8 <= constants.rademacher / math.sqrt(8) * (1 + 1e-12)
    reach = 3 * max(map(DUAL_NORMS[norm], directions))
    assert reach + (task != "metric") <= constants.loss_bound * (1 + 1e-12)
    assert max(map(np.linalg.norm, directions)) <= constants.gradient_bound * (1 + 1e-12)


@pytest.mark.parametrize(
    ("task", "options", "expected"),
    [
        ("auc", {}, (30, 31, 10, 6, 0.5)),
        ("ranking", {"norm": "l1"}, (3 * math.sqrt(2 * math.log(200)), 4, 10, 6, 1)),
        ("ranking", {"loss": "squared"}, (62 * 30, 31**2, 620, 6, 1)),
        ("metric", {"norm": "trace"}, (300, 300, 100, 3 * 2**0.5, 2)),
        ("similarity", {"norm": "l21"}, (30 + 30 * math.sqrt(2 * math.log(100)), 31, 100, 6, 1)),
        ("similarity", {"norm": "l1"}, (3 * math.sqrt(2 * math.log(20_000)), 4, 100, 6, 1)),
    ],
)
def test_constants_worked_values(task, options, expected):
    constants = loss_constants(
        task, radius=3, extent=10, column_extent=1, n_features=100, **options
    )
    assert dataclasses.astuple(constants)[:5] == pytest.approx(expected)


def test_the_published_sparse_constant_vanishes_at_one_column():
    constants = loss_constants(
        "auc", norm="l1", radius=1, extent=1, n_features=1, as_published=True
    )
    assert (constants.rademacher, constants.guarantee) == (0, False)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: buffer_regret_bound(WORKED, 1), "n must"),
        (lambda: buffer_regret_bound(WORKED, N, eta0=0), "eta0"),
        (lambda: buffer_regret_bound(WORKED, N, eta0=1, alpha=1), "no effect"),
        (lambda: buffer_regret_bound(WORKED, N, gradient_sum=1), "eta0 or alpha"),
        (lambda: all_pairs_regret_bound(WORKED, N, 0), "buffer_size"),
        (lambda: all_pairs_regret_bound(WORKED, N, 8, delta=95), "delta"),
        (lambda: excess_risk_bound(WORKED, N, math.nan), "NaN"),
        (lambda: excess_risk_bound(WORKED, N, 0, policy="oam"), "policy"),
        (lambda: buffer_size_for(WORKED, N, 0.01), "no buffer is enough"),
        (lambda: dataclasses.replace(WORKED, diameter=math.inf), "diameter"),
        (lambda: loss_constants("auc", norm=0.5, radius=1, extent=1, n_features=2), "norm"),
        (lambda: loss_constants("metric", norm="l2", radius=1, extent=1, n_features=2), "norm"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_bernstein_interval_worked_values():
    assert bernstein_interval(0, 0, 0, 0.05) == (0, 1)
    assert bernstein_interval(1000, 500, 100, 0.05) == pytest.approx((0.4588738, 0.5411262))
    assert bernstein_interval(400, 300, 76.17323, 0.05) == pytest.approx((0.6602485, 0.8397515))
