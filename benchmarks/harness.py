"""What every benchmark shares: the data flag, fair timing and Markdown tables."""

import argparse
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from threadpoolctl import threadpool_limits


def data_folder(description: str | None) -> Path:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="see docs/benchmarks.md")
    return parser.parse_args().data


def time_in_turns(jobs: Mapping[str, Callable[[], object]], repeats: int = 5) -> dict[str, float]:
    """Median seconds of each job on one thread. Jobs take turns, after one warm-up run each."""
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    with threadpool_limits(1):
        for _ in range(repeats + 1):
            for name, job in jobs.items():
                start = time.perf_counter()
                job()
                seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(runs[1:]) for name, runs in seconds.items()}


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], digits: int = 4) -> None:
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        cells = (f"{cell:.{digits}f}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)
    print()
