"""Start-up time, and time and peak memory as the stream grows. Each run is a new process."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.harness import print_table

STREAM = """
import resource, time, olp
from benchmarks.datasets import gaussian
from olp.trackers import LiveAUC
X, y = gaussian(10_000, 50)
olp.{model}.fit(X, y)  # loads the compiled code
model, seconds = olp.{model}, 0.0
for seed in range({n_rows} // 10_000):
    X, y = gaussian(10_000, 50, seed)
    start = time.perf_counter()
    model.partial_fit(X, y)
    seconds += time.perf_counter() - start
print(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
FIRST_FIT = (
    "import numpy as np, olp; X = np.random.rand(10_000, 50); "
    "olp.AUCClassifier().fit(X, X[:, :9].sum(1) > 4.5).predict_proba(X)"
)


def run(code: str, **environment: str) -> tuple[float, str]:
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | environment)
    return time.perf_counter() - start, printed.decode()


def main() -> None:
    with tempfile.TemporaryDirectory() as cache:
        compiling = run(FIRST_FIT, NUMBA_CACHE_DIR=cache)[0]
        jobs = {
            "import sklearn.linear_model": "import sklearn.linear_model",
            "import olp, fit and predict": FIRST_FIT,
        }
        runs = [[run(code, NUMBA_CACHE_DIR=cache)[0] for code in jobs.values()] for _ in range(5)]
    medians = map(statistics.median, zip(*runs, strict=True))
    rows = [*zip(jobs, medians, strict=True), ("the same, the first time ever", compiling)]
    print_table(["new process", "seconds"], rows, digits=2)

    unit = 2**20 if sys.platform == "darwin" else 2**10
    rows = []
    for model in ("AUCClassifier()", "AUCClassifier(trackers=[LiveAUC()])", "PairwiseRanker()"):
        run(STREAM.format(model=model, n_rows=20_000))  # compiling would set the peak
        for n_rows in (10**5, 10**6, 10**7):
            seconds, peak = run(STREAM.format(model=model, n_rows=n_rows))[1].split()
            rows.append([model, f"{n_rows:,}", float(seconds), round(int(peak) / unit)])
    print_table(["model", "rows", "seconds learning", "peak MiB"], rows, digits=3)


if __name__ == "__main__":
    main()
