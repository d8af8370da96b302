"""The base kernels: from the plain dicts that describe them to the arrays that run them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from olp._core.checks import check_choice, check_count, check_number
from olp._core.limits import check_size
from olp._core.types import Array
from olp._core.user_code import compile_on_rows
from olp._models.kernel.task import RBF, USERS, BaseKernels
from olp._solvers.settings import Settings, Setup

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
