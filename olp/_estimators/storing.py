"""An estimator in a model file, and ``load``. A user's code stays out, and is handed back in."""

import contextlib
import copy
import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import olp
import olp.trackers
from olp._base.checks import is_same
from olp._base.state import FORMAT, State
from olp._estimators.fitted import Fitted, restore
from olp._estimators.summary import has_sample, summary_of
from olp._models.shares import keep_reference
from olp._store.model_file import can_be_stored, open_model
from olp.buffers._policy import BufferPolicy, as_policy, policy_name
from olp.losses._loss import Loss
from olp.trackers._base import Tracker


def load(
    path: str | os.PathLike[str],
    *,
    policy: BufferPolicy | None = None,
    loss: Loss | None = None,
    eta0: Callable[[int], float] | None = None,
    kernels: list[Any] | None = None,
) -> Any:
    """Read a model that ``save`` wrote. Nothing in the file is run or imported.

    Parameters
    ----------
    path : str or path
    policy : BufferPolicy, optional
        For a model that was trained with your own policy: an instance of it.
    loss, eta0, kernels : optional
        Likewise for your own loss, step schedule or base kernels: the parameter as it was given.

    Returns
    -------
    estimator
        It predicts, and goes on learning, exactly as the saved one would have.

    Raises
    ------
    ValueError
        If the file is not a model file, is damaged or too large, or comes from a newer olp.
    """
    handed_in = {"policy": policy, "loss": loss, "eta0": eta0, "kernels": kernels}
    return open_model(path, lambda contents: _build(contents, handed_in))


def _build(contents: State, handed_in: Mapping[str, Any]) -> Any:
    kind = _own_class(olp, contents["estimator"], needs="from_contents")
    return kind.from_contents(contents, handed_in)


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


def public_class(value: object) -> type:
    """The class of olp's that this is an instance of."""
    return next(cls for cls in type(value).__mro__ if cls.__module__ in ("olp", "olp.trackers"))


def _own_class(module: Any, name: str, needs: str) -> Any:
    """Names in a file only choose among olp's own classes, which have the method that it needs."""
    found = getattr(module, name) if name in module.__all__ else None
    if not (isinstance(found, type) and hasattr(found, needs)):
        raise ValueError(f"this olp has no class {name!r}.")
    return found


def describe_setting(name: str, value: Any, width: int) -> Any:
    if isinstance(value, BufferPolicy):
        return {"builtin": policy_name(value), "class": type(value).__name__}
    if isinstance(value, Loss):
        return {"answers": value._fingerprint()}
    if name == "trackers" and value:
        return list(map(_describe_tracker, value))
    if name == "random_state" and not isinstance(value, int | np.integer):
        return None  # the seed that was drawn from it is in the fitted state
    if name == "eta0":
        return _without_functions(value, [(2,), (10,)])
    if name == "kernels":
        a, b = 1 / np.arange(2.0, width + 2), 1 / np.arange(3.0, width + 3)
        return _without_functions(value, [(a, a), (a, b)])
    return value


def _describe_tracker(tracker: Tracker) -> State:
    kind = public_class(tracker)
    params = {name: getattr(tracker, name) for name in inspect.signature(kind).parameters}
    return {"class": kind.__name__, "params": params}


def _without_functions(value: Any, probes: list[tuple[Any, ...]]) -> Any:
    """Each function gives way to its answers to the probes, by which another is told from it."""
    if isinstance(value, list | tuple):
        return type(value)(_without_functions(item, probes) for item in value)
    if isinstance(value, Mapping):
        return {name: _without_functions(item, probes) for name, item in value.items()}
    if not callable(value):
        return value
    answers = []
    for arguments in probes:
        # It may keep a state, and need not be defined beyond the rows that it has met.
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            answers.append(float(copy.deepcopy(value)(*arguments)))
    return {"answers": answers}


def restore_settings(saved: State, handed_in: Mapping[str, Any], width: int) -> dict[str, Any]:
    """``handed_in`` are ``load``'s arguments."""
    settings = dict(saved)
    settings["buffer"] = _buffer(saved["buffer"], handed_in["policy"])
    if settings.get("trackers"):
        settings["trackers"] = [
            _own_class(olp.trackers, item["class"], needs="report")(**item["params"])
            for item in settings["trackers"]
        ]
    for name in ("loss", "eta0", "kernels"):
        stored, given = saved.get(name), handed_in[name]
        is_users = "'answers'" in repr(stored)
        if given is not None and not is_users:
            raise ValueError(
                f"it was trained with no code of yours in {name}, so leave out {name}=."
            )
        if is_users and not _matches(stored, describe_setting(name, given, width)):
            other = "" if given is None else ", and this is another"
            raise ValueError(
                f"it was trained with your own {name}{other}. Hand it in with "
                f"olp.load(path, {name}=...)."
            )
        if is_users:
            settings[name] = given
    return settings


def _matches(stored: Any, given: Any) -> bool:
    if isinstance(stored, dict) and isinstance(given, dict):
        return stored.keys() == given.keys() and all(_matches(stored[n], given[n]) for n in stored)
    if isinstance(stored, list | tuple) and isinstance(given, list | tuple):
        return len(stored) == len(given) and all(map(_matches, stored, given))
    if isinstance(stored, float) and isinstance(given, float):
        return bool(np.isclose(stored, given, rtol=1e-9, atol=1e-12, equal_nan=True))
    return is_same(stored, given)


def _buffer(saved: Any, policy: BufferPolicy | None) -> Any:
    if isinstance(saved, dict) and saved["builtin"] is None:
        if not isinstance(policy, BufferPolicy) or type(policy).__name__ != saved["class"]:
            raise ValueError(
                f"it was trained with your own policy {saved['class']!r}. Hand one in with "
                "olp.load(path, policy=...)."
            )
        return policy
    if policy is not None:
        raise ValueError("it was trained with a built-in policy, so leave out policy=.")
    return as_policy(saved["builtin"]) if isinstance(saved, dict) else saved
