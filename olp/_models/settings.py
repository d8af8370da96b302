"""The parameters that mean the same for every family, checked at the first call."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import numpy as np

from olp._base.checks import check_choice, check_count, check_number, is_auto
from olp._tables.columns import Columns
from olp.buffers._policy import BufferPolicy, as_policy
from olp.buffers._reservoir import FadingSampler, Reservoir, Sampler

Number = TypeVar("Number", int, float)
AUTO_RADIUS = 100.0
_LARGEST_CONSTANT = {int: 2**24, float: 1e100}
_LINEAR_ONLY = {"solver": "adaptive", "alpha": 0, "norm": "l2", "radius": "auto"}

Settings: TypeAlias = Mapping[str, Any]  # an estimator's parameters, by name


@dataclass(frozen=True)
class Setup:
    """An estimator's checked settings, and what its first call fixed."""

    width: int
    sparse: bool
    seed: int
    policy: BufferPolicy
    buffer_size: int
    eta: float | None  # None leaves it to the solver
    schedule: Callable[[int], float] | None  # the user's step sizes, in place of eta
    alpha: float
    radius: float
    average: bool
    half_life: float | None
    max_bytes: float  # of the effects model's tables
    stored_constants: Mapping[str, Any]  # of the model that is being restored, if any
    constants: dict[str, Any] = field(default_factory=dict)  # those in use, for the model file
    names: Any = None  # of the columns, if they have any
    columns: Columns | None = None  # of a raw table; the estimator keeps their kinds current

    def constant(self, name: str, default: Number) -> Number:
        """A constant that the state cannot be read without. A stored model keeps its own."""
        value = self.stored_constants.get(name, default)
        if type(value) is not type(default) or not 0 < value <= _LARGEST_CONSTANT[type(value)]:
            raise ValueError(f"the saved constant {name!r} is {value!r}")
        self.constants[name] = value
        return value

    def generator(self, purpose: str) -> np.random.Generator:
        """Coins that are independent of those for any other purpose."""
        return np.random.default_rng([self.seed, *purpose.encode()])

    def reservoir(self, n_groups: int = 1) -> Reservoir:
        """One buffer, or one for each of two classes."""
        capacity = self.buffer_size // n_groups
        generators = [self.generator(f"buffer {group}") for group in range(n_groups)]
        samplers = [
            Sampler(self.policy, capacity, rng)
            if self.half_life is None
            else FadingSampler(self.policy, capacity, rng, self.half_life)
            for rng in generators
        ]
        return Reservoir(samplers, self.width, self.sparse)


def make_setup(
    settings: Settings, width: int, sparse: bool, seed: int, constants: Mapping[str, Any]
) -> Setup:
    solver, eta, half_life = settings["solver"], settings["eta0"], settings["half_life"]
    if callable(eta) and solver != "olp":
        raise ValueError(f'A function as eta0 needs solver="olp"; {solver!r} sets its own steps.')
    if half_life is not None:
        half_life = check_number("half_life", half_life, low=1.0, closed=True)
        if solver != "adaptive":
            raise ValueError(f'half_life needs solver="adaptive"; {solver!r} never forgets.')
    radius, cap = settings["radius"], settings.get("max_megabytes", 1)
    return Setup(
        width=width,
        sparse=sparse,
        seed=seed,
        policy=as_policy(settings["buffer"]),
        buffer_size=check_count("buffer_size", settings["buffer_size"]),
        eta=None if is_auto(eta) or callable(eta) else check_number("eta0", eta),
        schedule=eta if callable(eta) else None,
        alpha=check_number("alpha", settings["alpha"], closed=True),
        radius=AUTO_RADIUS if is_auto(radius) else check_number("radius", radius),
        average=bool(check_choice("average", settings["average"], (True, False))),
        half_life=half_life,
        max_bytes=2**20 * check_number("max_megabytes", cap, low=1.0, high=8192, closed=True),
        stored_constants=constants,
    )


def count_buffers(settings: Settings) -> int:
    """For two classes: one buffer a class, or one for both."""
    stratify = check_choice("stratify", settings["stratify"], ("auto", True, False))
    n_groups = 2 if (settings["solver"] != "olp" if is_auto(stratify) else stratify) else 1
    if settings["buffer_size"] < n_groups:
        raise ValueError("One buffer a class needs a buffer_size of at least 2.")
    return n_groups


def top_share(settings: Settings) -> float:
    max_fpr = settings["max_fpr"]
    return 1.0 if max_fpr is None else check_number("max_fpr", max_fpr, high=1)


def linear_only(settings: Settings) -> str | None:
    """The name of a setting that only linear models have, if one was given."""
    return next((name for name, usual in _LINEAR_ONLY.items() if settings[name] != usual), None)


def refuse_linear_only(settings: Settings) -> None:
    if name := linear_only(settings):
        raise ValueError(
            f"{name}={settings[name]!r} is for linear models. With "
            f'features="{settings["features"]}", leave it at {_LINEAR_ONLY[name]!r}.'
        )


def vector_norm(norm: Any) -> float:
    """The p of a vector's ball."""
    if isinstance(norm, str) and norm in ("l1", "l2"):
        return float(norm[1])
    if isinstance(norm, float) and norm == math.inf:
        return norm
    return check_number('norm, unless it is "l2" or "l1",', norm, low=1.0, closed=True)
