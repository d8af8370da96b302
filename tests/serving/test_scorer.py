"""A scorer gives its model's very answers, with none of the model's heavy imports."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

import olp
from olp.losses import Loss
from olp.trackers import LiveAUC
from tests.estimators.common import outputs, stream
from tests.persist import format_1, write_fixtures
from tests.serving.events import FAMILIES, events, settings

FIRST = format_1.FOLDER.parent
SCORING = (olp.AUCClassifier, olp.PairwiseRanker)


def scorers(model, folder):
    model.save(folder / "whole.olp")
    model.save(folder / "light.olp", buffers=False)
    found = [model.scorer(), *map(olp.Scorer.load, [folder / "whole.olp", folder / "light.olp"])]
    return [*found, pickle.loads(pickle.dumps(found[1]))]


@pytest.mark.slow
@pytest.mark.parametrize("kind", SCORING)
@pytest.mark.parametrize("features", FAMILIES)
@pytest.mark.parametrize("shape", ["numbers", "mixed"])
def test_it_answers_as_the_model_did_whatever_the_model_learns(kind, features, shape, tmp_path):
    rows, y = events(shape)
    model = kind(**settings(shape, features)).fit(rows[:300], y[:300])
    new, copies = rows[300:], scorers(model, tmp_path)
    expected = outputs(model, new)
    cut = model.threshold_for(0.1) if kind is olp.AUCClassifier else None
    model.partial_fit(new, y[300:])
    for scorer in copies:
        assert isinstance(scorer, olp.Scorer) and not hasattr(scorer, "partial_fit")
        for X in (new, pd.DataFrame(new), pa.Table.from_pylist(new)):
            assert_array_equal(outputs(scorer, X), expected)
        assert_array_equal(outputs(scorer, new[0]), expected[:1])
        assert (scorer.n_samples_seen_, scorer.features_) == (300, features)
        assert scorer.kinds_ == model.kinds_
        assert scorer.threshold_for(0.1) == cut if cut else not hasattr(scorer, "predict_proba")


def test_arrays_frames_and_sparse_rows_of_plain_numbers():
    X, y = stream()
    X[0, 0], frame = np.nan, pd.DataFrame(X, columns=list("abcd"))
    model = olp.AUCClassifier(random_state=0).fit(X, np.array(["yes", "no"])[y])
    scorer = model.scorer()
    for rows in (X, X.tolist(), np.ma.masked_invalid(X), sp.coo_matrix(X), pd.DataFrame(X)):
        assert_allclose(outputs(scorer, rows), outputs(model, X))
    assert_array_equal(scorer.predict(X), model.predict(X))
    named = olp.AUCClassifier(random_state=0).fit(frame, y)
    for rows in (frame[list("dcba")], frame.to_dict("records"), frame.to_numpy()):
        assert_array_equal(outputs(named.scorer(), rows), outputs(named, frame))


@pytest.mark.parametrize(
    ("X", "words"),
    [
        (np.ones((2, 3)), "3 features, but .* expecting 4"),
        (np.ones(4), "Expected 2D array"),
        (np.ones((0, 4)), "0 sample"),
        ([[1, 2, np.inf, 4]], "infinity in row 0, column 2"),
        ([[1, 2, "x", 4]], "could not convert"),
        ([[1, 2, 3j, 4]], "Complex"),
        ({"a": 1}, "columns have no names"),
    ],
)
def test_bad_rows_are_refused(X, words):
    with pytest.raises(ValueError, match=words):
        olp.AUCClassifier().fit(*stream()).scorer().predict(X)


def test_what_cannot_be_a_scorer(tmp_path):
    with pytest.raises(NotFittedError):
        olp.AUCClassifier().scorer()
    with pytest.raises(TypeError, match="load"):
        olp.Scorer()
    with pytest.raises(ValueError, match=r"holds a MetricLearner.*olp\.load"):
        olp.Scorer.load(FIRST / "metric.olp")
    (tmp_path / "notes.olp").write_text("notes")
    with pytest.raises(ValueError, match="not an olp model file"):
        olp.Scorer.load(tmp_path / "notes.olp")


def test_a_users_code_need_not_be_handed_in(tmp_path):
    (X, y), loss = stream(), Loss(lambda m: (1 - m) ** 2, lambda m: 2 * (m - 1))
    own = {"loss": loss, "eta0": lambda t: 0.01, "buffer": format_1.Cursor(), "buffer_size": 16}
    model = olp.AUCClassifier(solver="olp", trackers=[LiveAUC()], **own).fit(X, y)
    for scorer in scorers(model, tmp_path):
        assert_array_equal(outputs(scorer, X), outputs(model, X))


@pytest.mark.parametrize("name", np.load(FIRST / "outputs.npz"))
def test_format_1(name):
    if isinstance(olp.load(FIRST / f"{name}.olp"), SCORING):
        scores = outputs(
            olp.Scorer.load(FIRST / f"{name}.olp"), write_fixtures.rows_for(name)[0][:8]
        )
        assert_allclose(scores, np.load(FIRST / "outputs.npz")[name], rtol=1e-5, atol=1e-7)
    else:
        with pytest.raises(ValueError, match="Open it with olp"):
            olp.Scorer.load(FIRST / f"{name}.olp")


def test_format_1_with_other_settings_and_from_the_command():
    expected = np.load(format_1.FOLDER / "outputs.npz")
    for name, (kind, _, _) in format_1.CASES.items():
        for path in format_1.FOLDER.glob(f"{name}*.olp") if kind in SCORING else ():
            if path.stem in (name, f"{name}-serving"):
                served = format_1.served(olp.Scorer.load(path), name)
                assert_allclose(served, expected[name], rtol=1e-5, atol=1e-7)
    table = format_1.table()[:20]
    for name in ("command", "command-serving"):
        scorer = olp.Scorer.load(format_1.FOLDER / f"{name}.olp")
        assert_allclose(scorer.predict_proba(table), expected[name], rtol=1e-5)
        for event, row in zip(table.to_dict("records"), expected[name], strict=True):
            assert_allclose(scorer.predict_proba(event)[0], row, rtol=1e-5)


COLD = """import json, sys, olp
event, scores = json.loads(sys.argv[1]), []
for path in sys.argv[2:]:
    scorer = olp.Scorer.load(path)
    scores.append(scorer.predict_proba(event)[0, 1])
first = {"pyarrow", "scipy.sparse"} & set(sys.modules)
for path in sys.argv[2:]:
    scorer = olp.Scorer.load(path)
    scorer.predict([event, event]), scorer.threshold_for(0.1), scorer.explain(event, top=2)
print(json.dumps([scores, sorted(first), sorted({"pandas", "sklearn"} & set(sys.modules))]))"""


@pytest.mark.slow
def test_a_fresh_process_scores_without_scikit_learn_or_pandas(tmp_path):
    (rows, y), paths, expected = events("text"), [], []
    event = json.dumps(rows[0], default=str)
    for features in FAMILIES:
        model = olp.AUCClassifier(**settings("text", features)).fit(rows, y)
        expected.append(model.predict_proba(json.loads(event))[0, 1])
        model.save(path := tmp_path / f"{features}.olp")
        olp.Scorer.load(path).predict_proba(rows[0])  # so that every kernel is in the cache
        paths.append(path)
    printed = subprocess.check_output([sys.executable, "-c", COLD, event, *paths])
    assert json.loads(printed) == [expected, [], []]
