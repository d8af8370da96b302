"""How well the recommender names each user's next basket, beside tuned batch recommenders.

The peers take about six minutes, so ``--cache`` keeps their results. The rest takes two.
"""

import argparse
import pickle
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import olp
from benchmarks.choice_peers import LOGS, PEERS, TEST, Log, best_of, ndcg
from benchmarks.harness import print_table
from olp._models.choices.keyed import slots_of
from olp._models.choices.ranking import Ranking
from olp._models.choices.reading import ChoiceRows
from olp._models.choices.records import PARTS


def replay(log: Log) -> np.ndarray:
    """Each basket's NDCG@10, from a model that has learned all the rows before it."""
    table, model, results, done = log.table, olp.Recommender(random_state=0), [], 0
    for start, stop in log.baskets(TEST):
        top = model.partial_fit(table[done:start]).recommend(
            table.user[start], at=table.time[start]
        )
        results.append(ndcg(top["item"], table.item[start:stop]))
        done = start
    return np.array(results)


def varied(log: Log, without: Collection[str] = (), n_bot_rows: int = 0, **settings) -> float:
    """The mean of ``replay`` for another model. It reads the table only once, to be quicker."""
    table = pd.concat([log.table, bot_rows(log.table, n_bot_rows)]).sort_index(kind="stable")
    estimator = olp.Recommender(**{"random_state": 0} | settings).begin(table)
    choices, ids = estimator._learned.read(ChoiceRows(table), None)
    model, results, done = estimator._learned.model, [], 0
    items = log.table.item.tolist()
    for part in map(PARTS.get, without):  # a weight of 0 that cannot move
        model.totals["weights"][:, part], model.totals["squares"][:, part] = 0, np.inf
    for start, stop in log.baskets(TEST):
        row = table.index.searchsorted(start)
        model.learn(choices.take(slice(done, done := row)), ids)
        (user,) = slots_of(model.memory.users, choices.users[row : row + 1])
        ranking = Ranking(model, user, choices.times[row] if estimator.clock_ else None)
        top = ranking.top(10, np.empty(0, int))[0]
        results.append(ndcg([model.ids[slot] for slot in top], items[start:stop]))
    return float(np.mean(results))


def bot_rows(table: pd.DataFrame, n_rows: int) -> pd.DataFrame:
    """Three users who choose among 100 of the first items at random, each time after a basket."""
    rng = np.random.default_rng(0)
    ends = table[~table.duplicated(["time", "user"], keep="last")].time
    bots = ends.sample(n_rows, replace=True, random_state=0).sort_index().to_frame()
    items = rng.choice(table.item[: len(table) // 10].unique(), 100)
    return bots.assign(user=rng.choice(["a", "b", "c"], n_rows), item=rng.choice(items, n_rows))


def by_words_alone(log: Log) -> float | str:
    """AUC of a basket's first item against 100 random ones, all given as items never met.

    Only baskets whose first item is new to a known user count.
    """
    table, model, places, done = log.table, olp.Recommender(random_state=0), [], 0
    catalogue = table.drop_duplicates("item")
    for start, _ in log.baskets(TEST)[::2]:
        if len(history := log.history(start)) and log.items[start] not in history:
            if not model.partial_fit(table[done : (done := start)]).described_by_:
                return "no words"
            rows = pd.concat([table[start : start + 1], catalogue.sample(100, random_state=start)])
            scores = model.predict(
                rows.assign(user=table.user[start], time=table.time[start], item="new")
            )
            places.append(np.mean(np.sign(scores[0] - scores[1:])) / 2 + 0.5)
    return float(np.mean(places))


def peers_on(log: Log, cache: Path | None) -> dict[str, tuple]:
    if cache and cache.exists():
        return pickle.loads(cache.read_bytes())
    results = {"popular": best_of(log, "popular", 0)}
    window = results["popular"][1].window
    results |= {peer: best_of(log, peer, window) for peer in PEERS if peer != "popular"}
    if cache:
        cache.write_bytes(pickle.dumps(results))
    return results


def gain_over(ours: np.ndarray, theirs: np.ndarray) -> str:
    """With its standard error over the baskets."""
    error = np.std(ours - theirs) / np.sqrt(len(ours)) / theirs.mean()
    return f"{ours.mean() / theirs.mean() - 1:+.1%} ± {error:.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="see docs/benchmarks.md")
    parser.add_argument("--cache", type=Path, help="a folder for the peers' results")
    parser.add_argument("--short", action="store_true", help="only the first table")
    flags = parser.parse_args()
    logs = [Log(flags.data, name) for name in LOGS]
    caches = [flags.cache and flags.cache / f"choice-peers-{name}.pickle" for name in LOGS]
    peers = list(map(peers_on, logs, caches))
    ours = list(map(replay, logs))
    best = [max((result[2] for result in each.values()), key=np.mean) for each in peers]
    rows = [[peer, *(each[peer][2].mean() for each in peers)] for peer in PEERS]
    rows += [["**olp**", *map(np.mean, ours)], ["over the best peer", *map(gain_over, ours, best)]]
    print_table(["NDCG@10", *LOGS], rows)
    for name, each in zip(LOGS, peers, strict=True):
        print(*(f"{name}, {peer}: {result[:2]}" for peer, result in each.items()), sep="\n")
    if flags.short:
        return
    names = list(PARTS)
    trials = {"popularity alone": {"without": names[1:]}}
    trials |= {f"and {name}": {"without": names[k:]} for k, name in enumerate(names[1:], 2)}
    trials |= {f"all, with buffer={name!r}": {"buffer": name} for name in ("rs", "rsx", "rsx2")}
    trials |= {"all, with time=None": {"time": None}, "all, with bots": {"n_bot_rows": 100_000}}
    trials |= {f"all, with random_state={seed}": {"random_state": seed} for seed in (1, 2)}
    lines = ([name, *(varied(log, **how) for log in logs)] for name, how in trials.items())
    print_table(["NDCG@10", *LOGS], lines)
    print_table(["", *LOGS], [["AUC by words alone", *map(by_words_alone, logs)]], 2)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
