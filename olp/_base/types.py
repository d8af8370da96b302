"""Type names shared by the whole package."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# A C-ordered float64 array or a canonical scipy CSR matrix. scipy ships no types.
Matrix: TypeAlias = Any
