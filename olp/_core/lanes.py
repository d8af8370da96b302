"""Four float64 values in one register, for loops over short rows.

The compiler vectorises such loops by itself, but on 50 columns its tests for overlap and its
leftover loops cost as much as the work. Without the compiler, lanes are NumPy arrays.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from olp._core.jit import IS_COMPILED

N_LANES = 4
Lanes: TypeAlias = Any

_VECTOR, _INDEX = ir.VectorType(ir.DoubleType(), N_LANES), ir.IntType(32)


class LanesType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("olp_lanes")


register_model(LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))
_LANES = LanesType()


def _define(
    result: Any, emit: Callable[..., Any], in_python: Callable[..., Any]
) -> Callable[..., Any]:
    """``emit`` takes the builder and the arguments, with each array as its address."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kinds, values = signature.args[0], []
        for k, kind in enumerate(kinds):
            value = builder.extract_value(arguments[0], k)
            is_array = isinstance(kind, types.Array)
            values.append(
                context.make_array(kind)(context, builder, value).data if is_array else value
            )
        emitted = emit(builder, *values)
        return context.get_dummy_value() if result is types.void else emitted

    def typer(typing_context: Any, *kinds: Any) -> Any:
        return result(types.StarArgTuple.from_types(kinds)), generate

    return intrinsic(typer) if IS_COMPILED else in_python


def _address(builder: Any, data: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), _VECTOR.as_pointer())


def _spread(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_VECTOR(ir.Undefined), value, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, N_LANES)([0] * N_LANES))


def _total(builder: Any, lanes: Any) -> Any:
    a, b, c, d = (builder.extract_element(lanes, _INDEX(k)) for k in range(N_LANES))
    return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))


def _clip(builder: Any, lanes: Any, low: Any, high: Any) -> Any:
    lanes = builder.select(builder.fcmp_ordered(">", lanes, low), lanes, low)
    return builder.select(builder.fcmp_ordered("<", lanes, high), lanes, high)


def _where_nonzero(builder: Any, test: Any, lanes: Any) -> Any:
    zeros = _VECTOR([0.0] * N_LANES)
    return builder.select(builder.fcmp_ordered("!=", test, zeros), lanes, zeros)


# load(array, offset) and store(array, offset, lanes) take flat offsets into C-ordered float64.
load = _define(
    _LANES,
    lambda builder, data, at: builder.load(_address(builder, data, at), align=8),
    lambda array, at: array.flat[at : at + N_LANES],
)
store = _define(
    types.void,
    lambda builder, data, at, lanes: builder.store(lanes, _address(builder, data, at), align=8),
    lambda array, at, lanes: array.put(range(at, at + N_LANES), lanes),
)
spread = _define(_LANES, _spread, lambda value: np.full(N_LANES, value))
total_of = _define(types.float64, _total, np.sum)
# clip_lanes(lanes, low, high): NaN comes out as `low`.
clip_lanes = _define(_LANES, _clip, lambda lanes, low, high: np.fmin(np.fmax(lanes, low), high))
# where_nonzero(test, lanes): 0 where the test is 0 or NaN.
where_nonzero = _define(
    _LANES, _where_nonzero, lambda test, lanes: np.where(abs(test) > 0, lanes, 0)
)


def _add_product(builder: Any, lanes: Any, a: Any, b: Any) -> Any:
    return builder.fadd(lanes, builder.fmul(a, b, flags=["contract"]), flags=["contract"])


plus = _define(_LANES, ir.IRBuilder.fadd, np.add)
minus = _define(_LANES, ir.IRBuilder.fsub, np.subtract)
add_product = _define(_LANES, _add_product, lambda lanes, a, b: lanes + a * b)
