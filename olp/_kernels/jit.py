"""The one way that olp compiles a function."""

import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import overload, register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Reordering sums is what vectorises them. The other fast-math flags would break NaN tests.
OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}

# An unsigned index spares each access numba's test for a negative one.
unsigned = cast(Callable[[Any], int], np.uint64)
# numba compiles a callee once more for each integer literal that it is passed.
int64 = cast(Callable[[Any], int], np.int64)


def kernel(function: Function) -> Function:
    """Compile on first use, with sums free to vectorise, and cache the result on disk."""
    return _compile(function, OPTIONS)


def strict_kernel(function: Function) -> Function:
    """Like ``kernel``, but with arithmetic in the order written."""
    return _compile(function, {**OPTIONS, "fastmath": False})


def helper(function: Function) -> Function:
    """A function that only kernels call. It has no entry from Python, so it compiles faster."""
    return cast(Function, register_jitable(**OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A helper that is pasted into its callers, so that their loops vectorise across it."""
    return cast(Function, register_jitable(forceinline=True, **OPTIONS)(function))


def by_type(choose: Callable[..., Callable[..., Any]]) -> Callable[..., Any]:
    """A function for kernels to call, whose body ``choose`` picks from the arguments' types."""

    def chosen(*arguments: Any) -> Any:
        raise TypeError(f"{choose.__name__} can be called only from compiled code")

    @overload(chosen, jit_options=OPTIONS, strict=False)  # type: ignore[untyped-decorator]
    def _implement(*types: Any) -> Callable[..., Any]:
        return choose(*types)

    return chosen


def _compile(function: Function, options: dict[str, Any]) -> Function:
    # numba watches only a function's own file, and would run stale callees from other files.
    # It names cache files after the function, so the name carries a digest of those too.
    function.__qualname__ += "_" + _digest(Path(function.__code__.co_filename))
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # nowhere to write a cache
        return cast(Function, numba.njit(**options)(function))


@functools.cache
def _digest(path: Path) -> str:
    source = path.read_text(encoding="utf-8")
    imports = re.findall(r"^from olp\._kernels(?:\.(\w+) import| import (.*))", source, re.M)
    imported = [name for one, several in imports for name in (one or several).split(", ")]
    parts = [source, *(_digest(Path(__file__).with_name(f"{name}.py")) for name in imported)]
    return hashlib.sha256("".join(parts).encode()).hexdigest()[:8]
