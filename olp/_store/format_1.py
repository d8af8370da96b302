"""From format 1 to format 2. Format 1 used private names, and left its constants in the code."""

from collections.abc import Callable

import numpy as np

from olp._base.state import State

_CONSTANTS = {
    "max_whitened": 256,
    "max_rows_per_query": 64,
    "n_stages": 1,
    "max_trees": 256,
    "max_leaves": 32,
    "full_curvature_width": 256,
    "max_scatter_width": 1536,
    "auto_gamma": 0.5,
    "wide_rbf_gamma": 0.5,
    "narrow_rbf_gamma": 2.0,
    "column_rbf_gamma": 0.5,
    "quadratic_gamma": 0.5,
    "quadratic_coef0": 0.5,
}
_COLUMN_FIELDS = (
    *("count", "mean", "m2", "recent_count", "recent_sum", "recent_squares", "shift", "n_missing"),
    *("refreshed_at", "low", "high", "fill", "inverse_scale", "iterate", "lag"),
)
_TOTALS = ("shrink", "squared_norm", "squared_gradients", "carry", "mass", "boost", "n_whitened")


def _file(state: State) -> State:
    encoder = state["encoder"]
    return state | {
        "fitted": _fitted(state["fitted"]),
        "encoder": encoder and _encoder(encoder) | {"format": 2},
        "notes": state["notes"] and _notes(state["notes"]),
    }


def _notes(notes: State) -> State:
    """A run that stopped in a text file goes on with the only quoting that format 1 knew."""
    run = notes.get("command")
    if run is None or not any(one["mark"] and one["mark"][1] for one in run["inputs"]):
        return notes  # Parquet had no checksum
    return notes | {"command": run | {"flags": run["flags"] | {"quoting": "double"}}}


def _estimator(state: State) -> State:
    return state | {"fitted": _fitted(state["fitted"])} if "fitted" in state else state


def _fitted(fitted: State) -> State:
    fields = _without_underscores(fitted["fields"])
    solver = fields["solver"] = fields["solver"] | {"kept_reference": None}
    if fields.keys() & {"calibration", "has_queries"}:  # the classifier and the ranker
        fields["summary"] = None
    fields["trackers"] = list(map(_tracker_fields, fields["trackers"]))
    constants = _CONSTANTS | {"max_block_rows": 512 if "scales" in solver else 256}
    if "queries" in solver:
        solver["pair_sample"] = None
    if "scales" in solver:
        solver["scales"] = _scales(solver["scales"])
    if "scales" in solver.get("model", ()):
        model = solver["model"] = dict(solver["model"])
        model |= dict(zip(_TOTALS, model.pop("totals").tolist(), strict=True))
        model["scales"] = _scales(model["scales"])
    is_similarity = "scales" in solver and not solver.keys() & {"landmarks", "sums"}
    if is_similarity or "rooted_at" in solver:
        solver |= {"scatter": None, "moved_start": None}
    if "calibration" in fields:
        fields["calibration"] = _calibrator(fields["calibration"], solver)
        if "model" in solver:
            empty = {"places": np.empty(0, np.uint16), "masses": np.empty(0), "unit": 1.0}
            solver["histogram"] = empty | {"n_pairs": 1.0}
        if "own_moves" in solver:
            del solver["own_moves"]
            solver |= {"centre": 0.0, "spread": 0.0}
    return fitted | {"fields": fields, "constants": constants, "features": None, "columns": None}


def _calibrator(old: State, solver: State) -> State:
    if not old["frozen"]:
        # Enough new rows are as many again, or those that bring 500 of the rarer class.
        n_rows, counts = solver["n_seen"], solver["totals"][0]
        until = n_rows + int(min(n_rows, 500 * counts.sum() / max(counts.min(), 1.0)))
        moves = solver.get("own_moves", {"positions": np.empty(0, np.int64), "moves": np.empty(0)})
        return {"frozen": None, "inherited": {"until": until + 1, **moves}}
    # The sample has no labels, so each of its rows is shared out by its probability.
    tilts = np.tanh(old["slope"] * (old["scores"] + old["intercept"]) / 2)
    masses = old["masses"] * np.array([1 - tilts, 1 + tilts]) / 2
    kept = {name: old[name] for name in ("slope", "intercept", "scores")}
    return {"frozen": kept | {"widths": np.zeros(len(tilts)), "masses": masses}, "inherited": None}


def _scales(scales: State) -> State:
    fields = dict(zip(_COLUMN_FIELDS, scales["fields"].T, strict=False))  # the 16th was always 0
    return {"columns": scales["columns"], **fields}


def _tracker(state: State) -> State:
    return state | {"fitted": state["fitted"] and _tracker_fields(state["fitted"])}


def _tracker_fields(fields: State) -> State:
    fields = _without_underscores(fields)
    if "tally" in fields:  # a LiveAUC
        fields["lot"] = np.empty((0, 2))
    return {"history" if name == "entries" else name: value for name, value in fields.items()}


def _encoder(state: State) -> State:
    if state["layout"] is None:
        return state
    columns = [
        column | {"n_named": min(3 * column["n_slots"] // 4, 8192)}
        for column in state["layout"]["columns"]
    ]
    return state | {"layout": state["layout"] | {"columns": columns}}


def _without_underscores(fields: State) -> State:
    return {name.strip("_"): value for name, value in fields.items()}


TO_NEXT: dict[str, Callable[[State], State]] = {
    "file": _file,
    "estimator": _estimator,
    "tracker": _tracker,
    "encoder": _encoder,
}
