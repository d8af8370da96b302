"""The model file: a JSON tree, its arrays and a checksum. See docs/reference/model-files.md."""

import hashlib
import json
import math
import os
import struct
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from olp._base.checks import check_size
from olp._base.files import MODEL, MODEL_MAGIC, check_kind, replacing
from olp._base.state import State, check_format
from olp._base.types import Array
from olp._store.migrations import migrated

Built = TypeVar("Built")

_HEAD = struct.Struct("<8sQQQ")  # magic, format, bytes of JSON, bytes of arrays
_CHECKSUM_BYTES = 32
_ARRAY_KINDS = "biufU"


def write_model_file(path: str | os.PathLike[str], contents: State) -> None:
    check_kind(path, MODEL)
    arrays: list[Array] = []
    tree = _flatten({name: part for name, part in contents.items() if name != "format"}, arrays)
    layouts = [{"dtype": array.dtype.str, "shape": array.shape} for array in arrays]
    text = json.dumps({"contents": tree, "arrays": layouts}, separators=(",", ":")).encode()
    n_bytes = sum(array.nbytes for array in arrays)
    check_size(len(text) + n_bytes, "The model file", "Save with buffers=False.")
    parts: list[Any] = [_HEAD.pack(MODEL_MAGIC, contents["format"], len(text), n_bytes), text]
    parts += [array.reshape(-1).view(np.uint8) for array in arrays]
    checksum = hashlib.sha256()
    for part in parts:
        checksum.update(part)
    with replacing(path) as file:
        file.writelines([*parts, checksum.digest()])


def can_be_stored(value: Any) -> bool:
    try:
        _flatten(value, [])
    except TypeError:
        return False
    return True


def read_model_file(path: str | os.PathLike[str]) -> State:
    """The file's contents, with the version of their format under ``"format"``."""
    with open(path, "rb") as file:
        head = file.read(_HEAD.size)
        if not head or not MODEL_MAGIC.startswith(head[: len(MODEL_MAGIC)]):
            raise ValueError(f"{path} is not an olp model file.")
        if len(head) < _HEAD.size:
            raise ValueError(f"{path} is cut off after {len(head)} bytes.")
        _, version, n_text, n_arrays = _HEAD.unpack(head)
        check_format(version)
        check_size(n_text + n_arrays, f"The model in {path}", "The file may be corrupt.")
        expected = _HEAD.size + n_text + n_arrays + _CHECKSUM_BYTES
        size = os.fstat(file.fileno()).st_size
        if size != expected:
            fault = "cut off" if size < expected else "corrupt"
            raise ValueError(f"{path} is {fault}: it has {size:,} bytes, not {expected:,}.")
        text, body, saved_checksum = file.read(n_text), file.read(n_arrays), file.read()
    checksum = hashlib.sha256(head + text)
    checksum.update(body)
    if checksum.digest() != saved_checksum:
        raise ValueError(f"{path} is corrupt: its checksum does not match.")
    try:
        header = json.loads(text)
        contents = _unflatten(header["contents"], _read_arrays(header["arrays"], body))
        return {**contents, "format": version}
    except (IndexError, KeyError, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is corrupt: {error!r}.") from error


def open_model(path: str | os.PathLike[str], build: Callable[[State], Built]) -> Built:
    """What ``build`` makes of the file's contents, in the present format."""
    contents = read_model_file(path)
    try:
        return build(migrated("file", contents))
    except (AttributeError, IndexError, KeyError, TypeError) as error:
        raise ValueError(
            f"Cannot load {path}: its contents are not a model's ({error!r})."
        ) from error
    except ValueError as error:
        raise ValueError(f"Cannot load {path}: {error}") from error


def _read_arrays(layouts: list[State], body: bytes) -> list[Array]:
    arrays, offset = [], 0
    for layout in layouts:
        dtype, shape = np.dtype(layout["dtype"]), layout["shape"]
        if dtype.kind not in _ARRAY_KINDS or not dtype.itemsize or min(shape, default=0) < 0:
            raise ValueError(f"an array of {dtype} and shape {shape}")
        array = np.frombuffer(body, dtype, math.prod(shape), offset).reshape(shape)
        arrays.append(array.astype(dtype.newbyteorder("="), copy=False))
        offset += array.nbytes
    return arrays


def _flatten(value: Any, arrays: list[Array]) -> Any:
    """The tree in JSON's types. ``{"$": [kind, payload]}`` stands for what JSON lacks."""
    if isinstance(value, np.ndarray) and value.dtype.kind in _ARRAY_KINDS:
        arrays.append(np.asarray(value, value.dtype.newbyteorder("<"), order="C"))
        return {"$": ["array", len(arrays) - 1]}
    if isinstance(value, np.generic):
        return _flatten(value.item(), arrays)
    if isinstance(value, dict):
        if "$" not in value and all(isinstance(key, str) for key in value):
            return {key: _flatten(item, arrays) for key, item in value.items()}
        return {"$": ["dict", [_flatten(list(pair), arrays) for pair in value.items()]]}
    if isinstance(value, list | tuple | range):
        items = [_flatten(item, arrays) for item in value]
        return {"$": ["tuple", items]} if isinstance(value, tuple) else items
    if isinstance(value, float) and not math.isfinite(value):
        return {"$": ["float", repr(value)]}
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"A model file holds only numbers, text and arrays of them, not {value!r}.")


def _unflatten(value: Any, arrays: list[Array]) -> Any:
    if isinstance(value, list):
        return [_unflatten(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    if "$" not in value:
        return {key: _unflatten(item, arrays) for key, item in value.items()}
    kind, payload = value["$"]
    if kind == "array":
        return arrays[payload]
    return {"dict": dict, "tuple": tuple, "float": float}[kind](_unflatten(payload, arrays))
