"""Write the current format's fixtures: ``python -m tests.persist.write_fixtures``.

Run it once for each new format. The files of earlier formats must never change.
"""

import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

import olp
from olp._persist.migrations import FORMAT
from olp.buffers import RS
from olp.trackers import AllPairsRegret, BufferRegret, LiveAUC
from tests.estimators.common import ESTIMATORS, outputs, stream

SMALL = {"buffer_size": 32, "random_state": 0}
TRACKERS = [LiveAUC(window=50), BufferRegret(exact=True), AllPairsRegret(n_pairs=64)]


def with_encoder():
    """As the command line leaves a model."""
    model = olp.AUCClassifier(**SMALL)
    model._encoder = olp.TableEncoder().fit(rows_for("table")[0])
    return model


CASES = {name: partial(make, **SMALL) for name, make in ESTIMATORS.items()} | {
    "sparse": partial(olp.AUCClassifier, half_life=100, **SMALL),
    "tracked": partial(olp.AUCClassifier, solver="olp", buffer=RS(), trackers=TRACKERS, **SMALL),
    "queries": partial(olp.PairwiseRanker, **SMALL),
    "landmarks": partial(olp.MetricLearner, n_landmarks=8, **SMALL),
    "table": with_encoder,
}


def rows_for(name):
    X, y = stream(151)
    if name == "table":
        X = pd.DataFrame({"size": X[:, 0], "kind": [f"kind {value:g}" for value in X[:, 1]]})
    extras = {"qid": [f"q{row // 50}" for row in range(len(y))]} if name == "queries" else {}
    return sp.csr_matrix(X) if name == "sparse" else X, y, extras


def main():
    folder = Path(__file__).parents[1] / "fixtures" / f"format-{FORMAT}"
    folder.mkdir(parents=True)
    expected = {}
    for name, make in CASES.items():
        X, y, extras = rows_for(name)
        model = make().fit(X, y, **extras)
        model.save(folder / f"{name}.olp")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
        expected[name] = outputs(model, X[:8])
    np.savez_compressed(folder / "outputs.npz", **expected)


if __name__ == "__main__":
    main()
