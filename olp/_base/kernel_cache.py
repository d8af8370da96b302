"""Where numba keeps compiled kernels: one folder for each, named by all that it is made from.

Left to itself, numba lists all of a function's signatures in one index, which two processes can
write at once and mix up. It does not see a change to a callee in another file, and it passes over
a cache that is read-only. A cache locator, numba's own way to place its files, avoids all three.
"""

import contextlib
import functools
import hashlib
import logging
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, ClassVar, Self

import numba
import numpy as np
from llvmlite import binding

import olp

_HERE = Path(__file__).parent
_NOWHERE = _HERE / "no-such-folder"
_PATIENCE = 120  # seconds, for another process that is compiling the same kernel


class Locator:
    """numba's interface for placing a cache. The folder's name already tells kernels apart."""

    folder: ClassVar[Path]  # of the kernel in hand; the compiler's lock guards it

    @classmethod
    def from_function(cls, function: Any, file: str) -> Self:
        return cls()

    def get_cache_path(self) -> str:
        return str(self.folder)

    def ensure_cache_path(self) -> None:
        pass

    def get_source_stamp(self) -> int:
        return 0

    def get_disambiguator(self) -> str:
        return "0"


def compile_through_cache(kernel: Any, signature: Any, build: Callable[[Any], Any]) -> None:
    """A cache only saves time, so a damaged or unwritable one never stops a run."""
    name = f"{kernel.py_func.__name__}-{_digest(kernel.py_func, signature)}"
    for is_last in (False, False, True):  # as it is, once cleared, and with none
        Locator.folder = _NOWHERE if is_last else _folder_for(name)
        usual, numba.config.CACHE_LOCATOR_CLASSES = (
            numba.config.CACHE_LOCATOR_CLASSES,
            f"{__name__}.Locator",
        )
        try:
            kernel.enable_caching()
        finally:
            numba.config.CACHE_LOCATOR_CLASSES = usual
        try:
            with _turn_to_compile(Locator.folder):
                build(signature)
            return
        except Exception as error:
            if signature in kernel.overloads:  # compiled, but not saved
                return
            if is_last or isinstance(error, numba.NumbaError):
                raise
            shutil.rmtree(Locator.folder, ignore_errors=True)


@contextlib.contextmanager
def _turn_to_compile(folder: Path) -> Iterator[None]:
    """Workers that start together wait for the first one's kernel, and do not each compile it."""
    with contextlib.ExitStack() as held:
        if not _holds_kernel(folder):
            from filelock import FileLock

            _announce_compiling()
            with contextlib.suppress(NotImplementedError, OSError):  # a time-out is one too
                if folder.is_dir():
                    held.enter_context(FileLock(folder / "lock", _PATIENCE))
        yield


def _folder_for(name: str) -> Path:
    """The first that holds the kernel, or else the first that can."""
    users = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    roots: list[Any] = [_HERE / "__pycache__", *([users] if os.path.isabs(users) else [])]
    if numba.config.CACHE_DIR:
        roots = [numba.config.CACHE_DIR]
    folders = [Path(root, "olp-kernels", name) for root in roots]
    for folder in filter(_holds_kernel, folders):
        return folder
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    return _NOWHERE


def _holds_kernel(folder: Path) -> bool:
    return os.access(folder, os.R_OK) and any(folder.glob("*.nbc"))


@functools.cache
def _announce_compiling() -> None:
    """Once, and by default only to someone who is waiting: at a terminal, or in a notebook."""
    is_watched = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
    logging.getLogger("olp").log(
        logging.WARNING if is_watched else logging.INFO,
        "olp is compiling its loops for this machine. That takes some seconds, and happens once.",
    )


def _digest(function: FunctionType, signature: Any) -> str:
    processor = numba.config.CPU_NAME or binding.get_host_cpu_name()
    versions = olp.__version__, numba.__version__, np.__version__, sys.version_info[:2]
    classes = [getattr(kind, "instance_class", None) for kind in signature]  # for their methods
    parts = processor, versions, str(signature), *_ingredients((function, *classes), set())
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def _ingredients(value: Any, seen: set[Any]) -> Iterator[Any]:
    """The bytecode and the constants of a function of olp's, and of all that it refers to."""
    value = getattr(value, "__wrapped__", value)  # a kernel's or an intrinsic's
    if isinstance(value, np.ndarray | np.generic):
        yield value.dtype.str, value.tobytes()
    elif isinstance(value, int | float | str | bytes | None):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from _ingredients(item, seen)
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names
        yield from _ingredients(value.co_consts, seen)
    elif (
        isinstance(value, type | FunctionType) and _is_ours(value.__module__) and value not in seen
    ):
        seen.add(value)
        yield value.__module__, value.__qualname__
        yield from _ingredients(_referred_to(value), seen)


def _referred_to(value: type | FunctionType) -> tuple[Any, ...]:
    if isinstance(value, type):
        methods = [item for item in vars(value).values() if isinstance(item, FunctionType)]
        return getattr(value, "_fields", None), *methods
    names = list(_names_in(value.__code__))
    found = [value.__globals__.get(name) for name in names]
    modules = [item for item in found if isinstance(item, ModuleType) and _is_ours(item.__name__)]
    found += [vars(module).get(name) for module in modules for name in names]
    found += [cell.cell_contents for cell in value.__closure__ or ()]
    return value.__code__, value.__defaults__, getattr(value, "compiled_as", None), *found


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names_in(inner) if isinstance(inner, CodeType) else ()


def _is_ours(module: str | None) -> bool:
    return (module or "").partition(".")[0] == "olp"
