import functools
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

import olp
from olp._estimators.summary import overview_of
from tests.explaining.tables import CITIES, FAMILIES, orders, scores_of

KINDS = [olp.AUCClassifier, olp.PairwiseRanker]
FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"
every_model = pytest.mark.parametrize(
    ("kind", "features"), [(kind, features) for kind in KINDS for features in FAMILIES]
)


@functools.cache
def trained(kind, features):
    return kind(features=features, random_state=0).fit(*orders())


def new_rows():
    table = orders(300, seed=1, start="2025-03-30")[0].set_axis(range(7, 307))
    table.loc[7, ["time", "amount", "city", "note"]] = None
    table.loc[8, "city"] = "Nuuk"
    return table


@pytest.mark.slow
@every_model
def test_shares_and_reasons_add_up_to_the_score(kind, features):
    model, X = trained(kind, features), new_rows()
    shares, reasons = model.explain(X), model.explain(X, top=3)
    assert shares.index.equals(X.index)
    assert_allclose(shares.sum(axis=1), scores_of(model, X), atol=1e-9)
    assert_allclose(reasons.sum(axis=1, numeric_only=True), scores_of(model, X), atol=1e-9)
    largest = np.sort(shares.drop(columns="(baseline)").abs(), axis=1)[:, :-4:-1]
    assert_allclose(reasons.filter(like="share").abs(), largest)
    # What is left over must not hide an effect that the terms missed.
    assert shares["(baseline)"].std() < 1e-5
    assert np.abs(shares.get("(uncertainty)", np.zeros(1))).mean() < 0.1


@every_model
def test_the_shares_follow_the_true_effects(kind, features):
    model, X = trained(kind, features), new_rows()[2:]
    shares = model.explain(X)
    truths = {
        "amount": X.amount,
        "city": X.city.map(CITIES),
        "note": X.note.str.contains("URGENT"),
        "hour of time": X.time.dt.hour < 6,
    }
    assert all(shares[name].corr(truth * 1.0) > 0.7 for name, truth in truths.items())
    importances = model.importances()
    assert importances.index[0] == "amount"
    assert set(importances.index[:4]) == set(truths)
    assert_allclose(importances[list(truths)], shares[list(truths)].std(), rtol=0.2)
    assert shares[list(truths)].mean().abs().max() < 0.25


@every_model
def test_reasons_hold_the_rows_own_values(kind, features):
    model = trained(kind, features)
    event = {"time": "2025-03-30 03:10", "amount": 171.5, "noise": None, "city": "Oslo"}
    event["note"] = "w1 Urgent w2"
    reasons = model.explain(event, top=60)
    assert_frame_equal(reasons, model.explain(pd.DataFrame([event]), top=60))
    names = reasons.filter(like="reason").iloc[0].tolist()
    assert {"amount=171.5", "city=Oslo", "hour of time=3"} <= set(names[:6])
    assert "weekday of time=Sunday" in names
    assert any(name.startswith('note has "urgent"') for name in names[:6])


@pytest.mark.slow
@every_model
def test_a_model_without_buffers_tells_the_same(kind, features, tmp_path):
    model, X = trained(kind, features), new_rows()
    model.save(tmp_path / "m.olp", buffers=False)
    serving = olp.load(tmp_path / "m.olp")
    assert_frame_equal(serving.explain(X), model.explain(X))
    assert_series_equal(serving.importances(), model.importances())
    assert_frame_equal(serving.drift(X), model.drift(X))
    scorer = olp.Scorer.load(tmp_path / "m.olp")
    assert_frame_equal(pd.DataFrame(scorer.explain(X, top=2), X.index), model.explain(X, top=2))


@pytest.mark.parametrize("features", ["linear", "effects"])
def test_a_file_names_no_word_and_no_rare_value(features, tmp_path):
    X, y = orders(400)
    X.loc[3, ["note", "city"]] = "zqzqword", "zqzqcity"
    model = olp.AUCClassifier(features=features).fit(X, y)
    for buffers in (True, False):
        model.save(tmp_path / "m.olp", buffers=buffers)
        assert b"zqzq" not in (tmp_path / "m.olp").read_bytes()


@pytest.mark.slow
def test_a_scorer_explains_a_dict_without_the_large_libraries(tmp_path):
    trained(olp.AUCClassifier, "nonlinear").save(tmp_path / "m.olp")
    code = f"""import olp, sys
reasons = olp.Scorer.load({str(tmp_path / "m.olp")!r}).explain({{"amount": 190}}, top=1)
large = {{"pandas", "sklearn", "scipy.stats", "pyarrow"}}
print(*reasons["reason_1"], *large & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "amount=190\n"


@pytest.mark.parametrize("first", [0, 1])
def test_a_linear_share_is_the_coefficient_times_the_distance_from_the_mean(first):
    rng = np.random.default_rng(0)
    X = rng.normal([5, -3, 0], [1, 10, 0.1], (500, 3))
    y = (X[:, 0] + rng.normal(size=500) > 5).astype(int)
    y[0] = first
    model = olp.AUCClassifier(buffer="all").fit(X, y)
    held = model.buffer_.rows
    shares = model.explain(X).drop(columns="(baseline)")
    assert list(shares) == ["feature 0", "feature 1", "feature 2"]
    assert_allclose(shares, model.coef_ * (X - held.mean(axis=0)), atol=1e-9)
    assert_allclose(model.explain(X).sum(axis=1), model.decision_function(X))
    assert_allclose(model.importances()[list(shares)], np.abs(model.coef_[0]) * held.std(axis=0))


def test_a_tree_s_credit_is_the_change_in_the_mean_leaf_weight_along_the_path():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 3))
    model = olp.PairwiseRanker(features="nonlinear", buffer="all").fit(X, X[:, 0] * X[:, 1])
    leaves, held = model._fitted.model.ensemble, model.buffer_.rows
    forest, expected = leaves.forest, np.zeros((5, 3))
    for tree, own in enumerate(forest.leaves(held)):
        weights, at = leaves.served[tree, own], np.zeros(len(held), int)
        for k, parent in enumerate(forest.parents[tree][forest.parents[tree] >= 0]):
            j, was = forest.columns[tree, k], at == parent
            at[was & (held[:, j] > forest.thresholds[tree, k])] = k + 1
            for row in np.flatnonzero(was[:5]):
                expected[row, j] += weights[at == at[row]].mean() - weights[was].mean()
    assert_allclose(model.explain(held[:5]).iloc[:, 1:], expected, atol=5e-3)


def test_pairs_and_bursts_have_terms_of_their_own():
    rng = np.random.default_rng(0)
    shop, item = rng.integers(8, size=(2, 8000))
    in_burst = (shop == 3) & (np.arange(8000) > 7700)
    y = (2.0 * (-1) ** (shop + item) + 6 * in_burst + rng.logistic(size=8000) > 1).astype(int)
    X = pd.DataFrame({"shop": [f"s{k}" for k in shop], "item": [f"i{k}" for k in item]})
    model = olp.AUCClassifier(random_state=0).fit(X, y)
    assert model.importances().index[0] == "shop × item"
    reasons = model.explain({"shop": "s3", "item": "i1"}, top=2).iloc[0]
    assert {reasons.reason_1, reasons.reason_2} == {"shop=s3 × item=i1", "shop=s3, lately"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"solver": "olp"}, {"solver": "oam-seq"}, {"features": "nonlinear"}]
)
def test_sparse_rows_get_only_the_columns_that_matter_to_them(options):
    rng = np.random.default_rng(0)
    X = sp.random(600, 5000, 0.002, "lil", random_state=0)
    X[:, 70] = (rng.random((600, 1)) < 0.4) * 1.0
    X, y = X.tocsr(), X[:, 70].toarray().ravel() + rng.normal(0, 0.4, 600) > 0.5
    model = olp.AUCClassifier(random_state=0, **options).fit(X, y)
    rows = X[X[:, 70].nonzero()[0][:9]]
    shares = model.explain(rows)
    assert shares.shape[1] < 1000
    assert_allclose(shares.sum(axis=1), model.decision_function(rows))
    assert model.explain(rows, top=1).reason_1.mode()[0] == "feature 70=1"
    assert model.importances().index[0] == "feature 70"


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"features": name} for name in FAMILIES] + [{"solver": "olp"}])
def test_a_ranker_of_stated_pairs_has_importances_however_it_was_cut(options):
    A, B = np.random.default_rng(0).normal(size=(2, 2500, 3))
    is_better = (A[:, [1]] > B[:, [1]]) ^ (np.arange(2500)[:, None] % 9 == 0)
    A, B = np.where(is_better, A, B), np.where(is_better, B, A)
    whole = olp.PairwiseRanker(random_state=0, **options).partial_fit_pairs(A, B)
    cut = olp.PairwiseRanker(random_state=0, **options)
    for part in np.split(np.arange(2500), [1, 1024, 1025, 2100]):
        cut = pickle.loads(pickle.dumps(cut.partial_fit_pairs(A[part], B[part])))
    assert whole.importances().index[0] == "feature 1"
    assert_series_equal(whole.importances(), cut.importances())


@pytest.mark.slow
@pytest.mark.parametrize("n_rows", [1, 2, 9])
@every_model
def test_a_model_of_very_few_rows(kind, features, n_rows):
    X, y = orders(50)
    model = kind(features=features, columns={"note": "text"}).partial_fit(X[:n_rows], y[:n_rows])
    for served in (model, model.scorer()):
        assert_allclose(sum(dict(served.explain(X)).values()), scores_of(model, X), atol=1e-9)


@pytest.mark.slow
def test_names_are_the_same_for_any_cutting_and_merged():
    rng = np.random.default_rng(0)
    rare = rng.integers(50, size=6000).astype(str)
    ids = np.char.add("u", np.where((np.arange(6000) > 4000) & (rng.random(6000) < 0.1), "X", rare))
    X, y = pd.DataFrame({"user": ids, "x": rng.normal(size=6000)}), (ids == "uX") * 1
    y[::7] = 1
    whole, cut = (olp.AUCClassifier(random_state=0) for _ in range(2))
    whole.fit(X, y)
    for part in np.split(np.arange(6000), [70, 71, 72, 2500]):
        rows = X.iloc[part] if len(part) > 1 else X.iloc[part[0]].to_dict()
        cut = pickle.loads(pickle.dumps(cut.partial_fit(rows, y[part])))
    np.testing.assert_equal(*(model._fitted.columns.get_state() for model in (whole, cut)))
    halves = [olp.AUCClassifier().fit(X[part], y[part]) for part in np.s_[:3000, 3000:]]
    for model in (whole, olp.merge(halves)):
        bars = next(one for one in overview_of(model._fitted)["effects"] if one["name"] == "user")
        assert bars["labels"][0] == "uX"


@pytest.mark.parametrize("name", ["command", "command-serving"])
def test_a_table_model_of_format_1_is_explained_by_its_columns(name):
    model = olp.load(FIXTURES / "more" / f"{name}.olp")
    X = pd.read_csv(FIXTURES / "more" / "sales.csv")
    shares = model.explain(X)
    assert set(shares) == {"(baseline)", *model.kinds_}
    assert_allclose(shares.sum(axis=1), model.decision_function(X))
    reasons = model.explain(X, top=9).filter(like="reason")
    assert not any(re.search(r"\(\w+ \d+\)", reason) for reason in reasons.to_numpy().flat)
    if name == "command":
        assert set(model.importances().index) == set(model.kinds_)
        assert not model.drift(X).changed.any()
    else:
        with pytest.raises(ValueError, match="holds no training rows"):
            model.importances()


def test_bad_arguments():
    model = trained(olp.AUCClassifier, "linear")
    with pytest.raises(ValueError, match="top"):
        model.explain(new_rows(), top=0)
    with pytest.raises(ValueError, match="top may be at most 10,000"):
        model.explain(new_rows(), top=10**9)
    with pytest.raises(ValueError, match="'amount'"):
        model.explain(new_rows().assign(amount="lots"))
    with pytest.raises(ValueError, match="not fitted"):
        olp.AUCClassifier().importances()
