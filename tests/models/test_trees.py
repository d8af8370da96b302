"""features="nonlinear": the trees, the steps on their leaves, and what users get from both."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.tree import DecisionTreeRegressor

import olp
from olp._models.pairing import ScoredRows, window_gradients
from olp._models.queries import query_gradients
from olp._models.trees import forest, growing
from olp._models.trees.ensemble import step_leaves
from olp._models.trees.growing import build_tree
from olp.losses._loss import LOSSES
from olp.trackers import BufferRegret, LiveAUC


def classifier(**params):
    return olp.AUCClassifier(features="nonlinear", random_state=0, **params)


def ranker(**params):
    return olp.PairwiseRanker(features="nonlinear", random_state=0, **params)


def saddle(n_rows, seed=0):
    """Rows, labels and true log-odds. No linear score beats chance."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, 4))
    odds = 3 * X[:, 0] * X[:, 1] - 1
    return X, (odds + rng.logistic(size=n_rows) > 0).astype(int), odds


X_TEST, Y_TEST, ODDS_TEST = saddle(4000, seed=1)
BEST_AUC = roc_auc_score(Y_TEST, ODDS_TEST)


@pytest.fixture(scope="module")
def fitted():
    return classifier().fit(*saddle(3000)[:2])


def followed(X, parents, columns, cuts, missing_moves=None):
    """Each row's leaf in one tree, by the definition of its splits."""
    leaves = np.zeros(len(X), int)
    for k in np.flatnonzero(parents >= 0):
        values = X[:, columns[k]]
        moves = values > cuts[k]
        if missing_moves is not None and missing_moves[k]:
            moves |= np.isnan(values)
        leaves[(leaves == parents[k]) & moves] = k + 1
    return leaves


def are_same_parts(first, second):
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))


@pytest.mark.parametrize("n_rows", [1, 2, 127, 128, 300])
def test_routing_follows_the_splits_of_columns_with_many_thresholds(n_rows):
    rng = np.random.default_rng(0)
    values = np.append(rng.standard_normal(400), [-np.inf, np.inf, 0.0, -0.0])
    X = rng.choice(values, (n_rows, 3))
    X[rng.random(X.shape) < 0.1] = np.nan
    trees, expected = forest.Forest(3, 64, 32), []
    for n_splits in [0, 1, 7, *[31] * 50]:
        tree = forest.Splits.empty(31)
        tree.parents[:n_splits] = rng.integers(1 + np.arange(n_splits))
        tree.columns[:], tree.thresholds[:] = rng.choice([0, 2], 31), rng.choice(values, 31)
        tree.missing_moves[:] = rng.random(31) < 0.5
        trees.add(tree)
        expected.append(followed(X, *tree))
        assert_array_equal(trees.leaves(X), expected)


def builders_sample(n_columns):
    rng = np.random.default_rng(0)
    ranks = rng.integers(200, size=(1000, n_columns))
    signs = np.sign(np.sin(ranks / 30).sum(axis=1) + rng.standard_normal(1000))
    return ranks, signs * rng.uniform(0.5, 2, 1000), rng.random((22, n_columns))


def test_exact_splits_are_scikit_learns():
    ranks, sums, draws = builders_sample(4)
    splits = build_tree(1.0 * ranks, growing.sorted_rows(ranks.T.copy()), sums, draws, 20, 4)
    peer = DecisionTreeRegressor(max_leaf_nodes=12, min_samples_leaf=20)
    peer.fit(ranks, np.sign(sums), np.abs(sums))
    assert len(splits[0]) == 11
    assert are_same_parts(followed(ranks, *splits[:3]), peer.apply(ranks))


def test_a_random_split_is_the_best_of_one_threshold_a_column():
    ranks, sums, draws = builders_sample(9)
    splits = build_tree(1.0 * ranks, np.empty((0, 1000), np.uint32), sums, draws, 20, 1)
    cuts = ranks.min(axis=0) + draws[0] * np.ptp(ranks, axis=0)
    peer = DecisionTreeRegressor(max_depth=1, min_samples_leaf=20)
    column = peer.fit(ranks > cuts, np.sign(sums), np.abs(sums)).tree_.feature[0]
    assert (splits[1][0], splits[2][0]) == (column, pytest.approx(cuts[column]))
    assert splits[3][0] == (np.mean(ranks[:, column] > cuts[column]) > 0.5)
    assert np.bincount(followed(ranks, *splits[:3])).min() >= 20


def test_routing_on_raw_values_matches_the_builder_on_ranks(monkeypatch):
    built = []

    def recorded(*arguments):
        built.append(build_tree(*arguments))
        return built[-1]

    monkeypatch.setattr(growing, "build_tree", recorded)
    rng = np.random.default_rng(0)
    X, y, _ = saddle(500)
    X[:, 0] = 1.7e12 + np.round(X[:, 0] * 8)  # float32 cannot tell these apart
    X[:, 1] *= 1e-300
    X[:, 2] = np.where(X[:, 2] > 0, 1.0, np.nextafter(1.0, 0.0))
    X[:, 3] = np.where(y, 1.7e308, -1.7e308) * rng.choice([1, -1], 500, p=[0.6, 0.4])
    X[rng.random(X.shape) < 0.1] = np.nan
    trees, slopes = forest.Forest(4, forest.MAX_TREES, forest.MAX_LEAVES), 0.5 - y
    for place in range(12):
        grower = growing.Grower(X, 4, slopes, rng)
        tree, leaves = grower.grow(slopes, forest.MAX_LEAVES, exact=place % 2 == 0)
        trees.add(tree)
        assert_array_equal(trees.leaves(X)[place], leaves)
        assert_array_equal(leaves, followed(grower.ranks.T, *built[-1][:3]))
        assert len(set(leaves)) > 8


@pytest.mark.parametrize("loss", LOSSES.values(), ids=list(LOSSES))
def test_slopes_are_the_derivatives_of_the_pair_loss(loss):
    rng = np.random.default_rng(0)
    scores, weights = rng.standard_normal(12), rng.random(12) + 0.5
    y = np.array([1.0, 0, 2, 1, 0, 0, 0, 1, 1, 1, 2, 2])

    def derivatives(pairs):
        pairs = [(i, j) if y[i] > y[j] else (j, i) for i, j in pairs if y[i] != y[j]]

        def total(at):
            return sum(weights[i] * weights[j] * loss.values(at[i] - at[j]) for i, j in pairs)

        nudges = 1e-6 * np.eye(12)
        return np.array([total(scores + h) - total(scores - h) for h in nudges]) / 2e-6, len(pairs)

    expected, _ = derivatives([(i, j) for i in range(5) for j in range(5, 12)])
    new, old = (scores[:5], y[:5], weights[:5]), (scores[5:], y[5:], weights[5:])
    assert_allclose(
        np.concatenate(window_gradients(loss.code, ScoredRows(*new), ScoredRows(*old))),
        expected,
        atol=1e-4,
    )

    first, n_first = derivatives([(i, j) for i in range(2, 5) for j in range(i)])
    second, n_second = derivatives([(i, j) for i in range(5, 12) for j in range(5, i)])
    slopes, exposure = query_gradients(
        loss.code, scores, y, weights, np.array([5, 12]), np.arange(12) >= 2
    )
    assert_allclose(slopes, first / n_first**0.5 + second / n_second**0.5, atol=1e-6)
    assert exposure == pytest.approx(n_first**0.5 + n_second**0.5)


def test_a_step_on_leaves_is_adagrad():
    leaves, slopes = np.array([[0, 0, 1]], np.uint8), np.array([1.0, 2.0, -1.0])
    weights, squares = np.zeros((1, 3)), np.array([[15.0, 2.0, 0.0]])
    step_leaves(leaves, slopes, weights, squares, 0.5, 1.0)
    assert_allclose(squares, [[24.0, 3.0, 0.0]])
    assert_allclose(weights, [[-0.3, 0.25, 0.0]])


def test_learns_what_no_linear_model_can(fitted):
    linear = LogisticRegression().fit(*saddle(3000)[:2])
    assert roc_auc_score(Y_TEST, linear.decision_function(X_TEST)) < 0.6
    assert fitted.score(X_TEST, Y_TEST) > BEST_AUC - 0.02
    assert not hasattr(fitted, "coef_")


def test_is_useful_after_a_few_hundred_rows():
    assert classifier().fit(*saddle(300)[:2]).score(X_TEST, Y_TEST) > BEST_AUC - 0.08


@pytest.mark.slow
@pytest.mark.parametrize("sign", [1, -1])
def test_a_stream_sorted_by_label(sign, fitted):
    X, y, _ = saddle(3000)
    order = np.argsort(sign * y, kind="stable")
    model = classifier().partial_fit(X[order], y[order])
    assert model.score(X_TEST, Y_TEST) > fitted.score(X_TEST, Y_TEST) - 0.01


def test_a_few_positives_at_the_very_end():
    X = np.random.default_rng(0).standard_normal((20_040, 3))
    X[-40:, 0] = np.linspace(0.9, 1.1, 40)
    model = classifier().partial_fit(X, np.arange(len(X)) >= 20_000)
    assert model.score(X_TEST[:, :3], np.abs(X_TEST[:, 0] - 1) < 0.1) > 0.97


@pytest.mark.slow
def test_a_long_stream_teaches_more_than_its_buffer_holds_in_the_same_memory():
    X, y, _ = saddle(60_000)
    model = classifier(buffer_size=256).fit(X[:20_000], y[:20_000])
    size = len(pickle.dumps(model))
    model.partial_fit(X[20_000:], y[20_000:])
    assert model._fitted.model.ensemble.forest.n_grown > forest.MAX_TREES
    assert len(pickle.dumps(model)) < size + 40_000 < 500_000
    assert model.score(X_TEST, Y_TEST) > BEST_AUC - 0.01


@pytest.mark.slow
def test_probabilities_hold_on_new_rows_although_the_trees_fitted_the_buffer():
    gaps, flagged = [], []
    for seed in (0, 2, 3, 4):  # 600 rows give each figure only to about ±0.02
        model = classifier().fit(*saddle(600, seed)[:2])
        predicted = model.predict_proba(X_TEST)[:, 1]
        sure = np.abs(predicted - 0.5) > 0.35
        right = (predicted > 0.5) == Y_TEST
        gaps.append(right[sure].mean() - np.abs(predicted[sure] - 0.5).mean() - 0.5)
        flagged.append(np.mean(model.decision_function(X_TEST) > model.threshold_for(0.1)))
    assert np.mean(gaps) == pytest.approx(0, abs=0.03)
    assert np.mean(flagged) == pytest.approx(0.1, abs=0.025)


def test_probabilities_claim_little_when_the_labels_are_noise():
    X, y, _ = saddle(600)
    model = classifier().fit(X, np.random.default_rng(2).permutation(y))
    coins = np.random.default_rng(3).random(4000) < y.mean()
    prior = log_loss(coins, np.full(4000, y.mean()))
    assert log_loss(coins, model.predict_proba(X_TEST)) < prior + 0.03


@pytest.mark.slow
@pytest.mark.parametrize("params", [{}, {"half_life": 300, "max_fpr": 0.1}, {"stratify": False}])
def test_calls_reads_and_files_leave_no_trace(params, tmp_path):
    X, y, _ = saddle(700)
    X[::7, 1] = np.nan
    params = {"buffer_size": 64, "trackers": [LiveAUC()], **params}
    whole, model = classifier(**params).fit(X, y), classifier(**params)
    for rows in np.split(np.arange(700), [1, 2, 9, 150, 151, 152, 400, 695]):
        model.partial_fit(X[rows], y[rows]).predict_proba(X[:3])
        model.save(tmp_path / "model.olp")
        model = olp.load(tmp_path / "model.olp")
    assert_array_equal(model.predict_proba(X), whole.predict_proba(X))
    assert model.trackers_[0].report() == whole.trackers_[0].report()


def test_a_row_scores_the_same_alone(fitted):
    alone = [fitted.decision_function(X_TEST[[row]])[0] for row in range(380, 390)]
    assert_array_equal(alone, fitted.decision_function(X_TEST)[380:390])


def test_a_file_without_buffers_predicts_the_same(fitted, tmp_path):
    fitted.save(tmp_path / "model.olp", buffers=False)
    loaded = olp.load(tmp_path / "model.olp")
    assert_array_equal(loaded.predict_proba(X_TEST), fitted.predict_proba(X_TEST))
    assert loaded.threshold_for(0.1) == fitted.threshold_for(0.1)


def test_saved_trees_must_fit_the_width(fitted):
    state = fitted._fitted.model.ensemble.forest._get_state()
    state["columns"][0, 0] = 4
    with pytest.raises(ValueError, match="width"):
        forest.Forest(4, forest.MAX_TREES, forest.MAX_LEAVES)._set_state(state)


def test_only_the_order_within_a_column_matters():
    X, y, _ = saddle(300)
    warped = np.exp(5 * X) * [1e-12, 1e12, 1, 1]
    plain, other = classifier().fit(X, y), classifier().fit(warped, y)
    assert np.corrcoef(plain.decision_function(X), other.decision_function(warped))[0, 1] > 0.98


def test_being_missing_is_itself_learned():
    X, _, _ = saddle(800)
    y = X[:, 3] > 0.5
    X[y, 0] = np.nan
    X = X[:, :3]
    assert classifier().fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.99


def test_sparse_rows_give_the_dense_model():
    X, y, _ = saddle(300)
    X[np.abs(X) < 0.5] = 0.0
    dense, sparse = classifier().fit(X, y), classifier().fit(sp.csr_matrix(X), y)
    assert_array_equal(sparse.predict_proba(sp.csr_matrix(X)), dense.predict_proba(X))


@pytest.mark.slow
@pytest.mark.parametrize("width", [1000, 2**24])
def test_finds_the_telling_columns_among_many(width):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=400)
    columns = rng.integers(width - 10, size=(400, 8))
    columns[:, 0] = width - 10 + 5 * y + rng.integers(5, size=400)
    X = sp.csr_matrix((np.ones(3200), columns.ravel(), np.arange(0, 3201, 8)), (400, width))
    X = X.toarray() if width == 1000 else X
    assert classifier().fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.99


def test_weights_count_only_relative_to_each_other():
    X, y, _ = saddle(1500)
    is_wrong = np.arange(1500) % 2 == 0
    y, weights = np.where(is_wrong, 1 - y, y), np.where(is_wrong, 0.01, 1.0)
    model = classifier().fit(X, y, weights)
    assert model.score(X_TEST, Y_TEST) > BEST_AUC - 0.05
    scaled = classifier().fit(X, y, weights * 2.0**100)
    assert_array_equal(scaled.predict_proba(X), model.predict_proba(X))


@pytest.mark.slow
def test_half_life_follows_a_reversal():
    X, y, _ = saddle(4000)
    y[3200:] = 1 - y[3200:]
    assert classifier(half_life=250).fit(X, y).score(X_TEST, 1 - Y_TEST) > BEST_AUC - 0.07
    assert classifier().fit(X, y).score(X_TEST, 1 - Y_TEST) < 0.6


@pytest.mark.parametrize("positive", [0, 1])
def test_max_fpr_pairs_positives_with_the_top_negatives_only(positive):
    model = classifier(max_fpr=0.25, pos_label=positive).partial_fit([[0.0]], [0], classes=[0, 1])
    scores = (1.0 if positive else -1.0) * np.append(np.arange(100) / 100, 0)
    y = np.array([1.0 - positive] * 100 + [positive])
    rows = (scores, y, np.ones(101))
    window = tuple(part[y.argsort(kind="stable")] for part in rows)
    slopes, _ = model._fitted.model._gradients(ScoredRows(*rows), ScoredRows(*window))
    assert_array_equal(slopes != 0, np.arange(101) >= 50)


def test_a_tiny_max_fpr_still_leaves_enough_negatives_to_learn_from():
    models = (classifier(max_fpr=share).fit(*saddle(600)[:2]) for share in (1e-6, None))
    tiny, plain = (roc_auc_score(Y_TEST, m.decision_function(X_TEST), max_fpr=0.05) for m in models)
    assert tiny > plain - 0.03


def test_a_sample_too_large_to_grow_trees_on_is_refused():
    with pytest.raises(ValueError, match="Growing trees"):
        classifier(buffer="all").fit(sp.csr_matrix((3_000_000, 1000)), np.zeros(3_000_000))


@pytest.mark.slow
@pytest.mark.parametrize(
    "params", [{"loss": "hinge"}, {"loss": "squared"}, {"average": False}, {"buffer": "fifo"}]
)
def test_other_settings_learn_too(params):
    assert classifier(**params).fit(*saddle(600)[:2]).score(X_TEST, Y_TEST) > BEST_AUC - 0.08


def test_live_auc_is_measured_before_learning():
    X, y, _ = saddle(1500)
    assert 0.75 < classifier(trackers=[LiveAUC()]).fit(X, y).trackers_[0].report().auc < BEST_AUC
    noise = classifier(trackers=[LiveAUC()]).fit(X[::-1], y).trackers_[0].report()
    assert noise.low < 0.5 < noise.high


@pytest.mark.parametrize("make", [classifier, ranker])
@pytest.mark.parametrize("params", [{"solver": "olp"}, {"alpha": 1}, {"norm": "l1"}, {"radius": 1}])
def test_settings_of_linear_models_are_refused(make, params):
    with pytest.raises(ValueError, match=f"{next(iter(params))}=.* is for linear models"):
        make(**params).fit(X_TEST[:20], Y_TEST[:20])


def test_unknown_features_and_regret_trackers_are_refused():
    with pytest.raises(ValueError, match="features must be one of"):
        olp.AUCClassifier(features="trees").fit(X_TEST[:20], Y_TEST[:20])
    with pytest.raises(ValueError, match=r"[Rr]egret"):
        classifier(trackers=[BufferRegret()]).fit(X_TEST[:20], Y_TEST[:20])


@pytest.mark.parametrize("is_sorted", [False, True])
def test_ranker_orders_graded_labels(is_sorted):
    X, _, odds = saddle(1500)
    order = np.argsort(odds) if is_sorted else np.arange(1500)
    model = ranker().partial_fit(X[order], np.round(odds[order]))
    assert model.score(X_TEST, np.round(ODDS_TEST)) > 0.85


def test_ranker_compares_within_queries_only():
    X, _, odds = saddle(1500)
    qid = np.arange(1500) // 10
    X[:, 2] = qid % 5
    y = np.round(odds) + 100 * X[:, 2]
    model = ranker().fit(X, y, qid=qid)
    assert model.score(X_TEST, np.round(ODDS_TEST)) > 0.85


def test_ranker_learns_from_stated_pairs():
    X, _, odds = saddle(2000)
    first_wins = (odds[:1000] > odds[1000:])[:, None]
    preferred = np.where(first_wins, X[:1000], X[1000:])
    model = ranker().partial_fit_pairs(preferred, np.where(first_wins, X[1000:], X[:1000]))
    assert model.score(X_TEST, np.round(ODDS_TEST)) > 0.85


def test_ranker_calls_leave_no_trace():
    X, _, odds = saddle(600)
    y, qid = np.round(odds), np.arange(600) // 50 * 3 + np.arange(600) % 3

    def run(step):
        model = ranker(buffer_size=100)
        for start in range(0, 400, step):
            rows = slice(start, min(start + step, 400))
            model = pickle.loads(pickle.dumps(model.partial_fit(X[rows], y[rows], qid=qid[rows])))
        for start in range(0, 100, step):
            rows = slice(start, start + step)
            model.partial_fit_pairs(X[400:500][rows], X[500:][rows])
            model = pickle.loads(pickle.dumps(model))
        return model.predict(X)

    assert_array_equal(run(37), run(400))
