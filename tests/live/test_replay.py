"""A replay gives exactly what would have been given, and no score looks ahead."""

import copy
import itertools
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import olp
from tests.live.common import DAY, WAIT, new_model, payment, payments, same_state, trained


def variant(name):
    """The events, their labels, when those are known, and the wait."""
    X, y, known = payments(1500, 15)
    rng = np.random.default_rng(1)
    if name == "deadlines":
        X["due"] = X["time"] + rng.integers(0, 4, len(X)) * DAY
    elif name == "late labels":
        known = X["time"] + pd.to_timedelta(rng.integers(0, 5 * 86_400, len(X)), "s")
    elif name == "whole days":
        X["time"] = X["time"].dt.floor("D")
        known = X["time"] + rng.integers(0, 3, len(X)) * DAY
    elif name == "text and gaps":
        words = np.array(["red", "green", "gift", "card", "cash", "top", "up", "shop", "fuel"])
        X["memo"] = [" ".join(rng.choice(words, rng.integers(4, 9))) for _ in range(len(X))]
        X["note"] = rng.choice(["is this one a stolen card", "there is nothing odd here"], len(X))
        X.loc[rng.random(len(X)) < 0.1, ["memo", "amount"]] = None
        X["device"] = pd.Series([f"d{k % 9}" if k > 400 else None for k in X.index], dtype=object)
    return X, y, known, "due" if name == "deadlines" else "2d"


def started(name):
    """After the same first rows, which settle the columns' kinds."""
    X, y, known, wait = variant(name)
    model = new_model(wait)
    model.replay(X[:200], y[:200], known[:200], ids=X.index[:200])
    return model, X[200:], y[200:], known[200:]


VARIANTS = ["plain", "deadlines", "late labels", "whole days", "text and gaps"]


@pytest.mark.parametrize("name", VARIANTS)
def test_replay_is_observe_and_label(name):
    model, X, y, known = started(name)
    live, given, pending = copy.copy(model), [], []
    for k, event, label, at in zip(X.index, X.to_dict("records"), y, known, strict=True):
        # Each label is told only once its time has come.
        for report in sorted(r for r in pending if r[0] <= event["time"]):
            live.label(report[1], report[2], at=report[0])
            pending.remove(report)
        if k % 7 == 0:
            before = live.predict_proba(event)[0, 1]
        given.append(live.observe(event, ids=k)[0])
        assert k % 7 or given[-1] == before
        if at == event["time"]:
            live.label(k, label, at=at)
        elif not pd.isna(at):
            pending.append((at, k, label))
    assert_array_equal(model.replay(X, y, known), given)
    assert len(set(given)) > len(given) / 2


@pytest.mark.parametrize("name", VARIANTS)
def test_any_cutting_and_any_way_of_keeping_the_model_gives_the_same(name, tmp_path):
    model, X, y, known = started(name)
    whole = copy.copy(model)
    expected = whole.replay(X, y, known, X.index)

    def through_a_file(model):
        model.save(tmp_path / "live.olp")
        return olp.load(tmp_path / "live.olp")

    keepers = through_a_file, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))
    forms = pa.Table.from_pandas, lambda X: X.to_dict("records"), lambda X: X
    cuts = [0, 1, 1, *np.sort(np.random.default_rng(0).integers(len(X), size=3)), len(X)]
    given = []
    for k, part in enumerate(itertools.starmap(slice, itertools.pairwise(cuts))):
        rows = forms[k % 3](X[part].reset_index(drop=True))
        given.append(model.replay(rows, y[part], known[part], X.index[part]))
        model.report()
        model = keepers[k % 3](model)
    assert_array_equal(np.concatenate(given), expected)
    assert model.report().to_dict() == whole.report().to_dict()


def test_a_first_call_of_one_dict_gives_the_same():
    X, y, _ = payments(600, 10)
    model, given = new_model(), []
    for k, event in enumerate(X.to_dict("records")):
        given += model.observe(event, ids=k).tolist()
        model.label(k, y[k], at=event["time"] + WAIT)
    assert_array_equal(new_model().replay(X, y), given)


def test_a_shuffled_log_is_played_in_time_order():
    X, y, known = payments()
    X = X.drop_duplicates("time")
    order = np.random.default_rng(0).permutation(X.index)
    expected = pd.Series(new_model().replay(X, y[X.index], known[X.index]), X.index)
    assert_array_equal(new_model().replay(X.loc[order], y[order], known[order]), expected[order])


@pytest.mark.parametrize("seed", range(3))
def test_no_score_depends_on_a_later_event_or_on_a_label_before_it_is_known(seed):
    rng = np.random.default_rng(seed)
    X, y, _ = payments(seed=seed)
    known = X["time"] + pd.to_timedelta(rng.integers(0, 3 * 86_400, len(X)), "s")
    known = known.where(rng.random(len(X)) < 0.7)
    expected, stop = new_model().replay(X, y, known), rng.integers(1000, 2500)

    is_unknown = known.fillna(X["time"] + WAIT) > X["time"][stop - 1]
    other = X.copy()
    other.loc[stop:, ["card", "terminal", "amount"]] = "c1", "t1", 1e6
    given = new_model().replay(other, y ^ is_unknown, known)
    assert is_unknown[:stop].sum() > 100
    assert_array_equal(given[:stop], expected[:stop])
    assert not np.array_equal(new_model().replay(X, y ^ is_unknown, known), expected)


def test_questions_change_nothing_and_rows_do_not_affect_each_other():
    model, X, *_ = trained()
    rows = pd.DataFrame([payment(X, later) for later in ("3D", "1min", "400D", "1D", "-30D")])
    before = copy.copy(model)
    chances = model.predict_proba(rows)
    for question in (model.explain, model.drift, lambda rows: model.alerts(rows, 0.01)):
        question(rows)
    assert same_state(model, before)
    for event, both in zip(rows.to_dict("records"), chances, strict=True):
        assert copy.copy(model).observe(event)[0] == both[1] == pytest.approx(1 - both[0])


def test_ids_that_start_again_in_a_later_call_are_refused():
    X, y, _ = payments(1500, 15)
    model, ids, y = new_model(), np.arange(750), np.asarray(y)
    chances = model.replay(X[:750], y[:750], ids=ids)
    before = copy.copy(model)
    with pytest.raises(ValueError, match="id of row 0 is that of an event at another time"):
        model.replay(X[750:1500], y[750:1500], ids=ids)
    assert same_state(model, before)
    assert_array_equal(model.replay(X[:750], None, ids=ids), chances)  # true retries


def test_retries_count_once_but_ids_that_many_events_share_are_refused():
    X, y, _ = payments(1500, 15)
    model, ids = new_model(), np.arange(len(X))
    with pytest.raises(ValueError, match="id of row 1 is that of an event at another time"):
        model.replay(X, y, ids=ids // 2)
    ids[1::20] -= 1  # retries that were stamped anew
    twice = ids.argsort().repeat(2)
    model.replay(X.iloc[twice], np.asarray(y)[twice], ids=ids[twice])
    assert model.n_samples_seen_ == len(set(ids))
