"""Kernels called without numba's look at the types, which is most of a call on one row."""

from collections.abc import Callable
from typing import Any

from olp._core.jit import IS_COMPILED


class Direct(dict[Any, Callable[..., Any]]):
    """``direct[kernel](...)`` is ``kernel(...)``, if each call's types are those of the first.

    Nothing checks that they are. So start a new one whenever the model's arrays are replaced.
    """

    def __missing__(self, kernel: Any) -> Callable[..., Any]:
        def first_call(*arguments: Any) -> Any:
            self[kernel] = kernel.compile(tuple(map(kernel.typeof_pyval, arguments)))
            return self[kernel](*arguments)

        return first_call if IS_COMPILED else kernel
