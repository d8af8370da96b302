"""AUC and speed on real event tables, in time order, beside the tools that are used on them."""

import argparse
import copy
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks import stream_learners as learners
from benchmarks.harness import print_table, time_in_turns
from olp import AUCClassifier

STREAMS = ("access", "elec", "employment", "coupons", "flights")
LEARNERS: dict[str, Callable[..., Any]] = {
    "olp effects": partial(learners.Olp, features="effects"),
    "olp nonlinear": partial(learners.Olp, features="nonlinear"),
    "olp linear": partial(learners.Olp, features="linear"),
    "LightGBM": learners.LightGbm,
    "CatBoost": learners.CatBoost,
    "Vowpal Wabbit": learners.VowpalWabbit,
    "Vowpal Wabbit -q ff": partial(learners.VowpalWabbit, options="-q ff"),
    "river's forest": learners.RiverForest,
}


def load_stream(folder: Path, name: str) -> tuple[pd.DataFrame, np.ndarray]:
    frame = pd.read_parquet(folder / f"streams/{name}.parquet")
    return frame, frame.pop("label").to_numpy()


def step_and_cut(n_rows: int) -> tuple[int, int]:
    step = max(100, n_rows // 1000)
    return step, int(0.8 * n_rows) // step * step


def auc(y: np.ndarray, scores: np.ndarray) -> float:
    return float(roc_auc_score(y[~np.isnan(scores)], scores[~np.isnan(scores)]))


def live_scores(learner: Any, cut: int, n_rows: int, step: int) -> np.ndarray:
    scores = []
    for start in range(cut, n_rows, step):
        rows = slice(start, min(start + step, n_rows))
        scores.append(learner.score(rows))
        learner.learn(rows)
    return np.concatenate(scores)


def aucs(make: Callable[..., Any], frame: pd.DataFrame, y: np.ndarray) -> Iterator[float]:
    """Frozen, live, and live with labels ten times later."""
    step, cut = step_and_cut(len(y))

    def trained() -> Any:
        learner = make(frame, y, cut)
        learner.learn(slice(0, cut))
        return learner

    learner = trained()
    yield auc(y[cut:], learner.score(slice(cut, len(y))))
    if make is learners.CatBoost:  # five more fits would take hours
        yield from (np.nan, np.nan)
        return
    # Vowpal Wabbit's model cannot be copied.
    twin = trained() if isinstance(learner, learners.VowpalWabbit) else copy.deepcopy(learner)
    yield auc(y[cut:], live_scores(learner, cut, len(y), step))
    yield auc(y[cut:], live_scores(twin, cut, len(y), 10 * step))


def accuracy_rows(folder: Path, names: list[str]) -> Iterator[list[str]]:
    for name in names:
        found = np.array([list(aucs(LEARNERS[name], *load_stream(folder, s))) for s in STREAMS])
        columns = [*found[:4], found[:4].mean(axis=0), found[4]]
        yield [name, *(" / ".join(f"{x:.4f}" for x in its if x == x) for its in columns)]


def learning_seconds(frame: pd.DataFrame, y: np.ndarray) -> dict[str, float]:
    """olp starts from the raw frame. The peers' columns and file are made beforehand."""
    from vowpalwabbit import Workspace

    cut = step_and_cut(len(y))[1]
    frame, y, lightgbm = frame[:cut], y[:cut], learners.LightGbm(frame, y, cut)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.vw")
        path.write_text("\n".join(learners.vowpal_lines(frame, y, cut)))
        vowpal = f"{learners.VowpalWabbit.OPTIONS} -q ff -d {path}"
        jobs = {
            "effects": lambda: AUCClassifier().fit(frame, y),
            "nonlinear": lambda: AUCClassifier(features="nonlinear").fit(frame, y),
            "LightGBM": lambda: lightgbm.fitted(cut),
            "Vowpal Wabbit": lambda: Workspace(vowpal).finish(),
        }
        return time_in_turns(jobs, repeats=3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="see docs/benchmarks.md")
    parser.add_argument("--only", nargs="+", choices=[*LEARNERS, "speed"])
    arguments = parser.parse_args()
    chosen = arguments.only or [*LEARNERS, "speed"]
    header = ["frozen / live / late", *STREAMS[:4], "mean of four", STREAMS[4]]
    print_table(header, accuracy_rows(arguments.data, [n for n in chosen if n != "speed"]))
    if "speed" in chosen:
        times = (
            [name, *learning_seconds(*load_stream(arguments.data, name)).values()]
            for name in ("coupons", "flights")
        )
        header = ["seconds", "olp effects", "olp nonlinear", "LightGBM", "Vowpal Wabbit -q ff"]
        print_table(header, times, digits=2)
