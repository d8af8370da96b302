"""A user's function, compiled alone and called by its address.

Kernels then need no compiling for it, and stay in the cache.
"""

import ctypes
import inspect
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from olp._base.jit import IS_COMPILED, helper
from olp._base.types import Array

_DOUBLE, _POINTER = ctypes.c_double, ctypes.POINTER(ctypes.c_double)


class CompiledFunction:
    """``address`` is good for as long as this object lives."""

    def __init__(self, native: Any) -> None:
        self._native = native
        self.address: int = ctypes.cast(native, ctypes.c_void_p).value or 0


def compile_switch(first: Any, second: Any, names: tuple[str, str]) -> CompiledFunction:
    """For ``call_switch``: two functions of one float behind one address."""
    first, second = map(_checked, (first, second), [(types.float64,)] * 2, names)

    def either(x: float, is_second: float) -> Any:
        return second(x) if is_second else first(x)

    return _native(either, _DOUBLE, _DOUBLE)


def compile_on_rows(function: Any, name: str) -> CompiledFunction:
    """For ``call_on_rows``: a function of two 1-D arrays."""
    function = _checked(function, (types.float64[::1],) * 2, name)
    as_array = numba.carray if IS_COMPILED else np.ctypeslib.as_array

    def on_rows(a: Any, b: Any, length: int) -> Any:
        return function(as_array(a, (length,)), as_array(b, (length,)))

    return _native(on_rows, _POINTER, _POINTER, ctypes.c_int64)


def _checked(function: Any, arguments: tuple[Any, ...], name: str) -> Any:
    function = getattr(function, "py_func", function)  # the user may have used numba already
    if not inspect.isfunction(function):
        raise ValueError(f"{name} must be a plain function or a lambda, not {function!r}.")
    try:
        return numba.njit(types.float64(*arguments), error_model="numpy")(function)
    except Exception as error:
        lines = [line for line in str(error).splitlines() if line.strip()]
        cause = next((line for line in lines if not line.startswith("Failed in")), repr(error))
        raise ValueError(
            f"{name} cannot be compiled ({cause.strip()[:200]}). It must return one number, and "
            "may use arithmetic, if, math, NumPy and functions that numba has compiled."
        ) from error


def _native(function: Callable[..., Any], *arguments: Any) -> CompiledFunction:
    if not IS_COMPILED:
        return CompiledFunction(ctypes.CFUNCTYPE(_DOUBLE, *arguments)(function))
    known = {_DOUBLE: types.float64, _POINTER: types.CPointer(types.float64)}
    compiled = numba.cfunc(types.float64(*(known.get(kind, types.int64) for kind in arguments)))
    callback = compiled(function)
    native = callback.ctypes
    native.owner = callback
    return CompiledFunction(native)


@intrinsic  # type: ignore[untyped-decorator]
def _call(typing_context: Any, address: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        unpacked = cgutils.unpack_tuple(builder, arguments[1])
        kind = ir.FunctionType(ir.DoubleType(), [value.type for value in unpacked])
        return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), unpacked)

    return types.float64(types.int64, values), generate


def _call_from_python(address: int, values: tuple[Any, ...]) -> Any:
    kinds = [_DOUBLE if isinstance(value, float) else ctypes.c_int64 for value in values]
    return ctypes.CFUNCTYPE(_DOUBLE, *kinds)(int(address))(*values)


_call_native = _call if IS_COMPILED else _call_from_python


@helper(inline=True)
def call_switch(address: int, x: float, is_second: bool) -> float:
    return float(_call_native(address, (np.float64(x), 1.0 if is_second else 0.0)))


@helper(inline=True)
def call_on_rows(address: int, a: Array, b: Array) -> float:
    """Both arrays are contiguous, and must be used again later so that they stay alive."""
    return float(_call_native(address, (a.ctypes.data, b.ctypes.data, len(a))))
