"""Ctrl-C, threads, and installs that cannot write."""

import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import olp
from olp._models.linear.model import LinearModel
from tests.estimators.common import assert_same_state, stream


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_ctrl_c_leaves_a_model_that_says_how_far_it_got(method, monkeypatch):
    (X, y), view = stream(150_000), LinearModel.view

    def interrupted(self):  # called between planning a batch's writes and making them
        signal.raise_signal(signal.SIGINT)
        return view(self)

    model, previous = (
        olp.AUCClassifier(random_state=0),
        signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    try:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(LinearModel, "view", interrupted)
            getattr(model, method)(X, y)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous)
    done = model.n_samples_seen_
    assert 0 < done < len(y)
    model.partial_fit(X[done:], y[done:])
    assert_same_state(model, olp.AUCClassifier(random_state=0).fit(X, y))


def test_models_learn_in_other_threads():
    with ThreadPoolExecutor(2) as pool:
        models = pool.map(lambda _: olp.AUCClassifier(random_state=0).fit(*stream(5000)), range(2))
    assert_same_state(*models)


def test_an_install_with_nowhere_to_cache(tmp_path):
    """A file stands where each cache folder would go, which stops root too."""
    shutil.copytree(Path(olp.__file__).parent, tmp_path / "olp", ignore=lambda *_: ["__pycache__"])
    (tmp_path / "home").touch()
    for package in list(tmp_path.rglob("__init__.py")):
        package.with_name("__pycache__").touch()
    environment = {"HOME": str(tmp_path / "home"), "PATH": os.environ["PATH"]}
    code = (
        "import olp; print(olp.__file__); "
        "print(olp.AUCClassifier(solver='olp').fit([[0], [1], [2]], [0, 1, 1]).coef_[0, 0] > 0)"
    )
    command = [sys.executable, "-c", code]
    printed = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    assert printed.split() == [str(tmp_path / "olp" / "__init__.py"), "True"]
