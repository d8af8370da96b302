"""Merged buffers against their exact laws, and merged models against one stream."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.stats import binomtest, chisquare

import olp
from olp._models.effects.stream import USUAL
from olp.buffers import Buffer, BufferPolicy
from olp.trackers import LiveAUC
from tests.models.test_effects import events

RARELY = 1e-4  # the seeds are fixed, so this is the chance that a right law was ever refused


def filled(policy, capacity, start, stop, seed):
    return Buffer(policy, capacity, seed).extend(np.arange(start, stop, dtype=float)[:, None])


def shards(policy, capacity, lengths, seeds):
    ends = itertools.pairwise(np.cumsum([0, *lengths]))
    return [filled(policy, capacity, *span, seed) for span, seed in zip(ends, seeds, strict=False)]


def nested(buffers):
    if len(buffers) == 1:
        return buffers[0]
    half = len(buffers) // 2
    return nested(buffers[:half]).merge(nested(buffers[half:]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "lengths", "n_later"),
    [
        ("rsx", (4, 3), 0),  # both sides are past their refill
        ("rsx", (1, 5), 0),
        ("rsx", (2, 2), 0),  # neither is
        ("rsx", (1, 1), 3),  # the refill comes after the merge
        ("rsx", (3, 2), 2),
        ("rsx2", (4, 2), 1),
        ("rsx", (3, 3, 3, 3), 0),
    ],
)
def test_merged_slots_are_independent_and_uniform_even_with_one_seed(policy, lengths, n_later):
    n_rows = sum(lengths) + n_later
    counts = np.zeros((n_rows, n_rows))
    for seed in range(600):
        merged = nested(shards(policy, 2, lengths, itertools.repeat(seed)))
        merged.extend(np.arange(sum(lengths), n_rows, dtype=float)[:, None])
        assert merged.n_seen == n_rows
        assert merged.rows[:, 0].tolist() == merged.positions.tolist()
        counts[tuple(merged.positions)] += 1
    assert chisquare(counts.ravel()).pvalue > RARELY


def test_nested_merges_with_one_seed_do_not_repeat_a_place_across_shards():
    """Shards with one seed hold the same places of their streams, which a shuffle would expose."""
    merged = nested(shards("rsx", 2000, [10**6 // 8] * 8, itertools.repeat(0)))
    shard, place = np.divmod(merged.positions, 10**6 // 8)
    assert chisquare(np.bincount(shard, minlength=8)).pvalue > RARELY
    n_repeats = 2000 - len(set(place.tolist()))
    assert n_repeats < 40  # 16 are expected by chance


@pytest.mark.slow
@pytest.mark.parametrize(("lengths", "n_later"), [((4, 3), 0), ((1, 5), 0), ((2, 2), 2)])
def test_a_merged_rs_buffer_is_a_uniform_subset(lengths, n_later):
    n_rows = sum(lengths) + n_later
    counts = dict.fromkeys(itertools.combinations(range(n_rows), 2), 0)
    for seed in range(0, 1200, 2):
        merged = nested(shards("rs", 2, lengths, [seed, seed + 1]))
        merged.extend(np.arange(sum(lengths), n_rows, dtype=float)[:, None])
        counts[tuple(sorted(merged.positions.tolist()))] += 1
    assert chisquare(list(counts.values())).pvalue > RARELY


def test_buffers_with_room_are_joined_and_left_alone():
    for policy, capacity in (("rsx", 9), ("all", 1)):
        first, second = shards(policy, capacity, (4, 5), (0, 0))
        assert first.merge(second).positions.tolist() == list(range(9))
        assert second.positions.tolist() == list(range(5))


def test_an_empty_side_changes_nothing_and_sparse_rows_stay_sparse():
    rows = sp.random(40, 6, density=0.3, format="csr", random_state=0)
    full, empty = Buffer("rsx", 8, 0).extend(rows), Buffer("rsx", 8, 0)
    for merged in (full.merge(empty), empty.merge(full)):
        assert merged.positions.tolist() == full.positions.tolist()
        merged.extend(rows)
        assert (merged.rows != rows[merged.positions % 40]).nnz == 0
        assert 0 < (merged.positions >= 40).sum() < 8


class Short(BufferPolicy):
    def choose(self, t, capacity, rng):
        return []

    def merge(self, n_first, n_second, capacity, rng):
        return np.array([0]), np.array([0])


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        (("fifo", 30), ("fifo", 30), "FIFO policy cannot be merged"),
        (("rsx", 3), ("rs", 3), "policy or capacity"),
        (("rsx", 3), ("rsx", 4), "policy or capacity"),
        ((Short(), 3), (Short(), 3), "2 slots, not 3"),
    ],
)
def test_buffers_that_cannot_merge_say_why(first, second, reason):
    with pytest.raises(ValueError, match=reason):
        filled(*first, 0, 5, 0).merge(filled(*second, 5, 10, 0))


def table(n_rows, seed=0):
    """Raw columns of very different scales, of which two matter."""
    rng = np.random.default_rng(seed)
    Z = rng.standard_normal((n_rows, 5))
    signal = 2 * Z[:, 0] - Z[:, 1] + 0.5 * rng.standard_normal(n_rows)
    return Z * [1, 1e3, 1e-3, 1, 5] + [0, 0, 0, 1e6, 0], Z, signal


def learn_apart(make, X, y, cuts):
    return [make().partial_fit(X[a:b], y[a:b]) for a, b in itertools.pairwise(cuts)]


KINDS = {
    "auc": (olp.AUCClassifier, {}),
    "auc-shared-buffer": (olp.AUCClassifier, {"stratify": False, "buffer": "rs"}),
    "auc-partial": (olp.AUCClassifier, {"max_fpr": 0.3}),
    "auc-last": (olp.AUCClassifier, {"average": False, "norm": "l1", "radius": 3.0}),
    "auc-olp": (olp.AUCClassifier, {"solver": "olp"}),
    "auc-oam": (olp.AUCClassifier, {"solver": "oam-gra", "eta0": 1e-3}),
    "ranker": (olp.PairwiseRanker, {}),
    "ranker-olp": (olp.PairwiseRanker, {"solver": "olp"}),
    "entropy": (olp.EntropyRegressor, {}),
    "metric": (olp.MetricLearner, {}),
    "metric-low-rank": (olp.MetricLearner, {"n_components": 2}),
    "metric-hinge": (olp.MetricLearner, {"loss": "hinge"}),
    "similarity": (olp.SimilarityLearner, {}),
    "kernel": (olp.KernelLearner, {}),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_merged_model_is_about_as_good_as_one_stream_and_goes_on(kind):
    Estimator, params = KINDS[kind]
    X, Z, signal = table(4500)
    X = Z if "solver" in params else X
    y = signal if kind.startswith(("ranker", "entropy")) else signal > 0.5
    seeds, test = itertools.count(), (X[3500:], y[3500:])

    def make():
        return Estimator(buffer_size=256, random_state=next(seeds), **params)

    models = learn_apart(make, X, y, [0, 701, 2003, 3000])
    before = pickle.dumps(models)
    merged, whole = olp.merge(models, random_state=0), make().fit(X[:3000], y[:3000])
    assert pickle.dumps(models) == before
    assert merged.n_samples_seen_ == 3000
    assert merged.score(*test) > whole.score(*test) - 0.02

    again = pickle.loads(pickle.dumps(olp.merge(models, random_state=0)))
    for model in (merged, again, whole):
        model.partial_fit(X[3000:3500], y[3000:3500])
    assert merged.n_samples_seen_ == 3500
    assert again.score(*test) == merged.score(*test) > whole.score(*test) - 0.02


@pytest.mark.parametrize("solver", ["adaptive", "olp"])
@pytest.mark.parametrize("stratify", [True, False])
def test_models_that_met_the_classes_in_opposite_orders_agree(solver, stratify):
    _, X, signal = table(2000)
    y = np.where(signal > 1, "fraud", "fine")
    y[[0, 1000]] = "fraud", "fine"
    params = {"solver": solver, "stratify": stratify, "buffer_size": 512, "random_state": 0}
    models = learn_apart(lambda: olp.AUCClassifier(**params), X, y, [0, 1000, 2000])
    for merged in (olp.merge(models, random_state=0), olp.merge(models[::-1], random_state=0)):
        assert merged.classes_.tolist() == ["fine", "fraud"]
        assert merged.classes_.dtype == y.dtype
        mean = np.mean([model.coef_ for model in models], axis=0)
        np.testing.assert_allclose(merged.coef_, mean, atol=0.05 * np.abs(mean).max())
        assert merged.predict_proba(X)[:, 1].mean() == pytest.approx(
            np.mean(y == "fraud"), abs=0.03
        )


def test_the_buffer_of_nested_merges_samples_each_class_of_every_shard_with_one_seed():
    lengths = np.array([300, 900, 600, 1207])
    X = np.arange(lengths.sum(), dtype=float)[:, None]
    y = X[:, 0] % 3 == 0
    y[300] = False  # so that one model numbers the classes the other way round
    models = learn_apart(
        lambda: olp.AUCClassifier(buffer_size=400, random_state=0), X, y, [0, *lengths.cumsum()]
    )
    halves = [olp.merge(pair, random_state=0) for pair in (models[:2], models[2:])]
    merged = olp.merge(halves, random_state=0)
    rows, reservoir = merged._fitted.model.reservoir.contents(), merged._fitted.model.reservoir
    assert rows.X[:, 0].tolist() == rows.position.tolist()
    assert rows.y.tolist() == [0] * 200 + [1] * 200 == (~y[rows.position]).tolist()
    assert [sampler.n_seen for sampler in reservoir.samplers] == [y.sum(), (~y).sum()]
    counts = np.bincount(lengths.cumsum().searchsorted(rows.position, side="right"))
    assert chisquare(counts, 400 * lengths / lengths.sum()).pvalue > RARELY
    merged.partial_fit(X, y)
    n_new = int((reservoir.contents().position >= len(X)).sum())
    assert binomtest(n_new, 400, 0.5).pvalue > RARELY


def test_column_statistics_are_those_of_all_the_rows():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (3000, 4)) * [1, 1e-3, 1, 1] + [0, 1e6, 3, 0]
    X[1500:, 0] += 5
    X[rng.random(3000) < 0.2, 2] = np.nan
    X[rng.random(3000) < 0.5, 3] = 0
    X[:, 3] = np.where(np.arange(3000) < 1500, 0, X[:, 3])
    y = rng.integers(3, size=3000)
    merged = olp.merge(learn_apart(olp.MetricLearner, X, y, [0, 1500, 3000]))
    np.testing.assert_allclose(merged.mean_, np.nanmean(X, axis=0), rtol=0, atol=0.01)
    np.testing.assert_allclose(merged.scale_[:3], np.nanstd(X, axis=0)[:3], rtol=0.01)
    assert merged.mean_[1] == pytest.approx(X[:, 1].mean(), abs=1e-5)


def test_weights_meet_in_raw_units_when_shards_differ_in_spread():
    X, _, signal = table(8000)
    order = np.concatenate([np.flatnonzero(abs(X[:, 0]) < 1), np.flatnonzero(abs(X[:, 0]) >= 1)])
    cuts = [0, int(np.sum(abs(X[:, 0]) < 1)), 8000]
    models = learn_apart(
        lambda: olp.EntropyRegressor(random_state=0), X[order], signal[order], cuts
    )
    np.testing.assert_allclose(olp.merge(models).coef_[:2], [2, -1e-3], rtol=0.04)


def test_a_timestamp_does_not_take_over_when_shards_are_far_apart_in_time():
    X, _, signal = table(3000)
    X[:, 3] = 1.7e9 + np.arange(3000) + 1e7 * (np.arange(3000) // 1000)
    models = learn_apart(
        lambda: olp.AUCClassifier(random_state=0), X, signal > 0, range(0, 3001, 1000)
    )
    assert olp.merge(models).score(X, signal > 0) > 0.98


def test_sparse_shards_keep_the_words_that_only_one_saw():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=2000)
    words = 1000 * (np.arange(2000) // 1000) + 10 * y + rng.integers(10, size=2000)
    X = sp.csr_matrix((np.ones(2000), (np.arange(2000), words)), shape=(2000, 5000))
    models = learn_apart(lambda: olp.AUCClassifier(random_state=0), X, y, [0, 1000, 2000])
    merged = olp.merge(models)
    assert merged.score(X, y) == 1
    np.testing.assert_allclose(merged.coef_, models[0].coef_ + models[1].coef_, rtol=0.2)


def test_a_model_that_saw_no_pair_adds_its_rows_but_has_no_say():
    X, _, signal = table(2000)
    y = signal > 0
    both = olp.AUCClassifier(random_state=0).fit(X[:1000], y[:1000])
    one = olp.AUCClassifier().partial_fit(X[1000:][y[1000:]], y[1000:][y[1000:]])
    none = olp.AUCClassifier().partial_fit(X[:0], y[:0])
    merged = olp.merge([none, one, both])
    np.testing.assert_allclose(merged.coef_[0, :2], both.coef_[0, :2], rtol=0.03)
    assert merged.n_samples_seen_ == 1000 + y[1000:].sum()
    assert merged.classes_.dtype == bool


def test_metric_shards_may_hold_different_classes():
    X, _, signal = table(900)
    y = np.array(list("abcd"))[np.digitize(signal, [-1, 0, 1])]
    parts = [np.flatnonzero(np.isin(y, list(names))) for names in ("dc", "abc")]
    merged = olp.merge([olp.MetricLearner().fit(X[part], y[part]) for part in parts])
    assert merged.classes_.tolist() == list("abcd")
    rows = merged._fitted.model.reservoir.contents()
    names = np.array(merged._fitted.labels.seen)[rows.y.astype(int)]
    assert names.tolist() == y[np.concatenate(parts)].tolist()


def test_a_query_can_go_on_after_a_merge():
    X = np.array([[0.0, 1], [1, 0], [2, 3]])
    models = [olp.PairwiseRanker(solver="olp", average=False) for _ in range(2)]
    for k, model in enumerate(models):
        model.partial_fit(X[k : k + 1], [0], qid=["ab"[k]])
    merged = olp.merge(models).partial_fit(X[2:], [1], qid=["b"])
    assert merged.coef_[1] / merged.coef_[0] == pytest.approx(3)
    with pytest.raises(ValueError, match="with qid"):
        olp.merge([models[0], olp.PairwiseRanker(solver="olp", average=False).fit(X, [0, 1, 2])])


def test_trackers_are_dropped_and_the_result_can_be_saved(tmp_path):
    X, _, signal = table(600)
    X, y = pd.DataFrame(X, columns=list("abcde")), signal > 0
    tracked = olp.AUCClassifier(trackers=[LiveAUC()]).fit(X[:300], y[:300])
    merged = olp.merge([tracked, olp.AUCClassifier().fit(X[300:], y[300:])])
    assert (merged.trackers, merged.trackers_) == (None, [])
    assert tracked.trackers_[0].report().n_samples == 300
    merged.save(tmp_path / "model.olp")
    loaded = olp.load(tmp_path / "model.olp")
    assert loaded.feature_names_in_.tolist() == list("abcde")
    assert np.array_equal(loaded.partial_fit(X, y).coef_, merged.partial_fit(X, y).coef_)


def test_a_merged_effects_model_keeps_the_latest_clock():
    X, y = events(4000, base=0.0)[:2]
    early, late = (
        olp.AUCClassifier(random_state=0).fit(X[part], y[part])
        for part in (slice(3000), slice(3000, None))
    )
    merged = olp.merge([early, late])
    ours, its = merged._fitted.model.posterior, late._fitted.model.posterior
    np.testing.assert_array_equal(ours.clock, its.clock)
    np.testing.assert_array_equal(
        ours.totals[USUAL:] * merged._fitted.sign, its.totals[USUAL:] * late._fitted.sign
    )


def test_models_that_cannot_merge_say_why(tmp_path):
    X, _, signal = table(20)
    y = (signal > 0).astype(int)

    def auc(X=X, y=y, **params):
        return olp.AUCClassifier(**params).partial_fit(X, y)

    auc().save(tmp_path / "served.olp", buffers=False)
    same, frame = auc(), pd.DataFrame(X, columns=list("abcde"))
    cases = {
        "at least one": [],
        "listed twice": [same, same],
        "AUCClassifier' against 'PairwiseRanker": [same, olp.PairwiseRanker().fit(X, y)],
        "number of columns, 5 against 4": [same, auc(X[:, 1:])],
        "names, 'a' against 'e'": [auc(frame), auc(frame[list("edcba")])],
        "'dense' against 'sparse'": [same, auc(sp.csr_matrix(X))],
        "alpha, 0.0 against 0.1": [same, auc(alpha=0.1)],
        "differ in buffer,": [same, auc(buffer="rs")],
        "third class, 2": [same, auc(y=2 * y)],
        "mixes text and numbers": [same, auc(y=y.astype(str))],
        "FIFO": [auc(buffer="fifo"), auc(buffer="fifo")],
        "half_life": [auc(half_life=9), auc(half_life=9)],
        "own trees": [auc(X[:0], y[:0], features="nonlinear"), same],
        "own landmarks": [olp.MetricLearner(n_landmarks=3).partial_fit(X[:0], y[:0])],
        "Model 1 was saved without its buffers": [same, olp.load(tmp_path / "served.olp")],
        "not fitted": [same, olp.AUCClassifier()],
    }
    for reason, models in cases.items():
        with pytest.raises(ValueError, match=reason):
            olp.merge(models)
    for models in (same, [same, "model.olp"]):
        with pytest.raises(TypeError):
            olp.merge(models)
