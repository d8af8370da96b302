import math
import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from olp._base import checks as _limits
from olp.bounds import (
    CellCounts,
    log_covering_number,
    occupied_cells_bound,
    robustness_bound,
    robustness_constants,
)

METHODS = ["uniform", "occupied", "per-cell", "total-variation"]
COUNTS = [4000, 3000, 2000, 1000]


def bound(method, counts=COUNTS, **options):
    defaults = {"log_k": math.log(100), "delta": 0.05, "epsilon": 0, "loss_bound": 1}
    return robustness_bound(counts, method=method, **{**defaults, **options})


@pytest.mark.parametrize(
    ("method", "options", "expected", "guarantee"),
    [
        ("uniform", {"as_published": True}, 0.240517, True),
        ("occupied", {"as_published": True}, 0.284747, True),
        ("per-cell", {"as_published": True}, 0.148406, False),
        ("occupied", {"as_published": True, "robust_share": 1 - 1e-12}, 0.150632, False),
        ("uniform", {}, 0.240517 / 2, True),
        ("per-cell", {}, 0.329913, True),
        ("occupied", {}, 0.068345, True),
        ("total-variation", {}, 0.085899, True),
        ("total-variation", {"log_k": None}, 0.085899, True),
    ],
)
def test_worked_values(method, options, expected, guarantee):
    result = bound(method, **options)
    assert result == pytest.approx(expected, abs=1e-6)
    assert result.guarantee == guarantee
    assert bound(method, [0, *COUNTS], **options) == result


@pytest.mark.filterwarnings("error")
def test_astronomical_grids_stay_in_logarithms():
    huge = {"log_k": 300 * math.log(10), "as_published": True}
    assert math.log10(bound("uniform", **huge)) == pytest.approx(148.372, abs=1e-3)
    assert bound("occupied", **huge) == pytest.approx(3.10041, abs=1e-5)
    assert bound("uniform", log_k=1e6) == math.inf
    assert bound("uniform", log_k=1e6).vacuous


@pytest.mark.parametrize("method", METHODS)
def test_pseudo_robust_pairs_are_charged_the_loss_bound(method):
    result = bound(method, epsilon=0.1, loss_bound=3, robust_share=0.9)
    assert result == pytest.approx(0.9 * 0.1 + 0.1 * 3 + 3 * bound(method))


def test_cell_bounds_worked_value():
    rate = math.log(4000) / 10_000
    result = bound("per-cell", [3600, 0, 6400], loss_bound=2, cell_bounds=[1, 2, 0.5])
    assert result == pytest.approx(math.sqrt(8 * rate) * (3 * 0.6 + 2.5 * 0.8) + 6 * rate)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("weights", "n", "bites"),
    [(np.ones(2), 2000, True), (0.7 ** np.arange(60), 20_000, True), (np.ones(150), 50, False)],
)
def test_no_bound_fails_more_often_than_delta(method, weights, n, bites):
    """The loss is constant on cells, and chosen after the sample to make the gap largest."""
    rng = np.random.default_rng(0)
    truth, failures = weights / weights.sum(), 0
    for counts in rng.multinomial(n, truth, size=200):
        gap = np.abs(np.outer(truth, truth) - np.outer(counts, counts) / n**2).sum() / 2
        result = bound(method, counts, log_k=math.log(len(truth)), delta=0.2)
        failures += gap > result + 1e-12
    assert failures <= 0.2 * 200
    assert result.vacuous != bites


def test_occupied_cells_worked_values_and_simulation():
    decay = {"height": 0.221403, "scale": 5}
    result = occupied_cells_bound(10_000, **decay)
    assert result == pytest.approx(51.898, abs=1e-3)
    published = occupied_cells_bound(10_000, **decay, as_published=True)
    expected = 5 * math.log(1e4) + 0.221403 * (math.e - 1) ** 5 + math.log(20)
    assert (published, published.guarantee) == (pytest.approx(expected), False)
    published = occupied_cells_bound(10_000, **decay, shape=0.5, as_published=True)
    expected = (1 + 0.442806 * (math.e - 1)) * 5 * math.log(1e4) ** 2 + math.log(20)
    assert published == pytest.approx(expected)


@pytest.mark.parametrize("shape", [0.5, 1, 2])
def test_occupied_cells_bound_holds_and_is_within_a_small_factor(shape):
    weights = np.exp(-((np.arange(1, 5000) / 5) ** shape))
    counts = np.random.default_rng(0).multinomial(10_000, weights / weights.sum(), size=200)
    occupied = (counts > 0).sum(axis=1)
    result = occupied_cells_bound(10_000, height=1 / weights.sum(), scale=5, shape=shape)
    assert np.mean(occupied > result) <= 0.05
    assert result < 2.5 * occupied.mean()


def test_covering_numbers():
    assert log_covering_number(0.1, extent=1, n_features=1) == pytest.approx(math.log(10))
    assert log_covering_number(0.1, extent=1, n_features=300) == pytest.approx(300 * math.log(21))
    assert log_covering_number(1, extent=1, n_features=300) == 0
    square = log_covering_number(0.1, extent=1, n_features=4, domain="cube")
    assert square == pytest.approx(4 * math.log(10))


KERNEL = {"kernel_bound": 1.5, "kernel_spread": 0.04}


@pytest.mark.parametrize(
    ("task", "options", "ours", "published", "published_k"),
    [
        ("metric", {}, 8 * 2 * 0.1 * 4, 6.4, 3 * 81**50),
        ("metric", {"norm": "l1"}, 6.4, 6.4, 3 * 41**50),
        ("metric", {"norm": "l21"}, 6.4, 6.4, 3 * 41**50),
        ("metric", {"norm": "trace"}, 6.4, 6.4, 3 * 41**50),
        ("kernel-metric", KERNEL, 8 * 1.5 * 0.2 * 4, 8 * 1.5 * 0.2 * 2, 41**50),
        ("similarity", {}, 2 * 2 * 0.1 * 2, 2 * 2 * 4, 3 * 81**50),
    ],
)
def test_robustness_constants(task, options, ours, published, published_k):
    options = {"cell_diameter": 0.1, "max_norm": 2, "n_features": 50, "n_labels": 3, **options}
    result = robustness_constants(task, penalty=0.5, **options)
    assert result == pytest.approx((ours, math.log(3 * 81**50)))
    assert result.epsilon.guarantee
    result = robustness_constants(task, penalty=0.5, as_published=True, **options)
    assert result == pytest.approx((published, math.log(published_k)))
    is_proved = task == "metric" and "norm" not in options
    assert bound("occupied", **result._asdict()).guarantee == is_proved


@pytest.mark.parametrize(
    ("task", "value"),
    [
        ("metric", lambda a, b: 3 * (a - b) ** 2),
        ("similarity", lambda a, b: 3 * a * b),
        ("ranking", lambda a, b: 3 * (a - b)),
    ],
)
def test_robustness_constants_are_nearly_attained(task, value):
    epsilon, _ = robustness_constants(task, cell_diameter=0.01, max_norm=2, n_features=1, radius=3)
    assert 0.99 * epsilon <= abs(value(2, -2) - value(1.99, -1.99)) <= epsilon + 1e-12


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bound("best"), "method"),
        (lambda: bound("uniform", log_k=None), "needs log_k"),
        (lambda: bound("uniform", log_k=1), "fewer cells"),
        (lambda: bound("uniform", [0.5, 0.5]), "whole numbers"),
        (lambda: bound("uniform", [0]), "not all zero"),
        (lambda: bound("uniform", epsilon=math.nan), "epsilon"),
        (lambda: bound("uniform", robust_share=1.5), "robust_share"),
        (lambda: bound("uniform", cell_bounds=[1] * 4), "per-cell"),
        (lambda: bound("per-cell", cell_bounds=[2] * 4), "loss_bound"),
        (lambda: bound("per-cell", cell_bounds=[1]), "cell_bounds has 1"),
        (lambda: bound("total-variation", as_published=True), "not in the paper"),
        (lambda: occupied_cells_bound(5, height=1, scale=1, shape=0.5), "at least 2"),
        (lambda: CellCounts(1, 0), "low at most high"),
        (lambda: CellCounts(0, math.inf), "finite"),
        (lambda: CellCounts([0], [1, 1]), "every column"),
        (lambda: CellCounts(0, 1, bins=2.5), "bins"),
        (lambda: CellCounts(0, 1, labels=[1, 1]), "once"),
        (lambda: CellCounts(0, 1).log_k, "first update"),
        (lambda: CellCounts(0, 1).update([[0.5]], [1]), "labels="),
        (lambda: CellCounts(0, 1).merge(CellCounts(0, 1, bins=5)), "same ranges"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def table(cells):
    return dict(zip(map(tuple, cells.cells.tolist()), cells.counts.tolist(), strict=True))


def test_cell_counts_match_a_plain_count_however_rows_arrive():
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(0, 9, 500), rng.integers(-4, 5, 500), np.full(500, 7)]
    y = rng.choice(["ok", "fraud"], 500)
    expected = Counter(
        (min(a // 2, 3), min((b + 4) // 4, 1), 0, int(label == "fraud"))
        for (a, b, _), label in zip(X.tolist(), y, strict=True)
    )

    def grid():
        return CellCounts([0, -4, 7], [8, 4, 7], bins=[4, 2, 5], labels=["ok", "fraud"])

    chunked = grid().update(X[:0], y[:0])
    for start in range(0, 500, 7):
        chunked.update(X[start : start + 7], y[start : start + 7])
    shipped = pickle.loads(pickle.dumps(grid().update(X[200:], y[200:])))
    merged = grid().update(X[:200], y[:200]).merge(shipped).merge(grid())
    forms = X, sp.csc_array(X), pd.DataFrame(X), np.asfortranarray(X, np.float32), X.tolist()
    for cells in (chunked, merged, *(grid().update(form, y) for form in forms)):
        assert table(cells) == expected
        assert (cells.n_samples, cells.n_cells) == (500, len(expected))
        assert cells.log_k == pytest.approx(math.log(16))


def test_cells_stay_apart_on_huge_grids():
    cells = CellCounts(0, 1).update(np.r_[np.eye(300), np.zeros((2, 300))])
    assert cells.counts.tolist() == [1] * 300 + [2]
    assert cells.log_k == pytest.approx(300 * math.log(10))
    fine = CellCounts(0, 2**32, bins=2**32).update([[0], [256], [65_536], [2**32]])
    assert fine.cells[:, 0].tolist() == [0, 256, 65_536, 2**32 - 1]


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (pd.DataFrame({"a": [0, 0], "b": [0, 1.5]}), [0, 1], "Row 1 .* column 'b'"),
        ([[0, 0], [np.nan, 0]], [0, 1], "Row 1 .* nan in column 0"),
        ([[0, 0]], [2], "label 2"),
        ([[0, 0]], None, "Give y"),
        ([[0, 0, 0]], [0], "2 columns, not 3"),
        (pd.DataFrame({"b": [0], "a": [0]}), [0], "Column 0 is 'b'"),
    ],
)
def test_a_refused_update_changes_nothing(X, y, message):
    cells = CellCounts(0, 1, labels=[0, 1]).update(pd.DataFrame({"a": [0.5], "b": [0.5]}), [1])
    with pytest.raises(ValueError, match=message):
        cells.update(X, y)
    assert table(cells) == {(5, 5, 1): 1}


def test_the_memory_limit_counts_cells_and_not_rows(monkeypatch):
    monkeypatch.setattr(_limits, "MAX_BYTES", 10_000)
    cells = CellCounts(0, 1, bins=1000).update(np.zeros((100_000, 1)))
    cells.update(np.linspace(0, 0.4, 50)[:, None])
    with pytest.raises(ValueError, match="100 occupied cells"):
        cells.update(np.linspace(0.6, 1, 50)[:, None])
    assert cells.n_cells == 50
