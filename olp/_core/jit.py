"""The one way that olp compiles a function."""

import contextlib
import functools
import hashlib
import logging
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import overload, register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Reordering sums is what vectorises them. The other fast-math flags would break NaN tests.
OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},
}
OPTIONS["no_cfunc_wrapper"] = True  # a second copy of each function, which nothing would call
_STRICT = {**OPTIONS, "fastmath": False}

IS_COMPILED = not numba.config.DISABLE_JIT
_ROOT = Path(__file__).parents[2]

# An unsigned index spares each access numba's test for a negative one.
unsigned = cast(Callable[[Any], int], np.uint64 if IS_COMPILED else int)
# numba compiles a callee once more for each integer literal that it is passed.
int64 = cast(Callable[[Any], int], np.int64)


def kernel(function: Function) -> Function:
    """Compile on first use, with sums free to vectorise, and cache the result on disk."""
    return _compile(function, OPTIONS)


def strict_kernel(function: Function) -> Function:
    """Like ``kernel``, but with arithmetic in the order written."""
    return _compile(function, _STRICT)


def helper(function: Function) -> Function:
    """A function that is compiled only into kernels, which is quicker. Python runs it as it is."""
    return cast(Function, register_jitable(**OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A helper that is pasted into its callers, so that their loops vectorise across it."""
    return cast(Function, register_jitable(forceinline=True, **OPTIONS)(function))


def strict_helper(function: Function) -> Function:
    """Like ``inlined``, but with arithmetic in the order written."""
    return cast(Function, register_jitable(forceinline=True, **_STRICT)(function))


def by_type(choose: Callable[[type], Callable[..., Any]], **options: bool) -> Callable[..., Any]:
    """A helper whose body ``choose`` picks from the class of the first argument."""

    def chosen(*arguments: Any) -> Any:
        return choose(type(arguments[0]))(*arguments)

    @overload(chosen, jit_options=OPTIONS | options, strict=False)  # type: ignore[untyped-decorator]
    def _implement(*types: Any) -> Callable[..., Any]:
        return choose(getattr(types[0], "instance_class", np.ndarray))

    return chosen


class _ForgivingCache(FunctionCache):  # type: ignore[misc]
    """A cache only saves time, so a damaged or unwritable one must not stop a run."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # numba would first import all that compiling needs, which takes a third of a second.
            rtsys.initialize(context)
            if (compiled := self._load_overload(signature, context)) is not None:
                return compiled
        except Exception:
            with contextlib.suppress(OSError):
                self.flush()
        _announce_compiling()
        return None

    def save_overload(self, *arguments: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(*arguments)


@functools.cache
def _announce_compiling() -> None:
    """Once, and by default only to someone who is waiting: at a terminal, or in a notebook."""
    is_watched = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
    logging.getLogger("olp").log(
        logging.WARNING if is_watched else logging.INFO,
        "olp is compiling its loops for this machine. That takes some seconds, and happens once.",
    )


def _compile(function: Function, options: dict[str, Any]) -> Function:
    if not IS_COMPILED:
        return function
    # numba watches only a function's own file, and would run stale callees from other files.
    # It names cache files after the function, so the name carries a digest of those too.
    function.__qualname__ += "_" + _digest(Path(function.__code__.co_filename))
    compiled = numba.njit(**options)(function)
    with contextlib.suppress(RuntimeError):  # nowhere to write a cache
        compiled._cache = _ForgivingCache(function)
    return cast(Function, compiled)


@functools.cache
def _digest(path: Path) -> str:
    sources = sorted({path, *_dependencies(path, set())})
    return hashlib.sha256("".join(map(_source, sources)).encode()).hexdigest()[:8]


def _dependencies(path: Path, found: set[Path]) -> set[Path]:
    """The modules of olp that this one imports, or names in a ``compiled with:`` comment."""
    for other in _named_in(path):
        if other not in found:
            found.add(other)
            _dependencies(other, found)
    return found


@functools.cache
def _named_in(path: Path) -> list[Path]:
    source = _source(path)
    named: list[Path] = []
    for module, names in re.findall(r"^from (olp[\w.]*) import (.*)", source, re.M):
        place = _ROOT.joinpath(*module.split("."))
        stems = [place / name for name in names.split(", ")] if place.is_dir() else [place]
        named += filter(Path.exists, (stem.with_suffix(".py") for stem in stems))
    for pattern in re.findall(r"^# compiled with: (\S+)", source, re.M):
        named += _ROOT.glob(pattern)
    return named


@functools.cache
def _source(path: Path) -> str:
    return path.read_text(encoding="utf-8")
