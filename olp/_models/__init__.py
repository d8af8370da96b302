"""One folder a family, each with its kernels, state, scoring, merging and settings.

A family of scores is registered below, under its value of ``features=``. Its package offers
``classifier(setup, settings)`` and ``ranker(setup, settings)``, which build a solver or refuse.
"""

import importlib
from typing import Any

from olp._core.checks import check_choice

FEATURES = {
    "linear": "olp._models.linear",
    "nonlinear": "olp._models.trees",
}


def family_of(features: Any) -> Any:
    """Imported on first use, so that no model waits for another's libraries."""
    return importlib.import_module(FEATURES[check_choice("features", features, FEATURES)])
