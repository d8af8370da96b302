"""One event at a time, a cold start, and reads beside learning, with Vowpal Wabbit and LightGBM."""

import argparse
import copy
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import vowpalwabbit

import olp
from benchmarks.harness import print_table

FAMILIES = ("effects", "linear", "nonlinear")
N_TRAINED, N_A_TURN, N_TURNS = 200_000, 2000, 20
VW_OPTIONS = "--quiet --loss_function logistic --link logistic -b 22"
Event = dict[str, Any]
Job = Callable[[int], object]  # of an event's number


def vw_line(event: Event) -> str:
    when = datetime.fromisoformat(event["time"])
    cells = [
        f"{name}={value.replace(' ', '_').replace(':', '_')}"
        if type(value) is str
        else f"{name}:{value}"
        for name, value in event.items()
        if value is not None and name != "time"
    ]
    return f"|f hour={when.hour} day={when.weekday()} {' '.join(cells)}"


class Peers:
    """Each is trained on the same rows as olp, and is given the hour and the weekday."""

    def __init__(self, events: list[Event], y: np.ndarray) -> None:
        self.vw = vowpalwabbit.Workspace(VW_OPTIONS)
        for event, label in zip(events, y.tolist(), strict=True):
            self.vw.learn(f"{2 * label - 1} {vw_line(event)}")
        self.codes: dict[str, dict[Any, int]] = {
            name: {v: k for k, v in enumerate(dict.fromkeys(event[name] for event in events))}
            for name, value in events[0].items()
            if type(value) is str and name != "time"
        }
        self.numbers = [name for name in events[0] if name not in (*self.codes, "time")]
        rows = np.vstack([self.array(event) for event in events])
        table = lightgbm.Dataset(rows, y, categorical_feature=list(range(len(self.codes))))
        self.booster = lightgbm.train(
            {"objective": "binary", "verbose": -1, "num_threads": 1}, table
        )

    def array(self, event: Event) -> np.ndarray:
        when = datetime.fromisoformat(event["time"])
        row = [codes.get(event[name], -1) for name, codes in self.codes.items()]
        row += [*(event[name] for name in self.numbers), when.hour, when.weekday()]
        return np.array([row], float)


def microseconds(jobs: dict[str, Job]) -> dict[str, float]:
    """The mean CPU time of an event, upkeep included. Jobs take turns, and no event comes twice."""
    seconds = dict.fromkeys(jobs, 0.0)
    for turn, (name, job) in itertools.product(range(N_TURNS + 1), jobs.items()):
        start = time.process_time()
        for k in range(turn * N_A_TURN, (turn + 1) * N_A_TURN):
            job(k)
        seconds[name] += time.process_time() - start if turn else 0.0
    return {name: total / (N_TURNS * N_A_TURN) * 1e6 for name, total in seconds.items()}


def one_event(models: dict[str, Any], peers: Peers, events: list[Event], y: list[int]) -> None:
    vw, booster = peers.vw, peers.booster
    lines, arrays = list(map(vw_line, events)), list(map(peers.array, events))
    scoring: dict[str, Job] = {
        "Vowpal Wabbit, a dict": lambda k: vw.predict(vw_line(events[k])),
        "Vowpal Wabbit, a ready line": lambda k: vw.predict(lines[k]),
        "LightGBM, a dict": lambda k: booster.predict(peers.array(events[k]), num_threads=1),
        "LightGBM, a ready array": lambda k: booster.predict(arrays[k], num_threads=1),
    }

    def vw_both(line: str, k: int) -> None:
        vw.predict(line)
        vw.learn(f"{2 * y[k] - 1} {line}")

    learning: dict[str, Job] = {
        "Vowpal Wabbit, a dict": lambda k: vw_both(vw_line(events[k]), k),
        "Vowpal Wabbit, a ready line": lambda k: vw_both(lines[k], k),
    }
    for features, model in models.items():
        scorer, twin = model.scorer(), copy.deepcopy(model)
        scoring[f"olp {features}"] = lambda k, m=scorer: m.predict_proba(events[k])
        learning[f"olp {features}"] = lambda k, m=twin: (
            m.predict_proba(events[k]),
            m.partial_fit(events[k], y[k]),
        )
    scored, both = microseconds(scoring), microseconds(learning)
    base, tree = "Vowpal Wabbit, a dict", "LightGBM, a dict"
    rows = [
        [name, f"{own:.0f}", own / scored[base], own / scored[tree]]
        + ([f"{both[name]:.0f}", both[name] / both[base]] if name in both else ["", ""])
        for name, own in scored.items()
    ]
    header = ["One event", "Score, µs", "÷ VW", "÷ LightGBM", "Score and learn, µs", "÷ VW"]
    print_table(header, rows, digits=2)


def cold_start(code: str, folder: Path, library: Path) -> tuple[float, float]:
    """The seconds and MB of a new process, up to its first score."""
    last = "print(time.time(), open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    command = [sys.executable, "-c", f"import time; {code}; {last}"]
    # With compiled bytecode, as an installed package has. The first run writes it.
    bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    settings, start = os.environ | bytecode | {"PYTHONPATH": str(library)}, time.time()
    printed = subprocess.check_output(command, cwd=folder, env=settings)
    end, kilobytes = map(float, printed.split()[-2:])
    return end - start, kilobytes / 1000


def cold_starts(models: dict[str, Any], peers: Peers, event: Event, release: Path | None) -> None:
    here = Path(olp.__file__).parents[1]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        peers.vw.save(folder / "model.vw")
        peers.booster.save_model(folder / "model.txt")
        jobs = {
            "Vowpal Wabbit": "import vowpalwabbit as v; "
            f"v.Workspace('--quiet -t -i model.vw').predict({vw_line(event)!r})",
            "LightGBM": "import lightgbm as l; "
            f"l.Booster(model_file='model.txt').predict({peers.array(event).tolist()})",
            "olp.load, effects": f"import olp; olp.load('effects.olp').predict_proba({event})",
        }
        for features, model in models.items():
            model.save(folder / f"{features}.olp", buffers=False)
            jobs[f"Scorer, {features}"] = (
                f"import olp; olp.Scorer.load('{features}.olp').predict_proba({event})"
            )
        base, libraries = "olp.load, effects", {}
        if release is not None:
            train = "X = np.random.rand(9999, 10); m = olp.AUCClassifier().fit(X, X[:, 0] > 0.9)"
            save = "m.save('old.olp', buffers=False)"
            cold_start(f"import olp, numpy as np; {train}; {save}", folder, release)
            base, score = (
                "0.1.0, linear on ten numbers",
                "load('old.olp').predict_proba([[0] * 10])",
            )
            jobs[base], libraries[base] = f"import olp; olp.{score}", release
            jobs["Scorer, that file"] = f"import olp; olp.Scorer.{score}"
        runs: dict[str, list[tuple[float, float]]] = {name: [] for name in jobs}
        for _, (name, code) in itertools.product(range(6), jobs.items()):
            runs[name].append(cold_start(code, folder, libraries.get(name, here)))
    medians = {name: np.median(found[1:], axis=0) for name, found in runs.items()}
    rows = [[name, s, s / medians[base][0], f"{mb:.0f}"] for name, (s, mb) in medians.items()]
    print_table(["To the first score", "Seconds", f"÷ {base}", "MB"], rows, digits=2)


def waits(model: Any, frame: pd.DataFrame, y: np.ndarray, event: Event) -> Iterator[float]:
    """The seconds of one long call, and the milliseconds of the reads that came during it."""
    model, times = copy.deepcopy(model), []
    model.predict_proba(event)
    learner, began = (
        threading.Thread(target=model.partial_fit, args=(frame, y)),
        time.perf_counter(),
    )
    learner.start()
    while learner.is_alive():
        start = time.perf_counter()
        model.predict_proba(event)
        times.append(1e3 * (time.perf_counter() - start))
        time.sleep(0.001)
    yield time.perf_counter() - began
    yield from (statistics.median(times), float(np.quantile(times, 0.99)), max(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="see docs/benchmarks.md")
    parser.add_argument("--release", type=Path, help="a checkout of 0.1.0, to time its cold start")
    arguments = parser.parse_args()
    frame = pd.read_parquet(arguments.data / "streams/coupons.parquet")[:1_000_000]
    y, first = frame.pop("label").to_numpy(), slice(N_TRAINED)
    n_events = N_TRAINED + (N_TURNS + 1) * N_A_TURN
    events = json.loads(frame[:n_events].to_json(orient="records", date_format="iso"))
    models = {
        features: olp.AUCClassifier(features=features, random_state=0).fit(frame[first], y[first])
        for features in FAMILIES
    }
    peers = Peers(events[first], y[first])
    one_event(models, peers, events[N_TRAINED:], y[N_TRAINED:].tolist())
    cold_starts(models, peers, events[-1], arguments.release)
    rest = frame[N_TRAINED:], y[N_TRAINED:]
    rows = ([features, *waits(model, *rest, events[-1])] for features, model in models.items())
    print_table(
        ["Reads beside one call", "Call, s", "Median, ms", "99%", "Longest"], rows, digits=1
    )


if __name__ == "__main__":
    main()
