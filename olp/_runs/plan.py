"""A note of what ``olp train`` was asked to do, kept until its first checkpoint takes over."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from olp._core.files import beside, check_output
from olp._runs.flags import Flags


def plan_path(model: str) -> Path:
    return beside(model, ".plan")


@contextlib.contextmanager
def planned(given: Flags) -> Iterator[Flags]:
    """The flags to act on. ``--resume`` of a run that left only its plan starts that run again."""
    given, model = dict(given), given["model"]
    files = [_absolute(path) for path in given.get("files", [])]
    if files:
        given["files"] = files
    for file in files:
        if file != "-":
            os.stat(file)
    check_output(model, files)
    if "report" in given:
        check_output(given["report"], [*files, model])
        given["report"] = os.path.abspath(given["report"])

    path = plan_path(model)
    earlier = _read(path) if given["resume"] else None
    if earlier is not None:
        yield {**earlier, **given, "resume": earlier["resume"]}
        return
    path.write_text(json.dumps(given), encoding="utf-8")
    try:
        yield given
    except Exception:
        path.unlink(missing_ok=True)
        raise


def _absolute(path: str) -> str:
    return path if path == "-" else os.path.abspath(path)


def _read(path: Path) -> Flags | None:
    try:
        plan = json.loads(path.read_text(encoding="utf-8"))
    except (FileNotFoundError, ValueError):  # none, or the run died while writing it
        return None
    return plan if isinstance(plan, dict) and "resume" in plan else None
