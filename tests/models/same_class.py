"""Data and a slow twin for the estimators that learn whether two rows are of one class."""

import numpy as np

LOSSES = {
    "hinge": lambda m: np.maximum(1 - m, 0),
    "logistic": lambda m: np.logaddexp(0, -m),
    "squared_hinge": lambda m: np.maximum(1 - m, 0) ** 2,
    "squared": lambda m: (1 - m) ** 2,
}
SLOPES = {
    "hinge": lambda m: -1.0 * (m < 1),
    "logistic": lambda m: -1 / (1 + np.exp(m)),
    "squared_hinge": lambda m: -2 * np.maximum(1 - m, 0),
    "squared": lambda m: -2 * (1 - m),
}
NORMS = {
    "fro": np.linalg.norm,
    "trace": lambda M: np.linalg.norm(M, "nuc"),
    "l1": lambda M: np.abs(M).sum(),
    "l21": lambda M: np.linalg.norm(M, axis=0).sum(),
}


def blobs(n_rows, n_noise=8, seed=0):
    """Four classes at the corners of a square in the first two columns; the rest is noise."""
    rng = np.random.default_rng(seed)
    y = rng.integers(4, size=n_rows)
    X = rng.standard_normal((n_rows, 2 + n_noise))
    X[:, :2] += 3.5 * np.column_stack([y // 2 - 0.5, y % 2 - 0.5])
    return X, y


def on_l1_ball(v, radius):
    sizes = np.sort(np.abs(v), axis=None)[::-1]
    threshold = max(0, np.max((sizes.cumsum() - radius) / np.arange(1, len(sizes) + 1)))
    return np.sign(v) * np.maximum(np.abs(v) - threshold, 0)


def on_matrix_ball(M, norm, radius, psd):
    if psd:  # Dykstra's method in its plain form, which serves every norm
        P = Q = 0
        for _ in range(5000):
            Z = on_matrix_ball(M + P, norm, radius, False)
            P = P + M - Z
            values, vectors = np.linalg.eigh((Z + Q + (Z + Q).T) / 2)
            before, M = M, (vectors * values.clip(0)) @ vectors.T
            Q = Q + Z - M
            if np.abs(M - Z).max() + np.abs(before - Z).max() < 1e-10:
                break
        return M
    if norm == "fro":
        return M / max(1, np.linalg.norm(M) / radius)
    if norm == "l1":
        return on_l1_ball(M, radius)
    if norm == "l21":
        norms = np.linalg.norm(M, axis=0)
        return M * on_l1_ball(norms, radius) / np.maximum(norms, 1e-300)
    left, values, right = np.linalg.svd(M)
    return (left * on_l1_ball(values, radius)) @ right


def twin(X, y, feature, project, *, offset=0.0, loss="hinge", eta=1.0, size=8, weight=None):
    """OLP with a FIFO buffer, for the margin Y·(offset + ⟨model, feature(x, x′)⟩).

    Returns the iterates h_1 … h_n, and the mean loss that they met.
    """
    weight = np.ones(len(y)) if weight is None else weight
    iterates, losses = [np.zeros_like(feature(X[0], X[0]))], []
    for t in range(1, len(y)):
        past = range(max(0, t - size), t)
        gradient = met = 0
        for j in past:
            sign, u = (1 if y[t] == y[j] else -1), feature(X[t], X[j])
            margin, share = sign * (offset + np.vdot(iterates[-1], u)), weight[t] * weight[j]
            gradient = gradient + share * SLOPES[loss](margin) * sign * u / len(past)
            met += share * LOSSES[loss](margin) / len(past)
        iterates.append(project(iterates[-1] - eta / np.sqrt(t + 1) * gradient))
        losses.append(met)
    return np.array(iterates), np.mean(losses)


PUBLISHED = {"solver": "olp", "buffer": "fifo", "buffer_size": 8}  # what `twin` follows
