"""Norm balls of vectors: the Euclidean projection on one, in place, and its support."""

import math

import numpy as np

from olp._core.jit import helper, kernel
from olp._core.types import Array


@kernel
def project_l2(v: Array, radius: float) -> None:
    square = 0.0
    for j in range(len(v)):
        square += v[j] * v[j]
    if square > radius * radius:
        _rescale(v, radius / _norm(v, 2.0))


@kernel
def project_l1(v: Array, radius: float) -> None:
    # The threshold only rises as entries drop out, so this ends without sorting.
    threshold, n_before = 0.0, -1
    while True:
        total, n_above = 0.0, 0
        for j in range(len(v)):
            if abs(v[j]) > threshold:
                total += abs(v[j])
                n_above += 1
        if total <= radius or n_above == n_before:
            break
        threshold, n_before = max(threshold, (total - radius) / n_above), n_above
    for j in range(len(v)):
        v[j] = np.sign(v[j]) * max(abs(v[j]) - threshold, 0.0)


@kernel
def project_lp(v: Array, p: float, radius: float) -> None:
    """Project on the ball of any p from 1 to infinity."""
    if p == 2.0:
        project_l2(v, radius)
    elif p == 1.0:
        project_l1(v, radius)
    elif p == np.inf:
        for j in range(len(v)):
            v[j] = min(max(v[j], -radius), radius)
    elif _norm(v, p) > radius:
        _rescale(v, 1.0 / radius)
        _project_on_unit_sphere(v, p)
        _rescale(v, radius)


@helper
def _project_on_unit_sphere(v: Array, p: float) -> None:
    """Find the λ at which the solutions of a + λ·a^(p−1) = |v_j| have norm 1."""
    low, high = 0.0, _norm(v, p / (p - 1.0))
    multiplier = high / 2
    for _ in range(200):
        total = slope = 0.0
        for j in range(len(v)):
            a = _shrink(abs(v[j]), multiplier, p)
            if a > 0.0:
                power = a**p
                total += power
                slope += power * power / (a * (a + (p - 1.0) * (abs(v[j]) - a)))
        if abs(total - 1.0) < 1e-14 or high - low < 1e-15 * high:
            break
        if total > 1.0:
            low = multiplier
        else:
            high = multiplier
        # Newton on the norm to the power 1 − p, which is nearly linear in λ.
        multiplier += (total ** (2.0 - 1.0 / p) - total) / ((p - 1.0) * slope)
        if not low < multiplier < high:
            multiplier = (low + high) / 2
    for j in range(len(v)):
        v[j] = np.sign(v[j]) * _shrink(abs(v[j]), multiplier, p)


@helper
def _shrink(size: float, multiplier: float, p: float) -> float:
    """Solve a + multiplier·a^(p−1) = size, in a variable that makes the left side convex."""
    if size == 0.0:
        return 0.0
    linear, curved, power = (1.0, multiplier, p - 1.0) if p > 2 else (multiplier, 1.0, 1 / (p - 1))
    t = min(size / linear, (size / curved) ** (1.0 / power))
    for _ in range(100):
        rise = curved * t ** (power - 1.0)
        step = ((linear + rise) * t - size) / (linear + power * rise)
        t -= step
        if step <= 1e-15 * t:
            break
    return float(t if p > 2 else t**power)


@helper
def _norm(v: Array, p: float) -> float:
    largest = total = 0.0
    for j in range(len(v)):
        largest = max(largest, abs(v[j]))
    if largest == 0.0:
        return 0.0
    for j in range(len(v)):
        share = abs(v[j]) / largest
        total += share * share if p == 2.0 else share**p
    return float(largest * total ** (1.0 / p))


@helper
def _rescale(v: Array, factor: float) -> None:
    for j in range(len(v)):
        v[j] *= factor


def vector_support(sizes: Array, p: float, radius: float) -> float:
    """The largest inner product of a point of the ball with these sizes, none of them negative."""
    largest, q = float(sizes.max(initial=0.0)), math.inf if p == 1 else 1 / (1 - 1 / p)
    return radius * (largest and largest * float(np.linalg.norm(sizes / largest, q)))
