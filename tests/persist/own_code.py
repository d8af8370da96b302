"""A user's functions. The stored pickles name them, so they must stay here as they are."""

import math


def value(margin):
    return math.sqrt(1 + margin * margin) - margin


def derivative(margin):
    return margin / math.sqrt(1 + margin * margin) - 1


def schedule(t):
    return 0.5 / t


def overlap(A, B):
    return A @ B.T / 10
