"""Files that appear whole or not at all, and only in place of their like.

Nothing heavy is imported here.
"""

import contextlib
import hashlib
import io
import os
import re
import shutil
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple, TextIO

MODEL_MAGIC = b"\x89OLP\r\n\x1a\n"  # the line ends show a transfer that changed them
_MAX_NAME_BYTES = 255


class FileKind(NamedTuple):
    name: str
    fits: Callable[[BinaryIO], bool]


MODEL = FileKind("an olp model", lambda file: file.read(4) == MODEL_MAGIC[:4])
PAGE = FileKind("a report of olp's", lambda file: b"<footer>olp " in file.read(2**24))


def beside(path: str | os.PathLike[str], suffix: str, prefix: str = "") -> Path:
    """A companion of a file, whose name is shortened if the file system would refuse it."""
    path = Path(path)
    name = path.name
    if len(os.fsencode(prefix + name + suffix)) > _MAX_NAME_BYTES:
        name = f"{name[:40]}~{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}"
    return path.with_name(prefix + name + suffix)


def absolute(path: str) -> str:
    """Not ``abspath``, for which ``link/..`` is the link's folder and not its target's."""
    parts = Path(path).parts
    n_followed = max((at + 1 for at, part in enumerate(parts) if part == ".."), default=0)
    return os.path.join(os.path.realpath(Path(*parts[:n_followed])), *parts[n_followed:])


def _draft(target: Path, token: str) -> Path:
    return beside(target, f".{token}.tmp", prefix=".")


def clear_drafts(path: str | os.PathLike[str]) -> None:
    """Remove what ``replacing`` left when it was killed. Nobody else may be writing the path."""
    target = Path(path).resolve()
    with contextlib.suppress(OSError):
        for file in target.parent.iterdir():
            token = re.search(r"\.([0-9a-f]{8})\.tmp$", file.name)
            if token and file == _draft(target, token[1]):
                file.unlink()


@contextlib.contextmanager
def _blaming(path: str | os.PathLike[str], draft: Path | None = None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.filename not in (None, str(draft)):  # from what the caller was reading
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], like: str | None = None) -> Iterator[BinaryIO]:
    """Whenever the machine stops, the path holds either its old bytes or all the new ones.

    It keeps its owner and its permissions, or takes those of ``like``.
    """
    target = Path(path).resolve()
    if is_stream(path):
        raise OSError(f"Cannot write {path}: it is not a regular file.")
    draft = _draft(target, uuid.uuid4().hex[:8])
    try:
        with _blaming(path, draft):
            with draft.open("xb") as file:
                if os.path.exists(like or target):
                    _copy_access(like or target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            move(draft, target)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def move(source: Path, target: Path) -> None:
    source.replace(target)
    if os.name == "posix":  # the rename itself must reach the disk too
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _copy_access(original: str | Path, draft: Path) -> None:
    status = os.stat(original)
    for owner in (-1, status.st_uid) if hasattr(os, "chown") else ():
        with contextlib.suppress(OSError):  # only root can give a file away
            os.chown(draft, owner, status.st_gid)
    shutil.copymode(original, draft)


def copy(original: str, path: str) -> None:
    with open(original, "rb") as source, replacing(path, like=original) as file:
        shutil.copyfileobj(source, file)


def _descriptor(path: str | os.PathLike[str]) -> int | None:
    """If the shell has opened the file for this process, as with ``-o /dev/stdout >> log``."""
    named = re.fullmatch(r"/(?:dev|proc/\w+)/fd/(\d+)", os.path.abspath(path))
    for number in [int(named[1])] if named else [1, 2]:
        with contextlib.suppress(OSError):
            if os.path.samestat(os.stat(path), os.fstat(number)):
                return number
    return None


def is_stream(path: str | os.PathLike[str]) -> bool:
    """Whether it can only be written to, and not replaced."""
    return os.path.exists(path) and (not os.path.isfile(path) or _descriptor(path) is not None)


@contextlib.contextmanager
def writing(path: str) -> Iterator[BinaryIO]:
    if not is_stream(path):
        with replacing(path) as file:
            yield file
        return
    number = _descriptor(path)
    with _blaming(path), open(path if number is None else os.dup(number), "wb") as file:
        yield file


@contextlib.contextmanager
def writing_text(path: str | None) -> Iterator[TextIO]:
    """UTF-8 text to ``path``, or to stdout for None and "-"."""
    if path is None or path == "-":
        with _blaming("standard output"):
            yield sys.stdout
        return
    with writing(path) as binary:
        text = io.TextIOWrapper(binary, encoding="utf-8", newline="", write_through=True)
        try:
            yield text
        finally:
            text.detach()


def check_kind(path: str | os.PathLike[str], kind: FileKind) -> None:
    """Refuse to replace a file that holds something else."""
    if os.path.exists(path) and not is_stream(path) and os.path.getsize(path):
        with open(path, "rb") as file:
            if not kind.fits(file):
                raise ValueError(
                    f"{path} is not {kind.name}, and would be overwritten. Write to another "
                    "file, or delete that one first."
                )


def check_output(path: str, kind: FileKind, others: Iterable[str]) -> None:
    """Refuse, before any work, a path that cannot be written or that holds what is needed."""
    folder = os.path.dirname(absolute(path))
    if os.path.isdir(path) or not os.path.basename(path):
        raise ValueError(f"{path!r} is a folder. Name a file to write.")
    if not os.path.isdir(folder):
        raise ValueError(f"The folder {folder} does not exist. Make it, or write elsewhere.")
    if not os.access(path if os.path.exists(path) else folder, os.W_OK):
        raise ValueError(f"{path} cannot be written. Check its permissions, or write elsewhere.")
    if os.path.realpath(path) in map(os.path.realpath, others):
        raise ValueError(f"{path} would be overwritten, but is needed. Write to another file.")
    check_kind(path, kind)
