"""State as named arrays and numbers: the one description behind files, pickles and rollback."""

import hashlib
from typing import Any, ClassVar, TypeAlias

import numpy as np

# A tree of dicts and lists whose leaves are arrays, numbers, strings and None.
State: TypeAlias = dict[str, Any]


def stored(*same: str, **renamed: str) -> dict[str, str]:
    """For ``_fields``: each name in the file, with the attribute that holds its value."""
    return {name: name for name in same} | renamed


class Stateful:
    """An object that its constructor can rebuild and its named fields can refill.

    A class's ``_fields`` add to those of its bases. Their names are the model file's format, which
    the schema.toml files write down. A field holds an array, a plain value, a NumPy generator,
    another ``Stateful``, or a list or dict of arrays and plain values. A list of ``Stateful``
    objects must have its length from the constructor.
    """

    _fields: ClassVar[dict[str, str]] = {}
    # Array fields whose length changes as rows arrive. All others must keep their shape.
    _growing: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        owns = (vars(base).get("_fields", {}) for base in reversed(cls.__mro__))
        cls._fields = {name: attribute for own in owns for name, attribute in own.items()}

    def _get_state(self) -> State:
        """A copy of the fields."""
        return {name: _export(getattr(self, attribute)) for name, attribute in self._fields.items()}

    def _set_state(self, state: State) -> None:
        """Refill the fields with a copy of ``state``."""
        for name, attribute in self._fields.items():
            current, saved = getattr(self, attribute), state[name]
            if isinstance(current, np.ndarray) and name not in self._growing:
                check_like(name, saved, current)
            setattr(self, attribute, _restore(current, saved))


def check_like(name: str, saved: Any, expected: np.ndarray) -> None:
    """Compiled code checks no bounds, so a saved array must have the layout that it expects."""
    if np.shape(saved) != expected.shape or np.asarray(saved).dtype != expected.dtype:
        raise ValueError(f"the saved array {name!r} does not fit the model's settings")


def masked(ids: list[Any]) -> list[Any]:
    """With a digest for each text, which may be a person's. A digest stays as it is."""
    if str not in set(map(type, ids)):
        return list(ids)
    digests = {
        text: "\0" + hashlib.blake2b(text.encode(errors="replace"), digest_size=12).hexdigest()
        for text in set(ids)
        if isinstance(text, str) and not text.startswith("\0")
    }
    return list(map(digests.get, ids, ids))


def _export(value: Any) -> Any:
    if isinstance(value, Stateful):
        return value._get_state()
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, np.ndarray):
        return np.array(value, order="C")
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, dict):
        return {name: _export(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_export(item) for item in value]
    return value


def _restore(current: Any, saved: Any) -> Any:
    if isinstance(current, Stateful):
        current._set_state(saved)
        return current
    if isinstance(current, np.random.Generator):
        current.bit_generator.state = saved
        return current
    if isinstance(current, list) and current and isinstance(current[0], Stateful):
        return [_restore(item, part) for item, part in zip(current, saved, strict=True)]
    return _export(saved)


# Changing a field or the meaning of one needs a new format, and a migration that leads to it.
FORMAT = 3


def check_format(version: Any) -> None:
    if version not in range(1, FORMAT + 1):
        raise ValueError(
            f"This was saved in format {version!r} by a newer olp, and this one reads formats up "
            f"to {FORMAT}. Upgrade olp."
        )
