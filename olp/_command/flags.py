"""The settings of a run, named as the command's flags are. Nothing heavy is imported here."""

from typing import Any, TypeAlias

Flags: TypeAlias = dict[str, Any]  # only those that were given

TASKS = {"auc": "AUCClassifier", "rank": "PairwiseRanker", "metric": "MetricLearner"}
CHECKPOINT_EVERY = 1_000_000
# The flags that name a column's kind.
KIND_FLAGS = {
    "number": "number",
    "categorical": "category",
    "text": "text",
    "date": "date",
    "clock": "clock",
    "ignore": "ignore",
}

# The arguments of `threshold_for`.
ALERT_GOALS = {
    "alert_rate": "flag this share of the rows",
    "precision": "flag rows so that this share of them is positive",
    "recall": "flag this share of the positive rows",
}

# The estimators check these values themselves. A test keeps the list equal to their parameters.
PARAMETERS = {
    "solver": "adaptive (the default), olp, oam-seq or oam-gra",
    "features": "auto (the default), linear, effects or nonlinear",
    "max_fpr": "optimise the AUC up to this false positive rate, such as 0.05",
    "half_life": "rows after which the past counts half",
    "buffer": "rsx (the default), rsx2, rs, fifo or all",
    "buffer_size": "rows held for pairing",
    "stratify": "auto, true or false: one buffer a class",
    "loss": "logistic, hinge, squared_hinge or squared",
    "eta0": "step size",
    "alpha": "L2 penalty",
    "norm": "the ball that each step is projected on, such as l2 or l1",
    "radius": "the ball's radius",
    "penalty": "for a metric: the weight of that norm in the loss",
    "average": "true, or false to serve the last iterate",
    "n_components": "dimensions that a metric keeps",
    "n_landmarks": "rows on which a metric is kernelised",
    "gamma": "with --n-landmarks: the RBF kernel's coefficient",
}


def parameter_value(text: str) -> object:
    """A parameter's value as Python would have it."""
    words = {"true": True, "false": False, "none": None}
    for convert in (int, float):
        try:
            return convert(text)
        except ValueError:
            continue
    return words.get(text.lower(), text)
