"""The cache of compiled kernels gives the right code, or none, whatever state it is in."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import olp

pytestmark = pytest.mark.slow

PROJECT = """
import logging, os, sys
import numpy as np
from olp.online.balls import project_l2
logging.basicConfig(stream=sys.stdout, format="compiling%(message).0s")
logging.getLogger("olp").setLevel("INFO")
{}
for kind in {!r}:
    v = np.full(4, 3.0, kind)
    project_l2(v, 1.0)
    print(v[0])
"""
# Root may write anywhere, so it is told otherwise at the two calls that would let it.
READ_ONLY = """
def refuse(event, arguments):
    if event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        raise PermissionError(13, "Read-only file system")
sys.addaudithook(refuse)
"""


@pytest.fixture
def install(tmp_path):
    """A copy of olp with no cache, whose user has a file where the home folder would be."""
    shutil.copytree(Path(olp.__file__).parent, tmp_path / "olp", ignore=lambda *_: ["__pycache__"])
    (tmp_path / "home").touch()
    return tmp_path


def start(install, kinds="d", first=""):
    environment = {"HOME": str(install / "home"), "PATH": os.environ["PATH"]}
    command = [sys.executable, "-c", PROJECT.format(first, kinds)]
    return subprocess.Popen(
        command, cwd=install, env=environment, stdout=subprocess.PIPE, text=True
    )


def run(install, kinds="d", first=""):
    return start(install, kinds, first).communicate()[0].split()


def test_compiling_is_announced_once_and_then_spared(install):
    assert run(install, "df") == ["compiling", "0.5", "0.5"]
    assert run(install, "df") == ["0.5", "0.5"]


def test_a_read_only_cache_is_used_and_what_it_lacks_is_compiled(install):
    run(install)
    assert run(install, "df", READ_ONLY) == ["0.5", "compiling", "0.5"]
    assert len(list(install.rglob("*.nbc"))) == 1


def test_an_install_with_nowhere_to_cache(install):
    (install / "olp" / "_base" / "__pycache__").touch()
    assert run(install) == ["compiling", "0.5"]


def test_a_damaged_cache_is_written_again(install):
    run(install)
    for suffix in ("nbi", "nbc"):
        (file,) = install.rglob(f"*.{suffix}")
        file.write_bytes(b"")
        assert run(install) == ["compiling", "0.5"]
        assert file.stat().st_size


def test_processes_that_compile_at_once_share_no_file_between_signatures(install):
    for process in [start(install, kind) for kind in "df"]:
        assert process.communicate()[0].split() == ["compiling", "0.5"]
    assert [len(list(index.parent.glob("*.nbc"))) for index in install.rglob("*.nbi")] == [1, 1]
    assert run(install, "fd") == ["0.5", "0.5"]


def test_of_processes_that_start_together_one_compiles(install):
    processes = [start(install, first="import numba; numba.config.DEBUG_CACHE = 1") for _ in "ab"]
    said = "".join(process.communicate()[0] for process in processes)
    assert (said.count("data saved"), said.count("data loaded")) == (1, 1)


def test_a_change_to_a_helper_compiles_its_callers_again_and_a_comment_does_not(install):
    run(install)
    file = install / "olp" / "online" / "balls.py"
    source = file.read_text("utf-8")
    file.write_text(f"# A comment\n{source}", "utf-8")
    assert run(install) == ["0.5"]
    file.write_text(source.replace("v[j] *= factor", "v[j] *= -factor"), "utf-8")
    assert run(install) == ["compiling", "-0.5"]
