"""From a model file to an estimator."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import olp
from olp._base.state import State
from olp._estimators.base import PairwiseEstimator
from olp._estimators.storing import own_class
from olp._store.model_file import open_model
from olp.buffers._policy import BufferPolicy
from olp.losses._loss import Loss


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
    name = contents["estimator"]
    if name in ("LiveModel", "Recommender"):
        return getattr(olp, name).from_contents(contents, handed_in)
    return own_class(olp, PairwiseEstimator, name).from_contents(contents, handed_in)
