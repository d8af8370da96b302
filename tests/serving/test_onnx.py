"""onnxruntime gives what the model does."""

import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression

import olp
from olp.export import to_onnx
from tests.cli.helpers import run
from tests.estimators.common import ESTIMATORS, stream
from tests.persist import write_fixtures
from tests.persist.format_1 import FOLDER
from tests.serving.events import events

EXPORTED = [name for name in ESTIMATORS if not any(w in name for w in ("eff", "simil", "kernel"))]


def ran(model, X):
    exported = to_onnx(model)
    onnx.checker.check_model(exported, full_check=True)
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, {"X": np.asarray(X, float)}), strict=True))


def assert_agrees(model, X):
    results = ran(model, X)
    assert results
    for method, result in results.items():
        expected = getattr(model, method)(X)
        assert result.shape == expected.shape
        assert_allclose(result, expected, rtol=1e-7, atol=0 if method == "predict_proba" else 1e-8)


def rows(gaps, n=600):
    """The second class comes first, and one column needs all the digits of a float64."""
    X, y = stream(n)
    y = np.array(["b", "a"])[y ^ y[0]]
    if gaps:
        X[:, 1] += 1e6 + X[:, 2] / 64
        X[(np.random.default_rng(0).random(X.shape) < 0.1) | (X > 2) & (X < 9)] = np.nan
    return X, y


@pytest.mark.parametrize("name", EXPORTED)
def test_each_model_with_missing_values(name):
    model = ESTIMATORS[name](random_state=0, buffer_size=128)
    X, y = rows(gaps=model.solver == "adaptive")
    y = y if name.startswith(("auc", "metric")) else 3.0 + (y == "a")
    assert_agrees(model.fit(X[:400], y[:400]), X)


@pytest.mark.parametrize(
    "params",
    [
        {"n_components": 2},
        {"n_components": 2, "loss": "hinge"},
        {"n_landmarks": 8},
        {"n_landmarks": 8, "n_components": 3},
        {"n_landmarks": 8, "solver": "olp"},
    ],
    ids=str,
)
def test_other_metrics(params):
    X, y = rows(gaps="solver" not in params)
    assert_agrees(olp.MetricLearner(random_state=0, **params).fit(X, y), X)


@pytest.mark.parametrize("n_rows", [1, 3, 12])
def test_forests_with_no_tree_or_trees_with_no_split(n_rows):
    X, y = rows(gaps=True)
    model = olp.AUCClassifier(features="nonlinear", random_state=0)
    assert_agrees(model.partial_fit(X[:n_rows], y[:n_rows]), X)


def test_a_row_on_a_threshold_goes_the_models_way():
    X, y = rows(gaps=True)
    model = olp.AUCClassifier(features="nonlinear", random_state=0).fit(X, y)
    forest, X = model._fitted.model.ensemble.forest, X[:100].copy()
    cuts = forest.thresholds[:100, 0]
    X[np.arange(100), forest.columns[:100, 0]] = np.where(np.isfinite(cuts), cuts, 0)
    assert_agrees(model, X)


@pytest.mark.parametrize("features", ["linear", "nonlinear"])
def test_a_model_of_sparse_rows(features):
    X, y = stream()
    X[::7, 0] = np.nan
    assert_agrees(olp.AUCClassifier(features=features).fit(sp.csr_matrix(X), y), X)


@pytest.mark.parametrize("name", ["auc", "auc-nonlinear", "ranker-nonlinear", "landmarks"])
def test_format_1(name):
    model = olp.load(FOLDER.parent / f"{name}.olp")
    assert_agrees(model, write_fixtures.rows_for(name)[0])


@pytest.mark.parametrize("features", ["linear", "nonlinear"])
def test_a_model_of_the_command_keeps_its_columns_and_its_code_for_missing(features, tmp_path):
    (X, y), path = stream(), str(tmp_path / "m.olp")
    X[::5, 0] = -999
    table = pd.DataFrame(X, columns=list("abcd")).assign(label=np.array(["no", "yes"])[y])
    table.to_csv(tmp_path / "t.csv", index=False)
    flags = f"--target label --ignore c --missing=-999 --features {features}".split()
    run(["train", str(tmp_path / "t.csv"), "--model", path, *flags])
    scorer = olp.Scorer.load(path)
    notes = {entry.key: json.loads(entry.value) for entry in to_onnx(scorer).metadata_props}
    assert notes == {"columns": ["a", "b", "d"], "classes": ["no", "yes"]}
    assert_allclose(ran(scorer, table[list("abd")])["predict_proba"], scorer.predict_proba(table))


def test_other_models_are_refused_with_the_reason():
    for features in ("linear", "effects", "nonlinear"):
        with pytest.raises(ValueError, match=r"'shop' \(category\).*Scorer"):
            to_onnx(olp.AUCClassifier(features=features).fit(*events("mixed", 50)))
    for name, words in [("auc-effects", "hash"), ("similarity", "two rows"), ("kernel-olp", "two")]:
        with pytest.raises(ValueError, match=words):
            to_onnx(ESTIMATORS[name]().fit(*stream(50)))
    with pytest.raises(ValueError, match="landmarks"):
        to_onnx(olp.MetricLearner(solver="olp", n_landmarks=9).partial_fit(*stream(5)))
    with pytest.raises(NotFittedError):
        to_onnx(olp.AUCClassifier())
    with pytest.raises(TypeError, match="LogisticRegression"):
        to_onnx(LogisticRegression())
