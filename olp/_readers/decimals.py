"""A short way through delimited text that is mostly short decimals, and has no quotes.

It gives the table that Arrow would, bit for bit, or gives up. An integer below 2⁵³ and a power of
ten up to 10²² are both exact in float64, so their quotient or product is correctly rounded.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from olp._base.jit import kernel, unsigned
from olp._base.types import Array
from olp._readers.base import Request

_POWERS = np.array([float(10**k) for k in range(23)])
_MAX_DIGITS = 18  # that cannot overflow
_NEWLINE, _PLUS, _MINUS, _POINT, _ZERO, _E = b"\n+-.0e"


def read_decimals(
    data: bytes, delimiter: str, columns: Sequence[str], request: Request
) -> pa.Table | None:
    """None unless each line is a whole row, whose numbers are plain or empty."""
    if len(columns) < 2 or not data.endswith(b"\n") or delimiter in "+-.0123456789eE":
        return None
    text, numbers = np.frombuffer(data, np.uint8), set(request.numbers)
    is_number = np.array([name in numbers for name in columns])
    places = np.where(is_number, is_number.cumsum(), (~is_number).cumsum()) - 1
    n_rows, n_numbers = np.count_nonzero(text == _NEWLINE), is_number.sum()
    if n_rows * len(columns) > len(data):
        return None
    values, has_gaps = np.empty((n_numbers, n_rows)), np.zeros(n_numbers, bool)
    spans = np.empty((len(columns) - n_numbers, 2, n_rows), np.int64)
    if not _scan(text, ord(delimiter), is_number, places, values, has_gaps, spans):
        return None
    place_of, cells = dict(zip(columns, places.tolist(), strict=True)), {}
    for name in request.columns:
        place = place_of[name]
        if name in numbers:
            cells[name] = pa.array(values[place], from_pandas=bool(has_gaps[place]))
        else:
            cells[name] = _texts(text, *spans[place])
    return pa.table(cells)


def _texts(text: Array, starts: Array, lengths: Array) -> pa.Array:
    offsets = np.append(0, lengths.cumsum())
    letters = text[np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(lengths)]
    buffers = map(pa.py_buffer, (offsets.astype(np.int32), letters))
    return pa.StringArray.from_buffers(len(starts), *buffers)


@kernel(exact=True)
def _scan(
    text: Array,
    delimiter: int,
    is_number: Array,
    places: Array,
    values: Array,
    has_gaps: Array,
    spans: Array,
) -> bool:
    """Fill in the numbers, and the other cells' starts and lengths. No loop passes a newline."""
    at, one, last = unsigned(0), unsigned(1), len(places) - 1
    for row in range(values.shape[1]):
        for column in range(len(places)):
            start, place = at, unsigned(places[column])
            if not is_number[column]:
                while text[at] != delimiter and text[at] != _NEWLINE:
                    at += one
                spans[place, 0, row], spans[place, 1, row] = start, at - start
            elif text[at] == delimiter or text[at] == _NEWLINE:
                values[place, row], has_gaps[place] = np.nan, True
            else:
                is_negative = np.int64(text[at] == _MINUS)
                at += unsigned(is_negative)
                first, whole, power = at, np.int64(0), np.int64(0)
                while _ZERO <= text[at] <= _ZERO + 9:
                    whole, at = 10 * whole + (np.int64(text[at]) - _ZERO), at + one
                n_digits = np.int64(at - first)
                if text[at] == _POINT:
                    first = at = at + one
                    while _ZERO <= text[at] <= _ZERO + 9:
                        whole, at = 10 * whole + (np.int64(text[at]) - _ZERO), at + one
                    power = -np.int64(at - first)
                if not 0 < n_digits - power <= _MAX_DIGITS or whole > 2**53:
                    return False
                if text[at] | 32 == _E:
                    sign = text[at + one]
                    first = at = at + one + unsigned((sign == _MINUS) | (sign == _PLUS))
                    exponent = np.int64(0)
                    while _ZERO <= text[at] <= _ZERO + 9 and exponent < 1000:
                        exponent, at = 10 * exponent + (np.int64(text[at]) - _ZERO), at + one
                    power += -exponent if sign == _MINUS else exponent
                    if at == first or abs(power) >= len(_POWERS):
                        return False
                scale = _POWERS[unsigned(abs(power))]
                size = whole * scale if power > 0 else whole / scale
                values[place, row] = size * (1 - 2 * is_negative)
            if text[at] != (_NEWLINE if column == last else delimiter):
                return False
            at += one
    return True
