"""One folder a family, each with its kernels, state, scoring, merging and settings.

A family of scores is registered below, under its value of ``features=``. Its package offers
``classifier(setup, settings)`` and ``ranker(setup, settings)``, which build a model or refuse.
With ``LAYOUT = "keys"`` it gets a raw table as one cell a column, and otherwise as slots.
"""

import importlib
from collections.abc import Collection
from typing import Any, cast

from olp._base.checks import check_choice
from olp._models.base import Model
from olp._models.settings import Settings, Setup

FEATURES = {
    "linear": "olp._models.linear",
    "effects": "olp._models.effects",
    "nonlinear": "olp._models.trees",
}
# For each estimator: the package, unless ``features=`` chooses it, and its function.
_BUILDERS = {
    "AUCClassifier": (None, "classifier"),
    "PairwiseRanker": (None, "ranker"),
    "EntropyRegressor": ("olp._models.linear", "regressor"),
    "MetricLearner": ("olp._models.matrices", "metric_model"),
    "SimilarityLearner": ("olp._models.matrices", "similarity_model"),
    "KernelLearner": ("olp._models.matrices", "kernel_model"),
}


def family_of(features: Any) -> Any:
    """Imported on first use, so that no model waits for another's libraries."""
    return importlib.import_module(FEATURES[check_choice("features", features, FEATURES)])


def layout_of(features: str) -> str:
    return getattr(family_of(features), "LAYOUT", "slots")


def choose_features(settings: Settings, kinds: Collection[str] = ()) -> str:
    """The family that ``features=`` means, for columns of these kinds."""
    features: str = check_choice("features", settings["features"], ["auto", *FEATURES])
    if features != "auto":
        return features
    is_mixed = not {"category", "text", "date"}.isdisjoint(kinds)
    return "effects" if is_mixed and not family_of("effects").refusal(settings) else "linear"


def build_model(estimator: str, features: str | None, setup: Setup, settings: Settings) -> Model:
    """The untrained model for an estimator of this class."""
    home, builder = _BUILDERS[estimator]
    family = importlib.import_module(home) if home else family_of(features)
    return cast(Model, getattr(family, builder)(setup, settings))
