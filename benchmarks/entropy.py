"""Coefficient error with gross outliers in y: EntropyRegressor, least squares and Huber."""

import numpy as np
from sklearn.linear_model import HuberRegressor, LinearRegression

from benchmarks.harness import print_table
from olp import EntropyRegressor

# Rows, columns, correlation between columns, and the share of outliers.
CASES = [
    (2_000, 10, 0.0, 0.1),
    (20_000, 10, 0.0, 0.1),
    (20_000, 50, 0.5, 0.1),
    (20_000, 10, 0.0, 0.3),
    (20_000, 10, 0.0, 0.0),
    (5_000, 300, 0.5, 0.1),
]


def errors(n_rows: int, width: int, correlation: float, share: float, seed: int) -> list[float]:
    rng = np.random.default_rng(seed)
    X = np.sqrt(1 - correlation) * rng.normal(size=(n_rows, width))
    X += np.sqrt(correlation) * rng.normal(size=(n_rows, 1))
    truth = rng.normal(size=width)
    y = X @ truth + rng.normal(size=n_rows)
    y += (rng.random(n_rows) < share) * rng.normal(30, 30, n_rows)
    models = (EntropyRegressor(random_state=0), LinearRegression(), HuberRegressor(max_iter=1000))
    return [float(np.linalg.norm(model.fit(X, y).coef_ - truth)) for model in models]


def main() -> None:
    rows = []
    for case in CASES:
        ours, squares, huber = np.mean([errors(*case, seed) for seed in range(5)], axis=0)
        setting = [f"{case[0]:,} × {case[1]}", f"{case[2]:g}", f"{case[3]:.0%}"]
        rows.append([*setting, ours, squares, huber, ours / squares])
    header = ["rows × columns", "correlation", "outliers", "olp", "least squares", "Huber"]
    print_table([*header, "olp / least squares"], rows, digits=3)


if __name__ == "__main__":
    main()
