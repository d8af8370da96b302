import functools

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp

import olp
from tests.explaining.tables import FAMILIES, orders


@functools.cache
def trained(features):
    return olp.AUCClassifier(features=features, random_state=0).fit(*orders())


def later(n_rows=1000):
    return orders(n_rows, seed=1, start="2025-06-01")[0]


def changed(model, X):
    found = model.drift(X).drop("(score)")
    return list(found.index[found.changed])


@pytest.mark.slow
@pytest.mark.parametrize("features", FAMILIES)
def test_later_rows_of_the_same_kind_have_not_changed(features):
    for n_rows in (1, 30, 1000):
        found = trained(features).drift(later(n_rows))
        assert list(found.index) == ["time", "amount", "noise", "city", "note", "(score)"]
        assert not found.changed.any()
    assert found["shift"].max() < 0.15


@pytest.mark.slow
@pytest.mark.parametrize("features", FAMILIES)
@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("amount", lambda X: 100 * X.amount),
        ("amount", lambda X: X.amount * np.where(X.index % 10, 1, 100)),
        ("amount", lambda X: 0),
        ("amount", lambda X: X.amount.where(X.index % 2 == 0)),
        ("city", lambda X: X.city.str[:2]),
        ("city", lambda X: "Rome"),
        ("city", lambda X: None),
        ("time", lambda X: None),
        ("note", lambda X: "see ticket"),
    ],
)
def test_a_change_is_found_in_its_own_column(features, column, change):
    assert changed(trained(features), later().assign(**{column: change})) == [column]


@pytest.mark.parametrize("features", FAMILIES)
def test_the_figures(features):
    (old, _), new, model = orders(), later(), trained(features)
    new["amount"] += 15
    new.loc[:199, "city"], new.loc[:499, "noise"] = "Nuuk", np.nan
    found = model.drift(new)
    assert found.missing["noise"] == pytest.approx(new.noise.isna().mean())
    assert found.missing_in_training["noise"] == pytest.approx(old.noise.isna().mean(), abs=0.01)
    assert found.unseen["city"] == pytest.approx(0.2, abs=0.001)
    assert found["shift"]["city"] == pytest.approx(0.2, abs=0.02)
    for name, read in (("amount", lambda X: X.amount), ("(score)", model.decision_function)):
        assert found["shift"][name] == pytest.approx(ks_2samp(read(old), read(new))[0], abs=0.05)


@pytest.mark.parametrize("keeps_rows", [True, False])
@pytest.mark.parametrize("factors", [[2], [0.5], [100] + [1] * 9, [0.01] + [1] * 9])
def test_amounts_of_many_sizes_in_another_unit(factors, keeps_rows, tmp_path):
    rng = np.random.default_rng(0)
    X, new = rng.lognormal(3, 1, (5000, 20)), rng.lognormal(3, 1, (1000, 20))
    model = olp.AUCClassifier(random_state=0).fit(X, rng.random(5000) < 0.05)
    model.save(tmp_path / "model.olp", buffers=keeps_rows)
    model = olp.load(tmp_path / "model.olp")
    assert not any(model.drift(new[:n_rows]).changed.any() for n_rows in (1, 3, 10, 100, 1000))
    new[:, 7] *= np.resize(factors, 1000)
    assert changed(model, new) == ["feature 7"]
    beyond = np.quantile(X[:, 7], [1 / 128, 127 / 128]).searchsorted(new[:, 7])
    extreme = np.bincount(beyond, minlength=3)[::2].max() / 1000
    assert model.drift(new).extreme["feature 7"] == pytest.approx(extreme, abs=0.015)


def test_a_season_is_no_change_but_some_cents_in_it_are():
    rng, days = np.random.default_rng(0), np.arange(8000) / 10
    X = (100 + 40 * np.sin(days / 58) + rng.normal(0, 20, 8000))[:, None]
    model = olp.AUCClassifier(random_state=0).fit(X[:7000], rng.random(7000) < 0.3)
    assert not changed(model, X[7000:])
    X[::10] *= 100
    assert changed(model, X[7000:]) == ["feature 0"]


def test_unseen_values_are_counted_among_very_many():
    users = pd.DataFrame({"user": [f"u{k}" for k in range(45_000)]})
    model = olp.AUCClassifier().fit(users[:40_000], np.arange(40_000) % 2)
    assert model.drift(users[25_000:]).unseen["user"] == pytest.approx(0.25, abs=0.02)
    assert not changed(model, users[40_000:])  # they always were new


def test_what_moved_on_in_training_may_move_on():
    rng = np.random.default_rng(0)
    rows = np.arange(6000)
    X = pd.DataFrame(
        {
            "year": 2000 + rows // 1500,
            "price": rows / 200 + rng.normal(size=6000),
            "campaign": [f"c{k}" for k in rows // 300],
            "expiry": pd.Timestamp("2025")
            + pd.to_timedelta(rows + rng.integers(900, size=6000), "D"),
        }
    )
    model = olp.AUCClassifier(random_state=0).fit(X[:4500], rng.integers(2, size=4500))
    assert model.drift(X[4500:])["shift"]["year"] == pytest.approx(1)
    assert not changed(model, X[4500:])


def test_an_array_and_its_rounded_copy_are_alike():
    X = np.random.default_rng(0).choice([0.1, 0.7], (2000, 3))
    model = olp.PairwiseRanker().fit(X, X.sum(axis=1))
    assert model.drift(X.astype(np.float32))["shift"][:3].max() < 0.03
    assert changed(model, X * [1, -1, 1]) == ["feature 1"]
