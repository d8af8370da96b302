"""Whatever was stored in format 2 opens whole, whatever today's constants are."""

import io
import pickle
import re
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import olp
from olp._store.model_file import read_model_file
from tests.cli.helpers import run
from tests.persist import format_1
from tests.persist.test_format_1 import close
from tests.persist.write_fixtures import (
    CASES,
    CHECKPOINT_ROW,
    CHECKPOINTS,
    FILES_OF_RUNS,
    FIXTURES,
    LONE_TRACKERS,
    N_EVENTS,
    PICKLED,
    RUNS,
    SCORERS,
    SERVING,
    events,
    figures,
    handed_in,
    predicted,
    probe,
    rows_for,
    served,
    teach,
    weights,
)

FOLDER = FIXTURES / "format-2"
EXPECTED = dict(np.load(FOLDER / "outputs.npz"))
NAMES = [name for name in EXPECTED if " " not in name]


def loaded(name, suffix=""):
    return olp.load(FOLDER / f"{name}{suffix}.olp", **handed_in(name))


def unpickled(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


def scores(name):
    kind = read_model_file(FOLDER / f"{name}.olp")["estimator"]
    return kind in ("AUCClassifier", "PairwiseRanker")


def check_trackers(trackers, name):
    stored = {key: value for key, value in EXPECTED.items() if re.match(rf"{name} \d ", key)}
    found = {
        f"{name} {at} {key}": value
        for at, tracker in enumerate(trackers)
        for key, value in figures(tracker).items()
    }
    for key, value in stored.items():  # a regret's best model is found only to a tolerance
        assert_allclose(found[key], value, rtol=1e-3, atol=1e-6, err_msg=key)


def check_whole(model, name):
    close(served(model, name), EXPECTED[name])
    check_trackers(model.trackers_, name)
    n_before = model.n_samples_seen_
    n_new = {"pairs": 80, "judged pairs": 150}.get(CASES[name].how, len(rows_for(name)[1]))
    if name in format_1.CASES:
        n_new = n_before
    assert teach(model, name).n_samples_seen_ == n_before + n_new
    later = served(model, name)
    assert np.isfinite(later).all()
    if model.solver != "adaptive":  # whose weights never change from one release to the next
        close(weights(model), EXPECTED[f"{name} later"])
    elif name != "one-class":
        assert not np.array_equal(later, EXPECTED[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_file_opens_survives_a_second_save_and_goes_on_learning(name, constants, tmp_path):
    loaded(name).save(tmp_path / "again.olp")
    check_whole(olp.load(tmp_path / "again.olp", **handed_in(name)), name)


@pytest.mark.slow
@pytest.mark.parametrize("name", PICKLED)
def test_a_pickle_opens_and_goes_on_learning(name, constants):
    check_whole(unpickled(name), name)


@pytest.mark.slow
@pytest.mark.parametrize("name", SERVING)
def test_files_for_serving(name, constants):
    model = loaded(name, "-serving")
    close(served(model, name), EXPECTED[name])
    with pytest.raises(ValueError, match="buffers"):
        teach(model, name)
    if scores(name):
        close(served(olp.Scorer.load(FOLDER / f"{name}-serving.olp"), name), EXPECTED[name])
        close(model.importances(), EXPECTED[f"{name} importances"])
        assert len(model.drift(probe(name)))


@pytest.mark.slow
@pytest.mark.parametrize("name", list(filter(scores, NAMES)))
def test_a_file_opens_as_a_scorer(name, constants):
    scorer, X = olp.Scorer.load(FOLDER / f"{name}.olp"), probe(name)
    close(served(scorer, name), EXPECTED[name])
    total = sum(scorer.explain(X).values())
    assert_allclose(total, EXPECTED[name][: len(total)], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", SCORERS)
def test_pickled_scorers(name, constants):
    close(served(unpickled(f"{name}-scorer"), name), EXPECTED[name])


@pytest.mark.parametrize("name", LONE_TRACKERS)
def test_lone_trackers(name, constants):
    check_trackers(unpickled(f"{name}-trackers"), name)


def test_other_lone_pickles(constants):
    encoded = unpickled("lone-encoder").transform(format_1.table()[:20])
    assert_array_equal(encoded, EXPECTED["lone encoder"])
    buffer = unpickled("lone-buffer").extend(rows_for("auc")[0])
    assert_array_equal(buffer.positions, EXPECTED["lone buffer"])
    model = teach(unpickled("lone-unfitted"), "events-queries")
    assert (model.kinds_["note"], model.trackers_[0].k) == ("text", 3)


@pytest.mark.slow
def test_new_pickles_name_only_public_modules():
    modules = set()

    class Watching(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    for file in FOLDER.glob("*.pickle"):
        Watching(io.BytesIO(pickle.dumps(pickle.loads(file.read_bytes())))).load()
    own = {module for module in modules if module.startswith("olp")}
    assert own == {"olp", "olp.buffers", "olp.losses", "olp.trackers"}


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """Work in a copy of the command's folder."""
    monkeypatch.chdir(shutil.copytree(FOLDER / "command", tmp_path / "command"))


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES_OF_RUNS)
def test_models_of_the_command(name, runs, constants):
    close(predicted(name), EXPECTED[f"{name} predicted"])
    assert FILES_OF_RUNS[name] in run(f"inspect {name}.olp")


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in RUNS if not name.endswith("serving")])
def test_a_finished_model_knows_its_file_and_takes_new_rows(name, runs):
    words, n_before = f"train {RUNS[name][0]} --model {name}.olp --resume", n_seen(name)
    assert "already" in run(words)
    run(words, "--fresh-input")
    assert n_seen(name) == 2 * n_before


def n_seen(name):
    return olp.load(f"{name}.olp").n_samples_seen_


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoint_in_mid_file_resumes_with_just_the_other_rows(name, runs):
    (X, y), twin = events(), olp.load(f"{name}.olp")
    assert f"after {CHECKPOINT_ROW} rows" in run(f"train --model {name}.olp --resume")
    twin.partial_fit(X[CHECKPOINT_ROW:], y[CHECKPOINT_ROW:])
    assert n_seen(name) == N_EVENTS
    assert_array_equal(olp.load(f"{name}.olp").decision_function(X), twin.decision_function(X))


def test_a_run_that_left_only_its_plan_starts_again(runs):
    run("train --model planned.olp --resume")
    assert (n_seen("planned"), olp.load("planned.olp").buffer_size) == (N_EVENTS, 32)
