"""LiveModel beside LightGBM with hand-built history, when labels come late."""

import argparse
import copy
import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, roc_auc_score
from threadpoolctl import threadpool_limits

import olp
from benchmarks import late_peer as peer
from benchmarks.harness import print_table

WAITS = {
    "cards": "7d",
    "answers": "1d",
    "hotel": "due",
    "coupons": "1d",
    "flights": "1d",
    "cards, reported": "30d",
}
IN_THE_MEAN = list(WAITS)[:5]
GOALS = [
    *(("alert_rate", goal) for goal in (0.001, 0.01)),
    *(("precision", goal) for goal in (0.5, 0.8)),
    *(("recall", goal) for goal in (0.5, 0.7)),
]


class Log(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    known: pd.Series | None  # when each label came, if that was before the end of the wait
    wait: str

    @property
    def clock(self) -> str:
        return self.X.columns[0]

    def replay(self, model: olp.LiveModel, rows: slice = slice(None)) -> np.ndarray:
        known = None if self.known is None else self.known[rows]
        return model.replay(self.X[rows], self.y[rows], known)

    def new_model(self, seed: int = 0) -> olp.LiveModel:
        return olp.LiveModel(wait=self.wait, random_state=seed)


def load_log(folder: Path, name: str) -> Log:
    X = pd.read_parquet(folder / f"streams/{name.removesuffix(', reported')}.parquet")
    y, known = X.pop("label").to_numpy(), X.pop("known") if "known" in X else None
    if name == "cards, reported":  # frauds after 1 to 13 days, and good payments never
        days = np.random.default_rng(0).uniform(1, 13, len(y))
        known = (X["time"] + pd.to_timedelta(days, "D")).where(y == 1)
    return Log(X, y, known, WAITS[name])


def peer_times(log: Log) -> tuple[np.ndarray, np.ndarray]:
    """When each label is known, and when it is due, in seconds."""
    X, wait = log.X, log.wait
    due = X[wait] if wait in X else X[log.clock] + pd.Timedelta(wait.replace("d", "D"))
    return peer.seconds(due if log.known is None else log.known.fillna(due)), peer.seconds(due)


def peer_chances(name: str, log: Log, with_ids: bool, cache: Path | None) -> np.ndarray:
    file = cache and cache / f"{name}-{with_ids}.npy"
    if file and file.exists():
        return np.load(file)
    chances = peer.last_fifth(log.X, log.clock, log.y, *peer_times(log), with_ids)
    if file:
        np.save(file, chances)
    return chances


def merits(y: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """AUC and average precision over the last fifth."""
    n = len(y) - len(y) * 4 // 5
    return np.array([f(y[-n:], chances[-n:]) for f in (roc_auc_score, average_precision_score)])


def ranking(arguments: argparse.Namespace) -> None:
    def both(figures: np.ndarray, form: str = ".3f") -> str:
        return " / ".join(format(figure, form) for figure in figures)

    def rows() -> Iterator[list[str]]:
        leads = []
        for name, wait in WAITS.items():
            log = load_log(arguments.data, name)
            runs = [log.replay(log.new_model(seed)) for seed in range(arguments.seeds)]
            own = np.mean([merits(log.y, chances) for chances in runs], axis=0)
            peers = [
                merits(log.y, peer_chances(name, log, with_ids, arguments.cache))
                for with_ids in (False, True)
            ]
            last, lead = slice(len(log.y) * 4 // 5, None), own - np.max(peers, axis=0)
            ratio = np.mean(runs, axis=0)[last].mean() / log.y[last].mean()
            leads += [lead] * (name in IN_THE_MEAN)
            yield [name, wait, both(own), *map(both, peers), both(lead, "+.3f"), f"{ratio:.2f}"]
        yield ["mean of the first five", "", "", "", "", both(np.mean(leads, axis=0), "+.3f"), ""]

    header = ["AUC / AP", "wait", "LiveModel", "LightGBM", "with raw ids", "lead over the better"]
    print_table([*header, "mean probability ÷ rate"], rows())


def alerts(arguments: argparse.Namespace) -> None:
    """Over the last fifth, with each threshold set anew fifty times."""
    rows = []
    for name in ("cards", "cards, reported", "coupons"):
        log = load_log(arguments.data, name)
        model, start, flags = log.new_model(), len(log.y) * 4 // 5, []
        log.replay(model, slice(start))
        for lot in np.array_split(np.arange(start, len(log.y)), 50):
            cuts = [model.threshold_for(**{kind: goal}) for kind, goal in GOALS]
            flags.append(log.replay(model, slice(lot[0], lot[-1] + 1))[:, None] > cuts)
        y, row = log.y[start:], [name]
        for (kind, _), flagged in zip(GOALS, np.vstack(flags).T, strict=True):
            shares = {"alert_rate": flagged, "precision": y[flagged], "recall": flagged[y == 1]}
            row.append(f"{shares[kind].mean():.3g}")
        rows.append(row)
    print_table(["Asked for", *(f"{kind} {goal:g}" for kind, goal in GOALS)], rows)


def cpu_seconds(jobs: dict[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """Medians. The jobs take turns."""
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(repeats):
        for name, job in jobs.items():
            start = time.process_time()
            job()
            seconds[name].append(time.process_time() - start)
    return {name: statistics.median(runs) for name, runs in seconds.items()}


def speed(arguments: argparse.Namespace) -> None:
    log = load_log(arguments.data, "cards")
    known, n_trained, n_a_turn = peer_times(log)[0], 700_000, 20_000

    def lightgbm(rows: slice = slice(None)) -> None:
        """Without the raw ids, which is the quicker way."""
        matrix, _, ids = peer.features(log.X[rows], log.clock, log.y[rows], known[rows])
        peer.fitted(np.delete(matrix, ids, axis=1), log.y[rows], [])

    model, first = log.new_model(), slice(n_trained)
    log.replay(model, first)
    lightgbm(slice(5000))  # which compiles its features
    whole = cpu_seconds({"olp": lambda: log.replay(log.new_model()), "peer": lightgbm}, 3)

    plain = olp.AUCClassifier(random_state=0).fit(log.X[first], log.y[first])
    later = log.X[n_trained:].astype({log.clock: str}).to_dict("records")
    events = [(f"p-{k}", event) for k, event in enumerate(later)]
    turns = [iter(np.array_split(range(5 * n_a_turn), 5)) for _ in range(3)]
    batched = copy.copy(model)

    def observe_in_batches() -> None:
        for lot in next(turns[2]).reshape(-1, 100).tolist():
            batched.observe([events[k][1] for k in lot], [events[k][0] for k in lot])

    jobs = {
        "plain": lambda: [plain.predict_proba(events[k][1]) for k in next(turns[0]).tolist()],
        "one": lambda: [model.observe(*events[k][::-1]) for k in next(turns[1]).tolist()],
        "batch": observe_in_batches,
    }
    each = {name: 1e6 * s / n_a_turn for name, s in cpu_seconds(jobs, 5).items()}
    beside = "`AUCClassifier.predict_proba` of a dict"
    rows = [
        ["`replay` of cards, s", whole["olp"], "LightGBM's features and one fit", whole["peer"]],
        ["`observe` of a dict, µs", each["one"], beside, each["plain"]],
        ["in lists of 100, µs each", each["batch"], "the same", each["plain"]],
    ]
    header = ["CPU time", "olp", "beside", "its time", "ratio"]
    print_table(header, ([*row, f"{row[1] / row[3]:.2f}"] for row in rows), digits=1)


def _resident_megabytes() -> tuple[float, float]:
    """Now, and at the most."""
    now = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6
    return now, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def _fill() -> None:
    """Payments of a million cards, twelve a second, none of which comes due."""
    rng, model, lot = np.random.default_rng(0), olp.LiveModel(wait="30d", random_state=0), 100_000
    names, rows, before = np.array([f"c{k}" for k in range(10**6)], object), [], None
    for start in range(0, 10**7, lot):
        numbers = np.arange(start, start + lot)
        X = {"time": np.datetime64("2024-01-01") + (numbers // 12).astype("m8[s]")}
        X |= {"card": rng.choice(names, lot), "terminal": rng.choice(names[:20_000], lot)}
        model.observe(pd.DataFrame(X | {"amount": rng.lognormal(3, 1, lot)}), numbers)
        if model.n_waiting_ in (10**6, 3 * 10**6, 10**7):
            now, most = _resident_megabytes()
            added = "" if before is None else 1e6 * (now - before[1]) / (start + lot - before[0])
            rows.append([f"{model.n_waiting_:,}", now, most, added])
            before = model.n_waiting_, now
    print_table(["Waiting events", "process, MB", "at its peak", "bytes for each more"], rows, 0)


def memory(arguments: argparse.Namespace) -> None:
    with multiprocessing.get_context("spawn").Pool(1) as fresh:
        fresh.apply(_fill)


def main() -> None:
    parts = {part.__name__: part for part in (ranking, alerts, speed, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="see docs/benchmarks.md")
    parser.add_argument("--cache", type=Path, help="a folder to keep LightGBM's scores in")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seeds", type=int, default=1, help="of LiveModel, to take the mean over")
    arguments = parser.parse_args()
    with threadpool_limits(1):
        for name in arguments.only:
            parts[name](arguments)


if __name__ == "__main__":
    main()
