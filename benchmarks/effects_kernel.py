"""The effects model's kernel, beside the time of its memory accesses alone."""

import copy
import statistics
import time
from pathlib import Path

import numba
import numpy as np

from benchmarks.harness import data_folder, print_table
from benchmarks.streams import load_stream
from olp import AUCClassifier
from olp._base.intrinsics import prefetch
from olp._estimators.reading import encoded_rows
from olp._models.effects.cells import PRECISION
from olp._models.effects.learning import Past, learn_stream
from olp._models.effects.posterior import NO_PARTS
from olp._models.effects.step import Effects, look_up, new_reading, unpack
from olp._models.effects.stream import FADE, EventStream, NewEvents, moment_of
from olp.buffers._reservoir import NO_WRITES

N_LEARNED, N_TIMED = 1_000_000, 200_000


@numba.njit
def places(model: Effects, stream: EventStream, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cells and the records that each row reads."""
    reading = new_reading(model)
    cells = np.empty((len(X), model.terms.n_plain), np.uint32)
    records = np.empty((len(X), len(model.tracked.views)), np.uint32)
    for i in range(len(X)):
        unpack(X, i, model, reading)
        look_up(model, reading, moment_of(model, stream, reading), stream.totals[FADE], True)
        cells[i], records[i] = reading.touches.places, reading.recent.places
    return cells, records


@numba.njit
def touch(model: Effects, cells: np.ndarray, records: np.ndarray) -> None:
    """Read and write the same cache lines, and compute nothing. Fetches run one row ahead."""
    of_cells, of_records = model.cells.numbers, model.records.entries
    for i in range(len(cells)):
        ahead = min(i + 1, len(cells) - 1)
        for k in range(records.shape[1]):
            prefetch(of_records, records[ahead, k])
            prefetch(of_records, records[ahead, k] ^ 1)
        for k in range(cells.shape[1]):
            prefetch(of_cells, cells[ahead, k])
        for k in range(records.shape[1]):
            of_records[records[i, k]]["count"] += 1
        for k in range(cells.shape[1]):
            of_cells[cells[i, k] + PRECISION] += 1


def measure(folder: Path, name: str) -> list[object]:
    frame, y = load_stream(folder, name)
    trained = AUCClassifier(random_state=0).fit(frame[:N_LEARNED], y[:N_LEARNED])
    rows = slice(N_LEARNED, N_LEARNED + N_TIMED)
    X = np.ascontiguousarray(encoded_rows(trained._fitted, frame[rows]))
    labels = trained._fitted.labels.encode(y[rows])
    new = NewEvents(X, labels, np.ones(N_TIMED), np.empty(N_TIMED), NO_PARTS)
    kernel, memory = [], []
    for _ in range(6):  # the first compiles
        solver = copy.deepcopy(trained)._fitted.model
        model, repeats = solver.posterior, solver.repeats
        past = Past(solver.reservoir.view(), NO_WRITES, repeats.table, repeats.tally)
        start = time.perf_counter()
        learn_stream(model.effects, model.stream, new, (0, N_TIMED), past, 0)
        kernel.append(time.perf_counter() - start)
        cells, records = places(model.effects, model.stream, X)
        start = time.perf_counter()
        touch(model.effects, cells, records)
        memory.append(time.perf_counter() - start)
    ours, least = (1e9 * statistics.median(runs[1:]) / N_TIMED for runs in (kernel, memory))
    return [name, cells.shape[1], records.shape[1], round(ours), round(least), ours / least]


if __name__ == "__main__":
    data = data_folder(__doc__)
    header = ["table", "cells a row", "records", "kernel, ns a row", "memory alone", "ratio"]
    print_table(header, (measure(data, name) for name in ("coupons", "flights")), digits=1)
