"""`olp train` as a whole process: time against Vowpal Wabbit, peak memory, and raw adult.csv."""

import argparse
import gzip
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from benchmarks.datasets import gaussian
from benchmarks.harness import print_table

N_ROWS, N_COLUMNS, REPEATS = 1_000_000, 50, 3
WIDE_ROWS, WIDE_COLUMNS = 1000, 5000
OURS, THEIRS = "olp train, CSV", "Vowpal Wabbit, its text format"
HEADER = ["Process", "Rows", "Seconds", "CPU seconds", "Peak MB"]
OLP = [sys.executable, "-m", "olp._command.main"]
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
    write_vowpal(table, folder / "rows.vw")
    csv.write_csv(make_table(WIDE_ROWS, WIDE_COLUMNS), folder / "wide.csv")


def write_vowpal(table: pa.Table, path: Path) -> None:
    # Numbered features are the quickest for Vowpal Wabbit to read: it need not hash them.
    parts = [pc.if_else(pc.equal(table["y"].cast("int8"), 1), "1 |", "-1 |")]
    for index in range(N_COLUMNS):
        parts += [f" {index}:", table.column(index).cast("string")]
    lines = pa.table({"line": pc.binary_join_element_wise(*parts, "")})
    plain = csv.WriteOptions(include_header=False, quoting_style="none")
    csv.write_csv(lines, path, plain)


def all_jobs(folder: Path) -> dict[str, list[str]]:
    model = str(folder / "model")
    train = [*OLP, "train", "--target", "y", "--model", model]
    return {
        OURS: [*train, str(folder / "rows.csv")],
        "olp train, Parquet": [*train, str(folder / "rows.parquet")],
        "olp train, JSON Lines": [*train, str(folder / "rows.jsonl")],
        "olp train, Vowpal Wabbit's format": [
            *OLP,
            "train",
            "--model",
            model,
            str(folder / "rows.vw"),
        ],
        THEIRS: [
            *(sys.executable, "-c", VW, "-d", str(folder / "rows.vw"), "-f", f"{model}.vw"),
            *("--loss_function", "logistic", "--quiet"),
        ],
    }


def in_turns(jobs: dict[str, list[str]]) -> list[list[Any]]:
    runs: dict[str, list[tuple[float, float, float]]] = {name: [] for name in jobs}
    for _ in range(REPEATS):
        for name, command in jobs.items():
            runs[name].append(measure(command))
    return [
        [name, f"{N_ROWS:,}", *map(statistics.median, zip(*results, strict=True))]
        for name, results in runs.items()
    ]


def speed_and_memory(folder: Path) -> None:
    write_rows(folder)
    jobs = all_jobs(folder)
    measure(jobs[OURS])  # fills numba's cache
    rows, train = in_turns(jobs), jobs[OURS][:-1]
    longer = folder / "longer.csv"
    with open(folder / "rows.csv", "rb") as source, open(longer, "wb") as target:
        target.write(source.readline())
        body = source.read()
        target.writelines([body] * 10)
    rows.append(["olp train, CSV", f"{10 * N_ROWS:,}", *measure([*train, str(longer)])])
    wide = measure([*train, str(folder / "wide.csv")])
    rows.append([f"olp train, CSV of {WIDE_COLUMNS:,} columns", f"{WIDE_ROWS:,}", *wide])
    print_table(HEADER, rows, digits=1)


def race(folder: Path) -> None:
    """Only the CSV file against Vowpal Wabbit, which takes a minute."""
    table = make_table(N_ROWS, N_COLUMNS)
    csv.write_csv(table, folder / "rows.csv")
    write_vowpal(table, folder / "rows.vw")
    jobs = {name: all_jobs(folder)[name] for name in (OURS, THEIRS)}
    measure(jobs[OURS])  # fills numba's cache
    rows = in_turns(jobs)
    print_table(HEADER, rows, digits=2)
    print(f"Vowpal Wabbit takes {rows[1][2] / rows[0][2]:.2f} times as long.")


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
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("--data", type=Path, help="see docs/benchmarks.md")
    choice.add_argument("--race", action="store_true", help=race.__doc__)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.race:
            race(Path(folder))
            return
        adult(arguments.data / "binary/adult.csv.gz", Path(folder))
        speed_and_memory(Path(folder))
    seconds = statistics.median(measure([*OLP, "--help"])[1] for _ in range(5))
    print(f"`olp --help` takes {seconds:.2f} s of CPU. Cores: {os.cpu_count()}.")


if __name__ == "__main__":
    main()
