"""Ctrl-C, threads, and installs that cannot write."""

import json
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


@pytest.mark.slow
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


def python(code, **environment):
    command = [sys.executable, "-c", code]
    root = Path(__file__).parents[2]
    return subprocess.check_output(command, cwd=root, env=os.environ | environment, text=True)


@pytest.mark.slow
def test_a_handler_that_was_set_from_c_stays():
    code = """
import faulthandler, signal, sys, olp
faulthandler.register(signal.SIGINT, file=sys.stdout, chain=True)
olp.AUCClassifier(solver="olp").fit([[0], [1]], [0, 1])
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    print("and Python's")
"""
    printed = python("import signal; signal.signal(2, signal.default_int_handler)" + code)
    assert "most recent call first" in printed and "and Python's" in printed


@pytest.mark.slow
def test_a_damaged_or_unwritable_cache_only_costs_time(tmp_path):
    code = (
        "from olp._core.balls import project_l1, np; v = np.ones(2); project_l1(v, 1.0); print(v)"
    )
    assert python(code, NUMBA_CACHE_DIR=str(tmp_path)) == "[0.5 0.5]\n"
    files = sorted(tmp_path.rglob("*.nb?"))
    assert len(files) == 2
    for file in files:
        file.write_bytes(b"")
        assert python(code, NUMBA_CACHE_DIR=str(tmp_path)) == "[0.5 0.5]\n"
        assert file.stat().st_size
    for file in files:
        file.unlink()
        file.mkdir()  # which stops root too
    assert python(code, NUMBA_CACHE_DIR=str(tmp_path)) == "[0.5 0.5]\n"


@pytest.mark.slow
def test_everything_runs_without_compiling():
    code = """
import json, math, numpy as np, scipy.sparse as sp, olp
from olp.losses import Loss
from olp.trackers import AllPairsRegret, LiveAUC
from tests.estimators.common import ESTIMATORS, outputs, stream
X, y = stream(40)
X = X / 8 + np.random.default_rng(0).random(X.shape) / 8
def fitted(make, rows=X, **params):
    return make(buffer_size=8, random_state=0, **params).fit(rows, y)
models = [fitted(make) for name, make in ESTIMATORS.items() if "nonlinear" not in name]
assert fitted(ESTIMATORS["auc-nonlinear"]).score(X, y) > 0.8
models += [
    fitted(olp.AUCClassifier, sp.csr_matrix(X), trackers=[LiveAUC(), AllPairsRegret(n_pairs=64)]),
    fitted(olp.PairwiseRanker, loss=Loss(lambda m: math.exp(-m), lambda m: -math.exp(-m))),
    fitted(olp.KernelLearner, kernels=["rbf", lambda a, b: (a * b).sum()]),
]
models[-3].trackers_[1].report()
print(json.dumps([value for model in models for value in outputs(model, X[:5]).ravel().tolist()]))
"""
    plain, compiled = (json.loads(python(code, NUMBA_DISABLE_JIT=flag)) for flag in "10")
    assert plain == pytest.approx(compiled, abs=1e-3)


@pytest.mark.slow
def test_compiling_is_announced_once(tmp_path):
    code = (
        "import logging, sys; logging.basicConfig(stream=sys.stdout); "
        "logging.getLogger('olp').setLevel('INFO'); "
        "from olp._core.balls import project_l1, np; "
        "[project_l1(np.ones(2, kind), 1.0) for kind in 'fd']"
    )
    assert python(code, NUMBA_CACHE_DIR=str(tmp_path)).count("olp is compiling") == 1
    assert python(code, NUMBA_CACHE_DIR=str(tmp_path)) == ""
