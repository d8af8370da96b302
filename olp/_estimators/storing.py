"""What a model file holds of an estimator."""

import copy
import inspect
import os

import olp
from olp._base.state import FORMAT, State
from olp._estimators.fitted import Fitted, restore
from olp._estimators.stored_settings import describe_setting
from olp._estimators.summary import has_sample
from olp._estimators.summary import summarise as summary_of
from olp._models.shares import keep_reference
from olp._store.model_file import can_be_stored


def file_contents(fitted: Fitted, notes: State | None = None) -> State:
    """A copy, so that learning need not wait for the disk."""
    width, own = fitted.inputs.width, inspect.signature(getattr(olp, fitted.kind)).parameters
    settings = {n: describe_setting(n, value, width) for n, value in fitted.settings.items()}
    return {
        "format": FORMAT,
        "estimator": fitted.kind,
        # A subclass's own parameters are kept if they are plain data.
        "settings": {n: value for n, value in settings.items() if n in own or can_be_stored(value)},
        "fitted": fitted.get_state(),
        "notes": copy.deepcopy(notes),
    }


def for_serving(original: Fitted, summarise: bool) -> Fitted:
    """A copy with no training rows and no trackers, which predicts and explains the same."""
    settings = original.settings | ({"trackers": None} if "trackers" in original.settings else {})
    fitted = restore(original.kind, settings, original.get_state() | {"trackers": []})
    if fitted.serving_only:
        return fitted
    if fitted.features is not None:  # the classifier and the ranker explain themselves
        if summarise and has_sample(fitted):
            fitted.summary = summary_of(fitted)
        keep_reference(fitted.model)
    if fitted.calibrator is not None:
        fitted.calibrator.freeze(fitted.model)
    fitted.model.forget_rows()
    fitted.serving_only = True
    return fitted


def without_paths(notes: State | None) -> State | None:
    """The command's notes hold the training machine's paths."""
    notes = copy.deepcopy(notes)
    if run := (notes or {}).get("command"):
        run["flags"].pop("report", None)
        for entry in run["inputs"]:
            entry["path"] = os.path.basename(entry["path"])
    return notes
