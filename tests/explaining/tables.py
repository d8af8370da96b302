"""Orders whose risk is known."""

import numpy as np
import pandas as pd

FAMILIES = ["linear", "effects", "nonlinear"]
CITIES = {"Oslo": 2.0, "Rome": 0.0, "Lima": 0.0, "Kyiv": -1.0}


def orders(n_rows=3000, seed=0, start="2025-03-03"):
    """Risk rises with the amount, in Oslo, at night and with the word "urgent"."""
    rng = np.random.default_rng(seed)
    words = rng.choice([f"w{k}" for k in range(40)], (n_rows, 6)).astype(object)
    is_urgent = rng.random(n_rows) < 0.2
    words[:, 0] = np.where(is_urgent, "URGENT", words[:, 0])
    table = pd.DataFrame(
        {
            "time": pd.Timestamp(start) + pd.to_timedelta(np.arange(n_rows) * 13, "min"),
            "amount": rng.normal(100, 20, n_rows).round(2),
            "noise": np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(size=n_rows)),
            "city": rng.choice(list(CITIES), n_rows),
            "note": list(map(" ".join, words)),
        }
    )
    risk = (table.amount - 100) / 12 + table.city.map(CITIES) + 2.5 * is_urgent
    risk += 1.5 * (table.time.dt.hour < 6) + rng.logistic(size=n_rows)
    return table, (risk > 2.5).to_numpy().astype(int)


def scores_of(model, X):
    return model.decision_function(X) if hasattr(model, "classes_") else model.predict(X)
