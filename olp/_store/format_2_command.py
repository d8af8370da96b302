"""From format 2 to format 3: the command's notes on its run."""

from olp._base.state import State


def migrate(fitted: State, notes: State | None) -> tuple[State, State | None]:
    """A run that began in format 1 lacks some fields, and labels lose their full stops."""
    if not notes or "command" not in notes:
        return fitted, notes
    run = {"n_headers": 0} | notes["command"]
    schema = {
        "pairs": [],
        "late": {},
        "hashed": False,
        "hashed_names": [],
        "is_guess": False,
    } | run["schema"]
    for side in ("positive", "negative"):
        schema[side] = schema[side] and schema[side].removesuffix(".")
    run["labels"] = [[name.removesuffix("."), count] for name, count in run["labels"]]
    new = {"reordered": False, "rounds_before": None, "live_auc": None}
    run["inputs"] = [new | one for one in run["inputs"]]
    return fitted, notes | {"command": run | {"schema": schema}}
