"""A mix of base kernels, with weights that are never negative."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from olp._base.checks import check_choice, check_count, check_number, check_size
from olp._base.rows import Batch
from olp._base.state import State, stored
from olp._base.types import Array
from olp._base.user_code import compile_on_rows
from olp._models.combining import Weights, combiner_of
from olp._models.matrices.windows import WindowCombiner, WindowModel
from olp._models.published import PublishedModel
from olp._models.settings import Settings, Setup
from olp.losses._loss import LOGISTIC, MarginLoss
from olp.online.kernels import (
    DIFFERENT,
    GRADIENTS,
    RBF,
    SAME,
    SQUARES,
    USERS,
    BaseKernels,
    KernelTask,
    clip_to_ball,
    sum_pairs,
)

_OPTIONS = {"linear": (), "poly": ("degree", "coef0"), "rbf": ()}
# Of the default kernels. Each gamma is times the number of the kernel's columns.
DEFAULTS = {
    "wide_rbf_gamma": 0.5,
    "narrow_rbf_gamma": 2.0,
    "column_rbf_gamma": 0.5,
    "quadratic_gamma": 0.5,
    "quadratic_coef0": 0.5,
}


class KernelBank:
    """``specs`` are complete: each names its kernel, its columns and every option."""

    def __init__(self, setup: Setup, settings: Settings, names: Sequence[str]) -> None:
        kernels, groups, width = settings["kernels"], settings["groups"], setup.width
        self._defaults = {name: setup.constant(name, value) for name, value in DEFAULTS.items()}
        self._rbf_gammas = self._defaults["wide_rbf_gamma"], self._defaults["narrow_rbf_gamma"]
        self.width, self._places = width, {name: j for j, name in enumerate(names)}
        everything = np.arange(width)
        column_sets = [everything]
        if groups is not None:
            column_sets = [self._columns(group) for group in _listed("groups", groups)]
        self.specs: list[dict[str, Any]] = []
        if kernels is None:
            for columns in column_sets:
                self._add_defaults(columns)
        else:
            for given in _listed("kernels", kernels):
                spec = {"kernel": given} if isinstance(given, str) or callable(given) else given
                if not isinstance(spec, Mapping):
                    raise ValueError(
                        f"Each of kernels must be a name, a function or a dict, not {given!r}."
                    )
                for columns in (
                    [self._columns(spec["columns"])] if "columns" in spec else column_sets
                ):
                    self._add(spec, columns)
            if groups is not None and all(
                isinstance(k, Mapping) and "columns" in k for k in kernels
            ):
                raise ValueError("Every kernel names its own columns, so groups would go unused.")
        # The first of the kernels whose gammas follow `focus`; one on each column comes after.
        self.first_focused: int | None = None
        if kernels is None and groups is None:
            if settings["solver"] == "adaptive":
                self.first_focused = len(self.specs)
                self._add_rbfs(everything)
            for j in range(width):
                self._add(
                    {"kernel": "rbf", "gamma": self._defaults["column_rbf_gamma"]},
                    everything[j : j + 1],
                )
        self.arrays = self._compile()

    def __len__(self) -> int:
        return len(self.specs)

    def focus(self, separations: Array) -> None:
        """Weigh each column by how well the kernel on it alone has separated the classes."""
        merits = separations[-self.width :].clip(0)
        if self.first_focused is None or not merits.any():
            return
        for which, total in enumerate(self._rbf_gammas, self.first_focused):
            self.arrays.gammas[self._entries(which)] = merits * (total / merits.sum())

    def describe(self) -> list[dict[str, Any]]:
        """Plain dicts that would build these kernels as they now stand."""
        described = []
        for which, spec in enumerate(self.specs):
            gammas = self.arrays.gammas[self._entries(which)]
            gamma = gammas[0] if np.all(gammas == gammas[0]) else gammas
            own = {"gamma": gamma.tolist()} if "gamma" in spec else {}
            described.append({**spec, "columns": spec["columns"].tolist(), **own})
        return described

    def _entries(self, which: int) -> slice:
        return slice(*self.arrays.starts[which : which + 2])

    def _add_defaults(self, columns: Array) -> None:
        """On standardised columns, each gives a typical row about 1 with itself."""
        self._add({"kernel": "linear"}, columns)
        gamma, coef0 = self._defaults["quadratic_gamma"], self._defaults["quadratic_coef0"]
        self._add(
            {"kernel": "poly", "degree": 2, "gamma": gamma / len(columns), "coef0": coef0}, columns
        )
        self._add_rbfs(columns)

    def _add_rbfs(self, columns: Array) -> None:
        for total in self._rbf_gammas:
            self._add({"kernel": "rbf", "gamma": total / len(columns)}, columns)

    def _add(self, given: Mapping[str, Any], columns: Array) -> None:
        if callable(given.get("kernel")):
            for option in given:
                check_choice("An option of a kernel of your own", option, ("kernel", "columns"))
            self.specs.append({"kernel": given["kernel"], "columns": columns})
            return
        kind = check_choice('A base kernel\'s "kernel"', given.get("kernel", ""), _OPTIONS)
        allowed = ("kernel", "columns", "gamma", *_OPTIONS[kind])
        for option in given:
            check_choice(f"An option of the {kind} kernel", option, allowed)
        gamma = given.get("gamma", 1 / len(columns))
        if np.ndim(gamma) == 0:
            gamma = check_number("gamma", gamma)
        elif len(gamma) == len(columns):
            gamma = [check_number("gamma", value, closed=True) for value in gamma]
        else:
            raise ValueError(f"gamma has {len(gamma)} values for {len(columns)} columns.")
        spec = {"kernel": kind, "columns": columns, "gamma": gamma}
        if kind == "poly":
            spec["degree"] = check_count("degree", given.get("degree", 3))
            spec["coef0"] = check_number("coef0", given.get("coef0", 1.0), closed=True)
        self.specs.append(spec)

    def _columns(self, given: Any) -> Array:
        places = []
        for column in _listed("A group of columns", given):
            place = self._places.get(column) if isinstance(column, str) else column
            if (
                isinstance(place, bool)
                or not isinstance(place, int | np.integer)
                or not 0 <= place < self.width
            ):
                raise ValueError(
                    f"There is no column {column!r}. Give positions from 0 to {self.width - 1}, "
                    "or names of the data frame's columns."
                )
            places.append(place)
        return np.array(places, np.int64)

    def _compile(self) -> BaseKernels:
        specs = self.specs
        starts = np.cumsum([0, *(len(spec["columns"]) for spec in specs)])
        check_size(
            16 * starts[-1] + 4096 * len(specs), f"{len(specs):,} base kernels", "Use fewer."
        )
        functions = {spec["kernel"] for spec in specs if callable(spec["kernel"])}
        name = "A base kernel of two rows"
        self._compiled = {function: compile_on_rows(function, name) for function in functions}
        addresses = {function: compiled.address for function, compiled in self._compiled.items()}
        degrees = {"rbf": RBF, **dict.fromkeys(functions, USERS)}
        return BaseKernels(
            np.array([degrees.get(spec["kernel"], spec.get("degree", 1)) for spec in specs]),
            np.array([spec.get("coef0", 0.0) for spec in specs]),
            starts,
            np.concatenate([spec["columns"] for spec in specs]),
            np.concatenate(
                [np.broadcast_to(spec.get("gamma", 1.0), len(spec["columns"])) for spec in specs]
            ),
            np.array([addresses.get(spec["kernel"], 0) for spec in specs], np.int64),
        )


def _listed(name: str, value: Any) -> list[Any]:
    if not isinstance(value, list | tuple | range | np.ndarray) or not len(value):
        raise ValueError(f"{name} must be a list that is not empty, not {value!r}.")
    return list(value)


# The models for the weights of base kernels.
#
# The kernels' values are the features here, so the adaptive solver centres and scales those too.


def _task(bank: KernelBank, p: float, radius: float) -> KernelTask:
    return KernelTask(bank.arrays, np.ones(len(bank)), np.zeros(len(bank)), np.zeros(1), p, radius)


class KernelModel(WindowModel):
    """The iterate holds each weight times its kernel's standard deviation over pairs."""

    _fields = stored("sums", "gammas")
    task: KernelTask
    loss: MarginLoss
    window_rows = 32

    def __init__(self, setup: Setup, bank: KernelBank, loss: MarginLoss, p: float) -> None:
        self.bank, self.task, self.loss = bank, _task(bank, p, setup.radius), loss
        self.sums = np.zeros((3, len(bank) + 1))  # as `sum_pairs` has them, less the gradients
        self.gammas = bank.arrays.gammas
        super().__init__(setup, np.zeros(len(bank)), 1.0)
        self.refresh()

    def prepare(self, block: Batch, totals: Array, decay: float) -> None:
        super().prepare(block, totals, decay)
        self.sums *= decay
        self._block_rows = len(block)

    def gradient(self, anchors: Batch, partners: Batch) -> Array:
        weights = np.outer(anchors.weight, partners.weight / len(partners))
        weights[anchors.position[:, None] == partners.position] = 0.0
        rows = (anchors.X, anchors.y, partners.X, partners.y)
        sums = sum_pairs(self.task, self.iterate, self.loss.code, rows, weights)
        self.sums += self._block_rows * sums[:GRADIENTS]
        self.refresh()
        gradients = sums[GRADIENTS]
        return np.asarray(self.task.gains * (gradients[:-1] - self.task.centres * gradients[-1]))

    def project(self) -> None:
        clip_to_ball(self.iterate, self.task.p, self.task.radius)

    def weights(self) -> Array:
        """Only their proportions say anything about the kernel, so their norm is made 1."""
        weights = self.served() * self.task.gains
        if not np.isfinite(weights).all():
            raise ValueError(
                "A base kernel overflowed. Lower its gamma, coef0 or degree, or mend your own."
            )
        weights = weights if weights.any() else np.ones(len(weights))
        return np.asarray(weights / np.linalg.norm(weights, self.task.p))

    def refresh(self) -> None:
        """Bring the task and the bank up to date with the sums."""
        task, (n_different, n_same, n_pairs) = self.task, self.sums[:, -1]
        if not (n_different and n_same):
            task.gains[:], task.centres[:], task.offset[:] = 0.0, 0.0, 0.0
            return
        different, same = self.sums[DIFFERENT, :-1], self.sums[SAME, :-1]
        task.centres[:], squares = (different + same) / n_pairs, self.sums[SQUARES, :-1] / n_pairs
        variances = squares - task.centres**2
        task.gains[:] = np.where(variances > 1e-12 * squares, variances, np.inf) ** -0.5
        # The best guess at Y with no kernel at all, so that kernels need explain only the rest.
        task.offset[:] = (n_same - n_different) / n_pairs
        if self.loss is LOGISTIC:
            task.offset[:] = math.log(n_same / n_different)
        self.bank.focus(same / n_same - different / n_different)

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self.bank.arrays.gammas[:] = self.gammas
        self.gammas = self.bank.arrays.gammas
        self.refresh()


@combiner_of.register(KernelModel)
class KernelCombiner(WindowCombiner):
    def weights_since(self, base: Self, share: float, n_branches: int) -> Weights:
        weights = super().weights_since(base, share, n_branches)
        weights.sums["pairs"] = self.model.sums - base.model.sums
        return weights

    def combine(self, base: Self, weights: Weights) -> None:
        self.model.sums = base.model.sums + weights.sums["pairs"]
        self.model.refresh()
        super().combine(base, weights)


class PublishedKernelModel(PublishedModel):
    def __init__(self, setup: Setup, bank: KernelBank, loss: MarginLoss, p: float) -> None:
        super().__init__(setup, _task(bank, p, setup.radius), loss, len(bank))
        self.bank = bank

    def weights(self) -> Array:
        return self.served()
