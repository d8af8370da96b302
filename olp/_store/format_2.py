"""From format 2 to format 3, in which a model that began in format 1 is like any other."""

from collections.abc import Callable

import numpy as np

from olp._base.state import State
from olp._base.types import Array
from olp._store import format_2_command, format_2_effects, format_2_tables

_NO_LABELS: State = {"seen": [], "declared": None, "dtype": None}
_NO_SCORES = {"places": np.empty(0, np.uint16), "masses": np.empty(0), "unit": 1.0, "n_pairs": 1.0}


def _file(state: State) -> State:
    settings = _all_parameters(state["settings"])
    fitted = _fitted(state["fitted"], settings, state["encoder"])
    fitted, notes = _with_tables(fitted, state.get("notes"))
    return {"estimator": state["estimator"], "settings": settings, "fitted": fitted, "notes": notes}


def _estimator(state: State) -> State:
    attributes = _all_parameters(state["attributes"])
    encoder = attributes.pop("_encoder", None)  # unpickled already, and so in today's format
    if "fitted" not in state:
        return {"attributes": attributes}
    settings = _all_parameters(state["settings"])
    fitted = _fitted(state["fitted"], settings, encoder and encoder.__getstate__())
    fitted, attributes["_notes"] = _with_tables(fitted, attributes.get("_notes"))
    return {"attributes": attributes, "settings": settings, "fitted": fitted}


def _with_tables(fitted: State, notes: State | None) -> tuple[State, State | None]:
    return format_2_command.migrate(format_2_tables.migrate(fitted, notes), notes)


def _all_parameters(settings: State) -> State:
    added: State = {"columns": None, "max_megabytes": 512} if "features" in settings else {}
    return added | ({"penalty": 0.0} if settings.keys() & {"psd", "n_landmarks"} else {}) | settings


def _fitted(old: State, settings: State, encoder: State | None) -> State:
    fields = dict(old["fields"])
    model = dict(fields.pop("solver"))
    model = fields["model"] = format_2_effects.migrate(model) if "reviewed_at" in model else model
    fitted = {name: value for name, value in old.items() if name != "fields"}
    fitted |= {"labels": _NO_LABELS, "has_queries": None, "summary": None, "encoder": encoder}
    # A pickled Scorer had neither of the first two.
    fitted |= {"trackers": [], "serving_only": False} | fields | {"calibrator": None}
    fitted["trackers"] = list(map(_tracker_fields, fitted["trackers"]))
    if fitted["summary"] is not None:
        profiles = [_with_extremes(profile) for profile in fitted["summary"]["profiles"]]
        fitted["summary"] = fitted["summary"] | {"profiles": profiles}
    if "intercept" in fitted:
        fitted["calibrator"] = fitted.pop("intercept")
    if "calibration" in fitted:
        fitted["calibrator"] = _calibrator(fitted.pop("calibration"), model, settings)
        fitted["calibrator"] |= {"least_slope": 0.0, "n_relearned": 0}
        if settings["solver"] != "adaptive":  # it calibrated on its buffered rows alone
            model |= {"histogram": _NO_SCORES, "witness": np.empty(0), "centre": 0.0}
        fitted |= _positive_class(fitted["labels"], settings)
    if "scales" in model.get("model", ()):
        _complete_linear(fitted, settings)
    return fitted


def _tracker(state: State) -> State:
    return state | {"fitted": state["fitted"] and _tracker_fields(state["fitted"])}


def _tracker_fields(fields: State) -> State:
    return fields | {"repeats": None, "n_excused": 0} if "recent" in fields else fields


def _with_extremes(profile: State) -> State:
    """No share of extreme values counted as a change."""
    return profile | {"limits": np.append(profile["limits"], 1.0)}


def _positive_class(labels: State, settings: State) -> State:
    """It was the label that sorts last. Once both are known, a model keeps to that."""
    classes = labels["declared"] or labels["seen"]
    is_fixed = len(classes) == 2 and settings["pos_label"] is None
    return {"positive": max(classes) if is_fixed else None, "n_second": 0, "negative_code": 0}


def _complete_linear(fitted: State, settings: State) -> None:
    model = fitted["model"]
    weights = model["model"] = dict(model["model"])
    scales = weights["scales"]
    if fitted["sparse"] and "rare" not in scales:  # format 1 had a place for every column in use
        rare = {name: np.empty(0, np.float32) for name in ("count", "total", "squares")}
        rare |= {"columns": np.empty(0, np.int64), "iterate": np.empty(0), "lag": np.empty(0)}
        weights["scales"] = scales | {"rare": rare | {"n_rows": 0}}
    if (
        not fitted["serving_only"]
        or "features" not in settings
        or model["kept_reference"] is not None
    ):
        return
    # Format 1 kept no summary of the rows, but the columns' means and scales say nearly as much.
    standard = weights["shrink"] * scales["iterate"]
    if settings["average"] and weights["mass"] > 0:
        standard = (weights["carry"] * scales["iterate"] + scales["lag"]) / weights["mass"]
    means, columns = standard * scales["inverse_scale"] * scales["fill"], scales["columns"]
    model["kept_reference"] = {"terms": columns[means != 0], "means": means[means != 0]}
    if fitted["encoder"] is None:
        order, names = np.argsort(-np.abs(standard), kind="stable"), fitted["feature_names"]
        fitted["summary"] = {
            "names": [names[j] if names else f"feature {j}" for j in columns[order].tolist()],
            "sizes": np.abs(standard[order]),
            "effects": [],
            "profiles": [],
        }


def _calibrator(old: State, model: State, settings: State) -> State:
    """``inherited`` marked a model that still calibrated on its buffered rows alone."""
    inherited = old["inherited"]
    if inherited is None or "histogram" not in model:
        return {"frozen": old["frozen"]}
    if model["n_seen"] - len(model["pending"]["y"]) >= inherited["until"]:
        return {"frozen": None}
    rows, totals = model["reservoir"]["rows"], model["totals"]
    if "forest" not in model["model"]:
        model["histogram"] = _NO_SCORES
        return {"frozen": None}
    if len(np.unique(rows["y"])) < 2:
        return {"frozen": None}
    # Trees knew how far they had moved each buffered row's own score.
    held = _forest_scores(model["model"], rows["X"], settings["average"])
    moves = dict(zip(inherited["positions"].tolist(), inherited["moves"].tolist(), strict=True))
    fresh = held - [moves.get(position, 0.0) for position in rows["position"].tolist()]
    labels = rows["y"].astype(np.intp)
    if not model["spread"]:
        model |= _histogram(held, fresh, labels, totals)
    return {"frozen": _calibration(fresh, labels, rows["weight"], totals)}


def _forest_scores(ensemble: State, X: Array | State, average: bool) -> Array:
    forest, values = ensemble["forest"], ensemble["averages" if average else "weights"]
    n_rows = len(X["indptr"]) - 1 if isinstance(X, dict) else len(X)
    scores = np.zeros(n_rows)
    for tree in range(min(forest["n_grown"], len(values))):
        leaves = np.zeros(n_rows, np.intp)
        for k in np.flatnonzero(forest["parents"][tree] >= 0):
            cells = _column(X, forest["columns"][tree, k])
            is_above = cells > forest["thresholds"][tree, k]
            moves = np.where(np.isnan(cells), forest["missing_moves"][tree, k], is_above)
            leaves[moves & (leaves == forest["parents"][tree, k])] = k + 1
        scores += values[tree, leaves]
    return scores


def _column(X: Array | State, j: int) -> Array:
    if not isinstance(X, dict):
        return X[:, j]
    entries = np.flatnonzero(X["indices"] == j)
    rows = X["indptr"].searchsorted(entries, side="right") - 1
    return np.bincount(rows, X["data"][entries], len(X["indptr"]) - 1).astype(float)


def _histogram(held: Array, fresh: Array, labels: Array, totals: Array) -> State:
    weights = 1 / np.bincount(labels)[labels]
    centre = float(np.average(held, weights=weights))
    spread = max(float(np.average((held - centre) ** 2, weights=weights)) ** 0.5, 1e-6)
    standard = (fresh - centre) / spread
    steps = ((np.abs(standard).clip(max=2**13) + 2.0**-10).view(np.int64) >> 47) - (1013 << 5)
    bins = 1536 * labels + np.where(standard > 0, 768 + steps, 767 - steps)
    places, counts = np.unique(bins, return_counts=True)
    histogram = {"places": places.astype(np.uint16), "masses": counts.astype(float), "unit": 1.0}
    histogram["n_pairs"] = float(np.prod(totals[0] + 1))
    return {"histogram": histogram, "centre": centre, "spread": spread}


def _calibration(scores: Array, labels: Array, weights: Array, totals: Array) -> State:
    """Platt's fit as format 2 made it, so that the model predicts as it did."""
    masses = weights / np.bincount(labels, weights)[labels] * totals[1, labels] / totals[1].sum()
    n = len(scores)
    first, median, third = np.sort(scores)[[n // 4, n // 2, 3 * n // 4]]
    tame = np.where(np.abs(scores - median) > 1e4 * max(third - first, 1.0), median, scores)
    low, high = np.sort(tame)[[n // 20, -1 - n // 20]]
    tame = tame.clip(3 * low - 2 * high, 3 * high - 2 * low) if high > low else tame
    centre, spread = float(tame.mean()), float(tame.std()) or 1.0
    targets = (np.array([1.0, totals[0, 1] + 1]) / (totals[0] + 2))[labels]
    slope, offset = _logistic_fit((tame - centre) / spread, targets, masses)
    return {
        "slope": slope / spread,
        "intercept": offset * spread / slope - centre,
        "scores": scores,
        "widths": np.zeros(n),
        "masses": masses * [1 - labels, labels],
    }


def _logistic_fit(z: Array, targets: Array, masses: Array) -> list[float]:
    design, rate = np.stack([z, np.ones(len(z))]), masses @ targets
    fit, step, best = np.array([1.0, np.log(rate / (1 - rate))]), np.zeros(2), np.inf
    for _ in range(200):
        logits = (fit - step) @ design
        if (loss := masses @ (np.logaddexp(0, logits) - targets * logits)) <= best:
            best, fit, chances = loss, fit - step, (1 + np.tanh(logits.clip(-32, 32) / 2)) / 2
            gradient = design @ (masses * (chances - targets))
            curvature = design * (masses * chances * (1 - chances)) @ design.T
            curvature[0, 0] += 1e-9 * curvature[1, 1]
            step[0] = min(np.linalg.solve(curvature, gradient)[0], fit[0] - 1e-3)
            step[1] = (gradient[1] - curvature[0, 1] * step[0]) / curvature[1, 1]
        else:
            step /= 2
        if not np.abs(step).sum() > 1e-4:
            break
    return [float(fit[0]), float(fit[1])]


TO_NEXT: dict[str, Callable[[State], State]] = {
    "file": _file,
    "estimator": _estimator,
    "tracker": _tracker,
    "encoder": format_2_tables.migrate_encoder,
}
