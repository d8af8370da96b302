"""Undo the correlations between columns, which plain gradient steps need many passes for.

A step follows P·g. P is the inverse of A = I + Σ ĝĝᵀ over the unit gradients so far, times A's
mean eigenvalue, so it starts as I. Both functions add g to A, write P·g to ``out`` and return
g·P·g. ``out`` starts as zeros, ``square`` is g·g, and ``n_terms`` counts this gradient too.
"""

import math

from olp._core.jit import helper
from olp._core.types import Array


@helper
def whiten(inverse: Array, n_terms: float, g: Array, square: float, out: Array) -> float:
    """Exactly, by Sherman and Morrison's update of A's inverse."""
    width, length = len(g), 0.0
    for i in range(width):  # the matrix is symmetric, and this order needs no sums across lanes
        factor = g[i]
        for j in range(width):
            out[j] += factor * inverse[i, j]
    for i in range(width):
        length += out[i] * g[i]
    damping = 1.0 / (square + length)
    for i in range(width):
        factor = out[i] * damping
        for j in range(width):
            inverse[i, j] -= factor * out[j]
    stretch = (1.0 + n_terms / width) * square * damping
    for i in range(width):
        out[i] *= stretch
    return float(stretch * length)


@helper
def deflate(leading: Array, n_terms: float, g: Array, square: float, out: Array) -> float:
    """For many columns: follow only the leading eigenvector, and take the rest to be alike.

    ``leading`` is that eigenvector times its eigenvalue, found by incremental PCA. Following more
    of them helps where several factors are common, but hurt on wide data with few rows.
    """
    width, (along, size) = len(g), _along(leading, g)
    gain = (along if size > 0.0 else math.sqrt(square)) / square
    for j in range(width):
        leading[j] += gain * g[j]
    along, size = _along(leading, g)
    others = 1.0 + max(n_terms - size, 0.0) / width
    stretch, removed = (1.0 + n_terms / width) / others, max(1.0 - others / (1.0 + size), 0.0)
    for j in range(width):
        out[j] = stretch * (g[j] - removed * along / size * leading[j])
    return stretch * (square - removed * along * along)


@helper
def _along(direction: Array, g: Array) -> tuple[float, float]:
    """g's component along a direction, and that direction's length."""
    product = square = 0.0
    for j in range(len(g)):
        product += direction[j] * g[j]
        square += direction[j] * direction[j]
    size = math.sqrt(square)
    return product / size if size > 0.0 else 0.0, size
