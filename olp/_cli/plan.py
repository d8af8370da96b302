"""A note of what ``olp train`` was asked to do, kept until its first checkpoint takes over."""

import argparse
import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

from olp._cli.console import check_output

Flags: TypeAlias = dict[str, Any]  # only those that were given


def given_flags(arguments: argparse.Namespace) -> Flags:
    flags = vars(arguments).items()
    return {name: value for name, value in flags if value not in (None, []) and name != "command"}


def plan_path(model: str) -> Path:
    return Path(f"{model}.plan")


@contextlib.contextmanager
def planned(arguments: argparse.Namespace) -> Iterator[Flags]:
    """The flags to act on. ``--resume`` of a run that left only its plan starts that run again."""
    given = given_flags(arguments)
    files = [_absolute(path) for path in arguments.files]
    if files:
        given["files"] = files
    for file in files:
        if file != "-":
            os.stat(file)
    check_output(arguments.model, files)
    if arguments.report:
        given["report"] = os.path.abspath(arguments.report)
        check_output(arguments.report, [*files, arguments.model])

    path = plan_path(arguments.model)
    earlier = _read(path) if arguments.resume else None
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
