"""Streams of dicts, in each layout that a model can give them."""

from datetime import datetime, timedelta

import numpy as np

FAMILIES = ["linear", "effects", "nonlinear"]
SHAPES = {
    "numbers": ["amount", "count"],
    "dates": ["amount", "time", "born"],
    "mixed": ["amount", "count", "shop", "user", "time", "born", "late_word", "late_number"],
    "text": ["amount", "shop", "message", "time"],
}
WORDS = ["win", "a", "free", "prize", "see", "you", "at", "noon", "call", "me", "now", "please"]


def events(shape, n=400, seed=0):
    """With gaps, zeros, new values all the way, and two columns that start empty."""
    rng, rows, labels = np.random.default_rng(seed), [], []
    for k in range(n):
        row = {
            "amount": float(rng.normal()),
            "count": int(rng.integers(-1, 3)),
            "shop": f"Shop {rng.integers(6)}",
            "user": f"u{rng.integers(10 + k)}",
            "time": datetime(2024, 1, 1) + timedelta(minutes=97 * k),
            "born": (datetime(1955, 1, 1) + timedelta(days=int(rng.integers(15_000)))).isoformat(),
            "message": " ".join(rng.choice(WORDS, rng.integers(4, 9))),
            "late_word": str(rng.choice(WORDS)) if k > 150 else None,
            "late_number": float(rng.normal()) if k > 200 else None,
        }
        labels.append(int(row["amount"] + (row["shop"] == "Shop 1") + rng.logistic() / 2 > 1))
        rows.append({name: row[name] if rng.random() > 0.1 else None for name in SHAPES[shape]})
    return rows, labels


def settings(shape, features):
    kinds = {"message": "text"} if shape == "text" else None
    return {"features": features, "columns": kinds, "buffer_size": 64, "random_state": 0}
