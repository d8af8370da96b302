"""MetricLearner's speed and memory on a stream of 5 million generated rows of 50 columns."""

import resource
import sys
import time

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.harness import print_table
from olp import MetricLearner

CHUNK, WIDTH, N_CLASSES = 50_000, 50, 10
REPORT_AT = (100_000, 500_000, 1_000_000, 5_000_000)


def main() -> None:
    rng = np.random.default_rng(0)
    centres = 0.3 * rng.standard_normal((N_CLASSES, WIDTH))

    def chunk() -> tuple[np.ndarray, np.ndarray]:
        y = rng.integers(N_CLASSES, size=CHUNK)
        return centres[y] + rng.standard_normal((CHUNK, WIDTH)), y

    MetricLearner().fit(*chunk())  # compiles
    model, seconds, rows = MetricLearner(random_state=0), 0.0, []
    for n_rows in range(CHUNK, REPORT_AT[-1] + 1, CHUNK):
        X, y = chunk()
        start = time.process_time()
        model.partial_fit(X, y)
        seconds += time.process_time() - start
        if n_rows in REPORT_AT:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            megabytes = peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
            rows.append([f"{n_rows:,}", f"{n_rows / seconds:,.0f}", megabytes])
    print_table(["rows", "rows a second", "peak memory of the process, MB"], rows, 0)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
