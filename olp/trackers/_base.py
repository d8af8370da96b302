"""What an estimator needs of a tracker."""

import inspect
from typing import Any

from olp._solvers.base import Solver, Steps
from olp._state import Stateful


class Tracker(Stateful):
    """Watches a run and never changes it. The constructor only stores its arguments."""

    # Whether the records must hold the iterates and the partners, not just the served model.
    _needs_iterates = False

    def _get_params(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def _start(self, solver: Solver, two_classes: bool) -> None:
        """Make ready to watch a new solver, or refuse it with the reason."""
        raise NotImplementedError

    def _set_positive(self, label: int) -> None:
        """Told which label, 0 or 1, is the positive class. Labels number classes as they came."""

    def _check_room(self, n_rows: int) -> None:
        """Refuse a call that would pass a limit, before any of it is learned."""

    def _observe(self, steps: Steps) -> None:
        raise NotImplementedError

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self._get_params().items())
        return f"{type(self).__name__}({arguments})"
