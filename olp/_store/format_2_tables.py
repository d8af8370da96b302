"""From format 2 to format 3: how a model reads its tables.

The command of format 1 put a ``TableEncoder`` before its model. That becomes columns like any
other model's, whose categories name the hash that it used.
"""

import contextlib
import re
import unicodedata
import zlib
from collections import Counter
from datetime import UTC, datetime

import numpy as np

from olp._base.state import State

_MISSING = ["", "?", "na", "n/a", "#n/a", "#n/a n/a", "#na", "<na>", "nan", "-nan", "null", "none"]
_MISSING += ["nat", "\\n", "1.#ind", "-1.#ind", "1.#qnan", "-1.#qnan"]
_AS_IT_READ: State = {
    **dict.fromkeys(("twice", "in_ticks", "cased", "lenient", "may_be_codes"), False),
    **dict.fromkeys(("epoch", "zoned", "n_times")),
    "unit": "",
    "by_value": True,
    "hash": "olp",
    "aliases": [],
    "not_missing": [],
}
_N_SEEN, _FEW_VALUES = 2**15, 64
_DURATION = re.compile(r"(?:(\d+) days?,? ?)?(?:(\d+):(\d\d):(\d\d(?:\.\d+)?))?")


def migrate(fitted: State, notes: State | None) -> State:
    fitted = dict(fitted)
    encoder, n_rows = fitted.pop("encoder"), fitted["model"]["n_seen"]
    if encoder is not None:
        columns = (encoder := migrate_encoder(encoder))["columns"]
        keys = {block["column"]: block["keys"] for block in columns["slots"]["blocks"]}
        holders = [{"column": j, "keys": keys[j], "names": n} for j, n in encoder["categories"]]
        fields = [field | {"in_ticks": True} for field in columns["fields"]]
        columns = columns | {"fields": fields, "is_chosen": True, "value_names": _names(holders)}
        columns["slots"] = columns["slots"] | {"sparse": fitted["sparse"]}
        # Workers hashed the values that were new to them, and those must stay where they are.
        columns["is_closed"] = bool((notes or {}).get("command", {}).get("on_cluster"))
    elif fitted["columns"] is not None:
        columns = _columns(fitted["columns"])
    else:
        return fitted
    # Which keys a dict always had is not known, so any may be absent.
    used = [field for field in columns["fields"] if field["kind"] != "ignore"]
    fitted["columns"] = columns | {"n_rows": n_rows, "n_missing": np.full(len(used), n_rows, float)}
    n_names = Counter(j for j, _, _ in columns["value_names"])
    names = [entry for entry in columns["value_names"] if 5 * n_names[entry[0]] <= n_rows]
    fitted["columns"]["value_names"] = names
    if (summary := fitted["summary"]) is not None:
        fitted["summary"] = _without_names(summary, used)
        if encoder is not None:
            profiles = [_in_todays_units(profile, used) for profile in summary["profiles"]]
            fitted["summary"]["profiles"] = profiles
    return fitted


def _columns(old: State) -> State:
    """Names move to one list, of which the columns keep those that may stand in clear."""
    columns = {name: value for name, value in old.items() if name != "frequent"}
    holders = list(old["frequent"]["tallies"])
    if old["slots"] is not None:
        holders += old["slots"]["blocks"]
        blocks = [{n: v for n, v in b.items() if n != "names"} for b in old["slots"]["blocks"]]
        columns["slots"] = old["slots"] | {"blocks": blocks}
    return columns | {
        "fields": [_AS_IT_READ | field for field in old["fields"]],
        "value_names": _names(holders),
        "rivals": [],
        "first_times": np.empty((1, 0)),
    }


def _names(holders: list[State]) -> list[list[object]]:
    return [
        [holder["column"], key, name]
        for holder in holders
        for key, name in zip(holder["keys"].tolist(), holder["names"], strict=True)
        if key and "@" not in name
    ]


def _without_names(summary: State, used: list[State]) -> State:
    """Of words, and of the values of columns with many."""
    few = {
        field["name"]
        for field in used
        if field["seen"] is not None and np.unpackbits(field["seen"]).sum() <= _FEW_VALUES
    }
    effects = [
        effect
        for effect in summary["effects"]
        if effect["form"] not in ("values", "words")
        or (effect["name"] in few and "@" not in "".join(effect["labels"]))
    ]
    return summary | {"effects": effects}


def _in_todays_units(profile: State, used: list[State]) -> State:
    """A date is in seconds now. The bins of a category were for the keys of another hash."""
    if not profile["is_ordered"]:
        masses = profile["masses"]
        return profile | {"marks": np.empty(0), "masses": np.r_[masses[:-1].sum(), masses[-1]]}
    is_date = profile["column"] >= 0 and used[profile["column"]]["kind"] == "date"
    return profile | {"marks": profile["marks"] * 86_400} if is_date else profile


def migrate_encoder(state: State) -> State:
    if "layout" not in state:  # it was pickled inside an estimator, and has been here already
        return state
    layout, parameters = state["layout"], state["parameters"]
    new = {name: value for name, value in state.items() if name != "layout"}
    if layout is None:
        return new | {"columns": None}
    used = [column for column in layout["columns"] if column["kind"] is not None]
    blocks = [_block(j, column) for j, column in enumerate(used) if column["kind"] == "category"]
    own = parameters["missing"] or []
    own = [unicodedata.normalize("NFKC", word) for word in ([own] if type(own) is str else own)]
    columns = {
        "fields": [_field(column, parameters) for column in layout["columns"]],
        "missing": _MISSING + [" ".join(word.split()).casefold() for word in own],
        "slots": {
            "numbers": [j for j, column in enumerate(used) if column["kind"] != "category"],
            "blocks": blocks,
            "sparse": any(block["size"] > 64 for block in blocks),
        },
        "frequent": {"tallies": []},
        "clock": None,
        "is_closed": False,
        "is_chosen": False,
        "n_rows": 0,
        "n_missing": np.zeros(len(used)),
    }
    return new | {
        "columns": _columns(columns),
        "names": [column["name"] for column in layout["columns"]],
        "is_named": layout["named"],
        "booleans": [column["name"] for column in used if column["kind"] == "boolean"],
        "categories": [[block["column"], block["names"]] for block in blocks],
    }


def _keys(column: State) -> np.ndarray:
    names = (name.casefold().encode(errors="replace") for name in column["values"])
    return np.array(list(map(zlib.crc32, names)), np.int64)


def _block(j: int, column: State) -> State:
    sizes = {"size": column["n_slots"], "n_named": column["n_named"], "low": 0.0, "high": 0.0}
    return sizes | {"column": j, "names": column["values"], "keys": _keys(column).astype(float)}


def _field(column: State, parameters: State) -> State:
    field = {
        "name": column["name"],
        "kind": (column["kind"] or "ignore").replace("boolean", "number"),
        "decimal": parameters["decimal"],
        "date_format": parameters["date_format"],
        "day_first": None,
        "exact": False,
        "answers": None,
        "dated": False,
        "max_words": 256,
        "seen": None,
        "hash": "crc32",
    }
    if column["kind"] != "category":
        return field
    # Once the named slots were taken, any value may have come.
    seen, keys = np.full(_N_SEEN, len(column["values"]) == column["n_named"]), _keys(column)
    seen[keys[keys > 0] % _N_SEEN] = True
    names = {name.casefold() for name in column["values"]}
    aliases = [[_printed_today(name).casefold(), name.casefold()] for name in column["values"]]
    return field | {"seen": np.packbits(seen), "aliases": [a for a in aliases if a[0] not in names]}


def _printed_today(name: str) -> str:
    """A time, a duration, bytes and a float32 were named as one library or another prints them."""
    with contextlib.suppress(ValueError, OverflowError):
        if re.match(r"\d{4}-\d\d-\d\d \d\d:", name):
            time = datetime.fromisoformat(name)
            return str(time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time)
        if name and (match := _DURATION.fullmatch(name)):
            days, hours, minutes, seconds = (float(part or 0) for part in match.groups())
            days = (86_400 * days + 3600 * hours + 60 * minutes + seconds) / 86_400
            return repr(days).removesuffix(".0")
        if (match := re.fullmatch(r"b'(.*)'", name)) or "\\x" in name:
            escaped = (match[1] if match else name).encode("ascii")
            data = re.sub(rb"\\x(..)", lambda byte: bytes.fromhex(byte[1].decode()), escaped)
            text = data.decode(errors="replace")
            return text if text.isprintable() and "\ufffd" not in text else "0x" + data.hex()
        if "." in name and abs(float(name)) < 2**23 and float(np.float32(name)) == float(name):
            return str(np.float32(name))
    return name
