"""LightGBM with the history features that fraud teams build by hand. It shares no code with olp."""

import itertools

import numba
import numpy as np
import pandas as pd

HOUR, DAY = 3600.0, 86400.0
N_IDS, N_NUMBERS, N_FITS = 3, 2, 10


@numba.njit
def _pace(codes, times, scales):
    """The time since the id's last event, and its counts fading over each scale."""
    last, counts = np.full(codes.max() + 1, np.nan), np.zeros((codes.max() + 1, len(scales)))
    out = np.empty((len(codes), 1 + len(scales)), np.float32)
    for i, code in enumerate(codes):
        out[i, 0] = gap = times[i] - last[code]
        for s in range(len(scales)):
            count = counts[code, s] * np.exp(-gap / scales[s]) if gap == gap else 0.0
            out[i, 1 + s], counts[code, s] = count, count + 1
        last[code] = times[i]
    return out


@numba.njit
def _ratio(codes, times, values, scale):
    """A number against the id's fading mean."""
    last, sums, counts = np.zeros((3, codes.max() + 1))
    out = np.full((len(codes), 1), np.nan, np.float32)
    for i, code in enumerate(codes):
        if sums[code]:
            out[i, 0] = values[i] * counts[code] / sums[code]
        if values[i] == values[i]:
            kept = np.exp((last[code] - times[i]) / scale)
            sums[code], counts[code] = sums[code] * kept + values[i], counts[code] * kept + 1
            last[code] = times[i]
    return out


@numba.njit
def _excess(codes, times, y, known, order, scales):
    """The id's excess of positives among the labels known so far, fading over each scale."""
    last = np.zeros(codes.max() + 1)
    positives, counts = np.zeros((2, codes.max() + 1, len(scales)))
    out, n_known, n_positive = np.empty((len(codes), len(scales)), np.float32), 0, 0
    for i, code in enumerate(codes):
        while n_known < len(order) and known[order[n_known]] <= times[i] and order[n_known] < i:
            row = order[n_known]
            its = codes[row]
            for s in range(len(scales)):
                kept = np.exp((last[its] - known[row]) / scales[s])
                positives[its, s] = positives[its, s] * kept + y[row]
                counts[its, s] = counts[its, s] * kept + 1
            last[its], n_known, n_positive = known[row], n_known + 1, n_positive + y[row]
        for s in range(len(scales)):
            kept = np.exp((last[code] - times[i]) / scales[s])
            expected = counts[code, s] * n_positive / max(n_known, 1)
            out[i, s] = kept * (positives[code, s] - expected) / (kept * counts[code, s] + 1)
    return out


def seconds(column: pd.Series) -> np.ndarray:
    return column.to_numpy("M8[s]").astype(np.float64)


def features(X: pd.DataFrame, clock: str, y: np.ndarray, known: np.ndarray):
    """A matrix of the raw columns and their history, and where its categories and ids are."""
    times, order = seconds(X[clock]), np.argsort(known, kind="stable")
    codes = {name: pd.factorize(X[name])[0] + 1 for name in X if X[name].dtype.kind == "O"}
    numbers = [X[name].to_numpy(float) for name in X if X[name].dtype.kind in "if"]
    ids = sorted(codes, key=lambda name: -codes[name].max())[:N_IDS]
    raw = [*codes.values(), *numbers, times % DAY, (times // DAY + 3) % 7]
    parts = [np.array(raw, np.float32).T]
    for name in ids:
        parts.append(_pace(codes[name], times, np.array([HOUR, DAY, 30 * DAY])))
        parts += [_ratio(codes[name], times, values, 30 * DAY) for values in numbers[:N_NUMBERS]]
        parts.append(_excess(codes[name], times, y, known, order, DAY * np.array([1.0, 7, 30])))
    for a, b in itertools.combinations(ids, 2):
        both = pd.factorize(codes[a] * (codes[b].max() + 1) + codes[b])[0]
        parts.append(_pace(both, times, np.array([np.inf])))
    return np.hstack(parts), list(range(len(codes))), [list(codes).index(name) for name in ids]


def fitted(matrix: np.ndarray, y: np.ndarray, categories: list[int]):
    import lightgbm

    options = {"objective": "binary", "reg_lambda": 10, "verbose": -1, "num_threads": 1}
    return lightgbm.train(options, lightgbm.Dataset(matrix, y, categorical_feature=categories))


def last_fifth(X, clock, y, known, due, with_ids: bool) -> np.ndarray:
    """Its probabilities, from ten fits, each on the rows whose deadline has passed."""
    matrix, categories, ids = features(X, clock, y, known)
    if not with_ids:
        matrix, categories = np.delete(matrix, ids, axis=1), categories[len(ids) :]
        categories = list(range(len(categories)))
    times, scores = seconds(X[clock]), []
    for rows in np.array_split(np.arange(len(y) * 4 // 5, len(y)), N_FITS):
        ripe = np.flatnonzero(due[: rows[0]] <= times[rows[0]])
        scores.append(fitted(matrix[ripe], y[ripe], categories).predict(matrix[rows]))
    return np.concatenate(scores)
