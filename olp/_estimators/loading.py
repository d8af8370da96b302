"""From a model file to an estimator. Names in the file only choose among olp's own classes."""

import os
from typing import Any

import olp
import olp.trackers
from olp._estimators.saving import SavedEstimator
from olp._io.model_file import read_model_file
from olp._state import State
from olp.buffers._builtin import as_policy
from olp.buffers._policy import BufferPolicy
from olp.trackers._base import Tracker


def load(path: str | os.PathLike[str], *, policy: BufferPolicy | None = None) -> Any:
    """Read a model that ``save`` wrote. Nothing in the file is run or imported.

    Parameters
    ----------
    path : str or path
    policy : BufferPolicy, optional
        For a model that was trained with your own policy: an instance of it.

    Returns
    -------
    estimator
        It predicts, and goes on learning, exactly as the saved one would have.

    Raises
    ------
    ValueError
        If the file is not a model file, is damaged or too large, or comes from a newer olp.
    """
    contents = read_model_file(path)
    try:
        return _build(contents, policy)
    except (AttributeError, IndexError, KeyError, TypeError) as error:
        raise ValueError(
            f"Cannot load {path}: its contents are not a model's ({error!r})."
        ) from error
    except ValueError as error:
        raise ValueError(f"Cannot load {path}: {error}") from error


def _build(contents: State, policy: BufferPolicy | None) -> Any:
    settings = dict(contents["settings"])
    settings["buffer"] = _buffer(settings["buffer"], policy)
    if settings.get("trackers"):
        settings["trackers"] = [
            _own_class(olp.trackers, Tracker, item["class"])(**item["params"])
            for item in settings["trackers"]
        ]
    model = _own_class(olp, SavedEstimator, contents["estimator"])(**settings)
    model._rebuild(settings, contents["fitted"])
    if contents["encoder"] is not None:
        model._encoder = olp.TableEncoder()
        model._encoder._set_state(contents["encoder"])
    if contents["notes"] is not None:
        model._notes = contents["notes"]
    return model


def _own_class(module: Any, base: type, name: str) -> Any:
    found = getattr(module, name) if name in module.__all__ else None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ValueError(f"this olp has no class {name!r}.")
    return found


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
