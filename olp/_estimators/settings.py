"""The parameters that mean the same on every estimator, checked at the first call."""

import math
from typing import Any

from olp._checks import check_choice, check_count, check_number
from olp._solvers.base import AUTO_RADIUS, Setup
from olp.buffers._builtin import as_policy


def make_setup(params: dict[str, Any], width: int, sparse: bool, seed: int) -> Setup:
    """An estimator may lack any parameter but ``solver``, ``buffer`` and ``buffer_size``."""
    solver, eta = params["solver"], params.get("eta0", "auto")
    alpha = check_number("alpha", params.get("alpha", 0.0), closed=True)
    radius, half_life = params.get("radius", "auto"), params.get("half_life")
    is_convex = "bandwidth" not in params  # all losses but the entropy
    if solver == "olp" and is_convex and alpha > 0 and not is_auto(eta):
        raise ValueError(
            'With solver="olp", alpha selects the step 1/(alpha·(t − 1)), so eta0 must be "auto".'
        )
    if half_life is not None:
        half_life = check_number("half_life", half_life, low=1.0, closed=True)
        if solver != "adaptive":
            raise ValueError(f'half_life needs solver="adaptive"; {solver!r} never forgets.')
    return Setup(
        width=width,
        sparse=sparse,
        seed=seed,
        policy=as_policy(params["buffer"]),
        buffer_size=check_count("buffer_size", params["buffer_size"]),
        eta=None if is_auto(eta) else check_number("eta0", eta),
        alpha=alpha,
        radius=AUTO_RADIUS if is_auto(radius) else check_number("radius", radius),
        average=bool(check_choice("average", params.get("average", True), (True, False))),
        half_life=half_life,
    )


def wants_trees(params: dict[str, Any]) -> bool:
    """Whether ``features`` is ``"nonlinear"``; if so, refuse what only a linear model can do."""
    if check_choice("features", params["features"], ("linear", "nonlinear")) == "linear":
        return False
    for name, default in {"solver": "adaptive", "alpha": 0, "norm": "l2", "radius": "auto"}.items():
        if params[name] != default:
            raise ValueError(
                f'{name}={params[name]!r} is for linear models. With features="nonlinear", '
                f"leave it at {default!r}."
            )
    return True


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def vector_norm(norm: Any) -> float:
    """The p of a vector's ball."""
    if isinstance(norm, str) and norm in ("l1", "l2"):
        return float(norm[1])
    if isinstance(norm, float) and norm == math.inf:
        return norm
    return check_number('norm, unless it is "l2" or "l1",', norm, low=1.0, closed=True)
