"""For loops whose every row costs little: helpers with no overhead, and a quick search."""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, register_jitable

from olp._core.jit import IS_COMPILED, OPTIONS, Function, by_type
from olp._core.types import Array


def lean(function: Function) -> Function:
    """Like ``inlined``, for a helper that allocates nothing and returns no array.

    numba otherwise counts a reference to each array of a named tuple at every call.
    """
    return cast(Function, register_jitable(_nrt=False, forceinline=True, **OPTIONS)(function))


def allocating(function: Function) -> Function:
    """A helper that may make arrays. Others take on the leanness of their callers."""
    return cast(Function, register_jitable(_nrt=True, **OPTIONS)(function))


def lean_by_type(choose: Callable[[type], Callable[..., Any]]) -> Callable[..., Any]:
    """``by_type``, for lean bodies."""
    return by_type(choose, _nrt=False, forceinline=True)


@intrinsic  # type: ignore[untyped-decorator]
def _first_equal(typing_context: Any, words: Any, start: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        eight, byte = ir.VectorType(ir.IntType(32), 8), ir.IntType(8)
        address = builder.bitcast(builder.gep(data, [arguments[1]]), eight.as_pointer())
        one = builder.insert_element(eight(ir.Undefined), arguments[2], ir.IntType(32)(0))
        wanted = builder.shuffle_vector(one, one, eight([0] * 8))
        equal = builder.icmp_unsigned("==", builder.load(address, align=4), wanted)
        first = builder.cttz(builder.bitcast(equal, byte), ir.IntType(1)(0))
        return builder.zext(first, ir.IntType(64))

    return types.uint64(words, types.uint64, types.uint32), generate


def _first_equal_in_python(words: Array, start: int, word: int) -> int:
    return [*words[start : start + 8].tolist(), word].index(word)


# first_equal(words, start, word): which of the eight uint32 from `start` on is the word, or 8.
first_equal = _first_equal if IS_COMPILED else _first_equal_in_python
