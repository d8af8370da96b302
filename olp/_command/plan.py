"""The files beside a model in training: its lock, its plan, its checkpoint and what it replaced.

The plan says what ``olp train`` was asked to do, until the first checkpoint takes over. Nothing
heavy is imported here.
"""

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from olp._base.files import (
    MODEL,
    PAGE,
    absolute,
    beside,
    check_output,
    clear_drafts,
    copy,
    writing_text,
)
from olp._base.wording import some
from olp._command.arguments import Flags
from olp._command.console import say


class BadRowError(ValueError):
    """A fault in the input, and not in the flags: the same run may be wanted once it is mended."""


@contextlib.contextmanager
def bad_rows(is_past_flags: Callable[[], object] = lambda: True) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise (BadRowError(error) if is_past_flags() else error) from None


def plan_path(model: str) -> str:
    return os.fspath(beside(model, ".plan"))


def checkpoint_path(model: str) -> str:
    return os.fspath(beside(model, ".checkpoint"))


def _previous_path(path: str) -> str:
    return os.fspath(beside(path, ".previous"))


def keep_what_is_replaced(model: str) -> None:
    """Before a new run's first save, in case its --resume was forgotten."""
    if os.path.exists(checkpoint := checkpoint_path(model)):
        os.replace(checkpoint, _previous_path(checkpoint))
        say(f"The unfinished run's checkpoint is kept as {_previous_path(checkpoint)}")
    if os.path.exists(model) and os.path.getsize(model):
        copy(model, _previous_path(model))
        say(f"The earlier model is kept as {_previous_path(model)}")


@contextlib.contextmanager
def planned(given: Flags) -> Iterator[Flags]:
    """The flags to act on. ``--resume`` of a run that left only its plan starts that run again."""
    given, model = dict(given), given["model"]
    files = [path if path == "-" else absolute(path) for path in given.get("files", [])]
    if files:
        given["files"] = files
    for file in files:
        if file != "-":
            os.stat(file)
    for path in (model, checkpoint_path(model)):
        check_output(path, MODEL, files)
        check_output(_previous_path(path), MODEL, files)
    if "report" in given:
        check_output(given["report"], PAGE, [*files, model])
        given["report"] = absolute(given["report"])

    with _locked(model):
        path, report = plan_path(model), str(given.get("report", model))
        for file in (model, checkpoint_path(model), _previous_path(model), path, report):
            clear_drafts(file)
        earlier = _read(path) if given["resume"] else None
        if earlier is not None:
            _check_same_run(earlier, given)
            yield {**earlier, **given, "resume": earlier["resume"]}
            return
        with writing_text(path) as plan:
            json.dump(given, plan)
        try:
            yield given
        except ValueError as error:
            # Without its plan, a run that was to replace a model would resume as that model. After
            # a fault of the machine, such as a full disk, the plan always stands.
            if given["resume"] or not (isinstance(error, BadRowError) and _has_model(model)):
                Path(path).unlink(missing_ok=True)
            raise


@contextlib.contextmanager
def _locked(model: str) -> Iterator[None]:
    """Of two runs on one model, the later to finish would undo the other."""
    import filelock  # slow to import

    path = beside(os.path.realpath(model), ".lock")
    lock = filelock.FileLock(path, timeout=0)
    with contextlib.suppress(filelock.Timeout):
        lock.acquire()
    if not (lock.is_locked and path.exists()):  # a run that just ended takes the file away
        lock.release()
        raise ValueError(f"Another olp train is writing {model}. Wait for it, or write elsewhere.")
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            path.unlink()
        lock.release()


def _has_model(model: str) -> bool:
    return os.path.exists(model) or os.path.exists(checkpoint_path(model))


def _check_same_run(earlier: Flags, given: Flags) -> None:
    model, files = given["model"], earlier.get("files", [])
    is_other = "files" in given and not set(files) & set(given["files"])
    if is_other and not earlier["resume"] and _has_model(model):
        raise ValueError(
            f"A run on {some(list(map(os.path.basename, files)))} that would replace {model} has "
            f"not finished. Finish it with --resume and no FILE, start again without --resume, "
            f"or delete {plan_path(model)} to go on with the model as it is."
        )


def _read(path: str) -> Flags | None:
    try:
        plan = json.loads(Path(path).read_text(encoding="utf-8"))
    except (FileNotFoundError, ValueError):
        return None
    return plan if isinstance(plan, dict) and "resume" in plan else None
