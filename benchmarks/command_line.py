"""`olp train` as a whole process: time against Vowpal Wabbit, peak memory, and raw adult.csv."""

import gzip
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from benchmarks.datasets import gaussian
from benchmarks.harness import data_folder, print_table

N_ROWS, N_COLUMNS, REPEATS = 1_000_000, 50, 3
WIDE_ROWS, WIDE_COLUMNS = 1000, 5000
OLP = [sys.executable, "-m", "olp._cli.main"]
# Vowpal Wabbit's own driver reads and learns the file, on its two threads, with no Python between.
VW = "import sys, vowpalwabbit as vw; vw.Workspace(' '.join(sys.argv[1:])).finish()"
# A child's peak memory starts from its parent's, so a small process starts the one measured.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
unit = 1 if sys.platform == "darwin" else 1024
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e6)
"""


def measure(command: list[str]) -> tuple[float, float, float]:
    """Seconds on the clock, seconds of CPU, and peak megabytes."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", MEASURE, *command], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    cpu, peak = map(float, done.stdout.split())
    return time.perf_counter() - start, cpu, peak


def make_table(n_rows: int, n_columns: int) -> pa.Table:
    X, y = gaussian(n_rows, n_columns)
    return pa.table({f"x{index}": X[:, index].round(4) for index in range(n_columns)} | {"y": y})


def write_rows(folder: Path) -> None:
    """The same rows, to four decimals, in each format; and a wide table."""
    table = make_table(N_ROWS, N_COLUMNS)
    csv.write_csv(table, folder / "rows.csv")
    parquet.write_table(table, folder / "rows.parquet")
    table.to_pandas().to_json(folder / "rows.jsonl", orient="records", lines=True)
    # Numbered features are the quickest for Vowpal Wabbit to read: it need not hash them.
    parts = [pc.if_else(pc.equal(table["y"].cast("int8"), 1), "1 |", "-1 |")]
    for index in range(N_COLUMNS):
        parts += [f" {index}:", table.column(index).cast("string")]
    lines = pa.table({"line": pc.binary_join_element_wise(*parts, "")})
    plain = csv.WriteOptions(include_header=False, quoting_style="none")
    csv.write_csv(lines, folder / "rows.vw", plain)
    csv.write_csv(make_table(WIDE_ROWS, WIDE_COLUMNS), folder / "wide.csv")


def speed_and_memory(folder: Path) -> None:
    write_rows(folder)
    model = str(folder / "model")
    train = [*OLP, "train", "--target", "y", "--model", model]
    jobs = {
        "olp train, CSV": [*train, str(folder / "rows.csv")],
        "olp train, Parquet": [*train, str(folder / "rows.parquet")],
        "olp train, JSON Lines": [*train, str(folder / "rows.jsonl")],
        "olp train, Vowpal Wabbit's format": [
            *OLP,
            "train",
            "--model",
            model,
            str(folder / "rows.vw"),
        ],
        "Vowpal Wabbit, its text format": [
            *(sys.executable, "-c", VW, "-d", str(folder / "rows.vw"), "-f", f"{model}.vw"),
            *("--loss_function", "logistic", "--quiet"),
        ],
    }
    measure(jobs["olp train, Parquet"])  # fills numba's cache
    runs: dict[str, list[tuple[float, float, float]]] = {name: [] for name in jobs}
    for _ in range(REPEATS):
        for name, command in jobs.items():
            runs[name].append(measure(command))
    rows = [
        [name, f"{N_ROWS:,}", *map(statistics.median, zip(*results, strict=True))]
        for name, results in runs.items()
    ]
    longer = folder / "longer.csv"
    with open(folder / "rows.csv", "rb") as source, open(longer, "wb") as target:
        target.write(source.readline())
        body = source.read()
        target.writelines([body] * 10)
    rows.append(["olp train, CSV", f"{10 * N_ROWS:,}", *measure([*train, str(longer)])])
    wide = measure([*train, str(folder / "wide.csv")])
    rows.append([f"olp train, CSV of {WIDE_COLUMNS:,} columns", f"{WIDE_ROWS:,}", *wide])
    print_table(["Process", "Rows", "Seconds", "CPU seconds", "Peak MB"], rows, digits=1)


def adult(source: Path, folder: Path) -> None:
    """The file's own lines, split 80/20; no flag but the target."""
    header, *lines = gzip.decompress(source.read_bytes()).splitlines(keepends=True)
    held_out = np.random.default_rng(0).random(len(lines)) < 0.2
    train, test, model = (str(folder / name) for name in ("train.csv", "test.csv", "adult.olp"))
    for path, wanted in ((train, False), (test, True)):
        kept = [line for line, held in zip(lines, held_out, strict=True) if held == wanted]
        Path(path).write_bytes(b"".join([header, *kept]))
    measure([*OLP, "train", train, "--target", "income", "--model", model])
    result = json.loads(
        subprocess.check_output([*OLP, "evaluate", test, "--model", model, "--json"])
    )
    row = ["adult", result["rows"], result["auc"], result["auc_low"], result["auc_high"]]
    print_table(["File", "Test rows", "Test AUC", "Low", "High"], [row])


def main() -> None:
    data = data_folder(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        adult(data / "binary/adult.csv.gz", Path(folder))
        speed_and_memory(Path(folder))
    seconds = statistics.median(measure([*OLP, "--help"])[1] for _ in range(5))
    print(f"`olp --help` takes {seconds:.2f} s of CPU. Cores: {os.cpu_count()}.")


if __name__ == "__main__":
    main()
