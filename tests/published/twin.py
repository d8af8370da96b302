"""Slow, plain NumPy versions of the published algorithm for linear models."""

import numpy as np
from scipy.optimize import brentq

SLOPES = {
    "logistic": lambda m: -1 / (1 + np.exp(m)),
    "hinge": lambda m: -1.0 * (m < 1),
    "squared_hinge": lambda m: -2 * max(1 - m, 0),
    "squared": lambda m: -2 * (1 - m),
}


def project(v, p, radius):
    if np.linalg.norm(v, p) <= radius:
        return v
    if p == 2:
        return v * radius / np.linalg.norm(v)
    size = np.abs(v)
    if p == 1:
        largest = np.sort(size)[::-1]
        threshold = np.max((largest.cumsum() - radius) / np.arange(1, len(v) + 1))
        return np.sign(v) * np.maximum(size - threshold, 0)

    def shrunk(multiplier):
        def excess(a, s):
            return a + multiplier * a ** (p - 1) - s

        return np.array([brentq(excess, 0, s, args=(s,), xtol=1e-15) if s else 0 for s in size])

    multiplier = brentq(lambda m: np.linalg.norm(shrunk(m), p) - radius, 0, 1e4, xtol=1e-15)
    return np.sign(v) * shrunk(multiplier)


def ranking_gradient(loss):
    def gradient(w, x, y, other, other_y):
        u = np.sign(y - other_y) * (x - other)
        return SLOPES[loss](w @ u) * u

    return gradient


def olp_twin(X, y, partners, gradient, *, eta=1.0, alpha=0.0, p=2, radius=100.0, weights=None):
    """The last iterate and the average. ``partners(t)`` lists the rows that row t meets."""
    weights = np.ones(len(y)) if weights is None else weights
    w, iterates = np.zeros(X.shape[1]), []
    for i in range(1, len(y)):
        iterates.append(w)
        terms = [weights[i] * weights[j] * gradient(w, X[i], y[i], X[j], y[j]) for j in partners(i)]
        g = (np.mean(terms, axis=0) if terms else 0) + alpha * w
        w = project(w - (1 / (alpha * i) if alpha else eta / np.sqrt(i + 1)) * g, p, radius)
    return w, np.mean(iterates, axis=0)


def last(size):
    """FIFO's partners."""
    return lambda i: range(max(i - size, 0), i)
