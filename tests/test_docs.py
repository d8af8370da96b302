"""Every example in the manual and the docstrings prints what it says, and every link works."""

import contextlib
import doctest
import importlib
import re
import shutil
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import olp
from olp._command import demo_data
from olp._models import FEATURES
from tests.pages import fenced, reads_alike

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MODULES = ["olp", *(f"olp.{name}" for name in olp._MODULES)]


def examples(page):
    return fenced(page, "python")


def short_name(page):
    return page.relative_to(ROOT).as_posix()


def public_names():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            yield module, name


@pytest.fixture(scope="module")
def demo_folder(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("demo")):
        demo_data.write_log()
        demo_data.write_payments()
        return demo_data.FOLDER.resolve()


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=short_name)
def test_examples_print_what_they_show(page, demo_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(demo_folder, demo_data.FOLDER)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    namespace = {"__name__": "__main__"}
    wrong = []
    for code, shown in examples(page):
        exec(compile(code, page.name, "exec"), namespace)
        printed = capsys.readouterr().out
        if shown and not reads_alike(shown, printed):
            wrong.append(f"{page.name} shows:\n{shown}but prints:\n{printed}")
    assert not wrong, "\n".join(wrong)


def test_outputs_may_differ_only_a_little_and_in_their_numbers():
    shown = "AUC 0.840 on 2,928 rows of shop=s7: 27%"
    assert reads_alike(shown, "AUC  0.843 on 2,930 rows of shop=s7: 28%")
    for old, new in [("0.840", "0.820"), ("s7", "s8"), ("27%", "33%"), ("rows", "row")]:
        assert not reads_alike(shown, shown.replace(old, new))


def test_the_architectures_family_needs_only_one_line_to_register(monkeypatch):
    family = types.ModuleType("means")
    exec(examples(ROOT / "docs" / "architecture.md")[0][0], vars(family))
    monkeypatch.setitem(sys.modules, "means", family)
    monkeypatch.setitem(FEATURES, "means", "means")

    X = np.random.default_rng(0).normal(size=(2000, 4))
    y = X[:, 0] + X[:, 1] + X[:, 2] + 0.5 * X[:, 3] > 1
    model = olp.AUCClassifier(features="means", random_state=0).fit(X, y)
    scores = model.decision_function(X)
    assert model.score(X, y) > 0.95
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), abs=0.03)
    assert np.mean(scores > model.threshold_for(0.1)) == pytest.approx(0.1, abs=0.03)
    np.testing.assert_allclose(model.explain(X).sum(axis=1), scores, atol=1e-9)


def test_docstring_examples_give_what_they_say():
    runner = doctest.DocTestRunner()
    for module, name in public_names():
        text = getattr(module, name).__doc__ or ""
        scope = {name: getattr(module, name) for name in module.__all__}
        runner.run(doctest.DocTestParser().get_doctest(text, scope, name, None, 0))
    assert runner.tries and not runner.failures


@pytest.mark.parametrize("page", PAGES, ids=short_name)
def test_links(page):
    for target, anchor in re.findall(
        r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")
    ):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_reference_has_every_public_name():
    """Sphinx takes the names of a listed module, but only those with a docstring."""
    pages = "".join(page.read_text("utf-8") for page in (ROOT / "docs").rglob("*.rst"))
    assert sorted(re.findall(r"automodule:: (\S+)", pages)) == sorted(MODULES)
    assert not [name for module, name in public_names() if not getattr(module, name).__doc__]


def test_the_map_of_the_papers_names_tests_that_exist():
    named = re.findall(r"`(\S+)::(\w+)`", (ROOT / "docs/how/papers.md").read_text("utf-8"))
    assert named
    for file, test in named:
        assert f"def {test}(" in (ROOT / "tests" / file).read_text("utf-8"), test
