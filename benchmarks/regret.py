"""Both regrets of the published OLP against stream length and buffer size, beside their bounds."""

import itertools
from typing import Any

import numpy as np

from benchmarks.datasets import Data, gaussian
from benchmarks.harness import print_table
from olp import AUCClassifier
from olp.trackers import AllPairsRegret, BufferRegret

POLICIES = {"FIFO": "fifo", "RS": "rs", "RS-x": "rsx"}
LENGTHS, SIZES = (512, 1024, 2048, 4096, 8192), (4, 16, 64, 256)
FIXED_LENGTH, FIXED_SIZE, N_SEEDS = 4096, 64, 5


def stream(n_rows: int, is_sorted: bool, seed: int) -> Data:
    """Rows of length 1, so that the theorems' constants are the same for every run."""
    X, y = gaussian(n_rows, 10, seed)
    order = y.argsort(kind="stable") if is_sorted else np.arange(n_rows)
    return (X / np.linalg.norm(X, axis=1, keepdims=True))[order], y[order]


def watch(policy: str, size: int, data: Data, seed: int) -> list[Any]:
    """With the step size that makes the worst-case bound smallest, D/(√2·G)."""
    trackers = [BufferRegret(exact=True), AllPairsRegret(exact=True)]
    settings: dict[str, Any] = {"loss": "hinge", "radius": 2, "eta0": 2**0.5, "trackers": trackers}
    model = AUCClassifier(
        solver="olp", buffer=policy, buffer_size=size, random_state=seed, **settings
    )
    return list(model.fit(*data).trackers_)


def measure(policy: str, is_sorted: bool, n_rows: int, size: int) -> np.ndarray:
    """[seed, buffer or all pairs, regret or bound]. The regret is its certified upper end."""
    runs = [watch(policy, size, stream(n_rows, is_sorted, seed), seed) for seed in range(N_SEEDS)]
    reports = [[tracker.report() for tracker in run] for run in runs]
    return np.array([[(r.high, r.bound or np.nan) for r in run] for run in reports])


def slope(steps: tuple[int, ...], values: np.ndarray) -> str:
    """On logarithmic axes, so there is none through a regret below zero."""
    if not (values > 0).all():
        return "none"
    return f"{np.polyfit(np.log(steps), np.log(values), 1)[0]:.2f}"


def main() -> None:
    axes = {
        "n": (LENGTHS, [(n_rows, FIXED_SIZE) for n_rows in LENGTHS]),
        "s": (SIZES, [(FIXED_LENGTH, size) for size in SIZES]),
    }
    cases = list(itertools.product(("shuffled", "sorted"), POLICIES))
    points = {point for _, along in axes.values() for point in along}
    results = {
        (order, name, point): measure(POLICIES[name], order == "sorted", *point)
        for (order, name), point in itertools.product(cases, points)
    }
    for (kind, title), (axis, (steps, along)) in itertools.product(
        enumerate(("Buffer regret", "All-pairs regret")), axes.items()
    ):
        held = f"s = {FIXED_SIZE}" if axis == "n" else f"n = {FIXED_LENGTH}"
        print(f"{title} against {axis}, at {held}\n")
        rows = []
        for order, name in cases:
            means = np.array([results[order, name, point][:, kind].mean(axis=0) for point in along])
            regrets, bounds = means.T
            last = "none" if np.isnan(bounds[-1]) else f"{bounds[-1]:.3f}"
            rows.append([order, name, *regrets, slope(steps, regrets), last, slope(steps, bounds)])
        columns = [f"{axis} = {step}" for step in steps]
        print_table(["stream", "policy", *columns, "slope", "last bound", "its slope"], rows)

    regrets, bounds = np.array(list(results.values())).reshape(-1, 2).T
    shares = (regrets / bounds)[~np.isnan(bounds)]
    print(
        f"{np.sum(shares <= 1)} of the {len(shares)} regrets that have a bound are under it. "
        f"The nearest is at {shares.max():.0%} of its bound."
    )


if __name__ == "__main__":
    main()
