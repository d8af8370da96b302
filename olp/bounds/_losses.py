"""What the theorems need to know of a margin loss: its values, and its slope on an interval."""

from collections.abc import Callable
from typing import Any

import numpy as np

# Each is convex, and on [-m, m] is largest and steepest at -m.
LOSSES: dict[str, Callable[[Any], Any]] = {
    "hinge": lambda margin: np.maximum(1 - margin, 0.0),
    "logistic": lambda margin: np.maximum(-margin, 0.0) + np.log1p(np.exp(-np.abs(margin))),
    "squared_hinge": lambda margin: np.square(np.maximum(1 - margin, 0.0)),
    "squared": lambda margin: np.square(1 - margin),
}


def largest_loss(loss: str, reach: float) -> float:
    """The largest loss over the margins in [-reach, reach]."""
    return float(LOSSES[loss](-reach))


def lipschitz(loss: str, reach: float) -> float:
    """A Lipschitz constant over the margins in [-reach, reach]."""
    return 2 * (1 + reach) if loss.startswith("squared") else 1.0


def metric_reach(squared_distance: float) -> float:
    """The largest size of a metric's margin, ±(1 - distance²)."""
    return max(1.0, squared_distance - 1)
