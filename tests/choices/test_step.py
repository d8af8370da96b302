"""The kernels against a twin, and their gradients against differences of the loss."""

from types import SimpleNamespace

import numpy as np
import pytest

from olp._models.choices import records as r
from olp._models.choices.keyed import in_use
from olp._models.choices.ranking import Ranking
from olp._models.choices.score import fade, log1p
from tests.choices.logs import clubs, shop
from tests.choices.twin import Twin, loss_of


@pytest.fixture(scope="module")
def run():
    """The model and its twin after one log, and each basket with the model's gradients for it."""
    log = clubs(130, n_users=6, n_items=12)
    log["item"] = log.item.where(log.index % 5 > 0, log.item.shift(7, fill_value="i0"))
    log["genres"] = [f"club{int(item[1:]) % 4} x{int(item[1:]) % 7}" for item in log.item]
    log = log.drop_duplicates(["time", "item"])
    estimator, twin, basket, closed = shop(), None, None, []
    for row, weight in zip(log.to_dict("records"), np.resize([1, 0.5, 2], len(log)), strict=True):
        model = estimator.partial_fit(row, [weight])._learned.model
        user, item, time = row["user"], row["item"], row["time"].timestamp()
        twin, held = twin or Twin(model.totals["weights"]), model.memory.basket[0]
        if basket and basket.context.time != time:
            if basket.influences:
                found = {name: held[name].copy() for name in ("slopes", "gradient", "pull")}
                closed.append((basket, dict(twin.factors), found))
                twin.step(basket)
            basket = None
        is_new, entering = item not in twin.words, []
        if is_new:
            twin.words[item], twin.factors[item] = row["genres"].split(), np.zeros(r.N_FACTORS)
        if basket is None:
            entering = [model.ids[slot] for slot in held["items"][: held["n_rivals"]]]
            basket = SimpleNamespace(items=[], features=[], expected=[], influences=[])
            basket.context, basket.n_rivals = twin.context(user, time), len(entering)
            n_own = min(3, len(recent := twin.recent(user)))
            sizes = np.maximum([len(recent), len(twin.log), len(twin.words)], 1)
            draws = np.array([n_own, 12 - n_own, 3]) / sizes
            twin.baskets[user] += 1
        for entry in entering + [item] * (not is_new):
            basket.items.append(entry)
            basket.features.append(twin.features(basket.context, entry))
            basket.expected.append(twin.expected(entry, draws, recent))
        if is_new:
            twin.factors[item] = in_use(model.memory.items)["factors"][-1].astype(float)
        else:
            basket.influences.append(weight)
        twin.count(user, item, time, weight)
    return model, twin, closed


def test_the_twin_learns_the_same_weights_and_factors(run):
    model, twin, closed = run
    assert len(closed) > 50
    np.testing.assert_allclose(model.totals["weights"], twin.weights, atol=2e-3)
    factors = [twin.factors[item] for item in model.ids[1:]]
    np.testing.assert_allclose(in_use(model.memory.items)["factors"][1:], factors, atol=2e-3)


def test_the_twin_gives_the_same_features_and_scores(run):
    model, twin, _ = run
    slots, users = np.arange(1, len(model.ids)), dict.fromkeys(row.user for row in twin.log)
    time, seen = twin.log[-1].time + 60, []
    for slot, user in enumerate(["a stranger", *users]):
        ranking, context = Ranking(model, slot, time), twin.context(user, time)
        features = np.array([twin.features(context, item) for item in model.ids[1:]])
        np.testing.assert_allclose(ranking.features(slots), features, atol=5e-3)
        np.testing.assert_allclose(ranking.scores(slots), features @ context.weights, atol=2e-2)
        seen.append(features)
    assert np.vstack(seen).any(axis=0).all()  # or else a feature went untested


def differences(function, point):
    steps = 1e-5 * np.eye(len(point))
    return [(function(point + step) - function(point - step)) / 2e-5 for step in steps]


@pytest.mark.parametrize("which", [10, 30, -1])
def test_the_gradients_are_those_of_the_loss(run, which):
    basket, factors, found = run[2][which]
    features, context = np.array(basket.features), basket.context
    scores, factors = features @ context.weights, np.array([factors[i] for i in basket.items])

    def of_taste(change):
        return loss_of(basket, scores + context.weights[r.DOT] * factors @ change)

    numerical = {
        "slopes": differences(lambda scores: loss_of(basket, scores), scores),
        "gradient": differences(lambda w: loss_of(basket, features @ w), context.weights),
        "pull": differences(of_taste, np.zeros(r.N_FACTORS)),
    }
    for name, wanted in numerical.items():
        assert np.abs(wanted).max() > 0.01
        np.testing.assert_allclose(found[name][: len(wanted)], wanted, atol=2e-3)


def test_the_quick_logarithm_and_exponential():
    values = np.geomspace(1e-6, 1e12, 300, dtype=np.float32)
    np.testing.assert_allclose(list(map(log1p, values)), np.log1p(values), atol=2e-5)
    np.testing.assert_allclose(list(map(fade, values)), np.exp(-values), atol=2e-5)
    assert log1p(np.float32(0)) == 0 and fade(np.float32(-3)) == 1
