"""One model however the stream is cut or stored, in bounded memory."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import olp
from olp._base.rows import Batch
from olp._models.choices import model as choice_model
from olp._models.choices.records import BUFFER_SIZE, N_TIMED
from olp._store.model_file import read_model_file, write_model_file
from olp.buffers._policy import BufferPolicy, as_policy
from olp.buffers._reservoir import Reservoir, Sampler
from olp.trackers import LiveHitRate
from tests.choices.logs import assert_same, club_of, clubs, shop, state_of

LOG = clubs(1500)


@pytest.mark.parametrize(
    ("log", "settings"),
    [
        (LOG, {"trackers": [LiveHitRate(k=2, every=7)]}),
        (LOG.drop(columns="time"), {"trackers": [LiveHitRate()]}),
        (LOG.assign(time=LOG.time.dt.floor("D"), user=LOG.index // 200), {}),
        (LOG, {"max_users": 40, "max_items": 50}),
        (LOG[:200], {"max_users": 1, "max_items": 1}),
    ],
    ids=["tracked", "no time", "long baskets", "forgetting", "one of each"],
)
def test_any_cutting_gives_the_same_model_through_files_and_pickles(
    log, settings, tmp_path, monkeypatch
):
    whole = shop(**settings).fit(log)
    monkeypatch.setattr(choice_model, "_FIRST_CAPACITY", 4)  # so that tables grow at other rows
    cuts = sorted({0, 1, 2, 3, *np.random.default_rng(0).integers(len(log), size=20), len(log)})
    model = shop(**settings)
    for n, rows in enumerate(map(slice, cuts[:-1], cuts[1:])):
        model.partial_fit(log[rows].to_dict("records") if n % 2 else log[rows])
        model.recommend("user-1", reasons=True)
        if n % 4 == 0:
            model.save(tmp_path / "model.olp")
            model = olp.load(tmp_path / "model.olp")
        elif n % 4 == 1:
            model = pickle.loads(pickle.dumps(model))
    assert_same(model, whole)


def test_a_late_row_counts_as_of_its_own_time():
    log = pd.DataFrame({"time": LOG.time, "user": LOG.index, "item": LOG.item})
    late = log.sample(frac=1, random_state=0)
    with pytest.warns(UserWarning, match="Sort them by time"):
        model = shop().partial_fit(late)
        assert_same(model, shop().partial_fit(late[:700]).partial_fit(late[700:]))
    counts = [
        state_of(each)["model"]["items"]["counts"][1 + np.argsort(each.items_), :N_TIMED]
        for each in (model, shop().fit(log))
    ]
    np.testing.assert_allclose(*counts, rtol=1e-4)


@pytest.mark.parametrize("policy", ["fifo", "rs", "rsx", "rsx2"])
def test_the_buffer_holds_what_its_policy_keeps(policy):
    n = BUFFER_SIZE + 3000
    log = pd.DataFrame({"user": np.arange(n) % 500, "item": np.arange(n) // 10})
    model = shop(buffer=policy).fit(log)
    assert_same(model, shop(buffer=policy).fit(log[:BUFFER_SIZE]).partial_fit(log[BUFFER_SIZE:]))
    rng = np.random.default_rng(0)
    rng.integers(2**60)  # the model's first draw is its own seed
    alone = Reservoir([Sampler(as_policy(policy), BUFFER_SIZE, rng)], 1, False)
    alone.add(Batch(log[["item"]].to_numpy(float, copy=True), np.ones(n), np.ones(n), np.arange(n)))
    state = state_of(model)["model"]
    held, counts = state["totals"]["buffer"][0], state["items"]["n_buffered"]
    np.testing.assert_array_equal(held - 1, alone.contents().X[:, 0])
    np.testing.assert_array_equal(np.bincount(held, minlength=len(counts)), counts)


class EverySecond(BufferPolicy):
    def choose(self, t, capacity, rng):
        return [t % 2, capacity * (t > capacity + 9000)]


def test_your_own_policy_that_fails_changes_nothing(tmp_path):
    log = pd.DataFrame({"user": np.arange(BUFFER_SIZE) % 500, "item": np.arange(BUFFER_SIZE) % 7})
    model = shop(buffer=EverySecond()).fit(log).partial_fit(log[:5])
    model.save(tmp_path / "model.olp")
    with pytest.raises(ValueError, match="planned slots"):
        model.partial_fit(log)
    assert_same(model, olp.load(tmp_path / "model.olp", policy=EverySecond()))


def test_the_least_recently_active_give_way():
    passing = LOG.assign(user=LOG.index, item=LOG.index, genres="other")
    log = pd.concat([clubs(1500, n_users=20, n_items=20).assign(time=LOG.time), passing])
    model = shop(max_users=200, max_items=200).fit(log)
    assert 175 <= model.n_users_ <= 200 and 175 <= len(model.items_) <= 200
    assert {*range(1400, 1500), *(f"i{n}" for n in range(20))} <= set(model.items_)
    assert club_of(model.recommend("user-2", k=3).item) == [2] * 3
    top = model.recommend([0, "nobody", 1499], k=1).score
    assert top[0] == top[1] != top[2]
    state = state_of(model)["model"]
    words = state["items"]["words"]
    counts = np.bincount(words[words > 0], minlength=2**16)
    np.testing.assert_array_equal(state["totals"]["word_counts"][0], counts)


def test_forgetting_others_leaves_a_user_as_they_were():
    model = shop(max_items=64).fit(LOG[:300].assign(item=LOG.index[:300] % 4, genres=None))
    model.partial_fit(LOG[300:]).partial_fit({"time": LOG.time.max(), "user": "z", "item": "i1"})
    own = LOG[300:].query("user == 'user-1'").item.value_counts()
    model.add_items({"item": "one more"})
    assert not {0, 1, 2, 3} & set(model.items_)
    taught, state = model._learned, state_of(model)["model"]
    user = list(LOG.user.unique()).index("user-1") + 1
    pairs = state["pairs"]["key"] >> 31 == user
    items = [taught.model.ids[key & 2**31 - 1] for key in state["pairs"]["key"][pairs]]
    counts = dict(zip(items, state["pairs"]["count"][pairs], strict=True))
    assert counts and counts == {i: n for i, n in own.items() if i in model.items_}
    assert {taught.model.ids[slot] for slot in state["users"]["recent"][user]} == {None, *counts}


def test_pairs_are_bounded_too(monkeypatch):
    monkeypatch.setattr(choice_model, "PAIRS_EACH", 1)
    model = shop(max_users=150, max_items=60).fit(LOG)
    assert 180 < len(state_of(model)["model"]["pairs"]["key"]) <= 211
    assert club_of(model.recommend("user-2", k=3).item) == [2] * 3


def test_the_file_holds_the_items_ids_and_no_users(tmp_path):
    shop().fit(LOG.assign(email=LOG.user + "@example.com")).save(tmp_path / "model.olp")
    data = (tmp_path / "model.olp").read_bytes()
    assert b'"i17"' in data
    assert not any("user-".encode(form) in data for form in ("utf-8", "utf-32-le"))


@pytest.mark.parametrize(
    ("table", "field"), [("users", "recent"), ("items", "neighbours"), ("basket", "n_entries")]
)
def test_a_file_whose_tables_do_not_fit_is_refused(table, field, tmp_path):
    shop().fit(LOG).save(path := tmp_path / "model.olp")
    contents = read_model_file(path)
    contents["fitted"]["model"][table][field] = contents["fitted"]["model"][table][field] + 200
    write_model_file(path, contents)
    with pytest.raises(ValueError, match="do not fit"):
        olp.load(path)


def test_a_copy_is_independent_and_threads_may_read():
    model = shop(max_items=50).fit(LOG[:100])
    before = copy.copy(model)
    with ThreadPoolExecutor(2) as pool:
        reads = [pool.submit(model.recommend, ["user-1"] * 20) for _ in range(4)]
        for start in range(100, 1500, 100):
            model.partial_fit(LOG[start : start + 100])
    assert all(np.isfinite(read.result().score).all() for read in reads)
    assert_same(model, shop(max_items=50).fit(LOG))
    assert_same(before, shop(max_items=50).fit(LOG[:100]))
