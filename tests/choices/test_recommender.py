"""What a recommender learns, and how it answers."""

import numpy as np
import pandas as pd
import pytest

from olp._models.choices import ranking
from olp.trackers import LiveHitRate
from tests.choices.logs import START, assert_same, club_of, clubs, shop

LOG = clubs()
END = LOG.time.iloc[-1]


@pytest.fixture(scope="module")
def model():
    return shop().fit(LOG)


def test_each_user_gets_their_own_club_best_first(model):
    users = [f"user-{n}" for n in range(40)]
    top = model.recommend(users, k=5)
    assert list(top) == ["user", "item", "score"] and list(top.user) == list(np.repeat(users, 5))
    assert club_of(top.item) == list(np.repeat(np.arange(40) % 4, 5))
    assert (top.groupby("user").score.diff().dropna() <= 0).all()
    np.testing.assert_array_equal(model.predict(top[["user", "item"]]), top.score)


def test_a_choice_affects_the_very_next_recommendation():
    model = shop().fit(LOG)
    for club in range(4):
        model.partial_fit({"time": END, "user": club, "item": f"i{club}"})
        assert club_of(model.recommend(club, k=5).item) == [club] * 5


def test_an_unknown_user_gets_what_is_popular_now():
    rng, n = np.random.default_rng(0), 3000
    day = np.arange(n) // 200
    items = np.where(rng.random(n) < 0.5, 100 + day // 2, rng.integers(30, size=n))
    times = START + pd.to_timedelta(np.arange(n) / 200, unit="D")
    model = shop().fit(pd.DataFrame({"time": times, "user": range(n), "item": items}))
    assert model.recommend("nobody", k=1).item.item() == 107  # half as often as each earlier hit
    later = model.recommend("nobody", among=[107], at=times[-1] + pd.Timedelta(days=90))
    assert later.score.item() < model.recommend("nobody", among=[107]).score.item()


@pytest.mark.parametrize("repeats", [True, False])
def test_it_learns_whether_items_are_chosen_again(repeats):
    log = clubs(n_items=400, repeats=False)
    if repeats:  # each user keeps to their first five
        own = log.groupby("user").head(5).groupby("user").item.agg(list)
        log["item"] = [own[user][n % len(own[user])] for n, user in enumerate(log.user)]
    top = shop().fit(log[["time", "user", "item"]]).recommend(log.user.unique(), k=3)
    share = len(top.merge(log.drop_duplicates(["user", "item"]))) / len(top)
    assert share > 0.9 if repeats else share < 0.01


def test_a_log_with_no_time_teaches_what_follows_what():
    rows = [(user, (user + step) % 50) for user in range(400) for step in range(5)]
    model = shop().fit(pd.DataFrame(rows, columns=["user", "item"]))
    model.partial_fit([{"user": "new", "item": 7}, {"user": "new", "item": 8}])
    assert model.clock_ is None and model.recommend("new", k=1).item.item() == 9
    with pytest.raises(ValueError, match="no time"):
        model.recommend("new", at="2024-01-01")


def test_an_item_that_nobody_has_chosen_is_scored_by_its_words():
    model = shop().fit(LOG.assign(rating=np.arange(len(LOG)) % 11, order=LOG.index // 3))
    new = pd.DataFrame({"item": list("abcd"), "genres": [f"Club{n}, novel" for n in range(4)]})
    assert model.described_by_ == ["genres"]
    offered = model.recommend("user-2", among=new, reasons=True)
    assert offered.item[0] == "c" and offered.score[0] > offered.score[1]
    assert offered.reason[0].startswith("described like i") and offered.reason[1] == "new"
    assert model.predict(new.assign(user="user-1")).argmax() == 1
    model.add_items(new).add_items({"item": "c"})
    assert model.n_samples_seen_ == len(LOG) and model.items_[-4:] == list("abcd")
    assert model.recommend("user-2", among=list("abcd")).item[0] == "c"
    assert set(club_of(set(model.similar("d", k=8).item) - set("abc"))) == {3}
    model.add_items({"item": "a", "genres": "club2"})
    assert model.recommend("user-2", among=list("abd")).item[0] == "a"


def test_among_and_exclude(model):
    whole = model.recommend("user-1", k=1000)
    assert len(whole) == 60
    some = whole.iloc[[3, 20, 40]].reset_index(drop=True)
    pd.testing.assert_frame_equal(model.recommend("user-1", among=[*some.item[::-1]] * 2), some)
    first, second = whole.item[:2]
    assert model.recommend("user-1", 1, exclude=[first, "unknown"]).item.item() == second
    assert list(model.recommend("user-1", among=[first, second], exclude=first).item) == [second]
    own = model.recommend(["user-1", "user-5"], 60, exclude=LOG[LOG.user == "user-1"])
    assert list(own.groupby("user").size()) == [60 - LOG.item[LOG.user == "user-1"].nunique(), 60]
    for empty in (model.recommend([]), model.recommend("user-1", among=[], reasons=True)):
        assert list(empty)[:3] == ["user", "item", "score"] and not len(empty)


def test_similar_items_are_of_one_club(model):
    alike = model.similar(["i1", "i2"], k=6)
    assert list(alike) == ["of", "item", "score"] and not (alike.of == alike.item).any()
    assert club_of(alike.item) == [1] * 6 + [2] * 6
    with pytest.raises(ValueError, match="no item 'i99'"):
        model.similar("i99")


def test_reasons_are_true():
    rng, rows = np.random.default_rng(0), []
    for n in range(1500):
        user, kit = n % 100, rng.integers(30)
        pair = [f"tent{kit}", f"pegs{kit}"] if n % 3 == 0 else [f"staple{user}"]
        rows += [{"user": user if len(pair) == 1 else -n, "item": item} for item in pair]
    model = shop().fit(rows).partial_fit({"user": "new", "item": "tent3"})
    top = model.recommend([7, "new", "nobody"], k=1, reasons=True)
    assert list(top.item[:2]) == ["staple7", "pegs3"]
    assert list(top.reason) == ["chosen 10 times before", "often chosen with tent3", "popular now"]
    assert model.recommend("nobody", 1000, reasons=True).reason.iloc[-1] == "nothing stands out"


@pytest.mark.parametrize("n_bot_items", [1, 20])
def test_a_few_heavy_users_do_not_swamp_the_rest(n_bot_items):
    n = 30_000
    bots = {"user": np.arange(n) % 3, "item": [f"i{100 + k % n_bot_items}" for k in range(n)]}
    bots = pd.DataFrame(bots).assign(time=pd.date_range(START, END, n))
    log = pd.concat([LOG.astype({"user": object}), bots])
    top = shop().fit(log).recommend(["nobody", *(f"user-{n}" for n in range(20))], k=5)
    assert set(top.item) <= set(LOG.item)
    assert club_of(top.item[5:]) == list(np.repeat(np.arange(20) % 4, 5))


def test_a_basket_of_thousands():
    model = shop().fit(LOG).partial_fit([{"time": END, "user": 0, "item": n} for n in range(5000)])
    assert club_of(model.recommend("user-3", k=5).item) == [3] * 5


def test_weights_count_choices():
    log = pd.DataFrame({"user": range(400), "item": ["a", "b"] * 200})
    for weights, best in (([1, 3], "b"), ([3, 1], "a"), ([1e9, 1], "a")):
        top = shop().fit(log, sample_weight=weights * 200).recommend("nobody")
        assert top.item[0] == best and np.isfinite(top.score).all()
    weights = LOG.index % 3 > 0
    assert_same(shop().fit(LOG, sample_weight=weights), shop().fit(LOG[weights]))


def test_a_short_list_finds_the_best_of_a_large_catalogue(monkeypatch):
    rng, n = np.random.default_rng(0), 60_000
    users = rng.integers(3000, size=n)
    items = users % 200 + 200 * (rng.zipf(1.2, n) % 150)
    model = shop().fit(pd.DataFrame({"user": users, "item": items}))
    exact = model.recommend(range(30), exclude=range(100))
    monkeypatch.setattr(ranking, "MOST_SCORED", 100)
    scored, scores = [], ranking.Ranking.scores
    spy = lambda self, slots: scored.append(len(slots)) or scores(self, slots)  # noqa: E731
    monkeypatch.setattr(ranking.Ranking, "scores", spy)
    quick = model.recommend(range(30), exclude=range(100))
    assert len(quick.merge(exact)) >= 0.9 * len(exact) and quick.item.min() >= 100
    assert sum(scored) < 30 * len(model.items_) / 4


def test_the_live_figures_are_those_of_recommending_before_each_basket():
    log, model, hits, ndcgs = LOG[:500], shop(), [], []
    for n, (_, basket) in enumerate(log.groupby("time"), 1):
        if n % 3 == 0:
            top = model.recommend(basket.user.iloc[0], 2, at=basket.time.iloc[0])
            gains = top.item.isin(basket.item) @ np.array([1, 1 / np.log2(3)])[: len(top)]
            hits.append(gains > 0)
            ndcgs.append(gains / (1 + (len(basket) > 1) / np.log2(3)))
        model.partial_fit(basket)
    watched = shop(trackers=[LiveHitRate(k=2, every=3, window=20), LiveHitRate(every=1)]).fit(log)
    report = watched.trackers_[0].report()
    assert report.n_baskets == len(hits) and 0 < report.hit_rate == pytest.approx(np.mean(hits))
    assert report.ndcg == pytest.approx(np.mean(ndcgs))
    assert report.recent_ndcg == pytest.approx(np.mean(ndcgs[-20:]))
    early = watched.trackers_[0].history[3]
    assert early.ndcg == pytest.approx(np.mean(ndcgs[: early.n_baskets]))
    pd.testing.assert_frame_equal(watched.recommend("user-1"), model.recommend("user-1"))


def test_with_no_time_a_user_who_comes_back_is_told_from_one_who_goes_on():
    rng = np.random.default_rng(0)
    own = [rng.choice(300, 6, replace=False) for _ in range(60)]
    rows = [
        (user, item) for user in rng.integers(60, size=500) for item in rng.permutation(own[user])
    ]
    rows += [("other", item) for item in range(20)]
    top = shop().fit(pd.DataFrame(rows, columns=["user", "item"])).recommend(range(60), k=6)
    assert np.mean([item in own[user] for user, item, _ in top.itertuples(index=False)]) > 0.98
