"""The cases in ``fixtures/format-1/more``, which olp 0.1.0 wrote by running this module.

Only that release can run ``main``. The files must never change.
"""

import contextlib
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

import olp
from olp.buffers import Buffer, BufferPolicy
from olp.trackers import AllPairsRegret, BufferRegret, LiveAUC

FOLDER = Path(__file__).parents[1] / "fixtures" / "format-1" / "more"
N_ROWS = 203  # which leaves a block unfinished


class Cursor(BufferPolicy):
    def initial_state(self, capacity):
        return {"cursor": np.zeros(1, np.int64)}

    def choose(self, t, capacity, rng):
        self.state["cursor"] += rng.integers(1, 3)
        return [int(self.state["cursor"][0] % capacity)]


class Named(olp.AUCClassifier):
    def __init__(self, *, name="fraud", solver="adaptive", buffer="rsx", buffer_size=16):
        super().__init__(solver=solver, buffer=buffer, buffer_size=buffer_size, random_state=0)
        self.name = name

    def get_params(self, deep=True):
        plain = olp.AUCClassifier().get_params()
        return {name: getattr(self, name) for name in [*plain, "name"]}


def regrets():
    return [BufferRegret(n_pairs=64), AllPairsRegret(exact=True)]


# Each is a class, its parameters, and how its rows differ from the plain ones.
CASES = {
    "text-labels": (olp.AUCClassifier, {"max_fpr": 0.2, "pos_label": "no"}, "named"),
    "one-class": (olp.AUCClassifier, {"trackers": [LiveAUC()]}, "one class"),
    "wide": (olp.AUCClassifier, {"buffer_size": 4}, "wide"),
    "wide-sparse": (olp.AUCClassifier, {"trackers": [LiveAUC()]}, "sparse"),
    "ball": (olp.AUCClassifier, {"norm": "l1", "radius": 1, "stratify": False}, ""),
    "fifo-fading": (olp.AUCClassifier, {"buffer": "fifo", "half_life": 50}, ""),
    "all": (olp.AUCClassifier, {"buffer": "all", "solver": "olp"}, ""),
    "policy": (olp.AUCClassifier, {"buffer": Cursor(), "solver": "olp"}, ""),
    "regrets": (olp.AUCClassifier, {"trackers": regrets()}, ""),
    "pairs": (olp.PairwiseRanker, {}, "pairs"),
    "pairs-trees": (olp.PairwiseRanker, {"features": "nonlinear"}, "pairs"),
    "queries-olp": (olp.PairwiseRanker, {"solver": "olp", "buffer": "rsx2"}, "queries"),
    "metric-pairs": (olp.MetricLearner, {"loss": "hinge", "trackers": regrets()}, ""),
    "metric-wide": (olp.MetricLearner, {"n_components": 2, "buffer_size": 4}, "wide"),
    "landmarks-olp": (olp.MetricLearner, {"solver": "olp", "n_landmarks": 6}, ""),
    "landmarks-waiting": (olp.MetricLearner, {"solver": "olp", "n_landmarks": 6}, "few"),
    "kernel-groups": (olp.KernelLearner, {"groups": [["a", "b"], ["c"]]}, "named"),
}
SERVING = ["text-labels", "pairs-trees", "queries-olp", "landmarks-olp", "kernel-groups"]


def rows_for(name):
    form, rng = CASES[name][2], np.random.default_rng(1)
    X = rng.integers(-3, 4, size=(N_ROWS, {"wide": 260, "sparse": 5000}.get(form, 4))) / 2
    y = (X[:, 0] - X[:, 1] + rng.normal(size=N_ROWS) > 0.5).astype(int)
    if form == "sparse":
        X[:, 9:-2] = 0
        X = sp.csr_matrix(X)
    if form == "named":
        X, y = pd.DataFrame(X, columns=list("abcd")), np.array(["yes", "no"])[y]
    return X, y * 0 if form == "one class" else y


def teach(model, name):
    (X, y), form = rows_for(name), CASES[name][2]
    if form == "pairs":
        return model.partial_fit_pairs(X[y == 1][:70], X[y == 0][:70])
    extras = {"qid": np.arange(N_ROWS) // 40 + 2**60} if form == "queries" else {}
    rows = slice(4 if form == "few" else N_ROWS)
    return model.partial_fit(X[rows], y[rows], **extras)


def served(model, name):
    return answers(model, rows_for(name)[0][:6])


def answers(model, X):
    """All that the model says of these rows, as one vector."""
    methods = ("decision_function", "predict_proba", "transform", "kernel")
    found = [method for method in methods if hasattr(model, method)] or ["predict"]
    parts = [getattr(model, method)(X) for method in found]
    if hasattr(model, "threshold_for"):
        parts.append(model.threshold_for(0.2))
    return np.concatenate([np.ravel(part) for part in parts])


def table():
    rng = np.random.default_rng(2)
    frame = pd.DataFrame({"amount": rng.integers(100, size=400) / 4})
    frame["shop"] = [f"Shop {number}" for number in rng.integers(9, size=400)]
    frame["code"] = rng.choice(["007", "7.0", "12", "x"], 400)
    frame["day"] = (np.datetime64("2024-01-01") + np.arange(400) // 9).astype(str)
    frame["member"] = rng.random(400) < 0.5
    risk = frame.amount / 5 + 2 * (frame.shop == "Shop 3") + rng.logistic(size=400)
    return frame.assign(label=np.where(risk > 4, "fraud", "ok"))


def command(words, status=0):
    done = subprocess.run([sys.executable, "-m", "olp._command.main", *words.split()], check=False)
    assert done.returncode == status


def write_commands(folder):
    """A finished model, and the checkpoints of two runs that died in mid-file."""
    frame, train = table(), "--target label --categorical code --slots 8 --buffer-size 16"
    with contextlib.chdir(folder):
        frame.to_csv("sales.csv", index=False)
        command(f"train sales.csv {train} --model command.olp")
        command(f"train sales.csv {train} --model command-serving.olp --no-buffers")
        frame.to_parquet("sales.parquet")
        for name in ("csv", "parquet"):
            code = (
                "import sys; from olp._cli import main, train; learn = train.Training._learn\n"
                "def dying(self, rows):\n"
                "    if self._record.n_rows >= 250: raise SystemExit(9)\n"
                "    learn(self, rows)\n"
                "train.Training._learn = dying; main.main(sys.argv[1:])"
            )
            words = f"train sales.{name} {train} --solver olp --checkpoint-every 250"
            subprocess.run(
                [sys.executable, "-c", code, *words.split(), "--model", f"mid-{name}.olp"]
            )
        command(f"train sales.csv {train} --solver olp --model whole.olp")


def main(scratch):
    FOLDER.mkdir()
    expected, lone = {}, {}
    for name, (kind, params, _) in CASES.items():
        model = teach(kind(**{"buffer_size": 16, "random_state": 0} | params), name)
        model.save(FOLDER / f"{name}.olp")
        if name in SERVING:
            model.save(FOLDER / f"{name}-serving.olp", buffers=False)
        if name in ("one-class", "regrets"):
            lone[name] = pickle.dumps(model.trackers_)
        expected[name] = served(model, name)
        expected[f"{name} later"] = served(teach(model, name), name)
    X, y = rows_for("ball")
    named = Named(name="clicks").fit(X, y)
    named.save(FOLDER / "subclass.olp")
    expected["subclass"] = served(named, "ball")
    layout = {"n_slots": {"shop": 8, "code": 4}, "categorical": ["code"], "ignore": ["label"]}
    encoder = olp.TableEncoder(**layout).fit(table())
    expected["encoder"] = encoder.transform(table()[:20])
    lone |= {
        "encoder": pickle.dumps(encoder),
        "buffer": pickle.dumps(Buffer("rsx", 8, random_state=0).extend(X)),
        "unfitted": pickle.dumps(olp.PairwiseRanker(trackers=[BufferRegret(exact=True)])),
    }
    expected["buffer later"] = pickle.loads(lone["buffer"]).extend(X).positions
    for name, data in lone.items():
        (FOLDER / f"lone-{name}.pickle").write_bytes(data)
    write_commands(scratch)
    for name in ("command", "command-serving", "mid-csv", "mid-parquet", "whole"):
        expected[name] = olp.load(scratch / f"{name}.olp").predict_proba(table()[:20])
    for name in ("command.olp", "command-serving.olp", "mid-csv.olp", "mid-parquet.olp"):
        (FOLDER / name).write_bytes((scratch / name).read_bytes())
    for name in ("sales.csv", "sales.parquet"):
        (FOLDER / name).write_bytes((scratch / name).read_bytes())
    np.savez_compressed(FOLDER / "outputs.npz", **expected)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
