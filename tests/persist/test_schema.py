"""What olp writes, and what it makes of older files, is what the schema files say."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

import olp
from olp._store.migrations import migrated
from olp._store.model_file import read_model_file
from olp.trackers import LiveAUC, LivePreferences
from tests.choices.logs import clubs, shop, state_of
from tests.estimators.common import stream
from tests.live.common import new_model, payments
from tests.persist.write_fixtures import CASES, FIXTURES, learned

RECORDS = {}
for schema in Path(olp.__file__).parent.rglob("schema.toml"):
    RECORDS |= tomllib.loads(schema.read_text("utf-8"))
PLAIN = {"int": int, "float": float, "bool": bool, "text": str, "null": type(None)}
FILES = sorted(FIXTURES.rglob("*.olp"))


def fields_of(name):
    fields = dict(RECORDS[name])
    for other in fields.pop("with", []):
        fields |= fields_of(other)
    return fields


def choices_of(kind):
    if kind == "model":
        return [name for name in RECORDS if name.endswith("_model")]
    return re.split(r" \| (?![^\[{]*[\]}])", kind)


def faults(value, kind, path):
    """The ways in which a value is not of this type; of a choice of types, the nearest's."""
    if (choices := choices_of(kind)) != [kind]:
        return min((faults(value, choice, path) for choice in choices), key=len)
    if kind == "any" or type(value) is PLAIN.get(kind):
        return []
    if isinstance(value, np.ndarray) and kind == f"{value.dtype.str[1:]}[{value.ndim}]":
        return []
    if isinstance(value, {"[": list, "{": dict}.get(kind[0], ())):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return [fault for key, item in items for fault in faults(item, kind[1:-1], f"{path}.{key}")]
    if kind not in RECORDS or not isinstance(value, dict):
        return [f"{path} is not {kind}"] * 3
    fields = fields_of(kind)
    found = [f"{path} lacks {name}" for name in fields if name not in value and name[-1] != "?"]
    for name, item in value.items():
        own = fields.get(name) or fields.get(f"{name}?")
        found += faults(item, own, f"{path}.{name}") if own else [f"{path}.{name} is not in {kind}"]
    return found


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_new_file(name, tmp_path):
    model = learned(name)
    for buffers in (True, False):
        model.save(tmp_path / "model.olp", buffers=buffers)
        assert not faults(read_model_file(tmp_path / "model.olp"), "file", "")


@pytest.mark.slow
@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}/{file.name}")
def test_a_migrated_file(file):
    assert not faults(migrated("file", read_model_file(file)), "file", "")


def test_a_file_that_was_not_migrated_does_not_pass():
    assert faults(read_model_file(FILES[0]), "file", "")


def parts(value, kind):
    """The names of the records in a value, and of those of their fields that hold something."""
    kind = next(choice for choice in choices_of(kind) if not faults(value, choice, ""))
    if kind[0] in "[{":
        for item in value.values() if isinstance(value, dict) else value:
            yield from parts(item, kind[1:-1])
    elif kind in RECORDS:
        yield kind
        for other in RECORDS[kind].get("with", []):
            own = {name.rstrip("?") for name in fields_of(other)}
            yield from parts({name: value[name] for name in own & set(value)}, other)
        for name, own in RECORDS[kind].items():
            item = value.get(name.rstrip("?"))
            if item is not None and (item.size if isinstance(item, np.ndarray) else item != []):
                yield f"{kind}.{name}"
                yield from parts(item, own)


def live_parts(folder):
    X, y, known = payments(1000, 10)
    model = new_model(columns={"memo": "text"})
    model.replay(X.assign(memo="a few words"), y, known)
    model.save(folder / "live.olp")
    contents = read_model_file(folder / "live.olp")
    contents["live"]["tracks"]["dropped"] = [[5000, 24, 1]]
    assert not faults(contents, "live_file", "")
    return parts(contents, "live_file")


@pytest.mark.slow
def test_every_record_and_field_of_the_schema_is_in_a_stored_model(tmp_path):
    found = set()
    for file in FILES:
        found.update(parts(migrated("file", read_model_file(file)), "file"))
    # What no stored model had reason to hold.
    rows = [{"time": 1738540803, "sent": "2025-02-03T09:00+09:00", "country": "FR", "a": "x"}] * 5
    columns = olp.AUCClassifier().partial_fit(rows, [1] * 5)._fitted.columns.get_state()
    columns["fields"][-1]["aliases"] = [["0.1", "0.10000000149011612"]]
    found.update(parts(columns, "columns"))
    X, y = stream()
    watching = olp.AUCClassifier().fit(X[:50], y[:50])._fitted.model.histogram
    found.update(parts(watching._get_state(), "histogram"))
    tested = olp.AUCClassifier(solver="olp", trackers=[LiveAUC()]).fit(X, y)
    pairs = olp.PairwiseRanker(trackers=[LivePreferences()]).partial_fit_pairs(X, -X)
    for model in (tested, pairs):
        found.update(parts(model._fitted.get_state(), "fitted"))
    for name, buffers in [("events", False), ("events-linear", True)]:
        learned(name).save(tmp_path / "new.olp", buffers=buffers)
        found.update(parts(read_model_file(tmp_path / "new.olp"), "file"))
    log = clubs(100).assign(time=lambda log: log.time.dt.strftime("%Y%m%d%H%M%S").astype(int))
    recommender = state_of(shop(trackers=[olp.trackers.LiveHitRate(every=1)]).fit(log))
    recommender["roles"]["day_first"] = True
    assert not faults(recommender, "recommender", "")
    found.update(parts(recommender, "recommender"))
    found.update(live_parts(tmp_path))
    fields = {f"{kind}.{name}" for kind in RECORDS for name in RECORDS[kind] if name != "with"}
    assert not " ".join(sorted({*RECORDS, *fields} - found))
