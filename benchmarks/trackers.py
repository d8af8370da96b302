"""What the trackers cost: the time of a fit with each, and of a report."""

import functools
import time
from typing import Any

import numpy as np
import scipy.sparse as sp
from threadpoolctl import threadpool_limits

from benchmarks.datasets import Data, gaussian
from benchmarks.harness import print_table, time_in_turns
from olp import AUCClassifier
from olp.trackers import AllPairsRegret, BufferRegret, LiveAUC


def overheads(data: Data, trackers: list[Any], **settings: Any) -> list[object]:
    choices = [None, *([tracker] for tracker in trackers)]
    models = [AUCClassifier(trackers=given, random_state=0, **settings) for given in choices]
    jobs = {str(model.trackers): functools.partial(model.fit, *data) for model in models}
    bare, *others = time_in_turns(jobs).values()
    return [f"{bare / len(data[1]) * 1e9:,.0f} ns", *(f"{took / bare:.2f}x" for took in others)]


def hashed_overhead(width: int) -> list[object]:
    """LiveAUC alone: for a regret tracker, copying the model each block outweighs all else."""
    rng, n_rows = np.random.default_rng(0), 500_000
    places = (np.arange(n_rows).repeat(20), rng.integers(width, size=20 * n_rows))
    X = sp.csr_matrix((np.ones(20 * n_rows), places), (n_rows, width))
    cells = overheads((X, rng.integers(2, size=n_rows)), [LiveAUC()])
    return ["defaults, 20 nonzeros a row", f"{n_rows:,}", f"{width:,}", *cells, "", ""]


def report_cost(tracker: Any, loss: str) -> list[object]:
    X, y = gaussian(20_000, 20)
    settings: dict[str, Any] = {"solver": "olp", "loss": loss, "radius": 5, "buffer_size": 256}
    model = AUCClassifier(trackers=[tracker], random_state=0, **settings)
    model.fit(X[:100], y[:100]).trackers_[0].report()  # compile
    with threadpool_limits(1):
        start = time.perf_counter()
        model.fit(X, y)
        fitted = time.perf_counter()
        report = model.trackers_[0].report()
        seconds = (f"{fitted - start:.2f}", f"{time.perf_counter() - fitted:.2f}")
    name = type(tracker).__name__ + "(exact=True)" * tracker.exact
    return [name, loss, *seconds, report.regret, f"{report.high - report.low:.1e}"]


def main() -> None:
    cases: list[tuple[str, tuple[int, int], dict[str, Any]]] = [
        ("defaults", (1_000_000, 50), {}),
        ("defaults", (1_000_000, 10), {}),
        ("defaults", (20_000, 50), {}),
        ("olp, 256 slots", (100_000, 50), {"solver": "olp", "buffer_size": 256}),
    ]
    each = [LiveAUC(), BufferRegret(), AllPairsRegret()]
    rows = [
        [name, f"{shape[0]:,}", shape[1], *overheads(gaussian(*shape), each, **settings)]
        for name, shape, settings in cases
    ]
    print_table(
        ["learner", "rows", "columns", "bare, a row", "LiveAUC", "BufferRegret", "AllPairsRegret"],
        [*rows, hashed_overhead(4000), hashed_overhead(2**20)],
    )
    trackers = [kind(exact=e) for kind in (BufferRegret, AllPairsRegret) for e in (False, True)]
    print_table(
        ["tracker", "loss", "fit, s", "report, s", "regret", "high − low"],
        [*(report_cost(t, "hinge") for t in trackers), report_cost(trackers[-1], "logistic")],
    )


if __name__ == "__main__":
    main()
