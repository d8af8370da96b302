"""Imports point one way, families stand apart, and nothing is public by accident."""

import ast
import graphlib
import importlib
import inspect
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import olp

PACKAGE = Path(olp.__file__).parent
LAYERS = [
    {"_base"},
    {"_store", "_tables", "buffers", "losses", "metrics"},
    {"_readers", "bounds", "online"},
    {"_models"},
    {"_explain", "trackers"},
    {"_estimators"},
    {"_live", "distributed", "export", "plot"},
    {"_service"},
    {"_command"},
]
LEVEL = {room: level for level, rooms in enumerate(LAYERS) for room in rooms}
FILES = [path for path in PACKAGE.rglob("*.py") if path != PACKAGE / "__init__.py"]


def room_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"a relative import in {path}"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.slow
def test_imports_point_one_way():
    wrong = []
    for path in FILES:
        for name in imports(path):
            if name.startswith("olp.") and name != "olp.__version__":
                room, own = name.split(".")[1], room_of(path)
                room = "_estimators" if room in olp.__all__ else room
                if room != own and LEVEL[room] >= LEVEL[own]:
                    wrong.append(f"{path.relative_to(PACKAGE)} imports {name}")
    assert not wrong


@pytest.mark.slow
def test_only_the_base_imports_numba():
    rooms = {room_of(path) for path in FILES for name in imports(path) if name.startswith("numba")}
    assert rooms == {"_base"}


@pytest.mark.slow
def test_no_modules_import_each_other():
    """Imports inside functions count too. A package's ``__init__`` only gathers its modules."""
    modules = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
        for path in FILES
        if path.name != "__init__.py"
    }
    needs = {
        module: {*imports(path), *(name.rpartition(".")[0] for name in imports(path))}
        & set(modules)
        for module, path in modules.items()
    }
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" is imported by ".join(error.args[1]))


@pytest.mark.slow
def test_a_type_name_means_one_thing():
    pattern = re.compile(r"^(?:class (\w+)|(\w+): TypeAlias)", re.MULTILINE)
    found = (match for path in FILES for match in pattern.finditer(path.read_text("utf-8")))
    names = Counter(match[1] or match[2] for match in found)
    assert not [name for name, count in names.items() if count > 1]


def test_the_public_modules_are_the_listed_ones():
    assert {room for room in map(room_of, FILES) if room[0] != "_"} == {*olp._MODULES, "online"}
    inner = [path for path in FILES if room_of(path) in olp._MODULES and path.parent != PACKAGE]
    assert not [path for path in inner if path.name[0] != "_"]


@pytest.mark.parametrize("name", olp._MODULES)
def test_a_public_module_offers_only_what_it_lists(name):
    module = importlib.import_module(f"olp.{name}")
    own = {
        name
        for name, value in vars(module).items()
        if name[0] != "_"
        and (inspect.isclass(value) or inspect.isfunction(value))
        and value.__module__.startswith(module.__name__)
    }
    assert own == set(module.__all__)


def test_importing_olp_loads_nothing_heavy():
    code = "import olp, sys; print(sorted({'numba', 'numpy', 'sklearn'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
