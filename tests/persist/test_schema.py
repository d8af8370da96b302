"""What olp writes, and what it makes of older files, is what the schema files say."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

import olp
from olp._persist.migrations import migrated
from olp._persist.model_file import read_model_file
from tests.persist.write_fixtures import CASES, rows_for

RECORDS = {}
for schema in Path(olp.__file__).parent.rglob("schema.toml"):
    RECORDS |= tomllib.loads(schema.read_text("utf-8"))
PLAIN = {"int": int, "float": float, "bool": bool, "text": str, "null": type(None)}
FILES = sorted((Path(__file__).parents[1] / "fixtures").rglob("*.olp"))


def fields_of(name):
    fields = dict(RECORDS[name])
    for other in fields.pop("with", []):
        fields |= fields_of(other)
    return fields


def faults(value, kind, path):
    """The ways in which a value is not of this type; of a choice of types, the nearest's."""
    choices = re.split(r" \| (?![^\[{]*[\]}])", kind)
    if kind == "solver":
        choices = [name for name in RECORDS if name.endswith("_solver")]
    if choices != [kind]:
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


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("buffers", [True, False])
def test_a_new_file(name, buffers, tmp_path):
    X, y, extras = rows_for(name)
    CASES[name]().fit(X, y, **extras).save(tmp_path / "model.olp", buffers=buffers)
    assert not faults(read_model_file(tmp_path / "model.olp"), "file", "")


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}/{file.name}")
def test_a_migrated_file(file):
    assert not faults(migrated("file", read_model_file(file)), "file", "")


def test_a_file_that_was_not_migrated_does_not_pass():
    assert faults(read_model_file(FILES[0]), "file", "")
