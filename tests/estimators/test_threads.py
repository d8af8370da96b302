"""Reads beside learning see whole models. Nothing here is timed: threads wait for each other."""

import copy
import inspect
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

import olp
from olp._base.threads import locked
from olp.trackers import AllPairsRegret, LiveAUC
from tests.estimators.common import ESTIMATORS, assert_same_state, outputs, stream

LONG = 60  # seconds, after which a thread is taken to be stuck


@pytest.fixture
def pool():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(4) as threads:
        yield threads
    sys.setswitchinterval(usual)


def keep_reading(read, task):
    """What ``read`` gives, over and over, until the task is done."""
    seen = [read()]
    while not task.done():
        seen.append(read())
    return seen


@pytest.mark.slow
@pytest.mark.parametrize("name", [n for n in ESTIMATORS if "olp" not in n and "oam" not in n])
def test_each_prediction_is_that_of_the_model_after_some_call(name, pool):
    X, y = stream(1500)
    calls = [(X[k : k + 100], y[k : k + 100]) for k in range(0, len(y), 100)]
    alone, shared = (ESTIMATORS[name](random_state=0, buffer_size=128) for _ in range(2))
    allowed = {outputs(alone.partial_fit(*call), X[:5]).tobytes() for call in calls}
    shared.partial_fit(*calls[0])

    def learn():
        for call in calls[1:]:
            shared.partial_fit(*call)

    def read():
        return locked(outputs)(shared, X[:5]).tobytes()  # `outputs` makes two calls

    task = pool.submit(learn)
    for reader in [pool.submit(keep_reading, read, task) for _ in range(2)]:
        assert set(reader.result(LONG)) <= allowed
    task.result()
    assert_same_state(shared, alone)


@pytest.mark.slow
@pytest.mark.parametrize("features", ["linear", "effects", "nonlinear"])
def test_copies_taken_during_one_long_call_are_models_of_its_first_rows(features, pool, tmp_path):
    X, y = stream(300_000 if features != "nonlinear" else 30_000)
    shared, alone = (
        olp.AUCClassifier(features=features, buffer_size=128, random_state=0).fit(X[:99], y[:99])
        for _ in range(2)
    )

    def saved():
        shared.save(tmp_path / "model.olp")
        return (tmp_path / "model.olp").read_bytes()

    task = pool.submit(shared.partial_fit, X[99:], y[99:])
    files = pool.submit(keep_reading, saved, task)
    pickles = list(dict.fromkeys(keep_reading(lambda: pickle.dumps(shared), task)))
    copies = [pickle.loads(data) for data in pickles[:4]]
    for data in list(dict.fromkeys(files.result(LONG)))[:3]:
        (tmp_path / "model.olp").write_bytes(data)
        copies.append(olp.load(tmp_path / "model.olp"))
    assert any(99 < model.n_samples_seen_ < len(y) for model in copies)
    for model in sorted(copies, key=lambda model: model.n_samples_seen_):
        rows = slice(alone.n_samples_seen_, model.n_samples_seen_)
        assert_same_state(model, alone.partial_fit(X[rows], y[rows]))


def test_two_learning_calls_take_turns(pool):
    X, y = stream(40_000)
    parts = [(X[:20_000], y[:20_000]), (X[20_000:], y[20_000:])]
    shared = olp.AUCClassifier(random_state=0)
    for task in [pool.submit(shared.partial_fit, *part) for part in parts]:
        task.result(LONG)
    orders = [
        olp.AUCClassifier(random_state=0).partial_fit(*first).partial_fit(*second).coef_.tolist()
        for first, second in (parts, parts[::-1])
    ]
    assert shared.coef_.tolist() in orders


class Pause:
    """A step schedule that stops at one row, until it is told to go on or to fail."""

    def __init__(self):
        self.row, self.fails = None, False
        self.reached, self.go_on = threading.Event(), threading.Event()

    def __call__(self, t):
        if t == self.row:
            self.reached.set()
            assert self.go_on.wait(LONG)
            if self.fails:
                raise RuntimeError("refused")
        return 0.1


@pytest.mark.parametrize("fails", [False, True])
def test_the_old_model_serves_until_fit_has_finished(fails, pool):
    (X, y), pause = stream(), Pause()
    model = olp.AUCClassifier(solver="olp", eta0=pause).fit(X, y)
    before, pause.row, pause.fails = model.decision_function(X), 200, fails
    task = pool.submit(model.fit, X, 1 - y)
    assert pause.reached.wait(LONG)
    np.testing.assert_array_equal(model.decision_function(X), before)
    pause.go_on.set()
    assert isinstance(task.exception(LONG), RuntimeError) == fails
    assert np.array_equal(model.decision_function(X), before) == fails


def test_a_model_is_unfitted_until_its_first_call_has_finished(pool):
    (X, y), pause = stream(), Pause()
    model, pause.row = olp.AUCClassifier(solver="olp", eta0=pause), 200
    task = pool.submit(model.partial_fit, X, y)
    assert pause.reached.wait(LONG)
    with pytest.raises(NotFittedError):
        model.predict(X)
    pause.go_on.set()
    assert task.result(LONG).n_samples_seen_ == len(y)


def test_a_piece_that_fails_is_undone_before_any_read(pool):
    (X, y), pause = stream(), Pause()
    model = olp.AUCClassifier(solver="olp", eta0=pause).fit(X, y)
    before, pause.row, pause.fails = copy.copy(model), 500, True
    task = pool.submit(model.partial_fit, X, y)
    assert pause.reached.wait(LONG)
    read = pool.submit(copy.copy, model)
    while not model._lock.is_wanted:
        assert not read.done()
    pause.go_on.set()
    assert_same_state(read.result(LONG), before)
    assert isinstance(task.exception(LONG), RuntimeError)


@pytest.mark.parametrize("form", ["array", "table"])
def test_no_read_sees_the_rows_of_a_call_that_is_then_refused(form, pool):
    X, y = stream(600_000)
    X[-1000, 0] = np.inf
    rows = X if form == "array" else pd.DataFrame(X, columns=list("abcd")).astype({"d": "category"})
    model = olp.AUCClassifier(features="linear", buffer_size=64).fit(rows[:100], y[:100])
    task = pool.submit(model.partial_fit, rows, y)
    assert set(keep_reading(lambda: model.n_samples_seen_, task)) == {100}
    assert "599000" in str(task.exception()).replace(",", "")
    assert model.n_samples_seen_ == 100


def test_a_thread_that_waits_goes_before_the_holders_next_turn(pool):
    model, turns = olp.AUCClassifier(), []

    @locked
    def hold_until_wanted(model):
        task = pool.submit(locked(lambda model: turns.append("other")), model)
        while not model._lock.is_wanted:
            assert not task.done()

    hold_until_wanted(model)
    locked(lambda model: turns.append("holder"))(model)
    assert turns == ["other", "holder"]


def test_merge_certify_and_trackers_read_beside_learning(pool):
    X, y = stream(200_000)
    model = olp.AUCClassifier(trackers=[LiveAUC()], random_state=0).fit(X[:100], y[:100])
    other = olp.AUCClassifier(random_state=1).fit(X[:100], y[:100])
    olp.merge([model, other])

    def read():
        merged = olp.merge([model, other])
        assert merged._fitted.model.class_totals()[0].sum() == merged.n_samples_seen_
        assert locked(lambda model: model.trackers_[0].report().n_samples == model.n_samples_seen_)(
            model
        )
        assert olp.bounds.certify(model, X[:20], y[:20], bins=1).n_samples == 20

    task = pool.submit(model.partial_fit, X[100:], y[100:])
    keep_reading(read, task)
    assert model.trackers_[0]._lock is model._lock is not other._lock


def test_an_encoder_transforms_while_it_is_fitted_again(pool):
    tables = [pd.DataFrame({"a": ["x", "y"], "b": [1, 2]})[list(names)] for names in ("ab", "a")]
    encoder = olp.TableEncoder(n_slots=4)
    allowed = [encoder.fit(table).transform(tables[0]).tolist() for table in tables]
    task = pool.submit(lambda: [encoder.fit(table) for table in tables * 30])
    seen = keep_reading(lambda: encoder.transform(tables[0]).tolist(), task)
    assert all(rows in allowed for rows in seen)


LEARNING = ("fit", "partial_fit", "begin", "add_items", "watch")


@pytest.mark.parametrize(
    "kind",
    [
        *(getattr(olp, name) for name in olp.__all__ if hasattr(getattr(olp, name), "fit")),
        *(LiveAUC, AllPairsRegret),
    ],
)
def test_every_public_method_that_does_not_learn_is_marked_as_a_read(kind):
    unmarked = []
    for name, member in inspect.getmembers(kind):
        function = member.fget if isinstance(member, property) else member
        is_own = inspect.isfunction(function) and function.__module__.startswith("olp.")
        # `save` reads through a private method, and so does `recommend`, for each user.
        if is_own and not name.startswith(("_", "save", "recommend", *LEARNING)):
            unmarked += [] if hasattr(function, "__wrapped__") else [name]
    assert not unmarked, "Put @locked, from olp._base.threads, on these."
