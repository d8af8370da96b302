"""Whatever the first release stored opens whole, whatever today's constants are."""

import pickle
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import olp
from tests.cli.helpers import run
from tests.estimators.common import outputs
from tests.persist import write_fixtures
from tests.persist.format_1 import CASES, FOLDER, SERVING, Cursor, rows_for, served, table, teach

EXPECTED = np.load(FOLDER / "outputs.npz")
FIRST = np.load(FOLDER.parent / "outputs.npz")


def close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-5, atol=1e-7)


def unpickled(name):
    return pickle.loads((FOLDER / f"lone-{name}.pickle").read_bytes())


@pytest.mark.slow
@pytest.mark.parametrize("name", FIRST)
@pytest.mark.parametrize("suffix", [".olp", ".pickle"])
def test_each_estimator_opens_and_goes_on_learning(name, suffix, constants):
    file = FOLDER.parent / f"{name}{suffix}"
    model = olp.load(file) if suffix == ".olp" else pickle.loads(file.read_bytes())
    rows, y, extras = write_fixtures.rows_for(name)
    close(outputs(model, rows[:8]), FIRST[name])
    assert model.partial_fit(rows, y, **extras).n_samples_seen_ == 2 * len(y)
    assert all(tracker.report().n_samples > len(y) for tracker in model.trackers_)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_other_settings_open_and_survive_a_second_save(name, constants, tmp_path):
    policy = Cursor() if name == "policy" else None
    olp.load(FOLDER / f"{name}.olp", policy=policy).save(tmp_path / "again.olp")
    model = olp.load(tmp_path / "again.olp", policy=policy)
    close(served(model, name), EXPECTED[name])
    n_before, later = model.n_samples_seen_, served(teach(model, name), name)
    assert model.n_samples_seen_ == 2 * n_before
    if model.solver == "olp":  # whose weights never change from one release to the next
        weights = slice(6) if hasattr(model, "predict") else slice(None)
        shift = later[0] - EXPECTED[f"{name} later"][0] if hasattr(model, "classes_") else 0
        shift = shift if hasattr(model, "intercept_") else 0
        close(later[weights] - shift, EXPECTED[f"{name} later"][weights])


@pytest.mark.parametrize("name", SERVING)
def test_files_for_serving(name, constants):
    close(served(olp.load(FOLDER / f"{name}-serving.olp"), name), EXPECTED[name])


def test_a_subclass_that_the_release_saved_but_could_not_load():
    model = olp.load(FOLDER / "subclass.olp")
    close(served(model, "ball"), EXPECTED["subclass"])
    assert model.name == "clicks"


@pytest.mark.parametrize("name", ["one-class", "regrets"])
def test_lone_trackers(name, constants):
    for lone, kept in zip(unpickled(name), olp.load(FOLDER / f"{name}.olp").trackers_, strict=True):
        assert lone.report().n_samples == kept.report().n_samples > 190
        assert len(lone.history) == len(kept.history)


def test_other_lone_pickles(constants):
    assert_array_equal(unpickled("encoder").transform(table()[:20]), EXPECTED["encoder"])
    buffer = unpickled("buffer").extend(rows_for("ball")[0])
    assert_array_equal(buffer.positions, EXPECTED["buffer later"])
    assert unpickled("unfitted").fit(*rows_for("ball")).trackers_[0].report().confidence == 1


@pytest.mark.parametrize("name", ["command", "command-serving", "mid-csv", "mid-parquet"])
def test_models_of_the_command(name, constants):
    close(olp.load(FOLDER / f"{name}.olp").predict_proba(table()[:20]), EXPECTED[name])
    assert "shop" in run(["inspect", str(FOLDER / f"{name}.olp")])


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_checkpoint_in_mid_file_resumes_to_the_releases_model(kind, tmp_path):
    path = shutil.copy(FOLDER / f"mid-{kind}.olp", tmp_path)
    assert "after 250 rows" in run(
        ["train", str(FOLDER / f"sales.{kind}"), "--model", path], "--resume"
    )
    model = olp.load(path)
    assert model.n_samples_seen_ == 400
    # Its calibration may improve, but its weights are the published solver's.
    log_odds = np.diff(np.log(EXPECTED["whole"])).ravel()
    assert np.corrcoef(model.decision_function(table()[:20]), log_odds)[0, 1] > 1 - 1e-10
