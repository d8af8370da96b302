"""An Arrow column read whole. Common cases go at C speed, and the rest by its distinct values."""

import contextlib
import functools
import itertools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from olp._base.types import Array
from olp._tables import times
from olp._tables.keys import AS_WRITTEN, LOWER_CASE, N_SPECIAL, ascii_keys, key_of
from olp._tables.values import ANSWERS, HEX_ID, Notation, is_absent

Column: TypeAlias = Any  # a pyarrow Array or ChunkedArray
PLAIN = r"^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?$"
_PLAIN_NOTATION = Notation()
_UTC = ("UTC", "Etc/UTC", "+00:00")
_YEAR_ONE = -62_135_596_800e6


def whole(column: Column) -> Column:
    """One array, of a type that Arrow's functions take."""
    if isinstance(column, pa.ChunkedArray):
        if types.is_dictionary(column.type) and column.num_chunks > 1:  # int8 may not hold them all
            column = column.cast(pa.dictionary(pa.int32(), column.type.value_type))
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    kind = column.type
    if getattr(kind, "extension_name", "") == "pandas.period":
        periods = kind.to_pandas_dtype().__from_arrow__(column)
        return pa.array(
            np.asarray(periods.astype(str), object), pa.large_string(), mask=periods.isna()
        )
    if types.is_string_view(kind):
        return column.cast(pa.large_string())
    if types.is_binary_view(kind):
        return column.cast(pa.large_binary())
    if types.is_dictionary(kind) and types.is_string_view(kind.value_type):
        return pa.DictionaryArray.from_arrays(column.indices, whole(column.dictionary))
    return pc.run_end_decode(column) if types.is_run_end_encoded(kind) else column


def is_text(column: Column) -> bool:
    return bool(types.is_string(column.type) or types.is_large_string(column.type))


def are_digits(column: Column) -> bool:
    return is_text(column) and bool(pc.all(pc.ascii_is_decimal(column)).as_py())


def is_numeric(column: Column) -> bool:
    kind = column.type
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind))


def is_time(column: Column) -> bool:
    return bool(types.is_timestamp(column.type) or types.is_date(column.type))


def values_of(column: Column) -> list[Any]:
    """Python's values, or NumPy's where those would lose digits, range or a float's width."""
    column = whole(column)
    kind = column.type
    if types.is_dictionary(kind):
        if types.is_union(kind.value_type):
            return list(column.to_pylist())
        return values_of(column.dictionary_decode())
    if types.is_timestamp(kind) and kind.tz:
        column = column.cast(pa.timestamp("us", kind.tz), safe=False)
    elif (
        types.is_timestamp(kind) or types.is_duration(kind) or kind in (pa.float32(), pa.float16())
    ):
        return list(column.to_numpy(zero_copy_only=False))
    if types.is_time64(kind):
        column = column.cast(pa.time64("us"), safe=False)
    return list(column.to_pylist())


def distinct(column: Column) -> tuple[Array, list[Any]]:
    """Each cell's number among the column's values, in order of appearance. Missing is ""."""
    column = whole(column)
    if types.is_dictionary(column.type):
        codes, used = distinct(column.indices)
        values = values_of(column.take(np.unique(codes, return_index=True)[1])) if used else []
    else:
        try:
            encoded = pc.dictionary_encode(column, null_encoding="encode")
            codes, values = encoded.indices.fill_null(0).to_numpy(), values_of(encoded.dictionary)
        except pa.ArrowNotImplementedError:  # mixed or nested
            codes, values = _distinct_objects(values_of(column))
    return codes, ["" if is_absent(value) else value for value in values or [""][: len(codes)]]


def _distinct_objects(cells: list[Any]) -> tuple[Array, list[Any]]:
    numbering: dict[tuple[type, Any], int] = {}  # by type too, since True == 1
    keys = ((list, None) if isinstance(c, list | dict) else (type(c), c) for c in cells)
    codes = [numbering.setdefault(key, len(numbering)) for key in keys]
    return np.array(codes, np.intp), [[] if kind is list else cell for kind, cell in numbering]


def _each(column: Column, read: Callable[[Any], float]) -> Array:
    codes, values = distinct(column)
    return np.array([read(value) for value in values], np.float64).take(codes)


def _floats(column: Column) -> Array:
    """Of numbers, with NaN for null."""
    if types.is_boolean(column.type):
        column = column.cast(pa.int8())
    return np.asarray(column.to_numpy(zero_copy_only=False), np.float64)


def read_numbers(column: Column, notation: Notation) -> Array:
    """As ``Notation.number``. The result may share the column's memory."""
    column = whole(column)
    if is_numeric(column):
        read = _floats(column)
    elif types.is_duration(column.type):
        nanoseconds = _floats(column.cast(pa.int64())) * times.NANOSECONDS[column.type.unit]
        read = nanoseconds / times.NANOSECONDS["D"]
    elif is_time(column) and notation.dated:
        return read_microseconds(column, notation) / times.DAY
    elif types.is_decimal(column.type):  # Arrow's own cast does not round to the nearest
        read = _floats(column.cast(pa.string()).cast(pa.float64()))
    elif is_text(column):
        return _numbers_in_text(column, notation)
    else:
        return _each(column, notation.number)
    return _without_codes(read, notation)


def _without_codes(read: Array, notation: Notation) -> Array:
    return np.where(np.isin(read, list(notation.codes)), np.nan, read) if notation.codes else read


def _numbers_in_text(column: Column, notation: Notation) -> Array:
    is_doubtful = notation.may_be_codes and not are_digits(column)
    if is_doubtful and pc.any(pc.match_substring_regex(column, HEX_ID.pattern)).as_py():
        return _each(column, notation.number)
    if notation.decimal != ",":
        with contextlib.suppress(pa.ArrowInvalid):
            read = _floats(column.cast(pa.float64()))
            is_finite = np.count_nonzero(np.isfinite(read)) == len(read) - column.null_count
            if is_finite and not pc.any(pc.starts_with(column, "+")).as_py():  # it takes +-1
                return _without_codes(read, notation)
    mark = "," if notation.decimal == "," else r"\."
    plain = pc.match_substring_regex(column, PLAIN.replace(r"\.", mark)).fill_null(False)
    texts = column.filter(plain)
    texts = pc.replace_substring(texts, ",", ".") if mark == "," else texts
    read = np.full(len(column), np.inf)
    read[plain.to_numpy(zero_copy_only=False)] = _floats(texts.cast(pa.float64()))
    rest = np.flatnonzero(np.isinf(read))
    read = _without_codes(read, notation)
    read[rest] = _each(column.take(rest), notation.number)
    return read


def read_microseconds(column: Column, notation: Notation) -> Array:
    """As ``Notation.microseconds``."""
    column = whole(column)
    if types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    if types.is_timestamp(column.type):
        if notation.zoned is (column.type.tz is None) and column.type.tz not in _UTC:
            return _each(column, notation.microseconds)  # which refuses them
        ticks, unit = column.cast(pa.int64()), column.type.unit
        if unit != "ns":
            return _floats(ticks) * (times.NANOSECONDS[unit] / 1e3)
        if not ticks.null_count:
            return np.asarray(ticks.to_numpy() // 1000, np.float64)
        known = ticks.is_valid().to_numpy(zero_copy_only=False)
        return np.where(known, ticks.fill_null(0).to_numpy() // 1000, np.nan)
    if notation.epoch in ("unix", "sheet"):
        read = read_numbers(column, notation)
        if not np.isinf(read).any():
            return np.asarray(times.from_number(read, notation.epoch))
    elif is_text(column) and not (notation.date_format or notation.has_own_missing):
        cells = pc.if_else(pc.equal(column, ""), None, column)
        zones = {None: (None, "UTC"), False: (None,), True: ("UTC",)}[notation.zoned]
        for unit, zone in itertools.product(("us", "ns"), () if notation.epoch else zones):
            with contextlib.suppress(pa.ArrowInvalid):
                cells.drop_null()[:1].cast(pa.timestamp(unit, zone))  # failing whole is slow
                if unit == "ns" and not _fit_in_nanoseconds(cells):
                    break
                read = read_microseconds(cells.cast(pa.timestamp(unit, zone)), notation)
                if not (read < _YEAR_ONE + times.DAY).any():
                    return read
    return _each(column, notation.microseconds)


def _fit_in_nanoseconds(texts: Column) -> bool:
    """Arrow may overflow on other years without a word."""
    return all("1700" < (text or "") < "2200" for text in pc.min_max(texts).as_py().values())


def read_keys(column: Column, notation: Notation) -> Array:
    """As ``Notation.key``."""
    column = whole(column)
    if notation.hash != "olp":
        return _each(column, notation.key)
    if types.is_dictionary(column.type) and len(column.dictionary) > len(column):
        if not (is_text(column.dictionary) or types.is_integer(column.type.value_type)):
            return _each(column, notation.key)
        column = column.dictionary_decode()
    if types.is_dictionary(column.type):
        keys: Array = np.append(read_keys(column.dictionary, notation), np.nan)
        codes: Array = column.indices.cast(pa.int64()).fill_null(len(keys) - 1).to_numpy()
        return keys.take(codes)
    if types.is_integer(column.type):
        column = column.cast(pa.large_string())
    if not is_text(column) or not len(column):
        return _each(column, notation.key)
    column = column.cast(pa.large_string())
    _, offsets, data = column.buffers()
    offsets = np.frombuffer(offsets, np.int64, len(column) + 1, 8 * column.offset)
    data, keys = np.frombuffer(data or b"", np.uint8), np.empty(len(column))
    offsets.flags.writeable = data.flags.writeable = False  # one compiled form serves all
    special = _special(notation.missing, bool(notation.answers))
    n_left = ascii_keys(data, offsets, LOWER_CASE, special, keys)
    if notation.cased:  # the first pass has found "NULL" and its like
        is_plain = keys > 0
        n_left += ascii_keys(data, offsets, AS_WRITTEN, special, keys)
        keys *= is_plain
    if column.null_count:
        keys[column.is_null().to_numpy(zero_copy_only=False)] = np.nan
    if n_left and len(rest := np.flatnonzero(keys == 0)):
        keys[rest] = _each(column.take(rest), notation.key)
    return keys


@functools.lru_cache(32)
def _special(missing: frozenset[str], answers: bool) -> Array:
    marks = np.zeros(N_SPECIAL, bool)
    marks[[int(key_of(word)) % N_SPECIAL for word in [*missing, *(ANSWERS if answers else ())]]] = 1
    return marks


def is_filled(column: Column, notation: Notation) -> Array:
    """Which cells are not missing."""
    column = whole(column)
    if column.null_count == len(column):
        return np.zeros(len(column), bool)
    if is_time(column):
        return np.asarray(column.is_valid().to_numpy(zero_copy_only=False))
    if is_text(column) and not notation.codes:  # as keys, fractions would be read one by one
        is_plain = pc.match_substring_regex(column, PLAIN).fill_null(False)
        filled = np.array(is_plain.to_numpy(zero_copy_only=False))
        if len(rest := np.flatnonzero(~filled)):
            filled[rest] = ~np.isnan(read_keys(column.take(rest), notation))
        return filled
    read = read_numbers if is_numeric(column) else read_keys
    return ~np.isnan(read(column, notation))


def checked(read: Array, kind: str, column: Column, name: str, notation: Notation) -> Array:
    """What was read, unless a cell was unreadable."""
    if (unread := np.isinf(read)).any():
        row = int(unread.argmax())
        raise notation.refusal(kind, name, row, values_of(column.slice(row, 1))[0])
    return read


def numbers(column: Column, name: str, notation: Notation = _PLAIN_NOTATION) -> Array:
    """The column as float64, with NaN for missing cells."""
    return checked(read_numbers(column, notation), "number", column, name, notation)
